//! Copies live blobs into a new `.blob` file, for garbage collection, recovery and checkpoints.
//!
//! The bytes are not verified. A corrupt blob stays detectable by its pointer, and stops no write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::builder::{BlobFileBuilder, COPY_CHUNK_BYTES};
use super::file_set::BlobFileSet;
use crate::engine::directory::{Directory, UnsyncedFiles, get_range_len, with_read_ahead};
use crate::engine::format::{
    BlobFileId, BlobFileMetadata, BlobPointer, FileName, FileNumberAllocator, TableMetadata, WalId,
};
use crate::engine::table::{Table, TableContext};
use crate::error::{Error, Result};

/// How many reads are started ahead of the one that is being copied.
const READ_AHEAD_COUNT: usize = 32;

pub struct BlobRewriter<'a> {
    pub source: &'a BlobFileSet,
    pub target: &'a Directory,
    pub file_numbers: &'a FileNumberAllocator,
    /// Once this is set, the work stops with [`Error::Closed`].
    pub is_cancelled: &'a AtomicBool,
}

impl BlobRewriter<'_> {
    /// Writes and syncs a file of the blobs of `origins` that `tables` point to. `None` if there are
    /// none. The caller syncs the directory.
    pub fn rewrite_blobs<'t>(
        &self,
        tables: impl IntoIterator<Item = &'t Table>,
        origins: &BTreeSet<u64>,
    ) -> Result<Option<Arc<BlobFileMetadata>>> {
        let mut pointers = Vec::new();
        for table in tables {
            table
                .get_blob_references()?
                .read_pointers(|origin| origins.contains(&origin), &mut pointers)?;
        }
        // The inputs of an unfinished compaction repeat the pointers of its outputs.
        pointers.sort_unstable();
        pointers.dedup_by_key(|pointer| pointer.address);
        if pointers.is_empty() {
            return Ok(None);
        }
        let id = BlobFileId(self.file_numbers.allocate_number());
        let builder = BlobFileBuilder::create(self.target, id)?;
        // After a failure no manifest names the file, and the disk may be full.
        let metadata = self
            .write_file(builder, &pointers)
            .inspect_err(|_| _ = self.target.discard(FileName::Blob(id)))?;
        Ok(Some(Arc::new(metadata)))
    }

    /// Calls [`rewrite_blobs`](Self::rewrite_blobs) for new `tables`, which are in the directory of
    /// `context` and point into the WALs `wal_ids`.
    pub fn copy_wal_blobs(
        &self,
        context: &Arc<TableContext>,
        tables: &[Arc<TableMetadata>],
        wal_ids: &[WalId],
    ) -> Result<Option<Arc<BlobFileMetadata>>> {
        let tables = tables.iter().filter(|table| !table.properties.blob_references.is_empty());
        let tables: Vec<_> =
            tables.map(|table| Table::open(context, table.clone())).collect::<Result<_>>()?;
        self.rewrite_blobs(&tables, &wal_ids.iter().map(|id| id.0).collect())
    }

    fn write_file(
        &self,
        mut builder: BlobFileBuilder,
        pointers: &[BlobPointer],
    ) -> Result<BlobFileMetadata> {
        let mut chunks = Vec::new();
        for &pointer in pointers {
            let file = self.source.find_file(pointer.address.origin)?;
            let range = file.locate_blob(pointer)?;
            let starts = range.clone().step_by(COPY_CHUNK_BYTES);
            chunks.extend(
                starts.map(|start| (file, start..range.end.min(start + COPY_CHUNK_BYTES as u64))),
            );
            builder.add_pointer(pointer);
        }
        let mut buffer = Vec::new();
        with_read_ahead(
            chunks.into_iter(),
            READ_AHEAD_COUNT,
            |(file, range)| file.file.read_ahead(range.clone()),
            |(file, range)| {
                if self.is_cancelled.load(Relaxed) {
                    return Err(Error::Closed);
                }
                buffer.resize(get_range_len(&range), 0);
                file.file.with(|file| file.read_at(&mut buffer, range.start))?;
                builder.append_stored_bytes(&buffer)
            },
        )?;
        let ((metadata, file), mut unsynced) = (builder.finish()?, UnsyncedFiles::default());
        unsynced.push(file).and_then(|()| unsynced.sync()).map(|()| metadata)
    }
}
