//! What a store does after an I/O error, and what a crash can leave in a WAL.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Batch, Compression, Db, Durability, Error, Options};

use crate::fixtures::{
    Model, STORE_PATH, collect_entries, copy_fs, create_faulty_fs, create_small_options,
    format_key, generate_value, get_stride, has_extension, insert_even_keys, list_files, read_file,
    write_file,
};

#[test]
fn failed_wal_write_stops_writes_but_not_reads() {
    let fs = MemoryFs::new();
    let remaining_failures = Arc::new(AtomicUsize::new(0));
    let trigger = remaining_failures.clone();
    let faulty = FaultyFs::new(fs.clone(), move |call, _: &Path| {
        match call == Call::Write && trigger.swap(0, Relaxed) == 1 {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    });
    let db = create_small_options().file_system(faulty).open(STORE_PATH).unwrap();
    db.insert("before", "1").unwrap();
    remaining_failures.store(1, Relaxed);
    assert!(matches!(db.insert("torn", "2"), Err(Error::Io { action: "write", .. })));
    let rejection = db.insert("after", "3").unwrap_err();
    assert!(
        matches!(&rejection, Error::Stopped { cause } if cause.contains(".wal")),
        "{rejection}"
    );
    assert_eq!(db.get_many(["before", "torn"]).unwrap(), [Some("1".into()), None]);
    assert!(matches!(db.close(), Err(Error::Stopped { .. })));

    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    assert_eq!(collect_entries(db.iter()).unwrap(), Model::from([("before".into(), "1".into())]));
}

#[test]
fn sync_after_a_failed_flush_makes_the_writes_durable() {
    let fs = MemoryFs::new();
    let no_tables = FaultyFs::new(fs.clone(), |_, path| match path.to_str() {
        Some(path) if path.ends_with(".sst") => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let db = create_small_options().file_system(no_tables).open(STORE_PATH).unwrap();
    let written = (0..).take_while(|&number| db.insert(format_key(number), "").is_ok()).count();
    db.sync().unwrap();
    let recovered =
        create_small_options().file_system(fs.after_power_loss(|| false)).open(STORE_PATH).unwrap();
    assert_eq!(recovered.iter().count(), written);
}

#[test]
fn failed_sync_is_never_retried() {
    let syncs = Arc::new(AtomicUsize::new(0));
    let counted = syncs.clone();
    let faulty = FaultyFs::new(MemoryFs::new(), move |call, _| {
        match call == Call::Sync && counted.fetch_add(1, Relaxed) == 1000 {
            true => Err(io::Error::other("the disk failed")),
            false => Ok(()),
        }
    });
    let db = create_small_options().file_system(faulty).open(STORE_PATH).unwrap();
    db.insert("a", "").unwrap();
    syncs.store(1000, Relaxed);
    assert!(matches!(db.sync(), Err(Error::Io { action: "sync", .. })));
    assert!(matches!(db.sync(), Err(Error::Stopped { .. })));
    assert!(matches!(db.close(), Err(Error::Stopped { .. })));
    assert_eq!(syncs.load(Relaxed), 1001);
}

#[test]
fn recovery_deletes_orphan_tables_before_it_needs_disk_space() {
    let (fs, orphan) = (MemoryFs::new(), Path::new(STORE_PATH).join("000099.sst"));
    create_small_options()
        .file_system(fs.clone())
        .open(STORE_PATH)
        .unwrap()
        .insert("a", "")
        .unwrap();
    write_file(&fs, &orphan, b"half a table");
    let disk = fs.clone();
    let full = FaultyFs::new(fs, move |call, path| {
        match call == Call::Write
            && !path.ends_with("MANIFEST.skipstone-tmp")
            && disk.open(&orphan).is_ok()
        {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    });
    assert!(
        create_small_options()
            .file_system(full)
            .open(STORE_PATH)
            .unwrap()
            .contains_key("a")
            .unwrap()
    );
}

#[test]
fn failed_read_is_an_error_and_not_the_end_of_the_data() {
    let (fs, set_failing) = create_faulty_fs(MemoryFs::new(), |call, path| {
        call == Call::Read && has_extension(path, "sst")
    });
    let db = create_small_options().file_system(fs).cache_bytes(0).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 300);
    db.flush().unwrap();
    let mut entries = db.iter();
    entries.next().unwrap().unwrap();

    set_failing(true);
    assert!(matches!(entries.last(), Some(Err(Error::Io { action: "read", .. }))));
    assert!(matches!(db.get(format_key(2)), Err(Error::Io { .. })));
    assert!(matches!(db.get_many([format_key(2)]), Err(Error::Io { .. })));
    assert!(matches!(db.compact(), Err(Error::Io { .. })));
    set_failing(false);
    assert_eq!(collect_entries(db.iter()).unwrap().len(), 300);
}

#[test]
fn filter_is_loaded_after_a_transient_read_error() {
    let (fs, set_failing) = create_faulty_fs(MemoryFs::new(), |call, _| call == Call::Read);
    let options = create_small_options().file_system(fs).memtable_bytes(1 << 20);
    insert_even_keys(&options.open(STORE_PATH).unwrap(), 300);
    options.open(STORE_PATH).unwrap();
    let db = options.open(STORE_PATH).unwrap();
    set_failing(true);
    assert!(matches!(db.get(format_key(1)), Err(Error::Io { .. })));
    set_failing(false);
    assert_eq!((db.get(format_key(1)).unwrap(), db.metrics().reads_avoided), (None, 1));
}

#[test]
fn unwritable_directory_is_named_in_the_error() {
    let fs = FaultyFs::new(MemoryFs::new(), |call, _| match call {
        Call::CreateFolder => Err(io::ErrorKind::PermissionDenied.into()),
        _ => Ok(()),
    });
    let error = create_small_options().file_system(fs).open(STORE_PATH).unwrap_err();
    assert_eq!(error.to_string(), "cannot create db: permission denied");
}

/// A store whose process crashed with one key synced, and then `batch` in its WAL.
fn crash_after_batch(batch: &Batch) -> MemoryFs {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |_, path| !has_extension(path, "wal"));
    let db = create_small_options()
        .file_system(fs)
        .background(Background::Threads)
        .open(STORE_PATH)
        .unwrap();
    db.insert("synced", "").unwrap();
    db.flush().unwrap();
    set_failing(true);
    // A batch larger than the memtable starts a flush, which may fail before this returns.
    let _ = db.write(batch);
    copy_fs(&disk)
}

fn count_keys_with_wal(original: &MemoryFs, wal: &[u8]) -> usize {
    let fs = copy_fs(original);
    write_file(&fs, &list_files(&fs, ".wal")[0], wal);
    collect_entries(create_small_options().file_system(fs).open(STORE_PATH).unwrap().iter())
        .unwrap()
        .len()
}

#[test]
fn batch_larger_than_the_memtable_is_atomic_wherever_it_is_torn() {
    let mut batch = Batch::new();
    (0..100).for_each(|number| batch.insert(format_key(number), [1; 40]));
    let fs = crash_after_batch(&batch);
    let (wal, empty) =
        (read_file(&fs, &list_files(&fs, ".wal")[0]), read_file(&fs, &list_files(&fs, ".wal")[1]));
    assert!(batch.size_bytes() > 6 << 10 && count_keys_with_wal(&fs, &wal) == 101);
    for len in (empty.len()..wal.len()).step_by(get_stride(7)) {
        assert_eq!(count_keys_with_wal(&fs, &wal[..len]), 1);
    }
}

#[test]
fn zeros_and_stale_records_after_the_end_of_a_wal_are_ignored() {
    let batch = |keys| {
        let mut batch = Batch::new();
        (0..keys).for_each(|number| batch.insert(format_key(number), ""));
        batch
    };
    let fs = crash_after_batch(&batch(2));
    let wal = read_file(&fs, &list_files(&fs, ".wal")[0]);

    // Another store's WAL, whose records have exactly the offsets and sequences that would come
    // next.
    let other = crash_after_batch(&Batch::new());
    let db = create_small_options().file_system(other.clone()).open(STORE_PATH).unwrap();
    [2, 5].into_iter().for_each(|keys| db.write(batch(keys)).unwrap());
    let stale = read_file(&other, &list_files(&other, ".wal")[0]);
    for tail in [&[0; 5000], &stale[wal.len()..], &wal] {
        assert_eq!(count_keys_with_wal(&fs, &[&wal, tail].concat()), 3);
    }
}

#[test]
fn sequences_and_file_ids_never_decrease_in_an_emptied_store() {
    let fs = MemoryFs::new();
    let (mut last_id, mut last_snapshot) = (0, String::new());
    for _ in 0..3 {
        let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
        assert!(last_id == 0 || format!("{:?}", db.snapshot()) == last_snapshot);
        db.insert("a", "").unwrap();
        db.flush().unwrap();
        assert!(db.tables()[0].id.0 > std::mem::replace(&mut last_id, db.tables()[0].id.0));
        db.remove("a").unwrap();
        db.compact().unwrap();
        assert!(db.tables().is_empty());
        last_snapshot = format!("{:?}", db.snapshot());
    }
    assert!(last_snapshot.contains("sequence: 6"), "{last_snapshot}");
}

#[test]
fn new_manifest_is_durable_before_other_files_even_on_a_retry() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, path| {
        call == Call::SyncFolder && path.ends_with(STORE_PATH)
    });
    set_failing(true);
    create_small_options().file_system(fs).open(STORE_PATH).unwrap_err();
    let watched = FaultyFs::new(disk.clone(), move |_, path| {
        assert!(
            !has_extension(path, "wal")
                || list_files(&disk.after_power_loss(|| false), "MANIFEST").len() == 1
        );
        Ok(())
    });
    create_small_options().file_system(watched).open(STORE_PATH).unwrap();
}

fn create_blob_options(fs: impl FileSystem + 'static) -> Options {
    create_small_options().memtable_bytes(1 << 20).cache_bytes(0).file_system(fs)
}

/// Inserts a blob for each of `numbers`, and returns the entries. Half of each value compresses.
fn insert_blobs(db: &Db, numbers: impl Iterator<Item = u32>) -> Model {
    let create_entry = |number| (format_key(number).into(), generate_value(number, 1500).repeat(2));
    let entries = Model::from_iter(numbers.map(create_entry));
    entries.iter().for_each(|(key, value)| db.insert(key, value).unwrap());
    entries
}

#[track_caller]
fn check_durable_contents(disk: &MemoryFs, expected: &Model) {
    let db = create_blob_options(disk.after_power_loss(|| false)).open(STORE_PATH).unwrap();
    assert!(collect_entries(db.iter()).unwrap() == *expected);
}

#[test]
fn flush_makes_buffered_blobs_durable() {
    let disk = MemoryFs::new();
    let db = create_blob_options(disk.clone()).open(STORE_PATH).unwrap();
    let expected = insert_blobs(&db, 0..5);
    db.flush().unwrap();
    check_durable_contents(&disk, &expected);
}

#[test]
fn recovery_copies_blobs_only_from_a_wal_that_was_not_synced() {
    for compression in [Compression::None, Compression::Lz4] {
        for is_sync_failing in [false, true] {
            let disk = MemoryFs::new();
            let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, _| call == Call::Sync);
            let db = create_blob_options(fs).compression(compression).open(STORE_PATH).unwrap();
            let expected = insert_blobs(&db, 0..5);
            set_failing(is_sync_failing);
            assert_eq!(db.close().is_err(), is_sync_failing);
            list_files(&disk, ".wal").iter().for_each(|wal| disk.abandon_unsynced(wal));

            let _db = create_blob_options(disk.clone()).open(STORE_PATH).unwrap();
            assert_eq!(list_files(&disk, ".blob").len(), usize::from(is_sync_failing));
            check_durable_contents(&disk, &expected);
        }
    }
}

/// The manifest says that every replayed record is durable, but the WAL's length is not.
#[test]
fn recovery_of_a_wal_with_synced_blobs_and_a_torn_tail_survives_power_loss() {
    let disk = MemoryFs::new();
    let mut expected =
        insert_blobs(&create_blob_options(disk.clone()).open(STORE_PATH).unwrap(), 0..5);
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, path| {
        call == Call::Write && has_extension(path, "wal")
    });
    drop(create_blob_options(disk.clone()).open(STORE_PATH).unwrap());
    let db = create_blob_options(fs).bits_per_key(5.0).open(STORE_PATH).unwrap();
    expected.extend(insert_blobs(&db, 5..10));
    // The refilter's edit records the durable sequence.
    db.sync().and_then(|()| db.refilter()).unwrap();
    set_failing(true);
    db.insert("torn", [1; 5000]).unwrap_err();
    drop(db);

    let _db = create_blob_options(disk.clone()).open(STORE_PATH).unwrap();
    check_durable_contents(&disk, &expected);
}

#[test]
fn failed_blob_collection_stops_no_write_and_loses_nothing() {
    let faults: [fn(Call, &Path) -> bool; 4] = [
        |call, path| call == Call::Create && has_extension(path, "blob"),
        |call, path| call == Call::Write && has_extension(path, "blob"),
        |call, path| call == Call::Sync && has_extension(path, "blob"),
        |call, path| call == Call::Read && has_extension(path, "wal"),
    ];
    for durability in [Durability::Buffered, Durability::Synced] {
        for matches in faults {
            let disk = MemoryFs::new();
            let (fs, set_failing) = create_faulty_fs(disk.clone(), matches);
            let db = create_blob_options(fs).durability(durability).open(STORE_PATH).unwrap();
            let expected = insert_blobs(&db, 0..5);
            set_failing(true);
            assert!(matches!(db.compact(), Err(Error::Io { .. })));
            set_failing(false);
            assert!(collect_entries(db.iter()).unwrap() == expected);
            assert_eq!(list_files(&disk, ".blob").len(), 0);
            check_durable_contents(&disk, &expected);
            db.remove("absent").and_then(|()| db.compact()).unwrap();
            assert_eq!(list_files(&disk, ".blob").len(), 1);
            check_durable_contents(&disk, &expected);
        }
    }
}

#[test]
fn failed_blob_read_is_an_error_and_not_a_missing_value() {
    let (fs, set_failing) = create_faulty_fs(MemoryFs::new(), |call, path| {
        call == Call::Read && !has_extension(path, "sst")
    });
    let db = create_blob_options(fs).open(STORE_PATH).unwrap();
    let expected = insert_blobs(&db, 0..5);
    for run_step in [Db::sync, Db::flush, Db::compact] {
        run_step(&db).unwrap();
        set_failing(true);
        assert!(matches!(db.get(format_key(0)), Err(Error::Io { .. })));
        assert!(matches!(db.get_many([format_key(0)]), Err(Error::Io { .. })));
        assert!(matches!(db.iter().next(), Some(Err(Error::Io { .. }))));
        assert!(matches!(db.update(format_key(0), |_| Some("")), Err(Error::Io { .. })));
        set_failing(false);
        assert!(collect_entries(db.iter()).unwrap() == expected);
    }
}
