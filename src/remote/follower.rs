//! Moves a reader of a URL from one published version to a later one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bucket::Bucket;
use super::reader::mount_version;
use super::selection::with_latest_version;
use super::version::{PublishedVersion, StoredObject};
use crate::engine::components::Engine;
use crate::engine::directory::{Directory, PinnedFiles};
use crate::engine::format::FileName;
use crate::engine::recovery::open_empty_engine;
use crate::engine::secondary::{Follower, PendingState};
use crate::engine::settings::OpenOptions;
use crate::engine::version::{Manifest, load_manifest};
use crate::error::Result;

pub struct UrlFollower {
    bucket: Arc<Bucket>,
    version_number: u64,
    /// The object that holds each file of that version.
    objects: BTreeMap<FileName, Option<StoredObject>>,
}

/// A published version that can be read.
pub struct MountedVersion {
    pub directory: Directory,
    number: u64,
    manifest: Manifest,
    objects: BTreeMap<FileName, Option<StoredObject>>,
}

impl MountedVersion {
    pub fn mount(bucket: &Arc<Bucket>, number: u64, version: PublishedVersion) -> Result<Self> {
        let objects = version.files.iter().map(|(&name, file)| (name, file.object)).collect();
        let directory = mount_version(bucket, version)?;
        let manifest = load_manifest(&directory, directory.list()?.as_deref())?.manifest;
        Ok(Self { directory, number, manifest, objects })
    }
}

impl UrlFollower {
    /// Returns an engine that shows `version`, and its follower.
    pub fn open(
        bucket: &Arc<Bucket>,
        version: &MountedVersion,
        options: &OpenOptions,
    ) -> Result<(Engine, Self)> {
        let directory = version.directory.pin_files([].into_iter(), &PinnedFiles::default())?;
        let engine = open_empty_engine(directory, options, &version.manifest)?;
        let mut follower =
            Self { bucket: bucket.clone(), version_number: 0, objects: BTreeMap::new() };
        follower.install_version(&engine, version)?;
        Ok((engine, follower))
    }

    fn install_version(&mut self, engine: &Engine, version: &MountedVersion) -> Result<()> {
        let MountedVersion { directory, number, manifest, objects } = version;
        // A file without an object is wholly in the version object, so it costs nothing to replace.
        let is_replaced = |name: &&FileName| {
            objects
                .get(name)
                .is_some_and(|object| object.is_none() || *object != self.objects[name])
        };
        let replaced_files = self.objects.keys().filter(is_replaced).copied().collect();
        let pending = PendingState::with_manifest(engine, manifest, directory, replaced_files)?;
        // A version may be a restored or a replaced store. Any later sequence reads all of its entries.
        let sequence = manifest
            .state
            .flushed_sequence
            .max(pending.get_current_sequence().plus((self.version_number > 0).into()));
        pending.install(Vec::new(), sequence, false)?;
        (self.version_number, self.objects) = (*number, objects.clone());
        Ok(())
    }
}

impl Follower for UrlFollower {
    /// A URL that names a version stays at that version.
    fn catch_up(&mut self, engine: &Engine) -> Result<()> {
        let bucket = &self.bucket.clone();
        if bucket.address.version.is_none() {
            with_latest_version(bucket, self.version_number, |number, version| {
                self.install_version(engine, &MountedVersion::mount(bucket, number, version)?)
            })?;
        }
        Ok(())
    }
}
