//! Makes the filters of existing tables follow the lookups under `Adaptive`, also without writes.
//!
//! A rebuild reads a table's keys. So the plan is reviewed only after a number of gets in proportion
//! to the store's keys, which bounds the work per get, and is applied only for a clear gain, so that a
//! steady workload causes no rebuilds.

use std::collections::HashMap;
use std::sync::Arc;

use super::allocate::allocate_bits;
use super::monkey::{BudgetMode, convert_ratio_to_bits, count_keys, estimate_checks};
use crate::engine::format::{TableId, TableMetadata};
use crate::engine::settings::{Settings, TableSummary};
use crate::engine::version::LevelMetadata;
use crate::error::Result;
use crate::filter::FilterSpec;

/// Adaptation reads at most this many keys for each get.
const KEYS_PER_GET: f64 = 4.0;
/// A plan is applied if it predicts at most this fraction of the current waste.
const MAX_REMAINING_WASTE: f64 = 0.8;
/// A filter that is closer than this to the plan is kept.
const MIN_CHANGE_BITS: f64 = 0.25;

#[derive(Default)]
pub struct Adaptation {
    get_count_at_review: u64,
    /// The rebuilds that the last review chose. They may take several batches.
    pending: HashMap<TableId, FilterSpec>,
}

impl Adaptation {
    pub fn cancel_rebuilds(&mut self) {
        self.pending.clear();
    }

    /// The filters to rebuild now. Those that shrink come first, to free memory for the others.
    pub fn find_filters_to_rebuild(
        &mut self,
        levels: &LevelMetadata,
        tables: &[TableSummary],
        settings: &Settings,
        get_count: u64,
        is_managed: impl Fn(&TableMetadata) -> bool,
    ) -> Result<Vec<(Arc<TableMetadata>, FilterSpec)>> {
        if get_count.saturating_sub(self.get_count_at_review) as f64 * KEYS_PER_GET
            > count_keys(tables)
        {
            self.get_count_at_review = get_count;
            self.pending = review_plan(levels, tables, settings, &is_managed)?;
        }
        let mut due = Vec::from_iter(levels.iter_tables().filter_map(|table| {
            let spec = *self.pending.get(&table.id)?;
            (spec != table.filter.spec && is_managed(table)).then(|| (table.clone(), spec))
        }));
        self.pending = due.iter().map(|(table, spec)| (table.id, *spec)).collect();
        due.sort_by_key(|(table, spec)| spec.bits_per_key > table.filter.spec.bits_per_key);
        Ok(due)
    }
}

/// The filters that the current counts call for, or none if they would gain too little.
fn review_plan(
    levels: &LevelMetadata,
    tables: &[TableSummary],
    settings: &Settings,
    is_managed: impl Fn(&TableMetadata) -> bool,
) -> Result<HashMap<TableId, FilterSpec>> {
    let plan = allocate_bits(tables, settings, BudgetMode::Settled)?;
    let estimate_rate = |bits: f64| (-bits / convert_ratio_to_bits(2.0, settings)).exp2();
    let (mut current_waste, mut planned_waste, mut changes) = (0.0, 0.0, HashMap::new());
    let planned = levels.iter_tables().zip(plan).zip(estimate_checks(tables, &settings.allocation));
    for ((table, bits), checks) in planned.filter(|((table, _), _)| is_managed(table)) {
        let current_bits = table.filter.spec.bits_per_key;
        current_waste += checks * estimate_rate(current_bits);
        planned_waste += checks * estimate_rate(bits);
        if (bits - current_bits).abs() >= MIN_CHANGE_BITS {
            changes.insert(table.id, settings.filter_spec().with_bits_per_key(bits));
        }
    }
    Ok(if planned_waste <= MAX_REMAINING_WASTE * current_waste { changes } else { HashMap::new() })
}
