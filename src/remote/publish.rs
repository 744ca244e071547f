//! `Db::publish`: its options, its steps and its report.

use std::sync::Arc;
use std::thread;

use super::bucket::{Bucket, Timeouts};
use super::history::{
    check_conditional_put, commit_version, fetch_earlier_version, fetch_version_if_valid,
    find_latest_version, update_hint,
};
use super::inventory::Inventory;
use super::location::Location;
use super::object_set::ObjectSet;
use super::planner::{PlanInputs, build_version};
use super::retention::{Removal, remove_old_versions};
use super::source::{Checkpoint, get_store_id, prefer_closed_error, read_permissions};
use super::upload::Uploader;
use super::writer::ObjectWriter;
use crate::db::Db;
use crate::engine::format::StoreId;
use crate::error::{Error, Result};

/// Which versions stay readable after a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Nothing is removed.
    All,
    /// This many of the latest versions, including the new one. The count must be at least 1.
    Last(usize),
}

/// The options of [`Db::publish_with_options`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PublishOptions {
    keep: Option<Keep>,
    purge: bool,
    verify: bool,
    replace: bool,
}

impl PublishOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which versions stay readable. The default is [`Keep::All`], or `Keep::Last(1)` with
    /// [`purge`](Self::purge).
    pub fn keep(self, keep: Keep) -> Self {
        Self { keep: Some(keep), ..self }
    }

    /// Whether to replace the published objects that hold deleted, overwritten or expired values. The
    /// older versions use those objects, so they are removed unless [`keep`](Self::keep) is set.
    pub fn purge(self, purge: bool) -> Self {
        Self { purge, ..self }
    }

    /// Whether to download and verify an S3 object before reusing it, even if its size and ETag
    /// are unchanged.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Whether to publish even if the URL holds a store with another ID. That store's versions
    /// stay readable until [`keep`](Self::keep) removes them.
    ///
    /// ```
    /// use skipstone::Options;
    /// use skipstone::remote::{Keep, PublishOptions};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let url = &format!("file://{}", directory.path().display());
    /// Options::new().open_in_memory()?.publish(url, Keep::All)?;
    ///
    /// let rebuilt = Options::new().open_in_memory()?;
    /// assert!(rebuilt.publish(url, Keep::All).is_err());
    /// rebuilt.publish_with_options(url, &PublishOptions::new().replace(true))?;
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }
}

/// What [`Db::publish`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The number of the version that now shows the store. Numbers start at 1.
    pub version: u64,
    /// False if the latest version was identical already.
    pub is_new: bool,
    /// The number of tables, filter files and blob files in the version.
    pub files: u64,
    /// The number of files that were uploaded.
    pub uploaded_files: u64,
    /// The total size of the uploaded files.
    pub uploaded_bytes: u64,
    /// The number of old versions that were removed.
    pub removed_versions: u64,
    /// The number of files that were removed because no kept version uses them.
    pub removed_files: u64,
    /// A kept version that is missing or corrupt. Its files are unknown, so nothing was removed.
    pub unreadable_version: Option<u64>,
}

impl Db {
    /// Uploads a [checkpoint](Self::checkpoint) as the next version at `url`, while reads and
    /// writes continue. Valid objects of the latest version are reused, and no uploaded object
    /// holds a deleted, overwritten or expired value.
    ///
    /// Wherever this stops, a reader sees the complete old version or the complete new one. Of two
    /// concurrent publishes, one succeeds, and the other may return [`Error::Remote`].
    ///
    /// If `url` holds a store with another ID, this changes nothing and returns [`Error::Remote`].
    /// [`PublishOptions::replace`] overrides that check.
    pub fn publish(&self, url: impl Into<Location>, keep: Keep) -> Result<Published> {
        self.publish_with_options(url, &PublishOptions::new().keep(keep))
    }

    /// [`publish`](Self::publish), with more options.
    ///
    /// ```
    /// use skipstone::remote::{Keep, PublishOptions};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let url = &format!("file://{}", directory.path().display());
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("password", "hunter2")?;
    /// db.publish(url, Keep::All)?;
    ///
    /// db.remove("password")?;
    /// let published = db.publish_with_options(url, &PublishOptions::new().purge(true))?;
    /// assert_eq!((published.removed_versions, published.removed_files), (1, 1));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn publish_with_options(
        &self,
        url: impl Into<Location>,
        options: &PublishOptions,
    ) -> Result<Published> {
        match publish_store(self, &url.into(), options) {
            result @ Err(Error::Remote { .. }) => result,
            result => prefer_closed_error(self, result),
        }
    }
}

fn publish_store(db: &Db, location: &Location, options: &PublishOptions) -> Result<Published> {
    let keep = options.keep.unwrap_or(if options.purge { Keep::Last(1) } else { Keep::All });
    if keep == Keep::Last(0) {
        return Err(Error::invalid("keep", 0, "at least 1"));
    }
    let bucket = &Arc::new(Bucket::new(location, Timeouts::DEFAULT)?);
    if bucket.address.version.is_some() {
        return Err(bucket.create_error("a publish creates the next version, so omit ?version"));
    }
    let store_id = get_store_id(db)?;

    // Find the latest version before taking the checkpoint. Otherwise an earlier state of the store
    // could replace a later one.
    let latest_number = find_latest_version(bucket, 0)?;
    let latest = match latest_number {
        0 => Some(Default::default()),
        number => fetch_version_if_valid(bucket, number)?,
    };
    if !options.replace {
        // A corrupt latest version must not expose the earlier ones to another store's retention.
        let published_id = match &latest {
            Some(version) => version.store_id,
            None => {
                fetch_earlier_version(bucket, latest_number)?.and_then(|version| version.store_id)
            }
        };
        check_store_id(bucket, published_id, store_id)?;
    }

    // Opening the writer can change permissions at `location`, so it follows the store ID check.
    let writer = &ObjectWriter::open(location, read_permissions(db)?)?;
    check_conditional_put(bucket, writer, latest_number)?;
    let previous = &latest.unwrap_or_default();
    let inventory = Inventory::load(bucket, previous, options.verify)?;
    let checkpoint = Checkpoint::create(db)?;

    let (version_number, purge) = (latest_number + 1, options.purge);
    let inputs = PlanInputs { checkpoint: &checkpoint, previous, purge };
    let (version, uploads) = thread::scope(|scope| {
        let uploader = Uploader::new(scope, writer);
        build_version(inputs, ObjectSet::new(inventory, uploader, version_number))
    })?;
    drop(checkpoint);

    let is_new = version.files != previous.files;
    let number = if is_new { version_number } else { latest_number };
    if is_new {
        commit_version(bucket, writer, number, &version)?;
    }
    let removal = update_hint(bucket, writer, number).and_then(|()| match keep {
        Keep::All => Ok(Removal::default()),
        Keep::Last(count) => remove_old_versions(bucket, writer, count as u64, number, &version),
    });
    let removal = removal.map_err(|error| {
        bucket
            .create_error(format!("version {number} is published, but older ones remain: {error}"))
    })?;
    Ok(Published {
        version: number,
        is_new,
        files: version.iterate_objects().count() as u64,
        uploaded_files: uploads.file_count,
        uploaded_bytes: uploads.size_bytes,
        removed_versions: removal.version_count,
        removed_files: removal.file_count,
        unreadable_version: removal.unreadable_version,
    })
}

/// Fails if `published_id` is known and differs from `source_id`.
fn check_store_id(
    bucket: &Bucket,
    published_id: Option<StoreId>,
    source_id: Option<StoreId>,
) -> Result<()> {
    let Some(published_id) = published_id.filter(|&id| Some(id) != source_id) else {
        return Ok(());
    };
    let source = source_id.map_or("format 1 and no ID".into(), |id| format!("ID {id}"));
    Err(bucket.create_error(format!(
        "it holds the store with ID {published_id}, but the source store has {source}. To replace \
        the published store, use `--replace` or `PublishOptions::replace`"
    )))
}
