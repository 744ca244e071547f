//! The results that a point lookup can produce.

use bytes::Bytes;

/// What a lookup returns for a key that has a value: `Bytes`, or `()` to read no blob and copy nothing.
pub trait LookupValue: Sized {
    /// Whether blobs must be read, and merge operands applied.
    const NEEDS_BYTES: bool;

    fn copy_value(value: &[u8]) -> Self;
    fn from_bytes(value: Bytes) -> Self;
}

impl LookupValue for Bytes {
    const NEEDS_BYTES: bool = true;

    #[inline]
    fn copy_value(value: &[u8]) -> Self {
        Self::copy_from_slice(value)
    }

    fn from_bytes(value: Bytes) -> Self {
        value
    }
}

impl LookupValue for () {
    const NEEDS_BYTES: bool = false;

    fn copy_value(_: &[u8]) {}

    fn from_bytes(_: Bytes) {}
}
