//! The lock that excludes a second writer from a store.

use std::fs::File;
use std::io::{self, ErrorKind};

use super::{Lock, LockMode};
use crate::fork::ProcessToken;

/// Locks both `directory`, which survives `rm LOCK`, and the lock file, which is all that
/// release 0.1 checks. The directory lock is skipped where it is unsupported, as on Windows and NFS.
///
/// `open_lock_file` is told whether the caller is a writer. A reader must not create the file.
pub fn lock_store(
    directory: Option<File>,
    mode: LockMode,
    open_lock_file: impl FnOnce(bool) -> io::Result<File>,
) -> io::Result<Lock> {
    let directory_lock = match directory.map(|directory| FileLock::acquire(directory, mode)) {
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return Err(error),
        lock => lock.and_then(Result::ok),
    };
    let is_writer = mode == LockMode::Exclusive;
    let file_lock = match open_lock_file(is_writer) {
        Err(error) if error.kind() == ErrorKind::NotFound && !is_writer => None,
        file => Some(FileLock::acquire(file?, mode)?),
    };
    Ok(Box::new((file_lock, directory_lock)))
}

struct FileLock {
    file: File,
    owner: ProcessToken,
}

impl FileLock {
    fn acquire(file: File, mode: LockMode) -> io::Result<Self> {
        match mode {
            LockMode::Shared => file.try_lock_shared()?,
            LockMode::Exclusive => file.try_lock()?,
        }
        Ok(Self { file, owner: ProcessToken::current() })
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A forked child shares the lock. The owner unlocks, since closing its descriptor would
        // leave the lock with the child. The child only closes, since an unlock affects both.
        if !self.owner.is_inherited() {
            let _ = self.file.unlock();
        }
    }
}
