//! The public keyspace handle. `format::keyspace_id` has the IDs, and `catalog` the stored list.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use super::access::Access;
use super::batch::Batch;
use super::handle::Db;
use super::keyspace_options::KeyspaceOptions;
use super::snapshot::Snapshot;
use super::transaction::Transaction;
use crate::engine::catalog::DEFAULT_KEYSPACE;
use crate::engine::deletion::write_deletion;
use crate::engine::format::{ScanBounds, Value};
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::metrics::KeyspaceMetrics;
use crate::engine::settings::Settings;
use crate::engine::size_estimate::estimate_keyspace_sizes;
use crate::engine::write::WriteGuard;
use crate::error::{Error, Result, check_range};

const MAX_NAME_BYTES: usize = 255;

/// One of a store's named maps, like a column family in RocksDB. It has the reads and writes of a
/// [`Db`], and keeps the store open as a clone of the `Db` does.
///
/// All keyspaces share the store's write-ahead log (WAL), LSM tree and cache. Batches, snapshots
/// and transactions can span them. [`Db::open_keyspace`] gives one settings of its own.
///
/// ```
/// # let db = skipstone::Options::new().open_in_memory()?;
/// let (users, emails) = (db.keyspace("users")?, db.keyspace("emails")?);
/// let mut batch = skipstone::Batch::new();
/// batch.insert_in(&users, "7", "ann@example.org");
/// batch.insert_in(&emails, "ann@example.org", "7");
/// db.write(batch)?;
///
/// let before = db.snapshot();
/// emails.clear()?;
/// assert_eq!((users.iter().try_count()?, emails.iter().try_count()?), (1, 0));
/// assert!(before.keyspace(&emails)?.contains_key("ann@example.org")?);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[doc(alias = "ColumnFamily")]
#[derive(Clone)]
pub struct Keyspace {
    db: Db,
    pub(super) keyspace_state: Arc<KeyspaceState>,
}

impl Db {
    /// Returns the keyspace `name`, which is created if it does not exist. A name has 1 to 255
    /// bytes. [`DEFAULT_KEYSPACE`] names the keyspace of the `Db`'s own reads and writes.
    pub fn keyspace(&self, name: impl AsRef<str>) -> Result<Keyspace> {
        let (engine, name) = (&self.engine, name.as_ref());
        check_range("the length of a keyspace's name", name.len(), 1..=MAX_NAME_BYTES)?;
        engine.scheduler.check_open()?;
        let state = engine.keyspaces.get_or_create(name, |entry| {
            if engine.scheduler.is_read_only() {
                return Err(Error::NoKeyspace {
                    name: entry.name,
                    reason: "a reader cannot create it",
                });
            }
            let mut guard = WriteGuard::acquire(engine)?;
            guard.append_catalog_entry(&entry)?;
            guard.commit()
        })?;
        Ok(Keyspace { db: self.clone(), keyspace_state: state })
    }

    /// Like [`keyspace`](Self::keyspace), and stores the `options` that are set. They apply to the
    /// writes and the tables from then on. In a read-only store they last until it is closed.
    pub fn open_keyspace(
        &self,
        name: impl AsRef<str>,
        options: KeyspaceOptions,
    ) -> Result<Keyspace> {
        let engine = &*self.engine;
        options.overrides.apply_to(&engine.settings)?;
        let keyspace = self.keyspace(name)?;
        let find_new_overrides = || {
            let settings = engine.keyspace_settings.load();
            let stored = settings.get_overrides(keyspace.number()).cloned().unwrap_or_default();
            Some(stored.update_with(&options.overrides)).filter(|overrides| *overrides != stored)
        };
        // The holder of the lock may be in a sync, for which unchanged options should not wait.
        if find_new_overrides().is_some() {
            engine.keyspaces.with_lock(|| {
                let Some(overrides) = find_new_overrides() else { return Ok(()) };
                let settings = engine.keyspace_settings.load_full();
                let updated =
                    settings.with_overrides(keyspace.number(), Some(overrides.clone()))?;
                if !engine.scheduler.is_read_only() {
                    let mut guard = WriteGuard::acquire(engine)?;
                    guard.append_keyspace_overrides(&keyspace.keyspace_state, &overrides)?;
                    guard.commit()?;
                }
                engine.keyspace_settings.store(updated);
                Ok::<_, Error>(())
            })?;
        }
        engine
            .context
            .merge_functions
            .register(options.overrides.merge_operator.flatten().as_ref());
        Ok(keyspace)
    }

    /// Every keyspace, the default one too, in the order of their names.
    pub fn keyspaces(&self) -> Vec<Keyspace> {
        let states = match self.engine.scheduler.is_forked() {
            true => vec![self.engine.keyspaces.get_default().clone()],
            false => self.engine.keyspaces.list_keyspaces(),
        };
        states
            .into_iter()
            .map(|keyspace_state| Keyspace { db: self.clone(), keyspace_state })
            .collect()
    }

    /// Clears a keyspace and removes it from the catalog, and returns whether it existed. Its
    /// handles then read nothing, and their writes return [`Error::NoKeyspace`]. The default
    /// keyspace is only cleared.
    pub fn remove_keyspace(&self, name: impl AsRef<str>) -> Result<bool> {
        let keyspaces = &self.engine.keyspaces;
        self.engine.scheduler.check_open()?;
        if self.engine.scheduler.is_read_only() {
            return Err(Error::ReadOnly);
        }
        match name.as_ref() {
            DEFAULT_KEYSPACE => self.clear_keyspace(keyspaces.get_default(), false).map(|()| true),
            name => keyspaces.remove(name, |keyspace| self.clear_keyspace(keyspace, true)),
        }
    }

    pub(super) fn describe_keyspaces(&self) -> Result<Vec<KeyspaceMetrics>> {
        let states = self.engine.keyspaces.list_keyspaces();
        let ids = Vec::from_iter(states.iter().map(|state| state.id()));
        let sizes = self.access().read(|super_version, point, _| {
            estimate_keyspace_sizes(super_version, point.sequence, &ids)
        })?;
        let keyspaces = states.iter().zip(sizes).map(|(state, size)| KeyspaceMetrics {
            name: state.name.clone(),
            number: state.id().number,
            keys: size.key_count,
            bytes: size.size_bytes,
        });
        Ok(keyspaces.collect())
    }

    fn clear_keyspace(&self, keyspace: &KeyspaceState, is_removal: bool) -> Result<()> {
        write_deletion(&self.engine, &|guard| guard.clear_keyspace(keyspace, is_removal))
    }
}

impl Keyspace {
    /// The name that it was created with.
    pub fn name(&self) -> &str {
        &self.keyspace_state.name
    }

    /// The number that identifies the keyspace in [`Db::tables`] and in a corruption report. The
    /// default keyspace is 0, and 1 is the catalog of keyspaces.
    pub fn number(&self) -> u64 {
        self.keyspace_state.id().number
    }

    /// Removes every key, in one small write, however many there are. Compaction then frees their
    /// space, once no snapshot can see them.
    pub fn clear(&self) -> Result<()> {
        self.db.clear_keyspace(&self.keyspace_state, false)
    }

    /// The settings that are in effect for this keyspace.
    pub fn settings(&self) -> Settings {
        self.db.engine.keyspace_settings.load().get_settings(self.number()).clone()
    }

    /// As [`Db::sync`], which covers all keyspaces.
    pub fn sync(&self) -> Result<()> {
        self.db.sync()
    }

    /// As [`Db::approximate_len`].
    pub fn approximate_len(&self) -> Result<u64> {
        self.access().estimate_key_count()
    }

    /// As [`Db::snapshot`], whose own reads go to this keyspace.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::take(&self.db.engine, &self.keyspace_state)
    }

    /// As [`Db::transaction`], whose own reads and writes go to this keyspace.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.snapshot())
    }

    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access(KeyspaceReader { keyspace: &self.keyspace_state, ..self.db.access().0 })
    }
}

impl Batch {
    /// Sets `key` to `value` in `keyspace`.
    pub fn insert_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) {
        self.push(Some(&keyspace.keyspace_state), key.as_ref(), Value::Put(value.as_ref()));
    }

    /// Removes `key` from `keyspace`, if it is there.
    pub fn remove_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.push(Some(&keyspace.keyspace_state), key.as_ref(), Value::Tombstone);
    }

    /// As [`remove_range`](Self::remove_range), in `keyspace`.
    pub fn remove_range_in<K: AsRef<[u8]>>(
        &mut self,
        keyspace: &Keyspace,
        bounds: impl RangeBounds<K>,
    ) {
        self.push_range_delete(Some(&keyspace.keyspace_state), ScanBounds::from_range(&bounds));
    }

    /// As [`remove_prefix`](Self::remove_prefix), in `keyspace`. The empty prefix clears it.
    pub fn remove_prefix_in(&mut self, keyspace: &Keyspace, prefix: impl AsRef<[u8]>) {
        self.push_range_delete(Some(&keyspace.keyspace_state), ScanBounds::Prefix(prefix.as_ref()));
    }

    /// As [`merge`](Self::merge), in `keyspace`.
    pub fn merge_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        operand: impl AsRef<[u8]>,
    ) {
        self.push(Some(&keyspace.keyspace_state), key.as_ref(), Value::Merge(operand.as_ref()));
    }

    /// As [`insert_with_ttl`](Self::insert_with_ttl), in `keyspace`.
    pub fn insert_with_ttl_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.push_expiring(Some(&keyspace.keyspace_state), key.as_ref(), value.as_ref(), ttl);
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.name()).finish_non_exhaustive()
    }
}
