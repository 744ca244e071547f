//! What a range delete costs, and when it conflicts. The model test checks what it deletes.

use std::ops::Bound;
use std::sync::LazyLock;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{Background, Db, Error, LookupStep, MAX_KEY_BYTES, Options, Step, Transaction};

use crate::fixtures::{
    STORE_PATH, create_counting_fs, create_small_options, disk_bytes, format_key, generate_value,
    list_files, read_file, run_with_timeout, wait_until,
};

const KEY_COUNT: u32 = 10_000;
static VALUE: LazyLock<Vec<u8>> = LazyLock::new(|| generate_value(0, 100));

fn create_options(fs: &MemoryFs) -> Options {
    let options = create_small_options().memtable_bytes(128 << 10).block_bytes(4096).size_ratio(10);
    options.background(Background::Manual).file_system(fs.clone())
}

/// Returns a store with `KEY_COUNT` keys in one run of about ten tables.
fn open_filled_store(options: &Options) -> Db {
    let db = options.open(STORE_PATH).unwrap();
    db.ingest((0..KEY_COUNT).map(|number| (format_key(number), &*VALUE))).unwrap();
    db.compact().unwrap();
    db.reset_metrics();
    db
}

fn has_range_tombstone(db: &Db, key: &str) -> bool {
    let steps = db.explain(key).unwrap().steps;
    steps.iter().any(|step| matches!(step, LookupStep::RangeTombstone { .. }))
}

#[test]
fn range_delete_is_one_small_write_and_no_read() {
    let disk = MemoryFs::new();
    let (fs, count_writes) = create_counting_fs(disk.clone(), Call::Write);
    let (fs, count_reads) = create_counting_fs(fs, Call::Read);
    let db = open_filled_store(&create_options(&disk).file_system(fs));
    let (write_count, read_count) = (count_writes(), count_reads());
    db.remove_range(format_key(1)..format_key(KEY_COUNT - 1)).unwrap();
    assert_eq!((count_writes() - write_count, count_reads() - read_count), (1, 0));
    assert_eq!(db.metrics().written_bytes, 2 * format_key(0).len() as u64);
    assert_eq!(db.iter().try_count().unwrap(), 2);
}

#[test]
fn background_threads_free_a_deleted_range_without_a_call() {
    for blob_threshold_bytes in [32, u64::MAX] {
        run_with_timeout(move || {
            let fs = MemoryFs::new();
            let options = create_options(&fs).blob_threshold_bytes(blob_threshold_bytes);
            let db = open_filled_store(&options.background(Background::Threads));
            let full_bytes = disk_bytes(&fs);
            db.remove_range(format_key(500)..format_key(KEY_COUNT - 500)).unwrap();
            wait_until(|| disk_bytes(&fs) < full_bytes / 3);
            assert_eq!(db.iter().try_count().unwrap(), 1000);
        });
    }
}

#[test]
fn covered_tables_are_dropped_unread_once_no_snapshot_needs_them() {
    let db = open_filled_store(&create_options(&MemoryFs::new()));
    let (table_count, snapshot) = (db.tables().len(), db.snapshot());
    db.remove_range(format_key(1)..format_key(KEY_COUNT - 1)).unwrap();
    db.flush().and_then(|()| db.settle()).unwrap();
    assert_eq!(snapshot.iter().try_count().unwrap(), KEY_COUNT as usize);

    drop(snapshot);
    let step = db.step().unwrap();
    assert!(matches!(&step, Some(Step::Discard { tables }) if tables.len() == table_count - 2));
    assert!(table_count > 5 && db.metrics().compaction_read_bytes == 0);
}

#[test]
fn lookup_of_a_range_deleted_key_is_no_filter_check() {
    let db = open_filled_store(&create_options(&MemoryFs::new()));
    db.remove_range(format_key(100)..format_key(200)).unwrap();
    for run_step in [Db::sync, Db::flush] {
        run_step(&db).unwrap();
        db.reset_metrics();
        assert_eq!(db.get(format_key(100)).unwrap(), None);
        assert!(db.get_many((101..200).map(format_key)).unwrap().iter().all(Option::is_none));
        assert_eq!((db.metrics().filter_checks, db.metrics().block_reads), (0, 0));
        assert!(db.contains_key(format_key(200)).unwrap() && db.metrics().filter_checks == 1);
    }
}

#[test]
fn range_delete_conflicts_only_with_a_transaction_that_read_inside_it() {
    type ReadFunction = fn(&Transaction);
    let cases: [(ReadFunction, bool); 7] = [
        (|transaction| drop(transaction.get("c")), true),
        (|transaction| drop(transaction.get("cc")), true),
        (|transaction| drop(transaction.range("a".."d").try_count()), true),
        (|transaction| drop(transaction.get("e")), false),
        (|transaction| drop(transaction.range("a".."c").try_count()), false),
        (|transaction| drop(transaction.iter().next_back()), false),
        (|transaction| transaction.remove_range("a".."z").unwrap(), false),
    ];
    for (index, (read, expects_conflict)) in cases.into_iter().enumerate() {
        for run_step in [Db::sync, Db::flush, Db::compact] {
            let db = create_small_options().open_in_memory().unwrap();
            ["b", "c", "d", "e"].iter().for_each(|key| db.insert(key, "").unwrap());
            let transaction = db.transaction();
            read(&transaction);
            transaction.insert("result", "").unwrap();
            db.remove_range("c".."e").and_then(|()| run_step(&db)).unwrap();
            let has_conflict = matches!(transaction.commit(), Err(Error::Conflict));
            assert_eq!(has_conflict, expects_conflict, "case {index}");
        }
    }
}

#[test]
fn range_delete_never_conflicts_with_its_own_transaction() {
    let db = create_small_options().open_in_memory().unwrap();
    db.insert("job/1", "").unwrap();
    let transaction = db.transaction();
    assert!(transaction.contains_key("job/1").unwrap());
    transaction.remove_prefix("job/").unwrap();
    assert_eq!(transaction.get("job/2").unwrap(), None);
    assert_eq!(transaction.prefix("job/").count(), 0);
    db.insert("job/2", "").unwrap();
    transaction.commit().unwrap();
    assert_eq!(db.iter().count(), 0);
}

/// Checks that scans from both ends find the two remaining keys in a few steps and block reads.
#[track_caller]
fn check_scans_seek(db: &Db) {
    db.reset_metrics();
    assert_eq!((db.iter().count(), db.iter().rev().count()), (2, 2));
    let metrics = db.metrics();
    let (step_count, block_count) = (metrics.scan_tombstones, metrics.scan_block_reads);
    assert!(step_count < 100 && block_count < 20, "{step_count} steps, {block_count} blocks");
}

#[test]
fn scans_seek_over_a_deleted_range() {
    for run_step in [Db::sync, Db::flush] {
        let db = open_filled_store(&create_options(&MemoryFs::new()));
        (1..500).for_each(|number| db.insert(format_key(number * 10), "in the memtable").unwrap());
        db.remove_range(format_key(1)..format_key(KEY_COUNT - 1)).unwrap();
        run_step(&db).unwrap();
        check_scans_seek(&db);
    }
}

#[test]
fn scans_seek_over_100_000_nested_or_adjacent_ranges() {
    const RANGE_COUNT: u32 = 100_000;
    const END: u32 = 2 * RANGE_COUNT + 1;
    let shapes: [fn(u32) -> [u32; 2]; 3] = [
        |index| [1 + index, END - index],
        |index| [RANGE_COUNT - index, RANGE_COUNT + 2 + index],
        |index| [2 * index + 1, 2 * index + 3],
    ];
    for get_bounds in shapes {
        let db =
            create_options(&MemoryFs::new()).memtable_bytes(16 << 20).open(STORE_PATH).unwrap();
        let numbers = (0..END).step_by(4).chain([END]);
        db.ingest(numbers.map(|number| (format_key(number), ""))).unwrap();
        for [start, end] in (0..RANGE_COUNT).map(get_bounds) {
            db.remove_range(format_key(start)..format_key(end)).unwrap();
        }
        check_scans_seek(&db);
        db.flush().unwrap();
        check_scans_seek(&db);
    }
}

#[test]
fn applied_range_tombstones_leave_the_manifest() {
    let fs = MemoryFs::new();
    let get_manifest_bytes = || read_file(&fs, &list_files(&fs, "MANIFEST")[0]).len();
    let db = open_filled_store(&create_options(&fs));
    for number in 0..500 {
        db.remove_range(format_key(10 * number)..=format_key(10 * number)).unwrap();
    }
    db.flush().and_then(|()| db.close()).unwrap();
    assert!(get_manifest_bytes() > 10_000);

    let db = create_options(&fs).open(STORE_PATH).unwrap();
    assert!(has_range_tombstone(&db, &format_key(10)));
    db.compact().unwrap();
    assert!(!has_range_tombstone(&db, &format_key(10)));
    assert_eq!(db.iter().try_count().unwrap(), KEY_COUNT as usize - 500);
    db.close().unwrap();
    assert!(get_manifest_bytes() < 3000);
}

#[test]
fn repeated_range_deletes_do_not_accumulate_in_the_manifest() {
    let fs = MemoryFs::new();
    let db = open_filled_store(&create_options(&fs).background(Background::Inline));
    for _ in 0..30_000 {
        db.remove_range(format_key(1)..format_key(2)).unwrap();
    }
    db.close().unwrap();
    assert!(read_file(&fs, &list_files(&fs, "MANIFEST")[0]).len() < 50_000);
}

#[test]
fn deletes_of_empty_ranges_do_not_grow_the_wal() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    (0..5000).for_each(|_| db.remove_range("b".."a").unwrap());
    assert!(disk_bytes(&fs) < 10_000, "{} bytes", disk_bytes(&fs));
}

#[test]
fn bounds_may_be_longer_than_any_key() {
    let db = create_small_options().open_in_memory().unwrap();
    let (longest_key, bound) = (vec![b'k'; MAX_KEY_BYTES], vec![b'k'; 3 * MAX_KEY_BYTES]);
    db.insert(&longest_key, "").and_then(|()| db.insert("z", "")).unwrap();
    db.remove_range::<&[u8]>((Bound::Included(&bound[..]), Bound::Unbounded)).unwrap();
    assert!(db.contains_key(&longest_key).unwrap() && !db.contains_key("z").unwrap());
    db.remove_range(..bound).unwrap();
    assert_eq!(db.iter().count(), 0);
}

/// Removes every fifth key by a range delete of its own, and flushes.
fn remove_scattered_keys(db: &Db) {
    for number in (0..KEY_COUNT).step_by(5) {
        db.remove_range(format_key(number)..=format_key(number)).unwrap();
    }
    db.flush().unwrap();
}

#[test]
fn small_compaction_does_not_search_for_each_range_tombstone() {
    let db = open_filled_store(&create_options(&MemoryFs::new()));
    remove_scattered_keys(&db);
    db.compact_range(format_key(0)..format_key(10)).unwrap();
    assert_eq!(db.range_tombstones().unwrap().len(), 2000);
    db.compact().unwrap();
    assert_eq!(db.range_tombstones().unwrap().len(), 0);
}

#[test]
fn approximate_len_samples_a_table_under_many_range_tombstones_once() {
    let (fs, count_reads) = create_counting_fs(MemoryFs::new(), Call::Read);
    let options = create_options(&MemoryFs::new()).file_system(fs).table_bytes(4 << 20);
    let db = open_filled_store(&options.cache_bytes(0));
    remove_scattered_keys(&db);
    for expected_read_count in [200..257, 0..1] {
        let previous_count = count_reads();
        let key_count = db.approximate_len().unwrap();
        assert!((7400..8600).contains(&key_count), "{key_count}");
        assert!(expected_read_count.contains(&(count_reads() - previous_count)));
    }
}
