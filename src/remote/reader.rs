//! A published version as a read-only file system, on which a store opens as on any other.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::bucket::{Bucket, PendingRequest};
use super::version::{PublishedFile, PublishedVersion};
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::error::Result;
use crate::fs::{FileSystem, Lock, LockMode, ReadAhead, ReadFile, Traffic, WriteFile};

/// The engine sizes its read buffers by a file's size. A version object's claim of a larger size
/// than this is first confirmed with the server.
pub const MAX_UNCONFIRMED_FILE_BYTES: u64 = 128 << 20;

/// Returns the directory that holds the files of `version`.
pub fn mount_version(bucket: &Arc<Bucket>, version: PublishedVersion) -> Result<Directory> {
    let large_objects =
        version.iterate_objects().filter(|object| object.file_bytes > MAX_UNCONFIRMED_FILE_BYTES);
    let requests = Vec::from_iter(large_objects.map(|object| {
        let (name, size_bytes) = (object.id.format_name(), object.file_bytes);
        (bucket.get_range(&name, size_bytes - 1..size_bytes), size_bytes)
    }));
    for (request, size_bytes) in requests {
        request.wait().map_err(|error| {
            bucket
                .create_error(format!("cannot confirm a file size of {size_bytes} bytes: {error}"))
        })?;
    }
    Ok(mount_files(bucket, version.files.into_iter()))
}

/// Returns a directory that holds `files`. It sends no request.
pub fn mount_files(
    bucket: &Arc<Bucket>,
    files: impl Iterator<Item = (FileName, PublishedFile)>,
) -> Directory {
    let files = files.map(|(name, file)| {
        let file = RemoteFile { bucket: bucket.clone(), file, read_aheads: Mutex::default() };
        (name.to_string(), Arc::new(file))
    });
    let fs = Arc::new(RemoteFs { bucket: bucket.clone(), files: files.collect() });
    Directory::new(fs, bucket.address.url.clone().into())
}

struct RemoteFs {
    bucket: Arc<Bucket>,
    files: HashMap<String, Arc<RemoteFile>>,
}

struct RemoteFile {
    bucket: Arc<Bucket>,
    file: PublishedFile,
    read_aheads: Mutex<Vec<Weak<RangeRequest>>>,
}

struct RangeRequest {
    range: Range<u64>,
    response: PendingRequest<Bytes>,
}

impl std::fmt::Debug for RemoteFs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.bucket.address.url)
    }
}

fn refuse_write<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl FileSystem for RemoteFs {
    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Ok(self.files.keys().cloned().collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        let file = path.file_name().and_then(|name| self.files.get(name.to_str()?));
        Ok(Box::new(file.ok_or(ErrorKind::NotFound)?.clone()))
    }

    /// A published version is immutable, so it needs no lock.
    fn lock(&self, _: &Path, _: LockMode) -> io::Result<Lock> {
        Ok(Box::new(()))
    }

    /// A file takes no descriptor, and must stay open, since a later version may reuse its name.
    fn open_file_budget(&self) -> usize {
        usize::MAX
    }

    fn traffic(&self) -> Option<Traffic> {
        Some(self.bucket.get_traffic())
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        refuse_write()
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        refuse_write()
    }

    fn create(&self, _: &Path) -> io::Result<Box<dyn WriteFile>> {
        refuse_write()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refuse_write()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refuse_write()
    }
}

impl RemoteFile {
    /// Returns a read-ahead that covers `range`, or else starts a request for it. Returns `None` if
    /// `range` is empty or the file has no object.
    fn request_range(&self, range: Range<u64>) -> Option<Arc<RangeRequest>> {
        let object = self.file.object.filter(|_| !range.is_empty())?;
        let covers_range = |request: &Arc<RangeRequest>| {
            request.range.start <= range.start
                && range.end <= request.range.end
                && !request.response.has_failed()
        };
        let read_ahead =
            self.read_aheads.lock().iter().filter_map(Weak::upgrade).find(covers_range);
        read_ahead.or_else(|| {
            let response = self.bucket.get_range(&object.id.format_name(), range.clone());
            Some(Arc::new(RangeRequest { range, response }))
        })
    }
}

impl ReadFile for Arc<RemoteFile> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.get_size_bytes())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (size_bytes, tail) = (self.file.get_size_bytes(), &self.file.tail);
        let range = offset..offset.saturating_add(buffer.len() as u64);
        if range.end > size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if let Some(start) = offset.checked_sub(size_bytes - tail.len() as u64) {
            buffer.copy_from_slice(&tail[start as usize..][..buffer.len()]);
        } else if let Some(request) = self.request_range(range) {
            let bytes = request.response.wait().map_err(io::Error::other)?;
            let start = (offset - request.range.start) as usize;
            buffer.copy_from_slice(&bytes[start..][..buffer.len()]);
        }
        Ok(())
    }

    fn read_ahead(&self, range: Range<u64>) -> Option<ReadAhead> {
        // A corrupt index can give a range past the end, and that request would fail the reads within it.
        let request = self.request_range(range.start..range.end.min(self.file.get_size_bytes()))?;
        let mut read_aheads = self.read_aheads.lock();
        read_aheads.retain(|earlier| {
            earlier.strong_count() > 0 && earlier.as_ptr() != Arc::as_ptr(&request)
        });
        read_aheads.push(Arc::downgrade(&request));
        Some(Box::new(request))
    }
}
