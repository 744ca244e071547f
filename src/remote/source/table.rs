//! The tables of a checkpoint: their entries and their blob pointers.

use std::sync::Arc;

use super::file::{SourceFile, open_filter_file, open_table_file};
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{
    BlobPointer, Entry, FileName, FilterId, Sequence, TableMetadata, Value,
};
use crate::engine::retention::RetainedEntries;
use crate::engine::table::{CursorOptions, Table, TableContext, TableCursor};
use crate::error::{Error, Result};

/// One SSTable of a checkpoint. It holds no file open.
#[derive(Clone)]
pub struct SourceTable {
    pub(super) metadata: Arc<TableMetadata>,
    pub(super) context: Arc<TableContext>,
}

/// Where a table's filter is stored.
pub enum FilterLocation {
    None,
    InTable,
    File(FilterId),
}

impl SourceTable {
    pub fn get_name(&self) -> FileName {
        FileName::Table(self.metadata.id)
    }

    pub fn get_first_key(&self) -> &[u8] {
        &self.metadata.properties.first_key
    }

    pub fn get_last_key(&self) -> &[u8] {
        &self.metadata.properties.last_key
    }

    pub fn get_key_count(&self) -> u64 {
        self.metadata.properties.key_count
    }

    /// No entry of the table is newer. A purged copy gives this sequence to all of its entries.
    pub fn get_max_sequence(&self) -> Sequence {
        self.metadata.properties.get_max_sequence()
    }

    pub fn get_filter_location(&self) -> FilterLocation {
        match self.metadata.filter.file {
            Some(id) => FilterLocation::File(id),
            None if self.metadata.filter.size_bytes == 0
                && self.metadata.filter.range.is_none() =>
            {
                FilterLocation::None
            }
            None => FilterLocation::InTable,
        }
    }

    /// Opens a cursor at the first key that is not less than `start_key`.
    pub fn open_cursor(&self, start_key: &[u8]) -> Result<EntryCursor> {
        let table = Arc::new(Table::open(&self.context, self.metadata.clone())?);
        let mut cursor = EntryCursor { tables: [table].into(), cursor: None };
        cursor.seek(start_key).map(|()| cursor)
    }

    /// Verifies the properties, the metaindex and the footer. The upload verifies the rest.
    pub fn open_file(&self) -> Result<SourceFile> {
        Table::open(&self.context, self.metadata.clone())?;
        open_table_file(&self.context.directory, &self.metadata)
    }

    /// Opens and verifies the table's filter file `id`.
    pub fn open_filter_file(&self, id: FilterId) -> Result<SourceFile> {
        open_filter_file(&self.context.directory, id, self.metadata.properties.content_hash)
    }

    /// Returns `None` if the table points to no blob.
    pub fn open_pointer_reader(&self) -> Result<Option<PointerReader>> {
        let has_blobs = !self.metadata.properties.blob_references.is_empty();
        has_blobs
            .then(|| Table::open(&self.context, self.metadata.clone()).map(PointerReader))
            .transpose()
    }
}

/// Reads the pointers of all entries of a table from its blob reference block.
pub struct PointerReader(Table);

impl PointerReader {
    /// Returns the pointers into the origins that are `is_selected`, in ascending order.
    pub fn read_pointers(&self, is_selected: impl Fn(u64) -> bool) -> Result<Vec<BlobPointer>> {
        let mut pointers = Vec::new();
        self.0.get_blob_references()?.read_pointers(is_selected, &mut pointers).map(|()| pointers)
    }

    pub fn create_unlisted_error(&self, pointer: BlobPointer) -> Error {
        let reason = format!("the blob reference block lacks {:?}", pointer.address);
        self.0
            .file
            .corrupt(self.0.get_blob_references().map_or(0, |reader| reader.block.start), reason)
    }
}

/// The entries of one key within one table.
pub struct StoredEntries<'a> {
    pub key: &'a [u8],
    cursor: &'a TableCursor,
}

impl<'a> StoredEntries<'a> {
    /// Newest first. It omits the entries in history blocks, which only snapshots read.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.cursor.entries()
    }

    /// The value or tombstone that ends a read, below any merge operands. A range tombstone hides
    /// the entries before `deletion`.
    pub fn find_base(&self, deletion: Sequence) -> Option<Value<'a>> {
        let visible = self.iter().take_while(|entry| entry.sequence >= deletion);
        visible.map(|entry| entry.value).find(|value| value.get_operands().is_none())
    }

    /// Whether the table holds exactly the values of `retained` for the key.
    pub fn has_same_values(&self, retained: &RetainedEntries) -> bool {
        !self.cursor.has_history()
            && self.iter().map(|entry| entry.value).eq(retained.iter().map(|entry| entry.value))
    }
}

/// Iterates over a table in key order, and verifies the checksum of each block.
pub struct EntryCursor {
    tables: Arc<[Arc<Table>]>,
    /// `None` past the last key.
    cursor: Option<TableCursor>,
}

impl EntryCursor {
    pub fn get_key(&self) -> Option<&[u8]> {
        self.cursor.as_ref().map(Cursor::key)
    }

    pub fn get_entries(&self) -> Option<StoredEntries<'_>> {
        self.cursor.as_ref().map(|cursor| StoredEntries { key: cursor.key(), cursor })
    }

    pub fn advance(&mut self) -> Result<()> {
        advance_cursor(&mut self.cursor)
    }

    /// Moves to the first key that is not less than `key`.
    pub fn seek(&mut self, key: &[u8]) -> Result<()> {
        let start = SeekTarget::at(Some(key), Direction::Forward);
        let options = CursorOptions::for_maintenance(Sequence::LATEST);
        let mut cursor = TableCursor::locate(&self.tables, 0, start, options)?;
        self.cursor = cursor.start(start)?.then_some(cursor);
        Ok(())
    }
}
