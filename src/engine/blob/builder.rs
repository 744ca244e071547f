//! Writes a `.blob` file.

use super::layout::{BlobFooter, encode_blob_index};
use crate::engine::directory::{BufferedFile, Directory, WritableFile};
use crate::engine::format::{
    BlobAddress, BlobFileId, BlobFileMetadata, BlobPointer, Compression, FileName, compress_blob,
};
use crate::error::Result;

pub struct BlobFileBuilder {
    id: BlobFileId,
    file: BufferedFile,
    pointers: Vec<BlobPointer>,
    data_bytes: u64,
}

impl BlobFileBuilder {
    pub fn create(directory: &Directory, id: BlobFileId) -> Result<Self> {
        let file = BufferedFile::new(directory.create(FileName::Blob(id))?);
        Ok(Self { id, file, pointers: Vec::new(), data_bytes: 0 })
    }

    pub fn get_data_bytes(&self) -> u64 {
        self.data_bytes
    }

    /// Adds a new blob, whose origin is this file.
    pub fn add_value(&mut self, value: &[u8], compression: Compression) -> Result<BlobPointer> {
        let compressed = compress_blob(value, compression);
        let stored = compressed.as_deref().unwrap_or(value);
        let address = BlobAddress { origin: self.id.0, offset: self.data_bytes };
        let pointer = BlobPointer::new(address, stored, compressed.is_some());
        self.add_pointer(pointer);
        stored.chunks(COPY_CHUNK_BYTES).try_for_each(|chunk| self.append_stored_bytes(chunk))?;
        Ok(pointer)
    }

    /// Adds a blob to the index. Its address must be greater than the last.
    pub fn add_pointer(&mut self, pointer: BlobPointer) {
        self.pointers.push(pointer);
        self.data_bytes += u64::from(pointer.stored_bytes);
    }

    /// Appends the next bytes of the blobs in the index.
    pub fn append_stored_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.append(bytes);
        self.file.write_full_chunks()
    }

    /// Finishes a file that has at least one blob, and returns it for the caller to sync.
    pub fn finish(mut self) -> Result<(BlobFileMetadata, WritableFile)> {
        let index = self.file.append(&encode_blob_index(&self.pointers));
        let footer = BlobFooter { index, content_hash: self.file.compute_hash() };
        let file_bytes = self.file.append(&footer.encode()).end;
        let metadata = BlobFileMetadata::for_blob_file(self.id, file_bytes, &self.pointers);
        Ok((metadata, self.file.finish()?))
    }
}

/// A blob is copied in chunks of this size, so that a copy takes little memory.
pub const COPY_CHUNK_BYTES: usize = 1 << 20;
