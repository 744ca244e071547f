//! A fault-injecting file system. A test's hook may count, delay or fail each call.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{FileSystem, Lock, LockMode, Permissions, ReadFile, WriteFile};

/// A kind of call on a file system or one of its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named for its method")]
pub enum Call {
    CreateFolder,
    List,
    SyncFolder,
    Create,
    Open,
    Rename,
    Remove,
    Link,
    RemoveFolder,
    Lock,
    Write,
    Sync,
    Size,
    Read,
}

type Hook = Arc<dyn Fn(Call, &Path) -> io::Result<()> + Send + Sync>;

/// Another file system, with a hook before each call.
#[derive(Clone)]
pub struct FaultyFs {
    inner: Arc<dyn FileSystem>,
    hook: Hook,
}

impl FaultyFs {
    /// A call fails if `hook` does. A write that fails has written half of its bytes.
    pub fn new(
        inner: impl FileSystem + 'static,
        hook: impl Fn(Call, &Path) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { inner: Arc::new(inner), hook: Arc::new(hook) }
    }

    fn run_hook(&self, call: Call, path: &Path) -> io::Result<&dyn FileSystem> {
        (self.hook)(call, path).map(|()| &*self.inner)
    }

    fn wrap<F>(&self, inner: F, path: &Path) -> Box<FaultyFile<F>> {
        Box::new(FaultyFile { inner, path: path.to_owned(), hook: self.hook.clone() })
    }
}

impl std::fmt::Debug for FaultyFs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("FaultyFs").field(&self.inner).finish()
    }
}

impl FileSystem for FaultyFs {
    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.inner.absolute(path)
    }

    fn bind_directory(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        let bound = self.inner.bind_directory(path)?;
        Ok(bound.map(|inner| Arc::new(Self { inner, hook: self.hook.clone() }) as _))
    }

    fn get_permissions(&self, path: &Path) -> io::Result<Option<Permissions>> {
        self.inner.get_permissions(path)
    }

    fn set_permissions(&self, path: &Path, permissions: Permissions) -> io::Result<()> {
        self.inner.set_permissions(path, permissions)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.run_hook(Call::CreateFolder, path)?.create_folder(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.run_hook(Call::List, directory)?.list(directory)
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        self.run_hook(Call::SyncFolder, directory)?.sync_folder(directory)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(self.wrap(self.run_hook(Call::Create, path)?.create(path)?, path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(self.wrap(self.run_hook(Call::Open, path)?.open(path)?, path))
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(self.wrap(self.run_hook(Call::Open, path)?.open_for_writing(path)?, path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run_hook(Call::Rename, to)?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.run_hook(Call::Remove, path)?.remove(path)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run_hook(Call::Link, to)?.link(from, to)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.run_hook(Call::RemoveFolder, path)?.remove_folder(path)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        self.run_hook(Call::Lock, path)?.lock(path, mode)
    }

    fn get_boot_id(&self) -> Option<u128> {
        self.inner.get_boot_id()
    }

    fn open_file_budget(&self) -> usize {
        self.inner.open_file_budget()
    }

    fn shares_open_file_budget(&self) -> bool {
        self.inner.shares_open_file_budget()
    }
}

struct FaultyFile<F> {
    inner: F,
    path: PathBuf,
    hook: Hook,
}

impl WriteFile for FaultyFile<Box<dyn WriteFile>> {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let result = (self.hook)(Call::Write, &self.path);
        let len = if result.is_ok() { bytes.len() } else { bytes.len() / 2 };
        self.inner.write_at(&bytes[..len], offset).and(result)
    }

    fn sync(&self) -> io::Result<()> {
        (self.hook)(Call::Sync, &self.path).and_then(|()| self.inner.sync())
    }

    fn make_read_only(&self) -> io::Result<()> {
        self.inner.make_read_only()
    }
}

impl ReadFile for FaultyFile<Box<dyn ReadFile>> {
    fn size(&self) -> io::Result<u64> {
        (self.hook)(Call::Size, &self.path).and_then(|()| self.inner.size())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        (self.hook)(Call::Read, &self.path).and_then(|()| self.inner.read_at(buffer, offset))
    }

    fn set_read_pattern(&self, pattern: super::ReadPattern) {
        self.inner.set_read_pattern(pattern);
    }

    fn read_ahead(&self, range: std::ops::Range<u64>) -> Option<super::ReadAhead> {
        self.inner.read_ahead(range)
    }
}
