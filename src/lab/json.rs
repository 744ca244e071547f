//! Metrics and settings as JSON, under the names that they have in Rust.

use serde_json::Value;

use crate::engine::metrics::{Metrics, TableMetrics};
use crate::engine::settings::Settings;

/// An object of some of a struct's fields, and after a semicolon some of its methods.
macro_rules! object {
    ($source:expr; $($field:ident),* $(; $($method:ident),*)?) => {
        Value::from_iter([
            $((stringify!($field), Value::from($source.$field)),)*
            $($((stringify!($method), Value::from($source.$method())),)*)?
        ])
    };
}

/// Adds the metrics that the store, a level and an SSTable have in common.
macro_rules! with_filter_metrics {
    ($source:expr; $($field:ident),*) => {
        object!($source; $($field,)* filter_checks, reads_avoided, true_positives, false_positives,
            block_reads, file_reads, predicted_false_positives, keys, filter_bytes, range_filter_bytes, index_bytes,
            file_bytes; bits_per_key, false_positive_rate, predicted_false_positive_rate)
    };
}

/// Converts `metrics`, with an object for each level and for each keyspace.
pub fn metrics(metrics: &Metrics) -> Value {
    let mut object = with_filter_metrics!(metrics; gets, found, runs, tables, damaged_filters,
        unloaded_filters, predicted_waste, history_block_reads, blob_reads, blob_file_reads, blob_files,
        blob_bytes, blob_garbage_bytes, blob_collections, blob_collection_written_bytes, scans,
        scan_block_reads, scan_file_reads, scan_tombstones, prefix_checks,
        prefix_tables_skipped, prefix_false_positives, range_filter_checks, range_reads_avoided,
        range_true_positives, range_false_positives, flushes, flushed_bytes, compactions,
        compaction_read_bytes, compaction_written_bytes, refilters, refilter_read_bytes,
        refilter_written_bytes, cache_hits, cache_misses, cache_bytes, metadata_bytes, memtable_bytes,
        largest_run_bytes, live_bytes, dead_bytes, snapshots, snapshot_retained_bytes, written_bytes,
        stalls, conflicts, requests, received_bytes);
    object["stalled_seconds"] = metrics.stalled.as_secs_f64().into();
    object["write_amplification"] = metrics.write_amplification().into();
    object["space_amplification"] = metrics.space_amplification().into();
    object["gets_by_block_reads"] = metrics.gets_by_block_reads.clone().into();
    let levels =
        metrics.levels.iter().map(|level| with_filter_metrics!(level; level, runs, tables));
    object["levels"] = levels.collect();
    let keyspaces = metrics.keyspaces.iter().map(|keyspace| {
        let mut object = object!(keyspace; number, keys, bytes);
        object["name"] = keyspace.name.as_str().into();
        object
    });
    object["keyspaces"] = keyspaces.collect();
    object
}

/// Converts an SSTable's metrics, except its first and last key, which may not be UTF-8.
pub fn table(table: &TableMetrics) -> Value {
    let mut object = with_filter_metrics!(table; level, run, tombstones, blocks, data_bytes, blob_bytes,
        filter_is_damaged, filter_is_unloaded, hashes, share_of_bits_set, predicted_rate, lookup_share,
        recent_absent_checks, first_keyspace, last_keyspace, range_filter_is_damaged, range_filter_is_unloaded);
    object["prefix_filter"] = table.prefix_filter.map(|rule| rule.to_string()).into();
    object["id"] = table.id.0.into();
    object["filter"] = table.filter.map(|kind| kind.name()).into();
    object
}

/// Converts `settings`. Enum values have their command-line names, and `none` is null.
pub fn settings(settings: &Settings) -> Value {
    let mut object = object!(settings; bits_per_key, hashes, filter_memory_bytes, memtable_bytes, block_bytes,
        size_ratio, level0_tables, range_filter_bits_per_key);
    object["blob_threshold_bytes"] =
        Some(settings.blob_threshold_bytes).filter(|&bytes| bytes < u64::MAX).into();
    object["allocation"] = settings.allocation.to_string().into();
    object["prefix_filter"] = settings.prefix_filter.map(|rule| rule.to_string()).into();
    object["table_bytes"] = settings.effective_table_bytes().into();
    object["filter"] = settings.filter.name().into();
    object["compaction"] = settings.compaction.name().into();
    object["compaction_picker"] = settings.compaction_picker.name().into();
    object["compression"] = settings.compression.to_string().into();
    object["merge_operator"] = settings.merge_operator.as_ref().map(ToString::to_string).into();
    object["ttl_seconds"] = settings.ttl.map(|ttl| ttl.as_secs_f64()).into();
    object
}
