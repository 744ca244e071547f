//! The manifest: the durable record of a store's settings, tables and WALs.
//!
//! On disk it is a snapshot, and the [`VersionEdit`]s since then in an edit log. The snapshot is:
//!
//! ```text
//! | magic: 8 bytes | format version: u32 | settings | state | edit log ID, or 0: varint |
//! | levels: list of (list of runs: list of tables) | crc: u32 |
//! ```
//!
//! The settings, the state and each table are records of tagged fields. A snapshot is replaced
//! atomically, so it is never torn. One that names no edit log, as after a close, is complete.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::level_metadata::{LevelMetadata, validate_order};
use super::version_edit::VersionEdit;
use crate::coding::{Encode, append_checksum};
use crate::engine::format::{
    EditLogId, Field, FileName, FileType, FilterRecord, MAX_ID, ManifestState, TableId,
    TableMetadata,
};
use crate::engine::settings::Settings;
use crate::error::Result;

/// Far above the depth of any real LSM tree.
const MAX_LEVEL: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub settings: Settings,
    pub state: ManifestState,
    pub levels: LevelMetadata,
}

impl Manifest {
    /// Every WAL, table, filter file and blob file that the store needs, the shortest-lived first.
    pub fn list_files(&self) -> impl Iterator<Item = FileName> {
        let wals = self.state.wal_ids.iter().copied().map(FileName::Wal);
        let blob_files = self.state.blob_files.iter().map(|file| file.get_name());
        wals.chain(self.levels.iter_tables().flat_map(|table| table.list_files())).chain(blob_files)
    }

    pub fn encode_snapshot(&self, edit_log_id: Option<EditLogId>) -> Vec<u8> {
        let mut out = Vec::new();
        FileType::MANIFEST.encode_signature(&mut out);
        self.settings.encode(&mut out);
        self.state.encode(&mut out);
        out.put_varint(edit_log_id.map_or(0, |id| id.0));
        out.put_list(&self.levels.runs_by_level, |out, runs| {
            out.put_list(runs, |out, run| out.put_list(run, |out, table| table.encode(out)));
        });
        append_checksum(&mut out, 0);
        out
    }

    /// Applies `edit`, and validates all that it changes. After an error, `self` must be discarded.
    pub fn apply_edit(&mut self, edit: &VersionEdit) -> Result<(), String> {
        let state = &mut self.state;
        let previous_counters = [state.flushed_sequence.0, state.last_file_number];
        state.wal_ids = edit.wal_ids.as_ref().unwrap_or(&state.wal_ids).clone();
        state.flushed_sequence = edit.flushed_sequence.unwrap_or(state.flushed_sequence);
        state.durable_sequence =
            edit.durable_sequence.unwrap_or(state.durable_sequence).max(state.flushed_sequence);
        state.last_file_number = edit.last_file_number.unwrap_or(state.last_file_number);
        state.filters_planned_from =
            edit.filters_planned_from.unwrap_or(state.filters_planned_from);
        state.latest_time = state.latest_time.max(edit.latest_time.unwrap_or_default());
        state.replace_range_tombstones(
            &edit.removed_range_tombstones,
            &edit.added_range_tombstones,
        )?;
        if previous_counters[0] > state.flushed_sequence.0
            || previous_counters[1] > state.last_file_number
        {
            return Err(format!(
                "the flushed sequence or the file number decreases from {previous_counters:?}"
            ));
        }
        self.apply_table_changes(edit)?;
        self.apply_filter_changes(&edit.replaced_filters)?;
        self.apply_blob_changes(edit)?;
        self.validate_state(edit.added_tables.iter().flat_map(|table| table.list_files()))
    }

    fn apply_table_changes(&mut self, edit: &VersionEdit) -> Result<(), String> {
        let mut levels = edit
            .target
            .iter()
            .map(|target| &target.level)
            .chain(edit.level_numbers.iter().flatten());
        if let Some(level) = levels.find(|&&level| level > MAX_LEVEL) {
            return Err(format!("level {level} is beyond level {MAX_LEVEL}"));
        }
        let removed_count =
            self.levels.replace_tables(&edit.removed_tables, edit.target, &edit.added_tables);
        if removed_count != edit.removed_tables.len() {
            return Err(format!(
                "only {removed_count} of the removed tables {:?} exist",
                edit.removed_tables
            ));
        }
        if let Some(first) =
            edit.added_tables.iter().min_by_key(|table| &table.properties.first_key)
        {
            for (_, run) in self.levels.iter_runs() {
                // Only the added tables and their two neighbours can be out of order.
                let index = run.partition_point(|table| {
                    table.properties.first_key < first.properties.first_key
                });
                validate_order(
                    &run[index.saturating_sub(1)
                        ..run.len().min(index + edit.added_tables.len() + 1)],
                )?;
            }
        }
        if let Some(numbers) = &edit.level_numbers {
            let is_ascending = [0].iter().chain(numbers).is_sorted_by(|a, b| a < b);
            if !is_ascending || numbers.len() != self.levels.list_level_numbers().len() {
                return Err(format!(
                    "the level numbers {numbers:?} do not match the nonempty levels"
                ));
            }
            self.levels.renumber_levels(numbers);
        }
        Ok(())
    }

    fn apply_filter_changes(&mut self, replaced: &[(TableId, FilterRecord)]) -> Result<(), String> {
        if replaced.is_empty() {
            return Ok(());
        }
        let (mut filters, mut is_valid) =
            (HashMap::<_, _>::from_iter(replaced.iter().copied()), true);
        self.levels.map_tables(|table| {
            let Some(filter) = filters.remove(&table.id) else { return Some(table.clone()) };
            let table = TableMetadata { filter, ..TableMetadata::clone(table) };
            is_valid &= table.is_valid();
            Some(Arc::new(table))
        });
        if !is_valid || !filters.is_empty() {
            return Err(format!(
                "a replaced filter of tables {:?} is invalid, or its table does not exist",
                Vec::from_iter(replaced.iter().map(|(id, _)| id.0))
            ));
        }
        self.validate_state(
            replaced.iter().filter_map(|(_, filter)| filter.file.map(FileName::Filter)),
        )
    }

    fn apply_blob_changes(&mut self, edit: &VersionEdit) -> Result<(), String> {
        let (files, removed) = (&mut self.state.blob_files, &edit.removed_blob_files);
        let removed_numbers = HashSet::<_>::from_iter(removed);
        if files.extract_if(.., |file| removed_numbers.contains(&file.number)).count()
            != removed.len()
        {
            return Err(format!("not all of the removed blob files {removed:?} exist"));
        }
        files.extend(edit.added_blob_files.iter().cloned());
        self.validate_state(edit.added_blob_files.iter().map(|file| file.get_name()))?;
        match removed.is_empty() {
            true => self.validate_blob_references(edit.added_tables.iter()),
            false => self.validate_blob_references(self.levels.iter_tables()),
        }
    }

    /// Checks that each origin is in one file, and that `tables` point to no other origin.
    fn validate_blob_references<'a>(
        &self,
        mut tables: impl Iterator<Item = &'a Arc<TableMetadata>>,
    ) -> Result<(), String> {
        let mut origins = HashSet::new();
        let listed = self.state.blob_files.iter().flat_map(|file| &file.origins);
        if let Some(origin) = listed
            .chain(self.state.wal_ids.iter().map(|id| &id.0))
            .find(|&origin| !origins.insert(origin))
        {
            return Err(format!("the blobs of origin {origin} are in two files"));
        }
        let has_unknown_origin = |table: &&Arc<TableMetadata>| {
            table
                .properties
                .blob_references
                .iter()
                .any(|reference| !origins.contains(&reference.origin))
        };
        match tables.find(has_unknown_origin) {
            Some(table) => Err(format!("table {} points to blobs that no file holds", table.id)),
            None => Ok(()),
        }
    }

    /// Checks the whole manifest, and describes the first violation.
    pub fn validate(&self) -> Result<(), String> {
        self.levels.validate()?;
        self.state.validate_range_tombstones(0)?;
        self.validate_blob_references(self.levels.iter_tables())?;
        self.validate_state(self.list_files())
    }

    /// Checks the counters, and that the numbers of the WALs and of `files` have been allocated.
    fn validate_state(&self, files: impl Iterator<Item = FileName>) -> Result<(), String> {
        let ManifestState { last_file_number, flushed_sequence, durable_sequence, .. } = self.state;
        if last_file_number >= MAX_ID
            || ![flushed_sequence.0, durable_sequence.0, MAX_ID].is_sorted()
        {
            return Err(format!(
                "invalid counters: file number {last_file_number}, {flushed_sequence:?} flushed, {durable_sequence:?} durable"
            ));
        }
        let mut files = files.chain(self.state.wal_ids.iter().copied().map(FileName::Wal));
        match files.find(|file| file.get_number() > Some(last_file_number)) {
            Some(file) => Err(format!("{file} is beyond the last file number, {last_file_number}")),
            None => Ok(()),
        }
    }
}
