//! A salvage gives the store's exact contents when its manifest is lost, from the mirror if need be.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Db, Durability, Harm, MergeOperator, Options, Result};

use crate::corruption::create_options;
use crate::fixtures::{
    MIRROR_PATH, Model, STORE_PATH, TestClock, collect_entries, copy_fs, create_counting_fs,
    format_key, insert_even_keys, list_files, remove_manifest,
};

/// One write of each kind that needs the mirror. The argument makes each call's effect distinct.
const WRITES: [fn(&Db, u32) -> Result<()>; 3] = [
    |db, round| db.remove_range(format_key(10 * round)..format_key(10 * round + 5)),
    |db, _| db.merge(format_key(2), "operand"),
    |db, round| db.ingest((0..20).map(|number| (format_key(number), [round as u8; 50]))),
];

fn open_store(fs: &MemoryFs) -> Db {
    create_options(fs).merge_operator(MergeOperator::Append).open(STORE_PATH).unwrap()
}

fn create_plain_store() -> MemoryFs {
    let fs = MemoryFs::new();
    let db = open_store(&fs);
    insert_even_keys(&db, 20);
    db.compact().map(|()| fs).unwrap()
}

fn salvage_without_manifest(fs: &MemoryFs) -> Model {
    let fs = copy_fs(fs);
    remove_manifest(&fs);
    let options = TestClock::default().attach_to(create_options(&fs));
    options.salvage(STORE_PATH, "new").unwrap();
    collect_entries(options.open("new").unwrap().iter()).unwrap()
}

fn has_mirror(fs: &MemoryFs) -> bool {
    fs.open(Path::new(MIRROR_PATH)).is_ok()
}

#[test]
fn salvage_without_a_manifest_is_exact_after_power_loss_at_any_step() {
    for write in WRITES {
        let (disk, images) = (create_plain_store(), Arc::new(Mutex::new(Vec::new())));
        let (observed, recorded) = (disk.clone(), images.clone());
        let random = Mutex::new(fastrand::Rng::with_seed(1));
        let fs = FaultyFs::new(disk.clone(), move |call, _: &Path| {
            if !matches!(call, Call::Read | Call::Size | Call::Open | Call::List) {
                let image = observed.after_power_loss(|| random.lock().unwrap().u8(..4) > 0);
                recorded.lock().unwrap().push(image);
            }
            Ok(())
        });
        let options = create_options(&disk).file_system(fs).durability(Durability::Synced);
        let mut previous = salvage_without_manifest(&disk);
        let mut check_images = |db: &Db| {
            let current = collect_entries(db.iter()).unwrap();
            for image in images.lock().unwrap().drain(..) {
                let salvaged = salvage_without_manifest(&image);
                assert!(
                    salvaged == previous || salvaged == current,
                    "{:?}",
                    list_files(&image, "")
                );
            }
            previous = current;
        };
        // The first write is flushed by a recovery, and the second close deletes the mirror.
        for round in 0..3 {
            let db = options.open(STORE_PATH).unwrap();
            // This changes nothing, but makes each flush write a table that spans the range below.
            db.insert(format_key(38), db.get(format_key(38)).unwrap().unwrap()).unwrap();
            write(&db, round).unwrap();
            if round > 0 {
                db.flush().unwrap();
                let _holds_inputs = db.iter();
                db.compact_range(..format_key(5)).and_then(|()| db.compact()).unwrap();
            }
            check_images(&db);
        }
    }
}

#[test]
fn mirror_exists_only_while_the_store_needs_it() {
    for write in WRITES {
        let fs = create_plain_store();
        assert!(!has_mirror(&fs));
        let db = open_store(&fs);
        write(&db, 0).and_then(|()| db.flush()).and_then(|()| db.close()).unwrap();
        assert!(has_mirror(&fs));
        let db = open_store(&fs);
        db.insert(format_key(1), "").and_then(|()| db.compact()).unwrap();
        db.close().unwrap();
        assert!(!list_files(&fs, "").iter().any(|file| file.to_str().unwrap().contains("MIRROR")));
    }
}

#[test]
fn mirror_costs_each_commit_one_sync() {
    let disk = create_plain_store();
    let (fs, count_syncs) = create_counting_fs(disk.clone(), Call::Sync);
    let db = create_options(&disk).file_system(fs).open(STORE_PATH).unwrap();
    let measure_flush = || {
        // The first commit starts an edit log.
        let counts = [(); 2].map(|()| {
            db.insert("key", "").and_then(|()| db.flush()).map(|()| count_syncs()).unwrap()
        });
        counts[1] - counts[0]
    };
    let plain_count = measure_flush();
    WRITES[0](&db, 0).unwrap();
    assert_eq!(measure_flush(), plain_count + 1);
}

#[test]
fn expired_value_stays_expired_in_copies_that_lose_their_manifest() {
    let (fs, clock) = (MemoryFs::new(), TestClock::default());
    let db = clock.attach_to(create_options(&fs)).open("source").unwrap();
    db.insert_with_ttl("expired", "", Duration::from_millis(1)).unwrap();
    db.insert("kept", "").and_then(|()| db.flush()).unwrap();
    clock.set_millis(1);
    for create_copy in [Db::backup, Db::checkpoint] {
        create_copy(&db, STORE_PATH).unwrap();
        assert_eq!(Vec::from_iter(salvage_without_manifest(&fs).keys()), [b"kept"]);
        fs.remove_folder(Path::new(STORE_PATH)).unwrap();
    }
}

#[test]
fn kept_wal_that_no_table_points_into_is_not_replayed() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).blob_threshold_bytes(32).open(STORE_PATH).unwrap();
    db.insert("key", [1; 100]).and_then(|()| db.flush()).unwrap();
    db.remove("key").and_then(|()| db.flush()).unwrap();
    while !db.tables().is_empty() {
        db.step().unwrap().unwrap();
    }
    db.close().unwrap();
    assert_eq!(list_files(&fs, ".wal").len(), 3);
    assert_eq!(salvage_without_manifest(&fs), Model::new());
}

#[test]
fn verify_and_inspect_read_the_mirror() {
    let fs = create_plain_store();
    let db = open_store(&fs);
    WRITES[0](&db, 0).and_then(|()| db.flush()).unwrap();
    db.insert("key", "").and_then(|()| db.flush()).unwrap();
    let list_harms = |suffix| {
        let fs = copy_fs(&fs);
        let file = list_files(&fs, suffix).remove(0);
        let mut part_count = 0;
        let count_part = |_| {
            part_count += 1;
            ControlFlow::Continue(())
        };
        Options::new().file_system(fs.clone()).inspect(&file, true, count_part).unwrap();
        assert!(part_count > 1);
        fs.create(&file).unwrap();
        let report = create_options(&fs).verify(STORE_PATH).unwrap();
        Vec::from_iter(report.damage().map(|(found, damage)| (found.path == file, damage.harm)))
    };
    assert_eq!(list_harms("MANIFEST"), [(true, Harm::FailedReads)]);
    assert_eq!(list_harms("MIRROR"), [(true, Harm::SlowReads)]);
    assert_eq!(list_harms("MIRROR-000001"), [(true, Harm::SlowReads)]);
}
