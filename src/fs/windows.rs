//! The system calls that are specific to Windows.

use std::fs::{self, File};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Permissions;

/// `FILE_SHARE_READ | FILE_SHARE_WRITE`.
const SHARE_WITHOUT_DELETE: u32 = 0x1 | 0x2;

/// Resolves symlinks once the path exists, so that repointing one does not redirect an open store.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

/// While the handle is open, neither the file nor a directory above it can be renamed or deleted.
pub fn open_lock_file(path: &Path, is_writer: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(is_writer).create(is_writer).share_mode(SHARE_WITHOUT_DELETE);
    options.open(path)
}

pub fn sync_file(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// Windows cannot sync a directory. NTFS journals changes to directory entries, in order.
pub fn sync_directory(_: impl FnOnce() -> io::Result<File>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Windows has access control lists, which a new file inherits from its directory.
pub fn get_permissions(_: &Path) -> io::Result<Option<Permissions>> {
    Ok(None)
}

pub fn set_permissions(_: &Path, _: Permissions) -> io::Result<()> {
    Ok(())
}

/// A file as a stream from an offset, so that `std` can repeat short reads and writes.
struct PositionedFile<'a>(&'a File, u64);

impl io::Read for PositionedFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.seek_read(buffer, self.1).inspect(|&len| self.1 += len as u64)
    }
}

impl io::Write for PositionedFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.seek_write(bytes, self.1).inspect(|&len| self.1 += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    io::Write::write_all(&mut PositionedFile(file, offset), bytes)
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    io::Read::read_exact(&mut PositionedFile(file, offset), buffer)
}
