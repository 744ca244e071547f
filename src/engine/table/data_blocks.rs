//! A table's data blocks: finds the block for a key, and reads it from the cache or the file.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::block::{Block, estimate_directory_bytes};
use super::block_trailer::unpack_block;
use super::context::{ReadMode, TableFile};
use super::index::BlockIndex;
use crate::engine::cache::{Admission, BlockSlots};
use crate::engine::directory::get_range_len;
use crate::error::Result;
use crate::fs::{ReadAhead, ReadPattern};

const SPARE_BUFFER_BYTES: usize = 64 << 10;

thread_local! {
    /// The buffer of this thread's last block read, which is probably still in the CPU cache.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A data block's zero-based index in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockNumber(pub usize);

pub struct DataBlocks {
    pub(super) index: BlockIndex,
    pub(super) cache_slots: Arc<BlockSlots>,
    /// The size of the tags and offsets in the table's average block.
    pub(super) directory_bytes: usize,
    pub(super) file: TableFile,
}

impl DataBlocks {
    pub(super) fn new(file: TableFile, index: BlockIndex, key_count: u64) -> Self {
        Self {
            cache_slots: file.context.block_cache.create_slots(index.block_count()),
            directory_bytes: estimate_directory_bytes(key_count / index.block_count() as u64),
            index,
            file,
        }
    }

    pub fn get_file_and_index(&self) -> (&TableFile, &BlockIndex) {
        (&self.file, &self.index)
    }

    /// The one block that can hold `key`.
    #[inline]
    pub fn find_block(&self, key: &[u8]) -> BlockNumber {
        BlockNumber(self.index.fences.rank(key))
    }

    /// Like [`find_block`](Self::find_block), for a block that is read immediately: prefetches the
    /// cache slots of the candidate blocks during the last step of the search, and then the block.
    #[inline]
    pub fn find_block_and_prefetch(&self, key: &[u8]) -> BlockNumber {
        let prefetch_slots = |candidates| self.cache_slots.prefetch_all(candidates);
        let block = BlockNumber(self.index.fences.rank_with_hint(key, prefetch_slots));
        self.prefetch_directory(block);
        block
    }

    #[inline]
    pub fn prefetch_cache_slot(&self, block: BlockNumber) {
        self.cache_slots.prefetch(block.0);
    }

    #[inline]
    pub fn prefetch_directory(&self, block: BlockNumber) {
        self.cache_slots.prefetch_block(block.0, self.directory_bytes);
    }

    /// Calls `search` with a block, if the cache has it.
    #[inline]
    pub fn with_cached<T>(&self, block: BlockNumber, search: impl FnOnce(Block) -> T) -> Option<T> {
        self.cache_slots.with(block.0, |cached| search(Block::new(cached)))
    }

    /// Calls `search` with a block from the cache or else the file, and leaves the cache as it is.
    pub fn with_block(&self, block: BlockNumber, mut search: impl FnMut(Block)) -> Result<()> {
        if self.with_cached(block, &mut search).is_none() {
            self.read_block(block, false, ReadMode::Blocking, |block, _| search(block))?;
        }
        Ok(())
    }

    /// Reads a block from the file, offers it to the cache if `fills_cache`, and passes it to
    /// `search`, with whether the cache should be offered records too. Returns whether `mode` allowed that.
    pub fn read_block(
        &self,
        block: BlockNumber,
        fills_cache: bool,
        mode: ReadMode,
        search: impl FnOnce(Block, bool),
    ) -> Result<bool> {
        let byte_range = self.index.get_byte_range(block.0..block.0 + 1);
        let (stored, mut buffer) =
            (0..get_range_len(&byte_range), SPARE_BUFFER.try_with(Cell::take).unwrap_or_default());
        buffer.resize(buffer.len().max(stored.end), 0);
        if !self.file.read_at(
            &mut buffer[stored.clone()],
            byte_range.start,
            mode,
            Some(ReadPattern::Random),
        )? {
            return Ok(false);
        }
        let bytes = self.unpack(block.0, &mut buffer, stored.clone(), stored.end)?;
        let bytes = &buffer[bytes];
        let cache = &self.file.context.block_cache;
        let offers_records = fills_cache
            && cache.offer_block(&self.cache_slots, block.0, bytes, Admission::MayEvict);
        search(Block::new(bytes), offers_records);
        if buffer.capacity() <= SPARE_BUFFER_BYTES {
            let _ = SPARE_BUFFER.try_with(|spare| spare.set(buffer));
        }
        Ok(true)
    }

    #[inline]
    pub fn read_ahead(&self, block: BlockNumber) -> Option<ReadAhead> {
        self.file.read_ahead(self.index.get_byte_range(block.0..block.0 + 1))
    }

    /// Calls [`unpack_block`], and adds the path and offset of any corruption to the error.
    #[inline]
    pub(super) fn unpack(
        &self,
        block: usize,
        buffer: &mut Vec<u8>,
        stored: Range<usize>,
        spare_offset: usize,
    ) -> Result<Range<usize>> {
        let start = || self.index.get_byte_range(block..block + 1).start;
        unpack_block(buffer, stored, spare_offset)
            .map_err(|error| self.file.convert_block_error(start(), error))
    }

    pub fn memory_bytes(&self) -> usize {
        self.index.memory_bytes() + self.cache_slots.memory_bytes()
    }
}
