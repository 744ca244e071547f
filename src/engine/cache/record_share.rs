//! Divides a full cache between records and blocks, by what more memory would do for each.
//!
//! Two ghost caches, each as large as the real one, see the same misses. One remembers blocks, and the
//! other records. A hit in either moves the target toward its kind, as in ARC. Scattered hot keys
//! favour records. Scans, hot key ranges and uniform gets favour blocks, which have less overhead.
//!
//! The ghost cache of blocks is the time in each block's slot. That of records holds a sample of the
//! keys, so that it takes a two-thousandth of the capacity.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::recent_misses::{MissBucket, RecentMisses};
use crate::filter::KeyHash;

/// How far one ghost hit moves the target, in a cache of 1 MiB or more.
const MAX_STEP_BYTES: usize = 4 << 10;
/// How far below zero the target may go, so that noise in the sample does not admit records.
const MAX_DEFICIT_BYTES: usize = 2 << 20;
const MIN_SAMPLED_MISS_COUNT: usize = 1024;

#[derive(Default)]
#[repr(align(64))]
pub struct RecordShare {
    target_bytes: AtomicIsize,
    sampled_misses: OnceLock<RecentMisses>,
}

fn get_step_bytes(limit_bytes: usize) -> usize {
    MAX_STEP_BYTES.min(limit_bytes / 256)
}

impl RecordShare {
    /// The memory that records should have. With 0, only false positives are admitted.
    pub fn get_target_bytes(&self, limit_bytes: usize) -> usize {
        usize::try_from(self.target_bytes.load(Relaxed)).unwrap_or(0).min(limit_bytes)
    }

    /// The memory that records may keep: the target, or at least a little for false positives.
    pub fn get_allowed_bytes(&self, limit_bytes: usize) -> usize {
        let min_bytes = (limit_bytes / 256).max(8 << 10).min(limit_bytes / 8);
        self.get_target_bytes(limit_bytes).max(min_bytes)
    }

    fn move_target(&self, distance_bytes: isize, limit_bytes: usize) {
        let (min, max) = (-(MAX_DEFICIT_BYTES.min(limit_bytes / 4) as isize), limit_bytes as isize);
        // A concurrent update may be lost, which only slows the adaptation.
        let target = self.target_bytes.load(Relaxed).saturating_add(distance_bytes);
        self.target_bytes.store(target.clamp(min, max), Relaxed);
    }

    /// A block or a blob has missed twice within one capacity of misses. The kind that holds most of the
    /// cache wins a tie: what it would lose is hotter than the misses, which are all that the ghosts see.
    pub fn add_block_ghost_hit(&self, limit_bytes: usize) {
        let is_mostly_records = self.get_target_bytes(limit_bytes) > limit_bytes / 2;
        let eighths = if is_mostly_records { 6 } else { 9 };
        self.move_target(-((get_step_bytes(limit_bytes) * eighths / 8) as isize), limit_bytes);
    }

    pub fn add_record_miss(&self, hash: KeyHash, record_bytes: usize, limit_bytes: usize) {
        self.update_sample(hash, record_bytes, limit_bytes, MissBucket::record_miss);
    }

    /// A record's first hit would have been a ghost hit, had the record not been admitted.
    pub fn add_first_hit(&self, hash: KeyHash, record_bytes: usize, limit_bytes: usize) {
        self.update_sample(hash, record_bytes, limit_bytes, MissBucket::remove_miss);
    }

    /// A record is sampled in proportion to its size, so that each sampled miss stands for equal bytes.
    fn update_sample(
        &self,
        hash: KeyHash,
        record_bytes: usize,
        limit_bytes: usize,
        is_ghost_hit: fn(&MissBucket, KeyHash) -> bool,
    ) {
        let misses = self
            .sampled_misses
            .get_or_init(|| RecentMisses::new(limit_bytes, MIN_SAMPLED_MISS_COUNT));
        let bytes_per_miss = (limit_bytes / misses.get_miss_count()).max(record_bytes);
        let is_sampled = hash.mix_salt(0).place(bytes_per_miss) < record_bytes;
        if is_sampled && is_ghost_hit(misses.get_bucket(hash), hash) {
            let distance_bytes =
                get_step_bytes(limit_bytes).saturating_mul(bytes_per_miss) / record_bytes;
            self.move_target(distance_bytes as isize, limit_bytes);
        }
    }
}
