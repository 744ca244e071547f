//! Bytes that one thread appends while any number read what is already there.
//!
//! Threading contract: bytes below `len` never change again, and only the one [`ArenaWriter`]
//! touches those above it. It stores `len` with release order after it has written the bytes, and
//! readers load it with acquire order.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::atomic::{AtomicUsize, Ordering};
use super::pages::Pages;

/// The alignment keeps an `Arc`'s reference counts out of the cache line that readers need.
#[repr(align(64))]
pub struct Arena {
    pages: Pages,
    len: AtomicUsize,
}

impl Arena {
    /// All that has been appended so far.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: by the threading contract, these bytes are within the pages, written and final.
        unsafe { std::slice::from_raw_parts(self.pages.start(), self.len.load(Ordering::Acquire)) }
    }

    pub fn capacity(&self) -> usize {
        self.pages.len()
    }
}

/// An immutable range of an arena, which it keeps alive.
#[derive(Clone)]
pub struct ArenaSlice {
    bytes: NonNull<[u8]>,
    _arena: Arc<Arena>,
}

// SAFETY: it is a shared reference to bytes that never change, with the `Arc` that owns them.
unsafe impl Send for ArenaSlice {}
// SAFETY: as for `Send`.
unsafe impl Sync for ArenaSlice {}

impl ArenaSlice {
    pub fn new(arena: &Arc<Arena>, range: Range<usize>) -> Self {
        Self { bytes: NonNull::from(&arena.bytes()[range]), _arena: arena.clone() }
    }
}

impl std::ops::Deref for ArenaSlice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes were below `len`, the pages don't move, and `_arena` keeps the arena
        // from being dropped or cleared.
        unsafe { self.bytes.as_ref() }
    }
}

/// The unique handle that can append to an arena.
pub struct ArenaWriter(Arc<Arena>);

impl ArenaWriter {
    pub fn from_pages(pages: Pages) -> Self {
        Self(Arc::new(Arena { pages, len: AtomicUsize::new(0) }))
    }

    /// For an arena that may stay nearly empty.
    pub fn with_small_pages(capacity: usize) -> io::Result<Self> {
        Pages::with_small_pages(capacity).map(Self::from_pages)
    }

    pub fn use_huge_pages(&self) {
        self.0.pages.use_huge_pages(self.0.bytes().len());
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.0
    }

    #[inline]
    pub fn remaining_bytes(&self) -> usize {
        self.0.capacity() - self.0.len.load(Ordering::Relaxed)
    }

    /// Empties the arena for reuse. `None` if another `Arc` still refers to it.
    pub fn try_reset(mut self) -> Option<Self> {
        Arc::get_mut(&mut self.0)?.len = AtomicUsize::new(0);
        Some(self)
    }

    /// Appends `parts`, which must fit, and returns their byte range in the arena.
    #[inline]
    pub fn append<const N: usize>(&mut self, parts: [&[u8]; N]) -> Range<usize> {
        let start = self.0.len.load(Ordering::Relaxed);
        let mut end = start;
        for part in parts {
            assert!(
                part.len() <= self.0.capacity() - end,
                "the append exceeds the arena's capacity"
            );
            // SAFETY: the destination is within the pages and above `len`, where nobody reads and
            // only this writer, borrowed mutably, writes. So `part` cannot overlap it either.
            unsafe {
                self.0.pages.start().add(end).copy_from_nonoverlapping(part.as_ptr(), part.len());
            }
            end += part.len();
        }
        self.0.len.store(end, Ordering::Release);
        start..end
    }
}
