//! The hash index of the cached records. Readers take no lock, and `record_log` is the only writer.
//!
//! A key has two buckets, and goes into the emptier one. A bucket is two cache lines of words:
//!
//! ```text
//! | tag: 14 bits | hit count: 2 bits | address: 48 bits |
//! ```
//!
//! The hit count saturates, so the readers of a hot record write nothing. The index has a shard for
//! each few MiB of capacity, so that a resize is short.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arc_swap::ArcSwapOption;

use super::recent_misses::MissBucket;
use super::record::{Record, RecordKey};
use super::segment::{Address, SegmentTable};
use crate::coding::Decoder;
use crate::filter::KeyHash;
use crate::memory::{CACHE_LINE_BYTES, prefetch, prefetch_at};

const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
const ONE_HIT: u64 = 1 << ADDRESS_BITS;
const MAX_HIT_COUNT: u64 = 3;
const TAG_SHIFT: u32 = ADDRESS_BITS + 2;

pub const WORDS_PER_BUCKET: usize = 15;
pub const BUCKET_BYTES: usize = size_of::<Bucket>();
const CAPACITY_BYTES_PER_SHARD: usize = 4 << 20;
const MAX_SHARD_COUNT: usize = 1 << 16;

/// An entry of the index. Zero is an empty one.
#[derive(Clone, Copy)]
pub struct Word(u64);

impl Word {
    fn new(hash: KeyHash, hit_count: u64, address: Address) -> Self {
        Self(compute_tag(hash) << TAG_SHIFT | hit_count << ADDRESS_BITS | address.0 & ADDRESS_MASK)
    }

    pub fn get_hit_count(self) -> u64 {
        self.0 >> ADDRESS_BITS & MAX_HIT_COUNT
    }
}

/// The shard takes the top bits of a hash, and the buckets those below bit 32.
#[inline]
fn compute_tag(hash: KeyHash) -> u64 {
    (hash.0 >> 32 & u64::MAX >> TAG_SHIFT).max(1)
}

#[derive(Default)]
#[repr(C, align(128))]
struct Bucket {
    words: [AtomicU64; WORDS_PER_BUCKET],
    recent_misses: MissBucket,
}

type BucketPair<'a> = [&'a Bucket; 2];

#[inline]
fn iter_words(buckets: BucketPair<'_>) -> impl Iterator<Item = &AtomicU64> {
    buckets[0].words.iter().chain(&buckets[1].words)
}

/// Returns whether `new` took an empty position. Otherwise it replaced the word with the fewest hits.
fn insert_word(mut buckets: BucketPair, new: Word) -> bool {
    buckets
        .sort_by_key(|bucket| bucket.words.iter().filter(|word| word.load(Relaxed) != 0).count());
    let get_rank = |word: &&AtomicU64| {
        let word = Word(word.load(Relaxed));
        (word.0 != 0, word.get_hit_count())
    };
    iter_words(buckets).min_by_key(get_rank).is_some_and(|word| word.swap(new.0, Release) == 0)
}

struct Shard(Box<[Bucket]>);

impl Shard {
    #[inline]
    fn get_buckets(&self, hash: KeyHash) -> BucketPair<'_> {
        [32, 48].map(|shift| &self.0[KeyHash(hash.0 << shift).place(self.0.len())])
    }
}

pub struct RecordIndex {
    shards: Box<[ArcSwapOption<Shard>]>,
    segments: SegmentTable,
}

impl RecordIndex {
    pub fn new(segments: SegmentTable, capacity_bytes: usize) -> Self {
        let count = (capacity_bytes / CAPACITY_BYTES_PER_SHARD).clamp(1, MAX_SHARD_COUNT);
        Self { shards: (0..count).map(|_| ArcSwapOption::empty()).collect(), segments }
    }

    pub fn get_shard_count(&self) -> usize {
        self.shards.len()
    }

    #[inline]
    pub fn find_shard(&self, hash: KeyHash) -> usize {
        hash.place(self.shards.len())
    }

    #[inline]
    fn with_buckets<T>(
        &self,
        hash: KeyHash,
        read: impl FnOnce(BucketPair) -> Option<T>,
    ) -> Option<T> {
        read(self.shards[self.find_shard(hash)].load().as_ref()?.get_buckets(hash))
    }

    /// An eviction removes its records' words, so the truncated address of a word is unambiguous.
    #[inline]
    fn with_record<T>(&self, word: Word, read: impl FnOnce(Record) -> Option<T>) -> Option<T> {
        self.segments.with_segment::<ADDRESS_BITS, _>(Address(word.0), |arena, offset| {
            let bytes = arena.bytes().get(offset..)?;
            prefetch_at(bytes, CACHE_LINE_BYTES);
            prefetch_at(bytes, 2 * CACHE_LINE_BYTES);
            read(Record::decode(&mut Decoder(bytes))?)
        })?
    }

    /// Calls `read` with the record of `key`, and returns its word from before this hit.
    #[inline]
    pub fn find_record(
        &self,
        key: RecordKey,
        hash: KeyHash,
        counts_hit: bool,
        mut read: impl FnMut(Record),
    ) -> Option<Word> {
        self.with_buckets(hash, |buckets| {
            for bucket in buckets {
                prefetch(bucket);
                prefetch(&bucket.recent_misses);
            }
            iter_words(buckets).find_map(|entry| {
                let word = Word(entry.load(Acquire));
                if word.0 >> TAG_SHIFT != compute_tag(hash) {
                    return None;
                }
                self.with_record(word, |record| (record.key == key).then(|| read(record)))?;
                if counts_hit && word.get_hit_count() < MAX_HIT_COUNT {
                    let _ = entry.compare_exchange(word.0, word.0 + ONE_HIT, Relaxed, Relaxed);
                }
                Some(word)
            })
        })
    }

    /// Records a miss, and returns whether `hash` also missed recently. `None` if its shard is empty.
    pub fn record_miss(&self, hash: KeyHash) -> Option<bool> {
        self.with_buckets(hash, |[bucket, _]| {
            Some(bucket.recent_misses.record_miss(hash.mix_salt(0)))
        })
    }

    /// Returns whether the shard has one more word, which it has not if both buckets were full.
    pub fn insert_word(&self, hash: KeyHash, address: Address) -> bool {
        self.with_buckets(hash, |buckets| Some(insert_word(buckets, Word::new(hash, 0, address))))
            .unwrap_or(false)
    }

    /// Replaces the word for `address`, if there is one. `relocate` takes its hit count, and returns
    /// the new hit count and address, or `None` to remove it. Returns whether a word was removed.
    pub fn relocate_word(
        &self,
        hash: KeyHash,
        address: Address,
        relocate: impl FnOnce(u64) -> Option<(u64, Address)>,
    ) -> bool {
        let is_removed = self.with_buckets(hash, |buckets| {
            let mut words = iter_words(buckets).map(|entry| (entry, entry.load(Relaxed)));
            let (entry, word) =
                words.find(|&(_, word)| word != 0 && (word ^ address.0) & ADDRESS_MASK == 0)?;
            let new = relocate(Word(word).get_hit_count());
            entry.store(new.map_or(0, |(hits, address)| Word::new(hash, hits, address).0), Release);
            Some(new.is_none())
        });
        is_removed.unwrap_or(false)
    }

    /// Rebuilds a shard with `bucket_count` buckets, and returns the number of words that it kept.
    pub fn resize_shard(&self, shard: usize, bucket_count: usize) -> usize {
        if bucket_count == 0 {
            self.shards[shard].store(None);
            return 0;
        }
        let new = Shard((0..bucket_count).map(|_| Bucket::default()).collect());
        let old = self.shards[shard].load_full();
        let words = old.iter().flat_map(|old| &old.0).flat_map(|bucket| &bucket.words);
        let copy_word = |word: &Word| {
            self.with_record(*word, |record| Some(record.key.compute_hash()))
                .is_some_and(|hash| insert_word(new.get_buckets(hash), *word))
        };
        let words = words.map(|word| Word(word.load(Relaxed))).filter(|word| word.0 != 0);
        let word_count = words.filter(copy_word).count();
        self.shards[shard].store(Some(Arc::new(new)));
        word_count
    }
}
