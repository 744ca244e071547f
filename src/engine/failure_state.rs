//! The [`FailureState`]. What a failure stops depends on what it leaves unknown:
//!
//! | failure | stops | until |
//! | --- | --- | --- |
//! | an I/O error in a job that has not written to the manifest | the writes that would wait for that job | the job's retry |
//! | any other error, such as that of a WAL, the manifest or a corrupt input | all writes, jobs and file deletions | `resume` |
//! | a panic, which may have interrupted a change in memory | the same | a reopen |

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Flush,
    Compaction,
}

/// The failures from which the store has not recovered yet.
#[derive(Default)]
pub struct FailureState {
    /// Whether there is a background error. Each write reads this, so it needs no lock.
    is_stopped: AtomicBool,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    /// The message of the failure that stopped writes.
    background_error: Option<String>,
    has_panicked: bool,
    /// By `JobKind`: the message of a failed job whose worker is waiting to retry it.
    job_errors: [Option<String>; 2],
    is_disk_full: bool,
}

fn check_no_cause(cause: Option<&String>) -> Result<()> {
    cause.map_or(Ok(()), |cause| Err(Error::Stopped { cause: cause.clone() }))
}

fn describe_cause(error: &Error) -> String {
    match error {
        Error::Stopped { cause } => cause.clone(),
        error => error.to_string(),
    }
}

impl FailureState {
    #[inline]
    pub fn check_no_background_error(&self) -> Result<()> {
        if !self.is_stopped.load(Relaxed) {
            return Ok(());
        }
        check_no_cause(self.failures.lock().background_error.as_ref())
    }

    pub fn check_no_job_error(&self, kind: JobKind) -> Result<()> {
        check_no_cause(self.failures.lock().job_errors[kind as usize].as_ref())
    }

    pub fn check_resumable(&self) -> Result<()> {
        let failures = self.failures.lock();
        check_no_cause(failures.background_error.as_ref().filter(|_| failures.has_panicked))
    }

    /// Whether a write has found the disk full, and no flush has succeeded since.
    pub fn is_disk_full(&self) -> bool {
        self.failures.lock().is_disk_full
    }

    /// Runs `work`, and turns a panic into an error.
    #[inline]
    pub fn catch_panic<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            self.failures.lock().has_panicked = true;
            Err(Error::Stopped { cause: "a thread panicked while it was writing".into() })
        })
    }

    /// With `stops_writes`, `error` becomes the background error, unless there is one.
    pub fn record_error(&self, error: &Error, stops_writes: bool) {
        let mut failures = self.failures.lock();
        failures.is_disk_full |= error.is_disk_full();
        if stops_writes && !self.is_stopped.swap(true, Relaxed) {
            failures.background_error = Some(describe_cause(error));
            drop(failures);
            tracing::error!(%error, "writes are stopped");
        }
    }

    pub fn set_job_error(&self, kind: JobKind, error: Option<&Error>) {
        self.failures.lock().job_errors[kind as usize] = error.map(describe_cause);
    }

    pub fn record_flush(&self) {
        let mut failures = self.failures.lock();
        failures.job_errors[JobKind::Flush as usize] = None;
        // A WAL write may have found the disk full during the flush.
        failures.is_disk_full &= failures.background_error.is_some();
    }

    pub fn clear_background_error(&self) {
        let mut failures = self.failures.lock();
        failures.background_error = None;
        self.is_stopped.store(false, Relaxed);
    }
}
