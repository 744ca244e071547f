//! Makes changes to the manifest durable.
//!
//! A change is normally one synced record in the edit log. When that log has grown to a multiple of
//! the snapshot's size, a new snapshot replaces both, so the amortized cost is that of the edit.

use std::io;

use super::manifest::Manifest;
use super::manifest_reader::{StoredManifest, read_snapshot_checksum};
use super::version_edit::VersionEdit;
use crate::coding::CHECKSUM_BYTES;
use crate::engine::directory::Directory;
use crate::engine::format::{EditLogId, Field, FileName, Sequence};
use crate::engine::settings::Durability;
use crate::engine::wal::{LogId, LogRecord, LogWriter};
use crate::error::{IoContext, Result};

const MAX_LOG_TO_SNAPSHOT_RATIO: u64 = 4;
/// An edit log may reach this size however small the snapshot is.
const MIN_LOG_CAPACITY_BYTES: u64 = 16 << 10;

pub struct ManifestWriter {
    directory: Directory,
    /// The edit log that the snapshot on disk names. It is `open_log`, or that of an earlier process.
    edit_log_id: Option<EditLogId>,
    last_edit_log_id: EditLogId,
    open_log: Option<OpenEditLog>,
    /// That of the snapshot on disk. After a failed rename there are several candidates.
    snapshot_checksums: Vec<[u8; CHECKSUM_BYTES]>,
    /// Whether the disk may or may not have the last change. Only a snapshot may follow it.
    is_indeterminate: bool,
    snapshot_bytes: u64,
}

struct OpenEditLog {
    writer: LogWriter,
    edit_count: u64,
    capacity_bytes: u64,
}

impl ManifestWriter {
    /// `files` are those in `directory`.
    pub fn new(directory: &Directory, stored: &StoredManifest, files: &[FileName]) -> Self {
        let ids = files
            .iter()
            .filter_map(|file| if let FileName::EditLog(id) = file { Some(*id) } else { None });
        Self {
            directory: directory.clone(),
            edit_log_id: stored.edit_log_id,
            last_edit_log_id: ids.max().unwrap_or(EditLogId(0)),
            open_log: None,
            snapshot_checksums: Vec::from_iter(stored.snapshot_checksum),
            is_indeterminate: false,
            snapshot_bytes: 0,
        }
    }

    pub fn has_edit_log(&self) -> bool {
        self.edit_log_id.is_some()
    }

    pub fn is_indeterminate(&self) -> bool {
        self.is_indeterminate
    }

    /// The size of the last snapshot that it wrote, and of the edits since.
    pub fn size_bytes(&self) -> u64 {
        self.snapshot_bytes + self.open_log.as_ref().map_or(0, |log| log.writer.size_bytes())
    }

    pub fn close_log(&mut self) {
        self.open_log = None;
    }

    /// Makes `edit` durable. `manifest` is its result. The files that it adds must be durable already.
    pub fn append_edit(&mut self, edit: &VersionEdit, manifest: &Manifest) -> Result<()> {
        let Some(log) =
            self.open_log.as_mut().filter(|log| log.writer.size_bytes() < log.capacity_bytes)
        else {
            return self.start_edit_log(manifest);
        };
        let mut payload = Vec::new();
        edit.encode(&mut payload);
        let durable_sequence = Sequence(log.edit_count);
        log.edit_count += 1;
        self.is_indeterminate = true;
        log.writer.append(LogRecord {
            sequence: Sequence(log.edit_count),
            durable_sequence,
            durability: Durability::Synced,
            payload: &payload,
        })?;
        log.writer.get_file().sync()?;
        self.is_indeterminate = false;
        Ok(())
    }

    /// Writes a snapshot that is complete by itself. The files that it names must be durable already.
    pub fn write_snapshot(&mut self, manifest: &Manifest) -> Result<()> {
        self.close_log();
        self.replace_snapshot(manifest, None)
    }

    fn start_edit_log(&mut self, manifest: &Manifest) -> Result<()> {
        self.close_log();
        self.last_edit_log_id.0 += 1;
        let id = self.last_edit_log_id;
        let writer = LogWriter::create(&self.directory, LogId::EditLog(id), Durability::Synced)?;
        self.directory
            .sync()
            .and_then(|()| self.replace_snapshot(manifest, Some(id)))
            .inspect_err(|_| {
                if !self.is_indeterminate {
                    self.directory.discard(FileName::EditLog(id));
                }
            })?;
        let capacity_bytes =
            MIN_LOG_CAPACITY_BYTES.max(self.snapshot_bytes * MAX_LOG_TO_SNAPSHOT_RATIO);
        self.open_log = Some(OpenEditLog { writer, edit_count: 0, capacity_bytes });
        Ok(())
    }

    fn replace_snapshot(
        &mut self,
        manifest: &Manifest,
        edit_log_id: Option<EditLogId>,
    ) -> Result<()> {
        let path = self.directory.get_path(FileName::Manifest);
        manifest
            .validate()
            .map_err(io::Error::other)
            .with_io_context("write an invalid version to", &path)?;
        let bytes = manifest.encode_snapshot(edit_log_id);
        let file = self.directory.recreate(FileName::NewManifest)?;
        let written = file.write_at(&bytes, 0).and_then(|()| file.sync());
        drop(file);
        written.inspect_err(|_| _ = self.directory.discard(FileName::NewManifest))?;

        self.is_indeterminate = true;
        self.snapshot_checksums.extend(bytes.last_chunk());
        self.directory.rename(FileName::NewManifest, FileName::Manifest)?;
        self.snapshot_checksums = Vec::from_iter(bytes.last_chunk().copied());
        self.is_indeterminate = false;
        if let Some(id) = std::mem::replace(&mut self.edit_log_id, edit_log_id) {
            self.directory.discard(FileName::EditLog(id));
        }
        self.snapshot_bytes = bytes.len() as u64;
        Ok(())
    }

    /// Fails if a backup was restored into the directory of this open store. Any commit could then
    /// overwrite or delete the backup's files.
    pub fn check_snapshot_unchanged(&mut self) -> Result<()> {
        if self.snapshot_checksums.is_empty() {
            return Ok(());
        }
        let found = read_snapshot_checksum(&self.directory)?;
        if self.snapshot_checksums.iter().any(|expected| found == expected) {
            return Ok(());
        }
        self.is_indeterminate = true;
        let cause = io::Error::other("another program has replaced it since this store was opened");
        Err(cause).with_io_context("write", &self.directory.get_path(FileName::Manifest))
    }
}
