//! The [`KeyspaceRegistry`]. `catalog` has the stored list that it mirrors.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::catalog::{Catalog, CatalogEntry, DEFAULT_KEYSPACE};
use crate::engine::format::{KeyspaceId, MAX_ID, Sequence};
use crate::engine::keyspace_state::{InstanceId, KeyspaceState};
use crate::error::Result;

/// Owns the keyspaces that an open store has now.
pub struct KeyspaceRegistry {
    default_keyspace: Arc<KeyspaceState>,
    /// Never held during I/O, so that finding a keyspace does not wait for the creation of another.
    by_name: Mutex<BTreeMap<String, Arc<KeyspaceState>>>,
    /// Its lock is held for the whole of a creation, a removal or an update.
    last_number: Mutex<u64>,
}

impl KeyspaceRegistry {
    pub fn new(catalog: Catalog) -> Self {
        let numbers = catalog.entries.keys().copied();
        let last_number = numbers.fold(KeyspaceId::CATALOG.number, u64::max);
        let default_id = catalog.entries.get(&0).map_or(KeyspaceId::MIN, |entry| entry.id);
        let default_keyspace =
            Arc::new(KeyspaceState::new(DEFAULT_KEYSPACE.into(), default_id, InstanceId::next()));
        let registry =
            Self { default_keyspace, by_name: Mutex::default(), last_number: last_number.into() };
        registry.reload(catalog);
        registry
    }

    /// Registers exactly the keyspaces of `catalog`. Those that were registered keep their state.
    pub fn reload(&self, catalog: Catalog) {
        let (mut by_name, default_keyspace) = (self.by_name.lock(), &self.default_keyspace);
        let named = catalog.entries.into_values().filter(|entry| !entry.name.is_empty());
        let keyspaces = named.map(|CatalogEntry { id, name }| {
            by_name
                .get(&name)
                .filter(|keyspace| keyspace.id().number == id.number)
                .cloned()
                .unwrap_or_else(|| {
                    Arc::new(KeyspaceState::new(name, id, default_keyspace.instance_id))
                })
        });
        *by_name = keyspaces
            .chain([default_keyspace.clone()])
            .map(|keyspace| (keyspace.name.clone(), keyspace))
            .collect();
    }

    /// For a secondary: applies the clears and removals in `catalog`, which is the one at `sequence`. This must
    /// precede the first read at `sequence`.
    pub fn record_followed_clears(&self, catalog: &Catalog, sequence: Sequence) {
        for keyspace in self.list_keyspaces() {
            let number = keyspace.id().number;
            let id = match catalog.entries.get(&number) {
                Some(entry) if entry.name == keyspace.name => entry.id,
                None if number == KeyspaceId::MIN.number => KeyspaceId::MIN,
                // The keyspace has been removed, and no key has this generation.
                _ => KeyspaceId { number, generation: MAX_ID },
            };
            keyspace.record_followed_id(id, sequence);
        }
    }

    #[inline]
    pub fn get_default(&self) -> &Arc<KeyspaceState> {
        &self.default_keyspace
    }

    /// In the order of their names.
    pub fn list_keyspaces(&self) -> Vec<Arc<KeyspaceState>> {
        self.by_name.lock().values().cloned().collect()
    }

    /// Fails if `keyspace` belongs to another open store.
    #[inline]
    pub fn check_ownership(&self, keyspace: &KeyspaceState) -> Result<()> {
        keyspace.check_instance(self.default_keyspace.instance_id)
    }

    #[inline]
    pub fn check_writable(&self, keyspace: &KeyspaceState) -> Result<()> {
        keyspace.check_writable(self.default_keyspace.instance_id)
    }

    /// Returns the keyspace called `name`. A new one is registered once `store_entry` has succeeded.
    pub fn get_or_create(
        &self,
        name: &str,
        store_entry: impl FnOnce(CatalogEntry) -> Result<()>,
    ) -> Result<Arc<KeyspaceState>> {
        if let Some(keyspace) = self.find_keyspace(name) {
            return Ok(keyspace);
        }
        let mut last_number = self.last_number.lock();
        if let Some(keyspace) = self.find_keyspace(name) {
            return Ok(keyspace);
        }
        *last_number += 1;
        let id = KeyspaceId { number: *last_number, generation: 0 };
        store_entry(CatalogEntry { id, name: name.into() })?;
        let keyspace =
            Arc::new(KeyspaceState::new(name.into(), id, self.default_keyspace.instance_id));
        self.by_name.lock().insert(name.into(), keyspace.clone());
        Ok(keyspace)
    }

    /// Calls `update` while no keyspace can be created, removed or updated by another thread.
    pub fn with_lock<T>(&self, update: impl FnOnce() -> T) -> T {
        let _guard = self.last_number.lock();
        update()
    }

    /// Unregisters the keyspace called `name` once `store_removal` has succeeded. Returns whether
    /// there was one.
    pub fn remove(
        &self,
        name: &str,
        store_removal: impl FnOnce(&KeyspaceState) -> Result<()>,
    ) -> Result<bool> {
        let _guard = self.last_number.lock();
        let Some(keyspace) = self.find_keyspace(name) else { return Ok(false) };
        store_removal(&keyspace)?;
        Ok(self.by_name.lock().remove(name).is_some())
    }

    fn find_keyspace(&self, name: &str) -> Option<Arc<KeyspaceState>> {
        self.by_name.lock().get(name).cloned()
    }
}
