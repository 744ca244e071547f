//! The allocations and `predicted_waste` against counted false positives, for each order of loading.

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Allocation, Background, Batch, Compaction, Db, FilterKind, Options};

use crate::fixtures::STORE_PATH;

#[derive(Clone, Copy, Debug)]
enum LoadOrder {
    Sorted,
    /// Sorted, but with two spellings interleaved, as in a word list that ignores case.
    Dictionary,
    Shuffled,
    /// Ascending timestamps, of which most are a little late and a few are very late.
    TimeOrdered,
}

impl LoadOrder {
    const ALL: [Self; 4] = [Self::Sorted, Self::Dictionary, Self::Shuffled, Self::TimeOrdered];

    fn format_key(self, number: u32) -> String {
        let prefix = if matches!(self, Self::Dictionary) && number.is_multiple_of(5) {
            "Key"
        } else {
            "key"
        };
        format!("{prefix}{number:07}")
    }

    fn list_numbers(self, key_count: u32) -> Vec<u32> {
        let (mut numbers, mut random) = (Vec::from_iter(0..key_count), Rng::with_seed(1));
        match self {
            Self::Sorted | Self::Dictionary => {}
            Self::Shuffled => random.shuffle(&mut numbers),
            Self::TimeOrdered => numbers.sort_by_cached_key(|number| {
                let max_delay = key_count / if random.u32(..1000) == 0 { 5 } else { 50 };
                number + random.u32(..max_delay)
            }),
        }
        numbers
    }
}

struct Scenario {
    order: LoadOrder,
    key_count: u32,
    get_count: u32,
    options: Options,
}

impl Scenario {
    fn load_store(&self, allocation: Allocation) -> Options {
        let options = self.options.clone().file_system(MemoryFs::new());
        let db = options.clone().allocation(allocation).open(STORE_PATH).unwrap();
        for numbers in self.order.list_numbers(self.key_count).chunks(20) {
            let mut batch = Batch::new();
            numbers.iter().for_each(|&number| batch.insert(self.order.format_key(number), ""));
            db.write(batch).unwrap();
        }
        db.flush().and_then(|()| db.settle()).and_then(|()| db.close()).unwrap();
        options
    }

    /// Looks up absent keys that are distributed like the stored ones, and checks the prediction.
    /// Returns the false positives.
    fn count_false_positives(&self, db: &Db, seed: u64, label: &str) -> f64 {
        let mut random = Rng::with_seed(seed);
        db.reset_metrics();
        for _ in 0..self.get_count {
            let stored_key = self.order.format_key(random.u32(..self.key_count));
            assert!(!db.contains_key(format!("{stored_key}+{}", random.u32(..))).unwrap());
        }
        let metrics = db.metrics();
        let (counted, gets) = (metrics.false_positives as f64, f64::from(self.get_count));
        let (ratio, bits) =
            (metrics.predicted_waste * gets / counted, metrics.bits_per_key().unwrap());
        println!(
            "  {label:20} {:.5} per get, predicted/counted {ratio:.3}, {bits:.2} bits",
            counted / gets
        );
        assert!((0.85..1.15).contains(&ratio), "{label}: predicted/counted is {ratio}");
        counted
    }

    /// Checks the filters of the store against `Uniform` filters of the same memory.
    fn compare_with_uniform(&self, options: &Options, db: Db, label: &str) {
        let (false_positives, metrics) = (self.count_false_positives(&db, 2, label), db.metrics());
        db.close().unwrap();
        let open_uniform = |bits| {
            let db = options
                .clone()
                .allocation(Allocation::Uniform)
                .bits_per_key(bits)
                .open(STORE_PATH)
                .unwrap();
            db.refilter().map(|()| db).unwrap()
        };
        // `Uniform` stores its trailers and rounding on top of `bits_per_key`.
        let bits = metrics.bits_per_key().unwrap();
        let overhead_bits = open_uniform(bits).metrics().bits_per_key().unwrap() - bits;
        let uniform =
            self.count_false_positives(&open_uniform(bits - overhead_bits), 2, "  uniform");
        let sampling_error = 3.0 * (false_positives + uniform).sqrt();
        assert!(
            false_positives <= uniform + sampling_error,
            "{label}: {false_positives} against {uniform}"
        );
    }

    fn check_allocations(&self, bits_per_key: f64, is_exhaustive: bool) {
        let options = self.load_store(Allocation::Monkey);
        self.compare_with_uniform(&options, options.open(STORE_PATH).unwrap(), "monkey, as loaded");
        let open = |allocation| {
            options
                .clone()
                .allocation(allocation)
                .bits_per_key(bits_per_key)
                .open(STORE_PATH)
                .unwrap()
        };
        // The gets above have trained it.
        let db = open(Allocation::Adaptive);
        db.refilter().unwrap();
        self.compare_with_uniform(&options, db, "adaptive, refiltered");
        if is_exhaustive {
            let db = open(Allocation::Monkey);
            db.refilter().unwrap();
            self.compare_with_uniform(&options, db, "monkey, refiltered");
        }
    }
}

fn check_all_loads(
    filter: FilterKind,
    bits_per_key: f64,
    key_count: u32,
    get_count: u32,
    is_exhaustive: bool,
) {
    for (compaction, size_ratio) in [(Compaction::Leveled, 10), (Compaction::Tiered, 8)] {
        for order in LoadOrder::ALL {
            println!("{filter}, {compaction:?}, {order:?}");
            let options = Options::new()
                .background(Background::Inline)
                .compaction(compaction)
                .size_ratio(size_ratio);
            // About 45 flushes.
            let options = options
                .memtable_bytes(u64::from(key_count))
                .filter(filter)
                .bits_per_key(bits_per_key);
            Scenario { order, key_count, get_count, options }
                .check_allocations(bits_per_key, is_exhaustive);
        }
    }
}

#[test]
fn allocations_waste_no_more_than_uniform_and_as_predicted() {
    check_all_loads(FilterKind::Classic, 4.0, 20_000, 10_000, false);
}

#[test]
#[ignore = "makes a hundred million gets, so run it with --release"]
fn allocations_waste_no_more_than_uniform_and_as_predicted_at_ten_bits() {
    for filter in [FilterKind::Bloom, FilterKind::Ribbon] {
        check_all_loads(filter, 10.0, 300_000, 1_000_000, true);
    }
}
