//! Absent keys for a set that comes without any.

use std::collections::HashSet;

use super::hashes::rehash;
use crate::filter::KeyHash;

/// Of a longer key only so much is used, which bounds the memory.
const PART_BYTES: usize = 64;

/// So many distinct keys that are not among `keys`, but are like them: each is the start of one and
/// the end of another, with a number after it if it would not be new.
pub fn look_alikes(keys: &[impl AsRef<[u8]>], count: usize) -> Vec<Vec<u8>> {
    let mut taken: HashSet<_> = keys.iter().map(|key| KeyHash::of(key.as_ref()).0).collect();
    let made = (0..count as u64).map(|number| {
        let pick =
            |seed| keys.get(rehash(number, seed).place(keys.len())).map_or(&[][..], AsRef::as_ref);
        let (start, end) = (pick(0), pick(1));
        let cut = |key: &[u8]| rehash(number, 2).place(key.len() + 1);
        let (start, end) = (
            &start[..cut(start).min(PART_BYTES)],
            &end[cut(end).max(end.len().saturating_sub(PART_BYTES))..],
        );
        let mut key = [start, end].concat();
        while !taken.insert(KeyHash::of(&key).0) {
            key.extend(number.to_string().bytes());
        }
        key
    });
    made.collect()
}
