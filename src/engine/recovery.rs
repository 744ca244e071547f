//! Opening a store, which is also recovering it.
//!
//! What the WALs hold may never have been synced. So it is rewritten as tables, under a new
//! manifest with new WALs, before the store takes a write. That also upgrades a store of format 1.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::engine::catalog::Catalog;
use crate::engine::clock::Clock;
use crate::engine::compaction::{WriteLoad, should_stall_writes};
use crate::engine::components::Engine;
use crate::engine::directory::Directory;
use crate::engine::disk_reserve::DiskReserve;
use crate::engine::filter_budget::FilterManager;
use crate::engine::format::{FileName, ManifestState, Sequence};
use crate::engine::keyspace_registry::KeyspaceRegistry;
use crate::engine::maintenance::{run_due_steps, run_next_step};
use crate::engine::memtable::Memtable;
use crate::engine::resume::{WalBlobs, replace_wals, restart_writes};
use crate::engine::scheduler::Scheduler;
use crate::engine::settings::{Background, OpenOptions, Settings, SettingsMap, SharedSettings};
use crate::engine::snapshot_list::SnapshotList;
use crate::engine::space_estimator::SpaceEstimator;
use crate::engine::table::TableContext;
use crate::engine::version::{
    LevelMetadata, Manifest, MirroredWriter, StoredManifest, SuperVersion, VersionSet,
    load_manifest,
};
use crate::engine::wal::{LogId, LogReader, ReplayOutcome, WalReplay, WalTail};
use crate::engine::write_pipeline::WritePipeline;
use crate::error::{Error, Result};
use crate::filter::KeyHasher;
use crate::fs::{Lock, LockMode};

/// Opens the store in `directory`, and returns it with the lock that keeps other writers out.
pub fn open_engine(directory: Directory, options: &OpenOptions) -> Result<(Engine, Lock)> {
    options.overrides.apply_to(&Settings::default())?;
    // Checked once before the lock, so that a refusal leaves no lock file behind.
    if find_manifest(&directory, options)?.0.snapshot_checksum.is_none() {
        directory.create_all()?;
    }
    let directory = directory.bind()?;
    let lock =
        directory.lock(if options.read_only { LockMode::Shared } else { LockMode::Exclusive })?;

    let (stored, files) = find_manifest(&directory, options)?;
    let manifest_writer = MirroredWriter::new(&directory, &stored, &files);
    let (is_new, mut manifest) = (stored.snapshot_checksum.is_none(), stored.manifest);
    let settings = options.overrides.apply_to(&manifest.settings)?;
    let hasher = KeyHasher::new(choose_hash_seed(&mut manifest, options, &directory)?);
    let (memtables, replay) = replay_wals(&directory, &manifest.state, &settings, &hasher)?;
    let found = FoundStore {
        manifest,
        manifest_writer,
        files: &files,
        memtables,
        last_sequence: replay.last_sequence,
    };
    let engine = create_engine(directory, options, settings, hasher, found)?;
    if !options.read_only {
        match start_accepting_writes(&engine, &files, &replay) {
            // The store opens all the same, so that its data can be deleted.
            Err(error) if error.is_disk_full() && !is_new => {
                engine.scheduler.set_background_error(&error);
                let _ = restart_writes(&engine);
            }
            outcome => outcome?,
        }
        // If this fails, the writes that need it report the cause. The store can still be read.
        let _ = compact_backlog(&engine);
    }
    Ok((engine, lock))
}

/// Opens a read-only engine with the settings and the identity in `manifest`, but none of its data.
pub fn open_empty_engine(
    directory: Directory,
    options: &OpenOptions,
    manifest: &Manifest,
) -> Result<Engine> {
    let (options, mut manifest) =
        (&OpenOptions { read_only: true, ..options.clone() }, manifest.clone());
    let settings = options.overrides.apply_to(&manifest.settings)?;
    let hasher = KeyHasher::new(choose_hash_seed(&mut manifest, options, &directory)?);
    let ManifestState { store_id, filters_planned_from, .. } = manifest.state;
    let state = ManifestState { store_id, filters_planned_from, ..ManifestState::default() };
    let found = FoundStore {
        manifest: Manifest { state, levels: LevelMetadata::default(), ..manifest },
        manifest_writer: MirroredWriter::new(&directory, &StoredManifest::default(), &[]),
        files: &[],
        memtables: Vec::new(),
        last_sequence: Sequence::ZERO,
    };
    create_engine(directory, options, settings, hasher, found)
}

/// What an open has read from the directory.
struct FoundStore<'a> {
    manifest: Manifest,
    manifest_writer: MirroredWriter,
    files: &'a [FileName],
    /// Newest first. They end at `last_sequence`.
    memtables: Vec<Arc<Memtable>>,
    last_sequence: Sequence,
}

fn create_engine(
    directory: Directory,
    options: &OpenOptions,
    settings: Settings,
    hasher: Arc<KeyHasher>,
    found: FoundStore,
) -> Result<Engine> {
    let FoundStore { mut manifest, manifest_writer, files, memtables, last_sequence } = found;

    // A reader has nothing to sync.
    let durable_sequence = match options.read_only {
        true => last_sequence,
        false => manifest.state.durable_sequence,
    };

    let max_open_files = directory.fs.open_file_budget();
    let context = TableContext::with_clock(
        directory,
        hasher,
        options.create_block_cache(),
        max_open_files,
        settings.filter_memory_bytes,
        Clock::new(options.time_source.clone(), manifest.state.latest_time),
    );
    context.merge_functions.register(settings.merge_operator.as_ref());
    mark_expiring_keyspaces(&context.clock, &manifest.levels, &memtables);
    let keyspace_settings = Arc::new(SharedSettings::new(SettingsMap::uniform(&settings)));
    let state = &mut manifest.state;
    state.last_file_number =
        files.iter().filter_map(|file| file.get_number()).fold(state.last_file_number, u64::max);
    if !settings.accepts_filters_of(&manifest.settings) && !options.read_only {
        state.filters_planned_from = state.last_file_number + 1;
    }
    let filters =
        FilterManager::new(&settings, &keyspace_settings, &context, state.filters_planned_from);
    if !options.read_only {
        manifest.settings = settings.to_storable(&manifest.settings);
        manifest.state.required_features.add_compression(settings.compression);
    }

    let select_unloaded = |levels: &LevelMetadata| filters.select_unloaded_filters(levels);
    let versions =
        VersionSet::open(&context, manifest, manifest_writer, memtables.clone(), &select_unloaded)?;
    let version = versions.get_version()?;
    if options.memory_bytes.is_some() {
        version.check_table_files(files)?;
    }
    load_remote_metadata(&*versions.get_super_version()?)?;
    let mut catalog = Catalog::read(&memtables, &version, Sequence::LATEST)?;
    keyspace_settings.store(SettingsMap::new(&settings, mem::take(&mut catalog.overrides))?);
    let engine = Engine {
        keyspaces: KeyspaceRegistry::new(catalog),
        keyspace_settings,
        scheduler: Scheduler::new(options.read_only),
        pipeline: WritePipeline::new(
            &context.directory,
            options.durability,
            durable_sequence,
            last_sequence,
        ),
        reserve: DiskReserve::new(&context.directory),
        snapshots: SnapshotList::default(),
        space: SpaceEstimator::default(),
        refilter_backoff: Default::default(),
        background: options.background,
        background_thread_count: options.get_background_thread_count(),
        settings,
        context,
        versions,
        filters,
    };
    Ok(engine)
}

/// Returns the manifest, which is empty if the store is to be created, and the directory's files.
fn find_manifest(
    directory: &Directory,
    options: &OpenOptions,
) -> Result<(StoredManifest, Vec<FileName>)> {
    let files = directory.list()?;
    let may_create = options.create_if_missing
        && !options.read_only
        && !files.iter().flatten().any(|&file| file == FileName::Manifest);
    let stored = match load_manifest(directory, files.as_deref()) {
        Err(Error::NotAStore { .. }) if may_create => StoredManifest::default(),
        stored => stored?,
    };
    Ok((stored, files.unwrap_or_default()))
}

fn choose_hash_seed(
    manifest: &mut Manifest,
    options: &OpenOptions,
    directory: &Directory,
) -> Result<u64> {
    if !options.read_only {
        return options.assign_identity(&mut manifest.state, &directory.path);
    }
    // A reader cannot give a store of format 1 a seed. Its copies should still be the same each time.
    Ok(manifest.state.hash_seed.unwrap_or_else(|| xxh3_64(&manifest.encode_snapshot(None))))
}

/// Returns a memtable for each WAL that holds anything, newest first.
fn replay_wals(
    directory: &Directory,
    state: &ManifestState,
    settings: &Settings,
    hasher: &Arc<KeyHasher>,
) -> Result<(Vec<Arc<Memtable>>, ReplayOutcome)> {
    let (mut replay, mut memtables) =
        (WalReplay::new(state, settings.blob_threshold_bytes), Vec::new());
    for &id in &state.wal_ids {
        memtables.insert(
            0,
            replay.replay_wal(id, &LogReader::open(directory, LogId::Wal(id))?, hasher)?.0,
        );
    }
    memtables.retain(|memtable| !memtable.is_empty());
    let mut outcome = replay.finish();
    outcome.errors.drain(..).next().map_or(Ok(()), Err)?;
    for WalTail { wal_id, offset, size_bytes, is_corrupt_record, .. } in &outcome.tails {
        let (path, copy) = (directory.get_path(FileName::Wal(*wal_id)), FileName::WalTail(*wal_id));
        tracing::warn!(
            path = %path.display(), offset, size_bytes, is_corrupt_record,
            "the WAL ends in bytes that cannot be replayed; recovery keeps them in {copy}"
        );
    }
    Ok((memtables, outcome))
}

/// Across a network, loads every index and filter now, with many requests in flight at once. Under
/// `memory_bytes` they may not fit.
pub fn load_remote_metadata(SuperVersion { version, blobs, .. }: &SuperVersion) -> Result<()> {
    if blobs.is_remote() && blobs.get_context().block_cache.get_budget().is_none() {
        version.load_tables()?;
        blobs.load_indexes()?;
    }
    Ok(())
}

pub fn mark_expiring_keyspaces(clock: &Clock, levels: &LevelMetadata, memtables: &[Arc<Memtable>]) {
    let tables = levels.iter_tables().filter(|table| table.properties.has_expiring);
    let ids = tables.flat_map(|table| &table.properties.keyspaces).map(|&(id, _)| id);
    ids.chain(memtables.iter().flat_map(|memtable| memtable.list_expiring_keyspaces()))
        .for_each(|id| clock.mark_expiring(id));
}

/// Deletes the files of unfinished flushes and compactions, which may fill the disk.
///
/// The manifest that was read may not be durable, and an earlier one could name these files. So it
/// is written again first. A new store needs that too, before it creates any other file.
fn delete_orphan_files(engine: &Engine, files: &[FileName]) -> Result<()> {
    let needed = BTreeSet::from_iter(engine.versions.lock_manifest().list_files());
    let is_orphan = |file: &FileName| {
        // The next snapshot replaces `NewManifest`.
        let is_kept = matches!(
            file,
            FileName::Manifest | FileName::NewManifest | FileName::Mirror | FileName::WalTail(_)
        );
        !is_kept && !needed.contains(file)
    };
    let orphans = Vec::from_iter(files.iter().copied().filter(is_orphan));
    engine.versions.add_orphan_files(&orphans);
    if !orphans.is_empty() || engine.versions.lock_manifest().state.wal_ids.is_empty() {
        engine.versions.rewrite_snapshot(Sequence::ZERO)?;
        engine.delete_obsolete_files();
    }
    Ok(())
}

/// Flushes the replayed memtables, and replaces their WALs with two empty ones.
fn start_accepting_writes(
    engine: &Engine,
    files: &[FileName],
    replay: &ReplayOutcome,
) -> Result<()> {
    delete_orphan_files(engine, files)?;
    for tail in &replay.tails {
        // A partial copy would only take space from a full disk.
        tail.save(engine.get_directory())
            .inspect_err(|_| _ = engine.get_directory().discard(FileName::WalTail(tail.wal_id)))?;
    }
    let durable_sequence = engine.pipeline.get_durable_sequence();
    // The manifest records a kept WAL's size, which power loss could change if its tail is torn.
    let wal_blobs = match durable_sequence >= replay.last_sequence && replay.tails.is_empty() {
        true => WalBlobs::Keep,
        false => WalBlobs::Copy,
    };
    *engine.pipeline.lock_writer_slot() = Some(replace_wals(engine, wal_blobs, None)?);
    // Deleting a large WAL takes time. The commit has woken the compaction thread, if there is one.
    if engine.background != Background::Threads {
        engine.delete_obsolete_files();
    }
    Ok(())
}

/// Each open may add a run to level 0, and a program that soon closes the store gives the workers no
/// time to compact. So the open itself compacts while level 0 would stall writes.
fn compact_backlog(engine: &Engine) -> Result<()> {
    let is_behind =
        || Ok(should_stall_writes(engine.get_version()?.get_levels(), &engine.settings));
    match engine.background {
        Background::Threads => {
            while is_behind()? && run_next_step(engine, WriteLoad::Busy)?.is_some() {}
        }
        Background::Inline => run_due_steps(engine, WriteLoad::Busy)?,
        Background::Manual => {}
    }
    Ok(())
}
