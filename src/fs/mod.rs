//! The file system, as one trait. All of the store's I/O goes through it.
//!
//! - [`RealFs`] is the operating system's.
//! - [`MemoryFs`] keeps files in memory, tracks which bytes are synced, and simulates power loss.
//! - [`FaultyFs`] wraps another, counts its calls, and fails those that a test chooses.

#[cfg(unix)]
mod bound;
mod faulty;
mod lock;
mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod real;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use faulty::{Call, FaultyFs};
pub use memory::MemoryFs;
pub use real::RealFs;

/// What the store needs of a file system.
///
/// A new file, a rename and a removal survive power loss only once the directory is synced.
pub trait FileSystem: Debug + Send + Sync {
    /// A form of `path` that keeps its meaning when the working directory changes.
    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }
    /// Returns a file system in which `path` and its entries always refer to the directory that is
    /// there now, even after that is renamed, deleted or replaced. Its [`create`](Self::create)
    /// fails with [`AlreadyExists`](io::ErrorKind::AlreadyExists) instead of replacing a file.
    ///
    /// With `None`, the store goes on addressing its files by path.
    fn bind_directory(&self, _path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        Ok(None)
    }
    /// Creates one directory, whose parent exists.
    #[doc(alias = "create_dir")]
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The entry names in `directory`. Names that are not Unicode may be omitted.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    /// Makes the entries of `directory` durable. [`Unsupported`](io::ErrorKind::Unsupported) means
    /// that entry changes reach the disk in order instead, and by the next sync of a new file.
    #[doc(alias = "sync_dir")]
    fn sync_folder(&self, directory: &Path) -> io::Result<()>;
    /// Creates an empty file, replacing any file at `path`.
    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>>;
    /// Opens an existing file for overwriting. After a crash, a store on a full disk needs this to
    /// make its WALs durable without a copy.
    fn open_for_writing(&self, _path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Renames a file atomically, replacing any file at `to`. For a checkpoint it also renames a
    /// directory to a path that does not exist.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates a hard link. If this fails, a checkpoint copies the file.
    fn link(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Removes a directory and its files, after a checkpoint has failed.
    #[doc(alias = "remove_dir_all")]
    fn remove_folder(&self, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// The permissions of a file or directory, or `None` if the file system has none.
    fn get_permissions(&self, _path: &Path) -> io::Result<Option<Permissions>> {
        Ok(None)
    }
    /// Sets the permissions of a file or directory in a copy of a store.
    fn set_permissions(&self, _path: &Path, _permissions: Permissions) -> io::Result<()> {
        Ok(())
    }
    /// Locks the file at `path`, or fails at once with [`WouldBlock`](io::ErrorKind::WouldBlock).
    /// Only an exclusive lock may create the file.
    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock>;
    /// A number that changes whenever unsynced data may have been lost, as at a reboot. With `None`, a
    /// secondary that opens during a sync may see the writes that wait for it.
    fn get_boot_id(&self) -> Option<u128> {
        None
    }
    /// How many tables a store may keep open.
    fn open_file_budget(&self) -> usize {
        256
    }
    /// Whether the [`open_file_budget`](Self::open_file_budget) is the process's, which all of its
    /// stores share.
    fn shares_open_file_budget(&self) -> bool {
        false
    }

    /// The requests so far, if each read is one across a network. A store on such a file system
    /// loads its filters and indexes as it opens, and its scans read further ahead.
    fn traffic(&self) -> Option<Traffic> {
        None
    }
}

/// Unix permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// The nine permission bits, such as `0o750`.
    pub mode: u32,
    /// The group to which the group bits apply. `None` leaves the group unchanged.
    pub group_id: Option<u32>,
}

/// What a file system has sent across a network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Requests that were sent.
    pub requests: u64,
    /// The size of the response bodies.
    pub received_bytes: u64,
}

/// Whether others may hold a lock at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// For a reader: other shared locks are allowed.
    Shared,
    /// For a writer: no other lock is allowed.
    Exclusive,
}

/// A lock, which is held until this value is dropped.
pub type Lock = Box<dyn Send + Sync>;

/// A read-ahead in flight. Dropping this value cancels it.
pub type ReadAhead = Box<dyn Send + Sync>;

/// A file that is being written. One thread may sync while another writes.
pub trait WriteFile: Send + Sync {
    /// Writes all of `bytes` at `offset`. They then survive a process crash.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// A hint that `range` is final and will be synced, so that the disk can start on it now.
    fn start_sync(&self, _range: Range<u64>) {}
    /// Makes what was written before this call survive power loss.
    fn sync(&self) -> io::Result<()>;
    /// Removes write permission from a finished file.
    fn make_read_only(&self) -> io::Result<()> {
        Ok(())
    }
}

/// How a file is about to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadPattern {
    /// The operating system may read ahead, as it does for a file that was just opened.
    Sequential,
    /// Only the requested bytes should be read from the device.
    Random,
}

/// A file that is being read, by any number of threads.
pub trait ReadFile: Send + Sync {
    /// The file's length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`, or fails with [`UnexpectedEof`](io::ErrorKind::UnexpectedEof).
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Like [`read_at`](Self::read_at), but may return `false` instead of waiting for the device. The
    /// caller then gives its [`read_ahead`](Self::read_ahead) hints before it waits.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        self.read_at(buffer, offset).map(|()| true)
    }

    /// A hint about the reads that follow.
    fn set_read_pattern(&self, _pattern: ReadPattern) {}

    /// A hint that `range` will be read. A slow device starts on it now, beside other reads, and
    /// serves any read within it from memory for as long as the result is held.
    fn read_ahead(&self, _range: Range<u64>) -> Option<ReadAhead> {
        None
    }
}
