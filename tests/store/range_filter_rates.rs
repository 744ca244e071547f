//! How many fewer blocks empty scans read with range filters. A seeded random half of a key set is
//! stored, and the scans start at the other keys. With `--nocapture`, the tests print the rates.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use skipstone::filter::RangeFilter;
use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Durability, Options};

use crate::fixtures::STORE_PATH;

type Keys = Vec<Vec<u8>>;

/// The scans of one row, as `start..end`, and the least reduction of their block reads at 16 bits.
struct Scans {
    name: &'static str,
    ranges: Vec<(Vec<u8>, Vec<u8>)>,
    min_reduction: f64,
}

fn split_randomly(keys: impl IntoIterator<Item = Vec<u8>>) -> (Keys, Keys) {
    let mut stored = Vec::from_iter(BTreeSet::from_iter(keys));
    Rng::with_seed(1).shuffle(&mut stored);
    let others = stored.split_off(stored.len() / 2);
    (stored, others)
}

fn create_integer_scans(
    name: &'static str,
    keys: &Keys,
    offset: u64,
    len: u64,
    min_reduction: f64,
) -> Scans {
    let create_range = |key: &Vec<u8>| {
        let start = u64::from_be_bytes(key[..].try_into().unwrap()).saturating_add(offset);
        (start.to_be_bytes().into(), start.saturating_add(len).to_be_bytes().into())
    };
    Scans { name, ranges: keys.iter().map(create_range).collect(), min_reduction }
}

/// The same bounds as `prefix` has, for each of `keys` with `suffix`. No text ends in 0xFF.
fn create_prefix_scans(name: &'static str, keys: &Keys, suffix: &str, min_reduction: f64) -> Scans {
    let create_range = |key: &Vec<u8>| {
        let start = [key, suffix.as_bytes()].concat();
        let mut end = start.clone();
        *end.last_mut().unwrap() += 1;
        (start, end)
    };
    Scans { name, ranges: keys.iter().map(create_range).collect(), min_reduction }
}

/// Returns the block reads, and the false-positive rate of the probes.
fn run_scans(db: &Db, ranges: &[(Vec<u8>, Vec<u8>)]) -> (u64, f64) {
    db.reset_metrics();
    assert!(ranges.iter().all(|(start, end)| db.range(&start[..]..&end[..]).next().is_none()));
    let metrics = db.metrics();
    (
        metrics.scan_block_reads,
        metrics.range_false_positives as f64 / metrics.range_filter_checks as f64,
    )
}

/// Loads `stored` in its order into a tree of several runs, and refilters it for each of `sizes`.
fn measure_scans(name: &str, stored: &Keys, mut rows: Vec<Scans>, sizes: &[f64]) {
    let sorted = BTreeSet::from_iter(stored);
    for row in &mut rows {
        row.ranges.retain(|(start, end)| sorted.range::<&Vec<u8>, _>(start..end).next().is_none());
        row.ranges.truncate(100_000);
    }
    let options = Options::new().file_system(MemoryFs::new()).durability(Durability::Buffered);
    let options =
        options.background(Background::Inline).memtable_bytes(64 << 20).table_bytes(64 << 20);
    let db = options.open(STORE_PATH).unwrap();
    // Three runs, with 90%, 9% and 1% of the keys.
    for percents in [0..90, 90..99, 99..100] {
        let [start, end] =
            [percents.start, percents.end].map(|percent| stored.len() * percent / 100);
        stored[start..end].iter().for_each(|key| db.insert(key, "value").unwrap());
        if start == 0 { db.compact() } else { db.flush() }.unwrap();
    }
    assert_eq!(db.metrics().runs, 3);
    let baselines = Vec::from_iter(rows.iter().map(|row| run_scans(&db, &row.ranges).0));
    db.close().unwrap();

    let mut lines = Vec::from_iter(
        rows.iter().map(|row| format!("| {name} | {} | {} |", row.name, row.ranges.len())),
    );
    for &bits_per_key in sizes {
        let db = options.clone().range_filter_bits_per_key(bits_per_key).open(STORE_PATH).unwrap();
        db.refilter().unwrap();
        let stored_bits = 8.0 * db.metrics().range_filter_bytes as f64 / stored.len() as f64;
        assert!(stored_bits < bits_per_key + 0.4, "{name}: {stored_bits} bits per key");
        for ((row, baseline), line) in rows.iter().zip(&baselines).zip(&mut lines) {
            let (block_reads, rate) = run_scans(&db, &row.ranges);
            let reduction = *baseline as f64 / block_reads as f64;
            *line += &format!(" {:.3}% ({reduction:.1}x) |", 100.0 * rate);
            assert!(bits_per_key < 16.0 || reduction >= row.min_reduction, "{line}");
        }
    }
    println!("{}", lines.join("\n"));
}

fn measure_integers(key_count: usize, sizes: &[f64]) {
    let mut random = Rng::with_seed(2);
    let (stored, others) =
        split_randomly((0..key_count).map(|_| random.u64(..).to_be_bytes().into()));
    let rows = vec![
        create_integer_scans("2^5 from another key", &others, 0, 1 << 5, 500.0),
        create_integer_scans("2^10 from another key", &others, 0, 1 << 10, 500.0),
        create_integer_scans("2^5 right after a stored key", &stored, 1, 1 << 5, 2.5),
    ];
    measure_scans("integers", &stored, rows, sizes);
}

fn measure_text(
    name: &str,
    keys: impl IntoIterator<Item = Vec<u8>>,
    min_reduction: f64,
    sizes: &[f64],
) {
    let (stored, others) = split_randomly(keys);
    let rows = vec![
        create_prefix_scans("another key as a prefix", &others, "", min_reduction),
        create_prefix_scans("a stored key and `0` as a prefix", &stored, "0", 1.5),
    ];
    measure_scans(name, &stored, rows, sizes);
}

fn generate_ycsb_keys(key_count: u64) -> impl Iterator<Item = Vec<u8>> {
    let hash_byte = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    let hash =
        move |record: u64| record.to_le_bytes().into_iter().fold(0xCBF2_9CE4_8422_2325, hash_byte);
    (0..key_count)
        .map(move |record| format!("user{}", hash(record).cast_signed().unsigned_abs()).into())
}

#[test]
fn empty_scans_of_generated_keys_read_few_blocks() {
    measure_integers(20_000, &[16.0]);
    measure_text("YCSB", generate_ycsb_keys(20_000), 300.0, &[16.0]);
}

#[test]
fn hashed_prefixes_rule_out_paths_that_share_too_many_bytes_for_positions() {
    let mut random = Rng::with_seed(3);
    let mut draw_name = || format!("{}-directory-with-a-long-name", random.u8(..6));
    let paths = (0..20_000)
        .map(|_| format!("{}/{}.rs", [(); 5].map(|()| draw_name()).join("/"), draw_name()).into());
    let (stored, others) = split_randomly(paths);
    let filter = RangeFilter::from_keys(16.0, &stored).unwrap();
    let false_positive_count = others.iter().filter(|key| filter.may_contain_prefix(key)).count();
    assert!(10 * false_positive_count < others.len(), "{false_positive_count} in {filter:?}");
}

#[test]
#[ignore = "it takes a minute, and needs SKIPSTONE_TEST_DATA and Debian's wamerican-insane"]
fn empty_scans_of_real_keys_read_few_blocks() {
    let read_lines = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        Vec::from_iter(text.lines().filter(|line| !line.is_empty()).map(Vec::from))
    };
    let (data_directory, sizes) =
        (std::env::var("SKIPSTONE_TEST_DATA").unwrap(), [8.0, 12.0, 16.0]);
    measure_integers(1_000_000, &sizes);
    measure_text("YCSB", generate_ycsb_keys(1_000_000), 10.0, &sizes);
    measure_text(
        "URLs",
        read_lines(&Path::new(&data_directory).join("keys/node_files.txt")),
        10.0,
        &sizes,
    );
    measure_text(
        "words",
        read_lines(Path::new("/usr/share/dict/american-english-insane")),
        2.0,
        &sizes,
    );
}
