//! A sorted run of open tables: they are in key order, and their key ranges don't overlap.

use std::sync::Arc;

use super::range_filters::{RangeProbe, RunRangeFilters};
use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::compare;
use crate::engine::metrics::StoreEvent;
use crate::engine::table::{CursorOptions, Table, TableCursor};
use crate::error::Result;
use crate::filter::Verdict;

#[derive(Clone)]
pub struct SortedRun {
    pub level: usize,
    pub tables: Arc<[Arc<Table>]>,
    pub range_filters: Option<RunRangeFilters>,
}

impl SortedRun {
    pub fn without_filters(level: usize, tables: Arc<[Arc<Table>]>) -> Self {
        Self { level, tables, range_filters: None }
    }

    /// The number of tables whose last key is less than `key`.
    pub fn count_tables_below(&self, key: &[u8]) -> usize {
        self.tables
            .partition_point(|table| compare(&table.metadata.properties.last_key, key).is_lt())
    }

    /// The number of tables whose first key is not greater than `key`.
    fn count_tables_started_by(&self, key: &[u8]) -> usize {
        self.tables
            .partition_point(|table| compare(&table.metadata.properties.first_key, key).is_le())
    }

    /// The index of the first table that a cursor from `target` would enter.
    #[inline]
    pub fn find_first_table(&self, target: SeekTarget) -> Option<usize> {
        let index = target.position(self.tables.len(), |bound| match target.direction {
            Direction::Forward => self.count_tables_below(bound),
            Direction::Backward => self.count_tables_started_by(bound),
        });
        (index < self.tables.len()).then_some(index)
    }

    /// `table_index` is the result of `find_first_table`.
    #[inline]
    pub fn probe_range(&self, table_index: usize, target: SeekTarget) -> RangeProbe {
        self.range_filters.as_ref().map_or(RangeProbe::NotProbed, |filters| {
            filters.probe_range(table_index, &self.tables[table_index].metadata.properties, target)
        })
    }

    fn count_event(&self, event: StoreEvent) {
        self.tables[0].file.context.counters.add(event, 1);
    }

    /// Also returns the run, if its range filter has returned maybe.
    fn locate_cursor(
        &self,
        target: SeekTarget,
        options: CursorOptions,
    ) -> Option<(Result<TableCursor>, Option<&Self>)> {
        let table_index = self.find_first_table(target)?;
        let probed_run = match options.is_scan().then(|| self.probe_range(table_index, target)) {
            None | Some(RangeProbe::NotProbed) => None,
            Some(RangeProbe::Disjoint) => return None,
            Some(RangeProbe::Probed(Verdict::Maybe)) => Some(self),
            Some(RangeProbe::Probed(Verdict::RuledOut)) => {
                self.count_event(StoreEvent::RangeRuledOut);
                return None;
            }
        };
        Some((TableCursor::locate(&self.tables, table_index, target, options), probed_run))
    }

    /// Opens a cursor on each of `runs` that has keys from `target` on. A scan leaves out the runs
    /// that a range filter shows to have none before the target's limit. The cursors take each step
    /// together, so that their cache misses overlap.
    pub fn open_cursors(
        runs: &[Self],
        target: SeekTarget,
        options: CursorOptions,
    ) -> impl Iterator<Item = Result<TableCursor>> {
        let mut cursors = Vec::with_capacity(runs.len());
        cursors.extend(runs.iter().filter_map(|run| run.locate_cursor(target, options)));
        cursors.iter_mut().flat_map(|(cursor, _)| cursor).for_each(TableCursor::prefetch);
        cursors.into_iter().filter_map(move |(cursor, probed_run)| {
            let start_cursor = |mut cursor: TableCursor| {
                let has_key = cursor.start(target)?;
                if let Some(run) = probed_run {
                    run.count_event(match has_key && target.is_within_limit(cursor.key()) {
                        true => StoreEvent::RangeTruePositive,
                        false => StoreEvent::RangeFalsePositive,
                    });
                }
                Ok(has_key.then_some(cursor))
            };
            cursor.and_then(start_cursor).transpose()
        })
    }
}
