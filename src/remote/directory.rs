//! Writes the objects of a `file://` URL. `object_store` reads them, but it would create them with
//! the process's default permissions.
//!
//! An object is written as the private file `NAME.RANDOM#1`, synced and then renamed. `object_store`
//! omits such names from its listings.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::names::{FILES, ObjectId, VERSIONS, is_published_name};
use super::permissions::Permissions;
use crate::error::{IoContext, Result};

pub struct DirectoryWriter {
    root: PathBuf,
    permissions: Permissions,
}

impl DirectoryWriter {
    /// Creates the directories that are missing, and limits what earlier publishes left to
    /// `permissions`.
    pub fn open(root: &Path, permissions: Permissions) -> Result<Self> {
        let writer = Self { root: root.into(), permissions };
        for prefix in [FILES, VERSIONS] {
            let path = root.join(prefix);
            writer.create_directories(&path).with_io_context("create", &path)?;
            writer.restrict_directory(&format!("{prefix}/"))?;
        }
        writer.restrict_directory("")?;
        Ok(writer)
    }

    /// Writes the object `name` atomically, replacing any object of that name.
    pub fn put_object(
        &self,
        name: &str,
        parts: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<()> {
        let path = self.root.join(name);
        let file = self.write_temporary_file(&path, parts)?;
        file.persist(&path).map_err(|failure| failure.error).with_io_context("create", &path)?;
        sync_parent(&path).with_io_context("sync", &path)
    }

    /// Writes the object `name` unless it exists, and returns whether it did.
    pub fn create_object(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let path = self.root.join(name);
        match self.write_temporary_file(&path, [Ok(bytes)].into_iter())?.persist_noclobber(&path) {
            Ok(_) => sync_parent(&path).with_io_context("sync", &path).map(|()| true),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failure) => Err(failure.error).with_io_context("create", &path),
        }
    }

    /// Removes the temporary files of uploads for the versions through `last_version`.
    pub fn remove_incomplete_uploads(&self, last_version: u64) -> Result<()> {
        for name in self.list_names(FILES)? {
            let id = strip_temporary_suffix(&name).and_then(ObjectId::parse);
            if id.is_some_and(|id| id.created_in_version <= last_version) {
                let path = self.root.join(FILES).join(name);
                match fs::remove_file(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    outcome => outcome.with_io_context("remove", &path)?,
                }
            }
        }
        Ok(())
    }

    fn write_temporary_file(
        &self,
        path: &Path,
        parts: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<NamedTempFile> {
        let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
        let mut file = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix("#1")
            .tempfile_in(path.parent().unwrap_or(&self.root))
            .with_io_context("create", path)?;
        for part in parts {
            file.write_all(&part?).with_io_context("write", path)?;
        }
        self.permissions.grant_access(file.as_file()).with_io_context("write", path)?;
        file.as_file().sync_all().with_io_context("sync", path)?;
        Ok(file)
    }

    fn create_directories(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        if let Some(parent) = path.parent() {
            self.create_directories(parent)?;
        }
        match self.permissions.create_directory(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
            outcome => outcome.and_then(|()| sync_parent(path)),
        }
    }

    /// Restricts the published files under `prefix`, and the directory too unless it holds other files.
    fn restrict_directory(&self, prefix: &str) -> Result<()> {
        let mut has_foreign_files = false;
        for name in self.list_names(prefix)? {
            let object_name = format!("{prefix}{}", strip_temporary_suffix(&name).unwrap_or(&name));
            if is_published_name(&object_name) {
                self.permissions.revoke_excess_access(&self.root.join(prefix).join(name));
            } else if ![FILES, VERSIONS].contains(&object_name.as_str()) {
                has_foreign_files = true;
            }
        }
        if !has_foreign_files {
            self.permissions.revoke_excess_access(&self.root.join(prefix));
        }
        Ok(())
    }

    fn list_names(&self, prefix: &str) -> Result<Vec<String>> {
        let path = self.root.join(prefix);
        let entries = fs::read_dir(&path).with_io_context("list", &path)?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<_>>().with_io_context("list", &path)
    }
}

/// Returns the name of the object that `name` is a temporary file of.
fn strip_temporary_suffix(name: &str) -> Option<&str> {
    name.split_once('#')?.0.split('.').next()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| cfg!(unix)) else { return Ok(()) };
    match fs::File::open(parent).and_then(|directory| directory.sync_all()) {
        // Some file systems cannot sync a directory, and a parent may be unreadable.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}
