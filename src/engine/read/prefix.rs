//! Selects the sorted runs that a prefix scan must open.
//!
//! The keys with one prefix are contiguous. If they cross the end of a table, that end is one of
//! them. So a filter need be probed only where one table's range contains the whole prefix, and if
//! it rules the prefix out, no table of that run has it.

use std::sync::Arc;

use crate::engine::format::KeyRange;
use crate::engine::metrics::{StoreCounters, StoreEvent};
use crate::engine::version::{SortedRun, Version};
use crate::filter::Verdict;

/// Returns the runs that may have keys with `prefix`, whose key range is `range`, and the indexes
/// among them of the runs whose filters were probed.
pub fn select_runs_for_prefix(
    version: &Version,
    prefix: &[u8],
    range: &KeyRange,
    counters: &StoreCounters,
) -> (Arc<[SortedRun]>, Vec<usize>) {
    let (mut runs, mut probed_runs) = (Vec::with_capacity(version.get_runs().len()), Vec::new());
    for (run_index, run) in version.get_runs().iter().enumerate() {
        let first = version.find_table_from(run_index, &range.start);
        let Some((metadata, table)) =
            first.filter(|(metadata, _)| range.ends_after(&metadata.properties.first_key))
        else {
            continue;
        };
        let contains_prefix = metadata.properties.first_key < range.start
            && !range.ends_after(&metadata.properties.last_key);
        // A filter that holds no prefixes is not worth loading.
        let should_probe = contains_prefix && metadata.filter.spec.prefix.is_some();
        match should_probe
            .then(|| table.filter()?.check_prefix(prefix, &table.table.hasher))
            .flatten()
        {
            Some(Verdict::RuledOut) => counters.add(StoreEvent::PrefixRuledOut, 1),
            Some(Verdict::Maybe) => {
                counters.add(StoreEvent::PrefixMaybe, 1);
                probed_runs.push(runs.len());
                runs.push(run.clone());
            }
            None => runs.push(run.clone()),
        }
    }
    (runs.into(), probed_runs)
}
