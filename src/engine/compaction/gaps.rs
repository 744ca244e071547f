//! Keeps a few far-off keys from dragging the keys between into every compaction. A log that is
//! appended to, beside one key that is rewritten with each append, is the usual case.
//!
//! A gap is a range of whole tables in a lower run in which the upper keys have none. A flush ends
//! its table at a gap, and a compaction takes only the upper tables on one side of it.
//! Until the lower run is large enough to show a gap, the bounds of a keyspace count as one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::{KeyspaceId, TableMetadata};
use crate::engine::memtable::{Memtable, MemtableCursor};
use crate::engine::settings::{Compaction, Settings};
use crate::engine::version::{LevelMetadata, RunMetadata, find_overlap, sum_data_bytes};

/// A flush makes no more extra tables than this.
const MAX_GAP_COUNT: usize = 4;
/// Random keys leave gaps too, if the run has many tables. A flush ignores those below this share of it.
const RUN_TO_GAP_RATIO: u64 = 32;

/// Returns the first key of each of the largest gaps that the keys of `memtables` leave in `levels`.
pub fn find_flush_boundaries(
    memtables: &[Arc<Memtable>],
    levels: &LevelMetadata,
    settings: &Settings,
) -> Vec<Vec<u8>> {
    // The tables of a small flush are merged within level 0, wherever their keys are.
    let flush_bytes: u64 = memtables.iter().map(|memtable| memtable.memory_bytes()).sum();
    let run = find_largest_lower_run(levels);
    if flush_bytes < settings.memtable_bytes / 2 || settings.compaction != Compaction::Leveled {
        return Vec::new();
    }
    if !is_wide_gap(sum_data_bytes(run), settings) {
        let id = memtables.first().and_then(|memtable| memtable.find_largest_keyspace());
        return id.into_iter().flat_map(encode_keyspace_bounds).collect();
    }
    let find_key_from = |key: &[u8]| {
        let target = SeekTarget::at(Some(key), Direction::Forward);
        let cursors =
            memtables.iter().flat_map(|memtable| MemtableCursor::open_all(memtable, target));
        cursors.map(|cursor| cursor.key().to_vec()).min()
    };
    let Some(first_key) = find_key_from(&[]) else { return Vec::new() };
    let (mut gaps, mut index) =
        (Vec::new(), run.partition_point(|table| table.properties.first_key <= first_key));
    while let Some(table) = run.get(index)
        && let Some(next_key) = find_key_from(&table.properties.first_key)
    {
        let gap = &run
            [index..run.partition_point(|table| table.properties.last_key < next_key).max(index)];
        gaps.push((sum_data_bytes(gap), table.properties.first_key.clone()));
        index += gap.len().max(1);
    }
    let min_gap_bytes = sum_data_bytes(run) / RUN_TO_GAP_RATIO;
    gaps.retain(|&(gap_bytes, _)| gap_bytes >= min_gap_bytes && is_wide_gap(gap_bytes, settings));
    gaps.sort_by_key(|&(gap_bytes, _)| Reverse(gap_bytes));
    let mut boundaries =
        Vec::from_iter(gaps.into_iter().take(MAX_GAP_COUNT).map(|(_, key)| key.to_vec()));
    boundaries.sort();
    boundaries
}

/// The run below level 0 in which gaps are measured.
pub fn find_largest_lower_run(levels: &LevelMetadata) -> &[Arc<TableMetadata>] {
    levels.runs_by_level[1..]
        .iter()
        .flatten()
        .max_by_key(|run| run.data_bytes)
        .map_or(&[], |run| run)
}

fn is_wide_gap(gap_bytes: u64, settings: &Settings) -> bool {
    gap_bytes >= settings.effective_table_bytes()
}

/// Returns the start of each keyspace that fills a table among `tables`, and of the one after it.
pub fn find_keyspace_boundaries<'a>(
    tables: impl Iterator<Item = &'a Arc<TableMetadata>>,
    settings: &Settings,
) -> Vec<Vec<u8>> {
    let mut bytes_by_id = BTreeMap::<KeyspaceId, u64>::new();
    for table in tables {
        // Blobs take no space in a table.
        let scale = (table.properties.data_bytes as f64
            / table.properties.count_entries(|_| true).size_bytes.max(1) as f64)
            .min(1.0);
        for &(id, counts) in &table.properties.keyspaces {
            *bytes_by_id.entry(id).or_default() += (counts.size_bytes as f64 * scale) as u64;
        }
    }
    let large_ids =
        bytes_by_id.into_iter().filter(|&(_, bytes)| bytes >= settings.effective_table_bytes());
    large_ids.flat_map(|(id, _)| encode_keyspace_bounds(id)).collect()
}

fn encode_keyspace_bounds(id: KeyspaceId) -> [Vec<u8>; 2] {
    [id, id.next()].map(|id| id.encode_internal_key(&[]).into_owned())
}

/// Returns the tables of `upper` that no gap in `lower` separates from the first table of its oldest run.
pub fn select_cluster(
    upper: Vec<RunMetadata>,
    lower: &[Arc<TableMetadata>],
    settings: &Settings,
) -> Vec<RunMetadata> {
    let Some(seed) = upper.last().and_then(|run| run.first()) else { return upper };
    let mut tables = Vec::from_iter(upper.iter().flatten().map(|table| &table.properties));
    tables.sort_by_key(|table| &table.first_key);
    let (mut first_key, mut last_key) = (&tables[0].first_key, &tables[0].last_key);
    let can_show_gaps = is_wide_gap(sum_data_bytes(lower), settings);
    for table in &tables[1..] {
        let start = lower.partition_point(|other| other.properties.first_key <= last_key);
        let end = lower.partition_point(|other| other.properties.last_key < table.first_key);
        let is_gap = match can_show_gaps {
            true => {
                is_wide_gap(sum_data_bytes(lower.get(start..end).unwrap_or_default()), settings)
            }
            false => KeyspaceId::split(last_key).0 < KeyspaceId::split(&table.first_key).0,
        };
        if is_gap {
            if *last_key >= seed.properties.first_key {
                break;
            }
            first_key = &table.first_key;
        }
        last_key = last_key.max(&table.last_key);
    }
    let runs =
        upper.iter().map(|run| RunMetadata::from(&run[find_overlap(run, first_key, last_key)]));
    runs.filter(|run| !run.is_empty()).collect()
}
