//! A [`Version`]: the open tables at one moment. It never changes, and shares its unchanged runs
//! with the version before it.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use super::key_coverage::list_covered_keys;
use super::level_metadata::{LevelMetadata, RunMetadata, RunPosition};
use super::range_filters::{RunRangeFilters, select_unloaded_range_filters};
use super::sorted_run::SortedRun;
use crate::engine::directory::with_read_ahead;
use crate::engine::fences::Fences;
use crate::engine::format::{FileName, Sequence, TableId, TableMetadata, successor};
use crate::engine::metrics::{MetricsAggregator, TableMetrics};
use crate::engine::table::{FilteredTable, Table, TableContext};
use crate::error::Result;

/// How many tables of a remote store are loaded concurrently.
const MAX_CONCURRENT_LOADS: usize = 64;

type CoveringTables = Box<[Arc<FilteredTable>]>;
type FilteredTables = Arc<[Arc<FilteredTable>]>;

#[derive(Default)]
pub struct Version {
    /// Built by the first point lookup, so that a commit does not pay for every table.
    index: OnceLock<TableIndex>,
    levels: LevelMetadata,
    /// These three hold each run, newest first, which is the order that a read follows. Scans take
    /// only `runs`, and so don't keep filters in memory.
    run_metadata: Vec<RunMetadata>,
    runs: Arc<[SortedRun]>,
    filtered_runs: Vec<FilteredTables>,
    /// The tables whose filters don't fit `filter_memory_bytes`.
    unloaded_filters: HashSet<TableId>,
    unloaded_range_filters: HashSet<TableId>,
}

/// Finds the tables that cover a key with one search, however many runs there are.
struct TableIndex {
    /// Each key at which some table's range starts or ends.
    fences: Fences,
    /// For the keys between two adjacent fences, the tables that cover them, once a lookup needs them.
    covering: Box<[OnceLock<CoveringTables>]>,
}

/// A table that is new in a version, or has a new level or filter.
pub struct ChangedTable {
    pub level: usize,
    pub metadata: Arc<TableMetadata>,
    pub table: Arc<FilteredTable>,
    /// The table in the previous version, if it was there.
    pub previous: Option<Arc<FilteredTable>>,
}

impl ChangedTable {
    pub fn register_counters(&self, aggregator: &mut MetricsAggregator) {
        let Self { level, metadata, table, .. } = self;
        aggregator.register_table(
            metadata.id,
            *level,
            &table.counters,
            metadata.filter.recent_absent_checks,
        );
    }
}

impl Version {
    /// Builds the version with `levels`, and opens the tables that `self` lacks.
    pub fn create_successor(
        &self,
        levels: LevelMetadata,
        unloaded_filters: HashSet<TableId>,
        context: &Arc<TableContext>,
    ) -> Result<(Self, Vec<ChangedTable>)> {
        let (mut runs, mut filtered_runs, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        let unloaded_range_filters =
            select_unloaded_range_filters(&levels, &unloaded_filters, context.filter_memory_bytes);
        let may_share = unloaded_filters == self.unloaded_filters
            && unloaded_range_filters == self.unloaded_range_filters;
        for (RunPosition { level, .. }, run) in levels.iter_runs() {
            let mut candidates =
                (0..self.runs.len()).filter(|&index| may_share && self.runs[index].level == level);
            if let Some(index) =
                candidates.clone().find(|&index| self.run_metadata[index].is_same_allocation(run))
            {
                runs.push(self.runs[index].clone());
                filtered_runs.push(self.filtered_runs[index].clone());
                continue;
            }
            // An edit changes one contiguous part of a run, and leaves the tables around it in order.
            let (old_metadata, old_tables) = match candidates
                .find(|&index| self.run_metadata[index].len() > 1 && self.shares_end(index, run))
            {
                Some(index) => (&self.run_metadata[index][..], &self.filtered_runs[index][..]),
                None => Default::default(),
            };
            let is_same = |(a, b): &(&Arc<TableMetadata>, &Arc<TableMetadata>)| Arc::ptr_eq(a, b);
            let prefix_len = run.iter().zip(old_metadata).take_while(is_same).count();
            let suffix_len = run[prefix_len..]
                .iter()
                .rev()
                .zip(old_metadata.iter().rev())
                .take_while(is_same)
                .count();
            let mut tables = old_tables[..prefix_len].to_vec();
            for metadata in &run[prefix_len..run.len() - suffix_len] {
                let previous = self.find_table(metadata).cloned();
                let table = match &previous {
                    Some(previous) => previous.table.clone(),
                    None => Arc::new(Table::open_for_version(context, metadata.clone())?),
                };
                let is_unloaded = unloaded_filters.contains(&metadata.id);
                let table = FilteredTable::new(
                    table,
                    &metadata.filter,
                    is_unloaded,
                    unloaded_range_filters.contains(&metadata.id),
                    previous.as_ref(),
                );
                tables.push(table.clone());
                changed.push(ChangedTable { level, metadata: metadata.clone(), table, previous });
            }
            tables.extend_from_slice(&old_tables[old_tables.len() - suffix_len..]);
            runs.push(SortedRun {
                level,
                tables: tables.iter().map(|table| table.table.clone()).collect(),
                range_filters: RunRangeFilters::new(&tables),
            });
            filtered_runs.push(tables.into());
        }
        let run_metadata = levels.iter_runs().map(|(_, run)| run.clone()).collect();
        let version = Self {
            index: OnceLock::new(),
            levels,
            run_metadata,
            runs: runs.into(),
            filtered_runs,
            unloaded_filters,
            unloaded_range_filters,
        };
        Ok((version, changed))
    }

    fn shares_end(&self, run_index: usize, other: &RunMetadata) -> bool {
        let get_ends =
            |run: &RunMetadata| [run.first(), run.last()].map(|table| table.map(|table| table.id));
        get_ends(&self.run_metadata[run_index])
            .into_iter()
            .zip(get_ends(other))
            .any(|(a, b)| a == b)
    }

    pub fn get_levels(&self) -> &LevelMetadata {
        &self.levels
    }

    #[inline]
    pub fn get_runs(&self) -> &Arc<[SortedRun]> {
        &self.runs
    }

    /// The tables whose key ranges cover `key`, newest first: at most one from each run.
    #[inline]
    pub fn find_tables(&self, key: &[u8]) -> &[Arc<FilteredTable>] {
        let index = self.index.get_or_init(|| self.build_index());
        index.covering[index.fences.rank(key)]
            .get_or_init(|| self.iter_covering_tables(key).cloned().collect())
    }

    fn build_index(&self) -> TableIndex {
        let properties = || self.levels.iter_tables().map(|table| &table.properties);
        let ends = Vec::from_iter(properties().map(|table| successor(&table.last_key)));
        let starts = properties().map(|table| &table.first_key[..]);
        let mut bounds = Vec::from_iter(starts.chain(ends.iter().map(Vec::as_slice)));
        bounds.sort();
        TableIndex {
            fences: Fences::new(&bounds),
            covering: vec![OnceLock::new(); bounds.len() + 1].into(),
        }
    }

    /// Like [`find_tables`](Self::find_tables), without building the index.
    pub fn iter_covering_tables(&self, key: &[u8]) -> impl Iterator<Item = &Arc<FilteredTable>> {
        let candidates =
            (0..self.runs.len()).filter_map(move |run_index| self.find_table_from(run_index, key));
        candidates
            .filter(move |(metadata, _)| metadata.properties.first_key <= key)
            .map(|(_, table)| table)
    }

    /// The first table of a run that has keys from `key` on.
    pub fn find_table_from(
        &self,
        run_index: usize,
        key: &[u8],
    ) -> Option<(&TableMetadata, &Arc<FilteredTable>)> {
        let index = self.runs[run_index].count_tables_below(key);
        Some((self.run_metadata[run_index].get(index)?, &self.filtered_runs[run_index][index]))
    }

    /// The open table that `metadata` describes, if it is in this version.
    pub fn find_table(&self, metadata: &TableMetadata) -> Option<&Arc<FilteredTable>> {
        self.iter_covering_tables(&metadata.properties.first_key)
            .find(|table| table.table.metadata.id == metadata.id)
    }

    /// Searches all tables, so prefer [`find_table`](Self::find_table).
    pub fn find_table_by_id(&self, id: TableId) -> Option<&Arc<FilteredTable>> {
        self.iter_tables().map(|(_, table)| table).find(|table| table.table.metadata.id == id)
    }

    /// Each table with its current metadata, in the order of [`LevelMetadata::iter_tables`].
    pub fn iter_tables(&self) -> impl Iterator<Item = (&Arc<TableMetadata>, &Arc<FilteredTable>)> {
        self.levels.iter_tables().zip(self.filtered_runs.iter().flat_map(|run| run.iter()))
    }

    /// A run of those of `tables` that are in this version.
    pub fn create_run(&self, level: usize, tables: &[Arc<TableMetadata>]) -> SortedRun {
        let tables =
            tables.iter().filter_map(|metadata| Some(self.find_table(metadata)?.table.clone()));
        SortedRun::without_filters(level, tables.collect())
    }

    /// The newest entry that keeps its sequence for the sake of a snapshot.
    pub fn get_newest_sequence(&self) -> Sequence {
        self.run_metadata.iter().map(|run| run.newest_sequence).max().unwrap_or_default()
    }

    /// The runs, with only the tables that hold an entry newer than `sequence`.
    pub fn select_runs_newer_than(&self, sequence: Sequence) -> Vec<SortedRun> {
        let runs = self
            .runs
            .iter()
            .zip(&self.run_metadata)
            .filter(|(_, run)| run.newest_sequence > sequence);
        let select_tables = |(SortedRun { level, tables, .. }, _): (&SortedRun, _)| {
            let tables =
                tables.iter().filter(|table| table.metadata.properties.newest_sequence > sequence);
            SortedRun::without_filters(*level, tables.cloned().collect())
        };
        runs.map(select_tables).collect()
    }

    /// Fails if a table is missing from the directory, whose listing is `files`.
    pub fn check_table_files(&self, files: &[FileName]) -> Result<()> {
        let files = BTreeSet::from_iter(files);
        let tables = self.iter_tables().map(|(_, table)| &table.table);
        tables
            .filter(|table| !files.contains(&table.file.name))
            .try_for_each(|table| table.get_layout().map(drop))
    }

    /// Loads the remaining indexes and filters, with the reads for many tables in flight at once.
    pub fn load_tables(&self) -> Result<()> {
        let is_unloaded = |table: &&Arc<FilteredTable>| {
            table.needs_filter_read() || table.table.get_loaded_data().is_none()
        };
        let tables = self.iter_tables().map(|(_, table)| table).filter(is_unloaded);
        with_read_ahead(
            tables,
            MAX_CONCURRENT_LOADS,
            |table| table.read_ahead(),
            |table| table.load(),
        )
    }

    /// Each table's description, without its counters. Unless `loads_tables`, it reads no file.
    pub fn describe_tables(&self, loads_tables: bool) -> Vec<TableMetrics> {
        let runs = self.runs.iter().enumerate();
        let positions =
            runs.flat_map(|(index, run)| run.tables.iter().map(move |_| (run.level, index)));
        let describe =
            |((level, run), (metadata, table)): (_, (&Arc<TableMetadata>, &Arc<FilteredTable>))| {
                table.describe(level, run, (!loads_tables).then_some(&metadata.filter))
            };
        let mut tables = Vec::from_iter(positions.zip(self.iter_tables()).map(describe));
        let key_count: f64 = tables.iter().map(|table| table.keys as f64).sum();
        for (table, covered_keys) in
            tables.iter_mut().zip(list_covered_keys(&self.levels, &self.levels))
        {
            table.lookup_share = covered_keys / key_count;
        }
        tables
    }
}
