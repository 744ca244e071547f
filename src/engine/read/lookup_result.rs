//! Turns the entries that a point lookup finds into its value. Nearly always the first entry is a
//! put, and is the value. Otherwise it may have expired, lie under a range tombstone, point to a
//! blob, or be a merge operand, for which the lookup goes on.

use bytes::Bytes;

use super::lookup_value::LookupValue;
use super::observer::{Found, Observer};
use crate::engine::blob::{BlobFileSet, BlobSource};
use crate::engine::cache::Admission;
use crate::engine::format::{BlobPointer, Entry, ReadPoint, Sequence, Timestamp, Value};
use crate::engine::merge::Operands;
use crate::engine::table::FilteredTable;
use crate::engine::version::SuperVersion;
use crate::error::Result;

pub(super) struct LookupResult<'a, T> {
    blobs: &'a BlobFileSet,
    time: Option<Timestamp>,
    /// A range tombstone hides the entries before this sequence.
    deletion: Sequence,
    value: Option<T>,
    /// `None` while the lookup has met only puts and tombstones.
    pending: Option<Box<Pending>>,
}

#[derive(Default)]
struct Pending {
    blob: Option<BlobPointer>,
    operands: Operands,
    /// What the operands apply to.
    base: Option<Bytes>,
}

impl<'a, T: LookupValue> LookupResult<'a, T> {
    #[inline]
    pub fn new(super_version: &'a SuperVersion, point: ReadPoint, key: &[u8]) -> Self {
        let deletion = super_version.find_range_deletion(key, point.sequence);
        Self { blobs: &super_version.blobs, time: point.time, deletion, value: None, pending: None }
    }

    /// Whether a range tombstone is newer than all of `table`, which then need not be probed.
    #[inline]
    pub fn hides_table(&self, table: &FilteredTable) -> bool {
        self.deletion > Sequence::ZERO
            && self.deletion > table.table.metadata.properties.get_max_sequence()
    }

    /// Returns whether one of `entries`, which are ordered newest first, ends the lookup.
    #[inline]
    pub fn accept_entries<'e>(
        &mut self,
        entries: impl Iterator<Item = Entry<'e>>,
        observer: &mut impl Observer,
    ) -> bool {
        let mut last = None;
        for entry in entries {
            let found = match entry.value {
                Value::Put(value) if entry.sequence >= self.deletion && self.pending.is_none() => {
                    self.value = Some(T::copy_value(value));
                    Found::Value
                }
                _ => self.accept_other_entry(entry),
            };
            last = Some((entry, found));
            if found != Found::Operand || !T::NEEDS_BYTES {
                observer.on_entry(last);
                return true;
            }
        }
        observer.on_entry(last);
        false
    }

    #[inline(never)]
    fn accept_other_entry(&mut self, entry: Entry) -> Found {
        // The time is read once, so that a value cannot expire between its operands and itself.
        let clock = &self.blobs.get_context().clock;
        let value = entry.value.at_time(|| *self.time.get_or_insert_with(|| clock.read_time()));
        let found = match value {
            _ if entry.sequence < self.deletion => return Found::RangeDeleted,
            Value::Tombstone if entry.value.is_tombstone() => return Found::Tombstone,
            Value::Tombstone => return Found::Expired,
            Value::Merge(_) => Found::Operand,
            _ => Found::Value,
        };
        match (value, &mut self.pending) {
            _ if !T::NEEDS_BYTES => self.value = Some(T::copy_value(&[])),
            (Value::Put(value), None) => self.value = Some(T::copy_value(value)),
            (Value::Put(value), Some(pending)) => {
                pending.base = Some(Bytes::copy_from_slice(value))
            }
            (Value::Merge(operands), pending) => {
                pending.get_or_insert_default().operands.push_older(operands)
            }
            (value, pending) => pending.get_or_insert_default().blob = value.get_blob_pointer(),
        }
        found
    }

    /// The blob that is still to be read.
    pub fn get_blob_pointer(&self) -> Option<BlobPointer> {
        self.pending.as_ref()?.blob
    }

    /// Supplies the blob of [`get_blob_pointer`](Self::get_blob_pointer), in place of a read.
    pub fn set_blob(&mut self, value: Bytes) {
        let pending = self.pending.get_or_insert_default();
        (pending.blob, pending.base) = (None, Some(value));
    }

    /// Reads the value if it is a blob, and returns where it was found.
    #[inline]
    pub fn read_blob<O: Observer>(&mut self, observer: &mut O) -> Result<Option<BlobSource>> {
        let Some(pending) = &mut self.pending else { return Ok(None) };
        let Some(pointer) = pending.blob.take() else { return Ok(None) };
        let (value, source) =
            self.blobs.read_value(pointer, O::FILLS_CACHE.then_some(Admission::MayEvict))?;
        observer.on_blob_read(self.blobs, pointer, source);
        pending.base = Some(value);
        Ok(Some(source))
    }

    #[inline]
    pub fn finish(self, key: &[u8], observer: &mut impl Observer) -> Result<Option<T>> {
        if self.deletion > Sequence::ZERO {
            observer.on_range_deletion(self.deletion);
        }
        let Some(pending) = self.pending else { return Ok(self.value) };
        if pending.operands.is_empty() {
            return Ok(pending.base.map(T::from_bytes));
        }
        let value = pending.operands.apply_to(
            pending.base.as_deref(),
            key,
            &self.blobs.get_context().merge_functions,
        )?;
        Ok(Some(T::from_bytes(value.into())))
    }
}
