//! The write-ahead log (WAL). Each batch is one record here before it enters the memtable. The
//! manifest's edit log uses the same records.
//!
//! | file | job |
//! | --- | --- |
//! | `record` | the layout of a log file |
//! | `writer`, `reader` | appending records; finding the valid ones |
//! | `follower` | reading the records that another process appends |
//! | `replay` | recovering a prefix of the commit order from the WALs |
//! | `tail` | keeping the bytes that could not be replayed |

mod follower;
mod reader;
mod record;
mod replay;
mod tail;
mod writer;

pub use follower::{LogChunk, LogFollower};
pub use reader::{DecodedBatch, LogReader};
pub use record::{LOG_HEADER_BYTES, LogId, LogRecord};
pub use replay::{ReplayOutcome, WalReplay, create_gap_error, create_separation};
pub use tail::WalTail;
pub use writer::LogWriter;
