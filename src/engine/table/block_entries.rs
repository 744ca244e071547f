//! The entries of one key in a block, newest first. Each starts with a varint, `sequence << 2 | kind`.
//!
//! | kind | is followed by |
//! | --- | --- |
//! | 0: the last entry, a put | the value, which fills the rest |
//! | 1: a tombstone | nothing |
//! | 2: a put | the value's length as a varint, and the value |
//! | 3: extended | a byte that names a further kind, the payload's length as a varint, and the payload |
//!
//! The extended kinds are those of [`Value`]. Kind 0 has no length. It comes last, and holds
//! the byte range of the key's history index, as two varints.

use std::ops::Range;

use crate::coding::{Decoder, Encode};
use crate::engine::format::{DecodeError, DecodeResult, Entry, Field, Sequence, Value, require};

const KIND_LAST_PUT: u64 = 0;
const KIND_TOMBSTONE: u64 = 1;
const KIND_SIZED_PUT: u64 = 2;
const KIND_EXTENDED: u8 = 3;
const HISTORY_MARKER: [u8; 2] = [KIND_EXTENDED, 0];

/// The byte range of a history index, relative to the end of the data blocks.
pub type HistoryHandle = Range<u64>;

#[inline]
pub fn encode_entry(entry: Entry, is_last: bool, out: &mut Vec<u8>) {
    let header = entry.sequence.0 << 2;
    match entry.value {
        Value::Tombstone => out.put_varint(header | KIND_TOMBSTONE),
        Value::Put(value) if is_last => {
            out.put_varint(header | KIND_LAST_PUT);
            out.extend_from_slice(value);
        }
        Value::Put(value) => {
            out.put_varint(header | KIND_SIZED_PUT);
            out.put_string(value);
        }
        value => {
            out.put_varint(header | u64::from(KIND_EXTENDED));
            out.push(value.get_kind());
            out.put_string(value.get_payload());
        }
    }
}

/// The number of bytes that [`encode_entry`] appends.
#[inline]
pub fn get_encoded_entry_len(entry: Entry, is_last: bool) -> usize {
    let get_varint_len = |number: u64| (number | 1).ilog2() as usize / 7 + 1;
    get_varint_len(entry.sequence.0 << 2)
        + match entry.value {
            Value::Tombstone => 0,
            Value::Put(value) if is_last => value.len(),
            Value::Put(value) => get_varint_len(value.len() as u64) + value.len(),
            value => {
                1 + get_varint_len(value.get_payload().len() as u64) + value.get_payload().len()
            }
        }
}

pub fn encode_history_handle(handle: &HistoryHandle, out: &mut Vec<u8>) {
    out.extend(HISTORY_MARKER);
    handle.encode(out);
}

/// Iterates over encoded entries, up to the history handle if there is one.
#[derive(Clone, Copy)]
pub struct BlockEntries<'a>(pub &'a [u8]);

impl BlockEntries<'_> {
    /// Returns the handle of the older entries, once the iterator has returned `None`.
    #[inline]
    pub fn get_history_handle(&self) -> Option<HistoryHandle> {
        Field::decode(&mut Decoder(self.0.strip_prefix(&HISTORY_MARKER)?)).ok()
    }

    /// Checks that the bytes are one entry or more, and then at most a history handle.
    #[inline]
    pub fn validate(mut self) -> DecodeResult<()> {
        let mut has_entry = false;
        while self.next().is_some() {
            if self.0.is_empty() {
                return Ok(());
            }
            has_entry = true;
        }
        let mut rest = Decoder(self.0);
        match (rest.varint().map(|header| header & 3), rest.u8()) {
            (Some(3), Some(kind @ 1..)) if Value::from_parts(kind, &[]).is_some() => {
                Err(DecodeError::Malformed)
            }
            (Some(3), Some(1..)) => Err(DecodeError::Unsupported),
            _ => require(self.get_history_handle().filter(|_| has_entry).map(drop)),
        }
    }
}

impl<'a> Iterator for BlockEntries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let mut input = Decoder(self.0);
        let header = input.varint()?;
        let value = match header & 3 {
            KIND_LAST_PUT => Value::Put(std::mem::take(&mut input.0)),
            KIND_TOMBSTONE => Value::Tombstone,
            KIND_SIZED_PUT => Value::Put(input.string()?),
            _ => {
                // A copy, so that `input` has no address and stays in registers.
                let mut rest = Decoder(input.0);
                let value = decode_extended_value(&mut rest)?;
                input = rest;
                value
            }
        };
        self.0 = input.0;
        Some(Entry { sequence: Sequence(header >> 2), value })
    }
}

#[inline(never)]
fn decode_extended_value<'a>(input: &mut Decoder<'a>) -> Option<Value<'a>> {
    let value =
        Value::from_parts(input.u8().filter(|&kind| kind > Value::TOMBSTONE)?, input.string()?)?;
    value.validate(Value::BLOB).ok().map(|()| value)
}
