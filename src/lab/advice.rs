//! Which filter suits a real store and real lookups.
//!
//! A get asks the same tables whatever their filters. So the lookups are made once, and each
//! candidate's filters are then built in memory and asked for the keys that their tables lack.
//!
//! `Adaptive` fits its filters to the lookups, so its waste on them flatters it. It is therefore
//! cross-validated: planned from the earlier part of the lookups and scored on the later, and the reverse.

use super::lookups::Lookups;
use crate::db::{Db, Options};
use crate::engine::settings::Allocation;
use crate::error::Result;
use crate::filter::{FilterKind, KeyHash, MAX_BITS_PER_KEY, MAX_OVERHEAD_BYTES, Verdict};

/// The best kind and allocation are tried at these sizes, and then in finer steps near today's waste.
const BITS: [f64; 9] = [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 16.0, 20.0, 24.0];
const FINER_STEPS: u32 = 8;

/// The least memory must be expected to waste at most this fraction of today's reads, so that chance
/// rarely takes other lookups over today's count.
const MAX_WASTE_FRACTION: f64 = 0.9;

/// One setting of the filters, and what it would cost and waste.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The kind.
    pub filter: FilterKind,
    /// The allocation.
    pub allocation: Allocation,
    /// The setting.
    pub bits_per_key: f64,
    /// The memory of all its filters.
    pub filter_bytes: u64,
    /// The reads that these very lookups would waste.
    pub wasted_reads: u64,
    /// What the filters' formulas expect of these lookups, without the luck of their keys.
    pub expected_wasted_reads: f64,
    /// What the formulas expect of as many lookups that the allocation was not trained on.
    /// Candidates are ranked by this. It differs from `expected_wasted_reads` only for `Adaptive`.
    pub held_out_wasted_reads: f64,
}

/// What [`advise`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Advice {
    /// How many lookups there were.
    pub gets: u64,
    /// How often they asked a table that lacks the key. Only then can a filter save a read.
    pub absent_checks: u64,
    /// The filters that the store has now, under its settings' names.
    pub today: Candidate,
    /// Each kind with each allocation at today's memory, and then the best of them at other sizes.
    pub candidates: Vec<Candidate>,
    /// That which wastes least in today's memory, give or take the filters' rounding.
    pub least_waste: Option<Candidate>,
    /// That which takes least memory and wastes no more than today, both on these lookups and on
    /// held-out ones.
    pub least_memory: Option<Candidate>,
}

/// Reads the store's keys once for all of `candidates`.
fn evaluate_candidates(
    db: &Db,
    lookups: &Lookups,
    mut candidates: Vec<Candidate>,
) -> Result<Vec<Candidate>> {
    let options = Vec::from_iter(candidates.iter().map(Candidate::options));
    db.preview_filters(&options, |at, table, filter| {
        let (candidate, hashes) = (&mut candidates[at], lookups.get_absent_hashes(table));
        let passes =
            |&&hash: &&KeyHash| filter.is_none_or(|filter| filter.check(hash) == Verdict::Maybe);
        candidate.wasted_reads += hashes.iter().filter(passes).count() as u64;
        candidate.expected_wasted_reads +=
            hashes.len() as f64 * filter.map_or(1.0, |filter| filter.predicted_rate());
        candidate.filter_bytes += filter.map_or(0, |filter| filter.as_bytes().len() as u64);
    })?;
    for candidate in &mut candidates {
        candidate.held_out_wasted_reads =
            candidate.expected_wasted_reads * compute_held_out_ratio(db, lookups, candidate)?;
    }
    Ok(candidates)
}

/// How many times more `candidate` wastes on lookups that it was not trained on. It is at least 1.
fn compute_held_out_ratio(db: &Db, lookups: &Lookups, candidate: &Candidate) -> Result<f64> {
    if candidate.allocation != Allocation::Adaptive {
        return Ok(1.0);
    }
    let (options, mut held_out_waste, mut trained_waste) = (candidate.options(), 0.0, 0.0);
    for part in 0..2 {
        let get_held_out_checks = |table| lookups.count_checks_by_part(table)[part];
        held_out_waste += db.predict_waste(&options, get_held_out_checks, get_held_out_checks)?;
        trained_waste += db.predict_waste(&options, |_| 0.0, get_held_out_checks)?;
    }
    Ok((held_out_waste / trained_waste).max(1.0))
}

impl Candidate {
    fn new(filter: FilterKind, allocation: Allocation, bits_per_key: f64) -> Self {
        Self {
            filter,
            allocation,
            bits_per_key,
            filter_bytes: 0,
            wasted_reads: 0,
            expected_wasted_reads: 0.0,
            held_out_wasted_reads: 0.0,
        }
    }

    /// Open the store with these, and [`refilter`](Db::refilter). `Adaptive` needs the lookups first.
    pub fn options(&self) -> Options {
        Options::new()
            .filter(self.filter)
            .allocation(self.allocation.clone())
            .bits_per_key(self.bits_per_key)
    }
}

/// Tries filters on the store's real keys, in memory. The store is not changed.
///
/// It gives [`InvalidOption`](crate::Error::InvalidOption) for a sample that cannot stand for other
/// lookups: one with negative filter checks for fewer than 1,000 distinct keys, or whose probed tables
/// hold under three quarters of its keyspaces' keys. A sample with no such check gets no recommendation.
pub fn advise(db: &Db, lookups: &Lookups) -> Result<Advice> {
    let absent_checks = lookups.count_absent_checks();
    if absent_checks > 0 {
        lookups.check_representative(&db.tables())?;
    }
    let (settings, metrics) = (db.settings(), db.metrics());
    let today = Candidate {
        filter_bytes: metrics.filter_bytes,
        wasted_reads: lookups.wasted_reads,
        expected_wasted_reads: lookups.expected_wasted_reads,
        held_out_wasted_reads: lookups.expected_wasted_reads,
        ..Candidate::new(settings.filter, settings.allocation, settings.bits_per_key)
    };
    let rounding_bytes = MAX_OVERHEAD_BYTES / 2 * metrics.tables;
    let bits = 8.0 * metrics.filter_bytes.saturating_sub(rounding_bytes) as f64
        / metrics.keys.max(1) as f64;
    let bits = if bits < 0.1 {
        Options::new().settings()?.bits_per_key
    } else {
        ((bits + 0.02) * 10.0).floor() / 10.0
    };

    let allocations = [Allocation::Uniform, Allocation::Monkey, Allocation::Adaptive];
    let each_allocation = |&kind: &FilterKind| {
        allocations.clone().map(|way| Candidate::new(kind, way, bits.min(MAX_BITS_PER_KEY)))
    };
    let mut candidates = evaluate_candidates(
        db,
        lookups,
        FilterKind::ALL.iter().flat_map(each_allocation).collect(),
    )?;
    // Of those that come close, the first is the plainest.
    let least_waste_of = |candidates: &[&Candidate]| {
        let least = candidates.iter().map(|one| one.held_out_wasted_reads).fold(f64::MAX, f64::min);
        candidates
            .iter()
            .find(|one| one.held_out_wasted_reads <= 1.03 * least)
            .map(|&one| one.clone())
    };
    let best = least_waste_of(&Vec::from_iter(&candidates)).unwrap_or_else(|| today.clone());

    let at = |bits| Candidate::new(best.filter, best.allocation.clone(), bits);
    // A frequent key that is a false positive recurs in later lookups, so the count must hold too.
    let is_count_within_today = |one: &&Candidate| one.wasted_reads <= today.wasted_reads;
    let is_enough = |one: &&Candidate| {
        is_count_within_today(one)
            && one.held_out_wasted_reads <= MAX_WASTE_FRACTION * today.held_out_wasted_reads
    };
    let curve = evaluate_candidates(db, lookups, BITS.map(at).into())?;
    let enough = curve.iter().position(|one| is_enough(&one));
    let (low, high) = enough
        .map_or((0.0, 0.0), |at| (at.checked_sub(1).map_or(0.0, |before| BITS[before]), BITS[at]));
    let finer = (0..FINER_STEPS)
        .map(|step| at(low + (high - low) * f64::from(step) / f64::from(FINER_STEPS)));
    let finer = evaluate_candidates(db, lookups, finer.filter(|_| enough.is_some()).collect())?;

    let first_size = candidates.len();
    let sizes = curve.into_iter().chain(finer.iter().find(is_enough).cloned());
    candidates.extend(sizes.filter(|one| one.bits_per_key != best.bits_per_key));
    candidates[first_size..].sort_by(|a, b| a.bits_per_key.total_cmp(&b.bits_per_key));
    let most_bytes = today.filter_bytes
        + if today.filter_bytes > 0 { rounding_bytes + today.filter_bytes / 100 } else { 0 };
    Ok(Advice {
        gets: lookups.gets,
        absent_checks,
        least_waste: least_waste_of(&Vec::from_iter(candidates.iter().filter(|one| {
            absent_checks > 0 && one.filter_bytes <= most_bytes && is_count_within_today(one)
        }))),
        least_memory: candidates
            .iter()
            .filter(|one| absent_checks > 0 && is_enough(one))
            .min_by_key(|one| one.filter_bytes)
            .cloned(),
        today,
        candidates,
    })
}
