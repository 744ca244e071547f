//! The commands that only read, beside a program that is writing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, SystemTime};

use skipstone::{Batch, Db, Durability, Options};

use crate::shell::Shell;

const BASE_KEY_COUNT: usize = 2000;

/// Runs `test` while a thread writes to the store `db`. Each write stores its number under `first`
/// and `last`. `test` can read the number of writes that have returned.
fn run_beside_writer(shell: &Shell, test: impl FnOnce(&AtomicU64) + Send) {
    let options = Options::new()
        .durability(Durability::Buffered)
        .memtable_bytes(32 << 10)
        .table_bytes(16 << 10);
    let db = options.open(shell.0.path().join("db")).unwrap();
    db.ingest((0..BASE_KEY_COUNT).map(|number| (format!("base{number:05}"), [b'v'; 200]))).unwrap();
    db.compact().unwrap();
    let (write_count, is_finished) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_finished.load(SeqCst) {
                let (number, mut batch) = (write_count.load(SeqCst) + 1, Batch::new());
                batch.insert("first", number.to_string());
                batch.insert(format!("hot{}", number % 50), [b'v'; 1000]);
                batch.insert("last", number.to_string());
                db.write(batch).unwrap();
                write_count.store(number, SeqCst);
                thread::sleep(Duration::from_micros(200));
            }
        });
        let result = scope.spawn(|| test(&write_count)).join();
        is_finished.store(true, SeqCst);
        result.unwrap();
    });
}

#[test]
fn commands_that_only_read_work_beside_a_live_writer() {
    let shell = Shell::with_file("keys", "base00001\nabsent\n");
    run_beside_writer(&shell, |write_count| {
        for line in [
            "scan db --prefix hot",
            "inspect db",
            "verify db",
            "checkpoint db copy",
            "verify copy",
            "explain db base00001",
            "probe db keys",
            "advise db keys",
        ] {
            shell.run(line).success();
        }
        if cfg!(feature = "remote") {
            let url = format!("file://{}/bucket", shell.0.path().display());
            shell.run(&format!("publish db {url}")).success();
            shell.run(&format!("verify {url}")).success();
        }
        let returned_count = write_count.load(SeqCst);
        assert!(shell.output("get db last").trim().parse::<u64>().unwrap() >= returned_count);
        shell.assert_refused("put db key value", &["is in use"]);
    });
}

#[test]
fn backup_under_load_restores_whole_and_the_second_copies_only_what_is_new() {
    let shell = Shell::new();
    let backup_path = shell.0.path().join("backup");
    let list_files = || -> BTreeMap<(OsString, SystemTime), u64> {
        let entries = fs::read_dir(&backup_path).unwrap().map(Result::unwrap);
        let files = entries.map(|entry| (entry.file_name(), entry.metadata().unwrap()));
        files
            .map(|(name, metadata)| ((name, metadata.modified().unwrap()), metadata.len()))
            .collect()
    };
    run_beside_writer(&shell, |write_count| {
        let back_up = || {
            let returned_count = write_count.load(SeqCst);
            shell.run("backup db backup").success();
            let db = Options::new().read_only(true).open(&backup_path).unwrap();
            let read_number = |db: &Db, key| {
                db.get(key)
                    .unwrap()
                    .map_or(0, |text| str::from_utf8(&text).unwrap().parse().unwrap())
            };
            assert!(
                read_number(&db, "first") == read_number(&db, "last")
                    && read_number(&db, "last") >= returned_count
            );
            assert_eq!(db.prefix("base").try_count().unwrap(), BASE_KEY_COUNT);
            assert!(db.verify().unwrap().is_sound());
            list_files()
        };
        let (first, second) = (back_up(), back_up());
        let reused_bytes: u64 = second
            .iter()
            .filter(|(file, _)| first.contains_key(file))
            .map(|(_, bytes)| bytes)
            .sum();
        println!("reused {reused_bytes} of {} bytes", second.values().sum::<u64>());
        assert!(
            reused_bytes > 190 * BASE_KEY_COUNT as u64,
            "only {reused_bytes} bytes were reused"
        );
    });
}
