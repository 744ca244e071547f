//! Describes an SSTable or a filter file.

use std::ops::Range;

use super::part::{
    Facts, Part, Parts, Record, create_key_fact, create_number_fact, create_part, create_text_fact,
    join_names,
};
use crate::coding::CHECKSUM_BYTES;
use crate::engine::blob::BlobFileSet;
use crate::engine::directory::Directory;
use crate::engine::format::{Codec, FileName, FilterId, Metaindex, TableId, TableProperties};
use crate::engine::table::{
    BlobReferenceReader, Block, BlockIndex, FilterFileLayout, TableContext, TableFile,
    read_block_index, read_filter_block, read_filter_file_layout, read_properties,
    read_range_filter_block, read_table_filter, read_table_layout, read_table_range_filter,
    unpack_block,
};
use crate::error::Result;
use crate::filter::{Filter, RangeFilter};

/// With `blobs`, the records have the values that the block points to.
pub fn describe_block(
    file: &TableFile,
    index: &BlockIndex,
    block: usize,
    with_records: bool,
    blobs: Option<&BlobFileSet>,
) -> Result<Part> {
    let span = index.get_byte_range(block..block + 1);
    let (mut buffer, mut records) = (file.read(span.clone())?, Vec::new());
    let len = buffer.len();
    let content = unpack_block(&mut buffer, 0..len, len)
        .map_err(|error| file.convert_block_error(span.start, error));
    let facts = match content {
        Err(error) => Err(error),
        Ok(bytes) => {
            let block = Block::new(&buffer[bytes.clone()]);
            let get_full_key = |position| [block.prefix(), block.suffix(position)].concat();
            for position in (0..block.len()).filter(|_| with_records) {
                for entry in block.entries(position) {
                    records.push(Record::read(&get_full_key(position), entry, blobs)?);
                }
            }
            let mut facts = vec![
                create_number_fact("keys", block.len()),
                create_key_fact("first", &get_full_key(0)),
                create_key_fact("last", &get_full_key(block.len() - 1)),
            ];
            if bytes.start > 0 {
                let name = match Codec::from_byte(buffer[len - CHECKSUM_BYTES - 1]) {
                    Ok(Codec::Zstd) => "bytes before Zstandard",
                    _ => "bytes before LZ4",
                };
                facts.push(create_number_fact(name, bytes.len()));
            }
            Ok(facts)
        }
    };
    Ok(Part { records, ..create_part(format!("block {block}"), span, facts)? })
}

pub fn describe_properties(table: &TableProperties) -> Facts {
    let (first, last) =
        (create_key_fact("first", &table.first_key), create_key_fact("last", &table.last_key));
    let mut facts = vec![
        create_number_fact("keys", table.key_count),
        create_number_fact("tombstones", table.tombstone_count),
        first,
        last,
    ];
    if !table.blob_references.is_empty() {
        let origins = table.blob_references.iter().map(|reference| reference.origin);
        facts.push(create_number_fact("blob bytes", table.sum_blob_bytes()));
        facts.push(create_text_fact("blob origins", join_names(origins)));
    }
    let flags = [
        ("ingested", table.is_ingested),
        ("has merge operands", table.has_merges),
        ("has expiring values", table.has_expiring),
    ];
    facts.extend(
        flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| create_text_fact(name, "yes")),
    );
    facts
}

/// `properties` give the size of each pointer list in `block`.
fn describe_blob_references(
    file: &TableFile,
    block: Range<u64>,
    properties: &TableProperties,
) -> Result<Facts> {
    let reader = BlobReferenceReader { file, block, references: &properties.blob_references };
    let mut pointers = Vec::new();
    reader.read_pointers(|_| true, &mut pointers)?;
    Ok(vec![
        create_number_fact("pointers", pointers.len()),
        create_number_fact("origins", properties.blob_references.len()),
        create_number_fact("block weights", reader.read_block_weights()?.len()),
    ])
}

fn describe_filter(filter: Option<&Filter>) -> Facts {
    let Some(filter) = filter else { return vec![create_text_fact("kind", "none")] };
    let mut facts = vec![
        create_text_fact("kind", filter.kind()),
        create_number_fact("bits", 8 * filter.body().len()),
    ];
    facts.extend(filter.hashes().map(|hashes| create_number_fact("hashes", hashes)));
    facts.push(create_text_fact(
        "predicted rate",
        format!("{:.4}%", 100.0 * filter.predicted_rate()),
    ));
    facts
}

fn describe_range_filter(filter: Option<RangeFilter>) -> Facts {
    let counts = filter.iter().flat_map(RangeFilter::list_counts);
    counts.map(|(name, count)| create_number_fact(name, count)).collect()
}

pub fn describe_filter_file(directory: &Directory, id: FilterId) -> Result<Parts<'static>> {
    let file = directory.open(FileName::Filter(id))?;
    let FilterFileLayout { format_version, content_hash, filter, range_filter, footer } =
        read_filter_file_layout(&file)?;
    let filter_facts =
        read_filter_block(&file, filter.clone()).map(|filter| describe_filter(filter.as_ref()));
    let range_filter_facts =
        read_range_filter_block(&file, range_filter.clone()).map(describe_range_filter);
    let footer_facts = vec![
        create_text_fact("content hash", format!("{content_hash:032x}")),
        create_number_fact("format", format_version),
    ];
    let parts = [
        Some(create_part("filter", filter, filter_facts)),
        (!range_filter.is_empty())
            .then(|| create_part("range filter", range_filter, range_filter_facts)),
        Some(create_part("footer", footer, Ok(footer_facts))),
    ];
    Ok(Box::new(parts.into_iter().flatten()))
}

pub fn describe_table(
    directory: &Directory,
    id: TableId,
    with_records: bool,
) -> Result<Parts<'static>> {
    let file = TableFile::new(&TableContext::without_cache(directory, 1), id);
    let layout = file.with(read_table_layout)?;
    let Metaindex {
        index: index_range,
        filter: filter_range,
        range_filter,
        properties: properties_range,
        blob_references,
    } = layout.blocks.clone();
    let (index_facts, index) = match read_block_index(&file, &layout) {
        Ok(index) => (Ok(vec![create_number_fact("blocks", index.block_count())]), Some(index)),
        Err(error) => (Err(error), None),
    };
    let block_count = index.as_ref().map_or(0, BlockIndex::block_count);
    let history = index.as_ref().map_or(0..0, |index| index.get_end_offset()..index_range.start);
    let metaindex = properties_range.end..layout.footer.start;
    let footer_facts = vec![
        create_number_fact("index at", index_range.start),
        create_number_fact("filter at", filter_range.start),
        create_number_fact("properties at", properties_range.start),
        create_number_fact("format", layout.format_version),
    ];
    let properties = read_properties(&file, &layout).map(|(properties, _)| properties);
    let blob_references = blob_references.map(|block| {
        let facts = properties.as_ref().map_or(Ok(Vec::new()), |properties| {
            describe_blob_references(&file, block.clone(), properties)
        });
        create_part("blob references", block, facts)
    });
    let tail = [
        (!history.is_empty()).then(|| create_part("history", history, Ok(Vec::new()))),
        Some(create_part("index", index_range, index_facts)),
        Some(create_part(
            "filter",
            filter_range,
            read_table_filter(&file, &layout).map(|filter| describe_filter(filter.as_ref())),
        )),
        range_filter.map(|block| {
            create_part(
                "range filter",
                block,
                read_table_range_filter(&file, &layout).map(describe_range_filter),
            )
        }),
        blob_references,
        Some(create_part(
            "properties",
            properties_range,
            properties.map(|table| describe_properties(&table)),
        )),
        (!metaindex.is_empty()).then(|| create_part("metaindex", metaindex, Ok(Vec::new()))),
        Some(create_part("footer", layout.footer, Ok(footer_facts))),
    ];
    let blocks = (0..block_count).filter_map(move |block| {
        Some(describe_block(&file, index.as_ref()?, block, with_records, None))
    });
    Ok(Box::new(blocks.chain(tail.into_iter().flatten())))
}
