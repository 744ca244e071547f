//! A secondary beside a writer: what it sees, what it costs, and how it fails.

use std::path::Path;
use std::sync::{Arc, Mutex};

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Allocation, Background, Batch, Db, Durability, Error, FilterKind, Options};

use crate::fixtures::{
    STORE_PATH, collect_entries, create_faulty_fs, create_small_options, format_key,
    generate_value, has_extension, insert_even_keys, list_files, read_file, write_file,
};

fn open_secondary(fs: impl FileSystem + 'static) -> Db {
    Options::new().file_system(fs).open_secondary(STORE_PATH).unwrap()
}

/// Wraps `fs`, and returns a function that takes the calls since it was last called.
fn create_recording_fs(fs: &MemoryFs) -> (FaultyFs, impl Fn() -> Vec<Call> + use<>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let recorded = calls.clone();
    let hook = move |call, _: &Path| {
        recorded.lock().unwrap().push(call);
        Ok(())
    };
    (FaultyFs::new(fs.clone(), hook), move || std::mem::take(&mut *calls.lock().unwrap()))
}

#[test]
fn secondary_only_reads_and_refuses_writes() {
    let disk = MemoryFs::new();
    let options = create_small_options().file_system(disk.clone());
    let (writer, (fs, take_calls)) =
        (options.open(STORE_PATH).unwrap(), create_recording_fs(&disk));
    let db = open_secondary(fs);
    insert_even_keys(&writer, 200);
    assert!(db.is_empty().unwrap());
    db.catch_up().unwrap();
    assert_eq!(db.iter().try_count().unwrap(), 200);
    assert!(matches!(db.insert("key", "value"), Err(Error::ReadOnly)));
    assert!(matches!(options.clone().read_only(true).open(STORE_PATH), Err(Error::Locked { .. })));

    writer.close().unwrap();
    options.open(STORE_PATH).unwrap().catch_up().unwrap();
    db.catch_up().unwrap();
    db.clone().close().unwrap();
    assert!(matches!(db.catch_up(), Err(Error::Closed)));
    let is_read = |call| matches!(call, Call::Open | Call::Size | Call::Read | Call::List);
    assert!(take_calls().into_iter().all(is_read));
    assert!(matches!(options.open_secondary("absent"), Err(Error::NotAStore { .. })));
}

#[test]
fn catch_up_reads_only_what_has_changed() {
    let count_calls = |key_count| {
        let disk = MemoryFs::new();
        let writer = create_small_options().file_system(disk.clone()).open(STORE_PATH).unwrap();
        insert_even_keys(&writer, key_count);
        writer.compact().unwrap();
        let (fs, take_calls) = create_recording_fs(&disk);
        let db = open_secondary(fs);
        let changes: [&dyn Fn(); 3] =
            [&|| {}, &|| writer.insert("key", "value").unwrap(), &|| writer.flush().unwrap()];
        changes.map(|change| {
            change();
            take_calls();
            db.catch_up().unwrap();
            take_calls().len()
        })
    };
    let (small, large) = (count_calls(100), count_calls(1000));
    assert_eq!(small, large);
    assert!(large[0] <= 10 && large[1] <= 12, "{large:?}");
}

#[test]
fn watermark_costs_a_synced_write_one_call_and_a_buffered_write_none() {
    let (fs, take_calls) = create_recording_fs(&MemoryFs::new());
    let writer =
        Options::new().background(Background::Manual).file_system(fs).open(STORE_PATH).unwrap();
    writer.insert("first", "").unwrap();
    let list_calls = |durability| {
        let mut batch = Batch::new();
        batch.insert("key", "value");
        take_calls();
        writer.write_with_durability(batch, durability).unwrap();
        take_calls()
    };
    assert_eq!(list_calls(Durability::Synced), [Call::Write, Call::Sync, Call::Write]);
    assert_eq!(list_calls(Durability::Buffered), [Call::Write]);
}

#[test]
fn buffered_write_to_a_synced_store_is_shown_and_a_write_whose_sync_failed_is_not() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, _| call == Call::Sync);
    let writer = Options::new().file_system(fs).open(STORE_PATH).unwrap();
    let mut batch = Batch::new();
    batch.insert("buffered", "");
    writer.write_with_durability(batch, Durability::Buffered).unwrap();
    set_failing(true);
    writer.insert("unsynced", "").unwrap_err();
    let db = open_secondary(disk);
    assert_eq!(db.iter().keys().map(Result::unwrap).collect::<Vec<_>>(), ["buffered"]);

    set_failing(false);
    writer.resume().unwrap();
    db.catch_up().unwrap();
    assert!(db.contains_key("unsynced").unwrap());
}

#[test]
fn unsynced_write_that_recovery_flushes_is_shown_only_once_it_is_durable() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, _| call == Call::Sync);
    let writer = Options::new().file_system(fs).open(STORE_PATH).unwrap();
    set_failing(true);
    writer.insert("key", "value").unwrap_err();
    drop(writer);

    let db = open_secondary(disk.clone());
    let (observed_db, observed_disk) = (db.clone(), disk.clone());
    let fs = FaultyFs::new(disk, move |_, _| {
        observed_db.catch_up().unwrap();
        if observed_db.contains_key("key").unwrap() {
            assert!(
                open_secondary(observed_disk.after_power_loss(|| false))
                    .contains_key("key")
                    .unwrap()
            );
        }
        Ok(())
    });
    assert!(!db.contains_key("key").unwrap());
    create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    assert!(db.contains_key("key").unwrap());
}

#[test]
fn secondary_opened_after_a_power_failure_has_every_acknowledged_write() {
    let (disk, path) = (MemoryFs::new(), Path::new("db/WATERMARK.skipstone"));
    let writer = Options::new().file_system(disk.clone()).open(STORE_PATH).unwrap();
    let stale_watermark = read_file(&disk, path);
    writer.insert("key", "value").unwrap();
    let image = disk.after_power_loss(|| false);
    write_file(&image, path, &stale_watermark);
    let db = open_secondary(image);
    db.catch_up().unwrap();
    assert!(db.contains_key("key").unwrap());
}

#[test]
fn failure_to_write_the_watermark_stops_no_write_and_hides_none() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, path| {
        call == Call::Write && path.ends_with("WATERMARK.skipstone")
    });
    let writer = Options::new().file_system(fs).open(STORE_PATH).unwrap();
    let db = open_secondary(disk);
    set_failing(true);
    writer.insert("key", "value").unwrap();
    db.catch_up().unwrap();
    assert!(db.contains_key("key").unwrap());
}

#[test]
fn snapshots_iterators_and_copies_outlive_the_files_that_the_writer_deletes() {
    let disk = MemoryFs::new();
    let options = create_small_options().blob_threshold_bytes(100).file_system(disk.clone());
    let writer = options.clone().filter(FilterKind::Classic).open(STORE_PATH).unwrap();
    insert_even_keys(&writer, 300);
    drop(writer);
    let writer = options
        .clone()
        .filter(FilterKind::Ribbon)
        .allocation(Allocation::Monkey)
        .open(STORE_PATH)
        .unwrap();
    writer.refilter().unwrap();
    let (users, removed) = (writer.keyspace("users").unwrap(), writer.keyspace("removed").unwrap());
    users.insert("ann", "").and(removed.insert("bob", "")).unwrap();
    writer.insert("blob", generate_value(0, 200)).unwrap();
    let expected = collect_entries(writer.iter()).unwrap();
    let list_filters = |db: &Db| Vec::from_iter(db.tables().iter().map(|table| table.filter));
    let expected_filters = list_filters(&writer);

    let db = open_secondary(disk.clone());
    let (snapshot, iterator, old_files) = (db.snapshot(), db.iter(), list_files(&disk, ""));
    let [followed_users, followed_removed] =
        ["users", "removed"].map(|name| db.keyspace(name).unwrap());
    users.clear().and(users.insert("cy", "")).and(writer.remove_prefix("")).unwrap();
    writer.remove_keyspace("removed").unwrap();
    writer.keyspace("removed").unwrap().insert("dee", "").and(writer.compact()).unwrap();
    let mut kept_files =
        old_files.iter().filter(|path| path.extension().is_some() && disk.open(path).is_ok());
    assert!(old_files.iter().any(|path| has_extension(path, "flt")));
    assert!(!kept_files.any(|path| has_extension(path, "sst") || has_extension(path, "flt")));

    db.checkpoint("checkpoint").unwrap();
    assert_eq!(collect_entries(options.open("checkpoint").unwrap().iter()).unwrap(), expected);
    assert_eq!(list_filters(&db), expected_filters);
    db.catch_up().unwrap();
    assert!(db.is_empty().unwrap() && followed_removed.is_empty().unwrap());
    assert_eq!(followed_users.first_key_value().unwrap().unwrap().0, "cy");
    assert!(db.keyspace("removed").unwrap().contains_key("dee").unwrap());
    assert!(snapshot.keyspace(&followed_users).unwrap().contains_key("ann").unwrap());
    assert!(snapshot.keyspace(&followed_removed).unwrap().contains_key("bob").unwrap());
    assert_eq!(collect_entries(snapshot.iter()).unwrap(), expected);
    drop(snapshot);
    assert_eq!(collect_entries(iterator).unwrap(), expected);
}

#[test]
fn deleted_file_beyond_the_descriptor_budget_is_a_retryable_error() {
    let disk = MemoryFs::new();
    let options =
        create_small_options().memtable_bytes(1 << 20).table_bytes(1024).file_system(disk.clone());
    let writer = options.open(STORE_PATH).unwrap();
    let rewrite_tables = |value| {
        (0..300).try_for_each(|number| writer.insert(format_key(number), [value; 1100])).unwrap();
        writer.compact().unwrap();
    };
    rewrite_tables(1);
    rewrite_tables(1);
    assert!(writer.tables().len() > disk.open_file_budget());
    let db = open_secondary(disk);
    rewrite_tables(2);
    assert!(matches!(collect_entries(db.iter()), Err(Error::Outdated { .. })));
    assert!(matches!(db.backup("backup"), Err(Error::Outdated { .. })));
    db.catch_up().unwrap();
    assert_eq!(collect_entries(db.iter()).unwrap(), collect_entries(writer.iter()).unwrap());
}

#[test]
fn corruption_is_reported_and_the_secondary_keeps_its_state() {
    let disk = MemoryFs::new();
    let options = Options::new().background(Background::Manual).file_system(disk.clone());
    let writer = options.open(STORE_PATH).unwrap();
    let db = open_secondary(disk.clone());
    ["a", "b", "c"].iter().try_for_each(|key| writer.insert(key, "value")).unwrap();
    let wal_path = &list_files(&disk, ".wal")[0];
    let offset = read_file(&disk, wal_path).windows(5).position(|bytes| bytes == b"value").unwrap();
    disk.open_for_writing(wal_path).unwrap().write_at(b"V", offset as u64).unwrap();
    for result in [db.catch_up(), options.open_secondary(STORE_PATH).map(drop)] {
        assert!(
            matches!(&result, Err(Error::Corrupt { path, .. }) if path == wal_path),
            "{result:?}"
        );
    }

    writer.flush().unwrap();
    let table_path = &list_files(&disk, ".sst")[0];
    disk.rename(table_path, Path::new("moved")).unwrap();
    assert!(matches!(db.catch_up(), Err(Error::Corrupt { path, .. }) if path == *table_path));
    assert!(db.is_empty().unwrap());
    disk.rename(Path::new("moved"), table_path).unwrap();
    db.catch_up().unwrap();
    assert_eq!(db.iter().try_count().unwrap(), 3);
}

#[test]
fn secondary_refuses_to_move_to_an_earlier_state_or_another_store() {
    let disk = MemoryFs::new();
    let options = Options::new().file_system(disk.clone());
    let writer = options.open(STORE_PATH).unwrap();
    writer.backup("earlier").unwrap();
    writer.insert("key", "value").unwrap();
    let db = open_secondary(disk.clone());
    drop((writer, options.open("other").unwrap()));
    for (source, expected) in [("earlier", "an earlier state"), ("other", "another store")] {
        disk.remove_folder(Path::new(STORE_PATH)).unwrap();
        disk.rename(Path::new(source), Path::new(STORE_PATH)).unwrap();
        assert!(db.catch_up().unwrap_err().to_string().contains(expected));
        assert!(db.contains_key("key").unwrap());
    }
}
