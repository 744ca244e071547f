//! The components of an open store. Each keeps its state private, and none calls another.
//!
//! Locks are taken in this order: the keyspace registry, the writer, the flush job, the compaction
//! job, the manifest. No other lock is held while one of these is taken. A read takes none of them.

use std::sync::Arc;

use crate::engine::backoff::Backoff;
use crate::engine::blob::{BlobFileSet, BlobRewriter};
use crate::engine::directory::Directory;
use crate::engine::disk_reserve::DiskReserve;
use crate::engine::filter_budget::{FilterManager, FilterPlanner};
use crate::engine::format::{Sequence, WalId};
use crate::engine::keyspace_registry::KeyspaceRegistry;
use crate::engine::memtable::{Capacity, MemtableWriter};
use crate::engine::run_writer::SortedRunWriter;
use crate::engine::scheduler::{JobKind, Scheduler};
use crate::engine::settings::{Background, Settings, SharedSettings};
use crate::engine::snapshot_list::SnapshotList;
use crate::engine::space_estimator::SpaceEstimator;
use crate::engine::table::TableContext;
use crate::engine::version::{CommitMode, SuperVersion, Version, VersionEdit, VersionSet};
use crate::engine::wal::{LogId, LogWriter};
use crate::engine::write_pipeline::{Wal, WritePipeline, WriterGuard};
use crate::error::{Error, IoContext, Result};

pub struct Engine {
    pub settings: Settings,
    /// Replaced only under the lock of `keyspaces`.
    pub keyspace_settings: Arc<SharedSettings>,
    pub background: Background,
    /// The most threads that one compaction uses. It is at least 1.
    pub background_thread_count: u32,
    pub context: Arc<TableContext>,
    pub scheduler: Scheduler,
    pub pipeline: WritePipeline,
    pub versions: VersionSet,
    pub filters: FilterManager,
    pub snapshots: SnapshotList,
    pub space: SpaceEstimator,
    pub reserve: DiskReserve,
    pub keyspaces: KeyspaceRegistry,
    /// Set while the last background refilter is one that failed.
    pub refilter_backoff: parking_lot::Mutex<Option<Backoff>>,
}

impl Engine {
    pub fn get_directory(&self) -> &Directory {
        &self.context.directory
    }

    pub fn get_super_version(&self) -> Result<Arc<SuperVersion>> {
        self.scheduler.check_not_forked()?;
        self.versions.get_super_version()
    }

    pub fn get_version(&self) -> Result<Arc<Version>> {
        Ok(self.get_super_version()?.version.clone())
    }

    /// The latest sequence that a reader of `super_version` may see.
    #[inline]
    pub fn get_read_sequence(&self, super_version: &SuperVersion) -> Sequence {
        super_version
            .get_followed_sequence()
            .unwrap_or_else(|| self.pipeline.get_visible_sequence())
    }

    /// Takes the writer lock, unless the store accepts no writes.
    #[inline(always)]
    pub fn lock_writer(&self) -> Result<WriterGuard<'_>> {
        self.scheduler.check_not_forked()?;
        let writer = self.pipeline.lock_writer();
        self.scheduler.check_writable()?;
        writer.ok_or(Error::Closed)
    }

    /// Returns `None` instead of waiting for the lock, whose holder may be waiting for the calling thread.
    #[inline(always)]
    pub fn try_lock_writer(&self) -> Result<Option<WriterGuard<'_>>> {
        let writer = self.pipeline.try_lock_writer();
        self.scheduler.check_writable().map(|()| writer)
    }

    pub fn create_wal(&self) -> Result<Wal> {
        let id = WalId(self.versions.get_file_numbers().allocate_number());
        let writer = LogWriter::create(
            self.get_directory(),
            LogId::Wal(id),
            self.pipeline.get_durability(),
        )?;
        self.versions.register_wal_writer(id, writer.get_file());
        Ok(Wal { id, writer })
    }

    pub fn create_memtable(
        &self,
        capacity: Capacity,
        last_sequence: Sequence,
    ) -> Result<MemtableWriter> {
        MemtableWriter::new(capacity, last_sequence, &self.context.hasher)
            .with_io_context("allocate a memtable for", &self.get_directory().path)
    }

    pub fn create_run_writer<'a>(
        &'a self,
        planner: FilterPlanner<'a>,
        blobs: &Arc<BlobFileSet>,
    ) -> SortedRunWriter<'a> {
        let (snapshots, expired_through) = self.snapshots.list_readers(&self.context.clock);
        SortedRunWriter {
            directory: self.get_directory(),
            settings: self.keyspace_settings.load_full(),
            hasher: &self.context.hasher,
            file_numbers: self.versions.get_file_numbers(),
            planner,
            snapshots,
            expired_through,
            blobs: blobs.clone(),
            is_cancelled: self.scheduler.get_closed_flag(),
        }
    }

    pub fn create_blob_rewriter<'a>(&'a self, source: &'a BlobFileSet) -> BlobRewriter<'a> {
        BlobRewriter {
            source,
            target: self.get_directory(),
            file_numbers: self.versions.get_file_numbers(),
            is_cancelled: self.scheduler.get_closed_flag(),
        }
    }

    /// Adds to `edit` what the other components store in the manifest, and commits it. Returns the
    /// size of the files that it adds.
    pub fn commit_edit(&self, edit: VersionEdit, mode: CommitMode) -> Result<u64> {
        self.complete_and_commit_edit(edit, mode, |_| Ok(())).map(|((), added_bytes)| added_bytes)
    }

    /// Like [`commit_edit`](Self::commit_edit), after `complete` has added to `edit`. If either step
    /// fails, the files that were written for the edit are deleted.
    pub fn complete_and_commit_edit<T>(
        &self,
        mut edit: VersionEdit,
        mode: CommitMode,
        complete: impl FnOnce(&mut VersionEdit) -> Result<T>,
    ) -> Result<(T, u64)> {
        let outcome = complete(&mut edit).and_then(|value| {
            self.scheduler.check_no_background_error()?;
            Ok((value, self.apply_edit(&mut edit, mode)?))
        });
        match &outcome {
            Ok(_) => {
                self.resize_reserve(edit.flushed_sequence.is_some());
                self.scheduler.request_job(JobKind::Compaction);
            }
            Err(error) => {
                if self.versions.has_indeterminate_commit() {
                    self.scheduler.set_background_error(error);
                }
                self.versions.abandon_edit(&edit);
                self.delete_obsolete_files();
            }
        }
        outcome
    }

    /// The commit alone, which a background error does not prevent.
    pub fn apply_edit(&self, edit: &mut VersionEdit, mode: CommitMode) -> Result<u64> {
        edit.durable_sequence = Some(self.pipeline.get_durable_sequence());
        edit.latest_time = Some(self.context.clock.read_time_if_needed()).filter(|time| time.0 > 0);
        edit.filters_planned_from =
            Some(self.filters.get_planned_from(self.versions.get_file_numbers()));
        self.scheduler.run_retryable(|| {
            self.versions
                .log_and_apply(edit, mode, &|levels| self.filters.select_unloaded_filters(levels))
        })
    }

    /// The size of the tables' data and of the blob files.
    pub fn sum_file_bytes(&self) -> Result<u64> {
        let SuperVersion { version, blobs, .. } = &*self.get_super_version()?;
        let table_bytes: u64 =
            version.get_levels().iter_runs().map(|(_, run)| run.data_bytes).sum();
        Ok(table_bytes + blobs.sum_file_bytes())
    }

    pub fn resize_reserve(&self, is_flush: bool) {
        if let Ok(file_bytes) = self.sum_file_bytes() {
            self.reserve.record_commit(file_bytes, self.versions.get_manifest_bytes(), is_flush);
        }
    }

    /// After a failure the manifest on disk is unknown, so no file is deleted.
    pub fn delete_obsolete_files(&self) {
        if self.scheduler.check_no_background_error().is_ok() {
            self.versions.delete_obsolete_files();
        }
    }
}
