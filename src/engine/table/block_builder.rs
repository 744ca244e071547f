//! Writes a data block, in the layout that `block` documents.

use super::block::{COUNT_BYTES, NARROW_LIMIT_BYTES, compute_tag};
use super::block_entries::encode_entry;
use crate::coding::Encode;
use crate::engine::format::{Entry, shared_len};
use crate::filter::KeyHash;

/// Writes entries directly to the output, and buffers the keys until their prefix is known.
#[derive(Default)]
pub struct BlockBuilder {
    keys: KeyList,
    tags: Vec<u8>,
    offsets: Vec<usize>,
    entries_bytes: usize,
    prefix_len: usize,
}

impl BlockBuilder {
    pub fn last_key(&self) -> Option<&[u8]> {
        self.keys.len().checked_sub(1).map(|last| self.keys.get(last))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    /// The size that the block would have with narrow offsets.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let key_count = self.keys.len();
        let key_bytes = self.keys.total_bytes() + self.prefix_len - key_count * self.prefix_len;
        self.entries_bytes + key_bytes + 2 * (2 * key_count + 2) + key_count + COUNT_BYTES
    }

    /// The size of the entries and the whole keys.
    pub fn get_raw_bytes(&self) -> usize {
        self.entries_bytes + self.keys.total_bytes()
    }

    /// Whether the block has keys and is within `limit_bytes`, but would not be after adding `key`.
    #[inline(always)]
    pub fn would_exceed(&self, limit_bytes: usize, key: &[u8], entries_bytes: usize) -> bool {
        // A key takes two offsets and a tag. If it shortens the shared prefix, all suffixes grow.
        let size_bytes = self.size_bytes();
        let get_new_size = |prefix_len: usize| {
            let growth_bytes = (self.prefix_len - prefix_len) * self.keys.len();
            size_bytes + entries_bytes + 5 + key.len() + growth_bytes - self.prefix_len
        };
        !self.is_empty()
            && get_new_size(0) > limit_bytes
            && size_bytes <= limit_bytes
            && get_new_size(shared_len(key, &self.keys.get(0)[..self.prefix_len])) > limit_bytes
    }

    /// `older` holds the key's other entries, encoded.
    #[inline]
    pub fn add(
        &mut self,
        key: &[u8],
        hash: KeyHash,
        newest: Entry,
        older: &[u8],
        out: &mut Vec<u8>,
    ) {
        self.prefix_len = match self.is_empty() {
            true => key.len(),
            false => shared_len(key, &self.keys.get(0)[..self.prefix_len]),
        };
        self.keys.push(key);
        self.tags.push(compute_tag(hash));
        self.offsets.push(self.entries_bytes);

        let start = out.len();
        encode_entry(newest, older.is_empty(), out);
        if !older.is_empty() {
            out.extend_from_slice(older);
        }
        self.entries_bytes += out.len() - start;
    }

    /// Finishes the block, which must not be empty, and returns its start offset in `out`.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> usize {
        let start = out.len() - self.entries_bytes;
        self.offsets.push(self.entries_bytes);
        out.extend_from_slice(&self.keys.get(0)[..self.prefix_len]);
        self.offsets.push(out.len() - start);
        for key in 0..self.keys.len() {
            out.extend_from_slice(&self.keys.get(key)[self.prefix_len..]);
            self.offsets.push(out.len() - start);
        }
        if self.size_bytes() <= NARROW_LIMIT_BYTES {
            out.extend(self.offsets.drain(..).flat_map(|offset| (offset as u16).to_le_bytes()));
        } else {
            out.extend(self.offsets.drain(..).flat_map(|offset| (offset as u64).to_le_bytes()));
        }
        out.append(&mut self.tags);
        out.put_u32(self.keys.len() as u32);
        self.keys.clear();
        self.entries_bytes = 0;
        start
    }
}

/// Byte strings, concatenated in one allocation.
#[derive(Default)]
struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyList {
    #[inline]
    fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[index]]
    }

    #[inline]
    fn len(&self) -> usize {
        self.ends.len()
    }

    /// The total length of all keys.
    #[inline]
    fn total_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}
