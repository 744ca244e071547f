//! A Bloom filter that takes keys one at a time.

use std::ops::Range;
use std::thread;

use skipstone::Error;
use skipstone::filter::{BloomFilter, Filter, FilterKind};

use crate::fixtures::format_key;

const KINDS: [FilterKind; 3] = [FilterKind::Bloom, FilterKind::Classic, FilterKind::SplitBlock];

fn fill_filter(filter: skipstone::Result<BloomFilter>, keys: Range<u32>) -> BloomFilter {
    let filter = filter.unwrap();
    keys.for_each(|number| filter.insert(format_key(number)));
    filter
}

#[test]
fn bloom_filter_matches_a_table_filter_and_parses_its_bytes() {
    for kind in KINDS {
        let built = Filter::from_keys(kind, 8.0, (0..4096).chain(0..9).map(format_key)).unwrap();
        let live = fill_filter(BloomFilter::with_bits_per_key(kind, 4096, 8.0), 0..4096);
        assert!(Filter::from_bytes(&live.to_bytes()).unwrap().body() == built.body());
        // This size is not a multiple of the word size.
        let odd = Filter::from_keys(kind, 9.0, (0..101).map(format_key)).unwrap();
        let loaded = BloomFilter::from_bytes(odd.as_bytes()).unwrap();
        assert!(
            (0..5000).map(format_key).all(|key| loaded.may_contain(&key) == odd.may_contain(&key))
        );
    }
    let ribbon = Filter::from_keys(FilterKind::Ribbon, 10.0, (0..1000).map(format_key)).unwrap();
    assert!(BloomFilter::from_bytes(ribbon.as_bytes()).is_none());
}

#[test]
fn bloom_filter_meets_its_rate_and_estimates_its_key_count() {
    for kind in KINDS {
        let filter = fill_filter(BloomFilter::with_rate(kind, 50_000, 0.01), 0..50_000);
        let rate =
            (50_000..350_000).filter(|&n| filter.may_contain(format_key(n))).count() as f64 / 3e5;
        assert!((0.008..0.0107).contains(&rate), "{filter:?}: {rate}");
        assert!((rate / filter.predicted_rate() - 1.0).abs() < 0.1, "{filter:?}");
        assert!((filter.estimated_keys() / 50_000.0 - 1.0).abs() < 0.02, "{filter:?}");
        let full = fill_filter(BloomFilter::with_rate(kind, 1, 0.5), 0..50_000);
        assert!(full.estimated_keys().is_infinite() && full.predicted_rate() > 0.999);
        assert!(BloomFilter::from_bytes(&full.to_bytes()).unwrap().may_contain("any"));
    }
}

#[test]
fn union_and_fold_equal_a_filter_built_from_the_same_keys() {
    for kind in KINDS {
        let of = |bits, keys| fill_filter(BloomFilter::with_bits(kind, bits, 8), keys);
        let (left, right) = (of(49_152, 0..2000), of(49_152, 1500..3000));
        assert!(left.union(&right).unwrap().to_bytes() == of(49_152, 0..3000).to_bytes());

        let (shared, both) = (of(49_152, 1500..2000), left.intersection(&right).unwrap());
        assert_eq!(both.union(&shared).unwrap().hamming_distance(&both).unwrap(), 0);
        assert!(both.estimated_keys() < 1000.0);
        let distance = left.union(&right).unwrap().hamming_distance(&both).unwrap();
        assert!(distance > 0 && distance == left.hamming_distance(&right).unwrap());

        let mut filter = of(49_152, 0..100);
        while let Ok(half) = filter.fold() {
            assert!(
                2 * half.bits() == filter.bits()
                    && (0..100).all(|n| half.may_contain(format_key(n)))
            );
            let fresh = of(half.bits(), 0..100);
            assert!(fresh.bits() != half.bits() || fresh.to_bytes() == half.to_bytes());
            filter = half;
        }
        assert!(filter.bits() <= 1536);
    }
}

#[test]
fn mismatched_filters_and_invalid_sizes_are_rejected() {
    let of = |kind, bits, hashes| BloomFilter::with_bits(kind, bits, hashes).unwrap();
    let [bloom, classic, split_block] = KINDS;
    let one = of(bloom, 4096, 5);
    for other in [of(bloom, 8192, 5), of(bloom, 4096, 6), of(classic, 4096, 5)] {
        assert!(matches!(one.union(&other), Err(Error::FilterMismatch { .. })));
        assert!(one.intersection(&other).is_err() && one.hamming_distance(&other).is_err());
    }
    for refused in [
        BloomFilter::with_rate(FilterKind::Ribbon, 1000, 0.01),
        BloomFilter::with_rate(bloom, 1000, 0.0),
        BloomFilter::with_rate(bloom, 1000, f64::NAN),
        BloomFilter::with_rate(bloom, u64::MAX, 0.01),
        BloomFilter::with_bits(classic, 100, 0),
        BloomFilter::with_bits(split_block, 100, 3),
    ] {
        assert!(matches!(refused, Err(Error::InvalidOption { .. })), "{refused:?}");
    }
}

#[test]
fn concurrent_inserts_lose_no_bit_and_only_one_reports_a_new_key() {
    let new = || BloomFilter::with_rate(FilterKind::Classic, 100_000, 1e-9);
    let (shared, keys) = (new().unwrap(), Vec::from_iter((0..100_000).map(format_key)));
    let fresh: usize = thread::scope(|threads| {
        let count = || keys.iter().filter(|key| shared.insert_if_absent(key)).count();
        [(); 4].map(|()| threads.spawn(count)).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(fresh, 100_000);
    assert!(shared.to_bytes() == fill_filter(new(), 0..100_000).to_bytes());
}
