//! A running node: openraft, and a server with one thread for each connection.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter, thread};

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::StreamAppendResult;
use openraft::{Config, LogIdOptionExt, Raft, ReadPolicy, ServerState};
use serde::Serialize;
use skipstone::Db;
use tokio::runtime::Handle;

use crate::command::{Command, TypeConfig};
use crate::log_store::LogStore;
use crate::network::Network;
use crate::protocol::{Addresses, Connection, IO_TIMEOUT, RemoteError, Request, Status};
use crate::state_machine::{Snapshot, StateMachine};
use crate::util::run_blocking;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// One member of a cluster.
#[derive(Clone)]
pub struct Node {
    /// openraft's handle, for metrics, membership changes and `shutdown`.
    pub raft: Raft<TypeConfig, StateMachine>,
    state_machine: StateMachine,
    runtime: Handle,
}

impl Node {
    /// Starts node `id` on `db`, and serves `listener` until the process exits. At its first start,
    /// the node with the lowest ID creates a cluster in which all of `addresses` are voters.
    pub async fn start(
        id: u64,
        db: &Db,
        listener: TcpListener,
        addresses: &Addresses,
        config: Config,
    ) -> io::Result<Self> {
        let (log_store, state_machine) =
            run_blocking(db, |db| Ok((LogStore::open(&db)?, StateMachine::open(&db)?))).await?;
        let network = Network(addresses.clone());
        let raft = Raft::new(id, Arc::new(config), network, log_store, state_machine.clone());
        let raft = raft.await.map_err(io::Error::other)?;
        let voters: BTreeSet<u64> = addresses.keys().copied().collect();
        if voters.first() == Some(&id) && !raft.is_initialized().await.map_err(io::Error::other)? {
            raft.initialize(voters).await.map_err(io::Error::other)?;
        }
        let node = Self { raft, state_machine, runtime: Handle::current() };
        let server = node.clone();
        thread::Builder::new().spawn(move || server.accept_connections(&listener))?;
        Ok(node)
    }

    fn accept_connections(&self, listener: &TcpListener) {
        for stream in listener.incoming() {
            let node = self.clone();
            let spawned = stream.and_then(|stream| {
                thread::Builder::new().spawn(move || node.serve_requests(stream))
            });
            if spawned.is_err() {
                // The process may have run out of file descriptors or threads.
                thread::sleep(ACCEPT_RETRY_DELAY);
            }
        }
    }

    /// Answers requests until the connection closes or fails.
    fn serve_requests(&self, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(stream)?;
        let connection = &mut connection;
        loop {
            match connection.read_message()? {
                Request::AppendEntries(request) => self.respond(connection, async {
                    let result = self.raft.append_entries(request).await?;
                    Ok::<StreamAppendResult<_>, _>(result.map_err(Into::into))
                }),
                Request::Vote(request) => {
                    self.respond(connection, async { Ok(self.raft.vote(request).await?) })
                }
                Request::InstallSnapshot(vote, meta) => {
                    // Without a timeout, a sender that lost power would leave its snapshot staged.
                    connection.get_stream().set_read_timeout(Some(IO_TIMEOUT))?;
                    let entries = iter::from_fn(|| connection.read_message().transpose());
                    let snapshot = self.state_machine.stage_snapshot(entries)?;
                    self.respond(connection, async {
                        Ok(self
                            .raft
                            .install_full_snapshot(vote, Snapshot { meta, snapshot })
                            .await?)
                    })
                }
                Request::Write(command) => self.respond(connection, self.write_command(command)),
                Request::Get(key) => self.respond(connection, self.get_linearizable(key)),
                Request::GetStatus => self.respond(connection, async { Ok(self.get_status()) }),
            }?;
        }
    }

    fn respond<T: Serialize>(
        &self,
        connection: &mut Connection,
        response: impl Future<Output = Result<T, RemoteError>>,
    ) -> io::Result<()> {
        connection.write_message(&self.runtime.block_on(response))
    }

    async fn write_command(&self, command: Command) -> Result<(), RemoteError> {
        command.check_limits()?;
        // A stopped node's error would not say whether it had proposed `command`.
        if self.get_status().state != ServerState::Leader {
            return Err(RemoteError::NotLeader);
        }
        match self.raft.client_write(command).await {
            Ok(_) => Ok(()),
            Err(error) if error.forward_to_leader().is_some() => Err(RemoteError::NotLeader),
            Err(error) => Err(error.into()),
        }
    }

    async fn get_linearizable(&self, key: Bytes) -> Result<Option<Bytes>, RemoteError> {
        // A quorum confirms this leader, which then waits until it has applied all committed entries.
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await?;
        Ok(self.state_machine.get(&key)?)
    }

    fn get_status(&self) -> Status {
        let receiver = self.raft.metrics();
        let metrics = receiver.borrow_watched();
        let (applied_index, purged_index) = (metrics.last_applied.index(), metrics.purged.index());
        Status { state: metrics.state, applied_index, purged_index }
    }
}
