//! Explains how a scan starts: what it learns about each sorted run before it reads a block.

use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::{KeyRange, Sequence, TableId};
use crate::engine::table::{CursorOptions, TableCursor};
use crate::engine::version::{RangeProbe, SortedRun, Version};
use crate::error::Result;
use crate::filter::Verdict;

/// What a forward scan does with one sorted run, from [`Db::explain_range`](crate::Db::explain_range).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RangeCheck {
    /// The run's level.
    pub level: usize,
    /// The run's first table whose key range overlaps the scan's. `None` if there is none.
    pub table: Option<TableId>,
    /// The verdict of that table's range filter. `None` if it has no usable one, or if the range
    /// includes an end of the table, so that no probe is needed.
    pub verdict: Option<Verdict>,
    /// Whether the run has an entry in the range, which may be a tombstone.
    pub has_entries: bool,
}

/// One check for each run of `version`, newest first.
pub fn explain_scan(
    version: &Version,
    sequence: Sequence,
    range: &KeyRange,
) -> Result<Vec<RangeCheck>> {
    let target = SeekTarget::of(range, Direction::Forward);
    let explain_run = |run: &SortedRun| {
        let mut check =
            RangeCheck { level: run.level, table: None, verdict: None, has_entries: false };
        let overlaps =
            |&index: &usize| range.ends_after(&run.tables[index].metadata.properties.first_key);
        let Some(index) = run.find_first_table(target).filter(overlaps) else { return Ok(check) };
        check.table = Some(run.tables[index].metadata.id);
        if let RangeProbe::Probed(verdict) = run.probe_range(index, target) {
            check.verdict = Some(verdict);
        }
        if check.verdict != Some(Verdict::RuledOut) {
            let options = CursorOptions::for_maintenance(sequence);
            let mut cursor = TableCursor::locate(&run.tables, index, target, options)?;
            check.has_entries = cursor.start(target)? && target.is_within_limit(cursor.key());
        }
        Ok(check)
    };
    version.get_runs().iter().map(explain_run).collect()
}
