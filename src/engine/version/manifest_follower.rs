//! Reads the manifest while another process commits to it.

use super::manifest::Manifest;
use super::manifest_reader::{load_manifest, read_snapshot_checksum};
use super::version_edit::VersionEdit;
use crate::coding::{CHECKSUM_BYTES, Decoder};
use crate::engine::directory::Directory;
use crate::engine::format::{Field, Sequence};
use crate::engine::wal::{LogFollower, LogId};
use crate::error::Result;

pub struct ManifestFollower {
    manifest: Manifest,
    snapshot_checksum: [u8; CHECKSUM_BYTES],
    edit_log: Option<LogFollower>,
    edit_count: u64,
}

impl ManifestFollower {
    pub fn open(directory: &Directory) -> Result<Self> {
        let stored = load_manifest(directory, directory.list()?.as_deref())?;
        let (edit_count, offset) = stored.edit_log_end;
        let open_log = |id| LogFollower::open(directory, LogId::EditLog(id), offset);
        Ok(Self {
            edit_log: stored.edit_log_id.map(open_log).transpose()?,
            manifest: stored.manifest,
            snapshot_checksum: stored.snapshot_checksum.unwrap_or_default(),
            edit_count,
        })
    }

    pub fn get_manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn has_edit_log(&self) -> bool {
        self.edit_log.is_some()
    }

    /// Reads every commit that preceded this call. Returns whether the manifest may have changed.
    pub fn refresh(&mut self, directory: &Directory) -> Result<bool> {
        if read_snapshot_checksum(directory)? != self.snapshot_checksum {
            return self.reload(directory);
        }
        let Some(log) = &mut self.edit_log else { return Ok(false) };
        let chunk = log.read_chunk()?;
        let (mut updated, mut edit_count, mut offset) =
            (None, self.edit_count, chunk.get_start_offset());
        for (record, end) in chunk.iter_records(Sequence(edit_count)) {
            let manifest = updated.get_or_insert_with(|| self.manifest.clone());
            let is_applied = record.sequence == Sequence(edit_count + 1)
                && VersionEdit::decode(&mut Decoder(record.payload))
                    .is_ok_and(|edit| manifest.apply_edit(&edit).is_ok());
            if !is_applied {
                return self.reload(directory);
            }
            (edit_count, offset) = (edit_count + 1, end);
        }
        if log.has_unexamined_tail(&chunk, offset) {
            // Only a full load distinguishes a torn edit from corruption.
            self.reload(directory)?;
            if let Some(log) = self.edit_log.as_mut().filter(|log| log.is_at(&chunk, offset)) {
                log.advance_to(&chunk, offset);
            }
            return Ok(true);
        }
        log.advance_to(&chunk, offset);
        self.edit_count = edit_count;
        Ok(updated.map(|manifest| self.manifest = manifest).is_some())
    }

    fn reload(&mut self, directory: &Directory) -> Result<bool> {
        *self = Self::open(directory)?;
        Ok(true)
    }
}
