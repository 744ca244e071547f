//! The blob files of one version, and its WALs. None is deleted while a reader holds the set.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::file::BlobFile;
use crate::engine::cache::Admission;
use crate::engine::directory::with_read_ahead;
use crate::engine::format::{BlobFileMetadata, BlobPointer, FileName, ManifestState, Value};
use crate::engine::merge::Operands;
use crate::engine::table::TableContext;
use crate::error::{Error, Result};
use crate::fs::ReadAhead;

/// How many indexes of a remote store are loaded concurrently.
const MAX_CONCURRENT_LOADS: usize = 64;

pub struct BlobFileSet {
    context: Arc<TableContext>,
    /// The file that holds each origin's blobs, in ascending order of origin.
    files_by_origin: Vec<(u64, Arc<BlobFile>)>,
    metadata: Vec<Arc<BlobFileMetadata>>,
}

/// Where a read found its blob.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlobSource {
    Cache,
    /// The file, without a wait for the device.
    PageCache,
    /// The file, on a disk or across a network.
    Device,
}

impl BlobFileSet {
    /// The set for `state`. It shares the files that `previous` has too.
    pub fn new(
        context: &Arc<TableContext>,
        state: &ManifestState,
        previous: Option<&Self>,
    ) -> Self {
        let mut files_by_origin = Vec::new();
        let mut add_file = |name: FileName, origins: &[u64]| {
            let shared = previous
                .and_then(|set| set.find_file(origins[0]).ok())
                .filter(|file| file.file.name == name);
            let file = shared.cloned().unwrap_or_else(|| Arc::new(BlobFile::new(context, name)));
            files_by_origin.extend(origins.iter().map(|&origin| (origin, file.clone())));
        };
        state.blob_files.iter().for_each(|file| add_file(file.get_name(), &file.origins));
        state.wal_ids.iter().for_each(|&id| add_file(FileName::Wal(id), &[id.0]));
        files_by_origin.sort_by_key(|&(origin, _)| origin);
        Self { context: context.clone(), files_by_origin, metadata: state.blob_files.clone() }
    }

    /// The blob files, without the WALs that have not been flushed.
    pub fn get_metadata(&self) -> &[Arc<BlobFileMetadata>] {
        &self.metadata
    }

    #[inline]
    pub fn get_context(&self) -> &TableContext {
        &self.context
    }

    pub fn find_file(&self, origin: u64) -> Result<&Arc<BlobFile>> {
        match self.files_by_origin.binary_search_by_key(&origin, |&(origin, _)| origin) {
            Ok(index) => Ok(&self.files_by_origin[index].1),
            Err(_) => {
                let path = self.context.directory.get_path(FileName::Manifest);
                Err(Error::corrupt(
                    &path,
                    0,
                    format!("no blob file holds the blobs of origin {origin}"),
                ))
            }
        }
    }

    /// The files that `successor` lacks, each once.
    pub fn list_removed_files(&self, successor: &Self) -> Vec<&Arc<BlobFile>> {
        let is_removed = |(origin, file): &&(u64, Arc<BlobFile>)| {
            !successor.find_file(*origin).is_ok_and(|kept| Arc::ptr_eq(kept, file))
        };
        let mut removed =
            Vec::from_iter(self.files_by_origin.iter().filter(is_removed).map(|(_, file)| file));
        removed.sort_by_key(|file| file.file.name);
        removed.dedup_by_key(|file| file.file.name);
        removed
    }

    /// Checks that each blob file exists, and has its size.
    pub fn check_files(&self) -> Result<()> {
        self.metadata
            .iter()
            .try_for_each(|metadata| self.find_file(metadata.origins[0])?.check_size(metadata))
    }

    /// Loads the index of each `.blob` file, with many reads in flight at once. A corrupt index
    /// fails only the reads of its blobs.
    pub fn load_indexes(&self) -> Result<()> {
        let files = self.metadata.iter().filter(|metadata| !metadata.is_wal);
        with_read_ahead(
            files.filter_map(|metadata| self.find_file(metadata.origins[0]).ok()),
            MAX_CONCURRENT_LOADS,
            |file| file.read_index_ahead(),
            |file| match file.get_index() {
                Ok(_) | Err(Error::Corrupt { .. }) => Ok(()),
                Err(error) => Err(error),
            },
        )
    }

    /// Returns the value from the cache or else from its file. With an `admission`, a value from the
    /// file is offered to the cache.
    pub fn read_value(
        &self,
        pointer: BlobPointer,
        admission: Option<Admission>,
    ) -> Result<(Bytes, BlobSource)> {
        self.read_value_with_hook(pointer, admission, || {})
    }

    /// Like [`read_value`](Self::read_value), and calls `before_wait` if it must wait for the device.
    pub fn read_value_with_hook(
        &self,
        pointer: BlobPointer,
        admission: Option<Admission>,
        before_wait: impl FnOnce(),
    ) -> Result<(Bytes, BlobSource)> {
        if let Some(value) = self.context.block_cache.get_blob(pointer.get_cache_key()) {
            return Ok((value, BlobSource::Cache));
        }
        let file = self.find_file(pointer.address.origin)?;
        let mut source = BlobSource::PageCache;
        let value = file.read_value_with_hook(pointer, file.locate_blob(pointer)?, || {
            source = BlobSource::Device;
            before_wait();
        })?;
        if let Some(admission) = admission {
            self.context.block_cache.offer_blob(pointer.get_cache_key(), &value, admission);
        }
        Ok((value, source))
    }

    /// Applies `operands` to `base`, which may be a blob. The read is not counted.
    pub fn merge_onto(
        &self,
        base: Value,
        operands: &Operands,
        internal_key: &[u8],
    ) -> Result<Vec<u8>> {
        let blob =
            base.get_blob_pointer().map(|pointer| self.read_value(pointer, None)).transpose()?;
        let base = blob.as_ref().map(|(value, _)| &value[..]).or(base.get_inline_value());
        operands.apply_to(base, internal_key, &self.context.merge_functions)
    }

    /// Starts to read a blob, unless it is cached.
    pub fn read_ahead(&self, pointer: BlobPointer) -> Option<ReadAhead> {
        if self.context.block_cache.get_blob(pointer.get_cache_key()).is_some() {
            return None;
        }
        let file = self.find_file(pointer.address.origin).ok()?;
        file.file.read_ahead(file.locate_blob(pointer).ok()?)
    }

    /// Starts to read the aligned `chunk_bytes` of the file around a blob, if they are not in `started`.
    pub fn read_around(
        &self,
        pointer: BlobPointer,
        chunk_bytes: u64,
        started: &mut BTreeSet<(FileName, u64)>,
    ) -> Option<ReadAhead> {
        let file = self.find_file(pointer.address.origin).ok()?;
        let start = file.locate_blob(pointer).ok()?.start / chunk_bytes * chunk_bytes;
        started
            .insert((file.file.name, start))
            .then(|| file.file.read_ahead(start..start + chunk_bytes))?
    }

    /// The size of the blob files.
    pub fn sum_file_bytes(&self) -> u64 {
        self.metadata.iter().map(|file| file.file_bytes).sum()
    }

    pub fn is_remote(&self) -> bool {
        self.context.is_remote
    }

    /// The memory of the loaded indexes.
    pub fn memory_bytes(&self) -> usize {
        let files =
            self.metadata.iter().filter_map(|metadata| self.find_file(metadata.origins[0]).ok());
        files.map(|file| file.memory_bytes()).sum()
    }
}
