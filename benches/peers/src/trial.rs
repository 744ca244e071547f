//! One store through the chosen workloads, in a process of its own.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cells::Workload;
use crate::data::{ABSENT, Data, Shape, mix};
use crate::engines::{Engine, Name, ScanKind, Shared, Transact};
use crate::requests::{Action, Mix, Requests};
use crate::usage::{measure_disk_bytes, read_peak_megabytes, read_process_counter};
use crate::values::Values;

const REQUESTS: usize = 400_000;
/// Both stores compact level 0 at so many flushes.
const LEVEL0_CYCLE: u64 = 4;
const WASTE_REQUESTS: u64 = 400_000;
const BATCH_KEYS: u64 = 1000;
const SYNCED_INSERTS: u64 = 4000;
/// A workload that only reads is repeated until it has run so long.
const LEAST_TIME: Duration = Duration::from_millis(300);

pub struct Trial<'a> {
    pub data: Data,
    pub engine: Name,
    pub directory: &'a Path,
    pub workloads: &'a [Workload],
    /// Skipstone's threshold in the rows with large values, or `None` for its default.
    pub blob_threshold_bytes: Option<u64>,
    /// Whether the rows of `--cold` evict the store's files from the page cache.
    pub evicts_files: bool,
    /// Takes a figure, and the digest of the answers behind it.
    pub report: &'a (dyn Fn(Workload, f64, Option<u64>) + Sync),
}

pub fn nanos_each(time: Duration, count: u64) -> f64 {
    time.as_nanos() as f64 / count as f64
}

#[inline]
pub fn fold(digest: &mut u64, number: u64) {
    *digest = digest.rotate_left(5).wrapping_add(number);
}

/// Times `write` until background work has ended and the data is synced.
pub fn time_writes(db: &impl Engine, write: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    write()?;
    let settled = db.settle()?;
    // `settle` can return later than `settled`, and that idle time is not counted.
    let sync_started = Instant::now();
    db.sync()?;
    Ok(settled - started + sync_started.elapsed())
}

/// Calls `run` with each thread's index.
pub fn run_threads(thread_count: u64, run: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let run = &run;
        let threads =
            Vec::from_iter((0..thread_count).map(|index| scope.spawn(move || run(index))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

impl Trial<'_> {
    pub fn create_settings(&self) -> Shared {
        // Large enough for all the data: 1 GiB, or more for a larger store.
        let cache_bytes = (self.data.bytes() * 5 / 4).next_power_of_two().max(1 << 30);
        Shared {
            cache_bytes,
            memtable_bytes: self.data.memtable_bytes(),
            synced: false,
            ribbon: matches!(self.engine, Name::SkipstoneRibbon | Name::RocksdbRibbon),
            lz4: self.data.lz4,
            counts: false,
            separates_values: false,
            blob_threshold_bytes: None,
            full_scans: false,
            has_counters: false,
            has_deletes: false,
            cold: false,
            row_cache: false,
            range_filter_bits_per_key: 0.0,
        }
    }

    pub fn run<E: Engine>(&self) -> Result<()> {
        let shared = self.create_settings();
        if self.wants(Workload::Fill..=Workload::Transaction) {
            let directory = tempfile::tempdir_in(self.directory)?;
            self.fill(E::open(directory.path(), shared)?, directory.path())?;
            self.open::<E>(directory.path(), shared)?;
            if self.wants(Workload::ReadMemory..=Workload::TwoReaders) {
                self.reads(&E::open(directory.path(), shared)?)?;
            }
            if self.wants_one(Workload::SmallCache) {
                let shared = Shared { cache_bytes: self.data.bytes() / 10, ..shared };
                self.time_reads(
                    &E::open(directory.path(), shared)?,
                    Workload::SmallCache,
                    Mix::Present,
                )?;
            }
            if self.wants(Workload::Levels..=Workload::Wasted) {
                self.waste(&E::open(directory.path(), Shared { counts: true, ..shared })?)?;
            }
            if self.wants(Workload::YcsbA..=Workload::InsertIfAbsent) {
                self.writes(&E::open(directory.path(), shared)?)?;
            }
            if self.wants_one(Workload::Transaction) {
                E::open(directory.path(), shared)?.settle()?;
                E::transacting(directory.path(), shared, |transact| self.transactions(transact))?;
            }
        }
        if self.wants_one(Workload::BatchFill) {
            let directory = tempfile::tempdir_in(self.directory)?;
            self.batch_fill(&E::open(directory.path(), shared)?, Workload::BatchFill)?;
        }
        for (workload, threads) in [(Workload::Synced1, 1), (Workload::Synced8, 8)] {
            if self.wants_one(workload) {
                let directory = tempfile::tempdir_in(self.directory)?;
                let db = E::open(directory.path(), Shared { synced: true, ..shared })?;
                self.synced(&db, workload, threads)?;
            }
        }
        let workloads = Vec::from_iter(self.workloads.iter().filter_map(|row| row.without_lz4()));
        let report = |repeated, value, digest| {
            let rows = self.workloads.iter().filter(|row| row.without_lz4() == Some(repeated));
            rows.for_each(|&row| (self.report)(row, value, digest));
        };
        if !workloads.is_empty() {
            let mut data = self.data;
            data.lz4 = true;
            Trial { data, workloads: &workloads, report: &report, ..*self }.run::<E>()?;
        }
        Ok(())
    }

    pub fn wants(&self, range: std::ops::RangeInclusive<Workload>) -> bool {
        self.workloads.iter().any(|workload| range.contains(workload))
    }

    pub fn wants_one(&self, workload: Workload) -> bool {
        self.workloads.contains(&workload)
    }

    pub fn figure(&self, workload: Workload, value: f64) {
        (self.report)(workload, value, None);
    }

    pub fn draw(&self, mix: Mix, count: usize, seed: u64) -> Requests {
        Requests::draw(self.data, mix, count, seed, &mut { self.data.keys })
    }

    pub fn insert_all(
        &self,
        db: &impl Engine,
        numbers: impl Iterator<Item = u64>,
        round: u32,
    ) -> Result<()> {
        let (mut key, mut values) = (Vec::new(), Values::new(self.data));
        numbers.into_iter().try_for_each(|number| {
            key.clear();
            self.data.push_key(number, &mut key);
            db.insert(&key, values.make(number, round))
        })
    }

    fn fill(&self, db: impl Engine, directory: &Path) -> Result<()> {
        let (written, started) = (read_process_counter("io", "wchar:")?, Instant::now());
        self.insert_all(&db, 0..self.data.keys, 0)?;
        self.figure(Workload::Fill, nanos_each(db.settle()? - started, self.data.keys));
        self.figure(
            Workload::BytesWritten,
            (read_process_counter("io", "wchar:")? - written) / 1e6,
        );
        self.figure(Workload::FillMemory, read_peak_megabytes()?);
        self.figure(Workload::Runs, db.runs()? as f64);
        drop(db);
        self.figure(Workload::BytesOnDisk, measure_disk_bytes(directory)? as f64 / 1e6);
        Ok(())
    }

    pub fn batch_fill(&self, db: &impl Engine, row: Workload) -> Result<()> {
        let (mut key, mut values, started) = (Vec::new(), Values::new(self.data), Instant::now());
        for first in (0..self.data.keys).step_by(BATCH_KEYS as usize) {
            let mut batch = db.batch();
            for number in first..self.data.keys.min(first + BATCH_KEYS) {
                key.clear();
                self.data.push_key(number, &mut key);
                db.add(&mut batch, &key, values.make(number, 0));
            }
            db.write(batch)?;
        }
        let nanos = nanos_each(db.settle()? - started, self.data.keys);
        let digest = self.play(db, &self.draw(Mix::HalfAbsent, 10_000, 0))?;
        (self.report)(row, nanos, Some(digest));
        Ok(())
    }

    fn open<E: Engine>(&self, directory: &Path, shared: Shared) -> Result<()> {
        if self.wants_one(Workload::Open) {
            let (request, started) = (self.draw(Mix::Present, 1, 0), Instant::now());
            let db = E::open(directory, shared)?;
            self.play(&db, &request)?;
            self.figure(Workload::Open, started.elapsed().as_secs_f64() * 1e6);
        }
        Ok(())
    }

    /// Waste depends most on how full level 0 is. So it is counted on the tree as the fill left it
    /// and after each of the next flushes, for one whole cycle of that level.
    fn waste(&self, db: &impl Engine) -> Result<()> {
        let (mut key, values, mut bits) = (Vec::new(), Values::new(self.data), 0.0);
        let flush_keys =
            self.data.memtable_bytes() * 2 / 3 / (self.data.bytes() / self.data.keys + 16);
        for round in 0..LEVEL0_CYCLE {
            if round > 0 {
                let first = self.data.keys + (round - 1) * flush_keys;
                self.insert_all(db, first..first + flush_keys, 0)?;
                db.settle()?;
            }
            for step in round * WASTE_REQUESTS..(round + 1) * WASTE_REQUESTS {
                // Only sequential keys run out of absent ones inside their range.
                let is_sequential = self.data.shape == Shape::Sequential;
                let number = ABSENT + if is_sequential { mix(step) % self.data.keys } else { step };
                key.clear();
                self.data.push_key(number, &mut key);
                db.get(&key, |answer| _ = values.check(number, answer))?;
            }
            bits += db.filters()?.bits_per_key / LEVEL0_CYCLE as f64;
        }
        let filters = db.filters()?;
        self.figure(Workload::Levels, filters.levels as f64);
        self.figure(Workload::FilterBits, bits);
        self.figure(
            Workload::Wasted,
            filters.wasted_reads as f64 / (LEVEL0_CYCLE * WASTE_REQUESTS) as f64,
        );
        Ok(())
    }

    /// Makes the requests, checks the answers, and returns their digest.
    pub fn play(&self, db: &impl Engine, requests: &Requests) -> Result<u64> {
        let (mut values, mut digest) = (Values::new(self.data), 0);
        for (round, (action, number, key)) in (1..).zip(requests.iter()) {
            if let Action::Get | Action::GetThenInsert = action {
                db.get(key, |answer| fold(&mut digest, values.check(number, answer)))?;
            }
            match action {
                Action::Get => {}
                Action::Insert | Action::GetThenInsert => {
                    db.insert(key, values.make(number, round))?
                }
                Action::Scan(count) => {
                    self.scan(db, ScanKind::From(key, count.into()), &values, &mut digest)?;
                }
            }
        }
        Ok(digest)
    }

    /// Like [`play`](Self::play), for gets, of which each call takes `key_count`.
    pub fn play_get_many(
        &self,
        db: &impl Engine,
        requests: &Requests,
        key_count: usize,
    ) -> Result<u64> {
        let (values, mut digest) = (Values::new(self.data), 0);
        let (mut pending, mut answered, mut keys) = (requests.iter(), requests.iter(), Vec::new());
        loop {
            keys.clear();
            keys.extend(pending.by_ref().take(key_count).map(|(_, _, key)| key));
            if keys.is_empty() {
                return Ok(digest);
            }
            db.get_many(&keys, |answer| {
                let (_, number, _) = answered.next().expect("too many answers");
                fold(&mut digest, values.check(number, answer));
            })?;
        }
    }

    /// Returns how many keys there were.
    #[inline]
    pub fn scan(
        &self,
        db: &impl Engine,
        scan_kind: ScanKind,
        values: &Values,
        digest: &mut u64,
    ) -> Result<u64> {
        let mut count = 0;
        db.scan(scan_kind, |key, value| {
            let tail = u64::from_le_bytes(*key.last_chunk().expect("a key is too short"));
            fold(digest, values.stamp(value) ^ tail ^ key.len() as u64);
            count += 1;
        })?;
        Ok(count)
    }

    /// Checks that a full scan finds `expected_count` valid values, and returns their digest.
    pub fn check_full_scan(&self, db: &impl Engine, expected_count: u64) -> Result<u64> {
        let mut digest = 0;
        let key_count = self.scan(db, ScanKind::Forward, &Values::new(self.data), &mut digest)?;
        ensure!(key_count == expected_count, "scanned {key_count} keys; expected {expected_count}");
        Ok(digest)
    }

    /// Flushes and settles, and brings every block into the cache.
    fn warm(&self, db: &impl Engine) -> Result<()> {
        db.settle()?;
        self.scan(db, ScanKind::Forward, &Values::new(self.data), &mut 0).map(drop)
    }

    /// Times `pass`, which makes `count` requests and returns a digest, after one untimed pass.
    pub fn time_passes(
        &self,
        workload: Workload,
        count: u64,
        pass: impl Fn() -> Result<u64>,
    ) -> Result<()> {
        if self.wants_one(workload) {
            let (digest, started, mut passes) = (pass()?, Instant::now(), 0);
            while started.elapsed() < LEAST_TIME {
                ensure!(pass()? == digest, "the answers changed between passes");
                passes += 1;
            }
            (self.report)(workload, nanos_each(started.elapsed(), count * passes), Some(digest));
        }
        Ok(())
    }

    fn time_reads(&self, db: &impl Engine, workload: Workload, mix: Mix) -> Result<()> {
        let count = if workload == Workload::Seek { REQUESTS / 4 } else { REQUESTS };
        let requests = self.draw(mix, count, workload as u64);
        self.time_passes(workload, count as u64, || self.play(db, &requests))
    }

    fn reads(&self, db: &impl Engine) -> Result<()> {
        // From here, the peak is that of reading.
        fs::write("/proc/self/clear_refs", "5")?;
        self.warm(db)?;
        self.play(db, &self.draw(Mix::HalfAbsent, 10_000, 0))?;
        self.figure(Workload::ReadMemory, read_peak_megabytes()?);
        self.time_reads(db, Workload::Absent, Mix::Absent)?;
        self.time_reads(db, Workload::Present, Mix::Present)?;
        self.time_reads(db, Workload::Seek, Mix::Seeks)?;

        let (values, requests) = (Values::new(self.data), self.draw(Mix::HalfAbsent, REQUESTS, 0));
        self.time_passes(Workload::GetMany, REQUESTS as u64, || {
            self.play_get_many(db, &requests, 64)
        })?;

        for (workload, is_reverse) in [(Workload::Scan, false), (Workload::ReverseScan, true)] {
            self.time_passes(workload, self.data.keys, || {
                let (scan_kind, mut digest) =
                    (if is_reverse { ScanKind::Backward } else { ScanKind::Forward }, 0);
                ensure!(
                    self.scan(db, scan_kind, &values, &mut digest)? == self.data.keys,
                    "keys are missing"
                );
                Ok(digest)
            })?;
        }

        let requests = [100, 101].map(|seed| self.draw(Mix::Present, REQUESTS / 2, seed));
        self.time_passes(Workload::TwoReaders, REQUESTS as u64, || {
            thread::scope(|scope| {
                let other = scope.spawn(|| self.play(db, &requests[1]));
                Ok(self.play(db, &requests[0])? ^ other.join().expect("a reader failed")?)
            })
        })?;
        Ok(())
    }

    fn writes(&self, db: &impl Engine) -> Result<()> {
        use Workload::*;
        let mut stored = self.data.keys;
        for (workload, letter) in [YcsbA, YcsbB, YcsbC, YcsbD, YcsbE, YcsbF].into_iter().zip('a'..)
        {
            if self.wants_one(workload) {
                let count = if workload == YcsbE { REQUESTS / 8 } else { REQUESTS };
                let requests = Requests::draw(
                    self.data,
                    Mix::Ycsb(letter),
                    count,
                    workload as u64,
                    &mut stored,
                );
                self.warm(db)?;
                let started = Instant::now();
                let digest = self.play(db, &requests)?;
                (self.report)(
                    workload,
                    nanos_each(started.elapsed(), requests.len() as u64),
                    Some(digest),
                );
            }
        }

        // Enough to fill level 0, so that each store pays for a compaction.
        let count = (self.data.keys / 2)
            .max(5 * self.data.memtable_bytes() / (self.data.get_mean_value_bytes() + 40));
        let any_keys =
            |seed: u64| (0..count).map(move |step| mix(seed << 32 | step) % self.data.keys);
        if self.wants_one(Overwrite) {
            db.settle()?;
            let started = Instant::now();
            self.insert_all(db, any_keys(1), 1)?;
            let nanos = nanos_each(db.settle()? - started, count);
            let digest = self.play(db, &self.draw(Mix::Present, 10_000, 0))?;
            (self.report)(Overwrite, nanos, Some(digest));
        }
        if self.wants(ReaderBesideWriter..=TailBesideWriter) {
            self.warm(db)?;
            self.reader_beside_writer(db, any_keys(2), count)?;
        }
        if self.wants_one(InsertIfAbsent) {
            self.warm(db)?;
            let (mut key, mut values, started) =
                (Vec::new(), Values::new(self.data), Instant::now());
            for number in (stored..stored + count).chain(0..10) {
                key.clear();
                self.data.push_key(number, &mut key);
                ensure!(db.insert_if_absent(&key, values.make(number, 0))? == (number >= stored));
            }
            self.figure(InsertIfAbsent, nanos_each(db.settle()? - started, count));
        }
        Ok(())
    }

    fn transactions(&self, transact: &mut Transact) -> Result<()> {
        let (mut values, requests) = (Values::new(self.data), self.draw(Mix::Present, REQUESTS, 7));
        let (requests, mut digest, started) = (Vec::from_iter(requests.iter()), 0, Instant::now());
        for (round, [first, second]) in (1..).zip(requests.as_chunks().0) {
            let mut numbers = [first.1, second.1].into_iter();
            transact([first.2, second.2], &mut |old, new| {
                let number = numbers.next().expect("there are two keys");
                fold(&mut digest, values.check(number, old));
                values.make(number, round).clone_into(new);
            })?;
        }
        (self.report)(
            Workload::Transaction,
            nanos_each(started.elapsed(), REQUESTS as u64 / 2),
            Some(digest),
        );
        Ok(())
    }

    fn reader_beside_writer(
        &self,
        db: &impl Engine,
        numbers: impl Iterator<Item = u64> + Send,
        count: u64,
    ) -> Result<()> {
        let (values, requests) = (Values::new(self.data), self.draw(Mix::Present, REQUESTS, 0));
        let (is_done, started) = (AtomicBool::new(false), Instant::now());
        let (mut latencies, mut gets) = (Vec::new(), 0);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let outcome = self.insert_all(db, numbers, 2);
                is_done.store(true, Relaxed);
                outcome
            });
            for (_, number, key) in requests.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                // Reading the clock costs as much as a fast get, so only some gets are timed.
                let asked = (gets % 8 == 0).then(Instant::now);
                db.get(key, |answer| _ = values.check(number, answer))?;
                latencies.extend(asked.map(|asked| asked.elapsed()));
                gets += 1;
            }
            writer.join().expect("the writer failed")
        })?;
        self.figure(Workload::ReaderBesideWriter, nanos_each(started.elapsed(), gets));
        self.figure(Workload::WriterBesideReader, nanos_each(started.elapsed(), count));
        latencies.sort_unstable();
        self.figure(
            Workload::TailBesideWriter,
            latencies[latencies.len() * 999 / 1000].as_nanos() as f64,
        );
        Ok(())
    }

    pub fn synced(&self, db: &impl Engine, workload: Workload, threads: u64) -> Result<()> {
        let started = Instant::now();
        run_threads(threads, |first| {
            self.insert_all(db, (first..SYNCED_INSERTS).step_by(threads as usize), 0)
        })?;
        let (micros, mut digest) = (nanos_each(started.elapsed(), SYNCED_INSERTS) / 1e3, 0);
        self.scan(db, ScanKind::Forward, &Values::new(self.data), &mut digest)?;
        (self.report)(workload, micros, Some(digest));
        Ok(())
    }
}
