//! `backup`, `salvage` and `verify`: their exit statuses and reports.

use std::fs;
use std::path::PathBuf;

use crate::shell::Shell;

pub fn find_file(shell: &Shell, extension: &str) -> PathBuf {
    let paths = fs::read_dir(shell.0.path().join("db")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).min().unwrap()
}

#[test]
fn backup_survives_corruption_of_its_source_and_refuses_to_copy_it() {
    let shell = Shell::with_file("keys", "apple\npear\n");
    shell.run("load db keys").success();
    shell.run("backup db monday").success();
    shell.run("salvage db complete").success();

    let table_path = find_file(&shell, "sst");
    let mut bytes = fs::read(&table_path).unwrap();
    bytes[3] ^= 1;
    fs::remove_file(&table_path).and_then(|()| fs::write(&table_path, bytes)).unwrap();
    shell.assert_refused("backup db tuesday", &[".sst", "checksum"]);
    assert!(!shell.has_file("tuesday") && shell.output("scan monday").lines().count() == 2);
    shell.run("salvage db incomplete").code(1);
    shell.run("salvage db incomplete-json --json").code(1);
}

#[test]
fn verify_reports_a_torn_tail_and_exits_with_zero() {
    let shell = Shell::new();
    shell.run("put db apple red").success();
    let wal_path = find_file(&shell, "wal");
    fs::write(&wal_path, [fs::read(&wal_path).unwrap(), b"torn".to_vec()].concat()).unwrap();
    assert!(shell.output("verify db").contains("4 unreadable bytes after the last valid record"));
    assert!(shell.output("salvage db new").contains("4 unreadable bytes"));
    shell.run("put db pear green").success();
    assert!(shell.output("verify db").contains(".tail: 4 unreadable bytes that recovery kept"));
}
