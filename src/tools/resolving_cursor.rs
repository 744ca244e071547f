//! A cursor that yields only what a read of each key would use, for `salvage`.

use super::report::Harm;
use super::verify_blobs::BlobExamination;
use crate::engine::cursor::Cursor;
use crate::engine::format::{Entry, OwnedValue, Sequence, Timestamp, Value};
use crate::engine::range_tombstones::{CoverageCursor, RangeTombstoneSet};
use crate::error::Result;

/// Yields each key's merge operands, if it has any, and the one entry below them: its base.
///
/// A base that has expired or lies under a range tombstone becomes a tombstone, and a blob pointer
/// becomes its value. An unreadable blob deletes the whole key, so that no older value replaces it.
pub struct ResolvingCursor<'a, C> {
    cursor: C,
    blobs: &'a mut BlobExamination,
    range_tombstones: RangeTombstoneSet,
    coverage: CoverageCursor,
    now: Timestamp,
    /// The index of the base among the current key's entries.
    base_index: usize,
    /// Replaces the value of the base.
    resolved_base: Option<OwnedValue>,
}

impl<'a, C: Cursor> ResolvingCursor<'a, C> {
    pub fn start(
        cursor: C,
        blobs: &'a mut BlobExamination,
        range_tombstones: RangeTombstoneSet,
        now: Timestamp,
    ) -> Result<Self> {
        let (coverage, base_index, resolved_base) = Default::default();
        let mut cursor =
            Self { cursor, blobs, range_tombstones, coverage, now, base_index, resolved_base };
        cursor.resolve_key().map(|()| cursor)
    }

    fn resolve_key(&mut self) -> Result<()> {
        let key = self.cursor.key();
        let deletion = self.coverage.find_deletion(&self.range_tombstones, key, Sequence::LATEST);
        (self.base_index, self.resolved_base) = (0, None);
        for Entry { sequence, value } in self.cursor.entries() {
            if sequence < deletion || value.at_time(|| self.now).is_tombstone() {
                self.resolved_base = Some(OwnedValue::new(Value::Tombstone));
            } else if value.get_operands().is_some() {
                self.base_index += 1;
                continue;
            } else if let Some(pointer) = value.get_blob_pointer() {
                let resolved = match self.blobs.read_value(pointer, key, Harm::LostChanges)? {
                    Some(blob) => {
                        OwnedValue::with_expiry(Value::Put(&blob), value.split_expiry().0)
                    }
                    None => {
                        self.base_index = 0;
                        OwnedValue::new(Value::Tombstone)
                    }
                };
                self.resolved_base = Some(resolved);
            }
            break;
        }
        Ok(())
    }
}

impl<C: Cursor> Cursor for ResolvingCursor<'_, C> {
    fn key(&self) -> &[u8] {
        self.cursor.key()
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        (0..=self.base_index).zip(self.cursor.entries()).map(|(index, entry)| {
            let resolved = self.resolved_base.as_ref().filter(|_| index == self.base_index);
            Entry { value: resolved.map_or(entry.value, OwnedValue::as_value), ..entry }
        })
    }

    fn advance(&mut self) -> Result<bool> {
        Ok(self.cursor.advance()? && self.resolve_key().map(|()| true)?)
    }
}
