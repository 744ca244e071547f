//! Observers of a point lookup. The read path reports each step as it takes it, so the metrics and
//! `explain` cannot diverge from the lookup itself.

use crate::engine::blob::{BlobFileSet, BlobSource};
use crate::engine::format::{BlobPointer, Entry, Sequence, TableId};
use crate::engine::metrics::{StoreCounters, StoreEvent, TableEvent};
use crate::engine::table::FilteredTable;
use crate::filter::KeyHash;

/// The result of searching a memtable or a block for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Found {
    /// No entry, so the get continues.
    Nothing,
    /// A value, which ends the get.
    Value,
    /// A tombstone, which also ends the get.
    Tombstone,
    /// Only entries that are newer than the snapshot, so the get continues.
    TooNew,
    /// A merge operand, so the get continues to the value that it applies to.
    Operand,
    /// A value that has expired, which ends the get.
    Expired,
    /// An entry that a range tombstone hides, which ends the get.
    RangeDeleted,
}

pub trait Observer {
    /// Whether what is read from a file is offered to the cache, and a hit keeps a record there.
    const FILLS_CACHE: bool = true;
    /// Whether a probe may read its filter from the file.
    const LOADS_FILTERS: bool = true;

    /// Called before each filter probe, with the table's hash of the key. `false` skips the table.
    #[inline]
    fn should_probe(&mut self, _table: &FilteredTable, _hash: KeyHash) -> bool {
        true
    }
    fn on_history_read(&mut self, _block_count: u64) {}
    fn on_table_event(&mut self, table: &FilteredTable, event: TableEvent);
    /// Called with the last entry that the lookup took from a memtable, or from a block that holds the key.
    fn on_entry(&mut self, _entry: Option<(Entry, Found)>) {}

    fn on_range_deletion(&mut self, _sequence: Sequence) {}
    fn on_blob_read(&mut self, _blobs: &BlobFileSet, _pointer: BlobPointer, _source: BlobSource) {}

    fn on_finish(&mut self, found: bool, block_reads: usize);
}

/// Updates the metrics.
pub struct Counting<'a>(pub &'a StoreCounters);

impl Observer for Counting<'_> {
    fn on_history_read(&mut self, block_count: u64) {
        self.0.add(StoreEvent::HistoryBlockRead, block_count);
    }

    fn on_blob_read(&mut self, _: &BlobFileSet, _: BlobPointer, source: BlobSource) {
        self.0.add(StoreEvent::BlobRead, 1);
        self.0.add(StoreEvent::BlobFileRead, (source != BlobSource::Cache).into());
    }

    #[inline]
    fn on_table_event(&mut self, table: &FilteredTable, event: TableEvent) {
        table.counters.counts.add(event, 1);
    }

    #[inline]
    fn on_finish(&mut self, found: bool, block_reads: usize) {
        self.0.add_get(found, block_reads);
    }
}

/// Records nothing, for the store's internal reads.
pub struct Unobserved;

impl Observer for Unobserved {
    fn on_table_event(&mut self, _: &FilteredTable, _: TableEvent) {}
    fn on_finish(&mut self, _: bool, _: usize) {}
}

/// One probe of a table's filter by a point lookup.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FilterCheck {
    /// The table.
    pub table: TableId,
    /// The hash with which its filter was probed. Each table has a hash function of its own.
    pub hash: KeyHash,
    /// The filter's false-positive rate by its formula: 1 if there is no usable filter.
    pub predicted_rate: f64,
    /// The result of the probe.
    pub outcome: CheckOutcome,
}

/// The result of a filter probe, and whether it was correct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckOutcome {
    /// No block was read.
    RuledOut,
    /// The table holds an entry for the key.
    TruePositive,
    /// The read was wasted.
    FalsePositive,
}

/// Updates the metrics, and calls `report` for each filter probe.
pub struct Reporting<'a, F> {
    counting: Counting<'a>,
    hash: KeyHash,
    report: F,
}

impl<'a, F> Reporting<'a, F> {
    pub fn new(counting: Counting<'a>, report: F) -> Self {
        Self { counting, hash: KeyHash(0), report }
    }
}

impl<F: FnMut(FilterCheck)> Observer for Reporting<'_, F> {
    fn should_probe(&mut self, _: &FilteredTable, hash: KeyHash) -> bool {
        self.hash = hash;
        true
    }

    fn on_history_read(&mut self, block_count: u64) {
        self.counting.on_history_read(block_count);
    }

    fn on_blob_read(&mut self, blobs: &BlobFileSet, pointer: BlobPointer, source: BlobSource) {
        self.counting.on_blob_read(blobs, pointer, source);
    }

    #[inline]
    fn on_table_event(&mut self, filtered: &FilteredTable, event: TableEvent) {
        self.counting.on_table_event(filtered, event);
        let outcome = match event {
            TableEvent::RuledOut => CheckOutcome::RuledOut,
            TableEvent::TruePositive => CheckOutcome::TruePositive,
            TableEvent::FalsePositive => CheckOutcome::FalsePositive,
            TableEvent::FileRead => return,
        };
        let (table, predicted_rate) =
            (filtered.table.metadata.id, filtered.counters.predicted_rate());
        (self.report)(FilterCheck { table, hash: self.hash, predicted_rate, outcome });
    }

    fn on_finish(&mut self, found: bool, block_reads: usize) {
        self.counting.on_finish(found, block_reads);
    }
}
