//! Decides which of a key's entries a flush or a compaction keeps.
//!
//! The snapshots cut a key's entries into stripes. A reader that sees one entry of a stripe sees them
//! all, so each stripe is reduced to the one entry that has the same effect.

use crate::engine::blob::BlobFileSet;
use crate::engine::format::{Entry, OwnedValue, Sequence, Timestamp, Value};
use crate::engine::merge::{MergeFunctions, Operands};
use crate::engine::range_tombstones::{CoverageCursor, RangeTombstoneSet};
use crate::error::{Error, Result};

pub struct Retention<'a> {
    /// In ascending order.
    pub snapshots: &'a [Sequence],
    /// Later entries are left out.
    pub last_sequence: Sequence,
    /// No older run overlaps the output, so its tombstones have nothing left to hide.
    pub is_bottommost: bool,
    pub range_tombstones: &'a RangeTombstoneSet,
    /// Every reader has reached this time.
    pub expired_through: Timestamp,
    /// Holds the blobs that merge operands apply to. With `None`, no operand is applied.
    pub blobs: Option<&'a BlobFileSet>,
}

/// The entries to store for one key, newest first. The buffers are reused for the next key.
#[derive(Default)]
pub struct RetainedEntries {
    entries: Vec<(Sequence, OwnedValue)>,
    count: usize,
    operands: Operands,
    coverage: CoverageCursor,
}

impl RetainedEntries {
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.entries[..self.count]
            .iter()
            .map(|(sequence, value)| Entry { sequence: *sequence, value: value.as_value() })
    }

    /// With an `expiry`, `value` must have none of its own.
    fn push(&mut self, sequence: Sequence, value: Value, expiry: Option<Timestamp>) {
        if self.count == self.entries.len() {
            self.entries.push(Default::default());
        }
        let slot = &mut self.entries[self.count];
        slot.0 = sequence;
        slot.1.assign(value, expiry);
        self.count += 1;
    }
}

impl Retention<'_> {
    /// Returns the only entry to store, if that is simply `newest`. This serves nearly every key.
    #[inline(always)]
    pub fn retain_newest<'e>(
        &self,
        key: &[u8],
        newest: Entry<'e>,
        out: &mut RetainedEntries,
    ) -> Option<Entry<'e>> {
        let is_only_entry = newest.sequence <= self.last_sequence
            && self.snapshots.first().is_none_or(|&oldest| newest.sequence <= oldest)
            && !matches!(
                newest.value.at_time(|| self.expired_through),
                Value::Tombstone | Value::Merge(_)
            )
            && out.coverage.find_deletion(self.range_tombstones, key, self.last_sequence)
                <= newest.sequence;
        is_only_entry.then_some(Entry { sequence: Sequence::ZERO, ..newest })
    }

    /// Sets `out` to the entries to store, of a key's `entries`, which are ordered newest first.
    pub fn retain_entries<'e>(
        &self,
        key: &[u8],
        entries: impl Iterator<Item = Entry<'e>>,
        out: &mut RetainedEntries,
    ) -> Result<()> {
        out.count = 0;
        let mut entries =
            entries.skip_while(|entry| entry.sequence > self.last_sequence).peekable();
        while let Some(&Entry { sequence, .. }) = entries.peek() {
            let (older_snapshots, readers) = self
                .snapshots
                .split_at(self.snapshots.partition_point(|&snapshot| snapshot < sequence));
            let is_in_stripe = |entry: &Entry| {
                older_snapshots.last().is_none_or(|&snapshot| snapshot < entry.sequence)
            };
            let deletion = self
                .range_tombstones
                .find_deletion(key, readers.first().copied().unwrap_or(self.last_sequence));
            // An entry that every reader sees needs no sequence.
            let sequence = if older_snapshots.is_empty() { Sequence::ZERO } else { sequence };

            out.operands.clear();
            let is_operand = |entry: &Entry| {
                is_in_stripe(entry)
                    && entry.sequence >= deletion
                    && matches!(entry.value.at_time(|| self.expired_through), Value::Merge(_))
            };
            let mut expiry = None;
            while let Some(entry) = entries.next_if(is_operand) {
                let operands;
                (expiry, operands) = entry.value.split_expiry();
                out.operands.push_older(operands.get_payload());
            }
            let base = match entries.peek() {
                Some(entry) if entry.sequence < deletion => Base::RangeDeleted,
                Some(entry) if is_in_stripe(entry) => Base::Value(entry.value),
                None if self.is_bottommost => Base::Value(Value::Tombstone),
                _ => Base::Unknown,
            };
            self.reduce_stripe(key, sequence, expiry, base, out)?;
            if older_snapshots.is_empty() {
                break;
            }
            while entries.next_if(is_in_stripe).is_some() {}
        }
        Ok(())
    }

    /// Stores the effect on `base` of `out.operands`, which have `expiry`.
    fn reduce_stripe(
        &self,
        key: &[u8],
        sequence: Sequence,
        expiry: Option<Timestamp>,
        base: Base,
        out: &mut RetainedEntries,
    ) -> Result<()> {
        if !out.operands.is_empty() {
            if let Some(value) = self.merge_operands(key, &out.operands, base)? {
                out.push(sequence, Value::Put(&value), expiry);
                return Ok(());
            }
            let operands = out.operands.combine(&MergeFunctions::default());
            out.push(sequence, Value::Merge(&operands), expiry);
        }
        let Base::Value(value) = base else { return Ok(()) };
        match value.at_time(|| self.expired_through) {
            Value::Tombstone if self.is_bottommost && sequence == Sequence::ZERO => {}
            Value::Tombstone => out.push(sequence, Value::Tombstone, None),
            _ => out.push(sequence, value, None),
        }
        Ok(())
    }

    /// `None` if the operands must be kept, for the reads of the key to apply or to report.
    fn merge_operands(
        &self,
        key: &[u8],
        operands: &Operands,
        base: Base,
    ) -> Result<Option<Vec<u8>>> {
        let Some(blobs) = self.blobs else { return Ok(None) };
        let merged = match base {
            Base::Unknown => return Ok(None),
            Base::RangeDeleted => blobs.merge_onto(Value::Tombstone, operands, key),
            Base::Value(value) => blobs.merge_onto(value, operands, key),
        };
        match merged {
            Err(Error::Merge { .. } | Error::Corrupt { .. }) => Ok(None),
            merged => merged.map(Some),
        }
    }
}

/// What lies below the merge operands of a stripe, or at its top if it has none.
#[derive(Clone, Copy)]
enum Base<'a> {
    Value(Value<'a>),
    /// The range tombstone stays until no table has an entry that it hides.
    RangeDeleted,
    /// It is in an older stripe, or in an older run.
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::format::Value;

    /// Entries are written as sequences, negative for tombstones.
    fn retain(entries: &[i64], snapshots: &[u64], is_bottommost: bool) -> Vec<(u64, bool)> {
        let entries = entries.iter().map(|&number| Entry {
            sequence: Sequence(number.unsigned_abs()),
            value: if number > 0 { Value::Put(&[]) } else { Value::Tombstone },
        });
        let snapshots: Vec<_> = snapshots.iter().copied().map(Sequence).collect();
        let retention = Retention {
            snapshots: &snapshots,
            last_sequence: Sequence::LATEST,
            is_bottommost,
            range_tombstones: &RangeTombstoneSet::default(),
            expired_through: Timestamp(0),
            blobs: None,
        };
        let mut kept = RetainedEntries::default();
        retention.retain_entries(b"key", entries, &mut kept).unwrap();
        kept.iter().map(|entry| (entry.sequence.0, !entry.value.is_tombstone())).collect()
    }

    #[test]
    fn only_entries_that_a_reader_can_see_are_retained() {
        assert_eq!(retain(&[9, 5, 1], &[], false), [(0, true)]);
        assert_eq!(retain(&[9, 8, 5, 3, 1], &[4, 5, 6], false), [(9, true), (5, true), (0, true)]);
        assert_eq!(retain(&[9], &[4], true), [(9, true)]);
    }

    #[test]
    fn tombstone_is_dropped_only_at_the_bottom_and_when_every_reader_sees_it() {
        assert_eq!(retain(&[-9, 5], &[], false), [(0, false)]);
        assert_eq!(retain(&[-9, 5], &[], true), []);
        assert_eq!(retain(&[-9, 5], &[7], true), [(9, false), (0, true)]);
    }
}
