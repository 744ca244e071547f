//! The names of the objects under a URL. Objects with any other name are left alone.
//!
//! | name | holds |
//! | --- | --- |
//! | `versions/0000000007` | one published version. The highest number is the latest |
//! | `files/HASH-5` | an SSTable, a filter file or a blob file that was uploaded for version 5 |
//! | `skipstone-latest` | a lower bound on the latest version's number. No other object is mutable |

use crate::engine::format::MAX_ID;

pub const VERSIONS: &str = "versions";
pub const FILES: &str = "files";
pub const LATEST_HINT: &str = "skipstone-latest";

/// Identifies an object in `files`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    /// A hash that covers the whole content of the object.
    pub hash: u128,
    /// The version that the object was uploaded for. It keeps a removed name from being reused.
    pub created_in_version: u64,
}

impl ObjectId {
    pub fn format_name(self) -> String {
        format!("{FILES}/{:032x}-{}", self.hash, self.created_in_version)
    }

    /// Parses a name within `files`.
    pub fn parse(name: &str) -> Option<Self> {
        let (hash, number) = name.split_once('-')?;
        let hash = u128::from_str_radix(hash, 16).ok()?;
        let id = Self { hash, created_in_version: number.parse().ok()? };
        (id.format_name() == format!("{FILES}/{name}")).then_some(id)
    }
}

pub fn format_version_name(number: u64) -> String {
    format!("{VERSIONS}/{number:010}")
}

/// Parses a name within `versions`.
pub fn parse_version_name(name: &str) -> Option<u64> {
    let number = name.parse().ok().filter(|&number| number < MAX_ID)?;
    (format_version_name(number) == format!("{VERSIONS}/{name}")).then_some(number)
}

/// Whether a publish writes objects such as `name`, which is relative to the URL.
pub fn is_published_name(name: &str) -> bool {
    match name.split_once('/') {
        Some((FILES, name)) => ObjectId::parse(name).is_some(),
        Some((VERSIONS, name)) => parse_version_name(name).is_some(),
        _ => name == LATEST_HINT,
    }
}
