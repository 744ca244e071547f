//! The permissions that a `file://` publish takes from its source store.

pub use platform::Permissions;

#[cfg(unix)]
mod platform {
    use std::fs::{self, DirBuilder, File, Metadata};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
    use std::path::Path;

    use crate::tools::CopyPermissions;

    #[derive(Clone, Copy)]
    pub struct Permissions {
        directory_mode: u32,
        file_mode: u32,
        /// The group that the modes' group bits are meant for.
        group_id: Option<u32>,
    }

    impl From<CopyPermissions> for Permissions {
        fn from(CopyPermissions { directory, file }: CopyPermissions) -> Self {
            let (directory_mode, group_id) =
                directory.map_or((0o700, None), |directory| (directory.mode, directory.group_id));
            // A class of users that cannot search the directory cannot read its files either.
            let reachable_mode = (directory_mode & 0o111) * 0o6;
            let file_mode = reachable_mode & limit_to_group(file.mode, file.group_id == group_id);
            Self { directory_mode, file_mode, group_id }
        }
    }

    impl Permissions {
        /// Creates a private directory, and then grants access to it.
        pub fn create_directory(&self, path: &Path) -> io::Result<()> {
            DirBuilder::new().mode(0o700).create(path)?;
            self.grant_access(&File::open(path)?)
        }

        /// Grants the source's access to a new, private file or directory.
        pub fn grant_access(&self, file: &File) -> io::Result<()> {
            // A user outside the group cannot do this, and `get_mode` then withholds the group bits.
            let _ = fchown(file, None, self.group_id);
            let mode = self.get_mode(&file.metadata()?);
            // Some file systems have no modes.
            let _ = file.set_permissions(fs::Permissions::from_mode(mode));
            Ok(())
        }

        /// Removes any access to `path` that the source does not grant. It does nothing to a path
        /// that another user owns.
        pub fn revoke_excess_access(&self, path: &Path) {
            let Ok(metadata) = fs::symlink_metadata(path) else { return };
            let excess_bits = metadata.mode() & 0o077 & !self.get_mode(&metadata);
            if excess_bits != 0 && !metadata.is_symlink() {
                let mode = metadata.mode() & 0o7777 & !excess_bits;
                let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
            }
        }

        fn get_mode(&self, target: &Metadata) -> u32 {
            let mode = if target.is_dir() { self.directory_mode } else { self.file_mode };
            limit_to_group(mode, Some(target.gid()) == self.group_id)
        }
    }

    /// Under a different group, users move between the classes "group" and "other". So each class
    /// gets only the bits that both have in `mode`.
    fn limit_to_group(mode: u32, is_same_group: bool) -> u32 {
        let common_bits = mode >> 3 & mode & 0o7;
        if is_same_group { mode } else { mode & 0o700 | common_bits << 3 | common_bits }
    }
}

/// New files inherit the access control list of their parent directory.
#[cfg(not(unix))]
mod platform {
    use std::fs::{self, File};
    use std::io;
    use std::path::Path;

    use crate::tools::CopyPermissions;

    #[derive(Clone, Copy)]
    pub struct Permissions;

    impl From<CopyPermissions> for Permissions {
        fn from(_: CopyPermissions) -> Self {
            Self
        }
    }

    impl Permissions {
        pub fn create_directory(&self, path: &Path) -> io::Result<()> {
            fs::create_dir(path)
        }

        pub fn grant_access(&self, _: &File) -> io::Result<()> {
            Ok(())
        }

        pub fn revoke_excess_access(&self, _: &Path) {}
    }
}
