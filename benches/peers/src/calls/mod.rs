//! The rows of `--calls`: ingest, range deletes and merges.

mod counters;
mod ingest;
mod range_deletes;

use anyhow::Result;

use crate::cells::Workload::*;
use crate::disk::time_sequential_write;
use crate::engines::Calls;
use crate::trial::{Trial, nanos_each};

pub use self::counters::measure_shared_counter;
use self::ingest::SortedEntries;

pub fn run_rows<E: Calls>(trial: &Trial) -> Result<()> {
    if trial.wants(Ingest..=SeekAfterManyRangeDeletes) {
        let entries = SortedEntries::generate(trial.data);
        if trial.wants_one(Ingest) {
            ingest::measure_ingest::<E>(trial, &entries)?;
        }
        if trial.wants_one(IngestDiskTime) {
            let elapsed = time_sequential_write(trial.directory, entries.get_size_bytes())?;
            trial.figure(IngestDiskTime, nanos_each(elapsed, trial.data.keys));
        }
        for scenario in range_deletes::SCENARIOS {
            if trial.wants(scenario.delete_row..=scenario.seek_row) {
                range_deletes::measure_range_deletes::<E>(trial, &entries, &scenario)?;
            }
        }
    }
    if trial.wants_one(Merge) {
        counters::measure_merges::<E>(trial)?;
    }
    Ok(())
}
