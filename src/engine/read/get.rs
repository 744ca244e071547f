//! A point lookup. It goes from the newest data to the oldest, and stops at the first visible
//! entry: first the memtables, then one table in each sorted run. It probes a table's filter before
//! it touches that table's index or data.
//!
//! `lookup_result` has what becomes of the entries that it finds.

use super::lookup_result::LookupResult;
use super::lookup_value::LookupValue;
use super::observer::Observer;
use crate::engine::format::{Entry, ReadPoint, Sequence};
use crate::engine::metrics::TableEvent;
use crate::engine::table::{Block, BlockEntries, FilteredTable, HistoryHandle, ReadMode};
use crate::engine::version::SuperVersion;
use crate::error::Result;
use crate::filter::{KeyHash, Verdict};
use std::sync::Arc;

/// Returns the value of `key` at `point`.
#[inline]
pub fn get<T: LookupValue>(
    super_version: &SuperVersion,
    point: ReadPoint,
    key: &[u8],
    observer: &mut impl Observer,
) -> Result<Option<T>> {
    let mut lookup = Lookup::new(super_version, point, key);
    lookup.search_memtables(super_version, observer);
    lookup.search_tables(observer)?;
    lookup.result.read_blob(observer)?;
    lookup.finish(observer)
}

/// The state of one key's lookup.
pub(super) struct Lookup<'a, T> {
    sequence: Sequence,
    pub key: &'a [u8],
    store_hash: KeyHash,
    /// The key's hash in the table that was probed last.
    pub table_hash: KeyHash,
    /// The tables still to probe: those whose key ranges cover the key, newest first. A visible
    /// value or tombstone hides all older entries, and so empties this.
    tables: &'a [Arc<FilteredTable>],
    /// Set if the last block had only entries that are too new, and the table has older ones.
    history: Option<HistoryHandle>,
    pub result: LookupResult<'a, T>,
    block_read_count: usize,
}

impl<'a, T: LookupValue> Lookup<'a, T> {
    #[inline]
    pub fn new(super_version: &'a SuperVersion, point: ReadPoint, key: &'a [u8]) -> Self {
        let hash = super_version.hasher.hash_key(key);
        super_version.memtables.iter().for_each(|memtable| memtable.prefetch(hash, point.sequence));
        let tables = super_version.version.find_tables(key);
        // The filters' cache misses start together. A prefetch is not a probe.
        tables.iter().for_each(|table| table.prefetch_filter(table.derive_hash(key, hash)));
        Self::in_tables(super_version, tables, point, key, hash)
    }

    #[inline]
    pub fn in_tables(
        super_version: &'a SuperVersion,
        tables: &'a [Arc<FilteredTable>],
        point: ReadPoint,
        key: &'a [u8],
        hash: KeyHash,
    ) -> Self {
        let result = LookupResult::new(super_version, point, key);
        Self {
            sequence: point.sequence,
            key,
            store_hash: hash,
            table_hash: hash,
            tables,
            history: None,
            result,
            block_read_count: 0,
        }
    }

    #[inline]
    pub fn search_memtables(&mut self, super_version: &SuperVersion, observer: &mut impl Observer) {
        for memtable in super_version.memtables.iter() {
            if self.accept_entries(memtable.get(self.key, self.store_hash, self.sequence), observer)
            {
                break;
            }
        }
    }

    #[inline]
    pub fn search_tables<O: Observer>(&mut self, observer: &mut O) -> Result<()> {
        while let Some(table) = self.probe_filters(observer) {
            if !self.search_record(table, observer) {
                let mut guard = None;
                let data = table.table.borrow_data(&mut guard)?;
                let number = data.find_block_and_prefetch(self.key);
                let search = |block: Block| self.search_block(table, block, false, observer);
                if data.with_cached(number, search).is_none() {
                    let search =
                        |block: Block, offers| self.search_block(table, block, offers, observer);
                    data.read_block(number, O::FILLS_CACHE, ReadMode::Blocking, search)?;
                    observer.on_table_event(table, TableEvent::FileRead);
                }
            }
            self.search_history(table, observer)?;
        }
        Ok(())
    }

    /// Returns the next table that may hold the key. Each negative probe avoids one read.
    #[inline]
    pub fn probe_filters<O: Observer>(&mut self, observer: &mut O) -> Option<&'a FilteredTable> {
        while let Some(table) = self.tables.split_off_first() {
            self.table_hash = table.derive_hash(self.key, self.store_hash);
            if !self.result.hides_table(table) && observer.should_probe(table, self.table_hash) {
                match table.probe_filter(self.table_hash, O::LOADS_FILTERS) {
                    Verdict::RuledOut => observer.on_table_event(table, TableEvent::RuledOut),
                    Verdict::Maybe => return Some(table),
                }
            }
        }
        None
    }

    /// Returns whether the cache has the key's record, which stands for its block.
    #[inline]
    pub fn search_record<O: Observer>(&mut self, table: &FilteredTable, observer: &mut O) -> bool {
        table.table.with_cached_record(self.key, O::FILLS_CACHE, |entries| {
            self.accept_block_entries(table, entries, observer)
        })
    }

    /// Searches the one block that can hold the key.
    #[inline]
    pub fn search_block(
        &mut self,
        table: &FilteredTable,
        block: Block,
        offers_record: bool,
        observer: &mut impl Observer,
    ) {
        let entries = block.get(self.key, self.table_hash);
        if offers_record {
            table.table.offer_record(self.key, entries);
        }
        self.accept_block_entries(table, entries, observer);
    }

    /// Takes what the block has for the key, which shows whether the filter was right.
    #[inline(always)]
    fn accept_block_entries(
        &mut self,
        table: &FilteredTable,
        entries: Option<BlockEntries>,
        observer: &mut impl Observer,
    ) {
        self.block_read_count += 1;
        let Some(mut entries) = entries else {
            return observer.on_table_event(table, TableEvent::FalsePositive);
        };
        observer.on_table_event(table, TableEvent::TruePositive);
        if !self.accept_table_entries(table, &mut entries, observer) {
            self.history = entries.get_history_handle();
        }
    }

    pub fn needs_history(&self) -> bool {
        self.history.is_some()
    }

    #[inline]
    pub fn search_history(
        &mut self,
        table: &FilteredTable,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let Some(handle) = self.history.take() else { return Ok(()) };
        let mut entries = Vec::new();
        observer.on_history_read(table.table.read_history(
            handle,
            self.sequence,
            self.sequence,
            &mut entries,
        )?);
        self.accept_table_entries(table, &mut BlockEntries(&entries), observer);
        Ok(())
    }

    #[inline]
    fn accept_table_entries(
        &mut self,
        table: &FilteredTable,
        entries: &mut BlockEntries,
        observer: &mut impl Observer,
    ) -> bool {
        let (entries, sequence) =
            (entries.map(|entry| entry.with_base_sequence(table.base_sequence)), self.sequence);
        self.accept_entries(entries.filter(|entry| entry.sequence <= sequence), observer)
    }

    /// Returns whether the visible `entries` of one memtable or table end the lookup.
    #[inline]
    fn accept_entries<'e>(
        &mut self,
        entries: impl Iterator<Item = Entry<'e>>,
        observer: &mut impl Observer,
    ) -> bool {
        let is_finished = self.result.accept_entries(entries, observer);
        if is_finished {
            self.tables = &[];
        }
        is_finished
    }

    #[inline]
    pub fn finish(self, observer: &mut impl Observer) -> Result<Option<T>> {
        let value = self.result.finish(self.key, observer)?;
        observer.on_finish(value.is_some(), self.block_read_count);
        Ok(value)
    }
}
