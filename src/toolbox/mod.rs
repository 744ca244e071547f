//! The Bloom filter's relatives. None goes into a table, and the store uses none of them.
//!
//! | structure | what it adds |
//! | --- | --- |
//! | [`PartitionedBloom`] | one slice of bits for each hash |
//! | [`CountingBloom`], [`DLeftCounting`], [`Cuckoo`] | removal |
//! | [`Quotient`] | removal, merging and growing |
//! | [`ScalableBloom`] | a bounded rate for any number of keys |
//! | [`StableBloom`] | an endless stream in fixed memory, by forgetting |
//! | [`TwoLevel`] | a small filter that spares a large one |
//! | [`PerfectHash`] | a fixed set in little space |
//! | [`Learned`] | a model of what the keys look like |
//! | [`HyperLogLog`], [`CountMin`], [`Summary`] | how many distinct keys, and how often |
//!
//! [`compare`] builds them all on the same keys.
//!
//! ```
//! use skipstone::toolbox::{Cuckoo, Insert, Membership, Remove, Size};
//!
//! let mut filter = Cuckoo::new(1000, Size::Rate(0.001))?;
//! filter.insert(b"apple")?;
//! filter.insert(b"pear")?;
//! filter.remove(b"apple");
//! assert!(filter.may_contain(b"pear") && !filter.may_contain(b"apple"));
//! # Ok::<(), skipstone::Error>(())
//! ```

// What they share.
mod cells;
mod hashes;
mod membership;
mod size;

mod counting;
mod cuckoo;
mod d_left;
mod learned;
mod partitioned;
mod perfect;
mod quotient;
mod scalable;
mod sketches;
mod stable;
mod two_level;

mod absent;
mod compare;

pub use absent::look_alikes;
pub use compare::{Comparison, compare};
pub use counting::CountingBloom;
pub use cuckoo::Cuckoo;
pub use d_left::DLeftCounting;
pub use learned::Learned;
pub use membership::{Insert, Membership, Remove};
pub use partitioned::PartitionedBloom;
pub use perfect::PerfectHash;
pub use quotient::Quotient;
pub use scalable::ScalableBloom;
pub use size::Size;
pub use sketches::{CountMin, HyperLogLog, Summary};
pub use stable::StableBloom;
pub use two_level::TwoLevel;
