//! Variants of the Bloom filter. `compare` runs the table filters' checks on each.

use std::collections::HashMap;
use std::path::PathBuf;

use skipstone::Error;
use skipstone::toolbox::*;

use crate::fixtures::for_each_seed;

fn create_keys(numbers: std::ops::Range<u64>) -> Vec<[u8; 8]> {
    numbers
        .map(|number| skipstone::filter::KeyHash::of(&number.to_le_bytes()).0.to_le_bytes())
        .collect()
}

fn measure_rate(filter: &impl Membership, absent: &[impl AsRef<[u8]>]) -> f64 {
    absent.iter().filter(|key| filter.may_contain(key.as_ref())).count() as f64
        / absent.len() as f64
}

fn fill_filter<T: Insert>(filter: skipstone::Result<T>, keys: &[[u8; 8]]) -> T {
    let mut filter = filter.unwrap();
    keys.iter().for_each(|key| filter.insert(key).unwrap());
    filter
}

#[test]
fn each_filter_meets_its_size_and_predicted_rate_without_false_negatives() {
    let (present, absent) = (create_keys(0..50_000), create_keys(50_000..1_050_000));
    for size in [Size::Rate(0.1), Size::Rate(0.004), Size::BitsPerKey(12.0)] {
        let rows = compare(&present, &absent, size).unwrap();
        assert_eq!(rows.len(), skipstone::FilterKind::ALL.len() + 10);
        for row in &rows {
            assert_eq!(row.false_negatives > 0, row.name == "stable", "{row:?}");
            let expected = row.predicted_rate * row.probes as f64;
            let error = (row.false_positives as f64 - expected).abs();
            assert!(error < 0.05 * expected + 4.0 * expected.sqrt(), "{size:?} {row:?}");
            match size {
                Size::Rate(rate) => assert!(row.predicted_rate < 1.02 * rate, "{size:?} {row:?}"),
                Size::BitsPerKey(bits) => assert!(row.bits_per_key < 1.03 * bits, "{row:?}"),
            }
        }
        let bits = |name| rows.iter().find(|row| row.name == name).unwrap().bits_per_key;
        if size == Size::Rate(0.004) {
            assert!((bits("partitioned") / bits("classic") - 1.0).abs() < 0.01);
            assert!((bits("counting") / bits("classic") - 4.0).abs() < 0.02);
            assert!(bits("d-left") < 0.5 * bits("counting") && bits("perfect-hash") < 11.0);
        }
    }
}

#[test]
fn every_size_of_set_builds_and_has_no_false_negative() {
    for_each_seed(1, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = [1.0, 5.0, 10.0, 64.0].map(Size::BitsPerKey);
        let sizes = [&sizes[..], &[0.5, 0.01, 1e-9].map(Size::Rate)].concat();
        for len in (1..150).chain((150..4000).step_by(97)) {
            let (first, size) = (random.u64(..1 << 60), *random.choice(&sizes).unwrap());
            let present = create_keys(first..first + len);
            for row in compare(&present, &look_alikes(&present, 100), size).unwrap() {
                assert!(row.false_negatives == 0 || row.name == "stable", "{size:?} {row:?}");
                assert!((0.0..=1.0).contains(&row.predicted_rate), "{size:?} {row:?}");
            }
        }
    });
}

#[test]
fn empty_set_rules_out_every_key_and_an_invalid_size_is_rejected() {
    let (none, size) = (create_keys(0..0), Size::Rate(0.01));
    assert_eq!(measure_rate(&PerfectHash::build(&none, size).unwrap(), &create_keys(0..100)), 0.0);
    assert_eq!(measure_rate(&TwoLevel::build(&none, size).unwrap(), &create_keys(0..100)), 0.0);
    assert_eq!(
        measure_rate(&Learned::build(&none, &none, size).unwrap(), &create_keys(0..100)),
        0.0
    );
    for wrong in [Size::Rate(0.0), Size::Rate(f64::NAN), Size::BitsPerKey(65.0)] {
        assert!(matches!(Cuckoo::new(10, wrong), Err(Error::InvalidOption { .. })));
    }
    assert!(Quotient::new(usize::MAX, size).is_err());
}

/// The fingerprints are short and keys repeat, so that many share a cell. Some inserts fail.
fn check_inserts_and_removals<T: Remove>(new: fn(usize, Size) -> skipstone::Result<T>) {
    for_each_seed(2, |seed| {
        let (mut random, all) = (fastrand::Rng::with_seed(seed), create_keys(0..3000));
        let (mut filter, mut held) = (new(500, Size::Rate(0.1)).unwrap(), Vec::new());
        for step in 0..20_000 {
            if random.usize(..1500) >= held.len() {
                let key = all[random.usize(..[3, 3000, 3000, 3000][step % 4])];
                match filter.insert(&key) {
                    Ok(()) => held.push(key),
                    Err(error) => assert!(matches!(error, Error::FilterFull)),
                }
            } else {
                assert!(filter.remove(&held.swap_remove(random.usize(..held.len()))));
            }
            assert!(step % 50 > 0 || held.iter().all(|key| filter.may_contain(key)));
        }
    });
    let all = create_keys(0..40_000);
    let (removed, kept) = all.split_at(30_000);
    let mut filter = fill_filter(new(all.len(), Size::Rate(0.05)), &all);
    assert!(removed.iter().all(|key| filter.remove(key)) && measure_rate(&filter, kept) == 1.0);
    assert!(measure_rate(&filter, removed) < 1.3 * filter.predicted_rate() + 0.0005);
}

#[test]
fn removing_keys_frees_capacity_and_loses_no_other_key() {
    check_inserts_and_removals(CountingBloom::new);
    check_inserts_and_removals(DLeftCounting::new);
    check_inserts_and_removals(Cuckoo::new);
    check_inserts_and_removals(Quotient::new);
}

#[test]
fn saturated_counter_stays_saturated() {
    let mut filter = CountingBloom::new(100, Size::Rate(0.01)).unwrap();
    for (copies, stays) in [(14, false), (15, true)] {
        (0..copies).for_each(|_| filter.insert(b"key").unwrap());
        (0..copies).for_each(|_| assert!(filter.remove(b"key")));
        assert_eq!(filter.may_contain(b"key"), stays);
    }
}

#[test]
fn full_cuckoo_filter_returns_an_error_and_loses_no_key() {
    let (mut filter, mut all) =
        (Cuckoo::new(2000, Size::Rate(1e-6)).unwrap(), create_keys(0..2600));
    all.retain(|key| filter.insert(key).is_ok());
    assert!((2000..2300).contains(&all.len()) && measure_rate(&filter, &all) == 1.0);
}

#[test]
fn quotient_filters_grow_and_merge() {
    let (all, new) = (create_keys(0..20_000), |rate| Quotient::new(1000, Size::Rate(rate)));
    let (mut left, right) =
        (fill_filter(new(1e-4), &all[..12_000]), fill_filter(new(1e-4), &all[12_000..]));
    left.merge(&right).unwrap();
    assert!(
        measure_rate(&left, &all) == 1.0
            && measure_rate(&left, &create_keys(20_000..120_000)) < 20.0 * 1e-4
    );
    assert!(matches!(left.merge(&new(0.1).unwrap()), Err(Error::FilterMismatch { .. })));
}

#[test]
fn scalable_filter_keeps_its_rate_at_any_count_and_stable_filter_its_recent_keys() {
    let (all, absent) = (create_keys(0..300_000), create_keys(300_000..400_000));
    let (mut scalable, mut stable) =
        (ScalableBloom::new(0.02).unwrap(), StableBloom::new(10_000, 0.02).unwrap());
    for chunk in all.chunks(60_000) {
        chunk.iter().for_each(|key| scalable.insert(key).unwrap());
        chunk.iter().for_each(|key| stable.insert(key));
        assert!(measure_rate(&scalable, &absent) < 0.02);
        assert!(absent.iter().filter(|key| stable.seems_recent(&key[..])).count() < 2400);
        assert!(chunk.iter().rev().take(20).all(|key| stable.seems_recent(key)));
    }
    assert_eq!((measure_rate(&scalable, &all), stable.bytes()), (1.0, 10_000));
}

#[test]
fn learned_filter_has_a_lower_rate_on_patterned_keys() {
    // Nine keys in ten are images, and one absent key in a thousand.
    let names = |numbers: std::ops::Range<u32>, is_image: fn(u32) -> bool| {
        Vec::from_iter(numbers.map(|n| {
            format!(
                "{:x}.{}",
                n.wrapping_mul(0x9E37_79B9),
                if is_image(n) { "png" } else { "html" }
            )
        }))
    };
    let (present, absent) =
        (names(0..20_000, |n| n % 10 > 0), names(20_000..200_000, |n| n % 999 == 0));
    let filter = Learned::build(&present, &absent[..60_000], Size::Rate(0.01)).unwrap();
    assert!(
        measure_rate(&filter, &present) == 1.0 && measure_rate(&filter, &absent[60_000..]) < 0.012
    );
    let from_few = Learned::build(&present, &absent[..2000], Size::Rate(0.01)).unwrap();
    assert!(measure_rate(&from_few, &absent[2000..]) < 0.012 && from_few.bytes() < 4 * 20_000 / 8);
    assert!(filter.model_bytes() < filter.bytes() && filter.bytes() < 3 * 20_000 / 8);
}

fn check_sketches(stream: &[&str]) {
    let (mut exact, mut summary) = (HashMap::new(), Summary::new(3));
    let (mut distinct, mut counts) =
        (HyperLogLog::new(0.02).unwrap(), CountMin::new(0.001, 0.01).unwrap());
    for key in stream.iter().map(|key| key.as_bytes()) {
        *exact.entry(key).or_insert(0) += 1;
        distinct.insert(key);
        counts.insert(key);
        summary.insert(key);
    }
    let error = |estimate: u64| (estimate as f64 / exact.len() as f64 - 1.0).abs();
    assert!(
        error(distinct.distinct_keys()) < 3.0 * 0.02
            && error(summary.distinct_keys()) < 3.0 * 0.005
    );
    assert!(counts.error_bound() <= stream.len() as u64 / 1000);
    assert!(exact.iter().all(|(key, &count)| counts.count(key) >= count));
    let far =
        exact.iter().filter(|&(key, &count)| counts.count(key) > count + counts.error_bound());
    assert!(far.count() <= exact.len() / 100);
    let mut hottest = Vec::from_iter(exact.keys().copied());
    hottest.sort_by_key(|key| std::cmp::Reverse(exact[key]));
    assert_eq!(Vec::from_iter(summary.hottest().map(|(key, _)| key)), hottest[..3]);
}

#[test]
fn sketches_stay_within_their_error_bounds() {
    let mut random = fastrand::Rng::with_seed(1);
    let stream =
        Vec::from_iter((0..100_000).map(|_| (1e6_f64.powf(random.f64()) as u32).to_string()));
    check_sketches(&Vec::from_iter(stream.iter().map(String::as_str)));
}

#[test]
#[ignore = "reads the directory that SKIPSTONE_TEST_DATA names"]
fn sketches_stay_within_their_error_bounds_on_a_real_trace() {
    let data = PathBuf::from(std::env::var_os("SKIPSTONE_TEST_DATA").unwrap());
    check_sketches(&Vec::from_iter(
        std::fs::read_to_string(data.join("traces/web07.txt")).unwrap().lines(),
    ));
}

#[test]
fn cuckoo_filter_that_fills_early_does_not_abort_a_comparison() {
    let size = Size::Rate(0.5);
    let does_overflow = |keys: &Vec<[u8; 8]>| {
        let mut filter = Cuckoo::new(keys.len(), size).unwrap();
        keys.iter().any(|key| filter.insert(key).is_err())
    };
    let overflowing_keys =
        (0..1_000_000).map(|set| create_keys(set * 60..set * 60 + 60)).find(does_overflow).unwrap();
    let rows = compare(&overflowing_keys, &look_alikes(&overflowing_keys, 100), size).unwrap();
    assert!(rows.iter().any(|row| row.name == "cuckoo" && row.false_negatives == 0));
}
