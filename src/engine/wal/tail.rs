//! The bytes that follow the last replayed record of a WAL.
//!
//! They are usually a write that a crash interrupted, which was never acknowledged. But they may be
//! a synced record that was corrupted later, so recovery keeps a copy before it deletes the WAL.

use super::reader::LogReader;
use crate::engine::directory::Directory;
use crate::engine::format::{FileName, WalId};
use crate::error::Result;

/// Only the start of a longer tail is kept.
const MAX_SAVED_BYTES: usize = 16 << 20;
/// Only the newest tail files are kept.
const MAX_SAVED_FILE_COUNT: usize = 4;

pub struct WalTail {
    pub wal_id: WalId,
    pub offset: u64,
    /// Up to the last nonzero byte of the WAL, whose end is preallocated with zeros.
    pub size_bytes: u64,
    /// Whether the tail starts with a record that was written in full, and so was corrupted later.
    pub is_corrupt_record: bool,
    saved_bytes: Vec<u8>,
}

impl WalTail {
    /// Returns `None` if `wal` has only zeros from `offset` on.
    pub(super) fn find(wal_id: WalId, wal: &LogReader, offset: usize) -> Option<Self> {
        let bytes = wal.get_bytes().get(offset..)?;
        let size_bytes = bytes.iter().rposition(|&byte| byte != 0)? + 1;
        Some(Self {
            wal_id,
            offset: offset as u64,
            size_bytes: size_bytes as u64,
            is_corrupt_record: wal.has_corrupt_record_at(offset),
            saved_bytes: bytes[..size_bytes.min(MAX_SAVED_BYTES)].to_vec(),
        })
    }

    /// Writes and syncs the tail file, and deletes the oldest ones. The caller syncs the directory.
    pub fn save(&self, directory: &Directory) -> Result<()> {
        let file = directory.recreate(FileName::WalTail(self.wal_id))?;
        file.write_at(&self.saved_bytes, 0)?;
        file.sync()?;
        let mut names = directory.list()?.unwrap_or_default();
        names.retain(|name| matches!(name, FileName::WalTail(_)));
        names.sort();
        for &name in names.iter().rev().skip(MAX_SAVED_FILE_COUNT) {
            directory.discard(name);
        }
        Ok(())
    }
}
