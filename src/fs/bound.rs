//! The operating system's file system, bound to one directory by a descriptor.
//!
//! A path inside that directory is resolved with `openat` and its relatives. So it reaches the same
//! directory after that is renamed or a symlink to it is repointed, and fails after it is deleted.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::lock::lock_store;
use super::real::{RealFile, RealFs};
use super::{FileSystem, Lock, LockMode, Permissions, ReadFile, WriteFile, platform};

#[derive(Clone, Debug)]
pub struct BoundFs {
    directory: Arc<File>,
    /// The path at which `directory` was opened.
    path: PathBuf,
}

impl BoundFs {
    pub fn open(path: &Path) -> io::Result<Self> {
        let directory = open_at((CWD, path), OFlags::DIRECTORY)?;
        Ok(Self { directory: Arc::new(directory), path: path.to_owned() })
    }

    fn open_writable(&self, path: &Path, flags: OFlags) -> io::Result<Box<dyn WriteFile>> {
        let file = open_at(self.resolve(path), OFlags::WRONLY | flags)?;
        let inode_number = get_inode_number(self.resolve(path))?;
        let (fs, path) = (self.clone(), path.to_owned());
        let is_linked = move || match get_inode_number(fs.resolve(&path)) {
            Err(Errno::NOENT) => Ok(false),
            found => Ok(found? == inode_number),
        };
        Ok(Box::new(RealFile { file, is_linked }))
    }

    /// Returns `path` as a directory descriptor and a path relative to it.
    fn resolve<'a>(&'a self, path: &'a Path) -> (BorrowedFd<'a>, &'a Path) {
        match path.file_name() {
            _ if path == self.path => (self.directory.as_fd(), Path::new(".")),
            Some(name) if path.parent() == Some(&self.path) => {
                (self.directory.as_fd(), name.as_ref())
            }
            _ => (CWD, path),
        }
    }
}

fn open_at((directory, path): (BorrowedFd, &Path), flags: OFlags) -> io::Result<File> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    Ok(retry_on_intr(|| rustix::fs::openat(directory, path, flags, mode))?.into())
}

fn get_inode_number((directory, path): (BorrowedFd, &Path)) -> rustix::io::Result<u64> {
    // Once Linux has reported a file's timestamps, the next sync must write them, which is slow.
    // So request the inode number alone, unless the kernel or a sandbox lacks `statx`.
    #[cfg(target_os = "linux")]
    match rustix::fs::statx(directory, path, AtFlags::empty(), rustix::fs::StatxFlags::INO) {
        Err(Errno::NOSYS) => {}
        status => return Ok(status?.stx_ino),
    }
    Ok(rustix::fs::statat(directory, path, AtFlags::empty())?.st_ino as _)
}

impl FileSystem for BoundFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let (directory, path) = self.resolve(path);
        Ok(rustix::fs::mkdirat(directory, path, Mode::from_raw_mode(0o777))?)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::new(open_at(self.resolve(directory), OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."));
            names.extend(name.map(str::to_owned));
        }
        Ok(names)
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        platform::sync_directory(|| open_at(self.resolve(directory), OFlags::DIRECTORY))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.open_writable(path, OFlags::CREATE | OFlags::EXCL)
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.open_writable(path, OFlags::empty())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(open_at(self.resolve(path), OFlags::RDONLY)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((from_directory, from), (to_directory, to)) = (self.resolve(from), self.resolve(to));
        Ok(rustix::fs::renameat(from_directory, from, to_directory, to)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (directory, path) = self.resolve(path);
        Ok(rustix::fs::unlinkat(directory, path, AtFlags::empty())?)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((from_directory, from), (to_directory, to)) = (self.resolve(from), self.resolve(to));
        Ok(rustix::fs::linkat(from_directory, from, to_directory, to, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn get_permissions(&self, path: &Path) -> io::Result<Option<Permissions>> {
        let (directory, path) = self.resolve(path);
        platform::get_permissions_at(directory, path)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        let directory = open_at(self.resolve(&self.path), OFlags::DIRECTORY)?;
        lock_store(Some(directory), mode, |is_writer| {
            let flags = if is_writer { OFlags::RDWR | OFlags::CREATE } else { OFlags::RDONLY };
            open_at(self.resolve(path), flags)
        })
    }

    fn get_boot_id(&self) -> Option<u128> {
        RealFs.get_boot_id()
    }

    fn open_file_budget(&self) -> usize {
        RealFs.open_file_budget()
    }

    fn shares_open_file_budget(&self) -> bool {
        true
    }
}
