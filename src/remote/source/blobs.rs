//! A `.blob` file of chosen blobs, which is never written locally.
//!
//! An object's name is its content hash, so the blobs are read twice: once to verify each against
//! its pointer and to compute that hash, and once by the upload, which verifies the hash. Neither
//! pass holds a whole blob in memory, or needs scratch space.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::file::{Input, SourceFile};
use crate::engine::blob::{BlobFile, BlobFooter, encode_blob_index};
use crate::engine::directory::{get_range_len, with_read_ahead};
use crate::engine::format::{BlobPointer, FileName};
use crate::engine::table::{TableContext, TableFile};
use crate::error::{Error, Result};
use crate::remote::content::Content;
use crate::remote::writer::PART_BYTES;

/// How many reads are started ahead of the one that is being copied.
const READ_AHEAD_COUNT: usize = 32;

/// Finds the local file that holds each origin's blobs.
pub struct BlobLocator {
    manifest_path: PathBuf,
    files_by_origin: HashMap<u64, (Arc<TableContext>, FileName)>,
}

impl BlobLocator {
    pub(super) fn new(manifest_path: PathBuf) -> Self {
        Self { manifest_path, files_by_origin: HashMap::new() }
    }

    pub(super) fn add_file(
        &mut self,
        context: &Arc<TableContext>,
        name: FileName,
        origins: &[u64],
    ) {
        self.files_by_origin
            .extend(origins.iter().map(|&origin| (origin, (context.clone(), name))));
    }

    /// Assembles the `.blob` file of `pointers`, which must ascend and must not be empty. Fails if a
    /// blob does not match its pointer.
    pub fn assemble_blob_file(&self, pointers: &[BlobPointer]) -> Result<SourceFile> {
        let extents = self.locate_blobs(pointers)?;
        let (data_bytes, index) = (extents.size_bytes, encode_blob_index(pointers));
        let mut hasher = extents.verify_and_hash(pointers)?;
        hasher.update(&index);
        let index_range = data_bytes..data_bytes + index.len() as u64;
        let footer = BlobFooter { index: index_range, content_hash: hasher.digest128() };
        let (content, tail) = (describe_blob_file(&footer), footer.encode());
        let path = extents.extents[0].file.path();
        Ok(SourceFile {
            input: Input { path, read_range: Box::new(move |range| extents.read_range(range)) },
            suffix: [&index[..], &tail].concat(),
            file_bytes: content.get_size_bytes(),
            tail,
            content,
        })
    }

    /// The indexes of the local files are dropped on return.
    fn locate_blobs(&self, pointers: &[BlobPointer]) -> Result<ExtentList> {
        let (mut files, mut extents) = (BTreeMap::new(), ExtentList::default());
        for &pointer in pointers {
            let origin = pointer.address.origin;
            let (context, name) = self.files_by_origin.get(&origin).ok_or_else(|| {
                let reason = format!("no blob file holds the blobs of origin {origin}");
                Error::corrupt(&self.manifest_path, 0, reason)
            })?;
            let file = files.entry(name).or_insert_with(|| BlobFile::new(context, *name));
            extents.append_range(&file.file, file.locate_blob(pointer)?);
        }
        Ok(extents)
    }
}

/// The content of the `.blob` file that ends with `footer`.
pub fn describe_blob_file(footer: &BlobFooter) -> Content {
    Content {
        body_bytes: footer.index.end,
        body_hash: footer.content_hash,
        trailer: footer.encode(),
    }
}

/// The concatenation of some ranges of local files.
#[derive(Default)]
struct ExtentList {
    extents: Vec<Extent>,
    size_bytes: u64,
}

struct Extent {
    file: TableFile,
    file_range: Range<u64>,
    /// The offset of the extent in the concatenation.
    start: u64,
}

impl ExtentList {
    /// Adjacent ranges of a file are joined, so that they take one read.
    fn append_range(&mut self, file: &TableFile, file_range: Range<u64>) {
        let start = self.size_bytes;
        self.size_bytes += file_range.end - file_range.start;
        match self.extents.last_mut() {
            Some(last)
                if last.file.name == file.name && last.file_range.end == file_range.start =>
            {
                last.file_range.end = file_range.end;
            }
            _ => self.extents.push(Extent { file: file.clone(), file_range, start }),
        }
    }

    /// The ranges of local files that make up `range` of the concatenation.
    fn map_range(&self, range: Range<u64>) -> impl Iterator<Item = (&TableFile, Range<u64>)> {
        let first_index = self.extents.partition_point(|extent| extent.start <= range.start) - 1;
        let extents = self.extents[first_index..].iter();
        extents.take_while(move |extent| extent.start < range.end).map(move |extent| {
            let [start, end] = [range.start, range.end].map(|offset| {
                (extent.file_range.start + offset.saturating_sub(extent.start))
                    .min(extent.file_range.end)
            });
            (&extent.file, start..end)
        })
    }

    fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; get_range_len(&range)];
        let mut unfilled = &mut bytes[..];
        with_read_ahead(
            self.map_range(range),
            READ_AHEAD_COUNT,
            |(file, range)| file.with(|file| Ok(file.read_ahead(range.clone()))),
            |(file, range)| {
                let buffer;
                (buffer, unfilled) = mem::take(&mut unfilled).split_at_mut(get_range_len(&range));
                file.with(|file| file.read_at(buffer, range.start))
            },
        )?;
        Ok(bytes)
    }

    /// Checks that the concatenation is the blobs of `pointers`, and hashes it.
    fn verify_and_hash(&self, pointers: &[BlobPointer]) -> Result<Xxh3Default> {
        let (mut hasher, mut part, mut offset) = (Xxh3Default::new(), Vec::new(), 0);
        for pointer in pointers {
            let blob_range = offset..offset + u64::from(pointer.stored_bytes);
            let mut blob_hasher = Xxh3Default::new();
            while offset < blob_range.end {
                let start = (offset % PART_BYTES) as usize;
                if start == 0 {
                    part = self.read_range(offset..self.size_bytes.min(offset + PART_BYTES))?;
                    hasher.update(&part);
                }
                let len = get_range_len(&(offset..blob_range.end)).min(part.len() - start);
                blob_hasher.update(&part[start..][..len]);
                offset += len as u64;
            }
            if blob_hasher.digest() != pointer.checksum {
                let (file, range) = self.map_range(blob_range).next().expect("no blob is empty");
                return Err(file.corrupt(range.start, "checksum mismatch in a blob"));
            }
        }
        Ok(hasher)
    }
}
