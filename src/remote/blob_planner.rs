//! Chooses the `.blob` objects of a version, and uploads those that are new.
//!
//! The store's own blob files are never uploaded, since they hold dead blobs, and a WAL also holds
//! other mutations. A new object has only required blobs. They keep their addresses, so the tables
//! need no change, and a local garbage collection changes no object.
//!
//! A manifest needs each origin in exactly one file. So an object of the previous version is reused
//! only if its index lists every required pointer of each of its origins. That proof assumes nothing
//! about the store's history: a fork may have another blob at the same address, but a pointer also
//! has the hash of its blob, against which the upload was verified.

use std::collections::{BTreeMap, BTreeSet};

use super::blob_selection::BlobSelection;
use super::object_set::ObjectSet;
use super::reader::MAX_UNCONFIRMED_FILE_BYTES;
use super::source::{Checkpoint, describe_blob_file};
use super::version::{PublishedFile, PublishedVersion};
use crate::engine::blob::BlobFooter;
use crate::engine::directory::{RandomAccessFile, with_read_ahead};
use crate::engine::format::{BlobFileId, BlobFileMetadata, BlobPointer, FileName};
use crate::error::Result;

/// An object is replaced once it is this many times as large as its blobs that local tables point to.
/// Dead entries count until a compaction drops them, so that a deletion alone replaces no table.
const MAX_SPACE_AMPLIFICATION: u64 = 4;
/// An object is small if this many would fit in a memtable.
const SMALL_OBJECTS_PER_MEMTABLE: u64 = 64;
/// Small objects are merged once there are this many, since each costs every open a request.
const MIN_MERGED_OBJECT_COUNT: usize = 16;
/// How many indexes of the previous version are fetched concurrently.
const MAX_CONCURRENT_INDEX_READS: usize = 16;

pub struct BlobPlan {
    /// In ascending order of their numbers.
    pub files: Vec<BlobObject>,
    pub selection: BlobSelection,
}

pub struct BlobObject {
    pub metadata: BlobFileMetadata,
    pub file: PublishedFile,
}

/// Chooses objects that hold all required blobs of `checkpoint`. With `purge` they hold no other.
pub fn plan_blob_files(
    checkpoint: &Checkpoint,
    previous: &PublishedVersion,
    purge: bool,
    objects: &mut ObjectSet,
) -> Result<BlobPlan> {
    let selection = BlobSelection::select_required_blobs(checkpoint)?;
    let (files, small_files, reused_origins) = Default::default();
    let mut planner =
        BlobPlanner { checkpoint, purge, selection, files, small_files, reused_origins };
    if planner.selection.has_pointers() {
        planner.reuse_objects(previous, objects)?;
        planner.merge_or_keep_small_objects();
        planner.upload_new_objects(objects)?;
    }
    let BlobPlanner { mut files, selection, .. } = planner;
    files.sort_by_key(|file| file.metadata.number);
    Ok(BlobPlan { files, selection })
}

struct BlobPlanner<'a> {
    checkpoint: &'a Checkpoint,
    purge: bool,
    selection: BlobSelection,
    files: Vec<BlobObject>,
    /// The reusable objects that are small and hold no dead blob, so that a merge changes no table.
    small_files: Vec<BlobObject>,
    /// The origins of the reused objects, including `small_files`.
    reused_origins: BTreeSet<u64>,
}

impl BlobPlanner<'_> {
    /// An object whose index cannot be read is not reused, since a new upload is always safe.
    fn reuse_objects(
        &mut self,
        previous: &PublishedVersion,
        objects: &mut ObjectSet,
    ) -> Result<()> {
        let files = previous.files.iter().filter(|(name, _)| matches!(name, FileName::Blob(_)));
        let directory = objects.inventory.mount_files(files.clone());
        let open_file = |(&name, file)| {
            let input = directory.open(name).ok()?;
            let footer = BlobFooter::read(&input).ok()?;
            let index_bytes = footer.index.end - footer.index.start;
            (index_bytes <= MAX_UNCONFIRMED_FILE_BYTES).then_some((file, input, footer))
        };
        with_read_ahead(
            files.filter_map(open_file),
            MAX_CONCURRENT_INDEX_READS,
            |(_, input, footer)| input.read_ahead(footer.index.clone()),
            |(file, input, footer)| self.try_reuse_object(file, &input, &footer, objects),
        )
    }

    fn try_reuse_object(
        &mut self,
        file: &PublishedFile,
        input: &RandomAccessFile,
        footer: &BlobFooter,
        objects: &mut ObjectSet,
    ) -> Result<()> {
        let Some((object, blobs)) = file.object.zip(footer.read_index(input).ok()) else {
            return Ok(());
        };
        let index = Vec::from_iter(blobs.into_iter().map(|(pointer, _)| pointer));
        let metadata = describe_object(object.file_bytes, &index);
        // An object of a fork may have an origin whose number this store has yet to allocate.
        if metadata.number > self.checkpoint.get_last_file_number()
            || metadata.origins.iter().any(|origin| self.reused_origins.contains(origin))
        {
            return Ok(());
        }
        let required = self.selection.list_selected_pointers(&metadata.origins)?;
        let has_dead_blobs = required != index;
        let is_reusable = !index.is_empty()
            && required.iter().all(|pointer| index.binary_search(pointer).is_ok())
            && !(has_dead_blobs
                && (self.purge || self.is_mostly_unreferenced(&metadata, &index)?))
            && objects.inventory.is_valid(object.id, &describe_blob_file(footer));
        if !is_reusable {
            return Ok(());
        }

        self.selection.select_object_blobs(&metadata.origins, &index)?;
        self.reused_origins.extend(&metadata.origins);
        let is_mergeable = !has_dead_blobs
            && metadata.data_bytes
                < self.checkpoint.settings.memtable_bytes / SMALL_OBJECTS_PER_MEMTABLE
            && !self.checkpoint.is_unflushed(metadata.number);
        let files = if is_mergeable { &mut self.small_files } else { &mut self.files };
        files.push(BlobObject { metadata, file: file.clone() });
        Ok(())
    }

    fn is_mostly_unreferenced(
        &self,
        metadata: &BlobFileMetadata,
        index: &[BlobPointer],
    ) -> Result<bool> {
        let pointers = self.selection.list_all_pointers(&metadata.origins)?;
        let referenced = pointers.iter().filter(|pointer| index.binary_search(pointer).is_ok());
        let referenced_bytes: u64 = referenced.map(|pointer| u64::from(pointer.stored_bytes)).sum();
        Ok(metadata.data_bytes > referenced_bytes * MAX_SPACE_AMPLIFICATION)
    }

    /// Merges only if blobs are uploaded anyway, so that an unchanged store gets no new version.
    fn merge_or_keep_small_objects(&mut self) {
        if self.small_files.len() < MIN_MERGED_OBJECT_COUNT
            || self.list_missing_origins().is_empty()
        {
            return self.files.append(&mut self.small_files);
        }
        for origin in self.small_files.drain(..).flat_map(|file| file.metadata.origins) {
            self.reused_origins.remove(&origin);
        }
    }

    /// The size of the required blobs of each origin that no reused object holds.
    fn list_missing_origins(&self) -> BTreeMap<u64, u64> {
        let mut origins = self.selection.get_required_bytes_by_origin().clone();
        origins.retain(|origin, _| !self.reused_origins.contains(origin));
        origins
    }

    fn upload_new_objects(&mut self, objects: &mut ObjectSet) -> Result<()> {
        let (checkpoint, origins) = (self.checkpoint, self.list_missing_origins());
        let is_unflushed = |origin| checkpoint.is_unflushed(origin);
        for origins in group_origins(origins, checkpoint.settings.memtable_bytes, is_unflushed) {
            let pointers = self.selection.list_selected_pointers(&origins)?;
            let file = checkpoint.blobs.assemble_blob_file(&pointers)?;
            let metadata = describe_object(file.file_bytes, &pointers);
            self.files.push(BlobObject { metadata, file: objects.reuse_or_upload(file, None)? });
        }
        Ok(())
    }
}

/// Divides the origins into objects of at most `max_object_bytes`, or else of one origin. An unflushed
/// origin gets its own object, because each blob that it gains replaces that object.
fn group_origins(
    bytes_by_origin: BTreeMap<u64, u64>,
    max_object_bytes: u64,
    is_unflushed: impl Fn(u64) -> bool,
) -> Vec<Vec<u64>> {
    let (mut groups, mut free_bytes) = (Vec::<Vec<u64>>::new(), 0);
    for (origin, size_bytes) in bytes_by_origin {
        match groups.last_mut() {
            Some(group) if size_bytes <= free_bytes && !is_unflushed(origin) => group.push(origin),
            _ => {
                groups.push(vec![origin]);
                free_bytes = if is_unflushed(origin) { 0 } else { max_object_bytes };
            }
        }
        free_bytes = free_bytes.saturating_sub(size_bytes);
    }
    groups
}

/// The file takes the number of its last origin, which no other blob file of the version has.
fn describe_object(file_bytes: u64, index: &[BlobPointer]) -> BlobFileMetadata {
    let id = BlobFileId(index.last().map_or(0, |pointer| pointer.address.origin));
    BlobFileMetadata::for_blob_file(id, file_bytes, index)
}
