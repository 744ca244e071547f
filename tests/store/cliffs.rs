//! Workloads one step away from the usual ones, whose cost must still follow the job.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use skipstone::fs::MemoryFs;
use skipstone::{Background, Batch, Db, Durability, Error, MergeOperator, Options};

use crate::fixtures::{STORE_PATH, TestClock, format_key, list_files, read_file};

fn create_options() -> Options {
    Options::new().durability(Durability::Buffered).background(Background::Inline)
}

#[test]
fn marker_beside_a_log_does_not_make_compaction_rewrite_the_log() {
    let db = create_options().memtable_bytes(64 << 10).open_in_memory().unwrap();
    let log = db.keyspace("log").unwrap();
    for number in 0..30_000_u32 {
        let mut batch = Batch::new();
        batch.insert_in(&log, number.to_be_bytes(), [7; 200]);
        if number % 50 == 0 {
            batch.insert("committed", number.to_be_bytes());
        }
        db.write(batch).unwrap();
    }
    let metrics = db.metrics();
    assert!(metrics.compaction_written_bytes < metrics.flushed_bytes / 100, "{metrics:?}");
    assert_eq!(log.iter().try_count().unwrap(), 30_000);
}

#[test]
fn flush_of_random_keys_above_many_tables_is_one_table() {
    let db = create_options()
        .memtable_bytes(64 << 10)
        .table_bytes(2 << 10)
        .level0_tables(100)
        .open_in_memory()
        .unwrap();
    db.ingest((0..10_000).map(|number| (format_key(number), [7; 100]))).unwrap();
    db.compact().unwrap();
    let (table_count, mut random) = (db.metrics().tables, fastrand::Rng::with_seed(1));
    (0..400).for_each(|_| db.insert(format_key(random.u32(..10_000)), [8; 100]).unwrap());
    db.flush().unwrap();
    assert_eq!(db.metrics().tables, table_count + 1);
}

#[test]
fn hot_range_that_long_scans_read_enters_a_full_cache() {
    let db = create_options().cache_bytes(2 << 20).open_in_memory().unwrap();
    db.ingest((0..60_000).map(|number| (format_key(number), [7; 100]))).unwrap();
    db.iter().try_count().unwrap();
    for _ in 0..3 {
        db.reset_metrics();
        assert_eq!(db.range(format_key(50_000)..format_key(51_500)).try_count().unwrap(), 1500);
    }
    assert_eq!(db.metrics().cache_misses, 0);
}

#[test]
fn index_of_keys_with_long_shared_prefixes_is_small() {
    for group_len in [4, 2000] {
        let db = create_options().open_in_memory().unwrap();
        let create_key =
            |number: usize| format!("{:04}{}{number:04}", number / group_len, "p".repeat(5000));
        db.ingest((0..2000).map(|number| (create_key(number), "value"))).unwrap();
        assert!((0..2000).all(|number| db.contains_key(create_key(number)).unwrap()));
        assert!(db.metrics().index_bytes < 2000 * 5000 / 20, "{:?}", db.metrics());
    }
}

#[test]
fn snapshot_finds_its_value_among_many_later_ones() {
    let db = create_options().open_in_memory().unwrap();
    let (empty, mut snapshots) = (db.snapshot(), Vec::new());
    for number in 0..3000_u32 {
        db.insert("counter", number.to_be_bytes()).unwrap();
        snapshots.push(db.snapshot());
        let older = number * 7 % (number + 1);
        let snapshot = &snapshots[older as usize];
        assert_eq!(snapshot.get("counter").unwrap().unwrap(), older.to_be_bytes()[..]);
        assert_eq!(snapshot.first_key_value().unwrap().unwrap().1, older.to_be_bytes()[..]);
    }
    assert_eq!(empty.get("counter").unwrap(), None);
}

#[test]
fn scanned_range_conflicts_with_a_write_among_few_or_many_others() {
    for (other_count, is_inside) in [(3, true), (3, false), (5000, true), (5000, false)] {
        let db = create_options().open_in_memory().unwrap();
        (0..100).for_each(|number| db.insert(format!("job/{number}"), "").unwrap());
        let transaction = db.transaction();
        transaction.prefix("job/").try_count().unwrap();
        transaction.insert("count", "100").unwrap();
        (0..other_count).for_each(|number| db.insert(format_key(number), "").unwrap());
        db.remove(if is_inside { "job/5" } else { "jobs" }).unwrap();
        assert_eq!(matches!(transaction.commit(), Err(Error::Conflict)), is_inside);
    }
}

#[test]
fn transaction_conflicts_on_a_key_that_it_read_among_many_repeats() {
    for is_scan in [false, true] {
        let db = create_options().open_in_memory().unwrap();
        let transaction = db.transaction();
        match is_scan {
            true => drop(transaction.prefix("first").next()),
            false => drop(transaction.get("first").unwrap()),
        }
        (0..5000).for_each(|number| drop(transaction.get(format_key(number % 10)).unwrap()));
        transaction.insert("result", "").unwrap();
        db.insert("first", "").unwrap();
        assert!(matches!(transaction.commit(), Err(Error::Conflict)));
    }
}

#[test]
fn counts_are_exact_with_more_threads_than_counter_slots() {
    let (db, barrier) = (create_options().open_in_memory().unwrap(), Barrier::new(100));
    db.ingest([("key", "value")]).unwrap();
    let get_many_times = || {
        for _ in 0..2 {
            (0..500).for_each(|_| assert!(db.contains_key("key").unwrap()));
            barrier.wait();
        }
    };
    thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(get_many_times))));
    assert_eq!((db.metrics().gets, db.metrics().true_positives), (100_000, 100_000));
}

#[test]
fn close_leaves_no_large_wal_to_replay() {
    let fs = MemoryFs::new();
    let db = create_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    (0..20_000).for_each(|number| db.insert(format_key(number), [7; 100]).unwrap());
    db.close().unwrap();
    assert!(list_files(&fs, ".wal").iter().all(|path| read_file(&fs, path).len() < 100));
    let reader: Db = create_options().file_system(fs).read_only(true).open(STORE_PATH).unwrap();
    assert_eq!(reader.iter().try_count().unwrap(), 20_000);
}

#[test]
fn scan_reads_no_large_value_beyond_its_bounds() {
    let options = create_options().blob_threshold_bytes(u64::MAX).cache_bytes(0);
    let db = options.open_in_memory().unwrap();
    let large = vec![7; 100_000];
    db.ingest([("a", &large[..]), ("b1", b""), ("b2", b""), ("c", &large)]).unwrap();
    // Neither does it read the runs that lie wholly outside them.
    db.ingest([("0", &large)]).and_then(|()| db.ingest([("d", &large)])).unwrap();
    assert_eq!((db.range("b".."c").count(), db.range("b".."c").rev().count()), (2, 2));
    assert_eq!(db.metrics().scan_file_reads, 2);
}

#[test]
fn leaderboard_steps_over_few_tombstones() {
    let (db, mut random) =
        (create_options().open_in_memory().unwrap(), fastrand::Rng::with_seed(1));
    for step in 0..6000 {
        db.insert(random.u64(..).to_be_bytes(), "member").unwrap();
        if step >= 100 {
            db.remove(db.first_key_value().unwrap().unwrap().0).unwrap();
        }
    }
    assert!(db.metrics().scan_tombstones < 6000 * 50, "{}", db.metrics().scan_tombstones);
}

#[test]
fn open_snapshot_adds_little_to_the_writes_of_compaction() {
    let [without, with] = [false, true].map(|holds_snapshot| {
        let db = create_options().memtable_bytes(32 << 10).open_in_memory().unwrap();
        db.ingest((0..20_000).map(|number| (format_key(number), [7; 100]))).unwrap();
        let _snapshot = holds_snapshot.then(|| db.snapshot());
        (0..20_000)
            .filter(|number| number % 5 < 3)
            .for_each(|number| db.remove(format_key(number)).unwrap());
        db.settle().unwrap();
        db.reset_metrics();
        (0..5000)
            .for_each(|number| db.insert(format_key(number * 7919 % 20_000), [8; 100]).unwrap());
        db.metrics().compaction_written_bytes
    });
    assert!(with < 3 * without, "{with} and {without}");
}

#[test]
fn small_deletes_among_large_values_do_not_rewrite_them() {
    let options = create_options().memtable_bytes(1 << 20).blob_threshold_bytes(u64::MAX);
    let (db, value) = (options.open_in_memory().unwrap(), vec![7; 50_000]);
    db.ingest((0..200).map(|number| (format_key(number), &value))).unwrap();
    for _ in 0..5 {
        for key in (0..200).map(|number| format_key(number) + "/lock") {
            db.insert(&key, "1").and_then(|()| db.remove(&key)).unwrap();
        }
        db.flush().and_then(|()| db.settle()).unwrap();
    }
    assert!(db.metrics().compaction_written_bytes < 50_000, "{:?}", db.metrics());
}

#[test]
fn batch_that_is_freed_in_parts_keeps_its_keys_and_blobs() {
    let db = create_options().open_in_memory().unwrap();
    let (keyspace, mut batch) = (db.keyspace("a").unwrap(), Batch::new());
    let create_value = |number: u32| vec![number as u8; 1 << 20];
    (0..40).for_each(|number| batch.insert(format_key(number), create_value(number)));
    keyspace.write(batch).unwrap();
    assert!(
        (0..40).all(
            |number| keyspace.get(format_key(number)).unwrap().unwrap() == create_value(number)
        )
    );
}

#[test]
fn appends_to_an_expiring_value_do_not_rewrite_it_each_time() {
    let clock = TestClock::new(1000);
    let options = clock.attach_to(create_options()).merge_operator(MergeOperator::Append);
    let db = options.memtable_bytes(64 << 10).open_in_memory().unwrap();
    db.insert_with_ttl("log", "", Duration::from_secs(1)).unwrap();
    (0..3000).for_each(|_| db.merge("log", [7; 10]).unwrap());
    assert_eq!(db.get("log").unwrap().unwrap().len(), 30_000);
    assert!(db.metrics().written_bytes < 20 * 30_000, "{}", db.metrics().written_bytes);
    clock.set_millis(2000);
    assert_eq!(db.get("log").unwrap(), None);
}

#[test]
fn value_does_not_expire_between_its_operands_and_itself() {
    // Each reading of this clock is a millisecond later.
    let millis = AtomicU64::new(0);
    let options = create_options().merge_operator(MergeOperator::Append);
    let options =
        options.clock(move || UNIX_EPOCH + Duration::from_millis(millis.fetch_add(1, Relaxed)));
    let db = options.open_in_memory().unwrap();
    for ttl_millis in 20..24 {
        db.insert_with_ttl("key", "a", Duration::from_millis(ttl_millis)).unwrap();
        db.merge("key", "b").and_then(|()| db.merge("key", "c")).unwrap();
        while let Some(value) = db.get("key").unwrap() {
            assert_eq!(value, "abc");
        }
    }
}

#[test]
fn scan_of_an_old_snapshot_does_not_read_the_tables_of_later_appends() {
    let db = create_options().memtable_bytes(64 << 10).open_in_memory().unwrap();
    (0..10).for_each(|number| db.insert(format_key(number), [7; 100]).unwrap());
    let snapshot = db.flush().map(|()| db.snapshot()).unwrap();
    (10..20_000).for_each(|number| db.insert(format_key(number), [7; 100]).unwrap());
    db.reset_metrics();
    assert_eq!((snapshot.iter().count(), snapshot.iter().rev().count()), (10, 10));
    assert!(db.metrics().scan_block_reads < 100, "{}", db.metrics().scan_block_reads);
}

#[test]
fn scan_of_an_old_snapshot_hides_no_later_key_from_other_scans() {
    let db = create_options().level0_tables(100).open_in_memory().unwrap();
    let write_run = |numbers: &[u32], value: Option<&str>| {
        for key in numbers.iter().copied().map(format_key) {
            value.map_or_else(|| db.remove(&key), |value| db.insert(&key, value)).unwrap();
        }
        db.flush().unwrap();
    };
    let old_numbers = Vec::from_iter((1000..1400).step_by(2));
    write_run(&old_numbers, Some("old"));
    write_run(&old_numbers, None);
    let snapshot = db.snapshot();
    // The scan moves past this run before it reaches the tombstones, among which the run has a key.
    write_run(&Vec::from_iter((0..200).chain([1301])), Some("new"));
    assert_eq!((snapshot.iter().count(), db.iter().count()), (0, 201));
}

#[test]
fn size_of_a_large_range_in_the_memtable_is_estimated_closely() {
    let db = create_options().open_in_memory().unwrap();
    for number in 0..20_480 {
        db.insert(format_key(number), &[7; 200][..number as usize % 2 * 200]).unwrap();
    }
    let expected_bytes = 20_480 * (format_key(0).len() as u64 + 100);
    assert!(
        db.estimate_size_bytes::<&str>(..).unwrap().abs_diff(expected_bytes) < expected_bytes / 50
    );
}

#[test]
fn old_operands_that_snapshots_keep_go_to_history_blocks() {
    let options = create_options().merge_operator(MergeOperator::Append).cache_bytes(0);
    let db = options.open_in_memory().unwrap();
    let mut snapshots = Vec::new();
    for number in 0..3000 {
        if number % 10 == 0 { db.insert("key", [7; 20]) } else { db.merge("key", [7; 20]) }
            .unwrap();
        snapshots.push(db.snapshot());
    }
    db.flush().unwrap();
    db.reset_metrics();
    assert_eq!(db.get("key").unwrap().unwrap().len(), 200);
    assert_eq!(db.metrics().history_block_reads, 0);
    assert_eq!(snapshots[1500].get("key").unwrap().unwrap().len(), 20);
    assert_eq!(db.metrics().history_block_reads, 2);
    for (number, snapshot) in snapshots.iter().enumerate().step_by(7) {
        let expected_len = (number % 10 + 1) * 20;
        assert_eq!(snapshot.get("key").unwrap().unwrap().len(), expected_len);
        assert_eq!(snapshot.first_key_value().unwrap().unwrap().1.len(), expected_len);
    }
}
