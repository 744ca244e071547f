//! A handle belongs to the directory that it opened, whatever happens to the path.

#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Db, Durability, Error, Options};
use tempfile::tempdir;

use crate::fixtures::{STORE_PATH, create_small_options, insert_even_keys};

fn read_files(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect()
}

fn create_other_store(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    insert_even_keys(&create_small_options().open(directory).unwrap(), 77);
    read_files(directory)
}

fn count_keys(directory: &Path) -> usize {
    Db::open(directory).unwrap().iter().try_count().unwrap()
}

#[test]
fn handle_of_deleted_directory_fails_and_does_not_modify_the_new_store() {
    for durability in [Durability::Synced, Durability::Buffered] {
        let root = tempdir().unwrap();
        let path = root.path().join("store");
        let old = create_small_options().durability(durability).open(&path).unwrap();
        insert_even_keys(&old, 10);
        fs::remove_dir_all(&path).unwrap();
        let expected_files = create_other_store(&path);

        assert!(old.insert("late", "").and_then(|()| old.sync()).is_err());
        assert!(old.flush().is_err() && old.close().is_err());
        assert!(read_files(&path) == expected_files);
    }
}

#[test]
fn handle_follows_its_renamed_directory() {
    let root = tempdir().unwrap();
    let [path, moved] = ["store", "moved"].map(|name| root.path().join(name));
    let old = create_small_options().open(&path).unwrap();
    fs::rename(&path, &moved).unwrap();
    let expected_files = create_other_store(&path);

    insert_even_keys(&old, 200);
    old.checkpoint(root.path().join("copy")).and_then(|()| old.close()).unwrap();
    assert!(read_files(&path) == expected_files);
    assert_eq!((count_keys(&moved), count_keys(&root.path().join("copy"))), (200, 200));
}

#[test]
fn handle_ignores_a_repointed_symlink() {
    let root = tempdir().unwrap();
    let [link, first, second] = ["current", "first", "second"].map(|name| root.path().join(name));
    fs::create_dir(&first).and_then(|()| symlink(&first, &link)).unwrap();
    let old = create_small_options().open(&link).unwrap();
    let expected_files = create_other_store(&second);
    fs::remove_file(&link).and_then(|()| symlink(&second, &link)).unwrap();

    insert_even_keys(&old, 200);
    old.close().unwrap();
    assert!(read_files(&second) == expected_files);
    assert_eq!(count_keys(&first), 200);
}

#[test]
fn synced_write_fails_after_the_wal_is_replaced_by_a_file_of_the_same_name() {
    let root = tempdir().unwrap();
    let db = Db::open(&root).unwrap();
    db.insert("early", "").unwrap();
    let restored_files = read_files(root.path());
    for (name, bytes) in &restored_files {
        let path = root.path().join(name);
        fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
    }
    assert!(matches!(db.insert("late", ""), Err(Error::Io { action: "sync", .. })));
    drop(db);
    assert!(read_files(root.path()) == restored_files);
}

#[test]
fn deleting_the_lock_file_admits_no_second_writer() {
    let root = tempdir().unwrap();
    let _writer = Db::open(&root).unwrap();
    let lock_path = root.path().join("LOCK");
    // Release 0.1 checks only this file.
    assert!(fs::File::open(&lock_path).unwrap().try_lock_shared().is_err());
    fs::remove_file(&lock_path).unwrap();
    assert!(matches!(Db::open(&root), Err(Error::Locked { .. })));
    assert!(matches!(Options::new().read_only(true).open(&root), Err(Error::Locked { .. })));
}

#[test]
fn users_file_named_manifest_new_is_never_touched() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("MANIFEST.new"), "mine").unwrap();
    for _ in 0..2 {
        insert_even_keys(&create_small_options().open(&root).unwrap(), 50);
    }
    assert_eq!(read_files(root.path())["MANIFEST.new"], b"mine");
}

#[test]
fn file_that_appears_under_a_future_table_name_is_not_overwritten() {
    let root = tempdir().unwrap();
    let db = Db::open(&root).unwrap();
    let names = Vec::from_iter((1..10).map(|number| format!("{number:06}.sst")));
    names.iter().for_each(|name| fs::write(root.path().join(name), "mine").unwrap());
    db.insert("key", "").and_then(|()| db.flush()).unwrap_err();
    let files = read_files(root.path());
    assert!(names.iter().all(|name| files[name] == b"mine"));
}

#[test]
fn store_works_where_a_directory_sync_gives_einval() {
    let fs = FaultyFs::new(MemoryFs::new(), |call, _| match call {
        Call::SyncFolder => Err(io::Error::from(ErrorKind::InvalidInput)),
        _ => Ok(()),
    });
    let options = create_small_options().file_system(fs);
    insert_even_keys(&options.open(STORE_PATH).unwrap(), 100);
    options.open(STORE_PATH).unwrap().backup("copy").unwrap();
    assert_eq!(options.open("copy").unwrap().iter().try_count().unwrap(), 100);
}
