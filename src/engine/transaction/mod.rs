//! Optimistic transactions. A transaction reads a snapshot, records what it has read, and buffers
//! its writes. Its commit writes them as one batch, if nothing that it read has changed since. That
//! is equivalent to running at the instant of the commit, so transactions are serializable.
//!
//! | file | job |
//! | --- | --- |
//! | `state` | the commit |
//! | `read_set` | the keys and ranges that were read |
//! | `write_set`, `overlay` | the buffered writes; merging them into a scan |
//! | `validation` | finding writes that came after the snapshot |

mod overlay;
mod read_set;
mod state;
mod validation;
mod write_set;

pub use overlay::Overlay;
pub use state::TransactionState;
pub use write_set::PendingValue;
