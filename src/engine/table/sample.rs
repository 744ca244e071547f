//! Finds the entry that a byte of a table belongs to, for estimates by bytes.
//!
//! A table's bytes are numbered through its data blocks, its history blocks, the blobs of its keys'
//! newest entries in key order, and then the blobs of older entries.

use xxhash_rust::xxh3::xxh3_64;

use super::block::Block;
use super::block_entries::get_encoded_entry_len;
use super::data_blocks::BlockNumber;
use super::reader::Table;
use crate::engine::format::{Entry, Sequence, Timestamp};
use crate::error::Result;

/// What a block stores for each key beside its suffix and its entries: two offsets and a tag.
const KEY_OVERHEAD_BYTES: usize = 5;
const SAMPLED_KEY_COUNT: u64 = 256;

/// The newest entry of a key in one table.
pub struct SampledEntry {
    pub key: Vec<u8>,
    pub sequence: Sequence,
    pub is_tombstone: bool,
    /// Whether the sampled byte belongs to the key, and not to the value.
    pub is_key_byte: bool,
    pub expiry: Option<Timestamp>,
}

/// Returns the entry that holds byte number `position`, or `None` if only snapshots need
/// that byte. It reads one block.
pub fn sample_entry(table: &Table, position: u64) -> Result<Option<SampledEntry>> {
    let (data, mut sampled) = (table.data()?, None);
    let (is_blob, block_ends, position) =
        match position.checked_sub(table.metadata.properties.data_bytes) {
            Some(position) => (true, table.get_blob_block_ends()?, position),
            None => (false, data.index.get_block_ends(), position),
        };
    let number = block_ends.partition_point(|&end| end <= position);
    if number < block_ends.len().min(data.index.block_count()) {
        let start = number.checked_sub(1).map_or(0, |previous| block_ends[previous]);
        let fraction = (position - start) as f64 / (block_ends[number] - start) as f64;
        data.with_block(BlockNumber(number), |block| {
            sampled = sample_block(block, fraction, is_blob)
        })?;
    }
    Ok(sampled)
}

/// Keys from all over the table, in ascending order. Only the first call reads their blocks.
pub fn sample_keys(table: &Table) -> Result<&[Vec<u8>]> {
    if let Some(keys) = table.sampled_keys.get() {
        return Ok(keys);
    }
    let (stride_bytes, mut keys) =
        (table.data()?.index.get_end_offset().div_ceil(SAMPLED_KEY_COUNT), Vec::new());
    for index in 0..SAMPLED_KEY_COUNT {
        // Equal steps could keep meeting the same part of a periodic pattern.
        let position = index * stride_bytes + xxh3_64(&index.to_le_bytes()) % stride_bytes;
        if position < table.metadata.properties.data_bytes {
            keys.extend(sample_entry(table, position)?.map(|entry| entry.key));
        }
    }
    Ok(table.sampled_keys.get_or_init(|| keys))
}

fn sample_block(block: Block, fraction: f64, is_blob: bool) -> Option<SampledEntry> {
    // The bytes of a key, of the entries that make up its newest value, and of the rest: their
    // sequences, and the older entries.
    let weigh_key = |position: usize| {
        let mut entries = block.entries(position);
        if is_blob {
            return [0, entries.next().map_or(0, |entry| entry.value.get_blob_bytes()), 0];
        }
        let (entries_bytes, mut value_bytes) = (entries.0.len(), 0);
        for entry in entries {
            value_bytes += get_encoded_entry_len(Entry { sequence: Sequence::ZERO, ..entry }, true);
            if !entry.value.extends_older_value() {
                break;
            }
        }
        let key_bytes = block.suffix(position).len() + KEY_OVERHEAD_BYTES;
        [key_bytes, value_bytes, entries_bytes.saturating_sub(value_bytes)].map(|len| len as u64)
    };
    let weights = || (0..block.len()).flat_map(weigh_key);
    let (target, mut sum) = ((weights().sum::<u64>() as f64 * fraction) as u64, 0);
    let index = weights().position(|weight| {
        sum += weight;
        sum > target
    })?;
    let (position, is_newest) = (index / 3, index % 3 < 2);
    let (Entry { sequence, value }, mut key) = (block.entries(position).next()?, Vec::new());
    block.copy_key(position, &mut key);
    is_newest.then_some(SampledEntry {
        key,
        sequence,
        is_tombstone: value.is_tombstone(),
        is_key_byte: index % 3 == 0,
        expiry: value.split_expiry().0,
    })
}
