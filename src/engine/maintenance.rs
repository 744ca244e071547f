//! Chooses the next step of background work. The workers, `Inline`, `Manual` and tests all use this.

use crate::engine::compaction::{GcWatermark, WriteLoad, pick_compaction, run_compaction};
use crate::engine::components::Engine;
use crate::engine::filter_budget::BudgetMode;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::format::TableMetadata;
use crate::engine::full_disk::retry_if_disk_full;
use crate::engine::reclaim::{collect_due_blobs, reclaim_dead_bytes};
use crate::engine::refilter::rebuild_outdated_filters;
use crate::engine::step::Step;
use crate::engine::version::LevelMetadata;
use crate::error::Result;

/// Runs the most urgent step, if one is due.
pub fn run_next_step(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    match flush_immutable_memtable(engine)? {
        None => run_next_compaction_step(engine, load),
        step => Ok(step),
    }
}

/// Like [`run_next_step`], without the flush.
pub fn run_next_compaction_step(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    let count_filter_checks = |table: &TableMetadata| {
        let version = engine.get_version().ok();
        version
            .and_then(|version| Some(version.find_table(table)?.counters.count_checks()))
            .unwrap_or(0)
    };
    let pick = |levels: &LevelMetadata, watermark: &GcWatermark| {
        pick_compaction(levels, &engine.settings, watermark, &count_filter_checks)
    };
    // Under load, space comes first. If freeing it falls behind, level 0 fills and stalls the writers.
    let steps: [&dyn Fn() -> Result<Option<Step>>; 5] = [
        &|| collect_due_blobs(engine, load),
        &|| reclaim_dead_bytes(engine, WriteLoad::Busy),
        &|| run_compaction(engine, pick, BudgetMode::Changing),
        &|| if load == WriteLoad::Idle { reclaim_dead_bytes(engine, load) } else { Ok(None) },
        &|| rebuild_outdated_filters(engine, load),
    ];
    retry_if_disk_full(engine, None, |_| {
        steps.iter().find_map(|run_step| run_step().transpose()).transpose()
    })
}

/// Returns when no step is due.
pub fn run_due_steps(engine: &Engine, load: WriteLoad) -> Result<()> {
    while run_next_step(engine, load)?.is_some() {}
    Ok(())
}
