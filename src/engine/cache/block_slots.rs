//! A table's slots, one for each of its blocks. So a hit needs no hashing and no lock, and cannot
//! find another file's block.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::budget::MemoryBudget;
use super::lazy_part::{LazyPart, PartRef};
use super::segment::{Address, SegmentTable, StoreKey};
use crate::memory::{
    Arena, ArenaSlice, CACHE_LINE_BYTES, prefetch, prefetch_address, prefetch_range,
};

const CACHED_FLAG: u64 = 1 << 63;
const ADDRESS_BITS: u32 = CACHED_FLAG.ilog2();

#[derive(Default)]
#[repr(align(16))]
pub struct Slot {
    /// With `CACHED_FLAG`, the address at which the block was last cached. Otherwise the cache's
    /// clock at the block's last miss, or 0.
    state: AtomicU64,
    /// The block's uncompressed size, which is the same each time that it is cached.
    block_bytes: AtomicUsize,
}

impl Slot {
    #[inline(always)]
    fn load_fields(&self) -> (u64, usize) {
        (self.state.load(Acquire), self.block_bytes.load(Relaxed))
    }

    pub fn set_address(&self, address: Address, block_bytes: usize) {
        self.block_bytes.store(block_bytes, Relaxed);
        self.state.store(address.0 | CACHED_FLAG, Release);
    }

    /// Records a miss at the nonzero time `now`, and returns the time of the previous one.
    pub fn record_miss(&self, now: u64) -> Option<u64> {
        // If another thread has just cached the block, that copy is lost, which costs only a read.
        Some(self.state.swap(now & !CACHED_FLAG, Relaxed))
            .filter(|&state| state != 0 && state & CACHED_FLAG == 0)
    }
}

pub struct BlockSlots {
    /// Allocated when the first block is offered to the cache.
    slots: LazyPart<Box<[Slot]>>,
    segments: SegmentTable,
    block_count: usize,
    pub(super) store: StoreKey,
}

impl BlockSlots {
    pub(super) fn new(
        block_count: usize,
        segments: SegmentTable,
        store: StoreKey,
        budget: Option<&Arc<MemoryBudget>>,
    ) -> Self {
        Self { slots: LazyPart::new(budget), segments, block_count, store }
    }

    pub(super) fn get_slots(&self) -> Option<PartRef<'_, Box<[Slot]>>> {
        self.slots.get()
    }

    /// `None` if the memory budget has no capacity for the slots.
    pub(super) fn get_or_allocate_slots(&self) -> Option<PartRef<'_, Box<[Slot]>>> {
        self.slots.get().or_else(|| {
            let allocate = || Ok(Some((0..self.block_count).map(|_| Slot::default()).collect()));
            let size_bytes = self.block_count * size_of::<Slot>();
            let Ok(slots) = self.slots.load_optional::<Infallible>(size_bytes, allocate);
            slots
        })
    }

    #[inline]
    pub fn prefetch(&self, block: usize) {
        self.slots.with(move |slots| prefetch(&slots[block]));
    }

    #[inline]
    pub fn prefetch_all(&self, blocks: Range<usize>) {
        self.slots.with(move |slots| {
            let slots = slots.get(blocks).unwrap_or_default();
            let line_starts = slots.iter().step_by(CACHE_LINE_BYTES / size_of::<Slot>());
            line_starts.chain(slots.last()).for_each(prefetch);
        });
    }

    /// The address and size with which `block` was last cached.
    #[inline(always)]
    fn read_slot(&self, block: usize) -> Option<(Address, usize)> {
        let (state, block_bytes) = match self.slots.get_permanent() {
            Some(slots) => slots?[block].load_fields(),
            None => self.read_evictable_slot(block),
        };
        (state & CACHED_FLAG != 0).then_some((Address(state & !CACHED_FLAG), block_bytes))
    }

    #[cold]
    #[inline(never)]
    fn read_evictable_slot(&self, block: usize) -> (u64, usize) {
        self.slots.with(|slots| slots[block].load_fields()).unwrap_or_default()
    }

    /// Prefetches the last `tail_bytes` of a block, which a search reads first. Returns whether the
    /// block is cached.
    #[inline(always)]
    pub fn prefetch_block(&self, block: usize, tail_bytes: usize) -> bool {
        let Some((address, block_bytes)) = self.read_slot(block) else { return false };
        let Some(start) = self.segments.get_prefetch_address(address) else { return false };
        let tail_bytes = tail_bytes.min(block_bytes);
        prefetch_range(start.wrapping_add(block_bytes - tail_bytes), tail_bytes);
        // A block usually spans two pages, and each can miss the TLB.
        prefetch_address(start);
        true
    }

    #[inline(always)]
    fn with_location<T>(
        &self,
        block: usize,
        read: impl FnOnce(&Arc<Arena>, Range<usize>) -> T,
    ) -> Option<T> {
        let (address, block_bytes) = self.read_slot(block)?;
        self.segments.with_segment::<ADDRESS_BITS, _>(address, |arena, offset| {
            read(arena, offset..offset + block_bytes)
        })
    }

    /// Calls `read` with the block if it is cached.
    #[inline]
    pub fn with<T>(&self, block: usize, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.with_location(block, |arena, range| read(&arena.bytes()[range]))
    }

    /// The block if it is cached. It keeps its segment alive, by a shared reference count.
    #[inline]
    pub fn share_block(&self, block: usize) -> Option<ArenaSlice> {
        self.with_location(block, ArenaSlice::new)
    }

    pub fn memory_bytes(&self) -> usize {
        self.slots.peek().map_or(0, |slots| size_of_val(&**slots))
    }
}
