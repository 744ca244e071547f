//! A backup into an earlier backup of the same store.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Db, Error, Options};

use crate::fixtures::{
    Model, STORE_PATH, collect_entries, copy_fs, create_small_options, format_key, generate_value,
    has_extension, read_file, write_file,
};

const BACKUP_PATH: &str = "backup";

fn create_options(fs: impl FileSystem + 'static) -> Options {
    create_small_options().blob_threshold_bytes(100).background(Background::Manual).file_system(fs)
}

/// Every third value is a blob.
fn insert_keys(db: &Db, numbers: std::ops::Range<u32>) {
    for number in numbers {
        db.insert(format_key(number), generate_value(number, [20, 20, 150][number as usize % 3]))
            .unwrap();
    }
}

fn read_backup(disk: &MemoryFs) -> Model {
    let db = Options::new().file_system(disk.clone()).read_only(true).open(BACKUP_PATH).unwrap();
    let report = db.verify().unwrap();
    assert!(report.is_sound(), "{report:?}");
    collect_entries(db.iter()).unwrap()
}

fn list_backup_files(disk: &MemoryFs) -> BTreeSet<PathBuf> {
    disk.list(Path::new(BACKUP_PATH))
        .unwrap()
        .iter()
        .map(|name| Path::new(BACKUP_PATH).join(name))
        .collect()
}

#[test]
fn second_backup_copies_only_the_new_files_and_deletes_the_old_ones() {
    let (disk, created) = (MemoryFs::new(), Arc::new(Mutex::new(Vec::new())));
    let recorded = created.clone();
    let fs = FaultyFs::new(disk.clone(), move |call, path| {
        if call == Call::Create
            && path.starts_with(BACKUP_PATH)
            && !has_extension(path, "skipstone-tmp")
        {
            recorded.lock().unwrap().push(path.to_owned());
        }
        Ok(())
    });
    let db = create_options(fs).open(STORE_PATH).unwrap();
    insert_keys(&db, 0..200);
    db.flush().and(db.backup(BACKUP_PATH)).and(db.backup(BACKUP_PATH)).unwrap();
    assert!(created.lock().unwrap().is_empty() && list_backup_files(&disk).len() > 20);

    insert_keys(&db, 200..203);
    db.flush().and(db.backup(BACKUP_PATH)).unwrap();
    let extensions = BTreeSet::from_iter(
        created.lock().unwrap().iter().map(|path| path.extension().unwrap().to_owned()),
    );
    assert_eq!(
        (created.lock().unwrap().len(), extensions),
        (2, ["sst".into(), "wal".into()].into())
    );
    assert_eq!(read_backup(&disk), collect_entries(db.iter()).unwrap());

    write_file(&disk, Path::new("backup/notes.txt"), b"kept");
    db.remove_prefix("").and(db.compact()).and(db.backup(BACKUP_PATH)).unwrap();
    assert!(
        list_backup_files(&disk)
            .iter()
            .all(|path| path.extension().is_none_or(|found| found == "txt"))
    );
    assert!(read_backup(&disk).is_empty() && disk.open(Path::new("backup/notes.txt")).is_ok());
}

#[test]
fn backup_refuses_any_target_but_an_unchanged_backup_of_its_store() {
    let options = create_options(MemoryFs::new());
    let (db, other) = (options.open(STORE_PATH).unwrap(), options.open("other").unwrap());
    db.backup("stale").unwrap();
    db.insert("key", "value").unwrap();
    other
        .backup("foreign")
        .and(db.checkpoint("checkpoint"))
        .and(db.backup("written"))
        .and(db.backup("read"))
        .unwrap();
    options.open("written").unwrap().insert("new", "value").unwrap();
    for (source, target, reason) in [
        (&db, "foreign", "backup of this store"),
        (&db, "checkpoint", "is not a backup"),
        (&db, STORE_PATH, "is not a backup"),
        (&db, "written", "opened for writing"),
        (&options.open("stale").unwrap(), "read", "later state"),
    ] {
        let message = source.backup(target).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert!(options.open("written").unwrap().contains_key("new").unwrap());
    let reader = options.clone().read_only(true).open("read").unwrap();
    assert!(
        reader.contains_key("key").unwrap()
            && matches!(db.backup("read"), Err(Error::Locked { .. }))
    );
}

#[test]
fn backup_replaces_its_corrupt_and_missing_files() {
    let disk = MemoryFs::new();
    let db = create_options(disk.clone()).open(STORE_PATH).unwrap();
    insert_keys(&db, 0..60);
    db.flush().and(db.backup(BACKUP_PATH)).unwrap();
    let files = list_backup_files(&disk);
    let find_files =
        |extension| Vec::from_iter(files.iter().filter(|path| has_extension(path, extension)));
    for path in [find_files("sst")[0], find_files("wal")[0]] {
        write_file(&disk, path, &Vec::from_iter(read_file(&disk, path).iter().map(|byte| !byte)));
    }
    disk.remove(find_files("sst")[1]).unwrap();
    db.backup(BACKUP_PATH).unwrap();
    assert_eq!(read_backup(&disk), collect_entries(db.iter()).unwrap());
}

/// The first backup numbers its memtable's files as the store then numbers its own, so the update
/// must renumber them.
#[test]
fn update_that_is_interrupted_at_any_step_leaves_the_old_backup_or_the_new() {
    let base = MemoryFs::new();
    let db = create_options(base.clone()).open(STORE_PATH).unwrap();
    insert_keys(&db, 0..10);
    db.flush().unwrap();
    insert_keys(&db, 10..13);
    db.backup(BACKUP_PATH).unwrap();
    let old_contents = collect_entries(db.iter()).unwrap();
    insert_keys(&db, 13..15);
    db.flush().unwrap();
    insert_keys(&db, 15..18);
    db.remove_range(format_key(3)..format_key(5)).unwrap();
    let (new_contents, mut random) = (collect_entries(db.iter()).unwrap(), Rng::with_seed(0));
    let has_conflict = |path: &PathBuf| {
        let own_path = Path::new(STORE_PATH).join(path.file_name().unwrap());
        has_extension(path, "sst")
            && base.open(&own_path).is_ok()
            && read_file(&base, &own_path) != read_file(&base, path)
    };
    assert!(list_backup_files(&base).iter().any(has_conflict));

    for supports_links in [true, false] {
        for step in 0.. {
            let (disk, change_count) = (copy_fs(&base), Arc::new(AtomicUsize::new(0)));
            let counter = change_count.clone();
            let fs = FaultyFs::new(disk.clone(), move |call, _| match call {
                Call::Read | Call::Size | Call::Open | Call::List => Ok(()),
                Call::Link if !supports_links => Err(io::ErrorKind::Unsupported.into()),
                _ if counter.fetch_add(1, Relaxed) >= step => {
                    Err(io::Error::other("the disk failed"))
                }
                _ => Ok(()),
            });
            let result = create_options(fs).open_secondary(STORE_PATH).unwrap().backup(BACKUP_PATH);
            for image in [disk.after_power_loss(|| false), disk.after_power_loss(|| random.bool())]
            {
                let contents = read_backup(&image);
                assert!(contents == new_contents || contents == old_contents && result.is_err());
                create_options(image.clone())
                    .open_secondary(STORE_PATH)
                    .unwrap()
                    .backup(BACKUP_PATH)
                    .unwrap();
                assert_eq!(read_backup(&image), new_contents);
            }
            if change_count.load(Relaxed) <= step {
                assert!(result.is_ok() && step > 20, "{result:?} after {step} steps");
                break;
            }
        }
    }
}
