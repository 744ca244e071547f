//! How large a filter is to be.

use std::f64::consts::LN_2;

use crate::error::{Result, check_range};
use crate::filter::{FilterKind, MAX_BITS_PER_KEY, classic_bits_per_key, classic_log_rate};

const RATES: std::ops::RangeInclusive<f64> = 1e-9..=0.5;
const MAX_KEYS: usize = u32::MAX as usize;

/// What is asked of a filter when it holds all its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// The lowest rate within so many bits, from 1 to 64. A structure that cannot be so small is as
    /// small as it can be.
    BitsPerKey(f64),
    /// The fewest bits for this false-positive rate, from 1e-9 to 0.5.
    Rate(f64),
}

impl Size {
    /// Refuses a size that is out of range, and more than 2^32 - 1 `keys`.
    pub fn check(self, keys: usize) -> Result<()> {
        check_range("keys", keys, 0..=MAX_KEYS)?;
        match self {
            Self::BitsPerKey(bits) => check_range("bits_per_key", bits, 1.0..=MAX_BITS_PER_KEY),
            Self::Rate(rate) => check_range("rate", rate, RATES),
        }
    }

    /// The rate to aim at, for a structure whose bits per key at each rate are `cost`.
    pub(super) fn rate(self, keys: usize, cost: impl Fn(f64) -> f64) -> Result<f64> {
        self.check(keys)?;
        let budget = match self {
            Self::BitsPerKey(bits) => bits,
            Self::Rate(rate) => return Ok(rate),
        };
        let (mut low, mut high) = RATES.into_inner();
        while high / low > 1.00001 {
            let middle = (low * high).sqrt();
            *(if cost(middle) <= budget { &mut high } else { &mut low }) = middle;
        }
        Ok(high)
    }

    /// The cells and hashes of a Bloom filter whose cells have `width` bits.
    pub(super) fn bloom(self, keys: usize, width: u32) -> Result<(usize, usize)> {
        let rate = self.rate(keys, |rate| f64::from(width) * bloom_bits(rate))?;
        Ok(((keys.max(1) as f64 * bloom_bits(rate)).ceil() as usize, bloom_hashes(rate) as usize))
    }

    /// The bits per key of a table's kind of filter. A rate that it cannot reach gets the most.
    pub(super) fn bits_per_key(self, kind: FilterKind, keys: usize) -> Result<f64> {
        self.check(keys)?;
        let keys = keys.max(1) as u32;
        // A set that is too small for its kind gets a `Bloom` filter.
        let kind = kind.predicted_rate(keys, MAX_BITS_PER_KEY).map_or(FilterKind::Bloom, |_| kind);
        Ok(match self {
            Self::BitsPerKey(bits) => bits,
            Self::Rate(rate) => kind.bits_per_key_for(keys, rate).unwrap_or(MAX_BITS_PER_KEY),
        })
    }
}

fn bloom_hashes(rate: f64) -> u32 {
    (-rate.log2()).round().max(1.0) as u32
}

/// The bits per key of a classic Bloom filter with the best whole number of hashes.
pub fn bloom_bits(rate: f64) -> f64 {
    classic_bits_per_key(rate, bloom_hashes(rate))
}

/// About its rate at so many bits per key.
pub fn bloom_rate(bits: f64) -> f64 {
    classic_log_rate(bits, (bits * LN_2).round().max(1.0) as u32).exp()
}

/// The bits of a fingerprint that is compared with so many `others`.
pub fn fingerprint_bits(others: f64, rate: f64) -> u32 {
    ((others / rate).log2().ceil() as u32).max(1)
}
