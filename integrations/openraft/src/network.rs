//! The sending side of openraft's RPCs.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use crate::command::TypeConfig;
use crate::protocol::{Addresses, Connection, Request};
use crate::state_machine::{Snapshot, SnapshotData};
use crate::util::run_blocking;

pub struct Network(pub Addresses);

impl RaftNetworkFactory<TypeConfig> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, _: &EmptyNode) -> Peer {
        Peer { id, address: self.0.get(&id).copied(), connection: None }
    }
}

pub struct Peer {
    id: u64,
    address: Option<SocketAddr>,
    connection: Option<Connection>,
}

impl Peer {
    /// Runs `exchange` on the connection. An error or a dropped future discards the connection,
    /// since it may hold part of a message.
    async fn run_exchange<T: Send + 'static>(
        &mut self,
        exchange: impl FnOnce(&mut Connection) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Unreachable<TypeConfig>> {
        let Some(address) = self.address else {
            return Err(Unreachable::from_string(format!("node {} has no address", self.id)));
        };
        let connection = self.connection.take();
        let outcome = run_blocking(&address, |address| {
            let mut connection = connection.map_or_else(|| Connection::connect(address), Ok)?;
            Ok((exchange(&mut connection)?, connection))
        });
        let (response, connection) = outcome.await.map_err(|error| Unreachable::new(&error))?;
        self.connection = Some(connection);
        Ok(response)
    }

    async fn call<T>(&mut self, request: Request) -> Result<T, RPCError<TypeConfig>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        Ok(self.run_exchange(move |connection| connection.call_any_node(&request)).await?)
    }
}

impl RaftNetworkV2<TypeConfig> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<AppendResult<TypeConfig>, RPCError<TypeConfig>> {
        let result: StreamAppendResult<_> = self.call(Request::AppendEntries(request)).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<TypeConfig>,
        _: RPCOption,
    ) -> Result<VoteResponse<TypeConfig>, RPCError<TypeConfig>> {
        self.call(Request::Vote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<TypeConfig>,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<TypeConfig>, StreamingError<TypeConfig>> {
        // This future owns `guard`, so the blocking thread stops when it is cancelled or dropped.
        let guard = Arc::new(());
        let weak_guard = Arc::downgrade(&guard);
        let transfer = self.run_exchange(move |connection| {
            connection.write_message(&Request::InstallSnapshot(vote, meta))?;
            for entry in snapshot.into_entries() {
                weak_guard.upgrade().ok_or(io::ErrorKind::ConnectionAborted)?;
                connection.write_message(&Some(entry?))?;
            }
            connection.call_any_node(&None::<()>)
        });
        match select(pin!(transfer), pin!(cancel)).await {
            Either::Left((response, _)) => Ok(response?),
            Either::Right((closed, _)) => Err(closed.into()),
        }
    }
}
