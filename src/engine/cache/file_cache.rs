//! Limits the number of open table files. Over the limit, the file that has been open longest is
//! closed, and is reopened on its next read. Stores can share a limit, and then the one with the most
//! open files closes one.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use crate::engine::directory::{Directory, RandomAccessFile};
use crate::engine::format::FileName;
use crate::error::Result;

/// A table's file, if it is open.
pub type FileSlot = ArcSwapOption<RandomAccessFile>;

/// The caches that share the process's limit. It takes no lock, which a fork could leave held.
static SHARING_CACHES: std::sync::LazyLock<arc_swap::ArcSwap<Vec<Weak<OpenFiles>>>> =
    std::sync::LazyLock::new(Default::default);

/// Oldest first. A table that is dropped closes its file itself.
type OpenFiles = Mutex<VecDeque<Weak<FileSlot>>>;

pub struct FileCache {
    max_open_files: usize,
    is_limit_shared: bool,
    open: Arc<OpenFiles>,
}

impl FileCache {
    pub fn new(max_open_files: usize, is_limit_shared: bool) -> Self {
        let open = Arc::default();
        if is_limit_shared {
            SHARING_CACHES.rcu(|caches| {
                let live = caches.iter().filter(|cache| cache.strong_count() > 0);
                Vec::from_iter(live.cloned().chain([Arc::downgrade(&open)]))
            });
        }
        Self { max_open_files, is_limit_shared, open }
    }

    /// A cache that another thread is changing is left out.
    fn enforce_shared_limit(&self) {
        let caches = Vec::from_iter(SHARING_CACHES.load().iter().filter_map(Weak::upgrade));
        let mut queues = Vec::from_iter(caches.iter().filter_map(|cache| cache.try_lock()));
        for _ in self.max_open_files..queues.iter().map(|queue| queue.len()).sum() {
            queues
                .iter_mut()
                .max_by_key(|queue| queue.len())
                .and_then(|queue| queue.pop_front())
                .into_iter()
                .for_each(close);
        }
    }

    /// Calls `read` with the open file. If it is closed meanwhile, it stays open for that call.
    #[inline]
    pub fn with<T>(
        &self,
        slot: &Arc<FileSlot>,
        directory: &Directory,
        name: FileName,
        read: impl FnOnce(&RandomAccessFile) -> Result<T>,
    ) -> Result<T> {
        if let Some(file) = &*slot.load() {
            return read(file);
        }
        let file = Arc::new(directory.open(name)?);
        {
            let mut open = self.open.lock();
            if slot.swap(Some(file.clone())).is_none() {
                open.push_back(Arc::downgrade(slot));
            }
            open.retain(|slot| slot.strong_count() > 0);
            let excess = open.len().saturating_sub(self.max_open_files);
            open.drain(..excess).for_each(close);
        }
        if self.is_limit_shared {
            self.enforce_shared_limit();
        }
        read(&file)
    }

    pub fn close_all(&self) {
        self.open.lock().drain(..).for_each(close);
    }
}

fn close(slot: Weak<FileSlot>) {
    if let Some(slot) = slot.upgrade() {
        slot.store(None);
    }
}
