//! The decoders of format 1, where it differs from format 2. Nothing writes format 1.
//!
//! ```text
//! manifest   | magic | 1: u32 | settings | last file number | filters planned from |
//!            | flushed sequence | durable sequence | WAL IDs: list | levels | crc |
//! table      | id | properties | filter file ID, or 0 | filter spec | filter bytes | checks: f64 |
//! properties | content hash: u128 | data bytes | newest sequence | first key | last key | keyspaces |
//! footer     | index offset: u64 | filter offset: u64 | properties offset: u64 | magic | 1: u32 | crc |
//! mutation   | key: string | 0 for a tombstone, or the value's length + 1 | value |
//! ```
//!
//! Data blocks, indexes, filter blocks and WAL records of format 1 are valid in format 2.

use crate::coding::{Decoder, verify_checksum};
use crate::engine::format::{
    BatchEncoder, DecodeResult, Field, FileType, FilterId, FilterRecord, MAX_BATCH_BYTES,
    ManifestState, Metaindex, Mutation, RunOrderHint, TableLayout, TableMetadata, TableProperties,
    Value, require,
};
use crate::engine::settings::Settings;
use crate::filter::{FilterKind, FilterSpec, PrefixRule};

pub const LEGACY_FORMAT_VERSION: u32 = 1;
pub const LEGACY_FOOTER_BYTES: usize = 40;

/// Decodes the footer that ends `bytes`, which end a file of `file_bytes`.
pub fn decode_legacy_footer(bytes: &[u8], file_bytes: u64) -> Option<TableLayout> {
    let mut input = Decoder(verify_checksum(bytes.last_chunk::<LEGACY_FOOTER_BYTES>()?)?);
    let (index, filter, properties) = (input.u64()?, input.u64()?, input.u64()?);
    let footer = file_bytes - LEGACY_FOOTER_BYTES as u64..file_bytes;
    let blocks = Metaindex {
        index: index..filter,
        filter: filter..properties,
        range_filter: None,
        blob_references: None,
        properties: properties..footer.start,
    };
    let format_version = FileType::TABLE.decode_signature(&mut input)?;
    (format_version == LEGACY_FORMAT_VERSION && blocks.is_valid(footer.start))
        .then_some(TableLayout { format_version, blocks, footer })
}

pub fn decode_legacy_properties(input: &mut Decoder) -> DecodeResult<TableProperties> {
    let mut properties = TableProperties {
        content_hash: Field::decode(input)?,
        data_bytes: Field::decode(input)?,
        newest_sequence: Field::decode(input)?,
        first_key: Field::decode(input)?,
        last_key: Field::decode(input)?,
        keyspaces: Field::decode(input)?,
        ..TableProperties::default()
    };
    let counts = properties.count_entries(|_| true);
    properties.key_count = counts.value_count.saturating_add(counts.tombstone_count);
    properties.tombstone_count = counts.tombstone_count;
    require(Some(properties).filter(TableProperties::is_valid))
}

/// In format 1 the hint lists every table of the newer runs.
pub fn decode_legacy_order_hint(input: &mut Decoder) -> DecodeResult<RunOrderHint> {
    let (flushed_sequence, newer_tables) = Field::decode(input)?;
    require(Some(RunOrderHint { flushed_sequence, newer_tables }).filter(RunOrderHint::is_valid))
}

pub fn decode_legacy_table_metadata(input: &mut Decoder) -> DecodeResult<TableMetadata> {
    let table = TableMetadata {
        id: Field::decode(input)?,
        properties: decode_legacy_properties(input)?,
        filter: FilterRecord {
            file: Some(FilterId::decode(input)?).filter(|id| id.0 > 0),
            spec: require(decode_filter_spec(input))?,
            size_bytes: Field::decode(input)?,
            recent_absent_checks: Field::decode(input)?,
            range: None,
        },
    };
    require(Some(table).filter(TableMetadata::is_valid))
}

pub fn decode_legacy_manifest_state(input: &mut Decoder) -> DecodeResult<ManifestState> {
    Ok(ManifestState {
        last_file_number: Field::decode(input)?,
        filters_planned_from: Field::decode(input)?,
        flushed_sequence: Field::decode(input)?,
        durable_sequence: Field::decode(input)?,
        wal_ids: Field::decode(input)?,
        ..ManifestState::default()
    })
}

/// `| bits per key: f64 | kind: u8 | hashes, or 0: u8 | prefix rule: 3 bytes |`
fn decode_filter_spec(input: &mut Decoder) -> Option<FilterSpec> {
    Some(FilterSpec {
        bits_per_key: f64::from_bits(input.u64()?),
        kind: FilterKind::from_byte(input.u8()?)?,
        hashes: Some(input.u8()?.into()).filter(|&hashes| hashes > 0),
        prefix: PrefixRule::from_bytes(input.array()?)?,
    })
}

pub fn decode_legacy_settings(input: &mut Decoder) -> DecodeResult<Settings> {
    let spec = require(decode_filter_spec(input))?;
    let settings = Settings {
        bits_per_key: spec.bits_per_key,
        filter: spec.kind,
        hashes: spec.hashes,
        prefix_filter: spec.prefix,
        allocation: Field::decode(input)?,
        filter_memory_bytes: u64::decode(input)?.checked_sub(1),
        memtable_bytes: Field::decode(input)?,
        table_bytes: Some(u64::decode(input)?).filter(|&bytes| bytes > 0),
        block_bytes: Field::decode(input)?,
        size_ratio: Field::decode(input)?,
        level0_tables: Field::decode(input)?,
        compaction: Field::decode(input)?,
        compression: Field::decode(input)?,
        ..Settings::default()
    };
    require(Some(settings).filter(Settings::is_valid))
}

/// Converts the payload of a WAL record to the current encoding.
pub fn decode_legacy_batch(payload: &[u8]) -> DecodeResult<BatchEncoder> {
    let (mut input, mut batch) = (Decoder(payload), BatchEncoder::default());
    while !input.0.is_empty() {
        let key = require(input.string())?;
        let value = match u64::decode(&mut input)?.checked_sub(1) {
            Some(len) => Value::Put(require(input.take(len))?),
            None => Value::Tombstone,
        };
        batch.push(None, Mutation { key, value });
    }
    require(Some(batch).filter(|batch| batch.as_batch().size_bytes <= MAX_BATCH_BYTES))
}
