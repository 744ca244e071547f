//! Maps a key's hash to its newest entry: a fixed-size hash table with linear probing.
//!
//! A bucket is `| low half of the hash: u32 | offset + 1: u32 |`, or zero if empty. The buckets are preceded by a Bloom filter an eighth of their size, which sets four bits per key in one word. The filter stays in the CPU cache, and rules out nearly all absent keys.
//!
//! Threading contract: one thread writes. It stores a bucket with release ordering after the entry
//! is in the arena, and never frees or moves a bucket. A reader that has seen a write's sequence
//! published therefore sees the write's filter bits and bucket.

use std::io;

use super::entries::EntryOffset;
use crate::filter::KeyHash;
use crate::memory::atomic::{AtomicU64, Ordering};
use crate::memory::{AtomicWords, prefetch};

const BUCKETS_PER_FILTER_WORD: usize = 8;

pub struct HashIndex {
    /// The filter, then the buckets.
    words: AtomicWords,
    filter_word_count: usize,
}

/// The bucket that holds a key, or the empty bucket that would.
pub struct Bucket<'a> {
    word: &'a AtomicU64,
    pub newest: Option<EntryOffset>,
}

#[inline]
fn compute_filter_mask(hash: KeyHash) -> u64 {
    (0..4).fold(0, |bits, probe| bits | 1 << (hash.0 >> (6 * probe) & 63))
}

impl HashIndex {
    /// An index with capacity for `key_count` keys, at a load factor of 0.75.
    pub fn new(key_count: usize) -> io::Result<Self> {
        let filter_word_count = (key_count * 4).div_ceil(3 * BUCKETS_PER_FILTER_WORD).max(1);
        let words = AtomicWords::new(filter_word_count * (1 + BUCKETS_PER_FILTER_WORD))?;
        Ok(Self { words, filter_word_count })
    }

    pub fn use_huge_pages(&self, is_touched: bool) {
        self.words.use_huge_pages(is_touched);
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    #[inline]
    fn get_filter_word(&self, hash: KeyHash) -> &AtomicU64 {
        &self.words[hash.place(self.filter_word_count)]
    }

    #[inline]
    fn buckets(&self) -> &[AtomicU64] {
        &self.words[self.filter_word_count..]
    }

    #[inline]
    pub fn prefetch_filter(&self, hash: KeyHash) {
        prefetch(self.get_filter_word(hash));
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        prefetch(&self.buckets()[hash.place(self.buckets().len())]);
    }

    #[inline]
    pub fn get(&self, hash: KeyHash, has_key: impl Fn(EntryOffset) -> bool) -> Option<EntryOffset> {
        if compute_filter_mask(hash) & !self.get_filter_word(hash).load(Ordering::Relaxed) != 0 {
            return None;
        }
        self.find_bucket(hash, has_key).newest
    }

    pub fn find_bucket(&self, hash: KeyHash, has_key: impl Fn(EntryOffset) -> bool) -> Bucket<'_> {
        let buckets = self.buckets();
        let mut index = hash.place(buckets.len());
        loop {
            let word = buckets[index].load(Ordering::Acquire);
            let newest = (word as u32).checked_sub(1).map(EntryOffset);
            if newest.is_none_or(|offset| (word >> 32) as u32 == hash.0 as u32 && has_key(offset)) {
                return Bucket { word: &buckets[index], newest };
            }
            index = if index + 1 == buckets.len() { 0 } else { index + 1 };
        }
    }

    /// For the one writer: makes `entry` the newest of the key that `bucket` was found for.
    #[inline]
    pub fn set(&self, bucket: Bucket, hash: KeyHash, entry: EntryOffset) {
        let filter = self.get_filter_word(hash);
        filter.store(filter.load(Ordering::Relaxed) | compute_filter_mask(hash), Ordering::Relaxed);
        bucket.word.store(hash.0 << 32 | u64::from(entry.0 + 1), Ordering::Release);
    }
}
