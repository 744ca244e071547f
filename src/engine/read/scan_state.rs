//! The data that one scan reads, fixed when the scan starts.

use std::sync::Arc;

use crate::engine::blob::BlobFileSet;
use crate::engine::cursor::{Cursor, MergeCursor, SeekTarget};
use crate::engine::format::{Entry, KeyRange, Sequence, Timestamp, Value};
use crate::engine::memtable::{ArenaWatermark, Memtable};
use crate::engine::range_tombstones::{CoverageCursor, RangeTombstoneSet};
use crate::engine::table::CursorOptions;
use crate::engine::version::{MergedCursor, SortedRun, open_merged_cursor};
use crate::error::Result;

/// The data that a scan reads at its sequence. It holds tables but not their filters.
pub(super) struct ScanState {
    pub range: KeyRange,
    pub memtables: Arc<[Arc<Memtable>]>,
    /// Includes every run that has keys in `range`.
    pub runs: Arc<[SortedRun]>,
    pub blobs: Arc<BlobFileSet>,
    pub sequence: Sequence,
    pub time: Timestamp,
    pub range_tombstones: RangeTombstoneSet,
    /// The watermark of the newest memtable.
    pub arena_watermark: ArenaWatermark,
}

impl ScanState {
    pub fn open(&self, start: SeekTarget) -> Result<Option<MergedCursor>> {
        open_merged_cursor(
            &self.memtables,
            &self.runs,
            start,
            CursorOptions::for_scan(self.sequence),
        )
    }

    /// A cursor that is not counted in the metrics. `None` also after an error.
    pub fn open_lookahead(&self, start: SeekTarget) -> Option<MergedCursor> {
        open_merged_cursor(
            &self.memtables,
            &self.runs,
            start,
            CursorOptions::for_lookahead(self.sequence),
        )
        .ok()?
    }

    /// How many of `runs` have no key in the range, given an `end` that has just been opened on it.
    pub fn count_runs_without_keys(
        &self,
        end: &Option<MergedCursor>,
        runs: impl Iterator<Item = usize>,
    ) -> u64 {
        let cursors = end.as_ref().map_or(&[][..], MergeCursor::cursors);
        let has_keys = |run: usize| {
            cursors.iter().filter_map(|cursor| cursor.as_ref().right()).any(|cursor| {
                cursor.iterates_over(&self.runs[run].tables) && self.range.contains(cursor.key())
            })
        };
        runs.filter(|&run| !has_keys(run)).count() as u64
    }

    /// A key that has only newer entries counts as deleted.
    #[inline(always)]
    pub fn find_visible_entry<'a>(&self, merge: &'a MergedCursor) -> Entry<'a> {
        let newest = merge.newest();
        if newest.sequence <= self.sequence { newest } else { self.find_older_entry(merge) }
    }

    #[cold]
    fn find_older_entry<'a>(&self, merge: &'a MergedCursor) -> Entry<'a> {
        merge
            .visible_entries(self.sequence)
            .next()
            .unwrap_or(Entry { sequence: Sequence::ZERO, value: Value::Tombstone })
    }

    /// The newest range tombstone that covers `key`, or zero.
    #[inline]
    pub fn find_range_deletion(&self, coverage: &mut CoverageCursor, key: &[u8]) -> Sequence {
        coverage.find_deletion(&self.range_tombstones, key, self.sequence)
    }

    /// What the scan finds in `entry`, under a range tombstone at `deletion`.
    #[inline]
    pub fn get_live_value<'a>(&self, entry: Entry<'a>, deletion: Sequence) -> Value<'a> {
        if entry.sequence < deletion { Value::Tombstone } else { entry.value.at_time(|| self.time) }
    }
}
