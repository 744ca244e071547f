//! Lazy leveling (Dayan and Idreos, "Dostoevsky", SIGMOD 2018): tiering, but for the last level, which
//! is one run.
//!
//! That level holds most keys, so it decides the space and, with Monkey's filters, the wasted reads.
//! The levels above it only add writes, of which tiering has fewer.

use super::job::CompactionJob;
use super::leveled::pick_level0_compaction;
use super::push_down::push_down;
use super::tiered::{find_fullest_level, merge_into_new_run};
use crate::engine::settings::Settings;
use crate::engine::version::{LevelMetadata, RunPosition};

/// Picks a compaction for the level with the highest score, if any level is full.
pub fn pick_lazy_leveled_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
) -> Option<CompactionJob> {
    let last_level = levels.last_level().max(1);
    // A store that was tiered may have several runs there.
    if levels.runs_by_level.get(last_level).is_some_and(|runs| runs.len() > 1) {
        return Some(CompactionJob::merge_level(levels, last_level));
    }
    match find_fullest_level(levels, settings)? {
        level if level + 1 < last_level => Some(merge_into_new_run(levels, settings, level)),
        0 => pick_level0_compaction(levels, settings),
        level => {
            let upper = levels.runs_by_level[level].clone();
            Some(push_down(levels, settings, level, upper, RunPosition::oldest(last_level)))
        }
    }
}
