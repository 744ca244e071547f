//! Merges that add to counters, whose values are little-endian `i64`s.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cells::Workload::{Merge, SharedCounter};
use crate::data::{Data, mix};
use crate::engines::{Calls, Engine, ScanKind, Shared, Skipstone, decode_counter};
use crate::trial::{Trial, nanos_each, time_writes};
use crate::values::Values;

const MERGE_CACHE_BYTES: u64 = 8 << 20;
const WRITER_COUNT: u64 = 8;
const SHARED_COUNTER_KEY: &[u8] = b"counter";
/// Whether each round adds to the shared counter. The order cancels a linear drift in sync latency.
const ROUND_USES_COUNTER: [bool; 8] = [false, true, true, false, true, false, false, true];

/// Times two merges for each key into an empty store, with their flushes and compactions.
pub fn measure_merges<E: Calls>(trial: &Trial) -> Result<()> {
    let data = trial.data;
    let directory = tempfile::tempdir_in(trial.directory)?;
    let settings =
        Shared { cache_bytes: MERGE_CACHE_BYTES, has_counters: true, ..trial.create_settings() };
    let db = E::open(directory.path(), settings)?;
    let elapsed =
        time_writes(&db, || visit_merges(data, |key, amount| db.add_to_counter(key, amount)))?;

    let mut expected_digest = 0;
    visit_merges(data, |key, amount| {
        add_to_digest(&mut expected_digest, key, amount);
        Ok(())
    })?;
    let (mut digest, mut counter_count) = (0, 0);
    db.scan(ScanKind::Forward, |key, value| {
        add_to_digest(&mut digest, key, decode_counter(Some(value)));
        counter_count += 1;
    })?;
    ensure!(
        (counter_count, digest) == (data.keys, expected_digest),
        "found {counter_count} counters with digest {digest:#x}; expected {} with {expected_digest:#x}",
        data.keys
    );
    (trial.report)(Merge, nanos_each(elapsed, 2 * data.keys), Some(digest));
    Ok(())
}

/// Visits one merge for each key, and then as many for uniformly random keys.
fn visit_merges(data: Data, mut visit: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
    let mut key = Vec::new();
    (0..2 * data.keys).try_for_each(|step| {
        key.clear();
        data.push_key(if step < data.keys { step } else { mix(step) % data.keys }, &mut key);
        visit(&key, (step % 1000 + 1).cast_signed())
    })
}

/// The digest is linear in `amount`, so a counter's operands and their sum give the same digest.
fn add_to_digest(digest: &mut u64, key: &[u8], amount: i64) {
    let key_hash = key.iter().fold(0, |hash, &byte| mix(hash ^ u64::from(byte)));
    *digest = digest.wrapping_add((key_hash | 1).wrapping_mul(amount.cast_unsigned()));
}

/// Reports the throughput of synced writers whose transactions each insert a key and add to one
/// shared counter, over that of the same writers without the counter.
pub fn measure_shared_counter(trial: &Trial) -> Result<()> {
    if !trial.wants_one(SharedCounter) {
        return Ok(());
    }
    let directory = tempfile::tempdir_in(trial.directory)?;
    let settings = Shared { synced: true, has_counters: true, ..trial.create_settings() };
    let db = Skipstone::open(directory.path(), settings)?;
    let transactions_per_round = (trial.data.keys / 1000).max(10 * WRITER_COUNT);

    let (mut time_with_counter, mut time_without_counter) = (Duration::ZERO, Duration::ZERO);
    let mut expected_sum = 0;
    for (round, uses_counter) in (0..).zip(ROUND_USES_COUNTER) {
        let key_numbers = round * transactions_per_round..(round + 1) * transactions_per_round;
        let counter_key = uses_counter.then_some(SHARED_COUNTER_KEY);
        let elapsed = time_writers(&db, trial.data, key_numbers, counter_key)?;
        if uses_counter {
            time_with_counter += elapsed;
            expected_sum += transactions_per_round.cast_signed();
        } else {
            time_without_counter += elapsed;
        }
    }
    let mut sum = 0;
    db.get(SHARED_COUNTER_KEY, |value| sum = decode_counter(value))?;
    ensure!(sum == expected_sum, "the shared counter is {sum}; expected {expected_sum}");
    trial.figure(SharedCounter, time_without_counter.div_duration_f64(time_with_counter));
    Ok(())
}

/// Commits one transaction for each of `key_numbers`, on `WRITER_COUNT` threads.
fn time_writers(
    db: &Skipstone,
    data: Data,
    key_numbers: Range<u64>,
    counter_key: Option<&[u8]>,
) -> Result<Duration> {
    let run_writer = |writer_index| {
        let (mut key, mut values) = (Vec::new(), Values::new(data));
        let first_number = key_numbers.start + writer_index;
        (first_number..key_numbers.end).step_by(WRITER_COUNT as usize).try_for_each(|key_number| {
            key.clear();
            data.push_key(key_number, &mut key);
            db.commit_new_key(&key, values.make(key_number, 0), counter_key)
        })
    };
    let started = Instant::now();
    thread::scope(|scope| {
        let writers =
            Vec::from_iter((0..WRITER_COUNT).map(|index| scope.spawn(move || run_writer(index))));
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer panicked"))
    })?;
    Ok(started.elapsed())
}
