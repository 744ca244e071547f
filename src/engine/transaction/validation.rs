//! Finds out whether keys were written after a snapshot.
//!
//! While a snapshot is open, every later entry keeps its sequence, and no later tombstone is
//! dropped. So the newest entry of each key decides, and only tables with later entries are read.

use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{Entry, Sequence};
use crate::engine::metrics::TableEvent;
use crate::engine::range_map::RangeSet;
use crate::engine::read::{Found, Observer, get};
use crate::engine::table::{CursorOptions, FilteredTable};
use crate::engine::version::{SuperVersion, open_merged_cursor};
use crate::error::Result;
use crate::filter::KeyHash;

/// After more writes than this since the snapshot, the ranges are scanned instead.
const MAX_CHECKED_WRITES: usize = 4096;

/// Records the sequence of the entry that a lookup finds.
struct NewestSequence {
    snapshot: Sequence,
    found: Option<Sequence>,
}

impl Observer for NewestSequence {
    fn should_probe(&mut self, table: &FilteredTable, _: KeyHash) -> bool {
        table.table.metadata.properties.newest_sequence > self.snapshot
    }

    fn on_entry(&mut self, entry: Option<(Entry, Found)>) {
        self.found = entry.map(|(entry, _)| entry.sequence);
    }

    fn on_table_event(&mut self, _: &FilteredTable, _: TableEvent) {}
    fn on_finish(&mut self, _: bool, _: usize) {}
}

pub fn has_key_changed(
    super_version: &SuperVersion,
    snapshot: Sequence,
    key: &[u8],
) -> Result<bool> {
    let mut newest = NewestSequence { snapshot, found: None };
    get::<()>(super_version, Sequence::LATEST.into(), key, &mut newest)?;
    Ok(newest.found > Some(snapshot)
        || super_version.find_range_deletion(key, Sequence::LATEST) > snapshot)
}

/// A key that did not exist at the snapshot counts too.
pub fn have_ranges_changed(
    super_version: &SuperVersion,
    snapshot: Sequence,
    ranges: &RangeSet,
) -> Result<bool> {
    if ranges.is_empty() {
        return Ok(false);
    }
    let tombstones = super_version.collect_range_tombstones();
    let mut later_tombstones =
        tombstones.iter_tombstones().rev().take_while(|tombstone| tombstone.sequence > snapshot);
    if later_tombstones.any(|tombstone| ranges.overlaps_range(&tombstone.start, &tombstone.end)) {
        return Ok(true);
    }
    // A range may hold any number of old tombstones, so few later writes are checked one by one.
    let mut memtables = &super_version.memtables[..];
    let mut later_keys = memtables.iter().flat_map(|memtable| memtable.iter_keys_after(snapshot));
    if later_keys.by_ref().take(MAX_CHECKED_WRITES).any(|key| ranges.contains_key(key)) {
        return Ok(true);
    }
    if later_keys.next().is_none() {
        memtables = &[];
    }
    let runs = super_version.version.select_runs_newer_than(snapshot);
    for range in ranges.iter_ranges() {
        let (target, options) =
            (SeekTarget::of(&range, Direction::Forward), CursorOptions::for_scan(Sequence::LATEST));
        let mut cursor = open_merged_cursor(memtables, &runs, target, options)?;
        while let Some(current) = cursor.as_ref().filter(|current| range.ends_after(current.key()))
        {
            if current.newest().sequence > snapshot {
                return Ok(true);
            }
            advance_cursor(&mut cursor)?;
        }
    }
    Ok(false)
}
