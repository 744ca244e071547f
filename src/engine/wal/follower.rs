//! Reads a log while another process appends to it.

use std::iter;
use std::path::Path;

use super::record::{
    LOG_HEADER_BYTES, LogId, LogRecord, LogSalt, RECORD_HEADER_BYTES, decode_log_header,
};
use crate::engine::directory::{Directory, RandomAccessFile};
use crate::engine::format::Sequence;
use crate::error::Result;

/// An open log, and the offset of its next record.
pub struct LogFollower {
    file: RandomAccessFile,
    format_version: u32,
    salt: LogSalt,
    offset: usize,
    /// The offset and the file size at the last [`advance_to`](Self::advance_to).
    examined_range: Option<(usize, usize)>,
}

/// The bytes of a log from its follower's offset on.
pub struct LogChunk {
    bytes: Vec<u8>,
    offset: usize,
    salt: LogSalt,
}

impl LogFollower {
    /// Starts at the record at `offset`.
    pub fn open(directory: &Directory, id: LogId, offset: usize) -> Result<Self> {
        let file = directory.open(id.get_file_name())?;
        let header = file.read(0..file.size()?.min(LOG_HEADER_BYTES as u64))?;
        let (format_version, salt) = decode_log_header(&header, id, &file.path)?;
        Ok(Self { file, format_version, salt, offset, examined_range: None })
    }

    pub fn get_path(&self) -> &Path {
        &self.file.path
    }

    pub fn get_format_version(&self) -> u32 {
        self.format_version
    }

    /// Reads the rest of the log. Preallocated zeros are read only the first time.
    pub fn read_chunk(&self) -> Result<LogChunk> {
        let start = self.offset as u64;
        let mut end = self.file.size()?.max(start);
        if self.examined_range.is_some() && end > start {
            let header = self.file.read(start..end.min(start + RECORD_HEADER_BYTES as u64))?;
            if header.iter().all(|&byte| byte == 0) {
                end = start;
            }
        }
        let bytes = if end > start { self.file.read(start..end)? } else { Vec::new() };
        Ok(LogChunk { bytes, offset: self.offset, salt: self.salt })
    }

    /// Whether `chunk` has bytes from `offset` on that may be corruption: they are not zeros, and
    /// were not there at the last [`advance_to`](Self::advance_to).
    pub fn has_unexamined_tail(&self, chunk: &LogChunk, offset: usize) -> bool {
        let tail = &chunk.bytes[offset - chunk.offset..];
        // The first read has shown that only preallocated zeros follow a header of zeros.
        let checked_len =
            if self.examined_range.is_some() { RECORD_HEADER_BYTES } else { tail.len() };
        self.examined_range != Some((offset, chunk.get_end_offset()))
            && tail.iter().take(checked_len).any(|&byte| byte != 0)
    }

    /// Whether `chunk` is from this log, and the next record is at `offset`.
    pub fn is_at(&self, chunk: &LogChunk, offset: usize) -> bool {
        (self.salt.0, self.offset) == (chunk.salt.0, offset)
    }

    /// Records that the records of `chunk` before `offset` are consumed, and the rest is examined.
    pub fn advance_to(&mut self, chunk: &LogChunk, offset: usize) {
        (self.offset, self.examined_range) = (offset, Some((offset, chunk.get_end_offset())));
    }
}

impl LogChunk {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn get_start_offset(&self) -> usize {
        self.offset
    }

    fn get_end_offset(&self) -> usize {
        self.offset + self.bytes.len()
    }

    fn decode_record(
        &self,
        offset: usize,
        nearby_sequence: Sequence,
    ) -> Option<(LogRecord<'_>, usize)> {
        LogRecord::decode(&self.bytes[offset - self.offset..], self.salt, offset, nearby_sequence)
    }

    /// The valid records up to the first invalid bytes, each with the offset after it.
    pub fn iter_records(
        &self,
        nearby_sequence: Sequence,
    ) -> impl Iterator<Item = (LogRecord<'_>, usize)> {
        let decode = move |offset| self.decode_record(offset, nearby_sequence);
        iter::successors(decode(self.offset), move |&(_, end)| decode(end))
    }

    /// The greatest sequence that any valid record from `offset` on says was durable.
    pub fn find_durable_sequence(&self, offset: usize, nearby_sequence: Sequence) -> Sequence {
        let find = |start| {
            (start..self.get_end_offset())
                .find_map(|offset| self.decode_record(offset, nearby_sequence))
        };
        let records = iter::successors(find(offset), |&(_, end)| find(end));
        records.map(|(record, _)| record.durable_sequence).max().unwrap_or_default()
    }
}
