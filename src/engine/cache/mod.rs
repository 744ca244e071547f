//! The cache of blocks, records and blobs, the memory budget, and the cache of open files.
//!
//! | file | job |
//! | --- | --- |
//! | `block_cache` | one store's use of a cache: what it looks up, and what is admitted. Start here |
//! | `shared` | the public [`Cache`], which stores can share |
//! | `eviction` | the contents of a cache, and which of them is evicted |
//! | `record_share`, `recent_misses` | dividing the capacity between records and blocks |
//! | `segment` | the memory that holds blocks and records, and how a reader finds it without a lock |
//! | `block_slots`, `block_log` | finding a cached block; the segments of blocks |
//! | `record`, `record_index`, `record_log` | a record's layout; finding one; the segments of records |
//! | `blob_map` | finding a cached blob |
//! | `budget`, `lazy_part` | `memory_bytes`; an index, a filter or slots that it can evict |
//! | `file_cache` | the open files |

mod blob_map;
mod block_cache;
mod block_log;
mod block_slots;
mod budget;
mod eviction;
mod file_cache;
mod lazy_part;
mod recent_misses;
mod record;
mod record_index;
mod record_log;
mod record_share;
mod segment;
mod shared;

pub use block_cache::{Admission, BlockCache};
pub use block_slots::BlockSlots;
pub use budget::MemoryBudget;
pub use file_cache::{FileCache, FileSlot};
pub use lazy_part::{HeldPart, LazyPart, PartRef};
pub use record::TableRecords;
pub use shared::Cache;
