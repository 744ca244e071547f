//! The error type. Each error names the file or option at fault.

use std::fmt::Display;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// The result of a call on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused or failed a call.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What the store was doing, such as "read" or "sync".
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A request to object storage failed, or could not be made.
    #[error("cannot use {url}: {reason}")]
    Remote {
        /// The published store, or one of its objects.
        url: String,
        /// What went wrong. It never holds a credential.
        reason: String,
    },
    /// Stored bytes are not what was written, or a file of the store is gone.
    ///
    /// [`Options::verify`](crate::Options::verify) finds all corruption, and
    /// [`Options::salvage`](crate::Options::salvage) copies the readable data into a new store.
    #[error(
        "{} is corrupt at offset {offset}: {reason}. `salvage` can copy what is still readable",
        path.display()
    )]
    Corrupt {
        /// The corrupt file.
        path: PathBuf,
        /// The byte offset at which the corrupt part starts.
        offset: u64,
        /// What is wrong there.
        reason: String,
    },
    /// The store is already open, in this process or another.
    #[error("{} is in use: another handle or process has it open", path.display())]
    Locked {
        /// The store's directory.
        path: PathBuf,
    },
    /// The writer has deleted a file that a [secondary](crate::Options::open_secondary) needed and
    /// did not have open. Call [`Db::catch_up`](crate::Db::catch_up), and try again.
    #[error("the writer has replaced {} since this reader last caught up; try again", path.display())]
    Outdated {
        /// The file.
        path: PathBuf,
    },
    /// The path holds no store.
    #[error("{} is not a Skipstone store: {reason}", path.display())]
    NotAStore {
        /// The path that was opened.
        path: PathBuf,
        /// What was found instead.
        reason: &'static str,
    },
    /// A file was written by a newer release: it has a later format version, or it uses a field, an
    /// entry kind or a feature that this build does not know.
    #[error("{} {}", path.display(), describe_format(*found, *supported))]
    UnsupportedFormat {
        /// The file.
        path: PathBuf,
        /// The file's format version.
        found: u32,
        /// The latest version that this build reads.
        supported: u32,
    },
    /// The store needs a cargo feature that this build lacks. Nothing was changed.
    #[error("{} needs Skipstone's cargo feature `{feature}`, which this build lacks", path.display())]
    MissingFeature {
        /// The file that needs the feature.
        path: PathBuf,
        /// The feature's name.
        feature: &'static str,
    },

    /// An option is outside its range.
    #[error("{option} is {value}, but must be {allowed}")]
    InvalidOption {
        /// The option's name.
        option: &'static str,
        /// The value that it was given.
        value: String,
        /// The allowed range.
        allowed: String,
    },
    /// A key, value or batch exceeds its size limit. Nothing was written.
    #[error("a {what} of {bytes} bytes is over the limit of {limit_bytes}")]
    TooLarge {
        /// "key", "value" or "batch".
        what: &'static str,
        /// The actual size.
        bytes: u64,
        /// The largest size allowed.
        limit_bytes: u64,
    },
    /// A write was made to a store that is open read-only.
    #[error("the store is open read-only")]
    ReadOnly,
    /// Another write changed what a transaction had read. Nothing was written, so try it again.
    #[error("the transaction conflicts with a write that came first, and wrote nothing")]
    Conflict,
    /// A merge operand cannot be applied to the value of `key`, or the keyspace has no operator. Other
    /// keys are not affected, and an insert or a remove of this one repairs it.
    #[error("cannot merge into the key \"{}\": {reason}", key[..key.len().min(100)].escape_ascii())]
    Merge {
        /// The key.
        key: bytes::Bytes,
        /// What is wrong.
        reason: String,
    },

    /// The keys of an ingest are not in strictly ascending order. Nothing was added.
    #[error("the key at index {index}, \"{}\", is not greater than the key before it", key[..key.len().min(100)].escape_ascii())]
    OutOfOrder {
        /// The position of the entry, from 0.
        index: u64,
        /// Its key.
        key: bytes::Bytes,
    },

    /// A keyspace cannot be used. Nothing was written.
    #[error("the store has no keyspace {name:?}: {reason}")]
    NoKeyspace {
        /// The keyspace's name.
        name: String,
        /// Why the keyspace cannot be used.
        reason: &'static str,
    },
    /// An earlier failure stopped writes. Reads continue. Remove the cause, then call
    /// [`Db::resume`](crate::Db::resume) or reopen the store.
    #[error("writes are stopped until the store is resumed or reopened, because: {cause}")]
    Stopped {
        /// The message of the earlier failure.
        cause: String,
    },
    /// Two filters are incompatible, or a filter does not support the operation. Neither has
    /// changed.
    #[error("the filter does not fit: {reason}")]
    FilterMismatch {
        /// What is wrong.
        reason: String,
    },
    /// A filter has no capacity for another key. It still holds all the others.
    #[error("the filter is full")]
    FilterFull,
    /// A read in the transaction failed, so its writes may rest on incomplete data. Nothing was
    /// written.
    #[error("the transaction cannot commit, because one of its reads failed: {cause}")]
    TransactionReadFailed {
        /// The message of the read's error.
        cause: String,
    },
    /// The store was opened for writing before this process was forked. Nothing was written.
    #[error(
        "the store was opened by a parent process; drop this handle and open it after the fork"
    )]
    Forked,
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
}

fn describe_format(found: u32, supported: u32) -> String {
    match found == supported {
        true => format!("uses a feature of format {found} that only a newer release can read"),
        false => format!("has format {found}, but this build reads formats up to {supported}"),
    }
}

impl Error {
    pub(crate) fn invalid(
        option: &'static str,
        value: impl Display,
        allowed: impl Display,
    ) -> Self {
        Self::InvalidOption { option, value: value.to_string(), allowed: allowed.to_string() }
    }

    pub(crate) fn out_of_memory(bytes: usize) -> Self {
        Self::invalid("the number of bytes", bytes, "one that fits in memory")
    }

    pub(crate) fn corrupt(path: &Path, offset: u64, reason: impl Into<String>) -> Self {
        Self::Corrupt { path: path.to_owned(), offset, reason: reason.into() }
    }

    /// Whether the same work may succeed later. A file that unexpectedly exists or is missing means
    /// that another program has changed the store's directory.
    pub(crate) fn is_transient(&self) -> bool {
        use io::ErrorKind::{AlreadyExists, NotFound};
        matches!(self, Self::Io { cause, .. } if !matches!(cause.kind(), AlreadyExists | NotFound))
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

/// The result has the nearest [`io::ErrorKind`], and `io::Error::downcast` returns the original.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        use io::ErrorKind;
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            Error::Corrupt { .. } | Error::Merge { .. } => ErrorKind::InvalidData,
            Error::Locked { .. } => ErrorKind::ResourceBusy,
            Error::NotAStore { .. } | Error::NoKeyspace { .. } => ErrorKind::NotFound,
            Error::UnsupportedFormat { .. } | Error::MissingFeature { .. } => {
                ErrorKind::Unsupported
            }
            Error::InvalidOption { .. }
            | Error::TooLarge { .. }
            | Error::OutOfOrder { .. }
            | Error::FilterMismatch { .. } => ErrorKind::InvalidInput,
            Error::ReadOnly => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

pub(crate) fn check_range<T: PartialOrd + Display>(
    option: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let allowed = format!("from {} to {}", range.start(), range.end());
    Err(Error::invalid(option, value, allowed))
}

/// Adds the action and the path to an operating-system error, unless it wraps one of ours.
pub(crate) trait IoContext<T> {
    fn with_io_context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_io_context(self, action: &'static str, path: &Path) -> Result<T> {
        let add_context = |cause| Error::Io { action, path: path.to_owned(), cause };
        self.map_err(|error| error.downcast().unwrap_or_else(add_context))
    }
}
