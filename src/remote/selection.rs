//! Fetches the version that a reader is to show, while a publish may remove it.

use super::bucket::Bucket;
use super::history::{fetch_version, find_latest_version, list_versions};
use super::version::PublishedVersion;
use crate::error::{Error, Result};

const MAX_OPEN_ATTEMPTS: usize = 5;

/// Calls `open` with the latest version and its number. Returns `None` if no version follows
/// `known_number`.
pub fn with_latest_version<T>(
    bucket: &Bucket,
    known_number: u64,
    mut open: impl FnMut(u64, PublishedVersion) -> Result<T>,
) -> Result<Option<T>> {
    let mut number = find_latest_version(bucket, known_number)?;
    if number == known_number {
        return Ok(None);
    }
    // A later publish may remove the latest version while it is being opened.
    for _ in 0..MAX_OPEN_ATTEMPTS {
        let outcome = fetch_existing_version(bucket, number)
            .and_then(|version| open(number, version))
            .map(Some);
        if !matches!(outcome, Err(Error::Remote { .. })) {
            return outcome;
        }
        match find_latest_version(bucket, number) {
            Ok(latest_number) if latest_number > number => number = latest_number,
            _ => return outcome,
        }
    }
    Err(bucket.create_error("versions are removed faster than one can be opened. Increase `keep`"))
}

pub fn fetch_existing_version(bucket: &Bucket, number: u64) -> Result<PublishedVersion> {
    match fetch_version(bucket, number)? {
        Some(version) => Ok(version),
        None => Err(bucket.create_error(describe_missing_version(bucket, number)?)),
    }
}

fn describe_missing_version(bucket: &Bucket, number: u64) -> Result<String> {
    let numbers = list_versions(bucket)?;
    Ok(match numbers.first().zip(numbers.last()) {
        None => format!("it has no version {number}, and lists no other"),
        Some((oldest, latest)) if oldest == latest => {
            format!("it has no version {number}, only {latest}")
        }
        Some((oldest, latest)) => format!("it has no version {number}, only {oldest} to {latest}"),
    })
}
