//! An immutable set of range tombstones. Adding some makes a new set that shares most of the old.

use std::sync::Arc;

use super::fragments::{Coverage, Fragments};
use crate::engine::format::{KeyRange, RangeTombstone, Sequence};

/// A part is rebuilt with the next one unless it is this many times larger, so the parts are few.
const PART_RATIO: usize = 8;

/// The parts, oldest first. An empty set has none, and costs a read nothing.
#[derive(Clone, Default)]
pub struct RangeTombstoneSet(Vec<Arc<Fragments>>);

impl RangeTombstoneSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count_tombstones(&self) -> usize {
        self.0.iter().map(|part| part.get_tombstones().len()).sum()
    }

    /// Returns this set with `newer`, which are in ascending order of sequence.
    pub fn with_tombstones(&self, mut newer: Vec<Arc<RangeTombstone>>) -> Self {
        let mut parts = self.0.clone();
        while let Some(older) =
            parts.pop_if(|older| older.get_tombstones().len() < newer.len() * PART_RATIO)
        {
            newer = [older.get_tombstones(), &newer].concat();
        }
        parts.extend((!newer.is_empty()).then(|| Arc::new(Fragments::new(newer))));
        Self(parts)
    }

    pub fn append_set(&mut self, newer: &Self) {
        self.0.extend(newer.0.iter().cloned());
    }

    /// Oldest first.
    pub fn iter_tombstones(&self) -> impl DoubleEndedIterator<Item = &Arc<RangeTombstone>> {
        self.0.iter().flat_map(|part| part.get_tombstones())
    }

    /// The newest tombstone that covers `key` for a reader at `sequence`, or zero.
    #[inline]
    pub fn find_deletion(&self, key: &[u8], sequence: Sequence) -> Sequence {
        let mut sequences =
            self.0.iter().rev().map(|part| part.find_coverage(key, sequence).sequence);
        sequences.find(|&sequence| sequence > Sequence::ZERO).unwrap_or_default()
    }

    /// Like [`find_deletion`](Self::find_deletion), with the keys that have the same result.
    pub fn find_coverage(&self, key: &[u8], sequence: Sequence) -> Coverage<'_> {
        let mut coverage = Coverage::default();
        for part in self.0.iter().rev() {
            let Coverage { sequence, start, end } = part.find_coverage(key, sequence);
            coverage = Coverage {
                sequence,
                start: start.max(coverage.start),
                end: end.into_iter().chain(coverage.end).min(),
            };
            if sequence > Sequence::ZERO {
                break;
            }
        }
        coverage
    }

    /// Ranges around `key` that several tombstones delete together, for a reader at `sequence`.
    pub fn list_spans(&self, key: &[u8], sequence: Sequence) -> Vec<Coverage<'_>> {
        self.0.iter().filter_map(|part| part.find_span(key, sequence)).collect()
    }

    /// Cuts `range` into parts, each with its newest tombstone for a reader at `sequence`, or zero.
    pub fn iter_fragments<'a>(
        &'a self,
        range: &'a KeyRange,
        sequence: Sequence,
    ) -> impl Iterator<Item = (KeyRange, Sequence)> {
        let mut next = Some(&range.start[..]);
        std::iter::from_fn(move || {
            let start = next.filter(|start| range.ends_after(start))?;
            let coverage = self.find_coverage(start, sequence);
            next = coverage.end.into_iter().chain(range.end.as_deref()).min();
            Some((
                KeyRange { start: start.to_vec(), end: next.map(<[u8]>::to_vec) },
                coverage.sequence,
            ))
        })
    }

    /// Whether a reader at `sequence` sees no entry of `keys` whose sequence is `newest` or less.
    pub fn covers_keys(
        &self,
        keys: std::ops::RangeInclusive<&[u8]>,
        newest: Sequence,
        sequence: Sequence,
    ) -> bool {
        let mut key = *keys.start();
        while key <= *keys.end() {
            match self.find_coverage(key, sequence) {
                Coverage { sequence, end: Some(end), .. } if sequence > newest => key = end,
                _ => return false,
            }
        }
        true
    }
}

/// Remembers the last search, which serves the keys that follow it in either direction.
#[derive(Default)]
pub struct CoverageCursor {
    /// Zero if no tombstone covers `range`.
    sequence: Sequence,
    range: Option<KeyRange>,
}

impl CoverageCursor {
    /// Like [`RangeTombstoneSet::find_deletion`]. `tombstones` and `sequence` are the same in each call.
    #[inline]
    pub fn find_deletion(
        &mut self,
        tombstones: &RangeTombstoneSet,
        key: &[u8],
        sequence: Sequence,
    ) -> Sequence {
        if !tombstones.is_empty() && !self.range.as_ref().is_some_and(|range| range.contains(key)) {
            let Coverage { sequence, start, end } = tombstones.find_coverage(key, sequence);
            *self = Self {
                sequence,
                range: Some(KeyRange { start: start.to_vec(), end: end.map(<[u8]>::to_vec) }),
            };
        }
        self.sequence
    }

    /// The keys for which the last result holds.
    pub fn get_range(&self) -> Option<&KeyRange> {
        self.range.as_ref()
    }
}

#[test]
fn coverage_matches_a_search_of_all_tombstones() {
    let random = &mut fastrand::Rng::with_seed(1);
    let (mut set, mut all) = (RangeTombstoneSet::default(), Vec::new());
    for number in 1..300 {
        let (start, len) = (random.u8(..200), random.u8(1..[3, 50][number as usize % 2]));
        let tombstone =
            Arc::new(RangeTombstone::new(Sequence(number), &[start], &[start + len]).unwrap());
        all.push(tombstone.clone());
        set = set.with_tombstones(vec![tombstone]);
        let (reader, mut cursor) = (Sequence(random.u64(..number + 20)), CoverageCursor::default());
        for key in (0..=255).map(|byte| [byte]) {
            let covers_key = |tombstone: &&Arc<RangeTombstone>| {
                tombstone.sequence <= reader && tombstone.to_range().contains(&key)
            };
            let expected =
                all.iter().rfind(covers_key).map_or(Sequence::ZERO, |tombstone| tombstone.sequence);
            assert_eq!(set.find_deletion(&key, reader), expected);
            assert_eq!(cursor.find_deletion(&set, &key, reader), expected);
            for span in set.list_spans(&key, reader) {
                assert!(span.start <= &key[..] && Some(&key[..]) < span.end);
                assert!(Sequence::ZERO < span.sequence && span.sequence <= expected);
            }
        }
    }
}
