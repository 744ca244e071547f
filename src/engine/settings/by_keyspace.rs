//! The settings of each keyspace. One that a keyspace has not set follows the store's.

use std::collections::BTreeMap;

use super::stored::{Settings, SettingsOverrides};
use crate::engine::format::{Compression, KeyspaceId};
use crate::error::Result;
use crate::filter::FilterSpec;

#[derive(Clone)]
pub struct SettingsMap {
    store: Settings,
    /// Only the keyspaces that have set something, by number.
    keyspaces: BTreeMap<u64, (SettingsOverrides, Settings)>,
    min_blob_threshold_bytes: u64,
}

impl SettingsMap {
    pub fn new(
        store: &Settings,
        overrides: impl IntoIterator<Item = (u64, SettingsOverrides)>,
    ) -> Result<Self> {
        let resolve = |(number, overrides): (u64, SettingsOverrides)| {
            overrides.apply_to(store).map(|settings| (number, (overrides, settings)))
        };
        let keyspaces: BTreeMap<_, _> =
            overrides.into_iter().map(resolve).collect::<Result<_>>()?;
        let thresholds = keyspaces.values().map(|(_, settings)| settings.blob_threshold_bytes);
        let min_blob_threshold_bytes = thresholds.fold(store.blob_threshold_bytes, u64::min);
        Ok(Self { store: store.clone(), keyspaces, min_blob_threshold_bytes })
    }

    /// The same settings for every keyspace.
    pub fn uniform(store: &Settings) -> Self {
        Self {
            store: store.clone(),
            keyspaces: BTreeMap::new(),
            min_blob_threshold_bytes: store.blob_threshold_bytes,
        }
    }

    /// Returns a copy in which keyspace `number` has `overrides`, or with `None` follows the store.
    pub fn with_overrides(
        &self,
        number: u64,
        overrides: Option<SettingsOverrides>,
    ) -> Result<Self> {
        let others = self.keyspaces.iter().filter(|(other, _)| **other != number);
        let others = others.map(|(&number, (overrides, _))| (number, overrides.clone()));
        Self::new(&self.store, others.chain(overrides.map(|overrides| (number, overrides))))
    }

    pub fn get_overrides(&self, number: u64) -> Option<&SettingsOverrides> {
        self.keyspaces.get(&number).map(|(overrides, _)| overrides)
    }

    #[inline]
    pub fn get_settings(&self, number: u64) -> &Settings {
        self.keyspaces.get(&number).map_or(&self.store, |(_, settings)| settings)
    }

    #[inline]
    pub fn get_settings_for_key(&self, internal_key: &[u8]) -> &Settings {
        if self.is_uniform() {
            &self.store
        } else {
            self.get_settings(KeyspaceId::split(internal_key).0.number)
        }
    }

    #[inline]
    pub fn is_uniform(&self) -> bool {
        self.keyspaces.is_empty()
    }

    /// No shorter value is a blob in any keyspace.
    #[inline]
    pub fn get_min_blob_threshold(&self) -> u64 {
        self.min_blob_threshold_bytes
    }

    fn iter_settings(&self) -> impl Iterator<Item = &Settings> {
        [&self.store].into_iter().chain(self.keyspaces.values().map(|(_, settings)| settings))
    }

    pub fn has_ttl(&self) -> bool {
        self.iter_settings().any(|settings| settings.ttl.is_some())
    }

    /// Whether some keyspace stores an ordinary put in another form.
    #[inline]
    pub fn may_rewrite_puts(&self, max_value_bytes: usize) -> bool {
        self.iter_settings().any(|settings| {
            settings.ttl.is_some()
                || settings.compression != Compression::None
                    && max_value_bytes as u64 >= settings.blob_threshold_bytes
        })
    }

    /// The filter for a table that starts with `internal_key`, if its keyspace has set one. The
    /// store's allocation leaves such a table alone.
    pub fn find_own_filter(&self, internal_key: &[u8]) -> Option<FilterSpec> {
        let (overrides, settings) =
            self.keyspaces.get(&KeyspaceId::split(internal_key).0.number)?;
        let is_set = overrides.filter.is_some()
            || overrides.bits_per_key.is_some()
            || overrides.prefix_filter.is_some();
        is_set.then(|| settings.filter_spec().with_bits_per_key(settings.bits_per_key))
    }

    /// Whether two internal keys can be in one table.
    pub fn can_share_table(&self, a: &[u8], b: &[u8]) -> bool {
        let get_layout = |key| {
            let settings = self.get_settings_for_key(key);
            (
                self.find_own_filter(key),
                settings.range_filter_bits_per_key,
                settings.block_bytes,
                settings.compression,
            )
        };
        get_layout(a) == get_layout(b)
    }
}
