//! Real processes on the real file system: killed, and run under the operating system's limits.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use skipstone::{Background, Batch, Db, Durability, Error, Options};
use tempfile::tempdir;

use crate::fixtures::{Model, collect_entries, for_each_seed, format_key};

const KEYS: u64 = 5000;

/// Write number `write` changes three keys, and stores its number.
fn list_mutations(write: u64) -> [(String, Option<String>); 4] {
    let some_key = |salt: u64| format_key((write * salt % KEYS) as u32);
    let value = Some(format!("{write:0100}"));
    let stamp = ("writes".into(), Some((write + 1).to_string()));
    [(some_key(7919), value.clone()), (some_key(31), value), (some_key(101), None), stamp]
}

fn count_writes(db: &Db) -> u64 {
    db.get("writes").unwrap().map_or(0, |text| str::from_utf8(&text).unwrap().parse().unwrap())
}

/// The child process. It reports each acknowledged write, and exits at its first error.
#[test]
#[ignore = "the other tests here start it"]
fn writer() {
    let Ok(directory) = env::var("WRITER_DIRECTORY") else { return };
    let is_synced = env::var("WRITER_MODE").unwrap() == "Synced";
    let durability = if is_synced { Durability::Synced } else { Durability::Buffered };
    let options = Options::new().memtable_bytes(16 << 10).table_bytes(4 << 10).block_bytes(512);
    let write_on = || {
        let db = options.durability(durability).open(&directory)?;
        (count_writes(&db)..).try_for_each(|write| {
            let mut batch = Batch::new();
            for (key, value) in list_mutations(write) {
                match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                }
            }
            db.write(batch).map(|()| println!("\nreturned {}", write + 1))
        })
    };
    println!("\nfailed {}", write_on().unwrap_err());
}

/// Starts `writer` after the shell commands in `limits`.
fn start_writer(directory: &Path, durability: Durability, limits: &str) -> Child {
    let script = format!("{limits}\nexec \"$0\" --exact process::writer --ignored --nocapture");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(env::current_exe().unwrap()).stdout(Stdio::piped());
    shell.env("WRITER_DIRECTORY", directory).env("WRITER_MODE", format!("{durability:?}"));
    shell.spawn().unwrap()
}

/// Reads a writer's output, and kills it `delay` after it has made `writes` writes. Returns the
/// number of acknowledged writes, and the writer's error if it exited by itself.
fn monitor_writer(mut child: Child, writes: usize, delay: Duration) -> (u64, Option<String>) {
    let (mut returned, mut error, mut line_count) = (0, None, 0);
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if line_count == writes {
            thread::sleep(delay);
            child.kill().unwrap();
            line_count += 1;
        }
        if let Some(Ok(number)) = line.strip_prefix("returned ").map(str::parse::<u64>) {
            (returned, line_count) = (number.max(returned), line_count + 1);
        }
        error = error.or(line.strip_prefix("failed ").map(str::to_owned));
    }
    child.wait().unwrap();
    (returned, error)
}

/// The store must be valid, and hold the acknowledged writes and at most one more. It is opened
/// read-only, so that the next writer has to recover it.
fn check_recovered_store(directory: &Path, before: u64, returned: u64) -> u64 {
    let db = match Options::new().read_only(true).open(directory) {
        Err(Error::NotAStore { .. }) if before.max(returned) == 0 => return 0,
        db => db.unwrap(),
    };
    let (writes, mut model) = (count_writes(&db), Model::new());
    assert!((0..=1).contains(&(writes - before.max(returned))), "{writes} after {returned}");
    for (key, value) in (0..writes).flat_map(list_mutations) {
        match value {
            Some(value) => model.insert(key.into(), value.into()),
            None => model.remove(key.as_bytes()),
        };
    }
    assert!(collect_entries(db.iter()).unwrap() == model && db.verify().unwrap().is_sound());
    writes
}

#[test]
fn killed_process_loses_no_acknowledged_write() {
    for_each_seed(2, |seed| {
        let (directory, random, mut writes) = (tempdir().unwrap(), &mut Rng::with_seed(seed), 0);
        for _ in 0..30 {
            let durability = [Durability::Buffered, Durability::Synced][random.usize(..2)];
            let child = start_writer(directory.path(), durability, "");
            // With no writes to wait for, the kill occurs during recovery.
            let enough = [0, random.usize(..20), random.usize(..300)][random.usize(..3)];
            let (returned, error) =
                monitor_writer(child, enough, Duration::from_micros(random.u64(..4000)));
            assert_eq!(error, None);
            writes = check_recovered_store(directory.path(), writes, returned);
        }
        assert!(writes > 100);
    });
}

#[test]
fn file_size_limit_is_an_error_that_loses_no_write() {
    for durability in [Durability::Buffered, Durability::Synced] {
        let (directory, mut writes) = (tempdir().unwrap(), 0);
        // In blocks of 512 bytes. The signal kills a process that does not ignore it.
        for limits in
            ["trap '' XFSZ; ulimit -f 20", "ulimit -c 0; ulimit -f 21", "trap '' XFSZ; ulimit -f 2"]
        {
            let child = start_writer(directory.path(), durability, limits);
            let (returned, error) = monitor_writer(child, usize::MAX, Duration::ZERO);
            assert_eq!(
                error.is_some_and(|error| error.contains("File too large")),
                limits.contains("trap")
            );
            writes = check_recovered_store(directory.path(), writes, returned);
        }
        assert!(writes > 10 && count_writes(&Db::open(&directory).unwrap()) == writes);
    }
}

#[test]
fn sixty_four_descriptors_are_enough_for_more_tables_than_that() {
    let directory = tempdir().unwrap();
    let child = start_writer(directory.path(), Durability::Buffered, "ulimit -n 64");
    let (returned, error) = monitor_writer(child, 6000, Duration::ZERO);
    assert_eq!(error, None);
    check_recovered_store(directory.path(), 0, returned);
    let db = Options::new().background(Background::Manual).open(&directory).unwrap();
    assert!(db.tables().len() > 64, "{}", db.tables().len());
}

#[test]
fn lock_excludes_another_process_and_no_child_inherits_it() {
    let directory = tempdir().unwrap();
    let db = Db::open(&directory).unwrap();
    for _ in 0..2 {
        assert!(matches!(Db::open(&directory), Err(Error::Locked { .. })));
        let (_, error) = monitor_writer(
            start_writer(directory.path(), Durability::Synced, ""),
            1,
            Duration::ZERO,
        );
        assert!(error.unwrap().contains("is in use"));
    }
    let mut unrelated_child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    drop(db);
    Db::open(&directory).unwrap();
    unrelated_child.wait().unwrap();
}
