//! Copies the readable data into a new store, in one merge. The new manifest is written last, so an
//! interrupted salvage leaves nothing that opens.

use std::io::ErrorKind;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::catalog_repair::CatalogRepair;
use super::permissions::{apply_permissions, get_copy_permissions, prepare_for_copy};
use super::report::Salvaged;
use super::resolving_cursor::ResolvingCursor;
use super::salvage_source::SalvageSource;
use super::verify::Examination;
use crate::db::Options;
use crate::engine::blob::BlobFileSet;
use crate::engine::cache::BlockCache;
use crate::engine::catalog::is_user_keyspace;
use crate::engine::clock::Clock;
use crate::engine::compaction::fit_levels;
use crate::engine::cursor::Cursor;
use crate::engine::directory::Directory;
use crate::engine::filter_budget::{BudgetMode, BudgetPlanner, FilterPlanner, PlannedOutput};
use crate::engine::format::{
    FileNumberAllocator, KeyRange, ManifestState, Sequence, TableProperties, Timestamp,
};
use crate::engine::memtable::{MemtableWriter, Separation};
use crate::engine::run_writer::{RunOutput, RunSpec, SortedRunWriter};
use crate::engine::settings::SettingsMap;
use crate::engine::table::TableContext;
use crate::engine::version::{
    LevelMetadata, Manifest, RunPosition, read_snapshot, write_new_manifest,
};
use crate::error::{IoContext, Result};
use crate::filter::KeyHasher;
use crate::fs::LockMode;

impl Options {
    /// Copies all readable data of the store at `from` into a new store at `to`, and reports what
    /// could not be read. The original is not changed, and must not be open for writing.
    ///
    /// The new store has what reads would return now. Merge operands are applied, unless their
    /// operator fails, or is a custom one that is not this [`merge_operator`](Self::merge_operator).
    /// Such operands are copied.
    ///
    /// ```
    /// use skipstone::{Db, Options};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let (old, new) = (directory.path().join("old"), directory.path().join("new"));
    /// Db::open(&old)?.insert("apple", "red")?;
    /// std::fs::remove_file(old.join("MANIFEST")).unwrap();
    ///
    /// let salvaged = Options::new().salvage(&old, &new)?;
    /// for (file, damage) in salvaged.original.damage() {
    ///     println!("{}: {}", file.path.display(), damage.reason);
    /// }
    /// assert!(Db::open(&new)?.contains_key("apple")?);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    #[doc(alias = "repair")]
    pub fn salvage(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Salvaged> {
        let (from, to) =
            (Directory::at(&self.fs, from.as_ref())?, Directory::at(&self.fs, to.as_ref())?);
        check_unused(&to)?;
        let (mut examination, _original_lock) = Examination::examine_directory(&from)?;
        // If only the edit log is corrupt, the snapshot still has the settings and the identity.
        let read = |directory| Some(read_snapshot(&directory).ok()??.manifest);
        let find_snapshot = || [from.clone(), from.swap_mirror()].into_iter().find_map(read);
        let original = examination.manifest.take().or_else(find_snapshot).unwrap_or_default();
        let ManifestState { store_id, hash_seed, latest_time, .. } = original.state;
        let mut manifest = Manifest {
            settings: self.engine.overrides.apply_to(&original.settings)?,
            state: ManifestState { store_id, hash_seed, latest_time, ..ManifestState::default() },
            levels: LevelMetadata::default(),
        };
        let hasher = KeyHasher::new(self.engine.assign_identity(&mut manifest.state, &to.path)?);
        let permissions = prepare_for_copy(&to, get_copy_permissions(&from)?)?;
        let _new_lock = to.lock(LockMode::Exclusive)?;
        check_unused(&to)?;

        let clock = Clock::new(self.engine.time_source.clone(), latest_time);
        let no_cache = BlockCache::new(0, None);
        let context = TableContext::with_clock(to.clone(), hasher, no_cache, 1, None, clock);
        context.merge_functions.register(manifest.settings.merge_operator.as_ref());
        let (memtables, tables) =
            (mem::take(&mut examination.memtables), mem::take(&mut examination.tables));
        let source = SalvageSource::new(memtables, tables, &original);
        let catalog = CatalogRepair::read(&source)?;
        let (range_tombstones, now) = (source.range_tombstones.clone(), context.clock.read_time());
        let max_key_count = examination.verification.files.iter().map(|file| file.keys).sum();
        let blobs = &mut examination.blobs;
        let cursor = source
            .open_cursor(&KeyRange::default())?
            .map(|merged| ResolvingCursor::start(merged, blobs, range_tombstones, now))
            .transpose()?;
        let keys = write_store(&context, manifest, catalog, cursor, max_key_count)?;
        apply_permissions(&to, permissions, |_| false)?;
        Ok(Salvaged { keys, original: examination.finish()? })
    }
}

/// Writes the entries of `cursor` as the only run of the store that `manifest` describes, and returns
/// the number of its keys.
fn write_store(
    context: &Arc<TableContext>,
    mut manifest: Manifest,
    catalog: CatalogRepair,
    cursor: Option<impl Cursor>,
    max_key_count: u64,
) -> Result<u64> {
    let Manifest { settings, state, levels } = &mut manifest;
    let (directory, hasher, settings) = (&context.directory, &context.hasher, &*settings);
    let (file_numbers, is_cancelled) = (&FileNumberAllocator::default(), &AtomicBool::new(false));
    let target = Some(RunPosition::oldest(1));
    let keyspace_settings = Arc::new(SettingsMap::new(settings, catalog.get_overrides().clone())?);
    let create_writer = |key_count| {
        // Any key may be the last.
        let properties = TableProperties {
            key_count,
            last_key: vec![u8::MAX; 3].into(),
            ..TableProperties::default()
        };
        let output = PlannedOutput { removed_tables: Vec::new(), target, properties };
        let planner = BudgetPlanner::new(
            settings,
            BudgetMode::Static,
            &LevelMetadata::default(),
            &|_| 0.0,
            output,
            [].iter(),
        );
        let planner = FilterPlanner::Budgeted(Box::new(planner));
        SortedRunWriter {
            directory,
            settings: keyspace_settings.clone(),
            expired_through: Timestamp::default(),
            blobs: Arc::new(BlobFileSet::new(context, &ManifestState::default(), None)),
            hasher,
            file_numbers,
            planner,
            snapshots: Vec::new(),
            is_cancelled,
        }
    };
    let spec = RunSpec {
        is_bottommost: true,
        table_bytes: Some(settings.effective_table_bytes()),
        ..RunSpec::default()
    };
    let RunOutput { tables, blob_files, .. } =
        create_writer(max_key_count).write_run(Vec::from_iter(cursor), &spec)?;
    state.blob_files = blob_files;
    state.required_features.add_compression(settings.compression);
    for compression in catalog.get_overrides().values().filter_map(|set| set.compression) {
        state.required_features.add_compression(compression);
    }
    if tables.iter().any(|table| table.properties.has_expiring) {
        state.latest_time = context.clock.read_time();
    }
    levels.replace_tables(&[], target, &tables);
    fit_levels(levels, settings);

    let (catalog, repairs) = catalog.finish(levels);
    let last_sequence = Sequence(repairs.as_batch().mutation_count as u64);
    let memtable = MemtableWriter::build_memtable(
        &[(repairs.as_batch(), Separation::NONE)],
        Sequence::ZERO,
        hasher,
    )
    .with_io_context("allocate a memtable for", &directory.path)?;
    levels.replace_tables(
        &[],
        None,
        &create_writer(last_sequence.0).write_memtables(&[memtable], last_sequence)?.tables,
    );

    state.last_file_number = file_numbers.get_last_number();
    (state.flushed_sequence, state.durable_sequence) = (last_sequence, last_sequence);
    directory.sync()?;
    write_new_manifest(directory, &manifest)?;
    let is_live = |id| is_user_keyspace(id) && !catalog.is_cleared(id);
    Ok(tables.iter().map(|table| table.properties.count_entries(is_live).value_count).sum())
}

fn check_unused(directory: &Directory) -> Result<()> {
    if directory.list()?.is_none_or(|files| files.is_empty()) {
        return Ok(());
    }
    let cause = std::io::Error::new(ErrorKind::AlreadyExists, "it holds a store's files already");
    Err(cause).with_io_context("salvage into", &directory.path)
}
