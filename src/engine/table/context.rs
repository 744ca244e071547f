//! The state that the tables of one store share, and one table's access to its file.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::block_trailer::BlockError;
use crate::coding::Decoder;
use crate::engine::cache::{BlockCache, FileCache, FileSlot};
use crate::engine::clock::Clock;
use crate::engine::directory::{Directory, RandomAccessFile};
use crate::engine::format::{DecodeResult, FileName, FileType, TableId};
use crate::engine::merge::MergeFunctions;
use crate::engine::metrics::{MetricsAggregator, StoreCounters};
use crate::error::{Error, Result};
use crate::filter::KeyHasher;
use crate::fs::{ReadAhead, ReadPattern};

pub struct TableContext {
    pub directory: Directory,
    /// Whether each read is a network request.
    pub is_remote: bool,
    pub hasher: Arc<KeyHasher>,
    pub clock: Clock,
    pub merge_functions: MergeFunctions,
    pub counters: StoreCounters,
    pub aggregator: Mutex<MetricsAggregator>,
    pub block_cache: BlockCache,
    file_cache: FileCache,
    pub filter_memory_bytes: Option<u64>,
    /// The unreserved part of `filter_memory_bytes`.
    available_filter_bytes: AtomicU64,
}

impl TableContext {
    pub fn new(
        directory: Directory,
        hasher: Arc<KeyHasher>,
        cache_bytes: u64,
        max_open_files: usize,
        filter_memory_bytes: Option<u64>,
    ) -> Arc<Self> {
        Self::with_clock(
            directory,
            hasher,
            BlockCache::new(cache_bytes, None),
            max_open_files,
            filter_memory_bytes,
            Clock::default(),
        )
    }

    pub fn with_clock(
        directory: Directory,
        hasher: Arc<KeyHasher>,
        block_cache: BlockCache,
        max_open_files: usize,
        filter_memory_bytes: Option<u64>,
        clock: Clock,
    ) -> Arc<Self> {
        // A tool's smaller limit is its own.
        let is_limit_shared = directory.fs.shares_open_file_budget()
            && max_open_files == directory.fs.open_file_budget();
        let file_cache = FileCache::new(max_open_files, is_limit_shared);
        Arc::new(Self {
            clock,
            merge_functions: MergeFunctions::default(),
            is_remote: directory.fs.traffic().is_some(),
            directory,
            hasher,
            counters: StoreCounters::default(),
            aggregator: Mutex::default(),
            block_cache,
            file_cache,
            filter_memory_bytes,
            available_filter_bytes: filter_memory_bytes.unwrap_or(u64::MAX).into(),
        })
    }

    /// A context for tools, in which every byte comes from its file.
    pub fn without_cache(directory: &Directory, max_open_files: usize) -> Arc<Self> {
        Self::new(directory.clone(), KeyHasher::new(0), 0, max_open_files, None)
    }

    /// Removes the store's entries from the cache, and closes the open files.
    pub fn release_resources(&self) {
        self.block_cache.close();
        self.file_cache.close_all();
    }
}

/// A reservation of filter memory. It is taken before the filter is read, and returned when the
/// last reader drops the filter, so the limit holds at every moment.
pub struct FilterMemory {
    context: Arc<TableContext>,
    size_bytes: u64,
}

impl FilterMemory {
    pub fn reserve(context: &Arc<TableContext>, size_bytes: u64) -> Option<Self> {
        context
            .available_filter_bytes
            .try_update(Relaxed, Relaxed, |available| available.checked_sub(size_bytes))
            .ok()?;
        Some(Self { context: context.clone(), size_bytes })
    }
}

impl Drop for FilterMemory {
    fn drop(&mut self) {
        self.context.available_filter_bytes.fetch_add(self.size_bytes, Relaxed);
    }
}

/// Whether a read may wait for the device or the network. A caller with several reads to make tries
/// them without waiting, and otherwise starts them all before it waits for any.
#[derive(Clone, Copy)]
pub enum ReadMode {
    Blocking,
    NonBlocking,
}

/// The file of a table or of blobs, which the file cache opens on demand.
#[derive(Clone)]
pub struct TableFile {
    pub context: Arc<TableContext>,
    pub name: FileName,
    slot: Arc<FileSlot>,
}

impl TableFile {
    pub fn new(context: &Arc<TableContext>, id: TableId) -> Self {
        Self::with_name(context, FileName::Table(id))
    }

    pub fn with_name(context: &Arc<TableContext>, name: FileName) -> Self {
        Self { context: context.clone(), name, slot: Arc::default() }
    }

    #[inline]
    pub fn with<T>(&self, read: impl FnOnce(&RandomAccessFile) -> Result<T>) -> Result<T> {
        self.context.file_cache.with(&self.slot, &self.context.directory, self.name, read)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.with(|file| file.read(range))
    }

    /// Reads and decodes a meta block that ends with a checksum. `part` names it in errors.
    pub fn read_checksummed<T>(
        &self,
        range: Range<u64>,
        part: &str,
        decode: impl FnOnce(&mut Decoder) -> DecodeResult<T>,
    ) -> Result<T> {
        self.with(|file| {
            FileType::TABLE.decode_checksummed(
                &file.read(range.clone())?,
                (&file.path, range.start, part),
                decode,
            )
        })
    }

    /// Fills `buffer` from `offset`, and returns whether `mode` allowed that.
    #[inline]
    pub fn read_at(
        &self,
        buffer: &mut [u8],
        offset: u64,
        mode: ReadMode,
        pattern: Option<ReadPattern>,
    ) -> Result<bool> {
        if matches!(mode, ReadMode::NonBlocking) && self.context.is_remote {
            return Ok(false);
        }
        self.with(|file| {
            pattern.inspect(|&pattern| file.set_read_pattern(pattern));
            match mode {
                ReadMode::Blocking => file.read_at(buffer, offset).map(|()| true),
                ReadMode::NonBlocking => file.try_read_at(buffer, offset),
            }
        })
    }

    /// Starts a read of `range`. Errors are ignored here, and reported by the read itself.
    pub fn read_ahead(&self, range: Range<u64>) -> Option<ReadAhead> {
        self.with(|file| Ok(file.read_ahead(range))).ok()?
    }

    pub fn path(&self) -> PathBuf {
        self.context.directory.get_path(self.name)
    }

    pub fn corrupt(&self, offset: u64, reason: impl Into<String>) -> Error {
        Error::corrupt(&self.path(), offset, reason)
    }

    /// Describes a failure to unpack the data block at `offset`.
    #[cold]
    pub fn convert_block_error(&self, offset: u64, error: BlockError) -> Error {
        match error {
            BlockError::ChecksumMismatch => {
                self.corrupt(offset, "checksum mismatch in a data block")
            }
            BlockError::Invalid(error) => {
                FileType::TABLE.convert_error(error, &self.path(), offset, "data block")
            }
        }
    }
}
