//! The public write batch.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::format::{
    BatchEncoder, EncodedBatch, KeyspaceId, Mutation, OwnedValue, ScanBounds, Timestamp, Value,
    check_limits, with_range_tombstone,
};
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::prepare::Preparer;
use crate::error::Result;

/// Mutations that [`Db::write`](crate::Db::write) applies atomically.
///
/// They apply in order. Building a batch cannot fail: `write` rejects one that exceeds
/// a limit. [`insert_in`](Self::insert_in) and [`remove_in`](Self::remove_in) let it span
/// keyspaces.
///
/// ```
/// # let db = skipstone::Options::new().open_in_memory()?;
/// let mut batch = skipstone::Batch::new();
/// batch.insert("bob", "guest");
/// batch.remove("alice");
/// db.write(batch)?;
/// assert!(db.contains_key("bob")?);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[doc(alias = "WriteBatch")]
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Holds user keys, since a keyspace's ID is known only when the batch is written.
    encoder: BatchEncoder,
    /// The mutation indexes at which the keyspace changes. `None` is the keyspace that `write` is
    /// called on.
    keyspace_switches: Vec<(usize, Option<Arc<KeyspaceState>>)>,
    /// Whether some key needs an id even in the default keyspace.
    needs_ids: bool,
    /// Whether there is a merge, or a put with a time to live.
    needs_preparation: bool,
    max_key_bytes: usize,
    max_value_bytes: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value`.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.push(None, key.as_ref(), Value::Put(value.as_ref()));
    }

    /// Removes `key`, if it is there.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) {
        self.push(None, key.as_ref(), Value::Tombstone);
    }

    /// As [`Db::remove_range`](crate::Db::remove_range). It removes the batch's earlier keys too.
    pub fn remove_range<K: AsRef<[u8]>>(&mut self, bounds: impl RangeBounds<K>) {
        self.push_range_delete(None, ScanBounds::from_range(&bounds));
    }

    /// As [`Db::remove_prefix`](crate::Db::remove_prefix).
    pub fn remove_prefix(&mut self, prefix: impl AsRef<[u8]>) {
        self.push_range_delete(None, ScanBounds::Prefix(prefix.as_ref()));
    }

    /// As [`Db::merge`](crate::Db::merge).
    pub fn merge(&mut self, key: impl AsRef<[u8]>, operand: impl AsRef<[u8]>) {
        self.push(None, key.as_ref(), Value::Merge(operand.as_ref()));
    }

    /// As [`Db::insert_with_ttl`](crate::Db::insert_with_ttl). The time counts from the write.
    pub fn insert_with_ttl(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.push_expiring(None, key.as_ref(), value.as_ref(), ttl);
    }

    /// The number of mutations.
    pub fn len(&self) -> usize {
        self.encoder.as_batch().mutation_count
    }

    /// Whether there are no mutations.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batch's size in a memtable: its keys, its values, and 16 bytes per mutation.
    pub fn size_bytes(&self) -> usize {
        self.encoder.as_batch().size_bytes
    }

    /// Removes all mutations, and keeps the allocated memory.
    pub fn clear(&mut self) {
        self.encoder.clear();
        *self = Self { encoder: std::mem::take(&mut self.encoder), ..Self::default() };
    }

    #[inline]
    pub(crate) fn push(
        &mut self,
        keyspace_state: Option<&Arc<KeyspaceState>>,
        key: &[u8],
        value: Value,
    ) {
        let current =
            self.keyspace_switches.last().and_then(|(_, keyspace_state)| keyspace_state.as_ref());
        if keyspace_state.map(Arc::as_ptr) != current.map(Arc::as_ptr) {
            self.keyspace_switches.push((self.len(), keyspace_state.cloned()));
        }
        self.needs_ids |= KeyspaceId::MIN.get_prefix_len(key) > 0;
        self.needs_preparation |= matches!(value, Value::Merge(_) | Value::Expiring(_));
        let mutation = Mutation { key, value };
        let (key_bytes, value_bytes) = mutation.get_limited_lengths();
        self.max_key_bytes = self.max_key_bytes.max(key_bytes);
        self.max_value_bytes = self.max_value_bytes.max(value_bytes);
        self.encoder.count_mutation(mutation.size_bytes());
        // A batch that will be rejected need not be copied.
        if self.check_limits().is_ok() {
            self.encoder.reserve_initial_capacity();
            self.encoder.encode_mutation(None, mutation);
        }
    }

    #[inline]
    pub(crate) fn check_limits(&self) -> Result<()> {
        check_limits(self.max_key_bytes, self.max_value_bytes, self.size_bytes())
    }

    /// Returns a copy with the values that `prepare` gives, unless it would give none.
    #[inline]
    pub(crate) fn prepare<'p>(
        &self,
        preparer: &Preparer<'p>,
        default_keyspace: &Arc<KeyspaceState>,
        prepare: impl Fn(&Preparer<'p>, KeyspaceId, Mutation) -> Result<Option<OwnedValue>>,
    ) -> Result<Option<Self>> {
        if !self.needs_preparation && !preparer.settings.may_rewrite_puts(self.max_value_bytes) {
            return Ok(None);
        }
        let mut encoder = BatchEncoder::default();
        for (keyspace, mutation) in self.iter_mutations(default_keyspace) {
            encoder.push(None, mutation.with_value(&prepare(preparer, keyspace.id(), mutation)?));
        }
        Ok(Some(Self { encoder, keyspace_switches: self.keyspace_switches.clone(), ..*self }))
    }

    pub(crate) fn push_range_delete(
        &mut self,
        keyspace: Option<&Arc<KeyspaceState>>,
        bounds: ScanBounds,
    ) {
        with_range_tombstone(bounds, |mutation| self.push(keyspace, mutation.key, mutation.value));
    }

    pub(crate) fn push_expiring(
        &mut self,
        keyspace: Option<&Arc<KeyspaceState>>,
        key: &[u8],
        value: &[u8],
        ttl: Duration,
    ) {
        let value = OwnedValue::with_expiry(Value::Put(value), Some(Timestamp::from_duration(ttl)));
        self.push(keyspace, key, value.as_value());
    }

    /// The encoded batch, if in keyspace `id` each of its user keys equals its internal key.
    #[inline]
    pub(crate) fn get_encoded(&self, id: KeyspaceId) -> Option<EncodedBatch<'_>> {
        (id == KeyspaceId::MIN && self.keyspace_switches.is_empty() && !self.needs_ids)
            .then(|| self.encoder.as_batch())
    }

    /// Each mutation with its keyspace, for a batch that is written to `default_keyspace`.
    pub(crate) fn iter_mutations<'a>(
        &'a self,
        default_keyspace: &'a Arc<KeyspaceState>,
    ) -> impl Iterator<Item = (&'a Arc<KeyspaceState>, Mutation<'a>)> {
        let (mut keyspace_switches, mut current) =
            (self.keyspace_switches.iter().peekable(), default_keyspace);
        self.encoder.as_batch().iter().enumerate().map(move |(index, mutation)| {
            if let Some((_, keyspace_state)) = keyspace_switches.next_if(|switch| switch.0 == index)
            {
                current = keyspace_state.as_ref().unwrap_or(default_keyspace);
            }
            (current, mutation)
        })
    }
}

impl AsRef<Batch> for Batch {
    fn as_ref(&self) -> &Self {
        self
    }
}
