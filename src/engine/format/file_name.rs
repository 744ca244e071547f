//! The names of a store's files.
//!
//! | name | holds |
//! | --- | --- |
//! | `MANIFEST` | a snapshot of the settings, the tables and the WALs |
//! | `MANIFEST-000001` | the edits since that snapshot, while the store is open |
//! | `SKIPSTONE-MIRROR`, `SKIPSTONE-MIRROR-000001` | a second copy of those two, if the store needs one |
//! | `000007.sst` | an SSTable |
//! | `000008.wal` | a write-ahead log, or after its flush a blob file |
//! | `000010.blob` | a blob file that garbage collection wrote |
//! | `000009.flt` | a filter that replaces the one in a table |
//! | `000008.tail` | the bytes at the end of that WAL which recovery could not replay |
//! | `LOCK` | nothing; it is locked while the store is open |
//!
//! A file of any other name belongs to someone else, and is left alone.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const LOCK_FILE_NAME: &str = "LOCK";
/// IDs and sequences stay below this, so that arithmetic on them cannot overflow.
pub const MAX_ID: u64 = 1 << 60;

/// Identifies a table within its store. An ID is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub u64);

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilterId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlobFileId(pub u64);

/// Edit logs are numbered apart from the other files, so that table IDs don't depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EditLogId(pub u64);

/// The counter from which tables, WALs, blob files and filter files take their IDs.
#[derive(Default)]
pub struct FileNumberAllocator(AtomicU64);

impl FileNumberAllocator {
    pub fn new(last_file_number: u64) -> Self {
        Self(last_file_number.into())
    }

    pub fn allocate_number(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub fn get_last_number(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Manifest,
    /// The next manifest, while it is being written. No user's file has this name by accident.
    NewManifest,
    EditLog(EditLogId),
    Mirror,
    MirrorEditLog(EditLogId),
    Table(TableId),
    Wal(WalId),
    Filter(FilterId),
    Blob(BlobFileId),
    WalTail(WalId),
}

impl FileName {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_matches(|character: char| !character.is_ascii_digit());
        let number = digits.parse().unwrap_or(0) % MAX_ID;
        let candidates = [
            Self::Table(TableId(number)),
            Self::Wal(WalId(number)),
            Self::Filter(FilterId(number)),
            Self::Blob(BlobFileId(number)),
            Self::Manifest,
            Self::EditLog(EditLogId(number)),
            Self::WalTail(WalId(number)),
            Self::NewManifest,
            Self::Mirror,
            Self::MirrorEditLog(EditLogId(number)),
        ];
        candidates.into_iter().find(|name| name.to_string() == text)
    }

    /// The number that the file took from the [`FileNumberAllocator`].
    pub fn get_number(self) -> Option<u64> {
        match self {
            Self::Table(TableId(number))
            | Self::Wal(WalId(number))
            | Self::WalTail(WalId(number))
            | Self::Blob(BlobFileId(number))
            | Self::Filter(FilterId(number)) => Some(number),
            Self::Manifest | Self::NewManifest | Self::EditLog(_) => None,
            Self::Mirror | Self::MirrorEditLog(_) => None,
        }
    }

    /// Exchanges the names of the manifest's files with those of the mirror's.
    pub fn swap_mirror(self) -> Self {
        match self {
            Self::Manifest => Self::Mirror,
            Self::Mirror => Self::Manifest,
            Self::EditLog(id) => Self::MirrorEditLog(id),
            Self::MirrorEditLog(id) => Self::EditLog(id),
            other => other,
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("MANIFEST"),
            Self::NewManifest => f.write_str("MANIFEST.skipstone-tmp"),
            Self::EditLog(EditLogId(number)) => write!(f, "MANIFEST-{number:06}"),
            Self::Mirror => f.write_str("SKIPSTONE-MIRROR"),
            Self::MirrorEditLog(EditLogId(number)) => write!(f, "SKIPSTONE-MIRROR-{number:06}"),
            Self::Table(TableId(number)) => write!(f, "{number:06}.sst"),
            Self::Wal(WalId(number)) => write!(f, "{number:06}.wal"),
            Self::WalTail(WalId(number)) => write!(f, "{number:06}.tail"),
            Self::Blob(BlobFileId(number)) => write!(f, "{number:06}.blob"),
            Self::Filter(FilterId(number)) => write!(f, "{number:06}.flt"),
        }
    }
}
