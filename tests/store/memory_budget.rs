//! `memory_bytes` bounds the cache, the indexes and the filters together.

use std::ops::Range;

use fastrand::Rng;
use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Background, Cached, Db, Durability, Error, Options};

use crate::fixtures::{STORE_PATH, create_counting_fs, format_key, list_files};

const KEY_COUNT: u32 = 20_000;

/// Creates a store of the even keys in some forty tables, and returns the size of its metadata.
fn create_store() -> (MemoryFs, u64) {
    let options = Options::new().durability(Durability::Buffered).background(Background::Manual);
    let (fs, options) = (MemoryFs::new(), options.table_bytes(16 << 10).block_bytes(512));
    let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
    db.ingest((0..KEY_COUNT).map(|number| (format_key(2 * number), format_key(number)))).unwrap();
    assert_eq!(db.iter().try_count().unwrap(), KEY_COUNT as usize);
    assert!(db.tables().len() > 20);
    (fs, db.metrics().metadata_bytes)
}

fn open_with_budget(fs: impl FileSystem + 'static, memory_bytes: u64) -> skipstone::Result<Db> {
    Options::new().memory_bytes(memory_bytes).read_only(true).file_system(fs).open(STORE_PATH)
}

/// Gets 2,000 random keys of `numbers`, half of which are absent.
fn get_random_keys(db: &Db, numbers: Range<u32>) {
    let mut random = Rng::with_seed(1);
    for number in (0..2000).map(|_| random.u32(numbers.clone())) {
        let expected = (number % 2 == 0).then(|| format_key(number / 2).into());
        assert_eq!(db.get(format_key(number)).unwrap(), expected);
    }
}

fn measure_memory(db: &Db) -> u64 {
    let metrics = db.metrics();
    metrics.cache_bytes + metrics.metadata_bytes
}

#[test]
fn store_whose_metadata_is_four_times_the_budget_stays_within_it() {
    let (fs, metadata_bytes) = create_store();
    let (fs, get_read_count) = create_counting_fs(fs, Call::Read);
    let db = open_with_budget(fs, metadata_bytes / 4).unwrap();
    get_random_keys(&db, 0..2 * KEY_COUNT);
    assert!(get_read_count() < 2 * 2000, "{}", get_read_count());
    assert!(measure_memory(&db) <= metadata_bytes / 4);

    let numbers = || (0..KEY_COUNT).step_by(97);
    let values = db.get_many(numbers().map(|number| format_key(2 * number))).unwrap();
    assert!(values.into_iter().flatten().eq(numbers().map(format_key)));
    assert_eq!(db.iter().rev().map(Result::unwrap).count(), KEY_COUNT as usize);
    assert!(measure_memory(&db) <= metadata_bytes / 4);
}

#[test]
fn cache_shrinks_as_metadata_is_loaded() {
    let (fs, metadata_bytes) = create_store();
    let db = open_with_budget(fs, 2 * metadata_bytes).unwrap();
    db.iter().take(KEY_COUNT as usize / 2).for_each(drop);
    assert!(db.metrics().cache_bytes > metadata_bytes * 5 / 4);
    db.tables();
    assert!(measure_memory(&db) <= 2 * metadata_bytes);
    get_random_keys(&db, 0..2 * KEY_COUNT);
    assert!(db.metrics().false_positive_rate().unwrap() < 0.03);
}

#[test]
fn filters_of_busy_tables_replace_idle_ones() {
    let (fs, metadata_bytes) = create_store();
    let db = open_with_budget(fs, metadata_bytes / 4).unwrap();
    for numbers in [0..2 * KEY_COUNT, 0..4000, 30_000..34_000] {
        db.reset_metrics();
        get_random_keys(&db, numbers);
    }
    assert!(db.metrics().false_positive_rate().unwrap() < 0.2);
}

#[test]
fn iterator_reads_each_index_once_under_any_budget() {
    let (fs, get_read_count) = create_counting_fs(create_store().0, Call::Read);
    let db = open_with_budget(fs, 0).unwrap();
    let (table_count, start_count) = (db.metrics().tables, get_read_count());
    // Each of the two evicts the index of the other.
    assert_eq!(db.iter().zip(db.iter().rev()).count(), KEY_COUNT as usize);
    let read_count = get_read_count() - start_count;
    assert!(read_count <= db.metrics().scan_file_reads + 2 * table_count, "{read_count}");
}

#[test]
fn open_and_get_cached_read_no_table_and_a_missing_one_is_still_an_error() {
    let disk = create_store().0;
    let (fs, get_read_count) = create_counting_fs(disk.clone(), Call::Read);
    let db = open_with_budget(fs, 1 << 20).unwrap();
    let (read_count, tables) = (get_read_count(), list_files(&disk, ".sst"));
    assert!(read_count < tables.len() as u64, "{read_count}");
    assert_eq!(db.get_cached(format_key(1001)).unwrap(), Cached::Miss);
    assert_eq!(get_read_count(), read_count);

    disk.remove(&tables[3]).unwrap();
    assert!(matches!(open_with_budget(disk, 1 << 20), Err(Error::Corrupt { .. })));
}
