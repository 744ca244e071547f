//! Which part of a key a filter also holds, so that a scan of one prefix can skip a table.

use std::fmt;

use crate::error::{Error, Result};

/// The prefix of a key. A key that is too short, or lacks the byte, has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PrefixRule {
    /// The key's first bytes. The count is from 1 to 65,535.
    Fixed(usize),
    /// The key's bytes up to and including the first occurrence of this delimiter.
    UpTo(u8),
}

impl PrefixRule {
    /// If some bytes have a prefix, then every key that starts with them has the same one.
    #[inline]
    pub(crate) fn extract_prefix(self, bytes: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Fixed(len) => bytes.get(..len),
            Self::UpTo(delimiter) => {
                bytes.iter().position(|&byte| byte == delimiter).map(|index| &bytes[..=index])
            }
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Fixed(len @ (0 | 0x1_0000..)) => Err(Error::invalid(
                "prefix_filter",
                format!("{len} bytes"),
                "from 1 to 65535 bytes",
            )),
            _ => Ok(()),
        }
    }

    /// `| 0 for none, 1 for fixed, 2 for up to: u8 | the length or the byte: u16 |`
    pub(crate) fn to_bytes(rule: Option<Self>) -> [u8; 3] {
        match rule {
            None => [0; 3],
            Some(Self::Fixed(len)) => [1, len as u8, (len >> 8) as u8],
            Some(Self::UpTo(byte)) => [2, byte, 0],
        }
    }

    pub(crate) fn from_bytes(bytes: [u8; 3]) -> Option<Option<Self>> {
        match bytes {
            [0, 0, 0] => Some(None),
            [1, 0, 0] => None,
            [1, low, high] => Some(Some(Self::Fixed(u16::from_le_bytes([low, high]).into()))),
            [2, byte, 0] => Some(Some(Self::UpTo(byte))),
            _ => None,
        }
    }
}

/// The command-line spelling: `fixed:8`, `up-to:/` or `up-to:0x00`.
impl fmt::Display for PrefixRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fixed(len) => write!(f, "fixed:{len}"),
            Self::UpTo(byte) if byte.is_ascii_graphic() => write!(f, "up-to:{}", char::from(byte)),
            Self::UpTo(byte) => write!(f, "up-to:{byte:#04x}"),
        }
    }
}
