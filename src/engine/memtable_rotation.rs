//! A memtable rotation: the active memtable becomes immutable, and its flush is started.

use crate::engine::compaction::WriteLoad;
use crate::engine::components::Engine;
use crate::engine::failure_state::JobKind;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::maintenance::run_due_steps;
use crate::engine::memtable::Capacity;
use crate::engine::reclaim::should_flush_to_reclaim_space;
use crate::engine::settings::Background;
use crate::engine::write_pipeline::ActiveWriter;
use crate::engine::write_stall::{has_write_capacity, wait_for_write_capacity};
use crate::error::{IoContext, Result};

/// Makes the active memtable immutable, and starts one that has the `required` capacity.
#[cold]
pub fn rotate_memtable(
    engine: &Engine,
    writer: &mut ActiveWriter,
    required: Capacity,
) -> Result<()> {
    replace_memtable(engine, writer, required)?;
    match engine.background {
        Background::Threads => engine.scheduler.request_job(JobKind::Flush),
        Background::Inline => run_due_steps(engine, WriteLoad::Busy)?,
        Background::Manual => _ = flush_immutable_memtable(engine)?,
    }
    Ok(())
}

/// Like [`rotate_memtable`], and leaves the flush to the caller.
fn replace_memtable(engine: &Engine, writer: &mut ActiveWriter, required: Capacity) -> Result<()> {
    // A table shows its entries to every new reader, so they must be visible before a flush.
    engine.pipeline.publish(
        writer.memtable.get_last_sequence(),
        writer.sync_sequence,
        &engine.scheduler,
    )?;
    if !writer.memtable.get_memtable().is_empty() {
        wait_for_write_capacity(engine, writer)?;
    }
    let next = writer
        .memtable
        .create_successor(engine.settings.memtable_bytes, required)
        .with_io_context("allocate a memtable for", &engine.get_directory().path)?;
    engine.versions.install_memtable(next.get_memtable())?;
    engine.pipeline.rotate(writer, next)
}

/// Returns once every write so far is in a table.
pub fn flush_active_memtable(engine: &Engine) -> Result<()> {
    let mut writer = engine.lock_writer()?;
    if !writer.memtable.get_memtable().is_empty() {
        rotate_memtable(engine, &mut writer, Capacity::default())?;
    }
    drop(writer);
    flush_immutable_memtable(engine).map(drop)
}

/// Flushes the memtables if the WAL has `min_wal_bytes`, unless that means waiting for a writer or a
/// compaction.
pub fn flush_before_close(engine: &Engine, min_wal_bytes: u64) -> Result<()> {
    flush_immutable_memtable(engine)?;
    let Some(mut writer) = engine.try_lock_writer()? else { return Ok(()) };
    if writer.wal.writer.size_bytes() >= min_wal_bytes && has_write_capacity(engine)? {
        replace_memtable(engine, &mut writer, Capacity::default())?;
        drop(writer);
        flush_immutable_memtable(engine)?;
    }
    Ok(())
}

/// Rotates a memtable whose flush would free much disk space, unless that means waiting. Returns
/// false if another thread holds the writer lock.
pub fn rotate_to_reclaim_space(engine: &Engine, load: WriteLoad) -> Result<bool> {
    engine.scheduler.check_writable()?;
    let is_due = should_flush_to_reclaim_space(engine, load)?;
    let Some(mut writer) = engine.try_lock_writer()? else { return Ok(false) };
    let is_due = is_due || writer.has_cleared_keyspace && load == WriteLoad::Idle;
    if is_due && has_write_capacity(engine)? {
        rotate_memtable(engine, &mut writer, Capacity::default())?;
    }
    Ok(true)
}
