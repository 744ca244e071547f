//! Detects that the process is a forked child of the one that created a value.
//!
//! A child inherits its parent's descriptors and memory, but not its threads. It shares the
//! parent's file locks, and any mutex that another thread held stays locked in it forever.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The number of forks between the first [`ProcessToken::current`] and this process. Reading it
/// is one load, whereas `getpid` is a system call.
static FORK_COUNT: AtomicU64 = AtomicU64::new(0);

/// Identifies a process among its ancestors and descendants.
#[derive(Clone, Copy)]
pub struct ProcessToken(u64);

impl ProcessToken {
    pub fn current() -> Self {
        #[cfg(unix)]
        register_fork_handler();
        Self(FORK_COUNT.load(Relaxed))
    }

    /// Whether the token was created by an ancestor of the calling process.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORK_COUNT.load(Relaxed)
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn register_fork_handler() {
    extern "C" fn increment_fork_count() {
        FORK_COUNT.fetch_add(1, Relaxed);
    }
    static REGISTRATION: std::sync::Once = std::sync::Once::new();
    REGISTRATION.call_once(|| {
        // SAFETY: the handler only increments an atomic, which is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(increment_fork_count)) };
    });
}
