//! Finds the keys whose merge operands pile up.
//!
//! A read applies every operand above a key's value, and no flush or compaction can combine those of
//! a custom operator, or those between snapshots. So the writer now and then stores a hot key's
//! current value again, as a put. That changes no result, and later reads stop there.

use std::collections::{BTreeMap, HashMap};

use xxhash_rust::xxh3::xxh3_64;

use crate::engine::format::{EncodedBatch, Value};

/// One in this many merges is counted, so that most pay for no hash map.
const MERGES_PER_SAMPLE: u32 = 16;
/// A key is due at this many samples, and again at each doubling.
const MIN_DUE_SAMPLE_COUNT: u32 = 4;
/// A value is rewritten only if that writes at most this many bytes for each operand.
const MAX_BYTES_PER_OPERAND: usize = 64;
/// At this many keys, all counts are reset.
const MAX_KEY_COUNT: usize = 1 << 14;

/// Estimates how many merges each key has had since its value was last rewritten.
#[derive(Default)]
pub struct HotMerges {
    /// The state of a linear congruential generator. A fixed interval could always miss a key.
    random: u32,
    /// By the hash of the key. A collision only causes an early rewrite.
    sample_counts: HashMap<u64, u32>,
}

impl HotMerges {
    /// Counts the merges of `batch`. Returns the keys that are due, each with the size up to which
    /// its value is worth rewriting.
    pub fn count_batch<'a>(&mut self, batch: EncodedBatch<'a>) -> BTreeMap<&'a [u8], usize> {
        let mut due_keys = BTreeMap::new();
        for mutation in batch.iter().filter(|mutation| matches!(mutation.value, Value::Merge(_))) {
            self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            if self.random > u32::MAX / MERGES_PER_SAMPLE {
                continue;
            }
            if self.sample_counts.len() == MAX_KEY_COUNT {
                self.sample_counts.clear();
            }
            let count = self.sample_counts.entry(xxh3_64(mutation.key)).or_default();
            *count = count.wrapping_add(1);
            if *count >= MIN_DUE_SAMPLE_COUNT && count.is_power_of_two() {
                let operand_count = (*count as usize).saturating_mul(MERGES_PER_SAMPLE as usize);
                due_keys.insert(mutation.key, operand_count.saturating_mul(MAX_BYTES_PER_OPERAND));
            }
        }
        due_keys
    }

    pub fn record_rewrite(&mut self, key: &[u8]) {
        self.sample_counts.remove(&xxh3_64(key));
    }
}
