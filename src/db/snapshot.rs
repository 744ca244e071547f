//! The snapshot handle.

use std::fmt;
use std::sync::Arc;

use super::access::Access;
use super::keyspace::Keyspace;
use crate::engine::components::Engine;
use crate::engine::format::{ReadPoint, Sequence};
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::scheduler::JobKind;
use crate::engine::version::SuperVersion;
use crate::error::Result;

/// A point-in-time view of the store. Later writes are not visible in it, and no value expires
/// in it.
///
/// While the snapshot lives, the store keeps the old entries that it can see.
///
/// ```
/// # let db = skipstone::Options::new().open_in_memory()?;
/// db.insert("apple", "red")?;
/// let snapshot = db.snapshot();
/// db.remove("apple")?;
/// assert!(snapshot.contains_key("apple")?);
/// assert!(!db.contains_key("apple")?);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    registration: Arc<Registration>,
    keyspace_state: Arc<KeyspaceState>,
}

struct Registration {
    engine: Arc<Engine>,
    point: ReadPoint,
    /// Set in a secondary, whose writer keeps no entry for this snapshot.
    pinned_super_version: Option<Arc<SuperVersion>>,
}

impl Snapshot {
    pub(super) fn take(engine: &Arc<Engine>, keyspace_state: &Arc<KeyspaceState>) -> Self {
        let pinned_super_version = match engine.scheduler.is_read_only() {
            true => engine.get_super_version().ok().filter(|current| current.followed.is_some()),
            false => None,
        };
        let get_sequence = || match &pinned_super_version {
            Some(pinned) => engine.get_read_sequence(pinned),
            None => engine.pipeline.get_visible_sequence(),
        };
        let point = match engine.scheduler.is_forked() {
            true => get_sequence().into(),
            false => engine.snapshots.acquire(get_sequence, &engine.context.clock),
        };
        Self {
            registration: Arc::new(Registration {
                engine: engine.clone(),
                point,
                pinned_super_version,
            }),
            keyspace_state: keyspace_state.clone(),
        }
    }

    /// Another keyspace of the same store, at the same moment.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Result<Self> {
        self.registration.engine.keyspaces.check_ownership(&keyspace.keyspace_state)?;
        Ok(Self {
            registration: self.registration.clone(),
            keyspace_state: keyspace.keyspace_state.clone(),
        })
    }

    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access(KeyspaceReader {
            engine: &self.registration.engine,
            keyspace: &self.keyspace_state,
            snapshot: Some(self.registration.point),
            pinned_super_version: self.registration.pinned_super_version.as_deref(),
        })
    }

    #[inline]
    pub(super) fn sequence(&self) -> Sequence {
        self.registration.point.sequence
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Engine { scheduler, snapshots, versions, pipeline, .. } = &*self.engine;
        if scheduler.is_forked() {
            return;
        }
        let was_oldest = snapshots.release(self.point);
        if pipeline.get_written_sequence() > self.point.sequence {
            scheduler.unpark_compaction_worker();
        }
        if !was_oldest {
            return;
        }
        // Tombstones that were kept for this snapshot may now be compacted away.
        if versions
            .borrow_super_version()
            .as_ref()
            .is_some_and(|current| current.version.get_newest_sequence() > self.point.sequence)
        {
            scheduler.request_job(JobKind::Compaction);
        }
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("sequence", &self.sequence().0).finish_non_exhaustive()
    }
}
