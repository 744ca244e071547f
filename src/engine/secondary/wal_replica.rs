//! A secondary's memtables. Each WAL record is read once, and a memtable is dropped when the manifest
//! says that tables hold its mutations.

use std::sync::Arc;

use crate::engine::directory::Directory;
use crate::engine::format::{
    EncodedBatch, FileType, KeyspaceId, ManifestState, Sequence, Value, WalId,
};
use crate::engine::memtable::{Capacity, Memtable, MemtableWriter};
use crate::engine::settings::Durability;
use crate::engine::table::TableContext;
use crate::engine::version::Manifest;
use crate::engine::wal::{
    DecodedBatch, LOG_HEADER_BYTES, LogChunk, LogFollower, LogId, create_gap_error,
    create_separation,
};
use crate::error::{IoContext, Result};

#[derive(Default)]
pub struct WalReplica {
    /// Both are ordered oldest first. A memtable holds records of one WAL.
    logs: Vec<(WalId, LogFollower)>,
    memtables: Vec<(WalId, MemtableWriter)>,
    last_sequence: Sequence,
    /// Set by each mutation of the catalog, and cleared by the owner.
    pub has_catalog_writes: bool,
}

/// Why the replay of one WAL has ended.
#[derive(PartialEq, Eq)]
enum ReplayEnd {
    /// The next record waits for its sync.
    UnsyncedRecord,
    /// No record with the next sequence follows.
    Gap,
}

impl WalReplica {
    pub fn get_last_sequence(&self) -> Sequence {
        self.last_sequence
    }

    /// Newest first.
    pub fn list_memtables(&self) -> Vec<Arc<Memtable>> {
        self.memtables.iter().rev().map(|(_, writer)| writer.get_memtable().clone()).collect()
    }

    /// Drops what `state` has in tables, and opens its new WALs.
    pub fn apply_manifest(&mut self, state: &ManifestState, directory: &Directory) -> Result<()> {
        self.memtables.retain(|(_, writer)| writer.get_last_sequence() > state.flushed_sequence);
        self.logs.retain(|(id, _)| state.wal_ids.contains(id));
        let is_contiguous = match self.memtables.first() {
            Some((id, writer)) => {
                state.wal_ids.contains(id)
                    && writer.get_memtable().get_first_sequence() == state.flushed_sequence.plus(1)
            }
            None => self.last_sequence <= state.flushed_sequence,
        };
        if !is_contiguous {
            // The store's files have been replaced, as by a restore.
            *self = Self::default();
        }
        self.last_sequence = self.last_sequence.max(state.flushed_sequence);
        for &id in &state.wal_ids {
            if self.logs.iter().all(|&(open_id, _)| open_id != id) {
                self.logs
                    .push((id, LogFollower::open(directory, LogId::Wal(id), LOG_HEADER_BYTES)?));
            }
        }
        Ok(())
    }

    /// The unread bytes of each WAL.
    pub fn read_chunks(&self) -> Result<Vec<LogChunk>> {
        self.logs.iter().map(|(_, log)| log.read_chunk()).collect()
    }

    /// Inserts the records of `chunks` while their sequences are contiguous, and stops at a synced
    /// write after `synced_sequence`. A gap is corruption if a later record says that it was durable.
    pub fn replay_chunks(
        &mut self,
        chunks: &[LogChunk],
        synced_sequence: Sequence,
        manifest: &Manifest,
        context: &TableContext,
    ) -> Result<()> {
        let (mut durable_sequence, mut end_offsets, mut gap_index) =
            (manifest.state.durable_sequence, Vec::new(), 0);
        for (index, chunk) in chunks.iter().enumerate() {
            let (offset, end) =
                self.replay_chunk(index, chunk, synced_sequence, manifest, context)?;
            if offset > chunk.get_start_offset() {
                gap_index = index;
            }
            end_offsets.push(offset);
            if end == ReplayEnd::UnsyncedRecord {
                break;
            }
            if self.logs[index].1.has_unexamined_tail(chunk, offset) {
                durable_sequence =
                    durable_sequence.max(chunk.find_durable_sequence(offset, self.last_sequence));
            }
        }
        if self.last_sequence < durable_sequence
            && let Some((_, log)) = self.logs.get(gap_index)
        {
            let expected = self.last_sequence.plus(1);
            return Err(create_gap_error(
                log.get_path(),
                end_offsets[gap_index],
                expected,
                durable_sequence,
            ));
        }
        for (((_, log), chunk), offset) in self.logs.iter_mut().zip(chunks).zip(end_offsets) {
            log.advance_to(chunk, offset);
        }
        Ok(())
    }

    /// Returns the offset of the first record that it has not replayed. It skips the records that
    /// a failed attempt has replayed.
    fn replay_chunk(
        &mut self,
        index: usize,
        chunk: &LogChunk,
        synced_sequence: Sequence,
        Manifest { settings, .. }: &Manifest,
        context: &TableContext,
    ) -> Result<(usize, ReplayEnd)> {
        let (id, log) = &self.logs[index];
        let (id, format_version, path) = (*id, log.get_format_version(), log.get_path().to_owned());
        let mut offset = chunk.get_start_offset();
        for (record, end) in chunk.iter_records(self.last_sequence) {
            if record.sequence > self.last_sequence.plus(1) {
                break;
            }
            if record.sequence > self.last_sequence {
                if record.durability == Durability::Synced && record.sequence > synced_sequence {
                    return Ok((offset, ReplayEnd::UnsyncedRecord));
                }
                let decoded = DecodedBatch::decode(&record, format_version).map_err(|error| {
                    FileType::WAL.convert_error(error, &path, offset as u64, "batch")
                })?;
                let batch = decoded.as_batch();
                self.observe_mutations(batch, context);
                let writer = self
                    .reserve_capacity(id, batch.into(), settings.memtable_bytes, context)
                    .with_io_context("allocate a memtable for", &path)?;
                let payload_offset = end - record.payload.len();
                writer.prepare_batch(batch);
                writer.insert_batch(
                    batch,
                    create_separation(
                        id,
                        format_version,
                        payload_offset,
                        settings.blob_threshold_bytes,
                    ),
                );
                self.last_sequence = writer.get_last_sequence();
            }
            offset = end;
        }
        Ok((offset, ReplayEnd::Gap))
    }

    fn observe_mutations(&mut self, batch: EncodedBatch, context: &TableContext) {
        for mutation in batch.iter() {
            let keyspace_id = KeyspaceId::split(mutation.key).0;
            self.has_catalog_writes |= keyspace_id == KeyspaceId::CATALOG;
            if let Value::Expiring(_) = mutation.value {
                context.clock.mark_expiring(keyspace_id);
            }
        }
    }

    /// Returns a memtable of WAL `id` that has the `required` capacity.
    fn reserve_capacity(
        &mut self,
        id: WalId,
        required: Capacity,
        memtable_bytes: u64,
        context: &TableContext,
    ) -> std::io::Result<&mut MemtableWriter> {
        let successor = match self.memtables.last() {
            Some((last_id, writer)) if *last_id == id && writer.has_capacity(required) => None,
            Some((_, writer)) => Some(writer.create_successor(memtable_bytes, required)?),
            None => {
                let empty =
                    MemtableWriter::new(Capacity::default(), self.last_sequence, &context.hasher)?;
                Some(empty.create_successor(memtable_bytes, required)?)
            }
        };
        self.memtables.extend(successor.map(|writer| (id, writer)));
        let last_index = self.memtables.len() - 1;
        Ok(&mut self.memtables[last_index].1)
    }
}
