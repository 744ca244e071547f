//! Reduces a key's entries in one table to those that a reader without a snapshot needs.
//!
//! The result is empty if a range tombstone hides the key. Otherwise it is the merge operands, if
//! there are any, and the value or tombstone below them. An expired value becomes a tombstone.
//! Operands are not applied, so the result does not depend on which custom operators are set.

use super::table::StoredEntries;
use crate::engine::format::{Sequence, Timestamp};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::retention::{RetainedEntries, Retention};
use crate::error::Result;

pub struct EntryReducer<'a> {
    retention: Retention<'a>,
    retained: RetainedEntries,
}

impl<'a> EntryReducer<'a> {
    /// It applies the `range_tombstones` through `last_sequence`.
    pub(super) fn new(
        range_tombstones: &'a RangeTombstoneSet,
        last_sequence: Sequence,
        expired_through: Timestamp,
    ) -> Self {
        let retention = Retention {
            snapshots: &[],
            last_sequence,
            is_bottommost: false,
            range_tombstones,
            expired_through,
            blobs: None,
        };
        Self { retention, retained: RetainedEntries::default() }
    }

    pub fn reduce_entries(&mut self, stored: &StoredEntries) -> Result<&RetainedEntries> {
        self.retention.retain_entries(stored.key, stored.iter(), &mut self.retained)?;
        Ok(&self.retained)
    }
}
