//! The [`WritePipeline`].

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::group_commit::{AtomicSequence, GroupCommit};
use super::rotation::RotationSlot;
use super::write_queue::WriteQueue;
use crate::engine::directory::{Directory, WritableFile};
use crate::engine::format::{BatchEncoder, Sequence, WalId};
use crate::engine::hot_merges::HotMerges;
use crate::engine::memtable::{Memtable, MemtableWriter};
use crate::engine::scheduler::{JobKind, Scheduler};
use crate::engine::settings::Durability;
use crate::engine::wal::LogWriter;
use crate::engine::watermark::WatermarkWriter;
use crate::error::{Error, Result};

pub struct Wal {
    pub id: WalId,
    pub writer: LogWriter,
}

/// What the writer lock guards. Whoever holds that lock is next in the commit order.
pub struct ActiveWriter {
    pub wal: Wal,
    pub memtable: MemtableWriter,
    /// Reused for encoding batches.
    pub buffer: BatchEncoder,
    pub hot_merges: HotMerges,
    /// Whether a keyspace was cleared in this memtable.
    pub has_cleared_keyspace: bool,
    /// The last mutation that must be durable before it or any later one is visible.
    pub sync_sequence: Sequence,
    /// The write that takes the WAL to this size does the work that other writes skip, such as pacing.
    pub next_poll_bytes: u64,
    /// The job for which the writes into this memtable last waited, and how long they have waited in all.
    pub stall: Option<(JobKind, Duration)>,
}

pub type WriterGuard<'a> = MappedMutexGuard<'a, ActiveWriter>;

/// A full memtable that awaits its flush.
#[derive(Clone)]
pub struct ImmutableMemtable {
    pub memtable: Arc<Memtable>,
    pub last_sequence: Sequence,
    pub wal_id: WalId,
    pub active_wal_id: WalId,
}

/// Owns the WALs, the active and the immutable memtable, group commit and the visible sequence.
pub struct WritePipeline {
    durability: Durability,
    /// `None` if the store is read-only, still recovering, or closed.
    writer: Mutex<Option<ActiveWriter>>,
    rotation: RotationSlot<Wal, ImmutableMemtable>,
    group_commit: GroupCommit<Arc<WritableFile>>,
    pub queue: WriteQueue,
    /// The last mutation that readers may see.
    visible_sequence: AtomicSequence,
    watermark: WatermarkWriter,
}

impl WritePipeline {
    /// The mutations after `durable_sequence`, through `last_sequence`, were replayed from WALs that may not be durable.
    pub fn new(
        directory: &Directory,
        durability: Durability,
        durable_sequence: Sequence,
        last_sequence: Sequence,
    ) -> Self {
        let group_commit = GroupCommit::new(durable_sequence);
        group_commit.record_write(last_sequence);
        Self {
            durability,
            writer: Mutex::default(),
            rotation: RotationSlot::new(),
            queue: WriteQueue::default(),
            group_commit,
            visible_sequence: AtomicSequence::new(last_sequence),
            watermark: WatermarkWriter::new(directory),
        }
    }

    /// Records that every written mutation has been made durable by other means than a WAL sync.
    pub fn record_rewrite(&self) {
        self.group_commit.record_rewrite();
        self.visible_sequence.raise(self.get_written_sequence());
    }

    /// Returns the writer for the locked slot. The manifest must name both WALs, and every earlier
    /// mutation must be durable. Without `next_wal` no memtable can be rotated.
    pub fn start(&self, memtable: MemtableWriter, wal: Wal, next_wal: Option<Wal>) -> ActiveWriter {
        self.record_rewrite();
        self.watermark.start(self.get_durable_sequence());
        self.group_commit.add_file(wal.writer.get_file().clone());
        next_wal.into_iter().for_each(|next_wal| self.rotation.set_ready(next_wal));
        ActiveWriter {
            wal,
            memtable,
            buffer: BatchEncoder::default(),
            hot_merges: HotMerges::default(),
            has_cleared_keyspace: false,
            sync_sequence: Sequence::ZERO,
            next_poll_bytes: 0,
            stall: None,
        }
    }

    /// Takes the writer lock, whether or not there is a writer.
    pub fn lock_writer_slot(&self) -> MutexGuard<'_, Option<ActiveWriter>> {
        self.writer.lock()
    }

    #[inline]
    pub fn try_lock_writer_slot(&self) -> Option<MutexGuard<'_, Option<ActiveWriter>>> {
        self.writer.try_lock()
    }

    /// Waits for the current write, and accepts no more. Returns whether it had been started.
    pub fn stop(&self) -> bool {
        self.writer.lock().take().is_some()
    }

    pub fn release_files(&self, is_store_durable: bool) {
        self.watermark.close(is_store_durable);
        self.rotation.deactivate();
        self.group_commit.release_files();
    }

    #[inline]
    pub fn lock_writer(&self) -> Option<WriterGuard<'_>> {
        MutexGuard::try_map(self.writer.lock(), Option::as_mut).ok()
    }

    #[inline]
    pub fn try_lock_writer(&self) -> Option<WriterGuard<'_>> {
        MutexGuard::try_map(self.try_lock_writer_slot()?, Option::as_mut).ok()
    }

    pub fn get_durability(&self) -> Durability {
        self.durability
    }

    #[inline]
    pub fn get_visible_sequence(&self) -> Sequence {
        self.visible_sequence.get()
    }

    pub fn get_written_sequence(&self) -> Sequence {
        self.group_commit.get_written_sequence()
    }

    #[inline]
    pub fn get_durable_sequence(&self) -> Sequence {
        self.group_commit.get_durable_sequence()
    }

    /// Records that the WAL and the memtable hold every mutation through `last_sequence`.
    #[inline]
    pub fn record_write(&self, last_sequence: Sequence) {
        self.group_commit.record_write(last_sequence);
    }

    /// Makes the mutations through `sequence` visible. It first syncs those through `sync_sequence`,
    /// so that no read or failed precondition observes a synced write that power loss could undo.
    #[inline]
    pub fn publish(
        &self,
        sequence: Sequence,
        sync_sequence: Sequence,
        scheduler: &Scheduler,
    ) -> Result<()> {
        if sync_sequence > self.get_durable_sequence() {
            self.sync_through(sync_sequence, scheduler)?;
        }
        self.watermark.publish(sync_sequence, || self.get_durable_sequence());
        self.visible_sequence.raise(sequence);
        Ok(())
    }

    /// This works after a background error too, unless that was a failed WAL sync.
    pub fn sync_through(&self, sequence: Sequence, scheduler: &Scheduler) -> Result<()> {
        self.group_commit.sync_through(sequence, |files| {
            if files.is_empty() {
                return Err(Error::Stopped {
                    cause: "the replayed WALs could not be made durable".into(),
                });
            }
            scheduler.run_or_set_background_error(|| files.iter().try_for_each(|file| file.sync()))
        })
    }

    /// Records that an ingest took `sequence`, and that tables hold every mutation through it.
    pub fn record_ingest(&self, sequence: Sequence) {
        self.group_commit.record_write(sequence);
        self.group_commit.record_flush(sequence);
        self.watermark.publish(sequence, || sequence);
        self.visible_sequence.raise(sequence);
    }

    /// Whether the previous memtable has been flushed.
    pub fn can_rotate(&self) -> bool {
        self.rotation.is_ready()
    }

    /// Makes `next` the active memtable. Unless the previous one is empty, it becomes immutable and
    /// the next WAL becomes active, which requires [`can_rotate`](Self::can_rotate).
    pub fn rotate(&self, writer: &mut ActiveWriter, next: MemtableWriter) -> Result<()> {
        let full = mem::replace(&mut writer.memtable, next);
        (writer.has_cleared_keyspace, writer.next_poll_bytes) = (false, 0);
        if full.get_memtable().is_empty() {
            return Ok(());
        }
        // Register the next WAL before a flush can finish, and so take the last one for the active one.
        let next_wal = self.rotation.exchange(|next_wal| {
            self.group_commit.add_file(next_wal.writer.get_file().clone());
            ImmutableMemtable {
                memtable: full.get_memtable().clone(),
                last_sequence: full.get_last_sequence(),
                wal_id: writer.wal.id,

                active_wal_id: next_wal.id,
            }
        });
        writer.wal = next_wal.ok_or(Error::Closed)?;
        Ok(())
    }

    pub fn get_immutable_memtable(&self) -> Option<ImmutableMemtable> {
        self.rotation.get_immutable()
    }

    /// Drops the immutable memtable, whose mutations through `flushed_sequence` are now in tables.
    pub fn finish_flush(&self, flushed_sequence: Sequence, next_wal: Wal) {
        self.group_commit.record_flush(flushed_sequence);
        self.rotation.set_ready(next_wal);
    }
}
