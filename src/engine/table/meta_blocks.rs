//! Reads the blocks that follow a table's data blocks, from the end of the file inward.

use super::context::TableFile;
use super::filter_file::read_filter_block;
use super::index::BlockIndex;
use super::range_filter::read_range_filter_block;
use crate::engine::directory::RandomAccessFile;
use crate::engine::format::{
    FOOTER_BYTES, Field, FileType, Metaindex, RunOrderHint, TableLayout, TableProperties,
    decode_footer, require,
};
use crate::engine::legacy_format::{
    LEGACY_FOOTER_BYTES, LEGACY_FORMAT_VERSION, decode_legacy_footer, decode_legacy_order_hint,
    decode_legacy_properties,
};
use crate::error::{Error, Result};
use crate::filter::{Filter, RangeFilter};

pub fn read_table_layout(file: &RandomAccessFile) -> Result<TableLayout> {
    let file_bytes = file.size()?;
    let tail = file.read(file_bytes.saturating_sub(LEGACY_FOOTER_BYTES as u64)..file_bytes)?;
    let footer = file_bytes.saturating_sub(FOOTER_BYTES as u64)..file_bytes;
    let create_error = || Error::corrupt(&file.path, footer.start, "invalid table footer");
    if let Some(layout) = decode_legacy_footer(&tail, file_bytes) {
        return Ok(layout);
    }
    let (offset, format_version) = decode_footer(&tail).ok_or_else(create_error)?;
    FileType::TABLE.check_format_version(format_version, &file.path)?;
    if format_version == LEGACY_FORMAT_VERSION || offset > footer.start {
        return Err(create_error());
    }
    let bytes = file.read(offset..footer.start)?;
    let blocks =
        FileType::TABLE.decode_checksummed(&bytes, (&file.path, offset, "metaindex"), |input| {
            require(Some(Metaindex::decode(input)?).filter(|blocks| blocks.is_valid(offset)))
        })?;
    Ok(TableLayout { format_version, blocks, footer })
}

pub fn read_properties(
    file: &TableFile,
    layout: &TableLayout,
) -> Result<(TableProperties, RunOrderHint)> {
    file.read_checksummed(layout.blocks.properties.clone(), "table properties", |input| {
        let (properties, order_hint): (TableProperties, _) = match layout.format_version {
            LEGACY_FORMAT_VERSION => {
                (decode_legacy_properties(input)?, decode_legacy_order_hint(input)?)
            }
            _ => Field::decode(input)?,
        };
        require(
            (properties.data_bytes <= layout.blocks.index.start)
                .then_some((properties, order_hint)),
        )
    })
}

/// Fails unless the properties in the file are those in the manifest.
pub fn check_table_identity(
    file: &TableFile,
    found: &TableProperties,
    expected: &TableProperties,
) -> Result<()> {
    if found == expected
        || found.is_ingested && found.with_ingest_sequence(expected.base_sequence) == *expected
    {
        return Ok(());
    }
    let (found, expected) = (found.content_hash, expected.content_hash);
    Err(file.corrupt(0, format!("the table's properties differ from the manifest's: content hash {found:032x}, expected {expected:032x}")))
}

pub fn read_block_index(file: &TableFile, layout: &TableLayout) -> Result<BlockIndex> {
    let range = layout.blocks.index.clone();
    file.read_checksummed(range.clone(), "block index", |input| {
        require(BlockIndex::decode(input, range.start))
    })
}

/// Reads the table's own filter. `None` if it was written without one.
pub fn read_table_filter(file: &TableFile, layout: &TableLayout) -> Result<Option<Filter>> {
    file.with(|file| read_filter_block(file, layout.blocks.filter.clone()))
}

/// Reads the table's own range filter. `None` if it was written without one.
pub fn read_table_range_filter(
    file: &TableFile,
    layout: &TableLayout,
) -> Result<Option<RangeFilter>> {
    file.with(|file| {
        read_range_filter_block(file, layout.blocks.range_filter.clone().unwrap_or_default())
    })
}
