//! Repairs a salvaged store's catalog where corruption has lost entries, so that its keys stay
//! reachable.

use std::collections::{BTreeMap, HashSet};

use super::salvage_source::SalvageSource;
use crate::engine::catalog::{Catalog, CatalogEntry, DEFAULT_KEYSPACE, is_user_keyspace};
use crate::engine::cursor::{Cursor, advance_cursor};
use crate::engine::format::{BatchEncoder, Field, KeyspaceId, Mutation, ScanBounds, Value};
use crate::engine::settings::SettingsOverrides;
use crate::engine::version::LevelMetadata;
use crate::error::{Error, Result};

/// The readable part of a catalog, and the mutations that make it valid.
#[derive(Default)]
pub struct CatalogRepair {
    catalog: Catalog,
    mutations: BatchEncoder,
}

impl CatalogRepair {
    /// A keyspace whose settings are malformed gets those of the store.
    pub fn read(source: &SalvageSource) -> Result<Self> {
        let (range, mut repair) =
            (KeyspaceId::CATALOG.range(ScanBounds::Prefix(&[])), Self::default());
        let mut cursor = source.open_cursor(&range)?;
        while let Some(current) = cursor.as_ref().filter(|current| range.ends_after(current.key()))
        {
            let (key, value) = (current.key(), current.newest().value.get_inline_value());
            match value.map_or(Ok(()), |value| repair.catalog.add_stored_entry(key, value)) {
                Err(error @ Error::Corrupt { .. }) => {
                    tracing::warn!(%error, "the salvage resets the settings of a keyspace");
                    let mut value = Vec::new();
                    SettingsOverrides::default().encode(&mut value);
                    repair.mutations.push(None, Mutation { key, value: Value::Put(&value) });
                }
                result => result?,
            }
            advance_cursor(&mut cursor)?;
        }
        Ok(repair)
    }

    /// The settings of the keyspaces that have their own, by number.
    pub fn get_overrides(&self) -> &BTreeMap<u64, SettingsOverrides> {
        &self.catalog.overrides
    }

    /// Returns the repaired catalog of the store with `levels`, and the entries that changed.
    pub fn finish(mut self, levels: &LevelMetadata) -> (Catalog, BatchEncoder) {
        repair_entries(&mut self.catalog, levels, &mut self.mutations);
        (self.catalog, self.mutations)
    }
}

/// Gives each keyspace in `levels` its newest generation there, and a unique name.
fn repair_entries(catalog: &mut Catalog, levels: &LevelMetadata, mutations: &mut BatchEncoder) {
    let create_placeholder_name = |number| match number {
        0 => DEFAULT_KEYSPACE.to_owned(),
        _ => format!("lost-{number}"),
    };
    let ids = levels.iter_tables().flat_map(|table| &table.properties.keyspaces).map(|&(id, _)| id);
    for id in ids.filter(|&id| is_user_keyspace(id) && id != KeyspaceId::MIN) {
        let known = catalog.entries.get(&id.number);
        if known.is_none_or(|known| known.id < id) {
            let entry = CatalogEntry {
                id,
                name: known.map_or(create_placeholder_name(id.number), |known| known.name.clone()),
            };
            entry.encode(mutations);
            catalog.entries.insert(id.number, entry);
        }
    }
    // A name is there twice if a removal was lost, and the later keyspace keeps it.
    let mut names = HashSet::new();
    for entry in catalog.entries.values_mut().rev().filter(|entry| !entry.name.is_empty()) {
        if !names.insert(entry.name.clone()) {
            entry.name = create_placeholder_name(entry.id.number);
            entry.encode(mutations);
        }
    }
}
