//! A bit cannot be cleared, since other keys may need it. A counter can be lowered. So this is a
//! Bloom filter with a 4-bit counter for each bit, at four times the space.
//!
//! A counter that reaches 15 has lost count, and stays there. Lowering it could lose a key.

use super::cells::Cells;
use super::{Insert, Membership, Remove, Size};
use crate::error::Result;
use crate::filter::{KeyHash, classic_log_rate, classic_places};

const COUNTER_BITS: u32 = 4;

/// A Bloom filter of counters, which can remove keys.
#[derive(Clone)]
pub struct CountingBloom {
    counters: Cells,
    hashes: usize,
    keys: u64,
}

impl CountingBloom {
    /// An empty filter for so many `keys`.
    pub fn new(keys: usize, size: Size) -> Result<Self> {
        let (counters, hashes) = size.bloom(keys, COUNTER_BITS)?;
        Ok(Self { counters: Cells::new(counters, COUNTER_BITS)?, hashes, keys: 0 })
    }

    fn places(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
        classic_places(KeyHash::of(key), self.counters.len()).take(self.hashes)
    }

    fn add(&mut self, key: &[u8], step: i64) {
        for place in self.places(key) {
            let count = self.counters.get(place);
            if count < self.counters.max() {
                self.counters.set(place, count.saturating_add_signed(step));
            }
        }
        self.keys = self.keys.saturating_add_signed(step);
    }
}

impl Membership for CountingBloom {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.places(key).all(|place| self.counters.get(place) > 0)
    }

    fn bytes(&self) -> usize {
        self.counters.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        classic_log_rate(self.counters.len() as f64 / self.keys as f64, self.hashes as u32).exp()
    }
}

impl Insert for CountingBloom {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        self.add(key, 1);
        Ok(())
    }
}

impl Remove for CountingBloom {
    fn remove(&mut self, key: &[u8]) -> bool {
        self.may_contain(key).then(|| self.add(key, -1)).is_some()
    }
}
