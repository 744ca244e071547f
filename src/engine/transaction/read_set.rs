//! The keys and ranges that a transaction has read. Repeated reads take no more memory.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::overlay::ScanProgress;
use super::validation::{has_key_changed, have_ranges_changed};
use crate::engine::format::{BatchEncoder, KeyspaceId, Mutation, Sequence, Value};
use crate::engine::range_map::RangeSet;
use crate::engine::version::SuperVersion;
use crate::error::Result;

/// A transaction that has made fewer reads keeps their duplicates.
const MIN_DEDUPLICATED_READS: usize = 1024;

#[derive(Default)]
pub struct ReadSet {
    /// Internal keys, encoded as tombstones.
    keys: BatchEncoder,
    /// The ranges of the scans that have been removed from `scans`.
    ranges: RangeSet,
    scans: Vec<Arc<ScanProgress>>,
    /// The number of keys and scans after duplicates were last removed.
    deduplicated_count: usize,
}

impl ReadSet {
    pub fn add_key(&mut self, id: KeyspaceId, key: &[u8]) {
        self.keys.push(Some(id), Mutation { key, value: Value::Tombstone });
        self.deduplicate_if_doubled();
    }

    pub fn add_scan(&mut self, scan: Arc<ScanProgress>) {
        self.scans.push(scan);
        self.deduplicate_if_doubled();
    }

    /// The message of the first scan that failed.
    pub fn find_scan_error(&self) -> Option<&String> {
        self.scans.iter().find_map(|scan| scan.read_error.get())
    }

    /// Whether anything that was read has been written after `snapshot`.
    pub fn has_changed(mut self, super_version: &SuperVersion, snapshot: Sequence) -> Result<bool> {
        for read in self.keys.as_batch().iter() {
            if has_key_changed(super_version, snapshot, read.key)? {
                return Ok(true);
            }
        }
        // Other writers wait for this, so overlapping ranges are checked only once.
        self.merge_scans(|_| true);
        have_ranges_changed(super_version, snapshot, &self.ranges)
    }

    fn count_reads(&self) -> usize {
        self.keys.as_batch().mutation_count + self.scans.len()
    }

    fn deduplicate_if_doubled(&mut self) {
        if self.count_reads() <= MIN_DEDUPLICATED_READS.max(2 * self.deduplicated_count) {
            return;
        }
        let reads = mem::take(&mut self.keys);
        for key in BTreeSet::from_iter(reads.as_batch().iter().map(|read| read.key)) {
            self.keys.push(None, Mutation { key, value: Value::Tombstone });
        }
        // An iterator that is still open shares its progress, and may read more.
        self.merge_scans(|scan| {
            Arc::get_mut(scan).is_some_and(|scan| scan.read_error.get().is_none())
        });
        self.deduplicated_count = self.count_reads();
    }

    /// Moves the scans for which `is_finished` is true into `ranges`.
    fn merge_scans(&mut self, is_finished: impl FnMut(&mut Arc<ScanProgress>) -> bool) {
        for scan in self.scans.extract_if(.., is_finished) {
            scan.get_read_ranges().into_iter().for_each(|range| self.ranges.add_range(range));
        }
    }
}

#[test]
fn repeated_gets_and_scans_are_deduplicated() {
    let mut reads = ReadSet::default();
    for _ in 0..10 * MIN_DEDUPLICATED_READS {
        reads.add_key(KeyspaceId::MIN, b"key");
        reads.add_scan(Arc::new(ScanProgress::new(Default::default())));
        assert!(reads.count_reads() <= MIN_DEDUPLICATED_READS);
    }
}
