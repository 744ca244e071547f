//! The extra threads on which compactions run their parts. All stores of a process share one count of
//! them, so that many stores together use no more cores than one may.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{iter, panic, process, thread};

use parking_lot::Mutex;

/// `| process ID: u32 | threads in use: u32 |`. A forked child has none of its parent's threads.
static THREADS_IN_USE: AtomicU64 = AtomicU64::new(0);

/// The right to start some threads, until it is dropped.
pub struct ThreadPermits {
    count: u32,
}

impl ThreadPermits {
    /// Takes up to `requested_count` permits, and leaves at most `max_total_count` in use.
    pub fn acquire(requested_count: u32, max_total_count: u32) -> Self {
        let (process_bits, mut count) = (u64::from(process::id()) << 32, 0);
        THREADS_IN_USE.update(Relaxed, Relaxed, |state| {
            let used_count = if state >> 32 == process_bits >> 32 { state as u32 } else { 0 };
            count = requested_count.min(max_total_count.saturating_sub(used_count));
            process_bits | u64::from(used_count + count)
        });
        Self { count }
    }

    pub fn get_count(&self) -> u32 {
        self.count
    }

    /// Calls `run` with each of `tasks`, on the calling thread and the permitted ones, and
    /// returns the results in order.
    pub fn run_tasks<T: Send, R: Send>(
        self,
        name: &str,
        tasks: Vec<T>,
        run: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let extra_count = tasks.len().saturating_sub(1).min(self.count as usize);
        let tasks = Mutex::new(tasks.into_iter().enumerate());
        let take_task = || tasks.lock().next();
        let run_remaining =
            || Vec::from_iter(iter::from_fn(take_task).map(|(index, task)| (index, run(task))));
        let mut results = thread::scope(|scope| {
            // The tasks of a thread that cannot be started fall to the others.
            let spawn = |_| {
                thread::Builder::new().name(name.into()).spawn_scoped(scope, run_remaining).ok()
            };
            let threads = Vec::from_iter((0..extra_count).filter_map(spawn));
            let mut results = run_remaining();
            for thread in threads {
                results
                    .extend(thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            results
        });
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

impl Drop for ThreadPermits {
    fn drop(&mut self) {
        THREADS_IN_USE.fetch_sub(self.count.into(), Relaxed);
    }
}
