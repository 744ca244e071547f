//! Random operations must have the same outputs on a store as on a `BTreeMap`.

use std::ops::Bound::{Excluded, Included, Unbounded};

use fastrand::Rng;
use skipstone::{Background, DEFAULT_KEYSPACE, PrefixRule};

use crate::fixtures::for_each_seed;
use crate::operations::{
    Data, Generator, KeyRange, Operation, Read, Setting, Target, Weights, Workload, Write,
    check_against_model, check_or_shrink, generate_filter_settings, generate_tree_settings,
};

/// The operations between an open and a close.
const WEIGHTS: Weights<Operation> = &[
    (520, |g| g.generate_write(20)),
    (180, |g| g.generate_read(28)),
    (25, Generator::generate_transaction),
    (20, |g| Operation::Explain(g.choose_target(20), g.generate_key())),
    (5, Generator::generate_write_with_durability),
    (5, Generator::generate_ingest),
    (3, Generator::generate_open_keyspace),
    (15, Generator::generate_clock_change),
    (10, Generator::generate_take_snapshot),
    (120, Generator::generate_read_snapshot),
    (8, Generator::generate_drop_snapshot),
    (40, Generator::generate_advance_scan),
    (15, Generator::generate_seek_scan),
    (50, Generator::generate_finish_scan),
    // A store with one keyspace is never cleared, so that its tree grows deep.
    (4, |g| match (g.workload.keyspaces.len(), g.random.bool()) {
        (1, _) => Operation::Sync,
        (_, true) => Operation::ClearKeyspace(g.choose_keyspace()),
        (_, false) => Operation::RemoveKeyspace(g.choose_keyspace()),
    }),
    (6, |_| Operation::Flush),
    (16, |_| Operation::Step),
    (3, |_| Operation::Settle),
    (2, |_| Operation::Compact),
    (5, Generator::generate_compact_range),
    (2, |_| Operation::Refilter),
    (3, |_| Operation::Sync),
    (1, |_| Operation::Resume),
    (1, |g| if g.random.bool() { Operation::Checkpoint } else { Operation::Backup }),
    (1, Generator::generate_publish),
];

/// If `bits_per_key` is `None`, every filter option is random.
fn generate_settings(random: &mut Rng, bits_per_key: Option<f64>) -> Vec<Setting> {
    let filter_settings = match bits_per_key {
        Some(bits) => vec![Setting::BitsPerKey(bits)],
        None => generate_filter_settings(random),
    };
    [filter_settings, generate_tree_settings(random)].concat()
}

/// Opens the store six times with different settings, so that old and new tables differ.
pub fn generate_operations(seed: u64, bits_per_key: Option<f64>) -> Vec<Operation> {
    let mut generator = Generator::new(seed, Workload::DEFAULT);
    if generator.random.bool() {
        generator.workload.keyspaces = &[DEFAULT_KEYSPACE];
    }
    let Generator { random, workload, .. } = &mut generator;
    workload.has_range_deletes = random.u8(..3) > 0;
    workload.expiring_keyspaces =
        random.choice([&[][..], &["a", "b"], workload.keyspaces]).unwrap();
    let mut operations = Vec::new();
    for _ in 0..6 {
        let mut settings = generate_settings(&mut generator.random, bits_per_key);
        let ttl = generator.generate_ttl();
        settings.extend(
            generator.random.choice([None, Some(None), Some(ttl)]).unwrap().map(Setting::Ttl),
        );
        operations.push(Operation::Reopen(settings));
        let count = generator.random.usize(..1200);
        operations.extend(generator.generate_list(WEIGHTS, count));
        let reader_settings = generate_settings(&mut generator.random, bits_per_key);
        let remove_manifest = generator.random.bool();
        operations.extend([
            Operation::Verify,
            generator.generate_close(),
            Operation::Salvage { remove_manifest },
            Operation::ScanReadOnly(reader_settings, generator.generate_order()),
        ]);
    }
    // Filtering after generation gives a seed the same other operations with either feature set.
    if !cfg!(feature = "remote") {
        operations.retain(|operation| !matches!(operation, Operation::Publish(_)));
    }
    operations
}

fn check_seeds(quick_seed_count: u64, generate: impl Fn(u64) -> Vec<Operation>) {
    for_each_seed(quick_seed_count, |seed| {
        check_or_shrink(seed, &generate(seed), check_against_model);
    });
}

#[test]
fn store_matches_model_with_filters() {
    check_seeds(20, |seed| generate_operations(seed, Some(10.0)));
}

#[test]
fn store_matches_model_without_filters() {
    check_seeds(20, |seed| generate_operations(seed, Some(0.0)));
}

#[test]
fn store_matches_model_when_filter_settings_change() {
    check_seeds(40, |seed| generate_operations(!seed, None));
}

#[test]
fn scans_between_inserts_return_a_large_memtable_in_order() {
    const SEED: u64 = 5;
    let mut generator = Generator::new(SEED, Workload::DEFAULT);
    let mut operations = vec![Operation::Reopen(vec![Setting::MemtableBytes(16 << 20)])];
    for round in 0..400_u32 {
        let random = &mut generator.random;
        let insert_count = if round == 0 { 30_000 } else { random.choice([1, 1, 5, 70]).unwrap() };
        for _ in 0..insert_count {
            let key = format!("https://example.org/{}/page/{}", random.u8(..3), random.u16(..));
            let insert = Write::Insert(Data::new(key), Data::new(round.to_le_bytes()));
            operations.push(Operation::Write(Target::Direct, insert));
        }
        let scan = generator.generate_scan(|g| {
            let prefix = format!("https://example.org/1/page/{}", g.random.u8(..99));
            KeyRange::Prefix(Data::new(prefix))
        });
        operations
            .extend([Operation::Read(Target::Direct, scan), generator.generate_finish_scan()]);
    }
    operations.extend([
        Operation::Flush,
        Operation::Read(Target::Direct, generator.generate_scan(|_| KeyRange::All)),
        generator.generate_finish_scan(),
    ]);
    check_or_shrink(SEED, &operations, check_against_model);
}

/// Scans cache long ranges of deleted and expired keys and skip them, while writes land inside those ranges.
#[test]
fn scans_over_tombstone_ranges_return_every_live_key() {
    const READS: Weights<Read> = &[
        (2, |g| g.generate_scan(|g| KeyRange::Between(Unbounded, Excluded(g.generate_key())))),
        (2, |g| g.generate_scan(|g| KeyRange::Between(Included(g.generate_key()), Unbounded))),
        (1, |g| g.generate_scan(|g| KeyRange::Prefix(Data::new(&g.generate_key()[..1])))),
        (1, Generator::generate_seeks),
    ];
    const WORKLOAD: Workload = Workload {
        keyspaces: &[DEFAULT_KEYSPACE],
        expiring_keyspaces: &[DEFAULT_KEYSPACE],
        generate_batch_len: |random| random.usize(..100),
        generate_key: |random| Data::new(random.u16(..1000).to_be_bytes()),
        reads: READS,
        writes: &[
            (6, |g| Write::Insert(g.generate_key(), Data::default())),
            (2, Generator::generate_merge),
            (1, Generator::generate_range_delete),
        ],
        ..Workload::DEFAULT
    };
    const WEIGHTS: Weights<Vec<Operation>> = &[
        (2, |g| {
            let first = g.random.u16(..1000);
            let keys = (first..first + g.random.u16(..300)).map(|n| Data::new(n.to_be_bytes()));
            let ttl = g.generate_ttl().filter(|_| g.random.u8(..4) == 0);
            let create_write = |key| match ttl {
                Some(ttl) => Write::InsertWithTtl(key, Data::default(), ttl),
                None => Write::Remove(key),
            };
            keys.map(|key| Operation::Write(Target::Direct, create_write(key))).collect()
        }),
        (1, |g| {
            vec![if g.random.u8(..8) == 0 {
                g.generate_ingest()
            } else {
                g.generate_clock_change()
            }]
        }),
        (4, |g| vec![g.generate_write(100)]),
        (5, |g| vec![g.generate_read(100)]),
        (1, |g| vec![g.generate_take_snapshot()]),
        (2, |g| vec![g.generate_read_snapshot()]),
        (5, |g| vec![g.generate_finish_scan()]),
        (1, |_| vec![Operation::Step]),
    ];
    check_seeds(10, |seed| {
        let mut generator = Generator::new(seed, WORKLOAD);
        let mut operations = vec![Operation::Reopen(vec![
            Setting::MemtableBytes(generator.random.choice([8 << 10, 1 << 20]).unwrap()),
            Setting::PrefixFilter(Some(PrefixRule::Fixed(1))),
            Setting::Background(Background::Manual),
        ])];
        operations.extend(generator.generate_list(WEIGHTS, 600).into_iter().flatten());
        operations
    });
}

/// Ascending keys overlap no table, so compactions are trivial moves, and levels come and go.
#[test]
fn ascending_keys_survive_trivial_moves_and_reopens() {
    check_seeds(20, |seed| {
        let mut generator = Generator::new(seed, Workload::DEFAULT);
        let (mut operations, mut numbers) = (Vec::new(), 0_u32..);
        for _ in 0..6 {
            let random = &mut generator.random;
            let mut settings = generate_settings(random, Some(10.0));
            settings.push(Setting::MemtableBytes(random.choice([2048, 8192]).unwrap()));
            operations.push(Operation::Reopen(settings));
            operations.extend(numbers.by_ref().take(random.usize(..600)).map(|number| {
                let insert = Write::Insert(Data::new(number.to_be_bytes()), Data::new([0; 20]));
                Operation::Write(Target::Direct, insert)
            }));
            operations.extend([Operation::Settle, generator.generate_close()]);
            operations.push(Operation::ScanReadOnly(Vec::new(), generator.generate_order()));
        }
        operations
    });
}
