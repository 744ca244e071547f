//! Reads a table's keys, to build a new filter for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::{Sequence, extract_user_key};
use crate::engine::table::{CursorOptions, MAX_TABLE_KEYS, Table, TableCursor};
use crate::error::{Error, IoContext, Result};
use crate::filter::{FilterBuilder, PrefixRule};

/// Once `is_cancelled` is set, the work stops with [`Error::Closed`].
#[cfg(feature = "lab")]
pub fn collect_filter_keys(
    table: &Arc<Table>,
    prefix: Option<PrefixRule>,
    is_cancelled: &AtomicBool,
) -> Result<FilterBuilder> {
    visit_filter_keys(table, prefix, is_cancelled, |_| Ok(()))
}

/// Like `collect_filter_keys`, and calls `visit_key` with each internal key.
pub fn visit_filter_keys(
    table: &Arc<Table>,
    prefix: Option<PrefixRule>,
    is_cancelled: &AtomicBool,
    mut visit_key: impl FnMut(&[u8]) -> Result<()>,
) -> Result<FilterBuilder> {
    let key_count = table.metadata.properties.key_count.min(MAX_TABLE_KEYS) as usize;
    let mut filter = FilterBuilder::new(key_count, prefix, table.hasher.clone())
        .with_io_context("allocate a filter for", &table.file.path())?;
    let (target, options) =
        (SeekTarget::edge(Direction::Forward), CursorOptions::for_maintenance(Sequence::LATEST));
    let mut cursor = TableCursor::locate(&[table.clone()].into(), 0, target, options)?;
    let mut has_key = cursor.start(target)?;
    while has_key {
        if is_cancelled.load(Relaxed) {
            return Err(Error::Closed);
        }
        if filter.get_key_count() == key_count {
            return Err(table.file.corrupt(
                0,
                format!("the table has more than the {key_count} keys that its properties count"),
            ));
        }
        filter.add_key(cursor.key(), extract_user_key(cursor.key()));
        visit_key(cursor.key())?;
        has_key = cursor.advance()?;
    }
    Ok(filter)
}
