//! Builds and reads a table's range filter block. It holds every key of the table, whatever
//! its entries are, so a scan that skips the table misses no tombstone and no old entry.
//!
//! The keys are internal keys, unless all are in [`KeyspaceId::MIN`]. There only a key that starts with
//! 0xFF has an ID before it, which would crowd one in 256 random keys onto the same position.

use std::ops::Range;

use crate::engine::directory::RandomAccessFile;
use crate::engine::format::{KeyspaceId, RangeFilterRecord, TableProperties};
use crate::error::{Error, Result};
use crate::filter::{HashParameters, RangeFilter, RangeFilterBuilder, Verdict};

pub struct RangeFilterBlockBuilder {
    bits_per_key: f64,
    /// `None` at zero bits per key.
    builder: Option<TableRangeFilterBuilder>,
}

impl RangeFilterBlockBuilder {
    /// `hash_parameters` are the table's.
    pub fn new(bits_per_key: f64, hash_parameters: Option<HashParameters>) -> Self {
        Self {
            bits_per_key,
            builder: (bits_per_key > 0.0).then(|| TableRangeFilterBuilder::new(hash_parameters)),
        }
    }

    #[inline]
    pub fn add_key(&mut self, internal_key: &[u8]) -> Result<()> {
        self.builder.as_mut().map_or(Ok(()), |builder| builder.add_key(internal_key))
    }

    /// Returns the block and its record, which are empty and `None` at zero bits per key.
    pub fn finish(self) -> Result<(Vec<u8>, Option<RangeFilterRecord>)> {
        let Self { bits_per_key, builder: Some(builder) } = self else {
            return Ok(Default::default());
        };
        let block = builder.build(bits_per_key)?.to_bytes();
        let record = RangeFilterRecord { bits_per_key, size_bytes: block.len() as u64 };
        Ok((block, Some(record)))
    }
}

/// Collects a table's keys in the form that [`check_range_filter`] expects.
pub struct TableRangeFilterBuilder {
    builder: RangeFilterBuilder,
    has_internal_keys: bool,
}

impl TableRangeFilterBuilder {
    /// `hash_parameters` are the table's.
    pub fn new(hash_parameters: Option<HashParameters>) -> Self {
        let salt = hash_parameters.map_or(0, |parameters| parameters.salt);
        Self { builder: RangeFilterBuilder::with_salt(salt), has_internal_keys: false }
    }

    pub fn add_key(&mut self, internal_key: &[u8]) -> Result<()> {
        if !self.has_internal_keys {
            if let (KeyspaceId::MIN, user_key) = KeyspaceId::split(internal_key) {
                return self.builder.add_key(user_key);
            }
            self.builder.convert_keys(|user_key| KeyspaceId::MIN.encode_internal_key(user_key));
            self.has_internal_keys = true;
        }
        self.builder.add_key(internal_key)
    }

    pub fn build(&self, bits_per_key: f64) -> Result<RangeFilter> {
        self.builder.build(bits_per_key)
    }
}

/// Whether `table` can have an internal key in `start..end`, by its range `filter`.
#[inline]
pub fn check_range_filter(
    filter: &RangeFilter,
    table: &TableProperties,
    start: &[u8],
    end: &[u8],
) -> Verdict {
    if KeyspaceId::split(&table.last_key).0 != KeyspaceId::MIN {
        return filter.check(start, Some(end));
    }
    match (decode_min_key(start), decode_min_key(end)) {
        (Some(start), Some(end)) => filter.check(start, Some(end)),
        _ => Verdict::Maybe,
    }
}

/// The user key, if `internal_key` is its encoding in [`KeyspaceId::MIN`].
#[inline]
fn decode_min_key(internal_key: &[u8]) -> Option<&[u8]> {
    let (id, user_key) = KeyspaceId::split(internal_key);
    (id == KeyspaceId::MIN && id.get_prefix_len(user_key) + user_key.len() == internal_key.len())
        .then_some(user_key)
}

/// `None` if `range` is empty.
pub fn read_range_filter_block(
    file: &RandomAccessFile,
    range: Range<u64>,
) -> Result<Option<RangeFilter>> {
    let create_error = || Error::corrupt(&file.path, range.start, "invalid range filter block");
    let read = || RangeFilter::from_bytes(&file.read(range.clone())?).ok_or_else(create_error);
    (!range.is_empty()).then(read).transpose()
}
