//! The messages between clients and nodes, and their framing over blocking TCP.
//!
//! ```text
//! | length: u32, big-endian | message: postcard |
//! ```

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use openraft::ServerState;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::command::{Command, MAX_COMMAND_BYTES, TypeConfig};
use crate::state_machine::AppliedState;
use crate::util::{decode, encode};

/// The limit on each read and write. openraft's `RPCOption` gives the heartbeat interval, which is
/// too short for a sync on a busy disk.
pub const IO_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 2 * MAX_COMMAND_BYTES;

/// The address of each node, by ID.
pub type Addresses = BTreeMap<u64, SocketAddr>;

/// Each request is answered by a `Result<T, RemoteError>`, with the `T` that `Node` gives it.
#[derive(Serialize, Deserialize)]
pub enum Request {
    AppendEntries(AppendEntriesRequest<TypeConfig>),
    Vote(VoteRequest<TypeConfig>),
    /// Followed by a `Some((key, value))` message for each entry, and then by `None`.
    InstallSnapshot(VoteOf<TypeConfig>, AppliedState),
    Write(Command),
    Get(Bytes),
    GetStatus,
}

#[derive(Serialize, Deserialize)]
pub enum RemoteError {
    /// The request had no effect, and can be sent to another node.
    NotLeader,
    Failed(String),
}

impl<E: std::error::Error> From<E> for RemoteError {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A node's role and progress.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The node's role.
    pub state: ServerState,
    /// The index of the last log entry in the state machine.
    pub applied_index: Option<u64>,
    /// The index of the last log entry that was purged.
    pub purged_index: Option<u64>,
}

pub struct Connection {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
}

impl Connection {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        Ok(Self { reader: BufReader::new(stream.try_clone()?), writer: BufWriter::new(stream) })
    }

    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(IO_TIMEOUT))?;
        Self::new(stream)
    }

    pub fn get_stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    /// Buffers `message` until the next `read_message`.
    pub fn write_message(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = encode(message)?;
        check_message_size(bytes.len())?;
        self.writer.write_all(&(bytes.len() as u32).to_be_bytes())?;
        self.writer.write_all(&bytes)
    }

    pub fn read_message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.writer.flush()?;
        let mut header = [0; 4];
        self.reader.read_exact(&mut header)?;
        let size_bytes = u32::from_be_bytes(header) as usize;
        check_message_size(size_bytes)?;
        let mut bytes = vec![0; size_bytes];
        self.reader.read_exact(&mut bytes)?;
        decode(&bytes)
    }

    /// Sends `message` and waits for the response. `None` stands for [`RemoteError::NotLeader`].
    pub fn call<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<Option<T>> {
        self.write_message(message)?;
        match self.read_message().map_err(describe_read_error)? {
            Ok(response) => Ok(Some(response)),
            Err(RemoteError::NotLeader) => Ok(None),
            Err(RemoteError::Failed(reason)) => Err(io::Error::other(reason)),
        }
    }

    /// Like `call`, for a request that any node answers.
    pub fn call_any_node<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
    ) -> io::Result<T> {
        self.call(message)?.ok_or_else(|| io::Error::other("unexpected NotLeader response"))
    }
}

fn describe_read_error(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => {
            io::Error::new(ErrorKind::TimedOut, format!("no response within {IO_TIMEOUT:?}"))
        }
        kind @ ErrorKind::UnexpectedEof => io::Error::new(kind, "the node closed the connection"),
        _ => error,
    }
}

fn check_message_size(size_bytes: usize) -> io::Result<()> {
    if size_bytes > MAX_MESSAGE_BYTES {
        let message = format!("message has {size_bytes} bytes; the limit is {MAX_MESSAGE_BYTES}");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok(())
}
