//! History blocks hold the old entries of a key that many snapshots have kept. So a get of the
//! newest entry reads one data block of ordinary size, and an old snapshot reads two more blocks.
//!
//! ```text
//! history block  | entries, newest first | crc: u32 |
//! history index  | list of (sequence of the block's oldest entry, the block's byte range) | crc: u32 |
//! ```
//!
//! Byte ranges are relative to the end of the data blocks, where the history blocks start.

use std::ops::Range;

use super::block_entries::{
    BlockEntries, HistoryHandle, encode_entry, encode_history_handle, get_encoded_entry_len,
};
use super::context::TableFile;
use crate::coding::{Decoder, append_checksum};
use crate::engine::format::{DecodeResult, Entry, Field, Sequence};
use crate::error::Result;

type HistoryIndex = Vec<(Sequence, Range<u64>)>;

/// Collects a table's history blocks in memory, until its data blocks are written.
pub struct HistoryBuilder {
    block_bytes: usize,
    bytes: Vec<u8>,
}

impl HistoryBuilder {
    pub fn new(block_bytes: usize) -> Self {
        Self { block_bytes, bytes: Vec::new() }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Encodes a key's older entries into `inline` for as long as they fit half a data block. The
    /// rest go to history blocks, whose handle then ends `inline`. A reader of a merge operand needs the
    /// entries below it too, so no block ends with an operand that has any. `newest` precedes `entries`.
    #[inline]
    pub fn add_older_entries<'a>(
        &mut self,
        newest: Entry,
        entries: impl Iterator<Item = Entry<'a>>,
        inline: &mut Vec<u8>,
    ) {
        let is_operand = |entry: Entry| entry.value.get_operands().is_some();
        let (mut entries, mut follows_operand) = (entries.peekable(), is_operand(newest));
        while let Some(entry) = entries.next_if(|&entry| {
            follows_operand
                || inline.len() + get_encoded_entry_len(entry, false) <= self.block_bytes / 2
        }) {
            encode_entry(entry, false, inline);
            follows_operand = is_operand(entry);
        }
        let (mut index, mut block_start) = (HistoryIndex::new(), self.bytes.len());
        while let Some(entry) = entries.next() {
            encode_entry(entry, false, &mut self.bytes);
            let is_full = self.bytes.len() - block_start >= self.block_bytes;
            if is_full && !is_operand(entry) || entries.peek().is_none() {
                append_checksum(&mut self.bytes, block_start);
                index.push((entry.sequence, block_start as u64..self.bytes.len() as u64));
                block_start = self.bytes.len();
            }
        }
        if !index.is_empty() {
            index.encode(&mut self.bytes);
            append_checksum(&mut self.bytes, block_start);
            encode_history_handle(&(block_start as u64..self.bytes.len() as u64), inline);
        }
    }
}

/// Reads the history blocks of one table. They bypass the block cache.
pub struct HistoryReader<'a> {
    pub file: &'a TableFile,
    /// The byte range of all history blocks in the file.
    pub section: Range<u64>,
}

impl HistoryReader<'_> {
    /// Appends to `out` the entries that readers from `oldest` through `newest` can see, and
    /// perhaps some others. Returns the number of blocks that it read, the index included.
    pub fn read_entries(
        &self,
        handle: HistoryHandle,
        oldest: Sequence,
        newest: Sequence,
        out: &mut Vec<u8>,
    ) -> Result<u64> {
        let index: HistoryIndex = self.read_block(handle, "history index", Field::decode)?;
        let mut block_count = 1;
        for (last_sequence, range) in
            index.into_iter().skip_while(|(last_sequence, _)| *last_sequence > newest)
        {
            self.read_block(range, "history block", |input| {
                let entries = std::mem::take(&mut input.0);
                BlockEntries(entries).validate().map(|()| out.extend_from_slice(entries))
            })?;
            block_count += 1;
            if last_sequence <= oldest {
                break;
            }
        }
        Ok(block_count)
    }

    fn read_block<T>(
        &self,
        range: Range<u64>,
        part: &str,
        decode: impl FnOnce(&mut Decoder) -> DecodeResult<T>,
    ) -> Result<T> {
        let Range { start: base, end: limit } = self.section;
        if range.start > range.end || range.end > limit.saturating_sub(base) {
            return Err(self
                .file
                .corrupt(base, format!("{part} at {range:?} is outside the history section")));
        }
        self.file.read_checksummed(base + range.start..base + range.end, part, decode)
    }
}
