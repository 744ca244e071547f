//! Picks the jobs of a manual compaction, which takes one key range down to the oldest run.
//!
//! A table that extends beyond the range is first split at the range's bounds. Otherwise one small
//! flush that spans all keys would make every table below it an input.

use std::sync::Arc;

use super::job::{CompactionJob, select_overlapping};
use crate::engine::format::{KeyRange, TableMetadata};
use crate::engine::version::{LevelMetadata, RunMetadata, RunPosition};

/// The progress of one manual compaction. No other compaction may run between its jobs.
pub struct RangePicker<'a> {
    range: &'a KeyRange,
    /// How many of the oldest runs of level 0 are inputs. Later flushes are not, so the jobs end.
    level0_run_count: usize,
    is_finished: bool,
}

impl<'a> RangePicker<'a> {
    pub fn new(levels: &LevelMetadata, range: &'a KeyRange) -> Self {
        Self { range, level0_run_count: levels.runs_by_level[0].len(), is_finished: false }
    }

    /// Returns the next job, given the `levels` that the previous one left.
    pub fn pick_next_job(&mut self, levels: &LevelMetadata) -> Option<CompactionJob> {
        let (range, bottom) = (self.range, RunPosition::oldest(levels.last_level().max(1)));
        let runs = Vec::from_iter(
            levels
                .iter_runs()
                .filter(|(position, _)| {
                    position.level > 0 || position.older_runs < self.level0_run_count
                })
                .map(|(position, run)| (position, select_overlapping(run, range)))
                .filter(|(_, tables)| !tables.is_empty()),
        );
        let level = runs.first().filter(|_| !self.is_finished)?.0.level;
        let (upper, older) = runs.split_at(
            runs.partition_point(|&(position, _)| position.level == level && position != bottom),
        );

        let split_keys = Vec::from_iter([range.start.clone()].into_iter().chain(range.end.clone()));
        let exceeds_range = |table: &&Arc<TableMetadata>| {
            !range.contains(&table.properties.first_key)
                || !range.contains(&table.properties.last_key)
        };
        for &(position, tables) in upper {
            if let Some(table) = tables.iter().find(exceeds_range) {
                let job = CompactionJob::rewrite_table(levels, position, table);
                return Some(CompactionJob { split_keys, ..job });
            }
        }

        let (target, lower) = older.first().copied().unwrap_or((bottom, &[]));
        let upper = upper.iter().map(|&(_, tables)| RunMetadata::from(tables)).collect();
        let job = CompactionJob::merge(levels, upper, lower.into(), level, target);
        (self.level0_run_count, self.is_finished) = (0, target == bottom);
        Some(if self.is_finished { job } else { CompactionJob { split_keys, ..job } })
    }
}
