//! A cache, which any number of stores can share.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::blob_map::BlobMap;
use super::block_log::BlockLog;
use super::budget::MemoryBudget;
use super::eviction::Contents;
use super::record_index::RecordIndex;
use super::record_log::RecordLog;
use super::record_share::RecordShare;
use super::segment::{SegmentAllocator, SegmentTable, StoreKey};
use crate::fork::ProcessToken;

/// A cache of data blocks, hot records and blobs, for stores to share. A clone is the same cache.
///
/// The busier stores get more of it, and a store's entries leave it when the store is closed.
///
/// ```
/// use skipstone::{Cache, Options};
///
/// let cache = Cache::new(256 << 20);
/// let options = Options::new().cache(&cache);
/// let stores = [options.open_in_memory()?, options.open_in_memory()?];
/// for db in &stores {
///     db.insert("key", "value")?;
///     db.flush()?;
///     db.get("key")?;
/// }
/// assert!(cache.used_bytes() > 0);
/// drop(stores);
/// assert_eq!(cache.used_bytes(), 0);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "block_cache", alias = "row_cache")]
pub struct Cache(pub(super) Arc<SharedCache>);

impl Cache {
    /// An empty cache. It takes memory as it fills, up to `capacity_bytes`.
    pub fn new(capacity_bytes: u64) -> Self {
        Self(SharedCache::new(capacity_bytes, None))
    }

    /// The capacity that the cache was created with.
    pub fn capacity_bytes(&self) -> u64 {
        self.0.capacity_bytes
    }

    /// The memory that the cache holds now, for all of its stores.
    pub fn used_bytes(&self) -> u64 {
        self.0.summary.used_bytes.load(Relaxed) as u64
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("capacity_bytes", &self.capacity_bytes())
            .field("used_bytes", &self.used_bytes())
            .finish()
    }
}

/// Copies of the state of the [`Contents`], for admission to read without the lock.
#[derive(Default)]
#[repr(align(64))]
pub struct Summary {
    pub is_full: AtomicBool,
    pub is_mostly_blobs: AtomicBool,
    pub used_bytes: AtomicUsize,
    pub record_bytes: AtomicUsize,
    /// The bytes of all blocks that have missed while the cache was full.
    pub clock: AtomicU64,
}

pub struct SharedCache {
    capacity_bytes: u64,
    /// The budget whose metadata displaces this cache.
    budget: Option<Arc<MemoryBudget>>,
    pub process: ProcessToken,
    pub segments: SegmentTable,
    pub record_index: Arc<RecordIndex>,
    pub blobs: Arc<BlobMap>,
    pub record_share: RecordShare,
    pub summary: Summary,
    last_id: AtomicU64,
    contents: Box<Mutex<Contents>>,
}

fn clamp_capacity(capacity_bytes: u64) -> usize {
    capacity_bytes.min(isize::MAX as u64) as usize
}

impl SharedCache {
    pub fn new(capacity_bytes: u64, budget: Option<&Arc<MemoryBudget>>) -> Arc<Self> {
        let max_bytes = clamp_capacity(capacity_bytes);
        let (segments, blobs) = (SegmentTable::new(max_bytes), Arc::<BlobMap>::default());
        let record_index = Arc::new(RecordIndex::new(segments.clone(), max_bytes));
        let contents = Contents {
            allocator: SegmentAllocator::new(segments.clone(), max_bytes),
            blocks: BlockLog::new(blobs.clone()),
            records: RecordLog::new(record_index.clone()),
            open_stores: HashSet::new(),
            allowed_record_bytes: 0,
            is_full: false,
        };
        Arc::new(Self {
            capacity_bytes,
            budget: budget.cloned(),
            process: ProcessToken::current(),
            segments,
            record_index,
            blobs,
            record_share: RecordShare::default(),
            summary: Summary::default(),
            last_id: AtomicU64::new(0),
            contents: Box::new(Mutex::new(contents)),
        })
    }

    /// A new ID for a store or a table.
    pub fn allocate_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// The capacity, or what the metadata leaves of the budget if that is less.
    pub fn get_limit_bytes(&self) -> usize {
        let available_bytes =
            self.budget.as_deref().map_or(usize::MAX, MemoryBudget::get_unreserved_bytes);
        clamp_capacity(self.capacity_bytes).min(available_bytes)
    }

    pub fn update_contents(&self, update: impl FnOnce(&mut Contents)) {
        self.apply_update(self.contents.lock(), update);
    }

    /// Calls `insert`, unless `store` is closed or another thread has the lock: a reader does not wait.
    pub fn try_insert(&self, store: StoreKey, insert: impl FnOnce(&mut Contents)) {
        if let Some(contents) = self.contents.try_lock()
            && contents.open_stores.contains(&store)
        {
            self.apply_update(contents, insert);
        }
    }

    fn apply_update(&self, mut contents: MutexGuard<Contents>, update: impl FnOnce(&mut Contents)) {
        let limit_bytes = self.get_limit_bytes();
        contents.allocator.limit_bytes = limit_bytes;
        contents.allowed_record_bytes = self.record_share.get_allowed_bytes(limit_bytes);
        update(&mut contents);
        contents.allocator.drop_spare();
        let Contents { allocator, blocks, records, is_full, .. } = &*contents;
        self.summary.is_full.store(*is_full, Relaxed);
        self.summary.is_mostly_blobs.store(blocks.is_mostly_blobs(allocator), Relaxed);
        self.summary.used_bytes.store(allocator.used_bytes, Relaxed);
        self.summary.record_bytes.store(records.size_bytes(), Relaxed);
    }
}
