//! `memory_bytes`: one limit for a store's cache and for the loaded parts of its tables.
//!
//! The parts come first, and the cache has what they leave. When the parts themselves do not fit:
//!
//! - A required part, the index, is always loaded. It evicts optional parts, and then other indexes.
//! - An optional part, such as a filter, only saves reads. It evicts only idle parts, and otherwise the
//!   table is read without it. Loading a filter for one get would cost a hundred times the block read
//!   that it can save.
//!
//! Time is counted in epochs, which end by the bytes that the shortage has cost, so a run repeats.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

const MIN_EPOCH_BYTES: u64 = 64 << 10;
/// How many parts of a queue one eviction examines.
const MAX_CANDIDATES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Optional,
    Required,
}

pub trait Evictable: Send + Sync {
    fn get_last_used_epoch(&self) -> u64;
    /// The memory is released when the last reader drops the part.
    fn evict_part(&self);
}

/// Loaded parts, in the order in which they are examined for eviction.
#[derive(Default)]
struct PartQueue(VecDeque<Weak<dyn Evictable>>);

impl PartQueue {
    fn push_part(&mut self, part: Weak<dyn Evictable>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|part| part.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push_back(part);
    }

    /// Removes one of the next few parts that was last used before `epoch`, and returns whether it did.
    fn evict_unused_since(&mut self, epoch: u64) -> bool {
        for _ in 0..MAX_CANDIDATES.min(self.0.len()) {
            match self.0[0].upgrade() {
                Some(part) if part.get_last_used_epoch() >= epoch => self.0.rotate_left(1),
                part => {
                    part.inspect(|part| part.evict_part());
                    return self.0.pop_front().is_some();
                }
            }
        }
        false
    }

    /// Removes a part, by preference one that was last used before `epoch`.
    fn evict_any(&mut self, epoch: u64) -> bool {
        self.evict_unused_since(epoch) || self.evict_unused_since(u64::MAX)
    }
}

/// Every read of a part reads the epoch, so it has a cache line of its own.
#[repr(align(64))]
struct Epoch(AtomicU64);

pub struct MemoryBudget {
    total_bytes: usize,
    max_reserved_bytes: usize,
    /// The loaded parts, and the evicted ones that a reader still holds.
    reserved_bytes: AtomicUsize,
    epoch: Epoch,
    /// The bytes that have been read for lack of memory.
    penalty_bytes: AtomicU64,
    /// Indexed by [`Priority`].
    queues: Mutex<[PartQueue; 2]>,
    reservation_hook: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// Memory of a budget, which is returned on drop.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    pub size_bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved_bytes.fetch_sub(self.size_bytes, Relaxed);
    }
}

impl MemoryBudget {
    pub fn new(total_bytes: u64, min_cache_bytes: u64) -> Arc<Self> {
        let [total_bytes, max_reserved_bytes] = [total_bytes, total_bytes - min_cache_bytes]
            .map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        Arc::new(Self {
            total_bytes,
            max_reserved_bytes,
            reserved_bytes: AtomicUsize::new(0),
            epoch: Epoch(AtomicU64::new(0)),
            penalty_bytes: AtomicU64::new(0),
            queues: Mutex::default(),
            reservation_hook: OnceLock::new(),
        })
    }

    /// `hook` is called after each reservation, so that the cache can shrink.
    pub fn set_reservation_hook(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.reservation_hook.get_or_init(|| Box::new(hook));
    }

    pub fn get_total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn get_reserved_bytes(&self) -> usize {
        self.reserved_bytes.load(Relaxed)
    }

    pub fn get_unreserved_bytes(&self) -> usize {
        self.total_bytes.saturating_sub(self.get_reserved_bytes())
    }

    #[inline]
    pub fn get_epoch(&self) -> u64 {
        self.epoch.0.load(Relaxed)
    }

    /// Counts `size_bytes` that were read for lack of memory. An epoch lasts for twice the budget.
    pub fn add_penalty(&self, size_bytes: usize) {
        let epoch_bytes = (self.total_bytes as u64).saturating_mul(2).max(MIN_EPOCH_BYTES);
        let epoch = self.penalty_bytes.fetch_add(size_bytes as u64, Relaxed) / epoch_bytes;
        if epoch > self.get_epoch() {
            self.epoch.0.store(epoch, Relaxed);
        }
    }

    /// Evicts until `size_bytes` fit. Only an optional part is refused: a required one exceeds the
    /// budget if nothing is left to evict.
    pub fn reserve_bytes(
        self: &Arc<Self>,
        size_bytes: usize,
        priority: Priority,
    ) -> Option<Reservation> {
        let (mut queues, epoch) = (self.queues.lock(), self.get_epoch());
        let [optional, required] = &mut *queues;
        let is_over =
            || self.get_reserved_bytes().saturating_add(size_bytes) > self.max_reserved_bytes;
        if priority == Priority::Required {
            self.add_penalty(if is_over() { size_bytes } else { 0 });
            while is_over() && (optional.evict_any(epoch) || required.evict_any(epoch)) {}
        } else {
            // A part is idle if it was not used in all of the previous epoch.
            let idle_epoch = epoch.saturating_sub(1);
            while is_over() {
                if size_bytes > self.max_reserved_bytes
                    || !optional.evict_unused_since(idle_epoch)
                        && !required.evict_unused_since(idle_epoch)
                {
                    return None;
                }
            }
        }
        self.reserved_bytes.fetch_add(size_bytes, Relaxed);
        drop(queues);
        self.reservation_hook.get().inspect(|hook| hook());
        Some(Reservation { budget: self.clone(), size_bytes })
    }

    /// Calls `install` while no eviction runs, and queues `part` if that returns true.
    pub fn register_part(
        &self,
        part: Weak<dyn Evictable>,
        priority: Priority,
        install: impl FnOnce() -> bool,
    ) {
        let mut queues = self.queues.lock();
        if install() {
            queues[priority as usize].push_part(part);
        }
    }
}
