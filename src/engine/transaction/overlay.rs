//! Merges a transaction's buffered writes into a scan of its snapshot.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::write_set::{PendingValue, WriteSet};
use crate::engine::cursor::Direction;
use crate::engine::format::{KeyRange, successor};
use crate::engine::range_map::RangeSet;
use crate::engine::read::Scan;
use crate::error::{Error, Result};

/// How far a scan has advanced from each end. A write to the unread range is not a conflict.
pub struct ScanProgress {
    ranges: Mutex<ScanRanges>,
    /// The message of the error that ended the scan, if one did.
    pub read_error: OnceLock<String>,
}

struct ScanRanges {
    /// What the scan covers since its last restart.
    current: KeyRange,
    unread: KeyRange,
    /// What it had read before that restart.
    earlier: RangeSet,
}

impl ScanRanges {
    fn get_current_read_ranges(&self) -> [KeyRange; 2] {
        let KeyRange { start, end } = self.unread.clone();
        [
            KeyRange { start: self.current.start.clone(), end: Some(start) },
            KeyRange { start: end.unwrap_or_default(), end: self.current.end.clone() },
        ]
    }
}

impl ScanProgress {
    pub(super) fn new(range: KeyRange) -> Self {
        let ranges =
            ScanRanges { unread: range.clone(), current: range, earlier: RangeSet::default() };
        Self { ranges: ranges.into(), read_error: OnceLock::new() }
    }

    pub fn get_read_ranges(&self) -> Vec<KeyRange> {
        let ranges = self.ranges.lock();
        ranges.earlier.iter_ranges().chain(ranges.get_current_read_ranges()).collect()
    }
}

pub struct Overlay {
    writes: Arc<Mutex<WriteSet>>,
    /// Writes with a later stamp came after the scan began.
    stamp: u64,
    pub progress: Arc<ScanProgress>,
    /// For each end of the scan, whether it is at a key that has not been yielded yet.
    has_pending_key: [bool; 2],
    /// For each end, the [`Error::Merge`] of its pending key. A buffered write may replace that value.
    pending_errors: [Option<Error>; 2],
    is_scan_exhausted: bool,
    key: Vec<u8>,
    value: ValueSource,
}

enum ValueSource {
    Buffered(Option<Bytes>),
    /// The value at this end of the scan.
    Stored(Direction),
}

impl Overlay {
    pub fn new(writes: Arc<Mutex<WriteSet>>, scan: &mut Scan) -> Self {
        // The trimmed ranges have been read before, so the commit already validates them.
        let range = writes.lock().trim_deleted_ranges(scan.range());
        scan.restrict_range(range.clone());
        let progress = Arc::new(ScanProgress::new(range));
        let (has_pending_key, is_scan_exhausted, key) = Default::default();
        let stamp = writes.lock().open_scan();
        Self {
            writes,
            stamp,
            progress,
            has_pending_key,
            pending_errors: [None, None],
            is_scan_exhausted,
            key,
            value: ValueSource::Buffered(None),
        }
    }

    /// Follows a [`Scan::restart`] on `range`. The keys that it skips are not read.
    pub fn restart(&mut self, range: &KeyRange) {
        let mut ranges = self.progress.ranges.lock();
        for read in ranges.get_current_read_ranges() {
            ranges.earlier.add_range(read);
        }
        (ranges.current, ranges.unread) = (range.clone(), range.clone());
        (self.has_pending_key, self.pending_errors, self.is_scan_exhausted) = Default::default();
    }

    /// Like [`Scan::step`], with the buffered writes applied.
    pub fn step(&mut self, scan: &mut Scan, direction: Direction) -> Result<bool> {
        let (mut writes, mut ranges) = (self.writes.lock(), self.progress.ranges.lock());
        let unread = &mut ranges.unread;
        // The unread range when this step reached its first deleted key.
        let mut deleted_range: Option<KeyRange> = None;
        loop {
            if !self.has_pending_key[direction as usize] && !self.is_scan_exhausted {
                match scan.step(direction) {
                    Err(error @ Error::Merge { .. }) => {
                        self.pending_errors[direction as usize] = Some(error);
                    }
                    has_key => self.is_scan_exhausted = !has_key?,
                }
                self.has_pending_key[direction as usize] = !self.is_scan_exhausted;
            }
            // When the ends have met, the last stored key may be pending at the other end.
            let ends = [direction, direction.reversed()];
            let end = ends.into_iter().find(|&end| self.has_pending_key[end as usize]);
            let stored = end.and_then(|end| Some((scan.current(end)?.0, end)));

            let buffered = writes.find_first_write(unread, direction, self.stamp);
            let keys = buffered.map(|(key, _)| key).into_iter().chain(stored.map(|(key, _)| key));
            let Some(key) = keys.min_by(|a, b| direction.compare(a, b)) else {
                unread.end = Some(unread.start.clone());
                deleted_range
                    .into_iter()
                    .for_each(|range| writes.record_empty_range(range, self.stamp));
                return Ok(false);
            };
            let stored_end = stored.filter(|stored| stored.0 == key).map(|(_, end)| end);
            stored_end.into_iter().for_each(|end| self.has_pending_key[end as usize] = false);
            let stored_error = stored_end.and_then(|end| self.pending_errors[end as usize].take());
            let pending =
                buffered.filter(|buffered| buffered.0 == key).and_then(|(_, value)| value);
            let resolved = match (pending, stored_error) {
                (None, _) if writes.is_range_deleted(key, self.stamp) => {
                    Ok(ValueSource::Buffered(None))
                }
                (_, Some(error)) if pending.is_none_or(PendingValue::needs_stored_value) => {
                    Err(error)
                }
                (Some(pending), _) => {
                    let stored =
                        stored_end.and_then(|end| scan.current(end)).map(|(_, value)| value);
                    let functions = scan.reads_values.then(|| scan.get_merge_functions());
                    pending
                        .resolve(key, stored, scan.get_time(), functions)
                        .map(ValueSource::Buffered)
                }
                (None, _) => {
                    Ok(stored_end.map_or(ValueSource::Buffered(None), ValueSource::Stored))
                }
            };
            key.clone_into(&mut self.key);
            let is_deleted = matches!(resolved, Ok(ValueSource::Buffered(None)));
            if is_deleted {
                deleted_range.get_or_insert_with(|| unread.clone());
            }
            match direction {
                Direction::Forward => unread.start = successor(key),
                Direction::Backward => unread.end = Some(key.to_vec()),
            }
            if is_deleted {
                continue;
            }
            self.value = resolved?;
            if let Some(mut range) = deleted_range {
                match direction {
                    Direction::Forward => range.end = Some(self.key.clone()),
                    Direction::Backward => range.start = successor(&self.key),
                }
                writes.record_empty_range(range, self.stamp);
            }
            return Ok(true);
        }
    }

    pub fn current<'a>(&'a self, scan: &'a Scan) -> Option<(&'a [u8], &'a [u8])> {
        match &self.value {
            ValueSource::Buffered(value) => Some((&self.key, value.as_ref()?)),
            ValueSource::Stored(end) => scan.current(*end),
        }
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        self.writes.lock().close_scan(self.stamp);
    }
}
