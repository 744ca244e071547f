//! Examines the manifest and its mirror.

use super::report::{ANY_KEY, FileReport, Harm, check_can_open};
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::engine::version::{Manifest, load_manifest};
use crate::error::{Error, Result};

/// Returns the manifest, or else the mirror's copy, and a report on each.
pub fn examine_manifests(directory: &Directory) -> Result<(Option<Manifest>, Vec<FileReport>)> {
    let (mut report, manifest) = read_manifest(directory)?;
    let (mut mirror_report, mut mirrored) = (None, None);
    if directory.list()?.is_some_and(|files| files.contains(&FileName::Mirror)) {
        let (report, result) = read_manifest(&directory.swap_mirror())?;
        let report = mirror_report.insert(report);
        mirrored = result
            .map(Some)
            .or_else(|error| report.record_harmless_damage(error).map(|()| None))?;
    }
    // Only a manifest can show that no file is missing, and that none is an orphan.
    let harm = if mirrored.is_some() { Harm::FailedReads } else { Harm::LostChanges };
    let manifest = report.record_if_corrupt(manifest, harm, ANY_KEY)?.or(mirrored);
    Ok((manifest, [report].into_iter().chain(mirror_report).collect()))
}

/// The report is empty, and names the file that is at fault, or else the snapshot.
fn read_manifest(directory: &Directory) -> Result<(FileReport, Result<Manifest>)> {
    let files = directory.list()?;
    for &file in files.iter().flatten() {
        if matches!(file, FileName::Manifest | FileName::EditLog(_)) {
            check_can_open(directory, file)?;
        }
    }
    let stored = load_manifest(directory, files.as_deref());
    let report = FileReport::new(match &stored {
        Err(Error::Corrupt { path, .. } | Error::Io { path, .. }) => path.clone(),
        _ => directory.get_path(FileName::Manifest),
    });
    Ok((report, stored.map(|stored| stored.manifest)))
}
