//! A cached record: what one table's data block holds for one key.
//!
//! ```text
//! | owner: varint | key: string | entries: string |
//! ```
//!
//! The entries are the block's own bytes, with their sequences, and a table never changes. So a record
//! is right for every snapshot, and no write invalidates it. A record of a false positive has no entries.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_64;

use super::segment::StoreKey;
use crate::coding::{Decoder, Encode};
use crate::filter::KeyHash;

/// Identifies a table within a cache. Its records are dropped once this is.
pub struct RecordOwner {
    pub id: u64,
    pub store: StoreKey,
}

/// A table's state in the record cache.
#[derive(Default)]
pub struct TableRecords {
    has_records: AtomicBool,
    pub(super) owner: OnceLock<Arc<RecordOwner>>,
}

impl TableRecords {
    /// Until a record of the table is admitted, its lookups skip the record index.
    #[inline]
    pub fn has_records(&self) -> bool {
        self.has_records.load(Relaxed)
    }

    pub(super) fn mark_cached(&self) {
        // Every lookup in the table reads this cache line, so it is written only once.
        if !self.has_records() {
            self.has_records.store(true, Relaxed);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RecordKey<'a> {
    pub owner_id: u64,
    pub key: &'a [u8],
}

impl RecordKey<'_> {
    /// Keys that collide cost only cache misses, so the hash needs no secret.
    #[inline]
    pub fn compute_hash(self) -> KeyHash {
        KeyHash(xxh3_64(self.key)).mix_salt(self.owner_id)
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: RecordKey<'a>,
    pub entries: &'a [u8],
}

impl<'a> Record<'a> {
    /// The usual size of a record's header and of its share of the index.
    const OVERHEAD_BYTES: usize = 16;

    pub fn estimate_cost_bytes(self) -> usize {
        self.key.key.len() + self.entries.len() + Self::OVERHEAD_BYTES
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(self.key.owner_id);
        out.put_string(self.key.key);
        out.put_string(self.entries);
    }

    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        let key = RecordKey { owner_id: input.varint()?, key: input.string()? };
        Some(Self { key, entries: input.string()? })
    }
}
