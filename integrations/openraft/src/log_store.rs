//! The Raft log and the vote.
//!
//! openraft requires that writes become durable in order. Skipstone recovers a prefix of its commit
//! order across all keyspaces, so that holds for buffered writes too.

use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use skipstone::{Batch, Db, Durability, Keyspace, KeyspaceOptions};

use crate::command::TypeConfig;
use crate::util::{METADATA_KEYSPACE, decode, encode, get_decoded, run_blocking};

type Entry = EntryOf<TypeConfig>;
type LogId = LogIdOf<TypeConfig>;

const VOTE_KEY: &str = "vote";
const PURGED_KEY: &str = "purged";
/// A replication request ends with the entry that takes it to this size.
const REPLICATION_BATCH_BYTES: usize = 1 << 20;

/// openraft's log storage. It syncs what Raft requires, whatever the store's [`Durability`].
#[derive(Clone)]
pub struct LogStore {
    db: Db,
    log: Keyspace,
    metadata: Keyspace,
}

impl LogStore {
    /// Opens the log in `db`, or creates an empty one.
    pub fn open(db: &Db) -> io::Result<Self> {
        // The log is only scanned, so it needs no filter. This option also gives the log its own
        // SSTables, which a purge deletes without a rewrite.
        let log = db.open_keyspace("raft/log", KeyspaceOptions::new().bits_per_key(0.0))?;
        Ok(Self { db: db.clone(), log, metadata: db.keyspace(METADATA_KEYSPACE)? })
    }

    async fn write_batch(&self, batch: Batch, durability: Durability) -> io::Result<()> {
        run_blocking(&self.db, move |db| Ok(db.write_with_durability(batch, durability)?)).await
    }

    /// Reads the entries in `indexes`, and stops once it has `limit_bytes`.
    async fn read_entries(
        &self,
        indexes: (Bound<u64>, Bound<u64>),
        limit_bytes: usize,
    ) -> io::Result<Vec<Entry>> {
        let keys = (indexes.0.map(u64::to_be_bytes), indexes.1.map(u64::to_be_bytes));
        run_blocking(&self.log, move |log| {
            let (mut entries, mut size_bytes) = (Vec::<Entry>::new(), 0);
            for record in log.range::<[u8; 8]>(keys) {
                let (_, value) = record?;
                let entry: Entry = decode(&value)?;
                let expected_index = entries.last().map(|last| last.log_id.index + 1);
                if let Some(index) = expected_index.filter(|&index| index != entry.log_id.index) {
                    return Err(io::Error::other(format!("missing Raft log entry {index}")));
                }
                entries.push(entry);
                size_bytes += value.len();
                if size_bytes >= limit_bytes {
                    break;
                }
            }
            Ok(entries)
        })
        .await
    }
}

impl RaftLogReader<TypeConfig> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Send,
    {
        let indexes = (range.start_bound().cloned(), range.end_bound().cloned());
        self.read_entries(indexes, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let indexes = (Bound::Included(start), Bound::Excluded(end));
        self.read_entries(indexes, REPLICATION_BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<TypeConfig>>> {
        run_blocking(&self.metadata, |metadata| get_decoded(&metadata, VOTE_KEY)).await
    }
}

// `save_committed` keeps its default, which does nothing: `StateMachine::apply` is durable.
impl RaftLogStorage<TypeConfig> for LogStore {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<TypeConfig>> {
        run_blocking(self, |store| {
            let last_purged_log_id = get_decoded(&store.metadata, PURGED_KEY)?;
            let last_log_id = match store.log.iter().next_back().transpose()? {
                Some((_, value)) => Some(decode::<Entry>(&value)?.log_id),
                None => last_purged_log_id,
            };
            Ok(LogState { last_purged_log_id, last_log_id })
        })
        .await
    }

    async fn save_vote(&mut self, vote: &VoteOf<TypeConfig>) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.insert_in(&self.metadata, VOTE_KEY, encode(vote)?);
        self.write_batch(batch, Durability::Synced).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<TypeConfig>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut batch = Batch::new();
        for entry in entries {
            batch.insert_in(&self.log, entry.log_id.index.to_be_bytes(), encode(&entry)?);
        }
        // The entries are readable on return, so the leader replicates them during its own sync.
        self.write_batch(batch, Durability::Buffered).await?;
        let db = self.db.clone();
        tokio::task::spawn_blocking(move || callback.io_completed(db.sync().map_err(Into::into)));
        Ok(())
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogId>) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.remove_range_in(&self.log, last_log_id.next_index().to_be_bytes()..);
        self.write_batch(batch, Durability::Synced).await
    }

    async fn purge(&mut self, log_id: LogId) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.remove_range_in(&self.log, ..=log_id.index.to_be_bytes());
        batch.insert_in(&self.metadata, PURGED_KEY, encode(&log_id)?);
        self.write_batch(batch, Durability::Synced).await
    }
}
