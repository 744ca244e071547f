//! One change to the manifest, as plain data. Its size depends only on what it changes.

use std::sync::Arc;

use super::level_metadata::RunPosition;
use crate::coding::Decoder;
use crate::engine::format::{
    BlobFileMetadata, DecodeResult, Field, FileName, FilterRecord, RangeTombstone, Sequence,
    TableId, TableMetadata, Timestamp, WalId, tagged_fields,
};

/// A field that is `None` or empty changes nothing.
#[derive(Clone, Debug, Default)]
pub struct VersionEdit {
    pub removed_tables: Vec<TableId>,
    /// New tables, or ones that move here from `removed_tables`.
    pub added_tables: Vec<Arc<TableMetadata>>,
    /// The run that takes `added_tables`. `None` is a new run at the top of level 0.
    pub target: Option<RunPosition>,
    /// The new numbers of the nonempty levels below level 0, once the tables have moved.
    pub level_numbers: Option<Vec<usize>>,
    pub replaced_filters: Vec<(TableId, FilterRecord)>,
    /// The numbers of blob files.
    pub removed_blob_files: Vec<u64>,
    pub added_blob_files: Vec<Arc<BlobFileMetadata>>,
    /// Both are in ascending order of sequence.
    pub removed_range_tombstones: Vec<Sequence>,
    pub added_range_tombstones: Vec<Arc<RangeTombstone>>,
    /// These replace the fields of the same names in `ManifestState`.
    pub wal_ids: Option<Vec<WalId>>,
    pub flushed_sequence: Option<Sequence>,
    pub durable_sequence: Option<Sequence>,
    pub last_file_number: Option<u64>,
    pub filters_planned_from: Option<u64>,
    pub latest_time: Option<Timestamp>,
}

impl VersionEdit {
    /// Every file that the edit names, whether or not the manifest has it already.
    pub fn list_added_files(&self) -> impl Iterator<Item = FileName> {
        let tables = self.added_tables.iter().flat_map(|table| table.list_files());
        let filters = self.replaced_filters.iter().filter_map(|(_, filter)| filter.file);
        tables
            .chain(filters.map(FileName::Filter))
            .chain(self.added_blob_files.iter().map(|file| file.get_name()))
            .chain(self.wal_ids.iter().flatten().copied().map(FileName::Wal))
    }
}

tagged_fields!(VersionEdit {
    2 => removed_tables,
    4 => added_tables,
    6 => target,
    8 => level_numbers,
    10 => replaced_filters,
    12 => wal_ids,
    14 => flushed_sequence,
    16 => durable_sequence,
    18 => last_file_number,
    20 => filters_planned_from,
    22 => removed_blob_files,
    24 => added_blob_files,
    26 => removed_range_tombstones,
    28 => added_range_tombstones,
    30 => latest_time,
});

impl Field for RunPosition {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.level, self.older_runs).encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Field::decode(input).map(|(level, older_runs)| Self { level, older_runs })
    }
}
