//! The key-value state machine, and its snapshots.
//!
//! The state is durable, so building a snapshot copies nothing: it is a point-in-time view, which
//! the transport scans. The receiver ingests that stream into a new keyspace, and one synced batch
//! then makes that generation current. A crash leaves the old state or the new, and `open` removes
//! the other generation.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use skipstone::{Batch, Db, Durability, Keyspace};

use crate::command::TypeConfig;
use crate::util::{METADATA_KEYSPACE, encode, get_decoded, run_blocking};

pub type Snapshot = SnapshotOf<TypeConfig, SnapshotData>;
/// The last applied log ID and membership.
pub type AppliedState = SnapshotMetaOf<TypeConfig>;

const APPLIED_KEY: &str = "applied";
const GENERATION_KEY: &str = "generation";
const DATA_PREFIX: &str = "raft/data/";
/// `apply` commits whenever its batch reaches this size, so that no backlog exceeds a batch's limit.
const APPLY_BATCH_BYTES: usize = 4 << 20;

fn format_keyspace_name(generation: u64) -> String {
    format!("{DATA_PREFIX}{generation}")
}

/// openraft's state machine. Clones share their state; open only one for each store.
#[derive(Clone)]
pub struct StateMachine {
    db: Db,
    metadata: Keyspace,
    /// The current generation. A read holds the lock so that no install removes the keyspace.
    data: Arc<RwLock<Keyspace>>,
    next_generation: Arc<AtomicU64>,
}

impl StateMachine {
    /// Opens the state in `db`, and removes any snapshot that a crash left behind.
    pub fn open(db: &Db) -> io::Result<Self> {
        let metadata = db.keyspace(METADATA_KEYSPACE)?;
        let generation = get_decoded(&metadata, GENERATION_KEY)?.unwrap_or(0);
        let data = db.keyspace(format_keyspace_name(generation))?;
        for keyspace in db.keyspaces() {
            if keyspace.name().starts_with(DATA_PREFIX) && keyspace.name() != data.name() {
                db.remove_keyspace(keyspace.name())?;
            }
        }
        let next_generation = Arc::new(AtomicU64::new(generation + 1));
        Ok(Self { db: db.clone(), metadata, data: Arc::new(RwLock::new(data)), next_generation })
    }

    /// Reads this node's state, which may be stale. After `Raft::ensure_linearizable` it is not.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.data.read().unwrap().get(key)?)
    }

    /// Writes a received snapshot to disk, for `Raft::install_full_snapshot`. Blocks until `entries`
    /// ends. An error from `entries` discards the snapshot and leaves the state unchanged.
    pub fn stage_snapshot(
        &self,
        entries: impl Iterator<Item = io::Result<(Bytes, Bytes)>>,
    ) -> io::Result<SnapshotData> {
        let generation = self.next_generation.fetch_add(1, Ordering::Relaxed);
        let keyspace = self.db.keyspace(format_keyspace_name(generation))?;
        let staged =
            StagedGeneration { db: self.db.clone(), keyspace, generation, is_retained: false };
        staged.keyspace.try_ingest(entries)?;
        Ok(SnapshotData(Source::Staged(staged)))
    }

    fn install_generation(&self, applied: &AppliedState, snapshot: SnapshotData) -> io::Result<()> {
        let Source::Staged(mut staged) = snapshot.0 else {
            return self.install_generation(applied, self.stage_snapshot(snapshot.into_entries())?);
        };
        // Set before the write, since a write that fails may still be durable.
        staged.is_retained = true;
        let mut batch = Batch::new();
        batch.insert_in(&self.metadata, GENERATION_KEY, encode(&staged.generation)?);
        batch.insert_in(&self.metadata, APPLIED_KEY, encode(applied)?);
        self.db.write_with_durability(batch, Durability::Synced)?;
        let old_data = std::mem::replace(&mut *self.data.write().unwrap(), staged.keyspace.clone());
        self.db.remove_keyspace(old_data.name())?;
        Ok(())
    }

    async fn read_applied_state(&self) -> io::Result<AppliedState> {
        let applied = run_blocking(&self.metadata, |metadata| get_decoded(&metadata, APPLIED_KEY));
        Ok(applied.await?.unwrap_or_default())
    }
}

impl RaftStateMachine<TypeConfig> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<TypeConfig>>, StoredMembershipOf<TypeConfig>)> {
        let applied = self.read_applied_state().await?;
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<TypeConfig>>> + Unpin + Send,
    {
        let data = self.data.read().unwrap().clone();
        let mut applied = self.read_applied_state().await?;
        let mut is_exhausted = false;
        while !is_exhausted {
            let (mut batch, mut responders) = (Batch::new(), Vec::new());
            while batch.size_bytes() < APPLY_BATCH_BYTES {
                let Some((entry, responder)) = entries.try_next().await? else {
                    is_exhausted = true;
                    break;
                };
                applied.last_log_id = Some(entry.log_id);
                responders.extend(responder);
                match entry.payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(command) => command.add_to_batch(&mut batch, &data),
                    EntryPayload::Membership(membership) => {
                        applied.last_membership =
                            StoredMembership::new(applied.last_log_id, membership);
                    }
                }
            }
            // One batch holds the mutations and their log ID, so no entry is applied twice.
            batch.insert_in(&self.metadata, APPLIED_KEY, encode(&applied)?);
            run_blocking(&self.db, |db| Ok(db.write_with_durability(batch, Durability::Synced)?))
                .await?;
            responders.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let data = self.data.read().unwrap().clone();
        SnapshotBuilder { view: self.db.snapshot(), metadata: self.metadata.clone(), data }
    }

    /// Returns the latest state. Keeping the last built view would retain overwritten values.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self.get_snapshot_builder().await.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }

    async fn install_snapshot(
        &mut self,
        meta: &AppliedState,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        let applied = meta.clone();
        run_blocking(self, move |machine| machine.install_generation(&applied, snapshot)).await
    }
}

/// A point-in-time view of a [`StateMachine`].
pub struct SnapshotBuilder {
    view: skipstone::Snapshot,
    metadata: Keyspace,
    data: Keyspace,
}

impl RaftSnapshotBuilder<TypeConfig> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let metadata = self.view.keyspace(&self.metadata)?;
        let applied =
            run_blocking(&metadata, |metadata| get_decoded(&metadata, APPLIED_KEY)).await?;
        let source = Source::View(self.view.keyspace(&self.data)?);
        Ok(Snapshot { meta: applied.unwrap_or_default(), snapshot: SnapshotData(source) })
    }
}

/// A handle to a snapshot's entries, which stay on disk.
pub struct SnapshotData(Source);

enum Source {
    View(skipstone::Snapshot),
    Staged(StagedGeneration),
}

impl SnapshotData {
    /// Iterates over the entries in key order, as [`StateMachine::stage_snapshot`] requires.
    pub fn into_entries(self) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> {
        let entries = match &self.0 {
            Source::View(view) => view.iter(),
            Source::Staged(staged) => staged.keyspace.iter(),
        };
        entries.map(|entry| Ok(entry?))
    }
}

/// A received snapshot. Dropping it before its install removes its keyspace.
struct StagedGeneration {
    db: Db,
    keyspace: Keyspace,
    generation: u64,
    is_retained: bool,
}

impl Drop for StagedGeneration {
    fn drop(&mut self) {
        if !self.is_retained {
            // After an error, the next `StateMachine::open` removes the keyspace.
            _ = self.db.remove_keyspace(self.keyspace.name());
        }
    }
}
