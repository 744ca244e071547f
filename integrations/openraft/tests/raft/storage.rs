//! openraft's storage suite, and the cases that it lacks.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::stream;
use openraft::storage::{RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::log_id;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, RaftLogReader, StorageError};
use skipstone::{Db, Options};
use skipstone_openraft::{Command, LogStore, StateMachine, TypeConfig};

pub type Entry = EntryOf<TypeConfig>;

/// Returns entries that each set the key `TERM/INDEX` to `value`.
pub fn create_entries(term: u64, indexes: Range<u64>, value: &[u8]) -> Vec<Entry> {
    let create_entry = |index| {
        let mutation = (format!("{term}/{index}").into(), Some(Bytes::copy_from_slice(value)));
        let payload = EntryPayload::Normal(Command(vec![mutation]));
        Entry { log_id: log_id::<TypeConfig>(term, 1, index), payload }
    };
    indexes.map(create_entry).collect()
}

pub async fn apply_entries(machine: &mut StateMachine, entries: Vec<Entry>) -> io::Result<()> {
    machine.apply(stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await
}

/// Returns a state machine in memory that has applied `entries`.
pub async fn create_machine(entries: Vec<Entry>) -> io::Result<(Db, StateMachine)> {
    let db = Options::new().open_in_memory()?;
    let mut machine = StateMachine::open(&db)?;
    apply_entries(&mut machine, entries).await?;
    Ok((db, machine))
}

pub fn list_data_keyspaces(db: &Db) -> Vec<String> {
    let names = db.keyspaces().into_iter().map(|keyspace| keyspace.name().to_owned());
    names.filter(|name| name.starts_with("raft/data/")).collect()
}

struct MemoryStoreBuilder;

impl StoreBuilder<TypeConfig, LogStore, StateMachine> for MemoryStoreBuilder {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<TypeConfig>> {
        let db = Options::new().open_in_memory().unwrap();
        Ok(((), LogStore::open(&db).unwrap(), StateMachine::open(&db).unwrap()))
    }
}

#[test]
fn openraft_storage_suite_passes() {
    TypeConfig::run(Suite::test_all(MemoryStoreBuilder)).unwrap();
}

#[test]
fn outgoing_snapshot_is_unchanged_by_later_apply_and_install() -> io::Result<()> {
    TypeConfig::run(async {
        let (db, mut machine) = create_machine(create_entries(1, 0..2, b"old")).await?;
        let outgoing = machine.get_current_snapshot().await?.unwrap();

        apply_entries(&mut machine, create_entries(1, 2..3, b"later")).await?;
        let (_, mut leader) = create_machine(create_entries(2, 5..6, b"new")).await?;
        let incoming = leader.get_current_snapshot().await?.unwrap();
        machine.install_snapshot(&incoming.meta, incoming.snapshot).await?;
        db.compact()?;
        assert_eq!((machine.get(b"1/0")?, machine.get(b"2/5")?), (None, Some("new".into())));

        let entries = outgoing.snapshot.into_entries().collect::<io::Result<Vec<_>>>()?;
        assert_eq!(entries, [("1/0".into(), "old".into()), ("1/1".into(), "old".into())]);
        Ok(())
    })
}

#[test]
fn snapshot_that_is_not_installed_leaves_no_keyspace() -> io::Result<()> {
    TypeConfig::run(async {
        let (db, machine) = create_machine(create_entries(1, 0..1, b"old")).await?;
        let create_record = || Ok(("1/0".into(), "new".into()));
        let truncated = [create_record(), Err(io::ErrorKind::UnexpectedEof.into())];
        let error = machine.stage_snapshot(truncated.into_iter()).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        drop(machine.stage_snapshot([create_record()].into_iter())?);

        assert_eq!(list_data_keyspaces(&db), ["raft/data/0"]);
        assert_eq!(machine.get(b"1/0")?, Some("old".into()));
        Ok(())
    })
}

#[test]
fn apply_commits_all_of_a_backlog_larger_than_one_batch() -> io::Result<()> {
    TypeConfig::run(async {
        let (_, mut machine) = create_machine(create_entries(1, 0..9, &vec![7; 1 << 20])).await?;
        let snapshot = machine.get_current_snapshot().await?.unwrap();
        assert_eq!(snapshot.meta.last_log_id.unwrap().index, 8);
        assert_eq!(snapshot.snapshot.into_entries().map(Result::unwrap).count(), 9);
        Ok(())
    })
}

#[test]
fn replication_reads_end_at_one_mebibyte() -> io::Result<()> {
    TypeConfig::run(async {
        let mut log = LogStore::open(&Options::new().open_in_memory()?)?;
        log.blocking_append(create_entries(1, 0..8, &vec![7; 400_000])).await.unwrap();
        assert_eq!(log.limited_get_log_entries(0, 8).await?.len(), 3);
        assert_eq!(log.try_get_log_entries(0..8).await?.len(), 8);
        Ok(())
    })
}

#[test]
fn missing_log_entry_is_an_error() -> io::Result<()> {
    TypeConfig::run(async {
        let db = Options::new().open_in_memory()?;
        let mut log = LogStore::open(&db)?;
        log.blocking_append(create_entries(1, 0..3, b"")).await.unwrap();
        db.keyspace("raft/log")?.remove(1_u64.to_be_bytes())?;
        let error = log.try_get_log_entries(..).await.unwrap_err();
        assert_eq!(error.to_string(), "missing Raft log entry 1");
        Ok(())
    })
}
