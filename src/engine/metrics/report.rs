//! The metrics as users get them: for the store, for a level and for a table.

use std::time::Duration;

use bytes::Bytes;

use super::counters::TABLE_EVENTS;
use crate::engine::format::TableId;
use crate::filter::{FilterKind, PrefixRule};

/// The samples behind `live_bytes`. With this many, twice the standard error of a fraction is under 0.05.
pub const SPACE_SAMPLE_COUNT: usize = 512;

/// The counts of some filter probes, by [`TableEvent`](super::TableEvent).
#[derive(Clone, Copy, Default)]
pub struct ProbeCounts {
    pub events: [u64; TABLE_EVENTS],
    pub predicted_false_positives: f64,
}

/// Declares a struct with its own fields, followed by the counts and sizes that all three share.
macro_rules! with_filter_metrics {
    ($(#[$meta:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($own)*
            /// Filter probes: the times that a get reached a table whose key range covers the key.
            /// A table with no usable filter always returns maybe.
            pub filter_checks: u64,
            /// Probes where the filter ruled the key out, so that no block was read.
            pub reads_avoided: u64,
            /// Probes where the filter returned maybe, and the table holds an entry for the key.
            pub true_positives: u64,
            /// Probes where the filter returned maybe, and the table holds no entry for the key.
            /// Each is one wasted read.
            pub false_positives: u64,
            /// Data blocks that gets needed, from the cache or the file.
            pub block_reads: u64,
            /// Block reads that the cache could not serve.
            pub file_reads: u64,
            /// The sum of the false positives that each table's filter predicts for its probes of
            /// absent keys.
            pub predicted_false_positives: f64,
            /// Distinct keys per table, tombstones included, summed.
            pub keys: u64,
            /// The size of the filter blocks that are in use. Each is in memory from its first probe on.
            pub filter_bytes: u64,
            /// The size of the range filters that are in use. `filter_bytes` does not include it.
            pub range_filter_bytes: u64,
            /// The memory of the block indexes that have been loaded, and of their block cache entries.
            pub index_bytes: u64,
            /// The size of the table files, and for the whole store also of the blob files.
            pub file_bytes: u64,
        }

        impl $name {
            /// Bits stored in filter blocks for each key. `None` if there are no keys.
            pub fn bits_per_key(&self) -> Option<f64> {
                ratio(self.filter_bytes as f64 * 8.0, self.keys)
            }

            /// The fraction of probes for an absent key that were not ruled out. `None` if there
            /// were no such probes.
            pub fn false_positive_rate(&self) -> Option<f64> {
                ratio(self.false_positives as f64, self.false_positives + self.reads_avoided)
            }

            /// The false-positive rate that the filters' formulas and actual sizes predict.
            pub fn predicted_false_positive_rate(&self) -> Option<f64> {
                ratio(self.predicted_false_positives, self.false_positives + self.reads_avoided)
            }

            pub(crate) fn add_counts(&mut self, counts: ProbeCounts) {
                let [ruled_out, true_positives, false_positives, file_reads] = counts.events;
                self.filter_checks += ruled_out + true_positives + false_positives;
                self.reads_avoided += ruled_out;
                self.true_positives += true_positives;
                self.false_positives += false_positives;
                self.block_reads += true_positives + false_positives;
                self.file_reads += file_reads;
                self.predicted_false_positives += counts.predicted_false_positives;
            }

            #[allow(dead_code, reason = "a table is not a sum of others")]
            pub(crate) fn add_sizes(&mut self, table: &TableMetrics) {
                self.keys += table.keys;
                self.filter_bytes += table.filter_bytes;
                self.range_filter_bytes += table.range_filter_bytes;
                self.index_bytes += table.index_bytes;
                self.file_bytes += table.file_bytes;
            }
        }
    };
}

fn ratio(numerator: f64, denominator: u64) -> Option<f64> {
    (denominator > 0).then(|| numerator / denominator as f64)
}

with_filter_metrics! {
    /// The store's counts since it was opened or they were reset, and its sizes now.
    ///
    /// The counts without a prefix are of point lookups. Three identities hold exactly:
    ///
    /// ```text
    /// filter_checks = reads_avoided + true_positives + false_positives
    /// block_reads   = true_positives + false_positives
    /// block_reads with no filters = block_reads + reads_avoided   (same calls, Background::Inline)
    /// ```
    pub struct Metrics {
        /// Keys looked up by `get`, `contains_key` and `get_many`.
        pub gets: u64,
        /// Gets that found a value.
        pub found: u64,
        /// A histogram of gets by their block reads. Index 63 also counts the gets that read more.
        pub gets_by_block_reads: Vec<u64>,
        /// Blocks that gets and iterators found in the cache, whole or as a record.
        pub cache_hits: u64,
        /// Blocks that gets and iterators read from a file.
        pub cache_misses: u64,
        /// The memory that the cache holds. For a shared cache, that of all of its stores.
        pub cache_bytes: u64,
        /// The memory of the tables' indexes, cache slots and filters that are loaded now.
        pub metadata_bytes: u64,
        /// The memory that the memtables' entries and indexes take.
        pub memtable_bytes: u64,
        /// The size of the largest run's table files and of their blobs.
        pub largest_run_bytes: u64,
        /// The estimated size of the entries and blobs that a new reader sees, and of all those in
        /// the memtables.
        pub live_bytes: u64,
        /// The estimated size of the entries and blobs in files that no reader needs.
        pub dead_bytes: u64,
        /// Open snapshots, those of transactions included.
        pub snapshots: u64,
        /// The estimated size of the entries and blobs in files that only snapshots need.
        pub snapshot_retained_bytes: u64,
        /// Sorted runs. A get probes at most one filter in each.
        pub runs: u64,
        /// SSTables in the LSM tree.
        pub tables: u64,
        /// Filters and range filters that are not used, because a read or
        /// [`Db::tables`](crate::Db::tables) has found them corrupt.
        pub damaged_filters: u64,
        /// Filters and range filters that are not used, because they are over `filter_memory_bytes`.
        pub unloaded_filters: u64,
        /// The false positives that the filters predict for one get of an absent key, if such keys
        /// are distributed like the keys in the tables.
        pub predicted_waste: f64,
        /// Blocks of old entries that snapshots read, beyond the data block that holds the key.
        pub history_block_reads: u64,
        /// Large values that gets and iterators read, from the cache or a file. They are not block reads.
        pub blob_reads: u64,
        /// Blob reads that the cache could not serve.
        pub blob_file_reads: u64,
        /// Blob files, which include the flushed WALs that hold blobs.
        pub blob_files: u64,
        /// The size of the blob files.
        pub blob_bytes: u64,
        /// The part of `blob_bytes` that no table points to.
        pub blob_garbage_bytes: u64,
        /// Garbage collections of blob files.
        pub blob_collections: u64,
        /// The size of the blob files that they wrote.
        pub blob_collection_written_bytes: u64,
        /// Iterators created.
        pub scans: u64,
        /// Data blocks that iterators needed.
        pub scan_block_reads: u64,
        /// File reads by iterators. One read may fetch many blocks.
        pub scan_file_reads: u64,
        /// Deleted keys that iterators stepped over, counted when each iterator ends or is dropped.
        pub scan_tombstones: u64,
        /// Filter probes by prefix scans.
        pub prefix_checks: u64,
        /// Prefix probes that ruled the prefix out, so that the scan skipped the table.
        pub prefix_tables_skipped: u64,
        /// Prefix probes that returned maybe for a table with no such key.
        pub prefix_false_positives: u64,
        /// Range filter probes: the times that a scan started or sought within the key range of a
        /// table that has a usable range filter. It is the sum of the next three.
        pub range_filter_checks: u64,
        /// Range filter probes that ruled the range out, so that the scan skipped the table.
        pub range_reads_avoided: u64,
        /// Range filter probes that returned maybe for a table with an entry in the range.
        pub range_true_positives: u64,
        /// Range filter probes that returned maybe for a table with no entry in the range.
        pub range_false_positives: u64,
        /// The keys and values of all writes, with the ids of their keyspaces.
        pub written_bytes: u64,
        /// Write stalls: the times that writes waited for a flush or a compaction in another
        /// thread.
        pub stalls: u64,
        /// The total duration of the write stalls.
        pub stalled: Duration,
        /// Commits that failed with `Conflict`.
        pub conflicts: u64,
        /// Memtables that became tables.
        pub flushes: u64,
        /// The size of the flushed tables, and of the WALs that were kept as blob files.
        pub flushed_bytes: u64,
        /// Compactions finished, those that only moved tables included.
        pub compactions: u64,
        /// The data bytes of the tables that compactions merged.
        pub compaction_read_bytes: u64,
        /// The size of the tables that compactions wrote.
        pub compaction_written_bytes: u64,
        /// Tables whose filter was replaced without a rewrite.
        pub refilters: u64,
        /// The data bytes that filter rebuilds read.
        pub refilter_read_bytes: u64,
        /// The size of the filter files that were written.
        pub refilter_written_bytes: u64,
        /// Requests to object storage, those of the open and retries included.
        pub requests: u64,
        /// The size of the response bodies from object storage.
        pub received_bytes: u64,
        /// The metrics of each level, from level 0 down.
        pub levels: Vec<LevelMetrics>,
        /// The size of each keyspace, in the order of their names.
        pub keyspaces: Vec<KeyspaceMetrics>,
    }
}

/// The estimated size of one keyspace, its entries in the memtables included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyspaceMetrics {
    /// The keyspace's name.
    pub name: String,
    /// The keyspace's [number](crate::Keyspace::number).
    pub number: u64,
    /// The keyspace's [`approximate_len`](crate::Keyspace::approximate_len).
    pub keys: u64,
    /// The keyspace's share of the data blocks, the blobs and the memtables. Removed and
    /// overwritten entries count until they are compacted.
    pub bytes: u64,
}

impl Metrics {
    /// The bytes of tables, filter files and blob files that were written for each of `written_bytes`.
    /// A WAL without blobs adds one more. `None` if there were no writes.
    pub fn write_amplification(&self) -> Option<f64> {
        ratio(self.written_file_bytes() as f64, self.written_bytes)
    }

    pub(crate) fn written_file_bytes(&self) -> u64 {
        self.flushed_bytes
            + self.compaction_written_bytes
            + self.refilter_written_bytes
            + self.blob_collection_written_bytes
    }

    /// The stored bytes for each of `live_bytes`: about the factor by which a full compaction would
    /// shrink the store, if no snapshot were open. `None` if there are no tables.
    ///
    /// It is estimated from 512 sampled bytes, and is at most 512. Its reciprocal, the live fraction,
    /// is within 0.05 of the true one with 95% confidence. A reader of a URL takes no sample, and
    /// assumes that only its largest run is live.
    pub fn space_amplification(&self) -> Option<f64> {
        let total_bytes = self.live_bytes + self.dead_bytes + self.snapshot_retained_bytes;
        (self.tables > 0)
            .then(|| (total_bytes as f64 / self.live_bytes as f64).min(SPACE_SAMPLE_COUNT as f64))
    }
}

with_filter_metrics! {
    /// One level's share of the [`Metrics`]. Its counts include tables that have since left it.
    pub struct LevelMetrics {
        /// The level's number. Flushes go to level 0.
        pub level: usize,
        /// Runs in the level.
        pub runs: u64,
        /// Tables in the level.
        pub tables: u64,
    }
}

with_filter_metrics! {
    /// One table, and its share of the [`Metrics`].
    pub struct TableMetrics {
        /// The number in the file's name.
        pub id: TableId,
        /// The level that the table is in.
        pub level: usize,
        /// The index of the table's sorted run in lookup order, from 0 for the newest.
        pub run: usize,
        /// The least key.
        pub first_key: Bytes,
        /// The greatest key.
        pub last_key: Bytes,
        /// The [number](crate::Keyspace::number) of the least key's keyspace.
        pub first_keyspace: u64,
        /// The number of the greatest key's keyspace.
        pub last_keyspace: u64,
        /// Keys whose newest entry in this table is a tombstone.
        pub tombstones: u64,
        /// Data blocks.
        pub blocks: u64,
        /// The size of the data blocks.
        pub data_bytes: u64,
        /// The stored size of the blobs that the table points to.
        pub blob_bytes: u64,
        /// The filter's kind, if the table has a usable filter.
        pub filter: Option<FilterKind>,
        /// Whether the table's filter is corrupt. `refilter` repairs it.
        pub filter_is_damaged: bool,
        /// Whether the table has a filter that does not fit in `filter_memory_bytes`.
        pub filter_is_unloaded: bool,
        /// Whether the table's range filter is corrupt. `refilter` repairs it.
        pub range_filter_is_damaged: bool,
        /// Whether the table has a range filter that does not fit in `filter_memory_bytes`.
        pub range_filter_is_unloaded: bool,
        /// How many bits each key sets, in a `Bloom` or `Classic` filter.
        pub hashes: Option<u32>,
        /// The fraction of that filter's bits that are set.
        pub share_of_bits_set: Option<f64>,
        /// The prefixes that the filter holds beside the keys.
        pub prefix_filter: Option<PrefixRule>,
        /// The probes for absent keys that `Adaptive` uses. They decay with further gets, and
        /// survive a reset and a close. Unless the allocation is `Uniform`, the tables that replace
        /// this one inherit them.
        pub recent_absent_checks: f64,
        /// The filter's false-positive rate by its formula and real size: 1 with no filter.
        pub predicted_rate: f64,
        /// The estimated fraction of all tables' keys that lie in this table's key range, and so of
        /// the absent gets that probe it, if their keys are distributed alike.
        pub lookup_share: f64,
    }
}
