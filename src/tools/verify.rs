//! Examines every file of a store, whether or not the store would open.

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::sync::Arc;

use super::readable_blocks::ReadableBlocks;
use super::report::{FileReport, Verification};
use super::table_order::{TableAge, sort_oldest_first};
use super::verify_blobs::BlobExamination;
use super::verify_manifest::examine_manifests;
use super::verify_table::{TableExamination, examine_table};
use super::verify_wal::{examine_wals, select_unflushed_wals};
use crate::db::{Db, Options};
use crate::engine::directory::{Directory, PinnedFiles};
use crate::engine::format::{FileName, ManifestState};
use crate::engine::memtable::Memtable;
use crate::engine::secondary::retry_races;
use crate::engine::table::TableContext;
use crate::engine::version::{Manifest, load_manifest};
use crate::error::{Error, Result};
use crate::fs::{Lock, LockMode};

/// Blobs are read from several files at once.
const MAX_OPEN_FILE_COUNT: usize = 64;

impl Db {
    /// Reads every file, and checks each checksum, the order of the keys, the levels, that each
    /// filter accepts each key of its table, and each blob that a table points to. Corruption is in
    /// the report, and is not an error.
    ///
    /// [`Options::verify`] does the same for a store that will not open. A secondary verifies the
    /// writer's latest state.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// let report = db.verify()?;
    /// for (file, damage) in report.damage() {
    ///     println!("{}: {}. At risk: {:?}", file.path.display(), damage.reason, damage.keys);
    /// }
    /// assert!(report.is_sound());
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn verify(&self) -> Result<Verification> {
        let engine = &self.engine;
        engine.scheduler.check_open()?;
        if let Some(followed) = &engine.get_super_version()?.followed {
            return Examination::examine_without_lock(&followed.directory.without_pinned_files())?
                .finish();
        }
        // Writers wait while the manifest and the WALs are read. The version then keeps the files.
        let (writer, locked_manifest) =
            (engine.pipeline.lock_writer(), engine.versions.lock_manifest());
        let (mut manifest, _super_version) = (locked_manifest.clone(), engine.get_super_version()?);
        // No power was lost, so every write must be there, synced or not.
        manifest.state.durable_sequence = engine.pipeline.get_written_sequence();
        let mut examination = Examination::examine_manifest(engine.get_directory())?;
        examination.examine_wals(&manifest.state)?;
        drop((writer, locked_manifest));

        examination.examine_listed_files(&manifest)?;
        // A close may have deleted some of the files meanwhile.
        engine.scheduler.check_open().and_then(|()| examination.finish())
    }
}

impl Options {
    /// Does what [`Db::verify`] does, without opening the store. It works beside a live writer, and on
    /// a store that is too corrupt to open. It takes no lock, and changes nothing.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        Examination::examine_without_lock(&Directory::at(&self.fs, path.as_ref())?)?.finish()
    }
}

/// What is corrupt in a store, and what is still readable.
pub struct Examination {
    /// The reports so far, which lack those of `blobs`.
    pub(super) verification: Verification,
    pub(super) blobs: BlobExamination,
    /// `None` if the manifest is corrupt, and there is no valid mirror.
    pub(super) manifest: Option<Manifest>,
    /// What the WALs hold, newest first.
    pub(super) memtables: Vec<Arc<Memtable>>,
    /// Of two tables that hold the same key, the older comes first.
    pub(super) tables: Vec<ReadableBlocks>,
    context: Arc<TableContext>,
}

impl Examination {
    /// Also returns the lock that keeps writers out.
    pub fn examine_directory(directory: &Directory) -> Result<(Self, Lock)> {
        let directory = &bind_store_directory(directory)?;
        let lock = directory.lock(LockMode::Shared)?;
        let mut examination = Self::examine_manifest(directory)?;
        examination.examine_listed_wals()?;
        examination.examine_remaining_files().map(|()| (examination, lock))
    }

    /// Examines the store while a writer may change it. The files of one manifest are opened at once, so
    /// only the manifest and the WALs can change under the examination.
    fn examine_without_lock(directory: &Directory) -> Result<Self> {
        let directory = &bind_store_directory(directory)?;
        let mut examination = retry_races(&directory.path, |is_final| {
            let (manifest, reports) = examine_manifests(directory)?;
            let pinned = match &manifest {
                Some(manifest) => {
                    directory.pin_files(manifest.list_files(), &PinnedFiles::default())?
                }
                None => directory.clone(),
            };
            if let Some(name) =
                pinned.get_pinned_files().iter_missing_files().next().filter(|_| !is_final)
            {
                pinned.open(name)?;
            }
            let mut examination = Self::new(&pinned, manifest, reports);
            examination.examine_listed_wals()?;
            match examination.verification.files.iter().find_map(find_first_fault) {
                Some(error) if !is_final => Err(error),
                _ => Ok(examination),
            }
        })?;
        examination.examine_remaining_files().map(|()| examination)
    }

    fn examine_listed_wals(&mut self) -> Result<()> {
        let state = self.manifest.as_ref().map(|manifest| manifest.state.clone());
        state.map_or(Ok(()), |state| self.examine_wals(&state))
    }

    fn examine_remaining_files(&mut self) -> Result<()> {
        match self.manifest.clone() {
            Some(manifest) => self.examine_listed_files(&manifest),
            None => self.examine_without_manifest(),
        }
    }

    /// Returns the report on every file.
    pub fn finish(mut self) -> Result<Verification> {
        self.blobs.finish(&mut self.verification.files).map(|()| self.verification)
    }

    fn examine_manifest(directory: &Directory) -> Result<Self> {
        examine_manifests(directory).map(|(manifest, files)| Self::new(directory, manifest, files))
    }

    fn new(directory: &Directory, manifest: Option<Manifest>, files: Vec<FileReport>) -> Self {
        let max_open_files = (directory.fs.open_file_budget() / 4).clamp(1, MAX_OPEN_FILE_COUNT);
        let context = TableContext::without_cache(directory, max_open_files);
        Self {
            verification: Verification { files },
            blobs: BlobExamination::new(&context),
            manifest,
            memtables: Vec::new(),
            tables: Vec::new(),
            context,
        }
    }

    fn examine_wals(&mut self, state: &ManifestState) -> Result<()> {
        let reports;
        (reports, self.memtables) = examine_wals(&self.context, state, self.manifest.is_none())?;
        self.verification.files.extend(reports);
        Ok(())
    }

    /// A manifest loads only if the key ranges in each of its runs ascend. So once each table is
    /// found to keep within its range, the levels are valid.
    fn examine_listed_files(&mut self, Manifest { state, levels, .. }: &Manifest) -> Result<()> {
        for file in &state.blob_files {
            self.blobs.add_file(file.get_name(), Some(file))?;
        }
        for table in levels.runs_by_level.iter().flatten().rev().flatten() {
            let mut table = examine_table(&self.context, table.id, Some(table))?;
            self.blobs.examine_entries(mem::take(&mut table.blob_entries))?;
            self.add_table(table);
        }
        Ok(())
    }

    fn add_table(&mut self, table: TableExamination) {
        self.verification.files.extend([table.report].into_iter().chain(table.filter_report));
        self.tables.push(table.readable_blocks);
    }

    /// Assumes that every file in the directory is live, and orders the tables by their hints.
    fn examine_without_manifest(&mut self) -> Result<()> {
        let mut files = self.context.directory.list()?.unwrap_or_default();
        files.sort();
        let (mut wal_ids, mut table_ids) = (Vec::new(), Vec::new());
        for name in files {
            match name {
                FileName::Table(id) => table_ids.push(id),
                FileName::Wal(id) => {
                    wal_ids.push(id);
                    self.blobs.add_file(name, None)?;
                }
                FileName::Blob(_) => self.blobs.add_file(name, None)?,
                _ => {}
            }
        }
        let (mut tables, mut flushed_origins) = (Vec::new(), BTreeSet::new());
        for id in table_ids {
            let mut table = examine_table(&self.context, id, None)?;
            let entries = mem::take(&mut table.blob_entries);
            if table.report.damage.is_empty() {
                flushed_origins.extend(entries.iter().map(|entry| entry.pointer.address.origin));
            }
            self.blobs.examine_entries(entries)?;
            tables.push((id, table));
        }
        let wal_ids = select_unflushed_wals(&self.context.directory, &wal_ids, &flushed_origins);
        let mut state = ManifestState { wal_ids, ..ManifestState::default() };
        // A corrupt table may be a flush that power loss interrupted, whose WAL is still complete.
        let valid_tables = tables.iter().filter(|(_, table)| table.report.damage.is_empty());
        let hints = valid_tables.filter_map(|(_, table)| table.order_hint.as_ref());
        state.flushed_sequence = hints.map(|hint| hint.flushed_sequence).max().unwrap_or_default();
        self.examine_wals(&state)?;

        let ages = tables.iter().map(|(id, table)| {
            let (first_key, last_key) = table
                .readable_blocks
                .keys
                .as_ref()
                .map_or((&[][..], &[][..]), |(first, last)| (first, last));
            TableAge {
                id: *id,
                hint: table.order_hint.as_ref(),
                is_ingested: table.is_ingested,
                first_key,
                last_key,
            }
        });
        let order = sort_oldest_first(&Vec::from_iter(ages));
        let mut tables = Vec::from_iter(tables.into_iter().map(|(_, table)| Some(table)));
        order
            .into_iter()
            .filter_map(|index| tables[index].take())
            .for_each(|table| self.add_table(table));
        Ok(())
    }
}

/// Fails before any lock is taken if `directory` holds no store, so that it gets no lock file.
fn bind_store_directory(directory: &Directory) -> Result<Directory> {
    match load_manifest(directory, directory.list()?.as_deref()) {
        Err(error @ Error::NotAStore { .. }) => Err(error),
        _ => directory.bind(),
    }
}

/// The first corruption or unreadable tail in `report`. A concurrent write can look like either.
fn find_first_fault(report: &FileReport) -> Option<Error> {
    let tail_offset = report.unreadable_tail.as_ref().map(|tail| tail.start);
    let offset = report.damage.first().map(|damage| damage.offset).or(tail_offset)?;
    Some(Error::corrupt(&report.path, offset, "the file is invalid, or is being written"))
}
