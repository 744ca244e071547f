//! The handle that users hold. Its reads and writes are in `reads` and `writes`.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::access::Access;
use super::options::Options;
use super::snapshot::Snapshot;
use super::transaction::Transaction;
use crate::engine::compaction::{
    BlobFileUsage, CompactionJob, WriteLoad, measure_blob_files, pick_cleared_tables,
    run_compaction,
};
use crate::engine::components::Engine;
use crate::engine::filter_budget::BudgetMode;
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::maintenance::{run_due_steps, run_next_step};
use crate::engine::memtable_rotation::{flush_active_memtable, rotate_to_reclaim_space};
use crate::engine::metrics::{Metrics, TableMetrics};
use crate::engine::reclaim::{collect_all_blobs, fill_space_metrics};
use crate::engine::refilter::rebuild_all_filters;
use crate::engine::resume::resume;
use crate::engine::secondary::Follower;
use crate::engine::settings::{Background, Settings};
use crate::engine::shutdown::ShutdownGuard;
use crate::engine::step::Step;
use crate::engine::table::TableContext;
use crate::engine::version::SuperVersion;
use crate::engine::workers::spawn_workers;
use crate::error::Result;
use crate::fs::{FileSystem, Lock, Traffic};

/// An open store. Clones share it, and any number of threads may use it at once. Its own reads
/// and writes go to the default [keyspace](Self::keyspace).
///
/// Dropping the last clone and the last [`Keyspace`](crate::Keyspace) closes the store, as [`close`](Self::close) does.
#[derive(Clone)]
pub struct Db {
    pub(crate) engine: Arc<Engine>,
    pub(crate) copy_target: CopyTarget,
    shutdown: Arc<ShutdownGuard>,
    /// Set in a secondary, and in a reader of a URL. `shutdown` owns it until the close.
    pub(super) follower: Option<Weak<Mutex<dyn Follower>>>,
}

/// The file system on which backups and checkpoints are created.
#[derive(Clone)]
pub struct CopyTarget {
    pub fs: Arc<dyn FileSystem>,
    /// Whether the store is on `fs` too, and not in memory or at a URL.
    pub can_link: bool,
}

impl Db {
    /// Opens the store in the directory at `path`, or creates it, with the default [`Options`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    pub(super) fn start(
        engine: Arc<Engine>,
        directory_lock: Lock,
        copy_target: CopyTarget,
    ) -> Result<Self> {
        let shutdown = Arc::new(ShutdownGuard::new(&engine, directory_lock));
        if engine.background == Background::Threads && !engine.scheduler.is_read_only() {
            spawn_workers(&engine)?;
        }
        Ok(Self { engine, copy_target, shutdown, follower: None })
    }

    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access(KeyspaceReader {
            engine: &self.engine,
            keyspace: self.engine.keyspaces.get_default(),
            snapshot: None,
            pinned_super_version: None,
        })
    }

    /// A point-in-time view of the store, for reads that must be consistent with each other.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::take(&self.engine, self.engine.keyspaces.get_default())
    }

    /// Starts a transaction, for writes that depend on what it reads.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.snapshot())
    }

    /// Estimates the number of keys, without a scan: the values, minus the tombstones and the part
    /// of each table that is in a removed range. Expired values count until they are compacted.
    ///
    /// Until they are compacted, overwrites raise the estimate. Each tombstone that shadows nothing
    /// in an older run, such as that of an absent or a short-lived key, lowers it.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("apple", "red")?;
    /// db.flush()?;
    /// db.insert("apple", "green")?;
    /// assert_eq!(db.approximate_len()?, 2);
    /// db.compact()?;
    /// assert_eq!(db.approximate_len()?, 1);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn approximate_len(&self) -> Result<u64> {
        self.access().estimate_key_count()
    }

    /// Makes every write so far survive power loss. Only
    /// [`Durability::Buffered`](crate::Durability::Buffered) needs this.
    pub fn sync(&self) -> Result<()> {
        self.engine.scheduler.check_open()?;
        self.engine
            .pipeline
            .sync_through(self.engine.pipeline.get_written_sequence(), &self.engine.scheduler)
    }

    /// Takes writes again after [`Error::Stopped`](crate::Error::Stopped), once the cause is gone.
    /// If it is not, this fails and can be called again. On a store that has no error it does nothing.
    ///
    /// It rewrites whatever a failed write or sync covered, so no acknowledged write is lost. A write
    /// that returned an error is then whole or absent. After a panic only a reopen helps.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    /// use skipstone::fs::{FaultyFs, MemoryFs};
    ///
    /// static IS_FAILING: AtomicBool = AtomicBool::new(false);
    /// let disk = FaultyFs::new(MemoryFs::new(), |_, _| match IS_FAILING.load(Relaxed) {
    ///     true => Err(std::io::Error::other("the disk failed")),
    ///     false => Ok(()),
    /// });
    /// let db = skipstone::Options::new().file_system(disk).open("fruit")?;
    /// IS_FAILING.store(true, Relaxed);
    /// assert!(db.insert("apple", "red").is_err());
    /// IS_FAILING.store(false, Relaxed);
    /// db.resume()?;
    /// db.insert("apple", "red")?;
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn resume(&self) -> Result<()> {
        resume(&self.engine)
    }

    /// To make writes durable, call [`sync`](Self::sync) instead. This turns the memtable into a
    /// table now, without waiting for it to fill.
    pub fn flush(&self) -> Result<()> {
        flush_active_memtable(&self.engine)
    }

    /// Merges everything into one run, and so rebuilds every filter to the current settings. It also
    /// frees all garbage in blob files.
    pub fn compact(&self) -> Result<()> {
        flush_active_memtable(&self.engine)?;
        run_compaction(&self.engine, pick_cleared_tables, BudgetMode::Static)?;
        run_compaction(
            &self.engine,
            |levels, _| CompactionJob::merge_all(levels),
            BudgetMode::Static,
        )?;
        collect_all_blobs(&self.engine)
    }

    /// Rebuilds the filters that don't match the current settings or are corrupt. It reads the keys
    /// of each such table, and writes only a new filter.
    ///
    /// Reads, writes and compactions continue meanwhile. If it is interrupted, call it again.
    ///
    /// ```
    /// use skipstone::{Allocation, Db, FilterKind, Options};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let db = Options::new().durability(skipstone::Durability::Buffered).open(&directory)?;
    /// # (0..1000).try_for_each(|number| db.insert(number.to_string(), ""))?;
    /// # db.flush().and_then(|()| db.close())?;
    /// let db = Options::new().filter(FilterKind::Ribbon).allocation(Allocation::Monkey).open(&directory)?;
    /// let before = db.metrics().predicted_waste;
    /// db.refilter()?;
    /// assert!(db.metrics().predicted_waste < before);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn refilter(&self) -> Result<()> {
        rebuild_all_filters(&self.engine, |_, _| {})
    }

    /// Like [`refilter`](Self::refilter), and periodically calls `progress` with the number of
    /// finished tables and the total.
    pub fn refilter_with_progress(&self, progress: impl FnMut(usize, usize)) -> Result<()> {
        rebuild_all_filters(&self.engine, progress)
    }

    /// Returns when no flush, compaction, blob collection or refilter is due. A flush is also due if
    /// the memtable clears a keyspace, or deletes or overwrites enough to free much of the disk space.
    pub fn settle(&self) -> Result<()> {
        run_due_steps(&self.engine, WriteLoad::Idle)?;
        rotate_to_reclaim_space(&self.engine, WriteLoad::Idle)?;
        run_due_steps(&self.engine, WriteLoad::Idle)
    }

    /// Does one step of the background work that is due, and describes it. `None` if nothing is due.
    ///
    /// ```
    /// use skipstone::{Background, Options};
    ///
    /// let db = Options::new().background(Background::Manual).level0_tables(2).open_in_memory()?;
    /// for colour in ["green", "red"] {
    ///     db.insert("apple", colour)?;
    ///     db.flush()?;
    /// }
    /// let step = db.step()?.unwrap();
    /// assert_eq!(step.to_string(), "compacted L0 into L1: [5, 3] became [7]");
    /// assert_eq!(db.step()?, None);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn step(&self) -> Result<Option<Step>> {
        run_next_step(&self.engine, WriteLoad::Idle)
    }

    /// The counts since the store was opened or they were reset, and its sizes now.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("apple", "red")?;
    /// db.insert("pear", "green")?;
    /// db.flush()?;
    /// assert_eq!(db.get("mango")?, None);
    /// assert_eq!((db.metrics().reads_avoided, db.metrics().block_reads), (1, 0));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        if self.engine.scheduler.is_forked() {
            return Metrics::default();
        }
        let tables = self.describe_tables(false);
        let TableContext { aggregator, counters, block_cache, .. } = &*self.engine.context;
        let mut metrics = aggregator.lock().build_metrics(counters, self.get_traffic(), &tables);
        metrics.cache_bytes = block_cache.memory_bytes() as u64;
        if let Ok(super_version @ SuperVersion { memtables, version, blobs, .. }) =
            self.engine.get_super_version().as_deref()
        {
            let blob_files = measure_blob_files(version.get_levels(), blobs.get_metadata());
            metrics.memtable_bytes = memtables.iter().map(|memtable| memtable.memory_bytes()).sum();
            metrics.blob_files = blob_files.len() as u64;
            metrics.blob_bytes = blob_files.iter().map(|usage| usage.file.file_bytes).sum();
            metrics.blob_garbage_bytes =
                blob_files.iter().map(BlobFileUsage::get_garbage_bytes).sum();
            metrics.file_bytes += metrics.blob_bytes;
            metrics.index_bytes += blobs.memory_bytes() as u64;
            metrics.metadata_bytes = match block_cache.get_budget() {
                Some(budget) => budget.get_reserved_bytes(),
                None => version.iter_tables().map(|(_, table)| table.memory_bytes()).sum(),
            } as u64;
            fill_space_metrics(&self.engine, super_version, &mut metrics);
        }
        metrics.keyspaces = self.describe_keyspaces().unwrap_or_default();
        metrics
    }

    /// Resets every counter to zero, including the tables' counters.
    pub fn reset_metrics(&self) {
        if !self.engine.scheduler.is_forked() {
            self.engine
                .context
                .aggregator
                .lock()
                .reset(&self.engine.context.counters, self.get_traffic());
        }
    }

    fn get_traffic(&self) -> Traffic {
        self.engine.get_directory().fs.traffic().unwrap_or_default()
    }

    /// Each table with its counts: the newest run first, and in key order within a run.
    /// It loads every filter and index.
    pub fn tables(&self) -> Vec<TableMetrics> {
        let mut tables = self.describe_tables(true);
        if !tables.is_empty() {
            self.engine.context.aggregator.lock().fill_table_counts(&mut tables);
        }
        tables
    }

    fn describe_tables(&self, loads_tables: bool) -> Vec<TableMetrics> {
        self.engine
            .get_super_version()
            .map(|super_version| super_version.version.describe_tables(loads_tables))
            .unwrap_or_default()
    }

    /// The absolute path of the store's directory. For a store in memory or at a URL, it names no directory on disk.
    pub fn path(&self) -> &Path {
        &self.engine.get_directory().path
    }

    /// The stored settings that are in effect.
    pub fn settings(&self) -> Settings {
        self.engine.settings.clone()
    }

    /// Syncs, stops the background threads and releases the directory's lock. Clones, keyspaces,
    /// snapshots, transactions and iterators then return [`Error::Closed`](crate::Error::Closed).
    pub fn close(self) -> Result<()> {
        self.shutdown.close()
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db").field("path", &self.path()).finish_non_exhaustive()
    }
}
