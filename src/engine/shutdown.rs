//! Closing a store. A compaction in progress is cancelled: its inputs are still there.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::components::Engine;
use crate::engine::memtable_rotation::flush_before_close;
use crate::engine::version::{CommitMode, VersionEdit};
use crate::error::{Error, Result};
use crate::fs::Lock;

/// A close flushes a WAL of this size or more, which each later open would otherwise replay.
const MIN_FLUSHED_WAL_BYTES: u64 = 1 << 20;

/// Closes the engine on request, or when the last handle drops this.
pub struct ShutdownGuard {
    engine: Arc<Engine>,
    directory_lock: Mutex<Option<Lock>>,
}

impl ShutdownGuard {
    pub fn new(engine: &Arc<Engine>, directory_lock: Lock) -> Self {
        Self { engine: engine.clone(), directory_lock: Mutex::new(Some(directory_lock)) }
    }

    pub fn close(&self) -> Result<()> {
        let engine = &*self.engine;
        if engine.scheduler.is_forked() {
            // Close the inherited descriptors, so that this process can open the store once the
            // parent has exited.
            drop(self.directory_lock.try_lock().and_then(|mut lock| lock.take()));
            return Err(Error::Forked);
        }
        // Held to the end, so that a second caller also finds the directory unlocked on its return.
        let mut directory_lock = self.directory_lock.lock();
        // After a failure the WAL still has the writes, and the close reports whatever lasts.
        let _ = flush_before_close(engine, MIN_FLUSHED_WAL_BYTES);
        if !engine.scheduler.close() {
            return Err(Error::Closed);
        }
        let was_writable = engine.pipeline.stop();
        engine.scheduler.wait_for_jobs();

        let result = if was_writable { write_final_manifest(engine) } else { Ok(()) };
        engine.pipeline.release_files(result.is_ok());
        engine.versions.close(result.is_ok());
        *directory_lock = None;
        result
    }
}

/// The final manifest records the last sequence and has no edit log. So neither it nor a WAL of a
/// closed store has a tail in which corruption could pass for a torn write.
fn write_final_manifest(engine: &Engine) -> Result<()> {
    engine.pipeline.sync_through(engine.pipeline.get_written_sequence(), &engine.scheduler)?;
    let replaced_filters = engine.filters.list_updated_records(engine.get_version()?.get_levels());
    let edit = VersionEdit { replaced_filters, ..VersionEdit::default() };
    match engine.commit_edit(edit, CommitMode::Snapshot) {
        // The next open can then take a deletion without first rewriting the WALs.
        Err(error) if engine.scheduler.get_failures().is_disk_full() => {
            let _loan = engine.reserve.lend_space();
            let durable_sequence = engine.pipeline.get_durable_sequence();
            engine.versions.rewrite_snapshot(durable_sequence).map_err(|_| error)?;
            engine.scheduler.check_no_background_error()
        }
        outcome => outcome.map(drop),
    }
}

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        match self.close() {
            Ok(()) | Err(Error::Closed | Error::Forked) => {}
            Err(error) => tracing::error!(%error, "the store did not close cleanly"),
        }
    }
}
