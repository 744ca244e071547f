//! The entry point of every read: it fixes the data, the sequence and the keyspace ID that the read uses.

use std::sync::Arc;

use bytes::Bytes;

use crate::engine::read::{Cached, LookupValue, get, get_cached, get_many};

use crate::engine::catalog::CatalogEntry;
use crate::engine::components::Engine;
use crate::engine::format::{KeyspaceId, ReadPoint, ScanBounds, Sequence};
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::metrics::StoreEvent;
use crate::engine::read::{Counting, Observer, Scan, Unobserved};
use crate::engine::size_estimate::{estimate_keyspace_sizes, estimate_range_bytes};
use crate::engine::version::SuperVersion;
use crate::error::{Error, Result};

/// Reads one keyspace, at a snapshot or at the present.
#[derive(Clone, Copy)]
pub struct KeyspaceReader<'a> {
    pub engine: &'a Arc<Engine>,
    pub keyspace: &'a Arc<KeyspaceState>,
    /// `None` is the latest visible sequence, and the present time.
    pub snapshot: Option<ReadPoint>,
    /// What a secondary's snapshot reads in place of the current super version.
    pub pinned_super_version: Option<&'a SuperVersion>,
}

impl<'a> KeyspaceReader<'a> {
    /// The observer that feeds the metrics.
    pub fn create_counting_observer(self) -> Counting<'a> {
        Counting(&self.engine.context.counters)
    }

    /// Calls `read` with a super version, a sequence and a keyspace ID of one point in time.
    #[inline]
    pub fn read<T>(
        self,
        read: impl FnOnce(&SuperVersion, ReadPoint, KeyspaceId) -> Result<T>,
    ) -> Result<T> {
        self.read_super_version(|super_version, point| {
            let id = self
                .keyspace
                .get_id_at(point.sequence)
                .map_or_else(|| self.find_earlier_id(super_version, point.sequence), Ok)?;
            read(super_version, point, id)
        })
    }

    #[inline]
    fn read_super_version<T>(
        self,
        read: impl FnOnce(&SuperVersion, ReadPoint) -> Result<T>,
    ) -> Result<T> {
        self.engine.scheduler.check_not_forked()?;
        // Load the super version first. A later one may lack entries that the sequence needs.
        let super_version = self.engine.versions.borrow_super_version();
        let Some(current) = super_version.as_deref() else { return Err(Error::Closed) };
        let super_version = self.pinned_super_version.unwrap_or(current);
        let point =
            self.snapshot.unwrap_or_else(|| self.engine.get_read_sequence(super_version).into());
        self.engine.scheduler.prefer_closed_error(read(super_version, point))
    }

    /// The keyspace has been cleared since `sequence`, so its ID at that time is in the catalog.
    #[cold]
    fn find_earlier_id(
        self,
        super_version: &SuperVersion,
        sequence: Sequence,
    ) -> Result<KeyspaceId> {
        let key = CatalogEntry::encode_key(self.keyspace.id().number);
        Ok(self.decode_id(&key, get(super_version, sequence.into(), &key, &mut Unobserved)?))
    }

    /// The ID in the keyspace's catalog entry, or without one its first ID.
    fn decode_id(self, key: &[u8], value: Option<Bytes>) -> KeyspaceId {
        let entry = value.and_then(|value| CatalogEntry::decode(key, &value));
        entry.map_or(KeyspaceId { generation: 0, ..self.keyspace.id() }, |entry| entry.id)
    }

    /// Like [`read`](Self::read), but `None` if finding the keyspace ID needs I/O.
    pub fn read_cached<T>(
        self,
        read: impl FnOnce(&SuperVersion, ReadPoint, KeyspaceId) -> Result<T>,
    ) -> Result<Option<T>> {
        self.read_super_version(|super_version, point| {
            let id = match self.keyspace.get_id_at(point.sequence) {
                Some(id) => id,
                None => {
                    let key = CatalogEntry::encode_key(self.keyspace.id().number);
                    match get_cached(super_version, point, &key, &mut Unobserved)? {
                        Cached::Hit(value) => self.decode_id(&key, value),
                        Cached::Miss => return Ok(None),
                    }
                }
            };
            read(super_version, point, id).map(Some)
        })
    }

    pub fn get_cached(self, key: &[u8]) -> Result<Cached> {
        let cached = self.read_cached(|super_version, point, id| {
            let observer = &mut self.create_counting_observer();
            get_cached(super_version, point, &id.encode_internal_key(key), observer)
        })?;
        Ok(cached.unwrap_or(Cached::Miss))
    }

    #[inline]
    pub fn get<T: LookupValue>(
        self,
        key: &[u8],

        observer: &mut impl Observer,
    ) -> Result<Option<T>> {
        self.read(|super_version, point, id| {
            get(super_version, point, &id.encode_internal_key(key), observer)
        })
    }

    pub fn get_many<T: LookupValue>(self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<T>>> {
        self.read(|super_version, point, id| {
            let keys = Vec::from_iter(keys.iter().map(|key| id.encode_internal_key(key.as_ref())));
            get_many(super_version, point, &keys, &mut self.create_counting_observer())
        })
    }

    pub fn estimate_key_count(self) -> Result<u64> {
        self.read(|super_version, point, id| {
            Ok(estimate_keyspace_sizes(super_version, point.sequence, &[id])?[0].key_count)
        })
    }

    pub fn estimate_size_bytes(self, bounds: ScanBounds) -> Result<u64> {
        self.read(|super_version, _, id| estimate_range_bytes(super_version, &id.range(bounds)))
    }

    pub fn start_scan(self, bounds: ScanBounds) -> Result<Scan> {
        let counters = &self.engine.context.counters;
        self.read(|super_version, point, id| {
            counters.add(StoreEvent::Scan, 1);
            Ok(Scan::new(super_version, point, id, bounds, counters))
        })
    }
}
