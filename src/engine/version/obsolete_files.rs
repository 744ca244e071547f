//! The files that the manifest no longer names. Each is deleted once nothing uses it.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::engine::directory::{Directory, WritableFile};
use crate::engine::format::{FileName, WalId};

/// A file, and the value that keeps it in use.
type ObsoleteFile = (FileName, Weak<dyn Any + Send + Sync>);

#[derive(Default)]
pub struct ObsoleteFiles {
    files: Mutex<Vec<ObsoleteFile>>,
    /// Files that the manifest in memory lacks, but that the manifest on disk may still name.
    orphan_files: Mutex<Vec<FileName>>,
    /// A WAL is not deleted while a sync may still hold it.
    wal_writers: Mutex<Vec<(FileName, Weak<WritableFile>)>>,
}

impl ObsoleteFiles {
    /// Adds a file that stays in use until the last clone of `user` is dropped.
    pub fn add_file(&self, name: FileName, user: &Arc<impl Any + Send + Sync>) {
        self.files.lock().push((name, Arc::downgrade(user) as _));
    }

    /// Adds files that no reader has ever held.
    pub fn add_unused_files(&self, names: impl IntoIterator<Item = FileName>) {
        self.files.lock().extend(names.into_iter().map(|name| (name, Weak::<()>::new() as _)));
    }

    /// Adds files that become obsolete at the next [`release_orphans`](Self::release_orphans).
    pub fn add_orphans(&self, names: impl IntoIterator<Item = FileName>) {
        self.orphan_files.lock().extend(names);
    }

    /// Call this once the manifest on disk is known to name no orphan file.
    pub fn release_orphans(&self) {
        self.add_unused_files(self.orphan_files.lock().drain(..));
    }

    pub fn register_wal_writer(&self, id: WalId, file: &Arc<WritableFile>) {
        let mut writers = self.wal_writers.lock();
        writers.retain(|(_, file)| file.strong_count() > 0);
        writers.push((FileName::Wal(id), Arc::downgrade(file)));
    }

    pub fn is_empty(&self) -> bool {
        self.files.lock().is_empty()
    }

    /// Deletes the files that nothing uses any more, and returns whether there were any. A file
    /// whose deletion fails stays listed.
    pub fn delete_unused(&self, directory: &Directory) -> bool {
        let has_writer = |name| {
            let writers = self.wal_writers.lock();
            writers.iter().any(|(wal, file)| *wal == name && file.strong_count() > 0)
        };
        let is_unused =
            |(name, user): &mut ObsoleteFile| user.strong_count() == 0 && !has_writer(*name);
        let mut unused: Vec<_> = self.files.lock().extract_if(.., is_unused).collect();
        let has_unused = !unused.is_empty();
        unused.retain(|&(name, _)| !directory.discard(name));
        self.files.lock().append(&mut unused);
        has_unused
    }

    /// Empties the list, and returns its files, including those in use.
    pub fn take_all(&self) -> Vec<FileName> {
        self.files.lock().drain(..).map(|(name, _)| name).collect()
    }
}
