//! Group commit. One thread at a time syncs the WAL, for everything that was written when it began.
//! Other writers go on appending meanwhile, and the next sync serves them all.

use std::sync::PoisonError;

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Condvar, Mutex, MutexGuard};

use crate::engine::format::Sequence;
use crate::error::{Error, Result};

/// A sequence that only grows. It has a cache line to itself, as writers change it constantly.
#[repr(align(64))]
pub struct AtomicSequence(AtomicU64);

impl AtomicSequence {
    pub fn new(sequence: Sequence) -> Self {
        Self(AtomicU64::new(sequence.0))
    }

    #[inline]
    pub fn get(&self) -> Sequence {
        Sequence(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn raise(&self, sequence: Sequence) {
        self.0.fetch_max(sequence.0, Ordering::Release);
    }
}

/// `F` is a handle of a WAL file.
pub struct GroupCommit<F> {
    /// The last mutation that is in a WAL and a memtable.
    written_sequence: AtomicSequence,
    /// The last mutation that would survive power loss.
    durable_sequence: AtomicSequence,
    state: Mutex<SyncState<F>>,
    sync_finished: Condvar,
}

struct SyncState<F> {
    /// The WALs that may hold unsynced mutations, oldest first. The last is the active one.
    files: Vec<F>,
    is_syncing: bool,
    /// The message of a failed sync.
    failure: Option<String>,
}

impl<F: Clone> GroupCommit<F> {
    pub fn new(last_sequence: Sequence) -> Self {
        Self {
            written_sequence: AtomicSequence::new(last_sequence),
            durable_sequence: AtomicSequence::new(last_sequence),
            state: Mutex::new(SyncState { files: Vec::new(), is_syncing: false, failure: None }),
            sync_finished: Condvar::new(),
        }
    }

    pub fn get_written_sequence(&self) -> Sequence {
        self.written_sequence.get()
    }

    #[inline]
    pub fn get_durable_sequence(&self) -> Sequence {
        self.durable_sequence.get()
    }

    #[inline]
    pub fn record_write(&self, last_sequence: Sequence) {
        self.written_sequence.raise(last_sequence);
    }

    /// Must precede the first record of `file`.
    pub fn add_file(&self, file: F) {
        let mut state = self.lock_state();
        if self.durable_sequence.get() >= self.written_sequence.get() {
            state.files.clear();
        }
        state.files.push(file);
    }

    /// Records that tables now hold every mutation through `sequence`: all but the active WAL's.
    pub fn record_flush(&self, sequence: Sequence) {
        let mut state = self.lock_state();
        let older_count = state.files.len().saturating_sub(1);
        state.files.drain(..older_count);
        self.durable_sequence.raise(sequence);
    }

    /// Records that every written mutation is durable without the files so far, whose sync may have failed.
    pub fn record_rewrite(&self) {
        let mut state = self.lock_state();
        while state.is_syncing {
            state = self.sync_finished.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        (state.files, state.failure) = (Vec::new(), None);
        self.durable_sequence.raise(self.written_sequence.get());
    }

    pub fn release_files(&self) {
        self.lock_state().files.clear();
    }

    /// Returns once every mutation through `sequence`, which has been written, is durable.
    /// `sync_files` must not panic.
    pub fn sync_through(
        &self,
        sequence: Sequence,
        sync_files: impl FnOnce(&[F]) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.lock_state();
        while state.is_syncing && self.durable_sequence.get() < sequence {
            state = self.sync_finished.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        if self.durable_sequence.get() >= sequence {
            return Ok(());
        }
        // A failed sync is never retried, since the kernel may already have dropped the pages.
        if let Some(cause) = &state.failure {
            return Err(Error::Stopped { cause: cause.clone() });
        }
        state.is_syncing = true;
        let (written_sequence, files) = (self.written_sequence.get(), state.files.clone());
        drop(state);

        let result = sync_files(&files);

        let mut state = self.lock_state();
        match &result {
            Ok(()) => self.durable_sequence.raise(written_sequence),
            Err(error) => state.failure = Some(error.to_string()),
        }
        state.is_syncing = false;
        drop(state);
        self.sync_finished.notify_all();
        result
    }

    fn lock_state(&self) -> MutexGuard<'_, SyncState<F>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
