//! Writers that share a WAL write, and compactions that run on several threads.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Background, Db, Durability, MergeOperator, Options, Result};

use crate::fixtures::{
    STORE_PATH, format_key, has_extension, list_files, run_with_timeout, wait_until,
};

const WRITER_COUNT: u32 = 8;

/// Blocks the WAL's writes on request, counts them, and fails one.
#[derive(Default)]
struct WalControl {
    is_blocked: AtomicBool,
    write_count: AtomicU32,
    failing_write_number: AtomicU32,
}

fn open_with_wal_control() -> (Db, Arc<WalControl>) {
    let control = Arc::new(WalControl::default());
    let shared = control.clone();
    let fs = FaultyFs::new(MemoryFs::new(), move |call, path| {
        if call == Call::Write && has_extension(path, "wal") {
            let number = shared.write_count.fetch_add(1, SeqCst) + 1;
            wait_until(|| !shared.is_blocked.load(SeqCst));
            if number == shared.failing_write_number.load(SeqCst) {
                return Err(io::Error::other("injected failure"));
            }
        }
        Ok(())
    });
    (
        Options::new().durability(Durability::Buffered).file_system(fs).open(STORE_PATH).unwrap(),
        control,
    )
}

/// Starts the inserts while `first_write` holds the writer lock. Returns whether each has succeeded.
fn insert_behind(
    control: &WalControl,
    first_write: impl Fn() -> Result<()> + Sync,
    insert: impl Fn(String) -> Result<()> + Sync,
) -> Vec<bool> {
    control.write_count.store(0, SeqCst);
    control.is_blocked.store(true, SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| first_write().unwrap());
        wait_until(|| control.write_count.load(SeqCst) == 1);
        let insert = &insert;
        let writers = Vec::from_iter(
            (0..WRITER_COUNT).map(|number| scope.spawn(move || insert(format_key(number)))),
        );
        // A writer that is late joins no group, which changes no result.
        thread::sleep(Duration::from_millis(50));
        control.is_blocked.store(false, SeqCst);
        writers.into_iter().map(|writer| writer.join().unwrap().is_ok()).collect()
    })
}

#[test]
fn waiting_writers_share_one_wal_write() {
    run_with_timeout(|| {
        wait_until(|| {
            let (db, control) = open_with_wal_control();
            let results =
                insert_behind(&control, || db.insert("first", ""), |key| db.insert(key, ""));
            assert_eq!((results, db.iter().count()), (vec![true; 8], 9));
            control.write_count.load(SeqCst) == 2
        });
    });
}

#[test]
fn write_that_waited_behind_a_clear_goes_to_the_new_generation() {
    run_with_timeout(|| {
        let (db, control) = open_with_wal_control();
        let keyspace = db.keyspace("a").unwrap();
        let results = insert_behind(&control, || keyspace.clear(), |key| keyspace.insert(key, ""));
        assert_eq!((results, keyspace.iter().count()), (vec![true; 8], 8));
    });
}

#[test]
fn failed_write_of_a_group_fails_every_writer_and_is_not_applied_later() {
    run_with_timeout(|| {
        let (db, control) = open_with_wal_control();
        control.failing_write_number.store(2, SeqCst);
        let results = insert_behind(&control, || db.insert("first", ""), |key| db.insert(key, ""));
        assert_eq!(results, [false; 8]);
        db.resume().unwrap();
        control.failing_write_number.store(0, SeqCst);
        insert_behind(&control, || db.insert("second", ""), |key| db.insert(key + "b", ""));
        assert_eq!(db.iter().count(), 10);
    });
}

#[test]
fn compaction_merges_its_parts_at_once_and_leaves_no_file_of_a_failed_attempt() {
    run_with_timeout(|| {
        let options = Options::new()
            .table_bytes(16 << 10)
            .level0_tables(100)
            .merge_operator(MergeOperator::Append);
        let disk = MemoryFs::new();
        let db = options.clone().file_system(disk.clone()).open(STORE_PATH).unwrap();
        for operand in ["a", "b"] {
            (0..1000).for_each(|number| db.merge(format_key(number), operand.repeat(50)).unwrap());
            db.flush().unwrap();
        }
        drop(db);

        let (thread_ids, should_fail) = (Mutex::new(HashSet::new()), AtomicBool::new(true));
        let fs = FaultyFs::new(disk.clone(), move |call, path| {
            if call == Call::Create && has_extension(path, "sst") {
                thread_ids.lock().unwrap().insert(thread::current().id());
                wait_until(|| thread_ids.lock().unwrap().len() >= 4);
                if should_fail.swap(false, SeqCst) {
                    return Err(io::ErrorKind::OutOfMemory.into());
                }
            }
            Ok(())
        });
        // The limit covers the threads of other tests too.
        let options = options.background(Background::Threads).background_thread_count(1000);
        let db = options.file_system(fs).open(STORE_PATH).unwrap();
        assert!(db.compact().is_err());
        assert_eq!(list_files(&disk, ".sst").len(), 2);

        db.resume().and_then(|()| db.compact()).unwrap();
        let expected_value = "a".repeat(50) + &"b".repeat(50);
        let entries = db.iter().map(Result::unwrap);
        assert!(entries.eq(
            (0..1000).map(|number| (format_key(number).into(), expected_value.clone().into()))
        ));
        assert!(db.metrics().runs == 1 && db.verify().unwrap().is_sound());
    });
}
