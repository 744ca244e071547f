//! An open SSTable. Its index is loaded on first use, so that a large store opens quickly, and
//! stays in memory until the table is dropped or the memory budget evicts it.

use std::sync::{Arc, OnceLock};

use super::blob_references::BlobReferenceReader;
use super::block_entries::{BlockEntries, HistoryHandle};
use super::context::{TableContext, TableFile};
use super::data_blocks::DataBlocks;
use super::history::HistoryReader;
use super::meta_blocks::{
    check_table_identity, read_block_index, read_properties, read_table_layout,
};
use crate::engine::cache::{HeldPart, LazyPart, PartRef, TableRecords};
use crate::engine::format::{KeyspaceId, Sequence, TableLayout, TableMetadata, TableProperties};
use crate::engine::metrics::TableMetrics;
use crate::error::Result;
use crate::filter::TableHasher;

pub struct Table {
    data: LazyPart<DataBlocks>,
    records: TableRecords,
    blob_block_ends: OnceLock<Box<[u64]>>,
    pub(super) sampled_keys: OnceLock<Vec<Vec<u8>>>,
    pub file: TableFile,
    layout: OnceLock<TableLayout>,
    pub hasher: TableHasher,
    /// The size of the newest entries and their blobs, before compression.
    pub entry_bytes: u64,
    /// The metadata when the table was opened. The filter may have been replaced since.
    pub metadata: Arc<TableMetadata>,
}

impl Table {
    /// Checks that the file exists, and is the table that `metadata` describes.
    pub fn open(context: &Arc<TableContext>, metadata: Arc<TableMetadata>) -> Result<Self> {
        let table = Self::new(context, metadata);
        table.get_layout()?;
        Ok(table)
    }

    /// Like [`open`](Self::open), but under a memory budget the first read makes the checks.
    pub fn open_for_version(
        context: &Arc<TableContext>,
        metadata: Arc<TableMetadata>,
    ) -> Result<Self> {
        match context.block_cache.get_budget() {
            Some(_) => Ok(Self::new(context, metadata)),
            None => Self::open(context, metadata),
        }
    }

    fn new(context: &Arc<TableContext>, metadata: Arc<TableMetadata>) -> Self {
        Self {
            data: LazyPart::new(context.block_cache.get_budget()),
            records: TableRecords::default(),
            blob_block_ends: OnceLock::new(),
            sampled_keys: OnceLock::new(),
            file: TableFile::new(context, metadata.id),
            layout: OnceLock::new(),
            hasher: TableHasher::new(metadata.properties.hash_parameters, Some(&context.hasher)),
            entry_bytes: metadata.properties.count_entries(|_| true).size_bytes,
            metadata,
        }
    }

    /// The first call reads the end of the file, and checks the table's identity.
    pub fn get_layout(&self) -> Result<&TableLayout> {
        if let Some(layout) = self.layout.get() {
            return Ok(layout);
        }
        let (file, layout) = (&self.file, self.file.with(read_table_layout)?);
        check_table_identity(file, &read_properties(file, &layout)?.0, &self.metadata.properties)?;
        Ok(self.layout.get_or_init(|| layout))
    }

    /// For a file that cannot be read, only the size of its data blocks.
    pub fn file_bytes(&self) -> u64 {
        self.get_layout().map_or(self.metadata.properties.data_bytes, |layout| layout.footer.end)
    }

    /// The data blocks, which a get reaches only after a positive filter probe.
    pub fn data(&self) -> Result<PartRef<'_, DataBlocks>> {
        self.data.get().map_or_else(|| self.load_index(), Ok)
    }

    /// Like [`data`](Self::data), but `None` if the index would have to be read.
    #[inline]
    pub fn get_loaded_data(&self) -> Option<PartRef<'_, DataBlocks>> {
        self.data.get()
    }

    /// Like [`data`](Self::data), for a batch or a cursor. Under a memory budget, `held` keeps
    /// the index in memory.
    #[inline(always)]
    pub fn hold_data<'a>(&'a self, held: &'a mut HeldPart<DataBlocks>) -> Result<&'a DataBlocks> {
        match self.data.get_permanent() {
            Some(Some(data)) => Ok(data),
            _ => self.hold_lazy_data(held),
        }
    }

    #[cold]
    #[inline(never)]
    fn hold_lazy_data<'a>(&'a self, held: &'a mut HeldPart<DataBlocks>) -> Result<&'a DataBlocks> {
        *held = self.data()?.into_held();
        Ok(self.get_held_data(held))
    }

    /// `held` must have been passed to this table's [`hold_data`](Self::hold_data).
    #[inline(always)]
    pub fn get_held_data<'a>(&'a self, held: &'a HeldPart<DataBlocks>) -> &'a DataBlocks {
        self.data.get_held(held)
    }

    /// Like [`data`](Self::data), for a get: `guard` is set only under a memory budget.
    #[inline(always)]
    pub fn borrow_data<'a: 'g, 'g>(
        &'a self,
        guard: &'g mut Option<PartRef<'a, DataBlocks>>,
    ) -> Result<&'g DataBlocks> {
        match self.data.get_permanent() {
            Some(Some(data)) => Ok(data),
            _ => {
                std::hint::cold_path();
                Ok(guard.insert(self.data()?))
            }
        }
    }

    #[inline(always)]
    pub fn needs_index_read(&self) -> bool {
        self.data.get_permanent().is_none() && self.data.needs_load()
    }

    #[cold]
    fn load_index(&self) -> Result<PartRef<'_, DataBlocks>> {
        let index = read_block_index(&self.file, self.get_layout()?)?;
        let size_bytes = index.memory_bytes();
        let data = DataBlocks::new(self.file.clone(), index, self.metadata.properties.key_count);
        Ok(self.data.insert_required(data, size_bytes))
    }

    /// If the cache knows what the table holds for `key`, calls `read` with that and returns true.
    #[inline(always)]
    pub fn with_cached_record(
        &self,
        key: &[u8],
        counts_hit: bool,
        mut read: impl FnMut(Option<BlockEntries>),
    ) -> bool {
        self.records.has_records()
            && self.file.context.block_cache.with_record(
                &self.records,
                key,
                counts_hit,
                |entries| read((!entries.is_empty()).then_some(BlockEntries(entries))),
            )
    }

    /// Offers the cache what a block has for `key`. `None` is a false positive.
    pub fn offer_record(&self, key: &[u8], entries: Option<BlockEntries>) {
        let entries = entries.map_or(&[][..], |entries| entries.0);
        self.file.context.block_cache.offer_record(&self.records, key, entries);
    }

    /// The memory of the index and the cache slots, if they are loaded.
    pub(super) fn memory_bytes(&self) -> usize {
        self.data.peek().map_or(0, |data| data.memory_bytes())
    }

    /// Calls [`HistoryReader::read_entries`] on this table's history blocks.
    pub fn read_history(
        &self,
        handle: HistoryHandle,
        oldest: Sequence,
        newest: Sequence,
        out: &mut Vec<u8>,
    ) -> Result<u64> {
        let section = self.data()?.index.get_end_offset()..self.metadata.properties.data_bytes;
        HistoryReader { file: &self.file, section }.read_entries(handle, oldest, newest, out)
    }

    pub fn get_blob_references(&self) -> Result<BlobReferenceReader<'_>> {
        Ok(BlobReferenceReader {
            file: &self.file,
            block: self.get_layout()?.blocks.blob_references.clone().unwrap_or_default(),
            references: &self.metadata.properties.blob_references,
        })
    }

    /// For each data block, the blob bytes of the newest entries in it and in all earlier blocks.
    pub(super) fn get_blob_block_ends(&self) -> Result<&[u64]> {
        if let Some(ends) = self.blob_block_ends.get() {
            return Ok(ends);
        }
        let weights = self.get_blob_references()?.read_block_weights()?;
        let ends = weights.into_iter().scan(0_u64, |end, weight| {
            *end = end.saturating_add(weight);
            Some(*end)
        });
        Ok(self.blob_block_ends.get_or_init(|| ends.collect()))
    }

    /// Estimates the fraction of the table's blocks that lie from `first` through `last`.
    pub fn estimate_overlap(&self, first: &[u8], last: &[u8]) -> f64 {
        let TableProperties { first_key, last_key, .. } = &self.metadata.properties;
        if last < &first_key[..] || first > &last_key[..] {
            return 0.0;
        }
        let get_position = |key| {
            let middle = |data: PartRef<DataBlocks>| {
                (data.find_block(key).0 as f64 + 0.5) / data.index.block_count() as f64
            };
            self.data().map_or(0.5, middle)
        };
        let start = if first <= &first_key[..] { 0.0 } else { get_position(first) };
        (if last >= &last_key[..] { 1.0 } else { get_position(last) }) - start
    }

    /// The table's sizes, without its level, its filter or its counters.
    pub(super) fn describe(&self) -> TableMetrics {
        let (properties, data) = (&self.metadata.properties, self.data.peek());
        let [first, last] =
            [&properties.first_key, &properties.last_key].map(|key| KeyspaceId::split(key));
        TableMetrics {
            id: self.metadata.id,
            first_keyspace: first.0.number,
            first_key: first.1.to_vec().into(),
            last_keyspace: last.0.number,
            last_key: last.1.to_vec().into(),
            keys: properties.key_count,
            tombstones: properties.tombstone_count,
            blocks: data.map_or(0, |data| data.index.block_count() as u64),
            data_bytes: properties.data_bytes,
            blob_bytes: properties.sum_blob_bytes(),
            file_bytes: self.file_bytes(),
            index_bytes: self.memory_bytes() as u64,
            ..TableMetrics::default()
        }
    }
}
