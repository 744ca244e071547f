//! A compaction: pick a job, merge its inputs into new tables, and commit the edit that swaps them.

use std::collections::HashSet;
use std::time::Instant;

use parking_lot::Mutex;

use super::gaps::find_keyspace_boundaries;
use super::job::{CompactionJob, CompactionKind, GcWatermark, Subcompaction, select_overlapping};
use super::parts::split_into_parts;
use super::pick::{fit_levels, pick_stall_relief};
use super::reclaim::should_sweep_range_tombstones;
use crate::engine::catalog::Catalog;
use crate::engine::components::Engine;
use crate::engine::cursor::{Direction, SeekTarget};
use crate::engine::filter_budget::BudgetMode;
use crate::engine::format::{KeyRange, Sequence, TableId};
use crate::engine::metrics::StoreEvent;
use crate::engine::run_writer::{RunOutput, RunSpec, SortedRunWriter};
use crate::engine::scheduler::{JobGuard, JobKind};
use crate::engine::settings::Background;
use crate::engine::step::{Step, list_table_ids};
use crate::engine::table::CursorOptions;
use crate::engine::thread_budget::ThreadPermits;
use crate::engine::version::{CommitMode, LevelMetadata, SortedRun, VersionEdit, sum_data_bytes};
use crate::error::Result;

pub const COMPACTION_THREAD_NAME: &str = "skipstone-compact";

/// What a merge needs beside its job.
#[derive(Clone, Copy)]
pub struct MergeOptions<'a> {
    /// The keys that it lists as cleared are dropped.
    pub catalog: &'a Catalog,
    /// The memtables' range tombstones through this sequence apply too. They must be durable, and
    /// visible to every reader.
    pub unflushed_through: Sequence,
    pub budget_mode: BudgetMode,
}

/// Runs the job that `pick` returns, if any.
pub fn run_compaction(
    engine: &Engine,
    pick: impl FnOnce(&LevelMetadata, &GcWatermark) -> Option<CompactionJob>,
    budget_mode: BudgetMode,
) -> Result<Option<Step>> {
    run_compaction_in_job(
        engine,
        &engine.scheduler.start_job(JobKind::Compaction)?,
        pick,
        budget_mode,
    )
}

/// Like [`run_compaction`], for a caller that holds the compaction lock.
pub fn run_compaction_in_job(
    engine: &Engine,
    job_guard: &JobGuard,
    pick: impl FnOnce(&LevelMetadata, &GcWatermark) -> Option<CompactionJob>,
    budget_mode: BudgetMode,
) -> Result<Option<Step>> {
    // Load the version first, so that any later snapshot sees all that it holds.
    let super_version = engine.get_super_version()?;
    let (version, range_tombstones) =
        (super_version.version.clone(), super_version.range_tombstones.clone());
    drop(super_version);

    let (snapshots, _) = engine.snapshots.list_readers(&engine.context.clock);
    let sequence = snapshots.first().copied().unwrap_or(Sequence::LATEST);
    let catalog = engine.scheduler.run_retryable(|| Catalog::read_durable(&version, snapshots))?;

    let watermark = GcWatermark { sequence, catalog, range_tombstones };
    let job = pick(version.get_levels(), &watermark);
    drop(version);

    let Some(job) = job else {
        engine.delete_obsolete_files();
        return Ok(None);
    };
    let options = MergeOptions {
        catalog: &watermark.catalog,
        unflushed_through: Sequence::ZERO,
        budget_mode,
    };
    execute_job(engine, job_guard, &job, options).map(Some)
}

pub fn execute_job(
    engine: &Engine,
    _job_guard: &JobGuard,
    job: &CompactionJob,
    options: MergeOptions,
) -> Result<Step> {
    let started = Instant::now();
    let step = engine.scheduler.run_retryable(|| match job.kind {
        CompactionKind::Merge => merge_tables(engine, job, options, true),
        CompactionKind::Move | CompactionKind::Discard => move_or_discard_tables(engine, job),
    })?;
    engine.delete_obsolete_files();
    engine.context.counters.add(StoreEvent::Compaction, 1);
    tracing::info!(took = ?started.elapsed(), "{step}");
    Ok(step)
}

/// Each subcompaction is committed by itself, so the job frees its inputs as it goes. Only a job
/// that `is_outermost` renumbers the levels.
fn merge_tables(
    engine: &Engine,
    job: &CompactionJob,
    options: MergeOptions,
    is_outermost: bool,
) -> Result<Step> {
    let (mut outputs, mut removed_ids) = (Vec::new(), HashSet::new());
    for subcompaction in job.split_into_subcompactions() {
        relieve_level0(engine, job, options)?;
        let output = write_subcompaction(engine, job, &subcompaction, &removed_ids, options)?;
        outputs.extend(list_table_ids(&output.tables));
        let mut consumed_ids = list_table_ids(&job.list_consumed_inputs(&subcompaction));
        consumed_ids.retain(|&id| removed_ids.insert(id));
        commit_tables(
            engine,
            job,
            consumed_ids,
            output,
            subcompaction.range.end.is_none() && is_outermost,
        )?;
        engine.delete_obsolete_files();
    }
    engine.context.counters.add(StoreEvent::CompactionReadByte, sum_data_bytes(job.iter_inputs()));
    let (from_level, to_level) = (job.from_level, job.target.level);
    Ok(Step::Compaction {
        from_level,
        to_level,
        inputs: list_table_ids(job.iter_inputs()),
        outputs,
    })
}

/// Lets the flushes go on during a long job, by merging some of their runs.
fn relieve_level0(engine: &Engine, running: &CompactionJob, options: MergeOptions) -> Result<()> {
    if engine.background != Background::Threads {
        return Ok(());
    }
    let relief = pick_stall_relief(engine.get_version()?.get_levels(), &engine.settings, running);
    relief.map_or(Ok(()), |job| merge_tables(engine, &job, options, false).map(drop))
}

/// `removed_ids` are the inputs that earlier subcompactions have consumed.
fn write_subcompaction(
    engine: &Engine,
    job: &CompactionJob,
    subcompaction: &Subcompaction,
    removed_ids: &HashSet<TableId>,
    options: MergeOptions,
) -> Result<RunOutput> {
    let manifest = engine.versions.lock_manifest();
    let (super_version, flushed_sequence) =
        (engine.get_super_version()?, manifest.state.flushed_sequence);
    drop(manifest);
    let MergeOptions { catalog, unflushed_through, budget_mode } = options;
    let range_tombstones = super_version.collect_range_tombstones_through(unflushed_through);
    let (version, blobs) = (super_version.version.clone(), super_version.blobs.clone());
    drop(super_version);

    let range = &subcompaction.range;
    let select_upper = |range| job.upper.iter().map(move |run| select_overlapping(run, range));
    let upper_runs = select_upper(range).map(|tables| version.create_run(job.from_level, tables));
    let runs = Vec::from_iter(
        upper_runs.chain([version.create_run(job.target.level, subcompaction.lower)]),
    );
    let table_bytes = engine.settings.effective_table_bytes();
    let input_bytes = sum_data_bytes(select_upper(range).flatten().chain(subcompaction.lower));
    let max_extra_count = engine.background_thread_count - 1;
    let useful_count = (input_bytes / table_bytes).saturating_sub(1).min(max_extra_count.into());
    let permits = ThreadPermits::acquire(useful_count as u32, max_extra_count);
    let parts = split_into_parts(&runs, range, u64::from(permits.get_count()) + 1, table_bytes)?;

    // With nothing below them, the upper tables were the last that an absent get probed.
    let ancestor_level = if job.lower.is_empty() { job.from_level } else { job.target.level };

    let create_task = |part| {
        let inputs = job.iter_inputs().filter(|table| !removed_ids.contains(&table.id));
        let planner = engine.filters.plan_compaction(
            &version,
            inputs,
            job.target,
            ancestor_level,
            budget_mode,
        );
        (part, engine.create_run_writer(planner, &blobs))
    };
    let tasks = Vec::from_iter(parts.into_iter().map(create_task));
    let newer_runs =
        version.get_levels().iter_runs().filter(|(position, _)| position.is_newer_than(job.target));
    let newer_runs = Vec::from_iter(newer_runs.map(|(_, run)| run.clone()));
    drop(version);

    let mut split_keys = find_keyspace_boundaries(job.iter_inputs(), &engine.settings);
    split_keys.extend_from_slice(&job.split_keys);
    split_keys.sort();
    let relief_lock = Mutex::new(());
    // Without a later flush, the run order hints of a relief's tables would tie with those of this job's.
    let after_table = || {
        let _relief = relief_lock.lock();
        let has_flushed = engine.versions.lock_manifest().state.flushed_sequence > flushed_sequence;
        if has_flushed { relieve_level0(engine, job, options) } else { Ok(()) }
    };
    let write_part = |(part, writer): (KeyRange, SortedRunWriter)| {
        let spec = RunSpec {
            after_table: Some(&after_table),
            range: part,
            last_sequence: None,
            range_tombstones: range_tombstones.clone(),
            is_ingest: false,
            catalog: Some(catalog).filter(|catalog| !catalog.entries.is_empty()),
            is_bottommost: job.is_bottommost,
            table_bytes: Some(table_bytes),
            split_keys: &split_keys,
            flushed_sequence,
            newer_runs: newer_runs.clone(),
            input_ids: select_upper(range).flatten().map(|table| table.id).collect(),
        };
        let oldest_reader = writer.snapshots.first().copied().unwrap_or(Sequence::LATEST);
        let target = SeekTarget::of(&spec.range, Direction::Forward);
        let cursors =
            SortedRun::open_cursors(&runs, target, CursorOptions::for_maintenance(oldest_reader));
        writer.write_run(cursors.collect::<Result<_>>()?, &spec)
    };
    RunOutput::concatenate(
        permits.run_tasks(COMPACTION_THREAD_NAME, tasks, write_part),
        engine.get_directory(),
    )
}

/// A job that changes only the manifest.
fn move_or_discard_tables(engine: &Engine, job: &CompactionJob) -> Result<Step> {
    let (tables, is_move) = (list_table_ids(job.iter_inputs()), job.kind == CompactionKind::Move);
    let moved_tables = job.iter_inputs().filter(|_| is_move).cloned().collect();
    commit_tables(
        engine,
        job,
        tables.clone(),
        RunOutput { tables: moved_tables, ..RunOutput::default() },
        true,
    )?;
    let (from_level, to_level) = (job.from_level, job.target.level);
    Ok(if is_move { Step::Move { from_level, to_level, tables } } else { Step::Discard { tables } })
}

fn commit_tables(
    engine: &Engine,
    job: &CompactionJob,
    removed_tables: Vec<TableId>,
    added: RunOutput,
    is_last: bool,
) -> Result<()> {
    let mut edit = VersionEdit {
        removed_tables,
        added_tables: added.tables,
        added_blob_files: added.blob_files,
        target: Some(job.target),
        ..VersionEdit::default()
    };
    if is_last {
        // A concurrent flush changes only level 0, on which the numbers don't depend.
        let super_version = engine.get_super_version()?;
        let mut levels = super_version.version.get_levels().clone();
        levels.replace_tables(&edit.removed_tables, edit.target, &edit.added_tables);
        if should_sweep_range_tombstones(job, &super_version.range_tombstones) {
            edit.removed_range_tombstones = levels.list_unneeded_tombstones(
                super_version.range_tombstones.iter_tombstones(),
                engine.snapshots.get_oldest_sequence(),
            );
        }
        fit_levels(&mut levels, &engine.settings);
        edit.level_numbers = Some(levels.list_level_numbers());
    }
    let added_bytes = engine.commit_edit(edit, CommitMode::Append)?;
    engine.context.counters.add(StoreEvent::CompactionWrittenByte, added_bytes);
    Ok(())
}
