//! A transaction's buffered writes. Each has a logical timestamp (`stamp`), so that an iterator can
//! ignore later writes without copying the earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use crate::engine::cursor::Direction;
use crate::engine::format::{
    KeyRange, Mutation, OwnedValue, RangeTombstone, Sequence, Timestamp, Value,
};
use crate::engine::merge::{MergeFunctions, Operands};
use crate::engine::range_map::{RangeMap, RangeSet};
use crate::error::Result;

/// A key's buffered writes at one stamp. Merge operands apply to `base`, or if that is `None` to
/// the stored value.
#[derive(Clone, Default)]
pub struct PendingValue {
    base: Option<Arc<OwnedValue>>,
    operands: Option<Arc<OwnedValue>>,
}

impl PendingValue {
    pub(super) fn deleted() -> Self {
        Self { base: Some(Arc::new(OwnedValue::new(Value::Tombstone))), operands: None }
    }

    pub fn needs_stored_value(&self) -> bool {
        self.base.is_none()
    }

    fn iter_values(&self) -> impl Iterator<Item = Value<'_>> {
        self.base.iter().chain(&self.operands).map(|value| value.as_value())
    }

    /// What the transaction reads at `time`. With `functions` of `None`, only whether there is a value matters.
    pub fn resolve(
        &self,
        key: &[u8],
        stored: Option<&[u8]>,
        time: Timestamp,
        functions: Option<&MergeFunctions>,
    ) -> Result<Option<Bytes>> {
        let base = self
            .base
            .as_ref()
            .map_or(stored, |base| base.as_value().at_time(|| time).get_inline_value());
        match (&self.operands, functions) {
            (operands, None) => Ok((operands.is_some() || base.is_some()).then(Bytes::new)),
            (None, _) => Ok(base.map(Bytes::copy_from_slice)),
            (Some(buffered), Some(functions)) => {
                let mut operands = Operands::default();
                operands.push_older(buffered.as_value().get_payload());
                Ok(Some(operands.apply_to(base, key, functions)?.into()))
            }
        }
    }
}

#[derive(Default)]
pub struct WriteSet {
    /// Indexed by internal key.
    keys: BTreeMap<Vec<u8>, KeyWrites>,
    /// The range deletes, which the commit writes before the keys, as their mutations' keys and payloads.
    range_deletes: Vec<(Vec<u8>, Vec<u8>)>,
    /// The stamp of the first range delete that covers each key.
    range_stamps: RangeMap<u64>,
    stamp: u64,
    /// The stamps of the open scans. Each keeps the values that it sees, when later writes replace them.
    scan_stamps: BTreeSet<u64>,
    /// The stamp of the last put.
    last_put_stamp: u64,
    /// Key ranges in which scans have found every key deleted by these writes. Later scans start
    /// past them, so that popping a queue is not quadratic.
    deleted_ranges: RangeSet,
    /// The size of `mutations` as a batch.
    pub size_bytes: usize,
}

struct KeyWrites {
    newest: (u64, PendingValue),
    /// Oldest first.
    older: Vec<(u64, PendingValue)>,
}

impl WriteSet {
    pub fn put(&mut self, mutation @ Mutation { key, value }: Mutation) {
        if let Value::RangeTombstone(end) = value {
            return self.delete_range(mutation, end);
        }
        if !value.is_tombstone() {
            self.deleted_ranges.remove_key(key);
            self.last_put_stamp = self.stamp;
        }
        let get_size = |pending: &PendingValue| {
            pending.iter_values().map(|value| Mutation { key, value }.size_bytes()).sum::<usize>()
        };
        let KeyWrites { newest: (stamp, pending), older } =
            self.keys.entry(key.to_vec()).or_insert_with(|| {
                let pending = if self.range_stamps.contains_key(key) {
                    PendingValue::deleted()
                } else {
                    PendingValue::default()
                };
                self.size_bytes += get_size(&pending);
                KeyWrites { newest: (self.stamp, pending), older: Vec::new() }
            });
        let replaced_stamp = mem::replace(stamp, self.stamp);
        if self.scan_stamps.range(replaced_stamp..).next().is_some() {
            older.push((replaced_stamp, pending.clone()));
        }
        if older.len() > self.scan_stamps.len() {
            retain_visible_writes(older, &self.scan_stamps, self.stamp);
        }
        self.size_bytes -= get_size(pending);
        match (value, &mut pending.operands) {
            (Value::Merge(later), Some(operands)) => Arc::make_mut(operands).append_operands(later),
            (Value::Merge(_), operands) => *operands = Some(Arc::new(OwnedValue::new(value))),
            _ => {
                *pending =
                    PendingValue { base: Some(Arc::new(OwnedValue::new(value))), operands: None }
            }
        }
        self.size_bytes += get_size(pending);
    }

    fn delete_range(&mut self, mutation: Mutation, end: &[u8]) {
        let Some(tombstone) = RangeTombstone::new(Sequence::ZERO, mutation.key, end) else {
            return;
        };
        let bounds = (Bound::Included(&tombstone.start[..]), Bound::Excluded(&tombstone.end[..]));
        let written = self
            .keys
            .range::<[u8], _>(bounds)
            .filter(|(_, writes)| !writes.newest.1.iter_values().all(Value::is_tombstone));
        for key in Vec::from_iter(written.map(|(key, _)| key.clone())) {
            self.put(Mutation { key: &key, value: Value::Tombstone });
        }
        let earlier = self.range_stamps.remove_range(&tombstone.to_range());
        self.range_stamps.insert(tombstone.to_range(), self.stamp);
        for (range, stamp) in earlier.into_iter().filter(|&(_, stamp)| stamp < self.stamp) {
            self.range_stamps.remove_range(&range);
            self.range_stamps.insert(range, stamp);
        }
        self.deleted_ranges.add_range(tombstone.to_range());
        self.range_deletes.push((mutation.key.to_vec(), end.to_vec()));
        self.size_bytes += mutation.size_bytes();
    }

    pub fn get(&self, key: &[u8]) -> Option<PendingValue> {
        let written = self.keys.get(key).map(|key_writes| key_writes.newest.1.clone());
        written.or_else(|| self.range_stamps.contains_key(key).then(PendingValue::deleted))
    }

    /// Whether a range delete at `stamp` or before covers `key`.
    pub(super) fn is_range_deleted(&self, key: &[u8], stamp: u64) -> bool {
        self.range_stamps.get_value(key).is_some_and(|&first_stamp| first_stamp <= stamp)
    }

    pub fn mutations(&self) -> impl Iterator<Item = Mutation<'_>> {
        let ranges = self
            .range_deletes
            .iter()
            .map(|(key, end)| Mutation { key, value: Value::RangeTombstone(end) });
        ranges.chain(self.keys.iter().flat_map(|(key, writes)| {
            writes.newest.1.iter_values().map(|value| Mutation { key, value })
        }))
    }

    /// Registers a scan, and returns the stamp of the writes so far. Later writes get a greater stamp.
    pub(super) fn open_scan(&mut self) -> u64 {
        self.scan_stamps.insert(self.stamp);
        self.stamp += 1;
        self.stamp - 1
    }

    pub(super) fn close_scan(&mut self, stamp: u64) {
        self.scan_stamps.remove(&stamp);
    }

    /// Records that a scan which began at `stamp` found no key in `range`.
    pub(super) fn record_empty_range(&mut self, range: KeyRange, stamp: u64) {
        if self.last_put_stamp <= stamp {
            self.deleted_ranges.add_range(range);
        }
    }

    /// Returns `range` without the deleted ranges at either end.
    pub(super) fn trim_deleted_ranges(&self, range: &KeyRange) -> KeyRange {
        self.deleted_ranges.trim_range(range)
    }

    /// The first written key in `range`, and its pending value at `stamp`, if it had one.
    pub(super) fn find_first_write(
        &self,
        range: &KeyRange,
        direction: Direction,
        stamp: u64,
    ) -> Option<(&[u8], Option<&PendingValue>)> {
        let end = range.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let bounds =
            range.ends_after(&range.start).then_some((Bound::Included(&*range.start), end))?;
        let mut in_range = self.keys.range::<[u8], _>(bounds);
        let (key, KeyWrites { newest, older }) = match direction {
            Direction::Forward => in_range.next()?,
            Direction::Backward => in_range.next_back()?,
        };
        let visible_write =
            older.iter().chain([newest]).rfind(|(write_stamp, _)| *write_stamp <= stamp);
        Some((key, visible_write.map(|(_, value)| value)))
    }
}

/// Keeps those of a key's `older` writes that one of `scan_stamps` sees. Its newest has `newest_stamp`.
fn retain_visible_writes(
    older: &mut Vec<(u64, PendingValue)>,
    scan_stamps: &BTreeSet<u64>,
    mut newest_stamp: u64,
) {
    older.reverse();
    older.retain(|&(stamp, _)| {
        scan_stamps.range(stamp..mem::replace(&mut newest_stamp, stamp)).next().is_some()
    });
    older.reverse();
}

#[test]
fn replaced_value_is_kept_only_for_an_open_scan_that_sees_it() {
    let mut writes = WriteSet::default();
    let mut put_and_scan = |closed_stamp: Option<u64>, value: &[u8]| {
        writes.put(Mutation { key: b"key", value: Value::Put(value) });
        closed_stamp.into_iter().for_each(|stamp| writes.close_scan(stamp));
        writes.open_scan()
    };
    let first_stamp = put_and_scan(None, b"first");
    let last_stamp = (0..1000).fold(None, |stamp, _| Some(put_and_scan(stamp, b"later")));
    writes.put(Mutation { key: b"key", value: Value::Tombstone });

    assert_eq!(writes.keys[&b"key"[..]].older.len(), 2);
    for (stamp, expected) in [(first_stamp, b"first"), (last_stamp.unwrap(), b"later")] {
        let write = writes.find_first_write(&KeyRange::default(), Direction::Forward, stamp);
        let value = write.and_then(|(_, value)| value?.iter_values().next()?.get_inline_value());
        assert_eq!(value, Some(&expected[..]));
    }
}
