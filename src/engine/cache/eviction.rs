//! The contents of a cache, behind its one lock. An insert into a full cache evicts records if they
//! exceed their share, and otherwise blocks and blobs.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::blob_map::BlobKey;
use super::block_log::{BlockLog, get_blob_cost};
use super::block_slots::BlockSlots;
use super::record::{Record, RecordOwner};
use super::record_log::RecordLog;
use super::segment::{SegmentAllocator, StoreKey};
use crate::filter::KeyHash;

/// An insert gives up after this many segments of records, which may all be hot, so that no get
/// waits for a copy of the whole cache.
const MAX_REWRITTEN_SEGMENTS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ItemKind {
    BlockOrBlob,
    Record,
}

pub struct Contents {
    pub allocator: SegmentAllocator,
    pub blocks: BlockLog,
    pub records: RecordLog,
    pub open_stores: HashSet<StoreKey>,
    /// The share of the records.
    pub allowed_record_bytes: usize,
    /// Set once an insert has found no free memory. Until then, every block is admitted.
    pub is_full: bool,
}

impl Contents {
    /// Evicts until `allocate` succeeds, which needs about `size_bytes`. Returns whether it did.
    fn evict_until(
        &mut self,
        kind: ItemKind,
        size_bytes: usize,
        may_evict: bool,
        allocate: impl Fn(&mut Self) -> bool,
    ) -> bool {
        let mut rewritten_count = 0;
        while !allocate(self) {
            self.is_full = true;
            if !may_evict || rewritten_count == MAX_REWRITTEN_SEGMENTS {
                return false;
            }
            // The margin keeps one segment from changing its kind back and forth.
            let (record_bytes, margin_bytes) = (self.records.size_bytes(), size_bytes / 2);
            let has_excess_records = match kind {
                ItemKind::BlockOrBlob => {
                    record_bytes
                        > self.allowed_record_bytes
                            + margin_bytes.min(self.allowed_record_bytes / 2)
                }
                ItemKind::Record => record_bytes + margin_bytes > self.allowed_record_bytes,
            };
            if has_excess_records && self.records.evict_oldest(&mut self.allocator) {
                rewritten_count += 1;
            } else if !self.blocks.evict_oldest(&mut self.allocator) {
                if kind != ItemKind::Record || !self.records.evict_oldest(&mut self.allocator) {
                    return false;
                }
                rewritten_count += 1;
            }
        }
        true
    }

    pub fn insert_block(
        &mut self,
        table: &Arc<BlockSlots>,
        block: usize,
        bytes: &[u8],
        may_evict: bool,
    ) {
        let size_bytes = BlockLog::choose_segment_bytes(&self.allocator, bytes.len());
        if self.evict_until(ItemKind::BlockOrBlob, size_bytes, may_evict, |contents| {
            contents.blocks.has_capacity_for(bytes.len())
                || contents.blocks.add_segment(&mut contents.allocator, size_bytes, bytes.len())
        }) {
            self.blocks.append_block(table, block, bytes);
        }
    }

    pub fn insert_blob(&mut self, key: BlobKey, value: &Bytes, may_evict: bool) {
        let size_bytes = get_blob_cost(value);
        if self.evict_until(ItemKind::BlockOrBlob, size_bytes, may_evict, |contents| {
            size_bytes <= contents.allocator.get_free_bytes()
        }) {
            self.blocks.insert_blob(&mut self.allocator, key, value);
        }
    }

    pub fn insert_record(&mut self, owner: &Arc<RecordOwner>, record: Record, hash: KeyHash) {
        let mut encoded = Vec::with_capacity(record.estimate_cost_bytes());
        record.encode(&mut encoded);
        let size_bytes = self.records.choose_segment_bytes(&self.allocator, encoded.len());
        if self.evict_until(ItemKind::Record, size_bytes, true, |contents| {
            let Self { records, allocator, .. } = contents;
            records.grow_index(allocator, hash)
                && (records.has_capacity_for(encoded.len())
                    || records.add_segment(allocator, size_bytes))
        }) {
            self.records.insert_record(owner, hash, &encoded);
        }
    }

    /// Evicts down to a limit that has been lowered.
    pub fn evict_to_limit(&mut self) {
        let Self { allocator, blocks, records, .. } = self;
        while allocator.used_bytes > allocator.limit_bytes {
            self.is_full = true;
            let has_evicted = records.size_bytes() > self.allowed_record_bytes
                && records.evict_oldest(allocator)
                || blocks.evict_oldest(allocator)
                || records.evict_oldest(allocator);
            if !has_evicted {
                // Only buckets of the index are left.
                return records.free_all(allocator);
            }
        }
    }

    /// Frees the segments whose tables have all been dropped.
    pub fn free_unused_segments(&mut self) {
        let used_bytes = self.allocator.used_bytes;
        self.blocks.free_unused_segments(&mut self.allocator);
        self.records.free_unused_segments(&mut self.allocator);
        self.is_full &= self.allocator.used_bytes >= used_bytes;
    }

    pub fn remove_store(&mut self, store: StoreKey) {
        if self.open_stores.remove(&store) {
            let used_bytes = self.allocator.used_bytes;
            self.blocks.retain_stores(&mut self.allocator, &self.open_stores);
            self.records.retain_stores(&mut self.allocator, &self.open_stores);
            self.is_full &= self.allocator.used_bytes >= used_bytes;
        }
    }
}
