//! A range scan, from either end or both. Each end merges the memtables and the sorted runs, and
//! yields the keys whose visible entry is not a tombstone.

use bytes::Bytes;

use super::blob_scan::BlobScan;
use super::prefix::select_runs_for_prefix;
use super::scan_state::ScanState;
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{
    KeyRange, KeyspaceId, ReadPoint, ScanBounds, Sequence, Timestamp, Value, compare,
};
use crate::engine::merge::{MergeFunctions, Operands};
use crate::engine::metrics::StoreCounters;
use crate::engine::range_tombstones::CoverageCursor;
use crate::engine::version::{MergedCursor, SuperVersion};
use crate::error::Result;

pub struct Scan {
    state: ScanState,
    pub keyspace_id: KeyspaceId,
    /// Each end is opened on its first step, and stays at the last key that it yielded.
    front: Option<MergedCursor>,
    back: Option<MergedCursor>,
    values: [ValueReader; 2],
    /// Whether the caller needs more than the keys.
    pub reads_values: bool,
    /// The number of deleted keys that the scan has stepped over.
    pub tombstones: u64,
    /// The number of keys that the scan has stepped over because they were written after its sequence.
    newer_key_count: usize,
    /// The runs whose prefix probes were positive, until the first end is opened.
    probed_runs: Vec<usize>,
    /// How many of `probed_runs` had no key with the prefix.
    pub false_positives: u64,
}

/// Finds the values for one end of a scan.
#[derive(Default)]
struct ValueReader {
    coverage: CoverageCursor,
    blobs: BlobScan,
    /// The current value, if it is a blob or the result of a merge.
    buffered: Bytes,
}

impl ValueReader {
    /// Sets `buffered`, for a key whose visible entry is a blob or a merge operand.
    #[inline(never)]
    fn read_value(
        &mut self,
        state: &ScanState,
        direction: Direction,
        merge: &MergedCursor,
        deletion: Sequence,
    ) -> Result<()> {
        // Freed first, so that the next read can reuse the memory while it is in the CPU cache.
        self.buffered = Bytes::new();
        let (mut operands, mut base) = (Operands::default(), Value::Tombstone);
        for entry in merge.visible_entries(state.sequence) {
            match state.get_live_value(entry, deletion) {
                Value::Merge(older) => operands.push_older(older),
                value => {
                    base = value;
                    break;
                }
            }
        }
        let blob = base
            .get_blob_pointer()
            .map(|pointer| self.blobs.read_blob(state, direction, merge.key(), pointer));
        self.buffered = match blob.transpose()? {
            Some(blob) if operands.is_empty() => blob,
            blob => operands
                .apply_to(
                    blob.as_deref().or(base.get_inline_value()),
                    merge.key(),
                    &state.blobs.get_context().merge_functions,
                )?
                .into(),
        };
        Ok(())
    }
}

impl Scan {
    pub fn new(
        super_version: &SuperVersion,
        ReadPoint { sequence, time }: ReadPoint,
        id: KeyspaceId,
        bounds: ScanBounds,
        counters: &StoreCounters,
    ) -> Self {
        let range = id.range(bounds);
        let (runs, probed_runs) = match bounds {
            ScanBounds::Between(..) => (super_version.version.get_runs().clone(), Vec::new()),
            ScanBounds::Prefix(prefix) => {
                select_runs_for_prefix(&super_version.version, prefix, &range, counters)
            }
        };
        let arena_watermark = super_version
            .memtables
            .first()
            .map(|newest| newest.get_watermark())
            .unwrap_or_default();
        let state = ScanState {
            range,
            memtables: super_version.memtables.clone(),
            runs,
            sequence,
            blobs: super_version.blobs.clone(),
            time: time
                .unwrap_or_else(|| super_version.blobs.get_context().clock.read_time_if_needed()),
            range_tombstones: super_version.collect_range_tombstones(),
            arena_watermark,
        };
        Self {
            state,
            keyspace_id: id,
            front: None,
            back: None,
            values: Default::default(),
            reads_values: true,
            tombstones: 0,
            newer_key_count: 0,
            probed_runs,
            false_positives: 0,
        }
    }

    pub fn range(&self) -> &KeyRange {
        &self.state.range
    }

    /// Restricts the scan to `range`, which is within the range that it was created with. Call
    /// before the first step.
    pub fn restrict_range(&mut self, range: KeyRange) {
        if range != self.state.range {
            // An empty part of a prefix does not prove a false positive.
            self.probed_runs.clear();
            self.state.range = range;
        }
    }

    /// Starts again on `range`, which is within the range that the scan was created with.
    pub fn restart(&mut self, range: KeyRange) {
        (self.front, self.back, self.values) = Default::default();
        self.restrict_range(range);
    }

    /// From now on, blobs and the results of merges count as empty.
    pub fn skip_values(&mut self) {
        self.reads_values = false;
    }

    pub fn get_merge_functions(&self) -> &MergeFunctions {
        &self.state.blobs.get_context().merge_functions
    }

    pub fn get_time(&self) -> Timestamp {
        self.state.time
    }

    /// Moves one end to its next key. After `false`, or an error other than [`Error::Merge`](crate::Error::Merge), the scan
    /// must not be used until a [`restart`](Self::restart).
    #[inline]
    pub fn step(&mut self, direction: Direction) -> Result<bool> {
        let (end, other) = match direction {
            Direction::Forward => (&mut self.front, &self.back),
            Direction::Backward => (&mut self.back, &self.front),
        };
        match end {
            Some(_) => advance_cursor(end)?,
            None => {
                *end = self.state.open(SeekTarget::of(&self.state.range, direction))?;
                self.false_positives +=
                    self.state.count_runs_without_keys(end, self.probed_runs.drain(..));
            }
        }
        let is_inside = |key: &[u8]| match (other, direction) {
            (Some(other), _) => direction.compare(key, other.key()).is_lt(),
            (None, Direction::Forward) => self.state.range.ends_after(key),
            (None, Direction::Backward) => compare(key, &self.state.range.start).is_ge(),
        };
        let (state, values) = (&self.state, &mut self.values[direction as usize]);
        while let Some(merge) = end.as_ref().filter(|merge| is_inside(merge.key())) {
            let deletion = state.find_range_deletion(&mut values.coverage, merge.key());
            match state.get_live_value(state.find_visible_entry(merge), deletion) {
                Value::Put(_) => return Ok(true),
                Value::Tombstone if state.is_deleted(merge, &mut values.coverage) => {
                    self.tombstones += state.skip_tombstones(
                        end,
                        &mut values.coverage,
                        direction,
                        &is_inside,
                        self.newer_key_count,
                    )? as u64;
                }
                Value::Tombstone => state.skip_newer_keys(end, &mut self.newer_key_count)?,
                _ if self.reads_values => {
                    return values.read_value(state, direction, merge, deletion).map(|()| true);
                }
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// The key and value at one end of the scan.
    #[inline(always)]
    pub fn current(&self, direction: Direction) -> Option<(&[u8], &[u8])> {
        let merge = match direction {
            Direction::Forward => self.front.as_ref()?,
            Direction::Backward => self.back.as_ref()?,
        };
        let value = self.state.find_visible_entry(merge).value.get_inline_value();
        Some((merge.key(), value.unwrap_or_else(|| &self.values[direction as usize].buffered)))
    }

    /// Copies a result of [`current`](Self::current), or shares it if it is a blob.
    #[inline]
    pub fn to_bytes(&self, value: &[u8]) -> Bytes {
        let buffered = self
            .values
            .iter()
            .map(|values| &values.buffered)
            .find(|buffered| std::ptr::eq(&***buffered, value));
        buffered.map_or_else(|| Bytes::copy_from_slice(value), Bytes::clone)
    }
}
