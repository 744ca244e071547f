//! Each kind of filter beside a crate that does the same job, on hashed keys at 10 bits per key.
//! The crates' fuse filter has only whole bytes, and their Ribbon is given 9 whole columns.

#![allow(missing_docs, reason = "criterion's macros define public items")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use pleat::filter::StdRibbon;
use skipstone::filter::{Filter, FilterKind, KeyHash, Verdict};
use xorf::{BinaryFuse8, Filter as _};

/// More than a branch predictor can learn.
const QUERIES: u64 = 1_000_000;

fn hash(number: u64) -> u64 {
    KeyHash::of(&number.to_le_bytes()).0
}

/// Times the build, and queries for absent keys.
fn measure<F>(
    criterion: &mut Criterion,
    name: &str,
    keys: u64,
    build: impl Fn() -> F,
    may_hold: impl Fn(&F, u64) -> bool,
) {
    let mut group = criterion.benchmark_group(format!("{name}/{keys}"));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    group
        .throughput(Throughput::Elements(keys))
        .bench_function("build", |bencher| bencher.iter(&build));
    let mut subject = None;
    group.throughput(Throughput::Elements(QUERIES)).bench_function("query", |bencher| {
        let (filter, absent) = &*subject
            .get_or_insert_with(|| (build(), Vec::from_iter((keys..keys + QUERIES).map(hash))));
        bencher.iter(|| black_box(absent).iter().filter(|&&hash| may_hold(filter, hash)).count());
    });
}

fn filters(criterion: &mut Criterion) {
    for keys in [100_000, 10_000_000] {
        let numbers = &Vec::from_iter((0..keys).map(hash));
        let hashes = Vec::from_iter(numbers.iter().copied().map(KeyHash));
        for &kind in FilterKind::ALL {
            let build = || Filter::build(kind, 10.0, &hashes).unwrap();
            measure(criterion, kind.name(), keys, build, |filter, hash| {
                filter.check(KeyHash(hash)) == Verdict::Maybe
            });
        }

        let fastbloom = || {
            let mut filter = fastbloom::BloomFilter::with_num_bits(10 * numbers.len())
                .expected_items(numbers.len());
            numbers.iter().for_each(|&hash| _ = filter.insert_hash(hash));
            filter
        };
        measure(criterion, "fastbloom", keys, fastbloom, |filter, hash| filter.contains_hash(hash));
        let sbbf = || {
            let mut filter = sbbf_rs_safe::Filter::new(10, numbers.len());
            numbers.iter().for_each(|&hash| _ = filter.insert_hash(hash));
            filter
        };
        measure(criterion, "sbbf-rs", keys, sbbf, |filter, hash| filter.contains_hash(hash));
        let xorf = || BinaryFuse8::try_from(&numbers[..]).unwrap();
        measure(criterion, "xorf", keys, xorf, |filter, hash| filter.contains(&hash));
        let pleat = || StdRibbon::<9>::from_keys_pleated(numbers).unwrap();
        measure(criterion, "pleat", keys, pleat, |filter, hash| filter.contains(hash));
    }
}

criterion_group!(benches, filters);
criterion_main!(benches);
