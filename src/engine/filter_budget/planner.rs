//! Plans the filters of the tables that one flush or compaction writes. Each filter is planned when
//! its table is finished, for the levels as they will be when the job is done.

use std::sync::Arc;

use super::allocate::{allocate_bits, summarize_levels, summarize_table};
use super::monkey::BudgetMode;
use crate::engine::format::{
    FilterRecord, MAX_ABSENT_CHECKS, TableId, TableMetadata, TableProperties,
};
use crate::engine::settings::{Settings, TableSummary};
use crate::engine::table::Table;
use crate::engine::version::{
    LevelMetadata, RunPosition, SortedRun, count_covered_keys, distribute_keys,
};
use crate::error::Result;

/// No real table has this ID.
const PLACEHOLDER_ID: TableId = TableId(u64::MAX);

pub enum FilterPlanner<'a> {
    /// Every table gets the settings' `bits_per_key`.
    Constant(&'a Settings),
    Budgeted(Box<BudgetPlanner<'a>>),
}

impl FilterPlanner<'_> {
    /// Returns the filter for the job's next table.
    pub fn plan_filter(&mut self, table: &TableProperties) -> Result<FilterRecord> {
        match self {
            Self::Constant(settings) => Ok(FilterRecord {
                spec: settings.filter_spec().with_bits_per_key(settings.bits_per_key),
                ..FilterRecord::default()
            }),
            Self::Budgeted(planner) => planner.plan_filter(table),
        }
    }
}

/// How a job will change the levels. The default is a flush, whose size is not known in advance.
#[derive(Default)]
pub struct PlannedOutput {
    pub removed_tables: Vec<TableId>,
    pub target: Option<RunPosition>,
    /// An estimate of all that the job will write, as one table.
    pub properties: TableProperties,
}

impl PlannedOutput {
    pub fn replace_inputs(inputs: &[&Arc<TableMetadata>], target: RunPosition) -> Self {
        let all = || inputs.iter().map(|table| &table.properties);
        let properties = TableProperties {
            key_count: all().map(|table| table.key_count).sum(),
            data_bytes: all().map(|table| table.data_bytes).sum(),
            first_key: all().map(|table| &table.first_key).min().cloned().unwrap_or_default(),
            last_key: all().map(|table| &table.last_key).max().cloned().unwrap_or_default(),
            ..TableProperties::default()
        };
        Self {
            removed_tables: inputs.iter().map(|table| table.id).collect(),
            target: Some(target),
            properties,
        }
    }
}

pub struct BudgetPlanner<'a> {
    settings: &'a Settings,
    mode: BudgetMode,
    /// The future levels, run by run.
    tables: Vec<TableSummary>,
    /// The index in `tables` of the summary that stands for all that is still to be written.
    remainder_index: usize,
    placeholder: Arc<TableMetadata>,
    /// The tables that the job leaves as they are.
    kept_levels: LevelMetadata,
    /// Whether the job adds keys to the LSM tree, as a run above all others.
    is_flush: bool,
    /// By run, the tables whose negative probes the new ones inherit.
    ancestors: Vec<Vec<(Arc<Table>, f64)>>,
}

impl<'a> BudgetPlanner<'a> {
    pub fn new<'r>(
        settings: &'a Settings,
        mode: BudgetMode,
        current_levels: &LevelMetadata,
        get_checks: &dyn Fn(&TableMetadata) -> f64,
        output: PlannedOutput,
        ancestors: impl Iterator<Item = &'r SortedRun>,
    ) -> Self {
        let placeholder = Arc::new(TableMetadata {
            id: PLACEHOLDER_ID,
            properties: output.properties,
            ..TableMetadata::default()
        });
        let [kept_levels, levels] = [&[], std::slice::from_ref(&placeholder)].map(|added| {
            let mut levels = current_levels.clone();
            levels.replace_tables(&output.removed_tables, output.target, added);
            levels
        });
        let remainder_index =
            levels.iter_tables().take_while(|table| table.id != PLACEHOLDER_ID).count();
        // The plan infers the overlap of the next flushes from the newest run, which needs two runs.
        let is_single_run = output.target.is_some() && levels.iter_runs().count() == 1;
        let mode = if is_single_run && has_narrow_newest_run(current_levels) {
            BudgetMode::Static
        } else {
            mode
        };
        let with_checks = |table: &Arc<Table>| {
            let checks = get_checks(&table.metadata);
            (checks > 0.0).then(|| (table.clone(), checks))
        };
        let ancestors =
            ancestors.map(|run| run.tables.iter().filter_map(with_checks).collect()).collect();
        let mut planner = Self {
            settings,
            mode,
            tables: summarize_levels(&levels, current_levels, get_checks),
            remainder_index,
            placeholder,
            kept_levels,
            is_flush: output.target.is_none(),
            ancestors,
        };
        planner.tables[remainder_index].recent_absent_checks =
            planner.compute_inherited_checks(&planner.placeholder.properties);
        planner
    }

    /// A key that is absent from an older run was absent from all runs above it. So a new table is
    /// assumed to have had the most negative probes that any ancestor run had within its key range.
    fn compute_inherited_checks(&self, table: &TableProperties) -> f64 {
        let get_share = |(ancestor, checks): &(Arc<Table>, f64)| {
            checks * ancestor.estimate_overlap(&table.first_key, &table.last_key)
        };
        self.ancestors
            .iter()
            .map(|run| run.iter().map(get_share).sum())
            .fold(0.0, f64::max)
            .min(MAX_ABSENT_CHECKS)
    }

    fn plan_filter(&mut self, table: &TableProperties) -> Result<FilterRecord> {
        let (index, recent_absent_checks) =
            (self.remainder_index, self.compute_inherited_checks(table));
        let mut remainder = self.tables[index].clone();
        let covered_keys = table.key_count as f64 + count_covered_keys(table, &self.kept_levels);
        self.tables[index] = summarize_table(
            table,
            remainder.level,
            remainder.run,
            covered_keys,
            recent_absent_checks,
        );
        if self.is_flush {
            let added_keys = distribute_keys([table].into_iter(), &self.kept_levels);
            for (older, keys) in self.tables[index + 1..].iter_mut().zip(added_keys) {
                older.covered_keys += keys;
            }
        }
        remainder.keys = remainder.keys.saturating_sub(table.key_count);
        remainder.covered_keys = (remainder.covered_keys - covered_keys).max(remainder.keys as f64);
        remainder.data_bytes = remainder.data_bytes.saturating_sub(table.data_bytes);
        remainder.recent_absent_checks =
            (remainder.recent_absent_checks - recent_absent_checks).max(0.0);
        remainder.first_key = self.tables[index].last_key.clone();
        remainder.first_keyspace = self.tables[index].last_keyspace;

        // The allocation must not see an empty remainder, but a later table still needs its index.
        let has_remainder =
            remainder.keys > 0 && table.last_key < self.placeholder.properties.last_key;
        self.remainder_index += 1;
        self.tables.splice(index + 1..index + 1, has_remainder.then(|| remainder.clone()));
        let bits = allocate_bits(&self.tables, self.settings, self.mode)?[index];
        self.tables.splice(index + 1..index + 1, (!has_remainder).then_some(remainder));
        Ok(FilterRecord {
            spec: self.settings.filter_spec().with_bits_per_key(bits),
            recent_absent_checks,
            ..FilterRecord::default()
        })
    }
}

/// Whether the newest run covers under half of the keys, as in a load in key order. Further flushes
/// like it need few extra bits, so none are reserved.
fn has_narrow_newest_run(levels: &LevelMetadata) -> bool {
    let key_count: u64 = levels.iter_runs().map(|(_, run)| run.key_count).sum();
    let newest_tables = levels.iter_runs().take(1).flat_map(|(_, run)| run);
    let covered_keys: f64 =
        newest_tables.map(|table| count_covered_keys(&table.properties, levels)).sum();
    covered_keys < key_count as f64 / 2.0
}
