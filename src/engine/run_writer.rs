//! Writes merged entries as a sorted run of new tables, with only the entries that some reader can
//! still see. Flushes, compactions and `salvage` all use this.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{iter, mem};

use crate::engine::blob::{BlobFileBuilder, BlobFileSet};
use crate::engine::catalog::Catalog;
use crate::engine::cursor::{Cursor, Direction, MergeCursor, SeekTarget};
use crate::engine::directory::{Directory, UnsyncedFiles};
use crate::engine::filter_budget::FilterPlanner;
use crate::engine::format::{
    BlobFileId, BlobFileMetadata, Entry, Field, FileName, FileNumberAllocator, FilterRecord,
    KeyRange, KeyspaceId, OwnedValue, RangeTombstone, RunOrderHint, Sequence, TableId,
    TableMetadata, TableProperties, Timestamp, Value, should_separate,
};
use crate::engine::memtable::{Memtable, MemtableCursor};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::retention::{RetainedEntries, Retention};
use crate::engine::settings::SettingsMap;
use crate::engine::table::{MAX_TABLE_KEYS, TableBuilder};
use crate::engine::version::{RunMetadata, find_overlap};
use crate::error::{Error, Result};
use crate::filter::KeyHasher;

pub struct SortedRunWriter<'a> {
    pub directory: &'a Directory,
    pub settings: Arc<SettingsMap>,
    pub hasher: &'a Arc<KeyHasher>,
    pub file_numbers: &'a FileNumberAllocator,
    pub planner: FilterPlanner<'a>,
    /// The sequences of the open snapshots, in ascending order.
    pub snapshots: Vec<Sequence>,
    /// Every reader has reached this time.
    pub expired_through: Timestamp,
    /// Holds the blobs that merge operands apply to.
    pub blobs: Arc<BlobFileSet>,
    /// Once this is set, the work stops with [`Error::Closed`].
    pub is_cancelled: &'a AtomicBool,
}

/// The files of a new run.
#[derive(Default)]
pub struct RunOutput {
    pub tables: Vec<Arc<TableMetadata>>,
    /// These hold the large values that the inputs had inline.
    pub blob_files: Vec<Arc<BlobFileMetadata>>,
    /// Those of the flushed memtables, oldest first.
    pub range_tombstones: Vec<Arc<RangeTombstone>>,
}

impl RunOutput {
    /// Joins the outputs of adjacent key ranges. If any has failed, the files of the others are deleted.
    pub fn concatenate(parts: Vec<Result<Self>>, directory: &Directory) -> Result<Self> {
        let (mut joined, mut outcome) = (Self::default(), Ok(()));
        for part in parts {
            outcome = outcome.and(part.map(|part| {
                joined.tables.extend(part.tables);
                joined.blob_files.extend(part.blob_files);
            }));
        }
        outcome.inspect_err(|_| joined.discard_files(directory)).map(|()| joined)
    }

    /// For a run that will not be committed.
    pub fn discard_files(&self, directory: &Directory) {
        let tables = self.tables.iter().map(|table| FileName::Table(table.id));
        tables
            .chain(self.blob_files.iter().map(|file| file.get_name()))
            .for_each(|name| _ = directory.discard(name));
    }
}

/// Which entries a new run gets, and where it lies among the others.
#[derive(Default)]
pub struct RunSpec<'a> {
    pub range: KeyRange,
    /// Later entries are left out. `None` keeps all.
    pub last_sequence: Option<Sequence>,
    /// The keys of the keyspaces that it lists as cleared are left out, and its obsolete entries.
    pub catalog: Option<&'a Catalog>,
    /// All through `flushed_sequence` that may hide an input.
    pub range_tombstones: RangeTombstoneSet,
    pub is_ingest: bool,
    /// No older run overlaps this one, so its tombstones have nothing left to hide.
    pub is_bottommost: bool,
    /// A table is cut at this size. `None` writes one table, unless the keys are too many.
    pub table_bytes: Option<u64>,
    /// In ascending order. A table is also cut before the first key from each of these on.
    pub split_keys: &'a [Vec<u8>],
    /// These three give each table its [`RunOrderHint`].
    pub flushed_sequence: Sequence,
    pub newer_runs: Vec<RunMetadata>,
    pub input_ids: HashSet<TableId>,
    /// Runs after each finished table, so that a long job can give way to urgent work.
    pub after_table: Option<&'a dyn Fn() -> Result<()>>,
}

impl RunSpec<'_> {
    #[inline]
    fn is_dropped(&self, key: &[u8]) -> bool {
        self.catalog.is_some_and(|catalog| {
            catalog.is_cleared(KeyspaceId::split(key).0)
                || self.is_bottommost && catalog.is_obsolete_entry(key)
        })
    }

    fn create_order_hint(&self, table: &TableProperties) -> RunOrderHint {
        let overlapping = self
            .newer_runs
            .iter()
            .flat_map(|run| &run[find_overlap(run, &table.first_key, &table.last_key)]);
        let newer_tables =
            overlapping.map(|table| table.id).filter(|id| !self.input_ids.contains(id)).collect();
        RunOrderHint { flushed_sequence: self.flushed_sequence, newer_tables }
    }
}

impl SortedRunWriter<'_> {
    /// Writes the mutations through `last_sequence` of `memtables`, which are ordered newest first.
    pub fn write_memtables(
        self,
        memtables: &[Arc<Memtable>],
        last_sequence: Sequence,
    ) -> Result<RunOutput> {
        self.write_split_memtables(memtables, last_sequence, &[], None)
    }

    /// Like [`write_memtables`](Self::write_memtables), with [`RunSpec::split_keys`] and [`RunSpec::catalog`].
    pub fn write_split_memtables(
        self,
        memtables: &[Arc<Memtable>],
        last_sequence: Sequence,
        split_keys: &[Vec<u8>],
        catalog: Option<&Catalog>,
    ) -> Result<RunOutput> {
        let target = SeekTarget::edge(Direction::Forward);
        let cursors = memtables
            .iter()
            .flat_map(|memtable| MemtableCursor::open_all(memtable, target))
            .collect();
        let mut spec = RunSpec {
            last_sequence: Some(last_sequence),
            flushed_sequence: last_sequence,
            split_keys,
            catalog,
            ..RunSpec::default()
        };
        for set in memtables.iter().rev().filter_map(|memtable| memtable.range_deletions.get_set())
        {
            spec.range_tombstones.append_set(&set);
        }
        let tombstones = spec
            .range_tombstones
            .iter_tombstones()
            .filter(|tombstone| tombstone.sequence <= last_sequence);
        Ok(RunOutput {
            range_tombstones: tombstones.cloned().collect(),
            ..self.write_run(cursors, &spec)?
        })
    }

    /// Merges `cursors`, which are ordered newest first, and syncs the new tables. The caller syncs
    /// the directory.
    pub fn write_run(mut self, cursors: Vec<impl Cursor>, spec: &RunSpec) -> Result<RunOutput> {
        let Some(merged) = MergeCursor::new(cursors, Direction::Forward) else {
            return Ok(RunOutput::default());
        };
        let mut files = RunFiles {
            spec,
            output: RunOutput::default(),
            created: Vec::new(),
            unsynced: UnsyncedFiles::default(),
            table: None,
            keyspace_number: 0,

            blob_file: None,
        };
        match self.write_files(merged, &mut files) {
            Ok(()) => Ok(files.output),
            Err(error) => {
                // No manifest names these files, and the disk may be full.
                (files.table, files.blob_file, files.unsynced) = Default::default();
                files.created.into_iter().for_each(|name| _ = self.directory.discard(name));
                Err(error)
            }
        }
    }

    fn write_files(&mut self, mut cursor: impl Cursor, files: &mut RunFiles) -> Result<()> {
        let (spec, snapshots, blobs) = (files.spec, self.snapshots.clone(), self.blobs.clone());
        let retention = Retention {
            snapshots: &snapshots,
            last_sequence: spec.last_sequence.unwrap_or(Sequence::LATEST),
            is_bottommost: spec.is_bottommost,
            range_tombstones: &spec.range_tombstones,
            expired_through: self.expired_through,
            blobs: Some(&blobs),
        };
        let (mut retained, mut split_keys) = (RetainedEntries::default(), spec.split_keys);
        while spec.range.ends_after(cursor.key()) {
            if self.is_cancelled.load(Relaxed) {
                return Err(Error::Closed);
            }
            let key = cursor.key();
            while split_keys.first().is_some_and(|split_key| **split_key <= *key) {
                split_keys = &split_keys[1..];
                self.finish_table(files)?;
            }
            if spec.is_dropped(key) {
                // No reader sees any of its entries.
            } else if let Some(newest) =
                retention.retain_newest(key, cursor.newest(), &mut retained)
            {
                self.write_key(key, newest, iter::empty(), files)?;
            } else {
                retention.retain_entries(key, cursor.entries(), &mut retained)?;
                let mut entries = retained.iter();
                entries
                    .next()
                    .map_or(Ok(()), |newest| self.write_key(key, newest, entries, files))?;
            }
            if !cursor.advance()? {
                break;
            }
        }
        self.finish_table(files)?;
        files.finish_blob_file()?;
        files.unsynced.sync()
    }

    #[inline(always)]
    fn write_key<'e>(
        &mut self,
        key: &[u8],
        newest: Entry<'e>,
        older: impl Iterator<Item = Entry<'e>> + Clone,
        files: &mut RunFiles,
    ) -> Result<()> {
        if !self.settings.is_uniform()
            && let number = KeyspaceId::split(key).0.number
            && mem::replace(&mut files.keyspace_number, number) != number
            && files
                .table
                .as_ref()
                .is_some_and(|table| !self.settings.can_share_table(table.get_first_key(), key))
        {
            self.finish_table(files)?;
        }
        let pointer = match newest.value.get_inline_value() {
            Some(value) if value.len() as u64 >= self.settings.get_min_blob_threshold() => {
                self.write_blob(key, newest.value, files)?
            }
            _ => None,
        };
        let newest =
            Entry { value: pointer.as_ref().map_or(newest.value, OwnedValue::as_value), ..newest };
        let table_bytes = files.spec.table_bytes.unwrap_or(u64::MAX);
        let table = match &mut files.table {
            Some(table) => table,
            slot => slot.insert(self.create_table(key, files.spec, &mut files.created)?),
        };
        table.add(key, newest, older)?;
        if table.get_data_bytes() >= table_bytes || table.get_key_count() >= MAX_TABLE_KEYS {
            self.finish_table(files)?;
        }
        Ok(())
    }

    #[cold]
    fn create_table(
        &self,
        key: &[u8],
        spec: &RunSpec,
        created: &mut Vec<FileName>,
    ) -> Result<TableBuilder> {
        let id = TableId(self.file_numbers.allocate_number());
        let oldest_reader = self.snapshots.first().copied().unwrap_or(Sequence::LATEST);
        let settings = self.settings.get_settings_for_key(key);
        let table = TableBuilder::create(self.directory, id, settings, self.hasher)?;
        created.push(FileName::Table(id));
        Ok(table.with_origin(oldest_reader.min(spec.flushed_sequence), spec.is_ingest))
    }

    fn finish_table(&mut self, files: &mut RunFiles) -> Result<()> {
        let Some(mut builder) = files.table.take() else { return Ok(()) };
        builder.record_snapshots(&self.snapshots);
        let (table, file) = builder.finish(|table| {
            let planned = self.planner.plan_filter(table)?;
            let spec = self.settings.find_own_filter(&table.first_key).unwrap_or(planned.spec);
            Ok((FilterRecord { spec, ..planned }, files.spec.create_order_hint(table)))
        })?;
        files.output.tables.push(Arc::new(table));
        files.unsynced.push(file)?;
        files.spec.after_table.map_or(Ok(()), |run_urgent_work| run_urgent_work())
    }

    /// Writes an inline `value` as a blob if its keyspace calls for that, and returns what replaces it.
    #[cold]
    fn write_blob(
        &self,
        key: &[u8],
        value: Value,
        files: &mut RunFiles,
    ) -> Result<Option<OwnedValue>> {
        let (settings, (expiry, content)) =
            (self.settings.get_settings_for_key(key), value.split_expiry());
        if !should_separate(key, content.get_payload(), settings.blob_threshold_bytes) {
            return Ok(None);
        }
        let builder = match &mut files.blob_file {
            Some(builder) => builder,
            slot => {
                let id = BlobFileId(self.file_numbers.allocate_number());
                let builder = BlobFileBuilder::create(self.directory, id)?;
                files.created.push(FileName::Blob(id));
                slot.insert(builder)
            }
        };
        let mut pointer = Vec::new();
        builder.add_value(content.get_payload(), settings.compression)?.encode(&mut pointer);
        if builder.get_data_bytes() >= settings.memtable_bytes {
            files.finish_blob_file()?;
        }
        Ok(Some(OwnedValue::with_expiry(Value::Blob(&pointer), expiry)))
    }
}

/// The files of a run while it is being written.
struct RunFiles<'a> {
    spec: &'a RunSpec<'a>,

    output: RunOutput,
    created: Vec<FileName>,
    unsynced: UnsyncedFiles,
    table: Option<TableBuilder>,
    /// That of the last key, if keyspaces have settings of their own.
    keyspace_number: u64,
    blob_file: Option<BlobFileBuilder>,
}

impl RunFiles<'_> {
    fn finish_blob_file(&mut self) -> Result<()> {
        let Some(builder) = self.blob_file.take() else { return Ok(()) };
        let (metadata, file) = builder.finish()?;
        self.output.blob_files.push(Arc::new(metadata));
        self.unsynced.push(file)
    }
}
