//! Opening a secondary, and moving it to the latest state.

use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::handle::Db;
use super::options::Options;
use crate::engine::components::Engine;
use crate::engine::directory::Directory;
use crate::engine::secondary::{Follower, open_secondary};
use crate::error::Result;

impl Options {
    /// Opens the store at `path` read-only, whether or not a writer has it open, in this process or
    /// another. It shows the store as it is now, until [`Db::catch_up`] moves it on.
    ///
    /// A secondary takes no lock, creates no file and needs no write permission. It keeps the files
    /// that it uses open, so the writer's compactions do not affect it. If the store has more files
    /// than the descriptor budget, a read may give [`Error::Outdated`](crate::Error::Outdated).
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// let writer = skipstone::Db::open(&directory)?;
    /// let reader = skipstone::Options::new().open_secondary(&directory)?;
    /// writer.insert("apple", "red")?;
    /// assert!(!reader.contains_key("apple")?);
    /// reader.catch_up()?;
    /// assert!(reader.contains_key("apple")?);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    #[doc(alias = "OpenAsSecondary")]
    pub fn open_secondary(&self, path: impl AsRef<Path>) -> Result<Db> {
        let directory = Directory::at(&self.fs, path.as_ref())?;
        let (engine, follower) = open_secondary(&directory, &self.engine)?;
        self.start_following(&directory, engine, follower)
    }

    pub(crate) fn start_following(
        &self,
        directory: &Directory,
        engine: Engine,
        follower: impl Follower + 'static,
    ) -> Result<Db> {
        let follower: Arc<Mutex<dyn Follower>> = Arc::new(Mutex::new(follower));
        let weak_follower = Arc::downgrade(&follower);
        // The follower stands in for the directory's lock, so that a close releases its files.
        let mut db =
            Db::start(Arc::new(engine), Box::new(follower), self.create_copy_target(directory))?;
        db.follower = Some(weak_follower);
        Ok(db)
    }
}

impl Db {
    /// Moves a [secondary](Options::open_secondary) to the writer's latest state, or a reader of a URL
    /// to the latest published version. Any other store is always current, and this does nothing.
    ///
    /// A secondary then has a prefix of the commit order, with every write that had returned before
    /// this call, and no synced write that a power failure could take back. The cost depends on what
    /// has changed. Snapshots and iterators keep the state that they started with, and after an error
    /// the store keeps its previous state.
    #[doc(alias = "TryCatchUpWithPrimary")]
    pub fn catch_up(&self) -> Result<()> {
        self.engine.scheduler.check_open()?;
        let Some(follower) = self.follower.as_ref().and_then(Weak::upgrade) else {
            return self.engine.scheduler.check_open();
        };
        let result = follower.lock().catch_up(&self.engine);
        self.engine.scheduler.prefer_closed_error(result)
    }
}
