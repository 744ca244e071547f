//! An in-memory file system that tracks what was synced, so that it can simulate power loss.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::{FileSystem, Lock, LockMode, ReadFile, WriteFile};

const SECTOR_BYTES: usize = 512;

/// A file system in memory. Clones share the files.
#[derive(Clone, Default)]
pub struct MemoryFs(Arc<Mutex<DirectoryTree>>);

#[derive(Default)]
struct DirectoryTree {
    current: BTreeMap<PathBuf, Node>,
    /// The entries as of each directory's last sync.
    durable: BTreeMap<PathBuf, Node>,
    locks: BTreeMap<PathBuf, Weak<LockMode>>,
    power_loss_count: u128,
}

#[derive(Clone)]
enum Node {
    Directory,
    File(MemoryFile),
}

#[derive(Clone, Default)]
struct MemoryFile(Arc<RwLock<Content>>);

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    /// The file's length at its last sync.
    synced_len: usize,
    /// The synced content of each sector written since. Missing bytes were past the end of the
    /// file.
    dirty_sectors: BTreeMap<usize, Vec<u8>>,
    /// The synced content of the sectors that a failed sync dropped, and that were not written
    /// again.
    abandoned: BTreeMap<usize, Vec<u8>>,
}

impl MemoryFs {
    /// An empty file system.
    pub fn new() -> Self {
        Self::default()
    }

    /// Simulates a failed sync on Linux: the file's unsynced data stays readable, but no later sync
    /// writes it.
    pub fn abandon_unsynced(&self, path: &Path) {
        if let Some(Node::File(file)) = self.0.lock().current.get(path) {
            let Content { dirty_sectors, abandoned, .. } = &mut *file.0.write();
            abandoned.append(dirty_sectors);
        }
    }

    /// A copy of what would be on the disk if the power failed now.
    ///
    /// `is_persisted` is called for each unsynced change, and returns whether it reached the disk
    /// anyway: once for each directory entry, each file's length, and each sector. A lost sector
    /// holds its content from the last sync, or zeros.
    pub fn after_power_loss(&self, mut is_persisted: impl FnMut() -> bool) -> Self {
        let tree = self.0.lock();
        let mut recovered =
            DirectoryTree { power_loss_count: tree.power_loss_count + 1, ..Default::default() };
        let paths: BTreeMap<_, _> = tree.current.iter().chain(&tree.durable).collect();
        for path in paths.into_keys() {
            let source = if is_persisted() { &tree.current } else { &tree.durable };
            let Some(node) = source.get(path) else { continue };
            if recovered.check_parent(path).is_err() {
                continue;
            }
            let node = match node {
                Node::Directory => Node::Directory,
                Node::File(file) => Node::File(file.after_power_loss(&mut is_persisted)),
            };
            recovered.current.insert(path.clone(), node);
        }
        recovered.durable = recovered.current.clone();
        Self(Arc::new(Mutex::new(recovered)))
    }
}

impl std::fmt::Debug for MemoryFs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MemoryFs")
    }
}

/// The directory that contains `path`, or `None` for a root, which always exists.
fn parent(path: &Path) -> Option<&Path> {
    path.file_name().and(path.parent())
}

impl DirectoryTree {
    fn check_directory(&self, path: &Path) -> io::Result<()> {
        match self.current.get(path) {
            Some(Node::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None if parent(path).is_some() => Err(ErrorKind::NotFound.into()),
            _ => Ok(()),
        }
    }

    fn find_file(&self, path: &Path) -> io::Result<MemoryFile> {
        match self.current.get(path) {
            Some(Node::File(file)) => Ok(file.clone()),
            Some(Node::Directory) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn check_parent(&self, path: &Path) -> io::Result<()> {
        parent(path).map_or(Ok(()), |parent| self.check_directory(parent))
    }
}

impl FileSystem for MemoryFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut tree = self.0.lock();
        tree.check_parent(path)?;
        if tree.current.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        tree.current.insert(path.to_owned(), Node::Directory);
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let tree = self.0.lock();
        tree.check_directory(directory)?;
        let children = tree.current.keys().filter(|path| parent(path) == Some(directory));
        Ok(children.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        let tree = &mut *self.0.lock();
        tree.check_directory(directory)?;
        tree.durable.retain(|path, _| parent(path) != Some(directory));
        let children = tree.current.iter().filter(|(path, _)| parent(path) == Some(directory));
        tree.durable.extend(children.map(|(path, node)| (path.clone(), node.clone())));
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        let mut tree = self.0.lock();
        tree.check_parent(path)?;
        let file = MemoryFile::default();
        tree.current.insert(path.to_owned(), Node::File(file.clone()));
        Ok(Box::new(file))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.0.lock().find_file(path)?))
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(self.0.lock().find_file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut tree = self.0.lock();
        tree.check_parent(to)?;
        let node = tree.current.remove(from).ok_or(ErrorKind::NotFound)?;
        if let Node::Directory = node {
            // Power loss may leave the directory with either name, and its synced files under both.
            let DirectoryTree { current, durable, .. } = &mut *tree;
            for nodes in [&mut *current, durable] {
                let children = nodes.iter().filter(|(path, _)| *path != from);
                let moved = children.filter_map(|(path, node)| {
                    Some((to.join(path.strip_prefix(from).ok()?), node.clone()))
                });
                nodes.extend(Vec::from_iter(moved));
            }
            current.retain(|path, _| !path.starts_with(from));
        }
        tree.current.insert(to.to_owned(), node);
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut tree = self.0.lock();
        tree.check_parent(to)?;
        let node = tree.current.get(from).ok_or(ErrorKind::NotFound)?.clone();
        tree.current.insert(to.to_owned(), node);
        Ok(())
    }

    fn remove_folder(&self, directory: &Path) -> io::Result<()> {
        self.0.lock().current.retain(|path, _| !path.starts_with(directory));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().current.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn get_boot_id(&self) -> Option<u128> {
        Some(self.0.lock().power_loss_count + 1)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        let mut tree = self.0.lock();
        tree.check_parent(path)?;
        let held = tree.locks.entry(path.to_owned()).or_default();
        let lock = match held.upgrade() {
            None => Arc::new(mode),
            Some(lock) if (*lock, mode) == (LockMode::Shared, LockMode::Shared) => lock,
            Some(_) => return Err(ErrorKind::WouldBlock.into()),
        };
        *held = Arc::downgrade(&lock);
        Ok(Box::new(lock))
    }
}

impl MemoryFile {
    fn after_power_loss(&self, is_persisted: &mut impl FnMut() -> bool) -> Self {
        let Content { bytes, synced_len, dirty_sectors, abandoned } = &*self.0.read();
        let mut bytes = bytes[..if is_persisted() { bytes.len() } else { *synced_len }].to_vec();
        for (number, sector) in bytes.chunks_mut(SECTOR_BYTES).enumerate() {
            if let Some(old) =
                dirty_sectors.get(&number).filter(|_| !is_persisted()).or(abandoned.get(&number))
            {
                sector.fill(0);
                sector[..old.len()].copy_from_slice(old);
            }
        }
        let content = Content { synced_len: bytes.len(), bytes, ..Content::default() };
        Self(Arc::new(RwLock::new(content)))
    }
}

fn to_byte_range(offset: u64, len: usize) -> io::Result<Range<usize>> {
    let start = usize::try_from(offset).map_err(|_| ErrorKind::UnexpectedEof)?;
    Ok(start..start.saturating_add(len))
}

impl WriteFile for MemoryFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let range = to_byte_range(offset, bytes.len())?;
        let Content { bytes: file, synced_len, dirty_sectors, abandoned } = &mut *self.0.write();
        for sector in range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES) {
            let synced = sector * SECTOR_BYTES..((sector + 1) * SECTOR_BYTES).min(*synced_len);
            let as_synced = || file.get(synced).unwrap_or_default().to_vec();
            dirty_sectors
                .entry(sector)
                .or_insert_with(|| abandoned.remove(&sector).unwrap_or_else(as_synced));
        }
        file.resize(file.len().max(range.end), 0);
        file[range].copy_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut content = self.0.write();
        content.synced_len = content.bytes.len();
        content.dirty_sectors.clear();
        Ok(())
    }
}

impl ReadFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.read().bytes.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let content = self.0.read();
        let bytes = content.bytes.get(to_byte_range(offset, buffer.len())?);
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
