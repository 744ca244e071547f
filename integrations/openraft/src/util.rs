//! Serialization, and calls to blocking code from async code.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use skipstone::Readable;

/// Shared by the log store and the state machine, which use different keys.
pub const METADATA_KEYSPACE: &str = "raft/metadata";

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_vec(value).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes_exact(bytes).map_err(|error| {
        let message = format!("cannot decode {}: {error}", std::any::type_name::<T>());
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
}

pub fn get_decoded<T: DeserializeOwned>(
    reader: &impl Readable,
    key: &str,
) -> io::Result<Option<T>> {
    reader.get(key)?.map(|bytes| decode(&bytes)).transpose()
}

/// Calls `function` with a clone of `handle` on Tokio's blocking pool, so that its I/O delays no
/// other task.
pub async fn run_blocking<H: Clone + Send + Sync + 'static, T: Send + 'static>(
    handle: &H,
    function: impl FnOnce(H) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let handle = handle.clone();
    tokio::task::spawn_blocking(move || function(handle)).await?
}
