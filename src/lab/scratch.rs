//! The file system on which a point's store is loaded. The store is temporary, so nothing is synced.

use std::io::Result;
use std::path::Path;

use crate::fs::{FileSystem, Lock, LockMode, ReadFile, RealFs, WriteFile};

#[derive(Debug)]
pub struct ScratchFs;

struct ScratchFile(Box<dyn WriteFile>);

impl WriteFile for ScratchFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.0.write_at(bytes, offset)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

impl FileSystem for ScratchFs {
    fn sync_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(ScratchFile(RealFs.create(path)?)))
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        RealFs.create_folder(path)
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>> {
        RealFs.list(directory)
    }

    fn open(&self, path: &Path) -> Result<Box<dyn ReadFile>> {
        RealFs.open(path)
    }

    /// Removes `to` first, since ext4 starts writeback when a rename replaces a file.
    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let _ = RealFs.remove(to);
        RealFs.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        RealFs.remove(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        RealFs.link(from, to)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> Result<Lock> {
        RealFs.lock(path, mode)
    }

    fn open_file_budget(&self) -> usize {
        RealFs.open_file_budget()
    }
}
