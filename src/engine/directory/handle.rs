//! Operations on a directory and its entries, and the syncs that make them durable.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::files::{RandomAccessFile, WritableFile};
use super::pinned_files::{PinState, PinnedFiles};
use crate::engine::format::{FileName, LOCK_FILE_NAME};
use crate::error::{Error, IoContext, Result};
use crate::fs::{FileSystem, Lock, LockMode, MemoryFs};

const COPY_CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Directory {
    pub fs: Arc<dyn FileSystem>,
    pub path: PathBuf,
    is_mirror_swapped: bool,
    /// Set if another process may delete the files. Clones share it.
    pinned_files: Option<Arc<ArcSwap<PinnedFiles>>>,
}

impl Directory {
    pub fn new(fs: Arc<dyn FileSystem>, path: PathBuf) -> Self {
        Self { fs, path, is_mirror_swapped: false, pinned_files: None }
    }

    /// Rejects a URL, which would otherwise be a relative path into a directory such as `s3:`.
    pub fn at(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<Self> {
        let scheme = path.to_str().and_then(|text| text.split_once("://")).map(|parts| parts.0);
        if let Some(scheme) =
            scheme.filter(|text| text.len() > 1 && text.chars().all(char::is_alphanumeric))
        {
            let allowed = "a directory. A store at a URL can only be published and read";
            return Err(Error::invalid("the path", format!("a URL ({scheme}://)"), allowed));
        }
        Ok(Self::new(fs.clone(), fs.absolute(path).with_io_context("open", path)?))
    }

    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryFs::new()), "memory".into())
    }

    /// Returns a handle that is bound to the directory now at the path, which must exist.
    pub fn bind(&self) -> Result<Self> {
        let path = self.fs.absolute(&self.path).with_io_context("open", &self.path)?;
        let fs = self.fs.bind_directory(&path).with_io_context("open", &path)?;
        Ok(Self::new(fs.unwrap_or_else(|| self.fs.clone()), path))
    }

    /// Returns a handle through which the manifest's reader and writer work on the mirror.
    pub fn swap_mirror(&self) -> Self {
        Self { is_mirror_swapped: !self.is_mirror_swapped, ..self.clone() }
    }

    fn translate_name(&self, name: FileName) -> FileName {
        if self.is_mirror_swapped { name.swap_mirror() } else { name }
    }

    pub fn get_path(&self, name: FileName) -> PathBuf {
        self.path.join(self.translate_name(name).to_string())
    }

    /// Lists the store's own files, or returns `None` if the directory does not exist.
    pub fn list(&self) -> Result<Option<Vec<FileName>>> {
        let parse = |name: &String| FileName::parse(name).map(|name| self.translate_name(name));
        match self.fs.list(&self.path) {
            Ok(names) => Ok(Some(names.iter().filter_map(parse).collect())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                Err(Error::NotAStore { path: self.path.clone(), reason: "it is not a directory" })
            }
            Err(error) => Err(error).with_io_context("list", &self.path),
        }
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self::new(self.fs.clone(), self.path.parent()?.to_owned()))
    }

    /// Creates the directory and its ancestors, unless they exist, and syncs their parents.
    pub fn create_all(&self) -> Result<()> {
        let Some(parent) = self.parent() else { return Ok(()) };
        let mut created = self.fs.create_folder(&self.path);
        if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            parent.create_all()?;
            created = self.fs.create_folder(&self.path);
        }
        match created {
            // Still sync the parent: the directory's creator may have crashed before it did so.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.with_io_context("create", &self.path)?,
        }
        match parent.sync() {
            // A parent that this user cannot read is its owner's to sync.
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => Ok(()),
            synced => synced,
        }
    }

    pub fn lock(&self, mode: LockMode) -> Result<Lock> {
        let path = self.path.join(LOCK_FILE_NAME);
        match self.fs.lock(&path, mode) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Error::Locked { path: self.path.clone() })
            }
            lock => lock.with_io_context("lock", &path),
        }
    }

    /// Orders the directory's entry changes so far before all later ones, across a power failure.
    pub fn sync(&self) -> Result<()> {
        self.sync_if_supported().map(drop)
    }

    /// A file system that cannot sync a directory journals its entry changes in order.
    fn sync_if_supported(&self) -> Result<bool> {
        match self.fs.sync_folder(&self.path) {
            // Some FUSE, CIFS and virtual-machine mounts return EINVAL.
            Err(error)
                if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) =>
            {
                Ok(false)
            }
            synced => synced.map(|()| true).with_io_context("sync", &self.path),
        }
    }

    pub fn create(&self, name: FileName) -> Result<WritableFile> {
        let path = self.get_path(name);
        Ok(WritableFile { file: self.fs.create(&path).with_io_context("create", &path)?, path })
    }

    /// Creates a file whose name an interrupted attempt may have used already.
    pub fn recreate(&self, name: FileName) -> Result<WritableFile> {
        match self.create(name) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {
                self.discard(name);
                self.create(name)
            }
            file => file,
        }
    }

    /// Opens a file that the store must have.
    pub fn open(&self, name: FileName) -> Result<RandomAccessFile> {
        let create_missing_error =
            || Error::corrupt(&self.get_path(name), 0, "the file is missing");
        let Some(pinned_files) = &self.pinned_files else {
            return self.open_if_present(name)?.ok_or_else(create_missing_error);
        };
        match pinned_files.load().get_state(name) {
            Some(PinState::Open(pinned)) => Ok(pinned.0.clone()),
            Some(PinState::Missing) => Err(create_missing_error()),
            _ => self
                .open_if_present(name)?
                .ok_or_else(|| Error::Outdated { path: self.get_path(name) }),
        }
    }

    fn open_if_present(&self, name: FileName) -> Result<Option<RandomAccessFile>> {
        let path = self.get_path(name);
        match self.fs.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => Ok(Some(RandomAccessFile {
                file: file.with_io_context("open", &path)?.into(),
                is_random: Arc::default(),
                path,
            })),
        }
    }

    /// Returns a handle that keeps the files `names` open, as far as the descriptor budget allows. It
    /// shares the descriptors of `previous`. Any other file that has gone gives [`Error::Outdated`].
    pub fn pin_files(
        &self,
        names: impl Iterator<Item = FileName>,
        previous: &PinnedFiles,
    ) -> Result<Self> {
        let pinned =
            previous.create_successor(names, &*self.fs, |name| self.open_if_present(name))?;
        Ok(Self { pinned_files: Some(Arc::new(ArcSwap::from_pointee(pinned))), ..self.clone() })
    }

    pub fn without_pinned_files(&self) -> Self {
        Self { pinned_files: None, ..self.clone() }
    }

    pub fn get_pinned_files(&self) -> Arc<PinnedFiles> {
        self.pinned_files.as_ref().map_or_default(|pinned| pinned.load_full())
    }

    /// Changes this handle and its clones, if it came from [`pin_files`](Self::pin_files).
    pub fn replace_pinned_files(&self, replacement: Arc<PinnedFiles>) {
        if let Some(pinned) = &self.pinned_files {
            pinned.store(replacement);
        }
    }

    /// Renames a file, durably.
    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        let to = self.get_path(to);
        self.fs.rename(&self.get_path(from), &to).with_io_context("replace", &to)?;
        self.commit_rename(self)
    }

    /// Makes a rename in this directory durable. That may need a temporary file in `store`.
    pub fn commit_rename(&self, store: &Self) -> Result<()> {
        if !self.sync_if_supported()? {
            // The sync of any new file commits the journal.
            store.recreate(FileName::NewManifest)?.sync()?;
            store.discard(FileName::NewManifest);
        }
        Ok(())
    }

    /// Removes a file that nothing needs. A failure costs only space, so it is logged and the
    /// caller may try again. Returns whether the file is gone.
    pub fn discard(&self, name: FileName) -> bool {
        match self.fs.remove(&self.get_path(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%name, %error, "cannot remove an unused file");
                false
            }
            _ => true,
        }
    }

    /// Creates a hard link to a file in `to`. Returns false if the file must be copied instead.
    pub fn link_file(&self, name: FileName, to: &Self) -> Result<bool> {
        match self.fs.link(&self.get_path(name), &to.get_path(name)) {
            Ok(()) => Ok(true),
            // Over NFS a link can be created and still fail. A copy onto it would empty the source.
            Err(_) if to.discard(name) => Ok(false),
            Err(error) => Err(error).with_io_context("link", &to.get_path(name)),
        }
    }

    /// Copies a file to `to`, and syncs the copy.
    pub fn copy_file(&self, name: FileName, to: &Self) -> Result<()> {
        Self::copy_bytes(&self.open(name)?, &to.create(name)?)
    }

    /// Like [`copy_file`](Self::copy_file), and atomically replaces the file of that name in `to`.
    pub fn copy_over_file(&self, name: FileName, to: &Self) -> Result<()> {
        Self::copy_bytes(&self.open(name)?, &to.recreate(FileName::NewManifest)?)?;
        to.rename(FileName::NewManifest, name)
    }

    /// Gives the file `name` a second name, by a hard link or else by a synced copy.
    pub fn duplicate_file(&self, name: FileName, new_name: FileName) -> Result<()> {
        let path = self.get_path(new_name);
        match self.fs.link(&self.get_path(name), &path) {
            Err(_) if self.discard(new_name) => {
                Self::copy_bytes(&self.open(name)?, &self.create(new_name)?)
            }
            result => result.with_io_context("link", &path),
        }
    }

    /// Writes a file's bytes over themselves, and syncs it. That is durable even after a failed sync.
    pub fn rewrite_in_place(&self, name: FileName) -> Result<()> {
        let path = self.get_path(name);
        let file = self.fs.open_for_writing(&path).with_io_context("open", &path)?;
        Self::copy_bytes(&self.open(name)?, &WritableFile { file, path })
    }

    fn copy_bytes(input: &RandomAccessFile, output: &WritableFile) -> Result<()> {
        let size = input.size()?;
        for start in (0..size).step_by(COPY_CHUNK_BYTES as usize) {
            let range = start..size.min(start + COPY_CHUNK_BYTES);
            output.write_at(&input.read(range.clone())?, start)?;
            output.start_sync(range);
        }
        output.sync()
    }
}
