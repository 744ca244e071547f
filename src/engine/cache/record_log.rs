//! The cached records, in a queue of segments.
//!
//! When the oldest segment is evicted, each record that has had a hit is copied to the newest, with
//! one hit less. That is the CLOCK algorithm, without a list node or an allocation for each record.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;
use std::sync::{Arc, Weak};

use super::record::{Record, RecordOwner};
use super::record_index::{BUCKET_BYTES, RecordIndex, WORDS_PER_BUCKET};
use super::segment::{Address, Segment, SegmentAllocator, StoreKey};
use crate::coding::Decoder;
use crate::filter::KeyHash;

const MIN_SEGMENT_BYTES: usize = 4 << 10;
/// A shard grows above the first number of words for each bucket, shrinks below the last, and then
/// has the second. A fuller shard would lose many records to full buckets.
const MAX_BUCKET_LOAD: usize = WORDS_PER_BUCKET - 2;
const RESIZED_BUCKET_LOAD: usize = MAX_BUCKET_LOAD - 2;
const MIN_BUCKET_LOAD: usize = RESIZED_BUCKET_LOAD / 2;

#[derive(Clone, Copy, Default)]
struct ShardSize {
    word_count: usize,
    bucket_count: usize,
}

impl ShardSize {
    fn choose_bucket_count(self) -> usize {
        self.word_count / RESIZED_BUCKET_LOAD + 1
    }
}

pub struct RecordLog {
    index: Arc<RecordIndex>,
    shard_sizes: Box<[ShardSize]>,
    /// Oldest first.
    segments: VecDeque<Segment>,
    owners: HashMap<u64, Weak<RecordOwner>>,
    /// The segments and the index.
    size_bytes: usize,
}

impl RecordLog {
    pub fn new(index: Arc<RecordIndex>) -> Self {
        Self {
            shard_sizes: vec![ShardSize::default(); index.get_shard_count()].into(),
            index,
            segments: VecDeque::new(),
            owners: HashMap::new(),
            size_bytes: 0,
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn has_capacity_for(&self, record_bytes: usize) -> bool {
        self.segments.back().is_some_and(|newest| newest.has_capacity_for(record_bytes))
    }

    pub fn choose_segment_bytes(&self, allocator: &SegmentAllocator, record_bytes: usize) -> usize {
        allocator.choose_segment_bytes((self.size_bytes / 32).max(MIN_SEGMENT_BYTES), record_bytes)
    }

    /// Returns whether a segment of `size_bytes` fitted.
    pub fn add_segment(&mut self, allocator: &mut SegmentAllocator, size_bytes: usize) -> bool {
        let Some(segment) = allocator.allocate_segment(size_bytes) else { return false };
        self.size_bytes += size_bytes;
        self.segments.push_back(segment);
        true
    }

    /// The bytes by which the index must grow before it takes `hash`.
    fn get_index_growth_bytes(&self, hash: KeyHash) -> usize {
        let size = self.shard_sizes[self.index.find_shard(hash)];
        match size.word_count >= size.bucket_count * MAX_BUCKET_LOAD {
            true => (size.choose_bucket_count() - size.bucket_count) * BUCKET_BYTES,
            false => 0,
        }
    }

    /// Grows the index for `hash` if necessary, and returns whether that fitted.
    pub fn grow_index(&mut self, allocator: &mut SegmentAllocator, hash: KeyHash) -> bool {
        let (growth_bytes, shard) =
            (self.get_index_growth_bytes(hash), self.index.find_shard(hash));
        let fits = growth_bytes <= allocator.get_free_bytes();
        if fits && growth_bytes > 0 {
            self.resize_shard(allocator, shard, self.shard_sizes[shard].choose_bucket_count());
        }
        fits
    }

    fn resize_shard(
        &mut self,
        allocator: &mut SegmentAllocator,
        shard: usize,
        bucket_count: usize,
    ) {
        let word_count = self.index.resize_shard(shard, bucket_count);
        let old =
            mem::replace(&mut self.shard_sizes[shard], ShardSize { word_count, bucket_count });
        for total_bytes in [&mut self.size_bytes, &mut allocator.used_bytes] {
            *total_bytes =
                *total_bytes + bucket_count * BUCKET_BYTES - old.bucket_count * BUCKET_BYTES;
        }
    }

    fn shrink_index(&mut self, allocator: &mut SegmentAllocator) {
        for shard in 0..self.shard_sizes.len() {
            let size = self.shard_sizes[shard];
            let bucket_count = if size.word_count == 0 { 0 } else { size.choose_bucket_count() };
            if size.word_count < size.bucket_count * MIN_BUCKET_LOAD
                && bucket_count < size.bucket_count
            {
                self.resize_shard(allocator, shard, bucket_count);
            }
        }
    }

    /// The newest segment must have capacity for the `encoded` record.
    pub fn insert_record(&mut self, owner: &Arc<RecordOwner>, hash: KeyHash, encoded: &[u8]) {
        self.owners.entry(owner.id).or_insert_with(|| Arc::downgrade(owner));
        if let Some(address) = self.append_record(owner.store, encoded) {
            self.shard_sizes[self.index.find_shard(hash)].word_count +=
                usize::from(self.index.insert_word(hash, address));
        }
    }

    fn append_record(&mut self, store: StoreKey, encoded: &[u8]) -> Option<Address> {
        let newest = self.segments.back_mut()?;
        let offset = newest.append_item(store, encoded).start;
        Some(newest.get_address(offset))
    }

    /// Evicts the oldest segment, and returns whether there was one.
    pub fn evict_oldest(&mut self, allocator: &mut SegmentAllocator) -> bool {
        let Some(oldest) = self.segments.pop_front() else { return false };
        self.rewrite_segment(allocator, oldest, |hit_count| hit_count.checked_sub(1));
        self.shrink_index(allocator);
        true
    }

    /// Frees `segment`, and copies each record whose table is open and for whose hit count
    /// `update_hit_count` returns a new one.
    fn rewrite_segment(
        &mut self,
        allocator: &mut SegmentAllocator,
        segment: Segment,
        update_hit_count: impl Fn(u64) -> Option<u64>,
    ) {
        let index = self.index.clone();
        allocator.free_segment_after(segment, |allocator, segment| {
            let (bytes, mut offset) = (segment.get_bytes(), 0);
            let mut input = Decoder(bytes);
            while let Some(Record { key, .. }) = Record::decode(&mut input) {
                let (encoded, hash) =
                    (&bytes[offset..bytes.len() - input.0.len()], key.compute_hash());
                let is_removed =
                    index.relocate_word(hash, segment.get_address(offset), |hit_count| {
                        let hit_count = update_hit_count(hit_count)?;
                        let store = self.owners.get(&key.owner_id)?.upgrade()?.store;
                        let has_capacity = self.has_capacity_for(encoded.len())
                            || [
                                self.choose_segment_bytes(allocator, encoded.len()),
                                segment.size_bytes(),
                            ]
                            .into_iter()
                            .any(|size_bytes| self.add_segment(allocator, size_bytes));
                        Some((
                            hit_count,
                            has_capacity.then(|| self.append_record(store, encoded))??,
                        ))
                    });
                self.shard_sizes[index.find_shard(hash)].word_count -= usize::from(is_removed);
                offset += encoded.len();
            }
            self.size_bytes -= segment.size_bytes();
        });
    }

    /// Forgets the tables that have been dropped, and frees everything if no other is left.
    pub fn free_unused_segments(&mut self, allocator: &mut SegmentAllocator) {
        self.owners.retain(|_, owner| owner.strong_count() > 0);
        if self.owners.is_empty() && self.size_bytes > 0 {
            self.free_all(allocator);
        }
    }

    pub fn free_all(&mut self, allocator: &mut SegmentAllocator) {
        (0..self.shard_sizes.len()).for_each(|shard| self.resize_shard(allocator, shard, 0));
        self.segments.drain(..).for_each(|segment| allocator.free_segment(segment));
        self.size_bytes = 0;
    }

    /// Frees the records of all but `open_stores`.
    pub fn retain_stores(
        &mut self,
        allocator: &mut SegmentAllocator,
        open_stores: &HashSet<StoreKey>,
    ) {
        let is_open = |owner: Arc<RecordOwner>| open_stores.contains(&owner.store);
        self.owners.retain(|_, owner| owner.upgrade().is_some_and(is_open));
        self.free_unused_segments(allocator);
        let (selected, rest): (VecDeque<_>, _) =
            self.segments.drain(..).partition(|segment| segment.should_rewrite(open_stores));
        self.segments = rest;
        selected.into_iter().for_each(|segment| self.rewrite_segment(allocator, segment, Some));
        self.shrink_index(allocator);
    }
}
