//! The mirror: a second snapshot and edit log, from which `salvage` works if the first are lost.
//!
//! Plain tables describe themselves. But only the manifest has the flushed range tombstones, the
//! sequence of an ingest and the latest time, and only it says which copies of a merge operand are
//! live. So a store gets a mirror before it writes any of these, and from then on each commit goes
//! to both. No file is deleted before both have the commit, so each describes a complete store.
//! Neither an open nor a read uses the mirror.

use std::collections::BTreeSet;

use super::manifest::Manifest;
use super::manifest_reader::StoredManifest;
use super::manifest_writer::ManifestWriter;
use super::version_edit::VersionEdit;
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
enum MirrorState {
    Absent,
    /// An earlier process or a failed write may have left one, which the next commit replaces.
    Stale,
    Current,
}

/// A [`ManifestWriter`] that also writes the mirror, if the store needs one.
pub struct MirroredWriter {
    directory: Directory,
    primary: ManifestWriter,
    mirror: ManifestWriter,
    state: MirrorState,
}

impl MirroredWriter {
    /// `files` are those in `directory`.
    pub fn new(directory: &Directory, stored: &StoredManifest, files: &[FileName]) -> Self {
        let swapped_files = Vec::from_iter(files.iter().map(|file| file.swap_mirror()));
        let has_mirror = files.contains(&FileName::Mirror);
        Self {
            directory: directory.clone(),
            primary: ManifestWriter::new(directory, stored, files),
            mirror: ManifestWriter::new(
                &directory.swap_mirror(),
                &StoredManifest::default(),
                &swapped_files,
            ),
            state: if has_mirror { MirrorState::Stale } else { MirrorState::Absent },
        }
    }

    pub fn has_edit_log(&self) -> bool {
        self.primary.has_edit_log()
    }

    /// A failed write to the mirror follows a successful one to the manifest.
    pub fn is_indeterminate(&self) -> bool {
        self.primary.is_indeterminate() || self.state == MirrorState::Stale
    }

    pub fn size_bytes(&self) -> u64 {
        self.primary.size_bytes() + self.mirror.size_bytes()
    }

    pub fn close_log(&mut self) {
        self.primary.close_log();
        self.mirror.close_log();
    }

    pub fn append_edit(&mut self, edit: &VersionEdit, manifest: &Manifest) -> Result<()> {
        self.primary.check_snapshot_unchanged()?;
        self.primary.append_edit(edit, manifest)?;
        let is_needed = self.state != MirrorState::Absent || edit.latest_time.is_some();
        self.write_mirror_if(is_needed, |mirror| mirror.append_edit(edit, manifest))
    }

    pub fn write_snapshot(&mut self, manifest: &Manifest) -> Result<()> {
        self.primary.check_snapshot_unchanged()?;
        self.primary.write_snapshot(manifest)?;
        let is_needed = self.state != MirrorState::Absent || needs_mirror(manifest);
        self.write_mirror_if(is_needed, |mirror| mirror.write_snapshot(manifest))
    }

    /// Mirrors `manifest`, which is the current one, and all later commits.
    pub fn start_mirror(&mut self, manifest: &Manifest) -> Result<()> {
        if self.state == MirrorState::Current {
            return Ok(());
        }
        self.primary.check_snapshot_unchanged()?;
        self.write_mirror_if(true, |mirror| mirror.write_snapshot(manifest))
    }

    fn write_mirror_if(
        &mut self,
        is_needed: bool,
        write: impl FnOnce(&mut ManifestWriter) -> Result<()>,
    ) -> Result<()> {
        if is_needed {
            self.state = MirrorState::Stale;
            // Without an open edit log, the next write is a snapshot.
            write(&mut self.mirror).inspect_err(|_| self.mirror.close_log())?;
            self.state = MirrorState::Current;
        }
        Ok(())
    }

    /// For a close: deletes the mirror if the remaining files say all that `manifest` does. A
    /// failure only leaves the mirror.
    pub fn delete_unneeded_mirror(&mut self, manifest: &Manifest) {
        if self.state != MirrorState::Current || needs_mirror(manifest) {
            return;
        }
        let listed = BTreeSet::from_iter(manifest.list_files());
        // Without a manifest, an obsolete table or WAL would pass for a live one.
        let is_obsolete = |file: &FileName| {
            matches!(file, FileName::Table(_) | FileName::Wal(_)) && !listed.contains(file)
        };
        if let Ok(Some(files)) = self.directory.list()
            && !files.iter().any(is_obsolete)
            && self.directory.sync().is_ok()
        {
            self.directory.discard(FileName::Mirror);
        }
    }
}

/// Whether the files that `manifest` lists do not determine the store's contents by themselves.
fn needs_mirror(Manifest { state, levels, .. }: &Manifest) -> bool {
    let tables = || levels.iter_tables().map(|table| &table.properties);
    let references = tables().flat_map(|table| &table.blob_references);
    let origins = BTreeSet::from_iter(references.map(|reference| reference.origin));
    !state.range_tombstones.is_empty()
        || state.latest_time.0 > 0
        || tables().any(|table| table.is_ingested || table.has_merges)
        // Only a table's pointer into a kept WAL shows that the WAL must not be replayed.
        || state.blob_files.iter().any(|file| file.is_wal && !origins.contains(&file.number))
}

/// Writes the manifest of a copy of a store. The files that it names must be durable already.
pub fn write_new_manifest(directory: &Directory, manifest: &Manifest) -> Result<()> {
    MirroredWriter::new(directory, &StoredManifest::default(), &[]).write_snapshot(manifest)
}

/// Like [`write_new_manifest`], for a copy that has a manifest already, and perhaps a mirror.
pub fn replace_manifest(directory: &Directory, manifest: &Manifest) -> Result<()> {
    let files = directory.list()?.unwrap_or_default();
    directory.sync()?;
    MirroredWriter::new(directory, &StoredManifest::default(), &files).write_snapshot(manifest)
}
