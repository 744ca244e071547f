//! The state that all handles of one keyspace share.
//!
//! Threading contract: only the holder of the write lock modifies the state, and does so before the
//! mutation's sequence is published. Readers take no lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::engine::format::{KeyspaceId, Sequence};
use crate::error::{Error, Result};

/// Identifies one open instance of a store within the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceId(u64);

impl InstanceId {
    pub fn next() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self(COUNT.fetch_add(1, Relaxed))
    }
}

#[derive(Debug)]
pub struct KeyspaceState {
    pub name: String,
    pub instance_id: InstanceId,
    number: u64,
    generation: AtomicU64,
    /// The sequence of the clear that began the generation, or 0 if that preceded this instance.
    generation_sequence: AtomicU64,
    is_removed: AtomicBool,
}

impl KeyspaceState {
    pub fn new(name: String, id: KeyspaceId, instance_id: InstanceId) -> Self {
        let (generation, generation_sequence, is_removed) =
            (id.generation.into(), 0.into(), false.into());
        Self { name, instance_id, number: id.number, generation, generation_sequence, is_removed }
    }

    /// The id for the next write.
    #[inline]
    pub fn id(&self) -> KeyspaceId {
        KeyspaceId { number: self.number, generation: self.generation.load(Acquire) }
    }

    /// The id for a reader at `sequence`, unless the keyspace has been cleared since.
    #[inline]
    pub fn get_id_at(&self, sequence: Sequence) -> Option<KeyspaceId> {
        let id = self.id();
        (self.generation_sequence.load(Relaxed) <= sequence.0).then_some(id)
    }

    /// Records that the mutation at `sequence` began the next generation.
    pub fn record_clear(&self, sequence: Sequence, is_removed: bool) {
        self.is_removed.store(is_removed, Relaxed);
        self.generation_sequence.store(sequence.0, Relaxed);
        self.generation.fetch_add(1, Release);
    }

    /// For a secondary: records that the keyspace has `id` at `sequence`, which is not yet visible.
    pub fn record_followed_id(&self, id: KeyspaceId, sequence: Sequence) {
        if id != self.id() {
            self.generation_sequence.store(sequence.0, Relaxed);
            self.generation.store(id.generation, Release);
        }
    }

    #[inline]
    pub fn check_instance(&self, instance_id: InstanceId) -> Result<()> {
        self.reject_if(self.instance_id != instance_id, "that handle is from another `Db`")
    }

    #[inline]
    pub fn check_writable(&self, instance_id: InstanceId) -> Result<()> {
        self.check_instance(instance_id)?;
        self.reject_if(self.is_removed.load(Relaxed), "it was removed")
    }

    #[inline]
    fn reject_if(&self, is_rejected: bool, reason: &'static str) -> Result<()> {
        if is_rejected {
            Err(Error::NoKeyspace { name: self.name.clone(), reason })
        } else {
            Ok(())
        }
    }
}
