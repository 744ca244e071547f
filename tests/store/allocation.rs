//! Which tables get the filter bits, and the limit on their memory.

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Allocation, Background, Batch, Db, Error, FilterKind, Options, TableMetrics};

use crate::fixtures::{STORE_PATH, create_small_options, format_key, run_with_timeout, wait_until};

/// About a thousand keys fit in a memtable.
fn create_options(allocation: Allocation) -> Options {
    let options = create_small_options()
        .memtable_bytes(64 << 10)
        .block_bytes(512)
        .size_ratio(10)
        .level0_tables(4);
    options.allocation(allocation).filter(FilterKind::Ribbon).file_system(MemoryFs::new())
}

const KEY_RANGE_SIZE: u32 = 4_000_000;

/// Even keys, in shuffled order.
fn format_stored_key(number: u32) -> String {
    format_key(2 * (u64::from(number) * 2_654_435_761 % u64::from(KEY_RANGE_SIZE)) as u32)
}

fn insert_keys(db: &Db, keys: impl Iterator<Item = String>) {
    let mut batch = Batch::new();
    for key in keys {
        batch.insert(key, [0; 40]);
        if batch.len() == 20 {
            db.write(std::mem::take(&mut batch)).unwrap();
        }
    }
    db.write(batch).unwrap();
}

/// Wasted reads per get, for absent keys of which `hot_share` are in one tenth of the range.
fn measure_wasted_reads(
    db: &Db,
    gets: u32,
    hot_tenth: u32,
    hot_share: f64,
    random: &mut Rng,
) -> f64 {
    db.reset_metrics();
    for _ in 0..gets {
        let tenth =
            if random.f64() < hot_share { hot_tenth } else { (hot_tenth + random.u32(1..10)) % 10 };
        let number = tenth * KEY_RANGE_SIZE / 10 + random.u32(..KEY_RANGE_SIZE / 10);
        assert!(
            !db.contains_key(format!("{}+{}", format_key(2 * number), random.u32(..))).unwrap()
        );
    }
    db.metrics().false_positives as f64 / f64::from(gets)
}

/// The bits per key of `tables`, minus the most that rounding and headers can add.
fn compute_planned_bits(tables: &[TableMetrics]) -> f64 {
    let bytes = |table: &TableMetrics| {
        table.filter_bytes.saturating_sub(if table.filter == Some(FilterKind::Ribbon) {
            22
        } else {
            82
        })
    };
    8.0 * tables.iter().map(bytes).sum::<u64>() as f64
        / tables.iter().map(|table| table.keys).sum::<u64>().max(1) as f64
}

fn list_bits_by_level(db: &Db) -> Vec<(usize, f64)> {
    let tables = db.tables();
    tables
        .chunk_by(|a, b| a.level == b.level)
        .map(|level| (level[0].level, compute_planned_bits(level).round()))
        .collect()
}

#[test]
fn monkey_stays_within_its_budget_as_the_tree_grows_moves_and_shrinks() {
    for (name, is_ascending) in [(format_stored_key as fn(_) -> _, false), (format_key, true)] {
        let db = create_options(Allocation::Monkey).open(STORE_PATH).unwrap();
        let check = |least| {
            assert!(
                (least..=10.0).contains(&compute_planned_bits(&db.tables())),
                "{:?}",
                list_bits_by_level(&db)
            )
        };
        for round in 0..200 {
            insert_keys(&db, (round * 1000..(round + 1) * 1000).map(name));
            check(if round < 30 { 0.0 } else { 9.0 });
        }
        let (bits, metrics) = (list_bits_by_level(&db), db.metrics());
        // The runs of ascending keys don't overlap, so none is probed more often for its size.
        let spread_bits = bits[0].1 - bits[bits.len() - 1].1;
        assert!(
            bits.len() >= 3 && if is_ascending { spread_bits < 1.0 } else { spread_bits > 4.0 },
            "{bits:?}"
        );
        println!("{bits:?}: {} refilters for {} flushes", metrics.refilters, metrics.flushes);
        assert!(
            metrics.refilter_read_bytes < 4 * metrics.flushed_bytes
                && metrics.bits_per_key() < Some(10.02)
        );
        for round in 0..190 {
            (round * 1000..(round + 1) * 1000).for_each(|number| db.remove(name(number)).unwrap());
            check(7.0);
        }
    }
}

#[test]
fn settle_spends_the_budget_that_a_load_has_left() {
    let db = create_options(Allocation::Monkey)
        .memtable_bytes(16 << 10)
        .filter(FilterKind::Classic)
        .open(STORE_PATH)
        .unwrap();
    insert_keys(&db, (0..50_000).map(format_stored_key));
    let loaded = db.metrics();
    db.settle().unwrap();
    let settled = db.metrics();
    assert!(settled.predicted_waste < loaded.predicted_waste, "{:?}", loaded.bits_per_key());
    assert!(
        (9.8..=10.02).contains(&settled.bits_per_key().unwrap()),
        "{:?}",
        settled.bits_per_key()
    );
}

#[test]
fn ribbon_with_monkey_has_fewer_false_positives_than_either_alone() {
    let options = create_options(Allocation::Monkey).table_bytes(256 << 10);
    let db = options.open(STORE_PATH).unwrap();
    insert_keys(&db, (0..353_000).map(format_stored_key));
    let (measured, predicted) = (
        measure_wasted_reads(&db, 1_000_000, 0, 0.1, &mut Rng::with_seed(1)),
        db.metrics().predicted_waste,
    );
    assert!(
        list_bits_by_level(&db).len() >= 4 && measured <= 0.0025,
        "{measured} {:?}",
        list_bits_by_level(&db)
    );
    assert!((0.9..1.1).contains(&(measured / predicted)), "{measured} {predicted}");
    db.close().unwrap();
    for (kind, allocation) in
        [(FilterKind::Ribbon, Allocation::Uniform), (FilterKind::Bloom, Allocation::Monkey)]
    {
        let db = options.clone().filter(kind).allocation(allocation).open(STORE_PATH).unwrap();
        db.refilter().unwrap();
        assert!(db.metrics().predicted_waste > 2.0 * predicted);
    }
}

#[test]
fn adaptive_follows_the_lookups_and_tolerates_a_workload_shift() {
    let (options, random) = (create_options(Allocation::Monkey), &mut Rng::with_seed(2));
    let monkey = options.open(STORE_PATH).unwrap();
    insert_keys(&monkey, (0..160_000).map(format_stored_key));
    monkey.flush().and_then(|()| monkey.refilter()).and_then(|()| monkey.close()).unwrap();

    let db = options.allocation(Allocation::Adaptive).open(STORE_PATH).unwrap();
    db.refilter().unwrap();
    assert!(
        db.metrics().tables >= 100 && db.metrics().refilters == 0,
        "with no counts it is Monkey"
    );
    let even = measure_wasted_reads(&db, 1_000_000, 0, 0.1, random);
    db.refilter().unwrap();
    assert!((0.8..1.2).contains(&(measure_wasted_reads(&db, 1_000_000, 0, 0.1, random) / even)));

    // The counts of the uniform lookups must decay first.
    let before = measure_wasted_reads(&db, 1_000_000, 3, 0.9, random);
    for _ in 0..6 {
        db.settle().unwrap();
        measure_wasted_reads(&db, 500_000, 3, 0.9, random);
    }
    db.refilter().unwrap();
    let (after, shifted) = (
        measure_wasted_reads(&db, 1_000_000, 3, 0.9, random),
        measure_wasted_reads(&db, 200_000, 7, 1.0, random),
    );
    println!("even {even}, skewed {before}, adapted {after}, shifted {shifted}");
    assert!(
        after <= before / 4.0 && shifted < 5.0 * even && compute_planned_bits(&db.tables()) <= 10.0
    );
}

#[test]
fn adaptive_keeps_every_rate_within_five_times_that_of_monkey() {
    let options = create_options(Allocation::Monkey).filter(FilterKind::Bloom);
    let db = options.open(STORE_PATH).unwrap();
    insert_keys(&db, (0..22_000).map(format_stored_key));
    db.flush().and_then(|()| db.refilter()).unwrap();
    let monkey_tables = db.tables();
    db.close().unwrap();

    // No get reaches the last three tenths of the key range.
    let db = options.allocation(Allocation::Adaptive).open(STORE_PATH).unwrap();
    for hot_tenth in 0..7 {
        measure_wasted_reads(&db, 5000, hot_tenth, 1.0, &mut Rng::with_seed(4));
    }
    db.refilter().unwrap();
    let ratios = db
        .tables()
        .into_iter()
        .zip(monkey_tables)
        .map(|(adaptive, monkey)| adaptive.predicted_rate / monkey.predicted_rate);
    let max_ratio = ratios.fold(0.0, f64::max);
    assert!((3.0..4.5).contains(&max_ratio), "{max_ratio}");
}

#[test]
fn adaptive_rebuilds_filters_for_skewed_gets_without_a_write_and_then_stops() {
    for background in [Background::Inline, Background::Threads] {
        let (options, random) = (create_options(Allocation::Adaptive), &mut Rng::with_seed(5));
        insert_keys(&options.open(STORE_PATH).unwrap(), (0..20_000).map(format_stored_key));
        let db = options.background(background).open(STORE_PATH).unwrap();
        db.flush().and_then(|()| db.refilter()).unwrap();
        let predict_waste = |db: &Db| {
            db.tables()
                .iter()
                .map(|table| table.recent_absent_checks * table.predicted_rate)
                .sum::<f64>()
        };
        let initial_rates = Vec::from_iter(db.tables().iter().map(|table| table.predicted_rate));
        measure_wasted_reads(&db, 20_000, 3, 1.0, random);
        let initial_waste: f64 = db
            .tables()
            .iter()
            .zip(initial_rates)
            .map(|(table, rate)| table.recent_absent_checks * rate)
            .sum();
        match background {
            Background::Threads => {
                run_with_timeout(move || wait_until(|| predict_waste(&db) < initial_waste / 2.0))
            }
            _ => {
                db.settle().unwrap();
                assert!(
                    predict_waste(&db) < initial_waste / 2.0
                        && compute_planned_bits(&db.tables()) <= 10.0
                );
                measure_wasted_reads(&db, 20_000, 3, 1.0, random);
                db.settle().unwrap();
                assert_eq!(db.metrics().refilters, 0);
            }
        }
    }
}

#[test]
fn absent_checks_survive_a_reopen_and_are_inherited_by_compaction_outputs() {
    let options = create_options(Allocation::Adaptive);
    let db = options.open(STORE_PATH).unwrap();
    insert_keys(&db, (0..40_000).map(format_stored_key));
    db.flush().unwrap();
    measure_wasted_reads(&db, 100_000, 3, 1.0, &mut Rng::with_seed(3));
    db.close().unwrap();

    let db = options.open(STORE_PATH).unwrap();
    db.compact().unwrap();
    let (start, end) =
        (format_key(2 * KEY_RANGE_SIZE * 3 / 10), format_key(2 * KEY_RANGE_SIZE * 4 / 10));
    let (hot, cold): (Vec<_>, Vec<_>) =
        db.tables().into_iter().partition(|table| table.last_key > start && table.first_key < end);
    let checks = |tables: &[TableMetrics]| {
        tables.iter().map(|table| table.recent_absent_checks).sum::<f64>()
    };
    assert!((90_000.0..110_000.0).contains(&(checks(&hot) + checks(&cold))));
    assert!(
        checks(&hot) > 75_000.0 && compute_planned_bits(&hot) > compute_planned_bits(&cold) + 3.0,
        "{}",
        checks(&hot)
    );
}

#[test]
fn per_level_bits_are_kept_as_tables_move_down() {
    for (allocation, expected) in [
        (Allocation::PerLevel(vec![14.0, 12.0, 7.0]), [14.0, 12.0, 7.0, 7.0]),
        (Allocation::SkipLastLevel, [10.0, 10.0, 10.0, 0.0]),
    ] {
        // A limit that is never reached makes no difference.
        let options = create_small_options()
            .file_system(MemoryFs::new())
            .memtable_bytes(64 << 10)
            .size_ratio(10)
            .level0_tables(4);
        let db = options
            .clone()
            .allocation(allocation.clone())
            .filter(FilterKind::Ribbon)
            .filter_memory_bytes(1 << 40)
            .open(STORE_PATH)
            .unwrap();
        insert_keys(&db, (0..302_000).map(format_key));
        assert_eq!(list_bits_by_level(&db), Vec::from_iter((0..).zip(expected)));
        db.close().unwrap();
        assert_eq!(options.open(STORE_PATH).unwrap().settings().allocation, allocation);
    }
}

#[test]
fn new_settings_keep_old_filters_until_a_refilter() {
    let fs = MemoryFs::new();
    insert_keys(
        &create_options(Allocation::Uniform).file_system(fs.clone()).open(STORE_PATH).unwrap(),
        (0..20_000).map(format_stored_key),
    );
    let options = create_options(Allocation::Monkey).bits_per_key(5.0).file_system(fs);
    for _ in 0..2 {
        assert_eq!(options.open(STORE_PATH).unwrap().metrics().refilters, 0);
    }
    let db = options.open(STORE_PATH).unwrap();
    db.refilter().unwrap();
    insert_keys(&db, (20_000..21_000).map(format_stored_key));
    assert!((4.0..=5.0).contains(&compute_planned_bits(&db.tables())));
}

#[test]
fn custom_allocation_lasts_while_the_store_is_open() {
    let options = Options::new().file_system(MemoryFs::new()).filter(FilterKind::Classic);
    // A flush thread could hit the error first, and the caller would then get `Stopped`.
    let options = options.background(Background::Inline);
    options.clone().allocation(Allocation::Monkey).open(STORE_PATH).unwrap();
    let by_key =
        Allocation::custom(|tables| tables.iter().map(|table| table.first_key[0].into()).collect());
    let db = options.clone().allocation(by_key).open(STORE_PATH).unwrap();
    db.insert([40], "").and_then(|()| db.flush()).unwrap();
    db.insert([65], "").unwrap();
    let rejection = db.flush().unwrap_err();
    assert_eq!(
        rejection.to_string(),
        "a custom allocation's bits per key is 65, but must be from 0 to 64"
    );
    drop(db);

    let db = options.open(STORE_PATH).unwrap();
    assert_eq!((db.settings().allocation, db.iter().count()), (Allocation::Monkey, 2));
    assert_eq!(db.tables()[1].filter_bytes, 5 + 18);
    drop(db);
    let db = options.allocation(Allocation::custom(|_| Vec::new())).open(STORE_PATH).unwrap();
    assert!(matches!(db.refilter(), Err(Error::InvalidOption { .. })));
}

#[test]
fn filters_are_planned_to_fit_the_limit_and_iterators_hold_none() {
    for allocation in [Allocation::Uniform, Allocation::Monkey] {
        let db = create_options(allocation).filter_memory_bytes(40_000).open(STORE_PATH).unwrap();
        let mut readers = Vec::new();
        for round in 0..100 {
            insert_keys(&db, (round * 1000..(round + 1) * 1000).map(format_stored_key));
            readers.push((db.snapshot(), db.iter()));
            let metrics = db.metrics();
            assert!(metrics.filter_bytes <= 40_000 && metrics.unloaded_filters == 0, "{metrics:?}");
            assert!(round < 40 || metrics.filter_bytes > 25_000);
        }
    }
}

#[test]
fn over_a_lower_limit_the_least_useful_filters_stay_unloaded_until_they_are_rebuilt() {
    let options = create_options(Allocation::Uniform);
    let db = options.open(STORE_PATH).unwrap();
    insert_keys(&db, (0..42_000).map(format_stored_key));
    db.flush().and_then(|()| db.close()).unwrap();

    let db = options.filter_memory_bytes(30_000).open(STORE_PATH).unwrap();
    let (before, tables) = (db.metrics(), db.tables());
    assert!((28_000..=30_000).contains(&before.filter_bytes) && before.damaged_filters == 0);
    let unloaded = Vec::from_iter(tables.iter().filter(|table| table.filter_is_unloaded));
    assert!(
        unloaded.len() > 5
            && unloaded.iter().all(|table| table.run == tables[tables.len() - 1].run)
    );
    assert!((0..42_000).all(|number| db.contains_key(format_stored_key(number)).unwrap()));
    db.refilter().unwrap();
    let after = db.metrics();
    assert!(after.unloaded_filters == 0 && after.filter_bytes <= 30_000);
    assert!(after.predicted_waste < before.predicted_waste * 0.75);
}
