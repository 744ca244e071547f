//! Leveled compaction: each level below level 0 is one run, with a target for its size.
//!
//! Targets are derived from the last level's actual size, so that level always holds most keys.
//! Sizes are data bytes, so the filter settings never change the shape of the LSM tree.

use super::gaps::{find_largest_lower_run, select_cluster};
use super::job::{CompactionJob, CompactionKind};
use super::push_down::push_down;
use super::table_picker::{CountFilterChecks, pick_tables};
use crate::engine::settings::Settings;
use crate::engine::version::{LevelMetadata, RunPosition, sum_data_bytes};

/// Picks a compaction for the level with the highest score, if any level exceeds its target.
pub fn pick_leveled_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
    count_filter_checks: CountFilterChecks,
) -> Option<CompactionJob> {
    let compute_score = |level: usize| match level {
        0 => levels.runs_by_level[0].len() as f64 / f64::from(settings.level0_tables),
        _ => {
            levels.level_bytes(level) as f64
                / (compute_target_bytes(levels, settings, level) + 1) as f64
        }
    };
    // A store that was tiered has levels with several runs. Writes stall on level 0, so it takes
    // priority over those levels once level 1 is a single run.
    let level = match (1..levels.runs_by_level.len())
        .find(|&level| levels.runs_by_level[level].len() > 1)
    {
        Some(2..) if compute_score(0) >= 1.0 => 0,
        Some(multi_run_level) => return Some(CompactionJob::merge_level(levels, multi_run_level)),
        None => {
            let due_levels =
                (0..levels.last_level().max(1)).filter(|&level| compute_score(level) >= 1.0);
            due_levels.max_by(|&a, &b| compute_score(a).total_cmp(&compute_score(b)))?
        }
    };
    if level == 0 {
        return pick_level0_compaction(levels, settings);
    }
    let target = RunPosition::oldest(level + 1);
    let (run, next_run) = (levels.get_run(RunPosition::oldest(level)), levels.get_run(target));
    let tables = pick_tables(settings.compaction_picker, run, next_run, count_filter_checks);
    Some(push_down(levels, settings, level, vec![tables.into()], target))
}

pub fn pick_level0_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
) -> Option<CompactionJob> {
    let push = |upper| push_down(levels, settings, 0, upper, RunPosition::oldest(1));
    // An ingested run may be far larger than the flushes above it, which would have it rewritten.
    let oldest_run = levels.runs_by_level[0].last()?;
    if oldest_run.data_bytes >= settings.level0_bytes().max(levels.level_bytes(0) / 2)
        && let job @ CompactionJob { kind: CompactionKind::Move, .. } =
            push(vec![oldest_run.clone()])
    {
        return Some(job);
    }
    let job = push(levels.runs_by_level[0].clone());
    Some(match should_merge_within_level0(&job, settings) {
        true => CompactionJob::merge_level(levels, 0),
        false => push(select_cluster(job.upper, find_largest_lower_run(levels), settings)),
    })
}

/// A few small flushes don't justify rewriting level 1, so an intra-L0 compaction merges them.
fn should_merge_within_level0(job: &CompactionJob, settings: &Settings) -> bool {
    let upper_bytes = sum_data_bytes(job.upper.iter().flatten());
    job.upper.len() > 1
        && upper_bytes < settings.memtable_bytes / 2
        && upper_bytes * 2 * u64::from(settings.size_ratio) < sum_data_bytes(&job.lower)
}

fn scale_last_level_bytes(levels: &LevelMetadata, settings: &Settings, level: usize) -> u64 {
    let level_distance = (levels.last_level() - level) as u32;
    let divisor = u64::from(settings.size_ratio).saturating_pow(level_distance);
    levels.level_bytes(levels.last_level()) / divisor
}

/// The data bytes that a level between level 0 and the last should hold.
///
/// The target is at least the size of one compaction from level 0, which would otherwise only pass
/// through. It is zero for level 1 once the LSM tree is too small to need that level.
fn compute_target_bytes(levels: &LevelMetadata, settings: &Settings, level: usize) -> u64 {
    if level == 1 && scale_last_level_bytes(levels, settings, 2) < settings.level0_bytes() {
        return 0;
    }
    scale_last_level_bytes(levels, settings, level).max(settings.level0_bytes())
}

/// Whether to insert a new level above level 1.
///
/// Merging level 0 rewrites all of level 1, which is cheaper than another level until level 1 is
/// about four times as large. The last level has no size target, so its threshold is lower.
fn needs_another_level(levels: &LevelMetadata, settings: &Settings) -> bool {
    match levels.last_level() {
        0 => false,
        1 => levels.level_bytes(1) >= settings.level0_bytes() * 3 / 2,
        _ => scale_last_level_bytes(levels, settings, 1) >= settings.level0_bytes() * 4,
    }
}

pub fn fit_leveled_levels(levels: &mut LevelMetadata, settings: &Settings) {
    while levels.last_level() > 1
        && levels.runs_by_level[1].is_empty()
        && compute_target_bytes(levels, settings, 1) == 0
    {
        levels.runs_by_level.remove(1);
    }
    while needs_another_level(levels, settings) {
        levels.runs_by_level.insert(1, Vec::new());
    }
}
