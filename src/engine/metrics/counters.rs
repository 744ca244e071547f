//! Per-thread counters, which are exact under concurrency and need no lock or shared cache line.

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::thread_slot::{SLOT_COUNT, ThreadSlot};

/// An event of a point lookup at one table. Each filter probe is exactly one of the first three.
#[derive(Clone, Copy)]
pub enum TableEvent {
    RuledOut,
    TruePositive,
    FalsePositive,
    FileRead,
}

/// An event that is counted for the whole store.
#[derive(Clone, Copy)]
pub enum StoreEvent {
    Found,
    Scan,
    ScanBlockRead,
    ScanCacheMiss,
    ScanFileRead,
    ScanTombstone,
    Flush,
    FlushedByte,
    Compaction,
    CompactionReadByte,
    CompactionWrittenByte,
    PrefixRuledOut,
    PrefixMaybe,
    PrefixFalsePositive,
    RangeRuledOut,
    RangeTruePositive,
    RangeFalsePositive,
    Refilter,
    RefilterReadByte,
    RefilterWrittenByte,
    WrittenByte,
    Stall,
    StalledNanosecond,
    Conflict,
    HistoryBlockRead,
    BlobRead,
    BlobFileRead,
    BlobCollection,
    BlobCollectionWrittenByte,
    /// A get that read no block. The counters after this one are of gets that read more.
    Get,
}

pub const TABLE_EVENTS: usize = TableEvent::FileRead as usize + 1;
/// Gets that read more blocks are counted in the last histogram bucket.
const MAX_BLOCK_READS: usize = 63;
pub const STORE_EVENTS: usize = StoreEvent::Get as usize + MAX_BLOCK_READS + 1;

pub type StoreCounters = Counters<StoreEvent, STORE_EVENTS>;

#[derive(Default)]
pub struct TableCounters {
    pub counts: Counters<TableEvent, TABLE_EVENTS>,
    /// The predicted false-positive rate of the table's filter, once the filter has been loaded.
    pub predicted_rate: OnceLock<f64>,
}

impl TableCounters {
    /// The filter checks since the store was opened.
    pub fn count_checks(&self) -> u64 {
        self.counts.sum_all_threads()[..=TableEvent::FalsePositive as usize].iter().sum()
    }

    /// Without a filter, every check of an absent key is a false positive.
    pub fn predicted_rate(&self) -> f64 {
        *self.predicted_rate.get().unwrap_or(&1.0)
    }
}

impl From<TableEvent> for usize {
    fn from(event: TableEvent) -> usize {
        event as usize
    }
}

impl From<StoreEvent> for usize {
    fn from(event: StoreEvent) -> usize {
        event as usize
    }
}

/// A count for each of the `N` kinds of event `E`. Counts only grow.
pub struct Counters<E, const N: usize>(
    [OnceLock<Box<SlotCounters<N>>>; SLOT_COUNT],
    PhantomData<E>,
);

#[repr(align(64))]
struct SlotCounters<const N: usize> {
    /// Only the slot's owner writes these, so a plain load and store lose nothing.
    owned: [AtomicU64; N],
    shared: [AtomicU64; N],
}

impl<E, const N: usize> Default for Counters<E, N> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; SLOT_COUNT], PhantomData)
    }
}

impl StoreCounters {
    #[inline]
    pub fn add_get(&self, found: bool, block_reads: usize) {
        self.add_at(StoreEvent::Get as usize + block_reads.min(MAX_BLOCK_READS), 1);
        self.add(StoreEvent::Found, found.into());
    }
}

impl<E: Into<usize>, const N: usize> Counters<E, N> {
    #[inline]
    pub fn add(&self, event: E, amount: u64) {
        self.add_at(event.into(), amount);
    }

    #[inline]
    fn add_at(&self, event: usize, amount: u64) {
        let slot = ThreadSlot::get_current();
        let counters = self.0[slot.index % SLOT_COUNT].get_or_init(|| {
            Box::new(SlotCounters {
                owned: [const { AtomicU64::new(0) }; N],
                shared: [const { AtomicU64::new(0) }; N],
            })
        });
        match slot.is_owner {
            true => counters.owned[event]
                .store(counters.owned[event].load(Ordering::Relaxed) + amount, Ordering::Relaxed),
            false => _ = counters.shared[event].fetch_add(amount, Ordering::Relaxed),
        }
    }

    pub fn sum_all_threads(&self) -> [u64; N] {
        let arrays =
            self.0.iter().filter_map(OnceLock::get).flat_map(|slot| [&slot.owned, &slot.shared]);
        arrays.fold([0; N], |totals, counts| {
            std::array::from_fn(|event| totals[event] + counts[event].load(Ordering::Relaxed))
        })
    }
}
