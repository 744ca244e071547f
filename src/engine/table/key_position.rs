//! Estimates how much of a table precedes a key. This is the inverse of `sample`.

use super::block::Block;
use super::reader::Table;
use crate::error::Result;

/// The part of a table that precedes some key.
#[derive(Clone, Copy, Default)]
pub struct KeyPosition {
    /// The fraction of the data blocks, from 0 to 1.
    pub fraction: f64,
    /// The size of those blocks and of their blobs.
    pub size_bytes: u64,
}

/// With `reads_block` it reads the block of `key`. Otherwise it assumes the middle of that block.
pub fn locate_key(table: &Table, key: &[u8], reads_block: bool) -> Result<KeyPosition> {
    let properties = &table.metadata.properties;
    if key <= &properties.first_key[..] {
        return Ok(KeyPosition::default());
    }
    if key > &properties.last_key[..] {
        let size_bytes = properties.data_bytes + properties.sum_blob_bytes();
        return Ok(KeyPosition { fraction: 1.0, size_bytes });
    }
    let data = table.data()?;
    let (number, mut fractions) = (data.find_block(key), [0.5; 2]);
    if reads_block {
        data.with_block(number, |block| fractions = locate_in_block(block, key))?;
    }
    let interpolate = |ends: &[u64], fraction: f64| {
        let get_end = |index: usize| ends.get(index).copied().unwrap_or_default();
        let start = number.0.checked_sub(1).map_or(0, get_end);
        start.saturating_add((get_end(number.0).saturating_sub(start) as f64 * fraction) as u64)
    };
    let [key_fraction, blob_fraction] = fractions;
    let blob_bytes = match properties.blob_references.is_empty() {
        true => 0,
        false => interpolate(table.get_blob_block_ends()?, blob_fraction),
    };
    Ok(KeyPosition {
        fraction: (number.0 as f64 + key_fraction) / data.index.block_count() as f64,
        size_bytes: interpolate(data.index.get_block_ends(), key_fraction)
            .saturating_add(blob_bytes),
    })
}

/// The fractions of the block's keys, and of its blob bytes, that precede `key`.
fn locate_in_block(block: Block, key: &[u8]) -> [f64; 2] {
    let key_count = block.count_keys_below(key);
    let sum_blob_bytes = |count: usize| {
        let newest = (0..count).filter_map(|position| block.entries(position).next());
        newest.map(|entry| entry.value.get_blob_bytes()).sum::<u64>() as f64
    };
    [
        key_count as f64 / block.len().max(1) as f64,
        sum_blob_bytes(key_count) / sum_blob_bytes(block.len()).max(1.0),
    ]
}
