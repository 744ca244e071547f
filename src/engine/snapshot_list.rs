//! The [`SnapshotList`].

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::engine::clock::Clock;
use crate::engine::format::{ReadPoint, Sequence, Timestamp};

/// Counts the open snapshots at each sequence and time. A snapshot holds no memory or file: flushes and
/// compactions keep the entries that it can see.
#[derive(Default)]
pub struct SnapshotList(Mutex<BTreeMap<(Sequence, Timestamp), SnapshotGroup>>);

#[derive(Default)]
struct SnapshotGroup {
    count: usize,
    /// False if the snapshots are older than every value that expires.
    has_time: bool,
}

impl SnapshotList {
    /// Registers a snapshot. `get_sequence` runs under the lock, so a flush or compaction either
    /// knows of the snapshot, or has only inputs that the snapshot sees in full.
    pub fn acquire(&self, get_sequence: impl FnOnce() -> Sequence, clock: &Clock) -> ReadPoint {
        let mut groups = self.0.lock();
        let (sequence, has_time) = (get_sequence(), clock.is_needed());
        let time = if has_time { clock.read_time() } else { Timestamp::default() };
        let group = groups.entry((sequence, time)).or_default();
        group.count += 1;
        group.has_time |= has_time;
        ReadPoint { sequence, time: Some(time) }
    }

    /// Returns whether the oldest sequence that any snapshot needs has advanced.
    pub fn release(&self, point: ReadPoint) -> bool {
        let (mut groups, key) = (self.0.lock(), (point.sequence, point.time.unwrap_or_default()));
        let Some(group) = groups.get_mut(&key) else { return false };
        group.count -= 1;
        group.count == 0 && groups.remove(&key).is_some() && groups.range(..key).next().is_none()
    }

    /// Returns the snapshots' sequences in ascending order, and the time that every reader has reached.
    pub fn list_readers(&self, clock: &Clock) -> (Vec<Sequence>, Timestamp) {
        let groups = self.0.lock();
        let mut sequences = Vec::from_iter(groups.keys().map(|&(sequence, _)| sequence));
        sequences.dedup();
        let oldest_time =
            groups.iter().filter(|(_, group)| group.has_time).map(|(&(_, time), _)| time).min();
        (sequences, oldest_time.unwrap_or_else(|| clock.read_time_if_needed()))
    }

    pub fn count_snapshots(&self) -> u64 {
        self.0.lock().values().map(|group| group.count as u64).sum()
    }

    /// Every reader sees the flushed mutations through this sequence.
    pub fn get_oldest_sequence(&self) -> Sequence {
        self.0.lock().first_key_value().map_or(Sequence::LATEST, |(&(oldest, _), _)| oldest)
    }
}

/// The first of `snapshots` that sees `sequence`, or else the sequence of a new reader.
pub fn find_first_reader(snapshots: &[Sequence], sequence: Sequence) -> Sequence {
    let index = snapshots.partition_point(|&snapshot| snapshot < sequence);
    snapshots.get(index).copied().unwrap_or(Sequence::LATEST)
}
