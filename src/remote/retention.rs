//! Removes old versions, and the objects that no kept version uses. `history` has the rules that
//! make this safe beside other publishers.

use std::collections::BTreeSet;

use super::bucket::Bucket;
use super::history::{fetch_version_if_valid, find_latest_version, has_version, list_versions};
use super::names::{FILES, ObjectId, format_version_name};
use super::version::PublishedVersion;
use super::writer::ObjectWriter;
use crate::error::Result;

#[derive(Default)]
pub struct Removal {
    pub version_count: u64,
    pub file_count: u64,
    /// A kept version that could not be read. Nothing is removed in that case.
    pub unreadable_version: Option<u64>,
}

/// Keeps the `keep_count` versions that end with `latest`, whose number is `latest_number`.
pub fn remove_old_versions(
    bucket: &Bucket,
    writer: &ObjectWriter,
    keep_count: u64,
    latest_number: u64,
    latest: &PublishedVersion,
) -> Result<Removal> {
    let listed_numbers = list_versions(bucket)?;
    let objects = bucket.list_objects(FILES)?;
    let mut unused_ids: BTreeSet<_> = objects
        .iter()
        .filter_map(|object| ObjectId::parse(&object.name))
        .filter(|id| id.created_in_version <= latest_number)
        .collect();
    let mut keep_objects = |version: &PublishedVersion| {
        version.iterate_objects().for_each(|object| _ = unused_ids.remove(&object.id));
    };
    keep_objects(latest);

    // The kept versions are found by number, since the listing may omit some.
    let last_old_number = latest_number.saturating_sub(keep_count);
    let mut unreadable_version = None;
    for number in (last_old_number + 1..=latest_number).rev() {
        if let Some(version) = fetch_version_if_valid(bucket, number)? {
            keep_objects(&version);
            continue;
        }
        let is_before_history = number < latest_number
            && listed_numbers.first().is_none_or(|&oldest| number < oldest)
            && !has_version(bucket, number)?
            && !has_version(bucket, number - 1)?;
        unreadable_version = (!is_before_history).then_some(number);
        break;
    }
    // A later publish applies its own retention.
    if find_latest_version(bucket, latest_number)? != latest_number {
        return Ok(Removal::default());
    }
    if unreadable_version.is_some() {
        return Ok(Removal { unreadable_version, ..Removal::default() });
    }

    let mut old_numbers = BTreeSet::from_iter(listed_numbers.range(..=last_old_number).copied());
    for number in (1..=last_old_number).rev() {
        if !old_numbers.contains(&number) && !has_version(bucket, number)? {
            break;
        }
        old_numbers.insert(number);
    }
    // Versions are deleted before their objects, so that every existing version is complete.
    for &number in &old_numbers {
        bucket.delete_objects([format_version_name(number)])?;
    }
    bucket.delete_objects(unused_ids.iter().map(|id| id.format_name()))?;
    writer.remove_incomplete_uploads(latest_number)?;
    Ok(Removal {
        version_count: old_numbers.len() as u64,
        file_count: unused_ids.len() as u64,
        unreadable_version: None,
    })
}
