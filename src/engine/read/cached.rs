//! A point lookup that does no I/O. It takes the steps of `get`, and gives up at the first filter,
//! index, block or blob that is not in memory.

use bytes::Bytes;

use super::get::Lookup;
use super::observer::Observer;
use crate::engine::blob::BlobSource;
use crate::engine::format::{ReadPoint, TableId};
use crate::engine::metrics::TableEvent;
use crate::engine::table::{Block, FilteredTable};
use crate::engine::version::SuperVersion;
use crate::error::Result;
use crate::filter::KeyHash;

/// The result of [`Db::get_cached`](crate::Db::get_cached).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Cached {
    /// What `get` would return. `None` means that the key has no value.
    Hit(Option<Bytes>),
    /// The lookup needs I/O, so the key may or may not have a value.
    Miss,
}

/// Holds the probes until the lookup is known to hit, so that a miss counts nothing.
#[derive(Default)]
struct DeferredProbes {
    events: Vec<(TableId, TableEvent)>,
    needs_filter_read: bool,
}

impl Observer for DeferredProbes {
    const LOADS_FILTERS: bool = false;

    fn should_probe(&mut self, table: &FilteredTable, _: KeyHash) -> bool {
        // Under a memory budget a filter may never be loaded, and a get too goes on without it.
        let has_budget = table.table.file.context.block_cache.get_budget().is_some();
        self.needs_filter_read |= !has_budget && table.needs_filter_read();
        !self.needs_filter_read
    }

    fn on_table_event(&mut self, table: &FilteredTable, event: TableEvent) {
        self.events.push((table.table.metadata.id, event));
    }

    fn on_finish(&mut self, _: bool, _: usize) {}
}

/// Returns the value of `key` at `point`, if memory has all that it takes. Only then is `observer`
/// told of the probes, the blob and the result.
pub fn get_cached(
    super_version: &SuperVersion,
    point: ReadPoint,
    key: &[u8],
    observer: &mut impl Observer,
) -> Result<Cached> {
    let (mut lookup, mut probes) =
        (Lookup::new(super_version, point, key), DeferredProbes::default());
    lookup.search_memtables(super_version, &mut probes);
    while let Some(table) = lookup.probe_filters(&mut probes) {
        let is_searched = lookup.search_record(table, &mut probes)
            || table.table.get_loaded_data().is_some_and(|data| {
                let search = |block: Block| lookup.search_block(table, block, false, &mut probes);
                data.with_cached(data.find_block(key), search).is_some()
            });
        if !is_searched || lookup.needs_history() {
            return Ok(Cached::Miss);
        }
    }
    if probes.needs_filter_read {
        return Ok(Cached::Miss);
    }
    if let Some(pointer) = lookup.result.get_blob_pointer() {
        let blobs = &super_version.blobs;
        let Some(blob) = blobs.get_context().block_cache.get_blob(pointer.get_cache_key()) else {
            return Ok(Cached::Miss);
        };
        observer.on_blob_read(blobs, pointer, BlobSource::Cache);
        lookup.result.set_blob(blob);
    }
    for table in super_version.version.find_tables(key) {
        let events = probes.events.iter().filter(|(id, _)| *id == table.table.metadata.id);
        events.for_each(|&(_, event)| observer.on_table_event(table, event));
    }
    lookup.finish(observer).map(Cached::Hit)
}
