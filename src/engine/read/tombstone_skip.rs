//! Moves a scan past consecutive tombstones. It seeks past the ranges that earlier scans have
//! cached, and caches long ranges for later scans. A scan of an old snapshot also moves past the tables
//! that were written after it.

use super::scan_state::ScanState;
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{KeyRange, Timestamp, successor};
use crate::engine::range_tombstones::CoverageCursor;
use crate::engine::version::MergedCursor;
use crate::error::Result;

/// After this many consecutive tombstones, a scan looks for a cached range to seek past.
const STEPS_BEFORE_SKIP: usize = 16;
/// Under a range tombstone, a scan tries to seek once in this many steps.
const STEPS_PER_RANGE_SEEK: usize = 8;
/// A range with fewer tombstones is not cached.
const MIN_CACHED_RANGE_STEPS: usize = 2 * STEPS_BEFORE_SKIP;

/// A scan looks for tables to move past once in this many keys that are too new for it.
const STEPS_PER_NEWER_SKIP: usize = 64;

impl ScanState {
    /// Whether the key is deleted or has expired, for this reader and for later ones.
    pub fn is_deleted(&self, merge: &MergedCursor, coverage: &mut CoverageCursor) -> bool {
        let newest = merge.newest();
        newest.sequence <= self.sequence
            && self
                .get_live_value(newest, self.find_range_deletion(coverage, merge.key()))
                .is_tombstone()
    }

    /// Advances past a key that is newer than the scan, of which `newer_key_count` came before.
    #[inline(never)]
    pub fn skip_newer_keys(
        &self,
        end: &mut Option<MergedCursor>,
        newer_key_count: &mut usize,
    ) -> Result<()> {
        advance_cursor(end)?;
        *newer_key_count += 1;
        if let Some(merge) = end
            && newer_key_count.is_multiple_of(STEPS_PER_NEWER_SKIP)
            && !merge.skip_newer(self.sequence)?
        {
            *end = None;
        }
        Ok(())
    }

    /// Advances past a deleted key. Under a range tombstone, the older tables and memtables seek to its end.
    fn pass_deleted_key(
        &self,
        end: &mut Option<MergedCursor>,
        coverage: &mut CoverageCursor,
        direction: Direction,
        should_seek: bool,
    ) -> Result<()> {
        advance_cursor(end)?;
        let Some(merge) = end.as_mut().filter(|_| should_seek) else { return Ok(()) };
        let deletion = self.find_range_deletion(coverage, merge.key());
        let Some(range) = coverage.get_range().filter(|_| deletion > merge.newest().sequence)
        else {
            return Ok(());
        };
        // A span reaches further than the key's own fragment, but may hide fewer tables.
        let spans = self.range_tombstones.list_spans(merge.key(), self.sequence);
        let span_bounds = spans.iter().map(|span| match direction {
            Direction::Forward => (span.end, span.sequence),
            Direction::Backward => (Some(span.start), span.sequence),
        });
        let fragment_bound = SeekTarget::of(range, direction).limit;
        for (bound, sequence) in span_bounds.chain([(fragment_bound, deletion)]) {
            if !merge.skip_older(SeekTarget::at(bound, direction), sequence)? {
                *end = None;
                break;
            }
        }
        Ok(())
    }

    /// Moves `end` past the deleted keys inside the scan's range, and returns the number of steps.
    #[inline(never)]
    pub fn skip_tombstones(
        &self,
        end: &mut Option<MergedCursor>,
        coverage: &mut CoverageCursor,
        direction: Direction,
        is_inside: &dyn Fn(&[u8]) -> bool,
        newer_key_count: usize,
    ) -> Result<usize> {
        let memtable = self.memtables.first();
        let mut latest_expiry = Timestamp::default();
        let (mut step_count, mut first, mut last_seek) = (0, None, None::<Vec<u8>>);
        while let Some(merge) = end
            .as_ref()
            .filter(|cursor| self.is_deleted(cursor, coverage) && is_inside(cursor.key()))
        {
            step_count += 1;
            latest_expiry = latest_expiry
                .max(merge.newest().value.split_expiry().0.unwrap_or_default().min(self.time));
            let cached_range =
                memtable.filter(|_| step_count % STEPS_BEFORE_SKIP == 0).and_then(|memtable| {
                    first.get_or_insert_with(|| merge.key().to_vec());
                    memtable.find_deleted_range(merge.key(), direction, self.sequence, self.time)
                });
            let seek_bound = cached_range.map(|KeyRange { start, end }| match direction {
                Direction::Forward => end,
                Direction::Backward => Some(start),
            });
            // Without this check, a table whose keys are out of order could make the scan loop
            // forever.
            let is_further =
                |bound: &[u8]| last_seek.iter().all(|last| direction.compare(last, bound).is_lt());
            match seek_bound {
                Some(None) => *end = None,
                Some(Some(bound)) if is_further(&bound) => {
                    let target = SeekTarget::of(&self.range, direction);
                    *end = self.open(SeekTarget { bound: Some(&bound), ..target })?;
                    last_seek = Some(bound);
                }
                _ => self.pass_deleted_key(
                    end,
                    coverage,
                    direction,
                    step_count % STEPS_PER_RANGE_SEEK == 2,
                )?,
            }
        }
        // A table that the scan has moved past may have keys in the range for later readers.
        if let Some((memtable, first)) = memtable.zip(first).filter(|_| {
            step_count >= MIN_CACHED_RANGE_STEPS && newer_key_count < STEPS_PER_NEWER_SKIP
        }) {
            // The scan may omit runs that lie outside its range, so clamp the result to that range.
            let (next, range) = (end.as_ref().map(MergedCursor::key), &self.range);
            let (start, end) = match direction {
                Direction::Forward => {
                    let next = next.filter(|next| range.ends_after(next));
                    (first, next.map(<[u8]>::to_vec).or_else(|| range.end.clone()))
                }
                Direction::Backward => (
                    next.map(successor).unwrap_or_default().max(range.start.clone()),
                    Some(successor(&first)),
                ),
            };
            memtable.record_deleted_range(
                KeyRange { start, end },
                self.sequence,
                self.arena_watermark,
                step_count,
                latest_expiry,
            );
        }
        Ok(step_count)
    }
}
