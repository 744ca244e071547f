//! The levels of the LSM tree, as plain data. A clone shares its runs, so it costs little.

use std::collections::HashSet;
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::engine::format::{RangeTombstone, Sequence, TableId, TableMetadata};
use crate::error::Result;

pub fn sum_data_bytes<'a>(tables: impl IntoIterator<Item = &'a Arc<TableMetadata>>) -> u64 {
    tables.into_iter().map(|table| table.properties.data_bytes).sum()
}

/// The indexes of the tables in `run` that overlap the keys from `first` through `last`.
pub fn find_overlap(run: &[Arc<TableMetadata>], first: &[u8], last: &[u8]) -> Range<usize> {
    run.partition_point(|table| table.properties.last_key < first)
        ..run.partition_point(|table| table.properties.first_key <= last)
}

/// A sorted run: tables in key order, whose key ranges don't overlap. It caches their totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunMetadata {
    tables: Arc<[Arc<TableMetadata>]>,
    pub data_bytes: u64,
    pub blob_bytes: u64,
    pub key_count: u64,
    pub tombstone_count: u64,
    pub newest_sequence: Sequence,
}

impl RunMetadata {
    pub fn is_same_allocation(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tables, &other.tables)
    }
}

impl FromIterator<Arc<TableMetadata>> for RunMetadata {
    fn from_iter<I: IntoIterator<Item = Arc<TableMetadata>>>(tables: I) -> Self {
        let mut run = Self { tables: tables.into_iter().collect(), ..Self::default() };
        for table in run.tables.iter() {
            run.data_bytes += table.properties.data_bytes;
            run.blob_bytes += table.properties.sum_blob_bytes();
            run.key_count += table.properties.key_count;
            run.tombstone_count += table.properties.tombstone_count;
            run.newest_sequence = run.newest_sequence.max(table.properties.newest_sequence);
        }
        run
    }
}

impl From<&[Arc<TableMetadata>]> for RunMetadata {
    fn from(tables: &[Arc<TableMetadata>]) -> Self {
        tables.iter().cloned().collect()
    }
}

impl Deref for RunMetadata {
    type Target = [Arc<TableMetadata>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.tables
    }
}

impl<'a> IntoIterator for &'a RunMetadata {
    type Item = &'a Arc<TableMetadata>;
    type IntoIter = std::slice::Iter<'a, Arc<TableMetadata>>;

    fn into_iter(self) -> Self::IntoIter {
        self.tables.iter()
    }
}

/// The position of a run, or of one that is to become its level's newest. It counts from the oldest
/// run, so that a concurrent flush does not shift it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunPosition {
    pub level: usize,
    pub older_runs: usize,
}

impl RunPosition {
    pub fn oldest(level: usize) -> Self {
        Self { level, older_runs: 0 }
    }

    pub fn is_newer_than(self, other: Self) -> bool {
        (self.level, other.older_runs) < (other.level, self.older_runs)
    }
}

/// Of two entries of a key, the newer is in the lower-numbered level, or in the earlier run of one level.
#[derive(Clone, Debug, PartialEq)]
pub struct LevelMetadata {
    /// Level 0 always exists. A level may be empty, but a run may not.
    pub runs_by_level: Vec<Vec<RunMetadata>>,
}

impl Default for LevelMetadata {
    fn default() -> Self {
        Self { runs_by_level: vec![Vec::new()] }
    }
}

impl LevelMetadata {
    /// Each run with its position, newest first.
    pub fn iter_runs(&self) -> impl Iterator<Item = (RunPosition, &RunMetadata)> {
        self.runs_by_level.iter().enumerate().flat_map(|(level, runs)| {
            (0..runs.len()).rev().map(move |older_runs| RunPosition { level, older_runs }).zip(runs)
        })
    }

    pub fn iter_tables(&self) -> impl Iterator<Item = &Arc<TableMetadata>> {
        self.runs_by_level.iter().flatten().flatten()
    }

    /// Empty if there is no run at `position` yet.
    pub fn get_run(&self, position: RunPosition) -> &[Arc<TableMetadata>] {
        let runs = self.runs_by_level.get(position.level);
        runs.and_then(|runs| runs.iter().nth_back(position.older_runs)).map_or(&[], |run| run)
    }

    /// The tables in which `tombstone` may hide an entry.
    pub fn iter_hidden_tables(
        &self,
        tombstone: &RangeTombstone,
    ) -> impl Iterator<Item = &Arc<TableMetadata>> {
        let overlapping = self
            .iter_runs()
            .flat_map(|(_, run)| &run[find_overlap(run, &tombstone.start, &tombstone.end)]);
        overlapping.filter(|table| {
            table.properties.base_sequence < tombstone.sequence
                && table.properties.first_key < tombstone.end
        })
    }

    /// The sequences of the `tombstones` that hide nothing. One that is newer than `oldest_snapshot`
    /// stays, since a transaction may conflict with it.
    pub fn list_unneeded_tombstones<'a>(
        &self,
        tombstones: impl Iterator<Item = &'a Arc<RangeTombstone>>,
        oldest_snapshot: Sequence,
    ) -> Vec<Sequence> {
        let visible = tombstones.take_while(|tombstone| tombstone.sequence <= oldest_snapshot);
        visible
            .filter(|tombstone| self.iter_hidden_tables(tombstone).next().is_none())
            .map(|tombstone| tombstone.sequence)
            .collect()
    }

    pub fn table_count(&self) -> usize {
        self.iter_runs().map(|(_, run)| run.len()).sum()
    }

    pub fn last_level(&self) -> usize {
        self.runs_by_level.len() - 1
    }

    pub fn level_bytes(&self, level: usize) -> u64 {
        self.runs_by_level[level].iter().map(|run| run.data_bytes).sum()
    }

    /// Removes the tables in `removed`, and adds the tables of `added` to the run at `target`.
    /// `None` is a new run at the top of level 0. Returns the number of removed tables.
    pub fn replace_tables(
        &mut self,
        removed: &[TableId],
        target: Option<RunPosition>,
        added: &[Arc<TableMetadata>],
    ) -> usize {
        let mut removed = removed.to_vec();
        removed.sort_unstable();
        let is_kept = |table: &&Arc<TableMetadata>| removed.binary_search(&table.id).is_err();
        let mut removed_count = 0;
        for run in self.runs_by_level.iter_mut().flatten() {
            if removed_count < removed.len() && !run.iter().all(|table| is_kept(&table)) {
                let kept = RunMetadata::from_iter(run.iter().filter(is_kept).cloned());
                removed_count += run.len() - kept.len();
                *run = kept;
            }
        }
        if !added.is_empty() {
            self.add_tables(
                target.unwrap_or(RunPosition { level: 0, older_runs: usize::MAX }),
                added,
            );
        }
        self.runs_by_level.iter_mut().for_each(|runs| runs.retain(|run| !run.is_empty()));
        removed_count
    }

    fn add_tables(
        &mut self,
        RunPosition { level, older_runs }: RunPosition,
        added: &[Arc<TableMetadata>],
    ) {
        self.runs_by_level.resize(self.runs_by_level.len().max(level + 1), Vec::new());
        let runs = &mut self.runs_by_level[level];
        if runs.len() <= older_runs {
            runs.insert(0, RunMetadata::default());
        }
        let index = (runs.len() - 1).saturating_sub(older_runs);
        let mut added = added.to_vec();
        added.sort_by(|a, b| a.properties.first_key.cmp(&b.properties.first_key));
        // The added tables are contiguous in the run. Validation detects it if they are not.
        let split = runs[index]
            .partition_point(|table| table.properties.first_key < added[0].properties.first_key);
        let (before, after) = runs[index].split_at(split);
        runs[index] = before.iter().cloned().chain(added).chain(after.iter().cloned()).collect();
    }

    /// Replaces each table by the result of `map`, or removes it for `None`. A run in which no
    /// table changes stays shared.
    pub fn map_tables(
        &mut self,
        mut map: impl FnMut(&Arc<TableMetadata>) -> Option<Arc<TableMetadata>>,
    ) {
        for runs in &mut self.runs_by_level {
            for run in runs.iter_mut() {
                let mapped = Vec::from_iter(run.iter().filter_map(&mut map));
                if !mapped.iter().map(Arc::as_ptr).eq(run.iter().map(Arc::as_ptr)) {
                    *run = mapped.into_iter().collect();
                }
            }
            runs.retain(|run| !run.is_empty());
        }
    }

    /// The numbers of the nonempty levels below level 0.
    pub fn list_level_numbers(&self) -> Vec<usize> {
        (1..self.runs_by_level.len())
            .filter(|&level| !self.runs_by_level[level].is_empty())
            .collect()
    }

    /// Inserts and removes empty levels, so that [`list_level_numbers`](Self::list_level_numbers)
    /// returns `numbers`. They must ascend, and be as many as it returns now.
    pub fn renumber_levels(&mut self, numbers: &[usize]) {
        let lower_levels = self.runs_by_level.split_off(1);
        for (runs, &number) in lower_levels.into_iter().filter(|runs| !runs.is_empty()).zip(numbers)
        {
            self.runs_by_level.resize(number, Vec::new());
            self.runs_by_level.push(runs);
        }
    }

    /// Checks the whole structure, and describes the first violation.
    pub fn validate(&self) -> Result<(), String> {
        if self.runs_by_level.is_empty() || self.iter_runs().any(|(_, run)| run.is_empty()) {
            return Err("level 0 is missing, or a sorted run is empty".into());
        }
        self.iter_runs().try_for_each(|(_, run)| validate_order(run))?;
        let mut ids = HashSet::new();
        match self.iter_tables().find(|table| !ids.insert(table.id)) {
            Some(table) => Err(format!("table {} is listed twice", table.id)),
            None => Ok(()),
        }
    }
}

/// Checks that `tables` ascend without overlap.
pub fn validate_order(tables: &[Arc<TableMetadata>]) -> Result<(), String> {
    match tables.array_windows().find(|[a, b]| a.properties.last_key >= b.properties.first_key) {
        Some([a, b]) => Err(format!("tables {} and {} overlap within one sorted run", a.id, b.id)),
        None => Ok(()),
    }
}
