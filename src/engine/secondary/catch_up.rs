//! A catch-up reads the watermark, then the manifest, then the WALs that the manifest names.
//!
//! - Nothing is missed. A write that has returned is under the watermark or is marked as buffered,
//!   and it is in the tables or the WALs of any manifest that is read later.
//! - Nothing is early. A synced write after the watermark is left in its WAL for the next catch-up.
//! - The result is a prefix, since replay stops at the first gap in the sequences.
//! - If the writer deletes a file first, the attempt fails, and the next one reads a later manifest.

use std::collections::BTreeSet;
use std::io;

use super::install::{Follower, PendingState};
use super::retry::retry_races;
use super::wal_replica::WalReplica;
use crate::engine::components::Engine;
use crate::engine::directory::{Directory, PinnedFiles};
use crate::engine::format::{FileName, Sequence};
use crate::engine::recovery::open_empty_engine;
use crate::engine::settings::OpenOptions;
use crate::engine::version::{ManifestFollower, load_manifest};
use crate::engine::wal::LogChunk;
use crate::engine::watermark::Watermark;
use crate::error::{Error, IoContext, Result};

/// Follows the writer of a directory.
pub struct Secondary {
    directory: Directory,
    manifest: ManifestFollower,
    /// Whether `manifest` has changed since it was last installed.
    is_manifest_pending: bool,
    wals: WalReplica,
    is_opening: bool,
}

pub fn open_secondary(directory: &Directory, options: &OpenOptions) -> Result<(Engine, Secondary)> {
    if directory.list()?.is_none() {
        load_manifest(directory, None)?;
    }
    let directory = directory.bind()?;
    let manifest = retry_races(&directory.path, |_| ManifestFollower::open(&directory))?;
    let engine = open_empty_engine(
        directory.pin_files([].into_iter(), &PinnedFiles::default())?,
        options,
        manifest.get_manifest(),
    )?;
    let mut secondary = Secondary {
        directory,
        manifest,
        is_manifest_pending: true,
        wals: WalReplica::default(),
        is_opening: true,
    };
    secondary.catch_up(&engine)?;
    secondary.is_opening = false;
    Ok((engine, secondary))
}

impl Follower for Secondary {
    fn catch_up(&mut self, engine: &Engine) -> Result<()> {
        retry_races(&engine.get_directory().path, |is_final| self.try_catch_up(engine, is_final))
    }
}

impl Secondary {
    fn try_catch_up(&mut self, engine: &Engine, is_final: bool) -> Result<()> {
        let watermark = self.read_watermark()?;
        self.is_manifest_pending |= self.manifest.refresh(&self.directory)?;
        let manifest = self.manifest.get_manifest();
        if engine
            .versions
            .lock_manifest()
            .state
            .store_id
            .is_some_and(|id| Some(id) != manifest.state.store_id)
        {
            return self.refuse_replacement("another store");
        }
        let pending = match self.is_manifest_pending {
            true => {
                PendingState::with_manifest(engine, manifest, &self.directory, BTreeSet::new())?
            }
            false => PendingState::with_current_files(engine)?,
        };
        if self.is_manifest_pending {
            // A table whose filter file is really lost can still be read.
            if let Some(name) = pending
                .find_missing_file()
                .filter(|name| !is_final || !matches!(name, FileName::Filter(_)))
            {
                pending.get_directory().open(name)?;
            }
            let flushed_sequence = manifest.state.flushed_sequence;
            if watermark.is_some_and(|sequence| sequence < flushed_sequence)
                && pending.get_current_sequence() < flushed_sequence
                && self.has_unconfirmed_ingest()?
            {
                // The writer keeps the entries that the ingest hides, until it raises the watermark.
                return pending.install(Vec::new(), Sequence(flushed_sequence.0 - 1), false);
            }
            if watermark.is_some_and(|sequence| sequence < flushed_sequence)
                && !self.manifest.has_edit_log()
            {
                // Recovery has flushed unsynced records, and may not have synced its rename yet.
                let _ = self.directory.sync();
            }
            self.wals.apply_manifest(&manifest.state, pending.get_directory())?;
        }

        let chunks = self.wals.read_chunks()?;
        if watermark.is_none()
            && !chunks.iter().all(LogChunk::is_empty)
            && self.read_watermark()?.is_some()
        {
            // A writer has just started, and `chunks` may hold its unsynced records.
            return Err(Error::Outdated { path: Watermark::get_path(&self.directory) });
        }
        let synced_sequence =
            watermark.unwrap_or(Sequence::LATEST).max(manifest.state.durable_sequence);
        self.wals.replay_chunks(&chunks, synced_sequence, manifest, &engine.context)?;

        let sequence = self.wals.get_last_sequence();
        if sequence < pending.get_current_sequence() {
            return self.refuse_replacement("an earlier state of the store");
        }
        if self.is_manifest_pending || sequence != pending.get_current_sequence() {
            pending.install(self.wals.list_memtables(), sequence, self.wals.has_catalog_writes)?;
            (self.is_manifest_pending, self.wals.has_catalog_writes) = (false, false);
        }
        Ok(())
    }

    fn refuse_replacement(&self, replacement: &str) -> Result<()> {
        let cause = io::Error::other(format!("it now holds {replacement}; open it again"));
        Err(cause).with_io_context("catch up with", &self.directory.path)
    }

    /// A watermark from before a reboot hides acknowledged writes, and all that survived is durable.
    /// Only an open can meet those writes, since the reboot has ended every earlier secondary.
    fn read_watermark(&self) -> Result<Option<Sequence>> {
        let is_valid = |watermark: &Watermark| {
            !self.is_opening || Some(watermark.boot_id) == self.directory.fs.get_boot_id()
        };
        Ok(Watermark::read(&self.directory)?.filter(is_valid).map(|watermark| watermark.sequence))
    }

    /// Whether the last mutation in the tables is an ingest whose edit may not be synced.
    fn has_unconfirmed_ingest(&self) -> Result<bool> {
        let manifest = self.manifest.get_manifest();
        let sequence = manifest.state.flushed_sequence;
        let mut properties = manifest.levels.iter_tables().map(|table| &table.properties);
        Ok(properties.any(|table| table.is_ingested && table.base_sequence == sequence)
            && self.read_watermark()?.is_some_and(|watermark| watermark < sequence))
    }
}
