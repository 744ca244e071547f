//! Two sketches of a stream, which answer other questions than "is it there?".
//!
//! HyperLogLog keeps, for each of many groups of hashes, the longest row of zero bits seen. A row of
//! `n` takes about `2^n` distinct keys to turn up. The `hyperloglockless` crate does the work.
//!
//! Count-Min gives a key one counter in each of a few rows. Other keys only ever add to those, so the
//! smallest is the best estimate, and is never too low.

use std::f64::consts::E;

use crate::error::{Result, check_range};
use crate::filter::{KeyHash, classic_places};

/// Estimates how many distinct keys it has seen.
#[derive(Clone)]
pub struct HyperLogLog(hyperloglockless::HyperLogLog);

impl HyperLogLog {
    /// An empty sketch with at most this relative standard `error`, from 0.0025 to 0.25. It takes
    /// about `1 / error²` bytes.
    pub fn new(error: f64) -> Result<Self> {
        check_range("error", error, 0.0025..=0.25)?;
        let precision = (4..18).find(|&bits| hyperloglockless::error_for_precision(bits) <= error);
        Ok(Self(hyperloglockless::HyperLogLog::seeded(precision.unwrap_or(18), 0)))
    }

    /// Notes `key`.
    pub fn insert(&mut self, key: &[u8]) {
        self.0.insert_hash(KeyHash::of(key).0);
    }

    /// The estimate.
    pub fn distinct_keys(&self) -> u64 {
        self.0.raw_count().round() as u64
    }
}

/// Estimates how often each key has come.
#[derive(Clone)]
pub struct CountMin {
    counters: Vec<u64>,
    columns: usize,
    total: u64,
}

impl CountMin {
    /// An empty sketch whose estimate is too high by more than `error` times all the keys seen only
    /// with a chance of `failure`. Both are from 1e-6 to 0.5.
    pub fn new(error: f64, failure: f64) -> Result<Self> {
        check_range("error", error, 1e-6..=0.5)?;
        check_range("failure", failure, 1e-6..=0.5)?;
        let (columns, rows) = ((E / error).ceil() as usize, (-failure.ln()).ceil() as usize);
        Ok(Self { counters: vec![0; rows * columns], columns, total: 0 })
    }

    fn places(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let rows = (0..self.counters.len()).step_by(self.columns);
        rows.zip(classic_places(KeyHash::of(key), self.columns)).map(|(row, column)| row + column)
    }

    /// Counts `key` once, and returns its new estimate.
    pub fn insert(&mut self, key: &[u8]) -> u64 {
        self.total += 1;
        self.places(key).fold(u64::MAX, |least, at| {
            self.counters[at] += 1;
            least.min(self.counters[at])
        })
    }

    /// The estimate for `key`, which is never too low.
    pub fn count(&self, key: &[u8]) -> u64 {
        self.places(key).map(|at| self.counters[at]).min().unwrap_or(0)
    }

    /// What an estimate should be too high by at most.
    pub fn error_bound(&self) -> u64 {
        (E * self.total as f64 / self.columns as f64) as u64
    }
}

/// The number of distinct keys in a stream, within about 1%, and its hottest keys, in 1.1 MB.
#[derive(Clone)]
pub struct Summary {
    distinct: HyperLogLog,
    counts: CountMin,
    /// From the hottest down, with the estimate when each last came.
    hottest: Vec<(Vec<u8>, u64)>,
    wanted: usize,
}

impl Summary {
    /// An empty summary that keeps so many `hottest` keys.
    pub fn new(hottest: usize) -> Self {
        let (distinct, counts) = HyperLogLog::new(0.005)
            .ok()
            .zip(CountMin::new(1e-4, 0.01).ok())
            .expect("these are in range");
        Self { distinct, counts, hottest: Vec::new(), wanted: hottest }
    }

    /// Notes `key`.
    pub fn insert(&mut self, key: &[u8]) {
        self.distinct.insert(key);
        let count = self.counts.insert(key);
        if self.hottest.len() < self.wanted
            || self.hottest.last().is_some_and(|last| count > last.1)
        {
            self.hottest.retain(|(other, _)| other != key);
            let at = self.hottest.partition_point(|&(_, other)| other >= count);
            self.hottest.insert(at, (key.into(), count));
            self.hottest.truncate(self.wanted);
        }
    }

    /// All the keys seen, repeats too.
    pub fn keys(&self) -> u64 {
        self.counts.total
    }

    /// See [`HyperLogLog`].
    pub fn distinct_keys(&self) -> u64 {
        self.distinct.distinct_keys()
    }

    /// See [`CountMin`].
    pub fn error_bound(&self) -> u64 {
        self.counts.error_bound()
    }

    /// The hottest keys with their estimates, less any that could well have come only once.
    pub fn hottest(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.hottest
            .iter()
            .map(|(key, count)| (&key[..], *count))
            .filter(|&(_, count)| count > self.error_bound() + 1)
    }
}
