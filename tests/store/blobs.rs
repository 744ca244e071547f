//! Key-value separation: what a large value costs to write and to read, and how long it stays readable.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{
    Allocation, Background, Compression, Db, Durability, FilterKind, Iter, Options, Step,
};

use crate::fixtures::{
    Model, STORE_PATH, collect_entries, create_counting_fs, create_small_options, disk_bytes,
    format_key, generate_value, list_files, read_file,
};

use crate::slow_fs::SlowFs;

const VALUE_BYTES: usize = 4096;

fn create_options() -> Options {
    create_small_options().memtable_bytes(256 << 10).block_bytes(4096)
}

/// Inserts the keys below `key_count` in a shuffled order, and returns the entries.
fn insert_blobs(db: &Db, key_count: u32, round: u32) -> Model {
    let mut numbers = Vec::from_iter(0..key_count);
    fastrand::Rng::with_seed(round.into()).shuffle(&mut numbers);
    let insert_blob = |number| {
        let value = generate_value(round * key_count + number, VALUE_BYTES);
        db.insert(format_key(number), &value).map(|()| (format_key(number).into(), value)).unwrap()
    };
    numbers.into_iter().map(insert_blob).collect()
}

#[test]
fn large_value_is_written_once() {
    for (durability, value_bytes) in
        [(Durability::Buffered, VALUE_BYTES), (Durability::Synced, 100_000)]
    {
        let (fs, key_count) = (SlowFs::default(), (8 << 20) / value_bytes as u32);
        let options = create_options().durability(durability).file_system(fs.clone());
        let db = options.open(STORE_PATH).unwrap();
        for number in 0..key_count {
            let key = format_key(number * 7919 % key_count);
            db.insert(key, generate_value(number, value_bytes)).unwrap();
        }
        db.settle().unwrap();
        assert!(db.metrics().compactions > 5 && db.metrics().write_amplification() < Some(1.1));
        // A reopen keeps the WAL of a closed store, and does not copy its blobs.
        db.close().and_then(|()| options.open(STORE_PATH)).unwrap();
        assert_eq!(list_files(&fs.disk, ".blob").len(), 0);
        let ratio = fs.written_bytes.load(Relaxed) as f64 / f64::from(8 << 20);
        assert!(ratio < 1.1, "{durability:?}: write amplification of {ratio}");
    }
}

#[test]
fn synced_large_write_takes_one_sync() {
    let (fs, get_sync_count) = create_counting_fs(MemoryFs::new(), Call::Sync);
    let db = Options::new().file_system(fs).open(STORE_PATH).unwrap();
    for value_bytes in [2048, 24_000, 3 << 20] {
        let count_before = get_sync_count();
        db.insert("key", generate_value(0, value_bytes)).unwrap();
        assert_eq!(get_sync_count() - count_before, 1, "for {value_bytes} bytes");
    }
}

#[test]
fn value_is_a_blob_from_the_threshold_on() {
    let db = create_options().blob_threshold_bytes(100).open_in_memory().unwrap();
    for (value_bytes, expected_count) in [(0, 0), (99, 0), (100, 1), (101, 1)] {
        let value = generate_value(0, value_bytes);
        db.insert("key", &value).unwrap();
        for run_step in [Db::sync, Db::flush, Db::compact] {
            run_step(&db).unwrap();
            db.reset_metrics();
            assert_eq!(db.get("key").unwrap().unwrap(), value);
            assert_eq!(db.metrics().blob_reads, expected_count, "for {value_bytes} bytes");
        }
    }
}

#[test]
fn get_costs_one_blob_read_which_the_block_metrics_exclude() {
    let (fs, get_read_count) = create_counting_fs(MemoryFs::new(), Call::Read);
    let options = create_options().cache_bytes(0).bits_per_key(2.0).file_system(fs);
    let db = options.open(STORE_PATH).unwrap();
    let expected = insert_blobs(&db, 500, 0);
    let get_all = || {
        for (key, value) in &expected {
            assert_eq!(db.get(key).unwrap().unwrap(), value);
            assert_eq!(db.get([key, &b"absent"[..]].concat()).unwrap(), None);
        }
    };
    // The blobs are in WALs, and then in `.blob` files.
    for run_step in [Db::sync, Db::compact] {
        run_step(&db).unwrap();
        // This loads the indexes of the `.blob` files.
        get_all();
        db.reset_metrics();
        let count_before = get_read_count();
        get_all();
        let (read_count, metrics) = (get_read_count() - count_before, db.metrics());
        assert_eq!((metrics.found, metrics.blob_reads, metrics.blob_file_reads), (500, 500, 500));
        assert_eq!(read_count, metrics.file_reads + 500);
        assert_eq!(metrics.filter_checks, metrics.reads_avoided + metrics.block_reads);
        assert_eq!(metrics.block_reads, metrics.true_positives + metrics.false_positives);
        assert_eq!(metrics.block_reads, metrics.cache_hits + metrics.cache_misses);
        let histogram = metrics.gets_by_block_reads.iter().zip(0..);
        assert_eq!(histogram.map(|(gets, reads)| gets * reads).sum::<u64>(), metrics.block_reads);
    }
}

#[test]
fn reads_that_return_no_value_read_no_blob() {
    let fs = SlowFs::default();
    let db = create_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    let expected = Vec::from_iter(insert_blobs(&db, 200, 0).into_keys());
    let (snapshot, transaction) = (db.snapshot(), db.transaction());
    fs.blocking_read_count.store(0, Relaxed);
    for key in &expected {
        assert!(db.contains_key(key).unwrap() && snapshot.contains_key(key).unwrap());
        assert!(transaction.contains_key(key).unwrap() && !db.insert_if_absent(key, "").unwrap());
    }
    let scans: [&dyn Fn() -> Iter; 3] =
        [&|| db.iter(), &|| snapshot.iter(), &|| transaction.iter()];
    for open_scan in scans {
        assert!(open_scan().keys().map(Result::unwrap).eq(&expected));
        assert!(open_scan().keys().rev().map(Result::unwrap).eq(expected.iter().rev()));
        assert_eq!(open_scan().try_count().unwrap(), 200);
    }
    assert_eq!((db.metrics().blob_reads, fs.blocking_read_count.load(Relaxed)), (0, 0));
}

#[test]
fn scans_and_get_many_read_ahead_on_a_slow_file_system() {
    let fs = SlowFs::default();
    let db = create_options().cache_bytes(0).file_system(fs.clone()).open(STORE_PATH).unwrap();
    let expected = insert_blobs(&db, 200, 0);
    let reads: [(&str, &dyn Fn() -> bool); 3] = [
        ("forward scan", &|| db.iter().map(|entry| entry.unwrap().1).eq(expected.values())),
        ("backward scan", &|| {
            db.iter().rev().map(|entry| entry.unwrap().1).eq(expected.values().rev())
        }),
        ("get_many", &|| {
            db.get_many(expected.keys()).unwrap().into_iter().flatten().eq(expected.values())
        }),
    ];
    for (name, check_values) in reads {
        db.reset_metrics();
        fs.blocking_read_count.store(0, Relaxed);
        assert!(check_values(), "{name}");
        let blocking_count = fs.blocking_read_count.load(Relaxed);
        assert!(blocking_count <= 2, "{name}: {blocking_count} blocking reads");
        assert_eq!(db.metrics().blob_file_reads, 200, "{name}");
    }
}

#[test]
fn snapshot_keeps_its_blobs_across_collections() {
    let fs = MemoryFs::new();
    let db = create_options().cache_bytes(0).file_system(fs.clone()).open(STORE_PATH).unwrap();
    let (expected, snapshot) = (insert_blobs(&db, 200, 0), db.snapshot());
    for round in 1..4 {
        insert_blobs(&db, 200, round);
        db.compact().unwrap();
        assert!(collect_entries(snapshot.iter()).unwrap() == expected);
        // Only the snapshot's blobs and the newest remain.
        assert_eq!(disk_bytes(&fs) / (200 * VALUE_BYTES), 2);
    }
    assert!(db.metrics().blob_collection_written_bytes > 0);
    drop(snapshot);
    db.settle().unwrap();
    assert!(disk_bytes(&fs) < 200 * VALUE_BYTES * 3 / 2, "{}", disk_bytes(&fs));
}

#[test]
fn iterator_keeps_its_blob_files_until_it_is_dropped() {
    let fs = MemoryFs::new();
    let db = create_options().cache_bytes(0).file_system(fs.clone()).open(STORE_PATH).unwrap();
    insert_blobs(&db, 200, 0);
    db.compact().unwrap();
    // The iterator needs `.blob` files, flushed WALs and the active WAL.
    let mut expected = collect_entries(db.iter()).unwrap();
    expected.extend(insert_blobs(&db, 100, 1));
    let entries = db.iter();
    expected.keys().for_each(|key| db.remove(key).unwrap());
    db.compact().unwrap();
    assert_eq!(db.metrics().blob_files, 0);
    assert!(collect_entries(entries).unwrap() == expected);
    db.settle().unwrap();
    assert!(disk_bytes(&fs) < 1000, "{}", disk_bytes(&fs));
}

#[test]
fn small_blob_files_are_merged() {
    let db = create_options().memtable_bytes(64 << 20).open_in_memory().unwrap();
    for number in 0..300 {
        db.insert(format_key(number), generate_value(number, VALUE_BYTES)).unwrap();
        db.flush().unwrap();
        assert!(db.metrics().blob_files <= 16, "{} files", db.metrics().blob_files);
    }
    // Each copy of a blob at least doubles the size of its file.
    let copied_bytes = db.metrics().blob_collection_written_bytes as usize;
    assert!(copied_bytes < 300 * VALUE_BYTES * 300_usize.ilog2() as usize, "{copied_bytes}");
    let expected = (0..300).map(|number| generate_value(number, VALUE_BYTES));
    assert!(db.iter().map(|entry| entry.unwrap().1).eq(expected));
}

#[test]
fn compact_leaves_no_deleted_value_on_disk() {
    let fs = MemoryFs::new();
    let db = create_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    let has_secret = || {
        let mut files = list_files(&fs, "").into_iter().filter(|path| !path.ends_with("LOCK"));
        files.any(|path| memchr::memmem::find(&read_file(&fs, &path), b"secret").is_some())
    };
    // A WAL that is kept for its blobs also holds small values.
    for (value, run_step) in [1, 1000].into_iter().flat_map(|count| {
        [Db::sync, Db::flush, Db::compact].map(|run_step| ("secret".repeat(count), run_step))
    }) {
        insert_blobs(&db, 100, 0);
        db.insert("deleted", &value).and_then(|()| db.insert("overwritten", &value)).unwrap();
        run_step(&db).unwrap();
        db.remove("deleted").and_then(|()| db.insert("overwritten", "")).unwrap();
        assert!(has_secret());
        db.compact().unwrap();
        assert!(!has_secret() && db.metrics().blob_garbage_bytes == 0);
    }
}

#[test]
fn compact_separates_values_that_were_stored_inline() {
    let options = create_options().file_system(MemoryFs::new());
    let db = options.clone().blob_threshold_bytes(u64::MAX).open(STORE_PATH).unwrap();
    let expected = insert_blobs(&db, 200, 0);
    db.compact().unwrap();
    assert_eq!(db.metrics().blob_files, 0);
    db.close().unwrap();

    let db = options.blob_threshold_bytes(2048).open(STORE_PATH).unwrap();
    db.compact().unwrap();
    let blob_bytes: u64 = db.tables().iter().map(|table| table.blob_bytes).sum();
    assert_eq!(blob_bytes, 200 * VALUE_BYTES as u64);
    assert!(db.metrics().file_bytes < blob_bytes * 21 / 20);
    assert!(collect_entries(db.iter()).unwrap() == expected);
}

#[test]
fn cache_holds_hot_blobs_and_stays_within_its_capacity() {
    const CACHE_BYTES: u64 = 512 << 10;
    let db = create_options().cache_bytes(CACHE_BYTES).open_in_memory().unwrap();
    insert_blobs(&db, 500, 0);
    db.insert(format_key(500), generate_value(0, 2 * CACHE_BYTES as usize)).unwrap();
    let count_file_reads = |numbers: Range<u32>| {
        db.reset_metrics();
        for number in numbers {
            db.get(format_key(number)).unwrap().unwrap();
            assert!(db.metrics().cache_bytes <= CACHE_BYTES);
        }
        db.metrics().blob_file_reads
    };
    for _ in 0..3 {
        assert!(count_file_reads(0..501) > 500 - CACHE_BYTES / VALUE_BYTES as u64);
    }
    assert_eq!([(); 4].map(|()| count_file_reads(300..320))[3], 0);
    assert_eq!(db.iter().map(Result::unwrap).count(), 501);
    assert_eq!(count_file_reads(300..320), 0);
    assert!(db.metrics().cache_bytes > CACHE_BYTES / 2);
}

#[test]
fn inline_run_repeats_whatever_the_filter_settings() {
    let run_workload = |options: Options| {
        let db = options.memtable_bytes(32 << 10).open_in_memory().unwrap();
        let (mut random, mut steps) = (fastrand::Rng::with_seed(3), Vec::new());
        for index in 1..=6000 {
            let key = format_key(random.u32(..600));
            match random.u8(..10) {
                0..2 => db.insert(key, generate_value(index, VALUE_BYTES)).unwrap(),
                2..5 => db.insert(key, "small").unwrap(),
                5 => db.remove(key).unwrap(),
                _ => drop(db.get(key).unwrap()),
            }
            if index % 1500 == 0 {
                steps.extend(std::iter::from_fn(|| db.step().unwrap()));
            }
        }
        steps.retain(|step| !matches!(step, Step::Refilter { .. }));
        let (metrics, tables) = (db.metrics(), db.tables());
        assert!(metrics.blob_collection_written_bytes > 0 && !steps.is_empty());
        let shape = Vec::from_iter(tables.iter().map(|t| (t.level, t.keys, t.blob_bytes)));
        let probe_count = metrics.block_reads + metrics.reads_avoided;
        let counts = [metrics.compactions, metrics.blob_collections, metrics.blob_reads];
        (shape, counts, probe_count, steps.len())
    };
    let options = create_options().background(Background::Inline);
    let expected = run_workload(options.clone());
    for options in [
        options.clone(),
        options.clone().bits_per_key(0.0),
        options.clone().filter(FilterKind::Ribbon).bits_per_key(3.0),
        options.clone().allocation(Allocation::Monkey),
        options.clone().filter_memory_bytes(100),
    ] {
        assert_eq!(run_workload(options.clone()), expected, "for {options:?}");
    }
}

#[test]
fn compressed_blobs_and_blocks_round_trip() {
    for &compression in Compression::ALL.iter().filter(|&&one| one != Compression::None) {
        let fs = MemoryFs::new();
        let options = create_options().cache_bytes(0).file_system(fs.clone());
        let db = options.clone().compression(compression).open(STORE_PATH).unwrap();
        let expected = Model::from_iter((0..300).map(|number| {
            let value = match number % 3 {
                0 => generate_value(number, 100).repeat(200),
                1 => generate_value(number, 10).repeat(100),
                _ => generate_value(number, 2048),
            };
            (format_key(number).into(), value)
        }));
        expected.iter().for_each(|(key, value)| db.insert(key, value).unwrap());
        assert!(collect_entries(db.iter()).unwrap() == expected, "{compression}");
        db.close().unwrap();

        // Later opens read compressed files, whatever they write.
        let reader = options.clone().read_only(true).open(STORE_PATH).unwrap();
        assert!(collect_entries(reader.iter()).unwrap() == expected, "{compression}");
        drop(reader);
        let db = options.compression(Compression::None).open(STORE_PATH).unwrap();
        assert!(disk_bytes(&fs) < 400_000, "{compression}: {}", disk_bytes(&fs));
        db.compact().unwrap();
        assert!(collect_entries(db.iter()).unwrap() == expected, "{compression}");
    }
}

#[test]
fn zstd_needs_its_feature_and_a_valid_level() {
    for level in [0, 1, 22, 23] {
        match Options::new().compression(Compression::Zstd(level)).settings() {
            Ok(_) => assert!(cfg!(feature = "zstd") && (1..=22).contains(&level)),
            Err(error) => {
                assert!(matches!(error, skipstone::Error::InvalidOption { .. }), "{error}");
                assert!(cfg!(not(feature = "zstd")) || !(1..=22).contains(&level));
            }
        }
    }
}

/// Sets the feature bit that a store gets when it is first opened with `Compression::Zstd`.
#[cfg(not(feature = "zstd"))]
#[test]
fn store_that_needs_zstd_is_refused_unchanged_without_the_feature() {
    /// The manifest's magic and format version, which the settings and the state follow.
    const SIGNATURE_BYTES: usize = 12;
    let fs = MemoryFs::new();
    let options = create_options().file_system(fs.clone());
    options.open(STORE_PATH).unwrap().insert("key", "value").unwrap();
    let path = std::path::Path::new(STORE_PATH).join("MANIFEST");
    let mut manifest = read_file(&fs, &path);
    let state_offset = SIGNATURE_BYTES + 1 + usize::from(manifest[SIGNATURE_BYTES]);
    // The state's length precedes its first field: tag 2, length 1, and the feature bits.
    assert_eq!(manifest[state_offset + 1..][..3], [2, 1, 0]);
    manifest[state_offset + 3] = 1;
    manifest.truncate(manifest.len() - 4);
    manifest.extend(crc32fast::hash(&manifest).to_le_bytes());
    crate::fixtures::write_file(&fs, &path, &manifest);

    let files = list_files(&fs, "");
    for read_only in [false, true] {
        let error = options.clone().read_only(read_only).open(STORE_PATH).unwrap_err();
        assert!(
            matches!(error, skipstone::Error::MissingFeature { feature: "zstd", .. }),
            "{error}"
        );
    }
    assert_eq!((list_files(&fs, ""), read_file(&fs, &path)), (files, manifest));
}
