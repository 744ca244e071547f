//! Reads from the engine's cache (cached), the page cache (warm) and the disk (cold).
//!
//! Each row opens the store anew, and compares every byte of every value with the expected one.
//! Request counts follow from the data set, so the rows suit values of any size.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cells::Workload::{self, *};
use crate::engines::{Engine, ScanKind, Shared};
use crate::page_cache::{Eviction, load_files, time_cold_requests};
use crate::requests::{Action, Mix, Requests, SEEK_ENTRY_COUNT};
use crate::trial::{Trial, fold, nanos_each};
use crate::values::Values;

const PAGE_BYTES: u64 = 4096;
/// The hot set is the data over this, and has the usual cache, which is larger than all the data.
const HOT_SET_DIVISOR: u64 = 16;
/// In warm and cold rows, the engine's cache is the data over this.
const CACHE_DIVISOR: u64 = 20;
/// Between evictions, cold requests read at most the data over this, so that few find their pages
/// in the page cache.
const EVICTION_DIVISOR: u64 = 64;
const MAX_EVICTION_INTERVAL: u64 = 3200;

type Request<'a> = (Action, u64, &'a [u8]);

pub fn measure_reads<E: Engine>(trial: &Trial, directory: &Path, shared: Shared) -> Result<()> {
    if trial.wants(CachedGet..=ColdScan) {
        load_files(directory)?;
    }
    if trial.wants_one(CachedGet) {
        Reader::<E>::open(trial, directory, shared)?.measure_cached_gets()?;
    }
    // The cold rows are last, because they empty the page cache.
    for row in [WarmGet, WarmSeek, WarmScan, ColdGet, ColdSeek, ColdScan] {
        if !trial.wants_one(row) {
            continue;
        }
        let cache_bytes = trial.data.bytes() / CACHE_DIVISOR;
        let full_scans = matches!(row, WarmScan | ColdScan);
        let reader =
            Reader::<E>::open(trial, directory, Shared { cache_bytes, full_scans, ..shared })?;
        reader.warm_engine_cache(cache_bytes)?;
        match row {
            WarmGet => reader.measure_requests(row, Mix::Present, 200_000, 1 << 30),
            WarmSeek => reader.measure_requests(row, Mix::Seeks, 20_000, 1 << 30),
            ColdGet => reader.measure_requests(row, Mix::Present, 12_800, 256 << 20),
            ColdSeek => reader.measure_requests(row, Mix::Seeks, 3200, 256 << 20),
            _ => reader.measure_scan(row),
        }?;
    }
    Ok(())
}

/// An open, settled store, and what checks its answers.
struct Reader<'a, E> {
    trial: &'a Trial<'a>,
    directory: &'a Path,
    db: E,
    values: Values,
}

impl<'a, E: Engine> Reader<'a, E> {
    fn open(trial: &'a Trial, directory: &'a Path, shared: Shared) -> Result<Self> {
        let db = E::open(directory, shared)?;
        db.settle()?;
        Ok(Self { trial, directory, db, values: Values::new(trial.data) })
    }

    /// Gets about `cache_bytes` of random keys, which also loads indexes and filters.
    fn warm_engine_cache(&self, cache_bytes: u64) -> Result<()> {
        let request_count = cache_bytes.div_ceil(self.estimate_request_bytes(Mix::Present));
        self.execute_all(&self.trial.draw(Mix::Present, request_count as usize, 0)).map(drop)
    }

    fn measure_cached_gets(&self) -> Result<()> {
        let mut hot_set = self.trial.data;
        hot_set.keys = hot_set.keys.div_ceil(HOT_SET_DIVISOR);
        let request_count = (4 * hot_set.keys).min(400_000);
        let requests =
            Requests::draw(hot_set, Mix::Present, request_count as usize, CachedGet as u64, &mut {
                hot_set.keys
            });
        // With the untimed pass of `time_passes`, this warms a cache that admits on a second read.
        self.execute_all(&requests)?;
        self.trial.time_passes(CachedGet, request_count, || self.execute_all(&requests))
    }

    /// Times up to `max_count` requests, which read at most `max_bytes` and the size of the data.
    /// They run once: a repeated list would favour the engine's cache over uniform requests.
    fn measure_requests(
        &self,
        row: Workload,
        mix: Mix,
        max_count: u64,
        max_bytes: u64,
    ) -> Result<()> {
        let (data_bytes, request_bytes) =
            (self.trial.data.bytes(), self.estimate_request_bytes(mix));
        let request_count = (max_bytes.min(data_bytes) / request_bytes).clamp(1, max_count);
        let eviction_interval =
            (data_bytes / EVICTION_DIVISOR / request_bytes).clamp(1, MAX_EVICTION_INTERVAL);
        let requests = self.trial.draw(mix, request_count as usize, row as u64);
        let (requests, mut digest) = (Vec::from_iter(requests.iter()), 0);
        let elapsed =
            self.time_requests(row, &requests, eviction_interval as usize, |&request| {
                self.execute_request(request, &mut digest)
            })?;
        (self.trial.report)(row, nanos_each(elapsed, request_count), Some(digest));
        Ok(())
    }

    /// A scan is one request. It reads each entry once, and an eviction during it would only
    /// discard readahead.
    fn measure_scan(&self, row: Workload) -> Result<()> {
        let (expected_count, mut digest) = (self.trial.data.keys, 0);
        let elapsed = self.time_requests(row, &[()], 1, |()| {
            let key_count =
                self.trial.scan(&self.db, ScanKind::Forward, &self.values, &mut digest)?;
            ensure!(
                key_count == expected_count,
                "scanned {key_count} keys; expected {expected_count}"
            );
            Ok(())
        })?;
        (self.trial.report)(row, nanos_each(elapsed, expected_count), Some(digest));
        Ok(())
    }

    /// Only a cold `row` uses `eviction_interval`.
    fn time_requests<T>(
        &self,
        row: Workload,
        requests: &[T],
        eviction_interval: usize,
        execute: impl FnMut(&T) -> Result<()>,
    ) -> Result<Duration> {
        if matches!(row, ColdGet | ColdSeek | ColdScan) {
            return time_cold_requests(
                self.directory,
                requests,
                Eviction::Every(eviction_interval),
                execute,
            );
        }
        let started = Instant::now();
        requests.iter().try_for_each(execute)?;
        Ok(started.elapsed())
    }

    /// The mean bytes that a request reads from files, which is at least one page.
    fn estimate_request_bytes(&self, mix: Mix) -> u64 {
        let entry_count = if let Mix::Seeks = mix { SEEK_ENTRY_COUNT.into() } else { 1 };
        (entry_count * self.trial.data.bytes() / self.trial.data.keys).max(PAGE_BYTES)
    }

    /// Returns the digest of the answers. `Trial::play` would build a value buffer on each call,
    /// which takes longer than a cached get of that size.
    fn execute_all(&self, requests: &Requests) -> Result<u64> {
        let mut digest = 0;
        requests.iter().try_for_each(|request| self.execute_request(request, &mut digest))?;
        Ok(digest)
    }

    #[inline]
    fn execute_request(&self, (action, number, key): Request, digest: &mut u64) -> Result<()> {
        match action {
            Action::Get => {
                self.db.get(key, |answer| fold(digest, self.values.check(number, answer)))
            }
            Action::Scan(entry_count) => {
                let range = ScanKind::From(key, entry_count.into());
                self.trial.scan(&self.db, range, &self.values, digest).map(drop)
            }
            Action::Insert | Action::GetThenInsert => unreachable!("a read row drew a write"),
        }
    }
}
