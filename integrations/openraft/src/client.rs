//! A blocking client, which finds the leader by trying each node in turn.

use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::command::Command;
use crate::protocol::{Addresses, Connection, IO_TIMEOUT, Request, Status};

const RETRY_DELAY: Duration = Duration::from_millis(20);

/// A client of a cluster. Its reads and writes are linearizable.
pub struct Client {
    addresses: Addresses,
    /// The number of connection attempts. It selects the next node, so that an unresponsive node
    /// does not take the whole timeout of every request.
    attempt_count: usize,
    /// The connection to the node that answered last.
    leader: Option<Connection>,
}

impl Client {
    /// Returns a client that connects at its first request.
    pub fn new(addresses: &Addresses) -> Self {
        Self { addresses: addresses.clone(), attempt_count: 0, leader: None }
    }

    /// Sets `key` to `value`, as [`write`](Self::write) does.
    pub fn put(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> io::Result<()> {
        self.write(Command(vec![(key.into(), Some(value.into()))]))
    }

    /// Returns once `command` is durable on a majority. After an error it may still be applied,
    /// at most once.
    pub fn write(&mut self, command: Command) -> io::Result<()> {
        command.check_limits()?;
        self.call_leader(&Request::Write(command))
    }

    /// Returns the value of `key`, with every write that had returned to any client.
    pub fn get(&mut self, key: impl Into<Bytes>) -> io::Result<Option<Bytes>> {
        let key = key.into();
        Command(vec![(key.clone(), None)]).check_limits()?;
        self.call_leader(&Request::Get(key))
    }

    /// Requests the status of node `id`.
    pub fn get_status(&self, id: u64) -> io::Result<Status> {
        let address = self.addresses.get(&id);
        let address = address.ok_or_else(|| io::Error::other(format!("unknown node {id}")))?;
        Connection::connect(*address)?.call_any_node(&Request::GetStatus)
    }

    fn connect_next_node(&mut self) -> io::Result<Connection> {
        let index = self.attempt_count.checked_rem(self.addresses.len());
        self.attempt_count += 1;
        let address = index.and_then(|index| self.addresses.values().nth(index));
        Connection::connect(*address.ok_or_else(|| io::Error::other("no node addresses"))?)
    }

    fn call_leader<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        let deadline = Instant::now() + IO_TIMEOUT;
        let mut last_failure = String::new();
        while Instant::now() < deadline {
            match self.leader.take().map_or_else(|| self.connect_next_node(), Ok) {
                Err(error) => last_failure = format!("; last error: {error}"),
                Ok(mut connection) => match connection.call(request) {
                    Ok(Some(response)) => {
                        self.leader = Some(connection);
                        return Ok(response);
                    }
                    Ok(None) => {}
                    // A retry could apply the write again, over another client's later write.
                    Err(error) if matches!(request, Request::Write(_)) => {
                        let message = format!("the write may or may not be applied: {error}");
                        return Err(io::Error::new(error.kind(), message));
                    }
                    Err(error) => last_failure = format!("; last error: {error}"),
                },
            }
            thread::sleep(RETRY_DELAY);
        }
        let message = format!("no leader with a quorum within {IO_TIMEOUT:?}{last_failure}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}
