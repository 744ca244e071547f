//! A memtable's range tombstones. The writer only lists them, and the first reader that needs them
//! makes them searchable.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use crate::engine::format::RangeTombstone;
use crate::engine::range_tombstones::RangeTombstoneSet;

#[derive(Default)]
pub struct RangeDeletions {
    /// Set by any range delete, even one whose range is empty and which therefore has no tombstone.
    has_mutation: AtomicBool,
    count: AtomicUsize,
    /// How many of them are in `indexed`.
    indexed_count: AtomicUsize,
    pending: Mutex<Vec<Arc<RangeTombstone>>>,
    indexed: ArcSwap<RangeTombstoneSet>,
    /// Held while `pending` moves to `indexed`. The writer does not wait for it.
    index_lock: Mutex<()>,
}

impl RangeDeletions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Acquire) == 0
    }

    pub fn has_mutation(&self) -> bool {
        self.has_mutation.load(Acquire)
    }

    /// `tombstone` is `None` for an empty range.
    pub fn push(&self, tombstone: Option<RangeTombstone>) {
        self.has_mutation.store(true, Release);
        let Some(tombstone) = tombstone else { return };
        self.pending.lock().push(Arc::new(tombstone));
        self.count.fetch_add(1, Release);
    }

    /// All tombstones so far, unless there are none.
    #[inline]
    pub fn get_set(&self) -> Option<Guard<Arc<RangeTombstoneSet>>> {
        let count = Some(self.count.load(Acquire)).filter(|&count| count > 0)?;
        if self.indexed_count.load(Acquire) < count {
            self.index_pending();
        }
        Some(self.indexed.load())
    }

    #[cold]
    fn index_pending(&self) {
        let _guard = self.index_lock.lock();
        let pending = mem::take(&mut *self.pending.lock());
        let count = pending.len();
        self.indexed.store(Arc::new(self.indexed.load().with_tombstones(pending)));
        self.indexed_count.fetch_add(count, Release);
    }
}
