//! Frees disk space for a job or a write that has found the disk full.
//!
//! A clear or a range delete normally frees its tables once it has been flushed, and that flush needs
//! space. But one that is durable in a WAL cannot be undone either, so its tables can go at once.

use std::collections::BTreeSet;

use crate::engine::catalog::Catalog;
use crate::engine::compaction::{
    GcWatermark, MergeOptions, collect_blob_files, execute_job, measure_blob_files,
    pick_cleared_tables, pick_partly_cleared_table, pick_table_rewrite,
};
use crate::engine::components::Engine;
use crate::engine::filter_budget::BudgetMode;
use crate::engine::format::TableId;
use crate::engine::scheduler::{JobGuard, JobKind};
use crate::engine::version::LevelMetadata;
use crate::error::{Error, Result};

/// Runs `work`. If the disk is full, runs it once more after [`free_deleted_space`], with the catalog
/// whose cleared keys it may leave out. `job` is the compaction lock, if the caller holds it.
pub fn retry_if_disk_full<T>(
    engine: &Engine,
    job: Option<&JobGuard>,
    work: impl Fn(Option<&Catalog>) -> Result<T>,
) -> Result<T> {
    match work(None) {
        Err(error) if error.is_disk_full() && engine.scheduler.check_writable().is_ok() => {}
        outcome => return outcome,
    }
    let catalog = match job {
        Some(job) => free_deleted_space(engine, job),
        None => free_deleted_space(engine, &engine.scheduler.start_job(JobKind::Compaction)?),
    }?;
    work(Some(&catalog))
}

/// For the holder of the writer lock, whose append has failed with `error`. Returns whether the disk
/// was full and space has been freed, so that the append may succeed now.
#[cold]
pub fn free_space_for_wal(engine: &Engine, error: &Error) -> bool {
    let free_space = || {
        engine.scheduler.check_writable()?;
        let job = engine.scheduler.start_job(JobKind::Compaction)?;
        let (file_bytes, _loan) = (engine.sum_file_bytes()?, engine.reserve.lend_space());
        free_deleted_space(engine, &job)?;
        Ok::<_, Error>(engine.sum_file_bytes()? < file_bytes)
    };
    error.is_disk_full() && free_space().unwrap_or(false)
}

/// Deletes the tables and the blob files that durable deletions have emptied, flushed or not, and
/// rewrites the tables where that should free much. Returns the catalog that every reader sees.
pub fn free_deleted_space(engine: &Engine, job: &JobGuard) -> Result<Catalog> {
    let watermark = read_durable_watermark(engine)?;
    let options = MergeOptions {
        catalog: &watermark.catalog,
        unflushed_through: watermark.sequence,
        budget_mode: BudgetMode::Changing,
    };
    let mut pointer_tables =
        list_range_deleted_pointer_tables(engine.get_version()?.get_levels(), &watermark);
    loop {
        let super_version = engine.get_super_version()?;
        let levels = super_version.version.get_levels().clone();
        let mut dead_files = measure_blob_files(&levels, super_version.blobs.get_metadata());
        dead_files.retain(|file| file.live_bytes == 0);
        drop(super_version);
        collect_blob_files(engine, job, &dead_files)?;

        let Some(compaction) = pick_cleared_tables(&levels, &watermark)
            .or_else(|| pointer_tables.find_map(|id| pick_table_rewrite(&levels, id)))
            .or_else(|| pick_partly_cleared_table(&levels, &watermark))
        else {
            break;
        };
        match execute_job(engine, job, &compaction, options) {
            // The caller's own work may fit, and free more.
            Err(error) if error.is_disk_full() => break,
            outcome => _ = outcome?,
        }
    }
    Ok(watermark.catalog)
}

/// The tables that a range tombstone overlaps, and that are smaller than their blobs. A range may
/// cover many blob files, and yet only a part of the one table that points to them.
fn list_range_deleted_pointer_tables(
    levels: &LevelMetadata,
    GcWatermark { sequence, range_tombstones, .. }: &GcWatermark,
) -> impl Iterator<Item = TableId> + use<> {
    let tombstones =
        range_tombstones.iter_tombstones().filter(|tombstone| tombstone.sequence <= *sequence);
    let tables = tombstones.flat_map(|tombstone| levels.iter_hidden_tables(tombstone));
    let pointer_tables =
        tables.filter(|table| table.properties.data_bytes < table.properties.sum_blob_bytes());
    BTreeSet::from_iter(pointer_tables.map(|table| table.id)).into_iter()
}

fn read_durable_watermark(engine: &Engine) -> Result<GcWatermark> {
    let Engine { pipeline, scheduler, snapshots, .. } = engine;
    // A failure only leaves the durable sequence lower.
    let _ = pipeline.sync_through(pipeline.get_written_sequence(), scheduler);
    let super_version = engine.get_super_version()?;
    // The snapshots are read last, so that any later one is at this sequence or after it.
    let sequence = pipeline.get_visible_sequence().min(pipeline.get_durable_sequence());
    let sequence = sequence.min(snapshots.get_oldest_sequence());
    let catalog = Catalog::read(&super_version.memtables, &super_version.version, sequence)?;
    Ok(GcWatermark {
        sequence,
        catalog,
        range_tombstones: super_version.collect_range_tombstones(),
    })
}
