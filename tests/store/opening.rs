//! Opening and closing, on the real file system.

use std::fs;

use skipstone::{Batch, Db, Error, MAX_KEY_BYTES, MAX_VALUE_BYTES, Options, Settings};
use tempfile::tempdir;

use crate::fixtures::{create_small_options, insert_even_keys};

#[test]
fn writer_lock_is_exclusive_and_reader_locks_are_shared() {
    let directory = tempdir().unwrap();
    let read = || Options::new().read_only(true).open(&directory);
    let writer = Db::open(&directory).unwrap();
    assert!(matches!(Db::open(&directory), Err(Error::Locked { .. })));
    assert!(matches!(read(), Err(Error::Locked { .. })));
    writer.insert("still", "mine").unwrap();
    drop(writer);

    let readers = [read().unwrap(), read().unwrap()];
    assert!(matches!(Db::open(&directory), Err(Error::Locked { .. })));
    assert!(readers[1].contains_key("still").unwrap());
    assert!(matches!(readers[0].insert("a", "b"), Err(Error::ReadOnly)));
    assert!(matches!(readers[0].compact(), Err(Error::ReadOnly)));
}

#[test]
fn close_fails_later_calls_and_releases_the_directory_lock() {
    let directory = tempdir().unwrap();
    let db = create_small_options().open(&directory).unwrap();
    insert_even_keys(&db, 50);
    let (clone, snapshot, mut entries) = (db.clone(), db.snapshot(), db.iter());
    db.close().unwrap();

    assert!(matches!(clone.get("a"), Err(Error::Closed)));
    assert!(matches!(clone.insert("a", "b"), Err(Error::Closed)));
    assert!(matches!(snapshot.first_key_value(), Err(Error::Closed)));
    assert!(matches!((entries.next(), entries.next()), (Some(Err(Error::Closed)), None)));
    assert_eq!(Db::open(&directory).unwrap().iter().map(Result::unwrap).count(), 50);
    assert!(matches!(clone.close(), Err(Error::Closed)));
}

#[test]
fn settings_persist_until_they_are_overridden() {
    let directory = tempdir().unwrap();
    let open = |options: Options| options.open(&directory).unwrap().settings();
    let first = open(Options::new().bits_per_key(7.5).table_bytes(4096).size_ratio(3));
    assert_eq!((first.bits_per_key, first.table_bytes, first.size_ratio), (7.5, Some(4096), 3));
    assert_eq!(open(Options::new()), first);
    assert_eq!(open(Options::new().bits_per_key(10.0).table_bytes(None)).size_ratio, 3);
    assert_eq!(open(Options::new().size_ratio(10)), Settings::default());
}

#[test]
fn path_that_is_not_a_store_is_rejected_and_unchanged() {
    let directory = tempdir().unwrap();
    let (missing, file) = (directory.path().join("missing"), directory.path().join("MANIFEST"));
    let existing_only = Options::new().create_if_missing(false);
    assert!(matches!(existing_only.open(&missing), Err(Error::NotAStore { .. })));
    assert!(matches!(existing_only.open(&directory), Err(Error::NotAStore { .. })));
    assert!(matches!(
        Options::new().size_ratio(1).open(&missing),
        Err(Error::InvalidOption { .. })
    ));
    fs::write(&file, "lib/Some/Module.pm\n").unwrap();
    assert!(matches!(Db::open(&directory), Err(Error::NotAStore { .. })));
    assert!(matches!(Db::open(&file), Err(Error::NotAStore { .. })));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn unrelated_files_in_the_directory_are_preserved() {
    let directory = tempdir().unwrap();
    let others = [".DS_Store", "._000001.sst", "notes.txt", "1.sst", "20240101.log", "+00001.wal"];
    others.iter().for_each(|name| fs::write(directory.path().join(name), "mine").unwrap());
    for _ in 0..2 {
        insert_even_keys(&create_small_options().open(&directory).unwrap(), 50);
    }
    others
        .iter()
        .for_each(|name| assert_eq!(fs::read(directory.path().join(name)).unwrap(), b"mine"));
}

#[test]
#[cfg(unix)]
fn write_to_a_deleted_store_fails() {
    let directory = tempdir().unwrap();
    let db = Db::open(directory.path().join("nested/store")).unwrap();
    fs::remove_dir_all(&directory).unwrap();
    assert!(matches!(db.insert("a", "b"), Err(Error::Io { action: "sync", .. })));
    assert_eq!(db.get("a").unwrap(), None);
}

#[test]
fn oversized_write_is_rejected_atomically_and_the_store_stays_writable() {
    let db = create_small_options().open_in_memory().unwrap();
    let longest = vec![0xFF; MAX_KEY_BYTES];
    let mut batch = Batch::new();
    batch.insert("small", "");
    batch.remove([&longest[..], b"!"].concat());
    assert!(matches!(db.write(batch), Err(Error::TooLarge { what: "key", bytes: 65_536, .. })));
    let too_long = vec![0; MAX_VALUE_BYTES + 1];
    assert!(matches!(db.insert("small", too_long), Err(Error::TooLarge { what: "value", .. })));

    db.insert(&longest, "fits").unwrap();
    db.flush().unwrap();
    assert_eq!(db.first_key_value().unwrap(), Some((longest.into(), "fits".into())));
}

/// No simulation can show that the real sync calls are made. These two files reject them.
#[test]
#[cfg(target_os = "linux")]
fn real_file_system_makes_sync_system_calls() {
    use skipstone::fs::{FileSystem, RealFs};
    let file = RealFs.create("/dev/null".as_ref()).unwrap();
    for result in [file.sync(), RealFs.sync_folder("/proc".as_ref())] {
        assert_eq!(result.unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    }
}

#[test]
fn oversized_batch_is_rejected() {
    let (db, value, mut batch) =
        (create_small_options().open_in_memory().unwrap(), vec![0; MAX_VALUE_BYTES], Batch::new());
    ["a", "b"].iter().for_each(|key| batch.insert(key, &value));
    assert!(matches!(db.write(batch), Err(Error::TooLarge { what: "batch", .. })));
    assert!(db.insert("c", "").is_ok() && db.iter().count() == 1);
}
