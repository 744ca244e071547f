//! Picks the next compaction.

use std::collections::HashSet;

use super::job::{CompactionJob, GcWatermark};
use super::lazy_leveled::pick_lazy_leveled_compaction;
use super::leveled::{fit_leveled_levels, pick_leveled_compaction};
use super::reclaim::{
    pick_cleared_tables, pick_partly_cleared_table, pick_range_tombstone_rewrite,
};
use super::table_picker::CountFilterChecks;
use super::tiered::{fit_tiered_levels, pick_tiered_compaction};
use crate::engine::settings::{Compaction, Settings};
use crate::engine::version::{LevelMetadata, RunPosition, sum_data_bytes};

/// Writes stall when level 0 has this many times the runs that trigger a compaction.
const STALL_FACTOR: usize = 5;
/// In a stall relief, a size is large if it is more than this many times another.
const RELIEF_SIZE_RATIO: u64 = 4;

/// The most urgent compaction, if one is due.
pub fn pick_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
    watermark: &GcWatermark,
    count_filter_checks: CountFilterChecks,
) -> Option<CompactionJob> {
    let pick_size_compaction = || match settings.compaction {
        Compaction::Leveled => pick_leveled_compaction(levels, settings, count_filter_checks),
        Compaction::Tiered => pick_tiered_compaction(levels, settings),
        Compaction::LazyLeveled => pick_lazy_leveled_compaction(levels, settings),
    };
    pick_cleared_tables(levels, watermark)
        .or_else(pick_size_compaction)
        .or_else(|| pick_partly_cleared_table(levels, watermark))
        .or_else(|| pick_range_tombstone_rewrite(levels, watermark))
}

/// Adds or removes empty levels after a compaction.
pub fn fit_levels(levels: &mut LevelMetadata, settings: &Settings) {
    while levels.last_level() > 0 && levels.runs_by_level.last().is_some_and(Vec::is_empty) {
        levels.runs_by_level.pop();
    }
    match settings.compaction {
        Compaction::Leveled => fit_leveled_levels(levels, settings),
        Compaction::Tiered | Compaction::LazyLeveled => fit_tiered_levels(levels, settings),
    }
}

/// The number of runs in level 0 at which writes wait for compaction to catch up.
pub fn get_stall_run_count(settings: &Settings) -> usize {
    STALL_FACTOR * settings.level0_tables as usize
}

pub fn should_stall_writes(levels: &LevelMetadata, settings: &Settings) -> bool {
    levels.runs_by_level[0].len() >= get_stall_run_count(settings)
}

/// While `running` is paused: merges runs that have been flushed since it began, if writes would
/// otherwise soon slow down.
pub fn pick_stall_relief(
    levels: &LevelMetadata,
    settings: &Settings,
    running: &CompactionJob,
) -> Option<CompactionJob> {
    let (level0, min_run_count) = (&levels.runs_by_level[0], settings.level0_tables as usize);
    if running.target.level == 0 || level0.len() + min_run_count + 1 < get_stall_run_count(settings)
    {
        return None;
    }
    let input_ids = HashSet::<_>::from_iter(running.iter_inputs().map(|table| table.id));
    let flushed =
        level0.iter().take_while(|run| run.iter().all(|table| !input_ids.contains(&table.id)));
    // Writers that outrun compaction must slow down, or each job would be larger than the last.
    let flushed_bytes = sum_data_bytes(flushed.clone().flatten());
    if RELIEF_SIZE_RATIO * flushed_bytes > sum_data_bytes(running.iter_inputs()) {
        return None;
    }
    // The output of an earlier relief stays out until the newer runs are of a comparable size.
    let mut newer_bytes = 0;
    let similar = flushed.enumerate().take_while(|(index, run)| {
        let is_similar = *index < 2 || run.data_bytes <= RELIEF_SIZE_RATIO * newer_bytes;
        newer_bytes += run.data_bytes;
        is_similar
    });
    let mut upper = Vec::from_iter(similar.map(|(_, run)| run.clone()));
    let target = RunPosition { level: 0, older_runs: level0.len() - upper.len() };
    let lower = upper.pop().filter(|_| upper.len() + 1 >= min_run_count.max(2))?;
    Some(CompactionJob::merge(levels, upper, lower, 0, target))
}
