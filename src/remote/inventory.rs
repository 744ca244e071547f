//! Finds the objects in the bucket that a publish can reuse.
//!
//! An object is reused only if it is valid. On S3 it is valid if the listing shows the size and the
//! ETag that the previous version recorded. Any other object is downloaded and verified, as is
//! every file in a directory, where nothing records a change of content.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::bucket::{Bucket, ListedObject};
use super::content::{Content, ContentVerifier};
use super::mask::KeyMask;
use super::names::{FILES, ObjectId};
use super::reader::mount_files;
use super::version::{PublishedFile, PublishedVersion};
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::error::Result;

pub struct Inventory<'a> {
    bucket: &'a Arc<Bucket>,
    previous: &'a PublishedVersion,
    previous_ids_by_hash: HashMap<u128, ObjectId>,
    listed_objects: BTreeMap<ObjectId, ListedObject>,
    trusts_etags: bool,
    /// Whether each object that was checked is valid.
    results: BTreeMap<ObjectId, bool>,
}

impl<'a> Inventory<'a> {
    pub fn load(
        bucket: &'a Arc<Bucket>,
        previous: &'a PublishedVersion,
        verify: bool,
    ) -> Result<Self> {
        let parse = |object: ListedObject| Some((ObjectId::parse(&object.name)?, object));
        let previous_ids = previous.iterate_objects().map(|object| (object.id.hash, object.id));
        Ok(Self {
            bucket,
            previous,
            previous_ids_by_hash: previous_ids.collect(),
            listed_objects: bucket.list_objects(FILES)?.into_iter().filter_map(parse).collect(),
            trusts_etags: !verify && !bucket.is_directory(),
            results: BTreeMap::new(),
        })
    }

    /// Returns a valid object of the previous version that has `content`.
    pub fn find_previous_object(&mut self, content: &Content) -> Option<ObjectId> {
        let id = *self.previous_ids_by_hash.get(&content.compute_object_hash())?;
        self.is_valid(id, content).then_some(id)
    }

    /// Whether an interrupted publish has uploaded `content` as `id` already.
    pub fn has_orphan_object(&mut self, id: ObjectId, content: &Content) -> bool {
        self.listed_objects.contains_key(&id) && self.is_valid(id, content)
    }

    /// Whether the object `id` has `content`. A failed request gives `false`, since uploading the
    /// content again is always safe.
    pub fn is_valid(&mut self, id: ObjectId, content: &Content) -> bool {
        let (listed, recorded_etag) = (self.listed_objects.get(&id), self.previous.etags.get(&id));
        let check_object = || match listed {
            Some(listed) if listed.size_bytes != content.get_size_bytes() => false,
            Some(ListedObject { etag: Some(etag), .. })
                if self.trusts_etags
                    && recorded_etag.is_some_and(|recorded| is_same_etag(recorded, etag)) =>
            {
                true
            }
            _ => verify_object(self.bucket, id, content).unwrap_or(false),
        };
        *self.results.entry(id).or_insert_with(check_object)
    }

    /// The ETag to record for the object `id`, if it was found valid.
    pub fn get_valid_etag(&self, id: ObjectId) -> Option<String> {
        self.results.get(&id).filter(|&&is_valid| is_valid && !self.bucket.is_directory())?;
        self.listed_objects.get(&id)?.etag.clone()
    }

    /// Returns a directory of some `files` of the previous version. Their sizes are not confirmed.
    pub fn mount_files<'f>(
        &self,
        files: impl Iterator<Item = (&'f FileName, &'f PublishedFile)>,
    ) -> Directory {
        mount_files(self.bucket, files.map(|(name, file)| (*name, file.clone())))
    }

    /// Fetches the mask of a purged table, whose source has `key_count` keys. Returns `None` if
    /// `file` is not purged.
    pub fn fetch_mask(&self, file: &PublishedFile, key_count: u64) -> Result<Option<KeyMask>> {
        let Some((object, derivation)) = file.object.zip(file.derivation) else { return Ok(None) };
        let name = object.id.format_name();
        if derivation.mask_bytes == key_count.div_ceil(8) {
            let range = object.file_bytes..object.file_bytes + derivation.mask_bytes;
            let bytes = self.bucket.get_range(&name, range).wait()?;
            if xxh3_128(&[&file.tail, &bytes[..]].concat()) == object.id.hash {
                return Ok(Some(KeyMask::from_bytes(bytes.into())));
            }
        }
        Err(self.bucket.create_error(format!("{name} has no valid mask of {key_count} keys")))
    }
}

/// Some servers quote an ETag in a header but not in a listing.
fn is_same_etag(left: &str, right: &str) -> bool {
    left.trim_matches('"') == right.trim_matches('"')
}

fn verify_object(bucket: &Bucket, id: ObjectId, content: &Content) -> Result<bool> {
    let (name, mut verifier) = (id.format_name(), ContentVerifier::new(content));
    let mut requests =
        content.split_into_parts().map(|range| bucket.get_range(&name, range)).peekable();
    while let Some(request) = requests.next() {
        // Start the next request before waiting for this one.
        requests.peek();
        verifier.add_bytes(&request.wait()?);
    }
    Ok(verifier.is_match())
}
