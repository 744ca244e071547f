//! Estimates the keys and the bytes of a keyspace, and the bytes of a key range.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{Entry, EntryCounts, KeyRange, KeyspaceId, ScanBounds, Sequence};
use crate::engine::memtable::Memtable;
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::table::{CursorOptions, Table, locate_key, sample_keys};
use crate::engine::version::{SuperVersion, open_merged_cursor};
use crate::error::Result;

/// The index is too coarse for a keyspace with so few values in a table, so blocks are read for
/// the bounds of its deleted ranges, unless those are many.
const MAX_EXACT_VALUE_COUNT: u64 = 4096;
const MAX_EXACT_RANGE_COUNT: usize = 16;
/// A table that range tombstones cut into more fragments is sampled, if that gives enough keys.
const MAX_MEASURED_FRAGMENT_COUNT: usize = 256;
const MIN_SAMPLED_KEY_COUNT: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct KeyspaceSize {
    pub key_count: u64,
    pub size_bytes: u64,
}

impl KeyspaceSize {
    /// Adds a run or a memtable, assuming that each of its tombstones deletes one older value.
    fn add_newer(&mut self, counts: EntryCounts) {
        self.key_count = self.key_count.saturating_sub(counts.tombstone_count) + counts.value_count;
        self.size_bytes += counts.size_bytes;
    }
}

/// The size of the entries in `range` and of their blobs. It reads at most two blocks of each run.
pub fn estimate_range_bytes(super_version: &SuperVersion, range: &KeyRange) -> Result<u64> {
    let Some(end) = range.end.as_deref().filter(|_| !range.is_empty()) else { return Ok(0) };
    let mut size_bytes = 0;
    for memtable in super_version.memtables.iter() {
        size_bytes += memtable.estimate_range_bytes(&range.start, end);
    }
    for run in super_version.version.get_runs().iter() {
        let tables = run.tables[run.count_tables_below(&range.start)..].iter();
        for table in tables.take_while(|table| table.metadata.properties.first_key < end) {
            let start_bytes = locate_key(table, &range.start, true)?.size_bytes;
            size_bytes += locate_key(table, end, true)?.size_bytes.saturating_sub(start_bytes);
        }
    }
    Ok(size_bytes)
}

/// The size of each of `ids`, for a reader at `sequence`. Keys under a range tombstone are not
/// counted, but their bytes are.
pub fn estimate_keyspace_sizes(
    super_version: &SuperVersion,
    sequence: Sequence,
    ids: &[KeyspaceId],
) -> Result<Vec<KeyspaceSize>> {
    let tombstones = super_version.collect_range_tombstones();
    let indexes: HashMap<_, _> = ids.iter().map(|id| (id.number, id.generation)).zip(0..).collect();
    let (min_id, max_id) = (ids.iter().min(), ids.iter().max());
    let mut sizes = vec![KeyspaceSize::default(); ids.len()];
    for run in super_version.version.get_runs().iter().rev() {
        let mut run_counts = vec![EntryCounts::default(); ids.len()];
        for table in run.tables.iter() {
            let properties = &table.metadata.properties;
            // Compression and block overhead are shared in proportion.
            let scale = (properties.data_bytes + properties.sum_blob_bytes()) as f64
                / table.entry_bytes.max(1) as f64;
            let start = properties.keyspaces.partition_point(|(id, _)| Some(id) < min_id);
            for &(id, counts) in
                properties.keyspaces[start..].iter().take_while(|(id, _)| Some(id) <= max_id)
            {
                let Some(&index) = indexes.get(&(id.number, id.generation)) else { continue };
                let live = estimate_live_fraction(table, id, counts, &tombstones, sequence);
                let scale_count = |count: u64, factor: f64| (count as f64 * factor).round() as u64;
                let total: &mut EntryCounts = &mut run_counts[index];
                *total = total.plus(EntryCounts {
                    value_count: scale_count(counts.value_count, live),
                    tombstone_count: scale_count(counts.tombstone_count, live),
                    size_bytes: scale_count(counts.size_bytes, scale),
                });
            }
        }
        sizes.iter_mut().zip(run_counts).for_each(|(size, counts)| size.add_newer(counts));
    }
    // No flushed tombstone hides an entry of a memtable.
    let unflushed = super_version.append_unflushed_tombstones(RangeTombstoneSet::default());
    for memtable in super_version.memtables.iter().rev() {
        for (size, &id) in sizes.iter_mut().zip(ids) {
            size.add_newer(count_live_memtable_entries(memtable, id, &unflushed, sequence)?);
        }
    }
    Ok(sizes)
}

/// The fraction of the `counts` of keyspace `id` in `table` that no range tombstone hides.
fn estimate_live_fraction(
    table: &Table,
    id: KeyspaceId,
    counts: EntryCounts,
    tombstones: &RangeTombstoneSet,
    sequence: Sequence,
) -> f64 {
    if tombstones.is_empty() {
        return 1.0;
    }
    let properties = &table.metadata.properties;
    let range = id
        .range(ScanBounds::Prefix(&[]))
        .limit_start(&properties.first_key)
        .limit_last(&properties.last_key);
    let is_hidden_by = |deletion| deletion > properties.get_max_sequence();
    let mut fragments = tombstones.iter_fragments(&range, sequence);
    let mut deleted = Vec::from_iter(fragments.by_ref().take(MAX_MEASURED_FRAGMENT_COUNT));
    if deleted.len() == MAX_MEASURED_FRAGMENT_COUNT {
        // At a URL, each sample would be a request.
        let keys =
            if table.file.context.is_remote { &[] } else { sample_keys(table).unwrap_or_default() };
        let keys = keys.iter().filter(|key| range.contains(key));
        let sampled_count = keys.clone().count();
        if sampled_count >= MIN_SAMPLED_KEY_COUNT {
            let live_keys =
                keys.filter(|key| !is_hidden_by(tombstones.find_deletion(key, sequence)));
            return live_keys.count() as f64 / sampled_count as f64;
        }
        deleted.extend(fragments);
    }
    deleted.retain(|&(_, deletion)| is_hidden_by(deletion));
    let reads_blocks =
        counts.value_count <= MAX_EXACT_VALUE_COUNT && deleted.len() <= MAX_EXACT_RANGE_COUNT;
    let measure_range = |KeyRange { start, end }: &KeyRange| {
        let locate =
            |key| locate_key(table, key, reads_blocks).map_or(0.5, |position| position.fraction);
        end.as_deref().map_or(1.0, locate) - locate(start)
    };
    match &deleted[..] {
        [] => 1.0,
        [(only, _)] if *only == range => 0.0,
        _ => {
            let deleted_fraction: f64 = deleted.iter().map(|(range, _)| measure_range(range)).sum();
            (1.0 - deleted_fraction / measure_range(&range).max(f64::EPSILON)).clamp(0.0, 1.0)
        }
    }
}

fn count_live_memtable_entries(
    memtable: &Arc<Memtable>,
    id: KeyspaceId,
    tombstones: &RangeTombstoneSet,
    sequence: Sequence,
) -> Result<EntryCounts> {
    let (mut counts, keys) = (memtable.count_entries(id), id.range(ScanBounds::Prefix(&[])));
    if counts.value_count + counts.tombstone_count == 0 {
        return Ok(counts);
    }
    let fragments = tombstones.iter_fragments(&keys, sequence);
    for (range, deletion) in
        fragments.filter(|&(_, deletion)| deletion > memtable.get_first_sequence())
    {
        let hidden = count_memtable_entries(memtable, &range, |entry| entry.sequence < deletion)?;
        counts.value_count = counts.value_count.saturating_sub(hidden.value_count);
        counts.tombstone_count = counts.tombstone_count.saturating_sub(hidden.tombstone_count);
    }
    Ok(counts)
}

/// Counts the newest entry of each key in `range`, if it `is_selected`.
fn count_memtable_entries(
    memtable: &Arc<Memtable>,
    range: &KeyRange,
    is_selected: impl Fn(&Entry) -> bool,
) -> Result<EntryCounts> {
    let (target, options) =
        (SeekTarget::of(range, Direction::Forward), CursorOptions::for_lookahead(Sequence::LATEST));
    let mut cursor = open_merged_cursor(std::slice::from_ref(memtable), &[], target, options)?;
    let mut counts = EntryCounts::default();
    while let Some(current) = cursor.as_ref().filter(|current| range.ends_after(current.key())) {
        if is_selected(&current.newest()) {
            counts = counts.plus(EntryCounts::from_entry(current.key(), current.newest()));
        }
        advance_cursor(&mut cursor)?;
    }
    Ok(counts)
}
