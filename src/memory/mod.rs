//! Memory for the hot paths. Cache misses are nearly the whole cost of a read, so large structures
//! live on huge pages, and the code prefetches what it will read.

#![allow(unsafe_code)]

mod arena;
mod pages;
mod region;
mod zeroed;

// The lock-free structures take their atomics from here, where a model checker can replace them.
pub use std::sync::atomic;

pub use arena::{Arena, ArenaSlice, ArenaWriter};
pub use pages::{AtomicWords, HUGE_PAGE_BYTES, PageList};
pub use region::RegionAllocator;
pub use zeroed::Zeroed;

pub const CACHE_LINE_BYTES: usize = 64;

/// Starts to bring the cache line of `item` to the CPU, and does not wait for it.
#[inline]
pub fn prefetch<T>(item: &T) {
    prefetch_address(std::ptr::from_ref(item).cast());
}

/// Like [`prefetch`], for the byte at `offset`, which may wrap around or lie outside `bytes`.
#[inline]
pub fn prefetch_at(bytes: &[u8], offset: usize) {
    prefetch_address(bytes.as_ptr().wrapping_add(offset));
}

/// Like [`prefetch`], for any address.
#[inline]
pub fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch of any address is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: `prfm` of any address is only a hint. It never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{address}]",
            address = in(reg) address,
            options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Like [`prefetch`], for every cache line of `bytes`.
#[inline]
pub fn prefetch_bytes(bytes: &[u8]) {
    prefetch_range(bytes.as_ptr(), bytes.len());
}

/// Like [`prefetch_bytes`], for memory that may have been freed.
#[inline]
pub fn prefetch_range(start: *const u8, len: usize) {
    let mut offset = 0;
    while offset < len {
        prefetch_address(start.wrapping_add(offset));
        offset += CACHE_LINE_BYTES;
    }
    prefetch_address(start.wrapping_add(len.wrapping_sub(1)));
}
