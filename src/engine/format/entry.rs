//! The entries of a key, and which of them a reader sees.

use super::fields::varint_field;
use super::value::{Timestamp, Value};

/// A mutation's position in the commit order. The first mutation has sequence 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(pub u64);

varint_field!(Sequence);

impl Sequence {
    /// Precedes every mutation. A table stores it for an entry that every reader sees.
    pub const ZERO: Self = Self(0);
    /// Follows every mutation, so a read at this sequence sees the newest entry.
    pub const LATEST: Self = Self(u64::MAX);

    pub fn plus(self, mutation_count: u64) -> Self {
        Self(self.0 + mutation_count)
    }
}

/// A key's value or tombstone at one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub sequence: Sequence,
    pub value: Value<'a>,
}

impl Entry<'_> {
    /// Replaces a stored sequence of zero by the base sequence of the entry's table.
    #[inline]
    pub fn with_base_sequence(self, base_sequence: Sequence) -> Self {
        Self { sequence: self.sequence.max(base_sequence), ..self }
    }
}

/// The point in the commit order and in time at which a read sees the store.
#[derive(Clone, Copy)]
pub struct ReadPoint {
    pub sequence: Sequence,
    /// `None` is the time at which the read meets a value that expires.
    pub time: Option<Timestamp>,
}

impl From<Sequence> for ReadPoint {
    #[inline]
    fn from(sequence: Sequence) -> Self {
        Self { sequence, time: None }
    }
}

/// Returns the entry that a reader at `sequence` sees. `entries` are ordered newest first.
#[inline]
pub fn find_visible_entry<'a>(
    mut entries: impl Iterator<Item = Entry<'a>>,
    sequence: Sequence,
) -> Option<Entry<'a>> {
    entries.find(|entry| entry.sequence <= sequence)
}

/// The numbers of values and tombstones in a table or memtable, and their size with their keys and blobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryCounts {
    pub value_count: u64,
    pub tombstone_count: u64,
    pub size_bytes: u64,
}

impl EntryCounts {
    #[inline]
    pub fn from_entry(key: &[u8], entry: Entry) -> Self {
        let tombstone_count = entry.value.is_tombstone().into();
        let size_bytes =
            (key.len() + entry.value.get_payload().len()) as u64 + entry.value.get_blob_bytes();
        Self { value_count: 1 - tombstone_count, tombstone_count, size_bytes }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.combine_with(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine_with(other, u64::saturating_sub)
    }

    #[inline]
    fn combine_with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            value_count: combine(self.value_count, other.value_count),
            tombstone_count: combine(self.tombstone_count, other.tombstone_count),
            size_bytes: combine(self.size_bytes, other.size_bytes),
        }
    }
}
