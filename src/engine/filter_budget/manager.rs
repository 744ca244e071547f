//! The [`FilterManager`].

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::adaptation::Adaptation;
use super::allocate::{allocate_bits, summarize_levels};
use super::monkey::BudgetMode;
use super::planner::{BudgetPlanner, FilterPlanner, PlannedOutput};
use super::rebalance::{find_filters_to_rebuild, select_filters_over_limit};
use crate::engine::format::{
    FileNumberAllocator, FilterRecord, MAX_ABSENT_CHECKS, TableId, TableMetadata,
};
use crate::engine::settings::{Allocation, Settings, SharedSettings, TableSummary};
use crate::engine::table::TableContext;
use crate::engine::version::{LevelMetadata, RunPosition, Version};
use crate::error::Result;
use crate::filter::FilterSpec;

/// Owns the filter budget, the lookup statistics that steer it, and the choice of filters to rebuild.
///
/// With `Uniform` and no memory limit every table gets a constant, and no call here looks at the tables.
pub struct FilterManager {
    settings: Settings,
    keyspace_settings: Arc<SharedSettings>,
    context: Arc<TableContext>,
    /// The filters in files with this number or a higher one were built under `settings`.
    planned_from: AtomicU64,
    /// The tables whose filter rebuild has failed. Background rebuilds skip them.
    unreadable_tables: Mutex<HashSet<TableId>>,
    adaptation: Mutex<Adaptation>,
}

impl FilterManager {
    pub fn new(
        settings: &Settings,
        keyspace_settings: &Arc<SharedSettings>,
        context: &Arc<TableContext>,
        planned_from: u64,
    ) -> Self {
        Self {
            settings: settings.clone(),
            keyspace_settings: keyspace_settings.clone(),
            context: context.clone(),
            planned_from: planned_from.into(),
            unreadable_tables: Mutex::default(),
            adaptation: Mutex::default(),
        }
    }

    fn is_constant(&self) -> bool {
        self.settings.allocation == Allocation::Uniform
            && self.settings.filter_memory_bytes.is_none()
    }

    /// Plans the filters of a new run on top of `version`.
    pub fn plan_flush(&self, version: &Version) -> FilterPlanner<'_> {
        if self.is_constant() {
            return FilterPlanner::Constant(&self.settings);
        }
        self.create_planner(version, PlannedOutput::default(), 0, BudgetMode::Changing)
    }

    /// Plans the filters of the tables that replace `inputs` in the run at `target`. They inherit
    /// the lookup statistics of `ancestor_level` and below.
    pub fn plan_compaction<'a>(
        &self,
        version: &Version,
        inputs: impl Iterator<Item = &'a Arc<TableMetadata>>,
        target: RunPosition,
        ancestor_level: usize,
        mode: BudgetMode,
    ) -> FilterPlanner<'_> {
        if self.is_constant() {
            return FilterPlanner::Constant(&self.settings);
        }
        self.create_planner(
            version,
            PlannedOutput::replace_inputs(&Vec::from_iter(inputs), target),
            ancestor_level,
            mode,
        )
    }

    fn create_planner(
        &self,
        version: &Version,
        output: PlannedOutput,
        ancestor_level: usize,
        mode: BudgetMode,
    ) -> FilterPlanner<'_> {
        self.decay_counts(version.get_levels());
        let get_checks = &|table: &TableMetadata| self.get_recent_checks(table);
        let ancestors = version.get_runs().iter().filter(|run| run.level >= ancestor_level);
        let planner = BudgetPlanner::new(
            &self.settings,
            mode,
            version.get_levels(),
            get_checks,
            output,
            ancestors,
        );
        FilterPlanner::Budgeted(Box::new(planner))
    }

    /// The filter that a rebuild under `settings` gives each table, in the order of `levels`.
    pub fn plan_all_filters(
        &self,
        levels: &LevelMetadata,
        settings: &Settings,
    ) -> Result<Vec<FilterSpec>> {
        self.decay_counts(levels);
        self.plan_filters_for_checks(levels, settings, &|table| self.get_recent_checks(table))
    }

    /// Like [`plan_all_filters`](Self::plan_all_filters), with `get_checks` as the lookup statistics.
    pub fn plan_filters_for_checks(
        &self,
        levels: &LevelMetadata,
        settings: &Settings,
        get_checks: &dyn Fn(&TableMetadata) -> f64,
    ) -> Result<Vec<FilterSpec>> {
        let plan = allocate_bits(
            &summarize_levels(levels, levels, get_checks),
            settings,
            BudgetMode::Static,
        )?;
        let keyspaces = self.keyspace_settings.load();
        let choose_spec = |(table, bits): (&Arc<TableMetadata>, f64)| {
            keyspaces
                .find_own_filter(&table.properties.first_key)
                .unwrap_or_else(|| settings.filter_spec().with_bits_per_key(bits))
        };
        Ok(levels.iter_tables().zip(plan).map(choose_spec).collect())
    }

    /// The filters that background work should rebuild now. Those from other settings wait for a
    /// compaction or for `refilter`.
    pub fn find_outdated_filters(
        &self,
        levels: &LevelMetadata,
        is_idle: bool,
    ) -> Result<Vec<(Arc<TableMetadata>, FilterSpec)>> {
        if self.is_constant() || matches!(self.settings.allocation, Allocation::Custom(_)) {
            return Ok(Vec::new());
        }
        let (summaries, unreadable_tables) =
            (self.summarize_tables(levels), self.unreadable_tables.lock());
        let is_managed = |table: &TableMetadata| {
            table.filter.file.map_or(table.id.0, |file| file.0) >= self.planned_from.load(Relaxed)
                && !unreadable_tables.contains(&table.id)
                && self
                    .keyspace_settings
                    .load()
                    .find_own_filter(&table.properties.first_key)
                    .is_none()
        };
        if self.settings.allocation == Allocation::Adaptive {
            let get_count = self.context.aggregator.lock().get_decayed_get_count();
            let due = self.adaptation.lock().find_filters_to_rebuild(
                levels,
                &summaries,
                &self.settings,
                get_count,
                is_managed,
            )?;
            if !due.is_empty() {
                return Ok(due);
            }
        }
        find_filters_to_rebuild(levels, &summaries, &self.settings, is_idle, is_managed)
    }

    pub fn mark_unreadable(&self, id: TableId) {
        self.unreadable_tables.lock().insert(id);
    }

    /// Records that no filter is left from other settings.
    pub fn mark_all_planned(&self) {
        self.planned_from.store(0, Relaxed);
        self.adaptation.lock().cancel_rebuilds();
    }

    /// The value of `filters_planned_from` for the manifest. A custom allocation is not stored, so
    /// none of its filters counts as planned under the stored settings.
    pub fn get_planned_from(&self, file_numbers: &FileNumberAllocator) -> u64 {
        match self.settings.allocation {
            Allocation::Custom(_) => file_numbers.get_last_number() + 1,
            _ => self.planned_from.load(Relaxed),
        }
    }

    /// The tables whose filters must stay unloaded, for the rest to fit `filter_memory_bytes`.
    pub fn select_unloaded_filters(&self, levels: &LevelMetadata) -> HashSet<TableId> {
        let Some(limit_bytes) = self.settings.filter_memory_bytes else { return HashSet::new() };
        select_filters_over_limit(
            levels,
            &self.summarize_tables(levels),
            &self.settings.allocation,
            limit_bytes,
        )
    }

    /// Decays the older negative probes, by the number of gets since the last call.
    pub fn decay_counts(&self, levels: &LevelMetadata) {
        self.context.aggregator.lock().decay_counts(&self.context.counters, levels.table_count());
    }

    /// The table's negative probes as of the last [`decay_counts`](Self::decay_counts).
    pub fn get_recent_checks(&self, table: &TableMetadata) -> f64 {
        let checks = self.context.aggregator.lock().recent_absent_checks(table.id);
        checks.unwrap_or(table.filter.recent_absent_checks).min(MAX_ABSENT_CHECKS)
    }

    /// The filter records whose stored lookup statistics are out of date, with the current ones.
    pub fn list_updated_records(&self, levels: &LevelMetadata) -> Vec<(TableId, FilterRecord)> {
        self.decay_counts(levels);
        let update = |table: &Arc<TableMetadata>| {
            let record = FilterRecord {
                recent_absent_checks: self.get_recent_checks(table),
                ..table.filter
            };
            (record != table.filter).then_some((table.id, record))
        };
        levels.iter_tables().filter_map(update).collect()
    }

    fn summarize_tables(&self, levels: &LevelMetadata) -> Vec<TableSummary> {
        self.decay_counts(levels);
        summarize_levels(levels, levels, &|table| self.get_recent_checks(table))
    }
}
