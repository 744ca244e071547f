//! The plain data that the engine stores, and its encodings. Nothing here does I/O.
//!
//! | file | holds |
//! | --- | --- |
//! | `key`, `keyspace_id` | key order and ranges; the keyspace prefix of an internal key |
//! | `key_sample` | a few keys of a table, to estimate ranks |
//! | `entry`, `value` | sequences; the kinds of value |
//! | `operands`, `range_tombstone` | merge operands; a deleted range |
//! | `batch` | a write batch, as the WAL stores it |
//! | `blob`, `blob_metadata` | a pointer to a large value; what describes blob files |
//! | `compression` | the algorithms for data blocks and blobs |
//! | `file_name` | the store's file names and numbers |
//! | `file_type` | the magic number and format version of each type of file |
//! | `fields` | tagged fields, by which stored records can grow |
//! | `table_metadata`, `table_footer` | what describes an SSTable; what locates its blocks |

mod batch;
mod blob;
mod blob_metadata;
mod compression;
mod entry;
mod fields;
mod file_name;
mod file_type;
mod key;
mod key_sample;
mod keyspace_id;
mod manifest_state;
mod operands;
mod range_tombstone;
mod table_footer;
mod table_metadata;
mod value;

pub use batch::{
    BatchEncoder, BatchSource, ENTRY_OVERHEAD_BYTES, EncodedBatch, MAX_BATCH_BYTES, MAX_KEY_BYTES,
    Mutation, check_limits, with_range_tombstone,
};
pub use blob::{
    BlobAddress, BlobPointer, MAX_VALUE_BYTES, MIN_BLOB_BYTES, compress_blob, decompress_blob,
    should_separate,
};
pub use blob_metadata::{BlobFileMetadata, BlobReference};
pub use compression::{Codec, Compression};
pub use entry::{Entry, EntryCounts, ReadPoint, Sequence, find_visible_entry};
pub(crate) use fields::tagged_fields;
pub use fields::{DecodeError, DecodeResult, Field, require};
pub use fields::{decode_record, encode_field};
pub use file_name::{
    BlobFileId, EditLogId, FileName, FileNumberAllocator, FilterId, LOCK_FILE_NAME, MAX_ID,
    TableId, WalId,
};
pub use file_type::FileType;
#[cfg(test)]
pub use key::tests;
pub use key::{AbbreviatedKey, KeyRange, compare, shared_len, successor};
pub use key_sample::KeySampler;
pub use keyspace_id::{KeyspaceId, ScanBounds, extract_user_key};
pub use manifest_state::{ManifestState, StoreId};
pub use operands::{
    ADDITION_BYTES, OperatorId, decode_addition, encode_addition, encode_operand, iter_operands,
};
pub use range_tombstone::RangeTombstone;
pub use table_footer::{FOOTER_BYTES, Metaindex, TableLayout, decode_footer};
pub use table_metadata::{
    FilterRecord, MAX_ABSENT_CHECKS, RangeFilterRecord, RunOrderHint, TableMetadata,
    TableProperties,
};
pub use value::{OwnedValue, Timestamp, Value};
