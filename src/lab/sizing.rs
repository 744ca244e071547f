//! Chooses a flush interval that gives a point's tree at least four sorted runs under the default
//! `level0_tables`, however few keys it has.
//!
//! About 45 flushes fill two levels below level 0. Level 0 empties at every fourth flush, so the
//! interval is then reduced until it has two or three runs both after the load and at the end.
//! If the values are blobs, the tables hold only pointers and fill one level, so level 0 needs three.
//!
//! The lab calls [`Db::flush`] itself, so the number of flushes does not depend on the memtable's
//! layout.

use std::iter;

use super::point::Point;
use super::requests::Action;
use crate::db::{Batch, Db};
use crate::error::Result;

const MIN_FLUSH_COUNT: u64 = 44;
const MIN_MEMTABLE_BYTES: u64 = 1 << 10;
/// A larger store gets more flushes instead, so that a point's memory stays bounded.
const MAX_MEMTABLE_BYTES: u64 = 64 << 20;
/// `memtable_bytes` includes the memtable's index, so each write is budgeted half as much again as
/// its `Batch::size_bytes`, and at least this. A far larger budget would flatten the tree, since
/// the level sizes are multiples of `memtable_bytes`.
const MIN_WRITE_BUDGET_BYTES: u64 = 72;
const MAX_CANDIDATE_COUNT: usize = 200;
/// The relative error of a trace's estimated write count.
const WRITE_COUNT_TOLERANCE: f64 = 0.004;

/// A flush interval, and a memtable size that holds that many writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlushSchedule {
    writes_per_flush: u64,
    memtable_bytes: u64,
}

/// Counts the writes to one open store, and flushes it on schedule.
pub struct Flusher {
    schedule: Option<FlushSchedule>,
    write_count: u64,
}

impl Flusher {
    pub fn new(point: &Point) -> Self {
        Self { schedule: point.flush_schedule, write_count: 0 }
    }

    /// Counts one insert or delete, and flushes `db` if that completes an interval.
    pub fn record_write(&mut self, db: &Db) -> Result<()> {
        self.write_count += 1;
        match self.schedule {
            Some(schedule) if self.write_count.is_multiple_of(schedule.writes_per_flush) => {
                db.flush()
            }
            _ => Ok(()),
        }
    }
}

/// Returns the writes per flush for `loaded_count` keys and then `write_count` writes, that
/// leave `min_run_count` runs in level 0.
fn choose_flush_interval(
    loaded_count: u64,
    write_count: u64,
    max_interval: u64,
    min_run_count: u64,
) -> u64 {
    let has_enough_level0_runs = |&interval: &u64| {
        let load_flush_count = loaded_count.div_ceil(interval);
        let is_met_at_end = |factor: f64| {
            (load_flush_count + (write_count as f64 * factor) as u64 / interval) % 4
                >= min_run_count
        };
        (loaded_count == 0 || load_flush_count % 4 >= min_run_count)
            && [1.0 - WRITE_COUNT_TOLERANCE, 1.0, 1.0 + WRITE_COUNT_TOLERANCE]
                .into_iter()
                .all(is_met_at_end)
    };
    let key_count = if loaded_count > 0 { loaded_count } else { write_count };
    let longest = (key_count / MIN_FLUSH_COUNT).min(max_interval).max(1);
    let shorten = |&interval: &u64| Some(interval - 1 - interval / 250).filter(|&next| next > 0);
    let mut candidates = iter::successors(Some(longest), shorten).take(MAX_CANDIDATE_COUNT);
    candidates.find(has_enough_level0_runs).unwrap_or(longest)
}

impl Point {
    fn estimate_mean_key_bytes(&self) -> f64 {
        if let Some(trace) = &self.trace {
            return trace.key_bytes as f64 / trace.ops as f64;
        }
        let (mut key, sample_count) = (Vec::new(), self.workload.keys.min(1000));
        let lengths = (0..sample_count).map(|index| {
            self.workload.encode_record_key(
                index * self.workload.keys / sample_count,
                self.seed,
                &mut key,
            );
            key.len() as f64
        });
        lengths.sum::<f64>() / sample_count as f64
    }

    /// Counts the inserts and deletes that follow the load. For a trace it is an estimate.
    fn count_writes(&self) -> Result<u64> {
        if let Some(trace) = &self.trace {
            return Ok(trace.insert_count + trace.delete_count);
        }
        let mut write_count = 0;
        if !self.is_read_only() {
            self.for_each_request(self.seed, |action, _| {
                write_count +=
                    u64::from(matches!(action, Action::Put | Action::GetThenPut | Action::Remove));
                Ok(())
            })?;
        }
        Ok(write_count)
    }

    /// Estimates the size of the keys and values that are loaded, or that a trace writes.
    pub(super) fn estimate_data_bytes(&self) -> u64 {
        let key_count = self.trace.as_ref().map_or(self.workload.keys, |trace| trace.insert_count);
        (key_count as f64 * (self.estimate_mean_key_bytes() + self.value_bytes as f64)) as u64
    }

    fn compute_write_budget_bytes(&self) -> u64 {
        let mut batch = Batch::new();
        batch.insert(vec![0; self.estimate_mean_key_bytes().ceil() as usize], b"");
        ((batch.size_bytes() as u64 + self.value_bytes) * 3 / 2).max(MIN_WRITE_BUDGET_BYTES)
    }

    /// Sets the flush schedule and its `memtable_bytes`, unless the caller set `memtable_bytes`.
    pub(super) fn with_flush_schedule(mut self) -> Result<Self> {
        // The point of an earlier `Outcome` has the `memtable_bytes` of its own schedule.
        let scheduled_bytes = self.flush_schedule.take().map(|schedule| schedule.memtable_bytes);
        if self
            .options
            .engine
            .overrides
            .memtable_bytes
            .is_some_and(|bytes| Some(bytes) != scheduled_bytes)
        {
            return Ok(self);
        }
        let budget_bytes = self.compute_write_budget_bytes();
        let max_interval = MAX_MEMTABLE_BYTES / budget_bytes;
        let has_blobs = self.value_bytes >= self.options.settings()?.blob_threshold_bytes;
        let min_run_count = if has_blobs { 3 } else { 2 };
        let writes_per_flush = choose_flush_interval(
            self.get_loaded_key_count(),
            self.count_writes()?,
            max_interval,
            min_run_count,
        );
        let memtable_bytes = (writes_per_flush * budget_bytes).max(MIN_MEMTABLE_BYTES);
        self.flush_schedule = Some(FlushSchedule { writes_per_flush, memtable_bytes });
        self.set(|options| options.memtable_bytes(memtable_bytes));
        Ok(self)
    }
}
