//! The textbook Bloom filter: an array of bits, of which each key sets a few.
//!
//! An absent key is ruled out if any of its bits is zero. The rate is lowest when half of the bits
//! are set, which takes `ln 2` hashes for each bit per key.

use std::f64::consts::LN_2;
use std::ops::RangeInclusive;

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::hash::KeyHash;
use super::kinds::{Dimensions, Kind};
use super::rate;
use super::spec::MAX_HASHES;
use crate::memory::prefetch_at;

/// Each hash of a key is the one before it times this odd number.
const STEP: u64 = 0xD134_2543_DE82_EF95;
/// A branch on one bit is unpredictable. So this many bits are tested together first, which rules
/// out most absent keys.
const FIRST_PROBES: usize = 4;

pub struct Classic {
    bits: usize,
    probes: usize,
    cpu: Cpu,
}

/// The bit indexes of a key in a classic Bloom filter of size `bits`. A filter with `k` hashes uses
/// the first `k`.
#[doc(alias = "classic_bit_indexes")]
#[inline(always)]
pub fn classic_places(mut hash: KeyHash, bits: usize) -> impl Iterator<Item = usize> {
    std::iter::repeat_with(move || {
        let index = hash.place(bits);
        hash.0 = hash.0.wrapping_mul(STEP);
        index
    })
}

/// The natural logarithm of the textbook rate, `(1 - e^(-k/b))^k`, which can itself be too small
/// for a float.
pub fn classic_log_rate(bits_per_key: f64, hashes: u32) -> f64 {
    (-(-f64::from(hashes) / bits_per_key).exp_m1()).ln() * f64::from(hashes)
}

/// The bits per key at which the textbook false-positive rate is `rate`.
pub fn classic_bits_per_key(rate: f64, hashes: u32) -> f64 {
    -f64::from(hashes) / (-rate.powf(f64::from(hashes).recip())).ln_1p()
}

impl Classic {
    #[inline]
    pub fn iter_bit_indexes(&self, hash: KeyHash) -> impl Iterator<Item = usize> {
        classic_places(hash, self.bits).take(self.probes)
    }

    /// The 32-bit word and the bit within it for each probe of a key.
    #[inline(always)]
    fn iter_bit_masks(&self, hash: KeyHash, probes: usize) -> impl Iterator<Item = (usize, u32)> {
        classic_places(hash, self.bits).take(probes).map(|index| (index / 32, 1 << (index % 32)))
    }

    #[inline(always)]
    fn insert_all(&self, body: &mut [u8], hashes: &[KeyHash]) {
        let words = body.as_chunks_mut().0;
        for &hash in hashes {
            for (word, bit) in self.iter_bit_masks(hash, self.probes) {
                words[word] = (u32::from_le_bytes(words[word]) | bit).to_le_bytes();
            }
        }
    }
}

impl Kind for Classic {
    const UNIT_BYTES: usize = 1;
    const BITS_PER_HALVING: f64 = 1.0 / LN_2;
    const HAS_HASHES: bool = true;

    fn parameters(bits: f64) -> RangeInclusive<u8> {
        let best = ((bits * LN_2).round() as u8).clamp(1, MAX_HASHES);
        best..=best
    }

    fn new(Dimensions { body_bytes, parameter, .. }: Dimensions, cpu: Cpu) -> Option<Self> {
        let classic = Self { bits: body_bytes.checked_mul(8)?, probes: parameter.into(), cpu };
        (1..=MAX_HASHES).contains(&parameter).then_some(classic)
    }

    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        self.cpu.run(Self::insert_all, self, body, hashes);
        true
    }

    #[inline(never)]
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
        let are_all_bits_set = |probes| {
            self.iter_bit_masks(hash, probes).fold(0, |missing, (word, bit)| {
                missing | bit & !u32::from_le_bytes(body.as_chunks().0[word])
            }) == 0
        };
        (self.probes < FIRST_PROBES || are_all_bits_set(FIRST_PROBES))
            && are_all_bits_set(self.probes)
    }

    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
        Evidence::from_bits(body, self.iter_bit_indexes(hash))
    }

    #[inline]
    fn prefetch(&self, body: &[u8], hash: KeyHash) {
        self.iter_bit_masks(hash, FIRST_PROBES).for_each(|(word, _)| prefetch_at(body, 4 * word));
    }

    fn predicted_rate(&self, entries: f64) -> f64 {
        rate::compute_array_rate(self.bits as f64, entries, self.probes as f64)
    }
}
