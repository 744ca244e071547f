//! The table pickers of leveled compaction, which choose what a full level sends to the next.

use std::sync::Arc;

use super::job::find_overlapping_tables;
use crate::engine::format::TableMetadata;
use crate::engine::settings::CompactionPicker;
use crate::engine::version::sum_data_bytes;

type Tables<'a> = &'a [Arc<TableMetadata>];

/// Returns the filter checks of a table since the store was opened.
pub type CountFilterChecks<'a> = &'a dyn Fn(&TableMetadata) -> u64;

/// Returns the tables of `run`, which is not empty, to merge into `next_run`.
pub fn pick_tables<'a>(
    picker: CompactionPicker,
    run: Tables<'a>,
    next_run: Tables,
    count_filter_checks: CountFilterChecks,
) -> Tables<'a> {
    let per_key =
        |count: u64, table: &TableMetadata| count as f64 / table.properties.key_count as f64;
    let find_least =
        |get_score: &dyn Fn(&TableMetadata) -> f64| find_least_score(run, next_run, get_score);
    let index = match picker {
        CompactionPicker::LeastOverlap => find_least(&|_| 0.0),
        CompactionPicker::RoundRobin => find_next_in_turn(run, next_run),
        CompactionPicker::Oldest => find_least(&|table| table.id.0 as f64),
        CompactionPicker::Coldest => {
            find_least(&|table| per_key(count_filter_checks(table), table))
        }
        CompactionPicker::MostTombstones => {
            find_least(&|table| -per_key(table.properties.tombstone_count, table))
        }
        CompactionPicker::WholeLevel => return run,
    };
    &run[index..=index]
}

/// Among equal scores, the least overlap with `next_run` wins, and then the least key.
fn find_least_score(
    run: Tables,
    next_run: Tables,
    get_score: &dyn Fn(&TableMetadata) -> f64,
) -> usize {
    let compute_overlap_ratio = |table: &Arc<TableMetadata>| {
        let overlap_bytes = sum_data_bytes(&next_run[find_overlapping_tables(next_run, [table])]);
        overlap_bytes as f64 / table.properties.data_bytes as f64
    };
    let scores = run.iter().map(|table| (get_score(table), compute_overlap_ratio(table))).zip(0..);
    let least = scores.min_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    least.map_or(0, |(_, index)| index)
}

/// The previous pick wrote the newest table of `next_run`, so no position has to be stored.
fn find_next_in_turn(run: Tables, next_run: Tables) -> usize {
    let Some(newest) = next_run.iter().max_by_key(|table| table.id) else { return 0 };
    run.partition_point(|table| table.properties.last_key <= newest.properties.last_key) % run.len()
}
