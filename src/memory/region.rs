//! Huge pages that are carved from large mappings. A mapping for each would reach the kernel's limit
//! on their number (`vm.max_map_count`) in a cache of 64 GiB.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::pages::{HUGE_PAGE_BYTES, Pages};

const MAX_REGION_PAGES: usize = u64::BITS as usize;

/// One mapping. It is unmapped when the last of its huge pages is dropped.
struct Region {
    pages: Pages,
    /// Bit `i` is set while huge page `i` is free.
    free_mask: AtomicU64,
}

/// The exclusive use of one huge page of a region.
struct Lease {
    region: Arc<Region>,
    index: usize,
}

impl Lease {
    fn get_start(&self) -> *mut u8 {
        self.region.pages.start().wrapping_add(self.index * HUGE_PAGE_BYTES)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: the range is within the mapping, and its only user is being dropped.
        unsafe {
            let advice =
                if cfg!(target_vendor = "apple") { libc::MADV_FREE } else { libc::MADV_DONTNEED };
            libc::madvise(self.get_start().cast(), HUGE_PAGE_BYTES, advice);
        }
        self.region.free_mask.fetch_or(1 << self.index, Release);
    }
}

pub struct RegionAllocator {
    regions: Vec<Weak<Region>>,
    pages_per_region: usize,
}

impl RegionAllocator {
    /// No region is much larger than `expected_bytes`.
    pub fn new(expected_bytes: usize) -> Self {
        let pages_per_region = (expected_bytes / HUGE_PAGE_BYTES).clamp(1, MAX_REGION_PAGES);
        Self { regions: Vec::new(), pages_per_region }
    }

    /// Returns `len` bytes of arbitrary content. Only a whole huge page comes from a region.
    pub fn allocate_pages(&mut self, len: usize) -> io::Result<Pages> {
        if len != HUGE_PAGE_BYTES {
            return Pages::new(len);
        }
        let mut regions = self.regions.iter().rev().filter_map(Weak::upgrade);
        let region = match regions.find(|region| region.free_mask.load(Acquire) != 0) {
            Some(region) => region,
            None => self.map_region()?,
        };
        // Other threads only set bits, so this one stays free until it is cleared here.
        let index = region.free_mask.load(Acquire).trailing_zeros() as usize;
        region.free_mask.fetch_and(!(1 << index), Relaxed);
        let lease = Lease { region, index };
        let start = NonNull::new(lease.get_start()).expect("a mapping is not at address 0");
        // SAFETY: the lease keeps the huge page mapped, and no other lease has its index.
        Ok(unsafe { Pages::from_lease(start, len, Box::new(lease)) })
    }

    fn map_region(&mut self) -> io::Result<Arc<Region>> {
        let region = Arc::new(Region {
            pages: Pages::new(self.pages_per_region * HUGE_PAGE_BYTES)?,
            free_mask: (u64::MAX >> (MAX_REGION_PAGES - self.pages_per_region)).into(),
        });
        self.regions.retain(|region| region.strong_count() > 0);
        self.regions.push(Arc::downgrade(&region));
        Ok(region)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn huge_pages_are_distinct_and_share_few_mappings() {
        let mut allocator = RegionAllocator::new(usize::MAX);
        let mut allocate = |count| {
            Vec::from_iter((0..count).map(|_| allocator.allocate_pages(HUGE_PAGE_BYTES).unwrap()))
        };
        let mut pages = allocate(200);
        pages.drain(10..66);
        pages.extend(allocate(112));
        assert_eq!(HashSet::<_>::from_iter(pages.iter().map(Pages::start)).len(), 256);
        assert_eq!(allocator.regions.len(), 4);
        drop(pages);
        assert!(allocator.regions.iter().all(|region| region.strong_count() == 0));
    }
}
