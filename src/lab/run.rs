//! Running one point: loading its tree, and executing its requests on the reopened store.

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tempfile::TempDir;

use super::interval::Spread;
use super::point::Point;
use super::requests::Action;
use super::scratch::ScratchFs;
use super::sizing::Flusher;
use crate::db::{Db, Options};
use crate::engine::compaction::WriteLoad;
use crate::engine::metrics::Metrics;
use crate::engine::refilter::rebuild_outdated_filters;
use crate::engine::settings::{Allocation, Background, Durability, Settings};
use crate::error::{IoContext, Result};
use crate::filter::KeyHash;
use crate::fs::RealFs;

/// Values are slices of this many 100-byte segments, each 50 random bytes repeated once.
const SEGMENT_COUNT: usize = 4096;
/// The number of keys or operations between progress callbacks.
const PROGRESS_INTERVAL: u64 = 4096;
/// The number of operations between chances for `Adaptive` to rebuild filters.
const ADAPTATION_INTERVAL: u64 = 1024;

/// The measurements of one point. Only the times differ from run to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The point that was run.
    pub point: Point,
    /// The point's value on each axis.
    pub labels: Vec<String>,
    /// The effective settings of the point's store.
    pub settings: Settings,
    /// Whether its tree was loaded without filters and then refiltered. Otherwise its filters are
    /// as flushes and compactions left them.
    pub is_refiltered: bool,
    /// The counts of the operations, without the load, and the sizes at their end.
    pub metrics: Metrics,
    /// A 95% interval for `metrics.false_positives`, which allows for repeated keys.
    pub wasted_reads_interval: RangeInclusive<f64>,
    /// The bytes of SSTables, filter files and blob files written for each byte of keys and values, the
    /// load included.
    pub write_amplification: Option<f64>,
    /// The size of those files at the end, for each byte of the keys and values that a scan finds.
    pub space_amplification: Option<f64>,
    /// The time spent inside the store.
    pub latency: Latency,
}

/// How long a point's operations took, with the flushes and compactions that they triggered.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Latency {
    /// The total time of all operations.
    pub total: Duration,
    /// The total time of the point lookups.
    pub of_gets: Duration,
    /// The median latency.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The 99.9th percentile.
    pub p999: Duration,
    /// The maximum latency.
    pub max: Duration,
}

/// Counts keys loaded and operations made.
pub struct Progress<'a> {
    pub done: u64,
    pub callback: &'a mut dyn FnMut(u64),
}

impl Progress<'_> {
    fn advance(&mut self) {
        self.done += 1;
        if self.done.is_multiple_of(PROGRESS_INTERVAL) {
            (self.callback)(self.done);
        }
    }
}

struct ValueGenerator {
    segments: Vec<u8>,
    bytes: usize,
    value_count: u64,
}

impl ValueGenerator {
    fn new(point: &Point) -> Self {
        let bytes = point.value_bytes as usize;
        let noise = |index: usize| {
            KeyHash::of(&((index / 100 * 50 + index % 50) as u64).to_le_bytes()).0 as u8
        };
        Self {
            segments: (0..100 * SEGMENT_COUNT + bytes).map(noise).collect(),
            bytes,
            value_count: 0,
        }
    }

    fn next(&mut self) -> &[u8] {
        self.value_count += 1;
        &self.segments[100 * KeyHash::of(&self.value_count.to_le_bytes()).place(SEGMENT_COUNT)..]
            [..self.bytes]
    }
}

/// A closed store that holds a point's records.
pub struct LoadedStore {
    directory: TempDir,
    metrics: Metrics,
    live_bytes: u64,
}

/// Only its owner can enter the directory, since a trace's keys may be confidential.
fn create_private_directory(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("skipstone-").tempdir_in(parent).with_io_context("create a directory in", parent)
}

impl LoadedStore {
    pub fn new(
        scratch_directory: &Path,
        point: &Point,
        options: Options,
        progress: &mut Progress,
    ) -> Result<Self> {
        let (directory, mut key, mut values) =
            (create_private_directory(scratch_directory)?, Vec::new(), ValueGenerator::new(point));
        let db = options
            .background(Background::Inline)
            .durability(Durability::Buffered)
            .file_system(ScratchFs)
            .open(&directory)?;
        let mut flusher = Flusher::new(point);
        for record in 0..point.get_loaded_key_count() {
            point.workload.encode_record_key(record, point.seed, &mut key);
            db.insert(&key, values.next())?;
            flusher.record_write(&db)?;
            progress.advance();
        }
        db.flush()?;
        let metrics = db.metrics();
        db.close().map(|()| Self { directory, live_bytes: metrics.written_bytes, metrics })
    }

    /// Runs `point` on the tree itself.
    pub fn run(self, point: Point, progress: &mut Progress) -> Result<Outcome> {
        self.measure(point, self.directory.path(), None, progress)
    }

    /// Runs `point`, which only reads, on a checkpoint that is given its filters.
    pub fn run_refiltered(
        &self,
        scratch_directory: &Path,
        point: Point,
        progress: &mut Progress,
    ) -> Result<Outcome> {
        let directory = create_private_directory(scratch_directory)?;
        let path = directory.path().join("store");
        Options::new()
            .file_system(ScratchFs)
            .read_only(true)
            .open(&self.directory)?
            .checkpoint(&path)?;
        // Otherwise `bits_per_key` would be the store's persisted value, which is 0.
        let options = point.options.clone().bits_per_key(point.options.settings()?.bits_per_key);
        let options =
            options.range_filter_bits_per_key(point.options.settings()?.range_filter_bits_per_key);
        let db = options.file_system(ScratchFs).background(Background::Manual).open(&path)?;
        if db.settings().allocation == Allocation::Adaptive {
            // Train the allocation on a different request stream than the measured one.
            point.for_each_request(!point.seed, |_, key| db.contains_key(key).map(drop))?;
        }
        db.refilter()?;
        let filter_file_bytes = db.metrics().refilter_written_bytes;
        db.close()?;
        self.measure(point, &path, Some(filter_file_bytes), progress)
    }

    fn measure(
        &self,
        point: Point,
        path: &Path,
        filter_file_bytes: Option<u64>,
        progress: &mut Progress,
    ) -> Result<Outcome> {
        let options = point.options.clone().file_system(RealFs).background(Background::Inline);
        let db = options.read_only(point.is_read_only()).open(path)?;
        // This loads every filter and index, so that no get is charged for that.
        db.tables();
        let (latency, spread) = execute_requests(&point, &db, progress)?;
        let (metrics, settings) = (db.metrics(), db.settings());

        let written_bytes = self.metrics.written_file_bytes()
            + metrics.written_file_bytes()
            + filter_file_bytes.unwrap_or(0);
        let live_bytes = if point.is_read_only() {
            self.live_bytes
        } else {
            flush_and_count_live_bytes(&db, point.value_bytes)?
        };
        let file_bytes = db.metrics().file_bytes + filter_file_bytes.unwrap_or(0);
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        Ok(Outcome {
            labels: Vec::new(),
            is_refiltered: filter_file_bytes.is_some(),
            wasted_reads_interval: spread.interval(metrics.false_positives),
            write_amplification: ratio(
                written_bytes,
                self.metrics.written_bytes + metrics.written_bytes,
            ),
            space_amplification: ratio(file_bytes, live_bytes),
            point,
            settings,
            metrics,
            latency,
        })
    }
}

/// Every value has `value_bytes`, so none is read.
fn flush_and_count_live_bytes(db: &Db, value_bytes: u64) -> Result<u64> {
    db.flush()?;
    let (mut keys, mut bytes) = (db.iter().keys(), 0);
    while let Some(key) = keys.next_borrowed().transpose()? {
        bytes += key.len() as u64 + value_bytes;
    }
    Ok(bytes)
}

fn execute_requests(point: &Point, db: &Db, progress: &mut Progress) -> Result<(Latency, Spread)> {
    let (mut values, mut checks, mut spread) =
        (ValueGenerator::new(point), Vec::new(), Spread::default());
    let mut times =
        Histogram::<u64>::new_with_bounds(1, u64::MAX / 2, 2).expect("the bounds are valid");
    let (mut total, mut of_gets) = (Duration::ZERO, Duration::ZERO);
    let mut flusher = Flusher::new(point);
    let can_adapt = db.settings().allocation == Allocation::Adaptive && !point.is_read_only();
    point.for_each_request(point.seed, |action, key| {
        checks.clear();
        let started = Instant::now();
        let is_get = matches!(action, Action::Get | Action::GetThenPut | Action::PutIfAbsent);
        let is_found = is_get && db.get_with_checks(key, &mut checks)?.is_some();
        let mut elapsed = started.elapsed();
        of_gets += if is_get { elapsed } else { Duration::ZERO };
        match action {
            Action::Get => {}
            Action::PutIfAbsent if is_found => {}
            Action::Put | Action::GetThenPut | Action::PutIfAbsent => {
                db.insert(key, values.next())?;
                flusher.record_write(db)?;
            }
            Action::Remove => {
                db.remove(key)?;
                flusher.record_write(db)?;
            }
            Action::ScanPrefix => _ = black_box(db.prefix(key).try_count()?),
            Action::Scan(length) => {
                let mut entries = db.range(key..);
                for _ in 0..length {
                    let Some(entry) = entries.next_borrowed() else { break };
                    black_box(entry?);
                }
            }
        }
        if action != Action::Get {
            elapsed = started.elapsed();
        }
        total += elapsed;
        times.saturating_record(elapsed.as_nanos() as u64);
        spread.add(&checks);
        // Under `Inline` only a write starts background work, and a trace may end in a long run of gets.
        if can_adapt && times.len().is_multiple_of(ADAPTATION_INTERVAL) {
            while rebuild_outdated_filters(&db.engine, WriteLoad::Busy)?.is_some() {}
        }
        progress.advance();
        Ok(())
    })?;
    let [p50, p99, p999, max] =
        [0.5, 0.99, 0.999, 1.0].map(|share| Duration::from_nanos(times.value_at_quantile(share)));
    Ok((Latency { total, of_gets, p50, p99, p999, max }, spread))
}
