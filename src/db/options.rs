//! The options that users set before they open a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::handle::{CopyTarget, Db};
use crate::engine::cache::Cache;
use crate::engine::clock::TimeSource;
use crate::engine::directory::Directory;
use crate::engine::format::Compression;
use crate::engine::recovery::open_engine;
use crate::engine::settings::{
    Allocation, Background, Compaction, CompactionPicker, Durability, MergeOperator, OpenOptions,
    Settings,
};
use crate::error::Result;
use crate::filter::{FilterKind, PrefixRule};
use crate::fs::{FileSystem, RealFs};

/// Opens a store with other settings than the defaults.
///
/// The store persists the options from [`bits_per_key`](Self::bits_per_key) to
/// [`ttl`](Self::ttl). An option that is set here replaces the stored value, for
/// tables written from then on. An unset option keeps its stored value.
/// [`Db::refilter`](crate::Db::refilter) brings the filters of older tables up to date.
///
/// ```
/// use skipstone::{Durability, Options};
///
/// # let directory = tempfile::tempdir().unwrap();
/// let db = Options::new().bits_per_key(7.5).durability(Durability::Buffered).open(&directory)?;
/// db.close()?;
/// assert_eq!(Options::new().open(&directory)?.settings().bits_per_key, 7.5);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) engine: OpenOptions,
    pub(crate) fs: Arc<dyn FileSystem>,
}

impl Default for Options {
    fn default() -> Self {
        Self { engine: OpenOptions::default(), fs: Arc::new(RealFs) }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Filter bits for each key, from 0 (no filter) to 64, fractions too. The default is 10. An
    /// [`allocation`](Self::allocation) may divide them unevenly.
    pub fn bits_per_key(mut self, bits: f64) -> Self {
        self.engine.overrides.bits_per_key = Some(bits);
        self
    }

    /// The kind of filter. The default is [`FilterKind::Bloom`].
    pub fn filter(mut self, kind: FilterKind) -> Self {
        self.engine.overrides.filter = Some(kind);
        self
    }

    /// How many bits each key sets in a `Bloom` or `Classic` filter, from 1 to 32. The default,
    /// which `None` restores, is the number that gives the lowest rate.
    pub fn hashes(mut self, count: impl Into<Option<u32>>) -> Self {
        self.engine.overrides.hashes = Some(count.into());
        self
    }

    /// Which tables get the filter bits. The default is [`Allocation::Uniform`].
    pub fn allocation(mut self, allocation: Allocation) -> Self {
        self.engine.overrides.allocation = Some(allocation);
        self
    }

    /// Also puts each key's prefix into the filters, so that [`prefix`](crate::Db::prefix) can skip
    /// tables. The default, which `None` restores, is not to.
    ///
    /// ```
    /// use skipstone::{Options, PrefixRule};
    ///
    /// let db = Options::new().prefix_filter(PrefixRule::UpTo(b'/')).open_in_memory()?;
    /// db.insert("ann/email", "ann@example.org")?;
    /// db.insert("cy/email", "cy@example.org")?;
    /// db.flush()?;
    /// assert_eq!(db.prefix("bob/").try_count()?, 0);
    /// assert_eq!(db.metrics().prefix_tables_skipped, 1);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn prefix_filter(mut self, rule: impl Into<Option<PrefixRule>>) -> Self {
        self.engine.overrides.prefix_filter = Some(rule.into());
        self
    }

    /// The bits per key of each new table's range filter, from 0 to 64. The default is 0: none.
    /// With one, [`range`](crate::Db::range) and [`prefix`](crate::Db::prefix) skip most tables that
    /// have no key within their bounds. [`refilter`](crate::Db::refilter) adds it to existing tables.
    ///
    /// ```
    /// let db = skipstone::Options::new().range_filter_bits_per_key(16.0).open_in_memory()?;
    /// db.ingest((0..1000_u64).map(|index| ((index * 1000).to_be_bytes(), "value")))?;
    /// assert_eq!(db.range(5100_u64.to_be_bytes()..5900_u64.to_be_bytes()).try_count()?, 0);
    /// assert_eq!((db.metrics().range_reads_avoided, db.metrics().scan_block_reads), (1, 0));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn range_filter_bits_per_key(mut self, bits: f64) -> Self {
        self.engine.overrides.range_filter_bits_per_key = Some(bits);
        self
    }

    /// A hard limit on the memory of loaded filters. New filters are planned to fit it, and those
    /// that don't fit stay unloaded. The default, which `None` restores, is no limit.
    pub fn filter_memory_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.engine.overrides.filter_memory_bytes = Some(bytes.into());
        self
    }

    /// The memory of one memtable, its index included, from 1 KiB to 4 GiB. A store has two at
    /// most: one that takes writes and one that is being flushed. Blobs take no memory, but count
    /// toward the size at which a memtable is flushed. The default is 64 MiB.
    #[doc(alias = "write_buffer_size")]
    pub fn memtable_bytes(mut self, bytes: u64) -> Self {
        self.engine.overrides.memtable_bytes = Some(bytes);
        self
    }

    /// The data bytes at which compaction starts a new table, from 1 KiB to 64 GiB. The default,
    /// which `None` restores, is the memtable's size.
    pub fn table_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.engine.overrides.table_bytes = Some(bytes.into());
        self
    }

    /// The size of a data block, from 64 bytes to 16 MiB. The default is 4 KiB.
    pub fn block_bytes(mut self, bytes: u64) -> Self {
        self.engine.overrides.block_bytes = Some(bytes);
        self
    }

    /// The ratio between the target sizes of adjacent levels, from 2 to 1,000. Targets are derived
    /// from the last level's actual size. With the other policies it is the number of sorted
    /// runs that fill a level. The default is 10.
    pub fn size_ratio(mut self, ratio: u32) -> Self {
        self.engine.overrides.size_ratio = Some(ratio);
        self
    }

    /// How many flushed tables trigger a compaction, from 1 to 1,000. The default is 4.
    pub fn level0_tables(mut self, tables: u32) -> Self {
        self.engine.overrides.level0_tables = Some(tables);
        self
    }

    /// How runs are merged. The default is [`Compaction::Leveled`].
    pub fn compaction(mut self, compaction: Compaction) -> Self {
        self.engine.overrides.compaction = Some(compaction);
        self
    }

    /// Which table of a full level [`Compaction::Leveled`] merges into the next. The default is
    /// [`CompactionPicker::LeastOverlap`].
    #[doc(alias = "compaction_pri")]
    pub fn compaction_picker(mut self, picker: CompactionPicker) -> Self {
        self.engine.overrides.compaction_picker = Some(picker);
        self
    }

    /// How data blocks and blobs are stored. The default is [`Compression::None`].
    pub fn compression(mut self, compression: Compression) -> Self {
        self.engine.overrides.compression = Some(compression);
        self
    }

    /// The length from which a value is stored apart from its key, as a blob. Such a value is
    /// written once, and costs one more read. The least is 32, the default is 2 KiB, and `u64::MAX`
    /// keeps every value in the tables.
    ///
    /// ```
    /// # let db = skipstone::Options::new().blob_threshold_bytes(1000).open_in_memory()?;
    /// db.insert("photo", [7; 50_000])?;
    /// assert!(db.contains_key("photo")?);
    /// assert_eq!(db.metrics().blob_reads, 0);
    /// assert_eq!(db.get("photo")?.unwrap().len(), 50_000);
    /// assert_eq!(db.metrics().blob_reads, 1);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    #[doc(alias = "min_blob_size")]
    pub fn blob_threshold_bytes(mut self, bytes: u64) -> Self {
        self.engine.overrides.blob_threshold_bytes = Some(bytes);
        self
    }

    /// What [`merge`](crate::Db::merge) does. The default, which `None` restores, is to refuse it.
    /// Operands that are already stored keep their operator.
    pub fn merge_operator(mut self, operator: impl Into<Option<MergeOperator>>) -> Self {
        self.engine.overrides.merge_operator = Some(operator.into());
        self
    }

    /// The time to live of each value that is written without one. The default, which `None`
    /// restores, is for such values never to expire.
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.engine.overrides.ttl = Some(ttl.into());
        self
    }

    /// The time by which values expire, such as a test's. The default is `SystemTime::now`. If it
    /// goes back, the store keeps to the latest time that it has seen.
    pub fn clock(
        mut self,
        now: impl Fn() -> std::time::SystemTime + Send + Sync + 'static,
    ) -> Self {
        self.engine.time_source = TimeSource(Arc::new(now));
        self
    }

    /// The memory of the store's own cache of data blocks, hot records and blobs. 0 is no cache. The
    /// default is 64 MiB, or with [`memory_bytes`](Self::memory_bytes) all that the metadata leaves.
    /// It replaces an earlier [`cache`](Self::cache).
    pub fn cache_bytes(mut self, cache_bytes: u64) -> Self {
        (self.engine.cache_bytes, self.engine.shared_cache) = (Some(cache_bytes), None);
        self
    }

    /// A cache to share with other stores, in place of one of [`cache_bytes`](Self::cache_bytes).
    pub fn cache(mut self, cache: &Cache) -> Self {
        self.engine.shared_cache = Some(cache.clone());
        self
    }

    /// One budget for the cache, the indexes and the filters. Memtables are apart from it, and so is a
    /// shared [`cache`](Self::cache). The default, which `None` restores, is no limit.
    ///
    /// The cache gets what the indexes and filters leave. If they don't fit, they are evicted by table,
    /// filters first, and gets read more. With a budget, a table is first read when a read needs it.
    ///
    /// ```
    /// let db = skipstone::Options::new().memory_bytes(100_000).open_in_memory()?;
    /// db.ingest((0..100_000_u32).map(|number| (number.to_be_bytes(), "value")))?;
    /// assert_eq!(db.iter().try_count()?, 100_000);
    /// let metrics = db.metrics();
    /// assert!(metrics.cache_bytes + metrics.metadata_bytes <= 100_000);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn memory_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.engine.memory_bytes = bytes.into();
        self
    }

    /// The seed of a new store's hash function. An existing store keeps its own.
    ///
    /// The default is random, so that nobody can craft keys that collide. With
    /// [`Background::Inline`] or [`Background::Manual`], whose runs must repeat, it is fixed, so set
    /// a secret one there if untrusted users choose the keys.
    pub fn hash_seed(mut self, seed: u64) -> Self {
        self.engine.hash_seed = Some(seed);
        self
    }

    /// What a write survives. The default is [`Durability::Synced`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.engine.durability = durability;
        self
    }

    /// Which threads run flushes and compactions. The default is [`Background::Threads`].
    pub fn background(mut self, background: Background) -> Self {
        self.engine.background = background;
        self
    }

    /// The most threads that one compaction uses, with [`Background::Threads`]. All but the first count
    /// against this limit for every store of the process. The default is the number of cores, and 0 means 1.
    #[doc(alias = "max_subcompactions")]
    pub fn background_thread_count(mut self, count: u32) -> Self {
        self.engine.background_thread_count = Some(count);
        self
    }

    /// Whether to create the store if it does not exist. The default is `true`. A directory with
    /// tables or WALs but no manifest is corrupt, not missing.
    pub fn create_if_missing(mut self, create_if_missing: bool) -> Self {
        self.engine.create_if_missing = create_if_missing;
        self
    }

    /// Whether to open an existing store without changing it. Readers share the directory's lock,
    /// while a writer holds it exclusively. The default is `false`. To read beside a writer, use
    /// [`open_secondary`](Self::open_secondary).
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.engine.read_only = read_only;
        self
    }

    /// The file system to use in place of the operating system's.
    pub fn file_system(self, fs: impl FileSystem + 'static) -> Self {
        Self { fs: Arc::new(fs), ..self }
    }

    /// The settings that a new store would have, or the option that is outside its range.
    pub fn settings(&self) -> Result<Settings> {
        self.engine.overrides.apply_to(&Settings::default())
    }

    /// Opens the store in the directory at `path`, and recovers it if it was not closed.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Db> {
        self.open_directory(Directory::at(&self.fs, path.as_ref())?)
    }

    /// Opens a new store that lives in memory, and is gone when it is closed. A
    /// [`backup`](Db::backup) saves it to disk.
    pub fn open_in_memory(&self) -> Result<Db> {
        self.open_directory(Directory::in_memory())
    }

    pub(super) fn create_copy_target(&self, directory: &Directory) -> CopyTarget {
        CopyTarget { fs: self.fs.clone(), can_link: Arc::ptr_eq(&directory.fs, &self.fs) }
    }

    fn open_directory(&self, directory: Directory) -> Result<Db> {
        let copy_target = self.create_copy_target(&directory);
        let (engine, lock) = open_engine(directory, &self.engine)?;
        Db::start(Arc::new(engine), lock, copy_target)
    }
}
