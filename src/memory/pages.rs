//! Zeroed memory from an anonymous mapping. It costs nothing until it is touched, and all of it is
//! returned to the operating system on drop.

use std::io;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use either::Either;
use memmap2::{MmapMut, MmapRaw};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct Pages {
    start: NonNull<u8>,
    len: usize,
    /// The mapping, or a lease of a part of one.
    _owner: Either<MmapRaw, Box<dyn Send + Sync>>,
}

// SAFETY: `Pages` owns its memory, and gives out only a raw pointer to it.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    /// `len` zero bytes that start on a page boundary.
    pub fn new(len: usize) -> io::Result<Self> {
        let pages = Self::map(len, len >= HUGE_PAGE_BYTES)?;
        pages.set_huge_pages(true);
        Ok(pages)
    }

    /// Like [`new`](Self::new), but a touch costs only a small page until [`use_huge_pages`](Self::use_huge_pages).
    pub fn with_small_pages(len: usize) -> io::Result<Self> {
        let pages = Self::map(len, len >= HUGE_PAGE_BYTES)?;
        pages.set_huge_pages(false);
        Ok(pages)
    }

    /// Turns the first `touched_bytes` into huge pages now, and the rest when they are touched.
    pub fn use_huge_pages(&self, touched_bytes: usize) {
        self.set_huge_pages(true);
        #[cfg(target_os = "linux")]
        if self.len >= HUGE_PAGE_BYTES {
            const MADV_COLLAPSE: libc::c_int = 25;
            let len = touched_bytes.next_multiple_of(HUGE_PAGE_BYTES).min(self.len);
            // SAFETY: the range is within the mapping, and the call keeps its content. It fails before Linux 6.1.
            unsafe { libc::madvise(self.start().cast(), len, MADV_COLLAPSE) };
        }
        #[cfg(not(target_os = "linux"))]
        let _ = touched_bytes;
    }

    fn set_huge_pages(&self, _is_enabled: bool) {
        #[cfg(target_os = "linux")]
        if let (Either::Left(map), HUGE_PAGE_BYTES..) = (&self._owner, self.len) {
            let advice =
                if _is_enabled { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage };
            // On a kernel without huge pages this fails, and ordinary pages are used.
            let _ = map.advise(advice);
        }
    }

    fn map(len: usize, is_huge: bool) -> io::Result<Self> {
        // Only an aligned range can become a huge page, so map enough to contain one.
        let align = if is_huge { HUGE_PAGE_BYTES } else { 1 };
        let mut map = MmapMut::map_anon(len.saturating_add(align))?;
        let skip = map.as_ptr().addr().next_multiple_of(align) - map.as_ptr().addr();

        let start = NonNull::from(&mut map[skip..]).cast();
        Ok(Self { start, len, _owner: Either::Left(map.into()) })
    }

    /// Pages that need not be zero.
    ///
    /// # Safety
    ///
    /// The `len` bytes from `start` must be mapped, and used by nothing else, until `lease` is dropped.
    pub unsafe fn from_lease(start: NonNull<u8>, len: usize, lease: Box<dyn Send + Sync>) -> Self {
        Self { start, len, _owner: Either::Right(lease) }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}

/// An array of atomic words that start at zero.
pub struct AtomicWords(Pages);

impl AtomicWords {
    pub fn new(count: usize) -> io::Result<Self> {
        Pages::with_small_pages(count.saturating_mul(size_of::<u64>())).map(Self)
    }

    pub fn use_huge_pages(&self, is_touched: bool) {
        self.0.use_huge_pages(if is_touched { self.0.len } else { 0 });
    }
}

impl std::ops::Deref for AtomicWords {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, initialised and alive as long as `self`, and nothing
        // reaches them except as atomic words.
        unsafe { std::slice::from_raw_parts(self.0.start().cast(), self.0.len / size_of::<u64>()) }
    }
}

/// A list of fixed capacity for large, short-lived data, which an allocator would hold on to.
pub struct PageList<T> {
    pages: Pages,
    len: usize,
    _items: PhantomData<T>,
}

impl<T: Copy> PageList<T> {
    pub fn new(capacity: usize) -> io::Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        let pages = Pages::map(capacity.saturating_mul(size_of::<T>()), false)?;
        Ok(Self { pages, len: 0, _items: PhantomData })
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        assert!(self.len < self.pages.len / size_of::<T>(), "the push exceeds the list's capacity");
        // SAFETY: index `len` is within the pages, which are aligned and borrowed mutably.
        unsafe { self.pages.start().cast::<T>().add(self.len).write(item) };
        self.len += 1;
    }
}

impl<T> std::ops::Deref for PageList<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` has initialized the first `len` items.
        unsafe { std::slice::from_raw_parts(self.pages.start().cast(), self.len) }
    }
}
