//! An incremental backup: it brings an earlier backup of the same store up to date, in place.
//!
//! The new files are added, the manifest is replaced atomically, and only then are the old files
//! deleted. So the directory holds a complete backup at every moment.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::permissions::{apply_permissions, get_copy_permissions, prepare_for_update};
use super::verified_copy::{copy_shared_file, verify_copy};
use crate::engine::checkpoint::{CheckpointFiles, prepare_checkpoint};
use crate::engine::components::Engine;
use crate::engine::directory::Directory;
use crate::engine::format::{
    BlobFileMetadata, FileName, FilterId, FilterRecord, TableId, TableMetadata,
};
use crate::engine::version::{Manifest, load_manifest, replace_manifest};
use crate::error::{Error, IoContext, Result};
use crate::fs::LockMode;

pub fn update_backup(engine: &Engine, target: &Directory) -> Result<()> {
    // Checked once before the lock, so that a refusal leaves no lock file behind.
    load_previous_backup(engine, target)?;
    let _lock = target.lock(LockMode::Exclusive)?;
    let previous = load_previous_backup(engine, target)?;
    let permissions = prepare_for_update(target, get_copy_permissions(engine.get_directory())?)?;

    let result =
        delete_unlisted_files(target).and_then(|()| write_update(engine, target, previous));
    let cleanup_result = delete_unlisted_files(target);
    result.and(apply_permissions(target, permissions, |_| false)).and(cleanup_result)
}

fn refuse_target<T>(target: &Directory, reason: &str) -> Result<T> {
    let cause =
        io::Error::new(ErrorKind::AlreadyExists, format!("{reason}, so name a new directory"));
    Err(cause).with_io_context("back up to", &target.path)
}

/// Fails unless `target` holds an unchanged backup of the store of `engine`.
fn load_previous_backup(engine: &Engine, target: &Directory) -> Result<Manifest> {
    let manifest = load_manifest(target, target.list()?.as_deref())?.manifest;
    let (state, store_id) = (&manifest.state, engine.versions.lock_manifest().state.store_id);
    if !state.is_backup {
        refuse_target(target, "it exists already, and is not a backup")
    } else if store_id.is_none() || state.store_id != store_id {
        refuse_target(target, "it is not known to be a backup of this store")
    } else if !state.wal_ids.is_empty() {
        refuse_target(target, "it has been opened for writing since it was a backup")
    } else {
        Ok(manifest)
    }
}

/// Deletes the files of an earlier backup, or of an update that did not finish.
fn delete_unlisted_files(target: &Directory) -> Result<()> {
    // Until the manifest's rename is durable, a power failure could bring back the earlier one.
    target.commit_rename(target)?;
    let files = target.list()?;
    let manifest = load_manifest(target, files.as_deref())?.manifest;
    let listed =
        BTreeSet::from_iter(manifest.list_files().chain([FileName::Manifest, FileName::Mirror]));
    files
        .into_iter()
        .flatten()
        .filter(|name| !listed.contains(name))
        .for_each(|name| _ = target.discard(name));
    Ok(())
}

fn write_update(engine: &Engine, target: &Directory, previous: Manifest) -> Result<()> {
    let mut checkpoint = prepare_checkpoint(engine, target, previous.state.last_file_number)?;
    if checkpoint.manifest.state.flushed_sequence < previous.state.flushed_sequence {
        return refuse_target(target, "it holds a later state of this store");
    }
    let present_files = BTreeSet::from_iter(target.list()?.unwrap_or_default());
    let (old_contents, new_contents) =
        (describe_files(&previous), describe_files(&checkpoint.manifest));
    let (mut reused_files, conflicting_files): (BTreeSet<_>, BTreeSet<_>) = old_contents
        .keys()
        .copied()
        .filter(|name| present_files.contains(name) && new_contents.contains_key(name))
        .partition(|name| old_contents[name] == new_contents[name]);
    renumber_files(
        target,
        &previous,
        &conflicting_files,
        checkpoint.manifest.state.last_file_number,
    )?;

    for &name in checkpoint.shared_files.difference(&reused_files) {
        copy_shared_file(checkpoint.get_source_directory(), name, target)?;
    }
    verify_and_repair(&mut checkpoint, target, &mut reused_files)?;
    checkpoint.manifest.state.is_backup = true;
    replace_manifest(target, &checkpoint.manifest)
}

/// What a manifest says about the contents of one file.
#[derive(PartialEq)]
enum FileContents<'a> {
    Table {
        content_hash: u128,
    },
    Filter {
        table_hash: u128,
        size_bytes: u64,
    },
    /// Each blob's hash is in its pointer, against which the verification checks it.
    Blobs(&'a BlobFileMetadata),
}

fn describe_files(manifest: &Manifest) -> BTreeMap<FileName, FileContents<'_>> {
    let blob_files = manifest.state.blob_files.iter();
    let mut files =
        BTreeMap::from_iter(blob_files.map(|file| (file.get_name(), FileContents::Blobs(file))));
    for table in manifest.levels.iter_tables() {
        let (content_hash, FilterRecord { file, size_bytes, .. }) =
            (table.properties.content_hash, table.filter);
        files.insert(FileName::Table(table.id), FileContents::Table { content_hash });
        files.extend(file.map(|id| {
            (FileName::Filter(id), FileContents::Filter { table_hash: content_hash, size_bytes })
        }));
    }
    files
}

/// Frees `names` for other contents, by giving those files of the backup that `manifest` describes the
/// numbers after `last_file_number`. A backup numbers the files of its memtables as the store will its next ones.
fn renumber_files(
    target: &Directory,
    manifest: &Manifest,
    names: &BTreeSet<FileName>,
    last_file_number: u64,
) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    // A WAL's number is in the address of each of its blobs.
    if names.iter().any(|name| matches!(name, FileName::Wal(_))) {
        return refuse_target(target, "it is a backup of a copy of this store that has diverged");
    }
    let numbers = BTreeMap::from_iter(names.iter().copied().zip(last_file_number + 1..));
    let mut renumbered = manifest.clone();
    renumbered.state.last_file_number = last_file_number + names.len() as u64;
    renumbered.levels.map_tables(|table| {
        let mut table = TableMetadata::clone(table);
        table.id =
            numbers.get(&FileName::Table(table.id)).map_or(table.id, |&number| TableId(number));
        table.filter.file = table
            .filter
            .file
            .map(|id| numbers.get(&FileName::Filter(id)).map_or(id, |&number| FilterId(number)));
        Some(Arc::new(table))
    });
    for file in &mut renumbered.state.blob_files {
        if let Some(&number) = numbers.get(&file.get_name()) {
            Arc::make_mut(file).number = number;
        }
    }
    for (name, new_name) in
        manifest.list_files().zip(renumbered.list_files()).filter(|(old, new)| old != new)
    {
        target.duplicate_file(name, new_name)?;
    }
    replace_manifest(target, &renumbered)?;
    // A copy onto a name that is still linked would overwrite the renumbered file.
    names
        .iter()
        .map(|&name| target.get_path(name))
        .try_for_each(|path| target.fs.remove(&path).with_io_context("remove", &path))
}

/// Verifies every file, and copies each of `reused_files` that is corrupt from the source again.
fn verify_and_repair(
    checkpoint: &mut CheckpointFiles,
    target: &Directory,
    reused_files: &mut BTreeSet<FileName>,
) -> Result<()> {
    let parse_name = |path: &Path| FileName::parse(path.file_name()?.to_str()?);
    loop {
        let result = verify_copy(checkpoint, target, &BTreeSet::new());
        let faulty_file = match &result {
            Err(Error::Corrupt { path, .. } | Error::Io { path, .. }) => parse_name(path),
            _ => None,
        };
        let Some(name) = faulty_file.filter(|name| reused_files.remove(name)) else {
            return result;
        };
        tracing::warn!(path = %target.get_path(name).display(), "replacing a corrupt file of the backup");
        checkpoint.get_source_directory().copy_over_file(name, target)?;
    }
}
