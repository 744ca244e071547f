//! The footer ends every SSTable and locates its metaindex, which locates the other meta blocks.
//!
//! ```text
//! metaindex | tagged fields: the byte range of each meta block | crc: u32 |
//! footer    | metaindex offset: u64 | magic: 8 bytes | format version: u32 | crc: u32 |
//! ```
//!
//! The footer keeps this layout in all later formats, so a reader finds it from the file's length.

use std::ops::Range;

use super::fields::{Field, tagged_fields};
use super::file_type::FileType;
use crate::coding::{Decoder, Encode, append_checksum, verify_checksum};

pub const FOOTER_BYTES: usize = 24;

#[derive(Clone, Default)]
pub struct Metaindex {
    pub index: Range<u64>,
    /// Empty if the table was written without a filter.
    pub filter: Range<u64>,
    /// `None` if the table was written without a range filter.
    pub range_filter: Option<Range<u64>>,
    /// `None` if the table points to no blob.
    pub blob_references: Option<Range<u64>>,
    /// The properties and the run order hint. The content hash covers all that precedes them.
    pub properties: Range<u64>,
}

tagged_fields!(Metaindex { 2 => index, 4 => filter, 6 => properties, 8 => blob_references, 9 => range_filter });

impl Metaindex {
    /// Appends the metaindex, which will be at `offset` in the file, and the footer.
    pub fn encode_with_footer(&self, offset: u64, out: &mut Vec<u8>) {
        let metaindex_start = out.len();
        self.encode(out);
        append_checksum(out, metaindex_start);
        let footer_start = out.len();
        out.put_u64(offset);
        FileType::TABLE.encode_signature(out);
        append_checksum(out, footer_start);
    }

    /// Whether the blocks are in order, and end by `end_offset`.
    pub fn is_valid(&self, end_offset: u64) -> bool {
        let blocks = [&self.index, &self.filter]
            .into_iter()
            .chain(&self.range_filter)
            .chain(&self.blob_references);
        blocks
            .chain([&self.properties])
            .flat_map(|block| [block.start, block.end])
            .chain([end_offset])
            .is_sorted()
    }
}

/// Returns the metaindex offset and the format version, if `bytes` end with a footer.
pub fn decode_footer(bytes: &[u8]) -> Option<(u64, u32)> {
    let mut footer = Decoder(verify_checksum(bytes.last_chunk::<FOOTER_BYTES>()?)?);
    Some((footer.u64()?, FileType::TABLE.decode_signature(&mut footer)?))
}

/// Where the parts of one table lie in its file.
pub struct TableLayout {
    pub format_version: u32,
    pub blocks: Metaindex,
    /// The footer ends the file.
    pub footer: Range<u64>,
}
