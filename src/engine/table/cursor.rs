//! Iterates over a sorted run of SSTables in key order, block by block.

use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::block_buffer::{AccessPattern, BlockBuffer, CachePolicy};
use super::block_entries::BlockEntries;
use super::data_blocks::DataBlocks;
use super::reader::Table;
use crate::engine::cache::HeldPart;
use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::{Entry, Sequence, TableProperties, find_visible_entry};
use crate::engine::metrics::StoreEvent;
use crate::error::Result;
use crate::memory::{ArenaSlice, CACHE_LINE_BYTES, prefetch_at, prefetch_bytes};

/// The prefetch distance from the current value.
const PREFETCH_BYTES: usize = 768;

/// A cursor's cache policy, and the sequences at which it is read.
#[derive(Clone, Copy)]
pub struct CursorOptions {
    cache_policy: CachePolicy,
    /// The cursor yields at least the entries that the readers in this range of sequences can see.
    oldest_reader: Sequence,
    newest_reader: Sequence,
}

impl CursorOptions {
    pub fn for_scan(sequence: Sequence) -> Self {
        Self { cache_policy: CachePolicy::Scan, oldest_reader: sequence, newest_reader: sequence }
    }

    /// Whether the cursor's reads are counted in the metrics.
    pub fn is_scan(self) -> bool {
        self.cache_policy == CachePolicy::Scan
    }

    pub fn for_lookahead(sequence: Sequence) -> Self {
        Self { cache_policy: CachePolicy::Lookahead, ..Self::for_scan(sequence) }
    }

    pub fn for_maintenance(oldest_reader: Sequence) -> Self {
        Self {
            cache_policy: CachePolicy::Maintenance,
            oldest_reader,
            newest_reader: Sequence::LATEST,
        }
    }
}

pub struct TableCursor {
    /// In key order, and not overlapping.
    tables: Arc<[Arc<Table>]>,
    direction: Direction,
    options: CursorOptions,
    /// The [`SeekTarget::limit`], if `tables` have keys beyond it.
    limit: Option<Box<[u8]>>,
    table_index: usize,
    /// Keeps the index of the current table from being evicted and read again for each block.
    held_data: HeldPart<DataBlocks>,
    block: usize,
    position: usize,
    /// The current block, after a cache hit. Otherwise it is in `buffer`.
    cached_block: Option<ArenaSlice>,
    buffer: BlockBuffer,
    /// The current key. `entries` is the byte range of its entries in the block.
    key: Vec<u8>,
    prefix_len: usize,
    entries: Range<usize>,
    /// The current key's entries from history blocks.
    history: Vec<u8>,
    /// Whether the current table has entries that are too new for the oldest reader.
    may_need_history: bool,
    base_sequence: Sequence,
    visited_block_count: usize,
}

impl TableCursor {
    /// Finds the block for `target`. The cursor is not at a key until `start` has been called.
    ///
    /// `table_index` is the first of `tables`, in the cursor's direction, with keys from `target`
    /// on.
    pub fn locate(
        tables: &Arc<[Arc<Table>]>,
        table_index: usize,
        target: SeekTarget,
        options: CursorOptions,
    ) -> Result<Self> {
        let mut held_data = HeldPart::PERMANENT;
        let data = tables[table_index].hold_data(&mut held_data)?;
        let block = match (target.bound, target.direction) {
            (Some(start), Direction::Forward) => data.find_block(start).0,
            (Some(end), Direction::Backward) => data.index.fences.count_below(end),
            (None, _) => target.position(data.index.block_count(), |_| 0),
        };
        let limit = target.limit.filter(|&limit| match target.direction {
            Direction::Forward => tables[tables.len() - 1].metadata.properties.last_key >= limit,
            Direction::Backward => tables[0].metadata.properties.first_key < limit,
        });
        if options.cache_policy == CachePolicy::Scan {
            data.cache_slots.prefetch(block);
        }
        Ok(Self {
            tables: tables.clone(),
            direction: target.direction,
            options,
            limit: limit.map(Box::from),
            table_index,
            held_data,
            block,
            position: 0,
            cached_block: None,
            buffer: BlockBuffer::default(),
            key: Vec::with_capacity(64),
            prefix_len: 0,
            entries: 0..0,
            history: Vec::new(),
            may_need_history: false,
            base_sequence: Sequence::ZERO,
            visited_block_count: 0,
        })
    }

    /// Prefetches the keys that `start` will search, from the cache or else from the file.
    pub fn prefetch(&mut self) {
        if self.options.cache_policy != CachePolicy::Scan {
            return;
        }
        let data = self.tables[self.table_index].get_held_data(&self.held_data);
        let is_cached =
            data.cache_slots.prefetch_block(self.block, data.directory_bytes + PREFETCH_BYTES);
        if !is_cached && !self.is_past_limit(data) {
            self.buffer.prefetch_block(data, self.block, self.get_access_pattern());
        }
    }

    /// Seeks to the first key from `target` on, and returns whether there is one.
    pub fn start(&mut self, target: SeekTarget) -> Result<bool> {
        Ok(self.enter_block(target)? || self.next_block()?)
    }

    fn jump_to(&mut self, table_index: usize, target: SeekTarget) -> Result<bool> {
        let cursor = Self::locate(&self.tables, table_index, target, self.options)?;
        *self = Self { limit: self.limit.take(), ..cursor };
        self.start(target)
    }

    /// Moves to the first key of the table at `index`, unless the cursor is in that table already.
    fn skip_to_table(&mut self, index: usize) -> Result<bool> {
        match index {
            _ if index == self.table_index => Ok(true),
            _ if index < self.tables.len() => self.jump_to(index, SeekTarget::edge(self.direction)),
            _ => Ok(false),
        }
    }

    pub fn iterates_over(&self, tables: &Arc<[Arc<Table>]>) -> bool {
        Arc::ptr_eq(&self.tables, tables)
    }

    /// Whether the table's key range or its fences show that the current block lies beyond `limit`.
    fn is_past_limit(&self, data: &DataBlocks) -> bool {
        let TableProperties { first_key, last_key, .. } =
            &self.tables[self.table_index].metadata.properties;
        self.limit.as_deref().is_some_and(|limit| match self.direction {
            Direction::Forward => {
                *first_key >= limit || self.block > data.index.fences.count_below(limit)
            }
            Direction::Backward => *last_key < limit || self.block < data.find_block(limit).0,
        })
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        get_block_bytes(&self.cached_block, &self.buffer)
    }

    /// Loads the current block and seeks to `target` in it. Returns whether the block has such a
    /// key.
    fn enter_block(&mut self, target: SeekTarget) -> Result<bool> {
        self.visited_block_count += 1;
        let data = self.tables[self.table_index].get_held_data(&self.held_data);
        self.cached_block = match self.options.cache_policy {
            CachePolicy::Maintenance => None,
            _ => {
                data.cache_slots.prefetch_block(self.block, data.directory_bytes);
                data.cache_slots.share_block(self.block)
            }
        };
        // A cached block costs less to enter than the search of the fences.
        if self.cached_block.is_none() && self.is_past_limit(data) {
            return Ok(false);
        }
        if self.options.cache_policy == CachePolicy::Scan {
            data.file.context.counters.add(StoreEvent::ScanBlockRead, 1);
        }
        if self.cached_block.is_none() {
            self.buffer.read_block(data, self.block, self.get_access_pattern())?;
        }
        let block = Block::new(get_block_bytes(&self.cached_block, &self.buffer));
        self.position = target.position(block.len(), |bound| block.count_keys_below(bound));
        self.key.clear();
        self.key.extend_from_slice(block.prefix());
        self.prefix_len = self.key.len();
        if self.position >= block.len() {
            return Ok(false);
        }
        self.key.extend_from_slice(block.suffix(self.position));
        self.entries = block.get_string_range(self.position);
        let (bytes, entries) = (self.bytes(), &self.entries);
        prefetch_bytes(match self.direction {
            Direction::Forward => {
                &bytes[entries.start..bytes.len().min(entries.start + PREFETCH_BYTES)]
            }
            Direction::Backward => &bytes[entries.end.saturating_sub(PREFETCH_BYTES)..entries.end],
        });
        let TableProperties { newest_sequence, base_sequence, .. } =
            self.tables[self.table_index].metadata.properties;
        self.base_sequence = base_sequence;
        self.may_need_history = newest_sequence > self.options.oldest_reader;
        self.history.clear();
        if self.may_need_history {
            self.load_history()?;
        }
        Ok(true)
    }

    #[inline(always)]
    fn get_inline_entries(&self) -> BlockEntries<'_> {
        BlockEntries(&self.bytes()[self.entries.clone()])
    }

    /// Whether the current key has entries in history blocks.
    #[cfg(feature = "remote")]
    pub fn has_history(&self) -> bool {
        let mut entries = self.get_inline_entries();
        entries.by_ref().for_each(drop);
        entries.get_history_handle().is_some()
    }

    /// Reads the current key's history blocks, if the oldest reader sees none of its inline entries.
    #[cold]
    fn load_history(&mut self) -> Result<()> {
        self.history.clear();
        let CursorOptions { cache_policy, oldest_reader, newest_reader } = self.options;
        let mut entries = self.get_inline_entries();
        if find_visible_entry(&mut entries, oldest_reader).is_none()
            && let Some(handle) = entries.get_history_handle()
        {
            let table = &self.tables[self.table_index];
            let block_count =
                table.read_history(handle, oldest_reader, newest_reader, &mut self.history)?;
            if cache_policy == CachePolicy::Scan {
                table.file.context.counters.add(StoreEvent::HistoryBlockRead, block_count);
            }
        }
        Ok(())
    }

    fn get_access_pattern(&self) -> AccessPattern {
        AccessPattern {
            direction: self.direction,
            cache_policy: self.options.cache_policy,
            visited_block_count: self.visited_block_count,
        }
    }

    #[inline(never)]
    fn next_block(&mut self) -> Result<bool> {
        let target = SeekTarget::edge(self.direction);
        self.block = self.direction.step(self.block, 1);
        let data = self.tables[self.table_index].get_held_data(&self.held_data);
        if self.block >= data.index.block_count() {
            let table_index = self.direction.step(self.table_index, 1);
            let Some(table) = self.tables.get(table_index) else { return Ok(false) };
            let block_count = table.hold_data(&mut self.held_data)?.index.block_count();
            (self.table_index, self.block) = (table_index, target.position(block_count, |_| 0));
            self.buffer.clear();
        }
        self.enter_block(target)
    }
}

#[inline]
fn get_block_bytes<'a>(cached_block: &'a Option<ArenaSlice>, buffer: &'a BlockBuffer) -> &'a [u8] {
    cached_block.as_deref().unwrap_or_else(|| buffer.get_current_block())
}

impl Cursor for TableCursor {
    #[inline(always)]
    fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline(always)]
    fn newest(&self) -> Entry<'_> {
        self.get_inline_entries()
            .next()
            .expect("the block was validated when it was read")
            .with_base_sequence(self.base_sequence)
    }

    #[inline]
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let entries = self.get_inline_entries().chain(BlockEntries(&self.history));
        entries.map(|entry| entry.with_base_sequence(self.base_sequence))
    }

    fn skip_older(&mut self, target: SeekTarget, sequence: Sequence) -> Result<bool> {
        let is_older = |table: &Table| table.metadata.properties.get_max_sequence() < sequence;
        let mut index = self.table_index;
        while let Some(table) = self.tables.get(index).filter(|table| is_older(table)) {
            let TableProperties { first_key, last_key, .. } = &table.metadata.properties;
            if !target.lies_ahead_of(if self.direction == Direction::Forward {
                last_key
            } else {
                first_key
            }) {
                return self.jump_to(index, target);
            }
            index = self.direction.step(index, 1);
        }
        self.skip_to_table(index)
    }

    fn skip_newer(&mut self, sequence: Sequence) -> Result<bool> {
        let mut index = self.table_index;
        while self
            .tables
            .get(index)
            .is_some_and(|table| table.metadata.properties.get_min_sequence() > sequence)
        {
            index = self.direction.step(index, 1);
        }
        self.skip_to_table(index)
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        let block = Block::new(get_block_bytes(&self.cached_block, &self.buffer));
        self.position = self.direction.step(self.position, 1);
        if self.position >= block.len() {
            return self.next_block();
        }
        self.key.truncate(self.prefix_len);
        self.key.extend_from_slice(block.suffix(self.position));
        self.entries = block.get_string_range(self.position);
        if let Some(bytes) = &self.cached_block {
            // Blocks that a scan cached are contiguous, so this may prefetch from the next block.
            let offset = self.entries.start;
            for distance_bytes in [PREFETCH_BYTES, PREFETCH_BYTES + CACHE_LINE_BYTES] {
                prefetch_at(bytes, self.direction.step(offset, distance_bytes));
            }
        }
        if self.may_need_history {
            self.load_history()?;
        }
        Ok(true)
    }
}
