//! Every structure, built on the same keys and asked the same absent ones.

use std::time::{Duration, Instant};

use super::hashes::rehash;
use super::size::{bloom_bits, bloom_rate};
use super::{
    CountingBloom, Cuckoo, DLeftCounting, Insert, Learned, Membership, PartitionedBloom,
    PerfectHash, Quotient, ScalableBloom, Size, StableBloom, TwoLevel,
};
use crate::error::{Error, Result, check_range};
use crate::filter::{Filter, FilterKind, KeyHash};

/// One absent key in so many is a sample for the learned filter. No rate is measured on those.
const SAMPLE_SHARE: usize = 5;

/// How one structure did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The structure.
    pub name: &'static str,
    /// What it can do beyond a check.
    pub abilities: &'static str,
    /// What it really took.
    pub bits_per_key: f64,
    /// The absent keys that it was asked.
    pub probes: u64,
    /// Those that passed.
    pub false_positives: u64,
    /// The keys of the set that did not.
    pub false_negatives: u64,
    /// By its formula.
    pub predicted_rate: f64,
    /// For all the keys, hashing included.
    pub build_time: Duration,
    /// For all the probes, hashing included.
    pub query_time: Duration,
    /// What is particular to it.
    pub remark: Option<String>,
}

impl Comparison {
    /// The share of the probes that passed.
    pub fn measured_rate(&self) -> f64 {
        self.false_positives as f64 / self.probes as f64
    }

    /// Its size as a multiple of the least that its predicted rate allows, if it keeps every key.
    pub fn over_floor(&self) -> Option<f64> {
        let ratio = self.bits_per_key / -self.predicted_rate.log2();
        Some(ratio).filter(|ratio| self.false_negatives == 0 && ratio.is_normal())
    }
}

struct Trials<'a> {
    keys: Vec<&'a [u8]>,
    probes: Vec<&'a [u8]>,
    rows: Vec<Comparison>,
}

impl Trials<'_> {
    fn measure<T>(
        &mut self,
        (name, abilities): (&'static str, &'static str),
        build: impl FnOnce(&[&[u8]]) -> Result<T>,
        passes: impl Fn(&T, &[u8]) -> bool,
        facts: impl Fn(&T) -> (usize, f64),
    ) -> Result<T> {
        let start = Instant::now();
        let filter = build(&self.keys)?;
        let build_time = start.elapsed();
        let passing =
            |keys: &[&[u8]]| keys.iter().filter(|key| passes(&filter, key)).count() as u64;
        let false_negatives = self.keys.len() as u64 - passing(&self.keys);
        let start = Instant::now();
        let (false_positives, query_time) = (passing(&self.probes), start.elapsed());
        let ((bytes, predicted_rate), probes) = (facts(&filter), self.probes.len() as u64);
        let bits_per_key = 8.0 * bytes as f64 / self.keys.len() as f64;
        self.rows.push(Comparison {
            name,
            abilities,
            bits_per_key,
            probes,
            false_positives,
            false_negatives,
            predicted_rate,
            build_time,
            query_time,
            remark: None,
        });
        Ok(filter)
    }

    fn built<T: Membership>(
        &mut self,
        names: (&'static str, &'static str),
        build: impl FnOnce(&[&[u8]]) -> Result<T>,
    ) -> Result<T> {
        self.measure(names, build, T::may_contain, |filter| {
            (filter.bytes(), filter.predicted_rate())
        })
    }

    /// `new` makes an empty one for so many keys. By rare chance a small one is full before it has
    /// them all, and is then made larger.
    fn filled<T: Insert>(
        &mut self,
        names: (&'static str, &'static str),
        new: impl Fn(usize) -> Result<T>,
    ) -> Result<T> {
        let mut room = self.keys.len();
        loop {
            let mut filter = new(room)?;
            let fill = |keys: &[&[u8]]| {
                keys.iter().try_for_each(|key| filter.insert(key)).map(|()| filter)
            };
            match self.built(names, fill) {
                Err(Error::FilterFull) if room < 2 * self.keys.len() => room += room / 8 + 4,
                filled => return filled,
            }
        }
    }

    fn remark(&mut self, remark: String) {
        self.rows.last_mut().expect("one has been measured").remark = Some(remark);
    }
}

/// Builds each structure on the distinct `keys`, and asks it the distinct `absent` ones, of which
/// there must be five or more.
pub fn compare(
    keys: &[impl AsRef<[u8]>],
    absent: &[impl AsRef<[u8]>],
    size: Size,
) -> Result<Vec<Comparison>> {
    let count = keys.len();
    check_range("the number of keys", count, 1..=u32::MAX as usize)?;
    check_range("the number of absent keys", absent.len(), SAMPLE_SHARE..=u32::MAX as usize)?;
    let (mut samples, mut probes) = (Vec::new(), Vec::new());
    for (number, key) in absent.iter().map(AsRef::as_ref).enumerate() {
        // One of each five, but not by a pattern that a sorted file might share.
        let is_sample =
            number % SAMPLE_SHARE == rehash((number / SAMPLE_SHARE) as u64, 0).place(SAMPLE_SHARE);
        (if is_sample { &mut samples } else { &mut probes }).push(key);
    }
    let mut trials =
        Trials { keys: keys.iter().map(AsRef::as_ref).collect(), probes, rows: Vec::new() };

    for &kind in FilterKind::ALL {
        let (abilities, bits) = (
            if kind.is_bloom() { "tables, insert, merge, fold" } else { "tables" },
            size.bits_per_key(kind, count)?,
        );
        let build = |keys: &[&[u8]]| {
            Filter::build(kind, bits, &Vec::from_iter(keys.iter().map(|key| KeyHash::of(key))))
        };
        if trials.built((kind.name(), abilities), build)?.kind() != kind {
            trials.remark("is a `bloom` filter, as the set is too small".into());
        }
    }
    trials.filled(("partitioned", "insert"), |keys| PartitionedBloom::new(keys, size))?;
    trials.filled(("counting", "insert, remove"), |keys| CountingBloom::new(keys, size))?;
    trials.filled(("d-left", "insert, remove"), |keys| DLeftCounting::new(keys, size))?;
    trials.filled(("cuckoo", "insert, remove"), |keys| Cuckoo::new(keys, size))?;
    trials.filled(("quotient", "insert, remove, merge, grow"), |keys| Quotient::new(keys, size))?;
    let rate = size.rate(count, |rate| ScalableBloom::cost(count, rate))?;
    trials.filled(("scalable", "insert, grow"), |_| ScalableBloom::new(rate))?;

    // It gets the memory and the rate of a classic filter, and pays by forgetting.
    let bits = size.bits_per_key(FilterKind::Classic, count)?;
    let rate = size.rate(count, bloom_bits)?.max(bloom_rate(bits).min(0.5));
    let mut stable = StableBloom::new(((bits * count as f64) as usize / 8).max(64), rate)?;
    let fill = |keys: &[&[u8]]| {
        keys.iter().for_each(|key| stable.insert(key));
        Ok(stable)
    };
    trials.measure(("stable", "insert for ever"), fill, StableBloom::seems_recent, |filter| {
        (filter.bytes(), filter.settled_rate())
    })?;
    let forgotten = trials.rows.last().map_or(0, |row| row.false_negatives);
    trials.remark(format!(
        "has forgotten {:.1}% of the keys",
        100.0 * forgotten as f64 / count as f64
    ));

    let pair = trials.built(("two-level", ""), |keys| TwoLevel::build(keys, size))?;
    let spared = trials.probes.iter().filter(|key| pair.spares_second(key)).count();
    trials.remark(format!(
        "spares its second filter {:.1}% of the absent keys",
        100.0 * spared as f64 / trials.probes.len() as f64
    ));
    trials.built(("perfect-hash", ""), |keys| PerfectHash::build(keys, size))?;
    let learned = trials.built(("learned", ""), |keys| Learned::build(keys, &samples, size))?;
    trials.remark(format!(
        "counts its model's {} bytes. Its rate holds only for absent keys like these",
        learned.model_bytes()
    ));
    Ok(trials.rows)
}
