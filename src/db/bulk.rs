//! The calls that a store and a keyspace offer, but a transaction does not.

use std::ops::RangeBounds;

use super::batch::Batch;
use super::handle::Db;
use super::keyspace::Keyspace;
use super::transaction::Transaction;
use crate::engine::format::ScanBounds;
use crate::engine::ingest::ingest;
use crate::engine::manual_compaction::compact_range;
use crate::engine::settings::Durability;
use crate::error::{Error, Result};

macro_rules! bulk_calls {
    ($($handle:ty),*) => {$(
        impl $handle {
            /// Runs `body` in a [`transaction`](Self::transaction) and commits that, again after
            /// each [`Error::Conflict`]. If `body` fails, nothing is written.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// let seat = db.run_transaction(|transaction| {
            ///     let seat = transaction.prefix("seat/").try_count()? + 1;
            ///     transaction.insert(format!("seat/{seat}"), "bob").map(|()| seat)
            /// })?;
            /// assert_eq!(seat, 1);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn run_transaction<T, E: From<Error>>(
                &self,
                mut body: impl FnMut(&Transaction) -> Result<T, E>,
            ) -> Result<T, E> {
                loop {
                    let transaction = self.transaction();
                    let output = body(&transaction)?;
                    match transaction.commit() {
                        Err(Error::Conflict) => {}
                        result => return Ok(result.map(|()| output)?),
                    }
                }
            }

            /// Like [`write`](Self::write), with `durability` in place of the store's.
            pub fn write_with_durability(
                &self,
                batch: impl AsRef<Batch>,
                durability: Durability,
            ) -> Result<()> {
                self.access().write_with_durability(batch.as_ref(), durability)
            }

            /// Adds `entries`, whose keys must be in strictly ascending order, all or none. They go
            /// straight to SSTables, so any number take constant memory, and they are durable on
            /// return. They replace older values, and earlier snapshots don't see them.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.ingest((0..1000_u32).map(|number| (number.to_be_bytes(), "guest")))?;
            /// assert_eq!(db.iter().try_count()?, 1000);
            /// assert!(db.ingest([("b", ""), ("a", "")]).is_err());
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            #[doc(alias = "ingest_external_file", alias = "bulk_load")]
            pub fn ingest(
                &self,
                entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
            ) -> Result<()> {
                self.try_ingest(entries.into_iter().map(Ok))
            }

            /// Like [`ingest`](Self::ingest), from a source that can fail. At its first error,
            /// nothing is added.
            pub fn try_ingest<K: AsRef<[u8]>, V: AsRef<[u8]>, E: From<Error>>(
                &self,
                entries: impl IntoIterator<Item = Result<(K, V), E>>,
            ) -> Result<(), E> {
                let (access, mut failure) = (self.access(), None);
                // The engine only has to stop, since the caller gets the source's own error.
                let entries = entries.into_iter().map(|entry| {
                    entry.map_err(|error| failure = Some(error)).or(Err(Error::Closed))
                });
                let result = ingest(access.engine, access.keyspace, entries);
                failure.map_or_else(|| Ok(result?), Err)
            }

            /// Flushes the memtable, and merges the keys within `bounds` down to the last level.
            /// That frees their removed, overwritten and expired values, blobs included, unless a
            /// snapshot sees them. A table that lies wholly outside `bounds` is not rewritten.
            ///
            /// Reads and writes continue meanwhile, but other compactions wait.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.ingest([("log/1", [7; 50_000]), ("log/2", [7; 50_000])])?;
            /// db.remove("log/1")?;
            /// db.compact_range("log/".."log0")?;
            /// assert!(db.metrics().file_bytes < 60_000);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn compact_range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Result<()> {
                let access = self.access();
                compact_range(access.engine, access.keyspace.id(), ScanBounds::from_range(&bounds))
            }

            /// Like [`compact_range`](Self::compact_range), for the keys that start with `prefix`.
            /// The empty prefix compacts the whole keyspace.
            pub fn compact_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
                let access = self.access();
                compact_range(access.engine, access.keyspace.id(), ScanBounds::Prefix(prefix.as_ref()))
            }

            /// Estimates the stored size of the entries within `bounds`: in data blocks, blobs and
            /// memtables. Removed, overwritten and expired entries count until they are compacted.
            ///
            /// It reads at most two blocks of each sorted run, and no blob.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.ingest((0..100_u8).map(|number| ([number], [7; 10_000])))?;
            /// assert_eq!(db.estimate_size_bytes([20]..[50])? / 10_000, 30);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            #[doc(alias = "get_approximate_sizes")]
            pub fn estimate_size_bytes<K: AsRef<[u8]>>(
                &self,
                bounds: impl RangeBounds<K>,
            ) -> Result<u64> {
                self.access().estimate_size_bytes(ScanBounds::from_range(&bounds))
            }

            /// Like [`estimate_size_bytes`](Self::estimate_size_bytes), for the keys that start with
            /// `prefix`. The empty prefix measures the whole keyspace.
            pub fn estimate_prefix_size_bytes(&self, prefix: impl AsRef<[u8]>) -> Result<u64> {
                self.access().estimate_size_bytes(ScanBounds::Prefix(prefix.as_ref()))
            }
        }
    )*};
}

bulk_calls!(Db, Keyspace);
