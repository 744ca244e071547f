//! Key ranges in which scans have found only tombstones, so that later scans can seek past them.
//! Without this cache, a queue would step over every key that it ever held to find its head.
//!
//! A range describes the whole store. It is kept with the active memtable, since only a put to
//! that memtable can invalidate it. Evicting a range costs time, and never changes a result.

use super::entries::ArenaEntries;
use crate::engine::cursor::Direction;
use crate::engine::format::{KeyRange, Sequence, Timestamp};
use crate::engine::range_map::RangeMap;

/// The cache is emptied when it exceeds about this size.
const CAPACITY_BYTES: usize = 1 << 20;
/// Checking this many memtable entries costs about as much as one step of a scan.
const ENTRIES_PER_STEP: usize = 16;

/// A scan that finds this many adjacent ranges coalesces most of them.
const MAX_ADJACENT_RANGES: usize = 32;

/// The length of a memtable's arena when a scan started.
#[derive(Clone, Copy, Default)]
pub struct ArenaWatermark(pub(super) usize);

#[derive(Clone, Default)]
pub struct TombstoneRangeCache {
    ranges: RangeMap<DeletionTime>,
    /// The keys of all puts in this much of the arena have been removed from `ranges`.
    checked_bytes: usize,
    /// The ranges include values that had expired by this time, so an earlier reader cannot use them.
    pub latest_expiry: Timestamp,
}

#[derive(Clone, Copy)]
struct DeletionTime {
    /// The whole range is deleted for readers at this sequence or a later one.
    complete_since: Sequence,
    /// Part of the range has been deleted since this sequence.
    partial_since: Sequence,
}

impl TombstoneRangeCache {
    pub fn find_range(
        &mut self,
        entries: ArenaEntries,
        key: &[u8],
        direction: Direction,
        sequence: Sequence,
    ) -> Option<KeyRange> {
        self.invalidate_written_keys(entries);
        self.ranges.find_contiguous_range(key, direction, |time| time.complete_since <= sequence)
    }

    pub fn add_range(
        &mut self,
        entries: ArenaEntries,
        range: KeyRange,
        sequence: Sequence,
        watermark: ArenaWatermark,
        step_count: usize,
    ) {
        // The entries since `watermark` must be checked, which should not cost more than the scan.
        let is_recent =
            entries.iter_offsets(watermark.0).nth(ENTRIES_PER_STEP * step_count).is_none();
        if is_recent && range.ends_after(&range.start) {
            self.invalidate_written_keys(entries);
            self.fill_gaps(range, sequence);
            self.checked_bytes = watermark.0;
        }
    }

    /// The cache for the memtable that follows `entries`. It is empty unless scans used it recently.
    pub fn into_successor(mut self, entries: ArenaEntries) -> Self {
        if self.checked_bytes < entries.bytes.len() / 2 {
            return Self::default();
        }
        self.invalidate_written_keys(entries);
        Self { checked_bytes: 0, ..self }
    }

    /// Covers the uncached parts of `range` with ranges that are deleted since `now`.
    fn fill_gaps(&mut self, range: KeyRange, now: Sequence) {
        self.enforce_capacity(range.start.len());
        let create_gap = |start, end| {
            (KeyRange { start, end }, DeletionTime { complete_since: now, partial_since: now })
        };
        let (mut parts, mut gap_start) = (Vec::new(), Some(range.start.clone()));
        for (cached, time) in self.ranges.remove_range(&range) {
            let gap = gap_start.filter(|start| *start < cached.start);
            parts.extend(gap.map(|start| create_gap(start, Some(cached.start.clone()))));
            gap_start = cached.end.clone();
            parts.push((cached, time));
        }
        parts.extend(
            gap_start
                .filter(|start| range.ends_after(start))
                .map(|start| create_gap(start, range.end)),
        );
        // Adjacent ranges are coalesced only as they age, so a slightly older reader loses little.
        // Writes at random keys split them faster than that, and then only the newest stay apart.
        let mut times = Vec::from_iter(parts.iter().map(|(_, time)| time.complete_since));
        let old_sequence = times
            .len()
            .checked_sub(MAX_ADJACENT_RANGES)
            .map(|_| *times.select_nth_unstable(parts.len() - MAX_ADJACENT_RANGES / 4).1);
        parts.dedup_by(|(upper, upper_time), (lower, lower_time)| {
            let complete_since = upper_time.complete_since.max(lower_time.complete_since);
            let partial_since = upper_time.partial_since.min(lower_time.partial_since);
            let is_coalesced = complete_since.plus(complete_since.0 - partial_since.0) <= now
                || Some(complete_since) <= old_sequence;
            if is_coalesced {
                (lower.end, *lower_time) =
                    (upper.end.take(), DeletionTime { complete_since, partial_since });
            }
            is_coalesced
        });
        parts.into_iter().for_each(|(range, time)| self.ranges.insert(range, time));
    }

    fn invalidate_written_keys(&mut self, entries: ArenaEntries) {
        for offset in entries.iter_offsets(self.checked_bytes) {
            if self.ranges.is_empty() {
                break;
            }
            if !entries.get_entry(offset).0.value.is_tombstone() {
                self.ranges.remove_key(entries.key(offset));
                self.enforce_capacity(entries.key(offset).len());
            }
        }
        self.checked_bytes = entries.bytes.len();
    }

    fn enforce_capacity(&mut self, typical_key_bytes: usize) {
        if self.ranges.len() * (128 + 2 * typical_key_bytes) > CAPACITY_BYTES {
            self.ranges = RangeMap::default();
        }
    }
}
