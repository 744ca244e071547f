//! Backups, checkpoints and salvages: their permissions, and their handling of corruption.

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Error, FilterKind};

use crate::fixtures::{
    STORE_PATH, collect_entries, copy_fs, create_faulty_fs, create_small_options, insert_even_keys,
    list_files, read_file, write_file,
};

/// Each byte of a table or a filter file either fails the copy or does not affect it.
#[test]
fn copy_of_a_corrupt_store_fails_or_is_valid() {
    let original = MemoryFs::new();
    let options = create_small_options().memtable_bytes(64 << 10);
    let open = |filter| {
        options.clone().filter(filter).file_system(original.clone()).open(STORE_PATH).unwrap()
    };
    let db = open(FilterKind::Bloom);
    insert_even_keys(&db, 12);
    db.flush().and_then(|()| db.close()).unwrap();
    let db = open(FilterKind::Classic);
    db.refilter().and_then(|()| db.insert("second table", "")).and_then(|()| db.flush()).unwrap();
    let expected = collect_entries(db.iter()).unwrap();
    drop(db);

    let (mut failure_count, mut success_count) = (0, 0);
    for path in [list_files(&original, ".sst"), list_files(&original, ".flt")].concat() {
        let bytes = read_file(&original, &path);
        for offset in 0..bytes.len() {
            let disk = copy_fs(&original);
            let (fs, disable_links) = create_faulty_fs(disk.clone(), |call, _| call == Call::Link);
            let options = create_small_options().file_system(fs).read_only(true);
            let db = options.open(STORE_PATH).unwrap();
            let mut corrupt_bytes = bytes.clone();
            corrupt_bytes[offset] ^= 1;
            write_file(&disk, &path, &corrupt_bytes);
            disable_links(offset % 2 == 1);
            match if offset % 2 == 0 { db.backup("copy") } else { db.checkpoint("copy") } {
                Ok(()) => {
                    let copy = options.open("copy").unwrap();
                    assert!(
                        copy.verify().unwrap().is_sound()
                            && copy.tables().iter().all(|table| !table.filter_is_damaged)
                    );
                    assert_eq!(collect_entries(copy.iter()).unwrap(), expected);
                    success_count += 1;
                }
                Err(Error::Corrupt { path: reported_path, .. }) => {
                    assert_eq!(
                        (reported_path, disk.list("copy".as_ref()).is_ok()),
                        (path.clone(), false)
                    );
                    failure_count += 1;
                }
                Err(error) => panic!("{error}"),
            }
        }
    }
    assert!(failure_count > 300 && success_count > 20, "{failure_count}, {success_count}");
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::{Path, PathBuf};

    use skipstone::fs::{FaultyFs, RealFs};
    use skipstone::{Db, Options};
    use tempfile::tempdir;

    use super::*;
    use crate::fixtures::has_extension;

    fn get_mode(path: &Path) -> u32 {
        path.metadata().unwrap().mode() & 0o777
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    fn list_paths(directory: &Path) -> Vec<PathBuf> {
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn create_store(path: &Path, directory_mode: u32, file_mode: u32) {
        insert_even_keys(&create_small_options().open(path).unwrap(), 100);
        list_paths(path).iter().for_each(|file| set_mode(file, file_mode));
        set_mode(path, directory_mode);
    }

    #[test]
    fn copies_take_the_sources_permissions_and_are_private_until_complete() {
        for (directory_mode, file_mode) in
            [(0o700, 0o644), (0o750, 0o640), (0o755, 0o600), (0o770, 0o660)]
        {
            let root = tempdir().unwrap();
            let [source, backup, checkpoint, salvage] =
                ["source", "backup", "checkpoint", "salvage"].map(|name| root.path().join(name));
            create_store(&source, directory_mode, file_mode);
            let fs = FaultyFs::new(RealFs, |call, path| {
                if call == Call::Create {
                    assert_eq!(get_mode(path.parent().unwrap()), 0o700, "{path:?}");
                }
                Ok(())
            });
            let options = Options::new().file_system(fs).read_only(true);
            let db = options.open(&source).unwrap();
            db.backup(&backup).and_then(|()| db.checkpoint(&checkpoint)).unwrap();
            options.salvage(&source, &salvage).unwrap();

            for copy in [backup, checkpoint, salvage] {
                assert_eq!(get_mode(&copy), directory_mode);
                for file in list_paths(&copy) {
                    let expected_mode =
                        if has_extension(&file, "sst") { file_mode & 0o444 } else { file_mode };
                    assert_eq!(get_mode(&file), expected_mode, "{file:?}");
                }
                let db = create_small_options().open(&copy).unwrap();
                assert_eq!(db.compact().and_then(|()| db.iter().try_count()).unwrap(), 100);
            }
        }
    }

    #[test]
    fn checkpoint_links_a_kept_wal_and_makes_it_read_only() {
        let root = tempdir().unwrap();
        let [source, copy] = ["source", "copy"].map(|name| root.path().join(name));
        let db = Db::open(&source).unwrap();
        db.insert("large", [7; 10_000]).and_then(|()| db.flush()).unwrap();
        db.checkpoint(&copy).unwrap();
        let wal = list_paths(&copy).into_iter().find(|path| has_extension(path, "wal")).unwrap();
        assert_eq!((get_mode(&wal) & 0o222, wal.metadata().unwrap().nlink()), (0, 2));
        assert_eq!(Db::open(&copy).unwrap().get("large").unwrap().unwrap()[..], [7; 10_000]);
    }

    #[test]
    fn copy_of_an_in_memory_store_is_private() {
        let root = tempdir().unwrap();
        create_small_options()
            .open_in_memory()
            .unwrap()
            .checkpoint(root.path().join("copy"))
            .unwrap();
        assert_eq!(get_mode(&root.path().join("copy")), 0o700);
    }

    #[test]
    fn salvage_never_widens_an_existing_directory_or_restricts_other_files() {
        let root = tempdir().unwrap();
        let [source, target] = ["source", "target"].map(|name| root.path().join(name));
        let salvage = |source_mode, target_mode, has_other_file: bool| {
            create_store(&source, source_mode, 0o644);
            let _ = fs::remove_dir_all(&target);
            fs::create_dir(&target).unwrap();
            has_other_file.then(|| fs::write(target.join("notes.txt"), "").unwrap());
            set_mode(&target, target_mode);
            (Options::new().salvage(&source, &target).is_ok(), get_mode(&target))
        };
        assert_eq!(salvage(0o755, 0o700, false), (true, 0o700));
        assert_eq!(salvage(0o700, 0o755, false), (true, 0o700));
        assert_eq!(salvage(0o755, 0o775, true), (true, 0o775));
        assert_eq!(salvage(0o700, 0o755, true), (false, 0o755));
    }

    #[test]
    fn finished_tables_are_read_only_and_a_backup_shares_no_file() {
        let root = tempdir().unwrap();
        let [source, backup] = ["source", "backup"].map(|name| root.path().join(name));
        insert_even_keys(&create_small_options().open(&source).unwrap(), 100);
        let db = create_small_options().filter(FilterKind::Classic).open(&source).unwrap();
        db.refilter().and_then(|()| db.backup(&backup)).and_then(|()| db.close()).unwrap();
        let mut paths = list_paths(&source);
        paths.retain(|path| has_extension(path, "sst") || has_extension(path, "flt"));
        assert!(paths.iter().any(|path| has_extension(path, "flt")));
        for path in paths {
            assert_eq!((get_mode(&path) & 0o222, path.metadata().unwrap().nlink()), (0, 1));
        }
        fs::remove_dir_all(&source).unwrap();
        assert_eq!(Db::open(&backup).unwrap().iter().try_count().unwrap(), 100);
    }
}
