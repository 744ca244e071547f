//! A few evenly spaced keys of a table, from which the rank of any key can be estimated without I/O.
//!
//! The keys are stored without the prefix that the table's first and last key share, and are cut
//! shortly after they differ from their neighbours. That leaves a few bytes of each.

use bytes::Bytes;

use super::fields::{DecodeResult, Field};
use super::key::shared_len;
use crate::coding::{Decoder, Encode};

const MAX_SAMPLED_KEYS: usize = 16;
/// A table of no more keys than this has no sample.
const MIN_STRIDE: u64 = 32;
/// The bytes that a sampled key keeps beyond those that it shares with a neighbour.
const DISTINGUISHING_BYTES: usize = 2;
const MAX_SUFFIX_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySample {
    /// The sampled keys have the ranks `stride`, `2 * stride` and so on, counted from 0.
    stride: u64,
    /// A string for each sampled key.
    suffixes: Bytes,
}

impl Field for KeySample {
    fn encode(&self, out: &mut Vec<u8>) {
        self.stride.encode(out);
        self.suffixes.encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Field::decode(input).map(|(stride, suffixes)| Self { stride, suffixes })
    }

    fn is_omitted(&self) -> bool {
        self.suffixes.is_empty()
    }
}

/// Samples a table whose size is not known in advance, by doubling the stride as it grows.
pub struct KeySampler {
    stride: u64,
    keys: Vec<Vec<u8>>,
}

impl Default for KeySampler {
    fn default() -> Self {
        Self { stride: MIN_STRIDE, keys: Vec::new() }
    }
}

impl KeySampler {
    /// Call for each key in order, with the number of keys before it.
    #[inline]
    pub fn add_key(&mut self, key: &[u8], rank: u64) {
        if rank & (self.stride - 1) == 0 && rank > 0 {
            self.keep_key(key);
        }
    }

    #[cold]
    fn keep_key(&mut self, key: &[u8]) {
        self.keys.push(key.into());
        if self.keys.len() > MAX_SAMPLED_KEYS {
            self.keys = self.keys.drain(..).skip(1).step_by(2).collect();
            self.stride *= 2;
        }
    }

    pub fn finish(self, first_key: &[u8], last_key: &[u8]) -> KeySample {
        if self.keys.is_empty() {
            return KeySample::default();
        }
        let (prefix_len, mut suffixes) = (shared_len(first_key, last_key), Vec::new());
        let sampled = self.keys.iter().map(Vec::as_slice);
        let keys = Vec::from_iter([first_key].into_iter().chain(sampled).chain([last_key]));
        for [previous, key, next] in keys.array_windows() {
            let len = shared_len(previous, key).max(shared_len(key, next)) + DISTINGUISHING_BYTES;
            suffixes.put_string(
                &key[prefix_len..len.min(key.len()).min(prefix_len + MAX_SUFFIX_BYTES)],
            );
        }
        KeySample { stride: self.stride, suffixes: suffixes.into() }
    }
}

/// Estimates the ranks of ascending keys in one table, by interpolating between its sampled keys.
pub struct RankEstimator<'a> {
    first_key: &'a [u8],
    last_key: &'a [u8],
    key_count: f64,
    prefix_len: usize,
    stride: f64,
    remaining_suffixes: Decoder<'a>,
    /// The suffixes on either side of the previous key, with their ranks.
    segment: [(&'a [u8], f64); 2],
}

impl<'a> RankEstimator<'a> {
    pub fn new(
        sample: &'a KeySample,
        first_key: &'a [u8],
        last_key: &'a [u8],
        key_count: u64,
    ) -> Self {
        let prefix_len = shared_len(first_key, last_key);
        Self {
            first_key,
            last_key,
            key_count: key_count as f64,
            prefix_len,
            stride: sample.stride as f64,
            remaining_suffixes: Decoder(&sample.suffixes),
            segment: [(&first_key[prefix_len..], 0.0); 2],
        }
    }

    pub fn get_last_key(&self) -> &'a [u8] {
        self.last_key
    }

    /// The table's keys from `first` through `last`. No earlier call may have had a greater key.
    pub fn estimate_key_count(&mut self, first: &[u8], last: &[u8]) -> f64 {
        let start = if first <= self.first_key { 0.0 } else { self.estimate_rank(first) };
        let end = if last >= self.last_key { self.key_count } else { self.estimate_rank(last) };
        (end - start).max(0.0)
    }

    fn estimate_rank(&mut self, key: &[u8]) -> f64 {
        if key <= self.first_key {
            return 0.0;
        } else if key >= self.last_key {
            return self.key_count;
        }
        let suffix = &key[self.prefix_len..];
        while self.segment[1].0 < suffix {
            let next = match self.remaining_suffixes.string() {
                Some(next) => (next, (self.segment[1].1 + self.stride).min(self.key_count)),
                None => (&self.last_key[self.prefix_len..], self.key_count),
            };
            self.segment = [self.segment[1], next];
        }
        let [(low, low_rank), (high, high_rank)] = self.segment;
        low_rank + (high_rank - low_rank) * interpolate_key(low, high, suffix)
    }
}

/// The position of `key` from `low` to `high`, as a fraction, with keys read as numbers in base 256.
fn interpolate_key(low: &[u8], high: &[u8], key: &[u8]) -> f64 {
    let skip = shared_len(low, high);
    let [low, high, key] = [low, high, key].map(|key| {
        let get_byte = |index| key.get(skip + index).copied().unwrap_or(0);
        f64::from(u32::from_be_bytes(std::array::from_fn(get_byte)))
    });
    ((key - low) / (high - low).max(1.0)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::engine::format::tests::generate_edge_case_key;

    #[test]
    fn estimated_rank_is_within_one_stride_for_clustered_keys() {
        let format_key = |rank: u64| {
            format!("https://{}/archive/{rank:06}", ["a", "b", "zz"][rank as usize / 4000])
        };
        for key_count in [33, 600, 4100, 12_000] {
            let keys = Vec::from_iter((0..key_count).map(|rank| format_key(rank).into_bytes()));
            let (first, last, mut sampler) =
                (&keys[0], &keys[keys.len() - 1], KeySampler::default());
            keys.iter().zip(0..).for_each(|(key, rank)| sampler.add_key(key, rank));
            let sample = sampler.finish(first, last);
            assert!(sample.stride <= MIN_STRIDE.max(key_count / 8));
            let mut estimator = RankEstimator::new(&sample, first, last, key_count);
            for (key, rank) in keys.iter().zip(0..) {
                let error = (estimator.estimate_rank(key) - f64::from(rank)).abs();
                assert!(error <= sample.stride as f64, "rank {rank} of {key_count}: {error}");
            }
        }
    }

    #[test]
    fn arbitrary_sample_gives_a_count_within_the_table() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let suffixes = Bytes::from_iter((0..random.usize(..20)).map(|_| random.u8(..4)));
            let sample = KeySample { stride: random.u64(..) >> random.u32(..64), suffixes };
            let [first, last, start, end] = std::array::from_fn(|_| generate_edge_case_key(random));
            let count =
                RankEstimator::new(&sample, &first, &last, 100).estimate_key_count(&start, &end);
            assert!((0.0..=100.0).contains(&count));
        }
    }
}
