//! The shape that compaction gives the LSM tree.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Allocation, Background, Batch, Compaction, Db, Step};

use crate::fixtures::{
    STORE_PATH, create_small_options, disk_bytes, format_key, insert_even_keys, list_files,
};

fn list_level_bytes(db: &Db) -> Vec<u64> {
    let tables = db.tables();
    let bytes = |level| tables.iter().filter(|t| t.level == level).map(|t| t.data_bytes).sum();
    (0..=tables.last().map_or(0, |table| table.level)).map(bytes).collect()
}

#[test]
fn level_targets_derive_from_the_last_level() {
    let db = create_small_options().memtable_bytes(4096).size_ratio(4).open_in_memory().unwrap();
    insert_even_keys(&db, 30_000);
    let bytes = list_level_bytes(&db);
    assert!(bytes.len() >= 4, "{bytes:?}");
    for (steps, level) in (1..bytes.len()).rev().enumerate() {
        let share = bytes[bytes.len() - 1] / 4_u64.pow(steps as u32);
        assert!((share / 3..=share.max(2 * 4096)).contains(&bytes[level]), "{bytes:?}");
    }
}

#[test]
fn manual_mode_flushes_but_compacts_only_on_request() {
    let db = create_small_options().background(Background::Manual).open_in_memory().unwrap();
    insert_even_keys(&db, 600);
    assert!(db.metrics().runs > 20 && db.metrics().compactions == 0);
    assert!(matches!(db.step().unwrap(), Some(Step::Compaction { from_level: 0, .. })));
    db.settle().unwrap();
    assert_eq!(db.step().unwrap(), None);
    db.insert("one", "more").unwrap();
    db.compact().unwrap();
    assert_eq!((db.metrics().runs, db.metrics().keys), (1, 601));
}

#[test]
fn ascending_keys_are_written_once() {
    let db = create_small_options().memtable_bytes(16 << 10).open_in_memory().unwrap();
    (0..20_000).for_each(|number| db.insert(format_key(number), [0; 60]).unwrap());
    assert!(db.metrics().compactions > 10);
    assert_eq!(db.metrics().compaction_written_bytes, 0);
}

#[test]
fn frequent_flushes_do_not_accumulate_small_tables() {
    let db = create_small_options().memtable_bytes(64 << 10).open_in_memory().unwrap();
    for number in 0..2000 {
        db.insert(format_key(number), [0; 60]).unwrap();
        db.flush().unwrap();
    }
    assert!(db.metrics().tables < 15, "{:?}", db.metrics());
}

#[test]
fn small_flushes_do_not_rewrite_a_large_level() {
    let db = create_small_options().memtable_bytes(1 << 20).open_in_memory().unwrap();
    insert_even_keys(&db, 10_000);
    db.compact().unwrap();
    db.reset_metrics();
    for number in 0..20 {
        db.insert(format_key(number * 997), "").unwrap();
        db.flush().unwrap();
    }
    assert!(db.metrics().compaction_written_bytes < db.metrics().file_bytes / 10);
}

#[test]
fn deleting_every_key_reclaims_the_space_once_no_snapshot_needs_it() {
    let fs = MemoryFs::new();
    let options = create_small_options().memtable_bytes(8 << 20).level0_tables(5);
    let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
    for _ in 0..3 {
        (0..5000).for_each(|number| db.insert(format_key(number), [0; 1000]).unwrap());
        db.flush().unwrap();
    }
    let snapshot = db.snapshot();
    (0..5000).for_each(|number| db.remove(format_key(number)).unwrap());
    db.flush().unwrap();
    assert_eq!(snapshot.iter().count(), 5000);
    drop(snapshot);
    db.settle().unwrap();
    assert!(disk_bytes(&fs) < 1000, "{}", disk_bytes(&fs));
}

#[test]
fn obsolete_table_stays_on_disk_until_its_last_reader_is_dropped() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 500);
    let entries = db.iter();
    db.compact().unwrap();
    assert!(list_files(&fs, ".sst").len() > db.tables().len());
    assert_eq!(entries.map(Result::unwrap).count(), 500);
    db.settle().unwrap();
    assert_eq!(
        (list_files(&fs, ".sst").len(), list_files(&fs, ".wal").len()),
        (db.tables().len(), 2)
    );
}

#[test]
fn tiering_writes_less_and_has_more_runs_than_leveling() {
    let [leveled, tiered, lazy] =
        [Compaction::Leveled, Compaction::Tiered, Compaction::LazyLeveled].map(|compaction| {
            let options = create_small_options()
                .memtable_bytes(32 << 10)
                .size_ratio(5)
                .compaction(compaction);
            let db = options.allocation(Allocation::Monkey).open_in_memory().unwrap();
            insert_even_keys(&db, 110_000);
            db.metrics()
        });
    assert!(tiered.levels.iter().all(|level| level.runs < 5) && tiered.runs > leveled.runs);
    assert!(tiered.compaction_written_bytes * 2 < leveled.compaction_written_bytes);
    assert!(
        [&tiered, &lazy, &leveled]
            .is_sorted_by(|a, b| a.compaction_written_bytes < b.compaction_written_bytes)
    );
    assert_eq!(lazy.levels.last().unwrap().runs, 1);
    assert!(
        tiered.compaction_written_bytes < tiered.flushed_bytes * (tiered.levels.len() as u64 - 1)
    );
    assert!((9.0..=10.05).contains(&tiered.bits_per_key().unwrap()), "{:?}", tiered.bits_per_key());
}

#[test]
fn tiered_tree_is_bounded_under_overwrites_shrinks_with_deletes_and_can_become_leveled() {
    let fs = MemoryFs::new();
    let options = create_small_options().file_system(fs.clone()).memtable_bytes(64 << 10);
    let db = options.clone().compaction(Compaction::Tiered).open(STORE_PATH).unwrap();
    let overwrite = |db: &Db| {
        (0..500).for_each(|number| db.insert(format_key(number * 7 % 500), [0; 600]).unwrap())
    };
    for _ in 0..60 {
        overwrite(&db);
        assert!(list_level_bytes(&db).len() <= 3 && disk_bytes(&fs) < 4 * 500 * 600);
    }
    (0..500).for_each(|number| db.remove(format_key(number)).unwrap());
    db.settle().unwrap();
    // A compaction during the deletes may leave fewer dead bytes than are worth another.
    assert!(disk_bytes(&fs) < 128 << 10, "{}", disk_bytes(&fs));
    overwrite(&db);
    let mut batch = Batch::new();
    (0..500).for_each(|number| batch.remove(format_key(number)));
    db.flush().and_then(|()| db.write(batch)).and_then(|()| db.settle()).unwrap();
    assert!(db.tables().is_empty());
    // `MANIFEST` lists the tables from when its edit log began, until the close rewrites it.
    db.close().unwrap();
    assert!(disk_bytes(&fs) < 300, "{}", disk_bytes(&fs));
    let db = options.open(STORE_PATH).unwrap();

    while db.metrics().levels.iter().skip(1).all(|level| level.runs < 2) {
        overwrite(&db);
    }
    drop(db);
    let db = options.compaction(Compaction::Leveled).open(STORE_PATH).unwrap();
    assert!(
        db.metrics().levels[1..].iter().all(|level| level.runs <= 1) && db.iter().count() == 500
    );
}

#[test]
fn tiered_merge_frees_its_inputs_incrementally() {
    let (disk, peak) = (MemoryFs::new(), Arc::new(AtomicUsize::new(0)));
    let (watched, seen) = (disk.clone(), peak.clone());
    let fs = FaultyFs::new(disk.clone(), move |call, _| {
        if call == Call::Rename {
            seen.fetch_max(disk_bytes(&watched), Relaxed);
        }
        Ok(())
    });
    let options = create_small_options()
        .memtable_bytes(1 << 20)
        .table_bytes(4096)
        .level0_tables(1)
        .size_ratio(2);
    let db = options.compaction(Compaction::Tiered).file_system(fs).open(STORE_PATH).unwrap();
    for run in 0..8 {
        (0..1000).for_each(|number| db.insert(format_key(8 * number + run), [0; 60]).unwrap());
        db.flush().unwrap();
    }
    assert!(db.metrics().runs == 1 && peak.load(Relaxed) < disk_bytes(&disk) * 5 / 4);
}
