//! A table with its filter, which a point lookup probes, and its range filter, which a scan probes.
//!
//! Each filter is loaded on its first probe. They are separate from the [`Table`], so that they can
//! be replaced, and so that an iterator which holds the table holds no filter memory.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::context::FilterMemory;
use super::filter_file::{FilterFileLayout, open_filter_file, read_filter_block};
use super::meta_blocks::{read_table_filter, read_table_range_filter};
use super::range_filter::read_range_filter_block;
use super::reader::Table;
use crate::engine::cache::{LazyPart, PartRef};
use crate::engine::directory::RandomAccessFile;
use crate::engine::format::{FileName, FilterId, FilterRecord, Sequence};
use crate::engine::metrics::{TableCounters, TableMetrics};
use crate::error::{Error, Result};
use crate::filter::{Filter, KeyHash, RangeFilter, Verdict};
use crate::fs::ReadAhead;

/// How many times a filter read is retried after an I/O error.
const MAX_READ_RETRIES: u32 = 8;

pub struct LoadedFilter<F = Filter> {
    filter: F,
    _memory: FilterMemory,
}

impl<F> Deref for LoadedFilter<F> {
    type Target = F;

    #[inline(always)]
    fn deref(&self) -> &F {
        &self.filter
    }
}

type LoadedRangeFilter = LoadedFilter<Box<RangeFilter>>;

pub struct FilteredTable {
    filter: LazyPart<LoadedFilter>,
    /// The table's salt, if its hash can be derived from the store's hash of the key.
    shared_salt: Option<u64>,
    /// A copy of the table's property, in a cache line that the lookup has read.
    pub base_sequence: Sequence,
    pub counters: Arc<TableCounters>,
    pub table: Arc<Table>,
    /// The filter file, if there is one, is not deleted while this `Arc` is held.
    pub filter_file: Arc<Option<FilterId>>,
    filter_bytes: u64,
    /// Whether the filter stays on disk, to keep within `filter_memory_bytes`.
    is_unloaded: bool,
    failed_read_count: AtomicU32,
    range_filter: LazyPart<LoadedRangeFilter>,
    range_filter_bytes: u64,
    is_range_filter_unloaded: bool,
}

impl FilteredTable {
    /// `previous` is the same table in an earlier `Version`, and is returned if nothing has
    /// changed.
    pub fn new(
        table: Arc<Table>,
        record: &FilterRecord,
        is_unloaded: bool,
        is_range_filter_unloaded: bool,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let (filter_bytes, range_filter_bytes) =
            (record.size_bytes, record.get_range_filter_bytes());
        let filter_file = match previous.filter(|previous| {
            (*previous.filter_file, previous.filter_bytes) == (record.file, filter_bytes)
                && previous.range_filter_bytes == range_filter_bytes
        }) {
            Some(previous)
                if previous.is_unloaded == is_unloaded
                    && previous.is_range_filter_unloaded == is_range_filter_unloaded =>
            {
                return previous.clone();
            }
            Some(previous) => previous.filter_file.clone(),
            None => Arc::new(record.file),
        };
        let store_seed = table.file.context.hasher.get_seed();
        let parameters =
            table.hasher.get_parameters().filter(|parameters| parameters.seed == store_seed);
        Arc::new(Self {
            filter: match is_unloaded || filter_bytes == 0 {
                true => LazyPart::new_absent(),
                false => LazyPart::new(table.file.context.block_cache.get_budget()),
            },
            shared_salt: parameters.map(|parameters| parameters.salt),
            base_sequence: table.metadata.properties.base_sequence,
            counters: Arc::default(),
            filter_file,
            filter_bytes,
            is_unloaded,
            failed_read_count: AtomicU32::new(0),
            range_filter: match is_range_filter_unloaded || range_filter_bytes == 0 {
                true => LazyPart::new_absent(),
                false => LazyPart::new(table.file.context.block_cache.get_budget()),
            },
            range_filter_bytes,
            is_range_filter_unloaded,
            table,
        })
    }

    /// Derives this table's hash of `key` from `store_hash`.
    #[inline(always)]
    pub fn derive_hash(&self, key: &[u8], store_hash: KeyHash) -> KeyHash {
        match self.shared_salt {
            Some(salt) => store_hash.mix_salt(salt),
            None => self.hash_key_again(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn hash_key_again(&self, key: &[u8]) -> KeyHash {
        self.table.hasher.hash_key(key)
    }

    /// A table without a filter always returns `Maybe`. Unless `may_load`, so does one whose filter is
    /// not in memory.
    #[inline(always)]
    pub fn probe_filter(&self, hash: KeyHash, may_load: bool) -> Verdict {
        match self.filter.get_permanent() {
            Some(Some(filter)) => filter.dispatch_with_bloom_inlined(
                #[inline(always)]
                |filter, hash| filter.check(hash),
                hash,
            ),
            Some(None) => Verdict::Maybe,
            None => self.probe_lazy_filter(hash, may_load),
        }
    }

    #[cold]
    #[inline(never)]
    fn probe_lazy_filter(&self, hash: KeyHash, may_load: bool) -> Verdict {
        let filter = if may_load { self.filter() } else { self.filter.get() };
        filter.map_or(Verdict::Maybe, |filter| filter.check(hash))
    }

    #[inline(always)]
    pub fn prefetch_filter(&self, hash: KeyHash) {
        match self.filter.get_permanent() {
            Some(Some(filter)) => filter.dispatch_with_bloom_inlined(
                #[inline(always)]
                |filter, hash| filter.prefetch(hash),
                hash,
            ),
            Some(None) => {}
            None => self.prefetch_lazy_filter(hash),
        }
    }

    #[cold]
    #[inline(never)]
    fn prefetch_lazy_filter(&self, hash: KeyHash) {
        self.filter.peek().inspect(|filter| filter.prefetch(hash));
    }

    #[inline]
    pub fn filter(&self) -> Option<PartRef<'_, LoadedFilter>> {
        self.filter.get().or_else(|| self.load_filter().ok()?)
    }

    pub fn get_loaded_filter(&self) -> Option<PartRef<'_, LoadedFilter>> {
        self.filter.peek()
    }

    /// Whether the filter is on the disk but not in memory.
    pub fn needs_filter_read(&self) -> bool {
        self.filter.needs_load()
    }

    /// The memory of the parts that are loaded.
    pub fn memory_bytes(&self) -> usize {
        let range_filter_bytes =
            self.range_filter.peek().map_or(0, |_| self.range_filter_bytes as usize);
        self.table.memory_bytes()
            + range_filter_bytes
            + self.filter.peek().map_or(0, |filter| filter.as_bytes().len())
    }

    /// Reads the filter from the disk, whether or not it is loaded.
    pub fn read_filter(&self) -> Result<Option<Filter>> {
        match *self.filter_file {
            _ if self.filter_bytes == 0 => Ok(None),
            None => read_table_filter(&self.table.file, self.table.get_layout()?),
            Some(id) => self
                .open_filter_file(id)
                .and_then(|(file, layout)| read_filter_block(&file, layout.filter)),
        }
    }

    fn open_filter_file(&self, id: FilterId) -> Result<(RandomAccessFile, FilterFileLayout)> {
        let Table { file, metadata, .. } = &*self.table;
        open_filter_file(&file.context.directory, id, metadata.properties.content_hash)
    }

    /// A filter only saves time, so a table with a corrupt one is read without it. Other failures
    /// may be transient, so the next probe retries, unless reads of an open table keep failing.
    fn discard_if_unreadable<F>(&self, filter: Result<Option<F>>) -> Result<Option<F>> {
        let warn = |error: &_| tracing::warn!(%error, "reading the table without its filter");
        match filter.inspect_err(warn) {
            Err(Error::Corrupt { .. } | Error::UnsupportedFormat { .. }) => Ok(None),
            Err(Error::Io { .. })
                if self.table.file.with(|_| Ok(())).is_ok()
                    && self.failed_read_count.fetch_add(1, Relaxed) >= MAX_READ_RETRIES =>
            {
                Ok(None)
            }
            filter => filter,
        }
    }

    #[cold]
    fn load_filter(&self) -> Result<Option<PartRef<'_, LoadedFilter>>> {
        self.load_part(&self.filter, self.filter_bytes, || {
            let filter = self.read_filter()?;
            if let Some(filter) = &filter {
                self.counters.predicted_rate.get_or_init(|| filter.predicted_rate());
                self.failed_read_count.store(0, Relaxed);
            }
            Ok(filter)
        })
    }

    /// Loads a filter of `size_bytes`, if it fits both `filter_memory_bytes` and `memory_bytes`.
    fn load_part<'a, F: Send + Sync + 'static>(
        &self,
        part: &'a LazyPart<LoadedFilter<F>>,
        size_bytes: u64,
        read: impl FnOnce() -> Result<Option<F>>,
    ) -> Result<Option<PartRef<'a, LoadedFilter<F>>>> {
        let Some(_memory) = FilterMemory::reserve(&self.table.file.context, size_bytes) else {
            return Ok(None);
        };
        part.load_optional(size_bytes as usize, || {
            Ok(self.discard_if_unreadable(read())?.map(|filter| LoadedFilter { filter, _memory }))
        })
    }

    /// Loads the range filter if need be. `None` if the table is scanned without one.
    #[inline]
    pub fn get_range_filter(&self) -> Option<PartRef<'_, LoadedRangeFilter>> {
        self.range_filter.get().or_else(|| self.load_range_filter().ok()?)
    }

    /// Whether the manifest lists a range filter, and it fits `filter_memory_bytes`.
    pub fn has_range_filter(&self) -> bool {
        self.range_filter_bytes > 0 && !self.is_range_filter_unloaded
    }

    /// Reads the range filter from the disk, whether or not it is loaded.
    pub fn read_range_filter(&self) -> Result<Option<RangeFilter>> {
        match *self.filter_file {
            _ if self.range_filter_bytes == 0 => Ok(None),
            None => read_table_range_filter(&self.table.file, self.table.get_layout()?),
            Some(id) => self
                .open_filter_file(id)
                .and_then(|(file, layout)| read_range_filter_block(&file, layout.range_filter)),
        }
    }

    #[cold]
    fn load_range_filter(&self) -> Result<Option<PartRef<'_, LoadedRangeFilter>>> {
        self.load_part(&self.range_filter, self.range_filter_bytes, || {
            Ok(self.read_range_filter()?.map(Box::new))
        })
    }

    /// Whether an attempt to load the range filter has found it corrupt.
    pub fn is_range_filter_corrupt(&self) -> bool {
        self.range_filter.is_absent() && self.has_range_filter()
    }

    /// Starts the reads that [`load`](Self::load) will make. The filter blocks follow the index.
    pub fn read_ahead(&self) -> [Option<ReadAhead>; 2] {
        let Ok(layout) = self.table.get_layout() else { return Default::default() };
        let (file, blocks) = (&self.table.file, &layout.blocks);
        let filter_bytes = match self.range_filter.needs_load() {
            true => self.filter_bytes + self.range_filter_bytes,
            false if self.needs_filter_read() => self.filter_bytes,
            false => 0,
        };
        let end = blocks.index.end + if self.filter_file.is_none() { filter_bytes } else { 0 };
        let filter_file_read = self.filter_file.filter(|_| filter_bytes > 0).and_then(|id| {
            file.context.directory.open(FileName::Filter(id)).ok()?.read_ahead(0..filter_bytes)
        });
        [file.read_ahead(blocks.index.start..end.min(blocks.properties.start)), filter_file_read]
    }

    /// Loads the index and the filters now. Corruption is reported by the reads that encounter it.
    pub fn load(&self) -> Result<()> {
        if self.range_filter.needs_load() {
            self.load_range_filter()?;
        }
        match self.table.data() {
            Ok(_) | Err(Error::Corrupt { .. }) if !self.needs_filter_read() => Ok(()),
            Ok(_) | Err(Error::Corrupt { .. }) => self.load_filter().map(drop),
            Err(error) => Err(error),
        }
    }

    /// Whether an attempt to load the filter has found it corrupt.
    pub fn is_filter_corrupt(&self) -> bool {
        self.filter.is_absent() && self.filter_bytes > 0 && !self.is_unloaded
    }

    /// The table's description and sizes, without its counters. With a `record`, a filter that has
    /// not been read yet is described by that, and no file is read.
    pub fn describe(
        &self,
        level: usize,
        run: usize,
        record: Option<&FilterRecord>,
    ) -> TableMetrics {
        if record.is_none() {
            self.get_range_filter();
        }
        let range_filter_is_damaged = self.is_range_filter_corrupt();
        let is_range_filter_usable = self.has_range_filter() && !range_filter_is_damaged;
        let describe_table = || TableMetrics {
            range_filter_bytes: if is_range_filter_usable { self.range_filter_bytes } else { 0 },
            range_filter_is_damaged,
            range_filter_is_unloaded: self.is_range_filter_unloaded,
            ..self.table.describe()
        };
        match record {
            Some(FilterRecord { spec, .. }) if self.needs_filter_read() => {
                let key_count = self.table.metadata.properties.key_count;
                let predicted_rate = Filter::predict_rate(*spec, key_count, self.filter_bytes);
                let filter_bytes = self.filter_bytes;
                return TableMetrics {
                    level,
                    run,
                    filter_bytes,
                    predicted_rate,
                    ..describe_table()
                };
            }
            Some(_) => {}
            None => _ = self.table.data(),
        }
        let loaded_filter = self.filter.peek().or_else(|| self.filter());
        let filter = loaded_filter.as_ref().map(|loaded| &loaded.filter);
        let bloom_filter = filter.filter(|filter| filter.hashes().is_some());
        TableMetrics {
            level,
            run,
            filter: filter.map(Filter::kind),
            filter_bytes: filter.map_or(0, |filter| filter.as_bytes().len() as u64),
            filter_is_damaged: self.is_filter_corrupt(),
            filter_is_unloaded: filter.is_none()
                && self.filter_bytes > 0
                && !self.is_filter_corrupt(),
            hashes: filter.and_then(Filter::hashes),
            share_of_bits_set: bloom_filter.map(Filter::share_of_bits_set),
            prefix_filter: filter.and_then(Filter::prefix_rule),
            predicted_rate: self.counters.predicted_rate(),
            ..describe_table()
        }
    }
}
