//! One store's use of a cache: its lookups, and the rules of admission.
//!
//! Until the cache is full it admits every block, so a store that fits has no records. A full cache
//! admits a block or a blob only if it also missed recently. So blocks that are read once evict nothing
//! and are never copied, while an evicted hot block is soon readmitted. Records follow the same rule
//! once they have their share of the capacity, and until then are admitted at their first miss. A false
//! positive always is, since its record is only a key.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::blob_map::BlobKey;
use super::block_log::get_blob_cost;
use super::block_slots::BlockSlots;
use super::budget::MemoryBudget;
use super::eviction::Contents;
use super::record::{Record, RecordKey, RecordOwner, TableRecords};
use super::segment::StoreKey;
use super::shared::{Cache, SharedCache};
use crate::engine::format::BlobAddress;

/// A long scan counts a miss as recent only within this fraction of the usual distance.
const LONG_SCAN_DISTANCE_DIVISOR: u64 = 8;
/// Metadata leaves the cache this fraction of `memory_bytes`.
const MIN_CACHE_SHARE_DIVISOR: u64 = 8;
/// A record takes at most this fraction of the cache.
const MAX_RECORD_SHARE_DIVISOR: usize = 32;

/// When a block or a blob may evict others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    MayEvict,
    /// For a long scan, which evicts only for a block that it keeps coming back to.
    OnlyIfHot,
    NoEviction,
}

pub struct BlockCache {
    cache: Arc<SharedCache>,
    store: StoreKey,
    budget: Option<Arc<MemoryBudget>>,
}

impl BlockCache {
    /// A cache of the store's own. With `memory_bytes`, it shrinks as the store's metadata grows.
    pub fn new(capacity_bytes: u64, memory_bytes: Option<u64>) -> Self {
        let Some(memory_bytes) = memory_bytes else {
            return Self::attach(SharedCache::new(capacity_bytes, None), None);
        };
        let min_cache_bytes = capacity_bytes.min(memory_bytes / MIN_CACHE_SHARE_DIVISOR);
        let budget = MemoryBudget::new(memory_bytes, min_cache_bytes);
        let cache = SharedCache::new(capacity_bytes.min(memory_bytes), Some(&budget));
        let weak_cache = Arc::downgrade(&cache);
        budget.set_reservation_hook(move || {
            weak_cache.upgrade().inspect(|cache| cache.update_contents(Contents::evict_to_limit));
        });
        Self::attach(cache, Some(budget))
    }

    /// A shared cache keeps its capacity, so `memory_bytes` limits only the store's metadata.
    pub fn with_shared_cache(shared: &Cache, memory_bytes: Option<u64>) -> Self {
        // After a fork, a thread that no longer exists may hold the inherited cache's lock.
        let cache = match shared.0.process.is_inherited() {
            true => SharedCache::new(shared.capacity_bytes(), None),
            false => shared.0.clone(),
        };
        Self::attach(cache, memory_bytes.map(|memory_bytes| MemoryBudget::new(memory_bytes, 0)))
    }

    fn attach(cache: Arc<SharedCache>, budget: Option<Arc<MemoryBudget>>) -> Self {
        let store = StoreKey(cache.allocate_id());
        cache.update_contents(|contents| _ = contents.open_stores.insert(store));
        Self { cache, store, budget }
    }

    /// `None` if the store has no `memory_bytes`.
    pub fn get_budget(&self) -> Option<&Arc<MemoryBudget>> {
        self.budget.as_ref()
    }

    pub fn create_slots(&self, block_count: usize) -> Arc<BlockSlots> {
        let segments = self.cache.segments.clone();
        Arc::new(BlockSlots::new(block_count, segments, self.store, self.get_budget()))
    }

    /// Offers a block that was just read from its file. Returns whether the cache is too short of
    /// memory to take every block, so that a point lookup should also offer its record.
    #[inline]
    pub fn offer_block(
        &self,
        table: &Arc<BlockSlots>,
        block: usize,
        bytes: &[u8],
        admission: Admission,
    ) -> bool {
        let (cache, limit_bytes) = (&*self.cache, self.cache.get_limit_bytes());
        let fits = bytes.len() <= (limit_bytes / 2).min(u32::MAX as usize);
        let Some(slots) = fits.then(|| table.get_or_allocate_slots()).flatten() else {
            return limit_bytes > 0;
        };
        let insert = |may_evict| {
            cache.try_insert(self.store, |contents| {
                if table.with(block, |_| ()).is_none() {
                    contents.insert_block(table, block, bytes, may_evict);
                }
            });
        };
        if !cache.summary.is_full.load(Relaxed) {
            insert(false);
        } else if cache.summary.is_mostly_blobs.load(Relaxed) {
            insert(true);
        } else if admission != Admission::NoEviction {
            let divisor =
                if admission == Admission::OnlyIfHot { LONG_SCAN_DISTANCE_DIVISOR } else { 1 };
            let now = cache.summary.clock.fetch_add(bytes.len() as u64, Relaxed) + 1;
            let is_recent = |time| now.saturating_sub(time) <= limit_bytes as u64 / divisor;
            if slots[block].record_miss(now).is_some_and(is_recent) {
                cache.record_share.add_block_ghost_hit(limit_bytes);
                insert(true);
            }
        }
        cache.summary.is_full.load(Relaxed)
    }

    /// Calls `read` with the entries that `table` has for `key`, if they are cached, and returns
    /// whether they are. They are empty for a false positive.
    #[inline(never)]
    pub fn with_record(
        &self,
        table: &TableRecords,
        key: &[u8],
        counts_hit: bool,
        mut read: impl FnMut(&[u8]),
    ) -> bool {
        let Some(owner) = table.owner.get() else { return false };
        let (cache, key) = (&*self.cache, RecordKey { owner_id: owner.id, key });
        let (hash, mut cost_bytes) = (key.compute_hash(), 0);
        let word = cache.record_index.find_record(key, hash, counts_hit, |record| {
            cost_bytes = record.estimate_cost_bytes();
            read(record.entries);
        });
        if counts_hit && word.is_some_and(|word| word.get_hit_count() == 0) {
            cache.record_share.add_first_hit(hash, cost_bytes, cache.get_limit_bytes());
        }
        word.is_some()
    }

    /// Offers the `entries` that a block from the file of `table` has for `key`.
    pub fn offer_record(&self, table: &TableRecords, key: &[u8], entries: &[u8]) {
        let (cache, limit_bytes) = (&*self.cache, self.cache.get_limit_bytes());
        let create_owner = || Arc::new(RecordOwner { id: cache.allocate_id(), store: self.store });
        let owner = table.owner.get_or_init(create_owner);
        let record = Record { key: RecordKey { owner_id: owner.id, key }, entries };
        let (hash, cost_bytes) = (record.key.compute_hash(), record.estimate_cost_bytes());
        if cost_bytes > limit_bytes / MAX_RECORD_SHARE_DIVISOR {
            return;
        }
        cache.record_share.add_record_miss(hash, cost_bytes, limit_bytes);
        let target_bytes = cache.record_share.get_target_bytes(limit_bytes);
        // The margin exceeds a segment, so that records which have their share do not seem to lack it.
        let is_below_target = cache.summary.record_bytes.load(Relaxed) / 8 * 9 < target_bytes;
        if entries.is_empty()
            || is_below_target
            || !cache.summary.is_full.load(Relaxed)
            || target_bytes > 0 && cache.record_index.record_miss(hash).unwrap_or(true)
        {
            cache.try_insert(self.store, |contents| {
                if cache.record_index.find_record(record.key, hash, false, |_| {}).is_none() {
                    contents.insert_record(owner, record, hash);
                    table.mark_cached();
                }
            });
        }
    }

    pub fn get_blob(&self, address: BlobAddress) -> Option<Bytes> {
        self.cache.blobs.get(BlobKey { store: self.store, address })
    }

    /// Offers a blob that was just read from its file.
    pub fn offer_blob(&self, address: BlobAddress, value: &Bytes, admission: Admission) {
        let (cache, key) = (&*self.cache, BlobKey { store: self.store, address });
        let (limit_bytes, is_full) = (cache.get_limit_bytes(), cache.summary.is_full.load(Relaxed));
        let may_evict = is_full
            && admission == Admission::MayEvict
            && cache.blobs.record_miss(key, limit_bytes);
        if get_blob_cost(value) > limit_bytes / 2 || is_full && !may_evict {
            return;
        }
        if may_evict {
            cache.record_share.add_block_ghost_hit(limit_bytes);
        }
        cache.try_insert(self.store, |contents| {
            if cache.blobs.get(key).is_none() {
                contents.insert_blob(key, value, may_evict);
            }
        });
    }

    /// The memory of the whole cache, also if it is shared.
    pub fn memory_bytes(&self) -> usize {
        self.cache.summary.used_bytes.load(Relaxed)
    }

    /// Frees the segments whose tables have all been dropped.
    pub fn free_unused_segments(&self) {
        self.cache.update_contents(Contents::free_unused_segments);
    }

    /// Removes the store's entries, and admits no more.
    pub fn close(&self) {
        if !self.cache.process.is_inherited() {
            self.cache.update_contents(|contents| contents.remove_store(self.store));
        }
    }
}

impl Drop for BlockCache {
    fn drop(&mut self) {
        self.close();
    }
}
