//! The local store, as a publish sees it. Nothing here modifies the store.
//!
//! | file | job |
//! | --- | --- |
//! | `checkpoint` | the store at one moment, and its published manifest |
//! | `table` | a table's entries and blob pointers |
//! | `reducer` | the entries of a key that a reader needs |
//! | `file` | the bytes to upload for a table or a filter file |
//! | `purged_copy` | writing a table without its dead entries, and its filter file |
//! | `blobs` | a `.blob` file that is assembled from the store's blobs as it is read |

mod blobs;
mod checkpoint;
mod file;
mod purged_copy;
mod reducer;
mod table;

pub use blobs::describe_blob_file;
pub use checkpoint::{
    Checkpoint, ManifestRequirements, Replacement, get_store_id, prefer_closed_error,
    read_permissions,
};
pub use file::{SourceFile, decode_body_hash, decode_range_filter_bytes};
pub use purged_copy::{hash_filter_inputs, write_purged_filter_file, write_purged_table};
pub use table::{EntryCursor, FilterLocation, PointerReader, SourceTable, StoredEntries};
