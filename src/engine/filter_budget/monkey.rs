//! The filter allocation that minimizes false positives (Dayan, Athanassoulis and Idreos, SIGMOD
//! 2017).
//!
//! A table's wasted reads are its negative probes times its false-positive rate, and one more bit
//! per key costs its key count. So the optimum makes each rate proportional to keys divided by
//! probes: a table with twice the probes per key gets the bits that halve its rate.
//!
//! The paper assumes that every get probes every run. Here a table's probes follow from how many of
//! the store's keys its range covers, so runs that don't overlap get equal bits.

use crate::engine::settings::{Allocation, Compaction, Settings, TableSummary};
use crate::filter::MAX_BITS_PER_KEY;

/// Computed bits per key are multiples of this, so that a small change in sizes keeps the plan.
pub const STEP_BITS: f64 = 1.0 / 32.0;

/// How a plan expects the LSM tree to change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BudgetMode {
    /// No writes are expected, so the whole budget can be spent.
    Static,
    /// No compaction is due, but writes continue, so some budget is reserved for the next flushes.
    Settled,
    /// Writes continue, and compaction may have a backlog.
    Changing,
}

/// `Adaptive` gives its counts a weight of four fifths, and uniform lookups the rest.
const UNIFORM_CHECKS_PER_COUNTED: f64 = 0.25;
/// `Adaptive` also assumes this many uniform probes per table, so that a few lookups have little
/// effect.
const UNIFORM_CHECKS_PER_TABLE: f64 = 10.0;
/// `Adaptive` plans no table's rate over this many times its rate under `Monkey`, which bounds the
/// waste after any shift of the lookups.
const MAX_PLANNED_RATE_RATIO: f64 = 4.0;
/// Under writes, a plan reserves bits for at most this many flushes, and `DRIFT_BITS` per key.
const MAX_RESERVED_FLUSHES: usize = 3;
const DRIFT_BITS: f64 = STEP_BITS;
/// Tiny tables may take more than the budget, or their headers would leave nothing for filters.
const MAX_OVERHEAD_SHARE: f64 = 0.1;
/// The approximate size of a memtable entry minus the size of the same entry in a table.
const MEMTABLE_EXTRA_BYTES: f64 = 28.0;

fn iter_runs(tables: &[TableSummary]) -> impl Iterator<Item = &[TableSummary]> {
    tables.chunk_by(|a, b| a.run == b.run)
}

pub fn count_keys(tables: &[TableSummary]) -> f64 {
    tables.iter().map(|table| table.keys as f64).sum()
}

fn sum_summary_bytes(tables: &[TableSummary]) -> f64 {
    tables.iter().map(|table| table.data_bytes as f64).sum()
}

/// The mean bits per key that can be allocated: the budget, minus headers and rounding.
pub fn compute_budget_bits(tables: &[TableSummary], settings: &Settings) -> f64 {
    let overhead_bytes = settings.filter.mean_overhead_bytes() * tables.len();
    let overhead_bits = (8.0 * overhead_bytes as f64 / count_keys(tables))
        .min(MAX_OVERHEAD_SHARE * settings.bits_per_key);
    settings.bits_per_key - (overhead_bits / STEP_BITS).round() * STEP_BITS
}

/// The bits per key that change the false-positive rate by a factor of `ratio`.
pub fn convert_ratio_to_bits(ratio: f64, settings: &Settings) -> f64 {
    settings.filter.properties().bits_per_halving * ratio.log2()
}

fn sum_covered_keys(tables: &[TableSummary]) -> f64 {
    tables.iter().map(|table| table.covered_keys).sum()
}

/// The expected negative probes of each table, scaled so that uniform lookups make one get for each
/// stored key.
pub fn estimate_checks(tables: &[TableSummary], allocation: &Allocation) -> Vec<f64> {
    let counted = |table: &TableSummary| match allocation {
        Allocation::Adaptive => table.recent_absent_checks,
        _ => 0.0,
    };
    let uniform_checks = UNIFORM_CHECKS_PER_COUNTED * tables.iter().map(counted).sum::<f64>()
        + UNIFORM_CHECKS_PER_TABLE * tables.len() as f64;
    let scale = sum_covered_keys(tables) / uniform_checks;
    tables.iter().map(|table| table.covered_keys + scale * counted(table)).collect()
}

/// The optimal bits per key of each table under `Monkey` or `Adaptive`.
pub fn compute_optimal_bits(
    tables: &[TableSummary],
    settings: &Settings,
    mean_bits: f64,
    budget_mode: BudgetMode,
) -> Vec<f64> {
    let divide = |allocation, min_bits: &[f64]| {
        divide_budget(
            tables,
            &estimate_checks(tables, allocation),
            min_bits,
            settings,
            mean_bits,
            budget_mode,
        )
    };
    let monkey_plan = divide(&Allocation::Monkey, &vec![0.0; tables.len()]);
    if settings.allocation != Allocation::Adaptive {
        return monkey_plan;
    }
    let max_shortfall_bits = convert_ratio_to_bits(MAX_PLANNED_RATE_RATIO, settings);
    let min_bits = monkey_plan.iter().map(|bits| (bits - max_shortfall_bits).max(0.0));
    divide(&Allocation::Adaptive, &Vec::from_iter(min_bits))
}

/// Gives each table a common base plus an offset for its `checks`, and at least its `min_bits`.
fn divide_budget(
    tables: &[TableSummary],
    checks: &[f64],
    min_bits: &[f64],
    settings: &Settings,
    mean_bits: f64,
    budget_mode: BudgetMode,
) -> Vec<f64> {
    let total_keys = count_keys(tables);
    let offset = |checks: f64, keys: f64| convert_ratio_to_bits(checks / keys, settings);
    let offsets = Vec::from_iter(
        tables.iter().zip(checks).map(|(table, &checks)| offset(checks, table.keys as f64)),
    );
    let iter_bits = |base: f64| {
        offsets
            .iter()
            .zip(min_bits)
            .map(move |(offset, &min_bits)| (base + offset).clamp(min_bits, MAX_BITS_PER_KEY))
    };

    let mut charged_keys = Vec::from_iter(tables.iter().map(|table| table.keys as f64));
    if budget_mode == BudgetMode::Changing && settings.compaction == Compaction::Leveled {
        charge_backlog_to_last_level(&mut charged_keys, tables, settings);
    }
    let (flush_count, drift_bits) = match budget_mode {
        BudgetMode::Static => (0, 0.0),
        _ => (count_reserved_flushes(tables, settings), DRIFT_BITS),
    };
    let key_bytes = sum_summary_bytes(tables) / total_keys + MEMTABLE_EXTRA_BYTES;
    let flush_keys = settings.memtable_bytes as f64 / key_bytes;
    let checks_per_covered_key = checks.iter().sum::<f64>() / sum_covered_keys(tables);
    let flush_offset =
        offset(checks_per_covered_key * estimate_flush_coverage(tables, flush_keys), flush_keys);
    let fits = |base: f64| {
        let spent = charged_keys.iter().zip(iter_bits(base)).map(|(keys, bits)| keys * bits);
        let flush_bits = (base + flush_offset).min(MAX_BITS_PER_KEY);
        let reserved = flush_count as f64 * flush_keys * (flush_bits - mean_bits).max(0.0);
        spent.sum::<f64>() + reserved <= (mean_bits - drift_bits) * total_keys
    };

    // The greatest base that fits, by bisection.
    let (mut low, mut high) = (-256.0, 256.0);
    for _ in 0..30 {
        let middle = f64::midpoint(low, high);
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    let quantize =
        |bits: f64| mean_bits + ((bits - mean_bits) / STEP_BITS + 1e-4).floor() * STEP_BITS;
    iter_bits(low).map(|bits| quantize(bits).clamp(0.0, MAX_BITS_PER_KEY)).collect()
}

/// The `covered_keys` of the next flush, if it overlaps as much of the other runs as the newest does.
fn estimate_flush_coverage(tables: &[TableSummary], flush_keys: f64) -> f64 {
    let (total_keys, newest) = (count_keys(tables), iter_runs(tables).next().unwrap_or_default());
    let older_keys = total_keys - count_keys(newest);
    let overlap = match older_keys > 0.0 {
        true => (sum_covered_keys(newest) - count_keys(newest)) / older_keys,
        false => 1.0,
    };
    (flush_keys + overlap * total_keys).min(total_keys)
}

/// Level 0 fills and empties continually. Bits for its future runs are reserved now, or each flush
/// would need the large filters below to be rebuilt smaller.
fn count_reserved_flushes(tables: &[TableSummary], settings: &Settings) -> usize {
    let max_count = MAX_RESERVED_FLUSHES.min(settings.level0_tables as usize - 1);
    max_count.saturating_sub(iter_runs(tables).filter(|run| run[0].level == 0).count())
}

/// While compaction has a backlog, the upper levels hold keys that will soon be in the last. Those
/// keys are charged to the last level, so that a transient state does not shrink its long-lived
/// filters.
fn charge_backlog_to_last_level(
    charged_keys: &mut [f64],
    tables: &[TableSummary],
    settings: &Settings,
) {
    let mut levels = tables.chunk_by(|a, b| a.level == b.level);
    let Some(last) = levels.next_back() else { return };
    let (mut charged, mut backlog) = (charged_keys.iter_mut(), 0.0);
    for level in levels {
        let share = sum_summary_bytes(last)
            / f64::from(settings.size_ratio).powi((last[0].level - level[0].level) as i32);
        let min_bytes = settings.level0_bytes() as f64;
        let target_bytes = if level[0].level == 0 { min_bytes } else { share.max(min_bytes) };
        let retained_fraction = (target_bytes / sum_summary_bytes(level)).min(1.0);
        backlog += count_keys(level) * (1.0 - retained_fraction);
        charged.by_ref().take(level.len()).for_each(|keys| *keys *= retained_fraction);
    }
    let growth = 1.0 + backlog / count_keys(last);
    charged.for_each(|keys| *keys *= growth);
}
