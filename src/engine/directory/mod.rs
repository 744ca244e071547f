//! The store's directory (`handle`) and its open files (`files`, `buffered_file`), with errors that name the path.
//! `pinned_files` keeps files readable that another process may delete.

mod buffered_file;
mod files;
mod handle;
mod pinned_files;

pub use buffered_file::BufferedFile;
pub use files::{
    PAGE_BYTES, RandomAccessFile, UnsyncedFiles, WritableFile, get_range_len, with_read_ahead,
};
pub use handle::Directory;
pub use pinned_files::PinnedFiles;
