//! Examines a store's blob files, and attributes each unreadable blob to its key.
//!
//! Only the blobs that a table points to are read from a kept WAL. Its other bytes are garbage.

use std::collections::BTreeMap;
use std::ops::Bound::Included;
use std::sync::Arc;

use bytes::Bytes;

use super::blob_reader::BlobReader;
use super::report::{FileReport, Harm};
use crate::engine::format::{BlobAddress, BlobFileMetadata, BlobPointer, FileName, WalId};
use crate::engine::table::TableContext;
use crate::error::{Error, Result};

/// A file's report names this many keys. One more entry has the key range of all the others.
const MAX_LISTED_KEY_COUNT: usize = 1000;

/// An entry whose value is a blob.
pub struct BlobEntry {
    pub pointer: BlobPointer,
    pub key: Box<[u8]>,
    /// The effect of losing the blob.
    pub harm: Harm,
}

/// Why the blobs of some keys cannot be read.
struct BlobLoss {
    error: Error,
    harm: Harm,
    first_key: Box<[u8]>,
    last_key: Box<[u8]>,
}

struct ExaminedFile {
    reader: BlobReader,
    report: FileReport,
    losses: BTreeMap<BlobAddress, BlobLoss>,
    /// The losses beyond [`MAX_LISTED_KEY_COUNT`].
    unlisted_losses: Option<BlobLoss>,
}

pub struct BlobExamination {
    context: Arc<TableContext>,
    files: BTreeMap<FileName, ExaminedFile>,
    /// Newest first. Without a manifest, a collection's inputs may remain beside its output.
    files_by_origin: BTreeMap<u64, Vec<FileName>>,
}

impl BlobExamination {
    pub fn new(context: &Arc<TableContext>) -> Self {
        Self { context: context.clone(), files: BTreeMap::new(), files_by_origin: BTreeMap::new() }
    }

    /// Examines a blob file. `listed` is the manifest's record of it, if there is a manifest.
    pub fn add_file(&mut self, name: FileName, listed: Option<&BlobFileMetadata>) -> Result<()> {
        let (reader, report) = BlobReader::examine(&self.context, name, listed)?;
        let mut origins = match listed {
            Some(listed) => listed.origins.clone(),
            None => reader.list_origins().chain(name.get_number()).collect(),
        };
        origins.dedup();
        for origin in origins {
            self.files_by_origin.entry(origin).or_default().insert(0, name);
        }
        let file = ExaminedFile { reader, report, losses: BTreeMap::new(), unlisted_losses: None };
        self.files.insert(name, file);
        Ok(())
    }

    pub fn has_origin(&self, origin: u64) -> bool {
        self.files_by_origin.contains_key(&origin)
    }

    /// The file that should hold the blobs of `origin`. If no blob file does, that is its WAL.
    fn find_file(&mut self, origin: u64) -> Result<FileName> {
        if !self.has_origin(origin) {
            self.add_file(FileName::Wal(WalId(origin)), None)?;
        }
        Ok(self.files_by_origin[&origin][0])
    }

    /// Reads and checks the blobs of one table, in the order of their addresses.
    pub fn examine_entries(&mut self, mut entries: Vec<BlobEntry>) -> Result<()> {
        entries.sort_unstable_by_key(|entry| entry.pointer);
        for entries in entries.chunk_by(|a, b| a.pointer.address.origin == b.pointer.address.origin)
        {
            let name = self.find_file(entries[0].pointer.address.origin)?;
            let (reader, mut failed) = (&self.files[&name].reader, Vec::new());
            let unverified =
                Vec::from_iter(entries.iter().filter(|entry| !reader.is_verified(entry.pointer)));
            let get_range =
                |entry: &&BlobEntry| reader.locate_blob(entry.pointer).unwrap_or_default();
            reader.for_each_with_read_ahead(&unverified, get_range, |&entry| {
                match reader.read_value(entry.pointer) {
                    Err(Error::Corrupt { .. } | Error::Io { .. }) => failed.push(entry),
                    result => drop(result?),
                }
                Ok(())
            })?;
            self.get_file_mut(name).report.blobs += (entries.len() - failed.len()) as u64;
            for BlobEntry { pointer, key, harm } in failed {
                let is_readable = self.read_value(*pointer, key, *harm)?.is_some();
                self.get_file_mut(name).report.blobs += u64::from(is_readable);
            }
        }
        Ok(())
    }

    fn get_file_mut(&mut self, name: FileName) -> &mut ExaminedFile {
        self.files.get_mut(&name).expect("`files_by_origin` names only examined files")
    }

    /// Returns the blob of `key` from any file that has it, or records its loss and returns `None`.
    pub fn read_value(
        &mut self,
        pointer: BlobPointer,
        key: &[u8],
        harm: Harm,
    ) -> Result<Option<Bytes>> {
        let name = self.find_file(pointer.address.origin)?;
        let error = match self.files[&name].reader.read_value(pointer) {
            Err(error @ (Error::Corrupt { .. } | Error::Io { .. })) => error,
            result => return result.map(Some),
        };
        let mut older_files = self.files_by_origin[&pointer.address.origin][1..].iter();
        let value = older_files.find_map(|name| self.files[name].reader.read_value(pointer).ok());
        if value.is_none() {
            let loss = BlobLoss { error, harm, first_key: key.into(), last_key: key.into() };
            self.get_file_mut(name).record_loss(pointer.address, loss);
        }
        Ok(value)
    }

    /// The address of the first unreadable blob in the file `name`.
    pub fn find_lost_blob(&self, name: FileName) -> Option<BlobAddress> {
        self.files.get(&name)?.losses.keys().next().copied()
    }

    /// Adds each file's report to `reports`, which may have one for an unflushed WAL already.
    pub fn finish(self, reports: &mut Vec<FileReport>) -> Result<()> {
        let earlier_count = reports.len();
        for (name, file) in self.files {
            let report = file.finish()?;
            let is_same = |other: &&mut FileReport| other.path == report.path;
            let candidates = if let FileName::Wal(_) = name { earlier_count } else { 0 };
            match reports[..candidates].iter_mut().find(is_same) {
                Some(wal_report) => wal_report.damage.extend(report.damage),
                None => reports.push(report),
            }
        }
        Ok(())
    }
}

impl ExaminedFile {
    fn record_loss(&mut self, address: BlobAddress, loss: BlobLoss) {
        if let Some(known) = self.losses.get_mut(&address) {
            known.merge(loss);
        } else if self.losses.len() < MAX_LISTED_KEY_COUNT {
            self.losses.insert(address, loss);
        } else if let Some(unlisted) = &mut self.unlisted_losses {
            unlisted.merge(loss);
        } else {
            self.unlisted_losses = Some(loss);
        }
    }

    fn finish(self) -> Result<FileReport> {
        let mut report = self.report;
        for BlobLoss { error, harm, first_key, last_key } in
            self.losses.into_values().chain(self.unlisted_losses)
        {
            report.record_damage(error, harm, (Included(&first_key), Included(&last_key)))?;
        }
        if let Some(error) = self.reader.content_error.filter(|_| report.damage.is_empty()) {
            report.record_harmless_damage(error)?;
        }
        Ok(report)
    }
}

impl BlobLoss {
    fn merge(&mut self, other: Self) {
        self.harm = self.harm.max(other.harm);
        if other.first_key < self.first_key {
            self.first_key = other.first_key;
        }
        if other.last_key > self.last_key {
            self.last_key = other.last_key;
        }
    }
}
