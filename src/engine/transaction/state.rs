//! What a transaction has read and written, and its commit.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use parking_lot::Mutex;

use super::overlay::Overlay;
use super::read_set::ReadSet;
use super::write_set::{PendingValue, WriteSet};
use crate::engine::components::Engine;
use crate::engine::format::{KeyspaceId, Mutation, Sequence, check_limits};
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::metrics::StoreEvent;
use crate::engine::prepare::compress_value;
use crate::engine::read::Scan;
use crate::engine::write::WriteGuard;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct TransactionState {
    /// Shared with the transaction's iterators.
    writes: Arc<Mutex<WriteSet>>,
    reads: ReadSet,
    /// The keyspaces that the transaction has used, by number, with their IDs at its snapshot.
    keyspaces: BTreeMap<u64, (Arc<KeyspaceState>, KeyspaceId)>,
    /// The message of the first read that failed. A scan that has started records its own.
    read_error: Option<String>,
}

impl TransactionState {
    /// Commits the buffered writes, unless a write after `snapshot` conflicts with a read.
    pub fn commit(self, engine: &Engine, snapshot: Sequence) -> Result<()> {
        engine.scheduler.check_open()?;
        if let Some(cause) = self.read_error.as_ref().or(self.reads.find_scan_error()) {
            return Err(Error::TransactionReadFailed { cause: cause.clone() });
        }
        let writes = self.writes.lock();
        if writes.mutations().next().is_none() {
            return Ok(());
        }

        let settings = engine.keyspace_settings.load();
        let compress =
            |Mutation { key, value }| compress_value(settings.get_settings_for_key(key), value);
        let compressed = if settings.may_rewrite_puts(usize::MAX) {
            writes.mutations().map(compress).collect()
        } else {
            Vec::new()
        };
        let mutations = writes.mutations().zip(compressed.iter().chain(iter::repeat(&None)));
        let mut guard = WriteGuard::acquire(engine)?;
        let has_conflict = guard.get_last_sequence() > snapshot
            && (self.keyspaces.values().any(|(keyspace, id)| keyspace.id() != *id)
                || self.reads.has_changed(&*engine.get_super_version()?, snapshot)?);
        if !has_conflict {
            guard.append_mutations(
                mutations.map(|(mutation, compressed)| Ok((None, mutation.with_value(compressed)))),
            )?;
        }
        guard.commit()?;
        engine.context.counters.add(StoreEvent::Conflict, has_conflict.into());
        if has_conflict { Err(Error::Conflict) } else { Ok(()) }
    }

    /// Passes on the result of a read from the store, and records its error. An [`Error::Merge`] is
    /// not recorded: it depends only on the key's entries, which the commit validates.
    pub fn record_read<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if !matches!(error, Error::Merge { .. }) {
                self.read_error.get_or_insert_with(|| error.to_string());
            }
        })
    }

    /// Returns the ID that the keyspace of `reader` had at the snapshot.
    pub fn get_keyspace_id(&mut self, reader: KeyspaceReader) -> Result<KeyspaceId> {
        if let Some(id) = self.find_used_keyspace(reader) {
            return reader.engine.scheduler.check_open().map(|()| id);
        }
        let id = self.record_read(reader.read(|_, _, id| Ok(id)))?;
        self.keyspaces.insert(id.number, (reader.keyspace.clone(), id));
        Ok(id)
    }

    /// Like [`get_keyspace_id`](Self::get_keyspace_id), but `None` if that needs I/O.
    pub fn get_cached_keyspace_id(&mut self, reader: KeyspaceReader) -> Result<Option<KeyspaceId>> {
        if self.find_used_keyspace(reader).is_none() {
            let Some(id) = self.record_read(reader.read_cached(|_, _, id| Ok(id)))? else {
                return Ok(None);
            };
            self.keyspaces.insert(id.number, (reader.keyspace.clone(), id));
        }
        self.get_keyspace_id(reader).map(Some)
    }

    fn find_used_keyspace(&self, reader: KeyspaceReader) -> Option<KeyspaceId> {
        self.keyspaces.get(&reader.keyspace.id().number).map(|&(_, id)| id)
    }

    /// Whether a read of `key` depends on the snapshot, and not only on the transaction's own writes.
    pub fn needs_stored_value(&self, id: KeyspaceId, key: &[u8]) -> bool {
        let own = self.writes.lock().get(&id.encode_internal_key(key));
        own.as_ref().is_none_or(PendingValue::needs_stored_value)
    }

    /// Returns the transaction's own write to `key`. Unless that decides its value, `key` joins the read set.
    pub fn read_own_write(&mut self, id: KeyspaceId, key: &[u8]) -> Option<PendingValue> {
        let own = self.writes.lock().get(&id.encode_internal_key(key));
        if own.as_ref().is_none_or(PendingValue::needs_stored_value) {
            self.reads.add_key(id, key);
        }
        own
    }

    /// Adds `scan` to the read set, and returns the overlay of the writes so far.
    pub fn track_scan(&mut self, scan: &mut Scan) -> Overlay {
        let overlay = Overlay::new(self.writes.clone(), scan);
        self.reads.add_scan(overlay.progress.clone());
        overlay
    }

    /// Buffers all of the mutations that `list_mutations` yields, or none. `reader` is at the snapshot.
    pub fn buffer_writes<'a, I>(
        &mut self,
        reader: KeyspaceReader,
        list_mutations: impl Fn() -> I,
    ) -> Result<()>
    where
        I: IntoIterator<Item = (&'a Arc<KeyspaceState>, Mutation<'a>)>,
    {
        reader.engine.scheduler.check_writable()?;
        let mut max_bytes = self.writes.lock().size_bytes;
        for (keyspace, mutation) in list_mutations() {
            reader.engine.keyspaces.check_writable(keyspace)?;
            let id = self.get_keyspace_id(KeyspaceReader { keyspace, ..reader })?;
            max_bytes += id.get_prefix_len(mutation.key) + mutation.size_bytes();
        }
        check_limits(0, 0, max_bytes)?;
        for (keyspace, Mutation { key, value }) in list_mutations() {
            let key = self
                .get_keyspace_id(KeyspaceReader { keyspace, ..reader })?
                .encode_internal_key(key);
            self.writes.lock().put(Mutation { key: &key, value });
        }
        Ok(())
    }
}
