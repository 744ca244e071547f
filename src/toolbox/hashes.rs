//! Further hashes of a key.

use crate::filter::KeyHash;

/// A hash of `number` that has nothing in common with those under another `seed`.
#[inline]
pub fn rehash(number: u64, seed: u64) -> KeyHash {
    KeyHash(xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), seed))
}

/// From 1 to `max`, so that 0 can mean an empty cell.
#[inline]
pub fn fingerprint(hash: KeyHash, max: u64) -> u64 {
    1 + ((u128::from(rehash(hash.0, u64::MAX).0) * u128::from(max)) >> 64) as u64
}
