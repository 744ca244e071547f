//! The small writes that are waiting for the writer lock.

use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::engine::format::{BatchEncoder, KeyspaceId, Mutation, Sequence};
use crate::engine::keyspace_state::KeyspaceState;

/// What a write still has to do once it is in the WAL and the memtable.
#[derive(Clone, Copy)]
pub struct CommitPoint {
    /// To be published.
    pub last_sequence: Sequence,
    /// To be made durable before that.
    pub sync_sequence: Sequence,
}

pub struct QueuedWrite {
    pub keyspace: Arc<KeyspaceState>,
    /// The ID of `keyspace` when `batch` was encoded.
    pub keyspace_id: KeyspaceId,
    pub batch: BatchEncoder,
    /// Set under the writer lock, by the thread that has appended `batch`.
    pub commit_point: OnceLock<CommitPoint>,
}

/// It has cache lines to itself, since every waiting writer changes it.
#[derive(Default)]
#[repr(align(64))]
pub struct WriteQueue(Mutex<Vec<Arc<QueuedWrite>>>);

impl WriteQueue {
    pub fn push_write(
        &self,
        keyspace: &Arc<KeyspaceState>,
        mutation: Mutation,
    ) -> Arc<QueuedWrite> {
        let (keyspace_id, mut batch) =
            (keyspace.id(), BatchEncoder::with_capacity(mutation.size_bytes()));
        batch.push(Some(keyspace_id), mutation);
        let write = Arc::new(QueuedWrite {
            keyspace: keyspace.clone(),
            keyspace_id,
            batch,
            commit_point: OnceLock::new(),
        });
        self.0.lock().push(write.clone());
        write
    }

    /// For the holder of the writer lock.
    pub fn take_writes(&self) -> Vec<Arc<QueuedWrite>> {
        mem::take(&mut self.0.lock())
    }
}
