//! Accepting writes again after a background error, without a reopen.
//!
//! No failed write or sync is retried. The manifest is written anew from memory, and the memtables
//! are flushed, with a copy of their blobs. Then nothing depends on the files whose state is unknown.

use std::mem;
use std::sync::Arc;

use crate::engine::catalog::Catalog;
use crate::engine::components::Engine;
use crate::engine::flush::{
    describe_wal, flush_immutable_memtable, points_into_wal, write_level0_run,
};
use crate::engine::format::{BlobFileMetadata, FileName, Sequence, TableMetadata};
use crate::engine::full_disk::retry_if_disk_full;
use crate::engine::memtable::Capacity;
use crate::engine::metrics::StoreEvent;
use crate::engine::settings::SettingsMap;
use crate::engine::version::CommitMode;
use crate::engine::write_pipeline::ActiveWriter;
use crate::error::{Error, Result};

/// What becomes of the blobs in the WALs that [`replace_wals`] flushes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalBlobs {
    /// The WALs are known to be durable, and become blob files.
    Keep,
    /// A sync of the WALs may have failed, in which case another would not write their pages.
    Copy,
}

pub fn resume(engine: &Engine) -> Result<()> {
    match engine.scheduler.check_writable() {
        Ok(()) => engine.scheduler.retry_jobs(),
        Err(Error::Stopped { .. }) => {
            engine.keyspaces.with_lock(|| restart_with_keyspaces(engine))?
        }
        Err(error) => return Err(error),
    }
    flush_immutable_memtable(engine).map(drop)
}

/// A failed sync may have covered a change to the catalog, which takes effect with the restart.
fn restart_with_keyspaces(engine: &Engine) -> Result<()> {
    let super_version = engine.get_super_version()?;
    let mut catalog =
        Catalog::read(&super_version.memtables, &super_version.version, Sequence::LATEST)?;
    let settings = SettingsMap::new(&engine.settings, mem::take(&mut catalog.overrides))?;
    drop(super_version);
    restart_writes(engine)?;
    engine.keyspaces.reload(catalog);
    engine.keyspace_settings.store(settings);
    Ok(())
}

/// Clears the background error, if there is one, and has the workers retry their jobs.
pub fn restart_writes(engine: &Engine) -> Result<()> {
    let mut writer = engine.pipeline.lock_writer_slot();
    let [_flush_job, compaction_job] = engine.scheduler.lock_jobs()?;
    if engine.scheduler.check_no_background_error().is_err() {
        let loan = engine.reserve.lend_space();
        engine.scheduler.run_or_set_background_error(|| {
            engine.versions.rewrite_snapshot(engine.pipeline.get_durable_sequence())?;
            engine.scheduler.get_failures().clear_background_error();
            engine.delete_obsolete_files();
            if writer.is_none() {
                rewrite_replayed_wals(engine);
            }
            *writer = Some(retry_if_disk_full(engine, Some(&compaction_job), |catalog| {
                replace_wals(engine, WalBlobs::Copy, catalog)
            })?);
            engine.delete_obsolete_files();
            Ok(())
        })?;
        drop(loan);
        engine.resize_reserve(true);
    }
    engine.scheduler.retry_jobs();
    Ok(())
}

/// For a store that was opened without the space for its flush: makes the WALs durable in place, so
/// that the deletions in them can free space. If this fails, only a flush makes them durable.
fn rewrite_replayed_wals(engine: &Engine) {
    if engine.pipeline.get_durable_sequence() == engine.pipeline.get_written_sequence() {
        return;
    }
    let wal_ids = engine.versions.lock_manifest().state.wal_ids.clone();
    match wal_ids
        .into_iter()
        .try_for_each(|id| engine.get_directory().rewrite_in_place(FileName::Wal(id)))
    {
        Ok(()) => engine.pipeline.record_rewrite(),
        Err(error) => tracing::warn!(%error, "cannot make the replayed WALs durable"),
    }
}

/// Flushes all memtables, and replaces their WALs with two empty ones. Returns the new writer. No
/// write or job may run meanwhile.
pub fn replace_wals(
    engine: &Engine,
    wal_blobs: WalBlobs,
    catalog: Option<&Catalog>,
) -> Result<ActiveWriter> {
    // A write whose sync failed is not visible yet. This keeps its sequence in the tables until it is.
    let snapshot =
        engine.snapshots.acquire(|| engine.pipeline.get_visible_sequence(), &engine.context.clock);
    let outcome = flush_all_memtables(engine, wal_blobs, catalog);
    engine.snapshots.release(snapshot);
    outcome
}

fn flush_all_memtables(
    engine: &Engine,
    wal_blobs: WalBlobs,
    catalog: Option<&Catalog>,
) -> Result<ActiveWriter> {
    let last_sequence = engine.pipeline.get_written_sequence();
    // This memtable has no capacity. The first write replaces it with one sized for such writes.
    let memtable = engine.create_memtable(Capacity::default(), last_sequence)?;
    let mut memtables = engine.get_super_version()?.memtables.to_vec();
    memtables.retain(|memtable| !memtable.is_empty());

    let edit = write_level0_run(engine, &memtables, last_sequence, catalog)?;
    let ((wal, next_wal), added_bytes) =
        engine.complete_and_commit_edit(edit, CommitMode::Snapshot, |edit| {
            edit.added_blob_files.extend(save_wal_blobs(engine, &edit.added_tables, wal_blobs)?);
            let mut add_wal = || {
                let wal = engine.create_wal()?;
                edit.wal_ids.get_or_insert_default().push(wal.id);
                Ok::<_, Error>(wal)
            };
            Ok((add_wal()?, add_wal()?))
        })?;
    engine.context.counters.add(StoreEvent::Flush, (!memtables.is_empty()).into());
    engine.context.counters.add(StoreEvent::FlushedByte, added_bytes);
    engine.scheduler.get_failures().record_flush();

    engine.versions.install_memtable(memtable.get_memtable())?;
    Ok(engine.pipeline.start(memtable, wal, Some(next_wal)))
}

/// Returns the blob files for the pointers of `tables` into the WALs.
fn save_wal_blobs(
    engine: &Engine,
    tables: &[Arc<TableMetadata>],
    wal_blobs: WalBlobs,
) -> Result<Vec<Arc<BlobFileMetadata>>> {
    let mut wal_ids = engine.versions.lock_manifest().state.wal_ids.clone();
    wal_ids.retain(|&id| points_into_wal(tables, id));
    if wal_ids.is_empty() || wal_blobs == WalBlobs::Keep {
        return wal_ids.into_iter().map(|id| describe_wal(engine, id)).collect();
    }
    let blobs = engine.get_super_version()?.blobs.clone();
    let copy =
        engine.create_blob_rewriter(&blobs).copy_wal_blobs(&engine.context, tables, &wal_ids)?;
    Ok(Vec::from_iter(copy))
}
