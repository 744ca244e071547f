//! Examines one table: its footer, properties, index and filter, that they describe its data blocks,
//! and that its blob references list each pointer.

use std::sync::Arc;

use super::readable_blocks::ReadableBlocks;
use super::report::{FileReport, Harm, check_can_open};
use super::verify_blobs::BlobEntry;
use super::verify_blocks::{BlockExaminer, find_blocks, get_key_bounds};
use crate::engine::format::{
    FileName, FilterRecord, RunOrderHint, TableId, TableLayout, TableMetadata, TableProperties,
};
use crate::engine::table::{
    BlobReferenceBuilder, BlobReferenceReader, TableContext, TableFile, check_table_identity,
    open_filter_file, read_block_index, read_filter_block, read_properties,
    read_range_filter_block, read_table_filter, read_table_layout, read_table_range_filter,
};
use crate::error::{Error, Result};
use crate::filter::Filter;

pub struct TableExamination {
    pub report: FileReport,
    /// The report on the table's filter file, if it has one.
    pub filter_report: Option<FileReport>,
    pub readable_blocks: ReadableBlocks,
    /// `None` if the properties block is corrupt.
    pub order_hint: Option<RunOrderHint>,
    pub is_ingested: bool,
    /// The readable entries that point to blobs, which have not been read.
    pub blob_entries: Vec<BlobEntry>,
}

/// `listed` is the manifest's record of the table, if there is a manifest.
pub fn examine_table(
    context: &Arc<TableContext>,
    id: TableId,
    listed: Option<&TableMetadata>,
) -> Result<TableExamination> {
    for name in
        listed.map_or_else(|| vec![FileName::Table(id)], |table| table.list_files().collect())
    {
        check_can_open(&context.directory, name)?;
    }
    let (file, expected) = (TableFile::new(context, id), listed.map(|table| &table.properties));
    let mut report = FileReport::new(file.path());
    let tail = file
        .with(read_table_layout)
        .and_then(|layout| Ok((read_properties(&file, &layout)?, layout)));
    // Without a manifest either, nothing says whether the table's values are the newest.
    let harm = if expected.is_some() { Harm::FailedReads } else { Harm::LostChanges };
    let (stored, layout) = report.record_if_corrupt(tail, harm, get_key_bounds(expected))?.unzip();
    let (stored, order_hint) = stored.unzip();
    let properties = expected.or(stored.as_ref());
    let keys = get_key_bounds(properties);
    if let (Some(stored), Some(expected)) = (&stored, expected)
        && let Err(error) = check_table_identity(&file, stored, expected)
    {
        report.record_damage(error, Harm::LostChanges, keys)?;
        return Ok(TableExamination {
            report,
            filter_report: None,
            readable_blocks: ReadableBlocks::new(file),
            order_hint: None,
            is_ingested: false,
            blob_entries: Vec::new(),
        });
    }

    let _read_ahead = layout
        .as_ref()
        .map(|layout| file.read_ahead(layout.blocks.index.start..layout.blocks.properties.start));
    let (mut index, mut filter, mut filter_report, mut can_check_hash) = (None, None, None, true);
    let mut range_filter = None;
    if let Some(layout) = &layout {
        index =
            report.record_if_corrupt(read_block_index(&file, layout), Harm::FailedReads, keys)?;
        match read_table_filter(&file, layout) {
            embedded
                if listed.is_none_or(|table| {
                    table.filter.file.is_none() && table.filter.size_bytes > 0
                }) =>
            {
                filter = report.record_if_corrupt(embedded, Harm::SlowReads, keys)?.flatten();
            }
            Err(error @ Error::Remote { .. }) => return Err(error),
            // A filter block that has been replaced is never read again, so its corruption is harmless.
            replaced => can_check_hash = replaced.is_ok(),
        }
        match read_table_range_filter(&file, layout) {
            embedded
                if listed.is_none_or(|table| {
                    table.filter.file.is_none() && table.filter.range.is_some()
                }) =>
            {
                range_filter = report.record_if_corrupt(embedded, Harm::SlowReads, keys)?.flatten();
            }
            Err(error @ Error::Remote { .. }) => return Err(error),
            replaced => can_check_hash &= replaced.is_ok(),
        }
    }
    if let Some(TableMetadata { filter: FilterRecord { file: Some(id), .. }, properties, .. }) =
        listed
    {
        let report = filter_report
            .insert(FileReport::new(context.directory.get_path(FileName::Filter(*id))));
        let opened = open_filter_file(&context.directory, *id, properties.content_hash);
        if let Some((file, layout)) = report.record_if_corrupt(opened, Harm::SlowReads, keys)? {
            let result = read_filter_block(&file, layout.filter);
            filter = report.record_if_corrupt(result, Harm::SlowReads, keys)?.flatten();
            let result = read_range_filter_block(&file, layout.range_filter);
            range_filter = report.record_if_corrupt(result, Harm::SlowReads, keys)?.flatten();
        }
    }
    let (had_filter, had_range_filter) = (filter.is_some(), range_filter.is_some());
    let block_ranges = match &index {
        Some(index) => {
            (0..index.block_count()).map(|block| index.get_byte_range(block..block + 1)).collect()
        }
        None => find_blocks(&file, properties)?,
    };
    let mut examiner = BlockExaminer::new(report, &file, properties, index, filter);
    examiner.range_filter = range_filter;
    examiner.examine_blocks(block_ranges)?;

    let BlockExaminer {
        mut report,
        mut readable_blocks,
        filter,
        range_filter,
        mut found,
        mut hasher,
        blobs,
        ..
    } = examiner;
    readable_blocks.base_sequence = expected
        .or(stored.as_ref().filter(|stored| !stored.is_ingested))
        .map(|properties| properties.base_sequence);
    if let Some((layout, properties)) = layout.as_ref().zip(properties) {
        let is_complete = report.damage.iter().all(|damage| damage.harm == Harm::SlowReads);
        let rebuilt = is_complete.then_some(blobs.references);
        let result = check_blob_references(&file, layout, properties, rebuilt);
        report.record_if_corrupt(result, Harm::FailedReads, keys)?;
    }
    let filter_holder = filter_report.as_mut().unwrap_or(&mut report);
    filter_holder.filter = filter.as_ref().map(Filter::kind);
    if had_filter && filter.is_none() || had_range_filter && range_filter.is_none() {
        let error = Error::corrupt(
            &filter_holder.path,
            0,
            "false negative: the filter rules out a key of its table",
        );
        filter_holder.record_damage(error, Harm::FailedReads, keys)?;
    }
    if let (Some(layout), Some(properties)) =
        (layout.filter(|_| report.damage.is_empty() && can_check_hash), properties)
    {
        hasher.update(&file.read(found.data_bytes..layout.blocks.properties.start)?);
        (found.content_hash, found.data_bytes) = (hasher.digest128(), properties.data_bytes);
        let (first_key, last_key) = readable_blocks.keys.clone().unwrap_or_default();
        (found.first_key, found.last_key, found.hash_parameters) =
            (first_key.into(), last_key.into(), properties.hash_parameters);
        found.blob_references.clone_from(&properties.blob_references);
        found.snapshot_count = properties.snapshot_count;
        found.oldest_sequence = properties.oldest_sequence.and(found.oldest_sequence);
        found.key_sample.clone_from(&properties.key_sample);
        (found.base_sequence, found.is_ingested) =
            (properties.base_sequence, properties.is_ingested);
        // Only the manifest has the sequence of an ingest.
        if found.is_ingested && expected.is_some() {
            found = found.with_ingest_sequence(properties.base_sequence);
        }
        if found != *properties {
            let error = file.corrupt(
                layout.blocks.properties.start,
                "the table's properties do not describe its content",
            );
            report.record_damage(error, Harm::FailedReads, keys)?;
        }
    }
    report.keys = found.key_count;
    Ok(TableExamination {
        report,
        filter_report,
        readable_blocks,
        order_hint,
        is_ingested: properties.is_some_and(|properties| properties.is_ingested),
        blob_entries: blobs.entries,
    })
}

/// Checks the checksums of the blob reference block. If every entry of the table was readable, the
/// block and the references in `properties` must also equal those of `rebuilt`.
fn check_blob_references(
    file: &TableFile,
    layout: &TableLayout,
    properties: &TableProperties,
    rebuilt: Option<BlobReferenceBuilder>,
) -> Result<()> {
    let (block, references) = (layout.blocks.blob_references.clone(), &properties.blob_references);
    let stored = match block.clone() {
        Some(block) => {
            let reader = BlobReferenceReader { file, block: block.clone(), references };
            reader.read_pointers(|_| true, &mut Vec::new())?;
            reader.read_block_weights()?;
            file.read(block)?
        }
        None => Vec::new(),
    };
    let expected = rebuilt.map(|builder| builder.finish().unwrap_or_default());
    if expected.is_none_or(|expected| expected.0 == *references && expected.1 == stored) {
        return Ok(());
    }
    let offset = block.map_or(layout.blocks.properties.start, |block| block.start);
    Err(file.corrupt(offset, "the blob references differ from the table's pointers"))
}
