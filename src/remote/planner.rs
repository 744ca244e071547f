//! Chooses the object that stands for each table of a checkpoint, and uploads those that are new.
//!
//! | in order of preference | if |
//! | --- | --- |
//! | no object | the table is scanned, and has no required key |
//! | the previous version's identical table | it has one, and the publish does not purge |
//! | the previous version's purged copy | it is proved to hold every required entry |
//! | the table, byte for byte | it has no dead entry |
//! | a new purged copy | otherwise |
//!
//! So the published tables hold all required entries and only entries of the local tables, and
//! every read gives the local result. Runs are planned oldest first, because the choices for the
//! older runs determine which tombstones are required. An identical table is reused without a scan,
//! unless it may hold range-deleted or expired entries, which the manifest must then hide.
//!
//! The proof for a purged copy assumes nothing about the store's history, so it also holds for a
//! restored checkpoint or a fork. The copy's `KeyMask` must include all required keys, and the local
//! entries under that mask must have the hash that was recorded for the copy's entries. The
//! hash covers the copy's base sequence, so the same range tombstones hide its keys and the table's.
//!
//! `blob_planner` chooses the blobs first. A table or a copy is reused only if all its pointers
//! resolve, including those of dead entries. So replacing a `.blob` object also replaces the tables
//! that point to its dead blobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blob_planner::{BlobObject, BlobPlan, plan_blob_files};
use super::blob_selection::BlobSelection;
use super::content::Content;
use super::liveness::{Candidate, Liveness, Surroundings, scan_table};
use super::mask::KeyMask;
use super::object_set::ObjectSet;
use super::source::{
    Checkpoint, FilterLocation, ManifestRequirements, Replacement, SourceFile, SourceTable,
    decode_body_hash, decode_range_filter_bytes, hash_filter_inputs, write_purged_filter_file,
    write_purged_table,
};
use super::upload::UploadSummary;
use super::version::{Derivation, PublishedFile, PublishedVersion};
use crate::engine::format::{FileName, FilterId};
use crate::engine::table::FilterFileLayout;
use crate::error::Result;

/// The inputs of one publish.
#[derive(Clone, Copy)]
pub struct PlanInputs<'a> {
    pub checkpoint: &'a Checkpoint,
    pub previous: &'a PublishedVersion,
    /// Whether an object that holds dead entries must be replaced.
    pub purge: bool,
}

/// Builds the version for `inputs.checkpoint`, and uploads its missing objects.
pub fn build_version(
    inputs: PlanInputs,
    mut objects: ObjectSet,
) -> Result<(PublishedVersion, UploadSummary)> {
    let PlanInputs { checkpoint, previous, purge } = inputs;
    let BlobPlan { files: blob_objects, selection: blobs } =
        plan_blob_files(checkpoint, previous, purge, &mut objects)?;
    let (files, replacements, requirements) = Default::default();
    let mut planner = Planner { inputs, objects, blobs, files, replacements, requirements };
    let (runs, mut reused_runs) = (&checkpoint.runs, Vec::new());
    for (run_index, run) in runs.iter().enumerate().rev() {
        let mut reused_tables = Vec::new();
        for table in run {
            if planner.add_table(table, &runs[..run_index], &reused_runs)? {
                reused_tables.push(table.clone());
            }
        }
        reused_runs.push(reused_tables);
    }

    let Planner { objects, mut files, replacements, requirements, .. } = planner;
    let mut blob_files = Vec::new();
    for BlobObject { metadata, file } in blob_objects {
        files.insert(metadata.get_name(), file);
        blob_files.push(Arc::new(metadata));
    }
    let tail = checkpoint.encode_manifest(&replacements, blob_files, &requirements);
    files.insert(FileName::Manifest, PublishedFile { tail, ..PublishedFile::default() });
    let (etags, summary) = objects.finish(files.values())?;
    let store_id = checkpoint.get_store_id();
    Ok((PublishedVersion { store_id, files, etags }, summary))
}

struct Planner<'a, 'scope, 'env> {
    inputs: PlanInputs<'a>,
    objects: ObjectSet<'a, 'scope, 'env>,
    blobs: BlobSelection,
    files: BTreeMap<FileName, PublishedFile>,
    replacements: BTreeMap<FileName, Replacement>,
    requirements: ManifestRequirements,
}

impl Planner<'_, '_, '_> {
    /// Adds `table` and its filter file. Returns whether its object may hold keys that are not
    /// required.
    fn add_table(
        &mut self,
        table: &SourceTable,
        newer_runs: &[Vec<SourceTable>],
        reused_runs: &[Vec<SourceTable>],
    ) -> Result<bool> {
        let PlanInputs { checkpoint, previous, purge } = self.inputs;
        let (name, local_file) = (table.get_name(), table.open_file()?);
        let omitted_pointers = self.blobs.list_omitted_pointers(table)?;
        let has_identical_object = !purge
            && omitted_pointers.is_empty()
            && self.objects.inventory.find_previous_object(&local_file.content).is_some();
        if has_identical_object && !checkpoint.may_have_requirements(table) {
            self.add_identical_table(table, local_file)?;
            return Ok(true);
        }

        let previous_file = previous.files.get(&name);
        let candidate = previous_file.and_then(|file| {
            let mask = self.objects.inventory.fetch_mask(file, table.get_key_count()).ok()??;
            Some(Candidate { mask, expired_through: file.derivation?.expired_through })
        });
        let load_mask = &|table: &SourceTable| {
            self.objects.inventory.fetch_mask(&self.files[&table.get_name()], table.get_key_count())
        };
        let surroundings = Surroundings { newer_runs, reused_runs, load_mask };
        let liveness =
            scan_table(checkpoint, table, &surroundings, candidate.as_ref(), &omitted_pointers)?;

        if liveness.required_keys.is_empty() {
            self.replacements.insert(name, Replacement::Omitted);
        } else if has_identical_object {
            self.add_identical_table(table, local_file)?;
            self.requirements.add_requirements(liveness.table_requirements);
            return Ok(liveness.has_dead_entries);
        } else if let Some((file, Candidate { mask, .. })) = previous_file.zip(candidate)
            && let Some(derivation) = self.prove_reusable(file, &mask, &liveness)
        {
            self.add_purged_table(table, file.clone(), &mask, derivation.filter_bytes)?;
            self.requirements.add_requirements(liveness.candidate_requirements);
            return Ok(mask != liveness.required_keys);
        } else if !liveness.has_dead_entries {
            self.add_identical_table(table, local_file)?;
        } else {
            let (mask, source_hash) = (&liveness.required_keys, liveness.required_hash);
            let (file, filter_bytes) = write_purged_table(checkpoint, table, mask)?;
            let mask_bytes = mask.as_bytes().len() as u64;
            let expired_through = liveness.table_requirements.expired_through;
            let derivation = Derivation { source_hash, mask_bytes, filter_bytes, expired_through };
            let file = self.objects.reuse_or_upload(file, Some(derivation))?;
            self.add_purged_table(table, file, mask, filter_bytes)?;
        }
        Ok(false)
    }

    /// Returns the derivation of the purged copy `file`, if the copy can stand for the table that
    /// `liveness` describes.
    fn prove_reusable(
        &mut self,
        file: &PublishedFile,
        mask: &KeyMask,
        liveness: &Liveness,
    ) -> Option<Derivation> {
        let (object, derivation) = file.object.zip(file.derivation)?;
        let content = Content {
            body_bytes: object.file_bytes - file.tail.len() as u64,
            body_hash: decode_body_hash(&file.tail)?,
            trailer: [&file.tail, mask.as_bytes()].concat(),
        };
        let is_reusable = derivation.source_hash == liveness.candidate_hash
            && !liveness.has_dangling_pointer
            && liveness.required_keys.is_subset(mask)
            && (!self.inputs.purge || derivation.source_hash == liveness.required_hash)
            && self.objects.inventory.is_valid(object.id, &content);
        is_reusable.then_some(derivation)
    }

    fn add_identical_table(&mut self, table: &SourceTable, file: SourceFile) -> Result<()> {
        let file = self.objects.reuse_or_upload(file, None)?;
        self.files.insert(table.get_name(), file);
        if let FilterLocation::File(id) = table.get_filter_location() {
            let file = self.objects.reuse_or_upload(table.open_filter_file(id)?, None)?;
            self.files.insert(FileName::Filter(id), file);
        }
        Ok(())
    }

    fn add_purged_table(
        &mut self,
        table: &SourceTable,
        file: PublishedFile,
        mask: &KeyMask,
        own_filter_bytes: u64,
    ) -> Result<()> {
        let (filter_bytes, range_filter_bytes) = match table.get_filter_location() {
            FilterLocation::None => (0, 0),
            FilterLocation::InTable => {
                (own_filter_bytes, decode_range_filter_bytes(&file.tail).unwrap_or(0))
            }
            FilterLocation::File(id) => {
                let filter_file = self.derive_filter_file(table, id, mask, &file.tail)?;
                let path = FileName::Filter(id).to_string();
                let layout = FilterFileLayout::decode(
                    &filter_file.tail,
                    filter_file.get_size_bytes(),
                    path.as_ref(),
                )?;
                self.files.insert(FileName::Filter(id), filter_file);
                (layout.filter.end, layout.range_filter.end - layout.range_filter.start)
            }
        };
        let replacement =
            Replacement::Purged { tail: file.tail.clone(), filter_bytes, range_filter_bytes };
        self.replacements.insert(table.get_name(), replacement);
        self.files.insert(table.get_name(), file);
        Ok(())
    }

    /// The local filter file covers the purged keys and names the local table, so a purged copy
    /// needs a filter file of its own.
    fn derive_filter_file(
        &mut self,
        table: &SourceTable,
        id: FilterId,
        mask: &KeyMask,
        purged_tail: &[u8],
    ) -> Result<PublishedFile> {
        let source_hash = hash_filter_inputs(table, purged_tail);
        if let Some(file) = self.inputs.previous.files.get(&FileName::Filter(id))
            && let Some((object, derivation)) = file.object.zip(file.derivation)
            && derivation.source_hash == source_hash
        {
            let (body_bytes, body_hash) = (object.file_bytes, object.id.hash);
            let content = Content { body_bytes, body_hash, trailer: Vec::new() };
            if self.objects.inventory.is_valid(object.id, &content) {
                return Ok(file.clone());
            }
        }
        let file = write_purged_filter_file(table, id, mask, purged_tail)?;
        let filter_bytes = file.file_bytes - file.tail.len() as u64;
        let derivation = Derivation { source_hash, filter_bytes, ..Derivation::default() };
        self.objects.reuse_or_upload(file, Some(derivation))
    }
}
