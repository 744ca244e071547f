//! A fill, and as many overwrites of uniformly random keys. Each timing lasts until background work
//! has ended and the data is synced.

use std::path::Path;

use anyhow::Result;

use crate::cells::Workload::*;
use crate::data::{Data, mix};
use crate::disk::time_sequential_write;
use crate::engines::{Engine, Shared};
use crate::requests::Mix;
use crate::trial::{Trial, nanos_each, time_writes};
use crate::usage::{measure_disk_bytes, read_process_counter};

pub fn measure_fill(trial: &Trial, db: &impl Engine) -> Result<()> {
    let elapsed = time_writes(db, || trial.insert_all(db, 0..trial.data.keys, 0))?;
    trial.figure(LargeFill, nanos_each(elapsed, trial.data.keys));
    Ok(())
}

pub fn measure_overwrite(trial: &Trial, db: &impl Engine) -> Result<()> {
    let elapsed = time_writes(db, || trial.insert_all(db, draw_overwrites(trial.data), 1))?;
    let digest = check_sample(trial, db)?;
    (trial.report)(LargeOverwrite, nanos_each(elapsed, trial.data.keys), Some(digest));
    Ok(())
}

/// Fills and overwrites a new store in `directory`, without settling in between.
pub fn measure_amplification<E: Engine>(
    trial: &Trial,
    directory: &Path,
    shared: Shared,
) -> Result<()> {
    let data = trial.data;
    let db = E::open(directory, shared)?;
    // This counts pages as they become dirty, so it includes a WAL that is deleted before writeback.
    let initial_write_bytes = read_process_counter("io", "write_bytes:")?;
    let elapsed = time_writes(&db, || {
        trial.insert_all(&db, 0..data.keys, 0)?;
        trial.insert_all(&db, draw_overwrites(data), 1)
    })?;
    (trial.report)(FillAndOverwrite, elapsed.as_secs_f64(), Some(check_sample(trial, &db)?));
    // fjall keeps some obsolete files until it is closed.
    drop(db);

    let write_bytes = read_process_counter("io", "write_bytes:")? - initial_write_bytes;
    let live_bytes = sum_entry_bytes(data, 0..data.keys);
    trial.figure(WriteAmplification, write_bytes / sum_user_bytes(data) as f64);
    trial.figure(SpaceAmplification, measure_disk_bytes(directory)? as f64 / live_bytes as f64);
    Ok(())
}

/// Reports the time that the disk alone takes to write the user bytes of the selected write rows.
pub fn measure_disk_times(trial: &Trial) -> Result<()> {
    let data = trial.data;
    if trial.wants_one(LargeDiskTime) {
        let elapsed = time_sequential_write(trial.directory, sum_entry_bytes(data, 0..data.keys))?;
        trial.figure(LargeDiskTime, nanos_each(elapsed, data.keys));
    }
    if trial.wants_one(AmplificationDiskTime) {
        let elapsed = time_sequential_write(trial.directory, sum_user_bytes(data))?;
        trial.figure(AmplificationDiskTime, elapsed.as_secs_f64());
    }
    Ok(())
}

/// The bytes of the keys and values in the fill and the overwrite together.
fn sum_user_bytes(data: Data) -> u64 {
    sum_entry_bytes(data, (0..data.keys).chain(draw_overwrites(data)))
}

fn draw_overwrites(data: Data) -> impl Iterator<Item = u64> {
    (0..data.keys).map(move |step| mix(1 << 32 | step) % data.keys)
}

/// Checks the values of some random keys, and returns their digest.
fn check_sample(trial: &Trial, db: &impl Engine) -> Result<u64> {
    trial.play(db, &trial.draw(Mix::Present, (trial.data.keys / 10).min(1000) as usize, 0))
}

fn sum_entry_bytes(data: Data, numbers: impl Iterator<Item = u64>) -> u64 {
    let mut key = Vec::new();
    let get_entry_bytes = |number| {
        key.clear();
        data.push_key(number, &mut key);
        (key.len() + data.get_value_bytes(number)) as u64
    };
    numbers.map(get_entry_bytes).sum()
}
