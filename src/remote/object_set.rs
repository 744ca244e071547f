//! The objects of a new version. Each is reused or else uploaded, and no content is uploaded twice.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::Inventory;
use super::names::ObjectId;
use super::source::SourceFile;
use super::upload::{UploadSummary, Uploader};
use super::version::{Derivation, PublishedFile, StoredObject};
use crate::error::Result;

pub struct ObjectSet<'a, 'scope, 'env> {
    pub inventory: Inventory<'a>,
    uploader: Uploader<'scope, 'env>,
    /// The number of the version to create.
    version_number: u64,
    /// The objects that were created for that version.
    new_ids: BTreeSet<ObjectId>,
}

impl<'a, 'scope, 'env> ObjectSet<'a, 'scope, 'env> {
    pub fn new(
        inventory: Inventory<'a>,
        uploader: Uploader<'scope, 'env>,
        version_number: u64,
    ) -> Self {
        Self { inventory, uploader, version_number, new_ids: BTreeSet::new() }
    }

    /// Starts to upload `file`, unless the bucket has a valid object with the same content.
    pub fn reuse_or_upload(
        &mut self,
        file: SourceFile,
        derivation: Option<Derivation>,
    ) -> Result<PublishedFile> {
        let hash = file.content.compute_object_hash();
        let new_id = ObjectId { hash, created_in_version: self.version_number };
        let id = self.inventory.find_previous_object(&file.content).unwrap_or(new_id);
        let object = Some(StoredObject { id, file_bytes: file.file_bytes });
        let published_file = PublishedFile { tail: file.tail.clone(), object, derivation };
        if id == new_id
            && self.new_ids.insert(id)
            && !self.inventory.has_orphan_object(id, &file.content)
        {
            self.uploader.start_upload(id, file)?;
        }
        Ok(published_file)
    }

    /// Waits for the uploads, and returns the known ETags of the objects of `files`.
    pub fn finish<'f>(
        self,
        files: impl Iterator<Item = &'f PublishedFile>,
    ) -> Result<(BTreeMap<ObjectId, String>, UploadSummary)> {
        let summary = self.uploader.finish()?;
        let get_etag = |file: &PublishedFile| {
            let id = file.object?.id;
            Some((
                id,
                summary.etags.get(&id).cloned().or_else(|| self.inventory.get_valid_etag(id))?,
            ))
        };
        Ok((files.filter_map(get_etag).collect(), summary))
    }
}
