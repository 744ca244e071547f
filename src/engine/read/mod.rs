//! The read paths.
//!
//! | file | job |
//! | --- | --- |
//! | `get` | a point lookup. Start here |
//! | `multi_get` | the same steps for many keys in lockstep |
//! | `lookup_result`, `lookup_value` | from the entries to the value; the types that a lookup returns |
//! | `cached` | a lookup that does no I/O |
//! | `newest` | a lookup that returns only where the key is |
//! | `observer`, `explain` | counting each step of a lookup; recording each step |
//! | `scan`, `scan_state` | a range scan from either end; the memtables and runs that it merges |
//! | `explain_scan` | what the range filter of each run says about a scan |
//! | `blob_scan` | reading a scan's blobs, and reading ahead |
//! | `tombstone_skip` | seeking past a long range of tombstones |
//! | `prefix` | probing the filters for a prefix scan |

mod blob_scan;
mod cached;
mod explain;
mod explain_scan;
mod get;
mod lookup_result;
mod lookup_value;
mod multi_get;
mod newest;
mod observer;
mod prefix;
mod scan;
mod scan_state;
mod tombstone_skip;

pub use cached::{Cached, get_cached};
pub use explain::{Explanation, LookupStep, explain, find_false_positive};
pub use explain_scan::{RangeCheck, explain_scan};
pub use get::get;
pub use lookup_value::LookupValue;
pub use multi_get::get_many;
pub use newest::find_hiding_entry;
pub use observer::{CheckOutcome, Counting, FilterCheck, Found, Observer, Reporting, Unobserved};
pub use scan::Scan;
