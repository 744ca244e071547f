//! Writers wait for background work that has fallen behind. That bounds memory to two memtables, and
//! level 0 to a few runs.
//!
//! A stall would put the whole wait on one write. So the writes just before it are paced: each is
//! delayed, and the more the less capacity is left. A delay ends as soon as the job does, and only the
//! last part of the capacity is paced, so the job rarely lacks input that a stall would have given it.

use std::time::{Duration, Instant};

use crate::engine::compaction::{get_stall_run_count, should_stall_writes};
use crate::engine::components::Engine;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::metrics::StoreEvent;
use crate::engine::scheduler::JobKind;
use crate::engine::settings::Background;
use crate::engine::write_pipeline::ActiveWriter;
use crate::error::Result;

/// While a flush is unfinished, this last part of the active memtable is paced.
const PACED_MEMTABLE_FRACTION: f64 = 0.125;
/// The delays add up to this when three quarters of the paced capacity are used, and to five times this at nine tenths.
const FLUSH_PACING_TIME: Duration = Duration::from_millis(100);
const COMPACTION_PACING_TIME: Duration = Duration::from_secs(1);
/// A shorter delay is skipped, since the wait itself would take longer.
const MIN_DELAY: Duration = Duration::from_micros(100);
/// A write takes the delay of the next writes too, so that those need no check, but only up to this.
const MAX_SHARED_DELAY: Duration = Duration::from_millis(1);
const MAX_DELAY: Duration = Duration::from_millis(20);

/// The job that must finish before the active memtable can be rotated.
fn find_blocking_job(engine: &Engine) -> Result<Option<JobKind>> {
    // Checked first: once the flush has finished, the version includes its run.
    if !engine.pipeline.can_rotate() {
        return Ok(Some(JobKind::Flush));
    }
    let is_level0_full = engine.background == Background::Threads
        && should_stall_writes(engine.get_version()?.get_levels(), &engine.settings);
    Ok(is_level0_full.then_some(JobKind::Compaction))
}

pub fn has_write_capacity(engine: &Engine) -> Result<bool> {
    Ok(find_blocking_job(engine)?.is_none())
}

/// The write stall. It fails instead of waiting for a job that has failed.
pub fn wait_for_write_capacity(engine: &Engine, writer: &mut ActiveWriter) -> Result<()> {
    match find_blocking_job(engine)? {
        None => {}
        // An earlier flush has failed, and no worker retries it.
        Some(_) if engine.background != Background::Threads => {
            _ = flush_immutable_memtable(engine)?
        }
        Some(job) => {
            let (started, failures) = (Instant::now(), engine.scheduler.get_failures());
            engine.scheduler.wait_until(|| match find_blocking_job(engine)? {
                Some(job) => failures.check_no_job_error(job).map(|()| false),
                None => Ok(true),
            })?;
            record_wait(engine, writer, job, started);
        }
    }
    // All waits of one memtable count as one stall.
    if let Some((job, took)) = writer.stall.take() {
        let cause = if job == JobKind::Flush { "flush" } else { "compaction" };
        tracing::info!(?took, "writes stalled for a {cause}");
        engine.context.counters.add(StoreEvent::Stall, 1);
    }
    Ok(())
}

/// Delays a write of `batch_bytes` if a stall is near. Returns how many bytes may be written before the
/// next call, which is at most `interval_bytes`.
pub fn pace_writes(
    engine: &Engine,
    writer: &mut ActiveWriter,
    batch_bytes: u64,
    interval_bytes: u64,
) -> Result<u64> {
    if engine.background != Background::Threads {
        return Ok(interval_bytes);
    }
    let remaining_fraction = writer.memtable.get_remaining_fraction();
    let (job, rate) = choose_delay_rate(engine, remaining_fraction)?;
    let (paced_bytes, delay) = compute_delay(rate, batch_bytes, interval_bytes);
    if delay >= MIN_DELAY {
        let (started, failures) = (Instant::now(), engine.scheduler.get_failures());
        engine.scheduler.wait_with_timeout(delay, || {
            failures.check_no_job_error(job)?;
            Ok(choose_delay_rate(engine, remaining_fraction)?.1 < rate)
        })?;
        record_wait(engine, writer, job, started);
    }
    Ok(paced_bytes)
}

/// Returns the greater of the two jobs' delays in seconds for each byte, with `remaining_fraction` of
/// the active memtable unused.
fn choose_delay_rate(engine: &Engine, remaining_fraction: f64) -> Result<(JobKind, f64)> {
    // `remaining` and `paced` are capacities, in memtables.
    let compute_rate = |remaining: f64, paced: f64, pacing_time: Duration| {
        let pressure = (paced / remaining - 1.0).max(0.0);
        pacing_time.as_secs_f64() * pressure * pressure
            / (paced * engine.settings.memtable_bytes as f64)
    };
    let is_flushing = !engine.pipeline.can_rotate();
    let flush_rate = match is_flushing {
        true => compute_rate(remaining_fraction, PACED_MEMTABLE_FRACTION, FLUSH_PACING_TIME),
        false => 0.0,
    };
    let run_count =
        engine.get_version()?.get_levels().runs_by_level[0].len() + usize::from(is_flushing);
    let remaining_run_count = get_stall_run_count(&engine.settings).saturating_sub(run_count);
    let compaction_rate = compute_rate(
        remaining_run_count as f64 + remaining_fraction,
        engine.settings.level0_tables.into(),
        COMPACTION_PACING_TIME,
    );
    Ok(match flush_rate > compaction_rate {
        true => (JobKind::Flush, flush_rate),
        false => (JobKind::Compaction, compaction_rate),
    })
}

/// Returns for how many bytes a write of `batch_bytes` is delayed, up to `interval_bytes`, and its delay
/// at `rate` seconds for each byte.
fn compute_delay(rate: f64, batch_bytes: u64, interval_bytes: u64) -> (u64, Duration) {
    let paced_bytes = ((MAX_SHARED_DELAY.as_secs_f64() / rate) as u64).min(interval_bytes).max(1);
    let delay = Duration::try_from_secs_f64(rate * paced_bytes.max(batch_bytes) as f64);
    (paced_bytes, delay.map_or(MAX_DELAY, |delay| delay.min(MAX_DELAY)))
}

fn record_wait(engine: &Engine, writer: &mut ActiveWriter, job: JobKind, started: Instant) {
    let took = started.elapsed();
    writer.stall = Some((job, writer.stall.map_or(took, |(_, earlier)| earlier + took)));
    engine.context.counters.add(StoreEvent::StalledNanosecond, took.as_nanos() as u64);
}

#[test]
fn higher_delay_rate_delays_more_writes_before_it_delays_any_for_longer() {
    let compute = |microseconds_per_byte: f64| {
        let (paced_bytes, delay) = compute_delay(microseconds_per_byte / 1e6, 100, 32_000);
        (paced_bytes.next_multiple_of(10), (delay.as_secs_f64() * 1e4).round() / 10.0)
    };
    assert_eq!(
        [0.0, 0.01, 0.1, 1.0, 100.0, f64::INFINITY].map(compute),
        [(32_000, 0.0), (32_000, 0.3), (10_000, 1.0), (1000, 1.0), (10, 10.0), (10, 20.0)]
    );
}
