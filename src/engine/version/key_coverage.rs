//! Estimates how many of the store's keys lie within each table's key range.
//!
//! A get probes only the tables whose ranges cover its key. So if absent keys are distributed like
//! the stored ones, this count over all keys is the share of absent gets that probe the table. After
//! a shuffled load each run gets every such get. After a sorted load all runs together get it once.

use super::level_metadata::LevelMetadata;
use crate::engine::format::TableProperties;

/// The keys of `sources` in the range of each of `targets`. Each is in key order, without overlap.
fn count_run_overlap<'a>(
    targets: impl Iterator<Item = &'a TableProperties>,
    sources: impl Iterator<Item = &'a TableProperties>,
) -> impl Iterator<Item = f64> {
    let mut sources = sources.map(TableProperties::create_rank_estimator).peekable();
    targets.map(move |TableProperties { first_key, last_key, .. }| {
        let mut key_count = 0.0;
        while let Some(source) = sources.peek_mut() {
            key_count += source.estimate_key_count(first_key, last_key);
            if source.get_last_key() > &last_key[..] {
                break;
            }
            sources.next();
        }
        key_count
    })
}

fn iter_run_properties(
    levels: &LevelMetadata,
) -> impl Iterator<Item = impl Iterator<Item = &TableProperties> + Clone> {
    levels.iter_runs().map(|(_, run)| run.iter().map(|table| &table.properties))
}

/// The keys of `sources` in the range of `table`.
pub fn count_covered_keys(table: &TableProperties, sources: &LevelMetadata) -> f64 {
    iter_run_properties(sources).flat_map(|run| count_run_overlap([table].into_iter(), run)).sum()
}

/// The keys of `source` in the range of each table of `levels`.
pub fn distribute_keys<'a>(
    source: impl Iterator<Item = &'a TableProperties> + Clone,
    levels: &'a LevelMetadata,
) -> impl Iterator<Item = f64> {
    iter_run_properties(levels).flat_map(move |run| count_run_overlap(run, source.clone()))
}

/// The keys of `sources` in the range of each table of `levels`.
pub fn list_covered_keys(levels: &LevelMetadata, sources: &LevelMetadata) -> Vec<f64> {
    let mut totals = vec![0.0; levels.table_count()];
    for source in iter_run_properties(sources) {
        totals
            .iter_mut()
            .zip(distribute_keys(source, levels))
            .for_each(|(total, keys)| *total += keys);
    }
    totals
}
