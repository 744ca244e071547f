//! Range tombstones. They are kept apart from the keys, first in a memtable and then in the manifest,
//! so they widen no SSTable and no filter can hide them.
//!
//! A tombstone hides the entries in its range that have a lower sequence. A table stores most
//! sequences as zero, and its base sequence stands for them. A flush or a compaction drops the
//! entries that are hidden from every reader, and raises the base sequence. Once each table in a
//! tombstone's range has passed it, the tombstone is removed.
//!
//! | file | job |
//! | --- | --- |
//! | `fragments` | a search structure over some tombstones |
//! | `set` | several such structures, so that a tombstone can be added |

mod fragments;
mod set;

pub use set::{CoverageCursor, RangeTombstoneSet};
