//! Finds the filters that no longer match the plan as the LSM tree changes.

use std::collections::HashSet;
use std::sync::Arc;

use super::allocate::allocate_bits;
use super::monkey::{
    BudgetMode, compute_budget_bits, convert_ratio_to_bits, count_keys, estimate_checks,
};
use crate::engine::format::{TableId, TableMetadata};
use crate::engine::settings::{Allocation, Settings, TableSummary};
use crate::engine::version::LevelMetadata;
use crate::error::Result;
use crate::filter::{FilterSpec, MAX_OVERHEAD_BYTES};

/// A filter that is this far under its plan wastes about twice the reads, and is worth a rebuild.
const SHORTFALL_BITS: f64 = 1.0;
/// Under `Adaptive`, a filter is also rebuilt once its rate is this many times its rate under `Monkey`.
const MAX_RATE_RATIO: f64 = 4.6;

/// An idle store leaves at most this many bits per key of its plan unspent.
const MAX_UNSPENT_BITS: f64 = 1.0 / 32.0;

/// The filters that should be rebuilt now, and how.
///
/// A filter is planned once, but then the tree grows or shrinks, or its table moves down a level.
/// A table that is not `is_managed` is skipped, and is assumed to match the plan.
pub fn find_filters_to_rebuild(
    levels: &LevelMetadata,
    tables: &[TableSummary],
    settings: &Settings,
    is_idle: bool,
    is_managed: impl Fn(&TableMetadata) -> bool,
) -> Result<Vec<(Arc<TableMetadata>, FilterSpec)>> {
    let (allocation, limit) = (&settings.allocation, settings.filter_memory_bytes);
    let plan_under = |settings: &Settings| allocate_bits(tables, settings, BudgetMode::Settled);
    let plan = plan_under(settings)?;
    let shares_budget = matches!(allocation, Allocation::Monkey | Allocation::Adaptive);
    let allowed: Vec<_> = if shares_budget {
        // Only `adaptation` grows a filter beyond its `Monkey` size, since lookups shift often.
        let monkey_plan = match allocation {
            Allocation::Monkey => plan.clone(),
            _ => plan_under(&Settings { allocation: Allocation::Monkey, ..settings.clone() })?,
        };
        let max_shortfall_bits = convert_ratio_to_bits(MAX_RATE_RATIO, settings);
        let get_min_bits = |(bits, monkey_bits): (&f64, f64)| {
            (bits.min(monkey_bits) - SHORTFALL_BITS).max(monkey_bits - max_shortfall_bits)
        };
        plan.iter().zip(monkey_plan).map(|bits| get_min_bits(bits)..=f64::INFINITY).collect()
    } else {
        let unlimited = plan_under(&Settings { filter_memory_bytes: None, ..settings.clone() })?;
        let get_min_bits =
            |bits: f64, max_bits: f64| if bits == max_bits { bits } else { bits - SHORTFALL_BITS };
        plan.iter()
            .zip(unlimited)
            .map(|(&bits, max_bits)| get_min_bits(bits, max_bits)..=max_bits)
            .collect()
    };

    let (mut due, mut oversized, mut undersized) = (Vec::new(), Vec::new(), Vec::new());
    let (mut over_budget_bits, mut memory_bits, budget_bits) =
        (0.0, 0.0, compute_budget_bits(tables, settings));
    for (index, table) in levels.iter_tables().enumerate() {
        let (record, keys, planned) = (table.filter, tables[index].keys as f64, plan[index]);
        let (current_bits, rebuilt) = (
            record.spec.bits_per_key,
            (table.clone(), settings.filter_spec().with_bits_per_key(planned)),
        );
        let is_kept = is_managed(table) && allowed[index].contains(&current_bits);
        if is_managed(table) && !is_kept {
            due.push(rebuilt);
        } else if is_kept && current_bits > planned {
            oversized.push((current_bits - planned, keys, rebuilt));
        } else if is_kept && current_bits < planned {
            undersized.push((planned - current_bits, keys, rebuilt));
        }
        over_budget_bits += keys * (if is_kept { current_bits } else { planned } - budget_bits);
        memory_bits += match is_kept {
            true => 8.0 * record.size_bytes as f64,
            false => keys * planned + 8.0 * MAX_OVERHEAD_BYTES as f64,
        };
    }

    let over_limit_bits = limit.map_or(0.0, |limit| memory_bits - 8.0 * limit as f64);
    let mut over_bits = over_limit_bits.max(if shares_budget { over_budget_bits } else { 0.0 });
    // Filters that were planned for a fuller tree leave bits unspent. Under writes, compactions soon replace them.
    let unspent_bits = sum_deviation_bits(&undersized) - sum_deviation_bits(&oversized);
    if over_bits > 0.0 {
        // The filters that are furthest over their plan free the most bits per key that is read.
        oversized.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (excess, keys, rebuilt) in oversized {
            if over_bits > 0.0 {
                over_bits -= excess * keys;
                due.push(rebuilt);
            }
        }
    } else if is_idle && shares_budget && unspent_bits > MAX_UNSPENT_BITS * count_keys(tables) {
        // A rebuild that overspends would be undone by the next step.
        let mut available_bits = unspent_bits;
        undersized.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (shortfall, keys, rebuilt) in undersized {
            if shortfall * keys <= available_bits {
                available_bits -= shortfall * keys;
                due.push(rebuilt);
            }
        }
    }
    Ok(due)
}

/// A filter's distance from its plan in bits per key, its keys, and its rebuild.
type Deviation = (f64, f64, (Arc<TableMetadata>, FilterSpec));

fn sum_deviation_bits(deviations: &[Deviation]) -> f64 {
    deviations.iter().map(|(bits_per_key, keys, _)| bits_per_key * keys).sum()
}

/// The tables whose filters must stay unloaded for the rest to fit: those that would save the
/// fewest reads for their size.
pub fn select_filters_over_limit(
    levels: &LevelMetadata,
    tables: &[TableSummary],
    allocation: &Allocation,
    limit_bytes: u64,
) -> HashSet<TableId> {
    let get_benefit = |(table, checks): (&Arc<TableMetadata>, f64)| {
        let size_bytes = table.filter.size_bytes;
        (checks / size_bytes.max(1) as f64, size_bytes, table.id)
    };
    let mut tables = Vec::from_iter(
        levels.iter_tables().zip(estimate_checks(tables, allocation)).map(get_benefit),
    );
    tables.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut available_bytes = limit_bytes;
    tables.retain(|&(_, size_bytes, _)| {
        available_bytes.checked_sub(size_bytes).map(|rest| available_bytes = rest).is_none()
    });
    tables.into_iter().map(|(_, _, id)| id).collect()
}
