//! `explain` matches the steps of a real get, and has no side effects.

use skipstone::filter::Verdict;
use skipstone::{FilterKind, Found, LookupStep};

use crate::fixtures::{create_small_options, for_each_seed, format_key};

#[test]
fn explain_agrees_with_get_and_with_the_metrics_for_every_kind() {
    for_each_seed(2, |seed| {
        for &kind in FilterKind::ALL {
            let mut random = fastrand::Rng::with_seed(seed);
            // The memtable is large, since a small table gets neither a Fuse nor a Ribbon filter.
            let options = create_small_options()
                .memtable_bytes(1 << 20)
                .table_bytes(32 << 10)
                .cache_bytes(20_000);
            let options = options.filter(kind).bits_per_key(2.0 + 4.0 * random.f64());
            let db = options.open_in_memory().unwrap();
            let (mut of_kind, mut wasted, mut from_cache) = (0, 0, 0);
            for round in 0..6 {
                for _ in 0..random.u32(4000..8000) {
                    let key = format_key(random.u32(round * 1000..40_000));
                    if random.u8(..5) == 0 { db.remove(key) } else { db.insert(key, "value") }
                        .unwrap();
                }
                if round != 3 {
                    db.flush().unwrap();
                }
                for _ in 0..200 {
                    let (key, before) = (format_key(random.u32(..41_000)), db.metrics());
                    let explanation = db.explain(&key).unwrap();
                    assert_eq!(db.metrics(), before);
                    assert_eq!(explanation.value, db.get(&key).unwrap());

                    let (mut checks, mut file_reads, mut tables) = (0, 0, Vec::new());
                    // A real get fills the cache, which can evict a block that it needs later.
                    let mut evictable = 0;
                    for step in &explanation.steps {
                        match step {
                            LookupStep::Filter {
                                table,
                                filter: Some((used, evidence)),
                                verdict,
                                ..
                            } => {
                                assert_eq!(evidence.verdict(), *verdict, "{step:?}");
                                of_kind +=
                                    u32::from(*used == kind && *verdict == Verdict::RuledOut);
                                checks += 1;
                                tables.push(*table);
                            }
                            LookupStep::Block { is_cached, .. } => {
                                evictable += u64::from(*is_cached && file_reads > 0);
                                file_reads += u64::from(!is_cached);
                            }
                            LookupStep::PassedOver { tables: passed, .. } => tables.extend(passed),
                            _ => {}
                        }
                    }
                    let after = db.metrics();
                    assert_eq!(after.filter_checks, before.filter_checks + checks);
                    assert_eq!(
                        after.reads_avoided,
                        before.reads_avoided + explanation.reads_avoided()
                    );
                    assert_eq!(
                        after.false_positives,
                        before.false_positives + explanation.false_positives()
                    );
                    assert_eq!(after.block_reads, before.block_reads + explanation.block_reads());
                    let real = after.file_reads - before.file_reads;
                    assert!(
                        (file_reads..=file_reads + evictable).contains(&real),
                        "{explanation:?}"
                    );
                    wasted += explanation.false_positives();
                    from_cache += explanation.block_reads() - file_reads;

                    // A get that finds no entry has visited each table once.
                    match explanation.steps.last().unwrap() {
                        LookupStep::Memtable { found } | LookupStep::Block { found, .. }
                            if *found != Found::Nothing =>
                        {
                            assert_eq!(*found == Found::Value, explanation.value.is_some());
                        }
                        _ => assert_eq!(tables.len() as u64, after.tables),
                    }
                }
            }
            assert!(
                of_kind > 0 && wasted > 0 && from_cache > 0,
                "{kind}: {of_kind} {wasted} {from_cache}"
            );
        }
    });
}

#[test]
fn explain_false_positive_returns_a_real_false_positive() {
    let db = create_small_options().open_in_memory().unwrap();
    let keyspace = db.keyspace("other").unwrap();
    assert_eq!(keyspace.explain_false_positive(0).unwrap(), None);
    (0..1000).for_each(|number| keyspace.insert(format_key(number), "value").unwrap());
    db.flush().unwrap();
    let explanation = keyspace.explain_false_positive(0).unwrap().unwrap();
    db.reset_metrics();
    assert_eq!(keyspace.get(&explanation.key).unwrap(), None);
    assert_eq!(db.metrics().false_positives, explanation.false_positives());
    assert!(explanation.false_positives() > 0);
}

#[test]
fn false_positive_is_found_where_the_last_key_extends_the_first() {
    for last in ["user19", "user1 "] {
        let db = create_small_options()
            .filter(FilterKind::Classic)
            .bits_per_key(2.0)
            .open_in_memory()
            .unwrap();
        ["user1", last].iter().for_each(|key| db.insert(key, "value").unwrap());
        db.flush().unwrap();
        assert_eq!(db.explain_false_positive(0).unwrap().unwrap().false_positives(), 1);
    }
}
