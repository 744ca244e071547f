//! The bits per key that each table should have.

use super::monkey::{BudgetMode, STEP_BITS, compute_budget_bits, compute_optimal_bits, count_keys};
use crate::engine::format::{KeyspaceId, TableMetadata, TableProperties};
use crate::engine::settings::{Allocation, Settings, TableSummary};
use crate::engine::version::{LevelMetadata, RunPosition, list_covered_keys};
use crate::error::{Error, Result};
use crate::filter::{MAX_OVERHEAD_BYTES, check_bits_per_key};

/// A plan fills this fraction of `filter_memory_bytes`. The rest lets the LSM tree grow for a while
/// before older filters must be rebuilt smaller.
const PLANNED_SHARE_OF_LIMIT: f64 = 0.9;

pub fn summarize_table(
    table: &TableProperties,
    level: usize,
    run: usize,
    covered_keys: f64,
    checks: f64,
) -> TableSummary {
    let [(first_keyspace, first_key), (last_keyspace, last_key)] =
        [&table.first_key, &table.last_key].map(|key| {
            let (id, user_key) = KeyspaceId::split(key);
            (id.number, key.slice_ref(user_key))
        });
    let (keys, data_bytes) = (table.key_count.max(1), table.data_bytes);
    TableSummary {
        level,
        run,
        keys,
        covered_keys: covered_keys.max(keys as f64),
        data_bytes,
        recent_absent_checks: checks,
        first_key,
        last_key,
        first_keyspace,
        last_keyspace,
    }
}

/// In the order of [`LevelMetadata::iter_tables`]. `covered_keys` counts the keys of `sources`.
pub fn summarize_levels(
    levels: &LevelMetadata,
    sources: &LevelMetadata,
    get_checks: &dyn Fn(&TableMetadata) -> f64,
) -> Vec<TableSummary> {
    let runs = levels.iter_runs().enumerate();
    let tables = runs.flat_map(|(index, (RunPosition { level, .. }, run))| {
        run.iter().map(move |table| (table, level, index))
    });
    tables
        .zip(list_covered_keys(levels, sources))
        .map(|((table, level, run), covered_keys)| {
            summarize_table(&table.properties, level, run, covered_keys, get_checks(table))
        })
        .collect()
}

/// The bits per key of each of `tables`, which come run by run. Only a custom allocation can fail.
pub fn allocate_bits(
    tables: &[TableSummary],
    settings: &Settings,
    budget_mode: BudgetMode,
) -> Result<Vec<f64>> {
    let available_bits = settings.filter_memory_bytes.map_or(f64::INFINITY, |limit| {
        let overhead = MAX_OVERHEAD_BYTES as f64 * tables.len() as f64;
        8.0 * (limit as f64 * PLANNED_SHARE_OF_LIMIT - overhead).max(0.0)
    });
    let by_level =
        |bits: &dyn Fn(usize) -> f64| tables.iter().map(|table| bits(table.level)).collect();
    let mut plan: Vec<_> = match &settings.allocation {
        Allocation::Uniform => by_level(&|_| settings.bits_per_key),
        Allocation::SkipLastLevel => {
            let oldest = tables.last().filter(|table| table.level > 0).map(|table| table.run);
            let bits = |run| if Some(run) == oldest { 0.0 } else { settings.bits_per_key };
            tables.iter().map(|table| bits(table.run)).collect()
        }
        Allocation::PerLevel(bits) => by_level(&|level| bits[level.min(bits.len() - 1)]),
        Allocation::Custom(custom) => validate_custom_plan(custom.0(tables), tables.len())?,
        Allocation::Monkey | Allocation::Adaptive => {
            let mean_bits =
                compute_budget_bits(tables, settings).min(available_bits / count_keys(tables));
            return Ok(compute_optimal_bits(tables, settings, mean_bits, budget_mode));
        }
    };

    let planned_bits: f64 =
        tables.iter().zip(&plan).map(|(table, bits)| table.keys as f64 * bits).sum();
    if planned_bits > available_bits {
        for bits in &mut plan {
            *bits = (*bits * available_bits / planned_bits / STEP_BITS).floor() * STEP_BITS;
        }
    }
    Ok(plan)
}

fn validate_custom_plan(plan: Vec<f64>, table_count: usize) -> Result<Vec<f64>> {
    if plan.len() != table_count {
        return Err(Error::invalid(
            "the length of a custom allocation's result",
            plan.len(),
            format!("{table_count}, one for each table"),
        ));
    }
    let check = |&bits| check_bits_per_key("a custom allocation's bits per key", bits);
    plan.iter().try_for_each(check).map(|()| plan)
}
