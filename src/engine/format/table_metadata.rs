//! What describes an SSTable, in the table itself and in the manifest.

use bytes::Bytes;

use super::blob_metadata::{BlobReference, MAX_DATA_BYTES};
use super::entry::{Entry, EntryCounts, Sequence};
use super::fields::{DecodeError, DecodeResult, Field, require, tagged_fields, varint_field};
use super::file_name::{EditLogId, FileName, FilterId, MAX_ID, TableId, WalId};
use super::key_sample::{KeySample, RankEstimator};
use super::keyspace_id::KeyspaceId;
use super::value::{Timestamp, Value};
use crate::coding::Decoder;
use crate::filter::{FilterKind, FilterSpec, HashParameters, MAX_BITS_PER_KEY, PrefixRule};

pub const MAX_ABSENT_CHECKS: f64 = (1_u64 << 50) as f64;

/// The manifest's record of a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableMetadata {
    pub id: TableId,
    pub properties: TableProperties,
    pub filter: FilterRecord,
}

tagged_fields!(TableMetadata, if is_valid { 2 => id, 4 => properties, 6 => filter });

impl TableMetadata {
    pub fn is_valid(&self) -> bool {
        self.properties.is_valid() && self.filter.is_valid()
    }

    /// The table's file, and its filter file if it has one.
    pub fn list_files(&self) -> impl Iterator<Item = FileName> + use<> {
        [FileName::Table(self.id)].into_iter().chain(self.filter.file.map(FileName::Filter))
    }
}

/// The properties that a table records about itself. The manifest repeats them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableProperties {
    /// The XXH3 of all bytes before the properties block.
    pub content_hash: u128,
    /// The size of the data blocks and the history blocks, which start the file.
    pub data_bytes: u64,
    pub key_count: u64,
    /// Keys whose newest entry is a tombstone.
    pub tombstone_count: u64,
    pub newest_sequence: Sequence,
    pub first_key: Bytes,
    pub last_key: Bytes,
    /// Empty in format 1.
    pub key_sample: KeySample,
    /// The newest entry of each key, counted by keyspace.
    pub keyspaces: Vec<(KeyspaceId, EntryCounts)>,
    /// The hash function of the filter and the block tags. `None` in format 1.
    pub hash_parameters: Option<HashParameters>,
    /// In ascending order of origin.
    pub blob_references: Vec<BlobReference>,
    /// Stands for each stored sequence of zero. No such entry is newer, and the range tombstones
    /// through this sequence hide nothing in the table.
    pub base_sequence: Sequence,
    /// An ingested table gets its sequence at the commit, so only the manifest has the two sequences.
    pub is_ingested: bool,
    pub has_merges: bool,
    pub has_expiring: bool,
    /// How many snapshots were older than `newest_sequence` when the table was written, if several were.
    pub snapshot_count: Option<u64>,
    /// The least stored sequence. `None` in format 1.
    pub oldest_sequence: Option<Sequence>,
}

tagged_fields!(TableProperties, if is_valid {
    2 => content_hash,
    4 => data_bytes,
    6 => key_count,
    8 => tombstone_count,
    10 => newest_sequence,
    12 => first_key,
    14 => last_key,
    15 => key_sample,
    16 => keyspaces,
    18 => hash_parameters,
    20 => blob_references,
    22 => base_sequence,
    24 => is_ingested,
    26 => has_merges,
    28 => has_expiring,
    29 => snapshot_count,
    41 => oldest_sequence,
});

impl TableProperties {
    /// Counts the table's next key.
    #[inline(always)]
    pub fn count_key(&mut self, key: &[u8], newest: Entry) {
        let (id, added) = (KeyspaceId::split(key).0, EntryCounts::from_entry(key, newest));
        match self.keyspaces.last_mut() {
            Some((last_id, counts)) if *last_id == id => *counts = counts.plus(added),
            _ => self.keyspaces.push((id, added)),
        }
        self.key_count += 1;
        self.tombstone_count += added.tombstone_count;
        self.newest_sequence = self.newest_sequence.max(newest.sequence);
    }

    /// Records the kind and the sequence of any of the table's entries.
    #[inline]
    pub fn record_entry(&mut self, Entry { sequence, value }: Entry) {
        self.oldest_sequence =
            Some(self.oldest_sequence.map_or(sequence, |oldest| oldest.min(sequence)));
        self.has_merges |= value.get_operands().is_some();
        self.has_expiring |= matches!(value, Value::Expiring(_));
    }

    /// No entry of the table is older.
    pub fn get_min_sequence(&self) -> Sequence {
        self.oldest_sequence.unwrap_or_default().max(self.base_sequence)
    }

    /// No entry of the table is newer.
    #[inline]
    pub fn get_max_sequence(&self) -> Sequence {
        self.newest_sequence.max(self.base_sequence)
    }

    /// The manifest's properties for an ingested table that was committed at `sequence`.
    pub fn with_ingest_sequence(&self, sequence: Sequence) -> Self {
        Self { base_sequence: sequence, newest_sequence: sequence, ..self.clone() }
    }

    pub fn create_rank_estimator(&self) -> RankEstimator<'_> {
        RankEstimator::new(&self.key_sample, &self.first_key, &self.last_key, self.key_count)
    }

    /// The stored size of the blobs that the table points to.
    pub fn sum_blob_bytes(&self) -> u64 {
        self.blob_references
            .iter()
            .fold(0, |sum, reference| sum.saturating_add(reference.blob_bytes))
    }

    pub fn count_keyspace_entries(&self, id: KeyspaceId) -> EntryCounts {
        let index = self.keyspaces.binary_search_by_key(&id, |&(other, _)| other);
        index.map_or_default(|index| self.keyspaces[index].1)
    }

    /// Sums the counts of the keyspaces for which `is_selected` is true.
    pub fn count_entries(&self, is_selected: impl Fn(KeyspaceId) -> bool) -> EntryCounts {
        let selected = self.keyspaces.iter().filter(|(id, _)| is_selected(*id));
        selected.fold(EntryCounts::default(), |sum, (_, counts)| sum.plus(*counts))
    }

    pub fn is_valid(&self) -> bool {
        let EntryCounts { value_count, tombstone_count, .. } = self.count_entries(|_| true);
        value_count.checked_add(tombstone_count) == Some(self.key_count)
            && tombstone_count == self.tombstone_count
            && [1, self.key_count, self.data_bytes, MAX_DATA_BYTES].is_sorted()
            && self.first_key <= self.last_key
            && self.blob_references.is_sorted_by(|a, b| a.origin < b.origin)
            && self.sum_blob_bytes() <= MAX_DATA_BYTES
    }
}

/// The manifest's record of a table's filter, so that memory can be planned without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FilterRecord {
    /// `None` is the table's own filter blocks.
    pub file: Option<FilterId>,
    /// The parameters that the filter was built with.
    pub spec: FilterSpec,
    /// The size of the filter block. Zero means that the table has no filter.
    pub size_bytes: u64,
    /// The table's negative probes when it was written, or when the store was last closed.
    pub recent_absent_checks: f64,
    /// The range filter, which is in the same file as the filter.
    pub range: Option<RangeFilterRecord>,
}

tagged_fields!(FilterRecord { 2 => file, 4 => spec, 6 => size_bytes, 7 => recent_absent_checks, 8 => range });

impl FilterRecord {
    /// Zero means that the table has no range filter.
    pub fn get_range_filter_bytes(&self) -> u64 {
        self.range.map_or(0, |range| range.size_bytes)
    }

    pub fn get_range_filter_bits_per_key(&self) -> f64 {
        self.range.map_or(0.0, |range| range.bits_per_key)
    }

    fn is_valid(&self) -> bool {
        self.size_bytes <= u32::MAX.into()
            && self.spec.check().is_ok()
            && (0.0..=MAX_ABSENT_CHECKS).contains(&self.recent_absent_checks)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RangeFilterRecord {
    pub bits_per_key: f64,
    pub size_bytes: u64,
}

tagged_fields!(RangeFilterRecord, if is_valid { 2 => bits_per_key, 4 => size_bytes });

impl RangeFilterRecord {
    fn is_valid(&self) -> bool {
        (1..=u32::MAX.into()).contains(&self.size_bytes)
            && (0.0..=MAX_BITS_PER_KEY).contains(&self.bits_per_key)
    }
}

/// Lets `salvage` order tables without a manifest. Stored sequences cannot, since most are zero.
///
/// Of two tables whose key ranges overlap, the one that was written later has the newer entries,
/// unless it lists the other. That is about one ID for each newer run, however many tables exist.
#[derive(Clone, Default)]
pub struct RunOrderHint {
    /// With this table, the store's tables held every mutation through this sequence.
    pub flushed_sequence: Sequence,
    /// The tables in newer runs that overlapped this one when it was written.
    pub newer_tables: Vec<TableId>,
}

tagged_fields!(RunOrderHint, if is_valid { 2 => flushed_sequence, 4 => newer_tables });

impl RunOrderHint {
    pub fn is_valid(&self) -> bool {
        self.flushed_sequence.0 < MAX_ID
    }
}

varint_field!(Timestamp, TableId, WalId, FilterId, EditLogId);
tagged_fields!(FilterSpec { 2 => kind, 4 => bits_per_key, 6 => hashes, 8 => prefix });

impl Field for FilterKind {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Self::from_byte(require(input.u8())?).ok_or(DecodeError::Unsupported)
    }
}

impl Field for PrefixRule {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(Self::to_bytes(Some(*self)));
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        require(Self::from_bytes(require(input.array())?).ok_or(DecodeError::Unsupported)?)
    }
}

impl Field for HashParameters {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.seed, self.salt].map(u64::to_le_bytes).as_flattened());
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Ok(Self { seed: require(input.u64())?, salt: require(input.u64())? })
    }
}

impl Field for KeyspaceId {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.number, self.generation).encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Field::decode(input).map(|(number, generation)| Self { number, generation })
    }
}

impl Field for EntryCounts {
    fn encode(&self, out: &mut Vec<u8>) {
        ((self.value_count, self.tombstone_count), self.size_bytes).encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        let ((value_count, tombstone_count), size_bytes) = Field::decode(input)?;
        Ok(Self { value_count, tombstone_count, size_bytes })
    }
}
