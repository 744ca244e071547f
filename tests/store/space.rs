//! Dead bytes stay within their bounds, whatever the sizes of the values.

use skipstone::fs::MemoryFs;
use skipstone::{Background, Compaction, Db, Keyspace, Options};

use crate::fixtures::{
    STORE_PATH, create_small_options, disk_bytes, format_key, generate_value, run_with_timeout,
    wait_until,
};

const MEMTABLE_BYTES: usize = 128 << 10;
/// `level0_tables` memtables, which every bound allows beside its ratio.
const LEVEL0_BYTES: usize = 2 * MEMTABLE_BYTES;
/// The dead bytes for each live byte that an idle store may keep, with a `size_ratio` of 10.
const IDLE_RATIOS: [(Compaction, f64); 2] =
    [(Compaction::Leveled, 1.05 * 10.0 / 9.0 - 1.0), (Compaction::Tiered, 1.0)];

fn create_options(fs: &MemoryFs) -> Options {
    let options = create_small_options().memtable_bytes(MEMTABLE_BYTES as u64).block_bytes(4096);
    options.size_ratio(10).file_system(fs.clone())
}

/// Inserts 20,000 small values and 40 large ones, and returns the size of the small ones on disk.
fn insert_mixed_values(db: &Db, fs: &MemoryFs, large_value_bytes: usize) -> usize {
    (0..20_000).for_each(|number| db.insert(format_key(number), "small").unwrap());
    db.compact().unwrap();
    let small_bytes = disk_bytes(fs);
    for number in 0..40 {
        db.insert(format_large_key(number), generate_value(number, large_value_bytes)).unwrap();
    }
    db.compact().unwrap();
    small_bytes
}

fn format_large_key(number: u32) -> String {
    format_key(number * 500) + "/large"
}

#[test]
fn settle_frees_deleted_large_values_among_many_small_keys() {
    for compaction in [Compaction::Leveled, Compaction::Tiered] {
        for threshold_bytes in [2048, u64::MAX] {
            let fs = MemoryFs::new();
            let options = create_options(&fs).blob_threshold_bytes(threshold_bytes);
            let db = options.compaction(compaction).open(STORE_PATH).unwrap();
            let small_bytes = insert_mixed_values(&db, &fs, 200_000);
            (0..40).for_each(|number| db.remove(format_large_key(number)).unwrap());
            db.settle().unwrap();
            let size_bytes = disk_bytes(&fs);
            assert!(
                size_bytes < 2 * small_bytes,
                "{compaction:?}, {threshold_bytes}: {size_bytes}"
            );
            assert_eq!(db.iter().try_count().unwrap(), 20_000);
        }
    }
}

#[test]
fn background_threads_free_large_values_without_a_call() {
    run_with_timeout(|| {
        let fs = MemoryFs::new();
        let db = create_options(&fs).background(Background::Threads).open(STORE_PATH).unwrap();
        let small_bytes = insert_mixed_values(&db, &fs, 200_000);
        // A small value frees the blob that it overwrites, as a tombstone does.
        (0..20).for_each(|number| db.remove(format_large_key(number)).unwrap());
        (20..40).for_each(|number| db.insert(format_large_key(number), "small").unwrap());
        wait_until(|| disk_bytes(&fs) < 2 * small_bytes);
    });
}

#[test]
fn settle_frees_the_blobs_of_a_cleared_keyspace() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    let photos = db.keyspace("photos").unwrap();
    for number in 0..300 {
        db.insert(format_key(number), generate_value(number, 100)).unwrap();
        photos.insert(format_key(number), generate_value(number, 10_000)).unwrap();
    }
    // The large values are few of the table's own bytes.
    db.compact().and_then(|()| photos.clear()).and_then(|()| db.settle()).unwrap();
    assert!(disk_bytes(&fs) < 200_000, "{}", disk_bytes(&fs));
}

#[test]
fn space_is_bounded_under_sustained_overwrites_and_when_settled() {
    /// The estimate of the dead bytes is sampled, and a store has files of other kinds.
    const TOLERANCE: f64 = 1.1;
    for (compaction, idle_ratio) in IDLE_RATIOS {
        for (key_count, value_bytes) in [(1000, 4096), (8000, 400)] {
            let fs = MemoryFs::new();
            let db = create_options(&fs).compaction(compaction).open(STORE_PATH).unwrap();
            let value = generate_value(0, value_bytes);
            (0..key_count).for_each(|number| db.insert(format_key(number), &value).unwrap());
            db.compact().unwrap();
            let live_bytes = disk_bytes(&fs) as f64;
            // The active WAL is outside the bound.
            let compute_limit = |ratio: f64| {
                (TOLERANCE * (1.0 + ratio) * live_bytes) as usize + LEVEL0_BYTES + MEMTABLE_BYTES
            };

            let (mut random, mut peak_bytes) = (fastrand::Rng::with_seed(2), 0);
            for index in 0..6 * key_count {
                db.insert(format_key(random.u32(..key_count)), &value).unwrap();
                if index % (key_count / 40) == 0 {
                    peak_bytes = peak_bytes.max(disk_bytes(&fs));
                }
            }
            db.settle().unwrap();
            let sizes = [peak_bytes, disk_bytes(&fs)];
            let limits = [idle_ratio + 1.0, idle_ratio].map(compute_limit);
            assert!(
                sizes[0] <= limits[0] && sizes[1] <= limits[1],
                "{compaction:?}, {value_bytes}-byte values: {sizes:?} exceeds {limits:?}"
            );
        }
    }
}

#[test]
fn dead_bytes_that_a_snapshot_needs_cause_no_work() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    let small_bytes = insert_mixed_values(&db, &fs, 200_000);
    let snapshot = db.snapshot();
    (0..40).for_each(|number| db.remove(format_large_key(number)).unwrap());
    db.flush().unwrap();
    assert_eq!(db.step().unwrap(), None);
    drop(snapshot);
    db.settle().unwrap();
    assert!(disk_bytes(&fs) < 2 * small_bytes, "{}", disk_bytes(&fs));
}

#[test]
fn deleting_small_keys_among_large_values_copies_no_blob() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    insert_mixed_values(&db, &fs, 200_000);
    db.reset_metrics();
    (0..20_000).for_each(|number| db.remove(format_key(number)).unwrap());
    db.settle().unwrap();
    assert_eq!(db.metrics().blob_collection_written_bytes, 0);
}

#[test]
fn settle_frees_the_values_of_released_snapshots() {
    for threshold_bytes in [512, u64::MAX] {
        let fs = MemoryFs::new();
        let db =
            create_options(&fs).blob_threshold_bytes(threshold_bytes).open(STORE_PATH).unwrap();
        let overwrite_all = |_| {
            (0..200).for_each(|number| db.insert(format_key(number), [7; 1000]).unwrap());
            db.snapshot()
        };
        let mut snapshots = Vec::from_iter((0..20).map(overwrite_all));
        assert!(disk_bytes(&fs) > 20 * 200_000);
        db.compact().unwrap();
        for open_count in [1, 0] {
            snapshots.truncate(open_count);
            db.settle().unwrap();
            assert!(
                disk_bytes(&fs) < (1 + open_count) * 250_000 + 2 * LEVEL0_BYTES,
                "{}",
                disk_bytes(&fs)
            );
        }
    }
}

#[test]
fn space_amplification_and_retained_bytes_follow_deletes_of_every_kind() {
    let deletes: [fn(&Keyspace); 3] = [
        |large| (0..90).for_each(|number| large.remove(format_key(number)).unwrap()),
        |large| large.remove_prefix("key").unwrap(),
        |large| large.clear().unwrap(),
    ];
    for (delete, threshold_bytes) in
        deletes.iter().flat_map(|delete| [(delete, 2048), (delete, u64::MAX)])
    {
        let options = create_options(&MemoryFs::new()).background(Background::Manual);
        let db = options.blob_threshold_bytes(threshold_bytes).open(STORE_PATH).unwrap();
        let large = db.keyspace("large").unwrap();
        db.ingest((0..1000).map(|number| (format_key(number), [7; 90]))).unwrap();
        large.ingest((0..90).map(|number| (format_key(number), [7; 10_000]))).unwrap();
        assert_eq!(db.metrics().space_amplification(), Some(1.0));

        let check_metrics = |snapshot_count: u64| {
            let metrics = db.metrics();
            let mut sizes = [metrics.dead_bytes, metrics.snapshot_retained_bytes];
            sizes.rotate_left(snapshot_count as usize);
            assert!((880_000..930_000).contains(&sizes[0]) && sizes[1] == 0, "{metrics:?}");
            assert!((8.5..11.5).contains(&metrics.space_amplification().unwrap()), "{metrics:?}");
            assert_eq!(metrics.snapshots, snapshot_count);
        };
        let snapshot = db.snapshot();
        delete(&large);
        check_metrics(1);
        db.flush().unwrap();
        check_metrics(1);
        drop(snapshot);
        check_metrics(0);
    }
}
