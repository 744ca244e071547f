//! The memtable: recent writes, in memory. One thread writes, and any number read without a lock.
//!
//! Entries are appended to an arena and found through a hash index, so an insert and a get each
//! cost about one cache miss. Key order is computed only when a scan or a flush needs it.
//!
//! | file | job |
//! | --- | --- |
//! | `entries` | the layout of an entry in the arena |
//! | `writer`, `reader` | inserts; point lookups |
//! | `hash_index`, `sorted_index` | from a key to its newest entry; the keys in order |
//! | `sequence_index` | from a sequence to the entries around it |
//! | `cursor` | iteration in key order |
//! | `range_deletions` | range tombstones |
//! | `separation` | pointers to large values |
//! | `tombstone_cache` | ranges in which scans have found only tombstones |
//! | `keyspace_stats` | entry counts by keyspace |

mod cursor;
mod entries;
mod hash_index;
mod keyspace_stats;
mod range_deletions;
mod reader;
mod separation;
mod sequence_index;
mod sorted_index;
mod tombstone_cache;
mod writer;

pub use cursor::MemtableCursor;
pub use keyspace_stats::MemtableUsage;
pub use reader::Memtable;
pub use separation::Separation;
pub use tombstone_cache::ArenaWatermark;
pub use writer::{Capacity, MemtableWriter};
