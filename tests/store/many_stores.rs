//! The stores of one process share its descriptors, and a small store takes little memory.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::{env, fs};

use skipstone::{Db, Durability, Options};
use tempfile::tempdir;

use crate::fixtures::format_key;

const STORE_COUNT: usize = 8;

fn read_resident_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// The child process, in which no other test takes memory or descriptors.
#[test]
#[ignore = "the other test here starts it"]
fn open_many_stores() {
    let directory = tempdir().unwrap();
    let options = Options::new().durability(Durability::Buffered).table_bytes(1024);
    let open_store = |index: usize| {
        let db = options.open(directory.path().join(index.to_string())).unwrap();
        (0..20).for_each(|number| db.insert(format_key(number), "value").unwrap());
        db
    };
    let (_first, before_kib) = (open_store(STORE_COUNT), read_resident_kib());
    let stores: Vec<Db> = (0..STORE_COUNT).map(open_store).collect();
    let store_kib = read_resident_kib().saturating_sub(before_kib) / STORE_COUNT;
    assert!(store_kib < 1024, "{store_kib} KiB for each store");

    for db in &stores {
        db.ingest((20..220).map(|number| (format_key(number), [7; 1000]))).unwrap();
        assert!(db.tables().len() >= 32);
        assert_eq!(db.iter().try_count().unwrap(), 220);
    }
}

#[test]
fn small_stores_take_little_memory_and_share_128_descriptors() {
    let script = "ulimit -n 128; exec \"$0\" --exact many_stores::open_many_stores --ignored";
    let output = Command::new("sh").args(["-c", script]).arg(env::current_exe().unwrap()).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
}
