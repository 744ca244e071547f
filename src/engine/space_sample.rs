//! Draws the samples of the space estimator: it takes the entry that holds one byte of the tables or
//! of their blobs, and looks in the tables for whatever hides that entry.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::catalog::Catalog;
use crate::engine::format::{KeyspaceId, Sequence, TableId, TableMetadata, Timestamp};
use crate::engine::read::find_hiding_entry;
use crate::engine::table::{FilteredTable, SampledEntry, Table, sample_entry};
use crate::engine::version::SuperVersion;
use crate::error::Result;

/// Successive multiples of the golden ratio are spread evenly, however many are taken.
const GOLDEN_RATIO_FRACTION: u64 = 0x9E37_79B9_7F4A_7C15;

/// What is known of the entry that holds one byte.
pub enum Sample {
    Value(SampledValue),
    /// It is needed while more than `reader_index` snapshots are in `readers`. That index spreads a
    /// table's older entries evenly over the snapshots for which they were kept, and is otherwise 0.
    Obsolete {
        readers: Range<Sequence>,
        reader_index: usize,
        remedy: Remedy,
    },
    /// A merge operand needs it, or it could not be read.
    Needed,
}

/// The newest value of `key` in `table`.
pub struct SampledValue {
    pub key: Vec<u8>,
    pub sequence: Sequence,
    pub expiry: Option<Timestamp>,
    pub table: TableId,
    /// The oldest of the newer tables that hides it, and the sequence of its entry.
    pub hidden_by: Option<(TableId, Sequence)>,
}

/// The compaction that drops a dead entry, or leads to one that does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    PushDown(TableId),
    Rewrite(TableId),
}

/// What becomes of an index that sampling has to read. It reads no filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexRetention {
    Keep,
    Discard,
}

pub struct Sampler<'a> {
    super_version: &'a SuperVersion,
    catalog: &'a Catalog,
    index_retention: IndexRetention,
    /// Private handles of the tables whose filter or index is not loaded.
    handles: HashMap<TableId, Arc<FilteredTable>>,
}

impl<'a> Sampler<'a> {
    pub fn new(
        super_version: &'a SuperVersion,
        catalog: &'a Catalog,
        index_retention: IndexRetention,
    ) -> Self {
        Self { super_version, catalog, index_retention, handles: HashMap::new() }
    }

    /// Extends `samples` to `count`. The version must have a table.
    pub fn draw_samples(&mut self, count: usize, samples: &mut Vec<Sample>) {
        let (mut tables, mut total_bytes) = (Vec::new(), 0);
        for (metadata, table) in self.super_version.version.iter_tables() {
            tables.push((total_bytes, table));
            total_bytes += metadata.properties.data_bytes + metadata.properties.sum_blob_bytes();
        }
        samples.extend((samples.len()..count).map(|index| {
            let fraction = GOLDEN_RATIO_FRACTION.wrapping_mul(index as u64 + 1);
            let position = ((u128::from(fraction) * u128::from(total_bytes)) >> 64) as u64;
            let (start, table) =
                tables[tables.partition_point(|&(start, _)| start <= position) - 1];
            self.draw_sample(table, position - start).unwrap_or(Sample::Needed)
        }));
    }

    fn draw_sample(&mut self, table: &Arc<FilteredTable>, position: u64) -> Result<Sample> {
        let super_version = self.super_version;
        let TableMetadata { id, properties, .. } = &*table.table.metadata;
        let hide = |readers, remedy| Ok(Sample::Obsolete { readers, reader_index: 0, remedy });
        let Some(SampledEntry { key, sequence, is_tombstone, is_key_byte, expiry }) =
            sample_entry(&self.get_handle(table)?.table, position)?
        else {
            return Ok(match properties.newest_sequence {
                Sequence::ZERO => Sample::Needed,
                newest => Sample::Obsolete {
                    readers: Sequence::ZERO..newest,
                    reader_index: (position % properties.snapshot_count.unwrap_or(1).max(1))
                        as usize,
                    remedy: Remedy::Rewrite(*id),
                },
            });
        };
        if let Some(readers) = self.catalog.find_readers(KeyspaceId::split(&key).0) {
            return hide(readers, Remedy::Rewrite(*id));
        }
        if self.catalog.is_obsolete_entry(&key) {
            return hide(Range::default(), Remedy::PushDown(*id));
        }
        if is_tombstone {
            return hide(Sequence::ZERO..sequence, Remedy::PushDown(*id));
        }
        let sequence = sequence.max(properties.base_sequence);
        let covering_tables = super_version.version.iter_covering_tables(&key);
        let newer_tables =
            Vec::from_iter(covering_tables.take_while(|newer| newer.table.metadata.id != *id));
        let mut hidden_by = None;
        for newer in newer_tables.into_iter().rev() {
            if let Some(newer_sequence) =
                find_hiding_entry(&self.get_handle(newer)?, super_version, &key, is_key_byte)?
            {
                hidden_by = Some((newer.table.metadata.id, newer_sequence));
                break;
            }
        }
        Ok(Sample::Value(SampledValue { key, sequence, expiry, table: *id, hidden_by }))
    }

    /// Returns a handle of `shared` through which a read loads nothing that should not stay in memory.
    fn get_handle(&mut self, shared: &Arc<FilteredTable>) -> Result<Arc<FilteredTable>> {
        let Table { file, metadata, .. } = &*shared.table;
        let shares_index = self.index_retention == IndexRetention::Keep
            || shared.table.get_loaded_data().is_some();
        Ok(match self.handles.entry(metadata.id) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(_) if shares_index && !shared.needs_filter_read() => shared.clone(),
            Entry::Vacant(entry) => {
                let table = match shares_index {
                    true => shared.table.clone(),
                    false => Arc::new(Table::open(&file.context, metadata.clone())?),
                };
                entry.insert(FilteredTable::new(table, &metadata.filter, true, true, None)).clone()
            }
        })
    }
}
