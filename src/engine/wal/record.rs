//! The layout of a log file.
//!
//! ```text
//! file    | magic: 8 bytes | format version: u32 | file ID: u64 | salt: u32 | crc: u32 | record ... |
//! record  | length: u32 | payload crc: u32 | sequence: u32 | unsynced: u32 | crc: u32 | payload |
//! ```
//!
//! `sequence` is the low half of the record's first sequence. `unsynced` counts the earlier
//! sequences that were not yet durable, so each record proves how much of the log must have
//! survived. Its top bit marks a buffered write, which a secondary shows without waiting for a sync.
//! The header's crc is mixed with the file's salt and the record's offset, so that
//! neither stale bytes nor a value that looks like a record pass for one.

use std::path::Path;

use crate::coding::{CHECKSUM_BYTES, Decoder, Encode, append_checksum, verify_checksum};
use crate::engine::format::{EditLogId, FileName, FileType, Sequence, WalId};
use crate::engine::settings::Durability;
use crate::error::{Error, Result};

pub const LOG_HEADER_BYTES: usize = 28;
const RECORD_FIELDS_BYTES: usize = 16;
pub(super) const RECORD_HEADER_BYTES: usize = RECORD_FIELDS_BYTES + CHECKSUM_BYTES;
const BUFFERED_BIT: u32 = 1 << 31;
/// A disk writes a sector entirely or not at all.
const SECTOR_BYTES: usize = 512;
const SALT_SEARCH_BYTES: usize = 64 << 10;

/// Identifies a log file.
#[derive(Clone, Copy)]
pub enum LogId {
    Wal(WalId),
    EditLog(EditLogId),
}

impl LogId {
    pub fn get_file_name(self) -> FileName {
        match self {
            Self::Wal(id) => FileName::Wal(id),
            Self::EditLog(id) => FileName::EditLog(id),
        }
    }

    pub fn get_type_and_number(self) -> (FileType, u64) {
        match self {
            Self::Wal(id) => (FileType::WAL, id.0),
            Self::EditLog(id) => (FileType::EDIT_LOG, id.0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct LogSalt(pub u32);

pub fn encode_log_header(id: LogId, salt: LogSalt) -> Vec<u8> {
    let ((file_type, number), mut out) = (id.get_type_and_number(), Vec::new());
    file_type.encode_signature(&mut out);
    out.put_u64(number);
    out.put_u32(salt.0);
    append_checksum(&mut out, 0);
    out
}

/// Returns the format version and the salt.
pub fn decode_log_header(log: &[u8], id: LogId, path: &Path) -> Result<(u32, LogSalt)> {
    let (file_type, number) = id.get_type_and_number();
    let decode = || {
        let mut header = Decoder(verify_checksum(log.get(..LOG_HEADER_BYTES)?)?);
        let format_version = file_type.decode_signature(&mut header)?;
        (header.u64()? == number).then_some((format_version, LogSalt(header.u32()?)))
    };
    let (format_version, salt) = decode().ok_or_else(|| {
        Error::corrupt(
            path,
            0,
            format!(
                "invalid log header: expected a valid checksum, magic number and file ID {number}"
            ),
        )
    })?;
    file_type.check_format_version(format_version, path).map(|()| (format_version, salt))
}

#[derive(Clone, Copy)]
pub struct LogRecord<'a> {
    /// For a batch, the sequence of its first mutation.
    pub sequence: Sequence,
    /// Every sequence through this one was durable before the record was written.
    pub durable_sequence: Sequence,
    pub durability: Durability,
    pub payload: &'a [u8],
}

fn compute_header_checksum(fields: &[u8], salt: LogSalt, offset: u64) -> u32 {
    crc32fast::hash(fields) ^ salt.0 ^ offset as u32
}

impl<'a> LogRecord<'a> {
    /// Appends all of the record but its payload.
    #[inline]
    pub fn encode_header(&self, salt: LogSalt, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u32(self.payload.len() as u32);
        out.put_u32(crc32fast::hash(self.payload));
        // The WALs hold two memtables, which is far fewer than 2^31 mutations.
        out.put_u32(self.sequence.0 as u32);
        let flag = if self.durability == Durability::Buffered { BUFFERED_BIT } else { 0 };
        out.put_u32((self.sequence.0 - 1 - self.durable_sequence.0) as u32 | flag);
        out.put_u32(compute_header_checksum(&out[start..], salt, offset));
    }

    /// Returns the valid record at the start of `bytes`, which lie at `offset` in their log, and the
    /// offset after it. The high half of its sequence is inferred from `nearby_sequence`.
    pub fn decode(
        bytes: &'a [u8],
        salt: LogSalt,
        offset: usize,
        nearby_sequence: Sequence,
    ) -> Option<(Self, usize)> {
        let (mut header, payload) = verify_record(bytes, salt, offset)?;
        let distance = header.u32()?.wrapping_sub(nearby_sequence.0 as u32).cast_signed();
        let sequence = Sequence(nearby_sequence.0.checked_add_signed(distance.into())?);
        let unsynced = header.u32()?;
        let durable_sequence =
            Sequence(sequence.0.checked_sub(1 + u64::from(unsynced & !BUFFERED_BIT))?);
        let durability =
            if unsynced & BUFFERED_BIT == 0 { Durability::Synced } else { Durability::Buffered };
        Some((
            Self { sequence, durable_sequence, durability, payload },
            offset + RECORD_HEADER_BYTES + payload.len(),
        ))
    }
}

/// If both checksums match, returns the header's fields from `sequence` on, and the payload.
fn verify_record(bytes: &[u8], salt: LogSalt, offset: usize) -> Option<(Decoder<'_>, &[u8])> {
    let mut rest = Decoder(bytes);
    let fields = rest.take(RECORD_FIELDS_BYTES as u64)?;
    let mut header = Decoder(fields);
    let (checksum, len) = (rest.u32()?, header.u32()?);
    let payload = rest.take(len.into())?;
    let is_valid = len > 0
        && checksum == compute_header_checksum(fields, salt, offset as u64)
        && header.u32()? == crc32fast::hash(payload);
    is_valid.then_some((header, payload))
}

/// For a log whose header is corrupt: the salt of the first record whose payload matches its crc.
pub fn infer_salt(log: &[u8]) -> Option<LogSalt> {
    (LOG_HEADER_BYTES..SALT_SEARCH_BYTES.min(log.len())).find_map(|offset| {
        let mut record = Decoder(&log[offset..]);
        let fields = record.take(RECORD_FIELDS_BYTES as u64)?;
        let salt = LogSalt(compute_header_checksum(fields, LogSalt(record.u32()?), offset as u64));
        let is_cheap =
            offset == LOG_HEADER_BYTES || Decoder(fields).u32()? <= SALT_SEARCH_BYTES as u32;
        (is_cheap && verify_record(&log[offset..], salt, offset).is_some()).then_some(salt)
    })
}

/// Whether the bytes at `offset` are a record that was written in full and corrupted afterwards.
///
/// An interrupted write leaves the record short, or with zeros in place of a sector or of its end.
/// Stale bytes don't have a header that matches its checksum, give or take one bit.
pub fn is_corrupt_record(log: &[u8], salt: LogSalt, offset: usize) -> bool {
    let Some(header) = log.get(offset..).and_then(<[u8]>::first_chunk::<RECORD_HEADER_BYTES>)
    else {
        return false;
    };
    let flip_bit = |bit: usize| {
        let mut header = *header;
        header[bit / 8] ^= 1 << (bit % 8);
        header
    };
    let mut candidates = [*header].into_iter().chain((0..8 * RECORD_HEADER_BYTES).map(flip_bit));
    let record = candidates.find_map(|header| {
        let (fields, checksum) = header.split_last_chunk()?;
        let is_valid =
            u32::from_le_bytes(*checksum) == compute_header_checksum(fields, salt, offset as u64);
        let payload_bytes = Decoder(fields).u32().filter(|_| is_valid)?;
        log[offset..].get(..RECORD_HEADER_BYTES + payload_bytes as usize)
    });
    let Some(record) = record.filter(|record| record.last() != Some(&0)) else { return false };
    let (first_sector, rest) =
        record.split_at(record.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
    let mut sectors = [first_sector].into_iter().chain(rest.chunks(SECTOR_BYTES));
    verify_record(&log[offset..], salt, offset).is_none()
        && sectors.all(|sector| sector.iter().any(|&byte| byte != 0))
}
