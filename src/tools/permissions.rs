//! The permissions of a copy of a store. Nobody can read the copy who could not read the source.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::engine::directory::Directory;
use crate::engine::format::{FileName, LOCK_FILE_NAME};
use crate::error::{IoContext, Result};
use crate::fs::Permissions;

const PRIVATE_DIRECTORY: Permissions = Permissions { mode: 0o700, group_id: None };
const WRITE_BITS: u32 = 0o222;

/// The permissions that a copy of one store gets.
#[derive(Clone, Copy)]
pub struct CopyPermissions {
    /// `None` leaves the directory as it is.
    pub directory: Option<Permissions>,
    /// For writable files. Tables, filter files and blob files are read-only.
    pub file: Permissions,
}

/// Returns the permissions for a copy of the store in `directory`. The owner of the copy can always write to
/// it. If the store has no permissions, as in memory or at a URL, only that owner has access.
pub fn get_copy_permissions(directory: &Directory) -> Result<CopyPermissions> {
    let Some(directory_permissions) = get_permissions(directory, &directory.path)? else {
        let file = Permissions { mode: 0o600, group_id: None };
        return Ok(CopyPermissions { directory: Some(PRIVATE_DIRECTORY), file });
    };
    // Data moves between files, so the most restricted file decides who may read.
    let (mut read_bits, mut group_id) = (0o044, None);
    for name in directory.list()?.unwrap_or_default() {
        let Some(file) = get_permissions(directory, &directory.get_path(name))? else { continue };
        group_id = group_id.or(file.group_id);
        read_bits &= if file.group_id == group_id { file.mode } else { file.mode & 0o004 };
    }
    let write_bits = directory_permissions.mode & read_bits >> 1;
    Ok(CopyPermissions {
        directory: Some(Permissions {
            mode: directory_permissions.mode | 0o700,
            ..directory_permissions
        }),
        file: Permissions { mode: 0o600 | read_bits | write_bits, group_id },
    })
}

/// Keeps other users out while a copy is written.
pub fn make_private(directory: &Directory) -> Result<()> {
    set_permissions(directory, &directory.path, PRIVATE_DIRECTORY)
}

/// Keeps other users out of an existing `directory` while a copy in it is written. Returns the
/// permissions for the finished copy, in which the directory gains none.
pub fn prepare_for_update(directory: &Directory, copy: CopyPermissions) -> Result<CopyPermissions> {
    let existing_mode =
        get_permissions(directory, &directory.path)?.map_or(0o777, |existing| existing.mode);
    let narrowed =
        copy.directory.map(|source| Permissions { mode: source.mode & existing_mode, ..source });
    make_private(directory).map(|()| CopyPermissions { directory: narrowed, ..copy })
}

/// Prepares `directory`, which may exist already, for a copy that is written in place.
/// Returns the permissions for the finished copy: an existing directory never gains any.
pub fn prepare_for_copy(directory: &Directory, copy: CopyPermissions) -> Result<CopyPermissions> {
    let (Some(existing), Some(source)) =
        (get_permissions(directory, &directory.path)?, copy.directory)
    else {
        directory.create_all()?;
        return make_private(directory).map(|()| copy);
    };
    directory.create_all()?;
    let names = directory.fs.list(&directory.path).with_io_context("list", &directory.path)?;
    if names.iter().all(|name| name == LOCK_FILE_NAME) {
        return prepare_for_update(directory, copy);
    }
    // Its other files must keep their permissions, so it has to be restrictive enough as it is.
    let mut may_read = source.mode & copy.file.mode >> 2;
    if existing.group_id != source.group_id {
        may_read &= !0o010 | may_read << 3;
    }
    if existing.mode & 0o011 & !may_read == 0 {
        return Ok(CopyPermissions { directory: None, ..copy });
    }
    let cause = "it holds other files, and is open to users who cannot read the source; name a new directory";
    Err(io::Error::new(ErrorKind::PermissionDenied, cause))
        .with_io_context("copy into", &directory.path)
}

/// Gives a finished copy its permissions. A hard link shares its permissions with the source,
/// so a file that `is_linked` only becomes read-only.
pub fn apply_permissions(
    directory: &Directory,
    permissions: CopyPermissions,
    is_linked: impl Fn(FileName) -> bool,
) -> Result<()> {
    for name in directory.list()?.unwrap_or_default() {
        let path = directory.get_path(name);
        let linked_permissions =
            if is_linked(name) { get_permissions(directory, &path)? } else { None };
        let mut file = linked_permissions.unwrap_or(permissions.file);
        if !matches!(name, FileName::Manifest | FileName::Mirror) {
            file.mode &= !WRITE_BITS;
        }
        if linked_permissions != Some(file) {
            set_permissions(directory, &path, file)?;
        }
    }
    set_permissions(directory, &directory.path.join(LOCK_FILE_NAME), permissions.file)?;
    permissions.directory.map_or(Ok(()), |directory_permissions| {
        set_permissions(directory, &directory.path, directory_permissions)
    })
}

/// `None` also for a file that a compaction has just deleted.
fn get_permissions(directory: &Directory, path: &Path) -> Result<Option<Permissions>> {
    match directory.fs.get_permissions(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        permissions => permissions.with_io_context("read the permissions of", path),
    }
}

fn set_permissions(directory: &Directory, path: &Path, permissions: Permissions) -> Result<()> {
    match directory.fs.set_permissions(path, permissions) {
        // On FAT and on many network mounts, the mount options fix all permissions.
        Err(error)
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) =>
        {
            tracing::warn!(path = %path.display(), %error, "cannot set permissions");
            Ok(())
        }
        result => result.with_io_context("set the permissions of", path),
    }
}
