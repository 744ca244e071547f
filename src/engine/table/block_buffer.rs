//! The file reads of a [`TableCursor`](super::TableCursor). A read takes more blocks as a scan grows.

use std::ops::Range;

use super::context::ReadMode;
use super::data_blocks::DataBlocks;
use crate::engine::cache::Admission;
use crate::engine::cursor::Direction;
use crate::engine::directory::get_range_len;
use crate::engine::metrics::StoreEvent;
use crate::error::Result;
use crate::fs::{ReadAhead, ReadPattern};

/// The maximum size of one read, unless a single block is larger.
const READ_AHEAD_BYTES: usize = 128 << 10;
/// The maximum size of one remote read, where latency costs more than bandwidth.
const REMOTE_READ_AHEAD_BYTES: usize = 4 << 20;
/// After this many blocks a scan counts as long: it reads ahead, and rarely evicts a cached block.
const SHORT_SCAN_BLOCKS: usize = 8;

/// How a cursor uses the block cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CachePolicy {
    Scan,
    /// Uses the cache, but neither fills it nor counts its reads.
    Lookahead,
    /// A compaction or a refilter reads each block once, so it neither uses nor fills the cache.
    Maintenance,
}

#[derive(Clone, Copy)]
pub(super) struct AccessPattern {
    pub direction: Direction,
    pub cache_policy: CachePolicy,
    pub visited_block_count: usize,
}

impl AccessPattern {
    fn is_long(self) -> bool {
        self.visited_block_count > SHORT_SCAN_BLOCKS
    }

    /// The blocks that one read fetches, from `first` on.
    fn choose_blocks(self, data: &DataBlocks, first: usize) -> Range<usize> {
        let (max_extra_blocks, limit_bytes) = match (self.cache_policy, data.file.context.is_remote)
        {
            (_, true) => {
                (SHORT_SCAN_BLOCKS * self.visited_block_count.max(1), REMOTE_READ_AHEAD_BYTES)
            }
            (CachePolicy::Maintenance, _) => (usize::MAX, READ_AHEAD_BYTES),
            _ if self.is_long() => (self.visited_block_count, READ_AHEAD_BYTES),
            _ => (0, 0),
        };
        let extend_range = |extra_blocks| match self.direction {
            Direction::Forward => (first + extra_blocks < data.index.block_count())
                .then(|| first..first + extra_blocks + 1),
            Direction::Backward => Some(first.checked_sub(extra_blocks)?..first + 1),
        };
        let fits = |blocks: &Range<usize>| {
            get_range_len(&data.index.get_byte_range(blocks.clone())) <= limit_bytes
        };
        (1..=max_extra_blocks)
            .map_while(extend_range)
            .take_while(fits)
            .last()
            .unwrap_or(first..first + 1)
    }
}

/// Consecutive blocks of one table.
#[derive(Default)]
pub(super) struct BlockBuffer {
    /// The stored form of `blocks`, followed by the decompressed current block if that was compressed.
    bytes: Vec<u8>,
    blocks: Range<usize>,
    /// The current block's range in `bytes`.
    current: Range<usize>,
    /// The blocks whose read is in flight.
    pending_read: Option<Box<(Range<usize>, ReadAhead)>>,
}

impl BlockBuffer {
    #[inline]
    pub fn get_current_block(&self) -> &[u8] {
        &self.bytes[self.current.clone()]
    }

    /// Call before the first read from another table.
    pub fn clear(&mut self) {
        (self.blocks, self.pending_read) = (0..0, None);
    }

    /// Reads `block` if that takes no wait, and otherwise starts its read. Errors are ignored here, and
    /// reported by [`read_block`](Self::read_block).
    pub fn prefetch_block(&mut self, data: &DataBlocks, block: usize, pattern: AccessPattern) {
        let blocks = pattern.choose_blocks(data, block);
        if let Ok(false) = self.fill_bytes(data, blocks.clone(), pattern, ReadMode::NonBlocking) {
            self.start_read(data, blocks);
        }
    }

    /// Makes `block` the current block, and offers it to the cache.
    pub fn read_block(
        &mut self,
        data: &DataBlocks,
        block: usize,
        pattern: AccessPattern,
    ) -> Result<()> {
        if !self.blocks.contains(&block) {
            self.read_blocks_from(data, block, pattern)?;
        }
        let [start, end, spare_offset] = [block, block + 1, self.blocks.end]
            .map(|block| get_range_len(&data.index.get_byte_range(self.blocks.start..block)));
        self.current = data.unpack(block, &mut self.bytes, start..end, spare_offset)?;
        if pattern.cache_policy == CachePolicy::Scan {
            let admission =
                if pattern.is_long() { Admission::OnlyIfHot } else { Admission::MayEvict };
            let context = &data.file.context;
            context.counters.add(StoreEvent::ScanCacheMiss, 1);
            context.block_cache.offer_block(
                &data.cache_slots,
                block,
                self.get_current_block(),
                admission,
            );
        }
        Ok(())
    }

    fn read_blocks_from(
        &mut self,
        data: &DataBlocks,
        first: usize,
        pattern: AccessPattern,
    ) -> Result<()> {
        let started = self.pending_read.take().filter(|read| read.0.contains(&first));
        let blocks = started
            .as_ref()
            .map_or_else(|| pattern.choose_blocks(data, first), |read| read.0.clone());
        let next = match pattern.direction {
            // The operating system reads ahead by itself, but only forward.
            Direction::Forward => data.file.context.is_remote.then_some(blocks.end),
            Direction::Backward => blocks.start.checked_sub(1),
        };
        if let Some(next) =
            next.filter(|&next| pattern.is_long() && next < data.index.block_count())
        {
            self.start_read(data, pattern.choose_blocks(data, next));
        }
        self.fill_bytes(data, blocks, pattern, ReadMode::Blocking).map(drop)
    }

    fn start_read(&mut self, data: &DataBlocks, blocks: Range<usize>) {
        let read = data.file.read_ahead(data.index.get_byte_range(blocks.clone()));
        self.pending_read = read.map(|read| Box::new((blocks, read)));
    }

    /// Reads `blocks`, and returns whether `mode` allowed that.
    fn fill_bytes(
        &mut self,
        data: &DataBlocks,
        blocks: Range<usize>,
        pattern: AccessPattern,
        mode: ReadMode,
    ) -> Result<bool> {
        let range = data.index.get_byte_range(blocks.clone());
        self.bytes.resize(get_range_len(&range), 0);
        // A seek and its next block give no hint, which would cost a system call between gets.
        let is_sequential = pattern.visited_block_count > 2 || blocks.len() > 1;
        let hint = is_sequential.then_some(ReadPattern::Sequential);
        let is_read = data.file.read_at(&mut self.bytes, range.start, mode, hint)?;
        if is_read {
            self.blocks = blocks;
            let is_counted = pattern.cache_policy == CachePolicy::Scan;
            data.file.context.counters.add(StoreEvent::ScanFileRead, is_counted.into());
        }
        Ok(is_read)
    }
}
