//! Evenly spaced range deletes that cover half of the keys, and then reads.
//!
//! The deletes are buffered and in random order. Their row times the calls alone, because engines
//! differ in whether they then reclaim the space, which two rows without a target show. As in the
//! default rows, reads follow a flush, settling and a warm-up. They draw from all the original keys,
//! so half of the gets find nothing, and half of the seeks start in a deleted range.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use super::ingest::SortedEntries;
use crate::cells::Workload::{self, *};
use crate::data::mix;
use crate::engines::Calls;
use crate::requests::Mix;
use crate::trial::{Trial, nanos_each};
use crate::usage::measure_disk_bytes;

const GET_COUNT: usize = 400_000;
/// Few, because in an engine without range tombstones a seek can skip thousands of point tombstones.
const SEEK_COUNT: usize = 20_000;

/// A number of range deletes, and the rows that report it.
pub struct Scenario {
    range_count: usize,
    pub delete_row: Workload,
    settled_row: Workload,
    disk_row: Workload,
    get_row: Workload,
    pub seek_row: Workload,
}

pub const SCENARIOS: [Scenario; 2] = [
    Scenario {
        range_count: 1000,
        delete_row: RangeDeletes,
        settled_row: RangeDeletesSettled,
        disk_row: DiskAfterRangeDeletes,
        get_row: GetAfterRangeDeletes,
        seek_row: SeekAfterRangeDeletes,
    },
    Scenario {
        range_count: 100_000,
        delete_row: ManyRangeDeletes,
        settled_row: ManyRangeDeletesSettled,
        disk_row: DiskAfterManyRangeDeletes,
        get_row: GetAfterManyRangeDeletes,
        seek_row: SeekAfterManyRangeDeletes,
    },
];

pub fn measure_range_deletes<E: Calls>(
    trial: &Trial,
    entries: &SortedEntries,
    scenario: &Scenario,
) -> Result<()> {
    let key_count = trial.data.keys;
    let directory = tempfile::tempdir_in(trial.directory)?;
    let db = E::open(directory.path(), trial.create_settings())?;
    db.ingest(entries.iter())?;
    db.settle()?;
    // This warms the cache for an engine that must read a range to delete it.
    trial.check_full_scan(&db, key_count)?;

    let ranges = select_ranges(key_count as usize, scenario.range_count);
    let bounds =
        Vec::from_iter(ranges.iter().map(|range| {
            (entries.get_key(range.start).to_vec(), entries.get_key(range.end).to_vec())
        }));
    let started = Instant::now();
    bounds.iter().try_for_each(|(start_key, end_key)| db.remove_range(start_key, end_key))?;
    let delete_nanos = nanos_each(started.elapsed(), ranges.len() as u64);
    trial.figure(scenario.settled_row, (db.settle()? - started).as_secs_f64() * 1e3);

    let mut is_deleted = vec![false; key_count as usize];
    for index in ranges.into_iter().flatten() {
        is_deleted[entries.get_key_number(index) as usize] = true;
    }
    let live_count = is_deleted.iter().filter(|&&is_deleted| !is_deleted).count();
    let digest = trial.check_full_scan(&db, live_count as u64)?;
    (trial.report)(scenario.delete_row, delete_nanos, Some(digest));

    for (row, mix, request_count) in
        [(scenario.get_row, Mix::Present, GET_COUNT), (scenario.seek_row, Mix::Seeks, SEEK_COUNT)]
    {
        // The seed is fixed, so that every scenario has the same requests.
        let mut requests = trial.draw(mix, request_count, 0);
        requests.expect_absent(|key_number| is_deleted[key_number as usize]);
        trial.time_passes(row, request_count as u64, || trial.play(&db, &requests))?;
    }
    // fjall keeps some obsolete files until it is closed.
    drop(db);
    trial.figure(scenario.disk_row, measure_disk_bytes(directory.path())? as f64 / 1e6);
    Ok(())
}

/// Splits the indexes `0..key_count` into `range_count` intervals, and returns the first half of
/// each, in random order. `range_count` is capped at `key_count / 2`, so that no range is empty.
fn select_ranges(key_count: usize, range_count: usize) -> Vec<Range<usize>> {
    let range_count = range_count.min(key_count / 2);
    let get_boundary = |half_index| half_index * key_count / (2 * range_count);
    let mut ranges = Vec::from_iter(
        (0..range_count).map(|index| get_boundary(2 * index)..get_boundary(2 * index + 1)),
    );
    ranges.sort_unstable_by_key(|range| mix(range.start as u64));
    ranges
}
