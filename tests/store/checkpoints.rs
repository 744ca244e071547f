//! Checkpoints and read-only opens, on the real file system.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Db, Error, FilterKind, Options};
use tempfile::tempdir;

use crate::fixtures::{
    STORE_PATH, collect_entries, create_faulty_fs, create_small_options, format_key, has_extension,
    insert_even_keys,
};

fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn checkpoint_shares_files_and_then_diverges_from_its_source() {
    let directory = tempdir().unwrap();
    let (original, copy) = (directory.path().join("db"), directory.path().join("backups/monday"));
    insert_even_keys(&create_small_options().open(&original).unwrap(), 100);
    let db = create_small_options().filter(FilterKind::Classic).open(&original).unwrap();
    db.refilter().and_then(|()| db.insert("in the memtable", "")).unwrap();
    let (expected, before) = (collect_entries(db.iter()).unwrap(), read_files(&original));
    db.checkpoint(&copy).unwrap();
    assert!(
        read_files(&original) == before && before.keys().any(|path| has_extension(path, "flt"))
    );
    #[cfg(unix)]
    for path in
        before.keys().filter(|path| has_extension(path, "sst") || has_extension(path, "flt"))
    {
        assert_eq!(std::os::unix::fs::MetadataExt::nlink(&path.metadata().unwrap()), 2);
    }

    db.keyspace("default").unwrap().clear().and_then(|()| db.compact()).unwrap();
    let copy = Db::open(&copy).unwrap();
    assert_eq!((collect_entries(copy.iter()).unwrap(), copy.settings()), (expected, db.settings()));
    copy.insert("only here", "").and_then(|()| copy.compact()).unwrap();
    assert!(copy.verify().unwrap().is_sound() && db.iter().count() == 0);
}

#[test]
fn checkpoint_overwrites_nothing_and_saves_an_in_memory_store_to_disk() {
    let (directory, db) = (tempdir().unwrap(), create_small_options().open_in_memory().unwrap());
    let [file, copy] = ["file", "copy"].map(|name| directory.path().join(name));
    insert_even_keys(&db, 100);
    fs::write(&file, "mine").unwrap();
    for taken in [directory.path(), &file] {
        assert!(db.checkpoint(taken).unwrap_err().to_string().contains("exists already"));
    }
    db.checkpoint(&copy).unwrap();
    assert_eq!(
        (Db::open(&copy).unwrap().iter().count(), fs::read_dir(&directory).unwrap().count()),
        (100, 2)
    );
}

#[test]
fn failed_checkpoint_leaves_no_files() {
    let disk = MemoryFs::new();
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, _| call == Call::Sync);
    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    set_failing(true);
    db.checkpoint("backups/new").unwrap_err();
    assert_eq!(disk.list("backups".as_ref()).unwrap(), [""; 0]);
}

#[test]
fn read_only_open_changes_no_byte_replays_the_wal_and_needs_no_lock_file() {
    let directory = tempdir().unwrap();
    insert_even_keys(&create_small_options().open(&directory).unwrap(), 100);
    fs::remove_file(directory.path().join("LOCK")).unwrap();
    let before = read_files(directory.path());
    let readers = [(); 2].map(|()| Options::new().read_only(true).open(&directory).unwrap());
    assert!(readers[0].metrics().keys < 100 && readers[1].iter().count() == 100);
    assert!(
        readers[0].contains_key(format_key(0)).unwrap() && readers[0].verify().unwrap().is_sound()
    );
    #[cfg(unix)]
    assert!(matches!(Db::open(&directory), Err(Error::Locked { .. })));
    let target_directory = tempdir().unwrap();
    readers[0].checkpoint(target_directory.path().join("copy")).unwrap();
    assert_eq!(Db::open(target_directory.path().join("copy")).unwrap().iter().count(), 100);

    readers.into_iter().for_each(|reader| reader.close().unwrap());
    assert!(read_files(directory.path()) == before && Db::open(&directory).is_ok());
}

#[test]
fn link_that_succeeds_but_reports_failure_does_not_truncate_the_source_table() {
    let disk = MemoryFs::new();
    let linker = disk.clone();
    let fs = FaultyFs::new(disk.clone(), move |call, path| match call {
        Call::Link => {
            linker.link(&Path::new(STORE_PATH).join(path.file_name().unwrap()), path)?;
            Err(std::io::Error::other("the reply was lost"))
        }
        // A real file system would now empty the file under both its names.
        Call::Create if linker.open(path).is_ok() => panic!("{path:?} is overwritten"),
        _ => Ok(()),
    });
    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.checkpoint("copy").unwrap();
    assert_eq!(create_small_options().file_system(disk).open("copy").unwrap().iter().count(), 100);
}
