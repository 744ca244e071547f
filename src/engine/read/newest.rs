//! Finds the newest entry of a key in one table, for the store's own use.

use std::sync::Arc;

use super::get::Lookup;
use super::observer::{Found, Observer};
use crate::engine::format::{Entry, Sequence};
use crate::engine::metrics::TableEvent;
use crate::engine::table::FilteredTable;
use crate::engine::version::SuperVersion;
use crate::error::Result;

#[derive(Default)]
struct NewestEntry {
    is_key_byte: bool,
    sequence: Option<Sequence>,
}

impl Observer for NewestEntry {
    const FILLS_CACHE: bool = false;

    fn on_table_event(&mut self, _: &FilteredTable, _: TableEvent) {}

    fn on_entry(&mut self, entry: Option<(Entry, Found)>) {
        let entry =
            entry.filter(|(entry, _)| self.is_key_byte || !entry.value.extends_older_value());
        self.sequence = entry.map(|(entry, _)| entry.sequence);
    }

    fn on_finish(&mut self, _: bool, _: usize) {}
}

/// Returns the sequence of the newest entry of `key` in `table`, if that entry makes a byte of an
/// older one dead. An operand that extends the older value does so only for the copy of the key.
pub fn find_hiding_entry(
    table: &Arc<FilteredTable>,
    super_version: &SuperVersion,
    key: &[u8],
    is_key_byte: bool,
) -> Result<Option<Sequence>> {
    let mut newest = NewestEntry { is_key_byte, ..NewestEntry::default() };
    Lookup::<()>::in_tables(
        super_version,
        std::slice::from_ref(table),
        Sequence::LATEST.into(),
        key,
        super_version.hasher.hash_key(key),
    )
    .search_tables(&mut newest)?;
    Ok(newest.sequence)
}
