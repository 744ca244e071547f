//! The system calls that are specific to Unix.

use std::fs::{self, File};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use rustix::io::retry_on_intr;

use super::Permissions;

const GROUP_BITS: u32 = 0o070;

pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path)
}

pub fn open_lock_file(path: &Path, is_writer: bool) -> io::Result<File> {
    File::options().read(true).write(is_writer).create(is_writer).open(path)
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn start_writeback(file: &File, range: std::ops::Range<u64>) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    let (offset, len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the call takes only integers. As it does not wait, it leaves errors for the sync.
    unsafe { libc::sync_file_range(descriptor, offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_vendor = "apple"))]
pub fn sync_file(file: &File) -> io::Result<()> {
    file.sync_data()
}

#[cfg(not(target_vendor = "apple"))]
pub fn sync_directory(open_directory: impl FnOnce() -> io::Result<File>) -> io::Result<()> {
    let directory = open_directory()?;
    Ok(retry_on_intr(|| rustix::fs::fsync(&directory))?)
}

/// On Apple's systems only `F_FULLFSYNC` flushes the drive's cache.
#[cfg(target_vendor = "apple")]
pub fn sync_file(file: &File) -> io::Result<()> {
    sync_with_fallback(|| rustix::fs::fcntl_fullfsync(file), || rustix::fs::fsync(file))
}

#[cfg(target_vendor = "apple")]
pub fn sync_directory(open_directory: impl FnOnce() -> io::Result<File>) -> io::Result<()> {
    sync_file(&open_directory()?)
}

/// Calls `plain_sync` only if the file system does not implement `full_sync`, as SMB and some FUSE
/// mounts don't. After any other error the kernel may have dropped the pages, so there is no retry.
#[cfg(any(target_vendor = "apple", test))]
fn sync_with_fallback(
    full_sync: impl FnMut() -> rustix::io::Result<()>,
    plain_sync: impl FnMut() -> rustix::io::Result<()>,
) -> io::Result<()> {
    use rustix::io::Errno;
    const UNSUPPORTED: [Errno; 4] = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    match retry_on_intr(full_sync) {
        Err(error) if UNSUPPORTED.contains(&error) => Ok(retry_on_intr(plain_sync)?),
        result => Ok(result?),
    }
}

pub fn get_permissions(path: &Path) -> io::Result<Option<Permissions>> {
    get_permissions_at(CWD, path)
}

pub fn get_permissions_at(directory: BorrowedFd, path: &Path) -> io::Result<Option<Permissions>> {
    let status = rustix::fs::statat(directory, path, AtFlags::empty())?;
    let mode: u32 = status.st_mode as _;
    Ok(Some(Permissions { mode: mode & 0o777, group_id: Some(status.st_gid) }))
}

pub fn set_permissions(path: &Path, permissions: Permissions) -> io::Result<()> {
    let Permissions { mut mode, group_id } = permissions;
    let current_group_id = fs::metadata(path)?.gid();
    if group_id.is_some_and(|id| id != current_group_id)
        && std::os::unix::fs::chown(path, None, group_id).is_err()
    {
        // The group bits would apply to a different group, which gets only what everyone gets.
        mode &= !GROUP_BITS | mode << 3;
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

#[test]
fn sync_falls_back_only_if_full_sync_is_unsupported() {
    use rustix::io::Errno;
    for (error, expects_fallback) in
        [(Errno::NOTSUP, true), (Errno::NOTTY, true), (Errno::IO, false), (Errno::NOSPC, false)]
    {
        assert_eq!(sync_with_fallback(|| Err(error), || Ok(())).is_ok(), expects_fallback);
    }
    assert!(sync_with_fallback(|| Ok(()), || Err(Errno::IO)).is_ok());
}
