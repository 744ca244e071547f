//! Writes objects, to S3 or to a directory. Each object appears whole or not at all.

use std::sync::Arc;

use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::Mutex;

use super::bucket::{Bucket, Timeouts};
use super::directory::DirectoryWriter;
use super::location::{Backend, Location};
use super::permissions::Permissions;
use crate::error::Result;

/// A larger object is uploaded in parts of this size. S3 requires at least 5 MiB for each part but
/// the last.
pub const PART_BYTES: u64 = 8 << 20;

pub enum ObjectWriter {
    S3(Bucket),
    Directory(DirectoryWriter),
}

impl ObjectWriter {
    /// `permissions` applies only to a directory.
    pub fn open(location: &Location, permissions: Permissions) -> Result<Self> {
        match location.parse()?.backend {
            Backend::S3 { .. } => Bucket::new(location, Timeouts::UPLOAD).map(Self::S3),
            Backend::Directory(root) => {
                DirectoryWriter::open(&root, permissions).map(Self::Directory)
            }
        }
    }

    /// Writes the object `name` unless it exists, and returns whether it did.
    pub fn create_object(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let bucket = match self {
            Self::S3(bucket) => bucket,
            Self::Directory(directory) => return directory.create_object(name, bytes),
        };
        let request = bucket.start_request(name, |store, path| async move {
            match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        });
        request.wait()
    }

    /// Writes the object `name` from `parts`, replacing any object of that name, and returns its
    /// ETag. If a part is an error, nothing is written.
    pub fn put_object(
        &self,
        name: &str,
        mut parts: impl ExactSizeIterator<Item = Result<Vec<u8>>>,
    ) -> Result<Option<String>> {
        match self {
            Self::Directory(directory) => directory.put_object(name, parts).map(|()| None),
            Self::S3(bucket) if parts.len() > 1 => put_multipart(bucket, name, parts),
            Self::S3(bucket) => {
                let bytes = parts.next().transpose()?.unwrap_or_default();
                let request = bucket.start_request(name, |store, path| async move {
                    Ok(store.put(&path, bytes.into()).await?.e_tag)
                });
                request.wait()
            }
        }
    }

    /// Removes what killed uploads for the versions through `last_version` left in a directory.
    /// On S3, the parts of an incomplete upload cannot be read.
    pub fn remove_incomplete_uploads(&self, last_version: u64) -> Result<()> {
        match self {
            Self::S3(_) => Ok(()),
            Self::Directory(directory) => directory.remove_incomplete_uploads(last_version),
        }
    }
}

fn put_multipart(
    bucket: &Bucket,
    name: &str,
    mut parts: impl Iterator<Item = Result<Vec<u8>>>,
) -> Result<Option<String>> {
    let start_upload = |store: Arc<dyn ObjectStore>, path| async move {
        Ok(Arc::new(Mutex::new(store.put_multipart(&path).await?)))
    };
    let upload = bucket.start_request(name, start_upload).wait()?;
    let outcome = parts.try_for_each(|part| {
        let (upload, part) = (upload.clone(), part?);
        let put_part = |_, _| async move { upload.lock().await.put_part(part.into()).await };
        bucket.start_request(name, put_part).wait()
    });
    let is_complete = outcome.is_ok();
    let last_request = bucket.start_request(name, |_, _| async move {
        let mut upload = upload.lock().await;
        match is_complete {
            true => Ok(upload.complete().await?.e_tag),
            false => upload.abort().await.map(|()| None),
        }
    });
    outcome.and(last_request.wait())
}
