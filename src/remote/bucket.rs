//! Blocking requests for the objects under one URL.
//!
//! Requests run on the bucket's own runtime, and a caller only waits for a value. So a caller may
//! itself be inside an async runtime.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::http::{Connector, run_with_timeout_budget};
use super::location::{Address, Backend, Location};
use super::s3::{self, Secrets};
use crate::error::{Error, Result};
use crate::fs::Traffic;

/// The limit for an object that is fetched whole.
const MAX_OBJECT_BYTES: u64 = 1 << 30;
const THREAD_COUNT: usize = 2;
/// Each request takes a connection, and so a file descriptor.
const MAX_CONCURRENT_REQUESTS: usize = 128;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The longest wait for the next byte of a response.
    read: Duration,
    /// The limit for a request with all its retries and pages.
    total: Duration,
}

impl Timeouts {
    pub const DEFAULT: Self =
        Self { read: Duration::from_secs(15), total: Duration::from_secs(300) };
    /// The response to an upload starts only after its body is sent, so `read` includes the sending.
    /// `total` leaves time to send the body again.
    pub const UPLOAD: Self =
        Self { read: Duration::from_secs(280), total: Duration::from_secs(880) };
}

pub struct Bucket {
    pub address: Address,
    total_timeout: Duration,
    /// `None` only during `drop`.
    runtime: Option<Runtime>,
    shared: Arc<Shared>,
}

struct Shared {
    store: Arc<dyn ObjectStore>,
    secrets: Secrets,
    request_permits: Semaphore,
    request_count: Arc<AtomicU64>,
    received_bytes: AtomicU64,
}

/// One entry of a listing.
#[derive(Clone)]
pub struct ListedObject {
    /// The name within the listed directory.
    pub name: String,
    pub size_bytes: u64,
    pub etag: Option<String>,
}

/// A request in progress. Dropping it cancels the request.
pub struct PendingRequest<T> {
    url: String,
    outcome: Arc<OnceLock<Result<T, String>>>,
    task: Option<AbortHandle>,
}

impl<T: Clone> PendingRequest<T> {
    pub fn wait(&self) -> Result<T> {
        self.outcome
            .wait()
            .clone()
            .map_err(|reason| Error::Remote { url: self.url.clone(), reason })
    }

    pub fn has_failed(&self) -> bool {
        self.outcome.get().is_some_and(Result::is_err)
    }
}

impl<T> Drop for PendingRequest<T> {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

impl Bucket {
    /// Sends no request.
    pub fn new(location: &Location, timeouts: Timeouts) -> Result<Self> {
        let address = location.parse()?;
        let create_error = |reason| Error::Remote { url: address.url.clone(), reason };
        let request_count = Arc::new(AtomicU64::new(0));
        let (store, secrets): (Arc<dyn ObjectStore>, _) = match &address.backend {
            Backend::Directory(_) => {
                (Arc::new(LocalFileSystem::new().with_fsync(true)), Secrets::default())
            }
            Backend::S3 { bucket_name } => {
                let connector = Connector { request_count: request_count.clone() };
                let (client, secrets) =
                    s3::connect(bucket_name, location.get_variables(), timeouts.read, connector)
                        .map_err(create_error)?;
                (Arc::new(client), secrets)
            }
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(THREAD_COUNT)
            .thread_name("skipstone-remote")
            .enable_all()
            .build()
            .map_err(|error| create_error(error.to_string()))?;
        let shared = Arc::new(Shared {
            store,
            secrets,
            request_permits: Semaphore::new(MAX_CONCURRENT_REQUESTS),
            request_count,
            received_bytes: AtomicU64::new(0),
        });
        Ok(Self { address, total_timeout: timeouts.total, runtime: Some(runtime), shared })
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.address.backend, Backend::Directory(_))
    }

    pub fn get_traffic(&self) -> Traffic {
        Traffic {
            requests: self.shared.request_count.load(Relaxed),
            received_bytes: self.shared.received_bytes.load(Relaxed),
        }
    }

    pub fn get_object_url(&self, name: &str) -> String {
        format!("{}/{name}", self.address.url)
    }

    pub fn create_error(&self, reason: impl Into<String>) -> Error {
        Error::Remote { url: self.address.url.clone(), reason: reason.into() }
    }

    /// Starts `request` for the object `name`.
    pub fn start_request<T, F>(
        &self,
        name: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> PendingRequest<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let path = name.split('/').fold(self.address.prefix.clone(), Path::join);
        let request = run_with_timeout_budget(request(self.shared.store.clone(), path));
        let request = AssertUnwindSafe(request).catch_unwind();
        let (shared, outcome) = (self.shared.clone(), Arc::new(OnceLock::new()));
        let (task_outcome, timeout) = (outcome.clone(), self.total_timeout);
        // The HTTP client counts the requests to S3.
        if self.is_directory() {
            shared.request_count.fetch_add(1, Relaxed);
        }
        let task = async move {
            let _permit = shared.request_permits.acquire().await;
            let _ = task_outcome.set(match tokio::time::timeout(timeout, request).await {
                Ok(Ok(outcome)) => outcome.map_err(|error| shared.secrets.describe_error(&error)),
                Ok(Err(_)) => {
                    Err("the request could not be made. Check the AWS_* variables".into())
                }
                Err(_) => Err(format!("the request timed out after {timeout:?}")),
            });
        };
        let task = self.runtime.as_ref().map(|runtime| runtime.spawn(task).abort_handle());
        PendingRequest { url: self.get_object_url(name), outcome, task }
    }

    /// Lists the objects in `directory`. The listing may be incomplete or out of date.
    pub fn list_objects(&self, directory: &str) -> Result<Vec<ListedObject>> {
        let mut listing = self.start_request(directory, |store, path| async move {
            let objects = store.list_with_delimiter(Some(&path)).await?.objects.into_iter();
            Ok(Vec::from_iter(objects.filter_map(|object| {
                let name = object.location.filename()?.into();
                Some(ListedObject { name, size_bytes: object.size, etag: object.e_tag })
            })))
        });
        listing.url.clone_from(&self.address.url);
        listing.wait()
    }

    /// Fetches a whole object. The result is `None` if the object does not exist.
    pub fn get_object(&self, name: &str) -> PendingRequest<Option<Bytes>> {
        let shared = self.shared.clone();
        self.start_request(name, |store, path| async move {
            let response = match store.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                response => response?,
            };
            let (size_bytes, mut body) = (response.meta.size, Vec::new());
            if size_bytes > MAX_OBJECT_BYTES || body.try_reserve_exact(size_bytes as usize).is_err()
            {
                let reason = format!("the object is too large to load: {size_bytes} bytes");
                return Err(create_response_error(reason));
            }
            let mut chunks = response.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                body.extend_from_slice(&chunk);
            }
            Ok(Some(shared.count_received(body.into())))
        })
    }

    /// Fetches exactly `range` of an object.
    pub fn get_range(&self, name: &str, range: Range<u64>) -> PendingRequest<Bytes> {
        let shared = self.shared.clone();
        self.start_request(name, |store, path| async move {
            let expected_bytes = range.end - range.start;
            let bytes = shared.count_received(store.get_range(&path, range).await?);
            if bytes.len() as u64 != expected_bytes {
                return Err(create_response_error(format!(
                    "the response is truncated: expected {expected_bytes} bytes, got {}",
                    bytes.len()
                )));
            }
            Ok(bytes)
        })
    }

    /// Deletes the objects concurrently. An object that does not exist is no error.
    pub fn delete_objects(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let delete = |name: String| {
            self.start_request(&name, |store, path| async move {
                match store.delete(&path).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(()),
                    outcome => outcome,
                }
            })
        };
        Vec::from_iter(names.into_iter().map(delete)).iter().try_for_each(PendingRequest::wait)
    }
}

fn create_response_error(reason: String) -> object_store::Error {
    object_store::Error::Generic { store: "", source: reason.into() }
}

impl Shared {
    fn count_received(&self, bytes: Bytes) -> Bytes {
        self.received_bytes.fetch_add(bytes.len() as u64, Relaxed);
        bytes
    }
}

impl Drop for Bucket {
    /// Dropping the runtime would wait for its threads, which tokio forbids inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
