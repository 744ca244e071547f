//! Memory, descriptors and disk stay within their bounds.

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Background, Cached, Db, Durability, FilterKind, Options};

use crate::fixtures::{
    STORE_PATH, create_counting_fs, create_small_options, disk_bytes, format_key, insert_even_keys,
    run_with_timeout, wait_until,
};

/// How many file reads it takes to get each of `keys`.
fn count_file_reads(db: &Db, keys: impl Iterator<Item = u32>) -> u64 {
    db.reset_metrics();
    keys.for_each(|number| assert!(db.contains_key(format_key(2 * number)).unwrap()));
    db.metrics().file_reads
}

fn create_store_with_cache(cache_bytes: u64) -> Db {
    let options =
        create_small_options().memtable_bytes(1 << 20).block_bytes(512).cache_bytes(cache_bytes);
    let db = options.open_in_memory().unwrap();
    insert_even_keys(&db, 50_000);
    db.compact().unwrap();
    db
}

#[test]
fn block_cache_stays_within_its_capacity() {
    // These keys fill about twice the smaller cache.
    let db = create_store_with_cache(2 << 20);
    let blocks = count_file_reads(&db, 0..10_000);
    assert!(blocks > 350 && count_file_reads(&db, 0..10_000) == 0, "{blocks}");
    let db = create_store_with_cache(100_000);
    for _ in 0..3 {
        assert!(count_file_reads(&db, 0..10_000) >= blocks - 100_000 / 500);
    }
}

#[test]
fn full_cache_admits_hot_blocks_and_a_scan_does_not_evict_them() {
    let db = create_store_with_cache(100_000);
    assert_eq!(db.iter().count(), 50_000);
    let hot = || (20_000..30_000).step_by(100);
    assert_eq!([(); 3].map(|()| count_file_reads(&db, hot())), [100, 100, 0]);
    assert_eq!((db.iter().count(), db.iter().rev().count()), (50_000, 50_000));
    assert_eq!(count_file_reads(&db, hot()), 0);
}

#[test]
fn compact_needs_far_less_disk_space_than_a_second_copy() {
    let (fs, options) =
        (MemoryFs::new(), create_small_options().memtable_bytes(16 << 10).size_ratio(10));
    insert_even_keys(&options.clone().file_system(fs.clone()).open(STORE_PATH).unwrap(), 50_000);
    let (disk, capacity_bytes) = (fs.clone(), disk_bytes(&fs) * 4 / 3);
    let nearly_full = FaultyFs::new(fs, move |call, _| {
        match call == Call::Write && disk_bytes(&disk) > capacity_bytes {
            true => Err(std::io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    });
    let db = options.file_system(nearly_full).open(STORE_PATH).unwrap();
    db.compact().unwrap();
    assert_eq!((db.metrics().runs, db.metrics().keys), (1, 50_000));
}

#[test]
fn overwriting_and_reopening_grow_nothing_without_bound() {
    let fs = MemoryFs::new();
    for round in 0..300 {
        let options =
            create_small_options().background(Background::Threads).memtable_bytes(8 << 10);
        let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
        (0..if round < 100 { 300 } else { 1 })
            .for_each(|number| db.insert("one key", format_key(number)).unwrap());
    }
    assert!(disk_bytes(&fs) < 20_000, "{}", disk_bytes(&fs));
}

/// The most tombstones that any hundred pops of a queue step over, in its first 2,000 pops and in
/// all of them.
fn measure_queue_tombstone_steps(db: &Db, is_backward: bool) -> [u64; 2] {
    let name = |number: u32| format_key(if is_backward { 9_000_000 - number } else { number });
    (0..50).for_each(|number| db.insert(name(number), "job").unwrap());
    let hundreds = (0..400).map(|hundred| {
        db.reset_metrics();
        for number in hundred * 100..(hundred + 1) * 100 {
            let head = if is_backward { db.last_key_value() } else { db.first_key_value() };
            assert_eq!(head.unwrap().unwrap().0, name(number));
            db.remove(name(number)).and_then(|()| db.insert(name(number + 50), "job")).unwrap();
        }
        db.metrics().scan_tombstones
    });
    let hundreds: Vec<_> = hundreds.collect();
    [&hundreds[..20], &hundreds].map(|hundreds| *hundreds.iter().max().unwrap())
}

#[test]
fn queue_does_not_slow_down_as_tombstones_accumulate() {
    // In one memtable, and in tables that nothing compacts.
    for (memtable_bytes, is_backward) in [(64 << 20, false), (64 << 20, true), (256 << 10, false)] {
        let options =
            create_small_options().memtable_bytes(memtable_bytes).background(Background::Manual);
        let [early, ever] =
            measure_queue_tombstone_steps(&options.open_in_memory().unwrap(), is_backward);
        assert!(early > 0 && ever <= early * 2 && ever < 100 * 50, "{early} {ever}");
    }
}

#[test]
fn scan_at_a_slightly_older_snapshot_still_skips_tombstone_ranges() {
    let db = create_small_options().memtable_bytes(64 << 20).open_in_memory().unwrap();
    (0..20_200).for_each(|number| db.insert(format_key(number), "").unwrap());
    let pop = |_| db.remove(db.first_key_value().unwrap().unwrap().0).unwrap();
    (0..20_000).for_each(pop);
    let mut older_iterator = db.iter();
    (0..100).for_each(pop);
    db.reset_metrics();
    assert_eq!(older_iterator.next().unwrap().unwrap().0, format_key(20_000));
    drop(older_iterator);
    assert!(db.metrics().scan_tombstones < 500, "{}", db.metrics().scan_tombstones);
}

#[test]
fn space_of_deleted_keys_is_reclaimed_automatically() {
    run_with_timeout(|| {
        for (background, is_flushed) in
            [(Background::Threads, true), (Background::Threads, false), (Background::Inline, true)]
        {
            let fs = MemoryFs::new();
            let options = Options::new().durability(Durability::Buffered).background(background);
            let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
            (0..20_000).for_each(|number| db.insert(format_key(number), [0; 200]).unwrap());
            if is_flushed {
                db.flush().unwrap();
            }
            (0..20_000).for_each(|number| db.remove(format_key(number)).unwrap());
            if background == Background::Inline {
                db.settle().unwrap();
            }
            wait_until(|| disk_bytes(&fs) < if is_flushed { 1000 } else { 256 << 10 });
        }
    });
}

#[test]
fn returned_value_retains_only_its_own_bytes() {
    let db = create_small_options().memtable_bytes(1 << 20).open_in_memory().unwrap();
    insert_even_keys(&db, 1000);
    for _ in 0..2 {
        let (key, scanned) = db.first_key_value().unwrap().unwrap();
        let many = db.get_many([&key]).unwrap().remove(0);
        for bytes in [db.get(&key).unwrap().unwrap(), many.unwrap(), scanned, key] {
            let len = bytes.len();
            assert_eq!(bytes.try_into_mut().unwrap().capacity(), len);
        }
        db.flush().unwrap();
    }
}

#[test]
fn compaction_does_not_evict_hot_blocks() {
    let options =
        create_small_options().memtable_bytes(1 << 20).table_bytes(32 << 10).block_bytes(512);
    let db = options.cache_bytes(100_000).open_in_memory().unwrap();
    insert_even_keys(&db, 50_000);
    db.compact().unwrap();
    let hot = || (0..5000).step_by(100);
    assert_eq!([(); 2].map(|()| count_file_reads(&db, hot())), [50, 0]);
    for _ in 0..8 {
        (20_000..50_000).for_each(|number| db.insert(format_key(2 * number), "new").unwrap());
    }
    assert!(db.metrics().compaction_read_bytes > 1 << 20);
    assert_eq!(count_file_reads(&db, hot()), 0);
}

#[test]
fn million_overwrites_of_one_key_take_no_more_space_than_two_wals() {
    let fs = MemoryFs::new();
    let db = create_small_options()
        .memtable_bytes(64 << 10)
        .file_system(fs.clone())
        .open(STORE_PATH)
        .unwrap();
    for round in 0..1_000_000_u32 {
        db.insert("one key", round.to_le_bytes()).unwrap();
        assert!(round % 1000 != 0 || disk_bytes(&fs) < 128 << 10);
    }
}

#[test]
fn open_reads_no_filter_and_a_get_loads_only_what_it_needs() {
    let disk = MemoryFs::new();
    let options = create_small_options().memtable_bytes(16 << 10);
    let db = options.clone().file_system(disk.clone()).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 5000);
    db.compact().and_then(|()| db.close()).unwrap();

    let (fs, reads) = create_counting_fs(disk, Call::Read);
    let db = options.file_system(fs).read_only(true).open(STORE_PATH).unwrap();
    let reads_of = |key: String| {
        let before = reads();
        db.get(key).map(|_| reads() - before).unwrap()
    };
    // A filter; nothing; an index and a block; a block.
    assert_eq!([1, 3, 0, 100].map(format_key).map(reads_of), [1, 0, 2, 1]);
}

#[test]
fn metrics_load_no_filter_or_index_and_give_the_same_filter_sizes() {
    for &kind in FilterKind::ALL {
        let options = create_small_options()
            .memtable_bytes(64 << 10)
            .filter(kind)
            .file_system(MemoryFs::new());
        insert_even_keys(&options.open(STORE_PATH).unwrap(), 4000);
        let db = options.read_only(true).open(STORE_PATH).unwrap();
        let unloaded = db.metrics();
        assert_eq!((unloaded.runs > 1, db.metrics().index_bytes), (true, 0));
        let is_filter_loaded =
            |number: u32| matches!(db.get_cached(format_key(2 * number + 1)), Ok(Cached::Hit(_)));
        assert!(!(100..200).any(is_filter_loaded));

        db.tables();
        let loaded = db.metrics();
        assert!((100..200).any(is_filter_loaded) && loaded.index_bytes > 0);
        assert_eq!(unloaded.filter_bytes, loaded.filter_bytes);
        assert_eq!(unloaded.predicted_waste, loaded.predicted_waste);
    }
}
