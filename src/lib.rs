//! Skipstone is an embedded key-value store, built as a log-structured merge (LSM) tree.
//!
//! Every SSTable carries a filter. A point lookup probes the filter before it reads a data block,
//! and the store counts the reads that this avoids.
//!
//! ```
//! use skipstone::{Batch, Db};
//!
//! # let directory = tempfile::tempdir().unwrap();
//! let db = Db::open(&directory)?;
//!
//! // A write that has returned survives power loss. A batch waits for the disk only once.
//! let mut batch = Batch::new();
//! for number in 0..1000 {
//!     batch.insert(format!("user{number:04}"), "guest");
//! }
//! db.write(batch)?;
//! db.insert("user0007", "admin")?;
//!
//! assert_eq!(db.get("user0007")?.as_deref(), Some(&b"admin"[..]));
//! assert_eq!(db.prefix("user00").try_count()?, 100);
//!
//! db.flush()?;
//! assert_eq!(db.get("user0007x")?, None);
//! assert_eq!(db.metrics().reads_avoided, 1);
//! db.close()?;
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! Keys and values go in as anything that is `AsRef<[u8]>`, and come out as [`Bytes`]. A [`Db`] is
//! cheap to clone, and any number of threads may use it at once.
//!
//! # Reading in order
//!
//! Keys are sorted by their bytes, so write numbers with `to_be_bytes`. An iterator, like a
//! [`Snapshot`], shows one moment, and [`Iter::seek`] repositions it. Code that takes any reader
//! uses [`Readable`].
//!
//! ```
//! # let db = skipstone::Options::new().open_in_memory()?;
//! for day in [3_u32, 1, 300] {
//!     db.insert(day.to_be_bytes(), format!("day {day}"))?;
//! }
//! let latest_first = db.range(2_u32.to_be_bytes()..).rev();
//! db.remove(300_u32.to_be_bytes())?;
//! let days: Vec<_> = latest_first.map(|entry| Ok(entry?.1)).collect::<skipstone::Result<_>>()?;
//! assert_eq!(days, ["day 300", "day 3"]);
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! # Keyspaces and transactions
//!
//! A store can hold several named maps. A [`Batch`] writes to any of them atomically. For a write
//! that depends on a read of one key there are [`Db::insert_if_absent`], [`Db::compare_and_swap`]
//! and [`Db::update`], and for more there is a [`Transaction`].
//!
//! ```
//! # let db = skipstone::Options::new().open_in_memory()?;
//! let (waiting, running) = (db.keyspace("waiting")?, db.keyspace("running")?);
//! waiting.insert("job 1", "resize the photos")?;
//!
//! let transaction = waiting.transaction();
//! if let Some((name, job)) = transaction.first_key_value()? {
//!     transaction.remove(&name)?;
//!     transaction.keyspace(&running)?.insert(name, job)?;
//! }
//! // Had another thread taken the job first, this would give `Error::Conflict`.
//! transaction.commit()?;
//! assert_eq!((waiting.iter().try_count()?, running.iter().try_count()?), (0, 1));
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! # Expiry, counters, range deletes and bulk loads
//!
//! [`KeyspaceOptions`] gives a keyspace its own time to live, [`MergeOperator`], filter or compression.
//!
//! ```
//! use std::time::Duration;
//! use skipstone::{KeyspaceOptions, MergeOperator};
//!
//! # let db = skipstone::Options::new().open_in_memory()?;
//! db.insert_with_ttl("session/7", "ann", Duration::from_secs(600))?;
//!
//! let visits = db.open_keyspace("visits", KeyspaceOptions::new().merge_operator(MergeOperator::AddI64))?;
//! visits.merge("home", 1_i64.to_le_bytes())?;
//!
//! // Sorted keys go straight to SSTables, and one small write removes any number of keys.
//! let events = db.keyspace("events")?;
//! events.ingest((0..1000_u32).map(|id| (id.to_be_bytes(), "login")))?;
//! events.remove_range(..900_u32.to_be_bytes())?;
//! assert_eq!(events.iter().try_count()?, 100);
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! [`Db::estimate_size_bytes`] measures a key range, and [`Db::compact_range`] frees its dead entries
//! at once. A [large value](Options::blob_threshold_bytes) is stored apart from its key, as a blob,
//! so that compaction does not rewrite it.
//!
//! # Settings and backups
//!
//! ```
//! use skipstone::{Compression, Durability, Options};
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # let (data, backup) = (directory.path().join("data"), directory.path().join("backup"));
//! // A buffered write survives a process crash, and power loss once it has been synced.
//! let db = Options::new().durability(Durability::Buffered).compression(Compression::Lz4).open(data)?;
//! db.insert("apple", "red")?;
//! db.sync()?;
//!
//! db.backup(&backup)?;
//! assert!(Options::new().read_only(true).open(backup)?.contains_key("apple")?);
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! [`Options`] has every setting and [`Metrics`] the counts. [`FilterKind`] and [`Allocation`]
//! choose the filters. Flushes, compactions and stalls are `tracing` events at level `INFO`, and
//! failures at `WARN` and `ERROR`.
//!
//! With the `remote` feature, `Db::publish` uploads a store to S3 and `Options::open_url` reads it there.
//! The `zstd` feature enables [`Compression::Zstd`].
//!
//! The package's `examples/` are whole programs, and `DESIGN.md` has the architecture and an order
//! in which to read the code.

// From the lowest layer up. A module imports only from the layers below its own.
mod error;
mod fork;
mod sync;

mod coding;
mod memory;

pub mod filter;
pub mod fs;

mod engine;

mod db;

mod tools;

#[cfg(feature = "lab")]
pub mod lab;
#[cfg(feature = "remote")]
pub mod remote;
#[cfg(feature = "toolbox")]
pub mod toolbox;

pub use bytes::Bytes;
pub use db::{
    Batch, Db, Iter, Keys, Keyspace, KeyspaceOptions, Mismatch, Options, Readable, Snapshot,
    Transaction, TransactionKeyspace,
};
pub use engine::cache::Cache;
pub use engine::catalog::DEFAULT_KEYSPACE;
pub use engine::format::{Compression, MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES, TableId};
pub use engine::metrics::{KeyspaceMetrics, LevelMetrics, Metrics, TableMetrics};
pub use engine::read::{
    Cached, CheckOutcome, Explanation, FilterCheck, Found, LookupStep, RangeCheck,
};
pub use engine::settings::{
    Allocation, Background, Compaction, CompactionPicker, CustomAllocation, CustomMergeOperator,
    Durability, MergeOperator, Settings, TableSummary,
};
pub use engine::step::Step;
pub use error::{Error, Result};
pub use filter::{FilterKind, PrefixRule};
pub use tools::{
    Blob, Damage, Fact, FileReport, Harm, Operand, Part, Record, Salvaged, Verification,
};

/// Runs the examples of `docs/library.md` as doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryGuide;
