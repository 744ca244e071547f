//! An array of numbers that starts on a cache line, and lies on huge pages if it is large.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use either::Either;

use super::CACHE_LINE_BYTES;
use super::pages::{HUGE_PAGE_BYTES, Pages};

/// # Safety
///
/// Zero bytes must be a value of the type, and its size must divide a cache line.
pub unsafe trait Number: Copy + Default + Send + Sync {}

// SAFETY: this holds for every integer.
unsafe impl Number for u8 {}
// SAFETY: as for `u8`.
unsafe impl Number for u32 {}
// SAFETY: as for `u8`.
unsafe impl Number for u64 {}
// SAFETY: as for `u8`.
unsafe impl Number for u128 {}

pub struct Zeroed<T> {
    items: NonNull<[T]>,
    _owner: Either<Pages, Vec<T>>,
}

// SAFETY: it owns its items, as a `Box` does.
unsafe impl<T: Number> Send for Zeroed<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Number> Sync for Zeroed<T> {}

impl<T: Number> Zeroed<T> {
    pub fn new(len: usize) -> Self {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes >= HUGE_PAGE_BYTES
            && let Ok(pages) = Pages::new(bytes)
            && let Some(start) = NonNull::new(pages.start().cast())
        {
            let items = NonNull::slice_from_raw_parts(start, len);
            return Self { items, _owner: Either::Left(pages) };
        }
        let mut heap = vec![T::default(); len.saturating_add(CACHE_LINE_BYTES / size_of::<T>())];
        let skip = heap.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES / size_of::<T>();
        Self { items: NonNull::from(&mut heap[skip..][..len]), _owner: Either::Right(heap) }
    }
}

impl<T> Deref for Zeroed<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the owner keeps the items alive and in place, and nothing else reaches them.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Zeroed<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { self.items.as_mut() }
    }
}
