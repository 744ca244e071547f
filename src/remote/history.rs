//! The sequence of published versions: finding the latest, and appending one. There is no lock and
//! no clock. These rules make that safe, however long a step takes and wherever a publisher dies:
//!
//! 1. A publish that finds version N creates N + 1 or nothing. It uploads the files, and then puts
//!    the version object with `If-None-Match: *`.
//! 2. Version N + 1 uses only the objects of N and those that were uploaded for N + 1.
//! 3. So an object that was uploaded for N or earlier, and that N does not use, is used by no later
//!    version. Only such objects are removed.
//! 4. Versions are removed oldest first, and only after the hint object names a later one.
//!
//! A listing may omit objects or lag, but a GET must see every completed PUT. By rule 4, the
//! versions from the hint on are consecutive, so GETs alone find the latest. The listing covers a
//! hint that is missing or corrupt, or that a slow publisher has set back.
//!
//! A number is free again once its version is removed, so a slow publish can create a stale version.
//! A stale version is never the latest, so a publish checks afterwards that its version is.

use std::collections::BTreeSet;

use super::bucket::Bucket;
use super::names::{LATEST_HINT, VERSIONS, format_version_name, parse_version_name};
use super::version::PublishedVersion;
use super::writer::ObjectWriter;
use crate::coding::{append_checksum, verify_checksum};
use crate::engine::format::MAX_ID;
use crate::error::{Error, Result};

/// The version numbers that a listing shows.
pub fn list_versions(bucket: &Bucket) -> Result<BTreeSet<u64>> {
    let objects = bucket.list_objects(VERSIONS)?;
    Ok(objects.iter().filter_map(|object| parse_version_name(&object.name)).collect())
}

/// Returns `None` if version `number` does not exist.
pub fn fetch_version(bucket: &Bucket, number: u64) -> Result<Option<PublishedVersion>> {
    let name = format_version_name(number);
    let bytes = bucket.get_object(&name).wait()?;
    bytes.map(|bytes| PublishedVersion::decode(&bytes, &bucket.get_object_url(&name))).transpose()
}

/// Returns `None` if version `number` does not exist or is corrupt.
pub fn fetch_version_if_valid(bucket: &Bucket, number: u64) -> Result<Option<PublishedVersion>> {
    match fetch_version(bucket, number) {
        Err(Error::Corrupt { .. }) => Ok(None),
        outcome => outcome,
    }
}

/// Returns the latest listed version below `number` that is valid.
pub fn fetch_earlier_version(bucket: &Bucket, number: u64) -> Result<Option<PublishedVersion>> {
    let numbers = list_versions(bucket)?;
    let mut earlier_numbers = numbers.range(..number).rev();
    earlier_numbers
        .find_map(|&number| fetch_version_if_valid(bucket, number).transpose())
        .transpose()
}

pub fn has_version(bucket: &Bucket, number: u64) -> Result<bool> {
    Ok(bucket.get_object(&format_version_name(number)).wait()?.is_some())
}

/// Returns the number of the latest version, which is at least `known_number`. Zero means that
/// nothing is published.
pub fn find_latest_version(bucket: &Bucket, known_number: u64) -> Result<u64> {
    let hint = bucket.get_object(LATEST_HINT);
    let listed_number = list_versions(bucket)?.pop_last().unwrap_or(0);
    let hinted_number = hint.wait()?.and_then(|bytes| decode_hint(&bytes)).unwrap_or(0);
    let mut number = known_number.max(listed_number).max(hinted_number);
    loop {
        match fetch_version(bucket, number + 1) {
            Ok(Some(_)) => number += 1,
            Ok(None) => return Ok(number),
            // Stop here, since some servers answer every GET with the same page.
            Err(Error::Corrupt { .. }) => return Ok(number + 1),
            Err(error) => return Err(error),
        }
    }
}

/// Fails unless the server rejects a conditional put of an existing object, as rule 1 requires.
/// The test object is the hint, so a server that fails the test loses no data.
pub fn check_conditional_put(
    bucket: &Bucket,
    writer: &ObjectWriter,
    latest_number: u64,
) -> Result<()> {
    let create_hint = || writer.create_object(LATEST_HINT, encode_hint(latest_number));
    if create_hint()? && create_hint()? {
        return Err(bucket.create_error(
            "the server ignores `If-None-Match: *` on a put, so concurrent publishes could \
            overwrite each other's versions. Nothing was published",
        ));
    }
    Ok(())
}

/// Creates version `number`, whose files are uploaded. Fails unless it is then the latest.
pub fn commit_version(
    bucket: &Bucket,
    writer: &ObjectWriter,
    number: u64,
    version: &PublishedVersion,
) -> Result<()> {
    let name = format_version_name(number);
    let is_created = writer.create_object(&name, version.encode())?;
    // If the response was lost, the retry finds the object that the first attempt created.
    let is_ours = is_created
        || fetch_version_if_valid(bucket, number)?
            .is_some_and(|found| found.files == version.files);
    if is_ours && find_latest_version(bucket, number)? == number {
        return Ok(());
    }
    // While its predecessor exists the version is not stale, and deleting it would break rule 4.
    if is_created && !has_version(bucket, number - 1)? {
        bucket.delete_objects([name])?;
    }
    Err(bucket.create_error(
        "a concurrent publish has overtaken this one. Publish again to replace its version",
    ))
}

/// Writes `number` to the hint, or a later number if a concurrent publish has created one.
pub fn update_hint(bucket: &Bucket, writer: &ObjectWriter, mut number: u64) -> Result<()> {
    loop {
        writer.put_object(LATEST_HINT, [Ok(encode_hint(number))].into_iter())?;
        match find_latest_version(bucket, number)? {
            latest_number if latest_number > number => number = latest_number,
            _ => return Ok(()),
        }
    }
}

/// `| version number: u64 | crc: u32 |`
fn encode_hint(number: u64) -> Vec<u8> {
    let mut bytes = number.to_le_bytes().to_vec();
    append_checksum(&mut bytes, 0);
    bytes
}

fn decode_hint(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(verify_checksum(bytes)?.try_into().ok()?))
        .filter(|&number| number < MAX_ID)
}
