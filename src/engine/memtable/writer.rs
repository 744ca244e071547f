//! The side of a memtable that its one writer holds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::{EntryOffset, KIND_SUM};
use super::hash_index::HashIndex;
use super::reader::Memtable;
use super::separation::Separation;
use super::tombstone_cache::TombstoneRangeCache;
use crate::engine::format::{
    ADDITION_BYTES, BatchSource, BlobPointer, EncodedBatch, Field, MIN_BLOB_BYTES, Mutation,
    OwnedValue, RangeTombstone, Sequence, Value, decode_addition, encode_addition,
};
use crate::filter::{KeyHash, KeyHasher};
use crate::memory::ArenaWriter;

/// What the hash index takes for each entry of its capacity.
const INDEX_BYTES_PER_ENTRY: u64 = 12;
/// The bounds on the entry size for which a hash index is sized.
const MIN_PLANNED_ENTRY_BYTES: u64 = 52;
const MAX_PLANNED_ENTRY_BYTES: u64 = 400;

/// A memtable takes huge pages once it or its predecessor has had this many entries, so that a small
/// store takes little memory.
const MIN_HUGE_PAGE_ENTRIES: u64 = 1024;

/// A number of entries, and their size in the arena.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub entry_count: usize,
    pub size_bytes: usize,
}

impl From<EncodedBatch<'_>> for Capacity {
    #[inline]
    fn from(batch: EncodedBatch) -> Self {
        Self { entry_count: batch.mutation_count, size_bytes: batch.size_bytes }
    }
}

pub struct MemtableWriter {
    memtable: Arc<Memtable>,
    arena: ArenaWriter,
    hasher: Arc<KeyHasher>,
    remaining_entry_count: usize,
    /// The capacity that blobs and range tombstones take outside the arena.
    separated_bytes: usize,
    has_blobs: bool,
    has_huge_pages: bool,
    /// The sequence of the last mutation, in this memtable or an earlier one.
    last_sequence: Sequence,
    /// The key hashes of the batch that is being inserted.
    hashes: Vec<KeyHash>,
    /// The sequence of the last range tombstone in this memtable.
    last_range_deletion: Sequence,
}

impl MemtableWriter {
    /// Creates an empty memtable of exactly `capacity`, for the mutations after `last_sequence`.
    pub fn new(
        capacity: Capacity,
        last_sequence: Sequence,
        hasher: &Arc<KeyHasher>,
    ) -> io::Result<Self> {
        Self::allocate(
            HashIndex::new(capacity.entry_count)?,
            capacity,
            last_sequence,
            hasher,
            Default::default(),
        )
    }

    /// Builds a memtable that holds just `batches`, which follow `last_sequence`.
    pub fn build_memtable(
        batches: &[(EncodedBatch, Separation)],
        last_sequence: Sequence,
        hasher: &Arc<KeyHasher>,
    ) -> io::Result<Arc<Memtable>> {
        let capacity = Capacity {
            entry_count: batches.iter().map(|(batch, _)| batch.mutation_count).sum(),
            size_bytes: batches.iter().map(|(batch, _)| batch.size_bytes).sum(),
        };
        let mut writer = Self::new(capacity, last_sequence, hasher)?;
        for &(batch, separation) in batches {
            writer.prepare_batch(batch);
            writer.insert_batch(batch, separation);
        }
        Ok(writer.memtable)
    }

    /// Creates the memtable that follows this one: of `memtable_bytes`, or larger if `required`
    /// needs that. Its index is sized for entries like this memtable's and those of `required`.
    pub fn create_successor(&self, memtable_bytes: u64, required: Capacity) -> io::Result<Self> {
        let used = self.get_used_capacity();
        let mean_entry_bytes = (used.size_bytes + required.size_bytes)
            .checked_div(used.entry_count + required.entry_count)
            .unwrap_or(0) as u64;
        let entry_bytes =
            (mean_entry_bytes * 7 / 8).clamp(MIN_PLANNED_ENTRY_BYTES, MAX_PLANNED_ENTRY_BYTES);
        let entry_count = required
            .entry_count
            .max((memtable_bytes / (entry_bytes + INDEX_BYTES_PER_ENTRY)) as usize);
        let index = HashIndex::new(entry_count)?;
        let size_bytes =
            (memtable_bytes as usize).saturating_sub(index.size_bytes()).max(required.size_bytes);
        let tombstone_cache = self.memtable.carry_over_tombstone_cache();
        let mut successor = Self::allocate(
            index,
            Capacity { entry_count, size_bytes },
            self.last_sequence,
            &self.hasher,
            tombstone_cache,
        )?;
        if used.entry_count as u64 >= MIN_HUGE_PAGE_ENTRIES {
            successor.use_huge_pages();
        }
        Ok(successor)
    }

    #[cold]
    fn use_huge_pages(&mut self) {
        self.has_huge_pages = true;
        self.arena.use_huge_pages();
        self.memtable.get_index().use_huge_pages(!self.memtable.is_empty());
    }

    fn allocate(
        index: HashIndex,
        capacity: Capacity,
        last_sequence: Sequence,
        hasher: &Arc<KeyHasher>,
        tombstone_cache: TombstoneRangeCache,
    ) -> io::Result<Self> {
        // An `EntryOffset` has 32 bits.
        u32::try_from(capacity.size_bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let arena = ArenaWriter::with_small_pages(capacity.size_bytes)?;
        let memtable =
            Memtable::new(arena.arena().clone(), index, last_sequence.plus(1), tombstone_cache);
        Ok(Self {
            memtable: Arc::new(memtable),
            arena,
            hasher: hasher.clone(),
            remaining_entry_count: capacity.entry_count,
            separated_bytes: 0,
            has_blobs: false,
            has_huge_pages: false,
            last_sequence,
            hashes: Vec::new(),
            last_range_deletion: Sequence::ZERO,
        })
    }

    pub fn get_memtable(&self) -> &Arc<Memtable> {
        &self.memtable
    }

    #[inline]
    pub fn get_last_sequence(&self) -> Sequence {
        self.last_sequence
    }

    #[inline]
    pub fn has_blobs(&self) -> bool {
        self.has_blobs
    }

    /// The unused part of the capacity, in entries or in bytes, whichever is less.
    pub fn get_remaining_fraction(&self) -> f64 {
        let divide =
            |remaining: usize, used: usize| remaining as f64 / (remaining + used).max(1) as f64;
        let used = self.get_used_capacity();
        let remaining_bytes = self.arena.remaining_bytes().saturating_sub(self.separated_bytes);
        divide(self.remaining_entry_count, used.entry_count)
            .min(divide(remaining_bytes, used.size_bytes))
    }

    fn get_used_capacity(&self) -> Capacity {
        Capacity {
            entry_count: (self.last_sequence.0 + 1 - self.memtable.get_first_sequence().0) as usize,
            size_bytes: self.memtable.get_entries().bytes.len() + self.separated_bytes,
        }
    }

    #[inline]
    pub fn has_capacity(&self, required: Capacity) -> bool {
        required.entry_count <= self.remaining_entry_count
            && required.size_bytes + self.separated_bytes <= self.arena.remaining_bytes()
    }

    /// Hashes the keys of `batch` and prefetches their buckets. The cache misses then overlap with
    /// whatever the caller does before [`insert_batch`](Self::insert_batch).
    #[inline]
    pub fn prepare_batch(&mut self, batch: EncodedBatch) {
        if !self.has_huge_pages
            && self.last_sequence.plus(batch.mutation_count as u64)
                >= self.memtable.get_first_sequence().plus(MIN_HUGE_PAGE_ENTRIES)
        {
            self.use_huge_pages();
        }
        self.hashes.clear();
        for mutation in batch.iter() {
            let hash = self.hasher.hash_key(mutation.key);
            self.memtable.get_index().prefetch_filter(hash);
            self.memtable.get_index().prefetch_bucket(hash);
            self.hashes.push(hash);
        }
    }

    /// Inserts the batch that was just prepared. The memtable must have capacity for it.
    #[inline]
    pub fn insert_batch(&mut self, batch: impl BatchSource, mut separation: Separation) {
        debug_assert_eq!(self.hashes.len(), batch.get_batch().mutation_count);
        let (batch_offset, mut first_index) = (separation.batch_address.offset, 0);
        batch.consume_parts(|part, offset| {
            separation.batch_address.offset = batch_offset + offset as u64;
            self.insert_part(part, first_index, separation);
            first_index += part.mutation_count;
        });
    }

    /// `first_index` is that of the first mutation of `batch` in `self.hashes`.
    #[inline]
    fn insert_part(&mut self, batch: EncodedBatch, first_index: usize, separation: Separation) {
        self.remaining_entry_count -= batch.mutation_count;
        for (index, mutation) in batch.iter().enumerate() {
            self.last_sequence = self.last_sequence.plus(1);
            let (Mutation { key, value }, hash) = (mutation, self.hashes[first_index + index]);
            match (value, separation.create_pointer(batch, mutation)) {
                (_, Some(pointer)) => self.insert_pointer(mutation, hash, pointer),
                (Value::RangeTombstone(end), _) => self.insert_range_tombstone(mutation, end),
                _ if value.get_operands().is_some() => self.insert_operands(key, hash, value),
                _ => self.insert_entry(key, hash, (value.get_kind(), value.get_payload())),
            }
        }
    }

    #[inline]
    fn insert_entry(&mut self, key: &[u8], hash: KeyHash, (kind, payload): (u8, &[u8])) {
        let (entries, index) = (self.memtable.get_entries(), self.memtable.get_index());
        let bucket = index.find_bucket(hash, |offset| entries.key(offset) == key);
        let header = entries.encode_header(key, (kind, payload), self.last_sequence, bucket.newest);
        let range = self.arena.append([header.as_flattened(), key, payload]);
        index.set(bucket, hash, EntryOffset(range.start as u32));
    }

    fn insert_pointer(&mut self, mutation: Mutation, hash: KeyHash, pointer: BlobPointer) {
        self.has_blobs = true;
        let mut encoded = Vec::with_capacity(MIN_BLOB_BYTES);
        pointer.encode(&mut encoded);
        let value = OwnedValue::with_expiry(Value::Blob(&encoded), mutation.value.split_expiry().0);
        let value = value.as_value();
        self.separated_bytes += mutation.size_bytes() - Mutation { value, ..mutation }.size_bytes();
        self.insert_entry(mutation.key, hash, (value.get_kind(), value.get_payload()));
    }

    fn insert_range_tombstone(&mut self, mutation: Mutation, end: &[u8]) {
        self.separated_bytes += mutation.size_bytes();
        let tombstone = RangeTombstone::new(self.last_sequence, mutation.key, end);
        self.memtable.range_deletions.push(tombstone);
        self.last_range_deletion = self.last_sequence;
    }

    fn insert_operands(&mut self, key: &[u8], hash: KeyHash, value: Value) {
        self.memtable.has_merges.store(true, Relaxed);
        match value {
            Value::Merge(operands) if let Some(addend) = decode_addition(operands) => {
                self.insert_addition(key, hash, addend)
            }
            _ => self.insert_entry(key, hash, (value.get_kind(), value.get_payload())),
        }
    }

    /// Applies the addition at once if the key's value is in this memtable, or else stores the sum so far.
    fn insert_addition(&mut self, key: &[u8], hash: KeyHash, addend: i64) {
        let (entries, index) = (self.memtable.get_entries(), self.memtable.get_index());
        let add_to = |number: i64| encode_addition(number.wrapping_add(addend));
        let mut payload = [encode_addition(addend); 2];
        let (mut kind, mut range) = (KIND_SUM, 0..2 * ADDITION_BYTES);
        if let Some(offset) = index.find_bucket(hash, |offset| entries.key(offset) == key).newest {
            let previous = entries.get_entry(offset).0;
            let is_range_deleted = previous.sequence < self.last_range_deletion
                && self.memtable.range_deletions.get_set().is_some_and(|set| {
                    set.find_deletion(key, Sequence::LATEST) > previous.sequence
                });
            let base = match previous.value {
                _ if is_range_deleted => Some(0),
                Value::Tombstone => Some(0),
                Value::Put(bytes) => bytes.try_into().ok().map(i64::from_le_bytes),
                _ => None,
            };
            match (base, entries.get_sum(offset).and_then(decode_addition)) {
                // An encoded addition ends with its number.
                (Some(base), _) => {
                    (kind, payload[0], range) = (
                        Value::PUT,
                        add_to(base),
                        ADDITION_BYTES - size_of::<i64>()..ADDITION_BYTES,
                    )
                }
                (None, Some(sum)) => payload[1] = add_to(sum),
                (None, None) => (kind, range) = (Value::MERGE, 0..ADDITION_BYTES),
            }
        }
        self.insert_entry(key, hash, (kind, &payload.as_flattened()[range]));
    }
}
