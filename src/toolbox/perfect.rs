//! A perfect hash gives each key of a fixed set a slot of its own. Put the key's fingerprint there,
//! and an absent key passes only if it matches the one in the slot that it happens to get. That is
//! the floor, plus under three bits per key for the hash.
//!
//! The hash is a row of levels, each with one bit for each key that is still unplaced. A key that is
//! alone on its bit sets it, and the others go on. A key's slot is the number of set bits before its own.

use super::cells::Cells;
use super::hashes::rehash;
use super::size::fingerprint_bits;
use super::{Membership, Size};
use crate::error::Result;
use crate::filter::KeyHash;

/// The count of set bits is stored before every so many words.
const RANK_WORDS: usize = 8;
/// Each level places one key in `e`, and the counts add a sixteenth.
const HASH_BITS_PER_KEY: f64 = std::f64::consts::E * (1.0 + 0.5 / RANK_WORDS as f64);

/// A minimal perfect hash with a fingerprint in each slot.
#[derive(Clone)]
pub struct PerfectHash {
    words: Vec<u64>,
    /// The first bit of each level, and its length.
    levels: Vec<(usize, usize)>,
    ranks: Vec<u32>,
    prints: Cells,
}

fn ones(words: &[u64]) -> u32 {
    words.iter().map(|word| word.count_ones()).sum()
}

impl PerfectHash {
    /// The filter of these `keys`.
    pub fn build(keys: &[impl AsRef<[u8]>], size: Size) -> Result<Self> {
        let width = |rate| fingerprint_bits(1.0, rate);
        let rate = size.rate(keys.len(), |rate| f64::from(width(rate)) + HASH_BITS_PER_KEY)?;
        let mut hashes = Vec::from_iter(keys.iter().map(|key| KeyHash::of(key.as_ref()).0));
        // Equal hashes would never be alone.
        hashes.sort_unstable();
        hashes.dedup();

        let (mut words, mut levels, mut unplaced) = (Vec::new(), Vec::new(), hashes.clone());
        while !unplaced.is_empty() {
            let (bits, seed) = (unplaced.len().next_multiple_of(64), levels.len() as u64);
            let (place, mut counts) = (|hash| rehash(hash, seed).place(bits), vec![0_u8; bits]);
            unplaced
                .iter()
                .for_each(|&hash| counts[place(hash)] = counts[place(hash)].saturating_add(1));
            unplaced.retain(|&hash| counts[place(hash)] > 1);
            levels.push((64 * words.len(), bits));
            let word = |counts: &[u8]| {
                counts.iter().rfold(0, |word, &count| word << 1 | u64::from(count == 1))
            };
            words.extend(counts.chunks(64).map(word));
        }
        let ranks = words
            .chunks(RANK_WORDS)
            .scan(0, |sum, chunk| Some(std::mem::replace(sum, *sum + ones(chunk))))
            .collect();

        let mut filter =
            Self { words, levels, ranks, prints: Cells::new(hashes.len(), width(rate))? };
        for hash in hashes {
            let slot = filter.slot(hash).expect("each key has been placed");
            filter.prints.set(slot, hash & filter.prints.max());
        }
        Ok(filter)
    }

    fn slot(&self, hash: u64) -> Option<usize> {
        let mut places = self
            .levels
            .iter()
            .zip(0..)
            .map(|(&(start, bits), seed)| start + rehash(hash, seed).place(bits));
        let place = places.find(|place| self.words[place / 64] >> (place % 64) & 1 == 1)?;
        let word = place / 64;
        let before =
            self.ranks[word / RANK_WORDS] + ones(&self.words[word - word % RANK_WORDS..word]);
        Some((before + (self.words[word] & !(u64::MAX << (place % 64))).count_ones()) as usize)
    }
}

impl Membership for PerfectHash {
    fn may_contain(&self, key: &[u8]) -> bool {
        let hash = KeyHash::of(key).0;
        self.slot(hash).is_some_and(|slot| self.prints.get(slot) == hash & self.prints.max())
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
            + size_of_val(&self.levels[..])
            + size_of_val(&self.ranks[..])
            + self.prints.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        let misses = |&(start, bits): &(usize, usize)| {
            1.0 - f64::from(ones(&self.words[start / 64..][..bits / 64])) / bits as f64
        };
        (1.0 - self.levels.iter().map(misses).product::<f64>()) / (self.prints.max() + 1) as f64
    }
}
