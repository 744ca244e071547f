//! The cached blocks and blobs, which are evicted in the order of their admission.
//!
//! A block serves many keys, so while blobs take over half of the cache, they alone are evicted.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::blob_map::{BlobKey, BlobMap};
use super::block_slots::BlockSlots;
use super::segment::{Segment, SegmentAllocator, StoreKey};

const MIN_SEGMENT_BYTES: usize = 64 << 10;
/// What a cached blob takes beside its bytes: its entries in the map and the queue.
const BLOB_OVERHEAD_BYTES: usize = 160;

pub fn get_blob_cost(value: &Bytes) -> usize {
    value.len() + BLOB_OVERHEAD_BYTES
}

struct BlockSegment {
    segment: Segment,
    /// Each block's table, its index in that table, and its byte range in the segment.
    blocks: Vec<(Weak<BlockSlots>, usize, Range<u32>)>,
    /// The number of blobs that were admitted before the segment, and so are evicted before it.
    earlier_blob_count: u64,
    /// Whether the segment was sized to fill the capacity that whole segments leave.
    is_remainder: bool,
}

/// The segments and the blobs, each oldest first.
#[derive(Default)]
pub struct BlockLog {
    segments: VecDeque<BlockSegment>,
    has_remainder: bool,
    blob_map: Arc<BlobMap>,
    blobs: VecDeque<BlobKey>,
    evicted_blob_count: u64,
    blob_bytes: usize,
}

impl BlockLog {
    pub fn new(blob_map: Arc<BlobMap>) -> Self {
        Self { blob_map, ..Self::default() }
    }

    pub fn is_mostly_blobs(&self, allocator: &SegmentAllocator) -> bool {
        self.blob_bytes > allocator.limit_bytes / 2
    }

    pub fn has_capacity_for(&self, block_bytes: usize) -> bool {
        self.segments.back().is_some_and(|newest| newest.segment.has_capacity_for(block_bytes))
    }

    /// Segments start small, so that a few reads use little memory.
    pub fn choose_segment_bytes(allocator: &SegmentAllocator, block_bytes: usize) -> usize {
        let preferred_bytes = (allocator.used_bytes / 16).max(MIN_SEGMENT_BYTES);
        allocator.choose_segment_bytes(preferred_bytes, block_bytes)
    }

    /// Adds a segment of `size_bytes` if that fits. One segment at a time may be smaller, or a few
    /// records would displace a whole segment of blocks. Returns whether it added one.
    pub fn add_segment(
        &mut self,
        allocator: &mut SegmentAllocator,
        size_bytes: usize,
        block_bytes: usize,
    ) -> bool {
        let fitting_bytes = allocator.get_free_bytes().min(size_bytes);
        let is_remainder = fitting_bytes < size_bytes;
        if is_remainder && (self.has_remainder || fitting_bytes < block_bytes.max(size_bytes / 4)) {
            return false;
        }
        let Some(segment) = allocator.allocate_segment(fitting_bytes) else { return false };
        self.has_remainder |= is_remainder;
        self.segments.push_back(BlockSegment {
            segment,
            blocks: Vec::new(),
            earlier_blob_count: self.evicted_blob_count + self.blobs.len() as u64,
            is_remainder,
        });
        true
    }

    /// The newest segment must have capacity for `bytes`.
    pub fn append_block(&mut self, table: &Arc<BlockSlots>, block: usize, bytes: &[u8]) {
        let (Some(newest), Some(slots)) = (self.segments.back_mut(), table.get_slots()) else {
            return;
        };
        let range = newest.segment.append_item(table.store, bytes);
        slots[block].set_address(newest.segment.get_address(range.start), bytes.len());
        newest.blocks.push((Arc::downgrade(table), block, range.start as u32..range.end as u32));
    }

    pub fn insert_blob(&mut self, allocator: &mut SegmentAllocator, key: BlobKey, value: &Bytes) {
        self.blob_map.insert(key, value.clone());
        self.blobs.push_back(key);
        self.blob_bytes += get_blob_cost(value);
        allocator.used_bytes += get_blob_cost(value);
    }

    fn remove_blob(&mut self, allocator: &mut SegmentAllocator, key: BlobKey) {
        let size_bytes = self.blob_map.remove(key).as_ref().map_or(0, get_blob_cost);
        self.blob_bytes -= size_bytes;
        allocator.used_bytes -= size_bytes;
        self.evicted_blob_count += 1;
    }

    /// Evicts the oldest segment or blob, and returns whether there was one.
    pub fn evict_oldest(&mut self, allocator: &mut SegmentAllocator) -> bool {
        let (evicted_blob_count, spares_blocks) =
            (self.evicted_blob_count, self.is_mostly_blobs(allocator));
        if let Some(oldest) = self.segments.pop_front_if(|oldest| {
            oldest.earlier_blob_count <= evicted_blob_count && !spares_blocks
        }) {
            self.has_remainder &= !oldest.is_remainder;
            allocator.free_segment(oldest.segment);
        } else if let Some(key) = self.blobs.pop_front() {
            self.remove_blob(allocator, key);
        } else {
            return false;
        }
        true
    }

    fn extract_segments(&mut self, select: impl Fn(&BlockSegment) -> bool) -> Vec<BlockSegment> {
        let (selected, rest): (Vec<_>, Vec<_>) = self.segments.drain(..).partition(select);
        self.has_remainder = rest.iter().any(|segment| segment.is_remainder);
        self.segments = rest.into();
        selected
    }

    /// Frees the segments whose tables have all been dropped.
    pub fn free_unused_segments(&mut self, allocator: &mut SegmentAllocator) {
        let is_unused = |segment: &BlockSegment| {
            segment.blocks.iter().all(|(table, ..)| table.strong_count() == 0)
        };
        for unused in self.extract_segments(is_unused) {
            allocator.free_segment(unused.segment);
        }
    }

    /// Frees the blobs and blocks of all but `open_stores`.
    pub fn retain_stores(
        &mut self,
        allocator: &mut SegmentAllocator,
        open_stores: &HashSet<StoreKey>,
    ) {
        for key in std::mem::take(&mut self.blobs) {
            match open_stores.contains(&key.store) {
                true => self.blobs.push_back(key),
                false => self.remove_blob(allocator, key),
            }
        }
        for BlockSegment { segment, blocks, .. } in
            self.extract_segments(|old| old.segment.should_rewrite(open_stores))
        {
            allocator.free_segment_after(segment, |allocator, segment| {
                for (table, block, range) in blocks {
                    let table = table.upgrade().filter(|table| open_stores.contains(&table.store));
                    let bytes = &segment.get_bytes()[range.start as usize..range.end as usize];
                    let size_bytes = Self::choose_segment_bytes(allocator, bytes.len());
                    if let Some(table) = table
                        && (self.has_capacity_for(bytes.len())
                            || self.add_segment(allocator, size_bytes, bytes.len()))
                    {
                        self.append_block(&table, block, bytes);
                    }
                }
            });
        }
    }
}
