//! Appends records to a log.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::record::{LogId, LogRecord, LogSalt, encode_log_header};
use crate::engine::directory::{Directory, WritableFile};
use crate::engine::settings::Durability;
use crate::error::Result;

/// A payload up to this size is copied behind its header, which saves a system call.
const COPY_LIMIT_BYTES: usize = 32 << 10;
/// A sync is much faster if the file has not grown. So a log that is synced after each record is
/// preallocated with zeros, in steps that double between these sizes.
const MIN_GROWTH_BYTES: u64 = 4 << 10;
const MAX_GROWTH_BYTES: u64 = 256 << 10;
/// No zeros follow a longer record, since writing its space twice costs more than the sync gains.
const MAX_PREALLOCATING_RECORD_BYTES: usize = 16 << 10;

/// Writeback is started in steps of this size.
const WRITEBACK_BYTES: u64 = 4 << 20;

pub struct LogWriter {
    /// Shared, so that one thread can sync while another appends.
    file: Arc<WritableFile>,
    salt: LogSalt,
    size_bytes: u64,
    /// Where the zeros after the records end, if the log is preallocated.
    preallocated_bytes: Option<u64>,
    /// Writeback has been started for this many bytes.
    writeback_bytes: u64,
    buffer: Vec<u8>,
}

impl LogWriter {
    /// Creates an empty log and syncs it. The caller syncs the directory.
    pub fn create(directory: &Directory, id: LogId, durability: Durability) -> Result<Self> {
        let nanoseconds = UNIX_EPOCH.elapsed().map_or(0, |now| now.subsec_nanos());
        let salt = LogSalt(nanoseconds ^ id.get_type_and_number().1 as u32);
        let header = encode_log_header(id, salt);
        let file = directory.create(id.get_file_name())?;
        if let Err(error) = file.write_at(&header, 0).and_then(|()| file.sync()) {
            drop(file);
            directory.discard(id.get_file_name());
            return Err(error);
        }
        let preallocated_bytes = (durability == Durability::Synced).then_some(0);
        Ok(Self {
            file: Arc::new(file),
            salt,
            size_bytes: header.len() as u64,
            preallocated_bytes,
            writeback_bytes: 0,
            buffer: header,
        })
    }

    pub fn get_file(&self) -> &Arc<WritableFile> {
        &self.file
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// For a log that will be kept: lets the disk start on the records so far, while more are appended.
    #[inline]
    pub fn start_writeback(&mut self) {
        let end = self.size_bytes / WRITEBACK_BYTES * WRITEBACK_BYTES;
        if end > self.writeback_bytes {
            self.file.start_sync(std::mem::replace(&mut self.writeback_bytes, end)..end);
        }
    }

    /// Writes `record` to the operating system, and returns the offset of its payload. After an
    /// error, the next record overwrites what was written of this one.
    #[inline]
    pub fn append(&mut self, record: LogRecord) -> Result<u64> {
        self.buffer.clear();
        record.encode_header(self.salt, self.size_bytes, &mut self.buffer);
        let mut uncopied = record.payload;
        if uncopied.len() <= COPY_LIMIT_BYTES {
            self.buffer.extend_from_slice(std::mem::take(&mut uncopied));
        }
        let end = self.size_bytes + (self.buffer.len() + uncopied.len()) as u64;
        // The zeros go first, so that a failed append leaves no complete record for a secondary to read.
        if let Some(preallocated_bytes) = &mut self.preallocated_bytes
            && *preallocated_bytes <= end
            && record.payload.len() <= MAX_PREALLOCATING_RECORD_BYTES
        {
            let growth_bytes = end.clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
            self.file.write_at(&vec![0; growth_bytes as usize], end)?;
            *preallocated_bytes = end + growth_bytes;
        }
        let mut offset = self.size_bytes;
        for part in [&self.buffer, uncopied].into_iter().filter(|part| !part.is_empty()) {
            self.file.write_at(part, offset)?;
            offset += part.len() as u64;
        }
        self.size_bytes = end;
        Ok(end - record.payload.len() as u64)
    }

    pub fn stop_preallocating(&mut self) {
        self.preallocated_bytes = None;
    }
}
