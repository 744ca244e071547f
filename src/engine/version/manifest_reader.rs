//! Loads the manifest: its snapshot, and then each edit in the log that the snapshot names.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::level_metadata::LevelMetadata;
use super::manifest::Manifest;
use super::version_edit::VersionEdit;
use crate::coding::{CHECKSUM_BYTES, Decoder, verify_checksum};
use crate::engine::directory::Directory;
use crate::engine::format::{
    DecodeResult, EditLogId, Field, FileName, FileType, MAX_ID, Sequence, TableMetadata, require,
};
use crate::engine::legacy_format::{
    LEGACY_FORMAT_VERSION, decode_legacy_manifest_state, decode_legacy_settings,
    decode_legacy_table_metadata,
};
use crate::engine::wal::{LOG_HEADER_BYTES, LogId, LogReader, LogRecord};
use crate::error::{Error, Result};

/// A manifest as it was found on disk.
#[derive(Default)]
pub struct StoredManifest {
    pub manifest: Manifest,
    pub format_version: u32,
    pub edit_log_id: Option<EditLogId>,
    /// The number of valid edits in that log, and the offset after them.
    pub edit_log_end: (u64, usize),
    /// `None` for a store that is still to be created.
    pub snapshot_checksum: Option<[u8; CHECKSUM_BYTES]>,
    /// The offset of each part of the snapshot: the header, the settings, the state, each level, run
    /// and table in order, and the checksum. The length of the file comes last.
    pub part_offsets: Vec<usize>,
}

/// Loads the manifest of a directory that holds `files`. `None` means that it does not exist.
pub fn load_manifest(directory: &Directory, files: Option<&[FileName]>) -> Result<StoredManifest> {
    let not_a_store = |reason| Error::NotAStore { path: directory.path.clone(), reason };
    let corrupt = |reason| Error::corrupt(&directory.get_path(FileName::Manifest), 0, reason);
    let files = files.ok_or_else(|| not_a_store("there is no such directory"))?;
    let has_manifest = files.contains(&FileName::Manifest);
    if has_manifest && let Some(mut stored) = read_snapshot(directory)? {
        if let Some(id) = stored.edit_log_id {
            stored.edit_log_end = replay_edit_log(directory, id, files, &mut stored.manifest)?;
        }
        return Ok(stored);
    }
    Err(match (files.iter().any(|file| file.get_number().is_some()), has_manifest) {
        (true, true) => corrupt("invalid manifest header"),
        (true, false) => corrupt("the file is missing"),
        (false, true) => not_a_store("its MANIFEST is another program's"),
        (false, false) => not_a_store("the directory has no MANIFEST"),
    })
}

/// `None` if the file does not start with the magic number.
pub fn read_snapshot(directory: &Directory) -> Result<Option<StoredManifest>> {
    let file = directory.open(FileName::Manifest)?;
    let bytes = file.read_all()?;
    if !bytes.iter().zip(FileType::MANIFEST.magic).all(|(&found, expected)| found == expected) {
        return Ok(None);
    }
    if let Some(format_version) = verify_checksum(&bytes)
        .and_then(|content| FileType::MANIFEST.decode_signature(&mut Decoder(content)))
    {
        FileType::MANIFEST.check_format_version(format_version, &file.path)?;
    }
    let mut stored = FileType::MANIFEST.decode_checksummed(
        &bytes,
        (&file.path, 0, "manifest"),
        decode_snapshot,
    )?;
    stored.manifest.validate().map_err(|reason| Error::corrupt(&file.path, 0, reason))?;
    stored.snapshot_checksum = bytes.last_chunk().copied();
    stored.part_offsets.push(bytes.len());
    Ok(Some(stored))
}

/// The last bytes of the snapshot, which identify it.
pub fn read_snapshot_checksum(directory: &Directory) -> Result<Vec<u8>> {
    let file = directory.open(FileName::Manifest)?;
    let file_bytes = file.size()?;
    file.read(file_bytes.saturating_sub(CHECKSUM_BYTES as u64)..file_bytes)
}

fn decode_snapshot(input: &mut Decoder) -> DecodeResult<StoredManifest> {
    let (content_bytes, mut part_offsets) = (input.0.len(), vec![0]);
    let mut start_part = |input: &Decoder| part_offsets.push(content_bytes - input.0.len());
    let format_version = require(FileType::MANIFEST.decode_signature(input))?;
    let is_legacy = format_version == LEGACY_FORMAT_VERSION;
    start_part(input);
    let settings = if is_legacy { decode_legacy_settings(input) } else { Field::decode(input) }?;
    start_part(input);
    let (state, EditLogId(edit_log_number)) = match is_legacy {
        true => (decode_legacy_manifest_state(input)?, EditLogId(0)),
        false => Field::decode(input)?,
    };
    require((edit_log_number < MAX_ID).then_some(()))?;

    let decode_table = if is_legacy { decode_legacy_table_metadata } else { TableMetadata::decode };
    let mut runs_by_level = Vec::new();
    for _ in 0..u64::decode(input)? {
        start_part(input);
        let mut runs = Vec::new();
        for _ in 0..u64::decode(input)? {
            start_part(input);
            let tables = (0..u64::decode(input)?).map(|_| {
                start_part(input);
                decode_table(input).map(Arc::new)
            });
            runs.push(tables.collect::<DecodeResult<_>>()?);
        }
        runs_by_level.push(runs);
    }
    start_part(input);
    Ok(StoredManifest {
        manifest: Manifest { settings, state, levels: LevelMetadata { runs_by_level } },
        format_version,
        edit_log_id: (edit_log_number > 0).then_some(EditLogId(edit_log_number)),
        edit_log_end: (0, LOG_HEADER_BYTES),
        snapshot_checksum: None,
        part_offsets,
    })
}

pub fn decode_edit(log: &LogReader, offset: usize, record: &LogRecord) -> Result<VersionEdit> {
    VersionEdit::decode(&mut Decoder(record.payload)).map_err(|error| {
        FileType::EDIT_LOG.convert_error(error, log.get_path(), offset as u64, "version edit")
    })
}

/// Each edit is synced before the next is written, so only the last can be torn. Returns the
/// number of edits, and the offset after them.
fn replay_edit_log(
    directory: &Directory,
    id: EditLogId,
    files: &[FileName],
    manifest: &mut Manifest,
) -> Result<(u64, usize)> {
    let log = LogReader::open(directory, LogId::EditLog(id))?;
    let corrupt = |offset: usize, reason| Error::corrupt(log.get_path(), offset as u64, reason);
    let (mut edit_count, mut end) = (0, LOG_HEADER_BYTES);
    for ((range, record), expected) in log.iter_records().zip(1..) {
        if record.sequence != Sequence(expected) {
            return Err(corrupt(
                end,
                format!(
                    "missing version edit: expected edit {expected}, found {}",
                    record.sequence.0
                ),
            ));
        }
        manifest
            .apply_edit(&decode_edit(&log, range.start, &record)?)
            .map_err(|reason| corrupt(range.start, reason))?;
        (edit_count, end) = (expected, range.end);
    }
    manifest.validate().map_err(|reason| corrupt(end, reason))?;
    match find_trace_of_lost_edit(directory, files, manifest, log.has_data_from(end))? {
        Some(trace) => Err(corrupt(end, format!("a durable version edit is missing: {trace}"))),
        None => Ok((edit_count, end)),
    }
}

/// A torn edit was never acted on. A durable edit that was corrupted later may have been: the files
/// that it removed were deleted, or the WAL that it added took writes. If neither happened, the
/// state before it is complete.
fn find_trace_of_lost_edit(
    directory: &Directory,
    files: &[FileName],
    manifest: &Manifest,
    has_unreadable_tail: bool,
) -> Result<Option<String>> {
    let (present, listed) =
        (BTreeSet::from_iter(files.iter().copied()), BTreeSet::from_iter(manifest.list_files()));
    let mut unlisted = present.difference(&listed);
    if let Some(missing) = listed.difference(&present).next()
        && (has_unreadable_tail
            || unlisted.any(|file| file.get_number() > Some(manifest.state.last_file_number)))
        && !matches!(missing, FileName::Filter(_))
    {
        return Ok(Some(format!("{missing} has been deleted")));
    }
    for &file in files {
        if let FileName::Wal(id) = file
            && Some(&id) > manifest.state.wal_ids.last()
            && directory
                .open(file)
                .and_then(|wal| wal.size())
                .is_ok_and(|size| size > LOG_HEADER_BYTES as u64)
        {
            return Ok(Some(format!("{file} holds writes")));
        }
    }
    Ok(None)
}
