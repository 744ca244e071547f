//! Fingerprints of the keys that missed recently, which the literature calls a ghost cache.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::filter::KeyHash;

/// With one miss in a bucket, two hot keys that are read in turn would never be admitted.
const MISSES_PER_BUCKET: u32 = u64::BITS / u16::BITS;

/// Four 16-bit fingerprints. A new one replaces the oldest. A concurrent update may be lost, which
/// only delays an admission.
#[derive(Default)]
pub struct MissBucket(AtomicU64);

fn compute_fingerprint(hash: KeyHash) -> u16 {
    (hash.0 as u16).max(1)
}

impl MissBucket {
    /// Removes `hash`, and returns whether it was there.
    pub fn remove_miss(&self, hash: KeyHash) -> bool {
        let misses = self.0.load(Relaxed);
        let mut shifts = (0..MISSES_PER_BUCKET).map(|index| index * u16::BITS);
        let shift = shifts.find(|shift| (misses >> shift) as u16 == compute_fingerprint(hash));
        shift.map(|shift| self.0.store(misses & !(u64::from(u16::MAX) << shift), Relaxed)).is_some()
    }

    /// Returns whether `hash` also missed recently, and then forgets it, as a block's slot does at an
    /// admission. Otherwise it records the miss.
    pub fn record_miss(&self, hash: KeyHash) -> bool {
        let is_repeated = self.remove_miss(hash);
        if !is_repeated {
            let misses = self.0.load(Relaxed) << u16::BITS | u64::from(compute_fingerprint(hash));
            self.0.store(misses, Relaxed);
        }
        is_repeated
    }
}

/// Remembers about as many misses as the cache has capacity for blocks.
pub struct RecentMisses(Box<[MissBucket]>);

impl RecentMisses {
    const CAPACITY_BYTES_PER_MISS: usize = 4 << 10;
    const MAX_MISS_COUNT: usize = 1 << 20;

    pub fn new(capacity_bytes: usize, min_miss_count: usize) -> Self {
        let count = (capacity_bytes / Self::CAPACITY_BYTES_PER_MISS)
            .clamp(min_miss_count, Self::MAX_MISS_COUNT);
        Self((0..count.div_ceil(MISSES_PER_BUCKET as usize)).map(|_| Default::default()).collect())
    }

    pub fn get_miss_count(&self) -> usize {
        self.0.len() * MISSES_PER_BUCKET as usize
    }

    pub fn get_bucket(&self, hash: KeyHash) -> &MissBucket {
        &self.0[hash.place(self.0.len())]
    }
}
