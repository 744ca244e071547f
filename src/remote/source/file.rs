//! The bytes that are uploaded for a file, and the content that they must have.

use std::ops::Range;
use std::path::PathBuf;

use xxhash_rust::xxh3::Xxh3Default;

use crate::coding::{CHECKSUM_BYTES, Decoder};
use crate::engine::directory::{Directory, RandomAccessFile};
use crate::engine::format::{
    Field, FileName, FilterId, Metaindex, RunOrderHint, TableMetadata, TableProperties,
    decode_footer,
};
use crate::engine::legacy_format::decode_legacy_properties;
use crate::engine::table::{self, read_filter_block, read_range_filter_block, read_table_layout};
use crate::error::{Error, Result};
use crate::remote::content::Content;

/// An open file, and the content of its object. The object is `input` followed by `suffix`.
pub struct SourceFile {
    pub(super) input: Input,
    pub(super) suffix: Vec<u8>,
    pub file_bytes: u64,
    /// The last bytes of the file, for the version object.
    pub tail: Vec<u8>,
    pub content: Content,
}

/// The part of an object that is not in memory.
pub(super) struct Input {
    /// Names the input in errors.
    pub path: PathBuf,
    pub read_range: Box<dyn Fn(Range<u64>) -> Result<Vec<u8>> + Send>,
}

impl From<RandomAccessFile> for Input {
    fn from(file: RandomAccessFile) -> Self {
        Self { path: file.path.clone(), read_range: Box::new(move |range| file.read(range)) }
    }
}

impl SourceFile {
    pub fn read_object_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let input_bytes = self.content.get_size_bytes() - self.suffix.len() as u64;
        let boundary = input_bytes.clamp(range.start, range.end);
        let mut bytes = Vec::new();
        if range.start < boundary {
            bytes = (self.input.read_range)(range.start..boundary)?;
        }
        if boundary < range.end {
            let [start, end] = [boundary, range.end].map(|offset| offset - input_bytes);
            bytes.extend(&self.suffix[start as usize..end as usize]);
        }
        Ok(bytes)
    }

    /// Adds `bytes` to the object, after the end of the file.
    pub(super) fn extend_object(&mut self, bytes: &[u8]) {
        self.suffix.extend(bytes);
        self.content.trailer.extend(bytes);
    }

    pub fn create_mismatch_error(&self) -> Error {
        let reason = "the file does not match its content hash. If `verify` finds no lost data, \
            `compact` repairs it";
        Error::corrupt(&self.input.path, 0, reason)
    }
}

pub(super) fn open_table_file(
    directory: &Directory,
    metadata: &TableMetadata,
) -> Result<SourceFile> {
    let input = directory.open(FileName::Table(metadata.id))?;
    let (file_bytes, body_bytes) =
        (input.size()?, read_table_layout(&input)?.blocks.properties.start);
    let tail = input.read(body_bytes..file_bytes)?;
    let body_hash = metadata.properties.content_hash;
    let content = Content { body_bytes, body_hash, trailer: tail.clone() };
    Ok(SourceFile { input: input.into(), suffix: Vec::new(), file_bytes, tail, content })
}

pub(super) fn open_filter_file(
    directory: &Directory,
    id: FilterId,
    table_hash: u128,
) -> Result<SourceFile> {
    let (input, layout) = table::open_filter_file(directory, id, table_hash)?;
    let (file_bytes, tail) = (layout.footer.end, input.read(layout.footer)?);
    let mut hasher = Xxh3Default::new();
    if let Some(filter) = read_filter_block(&input, layout.filter)? {
        hasher.update(filter.as_bytes());
    }
    if let Some(filter) = read_range_filter_block(&input, layout.range_filter)? {
        hasher.update(&filter.to_bytes());
    }
    hasher.update(&tail);
    let body_hash = hasher.digest128();
    let content = Content { body_bytes: file_bytes, body_hash, trailer: Vec::new() };
    Ok(SourceFile { input: input.into(), suffix: Vec::new(), file_bytes, tail, content })
}

/// In both table formats the tail starts with the properties, and the footer tells their encoding.
pub(super) fn decode_properties(table_tail: &[u8]) -> Option<TableProperties> {
    let input = &mut Decoder(table_tail);
    match decode_footer(table_tail) {
        Some(_) => TableProperties::decode(input).ok(),
        None => decode_legacy_properties(input).ok(),
    }
}

/// The size of the range filter block of the table that ends with `table_tail`.
pub fn decode_range_filter_bytes(table_tail: &[u8]) -> Option<u64> {
    let input = &mut Decoder(table_tail);
    <(TableProperties, RunOrderHint)>::decode(input).ok()?;
    input.take(CHECKSUM_BYTES as u64)?;
    let block = Metaindex::decode(input).ok()?.range_filter?;
    block.end.checked_sub(block.start)
}

/// The hash that a table's tail records for the bytes before it.
pub fn decode_body_hash(table_tail: &[u8]) -> Option<u128> {
    Some(decode_properties(table_tail)?.content_hash)
}
