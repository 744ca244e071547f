//! Key-value separation. A large value stays where the write put it, in the WAL, and the LSM tree
//! gets a pointer. The flush then keeps that WAL as a blob file, so the value is written once, and
//! compactions move only pointers. Garbage collection copies the live blobs of files that are
//! largely dead into a `.blob` file.
//!
//! | file | job |
//! | --- | --- |
//! | `layout`, `builder` | the layout of a `.blob` file; writing one |
//! | `file` | reading a blob from either kind of file |
//! | `file_set` | from a pointer to its value, through the cache |
//! | `rewrite` | copying the blobs that some tables point to |

mod builder;
mod file;
mod file_set;
mod layout;
mod rewrite;

pub use builder::BlobFileBuilder;
pub use file::BlobFile;
pub use file_set::{BlobFileSet, BlobSource};
#[cfg(feature = "remote")]
pub use layout::encode_blob_index;
pub use layout::{BLOB_FOOTER_BYTES, BlobFooter};
pub use rewrite::BlobRewriter;
