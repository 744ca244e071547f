//! Evaluates range filters of several sizes on a sample of prefix scans.
//!
//! Each filter is built in memory as `refilter` would build it, so the counts are exact. It depends
//! only on the stored keys, so it cannot overfit the sample.

use std::sync::Arc;

use crate::db::Keyspace;
use crate::engine::components::Engine;
use crate::engine::filter_budget::visit_filter_keys;
use crate::engine::format::{KeyRange, KeyspaceId, ScanBounds, TableProperties};
use crate::engine::table::{Table, TableRangeFilterBuilder, check_range_filter};
use crate::error::Result;
use crate::filter::Verdict;

const CANDIDATE_BITS_PER_KEY: [f64; 5] = [4.0, 8.0, 12.0, 16.0, 20.0];
/// The recommended size avoids this fraction of the reads that the best one avoids.
const RECOMMENDED_SHARE: f64 = 0.99;

/// The result of [`advise_range_filter`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RangeAdvice {
    /// The scans in the sample.
    pub scans: u64,
    /// The times that a scan lies within a table that has no entry for it. Without range filters,
    /// each wastes a block read.
    pub empty_checks: u64,
    /// In ascending order of size.
    pub candidates: Vec<RangeCandidate>,
}

/// One value of `range_filter_bits_per_key`, and its cost and benefit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RangeCandidate {
    /// The store's setting. A keyspace that has its own keeps it.
    pub bits_per_key: f64,
    /// The size of all range filters.
    pub range_filter_bytes: u64,
    /// The empty checks that are not ruled out.
    pub wasted_reads: u64,
}

impl RangeAdvice {
    /// With fewer empty checks than this, the sample cannot tell the candidates apart.
    pub const MIN_EMPTY_CHECKS: u64 = 1000;

    /// The smallest candidate that avoids 99% of the reads that the best one avoids. `None` if the
    /// sample is too small, or if no candidate avoids half of the wasted reads.
    pub fn recommend_candidate(&self) -> Option<&RangeCandidate> {
        let count_avoided = |candidate: &RangeCandidate| self.empty_checks - candidate.wasted_reads;
        let max_avoided = self.candidates.iter().map(count_avoided).max()?;
        let is_useful =
            self.empty_checks >= Self::MIN_EMPTY_CHECKS && 2 * max_avoided >= self.empty_checks;
        let min_avoided = RECOMMENDED_SHARE * max_avoided as f64;
        self.candidates
            .iter()
            .find(|candidate| is_useful && count_avoided(candidate) as f64 >= min_avoided)
    }
}

/// Counts the reads that scans of `prefixes` in `keyspace` would waste with range filters of 4 to
/// 20 bits per key, if all fit in memory. It reads every table once, and changes nothing.
pub fn advise_range_filter(
    keyspace: &Keyspace,
    prefixes: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<RangeAdvice> {
    let access = keyspace.access();
    let (version, id) =
        access.read(|super_version, _, id| Ok((super_version.version.clone(), id)))?;
    let mut ranges = Vec::from_iter(
        prefixes.into_iter().map(|prefix| id.range(ScanBounds::Prefix(prefix.as_ref()))),
    );
    ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
    let candidates = CANDIDATE_BITS_PER_KEY.map(|bits_per_key| RangeCandidate {
        bits_per_key,
        range_filter_bytes: 0,
        wasted_reads: 0,
    });
    let mut advice =
        RangeAdvice { scans: ranges.len() as u64, empty_checks: 0, candidates: candidates.into() };
    for (_, filtered) in version.iter_tables() {
        evaluate_table(access.engine, &filtered.table, &ranges, &mut advice)?;
    }
    Ok(advice)
}

/// Adds the counts of `table` to `advice`. `ranges` are sorted by their start.
fn evaluate_table(
    engine: &Engine,
    table: &Arc<Table>,
    ranges: &[KeyRange],
    advice: &mut RangeAdvice,
) -> Result<()> {
    let properties @ TableProperties { first_key, hash_parameters, .. } =
        &table.metadata.properties;
    let mut pending = &ranges[ranges.partition_point(|range| range.start[..] <= first_key[..])..];
    let (mut builder, mut empty_ranges) =
        (TableRangeFilterBuilder::new(*hash_parameters), Vec::new());
    visit_filter_keys(table, None, engine.scheduler.get_closed_flag(), |key| {
        while let Some((range, rest)) =
            pending.split_first().filter(|(range, _)| *range.start <= *key)
        {
            let end = range.end.as_deref().filter(|&end| end <= key);
            empty_ranges.extend(end.map(|end| (&range.start[..], end)));
            pending = rest;
        }
        builder.add_key(key)
    })?;
    advice.empty_checks += empty_ranges.len() as u64;

    let keyspace_number = KeyspaceId::split(first_key).0.number;
    let own_bits = engine
        .keyspace_settings
        .load()
        .get_overrides(keyspace_number)
        .and_then(|own| own.range_filter_bits_per_key);
    for candidate in &mut advice.candidates {
        let bits_per_key = own_bits.unwrap_or(candidate.bits_per_key);
        if bits_per_key == 0.0 {
            candidate.wasted_reads += empty_ranges.len() as u64;
            continue;
        }
        let filter = builder.build(bits_per_key)?;
        let passes = |(start, end): &&(&[u8], &[u8])| {
            check_range_filter(&filter, properties, start, end) == Verdict::Maybe
        };
        candidate.wasted_reads += empty_ranges.iter().filter(passes).count() as u64;
        candidate.range_filter_bytes += filter.to_bytes().len() as u64;
    }
    Ok(())
}
