//! Two bits per key already rule out three absent keys in five. So a small filter, in a fast or near
//! memory, can spare most checks of a large one. The two hash differently, so their rates multiply,
//! and the pair is about as good as one filter of all their bits.

use super::hashes::rehash;
use super::size::bloom_rate;
use super::{Membership, Size};
use crate::error::Result;
use crate::filter::FilterKind::Classic;
use crate::filter::{Filter, KeyHash, Verdict};

const FIRST_BITS_PER_KEY: f64 = 2.0;

/// A small Bloom filter in front of a large one.
#[derive(Debug)]
pub struct TwoLevel {
    first: Filter,
    second: Filter,
}

impl TwoLevel {
    /// The filter of these distinct `keys`.
    pub fn build(keys: &[impl AsRef<[u8]>], size: Size) -> Result<Self> {
        let all_bits = size.bits_per_key(Classic, keys.len())?;
        let first_bits = FIRST_BITS_PER_KEY.min(all_bits / 2.0);
        let second_bits = match size {
            Size::BitsPerKey(_) => all_bits - first_bits,
            Size::Rate(rate) => Classic
                .bits_per_key_for(keys.len().max(1) as u32, rate / bloom_rate(first_bits))
                .unwrap_or(all_bits),
        };
        let mut hashes = Vec::from_iter(keys.iter().map(|key| KeyHash::of(key.as_ref())));
        let first = Filter::build(Classic, first_bits, &hashes)?;
        hashes.iter_mut().for_each(|hash| *hash = rehash(hash.0, 0));
        Ok(Self { first, second: Filter::build(Classic, second_bits, &hashes)? })
    }

    /// Whether the first filter rules `key` out, so that the second is not asked.
    pub fn spares_second(&self, key: &[u8]) -> bool {
        !self.first.may_contain(key)
    }
}

impl Membership for TwoLevel {
    fn may_contain(&self, key: &[u8]) -> bool {
        let hash = KeyHash::of(key);
        self.first.check(hash) == Verdict::Maybe
            && self.second.check(rehash(hash.0, 0)) == Verdict::Maybe
    }

    fn bytes(&self) -> usize {
        self.first.bytes() + self.second.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        self.first.predicted_rate() * self.second.predicted_rate()
    }
}
