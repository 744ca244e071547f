//! Small writes that find the writer lock taken share one WAL write. Each encodes itself and joins a
//! queue. The first to get the lock is the leader, and appends the whole queue as one batch. The others
//! are its followers, and only publish their sequence.

use std::hint;
use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::engine::components::Engine;
use crate::engine::format::Mutation;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::write::WriteGuard;
use crate::engine::write_pipeline::{ActiveWriter, QueuedWrite};
use crate::error::Result;

/// A larger write gains little from a shared system call, and would be copied twice.
const MAX_GROUPED_BYTES: usize = 1 << 10;
/// A writer checks this often for a leader's result or for the lock, and then sleeps on the lock.
const MAX_SPIN_COUNT: u32 = 200;

/// Returns whether `mutation` has been written. If not, the caller writes it alone, and so gets its own error.
#[inline(never)]
pub fn write_in_group(
    engine: &Engine,
    keyspace: &Arc<KeyspaceState>,
    mutation: Mutation,
) -> Result<bool> {
    // A merge can fail by itself.
    if mutation.size_bytes() > MAX_GROUPED_BYTES || mutation.value.get_operands().is_some() {
        return Ok(false);
    }
    let write = engine.pipeline.queue.push_write(keyspace, mutation);
    if let Some(slot) = wait_for_leader_or_lock(engine, &write)
        && write.commit_point.get().is_none()
    {
        append_queued_writes(engine, slot)?;
    }
    let Some(point) = write.commit_point.get() else { return Ok(false) };
    engine
        .pipeline
        .publish(point.last_sequence, point.sync_sequence, &engine.scheduler)
        .map(|()| true)
}
type WriterSlot<'a> = MutexGuard<'a, Option<ActiveWriter>>;

fn wait_for_leader_or_lock<'a>(engine: &'a Engine, write: &QueuedWrite) -> Option<WriterSlot<'a>> {
    for _ in 0..MAX_SPIN_COUNT {
        if write.commit_point.get().is_some() {
            return None;
        }
        if let Some(slot) = engine.pipeline.try_lock_writer_slot() {
            return Some(slot);
        }
        hint::spin_loop();
    }
    Some(engine.pipeline.lock_writer_slot())
}

/// Empties the queue even if it fails, so that no write is applied after its call has returned.
fn append_queued_writes(engine: &Engine, slot: WriterSlot) -> Result<()> {
    let mut writes = engine.pipeline.queue.take_writes();
    engine.scheduler.check_writable()?;
    let Ok(writer) = MutexGuard::try_map(slot, Option::as_mut) else { return Ok(()) };
    writes.retain(|write| {
        engine.keyspaces.check_writable(&write.keyspace).is_ok()
            && write.keyspace.id() == write.keyspace_id
    });
    let mut guard = WriteGuard::new(engine, writer);
    guard.append_mutations(
        writes
            .iter()
            .flat_map(|write| write.batch.as_batch().iter())
            .map(|mutation| Ok((None, mutation))),
    )?;
    writes.iter().for_each(|write| _ = write.commit_point.set(guard.get_commit_point()));
    Ok(())
}
