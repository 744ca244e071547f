//! The cached blobs, by address. `block_cache` decides which are here.
//!
//! Each blob is an allocation of its own, so a hit shares it with the caller and copies nothing.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::Bytes;
use parking_lot::RwLock;

use super::recent_misses::RecentMisses;
use super::segment::StoreKey;
use crate::engine::format::BlobAddress;
use crate::filter::KeyHash;

const SHARD_COUNT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlobKey {
    pub store: StoreKey,
    pub address: BlobAddress,
}

impl BlobKey {
    fn compute_hash(self) -> KeyHash {
        KeyHash(self.address.offset).mix_salt(self.address.origin << 32).mix_salt(self.store.0)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(RwLock<HashMap<BlobKey, Bytes>>);

#[derive(Default)]
pub struct BlobMap {
    shards: [Shard; SHARD_COUNT],
    recent_misses: OnceLock<RecentMisses>,
}

impl BlobMap {
    fn get_shard(&self, key: BlobKey) -> &RwLock<HashMap<BlobKey, Bytes>> {
        &self.shards[key.compute_hash().place(SHARD_COUNT)].0
    }

    pub fn get(&self, key: BlobKey) -> Option<Bytes> {
        self.get_shard(key).read().get(&key).cloned()
    }

    pub fn insert(&self, key: BlobKey, value: Bytes) {
        self.get_shard(key).write().insert(key, value);
    }

    pub fn remove(&self, key: BlobKey) -> Option<Bytes> {
        self.get_shard(key).write().remove(&key)
    }

    /// Records a miss, and returns whether `key` also missed recently.
    pub fn record_miss(&self, key: BlobKey, capacity_bytes: usize) -> bool {
        let misses = self.recent_misses.get_or_init(|| RecentMisses::new(capacity_bytes, 1));
        misses.get_bucket(key.compute_hash()).record_miss(key.compute_hash())
    }
}
