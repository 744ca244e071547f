//! The manifest is a log of edits. A commit costs what it changes, and no durable edit is dropped.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Db, Error, Options};

use crate::fixtures::{
    STORE_PATH, collect_entries, copy_fs, create_small_options, format_key, insert_even_keys,
    is_edit_log, list_files, read_file, write_file,
};

fn get_file_bytes(fs: &MemoryFs, path: &Path) -> u64 {
    fs.open(path).unwrap().size().unwrap()
}

/// The end of the last record in the edit log, if there is one, and the size of the snapshot.
fn measure_manifest(fs: &MemoryFs) -> (Option<(PathBuf, u64)>, u64) {
    let edit_log = list_files(fs, "").into_iter().find(|file| is_edit_log(file)).map(|file| {
        let size_bytes = read_file(fs, &file).iter().rposition(|&byte| byte != 0).unwrap() as u64;
        (file, size_bytes)
    });
    (edit_log, get_file_bytes(fs, &Path::new(STORE_PATH).join("MANIFEST")))
}

/// Returns, for a store of `table_count` tables, the manifest bytes that each further commit
/// appends, the snapshot's bytes for each table, and the metadata bytes in each new table.
fn measure_metadata(table_count: u32) -> [f64; 3] {
    let fs = MemoryFs::new();
    let options = create_small_options().memtable_bytes(32 << 20).table_bytes(1024);
    let options = options.block_bytes(1024).level0_tables(1).background(Background::Manual);
    let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
    (0..table_count).for_each(|number| db.insert(format_key(number), [0; 1100]).unwrap());
    db.compact().unwrap();
    assert_eq!(db.tables().len(), table_count as usize);

    let (mut appended_bytes, mut commit_count) = (0, 0);
    let mut commit = |run: &dyn Fn(&Db)| {
        let before = measure_manifest(&fs).0;
        run(&db);
        if let Some(((old_file, old_bytes), (file, size_bytes))) =
            before.zip(measure_manifest(&fs).0)
            && old_file == file
        {
            appended_bytes += size_bytes - old_bytes;
            commit_count += 1;
        }
    };
    for number in 0..20 {
        db.insert(format_key(number * 5), [1; 1100]).unwrap();
        commit(&|db| db.flush().unwrap());
        commit(&|db| assert!(db.step().unwrap().is_some()));
    }
    assert!(commit_count >= 38, "only {commit_count} of 40 commits were appended");

    let newest = db.tables().into_iter().max_by_key(|table| table.id).unwrap();
    db.close().unwrap();
    [
        appended_bytes as f64 / f64::from(commit_count),
        measure_manifest(&fs).1 as f64 / f64::from(table_count),
        (newest.file_bytes - newest.data_bytes) as f64,
    ]
}

#[test]
fn metadata_bytes_per_commit_and_per_table_do_not_grow_with_the_number_of_tables() {
    let [small, large] = [100, 10_000].map(measure_metadata);
    println!("100 tables: {small:.0?} bytes; 10,000 tables: {large:.0?} bytes");
    assert!(small.iter().zip(large).all(|(small, large)| large < 1.15 * small));
}

#[test]
fn edit_log_is_replaced_by_a_snapshot_when_it_is_full_and_at_the_close() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    let mut edit_log_files = Vec::new();
    for _ in 0..300 {
        db.insert("key", "").and_then(|()| db.flush()).unwrap();
        let edit_logs =
            Vec::from_iter(list_files(&fs, "").into_iter().filter(|file| is_edit_log(file)));
        assert!(
            edit_logs.len() == 1 && get_file_bytes(&fs, &edit_logs[0]) < 40 << 10,
            "{edit_logs:?}"
        );
        edit_log_files.extend(edit_logs);
    }
    edit_log_files.dedup();
    assert!((2..10).contains(&edit_log_files.len()), "{edit_log_files:?}");
    db.close().unwrap();
    assert_eq!(measure_manifest(&fs).0, None);
}

#[test]
fn power_loss_while_a_full_edit_log_is_replaced_keeps_every_flushed_write() {
    let disk = MemoryFs::new();
    let (observed, random) = (disk.clone(), Mutex::new(fastrand::Rng::with_seed(1)));
    let flushed_count = Arc::new(AtomicU32::new(0));
    let expected_count = flushed_count.clone();
    let check_power_loss = move |call, path: &Path| -> io::Result<()> {
        let expected_count = expected_count.load(Relaxed);
        let is_near_replacement =
            call == Call::Remove || path.to_string_lossy().contains("MANIFEST");
        for _ in (0..2).filter(|_| expected_count > 0 && is_near_replacement) {
            let image = observed.after_power_loss(|| random.lock().unwrap().bool());
            let options = create_small_options().file_system(image).read_only(true);
            let stored = options.open(STORE_PATH).unwrap().get("count").unwrap().unwrap();
            assert!(stored >= format!("{expected_count:03}"));
        }
        Ok(())
    };
    let options = create_small_options().file_system(FaultyFs::new(disk.clone(), check_power_loss));
    let db = options.open(STORE_PATH).unwrap();
    for count in 1..100 {
        db.insert("count", format!("{count:03}")).and_then(|()| db.flush()).unwrap();
        flushed_count.store(count, Relaxed);
    }
    assert!(!measure_manifest(&disk).0.unwrap().0.ends_with("MANIFEST-000001"));
}

#[test]
fn corrupt_edit_log_gives_all_keys_or_an_error_and_salvage_recovers_them() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.insert("last", "").and_then(|()| db.sync()).unwrap();
    let expected = collect_entries(db.iter()).unwrap();
    let (file, size_bytes) = measure_manifest(&fs).0.unwrap();
    let bytes = read_file(&fs, &file);

    let mut error_count = 0;
    for offset in (0..size_bytes as usize).step_by(7) {
        let (mut flipped, truncated) = (bytes.clone(), bytes[..offset].to_vec());
        flipped[offset] ^= 1 << (offset % 8);
        for corrupt_bytes in [flipped, truncated] {
            let crashed = copy_fs(&fs);
            write_file(&crashed, &file, &corrupt_bytes);
            let options = Options::new().file_system(crashed.clone());
            let files_before = list_files(&crashed, "");
            let db = options.open(STORE_PATH).unwrap_or_else(|error| {
                assert!(matches!(&error, Error::Corrupt { path, .. } if *path == file), "{error}");
                assert_eq!(list_files(&crashed, ""), files_before);
                error_count += 1;
                options.salvage(STORE_PATH, "new").and_then(|_| options.open("new")).unwrap()
            });
            assert!(collect_entries(db.iter()).unwrap() == expected, "at offset {offset}");
            assert_eq!(db.settings().block_bytes, 128, "the snapshot's settings are lost");
        }
    }
    assert!(error_count > 100);
}

#[test]
fn commit_is_refused_once_another_manifest_has_been_restored_into_the_directory() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 50);
    db.flush().and_then(|()| db.backup("backup")).unwrap();
    write_file(&fs, &list_files(&fs, "MANIFEST")[0], &read_file(&fs, Path::new("backup/MANIFEST")));
    let tables = list_files(&fs, ".sst");
    assert!(db.compact().unwrap_err().to_string().contains("another program has replaced it"));
    drop(db);
    assert!(tables.iter().all(|table| fs.open(table).is_ok()));
}
