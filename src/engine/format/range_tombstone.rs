//! A range tombstone, as memtables and the manifest hold it.

use bytes::Bytes;

use super::entry::Sequence;
use super::key::KeyRange;
use super::keyspace_id::KeyspaceId;
use crate::engine::format::tagged_fields;

/// Hides the entries of the internal keys `start..end` that are older than `sequence`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeTombstone {
    pub sequence: Sequence,
    pub start: Bytes,
    pub end: Bytes,
}

tagged_fields!(RangeTombstone, if is_valid { 2 => sequence, 4 => start, 6 => end });

impl RangeTombstone {
    /// From the key and the payload of a [`Value::RangeTombstone`](super::Value::RangeTombstone).
    /// `None` if the range is empty.
    pub fn new(sequence: Sequence, start: &[u8], user_end: &[u8]) -> Option<Self> {
        let id = KeyspaceId::split(start).0;
        let end_id = if user_end.is_empty() {
            KeyspaceId { generation: id.generation.saturating_add(1), ..id }
        } else {
            id
        };
        let end = end_id.encode_internal_key(user_end).into_owned().into();
        Some(Self { sequence, start: Bytes::copy_from_slice(start), end }).filter(Self::is_valid)
    }

    pub fn to_range(&self) -> KeyRange {
        KeyRange { start: self.start.to_vec(), end: Some(self.end.to_vec()) }
    }

    fn is_valid(&self) -> bool {
        self.start < self.end
    }
}
