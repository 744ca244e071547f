//! The side of a memtable that readers share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::entries::{ArenaEntries, EntryOffset};
use super::hash_index::HashIndex;
use super::keyspace_stats::{KeyspaceStats, MemtableUsage};
use super::range_deletions::RangeDeletions;
use super::sequence_index::SequenceIndex;
use super::sorted_index::SortedIndex;
use super::tombstone_cache::{ArenaWatermark, TombstoneRangeCache};
use crate::engine::cursor::Direction;
use crate::engine::format::{Entry, EntryCounts, KeyRange, KeyspaceId, Sequence, Timestamp, Value};
use crate::filter::KeyHash;
use crate::memory::Arena;

/// A reader steps over this many entries of a key that are too new, and then searches an index.
const MAX_SKIPPED_ENTRIES: usize = 32;
/// The size of a range is estimated from this many entries of each sorted list.
const MAX_SAMPLED_ENTRIES: usize = 1024;

pub struct Memtable {
    arena: Arc<Arena>,
    index: HashIndex,
    first_sequence: Sequence,
    sorted_index: Mutex<SortedIndex>,
    pub range_deletions: RangeDeletions,
    pub(super) has_merges: AtomicBool,
    tombstone_cache: Mutex<TombstoneRangeCache>,
    keyspace_stats: Mutex<KeyspaceStats>,
    sequence_index: Mutex<SequenceIndex>,
}

impl Memtable {
    pub(super) fn new(
        arena: Arc<Arena>,
        index: HashIndex,
        first_sequence: Sequence,
        tombstone_cache: TombstoneRangeCache,
    ) -> Self {
        let (sorted_index, keyspace_stats) = Default::default();
        Self {
            arena,
            index,
            first_sequence,
            sorted_index,
            sequence_index: Mutex::default(),
            range_deletions: RangeDeletions::default(),
            has_merges: AtomicBool::new(false),
            tombstone_cache: tombstone_cache.into(),
            keyspace_stats,
        }
    }

    /// Returns the entries of `key` that a reader at `sequence` sees, newest first.
    #[inline]
    pub fn get(
        &self,
        key: &[u8],
        hash: KeyHash,
        sequence: Sequence,
    ) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let has_key = move |offset| self.get_entries().key(offset) == key;
        let newest =
            if sequence < self.first_sequence { None } else { self.index.get(hash, has_key) };
        // `get_entries` is called after the index has returned an offset, so it covers that offset.
        let entries = if newest.is_some() {
            self.get_entries()
        } else {
            ArenaEntries { bytes: &[], first_sequence: sequence }
        };
        entries.iter_visible_entries(
            newest.and_then(|newest| self.skip_newer_entries(newest, sequence)),
        )
    }

    /// Returns the first entry from `newest` on that a reader at `sequence` sees.
    #[inline]
    pub(super) fn skip_newer_entries(
        &self,
        mut newest: EntryOffset,
        sequence: Sequence,
    ) -> Option<EntryOffset> {
        for _ in 0..MAX_SKIPPED_ENTRIES {
            match self.get_entries().get_entry(newest) {
                (entry, _) if entry.sequence <= sequence => return Some(newest),
                (_, older) => newest = older?,
            }
        }
        self.search_sequence_index(newest, sequence)
    }

    #[cold]
    fn search_sequence_index(&self, newer: EntryOffset, sequence: Sequence) -> Option<EntryOffset> {
        let mut index = self.sequence_index.lock();
        index.find_visible_offset(self.get_entries(), newer, sequence)
    }

    /// The keys of the entries that are newer than `sequence`, in the order of their writes.
    pub fn iter_keys_after(&self, sequence: Sequence) -> impl Iterator<Item = &[u8]> {
        let mut index = self.sequence_index.lock();
        let entries = self.get_entries();
        let offsets = entries.iter_offsets(index.find_start_after(entries, sequence));
        offsets
            .filter(move |&offset| entries.get_entry(offset).0.sequence > sequence)
            .map(move |offset| entries.key(offset))
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash, sequence: Sequence) {
        if sequence >= self.first_sequence {
            self.index.prefetch_filter(hash);
        }
    }

    #[inline]
    pub(super) fn get_entries(&self) -> ArenaEntries<'_> {
        ArenaEntries { bytes: self.arena.bytes(), first_sequence: self.first_sequence }
    }

    #[inline]
    pub(super) fn get_index(&self) -> &HashIndex {
        &self.index
    }

    /// The sequence of the memtable's first entry, which may not have been written yet.
    pub fn get_first_sequence(&self) -> Sequence {
        self.first_sequence
    }

    /// Whether no mutation has been inserted, so that the memtable's WAL has no record.
    pub fn is_empty(&self) -> bool {
        self.arena.bytes().is_empty() && !self.range_deletions.has_mutation()
    }

    pub fn has_merges(&self) -> bool {
        self.has_merges.load(Relaxed)
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.arena.bytes().len() + self.index.size_bytes()) as u64
    }

    /// Brings the sorted index up to date, and returns its lists, oldest first.
    pub fn sort_entries(&self) -> Vec<Arc<Vec<EntryOffset>>> {
        self.sorted_index.lock().update(self.get_entries()).to_vec()
    }

    /// The size of the newest entry of each key from `start` to `end`, by a sample of them.
    pub fn estimate_range_bytes(&self, start: &[u8], end: &[u8]) -> u64 {
        let lists = self.sort_entries();
        let entries = self.get_entries();
        let get_bytes = |&offset: &EntryOffset| {
            let key = entries.key(offset);
            EntryCounts::from_entry(key, entries.get_entry(offset).0).size_bytes
        };
        let estimate_list_bytes = |list: &Arc<Vec<EntryOffset>>| {
            let [start, end] = [start, end]
                .map(|bound| list.partition_point(|&offset| entries.key(offset) < bound));
            let groups =
                list[start..end].chunks((end - start).div_ceil(MAX_SAMPLED_ENTRIES).max(1));
            // The position in a group varies, or sizes that alternate would bias the estimate.
            (0..)
                .zip(groups)
                .map(|(index, group)| get_bytes(&group[index % group.len()]) * group.len() as u64)
                .sum::<u64>()
        };
        lists.iter().map(estimate_list_bytes).sum()
    }

    /// Counts the newest entry of each key in keyspace `id`.
    pub fn count_entries(&self, id: KeyspaceId) -> EntryCounts {
        self.keyspace_stats.lock().count_entries(self.get_entries(), id)
    }

    /// The keyspace with the most bytes, if there are several. A single one is spared the counting.
    pub fn find_largest_keyspace(&self) -> Option<KeyspaceId> {
        let (lists, entries) = (self.sort_entries(), self.get_entries());
        let ends = lists.iter().flat_map(|list| list.first().into_iter().chain(list.last()));
        let mut ids = ends.map(|&offset| KeyspaceId::split(entries.key(offset)).0);
        let first_id = ids.next()?;
        ids.any(|id| id != first_id)
            .then(|| self.keyspace_stats.lock().find_largest_keyspace(self.get_entries()))?
    }

    /// A value counts as dead once it has expired by `time`.
    pub fn measure_usage(&self, time: Timestamp) -> MemtableUsage {
        let usage = self.keyspace_stats.lock().measure_usage(self.get_entries(), time);
        // A range tombstone may hide any of the entries.
        if self.range_deletions.is_empty() {
            usage
        } else {
            MemtableUsage { live_bytes: 0, ..usage }
        }
    }

    /// The keyspaces in which a value expires.
    pub fn list_expiring_keyspaces(&self) -> BTreeSet<KeyspaceId> {
        let entries = self.get_entries();
        let expiring = entries
            .iter_offsets(0)
            .filter(|&offset| matches!(entries.get_entry(offset).0.value, Value::Expiring(_)));
        expiring.map(|offset| KeyspaceId::split(entries.key(offset)).0).collect()
    }

    /// No entry that a cursor has been opened on is newer.
    pub(super) fn get_newest_sorted_sequence(&self) -> Sequence {
        self.sorted_index.lock().newest_sequence
    }

    /// A cursor that is opened later covers at least this much of the arena.
    pub fn get_watermark(&self) -> ArenaWatermark {
        ArenaWatermark(self.arena.bytes().len())
    }

    /// The keys from `key` on, in `direction`, that are known to be deleted at `sequence`.
    pub fn find_deleted_range(
        &self,
        key: &[u8],
        direction: Direction,
        sequence: Sequence,
        time: Timestamp,
    ) -> Option<KeyRange> {
        let mut cache = self.tombstone_cache.lock();
        (cache.latest_expiry <= time)
            .then(|| cache.find_range(self.get_entries(), key, direction, sequence))?
    }

    /// Records that the newest entry of each key in `range` is deleted for a reader at `sequence`,
    /// or has expired by `latest_expiry`.
    /// The scan that found this started at `watermark`, and took `step_count` steps.
    pub fn record_deleted_range(
        &self,
        range: KeyRange,
        sequence: Sequence,
        watermark: ArenaWatermark,
        step_count: usize,
        latest_expiry: Timestamp,
    ) {
        let mut cache = self.tombstone_cache.lock();
        cache.latest_expiry = cache.latest_expiry.max(latest_expiry);
        cache.add_range(self.get_entries(), range, sequence, watermark, step_count);
    }

    /// The tombstone cache that the next memtable starts with.
    pub(super) fn carry_over_tombstone_cache(&self) -> TombstoneRangeCache {
        let cache = self.tombstone_cache.lock().clone();
        cache.into_successor(self.get_entries())
    }
}
