//! Builds the next [`SuperVersion`] of a store that another process writes, and installs it. The
//! tables that have not changed keep their descriptors, indexes, filters and cached blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::engine::blob::BlobFileSet;
use crate::engine::catalog::Catalog;
use crate::engine::components::Engine;
use crate::engine::directory::{Directory, PinnedFiles};
use crate::engine::format::{FileName, ManifestState, Sequence, TableMetadata};
use crate::engine::memtable::Memtable;
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::recovery::{load_remote_metadata, mark_expiring_keyspaces};
use crate::engine::settings::SettingsMap;
use crate::engine::version::{FollowedState, Manifest, SuperVersion, Version};
use crate::error::Result;

/// Moves an engine to the latest state of its source: a directory or a URL.
pub trait Follower: Send {
    fn catch_up(&mut self, engine: &Engine) -> Result<()>;
}

/// A state that readers do not see yet.
pub struct PendingState<'a> {
    engine: &'a Engine,
    current: Arc<SuperVersion>,
    /// `None` if the manifest has not changed.
    manifest: Option<&'a Manifest>,
    /// Holds the files of the state open.
    directory: Directory,
    /// The files of `current` whose names now stand for other contents.
    replaced_files: BTreeSet<FileName>,
}

impl<'a> PendingState<'a> {
    /// A state with the files of the current one.
    pub fn with_current_files(engine: &'a Engine) -> Result<Self> {
        let current = engine.get_super_version()?;
        let directory = current.get_directory().clone();
        Ok(Self { engine, current, manifest: None, directory, replaced_files: BTreeSet::new() })
    }

    /// A state with the files of `manifest`, which are in `directory`. It opens them at once, before
    /// the writer can delete them. `replaced_files` need not list those whose metadata has changed.
    pub fn with_manifest(
        engine: &'a Engine,
        manifest: &'a Manifest,
        directory: &Directory,
        mut replaced_files: BTreeSet<FileName>,
    ) -> Result<Self> {
        let current = engine.get_super_version()?;
        replaced_files.extend(list_replaced_files(&engine.versions.lock_manifest(), manifest));
        let mut reusable = PinnedFiles::clone(&current.get_directory().get_pinned_files());
        replaced_files.iter().for_each(|&name| reusable.remove_file(name));
        let directory = directory.pin_files(manifest.list_files(), &reusable)?;
        Ok(Self { engine, current, manifest: Some(manifest), directory, replaced_files })
    }

    pub fn get_directory(&self) -> &Directory {
        &self.directory
    }

    pub fn get_current_sequence(&self) -> Sequence {
        self.current.get_followed_sequence().unwrap_or_default()
    }

    /// A file of this state that does not exist, unless the current state lacks it too.
    pub fn find_missing_file(&self) -> Option<FileName> {
        let known = BTreeSet::from_iter(
            self.current.get_directory().get_pinned_files().iter_missing_files(),
        );
        self.directory.get_pinned_files().iter_missing_files().find(|name| !known.contains(name))
    }

    /// Shows readers the state at `sequence`. `memtables` are ordered newest first.
    pub fn install(
        self,
        memtables: Vec<Arc<Memtable>>,
        sequence: Sequence,
        has_catalog_writes: bool,
    ) -> Result<()> {
        debug_assert!(sequence >= self.get_current_sequence());
        let engine = self.engine;
        let followed =
            Some(Arc::new(FollowedState { sequence, directory: self.directory.clone() }));
        let mut next = SuperVersion {
            memtables: memtables.into(),
            followed,
            ..SuperVersion::clone(&self.current)
        };
        if let Some(manifest) = self.manifest {
            engine.get_directory().replace_pinned_files(self.directory.get_pinned_files());
            next.version = Arc::new(self.open_tables(manifest)?);
            next.blobs = Arc::new(self.open_blob_files(&manifest.state)?);
            next.range_tombstones = self.update_range_tombstones(&manifest.state);
            load_remote_metadata(&next)?;
            mark_expiring_keyspaces(&engine.context.clock, &manifest.levels, &[]);
            engine.context.clock.advance_to(manifest.state.latest_time);
        }
        if self.manifest.is_none() && !has_catalog_writes {
            return engine.versions.install_followed_state(None, next);
        }
        let mut catalog = Catalog::read(&next.memtables, &next.version, sequence)?;
        let settings = SettingsMap::new(&engine.settings, mem::take(&mut catalog.overrides))?;
        engine.keyspaces.with_lock(|| {
            engine.keyspaces.record_followed_clears(&catalog, sequence);
            engine.versions.install_followed_state(self.manifest, next)?;
            engine.keyspaces.reload(catalog);
            engine.keyspace_settings.store(settings);
            Ok(())
        })
    }

    fn open_tables(&self, Manifest { levels, .. }: &Manifest) -> Result<Version> {
        let Engine { context, filters, .. } = self.engine;
        let unloaded_filters = filters.select_unloaded_filters(levels);
        // A successor finds its open tables by ID, so it must not descend from a replaced one.
        let mut base = self.current.version.clone();
        if !self.replaced_files.is_empty() {
            let mut kept = base.get_levels().clone();
            kept.map_tables(|table| {
                table
                    .list_files()
                    .all(|name| !self.replaced_files.contains(&name))
                    .then(|| table.clone())
            });
            base = Arc::new(base.create_successor(kept, unloaded_filters.clone(), context)?.0);
        }
        let (version, changed_tables) =
            base.create_successor(levels.clone(), unloaded_filters, context)?;
        let mut aggregator = context.aggregator.lock();
        changed_tables.iter().for_each(|changed| changed.register_counters(&mut aggregator));
        Ok(version)
    }

    fn open_blob_files(&self, state: &ManifestState) -> Result<BlobFileSet> {
        let (context, current) = (&self.engine.context, &*self.current.blobs);
        let mut kept = self.engine.versions.lock_manifest().state.clone();
        kept.blob_files.retain(|file| !self.replaced_files.contains(&file.get_name()));
        let blobs = BlobFileSet::new(
            context,
            state,
            Some(&BlobFileSet::new(context, &kept, Some(current))),
        );
        let kept_names = BTreeSet::from_iter(kept.blob_files.iter().map(|file| file.get_name()));
        for file in state.blob_files.iter().filter(|file| !kept_names.contains(&file.get_name())) {
            blobs.find_file(file.origins[0])?.check_size(file)?;
        }
        // An iterator may first read a WAL's blobs after the WAL has been unpinned.
        for id in &state.wal_ids {
            blobs.find_file(id.0)?.file.with(|_| Ok(()))?;
        }
        Ok(blobs)
    }

    fn update_range_tombstones(&self, state: &ManifestState) -> RangeTombstoneSet {
        let installed = self.engine.versions.lock_manifest().state.range_tombstones.clone();
        match state.range_tombstones.strip_prefix(&installed[..]) {
            Some(added) => self.current.range_tombstones.with_tombstones(added.to_vec()),
            None => RangeTombstoneSet::default().with_tombstones(state.range_tombstones.to_vec()),
        }
    }
}

/// The files that both manifests name, with different metadata. A writer never reuses a name, but
/// successive backups and published versions do.
fn list_replaced_files(old: &Manifest, new: &Manifest) -> Vec<FileName> {
    let old_tables = BTreeMap::from_iter(old.levels.iter_tables().map(|table| (table.id, table)));
    let is_replaced = |table: &&Arc<TableMetadata>| {
        old_tables
            .get(&table.id)
            .is_some_and(|old| !Arc::ptr_eq(old, table) && old.properties != table.properties)
    };
    let old_blob_files =
        BTreeMap::from_iter(old.state.blob_files.iter().map(|file| (file.get_name(), file)));
    let blob_files = new
        .state
        .blob_files
        .iter()
        .filter(|file| old_blob_files.get(&file.get_name()).is_some_and(|old| old != file));
    let tables = new.levels.iter_tables().filter(is_replaced);
    tables
        .flat_map(|table| table.list_files())
        .chain(blob_files.map(|file| file.get_name()))
        .collect()
}
