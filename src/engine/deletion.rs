//! A clear or a range delete. These writes free space, so a store on a full disk takes them too.
//!
//! | step | why it fits on a full disk |
//! | --- | --- |
//! | append the deletion to a WAL, and sync it | the `DiskReserve` lends its space |
//! | remove the emptied tables and blob files from the manifest | the same |
//! | flush the memtables, without the deleted keys, and accept writes | those files are gone |

use parking_lot::MutexGuard;

use crate::engine::components::Engine;
use crate::engine::format::MAX_KEY_BYTES;
use crate::engine::full_disk::free_deleted_space;
use crate::engine::memtable::{Capacity, MemtableWriter};
use crate::engine::memtable_rotation::flush_active_memtable;
use crate::engine::resume::restart_writes;
use crate::engine::scheduler::JobKind;
use crate::engine::settings::Durability;
use crate::engine::version::{CommitMode, VersionEdit};
use crate::engine::write::WriteGuard;
use crate::engine::write_pipeline::ActiveWriter;
use crate::error::{Error, Result};

/// Enough for a range tombstone with two long keys, or for the two entries of a removed keyspace.
const DELETION_CAPACITY: Capacity = Capacity { entry_count: 2, size_bytes: 4 * MAX_KEY_BYTES };

type AppendDeletion<'a> = &'a dyn Fn(&mut WriteGuard) -> Result<()>;

pub fn write_deletion(engine: &Engine, append: AppendDeletion) -> Result<()> {
    let outcome = WriteGuard::acquire(engine)
        .and_then(|mut guard| append(&mut guard).and_then(|()| guard.commit()));
    let is_disk_full = || engine.scheduler.get_failures().is_disk_full();
    match outcome {
        Ok(()) if is_disk_full() => {}
        Err(error @ (Error::Io { .. } | Error::Stopped { .. })) if is_disk_full() => {
            append_to_stopped_store(engine, &error, append)?
        }
        outcome => return outcome,
    }
    // The deletion has been applied, and the next write reports a lasting failure.
    if let Err(error) = free_space_and_restart_writes(engine) {
        tracing::warn!(%error, "a deletion has not freed enough space for writes to go on");
    }
    Ok(())
}

fn free_space_and_restart_writes(engine: &Engine) -> Result<()> {
    restart_writes(engine)?;
    free_deleted_space(engine, &engine.scheduler.start_job(JobKind::Compaction)?)?;
    flush_active_memtable(engine)
}

/// `error` is that of the ordinary write. It stops the store, whose memtables no ordinary flush could take.
fn append_to_stopped_store(engine: &Engine, error: &Error, append: AppendDeletion) -> Result<()> {
    let Engine { pipeline, scheduler, .. } = engine;
    let slot = pipeline.lock_writer_slot();
    let _jobs = scheduler.lock_jobs()?;
    scheduler.set_background_error(error);
    // Replay could not reach the deletion past a write that power loss has undone.
    let last_sequence = pipeline.get_written_sequence();
    pipeline.publish(last_sequence, last_sequence, scheduler)?;

    let _loan = engine.reserve.lend_space();
    let mut writer = MutexGuard::try_map_or_err(slot, |slot| match slot {
        Some(writer) => Ok(writer),
        None => Ok(slot.insert(add_wal(engine)?)),
    })
    .map_err(|(_, error): (_, Error)| error)?;
    if !writer.memtable.has_capacity(DELETION_CAPACITY) {
        writer.memtable = install_deletion_memtable(engine)?;
    }
    writer.wal.writer.stop_preallocating();
    writer.next_poll_bytes = u64::MAX;
    let mut guard = WriteGuard::new(engine, writer).with_durability(Durability::Synced);
    append(&mut guard).and_then(|()| guard.commit())
}

/// For a store that was opened without the space for its flush: starts a WAL after the replayed ones.
fn add_wal(engine: &Engine) -> Result<ActiveWriter> {
    let (memtable, wal) = (install_deletion_memtable(engine)?, engine.create_wal()?);
    let mut wal_ids = engine.versions.lock_manifest().state.wal_ids.clone();
    wal_ids.push(wal.id);
    let mut edit = VersionEdit { wal_ids: Some(wal_ids), ..VersionEdit::default() };
    engine
        .apply_edit(&mut edit, CommitMode::Snapshot)
        .inspect_err(|_| engine.versions.abandon_edit(&edit))?;
    Ok(engine.pipeline.start(memtable, wal, None))
}

fn install_deletion_memtable(engine: &Engine) -> Result<MemtableWriter> {
    let memtable =
        engine.create_memtable(DELETION_CAPACITY, engine.pipeline.get_written_sequence())?;
    engine.versions.install_memtable(memtable.get_memtable()).map(|()| memtable)
}
