//! Opens the requested or the latest version at a URL.

use std::sync::Arc;

use super::bucket::{Bucket, Timeouts};
use super::follower::{MountedVersion, UrlFollower};
use super::location::Location;
use super::reader::mount_version;
use super::selection::{fetch_existing_version, with_latest_version};
use super::version::PublishedVersion;
use crate::db::{Db, Options};
use crate::error::Result;
use crate::tools::{Examination, Verification};

const NOTHING_PUBLISHED: &str = "nothing has been published there";

impl Options {
    /// Opens a [published](Db::publish) store, read-only, and fetches its filters and indexes. The
    /// handle shows the version that it opened, until [`Db::catch_up`] moves it to the latest.
    pub fn open_url(&self, url: impl Into<Location>) -> Result<Db> {
        self.settings()?;
        open_version(&url.into(), |bucket, number, version| {
            let version = MountedVersion::mount(bucket, number, version)?;
            let (engine, follower) = UrlFollower::open(bucket, &version, &self.engine)?;
            self.start_following(&version.directory, engine, follower)
        })
    }

    /// [`verify`](Self::verify), for a published store. It downloads every file.
    pub fn verify_url(&self, url: impl Into<Location>) -> Result<Verification> {
        open_version(&url.into(), |bucket, _, version| {
            Examination::examine_directory(&mount_version(bucket, version)?)?.0.finish()
        })
    }
}

fn open_version<T>(
    location: &Location,
    open: impl Fn(&Arc<Bucket>, u64, PublishedVersion) -> Result<T>,
) -> Result<T> {
    let bucket = &Arc::new(Bucket::new(location, Timeouts::DEFAULT)?);
    if let Some(number) = bucket.address.version {
        return open(bucket, number, fetch_existing_version(bucket, number)?);
    }
    with_latest_version(bucket, 0, |number, version| open(bucket, number, version))?
        .ok_or_else(|| bucket.create_error(NOTHING_PUBLISHED))
}
