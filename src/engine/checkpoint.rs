//! The store at one moment, as files. It shares the tables, and has the memtables' entries as one
//! more run, so it needs no WAL. Writers never wait for it, and the store is not changed.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use crate::engine::blob::BlobRewriter;
use crate::engine::components::Engine;
use crate::engine::directory::Directory;
use crate::engine::format::{FileName, FileNumberAllocator, TableMetadata, WalId};
use crate::engine::run_writer::{RunOutput, SortedRunWriter};
use crate::engine::table::TableContext;
use crate::engine::version::{Manifest, SuperVersion};
use crate::error::Result;

pub struct CheckpointFiles {
    pub manifest: Manifest,
    /// The files that are in the store's own directory.
    pub shared_files: BTreeSet<FileName>,
    /// The WALs of the memtables, which `manifest` does not name.
    pub wal_ids: Vec<WalId>,
    /// Keeps compactions and flushes from deleting `shared_files` and `wal_ids`.
    super_version: Arc<SuperVersion>,
}

impl CheckpointFiles {
    /// The directory that holds `shared_files` and `wal_ids`.
    pub fn get_source_directory(&self) -> &Directory {
        self.super_version.get_directory()
    }

    #[cfg(feature = "remote")]
    pub fn read_catalog(&self) -> Result<crate::engine::catalog::Catalog> {
        let SuperVersion { memtables, version, .. } = &*self.super_version;
        crate::engine::catalog::Catalog::read(
            memtables,
            version,
            self.manifest.state.flushed_sequence,
        )
    }
}

/// Writes the memtables' entries as tables in `directory`, and their blobs as a blob file. Their
/// numbers follow `last_file_number`, which is that of the files already in `directory`.
pub fn prepare_checkpoint(
    engine: &Engine,
    directory: &Directory,
    last_file_number: u64,
) -> Result<CheckpointFiles> {
    let mut files = prepare_checkpoint_tables(engine, directory, last_file_number)?;
    let Manifest { state, levels, .. } = &mut files.manifest;
    let is_new =
        |table: &&Arc<TableMetadata>| !files.shared_files.contains(&FileName::Table(table.id));
    let tables = Vec::from_iter(levels.iter_tables().filter(is_new).cloned());
    let file_numbers = &FileNumberAllocator::new(state.last_file_number);
    let rewriter = BlobRewriter {
        target: directory,
        file_numbers,
        ..engine.create_blob_rewriter(&files.super_version.blobs)
    };
    let context = TableContext::without_cache(directory, 1);
    state.blob_files.extend(rewriter.copy_wal_blobs(&context, &tables, &files.wal_ids)?);
    state.last_file_number = file_numbers.get_last_number();
    Ok(files)
}

/// Like [`prepare_checkpoint`], but leaves the memtables' blobs in their WALs. The manifest is valid
/// only once the caller has added files that hold those blobs.
pub fn prepare_checkpoint_tables(
    engine: &Engine,
    directory: &Directory,
    last_file_number: u64,
) -> Result<CheckpointFiles> {
    engine.scheduler.check_open()?;
    let locked_manifest = engine.versions.lock_manifest();
    let (mut manifest, super_version) = (locked_manifest.clone(), engine.get_super_version()?);
    // An ingest is in the manifest just before its sequence is visible.
    let sequence = engine.get_read_sequence(&super_version).max(manifest.state.flushed_sequence);
    drop(locked_manifest);

    let wal_ids = mem::take(&mut manifest.state.wal_ids);
    let shared_files = manifest.list_files().collect();
    let file_numbers =
        &FileNumberAllocator::new(manifest.state.last_file_number.max(last_file_number));
    let writer = engine
        .create_run_writer(engine.filters.plan_flush(&super_version.version), &super_version.blobs);
    let writer = SortedRunWriter { directory, file_numbers, snapshots: Vec::new(), ..writer };
    let RunOutput { tables, blob_files, range_tombstones } =
        writer.write_memtables(&super_version.memtables, sequence)?;
    manifest.state.is_backup = false;
    manifest.state.blob_files.extend(blob_files);
    Arc::make_mut(&mut manifest.state.range_tombstones).extend(range_tombstones);
    manifest.state.latest_time =
        manifest.state.latest_time.max(engine.context.clock.read_time_if_needed());
    manifest.state.required_features.add_compression(engine.settings.compression);
    manifest.levels.replace_tables(&[], None, &tables);
    manifest.state.last_file_number = file_numbers.get_last_number();
    (manifest.state.flushed_sequence, manifest.state.durable_sequence) = (sequence, sequence);
    Ok(CheckpointFiles { manifest, shared_files, wal_ids, super_version })
}
