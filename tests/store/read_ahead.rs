//! Reads that need several blocks start them together, and do not wait for each in turn. If one of
//! them fails, the call gives an error or the right result.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;

use skipstone::fs::ReadPattern;
use skipstone::{Background, Db, Error, Options};

use crate::fixtures::{STORE_PATH, format_key};
use crate::slow_fs::{ReadFaults, SlowFs};

const KEY_COUNT: u32 = 20_000;
const RUN_COUNT: u32 = 3;

/// Opens a store without a cache, whose runs all cover every key. Its indexes and filters are loaded.
fn open_slow_store() -> (Db, SlowFs) {
    open_slow_store_with_cache(0)
}

fn open_slow_store_with_cache(cache_bytes: u64) -> (Db, SlowFs) {
    let fs = SlowFs { has_slow_tables: true, ..SlowFs::default() };
    let options = Options::new().background(Background::Manual).cache_bytes(cache_bytes);
    let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
    for run in 0..RUN_COUNT {
        let numbers = (run..KEY_COUNT).step_by(RUN_COUNT as usize);
        db.ingest(numbers.map(|number| (format_key(number), [number as u8; 100]))).unwrap();
    }
    assert_eq!(db.metrics().runs, u64::from(RUN_COUNT));
    fs.blocking_read_count.store(0, Relaxed);
    (db, fs)
}

#[test]
fn get_many_starts_its_block_reads_together() {
    let (db, fs) = open_slow_store();
    let numbers = (0..KEY_COUNT).step_by(311);
    let values = db.get_many(numbers.clone().map(format_key)).unwrap();
    assert!(values.into_iter().flatten().eq(numbers.clone().map(|number| vec![number as u8; 100])));
    assert!(db.metrics().file_reads >= numbers.count() as u64);
    assert_eq!(fs.blocking_read_count.load(Relaxed), 0);
}

#[test]
fn seek_starts_the_reads_of_all_runs_together() {
    let (db, fs) = open_slow_store();
    let key = format_key(KEY_COUNT / 2);
    assert_eq!(db.range(&key[..]..).next().unwrap().unwrap().0, key);
    assert_eq!(db.metrics().scan_file_reads, u64::from(RUN_COUNT));
    assert_eq!(fs.blocking_read_count.load(Relaxed), 0);
}

#[test]
fn long_backward_scan_reads_ahead() {
    let (db, fs) = open_slow_store();
    assert_eq!(db.iter().rev().map(Result::unwrap).count(), KEY_COUNT as usize);
    // In each run, a scan reads eight blocks singly before it counts as long.
    assert_eq!(fs.blocking_read_count.load(Relaxed), u64::from(8 * RUN_COUNT));
}

#[test]
fn gets_turn_the_kernel_read_ahead_off_and_a_scan_turns_it_on() {
    let (db, fs) = open_slow_store();
    let take_patterns = || std::mem::take(&mut *fs.read_patterns.lock().unwrap());
    db.iter().take(1000).for_each(drop);
    take_patterns();
    (0..100).for_each(|number| drop(db.get(format_key(number)).unwrap()));
    assert_eq!(take_patterns(), [ReadPattern::Random; RUN_COUNT as usize]);
    db.iter().take(1000).for_each(drop);
    assert_eq!(take_patterns(), [ReadPattern::Sequential; RUN_COUNT as usize]);
}

/// Fails each read of `read` in turn, of which the first few may need no wait. `read` returns whether
/// its result is right. Returns the number of failures that it reported.
fn fail_each_read(cache_bytes: u64, read: impl Fn(&Db) -> skipstone::Result<bool>) -> usize {
    let ((db, fs), mut error_count) = (open_slow_store_with_cache(cache_bytes), 0);
    for kind in [ErrorKind::Other, ErrorKind::UnexpectedEof] {
        for resident_read_count in [0, 2, usize::MAX] {
            for read_count in 0.. {
                *fs.faults.lock().unwrap() =
                    ReadFaults { resident_read_count, failure: Some((read_count, kind)) };
                match (read(&db), kind) {
                    (Ok(is_right), _) => assert!(is_right, "read {read_count} failed unnoticed"),
                    (Err(Error::Io { .. }), ErrorKind::Other)
                    | (Err(Error::Corrupt { .. }), ErrorKind::UnexpectedEof) => error_count += 1,
                    (Err(error), _) => panic!("{kind} gave {error}"),
                }
                if fs.faults.lock().unwrap().failure.take().is_some() {
                    break;
                }
                assert!(read(&db).unwrap(), "the failure of read {read_count} left wrong bytes");
            }
        }
    }
    let metrics = db.metrics();
    assert_eq!(metrics.block_reads, metrics.true_positives + metrics.false_positives);
    error_count
}

#[test]
fn get_many_reports_each_failed_read_and_caches_no_partial_one() {
    let numbers = || (0..KEY_COUNT).step_by(1999);
    let get_all = |db: &Db| {
        let values = db.get_many(numbers().map(format_key))?;
        Ok(values.into_iter().flatten().eq(numbers().map(|number| vec![number as u8; 100])))
    };
    assert!(fail_each_read(0, get_all) >= 6 * numbers().count());
    assert!(fail_each_read(1 << 20, get_all) > 0);
}

#[test]
fn seek_reports_a_failed_read_and_skips_no_run() {
    let error_count = fail_each_read(0, |db| {
        let (start, mut expected) = (KEY_COUNT / 2, Vec::new());
        let key = format_key(start);
        let mut keys = Vec::new();
        for entry in db.range(&key[..]..).take(150).chain(db.range(..&key[..]).rev().take(150)) {
            keys.push(entry?.0);
        }
        expected.extend((start..).take(150).chain((0..start).rev().take(150)).map(format_key));
        Ok(keys == expected)
    });
    assert!(error_count >= 6 * 2 * RUN_COUNT as usize, "{error_count}");
}
