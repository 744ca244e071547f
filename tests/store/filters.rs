//! The default filter on real kinds of key, and in tables.

use std::path::{Path, PathBuf};

use skipstone::filter::{Filter, FilterKind, KeyHash, Verdict};
use skipstone::{Background, Batch, Durability, Error, Options};

use crate::fixtures::{create_small_options, format_key, insert_even_keys};

fn hash_keys<K: AsRef<[u8]>>(keys: impl IntoIterator<Item = K>) -> Vec<KeyHash> {
    keys.into_iter().map(|key| KeyHash::of(key.as_ref())).collect()
}

fn build_filter(bits_per_key: f64, hashes: &[KeyHash]) -> Filter {
    crate::kinds::build(FilterKind::Bloom, bits_per_key, hashes)
}

fn measure_rate<K: AsRef<[u8]>>(filter: &Filter, absent: impl IntoIterator<Item = K>) -> f64 {
    let verdicts = absent.into_iter().map(|key| filter.check(KeyHash::of(key.as_ref())));
    let (positive_count, checks) = verdicts.fold((0, 0), |(positive_count, checks), verdict| {
        (positive_count + u32::from(verdict == Verdict::Maybe), checks + 1)
    });
    f64::from(positive_count) / f64::from(checks)
}

/// The values are those of LevelDB's Bloom test, with one cache line more for rounding up.
#[test]
fn leveldb_bloom_bounds_hold() {
    let (mut low_rate_count, mut high_rate_count) = (0, 0);
    let sizes = [1, 10, 100, 1000].into_iter().flat_map(|step| (1..10).map(move |n| n * step));
    for keys in sizes.chain([10_000]) {
        let filter = build_filter(10.0, &hash_keys((0..keys).map(u32::to_le_bytes)));
        assert!(filter.as_bytes().len() as u32 <= keys * 10 / 8 + 40 + 64, "{keys} keys");
        let rate = measure_rate(&filter, (1_000_000_000..1_000_010_000).map(u32::to_le_bytes));
        assert!(rate <= 0.02, "{keys} keys: {rate}");
        *if rate > 0.0125 { &mut high_rate_count } else { &mut low_rate_count } += 1;
    }
    assert!(
        high_rate_count * 5 <= low_rate_count,
        "{high_rate_count} mediocre and {low_rate_count} good"
    );
}

#[test]
fn sequential_integers_stay_under_one_percent() {
    for encode in [u64::to_le_bytes, u64::to_be_bytes] {
        let filter = build_filter(10.0, &hash_keys((0..1_000_000).map(encode)));
        let rate = measure_rate(&filter, (1_000_000..11_000_000).map(encode));
        println!("{rate}");
        assert!((0.009..=0.01).contains(&rate), "{rate}");
    }
}

#[test]
fn bits_per_key_outside_its_range_is_rejected() {
    for bits in [-1.0, 64.5, f64::INFINITY, f64::NAN] {
        let error = Options::new().bits_per_key(bits).open_in_memory().unwrap_err();
        assert!(matches!(error, Error::InvalidOption { option: "bits_per_key", .. }));
        assert_eq!(error.to_string(), format!("bits_per_key is {bits}, but must be from 0 to 64"));
    }
}

#[test]
fn filter_covers_tombstones_and_counts_each_key_once() {
    let db = create_small_options()
        .memtable_bytes(1 << 20)
        .background(Background::Manual)
        .open_in_memory()
        .unwrap();
    let mut snapshots = Vec::new();
    for round in 0..500 {
        db.insert("many versions", format_key(round)).unwrap();
        snapshots.push(db.snapshot());
    }
    db.remove("tombstone").unwrap();
    db.flush().unwrap();

    assert_eq!(db.get("tombstone").unwrap(), None);
    assert_eq!(snapshots[7].get("many versions").unwrap().unwrap(), format_key(7));
    let metrics = db.metrics();
    assert_eq!((metrics.keys, metrics.filter_bytes), (2, 82));
    assert_eq!((metrics.true_positives, metrics.block_reads), (2, 2));
}

#[test]
fn compaction_rebuilds_the_filter_from_the_keys_that_survive() {
    let db = create_small_options()
        .memtable_bytes(1 << 20)
        .background(Background::Manual)
        .open_in_memory()
        .unwrap();
    insert_even_keys(&db, 4000);
    db.flush().unwrap();
    (1..3001).for_each(|number| db.remove(format_key(2 * number)).unwrap());
    db.compact().unwrap();

    (1..3001).for_each(|number| assert_eq!(db.get(format_key(2 * number)).unwrap(), None));
    let metrics = db.metrics();
    assert_eq!((metrics.keys, metrics.filter_bytes, metrics.true_positives), (1000, 1298, 0));
    assert!(metrics.reads_avoided > 2940, "{metrics:?}");
}

/// Stores every other line, and looks up them all and ten million keys made from them.
fn check_real_keys(path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let keys: Vec<_> = text.lines().collect();
    let db = Options::new().durability(Durability::Buffered).open_in_memory().unwrap();
    let mut batch = Batch::new();
    keys.iter().step_by(2).for_each(|key| batch.insert(key, ""));
    db.write(batch).unwrap();
    db.flush().unwrap();
    for (line, key) in keys.iter().enumerate() {
        assert_eq!(db.contains_key(key).unwrap(), line % 2 == 0, "{key}");
    }

    db.reset_metrics();
    for (number, key) in keys.iter().cycle().take(10_000_000).enumerate() {
        assert!(!db.contains_key(format!("{key}#{}", number / keys.len())).unwrap());
    }
    let metrics = db.metrics();
    let (bits, rate) = (metrics.bits_per_key().unwrap(), metrics.false_positive_rate().unwrap());
    println!("{path:?}: {bits} bits per key, rate {rate}, {} checks", metrics.filter_checks);
    assert!((10.0..=10.2).contains(&bits) && rate <= 0.01 && metrics.filter_checks > 9_900_000);
}

#[test]
#[ignore = "reads the directory that SKIPSTONE_TEST_DATA names"]
fn real_urls_stay_under_one_percent() {
    let data = PathBuf::from(std::env::var_os("SKIPSTONE_TEST_DATA").unwrap());
    check_real_keys(&data.join("keys/node_files.txt"));
}

#[test]
#[ignore = "reads the word list of Debian's wamerican-insane"]
fn real_words_stay_under_one_percent() {
    check_real_keys(Path::new("/usr/share/dict/american-english-insane"));
}
