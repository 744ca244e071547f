//! A data block: a few dozen keys in order, each with all of its entries.
//!
//! ```text
//! | entries ... | prefix | suffixes ... | offsets ... | tags ... | key count: u32 |
//! ```
//!
//! `n` keys make `2n + 1` strings: each key's entries, the prefix that the keys share, and each
//! key's suffix. `2n + 2` offsets bound the strings, of two bytes each, or eight in a block over 64
//! KiB. A tag is one byte of a key's hash. A point lookup scans the tags and then touches only its
//! own key and value. A seek binary-searches the suffixes, which are contiguous.

use std::ops::Range;

use super::block_entries::BlockEntries;
use crate::engine::format::{DecodeError, DecodeResult, compare, require};
use crate::filter::KeyHash;
use crate::memory::{prefetch, prefetch_bytes};

pub(super) const COUNT_BYTES: usize = 4;
pub(super) const NARROW_LIMIT_BYTES: usize = u16::MAX as usize;

/// How many bytes to prefetch from the end of a block with `key_count` keys, to cover its tags and
/// offsets. The result is capped, since a lookup reads only a few of the offsets.
pub fn estimate_directory_bytes(key_count: u64) -> usize {
    5 * (key_count.min(160) as usize + 2)
}

#[inline]
pub(super) fn compute_tag(hash: KeyHash) -> u8 {
    (hash.0 >> 32) as u8
}

/// A block that has passed [`Block::validate`], so that all of its offsets are in bounds.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    strings: &'a [u8],
    offsets: Offsets<'a>,
    tags: &'a [u8],
}

#[derive(Clone, Copy)]
enum Offsets<'a> {
    Narrow(&'a [[u8; 2]]),
    Wide(&'a [[u8; 8]]),
}

impl<'a> Block<'a> {
    pub(super) fn validate(bytes: &[u8]) -> DecodeResult<()> {
        require(Block::split(bytes))?.validate_strings()
    }

    /// The possible start offsets of a block that ends with `bytes`, derived from its last offset.
    pub(super) fn find_starts(bytes: &[u8]) -> Option<impl Iterator<Item = usize>> {
        let (rest, key_count) = bytes.split_last_chunk()?;
        let key_count = u64::from(u32::from_le_bytes(*key_count));
        let offsets = rest.get(..rest.len().checked_sub(key_count.max(1) as usize)?)?;
        let narrow = offsets.last_chunk().map(|&last| (2, u16::from_le_bytes(last).into()));
        let wide = offsets.last_chunk().map(|&last| (8, u64::from_le_bytes(last)));
        let start = move |(width, strings_bytes): (u64, u64)| {
            let metadata_bytes = (2 * key_count + 2) * width + key_count + COUNT_BYTES as u64;
            let start =
                (bytes.len() as u64).checked_sub(strings_bytes.checked_add(metadata_bytes)?)?;
            let block = Block::split(&bytes[start as usize..])?;
            (block.offset(0) == 0 && block.validate_strings().is_ok()).then_some(start as usize)
        };
        Some(narrow.into_iter().chain(wide).filter_map(start))
    }

    fn validate_strings(self) -> DecodeResult<()> {
        let ascending = match self.offsets {
            Offsets::Narrow(offsets) => is_ascending(offsets, u16::from_le_bytes),
            Offsets::Wide(offsets) => is_ascending(offsets, u64::from_le_bytes),
        };
        if !ascending || self.len() == 0 || self.offset(2 * self.len() + 1) != self.strings.len() {
            return Err(DecodeError::Malformed);
        }
        (0..self.len()).try_for_each(|key| self.entries(key).validate())
    }

    #[inline]
    fn split(bytes: &'a [u8]) -> Option<Self> {
        let (mut strings, key_count) = bytes.split_last_chunk()?;
        let key_count = u32::from_le_bytes(*key_count) as usize;
        let tags = strings.split_off(strings.len().checked_sub(key_count)?..)?;
        let mut offsets = |width: usize| {
            strings.split_off(strings.len().checked_sub((2 * key_count + 2).checked_mul(width)?)?..)
        };
        let offsets = match bytes.len() {
            ..=NARROW_LIMIT_BYTES => Offsets::Narrow(offsets(2)?.as_chunks().0),
            _ => Offsets::Wide(offsets(8)?.as_chunks().0),
        };
        Some(Self { strings, offsets, tags })
    }

    /// `bytes` must have been validated by `unpack_block`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::split(bytes).expect("the block was validated when it was read")
    }

    #[inline]
    pub fn len(self) -> usize {
        self.tags.len()
    }

    #[inline]
    fn offset(self, index: usize) -> usize {
        match self.offsets {
            Offsets::Narrow(offsets) => u16::from_le_bytes(offsets[index]).into(),
            Offsets::Wide(offsets) => u64::from_le_bytes(offsets[index]) as usize,
        }
    }

    /// The byte range of a string in the block. String `k` holds the entries of key `k`.
    #[inline]
    pub fn get_string_range(self, index: usize) -> Range<usize> {
        self.offset(index)..self.offset(index + 1)
    }

    #[inline]
    fn get_string(self, index: usize) -> &'a [u8] {
        &self.strings[self.get_string_range(index)]
    }

    #[inline]
    pub fn prefix(self) -> &'a [u8] {
        self.get_string(self.len())
    }

    #[inline]
    pub fn suffix(self, position: usize) -> &'a [u8] {
        self.get_string(self.len() + 1 + position)
    }

    /// Prefetches the key at `position` and the first 512 bytes of its entries.
    #[inline]
    fn prefetch_entry(self, position: usize) {
        let entries = self.get_string(position);
        prefetch_bytes(&entries[..entries.len().min(512)]);
        self.suffix(position).first().map(prefetch);
        self.prefix().first().map(prefetch);
    }

    /// Prefetches what [`get`](Self::get) will read after the tags.
    #[inline]
    pub fn prefetch(self, hash: KeyHash) {
        if let Some(position) = memchr::memchr(compute_tag(hash), self.tags) {
            self.prefetch_entry(position);
        }
    }

    /// The entries of `key`, if the block holds it.
    #[inline]
    pub fn get(self, key: &[u8], hash: KeyHash) -> Option<BlockEntries<'a>> {
        let position = memchr::memchr_iter(compute_tag(hash), self.tags).find(|&position| {
            self.prefetch_entry(position);
            key.split_at_checked(self.prefix().len()).is_some_and(|(prefix, suffix)| {
                compare(suffix, self.suffix(position)).is_eq()
                    && compare(prefix, self.prefix()).is_eq()
            })
        })?;
        Some(self.entries(position))
    }

    #[inline]
    pub fn entries(self, position: usize) -> BlockEntries<'a> {
        BlockEntries(self.get_string(position))
    }

    pub fn has_tag(self, position: usize, hash: KeyHash) -> bool {
        self.tags[position] == compute_tag(hash)
    }

    /// Replaces `out` with the key at `position`.
    #[inline]
    pub fn copy_key(self, position: usize, out: &mut Vec<u8>) {
        self.prefix().clone_into(out);
        out.extend_from_slice(self.suffix(position));
    }

    /// How many of the block's keys are less than `key`.
    pub fn count_keys_below(self, key: &[u8]) -> usize {
        let keys = &self.strings[self.offset(self.len())..];
        prefetch_bytes(&keys[..keys.len().min(2048)]);
        let Some(suffix) = key.strip_prefix(self.prefix()) else {
            return if key < self.prefix() { 0 } else { self.len() };
        };
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match compare(self.suffix(middle), suffix).is_lt() {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }
}

fn is_ascending<const N: usize, T: Ord>(offsets: &[[u8; N]], decode: fn([u8; N]) -> T) -> bool {
    // With no early exit, this compiles to vector code.
    let pairs = offsets.iter().zip(&offsets[1..]);
    pairs.fold(true, |is_ascending, (&a, &b)| is_ascending & (decode(a) <= decode(b)))
}
