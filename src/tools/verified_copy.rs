//! Copies the files of a checkpoint, and verifies the copies.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::report::{FileReport, Harm};
use super::verify_blobs::BlobExamination;
use super::verify_table::{TableExamination, examine_table};
use crate::engine::checkpoint::CheckpointFiles;
use crate::engine::directory::Directory;
use crate::engine::format::{FileName, FilterRecord, TableMetadata, WalId};
use crate::engine::table::TableContext;
use crate::error::{Error, IoContext, Result};

pub fn copy_shared_file(source: &Directory, name: FileName, target: &Directory) -> Result<()> {
    match (name, source.copy_file(name, target)) {
        // `verify_copy` drops a filter whose file is missing.
        (FileName::Filter(_), Err(Error::Corrupt { .. })) => Ok(()),
        (_, result) => result,
    }
}

/// Verifies the files of `checkpoint` in `target`, except for `linked_files`. A corrupt filter is
/// removed from the checkpoint's manifest. Any other corruption is an error that names the source's file.
pub fn verify_copy(
    checkpoint: &mut CheckpointFiles,
    target: &Directory,
    linked_files: &BTreeSet<FileName>,
) -> Result<()> {
    let source = checkpoint.get_source_directory();
    let is_copied = |name| checkpoint.shared_files.contains(&name) && !linked_files.contains(&name);
    let (context, mut corrupt_filters) = (TableContext::without_cache(target, 1), BTreeSet::new());
    let mut blobs = BlobExamination::new(&context);
    let mut blob_files = checkpoint.manifest.state.blob_files.clone();
    blob_files.retain(|file| !linked_files.contains(&file.get_name()));
    blob_files.iter().try_for_each(|file| blobs.add_file(file.get_name(), Some(file)))?;
    for table in checkpoint.manifest.levels.iter_tables() {
        let mut references = table.properties.blob_references.iter();
        let has_copied_blobs = references.any(|reference| blobs.has_origin(reference.origin));
        if (has_copied_blobs || table.list_files().any(is_copied))
            && !verify_copied_table(source, &context, table, &mut blobs)?
        {
            corrupt_filters.insert(table.id);
            table.filter.file.into_iter().for_each(|id| _ = target.discard(FileName::Filter(id)));
        }
    }
    let names = blob_files.iter().map(|file| file.get_name());
    check_copied_blobs(source, target, blobs, names, &checkpoint.shared_files)?;
    checkpoint.manifest.levels.map_tables(|table| match corrupt_filters.contains(&table.id) {
        true => Some(Arc::new(TableMetadata {
            filter: FilterRecord::default(),
            ..TableMetadata::clone(table)
        })),
        false => Some(table.clone()),
    });
    Ok(())
}

/// Verifies the copy of `table`, and returns whether its filter is valid. Any other corruption is
/// an error that names the file in `source`. The table's blobs that are in `blobs` are read too.
fn verify_copied_table(
    source: &Directory,
    target: &Arc<TableContext>,
    table: &TableMetadata,
    blobs: &mut BlobExamination,
) -> Result<bool> {
    let TableExamination { report, filter_report, mut blob_entries, .. } =
        examine_table(target, table.id, Some(table))?;
    let reports = || filter_report.iter().chain([&report]);
    filter_report.iter().try_for_each(check_read_back)?;
    let path = source.get_path(FileName::Table(table.id));
    check_report(&report, &path, None)?;
    blob_entries.retain(|entry| blobs.has_origin(entry.pointer.address.origin));
    blobs.examine_entries(blob_entries)?;
    let is_filter_valid = reports().all(|report| report.damage.is_empty());
    if !is_filter_valid {
        tracing::warn!(table = %path.display(), "the copy omits a corrupt filter");
    }
    Ok(is_filter_valid)
}

/// Fails if one of the blob files `names` in `target` is corrupt, and names the file in `source`.
fn check_copied_blobs(
    source: &Directory,
    target: &Directory,
    blobs: BlobExamination,
    names: impl Iterator<Item = FileName>,
    shared_files: &BTreeSet<FileName>,
) -> Result<()> {
    // A file that is not shared is new, and holds blobs that were copied from the unflushed WALs.
    let locate_source = |name: FileName| match blobs.find_lost_blob(name) {
        _ if shared_files.contains(&name) => (source.get_path(name), None),
        Some(address) if name.get_number() != Some(address.origin) => {
            (source.get_path(FileName::Wal(WalId(address.origin))), Some(address.offset))
        }
        _ => (target.get_path(name), None),
    };
    let sources =
        BTreeMap::from_iter(names.map(|name| (target.get_path(name), locate_source(name))));
    let mut reports = Vec::new();
    blobs.finish(&mut reports)?;
    reports.iter().try_for_each(|report| {
        let (path, offset) = &sources[&report.path];
        check_report(report, path, *offset)
    })
}

/// Fails if the copy in `report` puts keys at risk. The error names `source_path`, and the offset
/// in the copy unless there is a `source_offset`.
fn check_report(report: &FileReport, source_path: &Path, source_offset: Option<u64>) -> Result<()> {
    check_read_back(report)?;
    let damage = report.damage.iter().find(|damage| damage.harm > Harm::SlowReads);
    damage.map_or(Ok(()), |damage| {
        Err(Error::corrupt(source_path, source_offset.unwrap_or(damage.offset), &damage.reason))
    })
}

fn check_read_back(report: &FileReport) -> Result<()> {
    if !report.has_read_error {
        return Ok(());
    }
    Err(io::Error::other("the copy cannot be read back")).with_io_context("verify", &report.path)
}
