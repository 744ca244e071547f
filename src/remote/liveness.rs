//! Finds the keys of a table that a published version requires.
//!
//! A read reaches a table's key unless its keyspace was cleared, or a newer run has a value or a
//! tombstone for it. Merge operands hide nothing. A key that a read reaches is required unless a range
//! tombstone hides it, or its entry is a tombstone or an expired value that hides no published entry.
//! Only a reused object can hold such an entry, since a new object has only required keys.
//!
//! A reused object can also hold a range-deleted or expired entry that a read reaches. Then the
//! manifest needs that range tombstone, or a time at which the entry has expired.
//!
//! A blob is required if a live entry of a required key points to it.

use xxhash_rust::xxh3::Xxh3Default;

use super::mask::KeyMask;
use super::run_probe::{MaskLoader, RunSetProbe};
use super::source::{Checkpoint, ManifestRequirements, SourceTable, StoredEntries};
use crate::engine::format::{BlobPointer, Sequence, Timestamp};
use crate::engine::range_tombstones::CoverageCursor;
use crate::engine::retention::RetainedEntries;
use crate::error::Result;

/// The runs above and below a table.
pub struct Surroundings<'a> {
    pub newer_runs: &'a [Vec<SourceTable>],
    /// The older runs, with only the tables whose objects are reused.
    pub reused_runs: &'a [Vec<SourceTable>],
    pub load_mask: MaskLoader<'a>,
}

/// A purged copy that might be reused.
pub struct Candidate {
    pub mask: KeyMask,
    /// The copy has tombstones instead of the values that expire through this time.
    pub expired_through: Timestamp,
}

#[derive(Default)]
pub struct Liveness {
    pub required_keys: KeyMask,
    /// Whether the table holds anything but the live entries of `required_keys`.
    pub has_dead_entries: bool,
    /// The hash of those live entries.
    pub required_hash: u128,
    /// What reusing the whole table requires.
    pub table_requirements: ManifestRequirements,
    /// The hash of the entries that the candidate must hold, if it is a copy of this table.
    pub candidate_hash: u128,
    /// Whether one of those entries points to a blob that is not published.
    pub has_dangling_pointer: bool,
    /// What reusing the candidate requires.
    pub candidate_requirements: ManifestRequirements,
}

/// Reads `table` once. `omitted_pointers` are its pointers to unpublished blobs, in ascending order.
pub fn scan_table(
    checkpoint: &Checkpoint,
    table: &SourceTable,
    surroundings: &Surroundings,
    candidate: Option<&Candidate>,
    omitted_pointers: &[BlobPointer],
) -> Result<Liveness> {
    let mut visibility = VisibilityProbe::new(checkpoint, surroundings.newer_runs);
    let mut reused = RunSetProbe::new(surroundings.reused_runs, surroundings.load_mask);
    let copy_time = candidate.map(|candidate| candidate.expired_through).unwrap_or_default();
    let mut reducer = checkpoint.create_reducer();
    let mut copy_reducer = checkpoint.create_copy_reducer(table, copy_time);
    let [mut required_hasher, mut candidate_hasher] = [(); 2].map(|()| EntryHasher::new(table));
    let mut liveness = Liveness::default();
    let (mut cursor, mut index) = (table.open_cursor(&[])?, 0);
    while let Some(stored) = cursor.get_entries() {
        let is_in_candidate = candidate.is_some_and(|candidate| candidate.mask.contains(index));
        let mut is_required = false;
        if let Some(deletion) = visibility.find_deletion_if_reached(stored.key)? {
            let live = reducer.reduce_entries(&stored)?;
            if let Some(newest) = live.iter().next()
                && (!newest.value.is_tombstone() || reused.has_entries(stored.key, |_| true)?)
            {
                is_required = true;
                liveness.has_dead_entries |= !stored.has_same_values(live);
                required_hasher.add_key(stored.key, live);
            }

            let cause = DeadEntryCause::find(&stored, deletion, checkpoint.get_time());
            cause.add_to(&mut liveness.table_requirements);
            if is_in_candidate && cause.is_after(table.get_max_sequence(), copy_time) {
                cause.add_to(&mut liveness.candidate_requirements);
            }
        }
        liveness.required_keys.append_bit(index, is_required);
        liveness.has_dead_entries |= !is_required;
        if is_in_candidate {
            let copied = copy_reducer.reduce_entries(&stored)?;
            candidate_hasher.add_key(stored.key, copied);
            liveness.has_dangling_pointer |= find_pointer(copied)
                .is_some_and(|pointer| omitted_pointers.binary_search(&pointer).is_ok());
        }
        cursor.advance()?;
        index += 1;
    }
    let [required_hash, candidate_hash] =
        [required_hasher, candidate_hasher].map(|hasher| hasher.0.digest128());
    Ok(Liveness { required_hash, candidate_hash, ..liveness })
}

/// Returns the pointers of `table` to required blobs, in ascending order.
pub fn find_required_pointers(
    checkpoint: &Checkpoint,
    table: &SourceTable,
    newer_runs: &[Vec<SourceTable>],
) -> Result<Vec<BlobPointer>> {
    let mut visibility = VisibilityProbe::new(checkpoint, newer_runs);
    let mut reducer = checkpoint.create_reducer();
    let (mut cursor, mut pointers) = (table.open_cursor(&[])?, Vec::new());
    while let Some(stored) = cursor.get_entries() {
        if let Some(pointer) = find_pointer(reducer.reduce_entries(&stored)?)
            && visibility.find_deletion_if_reached(stored.key)?.is_some()
        {
            pointers.push(pointer);
        }
        cursor.advance()?;
    }
    pointers.sort_unstable();
    Ok(pointers)
}

/// Only the last of a key's reduced entries can be a value.
fn find_pointer(entries: &RetainedEntries) -> Option<BlobPointer> {
    entries.iter().last()?.value.get_blob_pointer()
}

/// Why a read that reaches a key in a table ignores the entry below its merge operands.
#[derive(Clone, Copy)]
enum DeadEntryCause {
    None,
    RangeTombstone(Sequence),
    Expiry(Timestamp),
}

impl DeadEntryCause {
    fn find(stored: &StoredEntries, deletion: Sequence, now: Timestamp) -> Self {
        match stored.find_base(deletion).map(|base| base.split_expiry().0) {
            Some(Some(expiry)) if expiry <= now => Self::Expiry(expiry),
            None if stored.iter().any(|entry| entry.sequence < deletion) => {
                Self::RangeTombstone(deletion)
            }
            _ => Self::None,
        }
    }

    /// Whether a purged copy with `base_sequence` and `copy_time` still holds the entry.
    fn is_after(self, base_sequence: Sequence, copy_time: Timestamp) -> bool {
        match self {
            Self::None => false,
            Self::RangeTombstone(sequence) => sequence > base_sequence,
            Self::Expiry(expiry) => expiry > copy_time,
        }
    }

    fn add_to(self, requirements: &mut ManifestRequirements) {
        match self {
            Self::None => {}
            Self::RangeTombstone(sequence) => _ = requirements.range_tombstones.insert(sequence),
            Self::Expiry(expiry) => {
                requirements.expired_through = requirements.expired_through.max(expiry);
            }
        }
    }
}

/// Hashes all that a reader finds in a purged copy: its base sequence and its entries.
struct EntryHasher(Xxh3Default);

impl EntryHasher {
    fn new(table: &SourceTable) -> Self {
        let mut hasher = Xxh3Default::new();
        hasher.update(&table.get_max_sequence().0.to_le_bytes());
        Self(hasher)
    }

    fn add_key(&mut self, key: &[u8], entries: &RetainedEntries) {
        self.add_string(entries.iter().count() as u8, key);
        for entry in entries.iter() {
            self.add_string(entry.value.get_kind(), entry.value.get_payload());
        }
    }

    fn add_string(&mut self, tag: u8, bytes: &[u8]) {
        self.0.update(&(u64::from(tag) << 56 | bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }
}

/// Tests the keys of one table, in ascending order, for whether a read reaches that table.
struct VisibilityProbe<'a> {
    checkpoint: &'a Checkpoint,
    newer_runs: RunSetProbe<'a>,
    coverage: CoverageCursor,
}

impl<'a> VisibilityProbe<'a> {
    fn new(checkpoint: &'a Checkpoint, newer_runs: &'a [Vec<SourceTable>]) -> Self {
        let newer_runs = RunSetProbe::new(newer_runs, &|_| Ok(None));
        Self { checkpoint, newer_runs, coverage: CoverageCursor::default() }
    }

    /// Returns the sequence of the newest range tombstone that covers `key`, or zero. `None` if no
    /// read reaches the table. A range-deleted entry of a newer run does not count, since the
    /// published version may omit it.
    fn find_deletion_if_reached(&mut self, key: &[u8]) -> Result<Option<Sequence>> {
        let tombstones = &self.checkpoint.range_tombstones;
        let deletion = self.coverage.find_deletion(tombstones, key, Sequence::LATEST);
        let is_hidden = self.checkpoint.is_cleared(key)
            || self.newer_runs.has_entries(key, |newer| newer.find_base(deletion).is_some())?;
        Ok((!is_hidden).then_some(deletion))
    }
}
