//! Reads one blob file that may be corrupt. The pointer's checksum decides whether a read found the
//! right bytes, so even a corrupt index can serve as a hint.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::report::{ANY_KEY, FileReport, Harm, check_can_open};
use crate::coding::Decoder;
use crate::engine::blob::{BLOB_FOOTER_BYTES, BlobFile, BlobFooter};
use crate::engine::directory::{RandomAccessFile, with_read_ahead};
use crate::engine::format::{BlobFileMetadata, BlobPointer, Field, FileName};
use crate::engine::table::TableContext;
use crate::error::{Error, Result};

/// Blobs that start in one window of this size share a read-ahead, unless they are far apart.
const WINDOW_BYTES: u64 = 512 << 10;
const MAX_GAP_BYTES: u64 = 16 << 10;
/// These two bound the memory of the read-aheads. A longer range is read when it is needed.
const MAX_READ_AHEAD_BYTES: u64 = 2 << 20;
const MAX_READ_AHEAD_COUNT: usize = 16;

pub struct BlobReader {
    file: BlobFile,
    /// A `.blob` file's pointers in the order of their addresses, each with its offset.
    index: Vec<(BlobPointer, u64)>,
    /// Whether every blob in `index` has been read, and is valid.
    is_verified: bool,
    /// Why the content of a `.blob` file with a valid index is not what was written.
    pub content_error: Option<Error>,
}

impl BlobReader {
    /// A reader that has checked nothing, which suffices for a WAL.
    pub fn new(context: &Arc<TableContext>, name: FileName) -> Self {
        let file = BlobFile::new(context, name);
        Self { file, index: Vec::new(), is_verified: false, content_error: None }
    }

    /// Checks the file's size against `listed`, the manifest's record of it, and reads all of a
    /// `.blob` file. The report has the corruption that concerns no single blob.
    pub fn examine(
        context: &Arc<TableContext>,
        name: FileName,
        listed: Option<&BlobFileMetadata>,
    ) -> Result<(Self, FileReport)> {
        check_can_open(&context.directory, name)?;
        let mut reader = Self::new(context, name);
        let mut report = FileReport::new(context.directory.get_path(name));
        let mut result = listed.map_or(Ok(()), |listed| reader.file.check_size(listed));
        if let FileName::Blob(_) = name {
            result = result.and(reader.examine_content(listed));
        }
        report.record_if_corrupt(result, Harm::FailedReads, ANY_KEY)?;
        Ok((reader, report))
    }

    fn examine_content(&mut self, listed: Option<&BlobFileMetadata>) -> Result<()> {
        let file = self.file.file.clone();
        let footer = file.with(BlobFooter::read).and_then(|footer| {
            self.index = file.with(|file| footer.read_index(file))?;
            Ok(footer)
        });
        if let Err(Error::Corrupt { .. } | Error::Io { .. }) = footer {
            self.index = file.with(|file| recover_index(file, listed)).unwrap_or_default();
        }
        let footer = footer?;
        self.content_error = match self.verify_content(&footer) {
            Err(error @ (Error::Corrupt { .. } | Error::Io { .. })) => Some(error),
            result => result.map(|()| None)?,
        };
        self.is_verified = self.content_error.is_none();

        let is_described = |listed: &BlobFileMetadata| {
            listed.data_bytes == footer.index.start
                && self.list_origins().eq(listed.origins.clone())
        };
        if listed.is_none_or(is_described) {
            return Ok(());
        }
        Err(file.corrupt(footer.index.start, "the blob index differs from the manifest's record"))
    }

    fn verify_content(&self, footer: &BlobFooter) -> Result<()> {
        let (file, mut hasher) = (&self.file.file, Xxh3Default::new());
        let get_range = |&(pointer, offset): &(BlobPointer, u64)| get_blob_range(pointer, offset);
        self.for_each_with_read_ahead(&self.index, get_range, |blob| {
            let stored = file.read(get_range(blob))?;
            hasher.update(&stored);
            self.file.decode_value(blob.0, stored, blob.1).map(drop)
        })?;
        hasher.update(&file.read(footer.index.clone())?);
        let (found, expected) = (hasher.digest128(), footer.content_hash);
        if found == expected {
            return Ok(());
        }
        Err(file.corrupt(0, format!("content hash {found:032x}, expected {expected:032x}")))
    }

    /// The origins in the index, in ascending order.
    pub fn list_origins(&self) -> impl Iterator<Item = u64> {
        let origins = self.index.chunk_by(|a, b| a.0.address.origin == b.0.address.origin);
        origins.map(|blobs| blobs[0].0.address.origin)
    }

    fn find_index_entry(&self, pointer: BlobPointer) -> Option<(BlobPointer, u64)> {
        let position = self.index.binary_search_by_key(&pointer.address, |blob| blob.0.address);
        position.ok().map(|position| self.index[position])
    }

    /// Whether [`examine`](Self::examine) has already read this blob, and found it valid.
    pub fn is_verified(&self, pointer: BlobPointer) -> bool {
        self.is_verified && self.find_index_entry(pointer).is_some_and(|blob| blob.0 == pointer)
    }

    /// The ranges that may hold the blob, the likeliest first. A file that is its blobs' origin has
    /// them at their addresses, but a published file has an origin's number and omits its dead blobs.
    fn list_candidate_ranges(&self, pointer: BlobPointer) -> impl Iterator<Item = Range<u64>> {
        let indexed = self.find_index_entry(pointer).map(|(_, offset)| offset);
        let is_origin = self.file.file.name.get_number() == Some(pointer.address.origin);
        let addressed = is_origin.then_some(pointer.address.offset);
        indexed.into_iter().chain(addressed).map(move |offset| get_blob_range(pointer, offset))
    }

    pub fn locate_blob(&self, pointer: BlobPointer) -> Option<Range<u64>> {
        self.list_candidate_ranges(pointer).next()
    }

    pub fn read_value(&self, pointer: BlobPointer) -> Result<Bytes> {
        let mut results =
            self.list_candidate_ranges(pointer).map(|range| self.file.read_value(pointer, range));
        let first_result = results.next().ok_or_else(|| {
            self.file.file.corrupt(0, format!("the blob index lacks {:?}", pointer.address))
        })?;
        first_result.or_else(|error| results.find_map(Result::ok).ok_or(error))
    }

    /// Calls `read` on each of `blobs`, whose byte ranges ascend, while the next ones are fetched.
    pub fn for_each_with_read_ahead<T>(
        &self,
        blobs: &[T],
        get_range: impl Fn(&T) -> Range<u64>,
        mut read: impl FnMut(&T) -> Result<()>,
    ) -> Result<()> {
        let groups = blobs.chunk_by(|a, b| {
            let (a, b) = (get_range(a), get_range(b));
            a.start / WINDOW_BYTES == b.start / WINDOW_BYTES && b.start <= a.end + MAX_GAP_BYTES
        });
        let read_ahead = |group: &&[T]| {
            let range = get_range(group.first()?).start..get_range(group.last()?).end;
            (1..=MAX_READ_AHEAD_BYTES)
                .contains(&range.end.saturating_sub(range.start))
                .then(|| self.file.file.read_ahead(range))?
        };
        with_read_ahead(groups, MAX_READ_AHEAD_COUNT, read_ahead, |group| {
            group.iter().try_for_each(&mut read)
        })
    }
}

pub fn get_blob_range(pointer: BlobPointer, offset: u64) -> Range<u64> {
    offset..offset + u64::from(pointer.stored_bytes)
}

/// Decodes the index up to its first malformed pointer, without its checksum. Either the manifest
/// or the footer must give its offset.
fn recover_index(
    file: &RandomAccessFile,
    listed: Option<&BlobFileMetadata>,
) -> Result<Vec<(BlobPointer, u64)>> {
    let range = match listed {
        Some(listed) => listed.data_bytes..listed.file_bytes.saturating_sub(BLOB_FOOTER_BYTES),
        None => BlobFooter::read(file)?.index,
    };
    let end = range.end.min(file.size()?);
    let bytes = file.read_zeroing_unreadable_pages(range.start.min(end)..end)?;
    let (mut input, mut index, mut offset) = (Decoder(&bytes), Vec::new(), 0);
    let _pointer_count = input.varint();
    while let Ok(pointer) = BlobPointer::decode(&mut input) {
        index.push((pointer, offset));
        offset += u64::from(pointer.stored_bytes);
    }
    index.sort_unstable();
    Ok(index)
}
