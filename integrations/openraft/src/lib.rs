//! A replicated key-value store: [openraft]'s log and state machine in one Skipstone store.
//!
//! | keyspace | holds |
//! | --- | --- |
//! | `raft/log` | the log entries, by big-endian index |
//! | `raft/metadata` | the vote, the last purged and applied log IDs, and the current generation |
//! | `raft/data/GENERATION` | the user's keys. Each received snapshot is a new generation |
//!
//! [`LogStore`] and [`StateMachine`] work with any transport. [`Node`] and [`Client`] add a minimal
//! one over TCP.

mod client;
mod command;
mod log_store;
mod network;
mod node;
mod protocol;
mod state_machine;
mod util;

pub use client::Client;
pub use command::{Command, MAX_COMMAND_BYTES, TypeConfig};
pub use log_store::LogStore;
pub use node::Node;
pub use protocol::{Addresses, Status};
pub use state_machine::{SnapshotData, StateMachine};
