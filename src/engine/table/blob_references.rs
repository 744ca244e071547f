//! The blob reference block lists the blobs that a table points to. Garbage collection finds a blob
//! file's live blobs from these lists, and reads no data block.
//!
//! ```text
//! | pointer list, for each origin ... | block weights |
//!
//! pointer list   | count: varint | pointers, by offset | crc: u32 |
//! block weights  | count: varint | for each data block, the blob bytes of its keys' newest entries: varint | crc: u32 |
//! ```
//!
//! The table's properties give the size of each list.

use std::mem;
use std::ops::Range;

use super::context::TableFile;
use crate::coding::{Encode, append_checksum};
use crate::engine::format::{BlobPointer, BlobReference, Field, Value};
use crate::error::Result;

#[derive(Default)]
pub struct BlobReferenceBuilder {
    pointers: Vec<BlobPointer>,
    block_weights: Vec<u64>,
    current_block_weight: u64,
}

impl BlobReferenceBuilder {
    #[inline]
    pub fn add_newest_value(&mut self, value: Value) {
        if let Some(pointer) = value.get_blob_pointer() {
            self.pointers.push(pointer);
            self.current_block_weight += u64::from(pointer.stored_bytes);
        }
    }

    pub fn add_older_value(&mut self, value: Value) {
        self.pointers.extend(value.get_blob_pointer());
    }

    pub fn finish_block(&mut self) {
        self.block_weights.push(mem::take(&mut self.current_block_weight));
    }

    /// Returns the references for the table's properties, and the block. `None` without blobs.
    pub fn finish(mut self) -> Option<(Vec<BlobReference>, Vec<u8>)> {
        self.pointers.first()?;
        self.pointers.sort_unstable();
        let (mut references, mut block) = (Vec::new(), Vec::new());
        for pointers in self.pointers.chunk_by(|a, b| a.address.origin == b.address.origin) {
            let start = block.len();
            block.put_list(pointers, |out, pointer| pointer.encode(out));
            append_checksum(&mut block, start);
            references.push(BlobReference {
                origin: pointers[0].address.origin,
                blob_bytes: pointers.iter().map(|pointer| u64::from(pointer.stored_bytes)).sum(),
                list_bytes: (block.len() - start) as u64,
            });
        }
        let start = block.len();
        self.block_weights.encode(&mut block);
        append_checksum(&mut block, start);
        Some((references, block))
    }
}

/// Reads the blob reference block of one table.
pub struct BlobReferenceReader<'a> {
    pub file: &'a TableFile,
    pub block: Range<u64>,
    pub references: &'a [BlobReference],
}

impl BlobReferenceReader<'_> {
    /// Appends to `out` the table's pointers into the origins that are `is_selected`.
    pub fn read_pointers(
        &self,
        is_selected: impl Fn(u64) -> bool,
        out: &mut Vec<BlobPointer>,
    ) -> Result<()> {
        let mut start = self.block.start;
        for reference in self.references {
            let end = start.saturating_add(reference.list_bytes).min(self.block.end);
            if is_selected(reference.origin) {
                let pointers: Vec<BlobPointer> =
                    self.file.read_checksummed(start..end, "blob references", Field::decode)?;
                out.extend(pointers);
            }
            start = end;
        }
        Ok(())
    }

    pub fn read_block_weights(&self) -> Result<Vec<u64>> {
        let lists = self.references.iter().map(|reference| reference.list_bytes);
        let start = lists.fold(self.block.start, u64::saturating_add).min(self.block.end);
        self.file.read_checksummed(start..self.block.end, "blob references", Field::decode)
    }
}
