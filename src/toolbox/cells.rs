//! An array of small numbers, packed without gaps.

use crate::error::{Error, Result};

/// A cell is read as part of a word of so many bytes.
const WORD_BYTES: usize = 8;

#[derive(Clone)]
pub struct Cells {
    bytes: Vec<u8>,
    len: usize,
    width: usize,
}

impl Cells {
    /// All zero. `width` is in bits, up to 57.
    pub fn new(len: usize, width: u32) -> Result<Self> {
        let (mut bytes, width) = (Vec::new(), width as usize);
        let size = len.saturating_mul(width).div_ceil(8) + WORD_BYTES;
        bytes.try_reserve_exact(size).map_err(|_| Error::out_of_memory(size))?;
        bytes.resize(size, 0);
        Ok(Self { bytes, len, width })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() - WORD_BYTES
    }

    /// The largest number that a cell can hold.
    pub fn max(&self) -> u64 {
        (1 << self.width) - 1
    }

    #[inline]
    fn word(&self, byte: usize) -> u64 {
        u64::from_le_bytes(*self.bytes[byte..].first_chunk().expect("a word follows the last cell"))
    }

    #[inline]
    pub fn get(&self, at: usize) -> u64 {
        self.word(at * self.width / 8) >> (at * self.width % 8) & self.max()
    }

    /// Returns what the cell held.
    #[inline]
    pub fn set(&mut self, at: usize, value: u64) -> u64 {
        let (old, byte) = (self.get(at), at * self.width / 8);
        let word = self.word(byte) ^ (old ^ value) << (at * self.width % 8);
        self.bytes[byte..][..WORD_BYTES].copy_from_slice(&word.to_le_bytes());
        old
    }
}
