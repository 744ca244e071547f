//! The stores, behind one trait. Each uses the fastest of its own calls for each job.

mod coordinode;
mod fjall;
mod lmdb;
mod rocks;
mod skipstone;

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::coordinode::Coordinode;
pub use self::fjall::Fjall;
pub use self::lmdb::Lmdb;
pub use self::rocks::Rocks;
pub use self::skipstone::Skipstone;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Name {
    Skipstone,
    Rocksdb,
    Fjall,
    Lmdb,
    /// It has no log, so it is a reference for present gets only.
    Coordinode,
    /// With `Ribbon` and `Monkey`.
    SkipstoneRibbon,
    /// With Ribbon filters that store 10 bits per key.
    RocksdbRibbon,
    /// Without blob files, in the rows where `rocksdb` has them.
    RocksdbInline,
    /// Without key-value separation, in the rows where `fjall` has it.
    FjallInline,
    /// With seven eighths of its cache as a row cache, in the skewed rows of `--cold`.
    RocksdbRowCache,
}

impl Name {
    pub fn is_inline(self) -> bool {
        matches!(self, Self::RocksdbInline | Self::FjallInline)
    }
}

/// With `Shared::separates_values`, the peers store values of this size or more in blob files.
const MIN_BLOB_BYTES: u32 = 1 << 10;

/// What every store is given alike.
#[derive(Clone, Copy)]
pub struct Shared {
    pub cache_bytes: u64,
    pub memtable_bytes: u64,
    /// Otherwise each write reaches the operating system before it returns, but is not synced.
    pub synced: bool,
    pub ribbon: bool,
    pub lz4: bool,
    /// Whether to count wasted reads, which slows RocksDB down. Nothing is then timed.
    pub counts: bool,
    /// Whether the peers use blob files. It does not affect Skipstone.
    pub separates_values: bool,
    /// Skipstone's option of that name, or `None` for its default.
    pub blob_threshold_bytes: Option<u64>,
    /// Whether only full scans are timed, so that a peer can be tuned for sequential reads.
    pub full_scans: bool,
    /// Whether to set the merge operator that `Calls::add_to_counter` needs.
    pub has_counters: bool,
    /// Whether most keys are deleted again, so that a peer can be tuned to compact its tombstones.
    pub has_deletes: bool,
    /// Whether most reads go to the disk, so that a peer can be tuned to overlap them.
    pub cold: bool,
    /// Whether RocksDB has a row cache.
    pub row_cache: bool,
    /// Skipstone's option of that name. The peers have no range filter.
    pub range_filter_bits_per_key: f64,
}

/// What a store says of its filters since it was opened.
pub struct Filters {
    /// Those that are in use, and level 0.
    pub levels: usize,
    pub bits_per_key: f64,
    pub wasted_reads: u64,
}

pub enum ScanKind<'a> {
    Forward,
    Backward,
    /// So many keys from this one on.
    From(&'a [u8], usize),
}

/// One transaction, which reads each key and gives it the value that the function makes of the old.
pub type Transact<'a> = dyn FnMut([&[u8]; 2], &mut Rewrite) -> Result<()> + 'a;
pub type Rewrite<'a> = dyn FnMut(Option<&[u8]>, &mut Vec<u8>) + 'a;

pub trait Engine: Sized + Sync {
    type Batch;

    fn open(path: &Path, shared: Shared) -> Result<Self>;
    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()>;
    fn batch(&self) -> Self::Batch;
    fn add(&self, batch: &mut Self::Batch, key: &[u8], value: &[u8]);
    fn write(&self, batch: Self::Batch) -> Result<()>;
    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()>;
    fn get_many(&self, keys: &[&[u8]], mut see: impl FnMut(Option<&[u8]>)) -> Result<()> {
        keys.iter().try_for_each(|key| self.get(key, &mut see))
    }
    /// A store without such a call does best with a lock of the caller's, and no transaction.
    fn insert_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, mut is_absent) = (TURN.lock(), false);
        self.get(key, |value| is_absent = value.is_none())?;
        if is_absent { self.insert(key, value).map(|()| true) } else { Ok(false) }
    }
    /// Opens the store for optimistic transactions, brings it into the cache, and calls `run`.
    fn transacting(
        _: &Path,
        _: Shared,
        _run: impl FnOnce(&mut Transact) -> Result<()>,
    ) -> Result<()> {
        bail!("transactions are not measured for this store")
    }
    fn scan(&self, scan_kind: ScanKind, see: impl FnMut(&[u8], &[u8])) -> Result<()>;
    /// Flushes, waits until no compaction is due, and returns when the work ended.
    fn settle(&self) -> Result<Instant>;
    /// Makes every write so far durable.
    fn sync(&self) -> Result<()> {
        bail!("an explicit sync is not measured for this store")
    }
    /// How many runs of tables a get may have to ask.
    fn runs(&self) -> Result<usize>;
    fn filters(&self) -> Result<Filters> {
        bail!("this store does not count wasted reads")
    }
}

/// The operations that `--calls` and `--churn` measure.
pub trait Calls: Engine {
    /// Adds `entries`, which are in ascending key order, as durable tables with filters.
    fn ingest<'a>(&self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()>;
    fn remove(&self, key: &[u8]) -> Result<()>;

    /// Calls `run` while a snapshot is open.
    fn with_snapshot<T>(&self, run: impl FnOnce() -> T) -> T;

    /// Counts the keys in `start_key..end_key`.
    fn count_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<u64>;

    /// Atomically deletes the keys in `start_key..end_key`.
    fn remove_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<()>;
    /// Adds `amount` to the counter at `key`. Only one thread may call it at a time.
    fn add_to_counter(&self, key: &[u8], amount: i64) -> Result<()>;
}

/// A counter is a little-endian `i64`, and is zero if absent.
pub fn decode_counter(value: Option<&[u8]>) -> i64 {
    value.map_or(0, |value| i64::from_le_bytes(value.try_into().expect("a counter is not 8 bytes")))
}

impl ScanKind<'_> {
    fn limit(&self) -> usize {
        match self {
            Self::From(_, count) => *count,
            _ => usize::MAX,
        }
    }
}
