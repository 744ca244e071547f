//! The time by which values expire. It never goes back, so an expired value stays expired.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::engine::format::{KeyspaceId, Timestamp};

/// The function behind [`Options::clock`](crate::Options::clock).
#[derive(Clone)]
pub struct TimeSource(pub Arc<dyn Fn() -> std::time::SystemTime + Send + Sync>);

impl Default for TimeSource {
    fn default() -> Self {
        Self(Arc::new(std::time::SystemTime::now))
    }
}

impl fmt::Debug for TimeSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Default)]
pub struct Clock {
    source: TimeSource,
    latest_time: AtomicU64,
    /// Bit `number % 64` is set if keyspace `number` may have a value that expires. It is set before
    /// that value is written. A store with none never reads the time.
    expiring_keyspaces: AtomicU64,
}

impl Clock {
    pub fn new(source: TimeSource, latest_time: Timestamp) -> Self {
        Self { source, latest_time: latest_time.0.into(), expiring_keyspaces: 0.into() }
    }

    pub fn read_time(&self) -> Timestamp {
        let elapsed = (self.source.0)().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        let (now, latest) =
            (elapsed.as_millis().try_into().unwrap_or(u64::MAX), self.latest_time.load(Acquire));
        // Most calls write nothing, so readers share the cache line.
        Timestamp(if now > latest {
            self.latest_time.fetch_max(now, AcqRel).max(now)
        } else {
            latest
        })
    }

    /// Records that another process's clock for this store has reached `time`.
    pub fn advance_to(&self, time: Timestamp) {
        self.latest_time.fetch_max(time.0, AcqRel);
    }

    /// The time for a snapshot or a scan whose sequence has been chosen.
    #[inline]
    pub fn read_time_if_needed(&self) -> Timestamp {
        if self.is_needed() { self.read_time() } else { Timestamp::default() }
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        self.expiring_keyspaces.load(Acquire) != 0
    }

    pub fn may_expire(&self, id: KeyspaceId) -> bool {
        self.expiring_keyspaces.load(Acquire) >> (id.number % 64) & 1 == 1
    }

    pub fn mark_expiring(&self, id: KeyspaceId) {
        if !self.may_expire(id) {
            self.expiring_keyspaces.fetch_or(1 << (id.number % 64), AcqRel);
        }
    }
}
