//! The transaction handles. `engine::transaction` has the algorithm.

use std::fmt;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::access::OnMismatch;
use super::batch::Batch;
use super::iter::Iter;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use crate::engine::format::{KeyspaceId, Mutation, ScanBounds};
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::prepare::Preparer;
use crate::engine::read::{Cached, Counting, LookupValue, Observer, Unobserved};
use crate::engine::transaction::{PendingValue, TransactionState};
use crate::error::Result;

/// Reads and writes that take effect at one instant, or not at all.
///
/// It reads the store as it was at its start, with its own writes on top. It takes no lock, and
/// dropping it discards its writes. [`Db::run_transaction`](crate::Db::run_transaction) has the
/// retry loop of this example built in.
///
/// ```
/// use skipstone::Error;
///
/// # let db = skipstone::Options::new().open_in_memory()?;
/// db.insert("seat/1", "ann")?;
/// loop {
///     let transaction = db.transaction();
///     let taken = transaction.prefix("seat/").try_count()?;
///     transaction.insert(format!("seat/{}", taken + 1), "bob")?;
///     match transaction.commit() {
///         Err(Error::Conflict) => continue,
///         result => break result?,
///     }
/// }
/// assert_eq!(db.get("seat/2")?, Some("bob".into()));
/// # Ok::<(), skipstone::Error>(())
/// ```
#[must_use = "a transaction writes nothing until it is committed"]
pub struct Transaction {
    snapshot: Snapshot,
    state: Mutex<TransactionState>,
}

/// A transaction's reads and writes in one keyspace. [`Transaction::keyspace`] gives one.
#[derive(Clone, Copy)]
pub struct TransactionKeyspace<'a> {
    stored: KeyspaceReader<'a>,
    state: &'a Mutex<TransactionState>,
}

impl Transaction {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, state: Mutex::default() }
    }

    /// The same transaction, in another keyspace of the same store.
    pub fn keyspace<'a>(&'a self, keyspace: &'a Keyspace) -> Result<TransactionKeyspace<'a>> {
        let stored =
            KeyspaceReader { keyspace: &keyspace.keyspace_state, ..self.snapshot.access().0 };
        stored.engine.keyspaces.check_ownership(stored.keyspace)?;
        Ok(TransactionKeyspace { stored, state: &self.state })
    }

    /// Applies all of the transaction's writes, or none. It returns [`Error::Conflict`] if, since
    /// the transaction started, another write has changed a key that it read or a key range that it
    /// iterated over, or has cleared a keyspace that it used. A read-only transaction never
    /// conflicts.
    ///
    /// If any of its reads failed, it returns [`Error::TransactionReadFailed`].
    ///
    /// [`Error::Conflict`]: crate::Error::Conflict
    /// [`Error::TransactionReadFailed`]: crate::Error::TransactionReadFailed
    pub fn commit(self) -> Result<()> {
        self.state.into_inner().commit(self.snapshot.access().engine, self.snapshot.sequence())
    }

    #[inline]
    pub(super) fn access(&self) -> TransactionAccess<'_> {
        TransactionAccess(TransactionKeyspace {
            stored: self.snapshot.access().0,
            state: &self.state,
        })
    }
}

impl<'a> TransactionKeyspace<'a> {
    #[inline]
    pub(super) fn access(&self) -> TransactionAccess<'a> {
        TransactionAccess(*self)
    }
}

/// The counterpart of [`Access`] for a transaction.
#[derive(Clone, Copy)]
pub(super) struct TransactionAccess<'a>(TransactionKeyspace<'a>);

impl<'a> TransactionAccess<'a> {
    fn lock(self) -> Result<(MutexGuard<'a, TransactionState>, KeyspaceId)> {
        let mut state = self.0.state.lock();
        state.get_keyspace_id(self.0.stored).map(|id| (state, id))
    }

    pub fn create_counting_observer(self) -> Counting<'a> {
        self.0.stored.create_counting_observer()
    }

    pub fn get<T: LookupValue>(
        self,
        key: &[u8],

        observer: &mut impl Observer,
    ) -> Result<Option<T>> {
        let (mut state, id) = self.lock()?;
        self.get_with_state(&mut state, id, key, observer)
    }

    fn get_with_state<T: LookupValue>(
        self,
        state: &mut TransactionState,
        id: KeyspaceId,
        key: &[u8],

        observer: &mut impl Observer,
    ) -> Result<Option<T>> {
        let Some(pending) = state.read_own_write(id, key) else {
            return state.record_read(self.0.stored.get(key, observer));
        };
        self.resolve_own_write(state, key, &pending, observer)
    }

    fn resolve_own_write<T: LookupValue>(
        self,
        state: &mut TransactionState,
        key: &[u8],
        pending: &PendingValue,
        observer: &mut impl Observer,
    ) -> Result<Option<T>> {
        let (reader, mut stored) = (self.0.stored, None);
        if pending.needs_stored_value() && T::NEEDS_BYTES {
            stored = state.record_read(reader.get::<Bytes>(key, observer))?;
        }
        self.apply_own_write(state, key, pending, stored, observer)
    }

    /// `stored` is the key's value at the snapshot, if `pending` and `T` need it.
    fn apply_own_write<T: LookupValue>(
        self,
        state: &mut TransactionState,
        key: &[u8],
        pending: &PendingValue,
        stored: Option<Bytes>,
        observer: &mut impl Observer,
    ) -> Result<Option<T>> {
        let reader = self.0.stored;
        let time = reader.snapshot.and_then(|point| point.time).unwrap_or_default();
        let functions = T::NEEDS_BYTES.then_some(&reader.engine.context.merge_functions);
        let value = state.record_read(pending.resolve(
            &KeyspaceId::MIN.encode_internal_key(key),
            stored.as_deref(),
            time,
            functions,
        ))?;
        if !(pending.needs_stored_value() && T::NEEDS_BYTES) {
            observer.on_finish(value.is_some(), 0);
        }
        Ok(value.map(T::from_bytes))
    }

    /// A miss tells nothing of the key, which therefore does not join the read set.
    pub fn get_cached(self, key: &[u8]) -> Result<Cached> {
        let mut state = self.0.state.lock();
        let Some(id) = state.get_cached_keyspace_id(self.0.stored)? else {
            return Ok(Cached::Miss);
        };
        let cached = match state.needs_stored_value(id, key) {
            true => state.record_read(self.0.stored.get_cached(key)),
            false => Ok(Cached::Hit(None)),
        };
        if let Ok(Cached::Miss) = cached {
            return cached;
        }
        let (stored, pending) = match (cached, state.read_own_write(id, key)) {
            (Ok(Cached::Hit(stored)), Some(pending)) => (stored, pending),
            (cached, _) => return cached,
        };
        let observer = &mut self.create_counting_observer();
        self.apply_own_write(&mut state, key, &pending, stored, observer).map(Cached::Hit)
    }

    pub fn get_many<T: LookupValue>(self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<T>>> {
        let (mut state, id) = self.lock()?;
        let own_writes =
            Vec::from_iter(keys.iter().map(|key| state.read_own_write(id, key.as_ref())));
        let other_keys =
            keys.iter().zip(&own_writes).filter_map(|(key, own)| own.is_none().then_some(key));
        let mut stored =
            state.record_read(self.0.stored.get_many(&Vec::from_iter(other_keys)))?.into_iter();
        let values = keys.iter().zip(&own_writes).map(|(key, own)| match own {
            Some(pending) => self.resolve_own_write(
                &mut state,
                key.as_ref(),
                pending,
                &mut self.create_counting_observer(),
            ),
            None => Ok(stored.next().flatten()),
        });
        values.collect()
    }

    pub fn scan(self, bounds: ScanBounds) -> Iter {
        let start = || {
            let mut state = self.lock()?.0;
            let mut scan = state.record_read(self.0.stored.start_scan(bounds))?;
            let overlay = state.track_scan(&mut scan);
            Ok((scan, Some(Box::new(overlay))))
        };
        Iter::new(self.0.stored.engine, start())
    }

    pub fn put(self, mutation: Mutation) -> Result<()> {
        mutation.check_limits()?;
        self.buffer_mutation(&mut self.0.state.lock(), mutation)
    }

    fn buffer_mutation(self, state: &mut TransactionState, mutation: Mutation) -> Result<()> {
        let KeyspaceReader { engine, keyspace, .. } = self.0.stored;
        let value = Preparer::new(engine).resolve_value(keyspace.id(), mutation)?;
        state.buffer_writes(self.0.stored, || [(keyspace, mutation.with_value(&value))])
    }

    pub fn write(self, batch: &Batch) -> Result<()> {
        batch.check_limits()?;
        let preparer = Preparer::new(self.0.stored.engine);
        let resolved = batch.prepare(&preparer, self.0.stored.keyspace, Preparer::resolve_value)?;
        let batch = resolved.as_ref().unwrap_or(batch);
        self.0
            .state
            .lock()
            .buffer_writes(self.0.stored, || batch.iter_mutations(self.0.stored.keyspace))
    }

    pub fn put_if<T: LookupValue>(
        self,
        mutation: Mutation,
        _: OnMismatch,
        is_expected: impl Fn(&Option<T>) -> bool,
    ) -> Result<Result<(), Option<T>>> {
        mutation.check_limits()?;
        let (mut state, id) = self.lock()?;
        let current = self.get_with_state(&mut state, id, mutation.key, &mut Unobserved)?;
        if !is_expected(&current) {
            return Ok(Err(current));
        }
        self.buffer_mutation(&mut state, mutation).map(Ok)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("snapshot", &self.snapshot).finish_non_exhaustive()
    }
}

impl fmt::Debug for TransactionKeyspace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.stored.keyspace.name;
        f.debug_struct("TransactionKeyspace").field("name", name).finish_non_exhaustive()
    }
}
