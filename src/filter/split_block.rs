//! Apache Parquet's split-block Bloom filter. The layout is the same, but Parquet hashes keys with XXH64.
//!
//! The top half of the hash picks a block of eight 32-bit words, and the bottom half picks one bit
//! in each word. That is one vector instruction a step, so it is the quickest kind. Its blocks are
//! small and it always sets eight bits, so it has the highest rate.

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::hash::KeyHash;
use super::kinds::{Dimensions, Kind};
use super::rate;
use crate::memory::prefetch_at;

/// The salts of Parquet's specification.
const SALTS: [u32; 8] = [
    0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D, 0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31,
];

type Block = [u8; 32];

pub struct SplitBlock {
    blocks: u32,
    cpu: Cpu,
}

#[inline(always)]
fn bit(hash: KeyHash, word: usize) -> u32 {
    1 << ((hash.0 as u32).wrapping_mul(SALTS[word]) >> 27)
}

#[inline(always)]
fn are_all_bits_set(block: &Block, hash: KeyHash, (): ()) -> bool {
    let mut missing = 0;
    for (word, bytes) in block.as_chunks().0.iter().enumerate() {
        missing |= bit(hash, word) & !u32::from_le_bytes(*bytes);
    }
    missing == 0
}

impl SplitBlock {
    #[inline]
    pub fn iter_bit_indexes(&self, hash: KeyHash) -> impl Iterator<Item = usize> {
        let first = SALTS.len() * self.block(hash);
        (0..SALTS.len()).map(move |word| 32 * (first + word) + bit(hash, word).ilog2() as usize)
    }

    #[inline(always)]
    fn block(&self, hash: KeyHash) -> usize {
        (((hash.0 >> 32) * u64::from(self.blocks)) >> 32) as usize
    }

    #[inline(always)]
    fn insert_all(&self, body: &mut [u8], hashes: &[KeyHash]) {
        for &hash in hashes {
            let block: &mut Block = &mut body.as_chunks_mut().0[self.block(hash)];
            for (word, bytes) in block.as_chunks_mut().0.iter_mut().enumerate() {
                *bytes = (u32::from_le_bytes(*bytes) | bit(hash, word)).to_le_bytes();
            }
        }
    }
}

impl Kind for SplitBlock {
    const UNIT_BYTES: usize = size_of::<Block>();
    const BITS_PER_HALVING: f64 = 1.7;

    fn new(dimensions: Dimensions, cpu: Cpu) -> Option<Self> {
        Some(Self { blocks: (dimensions.body_bytes / Self::UNIT_BYTES).try_into().ok()?, cpu })
    }

    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        self.cpu.run(Self::insert_all, self, body, hashes);
        true
    }

    #[inline]
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
        self.cpu.run(are_all_bits_set, &body.as_chunks().0[self.block(hash)], hash, ())
    }

    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
        Evidence::from_bits(body, self.iter_bit_indexes(hash))
    }

    #[inline]
    fn prefetch(&self, body: &[u8], hash: KeyHash) {
        prefetch_at(body, self.block(hash) * Self::UNIT_BYTES);
    }

    fn predicted_rate(&self, entries: f64) -> f64 {
        let compute_block_rate =
            |keys| rate::compute_array_rate(32.0, keys, 1.0).powi(SALTS.len() as i32);
        rate::average_over_blocks(entries, self.blocks.into(), compute_block_rate)
    }
}
