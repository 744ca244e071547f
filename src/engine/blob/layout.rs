//! The layout of a `.blob` file.
//!
//! ```text
//! | blob ... | index | footer |
//!
//! index   | count: varint | the pointer of each blob, in the order of their addresses | crc: u32 |
//! footer  | index offset: u64 | content hash: u128 | magic: 8 bytes | format version: u32 | crc: u32 |
//! ```
//!
//! The blobs are in the order of the index, with nothing between them. The content hash is the XXH3
//! of all that precedes the footer.

use std::ops::Range;

use crate::coding::{Encode, append_checksum};
use crate::engine::directory::RandomAccessFile;
use crate::engine::format::{BlobPointer, Field, FileType, require};
use crate::error::Result;

pub const BLOB_FOOTER_BYTES: u64 = 40;

pub fn encode_blob_index(pointers: &[BlobPointer]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_list(pointers, |out, pointer| pointer.encode(out));
    append_checksum(&mut out, 0);
    out
}

pub struct BlobFooter {
    pub index: Range<u64>,
    pub content_hash: u128,
}

impl BlobFooter {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64(self.index.start);
        self.content_hash.encode(&mut out);
        FileType::BLOB.encode_signature(&mut out);
        append_checksum(&mut out, 0);
        out
    }

    pub fn read(file: &RandomAccessFile) -> Result<Self> {
        let file_bytes = file.size()?;
        let start = file_bytes.saturating_sub(BLOB_FOOTER_BYTES);
        let location = (&*file.path, start, "blob file footer");
        let (footer, format_version) = FileType::BLOB.decode_checksummed(
            &file.read(start..file_bytes)?,
            location,
            |input| {
                let index = require(input.u64().filter(|&offset| offset <= start))?..start;
                let content_hash = u128::decode(input)?;
                Ok((Self { index, content_hash }, require(FileType::BLOB.decode_signature(input))?))
            },
        )?;
        FileType::BLOB.check_format_version(format_version, &file.path).map(|()| footer)
    }

    /// Returns each blob's pointer and its offset in `file`.
    pub fn read_index(&self, file: &RandomAccessFile) -> Result<Vec<(BlobPointer, u64)>> {
        let location = (&*file.path, self.index.start, "blob index");
        FileType::BLOB.decode_checksummed(&file.read(self.index.clone())?, location, |input| {
            let (pointers, mut end) = (Vec::<BlobPointer>::decode(input)?, 0);
            let is_sorted = pointers.is_sorted_by(|a, b| a.address < b.address);
            let blobs = Vec::from_iter(pointers.into_iter().map(|pointer| {
                end += u64::from(pointer.stored_bytes);
                (pointer, end - u64::from(pointer.stored_bytes))
            }));
            require((is_sorted && end == self.index.start).then_some(blobs))
        })
    }
}
