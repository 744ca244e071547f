//! Tiered compaction: a level accumulates sorted runs, and when full merges them into the next
//! level.
//!
//! A merge does not rewrite the next level's runs, so a key is written only once per level.

use super::job::CompactionJob;
use super::push_down::push_down;
use crate::engine::settings::Settings;
use crate::engine::version::{LevelMetadata, RunPosition};

/// Picks a compaction for the level with the highest score, if any level is full.
pub fn pick_tiered_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
) -> Option<CompactionJob> {
    find_fullest_level(levels, settings).map(|level| merge_into_new_run(levels, settings, level))
}

/// The level with the most runs for its capacity, among those that have reached it.
pub fn find_fullest_level(levels: &LevelMetadata, settings: &Settings) -> Option<usize> {
    let compute_score = |level: usize| {
        let max_run_count = if level == 0 { settings.level0_tables } else { settings.size_ratio };
        levels.runs_by_level[level].len() as f64 / f64::from(max_run_count)
    };
    let full_levels = (0..levels.runs_by_level.len()).filter(|&level| compute_score(level) >= 1.0);
    full_levels.max_by(|&a, &b| compute_score(a).total_cmp(&compute_score(b)))
}

/// Merges the runs of `level` into a new run of the next.
pub fn merge_into_new_run(
    levels: &LevelMetadata,
    settings: &Settings,
    level: usize,
) -> CompactionJob {
    let target = RunPosition {
        level: level + 1,
        older_runs: levels.runs_by_level.get(level + 1).map_or(0, Vec::len),
    };
    push_down(levels, settings, level, levels.runs_by_level[level].clone(), target)
}

/// The size of a run in `level`, which is at least 1, if no key is ever overwritten.
fn compute_run_bytes(settings: &Settings, level: usize) -> u64 {
    let growth = u64::from(settings.size_ratio).saturating_pow(level as u32 - 1);
    settings.level0_bytes().saturating_mul(growth)
}

/// Moves the only run of the last level to the level that matches its size. Otherwise overwrites
/// would keep adding levels to a store that does not grow.
pub fn fit_tiered_levels(levels: &mut LevelMetadata, settings: &Settings) {
    while let last @ 1.. = levels.last_level()
        && levels.runs_by_level[last].len() == 1
    {
        let bytes = levels.level_bytes(last);
        if last > 1
            && levels.runs_by_level[last - 1].is_empty()
            && bytes <= compute_run_bytes(settings, last - 1)
        {
            levels.runs_by_level.remove(last - 1);
        } else if bytes > compute_run_bytes(settings, last + 1) {
            levels.runs_by_level.insert(last, Vec::new());
        } else {
            break;
        }
    }
}
