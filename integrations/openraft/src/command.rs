//! The types that Raft replicates.

use std::{fmt, io};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skipstone::{Batch, Keyspace, MAX_KEY_BYTES};

/// The limit on an encoded [`Command`].
pub const MAX_COMMAND_BYTES: usize = 4 << 20;

openraft::declare_raft_types!(
    /// openraft's type parameters. The membership holds no addresses, so a node can change its own.
    pub TypeConfig: D = Command, R = (), Node = openraft::EmptyNode
);

/// Keys and their new values, which are applied atomically and in order. `None` removes the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command(pub Vec<(Bytes, Option<Bytes>)>);

impl Command {
    /// Checks the size limits. Call this before proposing a command: one that is committed and
    /// cannot be applied stops every node.
    pub fn check_limits(&self) -> io::Result<()> {
        let key_bytes = self.0.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
        let command_bytes = postcard::serialized_size(self).map_err(io::Error::other)?;
        for (name, size_bytes, limit_bytes) in
            [("key", key_bytes, MAX_KEY_BYTES), ("command", command_bytes, MAX_COMMAND_BYTES)]
        {
            if size_bytes > limit_bytes {
                let message = format!("{name} has {size_bytes} bytes; the limit is {limit_bytes}");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
        }
        Ok(())
    }

    pub(crate) fn add_to_batch(self, batch: &mut Batch, keyspace: &Keyspace) {
        for (key, value) in self.0 {
            match value {
                Some(value) => batch.insert_in(keyspace, key, value),
                None => batch.remove_in(keyspace, key),
            }
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} mutations", self.0.len())
    }
}
