//! The range filters of one sorted run, and the choice of those that fit `filter_memory_bytes`.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use super::level_metadata::LevelMetadata;
use crate::engine::cursor::{Direction, SeekTarget};
use crate::engine::format::{TableId, TableProperties, compare};
use crate::engine::table::{FilteredTable, check_range_filter};
use crate::filter::Verdict;

/// What is known about a scan's range in one sorted run, before any block is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeProbe {
    /// No table's key range overlaps it.
    Disjoint,
    /// It reaches past the end of a table, or that table has no usable range filter.
    NotProbed,
    Probed(Verdict),
}

/// One reference for each table of a run. They are weak, so that an iterator holds no filter memory:
/// once a table has left the store or has been refiltered, an older iterator reads it unfiltered.
#[derive(Clone)]
pub struct RunRangeFilters(Arc<[Weak<FilteredTable>]>);

impl RunRangeFilters {
    /// `None` if none of `tables` has a range filter.
    pub fn new(tables: &[Arc<FilteredTable>]) -> Option<Self> {
        let has_filters = tables.iter().any(|table| table.has_range_filter());
        has_filters.then(|| Self(tables.iter().map(Arc::downgrade).collect()))
    }

    /// `table` is at `table_index`, and is the first that a cursor from `target` would enter.
    ///
    /// A range that reaches past one end of a table and overlaps it contains the key at that end. So
    /// only a range that lies within one table needs a probe, and that decides for the whole run.
    #[inline]
    pub fn probe_range(
        &self,
        table_index: usize,
        table: &TableProperties,
        target: SeekTarget,
    ) -> RangeProbe {
        let Some((bound, limit)) = target.bound.zip(target.limit) else {
            return RangeProbe::NotProbed;
        };
        let is_forward = target.direction == Direction::Forward;
        let (start, end) = if is_forward { (bound, limit) } else { (limit, bound) };
        if compare(&table.last_key, end).is_lt() {
            let is_disjoint = !is_forward && compare(&table.last_key, start).is_lt();
            return if is_disjoint { RangeProbe::Disjoint } else { RangeProbe::NotProbed };
        }
        if compare(&table.first_key, start).is_ge() {
            let is_disjoint = is_forward && compare(&table.first_key, end).is_ge();
            return if is_disjoint { RangeProbe::Disjoint } else { RangeProbe::NotProbed };
        }
        let filtered = self.0[table_index].upgrade();
        match filtered.as_ref().and_then(|filtered| filtered.get_range_filter()) {
            Some(filter) => RangeProbe::Probed(check_range_filter(&filter, table, start, end)),
            None => RangeProbe::NotProbed,
        }
    }
}

/// The tables whose range filters don't fit into what the point filters, other than
/// `unloaded_filters`, leave of `limit_bytes`. Newer runs come first: each saves as many reads as
/// an older one, and is smaller.
pub fn select_unloaded_range_filters(
    levels: &LevelMetadata,
    unloaded_filters: &HashSet<TableId>,
    limit_bytes: Option<u64>,
) -> HashSet<TableId> {
    let Some(limit_bytes) = limit_bytes else { return HashSet::new() };
    let loaded = levels.iter_tables().filter(|table| !unloaded_filters.contains(&table.id));
    let mut available_bytes =
        limit_bytes.saturating_sub(loaded.map(|table| table.filter.size_bytes).sum());
    let unloaded = levels.iter_tables().filter(|table| {
        let remaining_bytes = available_bytes.checked_sub(table.filter.get_range_filter_bytes());
        remaining_bytes.map(|bytes| available_bytes = bytes).is_none()
    });
    unloaded.map(|table| table.id).collect()
}
