//! Partitions hashes by their top bits, so that a filter build stays within the CPU cache.

use super::hash::KeyHash;
use crate::memory::Zeroed;

/// The memory that this many keys touch fits in the CPU cache.
const GROUP_KEYS: usize = 8192;

/// `hashes` in groups by their top bits, and in no order within a group.
#[inline(always)]
pub fn group_by_top_bits(hashes: impl ExactSizeIterator<Item = KeyHash> + Clone) -> Zeroed<u64> {
    let groups = hashes.len() / GROUP_KEYS + 1;
    let mut next = vec![0; groups];
    for hash in hashes.clone() {
        next[hash.place(groups)] += 1;
    }
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));

    let mut sorted = Zeroed::new(hashes.len());
    for hash in hashes {
        let next = &mut next[hash.place(groups)];
        sorted[*next] = hash.0;
        *next += 1;
    }
    sorted
}
