//! Range compaction, size estimates, `get_cached`, `seek` and the smaller calls.

use std::io;
use std::ops::Range;
use std::time::Duration;

use skipstone::fs::{Call, MemoryFs};
use skipstone::{
    Background, Bytes, Cached, Compaction, Db, Durability, Error, MergeOperator, Metrics, Options,
    Readable, Result, TableId, Transaction,
};

use crate::fixtures::*;

fn create_manual_options() -> Options {
    Options::new().background(Background::Manual).durability(Durability::Buffered)
}

fn format_range(numbers: Range<u32>) -> Range<String> {
    format_key(numbers.start)..format_key(numbers.end)
}

fn generate_entries(numbers: Range<u32>, len: usize) -> impl Iterator<Item = (String, Vec<u8>)> {
    numbers.map(move |number| (format_key(number), generate_value(number, len)))
}

fn get_key(entry: Option<Result<(Bytes, Bytes)>>) -> Option<String> {
    entry.map(|entry| String::from_utf8(entry.unwrap().0.into()).unwrap())
}

#[track_caller]
fn assert_near(found: u64, expected: u64) {
    assert!(found.abs_diff(expected) <= expected / 10, "found {found}, expected about {expected}");
}

#[test]
fn compact_range_rewrites_only_the_tables_in_its_range() {
    let db = create_manual_options().table_bytes(10_000).open_in_memory().unwrap();
    db.ingest(generate_entries(0..5000, 100)).unwrap();
    db.compact().unwrap();
    let range = format_range(2000..3000);
    let list_other_tables = || -> Vec<TableId> {
        let tables = db.tables().into_iter().filter(|table| table.level > 0);
        let others =
            tables.filter(|table| table.last_key < range.start || table.first_key >= range.end);
        others.map(|table| table.id).collect()
    };
    let other_tables = list_other_tables();
    assert!(other_tables.len() > 30);

    // The flush of these spans every table.
    (0..5000).step_by(2).for_each(|number| db.remove(format_key(number)).unwrap());
    db.compact_range(range.clone()).unwrap();
    let remaining_tables = list_other_tables();
    assert!(other_tables.iter().all(|id| remaining_tables.contains(id)));
    assert_eq!(db.tables().iter().map(|table| table.tombstones).sum::<u64>(), 2000);
    assert_eq!(db.iter().try_count().unwrap(), 2500);
}

#[test]
fn compact_range_leaves_one_run_in_its_range() {
    for compaction in [Compaction::Leveled, Compaction::Tiered] {
        let db = create_small_options().compaction(compaction).open_in_memory().unwrap();
        insert_even_keys(&db, 2000);
        let (expected, range) = (collect_entries(db.iter()).unwrap(), format_range(1000..2000));
        assert!(db.metrics().runs > 2);
        db.compact_range(range.clone()).unwrap();
        let mut tables = db.tables();
        tables.retain(|table| table.last_key >= range.start && table.first_key < range.end);
        assert!(tables.iter().all(|table| table.run as u64 == db.metrics().runs - 1));
        assert_eq!(collect_entries(db.iter()).unwrap(), expected);
    }
}

#[test]
fn compact_range_frees_removed_and_expired_blobs_unless_a_snapshot_sees_them() {
    let (fs, clock) = (MemoryFs::new(), TestClock::new(1000));
    let options = clock.attach_to(create_manual_options());
    let db = options.file_system(fs.clone()).open(STORE_PATH).unwrap();
    db.ingest(generate_entries(0..80, 10_000)).unwrap();
    for (key, value) in generate_entries(80..100, 10_000) {
        db.insert_with_ttl(key, value, Duration::from_secs(5)).unwrap();
    }
    let snapshot = db.snapshot();
    db.remove_range(format_range(70..80)).unwrap();
    clock.set_millis(10_000);

    db.compact_range(format_range(70..100)).unwrap();
    assert_eq!(collect_entries(snapshot.iter()).unwrap().len(), 100);
    drop(snapshot);
    db.compact_range(format_range(70..100)).unwrap();
    assert_eq!(collect_entries(db.iter()).unwrap().len(), 70);
    assert_eq!(db.metrics().file_bytes / 10_000, 70);
    assert!(disk_bytes(&fs) < 800_000, "{} bytes, with the reserve", disk_bytes(&fs));
}

#[test]
fn compact_prefix_frees_a_cleared_keyspace() {
    let db = create_manual_options().open_in_memory().unwrap();
    let logs = db.keyspace("logs").unwrap();
    db.insert("kept", "value").unwrap();
    generate_entries(0..100, 100).for_each(|(key, value)| logs.insert(key, value).unwrap());
    db.flush().unwrap();
    logs.clear().unwrap();
    logs.compact_prefix("").unwrap();
    assert!(db.metrics().file_bytes < 2000);
    assert!(db.contains_key("kept").unwrap());
}

#[test]
fn empty_range_has_no_size_and_compacts_nothing() {
    let db = create_manual_options().open_in_memory().unwrap();
    db.insert("b", "value").unwrap();
    db.compact_range("c".."a").unwrap();
    assert_eq!((db.metrics().flushes, db.estimate_size_bytes("c".."a").unwrap()), (0, 0));
}

#[test]
fn size_estimates_cover_memtables_tables_and_blobs() {
    let db = create_manual_options().open_in_memory().unwrap();
    let photos = db.keyspace("photos").unwrap();
    generate_entries(0..1000, 190).for_each(|(key, value)| db.insert(key, value).unwrap());
    generate_entries(0..50, 20_000).for_each(|(key, value)| photos.insert(key, value).unwrap());
    for _ in ["in the memtable", "in a table"] {
        assert_near(db.estimate_size_bytes(format_range(100..400)).unwrap(), 60_000);
        assert_near(photos.estimate_size_bytes(format_range(7..8)).unwrap(), 20_000);
        assert_near(photos.estimate_prefix_size_bytes("key000001").unwrap(), 200_000);
        assert_eq!(db.estimate_size_bytes("other"..).unwrap(), 0);

        let metrics = db.metrics();
        let counts = metrics.keyspaces.iter().map(|keyspace| (&*keyspace.name, keyspace.keys));
        assert_eq!(Vec::from_iter(counts), [("default", 1000), ("photos", 50)]);
        assert_near(metrics.keyspaces[0].bytes, 200_000);
        assert_near(metrics.keyspaces[1].bytes, 1_000_000);
        assert_eq!(metrics.blob_reads, 0);
        #[cfg(feature = "lab")]
        assert_eq!(skipstone::lab::json::metrics(&metrics)["keyspaces"][1]["keys"], 50);
        db.flush().unwrap();
    }
}

#[test]
fn approximate_len_leaves_out_removed_ranges() {
    for (key_count, should_flush) in [(20, false), (20, true), (20_000, true)] {
        let db = create_manual_options().open_in_memory().unwrap();
        let other = db.keyspace("other").unwrap();
        other.insert("kept", "").unwrap();
        generate_entries(0..key_count, 50).for_each(|(key, value)| db.insert(key, value).unwrap());
        if should_flush {
            db.flush().unwrap();
        }
        db.remove_range(format_range(key_count / 4..key_count / 2)).unwrap();
        assert_near(db.approximate_len().unwrap(), u64::from(key_count) * 3 / 4);
        db.remove_prefix("").unwrap();
        assert_eq!(db.approximate_len().unwrap(), 0);
        db.insert(format_key(1), "").unwrap();
        for _ in ["in the memtable", "in the manifest"] {
            assert_eq!((db.approximate_len().unwrap(), other.approximate_len().unwrap()), (1, 1));
            db.flush().unwrap();
        }
    }
}

#[test]
fn get_cached_misses_without_io_until_a_get_has_filled_the_cache() {
    let (fs, count_reads) = create_counting_fs(MemoryFs::new(), Call::Read);
    let options = create_manual_options().merge_operator(MergeOperator::Append).file_system(fs);
    let db = options.open(STORE_PATH).unwrap();
    db.ingest(generate_entries(0..1000, 100)).unwrap();
    db.ingest(generate_entries(900..902, 10_000)).unwrap();
    db.close().unwrap();
    let db = options.open(STORE_PATH).unwrap();
    db.merge(format_key(500), "suffix").unwrap();

    // In turn these lack a filter, a block, an operand's block, an index, and a blob.
    for key in [0, 100, 500, 900, 901].map(format_key) {
        let read_count = count_reads();
        assert_eq!(db.get_cached(&key).unwrap(), Cached::Miss, "{key}");
        assert_eq!(count_reads(), read_count);
        let expected = db.get(&key).unwrap();
        let read_count = count_reads();
        assert_eq!(db.get_cached(&key).unwrap(), Cached::Hit(expected));
        assert_eq!(count_reads(), read_count);
    }
    assert_eq!(db.get_cached(format_key(300) + "x").unwrap(), Cached::Hit(None));
}

#[test]
fn get_cached_counts_a_hit_as_a_get_and_a_miss_as_nothing() {
    let db = create_small_options().bits_per_key(3.0).open_in_memory().unwrap();
    insert_even_keys(&db, 1000);
    (0..1000).for_each(|number| drop(db.get(format_key(number)).unwrap()));
    let get_counts = |metrics: Metrics| {
        let Metrics { gets, found, reads_avoided, true_positives, false_positives, .. } = metrics;
        [gets, found, reads_avoided, true_positives, false_positives, metrics.file_reads]
    };
    db.reset_metrics();
    let mut hits = Vec::from_iter((0..2000).map(format_key));
    hits.retain(|key| db.get_cached(key).unwrap() != Cached::Miss);
    assert!((1000..1900).contains(&hits.len()));
    let cached_counts = get_counts(db.metrics());
    db.reset_metrics();
    hits.iter().for_each(|key| drop(db.get(key).unwrap()));
    assert_eq!(cached_counts, get_counts(db.metrics()));
}

#[test]
fn get_cached_reads_no_history_block_and_no_catalog_block() {
    let (fs, count_reads) = create_counting_fs(MemoryFs::new(), Call::Read);
    let db = create_manual_options().file_system(fs).open(STORE_PATH).unwrap();
    let cleared = db.keyspace("cleared").unwrap();
    let snapshots = Vec::from_iter((0..20).map(|seed| {
        db.insert("key", generate_value(seed, 1000)).unwrap();
        db.snapshot()
    }));
    let transaction = cleared.transaction();
    cleared.clear().unwrap();
    db.flush().unwrap();

    let read_count = count_reads();
    assert_eq!(transaction.get_cached("key").unwrap(), Cached::Miss);
    assert_eq!(snapshots[0].keyspace(&cleared).unwrap().get_cached("key").unwrap(), Cached::Miss);
    assert_eq!(count_reads(), read_count);

    assert!(snapshots[0].contains_key("key").unwrap());
    let read_count = count_reads();
    assert_eq!(snapshots[0].get_cached("key").unwrap(), Cached::Miss);
    assert_ne!(snapshots[19].get_cached("key").unwrap(), Cached::Miss);
    assert_eq!(count_reads(), read_count);
}

/// Whether a transaction that runs `read` conflicts with a later write to `key`.
fn has_conflict(db: &Db, read: impl Fn(&Transaction), key: &str) -> bool {
    let transaction = db.transaction();
    read(&transaction);
    transaction.insert("~", "").unwrap();
    db.insert(key, "").unwrap();
    matches!(transaction.commit(), Err(Error::Conflict))
}

#[test]
fn get_cached_in_a_transaction_reads_the_key_only_on_a_hit() {
    let db =
        create_manual_options().merge_operator(MergeOperator::Append).open_in_memory().unwrap();
    db.ingest([("a", "stored")]).unwrap();
    let read = |expected: Cached| {
        move |transaction: &Transaction| {
            transaction.merge("a", "own").unwrap();
            assert_eq!(transaction.get_cached("a").unwrap(), expected);
        }
    };
    assert!(!has_conflict(&db, read(Cached::Miss), "a"));
    db.insert("a", "").unwrap();
    assert!(has_conflict(&db, read(Cached::Hit(Some("own".into()))), "a"));
}

#[test]
fn merge_error_in_a_transaction_is_a_read_and_does_not_outlast_a_seek() {
    let options = create_manual_options().merge_operator(MergeOperator::AddI64);
    let db = options.open_in_memory().unwrap();
    db.insert("b", "no counter").unwrap();
    db.merge("b", 1_i64.to_le_bytes()).unwrap();
    db.insert("c", "").unwrap();

    let transaction = db.transaction();
    transaction.insert("a", "").unwrap();
    let mut entries = transaction.iter();
    assert_eq!(get_key(entries.next()).unwrap(), "a");
    entries.seek("c");
    assert_eq!(get_key(entries.next()).unwrap(), "c");
    assert!(has_conflict(&db, |transaction| drop(transaction.get_cached("b").unwrap_err()), "b"));
}

#[test]
fn seek_repositions_within_the_bounds_at_the_same_snapshot() {
    let db = create_small_options().open_in_memory().unwrap();
    let letters = db.keyspace("letters").unwrap();
    letters.ingest(["a", "c", "e", "g", "i"].map(|key| (key, ""))).unwrap();
    let mut entries = letters.range("b".."h");
    letters.insert("d", "").unwrap();
    letters.remove("e").unwrap();
    db.compact().unwrap();

    assert_eq!(entries.by_ref().count(), 3);
    for (key, forward, backward) in
        [("e", "eg", "ec"), ("", "ceg", ""), ("z", "", "gec"), ("d", "eg", "c"), ("h", "", "gec")]
    {
        entries.seek(key);
        assert_eq!(String::from_iter(std::iter::from_fn(|| get_key(entries.next()))), forward);
        entries.seek(key);
        assert_eq!(
            String::from_iter(std::iter::from_fn(|| get_key(entries.next_back()))),
            backward
        );
    }

    entries.seek("d");
    let ends = [entries.next(), entries.next_back(), entries.next_back()].map(get_key);
    assert_eq!(ends, [Some("e".into()), Some("g".into()), None]);
    let mut keys = entries.keys();
    keys.seek("f");
    assert_eq!(keys.try_count().unwrap(), 1);
}

#[test]
fn seek_in_a_transaction_reads_only_the_keys_that_it_iterates_over() {
    for (key, expected) in
        [("a", true), ("b", false), ("f", true), ("h", false), ("m", true), ("o", false)]
    {
        let db = create_manual_options().open_in_memory().unwrap();
        db.ingest(["a", "c", "l", "p"].map(|key| (key, ""))).unwrap();
        let read = |transaction: &Transaction| {
            transaction.insert("g", "own").unwrap();
            let mut entries = transaction.iter();
            assert_eq!(get_key(entries.next()).unwrap(), "a");
            entries.seek("n");
            assert_eq!(get_key(entries.next_back()).unwrap(), "l");
            entries.seek("e");
            assert_eq!(get_key(entries.next()).unwrap(), "g");
        };
        assert_eq!(has_conflict(&db, read, key), expected, "{key}");
    }
}

#[test]
fn run_transaction_retries_a_conflict_and_writes_nothing_after_an_error() {
    let (db, mut attempt_count) = (create_manual_options().open_in_memory().unwrap(), 0);
    let result: Result<_> = db.run_transaction(|transaction| {
        attempt_count += 1;
        let value = transaction.get("source")?;
        db.insert_if_absent("source", "new")?;
        transaction.insert("copy", value.unwrap_or_default())
    });
    result.unwrap();
    assert_eq!((attempt_count, db.get("copy").unwrap()), (2, Some("new".into())));

    let result: io::Result<()> = db.run_transaction(|transaction| {
        transaction.remove("copy")?;
        Err(io::ErrorKind::TimedOut.into())
    });
    assert_eq!(result.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert!(db.contains_key("copy").unwrap());
}

#[test]
fn every_reader_is_readable() {
    fn is_empty(reader: &impl Readable) -> bool {
        assert_eq!(reader.is_empty().unwrap(), reader.get("key").unwrap().is_none());
        reader.is_empty().unwrap()
    }
    let db = create_manual_options().open_in_memory().unwrap();
    let (other, snapshot) = (db.keyspace("other").unwrap(), db.snapshot());
    db.insert("key", "").unwrap();
    let transaction = db.transaction();
    let in_other = transaction.keyspace(&other).unwrap();
    transaction.remove_prefix("").unwrap();
    in_other.insert("key", "").unwrap();
    assert!(is_empty(&other) && is_empty(&snapshot) && is_empty(&transaction));
    assert!(!is_empty(&db) && !is_empty(&in_other));
}

#[test]
fn error_converts_to_an_io_error_and_back() {
    let directory = tempfile::tempdir().unwrap();
    let db = Db::open(&directory).unwrap();
    let error = io::Error::from(Db::open(db.path()).unwrap_err());
    assert_eq!(error.kind(), io::ErrorKind::ResourceBusy);
    assert!(matches!(error.downcast(), Ok(Error::Locked { path }) if path == db.path()));
}
