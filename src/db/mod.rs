//! The public handles and options. They hold no algorithm, and delegate to the engine.
//!
//! | file | holds |
//! | --- | --- |
//! | `options`, `keyspace_options` | the builders that open a store and a keyspace |
//! | `handle`, `keyspace`, `snapshot`, `transaction`, `iter`, `batch` | what users hold |
//! | `reads`, `writes`, `bulk` | the calls that those handles have in common |
//! | `secondary` | a read-only store beside a live writer |
//! | `readable` | the reads as a trait |
//! | `access` | how such a call reaches the engine |

mod access;
mod batch;
mod bulk;
mod handle;
mod iter;
mod keyspace;
mod keyspace_options;
mod options;
mod readable;
mod reads;
mod secondary;
mod snapshot;
mod transaction;
mod writes;

pub use batch::Batch;
pub use handle::Db;
pub use iter::{Iter, Keys};
pub use keyspace::Keyspace;
pub use keyspace_options::KeyspaceOptions;
pub use options::Options;
pub use readable::Readable;
pub use snapshot::Snapshot;
pub use transaction::{Transaction, TransactionKeyspace};
pub use writes::Mismatch;
