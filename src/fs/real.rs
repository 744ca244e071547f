//! The operating system's file system, addressed by path.
//!
//! Reads are positional, not mapped: a mapping would turn an I/O error into SIGBUS.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lock::lock_store;
use super::{FileSystem, Lock, LockMode, Permissions, ReadFile, WriteFile, platform};

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealFs;

impl FileSystem for RealFs {
    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        platform::resolve_path(path)
    }

    fn bind_directory(&self, _path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        #[cfg(unix)]
        return Ok(Some(Arc::new(super::bound::BoundFs::open(_path)?)));
        // On Windows the open `LOCK` file prevents the directory from being renamed or deleted.
        #[cfg(windows)]
        Ok(None)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        platform::sync_directory(|| File::open(directory))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        let (file, path) = (File::create(path)?, path.to_owned());
        Ok(Box::new(RealFile { file, is_linked: move || path.try_exists() }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        let (file, path) = (File::options().write(true).open(path)?, path.to_owned());
        Ok(Box::new(RealFile { file, is_linked: move || path.try_exists() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn get_permissions(&self, path: &Path) -> io::Result<Option<Permissions>> {
        platform::get_permissions(path)
    }

    fn set_permissions(&self, path: &Path, permissions: Permissions) -> io::Result<()> {
        platform::set_permissions(path, permissions)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        let directory = path.parent().and_then(|directory| File::open(directory).ok());
        lock_store(directory, mode, |is_writer| platform::open_lock_file(path, is_writer))
    }

    #[cfg(target_os = "linux")]
    fn get_boot_id(&self) -> Option<u128> {
        let uuid = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok()
    }

    /// A quarter of the process's limit, which leaves the rest to the program.
    #[cfg(unix)]
    fn open_file_budget(&self) -> usize {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        (limit.unwrap_or(u64::MAX) / 4).clamp(4, 4096) as usize
    }

    fn shares_open_file_budget(&self) -> bool {
        true
    }
}

/// A file that is open for writing.
pub(super) struct RealFile<F> {
    pub file: File,
    /// Returns whether the file still has the name that it was created with.
    pub is_linked: F,
}

impl<F: Fn() -> io::Result<bool> + Send + Sync> WriteFile for RealFile<F> {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_at(&self.file, bytes, offset)
    }

    #[cfg(target_os = "linux")]
    fn start_sync(&self, range: std::ops::Range<u64>) {
        platform::start_writeback(&self.file, range);
    }

    fn sync(&self) -> io::Result<()> {
        platform::sync_file(&self.file)?;
        // Unix syncs an unlinked file without an error, though nobody can ever read it.
        if (self.is_linked)()? {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::NotFound, "the file was deleted or replaced"))
    }

    fn make_read_only(&self) -> io::Result<()> {
        let mut permissions = self.file.metadata()?.permissions();
        permissions.set_readonly(true);
        self.file.set_permissions(permissions)
    }
}

impl ReadFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        platform::read_at(self, buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        match preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
            Ok(len) => Ok(len == buffer.len()),
            Err(Errno::AGAIN) => Ok(false),
            // Some file systems don't support the flag.
            Err(_) => self.read_at(buffer, offset).map(|()| true),
        }
    }

    /// By default, Linux reads ahead wherever the preceding pages happen to be cached.
    #[cfg(target_os = "linux")]
    fn set_read_pattern(&self, pattern: super::ReadPattern) {
        use rustix::fs::Advice;
        let advice =
            if pattern == super::ReadPattern::Random { Advice::Random } else { Advice::Normal };
        let _ = rustix::fs::fadvise(self, 0, None, advice);
    }

    #[cfg(target_os = "linux")]
    fn read_ahead(&self, range: std::ops::Range<u64>) -> Option<super::ReadAhead> {
        let len = std::num::NonZero::new(range.end - range.start)?;
        // The page cache holds the result, and the read itself reports any error.
        let _ = rustix::fs::fadvise(self, range.start, Some(len), rustix::fs::Advice::WillNeed);
        None
    }
}
