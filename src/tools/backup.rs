//! Backups and checkpoints. A new copy is written under a temporary name and then renamed, so that it
//! is complete or absent.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::backup_update::update_backup;
use super::permissions::{apply_permissions, get_copy_permissions, make_private};
use super::verified_copy::{copy_shared_file, verify_copy};
use crate::db::Db;
use crate::engine::checkpoint::prepare_checkpoint;
use crate::engine::components::Engine;
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::engine::version::write_new_manifest;
use crate::error::{Error, IoContext, Result};
use crate::fs::LockMode;

/// How a copy gets the source's tables, filter files and blob files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CopyMethod {
    /// By hard links where the file system allows, and otherwise as `Bytes`.
    HardLink,
    /// By copying and verifying every byte.
    Bytes,
}

impl Db {
    /// Copies the store to the directory at `path`, with every write that has returned, while
    /// reads and writes go on. The copy opens as a store, and shares no file with this one.
    ///
    /// Every table and live blob is verified, and corruption fails the backup with
    /// [`Error::Corrupt`](crate::Error::Corrupt).
    /// The copy is durable, has this store's permissions, and after a crash is complete or absent.
    /// The parent directories of `path` are created if need be.
    ///
    /// If `path` holds an earlier backup of this store, only the new files are copied. The others are
    /// verified again, and replaced if they are corrupt. After a crash it holds the earlier backup or the
    /// new one. Any other `path` that exists is refused, and so is a backup that has been opened for writing.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let (db, backup) = (skipstone::Db::open(directory.path().join("db"))?, directory.path().join("backup"));
    /// db.insert("apple", "red")?;
    /// db.backup(&backup)?;
    /// db.remove("apple")?;
    /// assert!(skipstone::Db::open(&backup)?.contains_key("apple")?);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        self.copy_to(path.as_ref(), CopyMethod::Bytes)
    }

    /// Like [`backup`](Self::backup), but shares the tables and blob files by hard links where the
    /// file system allows, which takes no time or space. A linked file is neither read nor duplicated,
    /// so a checkpoint is for forking a store or undoing a mistake, not for surviving corruption.
    /// `path` must not exist.
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.copy_to(path.as_ref(), CopyMethod::HardLink)
    }

    fn copy_to(&self, path: &Path, method: CopyMethod) -> Result<()> {
        self.engine.scheduler.check_open()?;
        let target = &Directory::at(&self.copy_target.fs, path)?;
        let result = match method == CopyMethod::Bytes && has_manifest(target)? {
            true => update_backup(&self.engine, target),
            false => create_atomically(target, |staging| {
                write_copy(&self.engine, staging, method, self.copy_target.can_link)
            }),
        };
        self.engine.scheduler.prefer_closed_error(result)
    }
}

fn has_manifest(directory: &Directory) -> Result<bool> {
    match directory.list() {
        Err(Error::NotAStore { .. }) => Ok(false),
        files => Ok(files?.is_some_and(|files| files.contains(&FileName::Manifest))),
    }
}

fn write_copy(
    engine: &Engine,
    target: &Directory,
    method: CopyMethod,
    can_link: bool,
) -> Result<()> {
    let mut checkpoint = prepare_checkpoint(engine, target, 0)?;
    let (source, mut linked_files) = (&checkpoint.get_source_directory().clone(), BTreeSet::new());
    for &name in &checkpoint.shared_files {
        if method == CopyMethod::HardLink && can_link && source.link_file(name, target)? {
            linked_files.insert(name);
        } else {
            copy_shared_file(source, name, target)?;
        }
    }
    verify_copy(&mut checkpoint, target, &linked_files)?;
    checkpoint.manifest.state.is_backup = method == CopyMethod::Bytes;
    // No reader will create the lock file.
    target.lock(LockMode::Exclusive)?;
    write_new_manifest(target, &checkpoint.manifest)?;
    apply_permissions(target, get_copy_permissions(source)?, |name| linked_files.contains(&name))
}

/// Creates `target` with the files that `fill` writes and syncs. A crash may leave a directory beside
/// it whose name ends in `.partial` and a number.
fn create_atomically(
    target: &Directory,
    fill: impl FnOnce(&Directory) -> Result<()>,
) -> Result<()> {
    let is_free = match target.list() {
        Err(Error::NotAStore { .. }) => false,
        files => files?.is_none(),
    };
    let Some((parent, name)) = target.parent().zip(target.path.file_name()).filter(|_| is_free)
    else {
        let cause =
            io::Error::new(ErrorKind::AlreadyExists, "it exists already, so name a new directory");
        return Err(cause).with_io_context("create", &target.path);
    };
    if parent.list()?.is_none() {
        parent.create_all()?;
    }
    let mut staging = target.clone();
    for number in 1.. {
        let mut name = name.to_owned();
        name.push(format!(".partial{number}"));
        staging.path = parent.path.join(name);
        match target.fs.create_folder(&staging.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => {
                result.with_io_context("create", &target.path)?;
                break;
            }
        }
    }
    make_private(&staging)
        .and_then(|()| fill(&staging))
        .and_then(|()| {
            target.fs.rename(&staging.path, &target.path).with_io_context("create", &target.path)
        })
        .inspect_err(|_| _ = target.fs.remove_folder(&staging.path))?;
    parent.commit_rename(target)
}
