//! A table's filters in a file of their own. `refilter` writes one and leaves the table unchanged,
//! and the manifest then names the file in place of the table's own filter blocks.
//!
//! ```text
//! file   | filter block | range filter block | its length: u64 | crc: u32 | footer |
//! footer | the table's content hash: u128 | magic: 8 bytes | format version: u32 | crc: u32 |
//! ```
//!
//! Either block may be empty. Version 1 has only the filter block and the footer. Another table's
//! filter would hide keys, so the footer identifies the table.

use std::ops::Range;
use std::path::Path;

use crate::coding::{Encode, append_checksum};
use crate::engine::directory::{Directory, RandomAccessFile, WritableFile, get_range_len};
use crate::engine::format::{FileName, FileType, FilterId, require};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::memory::Zeroed;

const SIGNED_FOOTER_BYTES: usize = 32;
/// All that follows the blocks.
pub const FILTER_FOOTER_BYTES: u64 = 12 + SIGNED_FOOTER_BYTES as u64;

/// Where the parts of a filter file lie.
pub struct FilterFileLayout {
    pub format_version: u32,
    pub content_hash: u128,
    pub filter: Range<u64>,
    pub range_filter: Range<u64>,
    /// With the range filter's length. It ends the file.
    pub footer: Range<u64>,
}

impl FilterFileLayout {
    /// Decodes `tail`, which has at least the footer of a file of `file_bytes` at `path`.
    pub fn decode(tail: &[u8], file_bytes: u64, path: &Path) -> Result<Self> {
        let (length, footer) = tail.split_at(tail.len().saturating_sub(SIGNED_FOOTER_BYTES));
        let mut footer_start = file_bytes.saturating_sub(footer.len() as u64);
        let location = (path, footer_start, "filter file footer");
        let (content_hash, format_version) =
            FileType::FILTER.decode_checksummed(footer, location, |input| {
                Ok((
                    u128::from_le_bytes(require(input.array())?),
                    require(FileType::FILTER.decode_signature(input))?,
                ))
            })?;
        FileType::FILTER.check_format_version(format_version, path)?;
        let mut filter_end = footer_start;
        if format_version > 1 {
            footer_start = footer_start.saturating_sub(length.len() as u64);
            let location = (path, footer_start, "filter file footer");
            filter_end =
                FileType::FILTER.decode_checksummed(length, location, |input| {
                    require(input.u64().and_then(|range_filter_bytes| {
                        footer_start.checked_sub(range_filter_bytes)
                    }))
                })?;
        }
        let (range_filter, footer) = (filter_end..footer_start, footer_start..file_bytes);
        Ok(Self { format_version, content_hash, filter: 0..filter_end, range_filter, footer })
    }
}

/// Returns the file for the caller to sync.
pub fn write_filter_file(
    directory: &Directory,
    id: FilterId,
    filter: Option<&Filter>,
    range_filter_block: &[u8],
    content_hash: u128,
) -> Result<WritableFile> {
    let mut tail = range_filter_block.to_vec();
    tail.put_u64(range_filter_block.len() as u64);
    append_checksum(&mut tail, range_filter_block.len());
    let footer_start = tail.len();
    tail.extend(content_hash.to_le_bytes());
    FileType::FILTER.encode_signature(&mut tail);
    append_checksum(&mut tail, footer_start);

    let file = directory.create(FileName::Filter(id))?;
    let filter_block = filter.map_or(&[][..], Filter::as_bytes);
    file.write_at(filter_block, 0)?;
    file.write_at(&tail, filter_block.len() as u64)?;
    file.start_sync(0..(filter_block.len() + tail.len()) as u64);
    Ok(file)
}

pub fn read_filter_file_layout(file: &RandomAccessFile) -> Result<FilterFileLayout> {
    let file_bytes = file.size()?;
    let tail = file.read(file_bytes.saturating_sub(FILTER_FOOTER_BYTES)..file_bytes)?;
    FilterFileLayout::decode(&tail, file_bytes, &file.path)
}

/// Fails unless the file belongs to the table with `content_hash`.
pub fn open_filter_file(
    directory: &Directory,
    id: FilterId,
    content_hash: u128,
) -> Result<(RandomAccessFile, FilterFileLayout)> {
    let file = directory.open(FileName::Filter(id))?;
    let layout @ FilterFileLayout { content_hash: found, .. } = read_filter_file_layout(&file)?;
    if found != content_hash {
        let reason = format!(
            "the filter belongs to the table with content hash {found:032x}, not {content_hash:032x}"
        );
        return Err(Error::corrupt(&file.path, 0, reason));
    }
    Ok((file, layout))
}

/// `None` if `range` is empty.
pub fn read_filter_block(file: &RandomAccessFile, range: Range<u64>) -> Result<Option<Filter>> {
    if range.is_empty() {
        return Ok(None);
    }
    let mut block = Zeroed::new(get_range_len(&range));
    file.read_at(&mut block, range.start)?;
    let create_error = || Error::corrupt(&file.path, range.start, "invalid filter block");
    Filter::from_block(block).map(Some).ok_or_else(create_error)
}
