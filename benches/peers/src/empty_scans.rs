//! The row of `--empty-scans`: scans of short ranges that hold no key, from a cold disk.
//!
//! The keys are random 64-bit integers, whatever the data set's shape. Skipstone has a range filter.
//! The peers' filters cannot help, since the ranges share no fixed prefix. Each engine is given both
//! bounds, and has its indexes and filters in memory.

use anyhow::{Result, ensure};

use crate::cells::Workload::ColdEmptyScan;
use crate::data::mix;
use crate::engines::{Calls, Shared};
use crate::page_cache::{Eviction, time_cold_requests};
use crate::trial::{Trial, nanos_each};

const RANGE_FILTER_BITS_PER_KEY: f64 = 16.0;
const RANGE_LEN: u64 = 1 << 10;
const VALUE_BYTES: usize = 100;
const SCAN_COUNT: u64 = 32_000;
/// The engine's cache is the data over this.
const CACHE_DIVISOR: u64 = 20;
/// Between evictions there is one scan for this many keys, so that few find their pages in the page cache.
const KEYS_PER_COLD_SCAN: u64 = 2500;

pub fn measure_empty_scans<E: Calls>(trial: &Trial) -> Result<()> {
    if !trial.wants_one(ColdEmptyScan) {
        return Ok(());
    }
    let key_count = trial.data.keys;
    let directory = tempfile::tempdir_in(trial.directory)?;
    let shared = Shared {
        cache_bytes: key_count * (8 + VALUE_BYTES as u64) / CACHE_DIVISOR,
        range_filter_bits_per_key: RANGE_FILTER_BITS_PER_KEY,
        cold: true,
        ..trial.create_settings()
    };
    let db = E::open(directory.path(), shared)?;
    for number in 0..key_count {
        let key = mix(number).to_be_bytes();
        db.insert(&key, &std::array::from_fn::<u8, VALUE_BYTES, _>(|index| key[index % 8]))?;
    }
    db.settle()?;
    drop(db);

    let db = E::open(directory.path(), shared)?;
    db.settle()?;
    let count_keys = |number: u64| {
        let start = mix(number);
        db.count_range(&start.to_be_bytes(), &start.saturating_add(RANGE_LEN).to_be_bytes())
    };
    // This loads the indexes and filters. `mix` is a bijection, so higher numbers give absent keys.
    for number in 0..key_count.min(SCAN_COUNT) {
        ensure!(count_keys(number)? > 0, "the scan from key number {number} found no key");
        count_keys(key_count + SCAN_COUNT + number)?;
    }

    let eviction_interval = key_count.div_ceil(KEYS_PER_COLD_SCAN) as usize;
    // The first scan finds a key, since `time_cold_requests` requires at least one read from the disk.
    let (numbers, mut found_count) =
        (Vec::from_iter((key_count - 1..).take(SCAN_COUNT as usize)), 0);
    let elapsed = time_cold_requests(
        directory.path(),
        &numbers,
        Eviction::Every(eviction_interval),
        |&number| count_keys(number).map(|count| found_count += count),
    )?;
    (trial.report)(ColdEmptyScan, nanos_each(elapsed, SCAN_COUNT), Some(found_count));
    Ok(())
}
