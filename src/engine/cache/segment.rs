//! Segments: the append-only memory that holds cached blocks and records, and is evicted whole.
//!
//! An address names a segment by an ID that is never reused, so an eviction invalidates every address
//! in the segment at once. A reader protects the segment with a guard in its own thread's memory, and
//! so writes no shared cache line.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use arc_swap::ArcSwapOption;

use crate::memory::{Arena, ArenaWriter, HUGE_PAGE_BYTES, RegionAllocator};

/// A larger segment holds a single item, at offset 0.
const MAX_SEGMENT_BYTES: usize = HUGE_PAGE_BYTES;
const OFFSET_BITS: u32 = MAX_SEGMENT_BYTES.ilog2();
/// A small cache has this many segments, so that one eviction is a small loss.
const MIN_SEGMENT_COUNT: usize = 16;
/// Enough for 1 TiB.
const MAX_SEGMENT_COUNT: usize = 1 << 19;
/// The number of undersized segments that a cache allocates while it is small.
const SMALL_SEGMENT_COUNT: usize = 256;

/// Distinguishes the stores that share a cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoreKey(pub u64);

/// A segment's ID, above an offset in that segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

#[derive(Default)]
#[repr(align(32))]
struct PublishedSegment {
    id: AtomicU64,
    /// The start of the arena, only for prefetching.
    start: AtomicPtr<u8>,
    arena: ArcSwapOption<Arena>,
}

/// The live segments, indexed by the low bits of their IDs.
#[derive(Clone)]
pub struct SegmentTable(Arc<[PublishedSegment]>);

impl SegmentTable {
    pub fn new(capacity_bytes: usize) -> Self {
        let count = match capacity_bytes {
            0 => 1,
            _ => capacity_bytes / (MAX_SEGMENT_BYTES / 2) + SMALL_SEGMENT_COUNT,
        };
        let count = count.min(MAX_SEGMENT_COUNT).next_power_of_two();
        Self((0..count).map(|_| PublishedSegment::default()).collect())
    }

    #[inline]
    fn get_entry(&self, id: u64) -> &PublishedSegment {
        &self.0[id as usize & (self.0.len() - 1)]
    }

    /// Where `address` is in memory, unless its segment has been evicted. It may be at any moment, so
    /// the result is only for prefetching.
    #[inline(always)]
    pub fn get_prefetch_address(&self, address: Address) -> Option<*const u8> {
        let id = address.0 >> OFFSET_BITS;
        let entry = self.get_entry(id);
        let start = entry.start.load(Relaxed).cast_const();
        (entry.id.load(Relaxed) == id)
            .then(|| start.wrapping_add(address.0 as usize % MAX_SEGMENT_BYTES))
    }

    /// Calls `read` with the segment and offset of `address`, unless the segment has been evicted.
    /// Only the low `ADDRESS_BITS` of `address` are compared.
    #[inline(always)]
    pub fn with_segment<const ADDRESS_BITS: u32, T>(
        &self,
        address: Address,
        read: impl FnOnce(&Arc<Arena>, usize) -> T,
    ) -> Option<T> {
        let id = address.0 >> OFFSET_BITS;
        let entry = self.get_entry(id);
        // An eviction changes the ID before the arena, so the ID is checked after the arena is loaded.
        let arena = entry.arena.load();
        if (entry.id.load(SeqCst) ^ id) << (u64::BITS - ADDRESS_BITS + OFFSET_BITS) != 0 {
            return None;
        }
        Some(read(arena.as_ref()?, address.0 as usize % MAX_SEGMENT_BYTES))
    }
}

pub struct Segment {
    id: u64,
    memory: ArenaWriter,
    bytes_by_store: HashMap<StoreKey, usize>,
}

impl Segment {
    pub fn size_bytes(&self) -> usize {
        self.memory.arena().capacity()
    }

    pub fn has_capacity_for(&self, item_bytes: usize) -> bool {
        self.memory.remaining_bytes() >= item_bytes
    }

    pub fn get_bytes(&self) -> &[u8] {
        self.memory.arena().bytes()
    }

    pub fn get_address(&self, offset: usize) -> Address {
        Address(self.id << OFFSET_BITS | offset as u64)
    }

    /// Appends one item of `store`, which must fit, and returns its byte range.
    pub fn append_item(&mut self, store: StoreKey, item: &[u8]) -> Range<usize> {
        *self.bytes_by_store.entry(store).or_default() += item.len();
        self.memory.append([item])
    }

    /// Whether closed stores own a quarter of the content. Copying the rest then costs at most three
    /// bytes for each that it frees.
    pub fn should_rewrite(&self, open_stores: &HashSet<StoreKey>) -> bool {
        let closed = self.bytes_by_store.iter().filter(|(store, _)| !open_stores.contains(store));
        4 * closed.map(|(_, bytes)| bytes).sum::<usize>() >= self.get_bytes().len()
    }
}

/// Allocates and publishes segments, and accounts for all memory of a cache.
pub struct SegmentAllocator {
    table: SegmentTable,
    regions: RegionAllocator,
    last_id: u64,
    segment_count: usize,
    /// The memory of the segment that was freed last, for the next allocation.
    spare: Option<ArenaWriter>,
    /// The segments, and the blobs and the record index, which their owners add.
    pub used_bytes: usize,
    pub limit_bytes: usize,
}

impl SegmentAllocator {
    pub fn new(table: SegmentTable, capacity_bytes: usize) -> Self {
        Self {
            table,
            regions: RegionAllocator::new(capacity_bytes),
            last_id: 0,
            segment_count: 0,
            spare: None,
            used_bytes: 0,
            limit_bytes: capacity_bytes,
        }
    }

    pub fn get_free_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.used_bytes)
    }

    pub fn can_allocate(&self, size_bytes: usize) -> bool {
        self.used_bytes + size_bytes <= self.limit_bytes && self.segment_count < self.table.0.len()
    }

    /// The size of a new segment, near `preferred_bytes`. For a large item it is a multiple of
    /// `item_bytes`, which leaves no unused remainder.
    pub fn choose_segment_bytes(&self, preferred_bytes: usize, item_bytes: usize) -> usize {
        let default_bytes = preferred_bytes
            .next_power_of_two()
            .min(MAX_SEGMENT_BYTES)
            .min(self.limit_bytes / MIN_SEGMENT_COUNT);
        if item_bytes > default_bytes / 8 {
            (default_bytes / item_bytes).max(1) * item_bytes
        } else {
            default_bytes
        }
    }

    /// `None` if the segment does not fit, or the operating system refuses the memory.
    pub fn allocate_segment(&mut self, size_bytes: usize) -> Option<Segment> {
        if !self.can_allocate(size_bytes) {
            return None;
        }
        let spare = self.spare.take().and_then(ArenaWriter::try_reset);
        let memory = match spare.filter(|memory| memory.remaining_bytes() == size_bytes) {
            Some(memory) => memory,
            None => ArenaWriter::from_pages(self.regions.allocate_pages(size_bytes).ok()?),
        };
        let id =
            (self.last_id + 1..).find(|&id| self.table.get_entry(id).arena.load().is_none())?;
        let entry = self.table.get_entry(id);
        entry.arena.store(Some(memory.arena().clone()));
        entry.start.store(memory.arena().bytes().as_ptr().cast_mut(), Relaxed);
        entry.id.store(id, SeqCst);
        (self.last_id, self.segment_count) = (id, self.segment_count + 1);
        self.used_bytes += size_bytes;
        Some(Segment { id, memory, bytes_by_store: HashMap::new() })
    }

    pub fn free_segment(&mut self, segment: Segment) {
        self.free_segment_after(segment, |_, _| {});
    }

    /// Frees `segment` after `copy_items`, which may already allocate the bytes that this frees.
    pub fn free_segment_after(
        &mut self,
        segment: Segment,
        copy_items: impl FnOnce(&mut Self, &Segment),
    ) {
        self.used_bytes -= segment.size_bytes();
        copy_items(self, &segment);
        let entry = self.table.get_entry(segment.id);
        entry.id.store(!segment.id, SeqCst);
        entry.arena.store(None);
        self.segment_count -= 1;
        self.spare = Some(segment.memory);
    }

    /// Call at the end of each change, since `used_bytes` omits the spare.
    pub fn drop_spare(&mut self) {
        self.spare = None;
    }
}
