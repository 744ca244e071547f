//! The two background threads. One flushes and one compacts, so that a long compaction never delays
//! a flush.

use std::mem;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::engine::backoff::Backoff;
use crate::engine::compaction::{COMPACTION_THREAD_NAME, WriteLoad};
use crate::engine::components::Engine;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::maintenance::run_next_compaction_step;
use crate::engine::memtable_rotation::rotate_to_reclaim_space;
use crate::engine::reclaim::reclaim_dead_bytes;
use crate::engine::refilter::rebuild_outdated_filters;
use crate::engine::scheduler::{JobKind, Wakeup};
use crate::engine::settings::Allocation;
use crate::engine::version::SuperVersion;
use crate::error::{Error, IoContext, Result};

/// After this long without a request, the compaction thread looks for disk space to free. If nothing
/// was written since its last look, it then sleeps until something is.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// While an idle store has something to wait for, the timeout doubles up to this.
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Does a worker's work after a wait with the given timeout, and returns the next timeout.
type RunIteration = fn(&Engine, Wakeup, Duration) -> Result<Duration>;

pub fn spawn_workers(engine: &Arc<Engine>) -> Result<()> {
    spawn_worker(engine, "skipstone-flush", JobKind::Flush, run_flush_iteration)?;
    spawn_worker(engine, COMPACTION_THREAD_NAME, JobKind::Compaction, run_compaction_iteration)
}

fn spawn_worker(
    engine: &Arc<Engine>,
    name: &str,
    kind: JobKind,
    run_iteration: RunIteration,
) -> Result<()> {
    let shared = engine.clone();
    let run = move || run_worker(&shared, kind, run_iteration);
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    engine
        .scheduler
        .add_worker(thread.with_io_context("start a thread for", &engine.get_directory().path)?);
    Ok(())
}

/// Returns at the close.
fn run_worker(engine: &Engine, kind: JobKind, run_iteration: RunIteration) {
    let (scheduler, mut timeout, mut backoff) = (&engine.scheduler, Duration::MAX, None);
    while let Ok(wakeup) = scheduler.wait_for_request(kind, timeout) {
        let started = Instant::now();
        let outcome = scheduler.run_retryable(|| match run_iteration(engine, wakeup, timeout) {
            // A `resume` may have cleared this error already, so it must not be set again.
            Err(Error::Stopped { .. }) => Ok(Duration::MAX),
            outcome => outcome,
        });
        (timeout, backoff) = match outcome {
            Ok(timeout) => (timeout, None),
            Err(error) if error.is_transient() && scheduler.check_writable().is_ok() => {
                let backoff = Backoff::after_failure(backoff, started);
                let delay = backoff.get_remaining_delay();
                tracing::warn!(%error, ?delay, "background work failed, and will be retried");
                scheduler.wait_for_retry(kind, &error, delay);
                (Duration::MAX, Some(backoff))
            }
            // `resume` requests the job again.
            Err(_) => (Duration::MAX, None),
        };
    }
}

fn run_flush_iteration(engine: &Engine, _: Wakeup, _: Duration) -> Result<Duration> {
    flush_immutable_memtable(engine).map(|_| Duration::MAX)
}

fn run_compaction_iteration(
    engine: &Engine,
    wakeup: Wakeup,
    timeout: Duration,
) -> Result<Duration> {
    if wakeup == Wakeup::Requested {
        // A step commits an edit, which requests the next.
        return run_next_compaction_step(engine, WriteLoad::Busy).map(|_| IDLE_TIMEOUT);
    }
    // Only `resume` can end this, and it requests a job.
    engine.scheduler.check_writable()?;
    let is_parked = park_if_idle(engine);
    let written_sequence = engine.pipeline.get_written_sequence();
    let is_complete = reclaim_space(engine, || {
        match is_parked && engine.pipeline.get_written_sequence() == written_sequence {
            true => WriteLoad::Idle,
            false => WriteLoad::Busy,
        }
    })?;
    Ok(match is_parked && is_complete {
        false => IDLE_TIMEOUT,
        true if needs_polling(engine)? => MAX_IDLE_TIMEOUT.min(timeout.saturating_mul(2)),
        true => Duration::MAX,
    })
}

/// Returns whether nothing was written since the previous call. Then the next write or released
/// snapshot wakes the worker.
fn park_if_idle(engine: &Engine) -> bool {
    // The holder of the lock may be waiting for this thread.
    let Some(mut writer) = engine.pipeline.try_lock_writer() else { return false };
    // Any write sets this again.
    let is_idle = mem::take(&mut writer.next_poll_bytes) == 0;
    if is_idle {
        engine.scheduler.park_compaction_worker();
    }
    is_idle
}

/// Returns false if another thread has kept it from checking the memtable.
fn reclaim_space(engine: &Engine, get_load: impl Fn() -> WriteLoad) -> Result<bool> {
    engine.delete_obsolete_files();
    // No write may come to trigger this.
    engine.filters.decay_counts(engine.get_version()?.get_levels());
    if reclaim_dead_bytes(engine, get_load())?.is_some() {
        while get_load() == WriteLoad::Idle
            && run_next_compaction_step(engine, WriteLoad::Idle)?.is_some()
        {}
    }
    if engine.refilter_backoff.lock().is_some()
        || matches!(engine.settings.allocation, Allocation::Monkey | Allocation::Adaptive)
    {
        rebuild_outdated_filters(engine, get_load())?;
    }
    rotate_to_reclaim_space(engine, get_load())
}

/// Whether work may become due through an event that wakes no worker: a value's expiry, the drop of
/// an iterator that holds obsolete files, the end of a backoff, or gets that move an adaptive budget.
fn needs_polling(engine: &Engine) -> Result<bool> {
    let SuperVersion { memtables, version, .. } = &*engine.get_super_version()?;
    let may_expire = engine.context.clock.is_needed()
        && (memtables.iter().any(|memtable| !memtable.is_empty())
            || version.get_levels().iter_tables().any(|table| table.properties.has_expiring));
    Ok(may_expire
        || engine.versions.has_obsolete_files()
        || engine.refilter_backoff.lock().is_some()
        || matches!(engine.settings.allocation, Allocation::Adaptive))
}
