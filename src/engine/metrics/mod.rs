//! The store's metrics.
//!
//! - `report` has the plain values that users get.
//! - `counters` counts events on the hot path, each thread in its `thread_slot`.
//! - `aggregator` sums the counters by level, and keeps the counts of deleted tables.

mod aggregator;
mod counters;
mod report;
mod thread_slot;

pub use aggregator::MetricsAggregator;
pub use counters::{StoreCounters, StoreEvent, TableCounters, TableEvent};
pub use report::{KeyspaceMetrics, LevelMetrics, Metrics, SPACE_SAMPLE_COUNT, TableMetrics};
