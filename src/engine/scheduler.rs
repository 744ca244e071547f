//! The [`Scheduler`].

use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::sync::{Condvar, Mutex, MutexGuard};

use crate::engine::failure_state::FailureState;
pub use crate::engine::failure_state::JobKind;
use crate::error::{Error, Result};
use crate::fork::ProcessToken;

/// Held while a job runs.
pub type JobGuard<'a> = parking_lot::MutexGuard<'a, ()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wakeup {
    Requested,
    TimedOut,
}

/// Owns the worker threads, their wake-ups, the running jobs, and the reasons for which the engine
/// refuses calls: it is closed, read-only or inherited by a fork, or it has a background error.
pub struct Scheduler {
    owner: ProcessToken,
    is_read_only: bool,
    is_closed: AtomicBool,
    failures: FailureState,
    /// Whether the compaction worker may be waiting without a timeout for a write or a released snapshot.
    is_parked: AtomicBool,
    /// By `JobKind`: whether a job may be due.
    requests: Mutex<[bool; 2]>,
    /// Signals a request, a finished job, a background error or the close.
    state_changed: Condvar,
    /// By `JobKind`: held while a job runs.
    job_locks: [parking_lot::Mutex<()>; 2],
    threads: parking_lot::Mutex<Vec<JoinHandle<()>>>,
}

impl Scheduler {
    pub fn new(is_read_only: bool) -> Self {
        Self {
            owner: ProcessToken::current(),
            is_read_only,
            is_closed: AtomicBool::new(false),
            failures: FailureState::default(),
            is_parked: AtomicBool::new(false),
            requests: Mutex::new([false; 2]),
            state_changed: Condvar::new(),
            job_locks: Default::default(),
            threads: Default::default(),
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Whether a parent process opened the store for writing. Its threads may have held any lock at
    /// the fork, and it goes on changing the files. A read-only store has neither problem.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.owner.is_inherited() && !self.is_read_only
    }

    /// This or one of the next two checks must precede taking any lock.
    #[inline]
    pub fn check_not_forked(&self) -> Result<()> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.check_not_forked()?;
        if self.is_closed.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.is_read_only { Err(Error::ReadOnly) } else { self.check_no_background_error() }
    }

    #[inline]
    pub fn check_no_background_error(&self) -> Result<()> {
        self.failures.check_no_background_error()
    }

    pub fn get_failures(&self) -> &FailureState {
        &self.failures
    }

    /// A call that raced the close may have found a file deleted. It reports the close instead.
    #[inline]
    pub fn prefer_closed_error<T>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| self.check_open().and(Err(error)))
    }

    /// Long jobs poll this, and stop with [`Error::Closed`].
    pub fn get_closed_flag(&self) -> &AtomicBool {
        &self.is_closed
    }

    /// Runs `work`. If it fails or panics, the state of the disk is unknown, so all writes and
    /// deletions stop.
    #[inline]
    pub fn run_or_set_background_error<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.failures.catch_panic(work).inspect_err(|error| self.set_background_error(error))
    }

    /// Runs `work`, which leaves nothing behind if it fails. So a transient error stops no write.
    pub fn run_retryable<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.failures.catch_panic(work).inspect_err(|error| match error.is_transient() {
            true => self.failures.record_error(error, false),
            false => self.set_background_error(error),
        })
    }

    #[cold]
    pub fn set_background_error(&self, error: &Error) {
        if !matches!(error, Error::Closed) {
            self.failures.record_error(error, true);
            self.notify_waiters();
        }
    }

    /// For a worker whose job has failed: blocks for `delay`, or until [`retry_jobs`](Self::retry_jobs).
    /// Meanwhile the writers that need the job get `error`. The job is then requested again.
    pub fn wait_for_retry(&self, kind: JobKind, error: &Error, delay: Duration) {
        self.failures.set_job_error(kind, Some(error));
        self.notify_waiters();
        let is_cleared = || Ok(self.failures.check_no_job_error(kind).is_ok());
        // `wait_for_request` handles a close or a background error.
        let _ = self.wait_with_timeout(delay, is_cleared);
        self.failures.set_job_error(kind, None);
        self.request_job(kind);
    }

    /// Ends the workers' backoff.
    pub fn retry_jobs(&self) {
        for kind in [JobKind::Flush, JobKind::Compaction] {
            self.failures.set_job_error(kind, None);
            self.request_job(kind);
        }
    }

    /// Waits for any running job of this kind. No other starts while the guard is held.
    pub fn start_job(&self, kind: JobKind) -> Result<JobGuard<'_>> {
        self.check_not_forked()?;
        let guard = self.job_locks[kind as usize].lock();
        self.check_writable().map(|()| guard)
    }

    /// Like [`start_job`](Self::start_job) for both kinds, in spite of a background error.
    pub fn lock_jobs(&self) -> Result<[JobGuard<'_>; 2]> {
        let guards = self.job_locks.each_ref().map(|lock| lock.lock());
        self.check_open().and_then(|()| self.failures.check_resumable()).map(|()| guards)
    }

    /// Tells the worker that a job may be due, and wakes all waiters.
    pub fn request_job(&self, kind: JobKind) {
        self.lock_requests()[kind as usize] = true;
        self.state_changed.notify_all();
    }

    /// Precedes the compaction worker's last look for work.
    pub fn park_compaction_worker(&self) {
        self.is_parked.store(true, Relaxed);
    }

    /// Call this after anything that may leave dead bytes, but requests no job.
    #[inline]
    pub fn unpark_compaction_worker(&self) {
        if self.is_parked.load(Relaxed) && self.is_parked.swap(false, Relaxed) {
            self.request_job(JobKind::Compaction);
        }
    }

    /// Call this after changing anything that a [`wait_until`](Self::wait_until) may be waiting for.
    pub fn notify_waiters(&self) {
        drop(self.lock_requests());
        self.state_changed.notify_all();
    }

    /// Blocks until `condition` holds, or fails once the engine no longer accepts writes.
    pub fn wait_until(&self, condition: impl FnMut() -> Result<bool>) -> Result<()> {
        self.wait_with_timeout(Duration::MAX, condition)
    }

    /// Like [`wait_until`](Self::wait_until), and also returns after `timeout`.
    pub fn wait_with_timeout(
        &self,
        timeout: Duration,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.wait_for_state(timeout, |_| self.check_writable().and_then(|()| condition())).map(drop)
    }

    /// For a worker: blocks until its job is requested and may run, or for `timeout`. It fails only
    /// at the close.
    pub fn wait_for_request(&self, kind: JobKind, timeout: Duration) -> Result<Wakeup> {
        let is_requested = self.wait_for_state(timeout, |requests| {
            self.check_open()?;
            Ok(self.check_no_background_error().is_ok()
                && std::mem::take(&mut requests[kind as usize]))
        })?;
        Ok(if is_requested { Wakeup::Requested } else { Wakeup::TimedOut })
    }

    /// Returns whether `condition` held within `timeout`.
    fn wait_for_state(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&mut [bool; 2]) -> Result<bool>,
    ) -> Result<bool> {
        let (started, mut requests) = (Instant::now(), self.lock_requests());
        while !condition(&mut requests)? {
            let Some(remaining) = timeout.checked_sub(started.elapsed()) else { return Ok(false) };
            (requests, _) = self
                .state_changed
                .wait_timeout(requests, remaining)
                .unwrap_or_else(PoisonError::into_inner);
        }
        Ok(true)
    }

    fn lock_requests(&self) -> MutexGuard<'_, [bool; 2]> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_worker(&self, thread: JoinHandle<()>) {
        self.threads.lock().push(thread);
    }

    /// Refuses all further calls, and joins the workers. Returns false if it was closed already.
    pub fn close(&self) -> bool {
        let was_open = !self.is_closed.swap(true, Relaxed);
        self.notify_waiters();
        // A worker that panicked has set the background error.
        self.threads.lock().drain(..).for_each(|thread| _ = thread.join());
        was_open
    }

    /// After [`close`](Self::close): waits for the jobs that other threads are still running.
    pub fn wait_for_jobs(&self) {
        self.job_locks.iter().for_each(|lock| drop(lock.lock()));
    }
}
