//! Examines a store's WALs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::report::{ANY_KEY, FileReport, Harm, check_can_open};
use crate::engine::directory::Directory;
use crate::engine::format::{FileName, ManifestState, Sequence, WalId};
use crate::engine::memtable::Memtable;
use crate::engine::table::TableContext;
use crate::engine::wal::{LOG_HEADER_BYTES, LogId, LogReader, ReplayOutcome, WalReplay};
use crate::error::{Error, Result};

/// The active memtable's and the immutable one's.
const MAX_UNFLUSHED_WAL_COUNT: usize = 2;

/// For a store without a manifest: those of `wal_ids`, which ascend, that may hold unflushed
/// writes. The others are blob files. A WAL among `flushed_origins` has been flushed, and so has
/// every older one.
pub fn select_unflushed_wals(
    directory: &Directory,
    wal_ids: &[WalId],
    flushed_origins: &BTreeSet<u64>,
) -> Vec<WalId> {
    let mut nonempty_count = 0;
    let is_unflushed = |id: &&WalId| {
        let size = directory.open(FileName::Wal(**id)).and_then(|file| file.size());
        nonempty_count += usize::from(!size.is_ok_and(|size| size <= LOG_HEADER_BYTES as u64));
        nonempty_count <= MAX_UNFLUSHED_WAL_COUNT && !flushed_origins.contains(&id.0)
    };
    let unflushed_count = wal_ids.iter().rev().take_while(is_unflushed).count();
    wal_ids[wal_ids.len() - unflushed_count..].to_vec()
}

/// Returns a report for each WAL, and their memtables, newest first.
///
/// Valid WALs are replayed as an open would, so that a torn tail is dropped. If they are corrupt,
/// or the manifest is and cannot say what was durable, every readable record is taken.
pub fn examine_wals(
    context: &TableContext,
    state: &ManifestState,
    is_manifest_corrupt: bool,
) -> Result<(Vec<FileReport>, Vec<Arc<Memtable>>)> {
    let (directory, mut reports, mut wals) = (&context.directory, Vec::new(), Vec::new());
    for &id in &state.wal_ids {
        check_can_open(directory, FileName::Wal(id))?;
        let mut report = FileReport::new(directory.get_path(FileName::Wal(id)));
        // Even if the WAL's records are readable, their original count is unknown.
        let wal = report.record_if_corrupt(
            LogReader::open(directory, LogId::Wal(id)),
            Harm::LostChanges,
            ANY_KEY,
        )?;
        reports.push(report);
        wals.push((id, wal.unwrap_or_else(|| LogReader::open_corrupt_wal(directory, id))));
    }

    let mut state = state.clone();
    if is_manifest_corrupt {
        // No table records the sequence of an ingest, or of a flush of only range tombstones.
        state.flushed_sequence = state.flushed_sequence.max(find_preceding_sequence(&wals));
    }
    let state = &state;
    let replay_all = |mut replay: WalReplay| {
        let memtables = wals
            .iter()
            .map(|(id, wal)| replay.replay_wal(*id, wal, &context.hasher))
            .collect::<Result<Vec<_>>>()?;
        Result::Ok((memtables, replay.finish()))
    };
    let mut replayed = replay_all(WalReplay::new(state, u64::MAX))?;
    if is_manifest_corrupt
        || !replayed.1.errors.is_empty()
        || reports.iter().any(|report| !report.damage.is_empty())
    {
        drop(replayed);
        replayed = replay_all(WalReplay::new(state, u64::MAX).skip_gaps())?;
    }
    let (memtables, ReplayOutcome { errors, tails, .. }) = replayed;
    for error in errors {
        let is_named = |report: &&mut FileReport| matches!(&error, Error::Corrupt { path, .. } if *path == report.path);
        if let Some(report) = reports.iter_mut().find(is_named) {
            report.record_damage(error, Harm::LostChanges, ANY_KEY)?;
        }
    }
    for ((&id, report), (_, mutation_count)) in
        state.wal_ids.iter().zip(&mut reports).zip(&memtables)
    {
        report.keys = *mutation_count as u64;
        let Some(tail) = tails.iter().find(|tail| tail.wal_id == id) else { continue };
        report.unreadable_tail = Some(tail.offset..tail.offset + tail.size_bytes);
        if tail.is_corrupt_record && report.damage.is_empty() {
            let reason = "the last WAL record is complete, but fails its checksum";
            report.record_damage(
                Error::corrupt(&report.path, tail.offset, reason),
                Harm::LostChanges,
                ANY_KEY,
            )?;
        }
    }
    reports.extend(list_saved_tails(directory)?);
    Ok((reports, memtables.into_iter().rev().map(|(memtable, _)| memtable).collect()))
}

/// The sequence before the first record of `wals`, or zero if that record is unreadable.
fn find_preceding_sequence(wals: &[(WalId, LogReader)]) -> Sequence {
    let first_wal = wals.iter().find(|(_, wal)| wal.has_data_from(LOG_HEADER_BYTES));
    match first_wal.and_then(|(_, wal)| wal.iter_records().next()) {
        Some((range, record)) if range.start == LOG_HEADER_BYTES => {
            Sequence(record.sequence.0.saturating_sub(1))
        }
        _ => Sequence::ZERO,
    }
}

fn list_saved_tails(directory: &Directory) -> Result<Vec<FileReport>> {
    let mut names = directory.list()?.unwrap_or_default();
    names.retain(|name| matches!(name, FileName::WalTail(_)));
    names.sort();
    let describe = |name| {
        Ok(FileReport {
            unreadable_tail: Some(0..directory.open(name)?.size()?),
            ..FileReport::new(directory.get_path(name))
        })
    };
    names.into_iter().map(describe).collect()
}
