//! If the keys look different from what else is asked, a model can tell many of them apart. A key
//! whose score reaches a threshold passes. Those of the set that fall short go into a backup Bloom
//! filter, so there are no false negatives, and the backup is smaller than a filter of all.
//!
//! The model is a logistic regression on each three bytes in a row. Its rate is no promise: it holds
//! for absent keys that are like its samples. If it learns nothing, the backup takes every key.

use super::hashes::rehash;
use super::size::{bloom_bits, bloom_rate};
use super::{Membership, Size};
use crate::error::Result;
use crate::filter::FilterKind::Classic;
use crate::filter::{Filter, KeyHash};

/// The model has a one-byte weight for every so many keys, up to a limit.
const KEYS_PER_WEIGHT: usize = 16;
const MAX_WEIGHTS: usize = 1 << 14;
const MAX_STEPS: usize = 400_000;
const LEARNING_RATE: f32 = 1.0;

/// A learned filter: a small model, and a backup for the keys that it misses.
#[derive(Debug)]
pub struct Learned {
    weights: Vec<i8>,
    threshold: i64,
    /// The share of the samples, of those not trained on, that reach the threshold.
    model_rate: f64,
    backup: Filter,
}

/// The weights that a key uses.
fn features(key: &[u8], weights: usize) -> impl Iterator<Item = usize> {
    key.iter().chain(&[0]).scan(0, move |window, &byte| {
        *window = (*window << 8 | u64::from(byte)) & 0xFF_FFFF;
        Some(KeyHash(window.wrapping_mul(0x9E37_79B9_7F4A_7C15)).place(weights))
    })
}

fn score(key: &[u8], weights: &[i8]) -> i64 {
    features(key, weights.len()).map(|at| i64::from(weights[at])).sum()
}

fn train(keys: &[&[u8]], absent: &[&[u8]]) -> Vec<i8> {
    let mut weights = vec![0.0_f32; (keys.len() / KEYS_PER_WEIGHT).clamp(1, MAX_WEIGHTS)];
    for step in 0..MAX_STEPS.min(8 * keys.len().min(absent.len())) {
        let (set, label) = if step % 2 == 0 { (keys, 1.0) } else { (absent, 0.0) };
        let (key, len) = (set[rehash(step as u64, 0).place(set.len())], weights.len());
        let sum: f32 = features(key, len).map(|at| weights[at]).sum();
        let change = LEARNING_RATE * (label - 1.0 / (1.0 + (-sum).exp())) / (key.len() + 1) as f32;
        features(key, len).for_each(|at| weights[at] += change);
    }
    let largest =
        weights.iter().fold(f32::MIN_POSITIVE, |largest, weight| weight.abs().max(largest));
    weights.iter().map(|weight| (weight / largest * 127.0).round() as i8).collect()
}

impl Learned {
    /// The filter of these distinct `keys`. `absent` are samples of the other keys that will be
    /// asked. Half of them train the model, and half choose its threshold.
    pub fn build(
        keys: &[impl AsRef<[u8]>],
        absent: &[impl AsRef<[u8]>],
        size: Size,
    ) -> Result<Self> {
        size.check(keys.len())?;
        let keys = Vec::from_iter(keys.iter().map(AsRef::as_ref));
        let half = |first| Vec::from_iter(absent.iter().skip(first).step_by(2).map(AsRef::as_ref));
        let weights = train(&keys, &half(0));
        let scores = |keys: &[&[u8]]| Vec::from_iter(keys.iter().map(|key| score(key, &weights)));
        let (key_scores, mut absent_scores) = (scores(&keys), scores(&half(1)));
        absent_scores.sort_unstable();

        // Gives what a threshold costs, in rate or in bits, then the threshold, the model's likely
        // rate, and the backup's bits for each key that it has. No key reaches `i64::MAX`.
        let judge = |threshold: i64| {
            let passing =
                absent_scores.len() - absent_scores.partition_point(|&score| score < threshold);
            // Few samples say little, so the model is judged by what they cannot rule out.
            let share = |count: f64| {
                if threshold == i64::MAX {
                    0.0
                } else {
                    (count / (absent_scores.len() + 1) as f64).min(1.0)
                }
            };
            let likely = (passing + 1) as f64;
            let model_rate = share(likely + 2.0 * likely.sqrt());
            let missed =
                key_scores.iter().filter(|&&score| score < threshold).count().max(1) as f64;
            let (cost, bits) = match size {
                Size::BitsPerKey(bits) => {
                    let bits = ((bits * keys.len() as f64 - 8.0 * weights.len() as f64) / missed)
                        .clamp(0.0, 64.0);
                    (model_rate + (1.0 - model_rate) * bloom_rate(bits), bits)
                }
                Size::Rate(rate) if model_rate >= rate => (f64::INFINITY, 0.0),
                Size::Rate(rate) => {
                    let bits = bloom_bits((rate - model_rate) / (1.0 - model_rate));
                    (missed * bits, bits.min(64.0))
                }
            };
            (cost, threshold, share(likely), bits)
        };
        let passing =
            std::iter::successors(Some(0_usize), |count| count.checked_add(count / 2 + 1));
        let thresholds =
            passing.map_while(|count| absent_scores.iter().nth_back(count)).map(|score| score + 1);
        let better = |a: (f64, _, _, _), b: (f64, _, _, _)| if b.0 < a.0 { b } else { a };
        let (_, threshold, model_rate, bits) = thresholds.map(judge).fold(judge(i64::MAX), better);

        let missed = keys.iter().zip(&key_scores).filter(|&(_, &score)| score < threshold);
        let backup = Filter::from_keys(Classic, bits, missed.map(|(key, _)| key))?;
        Ok(Self { weights, threshold, model_rate, backup })
    }

    /// The part of [`bytes`](Membership::bytes) that is the model.
    pub fn model_bytes(&self) -> usize {
        self.weights.len() + size_of_val(&self.threshold)
    }
}

impl Membership for Learned {
    fn may_contain(&self, key: &[u8]) -> bool {
        score(key, &self.weights) >= self.threshold || self.backup.may_contain(key)
    }

    fn bytes(&self) -> usize {
        self.model_bytes() + self.backup.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        self.model_rate + (1.0 - self.model_rate) * self.backup.predicted_rate()
    }
}
