//! Criterion benchmarks of the store's main calls. `benches/peers` compares the
//! store with others.

#![allow(missing_docs, reason = "criterion's macros define public items")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use skipstone::filter::KeyHash;
use skipstone::{Batch, Db, Durability, Options};
use tempfile::{TempDir, tempdir};

const STORED_KEYS: u64 = 200_000;
const VALUE: [u8; 100] = [7; 100];

/// Keys in no order. Those from `STORED_KEYS` up are absent, and lie among the stored ones.
fn key(number: u64) -> [u8; 8] {
    KeyHash::of(&number.to_le_bytes()).0.to_be_bytes()
}

/// Small memtables, so that the keys make a tree of several runs.
fn empty_store() -> (Db, TempDir) {
    let folder = tempdir().unwrap();
    let options = Options::new().memtable_bytes(1 << 20).durability(Durability::Buffered);
    (options.open(&folder).unwrap(), folder)
}

fn reads(criterion: &mut Criterion) {
    let (db, _folder) = empty_store();
    (0..STORED_KEYS).for_each(|number| db.insert(key(number), VALUE).unwrap());
    db.flush().unwrap();
    db.settle().unwrap();

    let mut group = criterion.benchmark_group("get");
    for (name, first) in [("present", 0), ("absent", STORED_KEYS)] {
        let mut keys = (first..first + STORED_KEYS).cycle().map(key);
        group
            .bench_function(name, |bencher| bencher.iter(|| db.get(keys.next().unwrap()).unwrap()));
    }
    let mut keys =
        (0..STORED_KEYS).flat_map(|number| [number, number + STORED_KEYS]).cycle().map(key);
    group.throughput(Throughput::Elements(64)).bench_function("many", |bencher| {
        bencher.iter(|| db.get_many(keys.by_ref().take(64)).unwrap());
    });
    group.finish();

    let mut group = criterion.benchmark_group("scan");
    group.bench_function("seek and read 10", |bencher| {
        bencher.iter(|| db.range(keys.next().unwrap()..).take(10).map(black_box).count());
    });
    group.throughput(Throughput::Elements(STORED_KEYS));
    group.bench_function("owned", |bencher| bencher.iter(|| db.iter().map(black_box).count()));
    group.bench_function("borrowed", |bencher| {
        bencher.iter(|| {
            let mut entries = db.iter();
            while black_box(entries.next_borrowed()).is_some() {}
        });
    });
}

fn writes(criterion: &mut Criterion) {
    let (db, _folder) = empty_store();
    let mut keys = (0..STORED_KEYS).cycle().map(key);
    let mut group = criterion.benchmark_group("insert");
    group.bench_function("single", |bencher| {
        bencher.iter(|| db.insert(keys.next().unwrap(), VALUE).unwrap())
    });
    group.throughput(Throughput::Elements(1000)).bench_function("batch", |bencher| {
        bencher.iter(|| {
            let mut batch = Batch::new();
            keys.by_ref().take(1000).for_each(|key| batch.insert(key, VALUE));
            db.write(batch).unwrap();
        });
    });
}

/// Two ways to give every table a new filter. The bits change each time, so that none is skipped.
fn new_filters(criterion: &mut Criterion) {
    let folder = tempdir().unwrap();
    let options = Options::new().durability(Durability::Buffered);
    let db = options.open(&folder).unwrap();
    (0..2_000_000).for_each(|number| db.insert(key(number), VALUE).unwrap());
    db.compact().and_then(|()| db.close()).unwrap();

    let mut group = criterion.benchmark_group("new filters");
    group.sampling_mode(SamplingMode::Flat).sample_size(10).warm_up_time(Duration::from_millis(1));
    group.measurement_time(Duration::from_secs(2));
    let mut bits = [9.99, 10.0].into_iter().cycle();
    for (name, work) in [("compact", Db::compact as fn(&Db) -> _), ("refilter", Db::refilter)] {
        let mut written = 0;
        group.bench_function(name, |bencher| {
            let open = || options.clone().bits_per_key(bits.next().unwrap()).open(&folder).unwrap();
            let run = |db: &mut Db| {
                work(db).unwrap();
                written =
                    db.metrics().compaction_written_bytes + db.metrics().refilter_written_bytes;
            };
            bencher.iter_batched_ref(open, run, BatchSize::PerIteration);
        });
        println!("{name} wrote {written} bytes");
    }
}

criterion_group!(benches, reads, writes, new_filters);
criterion_main!(benches);
