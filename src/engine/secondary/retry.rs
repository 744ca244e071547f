//! A reader without a lock may find a file deleted, or a log with a gap that is being filled. Both
//! look like corruption, but only corruption is still there when the manifest has been read again.

use std::path::Path;

use crate::error::{Error, Result};

/// An error is final once this many consecutive attempts have failed at the same file and offset.
const FINAL_FAILURE_COUNT: usize = 3;
const MAX_ATTEMPT_COUNT: usize = 1000;

/// Calls `attempt` until it succeeds, or has an error that no race explains. Its argument is true if
/// a repeat of the last error would be final. `path` is the store's directory.
pub fn retry_races<T>(path: &Path, mut attempt: impl FnMut(bool) -> Result<T>) -> Result<T> {
    let (mut last_location, mut failure_count) = (None, 0);
    for _ in 0..MAX_ATTEMPT_COUNT {
        let error = match attempt(failure_count + 1 == FINAL_FAILURE_COUNT) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let location = Some(match &error {
            Error::Corrupt { path, offset, .. } => (path.clone(), *offset),
            Error::Outdated { path } => (path.clone(), 0),
            _ => return Err(error),
        });
        failure_count = if location == last_location { failure_count + 1 } else { 1 };
        if failure_count == FINAL_FAILURE_COUNT {
            return Err(error);
        }
        last_location = location;
    }
    Err(Error::Outdated { path: path.to_owned() })
}
