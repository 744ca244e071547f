//! The cache keeps records or blocks, whichever saves more reads, and stores can share it.

use std::ops::Range;

use fastrand::Rng;
use skipstone::{Background, Cache, Cached, Db, Durability, Options};

use crate::fixtures::format_key;

const KEY_COUNT: u32 = 20_000;
const RECORD_BYTES: u64 = 110;
/// A twentieth of the store.
const CACHE_BYTES: u64 = KEY_COUNT as u64 * RECORD_BYTES / 20;

/// Opens a store with the even keys, whose values are `fill_byte`.
fn open_store(options: Options, key_count: u32, fill_byte: u8) -> Db {
    let options = options.durability(Durability::Buffered).background(Background::Manual);
    let db = options.open_in_memory().unwrap();
    db.ingest((0..key_count).map(|number| (format_key(2 * number), [fill_byte; 100]))).unwrap();
    db
}

fn open_store_with_full_cache(options: Options) -> Db {
    let db = open_store(options.cache_bytes(CACHE_BYTES), KEY_COUNT, 0);
    db.iter().take(2000).for_each(drop);
    db
}

fn count_file_reads(db: &Db, numbers: impl Iterator<Item = u32>, fill_byte: u8) -> u64 {
    db.reset_metrics();
    for number in numbers {
        assert_eq!(db.get(format_key(2 * number)).unwrap().unwrap(), [fill_byte; 100][..]);
    }
    db.metrics().file_reads
}

/// 300 keys in as many blocks, which together are ten times the cache.
fn iter_scattered_keys() -> impl Iterator<Item = u32> {
    (0..KEY_COUNT).step_by(66).take(300)
}

fn warm_scattered_keys(db: &Db, fill_byte: u8) {
    assert!((0..10).any(|_| count_file_reads(db, iter_scattered_keys(), fill_byte) == 0));
}

#[test]
fn zipfian_gets_miss_little_more_than_in_a_perfect_record_cache() {
    let (db, mut random) = (open_store_with_full_cache(Options::new()), Rng::with_seed(1));
    // The probability of a rank falls as its inverse. A multiplication scatters the ranks.
    let mut draw_key = || (f64::from(KEY_COUNT).powf(random.f64()) as u32) * 7919 % KEY_COUNT;
    count_file_reads(&db, (0..15_000).map(|_| draw_key()), 0);
    let miss_rate = count_file_reads(&db, (0..10_000).map(|_| draw_key()), 0) as f64 / 1e4;
    let perfect_miss_rate = 20_f64.ln() / f64::from(KEY_COUNT).ln();
    assert!(miss_rate < 1.35 * perfect_miss_rate, "{miss_rate}, against {perfect_miss_rate}");
    assert!(db.metrics().cache_bytes <= CACHE_BYTES);
}

#[test]
fn blocks_regain_the_cache_when_reads_turn_to_a_key_range() {
    let db = open_store_with_full_cache(Options::new());
    warm_scattered_keys(&db, 0);
    let count_scan_misses = |numbers: Range<u32>| {
        db.reset_metrics();
        numbers.step_by(10).for_each(|number| _ = db.range(format_key(2 * number)..).next());
        db.metrics().cache_misses
    };
    assert!((0..50).any(|_| count_scan_misses(5000..5700) == 0));
}

#[test]
fn records_serve_every_kind_of_get_and_count_as_block_reads() {
    let db = open_store_with_full_cache(Options::new());
    warm_scattered_keys(&db, 0);
    db.reset_metrics();
    let keys = Vec::from_iter(iter_scattered_keys().map(|number| format_key(2 * number)));
    let value = Some(vec![0; 100].into());
    assert_eq!(db.get_many(&keys).unwrap(), vec![value.clone(); 300]);
    assert!(keys.iter().all(|key| db.get_cached(key).unwrap() == Cached::Hit(value.clone())));
    let metrics = db.metrics();
    assert_eq!((metrics.block_reads, metrics.true_positives, metrics.file_reads), (600, 600, 0));
}

#[test]
fn cached_record_gives_each_snapshot_its_own_value() {
    let db = open_store(Options::new().cache_bytes(CACHE_BYTES), 0, 0);
    // The last entries of a key are in its data block, and the first in a history block.
    let snapshots = Vec::from_iter((0..24).map(|round| {
        for number in iter_scattered_keys().take(100) {
            db.insert(format_key(2 * number), [round; 100]).unwrap();
        }
        db.snapshot()
    }));
    db.flush().and_then(|()| db.compact()).unwrap();
    let hot_keys =
        || iter_scattered_keys().take(100).step_by(5).map(|number| format_key(2 * number));
    db.iter().for_each(drop);
    for (round, snapshot) in snapshots.iter().enumerate() {
        db.reset_metrics();
        for key in hot_keys() {
            assert_eq!(snapshot.get(key).unwrap().unwrap(), [round as u8; 100][..]);
        }
    }
    assert_eq!(db.metrics().file_reads, 0);
}

#[test]
fn repeated_false_positive_reads_no_file() {
    let db = open_store_with_full_cache(Options::new().bits_per_key(2.0));
    let count_wasted_reads = || {
        db.reset_metrics();
        // The first blocks are cached, so their false positives are not read from the file.
        assert!(
            iter_scattered_keys()
                .skip(40)
                .all(|number| !db.contains_key(format_key(2 * number + 1)).unwrap())
        );
        (db.metrics().false_positives, db.metrics().file_reads)
    };
    let (false_positive_count, file_read_count) = count_wasted_reads();
    assert!(file_read_count > 70, "{file_read_count}");
    assert_eq!(count_wasted_reads(), (false_positive_count, 0));
}

#[test]
fn stores_that_share_a_cache_keep_their_own_entries_within_one_capacity() {
    let cache = Cache::new(2 * CACHE_BYTES);
    let stores = [0, 1].map(|byte| open_store(Options::new().cache(&cache), KEY_COUNT, byte));
    let read_both = || {
        let read =
            |byte: u8| count_file_reads(&stores[usize::from(byte)], iter_scattered_keys(), byte);
        read(0) + read(1)
    };
    assert!((0..10).any(|_| read_both() == 0));
    assert!(cache.used_bytes() <= cache.capacity_bytes());
    stores[0].clone().close().unwrap();
    assert_eq!(count_file_reads(&stores[1], iter_scattered_keys(), 1), 0);
    drop(stores);
    assert_eq!(cache.used_bytes(), 0);
}

#[test]
fn closed_store_frees_its_part_of_shared_segments() {
    let cache = Cache::new(64 << 20);
    let stores = [0, 1].map(|byte| open_store(Options::new().cache(&cache), 8000, byte));
    stores[0].iter().zip(stores[1].iter()).for_each(drop);
    let used_bytes = cache.used_bytes();
    stores[0].clone().close().unwrap();
    assert!(cache.used_bytes() < used_bytes * 6 / 10, "{cache:?} of {used_bytes}");
    assert_eq!(count_file_reads(&stores[1], (0..8000).step_by(10), 1), 0);
}

#[test]
fn concurrent_gets_are_right_while_segments_are_evicted() {
    let cache = Cache::new(40_000);
    std::thread::scope(|scope| {
        for byte in 0..2 {
            let db = open_store(Options::new().cache(&cache).block_bytes(512), 2000, byte);
            for seed in 0..2 {
                let (db, mut random) = (db.clone(), Rng::with_seed(seed));
                let numbers =
                    (0..4000).map(move |_| (2000_f64.powf(random.f64()) as u32) * 7919 % 2000);
                scope.spawn(move || count_file_reads(&db, numbers, byte));
            }
        }
    });
    assert_eq!(cache.used_bytes(), 0);
}
