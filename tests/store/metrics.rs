//! The metrics are exact and consistent with each other.

use std::thread;
use std::time::Duration;

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Background, Db, Metrics, Options};
use tracing::Level;

use crate::fixtures::{
    STORE_PATH, create_counting_fs, create_small_options, format_key, has_extension,
    insert_even_keys,
};
use crate::warnings::count_events;

/// Gets of present, removed and absent keys, while writes reshape the tree. Returns the metrics
/// and the shape of the tree.
fn run_mixed_workload(options: Options) -> (Metrics, Vec<(u64, usize, u64)>) {
    let db = options.open_in_memory().unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..20_000 {
        let key = format_key(random.u32(..6000));
        match random.u8(..10) {
            0..3 => db.insert(key, "some value").unwrap(),
            3 => db.remove(key).unwrap(),
            _ => drop(db.get(key).unwrap()),
        }
    }
    let shape = db.tables().iter().map(|table| (table.id.0, table.level, table.keys)).collect();
    (db.metrics(), shape)
}

macro_rules! counts {
    ($m:expr) => {
        [$m.filter_checks, $m.reads_avoided, $m.true_positives, $m.false_positives, $m.block_reads]
    };
}

fn sum_rows(rows: impl Iterator<Item = [u64; 5]>) -> [u64; 5] {
    rows.fold([0; 5], |sum, row| std::array::from_fn(|field| sum[field] + row[field]))
}

#[test]
fn three_metric_identities_hold() {
    let (without, shape) = run_mixed_workload(create_small_options().bits_per_key(0.0));
    assert!(without.levels.len() > 3 && without.block_reads > 10_000, "{without:?}");
    assert_eq!((without.reads_avoided, without.false_positive_rate()), (0, Some(1.0)));
    for bits in [0.1, 2.0, 10.0] {
        let (with, same_shape) = run_mixed_workload(create_small_options().bits_per_key(bits));
        assert!(with.reads_avoided > 0 && with.true_positives > 0);
        assert_eq!(
            with.filter_checks,
            with.reads_avoided + with.true_positives + with.false_positives
        );
        assert_eq!(with.block_reads, with.true_positives + with.false_positives);
        let histogram = with.gets_by_block_reads.iter().zip(0..);
        assert_eq!(histogram.map(|(gets, reads)| gets * reads).sum::<u64>(), with.block_reads);
        assert_eq!(
            (with.cache_hits + with.cache_misses, with.cache_misses),
            (with.block_reads, with.file_reads)
        );
        assert_eq!(without.block_reads, with.block_reads + with.reads_avoided);
        assert_eq!(sum_rows(with.levels.iter().map(|level| counts!(level))), counts!(with));
        assert_eq!((with.gets, with.found, &same_shape), (without.gets, without.found, &shape));
    }
}

#[test]
fn inline_run_is_deterministic() {
    assert_eq!(
        run_mixed_workload(create_small_options().cache_bytes(5000)),
        run_mixed_workload(create_small_options().cache_bytes(5000))
    );
}

#[test]
fn file_reads_match_the_file_system_read_count() {
    for cache_bytes in [0, 10_000, 1 << 20] {
        let (fs, reads) = create_counting_fs(MemoryFs::new(), Call::Read);
        let options = create_small_options()
            .memtable_bytes(16 << 10)
            .bits_per_key(3.0)
            .cache_bytes(cache_bytes);
        let db = options.file_system(fs).open(STORE_PATH).unwrap();
        insert_even_keys(&db, 5000);

        // The first call after a flush or a compaction samples the tables.
        db.metrics();
        let before = reads();
        (0..20_000).for_each(|number| drop(db.get(format_key(number * 7 % 10_000)).unwrap()));
        let metrics = db.metrics();
        assert_eq!(metrics.file_reads, reads() - before);
        assert_eq!(metrics.file_reads == metrics.block_reads, cache_bytes == 0);

        db.get_many((0..10_000).map(format_key)).unwrap();
        assert_eq!(db.metrics().file_reads, reads() - before);
        assert_eq!(db.iter().count(), 5000);
        assert_eq!(db.metrics().file_reads + db.metrics().scan_file_reads, reads() - before);
    }
}

#[test]
fn get_many_counts_as_its_gets_would_and_shares_file_reads() {
    let db = create_small_options().cache_bytes(0).open_in_memory().unwrap();
    insert_even_keys(&db, 2000);
    (0..4000).for_each(|number| drop(db.get(format_key(number)).unwrap()));
    let single_gets = db.metrics();
    db.reset_metrics();
    db.get_many((0..4000).map(format_key)).unwrap();
    let batched_gets = db.metrics();
    assert_eq!(
        (counts!(batched_gets), batched_gets.gets, batched_gets.found),
        (counts!(single_gets), 4000, 2000)
    );
    assert!(batched_gets.file_reads < single_gets.file_reads / 2);
}

#[test]
fn tables_add_up_to_their_levels_and_keep_no_counts_after_a_reset() {
    let db =
        create_small_options().memtable_bytes(8 << 10).bits_per_key(4.0).open_in_memory().unwrap();
    insert_even_keys(&db, 20_000);
    (0..40_000).for_each(|number| drop(db.get(format_key(number)).unwrap()));
    let (metrics, tables) = (db.metrics(), db.tables());
    for level in &metrics.levels {
        let tables = || tables.iter().filter(|table| table.level == level.level);
        assert_eq!(sum_rows(tables().map(|table| counts!(table))), counts!(level));
        assert_eq!(tables().map(|table| table.filter_bytes).sum::<u64>(), level.filter_bytes);
    }
    let ratio =
        metrics.false_positive_rate().unwrap() / metrics.predicted_false_positive_rate().unwrap();
    assert!((0.95..1.05).contains(&ratio), "{ratio}");

    db.reset_metrics();
    assert_eq!(sum_rows(db.tables().iter().map(|table| counts!(table))), [0; 5]);
    let after = db.metrics();
    assert_eq!((after.gets, after.false_positive_rate(), after.keys), (0, None, metrics.keys));
}

#[test]
fn counts_are_exact_under_concurrent_reads_and_compactions() {
    let db: Db = create_small_options().background(Background::Manual).open_in_memory().unwrap();
    insert_even_keys(&db, 500);
    db.compact().unwrap();
    thread::scope(|scope| {
        let read =
            || (0..50_000).for_each(|number| drop(db.get(format_key(number % 500 * 2)).unwrap()));
        let readers = [(); 4].map(|()| scope.spawn(read));
        while !readers.iter().all(|reader| reader.is_finished()) {
            db.compact().unwrap();
        }
    });
    let metrics = db.metrics();
    assert_eq!((metrics.gets, metrics.found), (200_000, 200_000));
    assert_eq!(counts!(metrics), [200_000, 0, 200_000, 0, 200_000]);
}

#[test]
fn amplification_and_memory_follow_the_writes() {
    let db = create_small_options()
        .memtable_bytes(8 << 20)
        .block_bytes(4096)
        .level0_tables(9)
        .open_in_memory()
        .unwrap();
    assert_eq!(
        (db.metrics().write_amplification(), db.metrics().space_amplification()),
        (None, None)
    );
    for _ in 0..3 {
        (0..1000).for_each(|number| db.insert(format_key(number), [0; 990]).unwrap());
        assert!((1_000_000..2_000_000).contains(&db.metrics().memtable_bytes));
        db.flush().unwrap();
    }
    let tenths = |ratio: Option<f64>| (ratio.unwrap() * 10.0).round();
    let get_amplifications =
        || (tenths(db.metrics().write_amplification()), tenths(db.metrics().space_amplification()));
    assert_eq!((db.metrics().written_bytes, get_amplifications()), (3_000_000, (10.0, 30.0)));
    db.compact().unwrap();
    assert_eq!((get_amplifications(), db.metrics().cache_bytes), ((14.0, 10.0), 0));

    assert_eq!((db.iter().count(), db.iter().count()), (1000, 1000));
    let (metrics, blocks) = (db.metrics(), db.tables()[0].blocks);
    assert_eq!((metrics.cache_hits, metrics.cache_misses), (blocks, blocks));
    assert!((1_000_000..1_200_000).contains(&metrics.cache_bytes));
}

#[test]
fn write_stall_is_counted_and_logged() {
    let slow = FaultyFs::new(MemoryFs::new(), |call, path| {
        if call == Call::Create && has_extension(path, "sst") {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    let db = create_small_options()
        .file_system(slow)
        .background(Background::Threads)
        .open(STORE_PATH)
        .unwrap();
    let stalls = count_events(Level::INFO, || insert_even_keys(&db, 100));
    assert!(
        stalls > 0 && db.metrics().stalls == u64::from(stalls) && !db.metrics().stalled.is_zero()
    );

    let db = create_small_options().open_in_memory().unwrap();
    let steps = count_events(Level::INFO, || insert_even_keys(&db, 100));
    assert_eq!(u64::from(steps), db.metrics().flushes + db.metrics().compactions);
}
