//! A flush: the immutable memtable becomes a sorted run in level 0, and its WAL is deleted, or kept
//! as a blob file.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::catalog::Catalog;
use crate::engine::compaction::find_flush_boundaries;
use crate::engine::components::Engine;
use crate::engine::format::{BlobFileMetadata, FileName, Sequence, TableMetadata, WalId};
use crate::engine::full_disk::retry_if_disk_full;
use crate::engine::memtable::Memtable;
use crate::engine::metrics::StoreEvent;
use crate::engine::scheduler::JobKind;
use crate::engine::step::{Step, list_table_ids};
use crate::engine::version::{CommitMode, VersionEdit};
use crate::engine::write_pipeline::ImmutableMemtable;
use crate::error::Result;

/// Flushes the immutable memtable, if there is one.
pub fn flush_immutable_memtable(engine: &Engine) -> Result<Option<Step>> {
    let _job = engine.scheduler.start_job(JobKind::Flush)?;
    let Some(immutable) = engine.pipeline.get_immutable_memtable() else { return Ok(None) };
    let started = Instant::now();
    let step = retry_if_disk_full(engine, None, |catalog| {
        engine.scheduler.run_retryable(|| flush_memtable(engine, &immutable, catalog))
    })?;
    drop(immutable);
    engine.delete_obsolete_files();
    engine.context.counters.add(StoreEvent::Flush, 1);
    tracing::info!(took = ?started.elapsed(), "{step}");
    Ok(Some(step))
}

fn flush_memtable(
    engine: &Engine,
    immutable: &ImmutableMemtable,
    catalog: Option<&Catalog>,
) -> Result<Step> {
    let ImmutableMemtable { memtable, last_sequence, wal_id, active_wal_id } = immutable.clone();
    let edit = write_level0_run(engine, &[memtable], last_sequence, catalog)?;
    let step = Step::Flush { outputs: list_table_ids(&edit.added_tables) };
    let (next_wal, added_bytes) =
        engine.complete_and_commit_edit(edit, CommitMode::Append, |edit| {
            if points_into_wal(&edit.added_tables, wal_id) {
                engine.pipeline.sync_through(last_sequence, &engine.scheduler)?;
                edit.added_blob_files.push(describe_wal(engine, wal_id)?);
            }
            // The manifest names the next WAL now, so that the next rotation needs no I/O.
            let next_wal = engine.create_wal()?;
            edit.wal_ids = Some(vec![active_wal_id, next_wal.id]);
            Ok(next_wal)
        })?;
    engine.context.counters.add(StoreEvent::FlushedByte, added_bytes);

    engine.scheduler.get_failures().record_flush();
    engine.pipeline.finish_flush(last_sequence, next_wal);
    engine.scheduler.notify_waiters();
    Ok(step)
}

/// Writes and syncs the mutations through `last_sequence` of `memtables`, which are ordered newest first.
/// Returns the edit that adds them. The keys that `catalog` lists as cleared are left out.
pub fn write_level0_run(
    engine: &Engine,
    memtables: &[Arc<Memtable>],
    last_sequence: Sequence,
    catalog: Option<&Catalog>,
) -> Result<VersionEdit> {
    if memtables
        .iter()
        .any(|memtable| memtable.has_merges() || !memtable.range_deletions.is_empty())
    {
        engine.versions.start_mirror()?;
    }
    let super_version = engine.get_super_version()?;
    let writer = engine
        .create_run_writer(engine.filters.plan_flush(&super_version.version), &super_version.blobs);
    let (mut levels, oldest_snapshot) =
        (super_version.version.get_levels().clone(), writer.snapshots.first().copied());
    drop(super_version);
    let boundaries = find_flush_boundaries(memtables, &levels, &engine.settings);
    let mut output =
        writer.write_split_memtables(memtables, last_sequence, &boundaries, catalog)?;
    if !output.range_tombstones.is_empty() {
        levels.replace_tables(&[], None, &output.tables);
        let unneeded = levels.list_unneeded_tombstones(
            output.range_tombstones.iter(),
            oldest_snapshot.unwrap_or(Sequence::LATEST),
        );
        output
            .range_tombstones
            .retain(|tombstone| unneeded.binary_search(&tombstone.sequence).is_err());
    }
    Ok(VersionEdit {
        added_tables: output.tables,
        added_blob_files: output.blob_files,
        added_range_tombstones: output.range_tombstones,
        flushed_sequence: Some(last_sequence),
        ..VersionEdit::default()
    })
}

pub fn points_into_wal(tables: &[Arc<TableMetadata>], id: WalId) -> bool {
    let mut references = tables.iter().flat_map(|table| &table.properties.blob_references);
    references.any(|reference| reference.origin == id.0)
}

/// The manifest's record of a WAL that is kept as a blob file.
pub fn describe_wal(engine: &Engine, id: WalId) -> Result<Arc<BlobFileMetadata>> {
    let file_bytes = engine.get_directory().open(FileName::Wal(id))?.size()?;
    Ok(Arc::new(BlobFileMetadata::for_wal(id, file_bytes)))
}
