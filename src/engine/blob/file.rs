//! Reads blobs from a WAL or a `.blob` file.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::builder::COPY_CHUNK_BYTES;
use super::layout::BlobFooter;
use crate::engine::directory::{RandomAccessFile, get_range_len};
use crate::engine::format::{BlobAddress, BlobFileMetadata, BlobPointer, FileName, FileType};
use crate::engine::table::{ReadMode, TableContext, TableFile};
use crate::error::Result;
use crate::fs::ReadAhead;

pub struct BlobFile {
    pub file: TableFile,
    /// The offset of each blob in a `.blob` file. It is loaded on first use.
    index: OnceLock<Box<[(BlobAddress, u64)]>>,
}

impl BlobFile {
    pub fn new(context: &Arc<TableContext>, name: FileName) -> Self {
        Self { file: TableFile::with_name(context, name), index: OnceLock::new() }
    }

    /// Checks that the file exists, and has the size in `metadata`.
    pub fn check_size(&self, metadata: &BlobFileMetadata) -> Result<()> {
        let (found, expected) = (self.file.with(RandomAccessFile::size)?, metadata.file_bytes);
        if found == expected {
            return Ok(());
        }
        Err(self.file.corrupt(
            found.min(expected),
            format!("the blob file has {found} bytes, expected {expected}"),
        ))
    }

    /// The byte range of a blob in this file.
    pub fn locate_blob(
        &self,
        BlobPointer { address, stored_bytes, .. }: BlobPointer,
    ) -> Result<Range<u64>> {
        let start = match self.file.name {
            FileName::Wal(_) => address.offset,
            _ => {
                let index = self.get_index()?;
                let position = index.binary_search_by_key(&address, |blob| blob.0);
                index[position.map_err(|_| {
                    self.file.corrupt(0, format!("the blob index lacks {address:?}"))
                })?]
                .1
            }
        };
        Ok(start..start + u64::from(stored_bytes))
    }

    /// Starts to read the index, unless it is loaded. Errors are ignored here, and reported by the read itself.
    pub fn read_index_ahead(&self) -> Option<ReadAhead> {
        if self.index.get().is_some() {
            return None;
        }
        self.file.read_ahead(self.file.with(BlobFooter::read).ok()?.index)
    }

    pub(super) fn get_index(&self) -> Result<&[(BlobAddress, u64)]> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let blobs = self.file.with(|file| BlobFooter::read(file)?.read_index(file))?;
        Ok(self.index.get_or_init(|| {
            blobs.iter().map(|(pointer, offset)| (pointer.address, *offset)).collect()
        }))
    }

    /// Reads, verifies and decompresses the blob at `range`.
    pub fn read_value(&self, pointer: BlobPointer, range: Range<u64>) -> Result<Bytes> {
        self.read_value_with_hook(pointer, range, || {})
    }

    /// Like [`read_value`](Self::read_value), and calls `before_wait` if it must wait for the device.
    pub fn read_value_with_hook(
        &self,
        pointer: BlobPointer,
        range: Range<u64>,
        before_wait: impl FnOnce(),
    ) -> Result<Bytes> {
        // A corrupt pointer must not cause a large allocation.
        if pointer.stored_bytes as usize > COPY_CHUNK_BYTES
            && range.end > self.file.with(RandomAccessFile::size)?
        {
            return Err(self.file.corrupt(range.start, "a blob ends past the end of the file"));
        }
        let mut stored = vec![0; get_range_len(&range)];
        if !self.file.read_at(&mut stored, range.start, ReadMode::NonBlocking, None)? {
            before_wait();
            self.file.read_at(&mut stored, range.start, ReadMode::Blocking, None)?;
        }
        self.decode_value(pointer, stored, range.start)
    }

    /// Verifies and decompresses `stored`, which was read at `offset`.
    pub fn decode_value(
        &self,
        pointer: BlobPointer,
        stored: Vec<u8>,
        offset: u64,
    ) -> Result<Bytes> {
        if !pointer.matches(&stored) {
            return Err(self.file.corrupt(offset, "checksum mismatch in a blob"));
        }
        pointer
            .unpack_value(stored)
            .map_err(|error| FileType::BLOB.convert_error(error, &self.file.path(), offset, "blob"))
    }

    pub fn memory_bytes(&self) -> usize {
        self.index.get().map_or(0, |index| size_of_val(&**index))
    }
}
