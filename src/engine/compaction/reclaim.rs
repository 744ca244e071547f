//! Compactions that free the space of cleared keyspaces and deleted keys. The writes that delete
//! them are small, so the level sizes alone would never trigger these.

use std::sync::Arc;

use super::job::{CompactionJob, CompactionKind, GcWatermark};
use super::push_down::push_down;
use crate::engine::format::{TableId, TableMetadata};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::settings::{Compaction, Settings};
use crate::engine::version::{LevelMetadata, RunMetadata, RunPosition};

/// A table is rewritten once this fraction of it belongs to cleared keyspaces.
const MIN_CLEARED_FRACTION: f64 = 0.25;
/// The manifest keeps at most one range tombstone for this many keys, or else the minimum.
const KEYS_PER_RANGE_TOMBSTONE: u64 = 16;
const MIN_RANGE_TOMBSTONE_LIMIT: u64 = 1000;

/// Discards the tables whose keys have all been cleared, or deleted by range tombstones.
pub fn pick_cleared_tables(
    levels: &LevelMetadata,
    GcWatermark { sequence, catalog, range_tombstones }: &GcWatermark,
) -> Option<CompactionJob> {
    if !catalog.has_cleared_keyspace() && range_tombstones.is_empty() {
        return None;
    }
    let is_cleared = |table: &&Arc<TableMetadata>| {
        table.properties.keyspaces.iter().all(|&(id, _)| catalog.is_cleared(id))
            || range_tombstones.covers_keys(
                &table.properties.first_key..=&table.properties.last_key,
                table.properties.get_max_sequence(),
                *sequence,
            )
    };
    let tables = RunMetadata::from_iter(levels.iter_tables().filter(is_cleared).cloned());
    (!tables.is_empty()).then(|| discard_tables(levels, tables))
}

fn discard_tables(levels: &LevelMetadata, tables: RunMetadata) -> CompactionJob {
    let job = CompactionJob::merge(
        levels,
        vec![tables],
        RunMetadata::default(),
        0,
        RunPosition::oldest(0),
    );
    CompactionJob { kind: CompactionKind::Discard, ..job }
}

/// Applies the oldest range tombstone, if there are so many that their memory matters.
pub fn pick_range_tombstone_rewrite(
    levels: &LevelMetadata,
    GcWatermark { sequence, range_tombstones, .. }: &GcWatermark,
) -> Option<CompactionJob> {
    let key_count: u64 = levels.iter_runs().map(|(_, run)| run.key_count).sum();
    let max_count = MIN_RANGE_TOMBSTONE_LIMIT.max(key_count / KEYS_PER_RANGE_TOMBSTONE);
    range_tombstones
        .iter_tombstones()
        .nth(max_count as usize)
        .filter(|tombstone| tombstone.sequence <= *sequence)?;
    match levels.iter_hidden_tables(range_tombstones.iter_tombstones().next()?).next() {
        Some(table) => pick_table_rewrite(levels, table.id),
        // This job only removes the tombstones that hide nothing.
        None => Some(discard_tables(levels, RunMetadata::default())),
    }
}

/// Whether `job` also removes the `tombstones` that hide nothing. That takes a search for each, which
/// a small job should not pay for. A job without inputs has no other purpose.
pub fn should_sweep_range_tombstones(job: &CompactionJob, tombstones: &RangeTombstoneSet) -> bool {
    let key_count: u64 = job.iter_inputs().map(|table| table.properties.key_count).sum();
    key_count == 0
        || tombstones.count_tombstones() as u64 <= MIN_RANGE_TOMBSTONE_LIMIT.max(key_count)
}

/// Rewrites table `id` within its run.
pub fn pick_table_rewrite(levels: &LevelMetadata, id: TableId) -> Option<CompactionJob> {
    let (position, table) = iter_positioned_tables(levels).find(|(_, table)| table.id == id)?;
    Some(CompactionJob::rewrite_table(levels, position, table))
}

pub fn pick_partly_cleared_table(
    levels: &LevelMetadata,
    GcWatermark { catalog, .. }: &GcWatermark,
) -> Option<CompactionJob> {
    let (position, table) = catalog
        .has_cleared_keyspace()
        .then(|| iter_positioned_tables(levels))?
        .find(|(_, table)| {
            let cleared_bytes =
                table.properties.count_entries(|id| catalog.is_cleared(id)).size_bytes as f64;
            cleared_bytes
                > MIN_CLEARED_FRACTION * table.properties.count_entries(|_| true).size_bytes as f64
        })?;
    Some(CompactionJob::rewrite_table(levels, position, table))
}

fn iter_positioned_tables(
    levels: &LevelMetadata,
) -> impl Iterator<Item = (RunPosition, &Arc<TableMetadata>)> {
    levels.iter_runs().flat_map(|(position, run)| run.iter().map(move |table| (position, table)))
}

/// Takes table `id` one level closer to the entries that it hides, or in the last level rewrites it.
pub fn pick_reclaiming_compaction(
    levels: &LevelMetadata,
    settings: &Settings,
    id: TableId,
) -> Option<CompactionJob> {
    let (position @ RunPosition { level, .. }, table) =
        iter_positioned_tables(levels).find(|(_, table)| table.id == id)?;
    let push = |upper| push_down(levels, settings, level, upper, RunPosition::oldest(level + 1));
    // A store that was tiered may still have levels of several runs.
    let is_leveled = settings.compaction == Compaction::Leveled
        && levels.runs_by_level[1..].iter().all(|runs| runs.len() <= 1);
    match level {
        _ if !is_leveled => CompactionJob::merge_all(levels),
        0 => Some(push(levels.runs_by_level[0].clone())),
        _ if level < levels.last_level() => {
            Some(push(vec![RunMetadata::from_iter([table.clone()])]))
        }
        _ => Some(CompactionJob::rewrite_table(levels, position, table)),
    }
}
