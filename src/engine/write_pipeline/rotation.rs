//! The handover between the writer and the flush.
//!
//! A store has two WALs. One is active. The other either belongs to the immutable memtable, or is
//! empty and already named by the manifest. So a rotation needs no I/O, and at most two memtables exist.

use std::mem;
use std::sync::PoisonError;

use crate::sync::{Mutex, MutexGuard};

/// Holds the empty WAL `W`, or the immutable memtable `M`.
pub struct RotationSlot<W, M>(Mutex<SlotState<W, M>>);

enum SlotState<W, M> {
    Ready(W),
    AwaitingFlush(M),
    /// The store is read-only, still recovering, or closed.
    Inactive,
}

impl<W, M: Clone> RotationSlot<W, M> {
    pub fn new() -> Self {
        Self(Mutex::new(SlotState::Inactive))
    }

    pub fn is_ready(&self) -> bool {
        matches!(*self.lock_state(), SlotState::Ready(_))
    }

    /// For the writer: trades a full memtable for the empty WAL. `None` if the slot is not ready.
    pub fn exchange(&self, create_immutable: impl FnOnce(&W) -> M) -> Option<W> {
        let mut state = self.lock_state();
        match mem::replace(&mut *state, SlotState::Inactive) {
            SlotState::Ready(wal) => {
                *state = SlotState::AwaitingFlush(create_immutable(&wal));
                Some(wal)
            }
            other => {
                *state = other;
                None
            }
        }
    }

    pub fn get_immutable(&self) -> Option<M> {
        match &*self.lock_state() {
            SlotState::AwaitingFlush(immutable) => Some(immutable.clone()),
            _ => None,
        }
    }

    /// For the flush: drops the immutable memtable, and provides the next WAL.
    pub fn set_ready(&self, wal: W) {
        *self.lock_state() = SlotState::Ready(wal);
    }

    pub fn deactivate(&self) {
        *self.lock_state() = SlotState::Inactive;
    }

    fn lock_state(&self) -> MutexGuard<'_, SlotState<W, M>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
