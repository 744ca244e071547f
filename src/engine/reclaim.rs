//! Keeps the dead bytes within their limit. They are of three kinds, each with its own remedy:
//!
//! | dead bytes | are freed by |
//! | --- | --- |
//! | in or under a memtable | a flush, after which they are of the next kind |
//! | entries in tables, and their blobs | a compaction, after which the blobs are of the next kind |
//! | blobs that no table points to | blob garbage collection |

use std::sync::Arc;

use crate::engine::compaction::{
    BlobFileUsage, GcWatermark, WriteLoad, collect_blob_files, compute_dead_bytes_limit,
    measure_blob_files, pick_blob_files, pick_cleared_tables, pick_reclaiming_compaction,
    pick_table_rewrite, run_compaction_in_job,
};
use crate::engine::components::Engine;
use crate::engine::filter_budget::BudgetMode;
use crate::engine::memtable::MemtableUsage;
use crate::engine::metrics::{Metrics, SPACE_SAMPLE_COUNT};
use crate::engine::scheduler::JobKind;
use crate::engine::space_estimator::{DeadBytes, EstimateRequest, sum_entry_bytes};
use crate::engine::space_sample::{IndexRetention, Remedy};
use crate::engine::step::Step;
use crate::engine::version::{LevelMetadata, SuperVersion};
use crate::error::Result;

/// A store is sampled at no more than one position in this many bytes.
const MIN_BYTES_PER_SAMPLE: u64 = 16 << 10;
const MIN_SAMPLE_COUNT: usize = 32;
/// This suffices for the limit of a busy store, where half of the bytes may be dead.
const MAX_BUSY_SAMPLE_COUNT: usize = 128;
/// A flush is due only if it accounts for one in this many of the dead bytes that are allowed.
const MIN_FLUSH_SHARE: u64 = 8;

/// The sizes that are known exactly.
struct SpaceUsage {
    blob_files: Vec<BlobFileUsage>,
    garbage_bytes: u64,
    total_bytes: u64,
}

impl SpaceUsage {
    fn measure(super_version: &SuperVersion) -> Self {
        let levels = super_version.version.get_levels();
        let blob_files = measure_blob_files(levels, super_version.blobs.get_metadata());
        let garbage_bytes = blob_files.iter().map(BlobFileUsage::get_garbage_bytes).sum();
        Self { blob_files, garbage_bytes, total_bytes: sum_entry_bytes(levels) + garbage_bytes }
    }
}

fn estimate_dead_bytes(
    engine: &Engine,
    super_version: &SuperVersion,
    threshold_bytes: u64,
    load: WriteLoad,
) -> DeadBytes {
    let sample_count =
        (sum_entry_bytes(super_version.version.get_levels()) / MIN_BYTES_PER_SAMPLE) as usize;
    let max_sample_count = match load {
        WriteLoad::Busy => sample_count.clamp(MIN_SAMPLE_COUNT, MAX_BUSY_SAMPLE_COUNT),
        WriteLoad::Idle => sample_count.max(MIN_SAMPLE_COUNT),
    };
    let (snapshots, expired_through) = engine.snapshots.list_readers(&engine.context.clock);
    engine.space.estimate_dead_bytes(&EstimateRequest {
        super_version,
        snapshots: &snapshots,
        expired_through,
        threshold_bytes: Some(threshold_bytes),
        max_sample_count,
        index_retention: IndexRetention::Keep,
    })
}

/// Divides the bytes of the entries and blobs into those that are live, dead or kept for snapshots.
/// The sizes of the files must already be in `metrics`.
pub fn fill_space_metrics(engine: &Engine, super_version: &SuperVersion, metrics: &mut Metrics) {
    metrics.snapshots = engine.snapshots.count_snapshots();
    // Each sample would be a request.
    if engine.context.is_remote {
        metrics.live_bytes = metrics.largest_run_bytes;
        metrics.dead_bytes = metrics.file_bytes.saturating_sub(metrics.live_bytes);
        return;
    }
    let (snapshots, expired_through) = engine.snapshots.list_readers(&engine.context.clock);
    let dead = engine.space.estimate_dead_bytes(&EstimateRequest {
        super_version,
        snapshots: &snapshots,
        expired_through,
        threshold_bytes: None,
        max_sample_count: SPACE_SAMPLE_COUNT,
        index_retention: IndexRetention::Discard,
    });
    let usages =
        super_version.memtables.iter().map(|memtable| memtable.measure_usage(expired_through));
    let total_bytes = sum_entry_bytes(super_version.version.get_levels())
        + usages.map(|usage| usage.total_bytes).sum::<u64>();
    let dead_entry_bytes = dead.in_tables + dead.under_memtables;
    metrics.snapshot_retained_bytes = dead.retained_by_snapshots;
    metrics.dead_bytes = dead_entry_bytes + metrics.blob_garbage_bytes;
    metrics.live_bytes = total_bytes.saturating_sub(dead_entry_bytes + dead.retained_by_snapshots);
}

/// Runs one blob collection, if a file is dead, many are small, or the garbage alone is over the limit.
pub fn collect_due_blobs(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    let job = engine.scheduler.start_job(JobKind::Compaction)?;
    let usage = SpaceUsage::measure(&*engine.get_super_version()?);
    let limit_bytes = compute_dead_bytes_limit(usage.total_bytes, &engine.settings, load);
    let excess_bytes = usage.garbage_bytes.saturating_sub(limit_bytes);
    collect_blob_files(
        engine,
        &job,
        &pick_blob_files(usage.blob_files, excess_bytes, &engine.settings),
    )
}

/// Runs one compaction or blob collection, if the dead bytes in the files are over the limit.
pub fn reclaim_dead_bytes(engine: &Engine, load: WriteLoad) -> Result<Option<Step>> {
    let job = engine.scheduler.start_job(JobKind::Compaction)?;
    let files_only = SuperVersion {
        memtables: Arc::default(),
        ..SuperVersion::clone(&*engine.get_super_version()?)
    };
    let SpaceUsage { blob_files, garbage_bytes, total_bytes } = SpaceUsage::measure(&files_only);
    let limit_bytes = compute_dead_bytes_limit(total_bytes, &engine.settings, load);
    let dead =
        estimate_dead_bytes(engine, &files_only, limit_bytes.saturating_sub(garbage_bytes), load);
    drop(files_only);
    match ((garbage_bytes + dead.in_tables).saturating_sub(limit_bytes), dead.best_remedy) {
        (0, _) => Ok(None),
        (_, Some(remedy)) if dead.in_tables > garbage_bytes => {
            let pick = |levels: &LevelMetadata, watermark: &GcWatermark| {
                pick_cleared_tables(levels, watermark).or_else(|| match remedy {
                    Remedy::PushDown(id) => {
                        pick_reclaiming_compaction(levels, &engine.settings, id)
                    }
                    Remedy::Rewrite(id) => pick_table_rewrite(levels, id),
                })
            };
            run_compaction_in_job(engine, &job, pick, BudgetMode::Changing)
        }
        (excess_bytes, _) => collect_blob_files(
            engine,
            &job,
            &pick_blob_files(blob_files, excess_bytes, &engine.settings),
        ),
    }
}

/// Whether the memtables take the dead bytes over the limit.
pub fn should_flush_to_reclaim_space(engine: &Engine, load: WriteLoad) -> Result<bool> {
    let super_version = engine.get_super_version()?;
    let Some(memtable) = super_version.memtables.first().filter(|memtable| !memtable.is_empty())
    else {
        return Ok(false);
    };
    // This reads each entry once, which a busy store is spared: its memtable will fill anyway.
    let own = if load == WriteLoad::Idle {
        memtable.measure_usage(engine.snapshots.list_readers(&engine.context.clock).1)
    } else {
        MemtableUsage::default()
    };
    let (usage, own_dead_bytes) =
        (SpaceUsage::measure(&super_version), own.total_bytes - own.live_bytes);
    let limit_bytes =
        compute_dead_bytes_limit(usage.total_bytes + own.total_bytes, &engine.settings, load);
    let threshold_bytes = limit_bytes.saturating_sub(usage.garbage_bytes + own_dead_bytes);
    let dead = estimate_dead_bytes(engine, &super_version, threshold_bytes, load);
    let flush_bytes = own_dead_bytes + dead.under_memtables;
    Ok(usage.garbage_bytes + dead.in_tables + flush_bytes > limit_bytes
        && flush_bytes >= limit_bytes / MIN_FLUSH_SHARE)
}

/// Collects all garbage of the blob files that exist now.
pub fn collect_all_blobs(engine: &Engine) -> Result<()> {
    collect_selected_blobs(engine, |_| true)
}

/// Like [`collect_all_blobs`], for the files for which `is_selected` is true.
pub fn collect_selected_blobs(
    engine: &Engine,
    is_selected: impl Fn(&BlobFileUsage) -> bool,
) -> Result<()> {
    let last_number = engine.versions.get_file_numbers().get_last_number();
    loop {
        let job = engine.scheduler.start_job(JobKind::Compaction)?;
        let mut files = SpaceUsage::measure(&*engine.get_super_version()?).blob_files;
        files.retain(|usage| usage.file.number <= last_number && is_selected(usage));
        if collect_blob_files(engine, &job, &pick_blob_files(files, u64::MAX, &engine.settings))?
            .is_none()
        {
            return Ok(());
        }
    }
}
