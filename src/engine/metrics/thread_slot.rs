//! Gives each thread one of a fixed number of counter slots, so that memory does not grow with the
//! number of threads. A thread owns its slot if one is free, and otherwise shares one.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub const SLOT_COUNT: usize = u64::BITS as usize;

/// Bit `i` is set while a thread owns slot `i`.
static OWNED_SLOTS: AtomicU64 = AtomicU64::new(0);
static SHARING_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
static CURRENT: Cell<Option<ThreadSlot>> = const { Cell::new(None) };
static RELEASE_AT_EXIT: SlotRelease = const { SlotRelease };
}

#[derive(Clone, Copy)]
pub struct ThreadSlot {
    pub index: usize,
    pub is_owner: bool,
}

impl ThreadSlot {
    #[inline]
    pub fn get_current() -> Self {
        CURRENT.get().unwrap_or_else(Self::claim_slot)
    }

    #[cold]
    fn claim_slot() -> Self {
        // A thread that is exiting could not release a slot.
        let can_release = RELEASE_AT_EXIT.try_with(|_| ()).is_ok();
        let claim =
            |owned: u64| owned.checked_add(1).filter(|_| can_release).map(|next| owned | next);
        let slot = match OWNED_SLOTS.try_update(Acquire, Relaxed, claim) {
            Ok(owned) => Self { index: owned.trailing_ones() as usize, is_owner: true },
            Err(_) => Self {
                index: SHARING_THREAD_COUNT.fetch_add(1, Relaxed) % SLOT_COUNT,
                is_owner: false,
            },
        };
        CURRENT.set(Some(slot));
        slot
    }
}

struct SlotRelease;

impl Drop for SlotRelease {
    fn drop(&mut self) {
        if let Some(ThreadSlot { index, is_owner: true }) = CURRENT.take() {
            OWNED_SLOTS.fetch_and(!(1 << index), Release);
        }
    }
}
