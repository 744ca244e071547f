//! The delay before failed background work is retried.

use std::time::{Duration, Instant};

const MIN_DELAY: Duration = Duration::from_millis(10);
/// The delay doubles up to this with each failure in a row.
const MAX_DOUBLED_DELAY: Duration = Duration::from_secs(1);
/// The delay is at least this many times the failed attempt, so that attempts take little of the disk's time.
const MIN_DELAY_TO_ATTEMPT_RATIO: u32 = 4;

#[derive(Clone, Copy)]
pub struct Backoff {
    failed_at: Instant,
    delay: Duration,
}

impl Backoff {
    /// The backoff for an attempt that began at `started`, and has just failed.
    pub fn after_failure(previous: Option<Self>, started: Instant) -> Self {
        let doubled = previous.map_or(MIN_DELAY, |last| MAX_DOUBLED_DELAY.min(2 * last.delay));
        let delay = doubled.max(MIN_DELAY_TO_ATTEMPT_RATIO * started.elapsed());
        Self { failed_at: Instant::now(), delay }
    }

    pub fn get_remaining_delay(self) -> Duration {
        self.delay.saturating_sub(self.failed_at.elapsed())
    }
}
