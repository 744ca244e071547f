//! The write path: a batch goes to the WAL, then to the memtable, and is then published to readers.
//!
//! ```text
//! let mut guard = WriteGuard::acquire(engine)?;
//! guard.append_batch(batch)?;
//! guard.commit()
//! ```
//!
//! A conditional write or a transaction checks its condition between the first two calls, where it
//! sees every earlier write, published or not.

use std::mem;

use crate::engine::catalog::{CatalogEntry, encode_overrides};
use crate::engine::components::Engine;
use crate::engine::format::{
    BatchEncoder, BatchSource, BlobAddress, ENTRY_OVERHEAD_BYTES, EncodedBatch, KeyspaceId,
    Mutation, Sequence, check_limits,
};
use crate::engine::full_disk::free_space_for_wal;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::memtable::{Capacity, Separation};
use crate::engine::memtable_rotation::rotate_memtable;
use crate::engine::metrics::StoreEvent;
use crate::engine::prepare::Preparer;
use crate::engine::settings::{Durability, SettingsOverrides};
use crate::engine::wal::LogRecord;
use crate::engine::write_pipeline::{CommitPoint, WriterGuard};
use crate::engine::write_stall::pace_writes;
use crate::error::Result;

/// The encoding buffer is kept for the next write, unless it has grown past this size.
const MAX_KEPT_BUFFER_BYTES: usize = 2 << 20;
/// A write polls the background work this often in each memtable, and at least every `MAX_POLL_INTERVAL_BYTES`.
const POLLS_PER_MEMTABLE: u64 = 128;
const MAX_POLL_INTERVAL_BYTES: u64 = 32 << 10;

/// The writer lock. Its holder is next in the commit order.
pub struct WriteGuard<'a> {
    engine: &'a Engine,
    writer: WriterGuard<'a>,
    durability: Durability,
}

impl<'a> WriteGuard<'a> {
    #[inline(always)]
    pub fn acquire(engine: &'a Engine) -> Result<Self> {
        Ok(Self::new(engine, engine.lock_writer()?))
    }

    #[inline]
    pub fn new(engine: &'a Engine, writer: WriterGuard<'a>) -> Self {
        Self { engine, writer, durability: engine.pipeline.get_durability() }
    }

    #[inline]
    pub fn with_durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Readers ignore the new entries until [`commit`](Self::commit) publishes their sequences.
    #[inline]
    pub fn append_batch(&mut self, batch: impl BatchSource) -> Result<()> {
        if self.writer.memtable.get_memtable().has_merges() {
            self.rewrite_hot_keys(batch.get_batch())?;
        }
        if self.engine.context.clock.is_needed()
            && let Some(mut applied) = Preparer::new(self.engine)
                .apply_expiring_merges(&*self.engine.get_super_version()?, batch.get_batch())?
        {
            return self.append_stored_batch(&mut applied);
        }
        self.append_stored_batch(batch)
    }

    #[inline]
    fn append_stored_batch(&mut self, source: impl BatchSource) -> Result<()> {
        let batch = source.get_batch();
        check_limits(0, 0, batch.size_bytes)?;
        if batch.mutation_count == 0 {
            return Ok(());
        }
        if !self.writer.memtable.has_capacity(batch.into()) {
            rotate_memtable(self.engine, &mut self.writer, batch.into())?;
        }

        let (engine @ Engine { pipeline, scheduler, context, keyspace_settings, .. }, writer) =
            (self.engine, &mut *self.writer);
        let durability = self.durability;
        let sequence = writer.memtable.get_last_sequence().plus(1);
        let (durable_sequence, batch) = (pipeline.get_durable_sequence(), Capacity::from(batch));
        scheduler.run_or_set_background_error(|| {
            let record = LogRecord {
                sequence,
                durable_sequence,
                durability,
                payload: source.get_batch().bytes,
            };
            writer.memtable.prepare_batch(source.get_batch());
            let offset = match writer.wal.writer.append(record) {
                Err(error) if free_space_for_wal(engine, &error) => {
                    writer.wal.writer.append(record)
                }
                outcome => outcome,
            }?;
            let batch_address = BlobAddress { origin: writer.wal.id.0, offset };
            let get_threshold = &|key: &[u8]| {
                keyspace_settings.load().get_settings_for_key(key).blob_threshold_bytes
            };
            writer.memtable.insert_batch(
                source,
                Separation {
                    batch_address,
                    min_threshold_bytes: keyspace_settings.get_min_blob_threshold(),
                    get_threshold,
                },
            );
            Ok(())
        })?;
        pipeline.record_write(writer.memtable.get_last_sequence());
        if writer.memtable.has_blobs() {
            writer.wal.writer.start_writeback();
        }
        if self.durability == Durability::Synced {
            writer.sync_sequence = writer.memtable.get_last_sequence();
        }
        let user_bytes = batch.size_bytes - batch.entry_count * ENTRY_OVERHEAD_BYTES;
        context.counters.add(StoreEvent::WrittenByte, user_bytes as u64);

        if writer.wal.writer.size_bytes() >= writer.next_poll_bytes {
            self.poll(batch.size_bytes as u64);
        }
        Ok(())
    }

    /// Stores the current values of the keys that `batch` merges into, if their operands have piled up.
    #[inline(never)]
    fn rewrite_hot_keys(&mut self, batch: EncodedBatch) -> Result<()> {
        for (key, max_bytes) in self.writer.hot_merges.count_batch(batch) {
            let super_version = self.engine.get_super_version()?;
            if let Some(mut put) =
                Preparer::new(self.engine).encode_current_value(&super_version, key, max_bytes)
            {
                self.writer.hot_merges.record_rewrite(key);
                self.append_stored_batch(&mut put)?;
            }
        }
        Ok(())
    }

    /// The work that is too slow for each write. The batch of `batch_bytes` is applied whether or not
    /// this succeeds, and the next write reports a lasting failure.
    #[cold]
    fn poll(&mut self, batch_bytes: u64) {
        let (engine, wal_bytes) = (self.engine, self.writer.wal.writer.size_bytes());
        let interval_bytes =
            (engine.settings.memtable_bytes / POLLS_PER_MEMTABLE).min(MAX_POLL_INTERVAL_BYTES);
        self.writer.next_poll_bytes = wal_bytes + interval_bytes;
        engine.scheduler.unpark_compaction_worker();
        engine.reserve.record_wal_size(wal_bytes);
        if batch_bytes > engine.settings.memtable_bytes {
            // Such a batch got a memtable of its own size, which should not stay in memory.
            let _ = rotate_memtable(engine, &mut self.writer, Capacity::default());
        } else if let Ok(paced_bytes) =
            pace_writes(engine, &mut self.writer, batch_bytes, interval_bytes)
        {
            self.writer.next_poll_bytes = wal_bytes + paced_bytes;
        }
    }

    /// Releases the lock, and returns once all appended batches are visible and as durable as the
    /// store promises. Other writers can append meanwhile, and share the sync.
    #[inline(always)]
    pub fn commit(self) -> Result<()> {
        let CommitPoint { last_sequence, sync_sequence } = self.get_commit_point();
        drop(self.writer);
        self.engine.pipeline.publish(last_sequence, sync_sequence, &self.engine.scheduler)
    }

    #[inline(always)]
    pub fn get_commit_point(&self) -> CommitPoint {
        let last_sequence = self.get_last_sequence();
        let is_synced = self.durability == Durability::Synced;
        CommitPoint {
            last_sequence,
            sync_sequence: if is_synced { last_sequence } else { self.writer.sync_sequence },
        }
    }

    #[inline]
    pub fn get_last_sequence(&self) -> Sequence {
        self.writer.memtable.get_last_sequence()
    }

    /// Encodes `mutations` as one batch, and appends it. Each has the ID of its keyspace, or `None`
    /// if its key is an internal key. After an error in any, nothing is written.
    #[inline(always)]
    pub fn append_mutations<'m>(
        &mut self,
        mutations: impl IntoIterator<Item = Result<(Option<KeyspaceId>, Mutation<'m>)>>,
    ) -> Result<()> {
        let mut encoder = mem::take(&mut self.writer.buffer);
        encoder.clear();
        for mutation in mutations {
            mutation.map(|(id, mutation)| encoder.push(id, mutation))?;
        }
        self.append_batch(&mut encoder)?;
        if encoder.as_batch().size_bytes <= MAX_KEPT_BUFFER_BYTES {
            self.writer.buffer = encoder;
        }
        Ok(())
    }

    pub fn append_catalog_entry(&mut self, entry: &CatalogEntry) -> Result<()> {
        let mut encoder = BatchEncoder::default();
        entry.encode(&mut encoder);
        self.append_batch(encoder.as_batch())
    }

    pub fn append_keyspace_overrides(
        &mut self,
        keyspace: &KeyspaceState,
        overrides: &SettingsOverrides,
    ) -> Result<()> {
        self.engine.keyspaces.check_writable(keyspace)?;
        let mut encoder = BatchEncoder::default();
        encode_overrides(keyspace.id().number, Some(overrides), &mut encoder);
        self.append_batch(encoder.as_batch())
    }

    /// Starts the next generation of `keyspace`, which hides all of its keys.
    pub fn clear_keyspace(&mut self, keyspace: &KeyspaceState, is_removal: bool) -> Result<()> {
        self.engine.keyspaces.check_writable(keyspace)?;
        let name = if is_removal { String::new() } else { keyspace.name.clone() };
        let (id, mut encoder) = (keyspace.id().next(), BatchEncoder::default());
        CatalogEntry { id, name }.encode(&mut encoder);
        if is_removal && self.engine.keyspace_settings.load().get_overrides(id.number).is_some() {
            encode_overrides(id.number, None, &mut encoder);
        }
        self.append_batch(encoder.as_batch())?;
        keyspace.record_clear(self.get_last_sequence(), is_removal);
        self.writer.has_cleared_keyspace = true;
        Ok(())
    }
}
