//! Filters: small summaries of a set of keys, which can prove that a key is not in it.
//!
//! This module knows nothing of the store, and can be used alone. A [`Filter`] of any [`FilterKind`]
//! is built at once. A [`BloomFilter`] takes keys one at a time. A [`RangeFilter`] can prove that a
//! whole key range is empty.
//!
//! ```
//! use skipstone::filter::{Filter, FilterKind};
//!
//! let filter = Filter::from_keys(FilterKind::Bloom, 10.0, ["apple", "pear"])?;
//! let loaded = Filter::from_bytes(filter.as_bytes()).expect("the bytes are valid");
//! assert!(loaded.may_contain("apple") && !loaded.may_contain("plum"));
//! # Ok::<(), skipstone::Error>(())
//! ```

// The kinds, from the simplest on, and the list that registers them.
mod classic;

mod bloom;
mod split_block;

mod fuse;
mod ribbon;
mod ribbon_buckets;

mod kinds;

// A filter of any kind: its parameters, its builder, and the block that holds it.
mod block;
mod builder;
mod evidence;
mod live;
mod prefix;
mod sizing;
mod spec;

// A filter for key ranges, which is built from sorted keys.
mod range;

// What several kinds share.
#[cfg(target_arch = "x86_64")]
mod avx2;
mod cpu;
mod grouping;
mod hash;
mod rate;

pub use block::Filter;
pub(crate) use block::MAX_OVERHEAD_BYTES;
pub(crate) use builder::FilterBuilder;
pub use classic::{classic_bits_per_key, classic_log_rate, classic_places};
pub use evidence::Evidence;
pub use hash::KeyHash;
pub(crate) use hash::{HashParameters, KeyHasher, TableHasher};
pub use kinds::FilterKind;
pub use live::BloomFilter;
pub use prefix::PrefixRule;
pub use range::{RangeFilter, RangeFilterBuilder};
pub(crate) use spec::{FilterSpec, MAX_BITS_PER_KEY, check_bits_per_key};

/// The result of a filter probe. A filter can never prove that a key is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The key is certainly not in the set.
    RuledOut,
    /// The key is in the set, or is a false positive.
    Maybe,
}
