//! A manual compaction of one key range. `compaction::range_pick` chooses its jobs.

use std::collections::HashSet;

use crate::engine::compaction::{
    RangePicker, pick_cleared_tables, run_compaction_in_job, select_overlapping,
};
use crate::engine::components::Engine;
use crate::engine::filter_budget::BudgetMode;
use crate::engine::format::{KeyRange, KeyspaceId, ScanBounds};
use crate::engine::memtable_rotation::flush_active_memtable;
use crate::engine::reclaim::collect_selected_blobs;
use crate::engine::scheduler::JobKind;
use crate::error::Result;

/// Merges the entries of keyspace `id` within `bounds` into the oldest run, and frees their dead blobs.
pub fn compact_range(engine: &Engine, id: KeyspaceId, bounds: ScanBounds) -> Result<()> {
    let mut range = id.range(bounds);
    if range.is_empty() {
        return engine.scheduler.check_writable();
    }
    // The keys from before a clear directly precede the keyspace's first key.
    if range.start == *id.encode_internal_key(&[]) {
        range.start = KeyspaceId { generation: 0, ..id }.encode_internal_key(&[]).into_owned();
    }
    flush_active_memtable(engine)?;
    let origins = compact_tables(engine, &range)?;
    // A file that is half garbage may owe that to tables of the range that were dropped earlier.
    collect_selected_blobs(engine, |usage| {
        usage.get_garbage_bytes() >= usage.live_bytes
            || usage.file.origins.iter().any(|origin| origins.contains(origin))
    })
}

/// Returns the origins of the blobs that the range's tables pointed to.
fn compact_tables(engine: &Engine, range: &KeyRange) -> Result<HashSet<u64>> {
    let job = engine.scheduler.start_job(JobKind::Compaction)?;
    let levels = engine.get_super_version()?.version.get_levels().clone();
    let tables = levels.iter_runs().flat_map(|(_, run)| select_overlapping(run, range));
    let references = tables.flat_map(|table| &table.properties.blob_references);
    let origins = references.map(|reference| reference.origin).collect();

    run_compaction_in_job(engine, &job, pick_cleared_tables, BudgetMode::Changing)?;
    let mut picker = RangePicker::new(&levels, range);
    while run_compaction_in_job(
        engine,
        &job,
        |levels, _| picker.pick_next_job(levels),
        BudgetMode::Changing,
    )?
    .is_some()
    {}
    Ok(origins)
}
