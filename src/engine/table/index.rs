//! The block index.
//!
//! ```text
//! | first block's length: varint | for each later block: fence: string, length: varint | crc: u32 |
//! ```
//!
//! A block's fence is the shortest string above the previous block's keys and not above its own, so
//! the fences name exactly one block for any key.

use std::ops::Range;

use super::block_trailer::TRAILER_BYTES;
use crate::coding::{Decoder, Encode, append_checksum};
use crate::engine::fences::Fences;
use crate::engine::format::shared_len;

#[derive(Default)]
pub struct IndexBuilder(Vec<u8>);

impl IndexBuilder {
    /// Adds the fence between the last key of one block and the first key of the next.
    pub fn add_fence(&mut self, last_key: &[u8], next_key: &[u8]) {
        self.0.put_string(&next_key[..next_key.len().min(shared_len(last_key, next_key) + 1)]);
    }

    pub fn add_block(&mut self, size_bytes: usize) {
        self.0.put_varint(size_bytes as u64);
    }

    pub fn finish(mut self) -> Vec<u8> {
        append_checksum(&mut self.0, 0);
        self.0
    }
}

pub struct BlockIndex {
    pub fences: Fences,
    /// The offset of each block, and the end of the last.
    offsets: Box<[u64]>,
}

impl BlockIndex {
    /// The blocks must end by `data_bytes`.
    pub fn decode(input: &mut Decoder, data_bytes: u64) -> Option<Self> {
        let (mut fences, mut last_fence) = (Vec::new(), &[][..]);
        let (mut offsets, mut end) = (vec![0], 0_u64);
        loop {
            end = end.checked_add(input.varint().filter(|&len| len > TRAILER_BYTES as u64)?)?;
            offsets.push(end);
            if input.0.is_empty() {
                break;
            }
            last_fence = input.string().filter(|&fence| fence > last_fence)?;
            fences.push(last_fence);
        }
        (end <= data_bytes).then(|| Self { fences: Fences::new(&fences), offsets: offsets.into() })
    }

    #[inline]
    pub fn block_count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The byte range of `blocks` in the file.
    #[inline]
    pub fn get_byte_range(&self, blocks: Range<usize>) -> Range<u64> {
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }

    /// The offset at which each block ends.
    pub fn get_block_ends(&self) -> &[u64] {
        &self.offsets[1..]
    }

    /// The offset at which the data blocks end, and the history blocks start.
    pub fn get_end_offset(&self) -> u64 {
        self.offsets[self.block_count()]
    }

    pub fn memory_bytes(&self) -> usize {
        self.fences.memory_bytes() + size_of_val(&*self.offsets)
    }
}
