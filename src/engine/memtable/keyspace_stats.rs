//! A memtable's entry counts by keyspace. Each request counts the entries that were added since the
//! previous request, so writers pay nothing.

use std::collections::BTreeMap;

use super::entries::ArenaEntries;
use crate::engine::format::{EntryCounts, KeyspaceId, Timestamp};

/// The size of a memtable's keys and values, blobs included.
#[derive(Clone, Copy, Default)]
pub struct MemtableUsage {
    pub total_bytes: u64,
    /// Without tombstones and overwritten entries.
    pub live_bytes: u64,
}

#[derive(Default)]
pub struct KeyspaceStats {
    counts: BTreeMap<KeyspaceId, EntryCounts>,
    counted_bytes: usize,
    usage: MemtableUsage,
    /// The part of the live bytes that expires within each second.
    expiring_bytes: BTreeMap<u64, u64>,
}

impl KeyspaceStats {
    pub fn count_entries(&mut self, entries: ArenaEntries, id: KeyspaceId) -> EntryCounts {
        self.update(entries);
        self.counts.get(&id).copied().unwrap_or_default()
    }

    pub fn find_largest_keyspace(&mut self, entries: ArenaEntries) -> Option<KeyspaceId> {
        self.update(entries);
        self.counts.iter().max_by_key(|(_, counts)| counts.size_bytes).map(|(&id, _)| id)
    }

    pub fn measure_usage(&mut self, entries: ArenaEntries, time: Timestamp) -> MemtableUsage {
        self.update(entries);
        let expired_bytes: u64 =
            self.expiring_bytes.range(..=time.0 / 1000).map(|(_, bytes)| bytes).sum();
        MemtableUsage { live_bytes: self.usage.live_bytes - expired_bytes, ..self.usage }
    }

    fn update(&mut self, entries: ArenaEntries) {
        for offset in entries.iter_offsets(self.counted_bytes) {
            let key = entries.key(offset);
            let mut key_entries =
                entries.iter_key_entries(offset).map(|entry| EntryCounts::from_entry(key, entry));
            let [added, replaced] = [(); 2].map(|()| key_entries.next().unwrap_or_default());
            let counts = self.counts.entry(KeyspaceId::split(key).0).or_default();
            *counts = counts.plus(added).minus(replaced);
            self.usage.total_bytes += added.size_bytes;
            self.usage.live_bytes += added.size_bytes * added.value_count;
            self.usage.live_bytes -= replaced.size_bytes * replaced.value_count;
            for (entry, is_added) in entries.iter_key_entries(offset).zip([true, false]) {
                if let (Some(Timestamp(expiry)), _) = entry.value.split_expiry() {
                    let bytes = self.expiring_bytes.entry(expiry.div_ceil(1000)).or_default();
                    *bytes = if is_added {
                        *bytes + added.size_bytes
                    } else {
                        *bytes - replaced.size_bytes
                    };
                }
            }
        }
        self.counted_bytes = entries.bytes.len();
    }
}
