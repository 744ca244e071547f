//! The rows of `--churn`, in which most of what is written is deleted or overwritten again. Each
//! timing lasts until background work has ended and the data is synced.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cells::Workload::{self, *};
use crate::data::{Data, Shape, mix};
use crate::engines::{Calls, ScanKind, Shared};
use crate::trial::{Trial, nanos_each, time_writes};
use crate::usage::measure_disk_bytes;
use crate::values::Values;

/// The queue, the window and the log keep one in this many of the keys that pass through them.
const KEYS_PER_LIVE_KEY: u64 = 10;
const RAFT_BATCH_ENTRY_COUNT: u64 = 16;
const RAFT_BATCHES_PER_TRUNCATION: u64 = 1000;
/// How often `LongestWrite` overwrites each key, on average.
const OVERWRITES_PER_KEY: u64 = 4;

/// Runs a workload on an empty store, and returns its figure and the number of keys that it leaves.
type RunWorkload<E> = fn(&Trial, &E) -> Result<(f64, u64)>;

pub fn run_rows<E: Calls>(trial: &Trial) -> Result<()> {
    let mut ascending = trial.data;
    ascending.shape = Shape::Sequential;
    let rows: [(Workload, Option<Workload>, Data, RunWorkload<E>); _] = [
        (Queue, Some(DiskAfterQueue), ascending, run_queue),
        (SlidingWindow, Some(DiskAfterSlidingWindow), trial.data, run_sliding_window),
        (RaftLog, Some(DiskAfterRaftLog), ascending, run_raft_log),
        (OverwriteUnderSnapshot, Some(DiskAfterSnapshot), trial.data, run_snapshot_overwrites),
        (LongestWrite, None, trial.data, run_sustained_overwrites),
    ];
    for (row, disk_row, data, run_workload) in rows {
        if !trial.wants(row..=disk_row.unwrap_or(row)) {
            continue;
        }
        let (trial, directory) =
            (&Trial { data, ..*trial }, tempfile::tempdir_in(trial.directory)?);
        let settings = Shared { has_deletes: row <= RaftLog, ..trial.create_settings() };
        let db = E::open(directory.path(), settings)?;
        let (figure, key_count) = run_workload(trial, &db)?;
        (trial.report)(row, figure, Some(trial.check_full_scan(&db, key_count)?));
        db.settle()?;
        drop(db);
        if let Some(disk_row) = disk_row {
            trial.figure(disk_row, measure_disk_bytes(directory.path())? as f64 / 1e6);
        }
    }
    Ok(())
}

fn create_key(data: Data, number: u64) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    data.push_key(number, &mut key);
    key
}

/// Inserts every key, and calls `remove_oldest` with the number of each that leaves the live set.
fn run_fifo(
    trial: &Trial,
    db: &impl Calls,
    mut remove_oldest: impl FnMut(u64) -> Result<()>,
) -> Result<(f64, u64)> {
    let (data, mut values) = (trial.data, Values::new(trial.data));
    let live_count = data.keys / KEYS_PER_LIVE_KEY;
    let elapsed = time_writes(db, || {
        (0..data.keys).try_for_each(|number| {
            db.insert(&create_key(data, number), values.make(number, 0))?;
            number.checked_sub(live_count).map_or(Ok(()), &mut remove_oldest)
        })
    })?;
    Ok((nanos_each(elapsed, data.keys), live_count))
}

/// A pop seeks from the key of the previous pop, since a seek from the start would make the peers
/// step over every tombstone.
fn run_queue<E: Calls>(trial: &Trial, db: &E) -> Result<(f64, u64)> {
    let (values, mut previous_key, mut head_key) =
        (Values::new(trial.data), Vec::new(), Vec::new());
    run_fifo(trial, db, |number| {
        head_key.clear();
        db.scan(ScanKind::From(&previous_key, 1), |key, value| {
            values.check(number, Some(value));
            head_key.extend_from_slice(key);
        })?;
        ensure!(!head_key.is_empty(), "the queue is empty; expected key number {number}");
        previous_key.clone_from(&head_key);
        db.remove(&head_key)
    })
}

fn run_sliding_window<E: Calls>(trial: &Trial, db: &E) -> Result<(f64, u64)> {
    run_fifo(trial, db, |number| db.remove(&create_key(trial.data, number)))
}

/// Each batch appends entries and rewrites one state key, and its entries are then read back. The
/// oldest entries are truncated by range deletes.
fn run_raft_log<E: Calls>(trial: &Trial, db: &E) -> Result<(f64, u64)> {
    let (data, mut values) = (trial.data, Values::new(trial.data));
    let batch_count = data.keys / RAFT_BATCH_ENTRY_COUNT;
    let (entry_count, mut truncated_count) = (batch_count * RAFT_BATCH_ENTRY_COUNT, 0);
    let state_key = create_key(data, entry_count);
    let elapsed = time_writes(db, || {
        for batch_index in 0..batch_count {
            let (first, mut batch) = (batch_index * RAFT_BATCH_ENTRY_COUNT, db.batch());
            for number in first..first + RAFT_BATCH_ENTRY_COUNT {
                db.add(&mut batch, &create_key(data, number), values.make(number, 0));
            }
            db.add(&mut batch, &state_key, values.make(entry_count, batch_index as u32));
            db.write(batch)?;
            let appended =
                ScanKind::From(&create_key(data, first), RAFT_BATCH_ENTRY_COUNT as usize);
            trial.scan(db, appended, &values, &mut 0)?;
            let end = first.saturating_sub(data.keys / KEYS_PER_LIVE_KEY);
            if end > 0 && batch_index % RAFT_BATCHES_PER_TRUNCATION == 0 {
                db.remove_range(&create_key(data, truncated_count), &create_key(data, end))?;
                truncated_count = end;
            }
        }
        Ok(())
    })?;
    Ok((nanos_each(elapsed, entry_count), entry_count + 1 - truncated_count))
}

fn run_snapshot_overwrites<E: Calls>(trial: &Trial, db: &E) -> Result<(f64, u64)> {
    let key_count = trial.data.keys;
    time_writes(db, || trial.insert_all(db, 0..key_count, 0))?;
    let numbers = (0..key_count).map(|step| mix(step) % key_count);
    let elapsed = db.with_snapshot(|| time_writes(db, || trial.insert_all(db, numbers, 1)))?;
    Ok((nanos_each(elapsed, key_count), key_count))
}

/// The figure is in milliseconds.
fn run_sustained_overwrites<E: Calls>(trial: &Trial, db: &E) -> Result<(f64, u64)> {
    let key_count = trial.data.keys;
    trial.insert_all(db, 0..key_count, 0)?;
    let (mut previous_start, mut longest) = (Instant::now(), Duration::ZERO);
    let numbers = (0..OVERWRITES_PER_KEY * key_count).map(|step| {
        let start = Instant::now();
        longest = longest.max(start - std::mem::replace(&mut previous_start, start));
        mix(step) % key_count
    });
    trial.insert_all(db, numbers, 1)?;
    Ok((longest.as_secs_f64() * 1e3, key_count))
}
