//! Adds sorted entries as a new run, without the WAL or a memtable.
//!
//! The tables are written under no lock. Their commit then takes one sequence, like a write, and the
//! manifest gives it to all of their entries.

use std::sync::Arc;

use bytes::Bytes;

use crate::engine::components::Engine;
use crate::engine::cursor::Cursor;
use crate::engine::format::{
    Entry, KeyspaceId, Mutation, OwnedValue, Sequence, TableMetadata, Value, compare,
    extract_user_key,
};
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::prepare::Preparer;
use crate::engine::run_writer::{RunOutput, RunSpec};

use crate::engine::compaction::WriteLoad;
use crate::engine::flush::flush_immutable_memtable;
use crate::engine::maintenance::run_due_steps;
use crate::engine::memtable::{Capacity, MemtableWriter};
use crate::engine::memtable_rotation::{flush_active_memtable, rotate_memtable};
use crate::engine::metrics::StoreEvent;
use crate::engine::settings::Background;
use crate::engine::version::{CommitMode, VersionEdit};
use crate::engine::write_pipeline::ActiveWriter;
use crate::engine::write_stall::wait_for_write_capacity;
use crate::error::{Error, Result};

pub fn ingest<K: AsRef<[u8]>, V: AsRef<[u8]>>(
    engine: &Engine,
    keyspace: &KeyspaceState,
    entries: impl Iterator<Item = Result<(K, V)>>,
) -> Result<()> {
    engine.scheduler.check_writable()?;
    engine.keyspaces.check_writable(keyspace)?;
    let Some(cursor) = IngestCursor::start(Preparer::new(engine), keyspace.id(), entries)? else {
        return Ok(());
    };
    // This leaves less to flush under the writer lock.
    flush_active_memtable(engine)?;
    engine.versions.start_mirror()?;
    let super_version = engine.get_super_version()?;
    let writer = engine
        .create_run_writer(engine.filters.plan_flush(&super_version.version), &super_version.blobs);
    drop(super_version);
    let spec = RunSpec {
        table_bytes: Some(engine.settings.effective_table_bytes()),
        flushed_sequence: engine.versions.lock_manifest().state.flushed_sequence,
        is_ingest: true,
        ..RunSpec::default()
    };
    let output = writer.write_run(vec![cursor], &spec)?;
    // No compaction would drop the keys of a removed keyspace that the catalog no longer lists.
    let mut writer = engine
        .lock_writer()
        .and_then(|writer| engine.keyspaces.check_writable(keyspace).map(|()| writer))
        .inspect_err(|_| output.discard_files(engine.get_directory()))?;
    commit_ingested_run(engine, &mut writer, output)
}

/// Gives `run` the next sequence, and commits it as the newest run.
fn commit_ingested_run(engine: &Engine, writer: &mut ActiveWriter, run: RunOutput) -> Result<()> {
    let sequence = writer.memtable.get_last_sequence().plus(1);
    let memtable = prepare_ingest(engine, writer, sequence)
        .inspect_err(|_| run.discard_files(engine.get_directory()))?;
    let assign_sequence = |table: &Arc<TableMetadata>| {
        Arc::new(TableMetadata {
            properties: table.properties.with_ingest_sequence(sequence),
            ..**table
        })
    };
    let edit = VersionEdit {
        added_tables: run.tables.iter().map(assign_sequence).collect(),
        added_blob_files: run.blob_files,
        flushed_sequence: Some(sequence),
        ..VersionEdit::default()
    };
    // Until the sequence is visible, no compaction may drop the entries that the run hides.
    let snapshot =
        engine.snapshots.acquire(|| engine.pipeline.get_visible_sequence(), &engine.context.clock);
    let outcome = engine.commit_edit(edit, CommitMode::Append).and_then(|added_bytes| {
        engine.versions.install_memtable(memtable.get_memtable())?;
        engine.pipeline.rotate(writer, memtable)?;
        engine.pipeline.record_ingest(sequence);
        Ok(added_bytes)
    });
    engine.snapshots.release(snapshot);
    engine.context.counters.add(StoreEvent::FlushedByte, outcome?);
    let user_bytes =
        run.tables.iter().map(|table| table.properties.count_entries(|_| true).size_bytes);
    engine.context.counters.add(StoreEvent::WrittenByte, user_bytes.sum());
    if engine.background == Background::Inline {
        run_due_steps(engine, WriteLoad::Busy)?;
    }
    Ok(())
}

/// Flushes the memtables, since the manifest will say that the tables hold every mutation through
/// `sequence`. Returns the memtable for the mutations after it.
fn prepare_ingest(
    engine: &Engine,
    writer: &mut ActiveWriter,
    sequence: Sequence,
) -> Result<MemtableWriter> {
    if !writer.memtable.get_memtable().is_empty() {
        rotate_memtable(engine, writer, Capacity::default())?;
    }
    flush_immutable_memtable(engine)?;
    wait_for_write_capacity(engine, writer)?;
    engine.create_memtable(Capacity::default(), sequence)
}

/// Checks the caller's entries, and gives them internal keys.
struct IngestCursor<'a, I, V> {
    preparer: Preparer<'a>,
    id: KeyspaceId,
    entries: I,
    next_index: u64,
    key: Vec<u8>,
    value: Option<V>,
    /// Replaces `value` in a keyspace with a time to live.
    expiring: Option<OwnedValue>,
}

impl<'a, K, V, I> IngestCursor<'a, I, V>
where
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    I: Iterator<Item = Result<(K, V)>>,
{
    fn start(preparer: Preparer<'a>, id: KeyspaceId, entries: I) -> Result<Option<Self>> {
        let mut cursor = Self {
            preparer,
            id,
            entries,
            next_index: 0,
            key: Vec::new(),
            value: None,
            expiring: None,
        };
        Ok(cursor.advance()?.then_some(cursor))
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>, I> Cursor for IngestCursor<'_, I, V>
where
    I: Iterator<Item = Result<(K, V)>>,
{
    #[inline]
    fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let value = self
            .expiring
            .as_ref()
            .map(OwnedValue::as_value)
            .or_else(|| Some(Value::Put(self.value.as_ref()?.as_ref())));
        value.into_iter().map(|value| Entry { sequence: Sequence::ZERO, value })
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        let Some((key, value)) = self.entries.next().transpose()? else { return Ok(false) };
        let mutation = Mutation { key: key.as_ref(), value: Value::Put(value.as_ref()) };
        mutation.check_limits()?;
        if self.next_index > 0 && compare(mutation.key, extract_user_key(&self.key)).is_le() {
            return Err(Error::OutOfOrder {
                index: self.next_index,
                key: Bytes::copy_from_slice(mutation.key),
            });
        }
        self.key.clear();
        self.id.put_key(mutation.key, &mut self.key);
        self.expiring = self.preparer.resolve_value(self.id, mutation)?;
        self.value = Some(value);
        self.next_index += 1;
        Ok(true)
    }
}
