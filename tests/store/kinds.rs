//! One test suite for every kind of filter. A new kind is tested as soon as it is registered.

use std::path::PathBuf;

use skipstone::filter::{Filter, FilterKind, KeyHash, Verdict};

use crate::fixtures::for_each_seed;

fn hash_numbers(numbers: impl Iterator<Item = u64>) -> Vec<KeyHash> {
    numbers.map(|number| KeyHash::of(&number.to_le_bytes())).collect()
}

/// Builds a filter, round-trips it through its bytes, and checks that it accepts each of its keys.
pub fn build(kind: FilterKind, bits_per_key: f64, hashes: &[KeyHash]) -> Filter {
    let built = Filter::build(kind, bits_per_key, hashes).unwrap();
    let filter = Filter::from_bytes(built.as_bytes()).unwrap();
    assert!(hashes.iter().all(|&hash| filter.check(hash) == Verdict::Maybe), "{filter:?}");
    let over_bytes = filter.as_bytes().len() as f64 - bits_per_key * hashes.len() as f64 / 8.0;
    assert!((18.0..=82.0).contains(&over_bytes), "{filter:?} at {bits_per_key} bits");
    filter
}

/// The false-positive rate over `probes` distinct keys that no set here holds.
fn measure_rate(filter: &Filter, first: u64, probes: u64) -> f64 {
    let absent = (first..first + probes).map(|number| KeyHash::of(&(!number).to_le_bytes()));
    absent.filter(|&hash| filter.check(hash) == Verdict::Maybe).count() as f64 / probes as f64
}

fn check_predictions(all_bits: &[f64]) {
    let keys = hash_numbers(0..200_000);
    for &kind in FilterKind::ALL {
        let ratios = all_bits.iter().map(|&bits| {
            let filter = build(kind, bits, &keys);
            assert_eq!(filter.kind(), kind);
            let predicted = filter.predicted_rate();
            let measured = measure_rate(&filter, 0, (1000.0 / predicted).max(100_000.0) as u64);
            println!("{kind},{bits},{predicted},{measured}");
            measured / predicted
        });
        let ratios: Vec<_> = ratios.collect();
        assert!(ratios.iter().all(|ratio| (0.9..1.1).contains(ratio)), "{kind}: {ratios:?}");
    }
}

#[test]
fn each_kind_predicts_its_rate_up_to_14_bits() {
    check_predictions(&[0.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.5, 8.0, 9.0, 10.0, 11.0, 12.3, 14.0]);
}

#[test]
#[ignore = "makes some twenty billion probes, so run it with --release"]
fn each_kind_predicts_its_rate_up_to_24_bits() {
    check_predictions(&[16.0, 18.0, 20.0, 22.0, 24.0]);
}

#[test]
fn each_kind_meets_its_documented_rate_at_ten_bits_per_key() {
    use FilterKind::*;
    for keys in [100_000, 126_000, 131_072, 262_144, 1 << 20] {
        let keys = hash_numbers(0..keys);
        for (kind, most) in
            [(Classic, 0.0085), (SplitBlock, 0.013), (Fuse, 0.0032), (Ribbon, 0.00115)]
        {
            let filter = build(kind, 10.0, &keys);
            let rate = measure_rate(&filter, 0, 4_000_000);
            assert!(rate <= most, "{filter:?}: {rate}");
        }
    }
}

#[test]
fn every_size_of_set_builds_as_its_kind_and_has_no_false_negative() {
    for_each_seed(1, |seed| {
        let random = &mut fastrand::Rng::with_seed(seed);
        let keys: Vec<_> = (0..100_000).map(|_| KeyHash(random.u64(..))).collect();
        for len in (0..1500).chain((1500..keys.len()).step_by(4001)) {
            for &kind in FilterKind::ALL {
                let bits = [0.1, 1.0, 9.5, 10.0, 24.0, 64.0][random.usize(..6)];
                let filter = build(kind, bits, &keys[random.usize(..=keys.len() - len)..][..len]);
                let may_be_bloom = filter.hashes().is_some() && (len < 400 || bits < 1.0);
                assert!(filter.kind() == kind || may_be_bloom, "{kind}: {filter:?}");
                assert!((0.0..=1.0).contains(&filter.predicted_rate()));
            }
        }
    });
}

#[test]
fn duplicate_and_low_entropy_hashes_cause_no_false_negative() {
    for &kind in FilterKind::ALL {
        for copies in [1, 300] {
            let mut keys = hash_numbers(0..5000);
            keys.extend(vec![keys[7]; copies]);
            assert!(build(kind, 10.0, &keys).kind() == kind || copies > 1);
        }
        build(kind, 10.0, &Vec::from_iter((0..5000).map(KeyHash)));
        build(kind, 10.0, &Vec::from_iter((0..5000).map(|number| KeyHash(!number))));
    }
}

#[test]
fn empty_set_rules_out_every_key() {
    for &kind in FilterKind::ALL {
        let filter = build(kind, 10.0, &[]);
        assert_eq!((measure_rate(&filter, 0, 1000), filter.predicted_rate()), (0.0, 0.0));
    }
}

#[test]
fn small_filters_with_many_bits_are_near_their_predicted_rate() {
    for &kind in FilterKind::ALL {
        let (mut measured, mut predicted) = (0.0, 0.0);
        for set in 0..400 {
            let keys = set * 1000..set * 1000 + [21, 64, 200, 450][set as usize % 4];
            let filter = build(kind, 24.0, &hash_numbers(keys));
            measured += measure_rate(&filter, set * 50_000, 50_000);
            predicted += filter.predicted_rate();
        }
        assert!((0.8..1.2).contains(&(measured / predicted)), "{kind}: {measured} {predicted}");
    }
}

#[test]
fn hash_count_is_configurable_and_determines_the_fill_ratio() {
    let keys = hash_numbers(0..50_000);
    for kind in [FilterKind::Bloom, FilterKind::Classic] {
        for count in [1, 3, 9, 17, 32] {
            let filter = Filter::build_with_hashes(kind, 10.0, count, &keys).unwrap();
            let textbook = 1.0 - (-f64::from(count) / 10.0).exp();
            assert_eq!(filter.hashes(), Some(count));
            assert!((filter.share_of_bits_set() - textbook).abs() < 0.01, "{filter:?}");
            let ratio = measure_rate(&filter, 0, 300_000) / filter.predicted_rate();
            assert!((0.93..1.07).contains(&ratio), "{filter:?}: {ratio}");
        }
        let error = Filter::build_with_hashes(kind, 10.0, 33, &keys).unwrap_err();
        assert_eq!(error.to_string(), "hashes is 33, but must be from 1 to 32");
    }
}

/// The first five are from RocksDB's documentation, and the next five from Parquet's.
#[test]
fn published_rates_hold() {
    let keys = hash_numbers(0..200_000);
    let line_local = [(1.5, 0.5), (2.9, 0.25), (4.9, 0.1), (9.9, 0.01), (15.5, 0.001)];
    let split = [(6.0, 0.1), (10.5, 0.01), (16.9, 1e-3), (26.4, 1e-4), (41.0, 1e-5)];
    // 200 million keys in 240 MB.
    let classic = [(9.6, 0.01)];
    for (kind, published) in [
        (FilterKind::Bloom, &line_local[..]),
        (FilterKind::SplitBlock, &split),
        (FilterKind::Classic, &classic),
    ] {
        for &(bits, expected) in published {
            let ratio =
                measure_rate(&build(kind, bits, &keys), 0, (1000.0 / expected) as u64) / expected;
            assert!((0.9..1.1).contains(&ratio), "{kind} at {bits} bits: {ratio}");
        }
    }
}

#[test]
#[ignore = "reads the directory that SKIPSTONE_TEST_DATA names"]
fn split_block_has_the_bytes_of_real_parquet_filters() {
    let data = PathBuf::from(std::env::var_os("SKIPSTONE_TEST_DATA").unwrap()).join("parquet");
    let sentence =
        "Hello,This is,a,test,How,are you,doing ,today,the quick,brown fox,jumps,over,the lazy,dog";
    for (file, offset, keys) in [
        ("bloom_filter.xxhash.bin", 16, "hello,parquet,bloom,filter"),
        ("data_index_bloom_encoding_stats.parquet", 208, sentence),
    ] {
        // Keys may repeat, and 128 of them at 64 bits make the 1,024 bytes.
        let keys = keys.split(',').cycle().take(128);
        let hashes =
            Vec::from_iter(keys.map(|key| KeyHash(xxhash_rust::xxh64::xxh64(key.as_bytes(), 0))));
        let expected = std::fs::read(data.join(file)).unwrap();
        assert_eq!(
            build(FilterKind::SplitBlock, 64.0, &hashes).body(),
            &expected[offset..][..1024]
        );
    }
}

#[test]
fn corrupt_byte_is_rejected_and_with_a_valid_checksum_causes_no_panic() {
    let keys = hash_numbers(0..500);
    for &kind in FilterKind::ALL {
        let valid = build(kind, 6.0, &keys).as_bytes().to_vec();
        let end = valid.len() - 4;
        for (at, flip) in (end - 40..end).flat_map(|at| (1..=255).map(move |flip| (at, flip))) {
            let mut bytes = valid.clone();
            bytes[at] ^= flip;
            assert!(Filter::from_bytes(&bytes).is_none());
            let checksum = crc32fast::hash(&bytes[..end]);
            bytes[end..].copy_from_slice(&checksum.to_le_bytes());
            if let Some(filter) = Filter::from_bytes(&bytes) {
                keys.iter()
                    .take(50)
                    .chain(&[KeyHash(0), KeyHash(!0)])
                    .for_each(|&hash| _ = filter.check(hash));
                assert!((0.0..=1.0).contains(&filter.predicted_rate()), "{filter:?}");
            }
        }
    }
}

fn check_huge(kinds: &[FilterKind]) {
    let keys = hash_numbers(0..70_000_000);
    for &kind in kinds {
        let filter = Filter::build(kind, 64.0, &keys).unwrap();
        assert!(filter.kind() == kind && filter.body().len() as u64 * 8 > 1 << 32);
        assert!(keys.iter().step_by(37).all(|&hash| filter.check(hash) == Verdict::Maybe));
        assert!(
            measure_rate(&filter, 0, 2_000_000) < 2.0 * filter.predicted_rate() + 2e-6,
            "{kind}"
        );
    }
}

#[test]
#[ignore = "needs 1 GiB of memory"]
fn filter_of_more_than_four_billion_bits_uses_them_all() {
    check_huge(&[FilterKind::default()]);
}

#[test]
#[ignore = "needs 4 GiB of memory, and a minute"]
fn every_kind_supports_more_than_four_billion_bits() {
    check_huge(FilterKind::ALL);
}
