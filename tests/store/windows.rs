//! A simulated disk with the rules of Windows.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use skipstone::fs::{Call, FaultyFs, FileSystem, Lock, LockMode, MemoryFs, ReadFile, WriteFile};

use crate::fixtures::{
    STORE_PATH, create_faulty_fs, create_small_options, insert_even_keys, list_files,
};

/// A directory cannot be synced. Changes to names go into a journal instead, in order, and a sync of
/// any file commits it. A handle for reading has no way to sync, on this disk or any other.
#[derive(Clone, Debug)]
pub struct WindowsFs {
    disk: MemoryFs,
    /// For each change in the journal, the names that it left.
    journal: Arc<Mutex<Vec<MemoryFs>>>,
}

impl WindowsFs {
    pub fn new(disk: MemoryFs) -> Self {
        Self { disk, journal: Arc::default() }
    }

    /// The power fails after some part of the journal has reached the disk.
    pub fn after_power_loss(&self, mut below: impl FnMut(usize) -> usize) -> MemoryFs {
        let journal = self.journal.lock().unwrap();
        let disk = journal.get(below(journal.len() + 1)).unwrap_or(&self.disk);
        disk.after_power_loss(|| below(2) == 0)
    }

    /// The disk itself keeps every name. The journal keeps what it was before the change.
    fn change<T>(
        &self,
        path: &Path,
        change: impl FnOnce(&MemoryFs) -> io::Result<T>,
    ) -> io::Result<T> {
        self.journal.lock().unwrap().push(self.disk.after_power_loss(|| false));
        let result = change(&self.disk)?;
        self.disk.sync_folder(path.parent().unwrap()).map(|()| result)
    }
}

impl FileSystem for WindowsFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.change(path, |disk| disk.create_folder(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.disk.list(directory)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        let journal = self.journal.clone();
        let commit = move |call, _: &Path| {
            if call == Call::Sync {
                journal.lock().unwrap().clear();
            }
            Ok(())
        };
        self.change(path, |disk| FaultyFs::new(disk.clone(), commit).create(path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        self.disk.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(to, |disk| disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(path, |disk| disk.remove(path))
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        self.disk.lock(path, mode)
    }
}

#[test]
fn file_held_by_another_process_is_deleted_once_it_is_released() {
    let disk = MemoryFs::new();
    let (fs, set_held) =
        create_faulty_fs(WindowsFs::new(disk.clone()), |call, _| call == Call::Remove);
    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    set_held(true);
    insert_even_keys(&db, 200);
    assert!(list_files(&disk, ".sst").len() > db.tables().len());
    set_held(false);
    db.settle().unwrap();
    assert_eq!(
        (list_files(&disk, ".sst").len(), list_files(&disk, ".wal").len()),
        (db.tables().len(), 2)
    );
}
