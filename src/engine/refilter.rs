//! Rebuilds the filters of tables that stay as they are.
//!
//! It works in batches. Each batch runs as a compaction job, so its tables cannot be deleted under
//! it, and is committed as one edit: a crash leaves each table with its old filter or its new one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;

use crate::engine::backoff::Backoff;
use crate::engine::compaction::WriteLoad;
use crate::engine::components::Engine;
use crate::engine::directory::UnsyncedFiles;
use crate::engine::filter_budget::visit_filter_keys;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::format::{
    FileName, FilterId, FilterRecord, RangeFilterRecord, TableId, TableMetadata,
};
use crate::engine::metrics::StoreEvent;
use crate::engine::scheduler::JobKind;
use crate::engine::step::Step;
use crate::engine::table::{FilteredTable, RangeFilterBlockBuilder, Table, write_filter_file};
use crate::engine::version::{CommitMode, Version, VersionEdit};
use crate::error::{Error, Result};
use crate::filter::{Filter, FilterSpec};

/// A batch ends at this many tables, or once it has this many data bytes.
const MAX_BATCH_TABLES: usize = 64;
const MAX_BATCH_DATA_BYTES: u64 = 256 << 20;

type Rebuild = (Arc<FilteredTable>, FilterSpec);

/// Rebuilds one batch of the filters that no longer fit the allocation, if there are any. The old
/// filters still work, so after a failure this only postpones itself.
pub fn rebuild_outdated_filters(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    let _job = engine.scheduler.start_job(JobKind::Compaction)?;
    let (started, backoff) = (Instant::now(), *engine.refilter_backoff.lock());
    if backoff.is_some_and(|backoff| !backoff.get_remaining_delay().is_zero()) {
        return Ok(None);
    }
    let outcome = rebuild_outdated_batch(engine, load);
    *engine.refilter_backoff.lock() =
        outcome.is_err().then(|| Backoff::after_failure(backoff, started));
    outcome.or_else(|error| {
        engine.scheduler.check_writable()?;
        tracing::warn!(%error, "a background refilter failed, and will be retried");
        Ok(None)
    })
}

fn rebuild_outdated_batch(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    let version = engine.get_version()?;
    let batch = take_batch(
        &version,
        engine.filters.find_outdated_filters(version.get_levels(), load == WriteLoad::Idle)?,
    );
    drop(version);
    if batch.is_empty() {
        return Ok(None);
    }
    let tables = Vec::from_iter(batch.iter().map(|(table, _)| table.table.metadata.id));
    for (id, error) in replace_filters(engine, batch)? {
        tracing::warn!(%error, "table {id} keeps its old filter");
        engine.filters.mark_unreadable(id);
        engine.scheduler.request_job(JobKind::Compaction);
    }
    Ok(Some(Step::Refilter { tables }))
}

/// Brings every filter to the current settings. `report_progress` is given the numbers of finished
/// tables and of all tables. A corrupt table is reported once all others are done.
pub fn rebuild_all_filters(
    engine: &Engine,
    mut report_progress: impl FnMut(usize, usize),
) -> Result<()> {
    // Wait for a running flush, so that its table is planned with the others.
    flush_immutable_memtable(engine)?;
    let mut remaining =
        HashSet::from_iter(engine.get_version()?.get_levels().iter_tables().map(|table| table.id));
    let (table_count, mut failures) = (remaining.len(), Vec::new());
    while !remaining.is_empty() {
        report_progress(table_count - remaining.len(), table_count);
        let job = engine.scheduler.start_job(JobKind::Compaction)?;
        failures.extend(replace_filters(engine, take_next_batch(engine, &mut remaining)?)?);
        MutexGuard::unlock_fair(job);
    }
    report_progress(table_count, table_count);

    let _job = engine.scheduler.start_job(JobKind::Compaction)?;
    engine.filters.mark_all_planned();
    engine.commit_edit(VersionEdit::default(), CommitMode::Append)?;
    failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
}

/// Removes one batch of tables from `remaining`, and returns those that need a new filter.
fn take_next_batch(engine: &Engine, remaining: &mut HashSet<TableId>) -> Result<Vec<Rebuild>> {
    let version = engine.get_version()?;
    let specs = engine.filters.plan_all_filters(version.get_levels(), &engine.settings)?;
    let mut pending = Vec::from_iter(version.get_levels().iter_tables().cloned().zip(specs));
    pending.retain(|(table, _)| remaining.contains(&table.id));
    let mut batch = take_batch(&version, pending.iter().cloned());
    *remaining = pending[batch.len()..].iter().map(|(table, _)| table.id).collect();
    let mut records = pending.iter().map(|(table, _)| table.filter);
    batch.retain(|(table, spec)| {
        records.next().map(|record| (record.spec, record.get_range_filter_bits_per_key()))
            != Some((*spec, get_range_filter_bits_per_key(engine, &table.table)))
            || table.is_filter_corrupt()
            || table
                .read_filter()
                .map_or(true, |filter| filter.is_some_and(|filter| filter.has_old_layout()))
            || table.is_range_filter_corrupt()
            || table.read_range_filter().is_err()
    });
    Ok(batch)
}

fn get_range_filter_bits_per_key(engine: &Engine, table: &Table) -> f64 {
    let first_key = &table.metadata.properties.first_key;
    engine.keyspace_settings.load().get_settings_for_key(first_key).range_filter_bits_per_key
}

fn take_batch(
    version: &Version,
    tables: impl IntoIterator<Item = (Arc<TableMetadata>, FilterSpec)>,
) -> Vec<Rebuild> {
    let (mut batch, mut data_bytes) = (Vec::new(), 0);
    for (metadata, spec) in tables.into_iter().take(MAX_BATCH_TABLES) {
        batch.extend(version.find_table(&metadata).map(|table| (table.clone(), spec)));
        data_bytes += metadata.properties.data_bytes;
        if data_bytes >= MAX_BATCH_DATA_BYTES {
            break;
        }
    }
    batch
}

/// The caller runs a compaction job. Returns the tables that are too corrupt to read.
fn replace_filters(engine: &Engine, batch: Vec<Rebuild>) -> Result<Vec<(TableId, Error)>> {
    let mut replaced_filters = Vec::new();
    let failures = write_filters(engine, batch, &mut replaced_filters).inspect_err(|_| {
        // No manifest names these files, and the disk may be full.
        let ids = replaced_filters.iter().filter_map(|(_, filter)| filter.file);
        ids.for_each(|id| _ = engine.get_directory().discard(FileName::Filter(id)));
    })?;
    if let table_count @ 1.. = replaced_filters.len() as u64 {
        let added_bytes = engine.commit_edit(
            VersionEdit { replaced_filters, ..VersionEdit::default() },
            CommitMode::Append,
        )?;
        engine.delete_obsolete_files();
        engine.context.counters.add(StoreEvent::Refilter, table_count);
        engine.context.counters.add(StoreEvent::RefilterWrittenByte, added_bytes);
        tracing::info!("rebuilt {table_count} filters");
    }
    Ok(failures)
}

fn write_filters(
    engine: &Engine,
    batch: Vec<Rebuild>,
    records: &mut Vec<(TableId, FilterRecord)>,
) -> Result<Vec<(TableId, Error)>> {
    let (mut unsynced, mut failures) = (UnsyncedFiles::default(), Vec::new());
    for (table, spec) in batch {
        let TableMetadata { id, properties, .. } = &*table.table.metadata;
        let (filter, (range_filter_block, range)) = match build_filters(engine, &table.table, spec)
        {
            Err(error @ Error::Corrupt { .. }) => {
                failures.push((*id, error));
                continue;
            }
            filters => filters?,
        };
        let recent_absent_checks = engine.filters.get_recent_checks(&table.table.metadata);
        let mut record =
            FilterRecord { spec, recent_absent_checks, range, ..FilterRecord::default() };
        if filter.is_none() && range.is_none() {
            records.push((*id, record));
            continue;
        }
        let file_id = FilterId(engine.versions.get_file_numbers().allocate_number());
        record.file = Some(file_id);
        record.size_bytes = filter.as_ref().map_or(0, |filter| filter.as_bytes().len() as u64);
        records.push((*id, record));
        engine.context.counters.add(StoreEvent::RefilterReadByte, properties.data_bytes);
        unsynced.push(write_filter_file(
            engine.get_directory(),
            file_id,
            filter.as_ref(),
            &range_filter_block,
            properties.content_hash,
        )?)?;
    }
    unsynced.sync().map(|()| failures)
}

type RangeFilterBlock = (Vec<u8>, Option<RangeFilterRecord>);

/// Builds both filters from one read of `table`. They share a file, so neither is replaced alone.
fn build_filters(
    engine: &Engine,
    table: &Arc<Table>,
    spec: FilterSpec,
) -> Result<(Option<Filter>, RangeFilterBlock)> {
    let range_bits = get_range_filter_bits_per_key(engine, table);
    if spec.bits_per_key == 0.0 && range_bits == 0.0 {
        return Ok(Default::default());
    }
    let mut range_filter = RangeFilterBlockBuilder::new(range_bits, table.hasher.get_parameters());
    let keys = visit_filter_keys(table, spec.prefix, engine.scheduler.get_closed_flag(), |key| {
        range_filter
            .add_key(key)
            .map_err(|_| table.file.corrupt(0, "the table's keys are out of order"))
    })?;
    Ok((keys.finish(spec), range_filter.finish()?))
}
