//! The store at one moment, and the manifest that is published for it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::blobs::BlobLocator;
use super::file::decode_properties;
use super::reducer::EntryReducer;
use super::table::SourceTable;
use crate::db::Db;
use crate::engine::catalog::Catalog;
use crate::engine::checkpoint::{CheckpointFiles, prepare_checkpoint_tables};
use crate::engine::directory::Directory;
use crate::engine::format::{
    BlobFileMetadata, FileName, FilterRecord, KeyspaceId, RangeFilterRecord, Sequence, StoreId,
    TableId, TableMetadata, Timestamp,
};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::settings::{Settings, SettingsMap};
use crate::engine::table::TableContext;
use crate::engine::version::Manifest;
use crate::error::Result;
use crate::remote::permissions::Permissions;
use crate::tools::get_copy_permissions;

const MAX_OPEN_TABLES: usize = 64;

/// Returns `None` for a read-only store of format 1. The ID never changes while the store is open.
pub fn get_store_id(db: &Db) -> Result<Option<StoreId>> {
    db.engine.scheduler.check_open()?;
    Ok(db.engine.versions.lock_manifest().state.store_id)
}

/// The permissions of the store's directory and files. A store without a directory is private.
pub fn read_permissions(db: &Db) -> Result<Permissions> {
    get_copy_permissions(db.engine.get_directory()).map(Permissions::from)
}

/// Replaces an error with `Error::Closed` if the store was closed, which may have deleted its files.
pub fn prefer_closed_error<T>(db: &Db, result: Result<T>) -> Result<T> {
    db.engine.scheduler.prefer_closed_error(result)
}

/// The store at one moment. The contents of its memtables are the newest run.
pub struct Checkpoint {
    /// The sorted runs, newest first.
    pub runs: Vec<Vec<SourceTable>>,
    pub blobs: BlobLocator,
    pub settings: Settings,
    pub range_tombstones: RangeTombstoneSet,
    pub(super) keyspace_settings: Arc<SettingsMap>,
    /// The tables in which a range tombstone may hide an entry.
    range_deleted_tables: HashSet<TableId>,
    catalog: Catalog,
    /// Holds the manifest, and keeps compactions from deleting the tables and the blobs.
    files: CheckpointFiles,
}

/// What stands for a local table in the published manifest.
pub enum Replacement {
    /// No entry of the table is required.
    Omitted,
    /// A purged table that ends with `tail`, and whose filter blocks in use have these sizes.
    Purged { tail: Vec<u8>, filter_bytes: u64, range_filter_bytes: u64 },
}

/// What the published manifest must hold, so that no read returns a dead entry of a reused object.
#[derive(Default)]
pub struct ManifestRequirements {
    /// The sequences of the range tombstones that hide such an entry.
    pub range_tombstones: BTreeSet<Sequence>,
    /// The latest time at which such an entry expired. A reader's clock starts there.
    pub expired_through: Timestamp,
}

impl ManifestRequirements {
    pub fn add_requirements(&mut self, other: Self) {
        self.range_tombstones.extend(other.range_tombstones);
        self.expired_through = self.expired_through.max(other.expired_through);
    }
}

impl Checkpoint {
    pub fn create(db: &Db) -> Result<Self> {
        let memory = Directory::in_memory();
        memory.create_all()?;
        let engine = &db.engine;
        let files = prepare_checkpoint_tables(engine, &memory, 0)?;
        // Separate contexts leave the store's cache and metrics alone, and hold no index for long.
        let [store_context, memory_context] =
            [files.get_source_directory().clone(), memory].map(|directory| {
                TableContext::new(
                    directory,
                    engine.context.hasher.clone(),
                    0,
                    MAX_OPEN_TABLES,
                    None,
                )
            });
        let get_context = |name| match files.shared_files.contains(&name) {
            true => store_context.clone(),
            false => memory_context.clone(),
        };
        let describe_table = |metadata: &Arc<TableMetadata>| SourceTable {
            metadata: metadata.clone(),
            context: get_context(FileName::Table(metadata.id)),
        };
        let mut blobs = BlobLocator::new(store_context.directory.get_path(FileName::Manifest));
        for file in &files.manifest.state.blob_files {
            blobs.add_file(&get_context(file.get_name()), file.get_name(), &file.origins);
        }
        for &id in &files.wal_ids {
            blobs.add_file(&store_context, FileName::Wal(id), &[id.0]);
        }
        let Manifest { state, levels, .. } = &files.manifest;
        let runs = levels.iter_runs().map(|(_, run)| run.iter().map(describe_table).collect());
        let tombstones = &state.range_tombstones;
        let hidden_tables =
            tombstones.iter().flat_map(|tombstone| levels.iter_hidden_tables(tombstone));
        Ok(Self {
            catalog: files.read_catalog()?,
            runs: runs.collect(),
            range_tombstones: RangeTombstoneSet::default().with_tombstones(tombstones.to_vec()),
            range_deleted_tables: hidden_tables.map(|table| table.id).collect(),
            keyspace_settings: engine.keyspace_settings.load_full(),
            blobs,
            settings: engine.settings.clone(),
            files,
        })
    }

    pub fn get_store_id(&self) -> Option<StoreId> {
        self.files.manifest.state.store_id
    }

    pub fn get_last_file_number(&self) -> u64 {
        self.files.manifest.state.last_file_number
    }

    /// Whether `origin` is the WAL of a memtable, and so may gain blobs.
    pub fn is_unflushed(&self, origin: u64) -> bool {
        self.files.wal_ids.iter().any(|id| id.0 == origin)
    }

    /// Whether `key` belongs to a keyspace that has since been cleared or removed.
    pub fn is_cleared(&self, key: &[u8]) -> bool {
        self.catalog.is_cleared(KeyspaceId::split(key).0)
    }

    /// The store's time. The values that expire at or before it are dead.
    pub fn get_time(&self) -> Timestamp {
        self.files.manifest.state.latest_time
    }

    /// Whether reusing an object for `table` can add to the [`ManifestRequirements`].
    pub fn may_have_requirements(&self, table: &SourceTable) -> bool {
        table.metadata.properties.has_expiring
            || self.range_deleted_tables.contains(&table.metadata.id)
    }

    /// The reducer gives the entries that are live now.
    pub fn create_reducer(&self) -> EntryReducer<'_> {
        EntryReducer::new(&self.range_tombstones, Sequence::LATEST, self.get_time())
    }

    /// The reducer gives the entries of a purged copy of `table` that was built at `copy_time`. It
    /// ignores the range tombstones that are newer than the table, since they hide the copy's
    /// entries too.
    pub fn create_copy_reducer(
        &self,
        table: &SourceTable,
        copy_time: Timestamp,
    ) -> EntryReducer<'_> {
        let expired_through = copy_time.min(self.get_time());
        EntryReducer::new(&self.range_tombstones, table.get_max_sequence(), expired_through)
    }

    /// Encodes the manifest, with `replacements` applied to the tables that they name, and with
    /// `blob_files` instead of the store's own. Of the range tombstones and the store's time it has
    /// only `requirements`, so it reveals no other bound, and does not change with the clock.
    pub fn encode_manifest(
        &self,
        replacements: &BTreeMap<FileName, Replacement>,
        blob_files: Vec<Arc<BlobFileMetadata>>,
        requirements: &ManifestRequirements,
    ) -> Vec<u8> {
        let mut manifest = self.files.manifest.clone();
        let state = &mut manifest.state;
        (state.blob_files, state.latest_time) = (blob_files, requirements.expired_through);
        Arc::make_mut(&mut state.range_tombstones)
            .retain(|tombstone| requirements.range_tombstones.contains(&tombstone.sequence));
        manifest.levels.map_tables(|table| match replacements.get(&FileName::Table(table.id)) {
            None => Some(table.clone()),
            Some(Replacement::Omitted) => None,
            Some(Replacement::Purged { tail, filter_bytes, range_filter_bytes }) => {
                Some(Arc::new(TableMetadata {
                    id: table.id,
                    properties: decode_properties(tail).expect("the planner decoded `tail`"),
                    filter: FilterRecord {
                        size_bytes: *filter_bytes,
                        range: table.filter.range.filter(|_| *range_filter_bytes > 0).map(
                            |range| RangeFilterRecord { size_bytes: *range_filter_bytes, ..range },
                        ),
                        ..table.filter
                    },
                }))
            }
        });
        for table in manifest.levels.iter_tables() {
            let settings = self.keyspace_settings.get_settings_for_key(&table.properties.first_key);
            state.required_features.add_compression(settings.compression);
        }
        debug_assert_eq!(manifest.validate(), Ok(()));
        manifest.encode_snapshot(None)
    }
}
