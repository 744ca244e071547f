//! Examines a table's data blocks: their checksums, the order of their keys, and that the index and
//! the filter lead to each key.

use std::ops::{Bound, Range};

use xxhash_rust::xxh3::Xxh3Default;

use super::readable_blocks::ReadableBlocks;
use super::report::{ANY_KEY, FileReport, Harm, KeyBounds};
use super::verify_blobs::BlobEntry;
use crate::engine::directory::with_read_ahead;
use crate::engine::format::{Entry, Sequence, TableProperties, extract_user_key, successor};
use crate::engine::table::{
    BlobReferenceBuilder, Block, BlockEntries, BlockIndex, HistoryHandle, HistoryReader, TableFile,
    check_range_filter, find_last_block, unpack_block,
};
use crate::error::{Error, Result};
use crate::filter::{Filter, RangeFilter, TableHasher, Verdict};

/// A remote table is fetched in chunks of this size, several at once.
const CHUNK_BYTES: u64 = 4 << 20;
const MAX_CONCURRENT_CHUNKS: usize = 4;

/// The blob pointers in the blocks that have been read.
#[derive(Default)]
pub struct FoundBlobs {
    pub references: BlobReferenceBuilder,
    pub entries: Vec<BlobEntry>,
    /// Whether the current key's entries so far are all merge operands, which need the next entry.
    has_only_operands: bool,
}

impl FoundBlobs {
    fn add_newest_entry(&mut self, key: &[u8], entry: Entry) {
        self.references.add_newest_value(entry.value);
        self.has_only_operands = true;
        self.add_entry(key, entry);
    }

    fn add_older_entry(&mut self, key: &[u8], entry: Entry) {
        self.references.add_older_value(entry.value);
        self.add_entry(key, entry);
    }

    fn add_entry(&mut self, key: &[u8], entry: Entry) {
        // Only snapshots read what lies below a value, so the loss of that blob loses no current value.
        let harm = if self.has_only_operands { Harm::LostChanges } else { Harm::FailedReads };
        self.has_only_operands &= entry.value.get_operands().is_some();
        let pointer = entry.value.get_blob_pointer();
        self.entries.extend(pointer.map(|pointer| BlobEntry { pointer, key: key.into(), harm }));
    }
}

pub fn get_key_bounds(table: Option<&TableProperties>) -> KeyBounds<'_> {
    table.map_or(ANY_KEY, |table| {
        (Bound::Included(&table.first_key), Bound::Included(&table.last_key))
    })
}

/// Finds the blocks of a table whose index is lost. The search goes backward and skips each block
/// that it finds, so a value that looks like a block is not taken for one.
pub fn find_blocks(
    file: &TableFile,
    properties: Option<&TableProperties>,
) -> Result<Vec<Range<u64>>> {
    let limit = properties.map_or(u64::MAX, |properties| properties.data_bytes);
    let data =
        match file.with(|file| file.read_zeroing_unreadable_pages(0..file.size()?.min(limit))) {
            Err(error @ Error::Remote { .. }) => return Err(error),
            data => data.unwrap_or_default(),
        };
    let (mut ranges, mut end) = (Vec::new(), data.len());
    while end > 0 {
        let start = find_last_block(&data[..end]);
        ranges.extend(start.map(|start| start as u64..end as u64));
        end = start.unwrap_or(end - 1);
    }
    ranges.reverse();
    Ok(ranges)
}

/// Examines a table's data blocks in order.
pub struct BlockExaminer<'a> {
    pub report: FileReport,
    pub readable_blocks: ReadableBlocks,
    properties: Option<&'a TableProperties>,
    /// `None` without `properties`.
    key_hasher: Option<TableHasher>,
    /// The index and the filter are each dropped once they have missed a key.
    index: Option<BlockIndex>,
    pub filter: Option<Filter>,
    pub range_filter: Option<RangeFilter>,
    /// The counts and the hash of the blocks that have been read.
    pub found: TableProperties,
    pub hasher: Xxh3Default,
    pub blobs: FoundBlobs,
    /// Why the blocks since the last valid one could not be read.
    gap_error: Option<Error>,
}

impl<'a> BlockExaminer<'a> {
    pub fn new(
        report: FileReport,
        file: &TableFile,
        properties: Option<&'a TableProperties>,
        index: Option<BlockIndex>,
        filter: Option<Filter>,
    ) -> Self {
        Self {
            report,
            readable_blocks: ReadableBlocks::new(file.clone()),
            properties,
            key_hasher: properties
                .map(|properties| TableHasher::new(properties.hash_parameters, None)),
            index,
            filter,
            range_filter: None,
            found: TableProperties::default(),
            hasher: Xxh3Default::new(),
            blobs: FoundBlobs::default(),
            gap_error: None,
        }
    }

    pub fn examine_blocks(&mut self, ranges: Vec<Range<u64>>) -> Result<()> {
        let (file, mut end, mut numbers) = (self.readable_blocks.file.clone(), 0, 0..);
        let create_gap_error = |offset| file.corrupt(offset, "data blocks are corrupt or missing");
        let chunks = ranges.chunk_by(|a, b| a.start / CHUNK_BYTES == b.start / CHUNK_BYTES);
        let read_ahead =
            |blocks: &&[Range<u64>]| file.read_ahead(blocks[0].start..blocks[blocks.len() - 1].end);
        with_read_ahead(chunks, MAX_CONCURRENT_CHUNKS, read_ahead, |blocks| {
            for (range, number) in blocks.iter().zip(&mut numbers) {
                if range.start > end {
                    self.gap_error.get_or_insert_with(|| create_gap_error(end));
                }
                end = range.end;
                let error = match file
                    .read(range.clone())
                    .and_then(|stored| self.examine_block(number, range.clone(), stored))
                {
                    Ok(()) => continue,
                    Err(Error::Io { cause, .. }) => {
                        self.report.has_read_error = true;
                        file.corrupt(range.start, format!("a data block cannot be read: {cause}"))
                    }
                    Err(error @ Error::Corrupt { .. }) => error,
                    Err(error) => return Err(error),
                };
                self.gap_error.get_or_insert(error);
            }
            Ok(())
        })?;
        // History blocks may follow the data blocks, so the last key decides whether any is missing.
        let last_key = self.readable_blocks.keys.as_ref().map(|(_, last_key)| &last_key[..]);
        if self.properties.is_none_or(|properties| last_key != Some(&properties.last_key)) {
            self.gap_error.get_or_insert_with(|| create_gap_error(end));
        }
        self.report_gap(get_key_bounds(self.properties).1)
    }

    /// Reports the unreadable blocks that follow the last valid one, if there are any.
    fn report_gap(&mut self, end: Bound<&[u8]>) -> Result<()> {
        let Some(error) = self.gap_error.take() else { return Ok(()) };
        let after =
            self.readable_blocks.keys.as_ref().map(|(_, last_key)| Bound::Excluded(&last_key[..]));
        self.report.record_damage(
            error,
            Harm::LostChanges,
            (after.unwrap_or(get_key_bounds(self.properties).0), end),
        )
    }

    fn examine_block(
        &mut self,
        number: usize,
        range: Range<u64>,
        mut stored: Vec<u8>,
    ) -> Result<()> {
        let (file, len) = (self.readable_blocks.file.clone(), stored.len());
        let corrupt = |reason| file.corrupt(range.start, reason);
        let content = unpack_block(&mut stored, 0..len, len)
            .map_err(|error| file.convert_block_error(range.start, error))?;
        let (block, stored) = (Block::new(&stored[content]), &stored[..len]);
        let [first, last] =
            [0, block.len() - 1].map(|key| [block.prefix(), block.suffix(key)].concat());
        let is_in_order = (0..block.len()).map(|key| block.suffix(key)).is_sorted_by(|a, b| a < b)
            && self.readable_blocks.keys.as_ref().is_none_or(|(_, previous)| *previous < first)
            && self
                .properties
                .is_none_or(|table| table.first_key <= first && last <= table.last_key);
        if !is_in_order {
            return Err(corrupt(format!("the keys of data block {number} are out of order")));
        }
        self.report_gap(Bound::Excluded(&first))?;

        let misses_block = |index: &mut BlockIndex| {
            [&first, &last].iter().any(|key| index.fences.rank(key) != number)
        };
        if self.index.take_if(misses_block).is_some() {
            self.report.record_damage(
                corrupt(format!(
                    "the block index does not map the keys of data block {number} to that block"
                )),
                Harm::FailedReads,
                get_key_bounds(self.properties),
            )?;
        }
        let (mut key, mut has_valid_tags) = (Vec::new(), true);
        for position in 0..block.len() {
            block.copy_key(position, &mut key);
            self.range_filter.take_if(|filter| {
                self.properties.is_some_and(|table| {
                    check_range_filter(filter, table, &key, &successor(&key)) == Verdict::RuledOut
                })
            });
            if let Some(key_hasher) = &self.key_hasher {
                let hash = key_hasher.hash_key(&key);
                has_valid_tags &= block.has_tag(position, hash);
                self.filter.take_if(|filter| {
                    [
                        Some(filter.check(hash)),
                        filter.check_prefix(extract_user_key(&key), key_hasher),
                    ]
                    .contains(&Some(Verdict::RuledOut))
                });
            }
            let mut entries = block.entries(position);
            if let Some(newest) = entries.next() {
                self.found.count_key(&key, newest);
                self.found.record_entry(newest);
                self.blobs.add_newest_entry(&key, newest);
            }
            entries.by_ref().for_each(|older| self.examine_older_entry(&key, older));
            if let Some(handle) = entries.get_history_handle() {
                self.examine_history(handle, &key)?;
            }
        }
        if !has_valid_tags {
            let keys = (Bound::Included(&first[..]), Bound::Included(&last[..]));
            self.report.record_damage(
                corrupt(format!("data block {number} has a wrong hash tag")),
                Harm::FailedReads,
                keys,
            )?;
        }

        self.found.data_bytes += stored.len() as u64;
        self.hasher.update(stored);
        self.blobs.references.finish_block();
        self.readable_blocks.add(range, first, last);
        Ok(())
    }

    fn examine_older_entry(&mut self, key: &[u8], entry: Entry) {
        self.found.record_entry(entry);
        self.blobs.add_older_entry(key, entry);
    }

    /// Only snapshots read history blocks, so their corruption loses no current value.
    fn examine_history(&mut self, handle: HistoryHandle, key: &[u8]) -> Result<()> {
        let Some((index, properties)) = self.index.as_ref().zip(self.properties) else {
            return Ok(());
        };
        let reader = HistoryReader {
            file: &self.readable_blocks.file,
            section: index.get_end_offset()..properties.data_bytes,
        };
        let mut entries = Vec::new();
        let result = reader.read_entries(handle, Sequence::ZERO, Sequence::LATEST, &mut entries);
        BlockEntries(&entries).for_each(|older| self.examine_older_entry(key, older));
        self.report
            .record_if_corrupt(
                result,
                Harm::FailedReads,
                (Bound::Included(key), Bound::Included(key)),
            )
            .map(drop)
    }
}
