//! The current [`SettingsMap`] of an open store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::{ArcSwap, Guard};

use super::by_keyspace::SettingsMap;

/// It repeats two properties of the map, so that an ordinary put need not load the map.
pub struct SharedSettings {
    map: ArcSwap<SettingsMap>,
    min_blob_threshold_bytes: AtomicU64,
    has_ttl: AtomicBool,
}

impl SharedSettings {
    pub fn new(map: SettingsMap) -> Self {
        Self {
            min_blob_threshold_bytes: map.get_min_blob_threshold().into(),
            has_ttl: map.has_ttl().into(),
            map: ArcSwap::from_pointee(map),
        }
    }

    #[inline]
    pub fn load(&self) -> Guard<Arc<SettingsMap>> {
        self.map.load()
    }

    pub fn load_full(&self) -> Arc<SettingsMap> {
        self.map.load_full()
    }

    pub fn store(&self, map: SettingsMap) {
        self.min_blob_threshold_bytes.store(map.get_min_blob_threshold(), Relaxed);
        self.has_ttl.store(map.has_ttl(), Relaxed);
        self.map.store(Arc::new(map));
    }

    /// No shorter value is a blob in any keyspace.
    #[inline]
    pub fn get_min_blob_threshold(&self) -> u64 {
        self.min_blob_threshold_bytes.load(Relaxed)
    }

    /// Whether every keyspace stores a put of `value` unchanged and inline.
    #[inline]
    pub fn is_plain_value(&self, value: &[u8]) -> bool {
        (value.len() as u64) < self.get_min_blob_threshold() && !self.has_ttl.load(Relaxed)
    }
}
