//! Disjoint key ranges, each with a value.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use crate::engine::cursor::Direction;
use crate::engine::format::{KeyRange, successor};

/// Maps the start of each range to its end, which is exclusive, and its value.
#[derive(Clone)]
pub struct RangeMap<V>(BTreeMap<Vec<u8>, (Option<Vec<u8>>, V)>);

/// A union of key ranges. [`add_range`](RangeMap::add_range) coalesces adjacent ranges.
pub type RangeSet = RangeMap<()>;

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

type Item<'a, V> = (&'a Vec<u8>, &'a (Option<Vec<u8>>, V));

fn to_range<V>((start, (end, _)): Item<V>) -> KeyRange {
    KeyRange { start: start.clone(), end: end.clone() }
}

impl<V: Clone> RangeMap<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_key(&self, key: &[u8]) -> bool {
        self.find_item(key).is_some()
    }

    pub fn get_value(&self, key: &[u8]) -> Option<&V> {
        self.find_item(key).map(|(_, (_, value))| value)
    }

    /// The range that contains `key`.
    pub fn find_range(&self, key: &[u8]) -> Option<KeyRange> {
        self.find_item(key).map(to_range)
    }

    /// The range that contains the keys just below `end`.
    pub fn find_range_below(&self, end: &[u8]) -> Option<KeyRange> {
        let last = self.iter_within(Unbounded, Excluded(end)).next_back();
        last.filter(|(_, (range_end, _))| {
            range_end.as_deref().is_none_or(|range_end| end <= range_end)
        })
        .map(to_range)
    }

    /// Whether any key of `start..end` is in a range.
    pub fn overlaps_range(&self, start: &[u8], end: &[u8]) -> bool {
        let last = self.iter_within(Unbounded, Excluded(end)).next_back();
        last.is_some_and(|(_, (last_end, _))| {
            last_end.as_deref().is_none_or(|last_end| start < last_end)
        })
    }

    /// Starts at the range that contains `key`, and joins the adjacent ranges in `direction` for as
    /// long as their values are `is_selected`.
    pub fn find_contiguous_range(
        &self,
        key: &[u8],
        direction: Direction,
        is_selected: impl Fn(&V) -> bool,
    ) -> Option<KeyRange> {
        let is_selected = |(_, (_, value)): &Item<V>| is_selected(value);
        let (mut start, (first_end, _)) = self.find_item(key).filter(is_selected)?;
        let mut end = first_end;
        match direction {
            Direction::Forward => {
                for (next_start, (next_end, _)) in
                    self.iter_within(Excluded(key), Unbounded).take_while(is_selected)
                {
                    if end.as_ref() != Some(next_start) {
                        break;
                    }
                    end = next_end;
                }
            }
            Direction::Backward => {
                let earlier = self.iter_within(Unbounded, Excluded(start)).rev();
                for (next_start, (next_end, _)) in earlier.take_while(is_selected) {
                    if next_end.as_ref() != Some(start) {
                        break;
                    }
                    start = next_start;
                }
            }
        }
        Some(KeyRange { start: start.clone(), end: end.clone() })
    }

    pub fn iter_ranges(&self) -> impl Iterator<Item = KeyRange> {
        self.0.iter().map(to_range)
    }

    /// `range` must not overlap any other.
    pub fn insert(&mut self, range: KeyRange, value: V) {
        self.0.insert(range.start, (range.end, value));
    }

    /// Removes the keys in `range`, which must not be empty, and returns the removed parts in order.
    pub fn remove_range(&mut self, range: &KeyRange) -> Vec<(KeyRange, V)> {
        for boundary in [&range.start].into_iter().chain(&range.end) {
            if let Some((start, upper)) = self.find_item(boundary) {
                let lower = (Some(boundary.clone()), upper.1.clone());
                self.0.extend([(start.clone(), lower), (boundary.clone(), upper.clone())]);
            }
        }
        let bounds = (Included(range.start.clone()), range.end.clone().map_or(Unbounded, Excluded));
        let removed = self.0.extract_if(bounds, |_, _| true);
        removed.map(|(start, (end, value))| (KeyRange { start, end }, value)).collect()
    }

    pub fn remove_key(&mut self, key: &[u8]) {
        if self.contains_key(key) {
            self.remove_range(&KeyRange { start: key.to_vec(), end: Some(successor(key)) });
        }
    }

    fn find_item(&self, key: &[u8]) -> Option<Item<'_, V>> {
        let last = self.iter_within(Unbounded, Included(key)).next_back();
        last.filter(|(_, (end, _))| end.as_deref().is_none_or(|end| key < end))
    }

    fn iter_within<'a>(
        &'a self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = Item<'a, V>> + use<'a, V> {
        self.0.range::<[u8], _>((start, end))
    }
}

impl RangeSet {
    /// Adds `range`, and coalesces it with the ranges that it overlaps or touches.
    pub fn add_range(&mut self, mut range: KeyRange) {
        if !range.ends_after(&range.start) {
            return;
        }
        if let Some(lower) = self.find_range_below(&range.start) {
            range.start = lower.start;
        }
        if let Some(upper) = range.end.as_ref().and_then(|end| self.find_range(end)) {
            range.end = upper.end;
        }
        self.remove_range(&range);
        self.insert(range, ());
    }

    /// Returns `range` without the parts at either end that are in this set.
    pub fn trim_range(&self, range: &KeyRange) -> KeyRange {
        let start = self.find_range(&range.start).and_then(|covered| covered.end);
        let end = range
            .end
            .as_ref()
            .and_then(|end| self.find_range_below(end))
            .map(|covered| covered.start);
        KeyRange {
            start: start.unwrap_or_else(|| range.start.clone()),
            end: end.or_else(|| range.end.clone()),
        }
    }
}

#[test]
fn range_set_matches_a_set_of_keys() {
    let (random, mut ranges, mut keys) =
        (&mut fastrand::Rng::with_seed(1), RangeSet::default(), [false; 64]);
    for _ in 0..5000 {
        let (start, end) = (random.u8(..64), random.u8(..64));
        let range = KeyRange { start: vec![start], end: Some(vec![end]) };
        let is_added = start >= end || random.bool();
        if is_added {
            ranges.add_range(range)
        } else {
            _ = ranges.remove_range(&range)
        }
        (start..end).for_each(|key| keys[usize::from(key)] = is_added);
        assert!((0..64).all(|key| ranges.contains_key(&[key]) == keys[usize::from(key)]));
        assert_eq!(ranges.len(), keys.chunk_by(|a, b| a == b).filter(|run| run[0]).count());
    }
}
