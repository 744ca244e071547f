//! When a Bloom filter is full, start another of twice the size, and ask them all. Each gets a fixed
//! share less of the rate than the one before, so the rates add up to a bound however many there are.

use super::size::bloom_bits;
use super::{Insert, Membership, Size};
use crate::error::Result;
use crate::filter::{BloomFilter, FilterKind};

const TIGHTENING: f64 = 0.85;
/// The rate of a smaller filter is too much a matter of chance.
const FIRST_KEYS: u64 = 1024;

/// A row of Bloom filters that keeps to a rate with no count known in advance.
#[derive(Debug)]
pub struct ScalableBloom {
    stages: Vec<BloomFilter>,
    rate: f64,
    /// The keys that the last stage can still take.
    room: u64,
}

/// The keys and the rate of each stage.
fn plan(stage: usize, rate: f64) -> (u64, f64) {
    (FIRST_KEYS << stage, rate * (1.0 - TIGHTENING) * TIGHTENING.powi(stage as i32))
}

impl ScalableBloom {
    /// An empty filter whose false-positive rate stays under `rate`.
    pub fn new(rate: f64) -> Result<Self> {
        Size::Rate(rate).check(0).map(|()| Self { stages: Vec::new(), rate, room: 0 })
    }

    /// The bits per key that it takes for so many keys.
    pub(super) fn cost(keys: usize, rate: f64) -> f64 {
        let stages = (0..).take_while(|&stage| (FIRST_KEYS << stage) - FIRST_KEYS < keys as u64);
        let bits = stages
            .map(|stage| plan(stage, rate))
            .map(|(keys, rate)| keys as f64 * bloom_bits(rate));
        bits.sum::<f64>() / keys as f64
    }
}

impl Membership for ScalableBloom {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.stages.iter().rev().any(|stage| stage.may_contain(key))
    }

    fn bytes(&self) -> usize {
        self.stages.iter().map(Membership::bytes).sum()
    }

    fn predicted_rate(&self) -> f64 {
        1.0 - self.stages.iter().map(|stage| 1.0 - stage.predicted_rate()).product::<f64>()
    }
}

impl Insert for ScalableBloom {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        // A key that comes again takes no room.
        if self.may_contain(key) {
            return Ok(());
        }
        if self.room == 0 {
            let (keys, rate) = plan(self.stages.len(), self.rate);
            self.stages.push(BloomFilter::with_rate(FilterKind::Classic, keys, rate)?);
            self.room = keys;
        }
        self.room -= 1;
        BloomFilter::insert(self.stages.last().expect("one has room"), key);
        Ok(())
    }
}
