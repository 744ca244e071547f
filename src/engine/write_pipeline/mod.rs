//! The state behind the write path. `engine::write` has the steps of a write.
//!
//! | file | holds |
//! | --- | --- |
//! | `pipeline` | the `WritePipeline` |
//! | `group_commit` | one WAL sync for many writers |
//! | `write_queue` | the writes that will share one WAL write |
//! | `rotation` | the handover of a full memtable to the flush |

mod group_commit;
mod pipeline;
mod rotation;
mod write_queue;

pub use pipeline::{ActiveWriter, ImmutableMemtable, Wal, WritePipeline, WriterGuard};
pub use write_queue::{CommitPoint, QueuedWrite};
