//! Aggregates the per-thread counters. A table's counts are attributed to the level that it was in
//! at the time, and stay there after the table is moved or deleted.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::counters::{STORE_EVENTS, StoreCounters, StoreEvent, TABLE_EVENTS, TableCounters};
use super::report::{LevelMetrics, Metrics, ProbeCounts, TableMetrics};
use crate::engine::format::TableId;
use crate::fs::Traffic;

/// The half-life of the recent negative probe counts, in gets per table. Time is measured in gets,
/// so that a run is deterministic and an idle store's counts don't decay.
const HALF_LIFE_GETS_PER_TABLE: f64 = 10_000.0;

#[derive(Default)]
pub struct MetricsAggregator {
    table_stats: BTreeMap<TableId, TableStats>,
    /// The counts aggregated so far, without sizes.
    totals: Metrics,
    store_at_reset: Option<[u64; STORE_EVENTS]>,
    traffic_at_reset: Traffic,
    gets_at_last_decay: u64,
    /// The length of `table_stats` after deleted tables were last removed from it.
    live_table_count: usize,
}

#[derive(Default)]
struct TableStats {
    /// The counters of each filter of the table that a reader may still probe, and their aggregated
    /// values.
    counter_sets: Vec<(Arc<TableCounters>, [u64; TABLE_EVENTS])>,
    level: usize,
    since_reset: ProbeCounts,
    /// Negative probes from before the last decay. `fresh_checks` counts those after it.
    decayed_checks: f64,
    fresh_checks: u64,
}

fn subtract_counts<const N: usize>(now: [u64; N], earlier: [u64; N]) -> [u64; N] {
    std::array::from_fn(|event| now[event] - earlier[event])
}

impl Metrics {
    fn level_mut(&mut self, level: usize) -> &mut LevelMetrics {
        let missing = self.levels.len()..=level;
        self.levels.extend(missing.map(|level| LevelMetrics { level, ..Default::default() }));
        &mut self.levels[level]
    }
}

impl TableStats {
    /// Adds the increase of the table's counters to `totals`. Returns whether any is still in use.
    fn aggregate_counters(&mut self, totals: &mut Metrics) -> bool {
        self.counter_sets.retain_mut(|(counters, aggregated)| {
            // Checked first: once the table is dropped, the counts that are read next are final.
            let is_in_use = Arc::get_mut(counters).is_none();
            let now = counters.counts.sum_all_threads();
            let events @ [ruled_out, _, false_positives, _] =
                subtract_counts(now, mem::replace(aggregated, now));
            if events != [0; TABLE_EVENTS] {
                let negative_count = ruled_out + false_positives;
                let predicted_false_positives = counters.predicted_rate() * negative_count as f64;
                let delta = ProbeCounts { events, predicted_false_positives };
                totals.add_counts(delta);
                totals.level_mut(self.level).add_counts(delta);
                let since_reset = &mut self.since_reset;
                since_reset.events =
                    std::array::from_fn(|event| since_reset.events[event] + events[event]);
                since_reset.predicted_false_positives += predicted_false_positives;
                self.fresh_checks += negative_count;
            }
            is_in_use
        });
        !self.counter_sets.is_empty()
    }

    fn recent_absent_checks(&self) -> f64 {
        self.decayed_checks + self.fresh_checks as f64
    }
}

impl MetricsAggregator {
    fn aggregate_counters(&mut self) {
        self.table_stats.retain(|_, stats| stats.aggregate_counters(&mut self.totals));
        self.live_table_count = self.table_stats.len();
    }

    /// Records that table `id` is now in `level`, and counts in `counters`. A new table starts with
    /// `decayed_checks`. The cost is constant, amortized.
    pub fn register_table(
        &mut self,
        id: TableId,
        level: usize,
        counters: &Arc<TableCounters>,
        decayed_checks: f64,
    ) {
        if self.table_stats.len() > 2 * self.live_table_count {
            self.aggregate_counters();
        }
        let create_stats = || TableStats { decayed_checks, ..TableStats::default() };
        let stats = self.table_stats.entry(id).or_insert_with(create_stats);
        stats.aggregate_counters(&mut self.totals);
        stats.level = level;
        if !stats.counter_sets.iter().any(|(known, _)| Arc::ptr_eq(known, counters)) {
            stats.counter_sets.push((counters.clone(), Default::default()));
        }
    }

    /// Decays the negative probes from before the last call, by the number of gets since.
    pub fn decay_counts(&mut self, store: &StoreCounters, table_count: usize) {
        let now: u64 = store.sum_all_threads()[StoreEvent::Get as usize..].iter().sum();
        let gets = now - mem::replace(&mut self.gets_at_last_decay, now);
        if gets == 0 {
            return;
        }
        self.aggregate_counters();
        let decay_factor =
            0.5_f64.powf(gets as f64 / (HALF_LIFE_GETS_PER_TABLE * table_count.max(1) as f64));
        for stats in self.table_stats.values_mut() {
            stats.decayed_checks *= decay_factor;
            stats.decayed_checks += mem::take(&mut stats.fresh_checks) as f64;
        }
    }

    /// The gets since the store was opened, as of the last [`decay_counts`](Self::decay_counts).
    pub fn get_decayed_get_count(&self) -> u64 {
        self.gets_at_last_decay
    }

    pub fn recent_absent_checks(&self, id: TableId) -> Option<f64> {
        self.table_stats.get(&id).map(TableStats::recent_absent_checks)
    }

    pub fn reset(&mut self, store: &StoreCounters, traffic: Traffic) {
        self.aggregate_counters();
        self.table_stats.values_mut().for_each(|stats| stats.since_reset = ProbeCounts::default());
        self.totals = Metrics::default();
        self.store_at_reset = Some(store.sum_all_threads());
        self.traffic_at_reset = traffic;
    }

    /// Fills in the counts of each of `tables`.
    pub fn fill_table_counts(&mut self, tables: &mut [TableMetrics]) {
        self.aggregate_counters();
        for table in tables {
            if let Some(stats) = self.table_stats.get(&table.id) {
                table.add_counts(stats.since_reset);
                table.recent_absent_checks = stats.recent_absent_checks();
            }
        }
    }

    /// The metrics of a store that now has `tables`, in the order of their runs.
    pub fn build_metrics(
        &mut self,
        store: &StoreCounters,
        traffic: Traffic,
        tables: &[TableMetrics],
    ) -> Metrics {
        self.aggregate_counters();
        let counts = subtract_counts(
            store.sum_all_threads(),
            self.store_at_reset.unwrap_or([0; STORE_EVENTS]),
        );
        let count = |event: StoreEvent| counts[event as usize];
        let gets = &counts[StoreEvent::Get as usize..];
        let gets = &gets[..gets.iter().rposition(|&gets| gets > 0).map_or(0, |most| most + 1)];
        let blocks = self.totals.block_reads + count(StoreEvent::ScanBlockRead);
        let cache_misses = self.totals.file_reads + count(StoreEvent::ScanCacheMiss);
        let mut metrics = Metrics {
            gets: gets.iter().sum(),
            gets_by_block_reads: gets.to_vec(),
            cache_hits: blocks.saturating_sub(cache_misses),
            cache_misses,
            written_bytes: count(StoreEvent::WrittenByte),
            stalls: count(StoreEvent::Stall),
            stalled: Duration::from_nanos(count(StoreEvent::StalledNanosecond)),
            conflicts: count(StoreEvent::Conflict),
            found: count(StoreEvent::Found),
            history_block_reads: count(StoreEvent::HistoryBlockRead),
            blob_reads: count(StoreEvent::BlobRead),
            blob_file_reads: count(StoreEvent::BlobFileRead),
            blob_collections: count(StoreEvent::BlobCollection),
            blob_collection_written_bytes: count(StoreEvent::BlobCollectionWrittenByte),
            scans: count(StoreEvent::Scan),
            scan_block_reads: count(StoreEvent::ScanBlockRead),
            scan_file_reads: count(StoreEvent::ScanFileRead),
            scan_tombstones: count(StoreEvent::ScanTombstone),
            prefix_checks: count(StoreEvent::PrefixRuledOut) + count(StoreEvent::PrefixMaybe),
            prefix_tables_skipped: count(StoreEvent::PrefixRuledOut),
            prefix_false_positives: count(StoreEvent::PrefixFalsePositive),
            range_filter_checks: count(StoreEvent::RangeRuledOut)
                + count(StoreEvent::RangeTruePositive)
                + count(StoreEvent::RangeFalsePositive),
            range_reads_avoided: count(StoreEvent::RangeRuledOut),
            range_true_positives: count(StoreEvent::RangeTruePositive),
            range_false_positives: count(StoreEvent::RangeFalsePositive),
            refilters: count(StoreEvent::Refilter),
            refilter_read_bytes: count(StoreEvent::RefilterReadByte),
            refilter_written_bytes: count(StoreEvent::RefilterWrittenByte),
            flushes: count(StoreEvent::Flush),
            flushed_bytes: count(StoreEvent::FlushedByte),
            compactions: count(StoreEvent::Compaction),
            compaction_read_bytes: count(StoreEvent::CompactionReadByte),
            compaction_written_bytes: count(StoreEvent::CompactionWrittenByte),
            requests: traffic.requests - self.traffic_at_reset.requests,
            received_bytes: traffic.received_bytes - self.traffic_at_reset.received_bytes,
            tables: tables.len() as u64,
            ..self.totals.clone()
        };
        for run in tables.chunk_by(|a, b| a.run == b.run) {
            let bytes = run.iter().map(|table| table.file_bytes + table.blob_bytes).sum();
            metrics.largest_run_bytes = metrics.largest_run_bytes.max(bytes);
            metrics.runs += 1;
            metrics.level_mut(run[0].level).runs += 1;
        }
        for table in tables {
            metrics.predicted_waste += table.predicted_rate * table.lookup_share;
            metrics.damaged_filters += u64::from(table.filter_is_damaged);
            metrics.unloaded_filters += u64::from(table.filter_is_unloaded);
            metrics.damaged_filters += u64::from(table.range_filter_is_damaged);
            metrics.unloaded_filters += u64::from(table.range_filter_is_unloaded);
            metrics.add_sizes(table);
            let level = metrics.level_mut(table.level);
            level.tables += 1;
            level.add_sizes(table);
        }
        metrics
    }
}
