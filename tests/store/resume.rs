//! Recovery without a reopen: background work retries by itself, and `resume` does the rest.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Allocation, Background, Db, Durability, Error, KeyspaceOptions};

use crate::fixtures::{
    STORE_PATH, collect_entries, create_faulty_fs, create_small_options, format_key,
    generate_value, has_extension, insert_even_keys, is_edit_log, list_files, run_with_timeout,
    wait_until,
};

type Fault = fn(Call, &Path) -> bool;

fn is_on_thread(name: &str) -> bool {
    thread::current().name() == Some(name)
}

/// Inserts keys in a scattered order until a write fails. Returns their number, and the error.
fn insert_until_error(db: &Db) -> (usize, Error) {
    let results = (0..).map(|number| db.insert(format_key(number * 7919 % 100_000), "value"));
    results.enumerate().find_map(|(index, result)| Some((index, result.err()?))).unwrap()
}

#[test]
fn worker_retries_a_failed_job_and_leaves_no_partial_output() {
    let faults: [Fault; 6] = [
        |call, path| call == Call::Create && has_extension(path, "sst"),
        |call, path| call == Call::Sync && has_extension(path, "wal"),
        |call, _| call == Call::SyncFolder,
        |call, path| call == Call::Open && path.ends_with("MANIFEST"),
        |call, _| call == Call::Read && is_on_thread("skipstone-compact"),
        |call, path| {
            call == Call::Sync && has_extension(path, "sst") && is_on_thread("skipstone-compact")
        },
    ];
    for matches in faults {
        run_with_timeout(move || {
            let disk = MemoryFs::new();
            let (fs, set_failing) = create_faulty_fs(disk.clone(), matches);
            let options = create_small_options().background(Background::Threads);
            let db = options.file_system(fs).open(STORE_PATH).unwrap();
            set_failing(true);
            let (written_count, error) = insert_until_error(&db);
            assert!(matches!(error, Error::Stopped { cause } if cause.contains("the disk failed")));
            set_failing(false);
            wait_until(|| db.insert("after", [0; 500]).is_ok());
            db.flush().and_then(|()| db.settle()).unwrap();
            assert_eq!(db.iter().try_count().unwrap(), written_count + 1);
            wait_until(|| list_files(&disk, ".sst").len() == db.tables().len());
            assert_eq!(list_files(&disk, ".wal").len(), 2);
        });
    }
}

#[test]
fn without_threads_the_next_write_that_needs_a_failed_flush_retries_it() {
    run_with_timeout(|| {
        for background in [Background::Inline, Background::Manual] {
            let (fs, set_failing) =
                create_faulty_fs(MemoryFs::new(), |_, path| has_extension(path, "sst"));
            let options = create_small_options().background(background);
            let db = options.file_system(fs).open(STORE_PATH).unwrap();
            set_failing(true);
            for _ in 0..3 {
                assert!(matches!(insert_until_error(&db).1, Error::Io { .. }));
            }
            set_failing(false);
            insert_even_keys(&db, 100);
            assert!(db.metrics().flushes > 3);
        }
    });
}

#[test]
fn failed_background_refilter_stops_no_write_and_is_retried() {
    run_with_timeout(|| {
        let (is_failing, failure_count) =
            (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
        let (switch, counter) = (is_failing.clone(), failure_count.clone());
        let fs = FaultyFs::new(MemoryFs::new(), move |_, path| {
            if has_extension(path, "flt") && switch.load(Relaxed) {
                counter.fetch_add(1, Relaxed);
                return Err(io::Error::other("the disk failed"));
            }
            Ok(())
        });
        let options = create_small_options().background(Background::Threads);
        let options =
            options.allocation(Allocation::PerLevel(vec![10.0, 2.0, 20.0])).memtable_bytes(8 << 10);
        let db = options.file_system(fs).open(STORE_PATH).unwrap();
        // Ascending keys move down without a merge, so only a refilter resizes their filters.
        (0..10_000).for_each(|number| db.insert(format_key(number), "").unwrap());
        wait_until(|| failure_count.load(Relaxed) > 0);
        assert_eq!(db.metrics().refilters, 0);
        is_failing.store(false, Relaxed);
        wait_until(|| db.metrics().refilters > 0);
    });
}

#[test]
fn resume_rewrites_the_blobs_that_a_failed_sync_covered() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, _| call == Call::Sync);
    let options = create_small_options().memtable_bytes(1 << 20).blob_threshold_bytes(1000);
    let db = options.clone().file_system(fs).open(STORE_PATH).unwrap();
    (0..5).for_each(|number| db.insert(format_key(number), generate_value(number, 3000)).unwrap());
    let expected = collect_entries(db.iter()).unwrap();
    let old_wals = list_files(&disk, ".wal");
    set_failing(true);
    db.sync().unwrap_err();
    old_wals.iter().for_each(|wal| disk.abandon_unsynced(wal));
    assert!(matches!(db.resume(), Err(Error::Io { .. })));
    assert!(matches!(db.insert("refused", ""), Err(Error::Stopped { .. })));

    set_failing(false);
    db.resume().unwrap();
    assert!(list_files(&disk, ".wal").iter().all(|wal| !old_wals.contains(wal)));
    let recovered = options.file_system(disk.after_power_loss(|| false)).open(STORE_PATH).unwrap();
    assert!(collect_entries(recovered.iter()).unwrap() == expected);
}

#[test]
fn resume_deletes_the_outputs_of_a_failed_commit_only_after_it_has_replaced_the_manifest() {
    let disk = MemoryFs::new();
    let (fs, set_failing) =
        create_faulty_fs(disk.clone(), |call, path| call == Call::Sync && is_edit_log(path));
    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.flush().unwrap();
    set_failing(true);
    db.compact().unwrap_err();
    assert!(matches!(db.insert("refused", ""), Err(Error::Stopped { .. })));
    assert!(list_files(&disk, ".sst").len() > db.tables().len());

    set_failing(false);
    db.resume().unwrap();
    assert_eq!(list_files(&disk, ".sst").len(), db.tables().len());
    assert_eq!(db.iter().try_count().unwrap(), 100);
}

#[test]
fn write_whose_sync_failed_is_visible_after_resume_but_not_to_an_older_snapshot() {
    let changes: [fn(&Db) -> skipstone::Result<()>; 4] = [
        |db| db.insert("key", ""),
        |db| db.keyspace("new").map(drop),
        |db| db.remove_keyspace("old").map(drop),
        |db| db.open_keyspace("old", KeyspaceOptions::new().block_bytes(512)).map(drop),
    ];
    let (fs, set_failing) = create_faulty_fs(MemoryFs::new(), |call, _| call == Call::Sync);
    let options =
        create_small_options().durability(Durability::Synced).background(Background::Manual);
    let db = options.file_system(fs).open(STORE_PATH).unwrap();
    let (old, snapshot) = (db.keyspace("old").unwrap(), db.snapshot());
    for index in [0, 1, 3, 2] {
        set_failing(true);
        changes[index](&db).unwrap_err();
        set_failing(false);
        db.resume().unwrap();
        assert_eq!(old.settings().block_bytes == 512, index == 3);
    }
    assert!(db.contains_key("key").unwrap() && !snapshot.contains_key("key").unwrap());
    let names = Vec::from_iter(db.keyspaces().iter().map(|keyspace| keyspace.name().to_owned()));
    assert_eq!(names, ["default", "new"]);
}

#[test]
fn writers_that_resume_concurrently_lose_no_acknowledged_write() {
    run_with_timeout(|| {
        let (disk, call_count) = (MemoryFs::new(), AtomicUsize::new(1));
        let abandoning = disk.clone();
        let fs = FaultyFs::new(disk.clone(), move |call, path| {
            if call != Call::Sync || !call_count.fetch_add(1, Relaxed).is_multiple_of(41) {
                return Ok(());
            }
            abandoning.abandon_unsynced(path);
            Err(io::Error::other("the disk failed"))
        });
        let options = create_small_options().background(Background::Threads);
        let options = options.durability(Durability::Synced).blob_threshold_bytes(64);
        let db = &options.clone().file_system(fs).open(STORE_PATH).unwrap();
        let insert_keys = |writer: u32| {
            for number in (writer..900).step_by(3) {
                while db.insert(format_key(number), generate_value(number, 80)).is_err() {
                    let _ = db.resume();
                }
            }
        };
        thread::scope(|scope| {
            (0..3).for_each(|writer| drop(scope.spawn(move || insert_keys(writer))));
        });
        let image = disk.after_power_loss(|| false);
        let recovered = options.file_system(image).open(STORE_PATH).unwrap();
        assert_eq!(collect_entries(recovered.iter()).unwrap().len(), 900);
    });
}

#[test]
fn resume_is_refused_after_a_panic() {
    let has_panicked = AtomicBool::new(false);
    let fs = FaultyFs::new(MemoryFs::new(), move |_, path| {
        assert!(!has_extension(path, "sst") || has_panicked.swap(true, Relaxed), "injected panic");
        Ok(())
    });
    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    insert_until_error(&db);
    assert!(matches!(db.resume(), Err(Error::Stopped { cause }) if cause.contains("panicked")));
}
