//! The command's global allocator. A failed allocation is an error with exit status 2, where the
//! standard library would abort. A store survives it as it survives any death of the process.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::scratch;

const ERROR_EXIT_STATUS: i32 = 2;

#[global_allocator]
static ALLOCATOR: ExitOnFailure = ExitOnFailure;

struct ExitOnFailure;

// SAFETY: Each method forwards its arguments to `System`, and returns that result unchanged or
// ends the process. None unwinds.
unsafe impl GlobalAlloc for ExitOnFailure {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller upholds the contract of `GlobalAlloc::alloc`.
        check_allocation(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller upholds the contract of `GlobalAlloc::alloc_zeroed`.
        check_allocation(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size_bytes: usize) -> *mut u8 {
        // SAFETY: `pointer` came from `System`, and the caller upholds the rest of the contract.
        check_allocation(unsafe { System.realloc(pointer, layout, size_bytes) }, size_bytes)
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System` with this `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[inline]
fn check_allocation(pointer: *mut u8, size_bytes: usize) -> *mut u8 {
    if pointer.is_null() { exit_out_of_memory(size_bytes) } else { pointer }
}

#[cold]
fn exit_out_of_memory(size_bytes: usize) -> ! {
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    // The cleanup allocates, and so may re-enter this function.
    if !IS_EXITING.swap(true, Ordering::SeqCst) {
        let _ = writeln!(io::stderr(), "error: out of memory: cannot allocate {size_bytes} bytes");
        scratch::try_remove_active_directory();
    }
    process::exit(ERROR_EXIT_STATUS)
}
