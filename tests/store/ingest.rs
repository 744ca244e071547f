//! What an ingest writes, and what it leaves when it fails.

use std::path::Path;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Background, Db, Error, MAX_KEY_BYTES, Options};

use crate::fixtures::{
    STORE_PATH, create_faulty_fs, create_small_options, format_key, generate_value, has_extension,
    list_files, read_file,
};

fn create_options(fs: impl FileSystem + 'static) -> Options {
    create_small_options().memtable_bytes(32 << 10).background(Background::Manual).file_system(fs)
}

/// Returns entries with the even keys below `2 * count`. One value in 100 is a blob.
fn list_entries(count: u32) -> impl Iterator<Item = (String, Vec<u8>)> {
    let get_value_bytes = |number| if number % 100 == 0 { 3000 } else { 20 };
    (0..count).map(move |number| {
        (format_key(2 * number), generate_value(number, get_value_bytes(number)))
    })
}

#[track_caller]
fn check_store_is_empty_and_writable(db: &Db, fs: &MemoryFs) {
    assert_eq!(db.iter().count(), 0);
    assert_eq!([list_files(fs, ".sst"), list_files(fs, ".blob")].concat().len(), 0);
    db.ingest(list_entries(10)).unwrap();
    assert_eq!(db.iter().count(), 10);
}

#[test]
fn ingest_builds_filters_and_writes_no_wal_record() {
    let fs = MemoryFs::new();
    let db = create_options(fs.clone()).open(STORE_PATH).unwrap();
    let read_wals =
        || Vec::from_iter(list_files(&fs, ".wal").iter().map(|wal| read_file(&fs, wal)));
    let empty_wals = read_wals();
    db.ingest(list_entries(5000)).unwrap();
    assert!(read_wals() == empty_wals);
    let tables = db.tables();
    assert!(tables.len() > 3 && tables.iter().all(|table| table.filter.is_some()));

    (0..5000).for_each(|number| assert_eq!(db.get(format_key(2 * number + 1)).unwrap(), None));
    let metrics = db.metrics();
    assert!(metrics.reads_avoided > 4850 && metrics.runs == 1, "{metrics:?}");
}

#[test]
fn key_out_of_order_is_reported_with_its_index_and_nothing_is_added() {
    // The key is equal to the one before it, or less.
    for bad_key in [format_key(2 * 4999), format_key(1)] {
        let fs = MemoryFs::new();
        let db = create_options(fs.clone()).open(STORE_PATH).unwrap();
        let error =
            db.ingest(list_entries(5000).chain([(bad_key.clone(), Vec::new())])).unwrap_err();
        assert!(matches!(&error, Error::OutOfOrder { index: 5000, key } if *key == bad_key));
        assert!(error.to_string().contains(&format!("index 5000, \"{bad_key}\"")), "{error}");
        check_store_is_empty_and_writable(&db, &fs);
    }
}

#[test]
fn oversized_key_or_failing_source_adds_nothing() {
    let fs = MemoryFs::new();
    let db = create_options(fs.clone()).open(STORE_PATH).unwrap();
    let oversized = ("z".repeat(MAX_KEY_BYTES + 1), Vec::new());
    assert!(db.ingest(list_entries(5000).chain([oversized])).is_err());
    let failure = Err(Box::<dyn std::error::Error>::from("the source failed"));
    let error = db.try_ingest(list_entries(5000).map(Ok).chain([failure])).unwrap_err();
    assert_eq!(error.to_string(), "the source failed");
    check_store_is_empty_and_writable(&db, &fs);
}

#[test]
fn io_error_in_an_ingested_file_adds_nothing_and_does_not_stop_writes() {
    let faults: [fn(Call, &Path) -> bool; 4] = [
        |call, path| call == Call::Create && has_extension(path, "sst"),
        |call, path| call == Call::Write && has_extension(path, "sst"),
        |call, path| call == Call::Sync && has_extension(path, "sst"),
        |call, path| call == Call::Sync && has_extension(path, "blob"),
    ];
    for matches in faults {
        let disk = MemoryFs::new();
        let (fs, set_failing) = create_faulty_fs(disk.clone(), matches);
        let db = create_options(fs).open(STORE_PATH).unwrap();
        set_failing(true);
        assert!(matches!(db.ingest(list_entries(5000)), Err(Error::Io { .. })));
        set_failing(false);
        check_store_is_empty_and_writable(&db, &disk);
    }
}

#[test]
fn ingest_is_invisible_to_an_earlier_transaction_and_conflicts_with_its_reads() {
    for run_step in [Db::sync, Db::compact] {
        let db = create_options(MemoryFs::new()).open(STORE_PATH).unwrap();
        let transactions = [(); 3].map(|()| db.transaction());
        db.ingest(list_entries(10)).and_then(|()| run_step(&db)).unwrap();
        assert_eq!(transactions[0].get(format_key(2)).unwrap(), None);
        assert_eq!(transactions[1].iter().count(), 0);
        assert_eq!(transactions[2].get(format_key(3)).unwrap(), None);
        let conflicts = transactions.map(|transaction| {
            transaction.insert("result", "").unwrap();
            matches!(transaction.commit(), Err(Error::Conflict))
        });
        assert_eq!(conflicts, [true, true, false]);
    }
}

#[test]
fn ingest_follows_the_writes_that_occur_while_it_runs() {
    let fs = MemoryFs::new();
    let db = create_options(fs.clone()).open(STORE_PATH).unwrap();
    let entries = list_entries(100).inspect(|(key, _)| {
        db.remove_prefix("key").and_then(|()| db.insert(key, "concurrent")).unwrap();
    });
    db.ingest(entries).unwrap();
    let recovered = create_options(fs.after_power_loss(|| false)).open(STORE_PATH).unwrap();
    for db in [db, recovered] {
        assert!(db.iter().map(|entry| entry.unwrap().1).eq(list_entries(100).map(|entry| entry.1)));
    }
}

#[test]
fn small_flushes_beside_a_large_ingest_do_not_rewrite_it() {
    let db = create_small_options().open_in_memory().unwrap();
    db.ingest((0..2000).map(|number| (format_key(number), [7; 100]))).unwrap();
    for number in 2000..2004 {
        db.insert(format_key(number), "").and_then(|()| db.flush()).unwrap();
    }
    let metrics = db.metrics();
    assert!(metrics.levels[0].tables < 4, "{metrics:?}");
    assert!(metrics.compaction_written_bytes < metrics.flushed_bytes / 10, "{metrics:?}");
}
