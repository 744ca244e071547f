//! Keyspaces are separate maps, and a clear is one small write.

use std::ops::RangeBounds;

use skipstone::fs::MemoryFs;
use skipstone::{
    Background, Batch, Bytes, Compaction, Db, Error, Harm, Keyspace, MAX_KEY_BYTES, Step,
};

use crate::fixtures::{
    STORE_PATH, collect_all_keyspaces, create_small_options, disk_bytes, format_key, list_files,
    read_file, run_with_timeout, wait_until, write_file,
};

fn list_keyspace_names(db: &Db) -> Vec<String> {
    db.keyspaces().iter().map(|keyspace| keyspace.name().to_owned()).collect()
}

fn fill_keyspace(keyspace: &Keyspace, count: u32) {
    (0..count)
        .for_each(|number| keyspace.insert(format_key(number * 7919 % count), [7; 100]).unwrap());
}

#[test]
fn hundreds_of_keyspaces_are_listed_and_isolated_across_a_reopen() {
    let options = create_small_options().file_system(MemoryFs::new());
    let (db, longest) = (options.open(STORE_PATH).unwrap(), vec![0xFF; MAX_KEY_BYTES]);
    (0..300).for_each(|number| {
        db.keyspace(format_key(number)).unwrap().insert("", format_key(number)).unwrap()
    });
    db.keyspace(format_key(299)).unwrap().insert(&longest, "").unwrap();
    assert!(
        db.remove_keyspace(format_key(0)).unwrap() && !db.remove_keyspace(format_key(0)).unwrap()
    );
    drop(db);

    let db = options.read_only(true).open(STORE_PATH).unwrap();
    assert_eq!(
        list_keyspace_names(&db),
        Vec::from_iter(["default".into()].into_iter().chain((1..300).map(format_key)))
    );
    for keyspace in &db.keyspaces()[1..] {
        assert_eq!(
            keyspace.first_key_value().unwrap(),
            Some(("".into(), keyspace.name().to_owned().into()))
        );
    }
    assert_eq!((collect_all_keyspaces(&db).unwrap().len(), db.iter().count()), (300, 0));
    assert!(matches!(db.keyspace(format_key(0)), Err(Error::NoKeyspace { .. })));
    assert!(matches!(db.keyspace(""), Err(Error::InvalidOption { .. })));
}

#[test]
fn clear_is_one_small_write_and_its_space_is_reclaimed_once_no_snapshot_needs_it() {
    for &compaction in Compaction::ALL {
        let fs = MemoryFs::new();
        let options = create_small_options()
            .memtable_bytes(32 << 10)
            .compaction(compaction)
            .background(Background::Manual);
        let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
        let [before, large, after] =
            ["before", "large", "after"].map(|name| db.keyspace(name).unwrap());
        [(&before, 20), (&large, 10_000), (&after, 20)]
            .iter()
            .for_each(|&(keyspace, count)| fill_keyspace(keyspace, count));
        db.flush().and_then(|()| db.settle()).unwrap();

        let (snapshot, full_bytes) = (large.snapshot(), disk_bytes(&fs));
        large.clear().unwrap();
        assert!(disk_bytes(&fs) - full_bytes < 64);
        large.insert("new", "").and_then(|()| db.settle()).unwrap();
        assert_eq!((snapshot.iter().count(), large.iter().count()), (10_000, 1));

        drop(snapshot);
        db.reset_metrics();
        assert!(matches!(db.step().unwrap(), Some(Step::Discard { .. })));
        db.settle().unwrap();
        assert!(db.metrics().compaction_read_bytes < full_bytes as u64 / 4);
        assert!(disk_bytes(&fs) < full_bytes / 50, "{}", disk_bytes(&fs));
        assert_eq!(collect_all_keyspaces(&db).unwrap().len(), 41);
    }
}

#[test]
fn idle_store_reclaims_a_cleared_keyspace() {
    run_with_timeout(|| {
        let fs = MemoryFs::new();
        let options =
            create_small_options().memtable_bytes(8 << 20).background(Background::Threads);
        let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
        let default = db.keyspace("default").unwrap();
        fill_keyspace(&default, 50);
        default.clear().unwrap();
        wait_until(|| disk_bytes(&fs) < 1000);
        assert_eq!(db.iter().count(), 0);
    });
}

#[test]
fn batch_built_before_a_clear_is_written_after_it() {
    let db = create_small_options().open_in_memory().unwrap();
    let (keyspace, mut batch) = (db.keyspace("a").unwrap(), Batch::new());
    batch.insert_in(&keyspace, "key", "");
    keyspace.clear().and_then(|()| db.write(batch)).unwrap();
    assert!(keyspace.contains_key("key").unwrap());
}

#[test]
fn removed_or_foreign_keyspace_is_rejected_and_nothing_is_written() {
    let [db, other] = [(); 2].map(|()| create_small_options().open_in_memory().unwrap());
    let (removed, foreign) = (db.keyspace("a").unwrap(), other.keyspace("a").unwrap());
    removed.insert("key", "").and_then(|()| db.remove_keyspace("a")).unwrap();
    db.keyspace("a").unwrap();
    for keyspace in [&removed, &foreign] {
        let mut batch = Batch::new();
        batch.insert("first", "");
        batch.insert_in(keyspace, "second", "");
        assert!(matches!(db.write(batch), Err(Error::NoKeyspace { .. })));
    }
    assert!(matches!(removed.clear(), Err(Error::NoKeyspace { .. })));
    assert!(
        db.snapshot().keyspace(&foreign).is_err() && db.transaction().keyspace(&foreign).is_err()
    );
    assert_eq!((collect_all_keyspaces(&db).unwrap().len(), removed.iter().count()), (0, 0));
}

#[test]
fn keyspace_keeps_its_store_open() {
    let keyspace = create_small_options().open_in_memory().unwrap().keyspace("a").unwrap();
    assert!(keyspace.insert("key", "").is_ok() && keyspace.contains_key("key").unwrap());
}

#[test]
fn approximate_len_follows_inserts_and_removals_of_each_keyspace_without_a_read() {
    let db = create_small_options().memtable_bytes(1 << 20).open_in_memory().unwrap();
    let keyspace = db.keyspace("a").unwrap();
    db.insert("one", "").unwrap();
    fill_keyspace(&keyspace, 100);
    for removed in [0..10, 10..30] {
        let left = 100 - u64::from(removed.end);
        removed.for_each(|number| keyspace.remove(format_key(number)).unwrap());
        assert_eq!(keyspace.approximate_len().unwrap(), left);
        db.flush().unwrap();
        assert_eq!((keyspace.approximate_len().unwrap(), db.approximate_len().unwrap()), (left, 1));
    }
    assert_eq!(db.metrics().cache_hits + db.metrics().cache_misses, 0);
}

#[test]
fn corruption_report_names_its_keyspace_and_salvage_keeps_keys_of_a_lost_catalog_entry() {
    let fs = MemoryFs::new();
    let options = create_small_options().file_system(fs.clone()).memtable_bytes(1 << 20);
    let db = options.open(STORE_PATH).unwrap();
    let keyspace =
        db.keyspace("a long enough name to fill the first block alone ".repeat(3)).unwrap();
    keyspace.clear().unwrap();
    fill_keyspace(&keyspace, 100);
    db.compact().and_then(|()| db.close()).unwrap();
    let table = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, table);

    bytes[5000] ^= 1;
    write_file(&fs, table, &bytes);
    let report = options.verify(STORE_PATH).unwrap();
    let (_, damage) = report.damage().next().unwrap();
    assert_eq!(damage.keyspaces, keyspace.number()..=keyspace.number());
    let lost =
        (0..100).filter(|&number| damage.keys.contains(&Bytes::from(format_key(number)))).count();
    assert!((1..3).contains(&lost));

    bytes[0] ^= 1;
    write_file(&fs, table, &bytes);
    assert!(matches!(options.open(STORE_PATH), Err(Error::Corrupt { .. })));
    let salvaged = options.salvage(STORE_PATH, "new").unwrap();
    let (_, damage) = salvaged.original.damage().next().unwrap();
    assert_eq!((damage.harm, damage.keyspaces.clone()), (Harm::LostChanges, 0..=u64::MAX));
    let db = options.open("new").unwrap();
    assert_eq!(list_keyspace_names(&db), ["default", "lost-2"]);
    assert_eq!(db.keyspace("lost-2").unwrap().iter().count(), 100 - lost);
    assert_eq!(
        (salvaged.keys as usize, db.keyspace("next").unwrap().iter().count()),
        (100 - lost, 0)
    );
}

#[test]
fn removed_keyspaces_leave_one_catalog_entry_and_no_number_is_reused() {
    let options = create_small_options().memtable_bytes(8 << 10).file_system(MemoryFs::new());
    let db = options.open(STORE_PATH).unwrap();
    let first = db.keyspace("first").unwrap();
    first.insert("key", "value").unwrap();
    let snapshot = first.snapshot();
    db.remove_keyspace("first").and_then(|_| db.compact()).unwrap();
    let create_and_remove = |_| {
        let keyspace = db.keyspace("temporary").unwrap();
        keyspace.insert("key", "value").and_then(|()| db.remove_keyspace("temporary")).unwrap();
        keyspace.number()
    };
    (0..10).map(create_and_remove).max();
    db.compact().unwrap();
    assert_eq!(snapshot.iter().count(), 1);
    drop(snapshot);

    let last_number = (0..2000).map(create_and_remove).max().unwrap();
    assert!(db.metrics().keys < 1000, "{}", db.metrics().keys);
    // The first compaction drops the keys, and the second the entries that said to.
    db.compact().and_then(|()| db.compact()).unwrap();
    assert_eq!(db.metrics().keys, 1);
    db.close().unwrap();
    assert!(options.open(STORE_PATH).unwrap().keyspace("next").unwrap().number() > last_number);
}

#[test]
fn ingest_into_a_keyspace_that_is_removed_meanwhile_adds_nothing() {
    let db = create_small_options().open_in_memory().unwrap();
    let keyspace = db.keyspace("a").unwrap();
    let entries = [("key", "value")].into_iter().inspect(|_| _ = db.remove_keyspace("a").unwrap());
    assert!(matches!(keyspace.ingest(entries), Err(Error::NoKeyspace { .. })));
    assert_eq!(db.metrics().keys, 1);
}

#[test]
fn snapshots_hold_only_the_generations_that_they_see() {
    for name in ["default", "named"] {
        let fs = MemoryFs::new();
        let options = create_small_options().memtable_bytes(32 << 10).file_system(fs.clone());
        let db = options.open(STORE_PATH).unwrap();
        let (keyspace, mut snapshots) = (db.keyspace(name).unwrap(), Vec::new());
        for generation in 0..20 {
            fill_keyspace(&keyspace, 1000 + generation);
            if generation % 10 == 0 {
                snapshots.push(keyspace.snapshot());
            }
            keyspace.clear().unwrap();
        }
        db.compact().unwrap();
        assert_eq!(
            Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.iter().count())),
            [1000, 1010]
        );
        assert!(disk_bytes(&fs) < 3 * 110_000, "{}", disk_bytes(&fs));
    }
}
