//! A store that is open while the process forks. This is a test binary of its own, with one test,
//! because a child inherits the locks that any other thread holds.

#![cfg(unix)]
#![allow(unsafe_code)]

use std::io::{Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use skipstone::{Background, Db, Durability, Error, Options};
use tempfile::tempdir;

const CHILD_TIMEOUT_SECONDS: u32 = 30;

/// Runs `child` on a copy of `value` in a forked process. Returns `value` and the process id.
fn fork_with<T>(value: T, child: impl FnOnce(T)) -> (T, libc::pid_t) {
    // SAFETY: the child runs only `child`, and exits without unwinding into the test harness.
    unsafe {
        let process_id = libc::fork();
        if process_id == 0 {
            libc::alarm(CHILD_TIMEOUT_SECONDS);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| child(value))).is_err().into());
        }
        (value, process_id)
    }
}

fn assert_child_succeeds(process_id: libc::pid_t) {
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(process_id, &mut status, 0) };
    assert_eq!(status, 0);
}

fn check_child_is_rejected_and_its_drop_is_harmless(options: &Options, path: &Path) {
    let db = options.open(path).unwrap();
    db.insert("before", "").unwrap();
    let (mut reader, mut writer) = pipe().unwrap();
    let ((snapshot, db), child) = fork_with((db.snapshot(), db), |(snapshot, db)| {
        reader.read_exact(&mut [0]).unwrap();
        let transaction = db.transaction();
        let results = [
            db.insert("child", ""),
            db.insert_if_absent("child", "").map(drop),
            db.keyspace("child").map(drop),
            transaction.insert("child", ""),
            transaction.commit(),
            snapshot.get("before").map(drop),
            db.iter().try_count().map(drop),
            db.sync(),
            db.flush(),
            db.compact(),
            db.settle(),
            db.refilter(),
            db.verify().map(drop),
            db.backup(path.join("copy")),
            db.clone().close(),
        ];
        assert!(results.iter().all(|result| matches!(result, Err(Error::Forked))));
    });
    (0..200).try_for_each(|number| db.insert(number.to_string(), "")).unwrap();
    db.flush().unwrap();
    writer.write_all(&[0]).unwrap();
    assert_child_succeeds(child);

    assert!(matches!(Db::open(path), Err(Error::Locked { .. })));
    assert!(snapshot.contains_key("before").unwrap());
    db.close().unwrap();
    assert_eq!(Db::open(path).unwrap().iter().try_count().unwrap(), 201);
}

fn check_child_reads_a_read_only_store(path: &Path) {
    let db = Options::new().read_only(true).open(path).unwrap();
    let (_db, child) = fork_with(db, |db| assert_eq!(db.iter().try_count().unwrap(), 201));
    assert_child_succeeds(child);
    assert!(matches!(Db::open(path), Err(Error::Locked { .. })));
}

/// As a daemon does: the parent exits without closing the store, and the child opens it again.
fn check_daemon_reopens_the_store(options: &Options, path: &Path) {
    let (mut result_reader, mut result_writer) = pipe().unwrap();
    let ((), parent) = fork_with((), |()| {
        let (mut reader, writer) = pipe().unwrap();
        let (inherited, _) = fork_with((options.open(path).unwrap(), writer), |inherited| {
            drop(inherited);
            reader.read_to_end(&mut Vec::new()).unwrap();
            // The exiting parent may close the pipe before it closes the lock.
            let db = std::iter::repeat_with(|| options.open(path)).find_map(Result::ok).unwrap();
            (0..2000).try_for_each(|number| db.insert(number.to_string(), "")).unwrap();
            db.close().unwrap();
            result_writer.write_all(b"done").unwrap();
        });
        std::mem::forget(inherited);
    });
    drop(result_writer);
    assert_child_succeeds(parent);
    let mut result = String::new();
    result_reader.read_to_string(&mut result).unwrap();
    assert_eq!(result, "done");
    assert_eq!(Db::open(path).unwrap().iter().try_count().unwrap(), 2001);
}

#[test]
fn forked_child_cannot_corrupt_the_parent_store() {
    for background in [Background::Threads, Background::Inline] {
        let directory = tempdir().unwrap();
        let options = Options::new().durability(Durability::Buffered).memtable_bytes(16 << 10);
        let options = options.background(background);
        check_child_is_rejected_and_its_drop_is_harmless(&options, directory.path());
        check_child_reads_a_read_only_store(directory.path());
        check_daemon_reopens_the_store(&options, directory.path());
    }
}
