//! A sorted set of fingerprints. The top of each, its quotient, is its slot and is not stored. Only
//! the remainder is, with two bits or so that find it again when neighbours have pushed it along.
//!
//! The whole fingerprints can be read back in order. So two filters can be merged as two runs are,
//! and a filter can double by moving one bit from each remainder to its quotient. The `qfilter`
//! crate does the work.

use super::size::fingerprint_bits;
use super::{Insert, Membership, Remove, Size};
use crate::error::{Error, Result};
use crate::filter::KeyHash;

const LOAD: f64 = 0.95;
const MIN_SLOTS: usize = 64;
const SLOT_OVERHEAD_BITS: f64 = 2.125;

/// A quotient filter, which can remove keys, merge and grow. Its slots are a power of two.
#[derive(Clone)]
pub struct Quotient(qfilter::Filter);

impl Quotient {
    /// An empty filter for so many `keys`. It grows past that, and each doubling doubles its rate.
    /// It is full when its remainders are down to one bit, so ask for a lower rate to leave room.
    pub fn new(keys: usize, size: Size) -> Result<Self> {
        size.check(keys)?;
        let slots = ((keys as f64 / LOAD).ceil() as usize).next_power_of_two().max(MIN_SLOTS);
        let load = keys.max(1) as f64 / slots as f64;
        let remainder = |rate| fingerprint_bits(load, rate);
        let rate =
            size.rate(keys, |rate| (f64::from(remainder(rate)) + SLOT_OVERHEAD_BITS) / load)?;
        let bits = (slots.ilog2() + remainder(rate)) as u8;
        qfilter::Filter::with_fingerprint_size(keys as u64, bits)
            .map(Self)
            .map_err(|_| Error::FilterFull)
    }

    /// Adds the keys of `other`, which was made with the same count and size. If it cannot grow to
    /// hold both, it is full and stays as it was.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let (ours, theirs) = (self.0.fingerprint_size(), other.0.fingerprint_size());
        if ours != theirs {
            let reason = format!("one has fingerprints of {ours} bits, and the other of {theirs}");
            return Err(Error::FilterMismatch { reason });
        }
        self.0.merge(true, &other.0).map_err(|_| Error::FilterFull)
    }
}

impl Membership for Quotient {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.0.contains_fingerprint(KeyHash::of(key).0)
    }

    fn bytes(&self) -> usize {
        self.0.memory_usage()
    }

    fn predicted_rate(&self) -> f64 {
        self.0.current_error_ratio()
    }
}

impl Insert for Quotient {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        // Keys that share a fingerprint each keep a copy, so that removing one leaves the other.
        self.0.insert_fingerprint(true, KeyHash::of(key).0).map(drop).map_err(|_| Error::FilterFull)
    }
}

impl Remove for Quotient {
    fn remove(&mut self, key: &[u8]) -> bool {
        self.0.remove_fingerprint(KeyHash::of(key).0)
    }
}
