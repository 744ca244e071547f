//! Writes an SSTable, for a flush or a compaction.

use std::sync::Arc;

use bytes::Bytes;

use super::blob_references::BlobReferenceBuilder;
use super::block_builder::BlockBuilder;
use super::block_entries::get_encoded_entry_len;
use super::block_trailer::{PADDED_TRAILER_BYTES, pack_block, pad_block};
use super::history::HistoryBuilder;
use super::index::IndexBuilder;
use super::range_filter::RangeFilterBlockBuilder;
use crate::coding::append_checksum;
use crate::engine::directory::{BufferedFile, Directory, PAGE_BYTES, WritableFile};
use crate::engine::format::{
    Compression, Entry, Field, FileName, FilterRecord, KeySampler, Metaindex, RunOrderHint,
    Sequence, TableId, TableMetadata, TableProperties, extract_user_key, shared_len,
};
use crate::engine::settings::Settings;
use crate::error::{IoContext, Result};
use crate::filter::{Filter, FilterBuilder, KeyHasher, TableHasher};

/// A table ends at this many keys whatever its size, which bounds the memory to build its filter.
pub const MAX_TABLE_KEYS: u64 = 1 << 20;
/// Padding takes at most one in this many bytes of the data blocks.
const BYTES_PER_PADDING_BYTE: u64 = 16;

/// A block goes on until it is this many times as long as its fence, which stays in memory.
const BLOCK_BYTES_PER_FENCE_BYTE: usize = 16;
/// A fence of up to this length never lengthens a block.
const SHORT_FENCE_BYTES: usize = 256;

pub struct TableBuilder {
    id: TableId,
    block_bytes: usize,
    compression: Compression,
    file: BufferedFile,
    block: BlockBuilder,
    is_block_full: bool,
    /// The size at which the current block and its trailer would end at a page boundary.
    page_limit_bytes: usize,
    padding_bytes: u64,
    last_key: Vec<u8>,
    older_entries: Vec<u8>,
    compression_buffer: Vec<u8>,
    history: HistoryBuilder,
    blobs: BlobReferenceBuilder,
    index: IndexBuilder,
    key_sampler: KeySampler,
    filter: FilterBuilder,
    range_filter: RangeFilterBlockBuilder,
    /// `data_bytes` counts only the finished data blocks, until the table is finished.
    properties: TableProperties,
}

impl TableBuilder {
    pub fn create(
        directory: &Directory,
        id: TableId,
        settings: &Settings,
        store_hasher: &Arc<KeyHasher>,
    ) -> Result<Self> {
        let hash_parameters = Some(store_hasher.derive_parameters(id.0));
        let hasher = TableHasher::new(hash_parameters, Some(store_hasher));
        let filter = FilterBuilder::new(MAX_TABLE_KEYS as usize, settings.prefix_filter, hasher)
            .with_io_context("allocate a filter for", &directory.path)?;
        let mut builder = Self {
            id,
            block_bytes: settings.block_bytes as usize,
            compression: settings.compression,
            file: BufferedFile::new(directory.create(FileName::Table(id))?),
            block: BlockBuilder::default(),
            is_block_full: false,
            page_limit_bytes: 0,
            padding_bytes: 0,
            last_key: Vec::new(),
            older_entries: Vec::new(),
            compression_buffer: Vec::new(),
            history: HistoryBuilder::new(settings.block_bytes as usize),
            blobs: BlobReferenceBuilder::default(),
            index: IndexBuilder::default(),
            key_sampler: KeySampler::default(),
            filter,
            range_filter: RangeFilterBlockBuilder::new(
                settings.range_filter_bits_per_key,
                hash_parameters,
            ),
            properties: TableProperties { hash_parameters, ..TableProperties::default() },
        };
        builder.page_limit_bytes = builder.compute_page_limit();
        Ok(builder)
    }

    /// Sets the properties of the same names.
    pub fn with_origin(mut self, base_sequence: Sequence, is_ingested: bool) -> Self {
        (self.properties.base_sequence, self.properties.is_ingested) = (base_sequence, is_ingested);
        self
    }

    /// Call after the last key, with the open snapshots in ascending order.
    pub fn record_snapshots(&mut self, snapshots: &[Sequence]) {
        let count =
            snapshots.partition_point(|&snapshot| snapshot < self.properties.newest_sequence);
        self.properties.snapshot_count = (count > 1).then_some(count as u64);
    }

    pub fn get_first_key(&self) -> &[u8] {
        &self.properties.first_key
    }

    /// The size of the finished data blocks and history blocks.
    #[inline]
    pub fn get_data_bytes(&self) -> u64 {
        self.properties.data_bytes + self.history.as_bytes().len() as u64
    }

    #[inline]
    pub fn get_key_count(&self) -> u64 {
        self.properties.key_count
    }

    /// Adds a key, which must be greater than the last, with its entries.
    #[inline]
    pub fn add<'a>(
        &mut self,
        key: &[u8],
        newest: Entry,
        older: impl Iterator<Item = Entry<'a>> + Clone,
    ) -> Result<()> {
        self.older_entries.clear();

        self.properties.record_entry(newest);
        for entry in older.clone() {
            self.properties.record_entry(entry);
            self.blobs.add_older_value(entry.value);
        }
        self.history.add_older_entries(newest, older, &mut self.older_entries);
        let entries_bytes =
            get_encoded_entry_len(newest, self.older_entries.is_empty()) + self.older_entries.len();
        if key.len() > SHORT_FENCE_BYTES && self.needs_long_fence(key) {
            // The block ends later, where the keys share less or it has become large enough.
        } else if self.block.would_exceed(self.page_limit_bytes, key, entries_bytes)
            && let padding_bytes @ Some(_) = self.choose_padding()
        {
            self.finish_block(padding_bytes)?;
        } else if entries_bytes > self.block_bytes || self.is_block_full {
            // A large value gets a block to itself, so that reads of its neighbours don't pay for it.
            self.finish_block(None)?;
        }
        if self.properties.key_count == 0 {
            self.properties.first_key = Bytes::copy_from_slice(key);
        } else if self.block.is_empty() {
            self.index.add_fence(&self.last_key, key);
        }

        let hash = self.filter.add_key(key, extract_user_key(key));
        self.key_sampler.add_key(key, self.properties.key_count);
        self.range_filter.add_key(key)?;
        self.properties.count_key(key, newest);
        self.blobs.add_newest_value(newest.value);
        self.block.add(key, hash, newest, &self.older_entries, &mut self.file.buffer);
        self.is_block_full = self.block.size_bytes() >= self.block_bytes;
        if self.is_block_full && key.len() <= SHORT_FENCE_BYTES {
            self.finish_block(None)?;
        }
        Ok(())
    }

    /// Whether the fence before `key` would be too long for the current block to end there.
    #[cold]
    fn needs_long_fence(&self, key: &[u8]) -> bool {
        let fence_bytes = self.block.last_key().map_or(0, |last_key| shared_len(last_key, key));
        fence_bytes > SHORT_FENCE_BYTES
            && self.block.get_raw_bytes() < fence_bytes * BLOCK_BYTES_PER_FENCE_BYTE
    }

    /// A block that ends at a page boundary lets the next one be read from the disk in whole pages.
    fn compute_page_limit(&self) -> usize {
        if self.compression != Compression::None || !self.block_bytes.is_multiple_of(PAGE_BYTES) {
            return usize::MAX;
        }
        let offset_in_page = (self.properties.data_bytes % PAGE_BYTES as u64) as usize;
        (self.block_bytes - offset_in_page).saturating_sub(PADDED_TRAILER_BYTES)
    }

    /// The padding that takes the current block to its page limit, if the table can afford it.
    fn choose_padding(&self) -> Option<u16> {
        let padding_bytes = self.page_limit_bytes - self.block.size_bytes();
        let table_bytes = self.properties.data_bytes + self.page_limit_bytes as u64;
        let is_affordable =
            (self.padding_bytes + padding_bytes as u64) * BYTES_PER_PADDING_BYTE <= table_bytes;
        (is_affordable && padding_bytes < PAGE_BYTES).then_some(padding_bytes as u16)
    }

    fn finish_block(&mut self, padding_bytes: Option<u16>) -> Result<()> {
        let Some(last_key) = self.block.last_key() else { return Ok(()) };
        last_key.clone_into(&mut self.last_key);
        self.is_block_full = false;
        let buffer = &mut self.file.buffer;
        let start = self.block.finish(buffer);
        match padding_bytes {
            Some(padding_bytes) => pad_block(buffer, start, padding_bytes),
            None => pack_block(buffer, start, self.compression, &mut self.compression_buffer),
        }
        self.index.add_block(buffer.len() - start);
        self.blobs.finish_block();
        self.properties.data_bytes += (buffer.len() - start) as u64;
        self.padding_bytes += u64::from(padding_bytes.unwrap_or(0));
        self.page_limit_bytes = self.compute_page_limit();
        self.file.write_full_chunks()
    }

    /// Finishes a table that has at least one key, and returns its file for the caller to sync.
    /// `describe` is given the table's key range and counts, and chooses its filter and its hint.
    pub fn finish(
        mut self,
        describe: impl FnOnce(&TableProperties) -> Result<(FilterRecord, RunOrderHint)>,
    ) -> Result<(TableMetadata, WritableFile)> {
        self.finish_block(None)?;
        let Self { id, mut file, mut properties, .. } = self;
        properties.last_key = self.last_key.into();
        properties.key_sample =
            self.key_sampler.finish(&properties.first_key, &properties.last_key);
        properties.data_bytes = file.append(self.history.as_bytes()).end;
        let (mut filter_record, order_hint) = describe(&properties)?;

        let index = file.append(&self.index.finish());
        let filter = self.filter.finish(filter_record.spec);
        let filter = file.append(filter.as_ref().map_or(&[], Filter::as_bytes));
        filter_record.size_bytes = filter.end - filter.start;
        let range_filter_block;
        (range_filter_block, filter_record.range) = self.range_filter.finish()?;
        let range_filter = filter_record.range.map(|_| file.append(&range_filter_block));
        let blob_references = self.blobs.finish().map(|(references, block)| {
            properties.blob_references = references;
            file.append(&block)
        });
        properties.content_hash = file.compute_hash();

        let mut tail = Vec::new();
        properties.encode(&mut tail);
        order_hint.encode(&mut tail);
        append_checksum(&mut tail, 0);
        let metaindex = Metaindex {
            index,
            filter,
            range_filter,
            blob_references,
            properties: file.append(&tail),
        };
        metaindex.encode_with_footer(metaindex.properties.end, &mut file.buffer);
        Ok((TableMetadata { id, properties, filter: filter_record }, file.finish()?))
    }
}
