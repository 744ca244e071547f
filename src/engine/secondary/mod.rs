//! A secondary: a read-only engine that follows a writer in another process, through the store's files
//! alone. It takes no lock, and the writer does not know of it.
//!
//! | file | job |
//! | --- | --- |
//! | `catch_up` | the steps of a catch-up, and why their order gives a prefix of the commit order |
//! | `wal_replica` | the memtables, kept up with the WALs |
//! | `install` | opening a manifest's new files, and showing the result to readers |
//! | `retry` | distinguishing a race with the writer from corruption |

mod catch_up;
mod install;
mod retry;
mod wal_replica;

pub use catch_up::open_secondary;
pub use install::Follower;
#[cfg(feature = "remote")]
pub use install::PendingState;
pub use retry::retry_races;
