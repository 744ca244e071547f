//! The layout of the entries in a memtable's arena.
//!
//! ```text
//! | older entry: u32 | sequence: u32 | key length: u24 | kind: u8 | value length: u32 | key | value |
//! ```
//!
//! `older entry` is the offset of the key's previous entry, so a key's entries form a linked list,
//! newest first. The sequence is relative to the memtable's first.
//!
//! If all of a key's entries are additions, each also stores their sum so far. So a reader needs only
//! one of them, however many there are.

use crate::engine::format::{ADDITION_BYTES, ENTRY_OVERHEAD_BYTES, Entry, Sequence, Value};

/// Ends the list of a key's entries.
const NO_OFFSET: u32 = u32::MAX;
const KEY_LEN_BITS: u32 = 24;
/// The kind of an addition that is followed by the sum, which is encoded as another.
pub const KIND_SUM: u8 = 0x80;

/// Where an entry starts in the arena. A later entry has a greater offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryOffset(pub u32);

/// The entries that had been written at one moment.
#[derive(Clone, Copy)]
pub struct ArenaEntries<'a> {
    pub bytes: &'a [u8],
    pub first_sequence: Sequence,
}

struct EntryHeader {
    older_offset: u32,
    relative_sequence: u32,
    key_len: usize,
    kind: u32,
    value_len: usize,
}

impl<'a> ArenaEntries<'a> {
    #[inline]
    pub fn encode_header(
        self,
        key: &[u8],
        (kind, payload): (u8, &[u8]),
        sequence: Sequence,
        older: Option<EntryOffset>,
    ) -> [[u8; 4]; 4] {
        [
            older.map_or(NO_OFFSET, |offset| offset.0),
            (sequence.0 - self.first_sequence.0) as u32,
            key.len() as u32 | u32::from(kind) << KEY_LEN_BITS,
            payload.len() as u32,
        ]
        .map(u32::to_le_bytes)
    }

    /// Returns the header at `offset`, and the bytes after it.
    #[inline]
    fn decode_header(self, offset: EntryOffset) -> (EntryHeader, &'a [u8]) {
        let (header, rest) = self.bytes[offset.0 as usize..].split_at(ENTRY_OVERHEAD_BYTES);
        let [older_offset, relative_sequence, key_len_and_kind, value_len] =
            std::array::from_fn(|field| u32::from_le_bytes(header.as_chunks().0[field]));
        let (key_len, kind) =
            (key_len_and_kind % (1 << KEY_LEN_BITS), key_len_and_kind >> KEY_LEN_BITS);
        let (key_len, value_len) = (key_len as usize, value_len as usize);
        (EntryHeader { older_offset, relative_sequence, key_len, kind, value_len }, rest)
    }

    #[inline]
    pub fn key(self, offset: EntryOffset) -> &'a [u8] {
        let (header, rest) = self.decode_header(offset);
        &rest[..header.key_len]
    }

    /// Returns the entry at `offset`, and the offset of its key's previous entry.
    #[inline]
    pub fn get_entry(self, offset: EntryOffset) -> (Entry<'a>, Option<EntryOffset>) {
        let (header, rest) = self.decode_header(offset);
        let payload = &rest[header.key_len..][..header.value_len];
        let value = Value::from_parts(header.kind as u8, payload)
            .unwrap_or_else(|| Value::Merge(&payload[..ADDITION_BYTES]));
        let sequence = self.first_sequence.plus(header.relative_sequence.into());
        let older = (header.older_offset != NO_OFFSET).then_some(EntryOffset(header.older_offset));
        (Entry { sequence, value }, older)
    }

    /// The entries of one key, from `newest` to the oldest.
    #[inline]
    pub fn iter_key_entries(self, newest: EntryOffset) -> impl Iterator<Item = Entry<'a>> {
        let mut next = Some(newest);
        std::iter::from_fn(move || {
            let entry;
            (entry, next) = self.get_entry(next?);
            Some(entry)
        })
    }

    /// The sum that is stored with the entry at `offset`, if it has one.
    #[inline]
    pub fn get_sum(self, offset: EntryOffset) -> Option<&'a [u8]> {
        let (header, rest) = self.decode_header(offset);
        (header.kind == u32::from(KIND_SUM))
            .then(|| &rest[header.key_len + ADDITION_BYTES..][..ADDITION_BYTES])
    }

    /// The entries of a key from `newest` on, as a reader needs them: a sum stands for all older ones.
    #[inline]
    pub fn iter_visible_entries(
        self,
        newest: Option<EntryOffset>,
    ) -> impl Iterator<Item = Entry<'a>> {
        let mut next = newest;
        std::iter::from_fn(move || {
            let (offset, mut entry);
            offset = next?;
            (entry, next) = self.get_entry(offset);
            if let Value::Merge(_) = entry.value
                && let Some(sum) = self.get_sum(offset)
            {
                (entry.value, next) = (Value::Merge(sum), None);
            }
            Some(entry)
        })
    }

    /// The offset of each entry from byte `start` on.
    pub fn iter_offsets(self, mut start: usize) -> impl Iterator<Item = EntryOffset> {
        std::iter::from_fn(move || {
            let offset = (start < self.bytes.len()).then_some(EntryOffset(start as u32))?;
            let (header, _) = self.decode_header(offset);
            start += ENTRY_OVERHEAD_BYTES + header.key_len + header.value_len;
            Some(offset)
        })
    }
}
