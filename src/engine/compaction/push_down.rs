//! Compacts tables into the next level: by a merge, or by a trivial move if they overlap nothing.

use std::sync::Arc;

use super::job::{CompactionJob, CompactionKind, find_overlapping_tables};
use crate::engine::format::TableMetadata;
use crate::engine::settings::Settings;
use crate::engine::table::MAX_TABLE_KEYS;
use crate::engine::version::{LevelMetadata, RunMetadata, RunPosition};

/// A trivial move may take along one small table in this many, so that none makes it a long merge.
const MIN_TABLES_PER_SMALL_TABLE: usize = 8;

/// The job that compacts `upper` from `level` into the run at `target`.
pub fn push_down(
    levels: &LevelMetadata,
    settings: &Settings,
    level: usize,
    upper: Vec<RunMetadata>,
    target: RunPosition,
) -> CompactionJob {
    let table_bytes = settings.effective_table_bytes();
    let is_small = |table: &Arc<TableMetadata>| {
        table.properties.data_bytes < table_bytes / 4
            && table.properties.key_count < MAX_TABLE_KEYS / 4
    };
    let target_run = levels.get_run(target);
    let mut lower = find_overlapping_tables(target_run, upper.iter().flatten());

    let mut sorted: Vec<_> = upper.iter().flatten().collect();
    sorted.sort_by_key(|table| &table.properties.first_key);
    let is_move = lower.is_empty()
        && sorted.is_sorted_by(|a, b| a.properties.last_key < b.properties.first_key)
        && sorted.iter().filter(|table| is_small(table)).count() * MIN_TABLES_PER_SMALL_TABLE
            <= sorted.len()
        && sorted.iter().all(|table| {
            table.properties.data_bytes <= 2 * table_bytes && table.properties.tombstone_count == 0
        });
    if !is_move {
        // Include small adjacent tables, so that small tables don't accumulate.
        lower.start -= usize::from(target_run[..lower.start].last().is_some_and(is_small));
        lower.end += usize::from(target_run.get(lower.end).is_some_and(is_small));
    }
    let job = CompactionJob::merge(levels, upper, target_run[lower].into(), level, target);
    CompactionJob {
        kind: if is_move { CompactionKind::Move } else { CompactionKind::Merge },
        ..job
    }
}
