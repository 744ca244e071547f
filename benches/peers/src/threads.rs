//! The rows of `--threads`, in which 2, 8 and 64 threads share one store. A figure is the elapsed time over
//! the requests of all threads.

use std::time::Instant;

use anyhow::Result;

use crate::cells::Workload::*;
use crate::engines::{Engine, Shared};
use crate::requests::{Mix, Requests};
use crate::trial::{Trial, nanos_each, run_threads, time_writes};

const READ_COUNT: u64 = 1_280_000;
/// The hot reads are of this many keys.
const HOT_KEY_COUNT: u64 = 8;

pub fn run_rows<E: Engine>(trial: &Trial) -> Result<()> {
    let key_count = trial.data.keys;
    for (thread_count, rows @ [write_row, read_row, hot_row, synced_row]) in [
        (2, [Writers2, Readers2, HotReaders2, SyncedWriters2]),
        (8, [Writers8, Readers8, HotReaders8, SyncedWriters8]),
        (64, [Writers64, Readers64, HotReaders64, SyncedWriters64]),
    ] {
        if rows[..3].iter().any(|&row| trial.wants_one(row)) {
            let directory = tempfile::tempdir_in(trial.directory)?;
            let db = E::open(directory.path(), trial.create_settings())?;
            let elapsed = time_writes(&db, || {
                run_threads(thread_count, |first| {
                    trial.insert_all(&db, (first..key_count).step_by(thread_count as usize), 0)
                })
            })?;
            let digest = trial.check_full_scan(&db, key_count)?;
            (trial.report)(write_row, nanos_each(elapsed, key_count), Some(digest));

            for (row, read_key_count) in [(read_row, key_count), (hot_row, HOT_KEY_COUNT)] {
                if trial.wants_one(row) {
                    let mut data = trial.data;
                    data.keys = read_key_count;
                    let request_count = (READ_COUNT / thread_count) as usize;
                    let draw = |seed| {
                        Requests::draw(data, Mix::Present, request_count, seed, &mut { data.keys })
                    };
                    let (lists, started) =
                        (Vec::from_iter((0..thread_count).map(draw)), Instant::now());
                    run_threads(thread_count, |index| {
                        trial.play(&db, &lists[index as usize]).map(drop)
                    })?;
                    trial.figure(row, nanos_each(started.elapsed(), READ_COUNT));
                }
            }
        }
        if trial.wants_one(synced_row) {
            let directory = tempfile::tempdir_in(trial.directory)?;
            let db = E::open(directory.path(), Shared { synced: true, ..trial.create_settings() })?;
            trial.synced(&db, synced_row, thread_count)?;
        }
    }
    Ok(())
}
