//! Sequential output for SSTables and blob files.

use xxhash_rust::xxh3::Xxh3Default;

use super::files::WritableFile;
use crate::error::Result;

/// The file is written in chunks of this size, which the CPU's cache still holds.
const WRITE_CHUNK_BYTES: usize = 256 << 10;
/// Writeback is started after this many bytes, so that the final sync has little to do.
const WRITEBACK_BYTES: u64 = 4 << 20;

/// A file that is written sequentially, and hashed on the way.
pub struct BufferedFile {
    file: WritableFile,
    /// The bytes that follow the `written_bytes` in the file.
    pub buffer: Vec<u8>,
    written_bytes: u64,
    /// Writeback has been started for this many bytes.
    writeback_bytes: u64,
    /// The hash of the written bytes.
    hasher: Xxh3Default,
}

impl BufferedFile {
    pub fn new(file: WritableFile) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            written_bytes: 0,
            writeback_bytes: 0,
            hasher: Xxh3Default::new(),
        }
    }

    /// Returns the range that `bytes` will have in the file.
    pub fn append(&mut self, bytes: &[u8]) -> std::ops::Range<u64> {
        let start = self.written_bytes + self.buffer.len() as u64;
        self.buffer.extend_from_slice(bytes);
        start..start + bytes.len() as u64
    }

    pub fn compute_hash(&self) -> u128 {
        let mut hasher = self.hasher.clone();
        hasher.update(&self.buffer);
        hasher.digest128()
    }

    /// Writes only whole chunks, because a page that is under writeback should not be dirtied again.
    pub fn write_full_chunks(&mut self) -> Result<()> {
        let len = self.buffer.len() / WRITE_CHUNK_BYTES * WRITE_CHUNK_BYTES;
        if len == 0 {
            return Ok(());
        }
        self.hasher.update(&self.buffer[..len]);
        self.file.write_at(&self.buffer[..len], self.written_bytes)?;
        self.written_bytes += len as u64;
        self.buffer.drain(..len);
        if self.written_bytes - self.writeback_bytes >= WRITEBACK_BYTES {
            self.file.start_sync(self.writeback_bytes..self.written_bytes);
            self.writeback_bytes = self.written_bytes;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<WritableFile> {
        self.file.write_at(&self.buffer, self.written_bytes)?;
        self.file.start_sync(self.writeback_bytes..self.written_bytes + self.buffer.len() as u64);
        Ok(self.file)
    }
}
