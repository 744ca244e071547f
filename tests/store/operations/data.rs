//! The byte strings in operations and outputs.

use std::fmt;
use std::ops::Deref;

use skipstone::Bytes;

/// A key or a value. It is cheap to clone, and `Debug` abbreviates it if it is long.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Data(Bytes);

impl Data {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(Bytes::copy_from_slice(bytes.as_ref()))
    }
}

impl From<Bytes> for Data {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.len();
        if len <= 32 {
            return write!(f, "\"{}\"", self.escape_ascii());
        }
        let (start, end) = (self[..6].escape_ascii(), self[len - 6..].escape_ascii());
        write!(f, "\"{start}..{end}\" ({len} bytes)")
    }
}
