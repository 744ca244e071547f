//! Batched point lookups (RocksDB's `MultiGet`).
//!
//! Each key takes exactly the steps of a single get. But all keys take a step before any takes
//! the next, so that their cache misses overlap, and so do their reads from a disk or a network.

use std::sync::Arc;

use super::get::Lookup;
use super::lookup_value::LookupValue;
use super::observer::Observer;
use crate::engine::blob::{BlobFileSet, BlobSource};
use crate::engine::cache::{HeldPart, MemoryBudget};
use crate::engine::format::ReadPoint;
use crate::engine::metrics::TableEvent;
use crate::engine::table::{Block, BlockNumber, DataBlocks, FilteredTable, ReadMode};
use crate::engine::version::SuperVersion;
use crate::error::Result;

/// The number of keys looked up together. It keeps their prefetches within the CPU cache, and
/// bounds their file reads.
const GROUP_KEYS: usize = 256;
/// One step loads and holds indexes of at most this fraction of `memory_bytes`, and one more.
const HELD_INDEX_DIVISOR: usize = 8;

/// A lookup that waits for a block.
struct PendingLookup<'a> {
    lookup: usize,
    table: &'a FilteredTable,
    held_data: HeldPart<DataBlocks>,
    block: BlockNumber,
}

impl PendingLookup<'_> {
    #[inline]
    fn get_data(&self) -> &DataBlocks {
        self.table.table.get_held_data(&self.held_data)
    }
}

pub fn get_many<T: LookupValue>(
    super_version: &SuperVersion,
    point: ReadPoint,
    keys: &[impl AsRef<[u8]>],

    observer: &mut impl Observer,
) -> Result<Vec<Option<T>>> {
    let budget = super_version.blobs.get_context().block_cache.get_budget();
    let max_loaded_bytes =
        budget.map(Arc::as_ref).map_or(usize::MAX, MemoryBudget::get_total_bytes)
            / HELD_INDEX_DIVISOR;
    let mut values = Vec::with_capacity(keys.len());
    for group in keys.chunks(GROUP_KEYS) {
        let mut lookups: Vec<_> =
            group.iter().map(|key| Lookup::new(super_version, point, key.as_ref())).collect();
        lookups.iter_mut().for_each(|lookup| lookup.search_memtables(super_version, observer));
        while let pending @ [_, ..] =
            &advance_to_next_block(&mut lookups, max_loaded_bytes, observer)?[..]
        {
            search_blocks(&mut lookups, pending, observer)?;
        }
        read_blobs(&mut lookups, &super_version.blobs, observer)?;
        for lookup in lookups {
            values.push(lookup.finish(observer)?);
        }
    }
    Ok(values)
}

/// Takes each unfinished lookup as far as the next block that it must read, or to its end. Once it
/// has loaded over `max_loaded_bytes` of indexes, it leaves the other lookups for the next step.
fn advance_to_next_block<'a>(
    lookups: &mut [Lookup<'a, impl LookupValue>],
    max_loaded_bytes: usize,
    observer: &mut impl Observer,
) -> Result<Vec<PendingLookup<'a>>> {
    let (mut pending, mut loaded_bytes) = (Vec::with_capacity(lookups.len()), 0);
    for (index, lookup) in lookups.iter_mut().enumerate() {
        while loaded_bytes <= max_loaded_bytes
            && let Some(table) = lookup.probe_filters(observer)
        {
            if lookup.search_record(table, observer) {
                lookup.search_history(table, observer)?;
                continue;
            }
            let (needs_read, mut held_data) = (table.table.needs_index_read(), HeldPart::PERMANENT);
            let data = table.table.hold_data(&mut held_data)?;
            loaded_bytes += if needs_read { data.memory_bytes() } else { 0 };
            let block = data.find_block(lookup.key);
            data.prefetch_cache_slot(block);
            pending.push(PendingLookup { lookup: index, table, held_data, block });
            break;
        }
    }
    Ok(pending)
}

fn search_blocks(
    lookups: &mut [Lookup<impl LookupValue>],
    pending: &[PendingLookup],

    observer: &mut impl Observer,
) -> Result<()> {
    for pending in pending {
        pending.get_data().prefetch_directory(pending.block);
    }
    for pending in pending {
        let hash = lookups[pending.lookup].table_hash;
        pending.get_data().with_cached(pending.block, |block| block.prefetch(hash));
    }
    let is_missing = |pending: &&PendingLookup| {
        let search = |block: Block| {
            lookups[pending.lookup].search_block(pending.table, block, false, observer)
        };
        pending.get_data().with_cached(pending.block, search).is_none()
    };
    let mut missing: Vec<_> = pending.iter().filter(is_missing).collect();

    let get_block_id = |pending: &PendingLookup| (pending.table.table.metadata.id, pending.block);
    missing.sort_unstable_by_key(|pending| get_block_id(pending));
    let mut blocks = missing.chunk_by(|a, b| get_block_id(a) == get_block_id(b)).peekable();
    while let Some(same_block) = blocks.peek()
        && search_file_block(lookups, same_block, ReadMode::NonBlocking, observer)?
    {
        blocks.next();
    }
    let _pending_reads = Vec::from_iter(
        blocks
            .clone()
            .filter_map(|same_block| same_block[0].get_data().read_ahead(same_block[0].block)),
    );
    for same_block in blocks {
        search_file_block(lookups, same_block, ReadMode::Blocking, observer)?;
    }
    pending
        .iter()
        .try_for_each(|pending| lookups[pending.lookup].search_history(pending.table, observer))
}

/// Reads one block for all the lookups that need it, and returns whether `mode` allowed that.
fn search_file_block(
    lookups: &mut [Lookup<impl LookupValue>],
    same_block: &[&PendingLookup],
    mode: ReadMode,
    observer: &mut impl Observer,
) -> Result<bool> {
    let PendingLookup { table, block, .. } = *same_block[0];
    let is_read =
        same_block[0].get_data().read_block(block, true, mode, |block, offers_records| {
            for pending in same_block {
                lookups[pending.lookup].search_block(table, block, offers_records, observer);
            }
        })?;
    if is_read {
        observer.on_table_event(table, TableEvent::FileRead);
    }
    Ok(is_read)
}

/// After the first read that waits for the device, starts all the others at once.
fn read_blobs<T: LookupValue>(
    mut lookups: &mut [Lookup<T>],
    blobs: &BlobFileSet,
    observer: &mut impl Observer,
) -> Result<()> {
    while !blobs.is_remote()
        && let Some(lookup) = lookups.split_off_first_mut()
    {
        if lookup.result.read_blob(observer)? == Some(BlobSource::Device) {
            break;
        }
    }
    let _pending_reads = Vec::from_iter(
        lookups
            .iter()
            .filter(|_| T::NEEDS_BYTES)
            .filter_map(|lookup| blobs.read_ahead(lookup.result.get_blob_pointer()?)),
    );
    lookups.iter_mut().try_for_each(|lookup| lookup.result.read_blob(observer).map(drop))
}
