//! The range filter: a summary of sorted keys, which can prove that a key range holds none.
//!
//! It has two parts, and either can rule a range out. The first maps each key to an integer
//! position, in key order, and stores the positions. The second is for clustered keys, such as
//! text, whose positions collide: it stores hashes of the prefixes that a scan is likely to name.
//!
//! | file | job |
//! | --- | --- |
//! | `filter` | the probe, and the serialized form |
//! | `builder`, `sorted_keys` | dividing the bits between the parts; buffering the keys |
//! | `alphabet`, `segments`, `partition` | from a key to its position; choosing the segments |
//! | `elias_fano` | the set of positions |
//! | `prefixes` | the set of hashed prefixes |

mod alphabet;
mod builder;
mod elias_fano;
mod filter;
mod partition;
mod prefixes;
mod segments;
mod sorted_keys;

pub use builder::RangeFilterBuilder;
pub use filter::RangeFilter;
