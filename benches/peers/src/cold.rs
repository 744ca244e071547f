//! The rows of `--cold`, on a store of twenty times the engine's cache whose files are not in the page
//! cache. Each row opens the store anew, and first fills the engine's cache with requests of its own kind.

use std::path::Path;

use anyhow::Result;

use crate::cells::Workload::{self, *};
use crate::engines::{Engine, Name, ScanKind, Shared};
use crate::page_cache::{Eviction, time_cold_requests};
use crate::requests::{Mix, Requests};
use crate::trial::{Trial, fold, nanos_each};
use crate::usage::{read_peak_megabytes, read_process_counter};
use crate::values::Values;

const CACHE_DIVISOR: u64 = 20;
/// The files are evicted before this many requests. They read a sixtieth of the default store.
const EVICTION_INTERVAL: usize = 3200;
const GET_MANY_KEY_COUNT: usize = 64;
/// A skewed row is preceded by this many gets for each record that the cache could hold.
const WARM_UP_GETS_PER_RECORD: u64 = 4;
const PAGE_BYTES: u64 = 4096;

pub fn run_rows<E: Engine>(trial: &Trial) -> Result<()> {
    if !trial.wants(ColdFill..=ColdMemory) {
        return Ok(());
    }
    let directory = tempfile::tempdir_in(trial.directory)?;
    let cache_bytes = trial.data.bytes() / CACHE_DIVISOR;
    let row_cache = trial.engine == Name::RocksdbRowCache;
    let shared = Shared { cache_bytes, row_cache, cold: true, ..trial.create_settings() };
    trial.batch_fill(&E::open(directory.path(), shared)?, ColdFill)?;

    // The rows that write are last.
    for (row, mix, request_count) in [
        (ColdUniformGet, Mix::Present, 32_000),
        (ColdGetMany, Mix::Present, 64_000),
        (ColdSeekAndRead, Mix::Seeks, 9600),
        (ColdZipfianGet, Mix::Zipfian, 64_000),
        (ColdForwardScan, Mix::Present, 0),
        (ColdReverseScan, Mix::Present, 0),
        (ColdYcsbC, Mix::Ycsb('c'), 32_000),
        (ColdYcsbB, Mix::Ycsb('b'), 32_000),
        (ColdYcsbA, Mix::Ycsb('a'), 64_000),
        (ColdYcsbE, Mix::Ycsb('e'), 6400),
    ] {
        if trial.wants_one(row) {
            let full_scans = request_count == 0;
            let db = E::open(directory.path(), Shared { full_scans, ..shared })?;
            db.settle()?;
            let store = ColdStore { trial, directory: directory.path(), db };
            store.warm_engine_cache(mix, cache_bytes)?;
            match row {
                ColdForwardScan | ColdReverseScan => store.measure_scan(row),
                _ => store.measure_requests(row, mix, request_count),
            }?;
        }
    }
    trial.figure(ColdMemory, read_peak_megabytes()?);
    Ok(())
}

struct ColdStore<'a, E> {
    trial: &'a Trial<'a>,
    directory: &'a Path,
    db: E,
}

impl<E: Engine> ColdStore<'_, E> {
    fn warm_engine_cache(&self, mix: Mix, cache_bytes: u64) -> Result<()> {
        let Trial { data, .. } = self.trial;
        let record_count = WARM_UP_GETS_PER_RECORD * data.keys / CACHE_DIVISOR;
        let (mix, request_count) = match mix {
            Mix::Zipfian => (mix, record_count),
            // YCSB's distribution has a long tail, so its hot keys are few.
            Mix::Ycsb(_) => (Mix::Ycsb('c'), record_count / 4),
            _ => (Mix::Present, cache_bytes / PAGE_BYTES),
        };
        self.trial.play(&self.db, &self.trial.draw(mix, request_count as usize, 0)).map(drop)
    }

    fn measure_requests(&self, row: Workload, mix: Mix, request_count: usize) -> Result<()> {
        let mut stored_count = self.trial.data.keys;
        let lists = (0..request_count / EVICTION_INTERVAL).map(|index| {
            let seed = (row as u64) << 32 | index as u64;
            Requests::draw(self.trial.data, mix, EVICTION_INTERVAL, seed, &mut stored_count)
        });
        let (lists, mut digest) = (Vec::from_iter(lists), 0);
        let initial_read_bytes = read_process_counter("io", "read_bytes:")?;
        let elapsed =
            time_cold_requests(self.directory, &lists, self.select_eviction(), |requests| {
                let list_digest = match row {
                    ColdGetMany => self.trial.play_get_many(&self.db, requests, GET_MANY_KEY_COUNT),
                    _ => self.trial.play(&self.db, requests),
                };
                list_digest.map(|list_digest| fold(&mut digest, list_digest))
            })?;
        (self.trial.report)(row, nanos_each(elapsed, request_count as u64), Some(digest));
        if row == ColdUniformGet {
            let read_bytes = read_process_counter("io", "read_bytes:")? - initial_read_bytes;
            self.trial.figure(ColdBytesPerGet, read_bytes / request_count as f64);
        }
        Ok(())
    }

    fn measure_scan(&self, row: Workload) -> Result<()> {
        let (values, mut digest) = (Values::new(self.trial.data), 0);
        let elapsed = time_cold_requests(self.directory, &[()], self.select_eviction(), |()| {
            let kind = if row == ColdForwardScan { ScanKind::Forward } else { ScanKind::Backward };
            self.trial.scan(&self.db, kind, &values, &mut digest).map(drop)
        })?;
        (self.trial.report)(row, nanos_each(elapsed, self.trial.data.keys), Some(digest));
        Ok(())
    }

    fn select_eviction(&self) -> Eviction {
        if self.trial.evicts_files { Eviction::Every(1) } else { Eviction::Never }
    }
}
