//! The readable entries of a store that is being salvaged, in the order that a read would meet them.

use std::collections::BTreeMap;
use std::sync::Arc;

use either::Either;

use super::readable_blocks::{ReadableBlocks, ReadableBlocksCursor};
use crate::engine::cursor::{Cursor, Direction, MergeCursor, SeekTarget, advance_cursor};
use crate::engine::format::{FileName, KeyRange};
use crate::engine::memtable::{Memtable, MemtableCursor};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::version::Manifest;
use crate::error::Result;

pub struct SalvageSource {
    /// Both are ordered newest first.
    memtables: Vec<Arc<Memtable>>,
    runs: Vec<Vec<ReadableBlocks>>,
    pub range_tombstones: RangeTombstoneSet,
}

impl SalvageSource {
    /// `memtables` are ordered newest first, and `tables` oldest first. `manifest` may be a snapshot
    /// whose edits are lost, or empty.
    pub fn new(
        memtables: Vec<Arc<Memtable>>,
        mut tables: Vec<ReadableBlocks>,
        Manifest { state, levels, .. }: &Manifest,
    ) -> Self {
        let listed_sequences = BTreeMap::from_iter(
            levels
                .iter_tables()
                .map(|table| (FileName::Table(table.id), table.properties.base_sequence)),
        );
        for table in &mut tables {
            // A table that `manifest` does not list is newer than all of its range tombstones.
            let listed = listed_sequences.get(&table.file.name).copied();
            table.base_sequence.get_or_insert(listed.unwrap_or(state.flushed_sequence));
        }
        let mut range_tombstones =
            RangeTombstoneSet::default().with_tombstones(state.range_tombstones.to_vec());
        let sets = memtables.iter().rev().filter_map(|memtable| memtable.range_deletions.get_set());
        sets.for_each(|set| range_tombstones.append_set(&set));
        let runs = group_into_runs(tables).into_iter().rev().collect();
        Self { memtables, runs, range_tombstones }
    }

    /// Opens a cursor at the start of `range`. The caller stops it at the end of `range`.
    pub fn open_cursor(&self, range: &KeyRange) -> Result<Option<impl Cursor + use<>>> {
        let (target, mut cursors) = (SeekTarget::of(range, Direction::Forward), Vec::new());
        for memtable in &self.memtables {
            cursors.extend(MemtableCursor::open_all(memtable, target).map(Either::Left));
        }
        for run in &self.runs {
            let tables = run.iter().filter(|table| table.overlaps_range(range)).cloned().collect();
            cursors.extend(ReadableBlocksCursor::start(tables)?.map(Either::Right));
        }
        let mut cursor = MergeCursor::new(cursors, Direction::Forward);
        while cursor.as_ref().is_some_and(|cursor| target.lies_ahead_of(cursor.key())) {
            advance_cursor(&mut cursor)?;
        }
        Ok(cursor)
    }
}

/// Groups consecutive tables with ascending key ranges into runs, so that the merge has few
/// cursors.
fn group_into_runs(tables: Vec<ReadableBlocks>) -> Vec<Vec<ReadableBlocks>> {
    let mut runs: Vec<Vec<ReadableBlocks>> = Vec::new();
    for table in tables.into_iter().filter(|table| table.keys.is_some()) {
        match runs.last_mut() {
            Some(run) if run.last().is_some_and(|last| last.is_before(&table)) => run.push(table),
            _ => runs.push(vec![table]),
        }
    }
    runs
}
