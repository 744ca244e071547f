//! Replays the WALs, and distinguishes a torn tail from corruption.
//!
//! Replay takes records while their sequences are contiguous, from one WAL into the next. Whatever
//! follows a gap is dropped, so the result is a prefix of the commit order. But if a later record
//! or the manifest says that a missing mutation was durable, power loss cannot explain the gap, and
//! the WAL is corrupt.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reader::LogReader;
use super::record::{LOG_HEADER_BYTES, LogRecord};
use super::tail::WalTail;
use crate::engine::format::{BlobAddress, DecodeError, FileType, ManifestState, Sequence, WalId};
use crate::engine::legacy_format::LEGACY_FORMAT_VERSION;
use crate::engine::memtable::{Memtable, MemtableWriter, Separation};
use crate::error::{Error, IoContext, Result};
use crate::filter::KeyHasher;

pub struct WalReplay {
    last_sequence: Sequence,
    /// The last sequence that is known to have been durable.
    durable_sequence: Sequence,
    /// Where the record after `last_sequence` should have been.
    gap: Option<Gap>,
    /// The gaps that replay has continued past. `None` if it stops at the first.
    skipped_gaps: Option<Vec<Gap>>,
    tails: Vec<WalTail>,
    blob_threshold_bytes: u64,
}

struct Gap {
    path: PathBuf,
    offset: usize,
    expected_sequence: Sequence,
    /// Whether unreadable bytes lie at `offset`, and not zeros or a later record.
    has_unreadable_bytes: bool,
}

/// The result of replaying all WALs.
pub struct ReplayOutcome {
    pub last_sequence: Sequence,
    /// An error for each run of missing records, except for a torn tail.
    pub errors: Vec<Error>,
    /// What follows the last replayed record of each WAL, unless that is only zeros.
    pub tails: Vec<WalTail>,
}

impl WalReplay {
    pub fn new(state: &ManifestState, blob_threshold_bytes: u64) -> Self {
        let (last_sequence, durable_sequence) = (state.flushed_sequence, state.durable_sequence);
        Self {
            last_sequence,
            durable_sequence,
            gap: None,
            skipped_gaps: None,
            tails: Vec::new(),
            blob_threshold_bytes,
        }
    }

    /// Makes the replay continue after a gap, so that it returns every readable record.
    pub fn skip_gaps(self) -> Self {
        Self { skipped_gaps: Some(Vec::new()), ..self }
    }

    /// Replays the next WAL into a memtable, and also returns the number of its mutations.
    pub fn replay_wal(
        &mut self,
        id: WalId,
        wal: &LogReader,
        hasher: &Arc<KeyHasher>,
    ) -> Result<(Arc<Memtable>, usize)> {
        let (previous_sequence, mut batches) = (self.last_sequence, Vec::new());
        let (mut offset, mut replayed_bytes) = (LOG_HEADER_BYTES, LOG_HEADER_BYTES);
        while let Some((range, record)) = wal.find_record(offset, self.last_sequence) {
            offset = range.end;
            let batch = match wal.decode_batch(&record) {
                Err(DecodeError::Malformed) => continue,
                batch => batch.map_err(|error| {
                    FileType::WAL.convert_error(error, wal.get_path(), range.start as u64, "batch")
                })?,
            };
            self.durable_sequence = self.durable_sequence.max(record.durable_sequence);
            if record.sequence != self.last_sequence.plus(1) {
                if self.skipped_gaps.is_none() || record.sequence <= self.last_sequence {
                    continue;
                }
                self.record_gap(wal, replayed_bytes);
                self.skipped_gaps.get_or_insert_default().extend(self.gap.take());
            }
            self.last_sequence = record.sequence.plus(batch.as_batch().mutation_count as u64 - 1);
            let separation = create_separation(
                id,
                wal.get_format_version(),
                offset - record.payload.len(),
                self.blob_threshold_bytes,
            );
            batches.push((batch, separation));
            (self.gap, replayed_bytes) = (None, offset);
        }
        self.record_gap(wal, replayed_bytes);
        self.tails.extend(WalTail::find(id, wal, replayed_bytes));

        let batches = Vec::from_iter(
            batches.iter().map(|(batch, separation)| (batch.as_batch(), *separation)),
        );
        let memtable = MemtableWriter::build_memtable(&batches, previous_sequence, hasher)
            .with_io_context("allocate a memtable for", wal.get_path())?;
        Ok((memtable, batches.iter().map(|(batch, _)| batch.mutation_count).sum()))
    }

    /// Of the positions where the next record could have been, keeps the first with unreadable bytes.
    fn record_gap(&mut self, wal: &LogReader, offset: usize) {
        let is_valid = |(range, record): (std::ops::Range<usize>, LogRecord)| {
            range.start == offset && wal.decode_batch(&record).is_ok()
        };
        let has_unreadable_bytes = wal.has_data_from(offset)
            && !wal.find_record(offset, self.last_sequence).is_some_and(is_valid);
        if self.gap.as_ref().is_none_or(|gap| has_unreadable_bytes && !gap.has_unreadable_bytes) {
            let (path, expected_sequence) = (wal.get_path().to_owned(), self.last_sequence.plus(1));
            self.gap = Some(Gap { path, offset, expected_sequence, has_unreadable_bytes });
        }
    }

    pub fn finish(self) -> ReplayOutcome {
        let describe = |gap: Gap| {
            create_gap_error(&gap.path, gap.offset, gap.expected_sequence, self.durable_sequence)
        };
        let last_gap = self.gap.filter(|_| self.last_sequence < self.durable_sequence);
        let errors =
            self.skipped_gaps.into_iter().flatten().chain(last_gap).map(describe).collect();
        ReplayOutcome { last_sequence: self.last_sequence, errors, tails: self.tails }
    }
}

/// For the batch at `payload_offset` in WAL `id`.
pub fn create_separation(
    id: WalId,
    format_version: u32,
    payload_offset: usize,
    blob_threshold_bytes: u64,
) -> Separation<'static> {
    let batch_address = BlobAddress { origin: id.0, offset: payload_offset as u64 };
    match format_version {
        // A batch of format 1 has been converted, so its offsets are not those in the file.
        LEGACY_FORMAT_VERSION => Separation::NONE,
        _ => Separation::with_threshold(batch_address, blob_threshold_bytes),
    }
}

pub fn create_gap_error(
    path: &Path,
    offset: usize,
    Sequence(expected): Sequence,
    Sequence(durable): Sequence,
) -> Error {
    let mut reason = format!("missing WAL record: expected sequence {expected}");
    if expected <= durable {
        reason += &format!(", but sequences through {durable} were synced");
    }
    Error::corrupt(path, offset as u64, reason)
}
