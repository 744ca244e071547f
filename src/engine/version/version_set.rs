//! The [`VersionSet`].
//!
//! A new file is synced, then its directory, and only then does the manifest name it. A file is
//! deleted only after the edit that removes it is durable, and no reader holds it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::level_metadata::LevelMetadata;
use super::manifest::Manifest;
use super::mirror::MirroredWriter;
use super::obsolete_files::ObsoleteFiles;
use super::super_version::SuperVersion;
use super::tables::{ChangedTable, Version};
use super::version_edit::VersionEdit;
use crate::engine::blob::BlobFileSet;
use crate::engine::directory::WritableFile;
use crate::engine::format::{
    FileName, FileNumberAllocator, ManifestState, Sequence, TableId, WalId,
};
use crate::engine::memtable::Memtable;
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::table::{FILTER_FOOTER_BYTES, FilteredTable, TableContext};
use crate::error::{Error, Result};

/// Returns the tables whose filters must stay unloaded.
pub type FilterSelector<'a> = &'a dyn Fn(&LevelMetadata) -> HashSet<TableId>;

/// How an edit is made durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitMode {
    Append,
    /// As a snapshot that needs no edit log. Opening and closing use this.
    Snapshot,
}

/// Owns the manifest, the current version and the file numbers, and tells [`ObsoleteFiles`] what
/// each commit removes.
pub struct VersionSet {
    context: Arc<TableContext>,
    /// `None` once the store is closed. It is replaced only under `install_lock`.
    super_version: ArcSwapOption<SuperVersion>,
    file_numbers: FileNumberAllocator,
    /// Held for a whole commit, so commits are serial.
    state: Mutex<CommitState>,
    install_lock: Mutex<()>,
    obsolete_files: ObsoleteFiles,
}

struct CommitState {
    /// Describes the current version.
    manifest: Manifest,
    writer: MirroredWriter,
    /// The tables of the current version.
    tables: HashMap<TableId, Arc<FilteredTable>>,
    /// The message of a failed commit. The disk may or may not have its edit, so none may follow.
    failure: Option<String>,
}

impl VersionSet {
    /// Opens the tables of `manifest`.
    pub fn open(
        context: &Arc<TableContext>,
        manifest: Manifest,
        writer: MirroredWriter,
        memtables: Vec<Arc<Memtable>>,
        select_unloaded: FilterSelector,
    ) -> Result<Self> {
        let (version, changed) = Version::default().create_successor(
            manifest.levels.clone(),
            select_unloaded(&manifest.levels),
            context,
        )?;
        let blobs = Arc::new(BlobFileSet::new(context, &manifest.state, None));
        blobs.check_files()?;
        let super_version = SuperVersion {
            memtables: memtables.into(),
            blobs,
            range_tombstones: RangeTombstoneSet::default()
                .with_tombstones(manifest.state.range_tombstones.to_vec()),
            version: Arc::new(version),
            hasher: context.hasher.clone(),
            followed: None,
        };
        let versions = Self {
            context: context.clone(),
            super_version: Some(Arc::new(super_version)).into(),
            file_numbers: FileNumberAllocator::new(manifest.state.last_file_number),
            state: Mutex::new(CommitState {
                manifest,
                writer,
                tables: HashMap::new(),
                failure: None,
            }),
            install_lock: Mutex::default(),
            obsolete_files: ObsoleteFiles::default(),
        };
        let version = versions.get_version()?;
        versions.track_tables(&mut versions.state.lock().tables, &version, &[], changed);
        Ok(versions)
    }

    /// For the duration of one read. It takes no lock, and writes no shared cache line.
    #[inline]
    pub fn borrow_super_version(&self) -> Guard<Option<Arc<SuperVersion>>> {
        self.super_version.load()
    }

    pub fn get_super_version(&self) -> Result<Arc<SuperVersion>> {
        self.super_version.load_full().ok_or(Error::Closed)
    }

    pub fn get_version(&self) -> Result<Arc<Version>> {
        Ok(self.get_super_version()?.version.clone())
    }

    pub fn get_file_numbers(&self) -> &FileNumberAllocator {
        &self.file_numbers
    }

    /// No commit can happen while the guard is held. The caller must not modify the manifest.
    pub fn lock_manifest(&self) -> MappedMutexGuard<'_, Manifest> {
        MutexGuard::map(self.state.lock(), |state| &mut state.manifest)
    }

    /// Validates `edit`, makes it durable, and installs the resulting version. Returns the size of
    /// the files that it adds.
    pub fn log_and_apply(
        &self,
        edit: &mut VersionEdit,
        mode: CommitMode,
        select_unloaded: FilterSelector,
    ) -> Result<u64> {
        let state = &mut *self.state.lock();
        if let Some(cause) = &state.failure {
            return Err(Error::Stopped { cause: cause.clone() });
        }
        edit.last_file_number = Some(self.file_numbers.get_last_number());
        let manifest = state.apply_edit(edit)?;
        if manifest == state.manifest && !state.writer.has_edit_log() {
            return Ok(0);
        }
        let levels = manifest.levels.clone();
        let (version, changed) = self.get_version()?.create_successor(
            levels,
            select_unloaded(&manifest.levels),
            &self.context,
        )?;
        let added_bytes = load_new_files(&changed)?
            + edit.added_blob_files.iter().map(|file| file.file_bytes).sum::<u64>();

        state.failure = Some("a thread panicked while it was writing the manifest".into());
        let outcome =
            self.write_manifest(&mut state.writer, edit, &manifest, mode, added_bytes > 0);
        state.failure = outcome
            .as_ref()
            .err()
            .filter(|_| state.writer.is_indeterminate())
            .map(Error::to_string);
        outcome?;

        self.track_tables(&mut state.tables, &version, &edit.removed_tables, changed);
        state.manifest = manifest;
        let blobs = self.track_blob_files(edit, &state.manifest.state)?;
        let range_tombstones = match edit.removed_range_tombstones.is_empty() {
            true => self
                .get_super_version()?
                .range_tombstones
                .with_tombstones(mem::take(&mut edit.added_range_tombstones)),
            false => RangeTombstoneSet::default()
                .with_tombstones(state.manifest.state.range_tombstones.to_vec()),
        };
        self.install_version(
            version,
            blobs,
            range_tombstones,
            state.manifest.state.flushed_sequence,
        )?;
        Ok(added_bytes)
    }

    /// The size of the manifest's files, which a new snapshot does not exceed.
    pub fn get_manifest_bytes(&self) -> u64 {
        self.state.lock().writer.size_bytes()
    }

    /// Whether a commit has failed, and the disk may or may not have its edit.
    pub fn has_indeterminate_commit(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    /// Makes obsolete the files that were written for `edit`, whose commit has failed or will not happen.
    pub fn abandon_edit(&self, edit: &VersionEdit) {
        let state = &mut *self.state.lock();
        let listed = BTreeSet::from_iter(state.manifest.list_files());
        let unlisted = edit.list_added_files().filter(|file| !listed.contains(file));
        match state.failure {
            Some(_) => self.obsolete_files.add_orphans(unlisted),
            None => self.obsolete_files.add_unused_files(unlisted),
        }
    }

    /// Makes `files` obsolete at the next [`rewrite_snapshot`](Self::rewrite_snapshot).
    pub fn add_orphan_files(&self, files: &[FileName]) {
        self.obsolete_files.add_orphans(files.iter().copied());
    }

    /// Writes the current manifest again, as a snapshot. It replaces whatever a failed commit or a
    /// crash has left on disk.
    pub fn rewrite_snapshot(&self, durable_sequence: Sequence) -> Result<()> {
        let state = &mut *self.state.lock();
        let recorded_sequence = &mut state.manifest.state.durable_sequence;
        *recorded_sequence = durable_sequence.max(*recorded_sequence);
        state.writer.write_snapshot(&state.manifest)?;
        state.failure = None;
        self.obsolete_files.release_orphans();
        Ok(())
    }

    /// Must precede the first file that `salvage` would misread without a manifest.
    pub fn start_mirror(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        // After a close, the directory may belong to another handle.
        self.get_super_version()?;
        state.writer.start_mirror(&state.manifest)
    }

    fn write_manifest(
        &self,
        writer: &mut MirroredWriter,
        edit: &VersionEdit,
        manifest: &Manifest,
        mode: CommitMode,
        adds_files: bool,
    ) -> Result<()> {
        if adds_files || edit.wal_ids.is_some() {
            self.context.directory.sync()?;
        }
        match mode {
            CommitMode::Append => writer.append_edit(edit, manifest),
            CommitMode::Snapshot => writer.write_snapshot(manifest),
        }
    }

    /// Updates `tables` and the metrics' levels, and lists the files that have become obsolete.
    fn track_tables(
        &self,
        tables: &mut HashMap<TableId, Arc<FilteredTable>>,
        version: &Version,
        removed_ids: &[TableId],
        changed: Vec<ChangedTable>,
    ) {
        let add_obsolete_filter = |table: &FilteredTable| {
            if let Some(id) = *table.filter_file {
                self.obsolete_files.add_file(FileName::Filter(id), &table.filter_file);
            }
        };
        let mut aggregator = self.context.aggregator.lock();
        for changed in changed {
            changed.register_counters(&mut aggregator);
            let ChangedTable { metadata, table, previous, .. } = changed;
            let replaced = previous.filter(|previous| previous.filter_file != table.filter_file);
            replaced.as_deref().into_iter().for_each(add_obsolete_filter);
            tables.insert(metadata.id, table);
        }
        for &id in removed_ids {
            // A trivial move removes a table and adds it again, so only `version` can tell.
            if let Entry::Occupied(entry) = tables.entry(id)
                && version.find_table(&entry.get().table.metadata).is_none()
            {
                let table = entry.remove();
                self.obsolete_files.add_file(FileName::Table(id), &table.table);
                add_obsolete_filter(&table);
            }
        }
    }

    /// Returns the blob files and WALs of `state`, and lists those that have become obsolete.
    fn track_blob_files(
        &self,
        edit: &VersionEdit,
        state: &ManifestState,
    ) -> Result<Arc<BlobFileSet>> {
        let previous = self.get_super_version()?.blobs.clone();
        if edit.wal_ids.is_none()
            && edit.added_blob_files.is_empty()
            && edit.removed_blob_files.is_empty()
        {
            return Ok(previous);
        }
        let blobs = BlobFileSet::new(&self.context, state, Some(&previous));
        for file in previous.list_removed_files(&blobs) {
            self.obsolete_files.add_file(file.file.name, file);
        }
        Ok(Arc::new(blobs))
    }

    /// Readers get the new tables and lose the flushed memtables in one step.
    fn install_version(
        &self,
        version: Version,
        blobs: Arc<BlobFileSet>,
        range_tombstones: RangeTombstoneSet,
        flushed_sequence: Sequence,
    ) -> Result<()> {
        self.update_super_version(|super_version| {
            let unflushed = super_version
                .memtables
                .iter()
                .filter(|memtable| memtable.get_first_sequence() > flushed_sequence);
            super_version.memtables = unflushed.cloned().collect();
            (super_version.version, super_version.blobs) = (Arc::new(version), blobs);
            super_version.range_tombstones = range_tombstones;
        })
    }

    /// Makes `memtable` the active one. The previous one stays until it is flushed, unless it is empty.
    pub fn install_memtable(&self, memtable: &Arc<Memtable>) -> Result<()> {
        self.update_super_version(|super_version| {
            let older = super_version.memtables.iter().filter(|memtable| !memtable.is_empty());
            super_version.memtables = [memtable].into_iter().chain(older).cloned().collect();
        })
    }

    /// For a secondary: installs the state that another process has committed. `manifest` is `None` if
    /// it has not changed.
    pub fn install_followed_state(
        &self,
        manifest: Option<&Manifest>,
        followed: SuperVersion,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(manifest) = manifest {
            state.manifest = manifest.clone();
        }
        self.update_super_version(|super_version| *super_version = followed)
    }

    fn update_super_version(&self, update: impl FnOnce(&mut SuperVersion)) -> Result<()> {
        let guard = self.install_lock.lock();
        let previous = self.get_super_version()?;
        let mut super_version = SuperVersion::clone(&previous);
        update(&mut super_version);
        self.super_version.store(Some(Arc::new(super_version)));
        // Freeing `previous` may unmap a memtable, for which no writer should wait.
        drop(guard);
        Ok(())
    }

    pub fn register_wal_writer(&self, id: WalId, file: &Arc<WritableFile>) {
        self.obsolete_files.register_wal_writer(id, file);
    }

    pub fn has_obsolete_files(&self) -> bool {
        !self.obsolete_files.is_empty()
    }

    /// Deletes the obsolete files that nothing uses any more.
    pub fn delete_obsolete_files(&self) {
        if self.obsolete_files.delete_unused(&self.context.directory) {
            self.context.block_cache.free_unused_segments();
        }
    }

    /// Drops the current version. With `delete_obsolete`, also deletes the files that iterators hold.
    pub fn close(&self, delete_obsolete: bool) {
        let mut state = self.state.lock();
        state.writer.close_log();
        state.tables = HashMap::new();
        let _guard = self.install_lock.lock();
        self.super_version.store(None);
        self.context.release_resources();
        self.context.directory.replace_pinned_files(Arc::default());
        for name in self.obsolete_files.take_all().into_iter().filter(|_| delete_obsolete) {
            self.context.directory.discard(name);
        }
        if delete_obsolete {
            let state = &mut *state;
            state.writer.delete_unneeded_mirror(&state.manifest);
        }
    }
}

impl CommitState {
    /// Returns the manifest that results from `edit`, if that is valid.
    fn apply_edit(&self, edit: &VersionEdit) -> Result<Manifest> {
        let mut manifest = self.manifest.clone();
        let removed = HashSet::<_>::from_iter(&edit.removed_tables);
        let duplicate = edit
            .added_tables
            .iter()
            .find(|table| self.tables.contains_key(&table.id) && !removed.contains(&table.id));
        match duplicate {
            Some(table) => Err(format!("table {} is added twice", table.id)),
            None => manifest.apply_edit(edit),
        }
        .map_err(|reason| Error::Stopped {
            cause: format!("an invalid version edit was refused: {reason}"),
        })?;
        Ok(manifest)
    }
}

/// Loads the indexes and filters that a commit adds, so that no reader has to. Returns the size of
/// their files.
fn load_new_files(changed: &[ChangedTable]) -> Result<u64> {
    let mut added_bytes = 0;
    for ChangedTable { metadata, table, previous, .. } in changed {
        match previous {
            Some(previous) if Arc::ptr_eq(&previous.filter_file, &table.filter_file) => continue,
            Some(_) => {
                added_bytes += metadata.filter.file.map_or(0, |_| {
                    metadata.filter.size_bytes
                        + metadata.filter.get_range_filter_bytes()
                        + FILTER_FOOTER_BYTES
                })
            }
            None => added_bytes += table.table.data().map(|_| table.table.file_bytes())?,
        }
        table.filter();
        table.get_range_filter();
    }
    Ok(added_bytes)
}
