//! Reads a log file, and finds its valid records.

use std::ops::Range;
use std::path::{Path, PathBuf};

use either::Either;

use super::record::{
    LOG_HEADER_BYTES, LogId, LogRecord, LogSalt, decode_log_header, infer_salt, is_corrupt_record,
};
use crate::engine::directory::Directory;
use crate::engine::format::{
    BatchEncoder, DecodeResult, EncodedBatch, FileName, FileType, MAX_KEY_BYTES, Mutation,
    Sequence, WalId, require,
};
use crate::engine::legacy_format::{LEGACY_FORMAT_VERSION, decode_legacy_batch};
use crate::error::Result;

/// A whole log, in memory.
pub struct LogReader {
    path: PathBuf,
    bytes: Vec<u8>,
    format_version: u32,
    salt: LogSalt,
}

/// The batch in a WAL record. One of format 1 has been converted.
pub struct DecodedBatch<'a>(Either<EncodedBatch<'a>, BatchEncoder>);

impl<'a> DecodedBatch<'a> {
    /// `format_version` is that of the record's WAL.
    pub fn decode(record: &LogRecord<'a>, format_version: u32) -> DecodeResult<Self> {
        let batch = Self(match format_version {
            LEGACY_FORMAT_VERSION => Either::Right(decode_legacy_batch(record.payload)?),
            _ => Either::Left(EncodedBatch::parse(record.payload)?),
        });
        // An internal key is a user key behind a keyspace prefix of a few bytes.
        let is_valid = |mutation: Mutation| mutation.key.len() < 2 * MAX_KEY_BYTES;
        let is_valid = batch.as_batch().iter().all(is_valid);
        require(is_valid.then_some(batch))
    }

    pub fn as_batch(&self) -> EncodedBatch<'_> {
        self.0.as_ref().either(|batch| *batch, BatchEncoder::as_batch)
    }
}

impl LogReader {
    pub fn open(directory: &Directory, id: LogId) -> Result<Self> {
        let file = directory.open(id.get_file_name())?;
        let bytes = file.read_all()?;
        let (format_version, salt) = decode_log_header(&bytes, id, &file.path)?;
        Ok(Self { path: file.path, bytes, format_version, salt })
    }

    /// Reads what is left of a WAL that [`open`](Self::open) refuses, which may be nothing.
    pub fn open_corrupt_wal(directory: &Directory, id: WalId) -> Self {
        let (name, path) = (FileName::Wal(id), directory.get_path(FileName::Wal(id)));
        let read = || {
            directory
                .open(name)
                .and_then(|file| file.read_zeroing_unreadable_pages(0..file.size()?))
        };
        let bytes = read().unwrap_or_default();
        if let Ok((format_version, salt)) = decode_log_header(&bytes, LogId::Wal(id), &path) {
            return Self { path, bytes, format_version, salt };
        }
        // The format version is lost with the header, so use the one under which the batches decode.
        let salt = infer_salt(&bytes).unwrap_or(LogSalt(0));
        let mut log = Self { path, bytes, format_version: FileType::WAL.format_version, salt };
        if log.iter_records().any(|(_, record)| EncodedBatch::parse(record.payload).is_err())
            && log.iter_records().all(|(_, record)| decode_legacy_batch(record.payload).is_ok())
        {
            log.format_version = LEGACY_FORMAT_VERSION;
        }
        log
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    pub fn get_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn get_format_version(&self) -> u32 {
        self.format_version
    }

    /// Returns the first valid record at or after `offset`, and its byte range.
    pub fn find_record(
        &self,
        offset: usize,
        nearby_sequence: Sequence,
    ) -> Option<(Range<usize>, LogRecord<'_>)> {
        (offset..self.bytes.len()).find_map(|start| {
            let (record, end) =
                LogRecord::decode(&self.bytes[start..], self.salt, start, nearby_sequence)?;
            Some((start..end, record))
        })
    }

    /// Each valid record with its byte range. A log alone gives only the low half of a sequence.
    pub fn iter_records(&self) -> impl Iterator<Item = (Range<usize>, LogRecord<'_>)> {
        let find = |offset| self.find_record(offset, Sequence(1 << 31));
        std::iter::successors(find(LOG_HEADER_BYTES), move |(range, _)| find(range.end))
    }

    pub fn has_corrupt_record_at(&self, offset: usize) -> bool {
        is_corrupt_record(&self.bytes, self.salt, offset)
    }

    /// Whether anything but preallocated zeros lies at or after `offset`.
    pub fn has_data_from(&self, offset: usize) -> bool {
        self.bytes.iter().skip(offset).any(|&byte| byte != 0)
    }

    pub fn decode_batch<'a>(&self, record: &LogRecord<'a>) -> DecodeResult<DecodedBatch<'a>> {
        DecodedBatch::decode(record, self.format_version)
    }
}
