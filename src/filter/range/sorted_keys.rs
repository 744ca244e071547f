//! Buffers ascending keys with front coding, so that long shared prefixes take little memory.

use crate::coding::shared_len;

/// Every key at a multiple of this index is stored whole.
const RESTART_INTERVAL: usize = 32;

#[derive(Default)]
pub struct SortedKeys {
    /// For each key, the number of bytes that it shares with the previous key.
    shared_lens: Vec<u32>,
    /// For each key, the end of its stored bytes in `suffixes`.
    suffix_ends: Vec<usize>,
    suffixes: Vec<u8>,
    last_key: Vec<u8>,
    max_key_len: usize,
}

impl SortedKeys {
    pub fn len(&self) -> usize {
        self.shared_lens.len()
    }

    pub fn get_last_key(&self) -> Option<&[u8]> {
        (self.len() > 0).then_some(&self.last_key)
    }

    pub fn get_max_key_len(&self) -> usize {
        self.max_key_len
    }

    pub fn get_shared_lens(&self) -> &[u32] {
        &self.shared_lens
    }

    /// `key` must be greater than the last key, and shorter than 4 GiB.
    pub fn push(&mut self, key: &[u8]) {
        let shared_len = shared_len(&self.last_key, key);
        let is_restart = self.len().is_multiple_of(RESTART_INTERVAL);
        self.suffixes.extend_from_slice(&key[if is_restart { 0 } else { shared_len }..]);
        self.suffix_ends.push(self.suffixes.len());
        self.shared_lens.push(shared_len as u32);
        self.max_key_len = self.max_key_len.max(key.len());
        self.last_key.truncate(shared_len);
        self.last_key.extend_from_slice(&key[shared_len..]);
    }

    /// The bytes that all keys start with.
    pub fn find_common_prefix(&self) -> &[u8] {
        let min_shared_len = self.shared_lens.iter().skip(1).min();
        &self.last_key[..min_shared_len.map_or(self.last_key.len(), |&len| len as usize)]
    }

    /// Replaces `key`, which is the key before `index`, with the key at `index`.
    #[inline]
    fn decode_key(&self, index: usize, key: &mut Vec<u8>) {
        let is_restart = index.is_multiple_of(RESTART_INTERVAL);
        let start = index.checked_sub(1).map_or(0, |previous| self.suffix_ends[previous]);
        key.truncate(if is_restart { 0 } else { self.shared_lens[index] as usize });
        key.extend_from_slice(&self.suffixes[start..self.suffix_ends[index]]);
    }

    pub fn read_key(&self, index: usize) -> Vec<u8> {
        let mut key = Vec::new();
        for index in index - index % RESTART_INTERVAL..=index {
            self.decode_key(index, &mut key);
        }
        key
    }

    /// Calls `visit` with each key after its first `skip_len` bytes, and with the number of the
    /// remaining bytes that it shares with the previous key.
    pub fn visit_keys(&self, skip_len: usize, mut visit: impl FnMut(&[u8], usize)) {
        let mut key = Vec::new();
        for (index, &shared_len) in self.shared_lens.iter().enumerate() {
            self.decode_key(index, &mut key);
            visit(&key[skip_len..], (shared_len as usize).saturating_sub(skip_len));
        }
    }
}
