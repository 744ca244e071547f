//! Cursors over sorted keys, and a merging cursor that combines several.
//!
//! Scans, flushes and compactions all read through a [`MergeCursor`].

use std::cmp::Ordering;

use either::{Either, for_both};

use crate::engine::format::{Entry, KeyRange, Sequence, compare};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// Compares two keys in the iteration order of this direction.
    #[inline]
    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Forward => compare(a, b),
            Self::Backward => compare(b, a),
        }
    }

    pub fn reversed(self) -> Self {
        match self {
            Self::Forward => Self::Backward,
            Self::Backward => Self::Forward,
        }
    }

    /// The index `steps` after `index`. Stepping back from zero wraps to an out-of-bounds index.
    #[inline]
    pub fn step(self, index: usize, steps: usize) -> usize {
        match self {
            Self::Forward => index.wrapping_add(steps),
            Self::Backward => index.wrapping_sub(steps),
        }
    }
}

/// Where iteration starts: forward, at the first key at or above `bound`; backward, at the last key
/// below `bound`.
#[derive(Clone, Copy)]
pub struct SeekTarget<'a> {
    pub direction: Direction,
    /// `None` is the very first or last key.
    pub bound: Option<&'a [u8]>,
    /// The other bound of the range. A cursor may end there, to avoid reading a block beyond it.
    pub limit: Option<&'a [u8]>,
}

impl<'a> SeekTarget<'a> {
    pub fn of(range: &'a KeyRange, direction: Direction) -> Self {
        let (start, end) = (Some(&range.start[..]), range.end.as_deref());
        match direction {
            Direction::Forward => Self { direction, bound: start, limit: end },
            Direction::Backward => Self { direction, bound: end, limit: start },
        }
    }

    pub fn at(bound: Option<&'a [u8]>, direction: Direction) -> Self {
        Self { direction, bound, limit: None }
    }

    pub fn edge(direction: Direction) -> Self {
        Self::at(None, direction)
    }

    /// Whether a cursor at `key` has yet to reach this target.
    pub fn lies_ahead_of(self, key: &[u8]) -> bool {
        self.bound.is_some_and(|bound| {
            compare(key, bound).is_lt() == (self.direction == Direction::Forward)
        })
    }

    /// Whether a cursor at `key` has yet to pass the limit.
    #[inline]
    pub fn is_within_limit(self, key: &[u8]) -> bool {
        self.limit.is_none_or(|limit| {
            compare(key, limit).is_lt() == (self.direction == Direction::Forward)
        })
    }

    /// The start index among `len` sorted items. `count_below` returns how many are less than a
    /// key. The result is `len` or more if there is nothing to iterate over.
    #[inline]
    pub fn position(self, len: usize, count_below: impl FnOnce(&[u8]) -> usize) -> usize {
        match self.direction {
            Direction::Forward => self.bound.map_or(0, count_below),
            Direction::Backward => self.bound.map_or(len, count_below).wrapping_sub(1),
        }
    }
}

/// A position among distinct sorted keys, which moves in one direction.
///
/// A cursor is always at a key. An empty range has no cursor.
pub trait Cursor {
    fn key(&self) -> &[u8];
    /// The first of `entries`, which is the visible one for nearly all reads.
    #[inline(always)]
    fn newest(&self) -> Entry<'_> {
        self.entries().next().expect("every key has an entry")
    }
    /// The key's entries, newest first.
    fn entries(&self) -> impl Iterator<Item = Entry<'_>>;
    /// Those of `entries` that a reader at `sequence` sees. Merge operands may be combined.
    fn visible_entries(&self, sequence: Sequence) -> impl Iterator<Item = Entry<'_>> {
        self.entries().filter(move |entry| entry.sequence <= sequence)
    }

    /// Whether `newer`, at the same key, yields all of this cursor's entries too.
    #[inline]
    fn repeats(&self, _newer: &Self) -> bool {
        false
    }

    /// May move toward `target`, which lies ahead, past entries that are older than `sequence`. The
    /// result is as for `advance`.
    fn skip_older(&mut self, _target: SeekTarget, _sequence: Sequence) -> Result<bool> {
        Ok(true)
    }

    /// May move past the tables and memtables that a reader at `sequence` sees nothing of. The result is
    /// as for `advance`.
    fn skip_newer(&mut self, _sequence: Sequence) -> Result<bool> {
        Ok(true)
    }

    /// Moves to the next key. After `false` or an error, the cursor must not be used again.
    fn advance(&mut self) -> Result<bool>;
}

/// Advances `cursor`, and sets it to `None` when it is exhausted.
#[inline]
pub fn advance_cursor(cursor: &mut Option<impl Cursor>) -> Result<()> {
    if let Some(active) = cursor
        && !active.advance()?
    {
        *cursor = None;
    }
    Ok(())
}

impl<L: Cursor, R: Cursor> Cursor for Either<L, R> {
    #[inline(always)]
    fn key(&self) -> &[u8] {
        for_both!(self, cursor => cursor.key())
    }

    #[inline(always)]
    fn newest(&self) -> Entry<'_> {
        for_both!(self, cursor => cursor.newest())
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.as_ref().map_either(L::entries, R::entries)
    }

    fn visible_entries(&self, sequence: Sequence) -> impl Iterator<Item = Entry<'_>> {
        self.as_ref().map_either(
            |cursor| cursor.visible_entries(sequence),
            |cursor| cursor.visible_entries(sequence),
        )
    }

    #[inline]
    fn repeats(&self, newer: &Self) -> bool {
        match (self, newer) {
            (Self::Left(cursor), Self::Left(newer)) => cursor.repeats(newer),
            (Self::Right(cursor), Self::Right(newer)) => cursor.repeats(newer),
            _ => false,
        }
    }

    fn skip_older(&mut self, target: SeekTarget, sequence: Sequence) -> Result<bool> {
        for_both!(self, cursor => cursor.skip_older(target, sequence))
    }

    fn skip_newer(&mut self, sequence: Sequence) -> Result<bool> {
        for_both!(self, cursor => cursor.skip_newer(sequence))
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        for_both!(self, cursor => cursor.advance())
    }
}

/// Merges several cursors. A key that several hold is yielded once, with all of their entries.
pub struct MergeCursor<C> {
    /// Newest first.
    cursors: Vec<C>,
    /// The cursors that have keys left, by key and then newest first. There are few, and the
    /// largest tends to stay in front, so a sorted list beats a heap.
    queue: Vec<QueueEntry>,
    direction: Direction,
}

#[derive(Clone, Copy)]
struct QueueEntry {
    cursor: usize,
    /// Whether this cursor is at the same key as its predecessor in the queue.
    is_tied: bool,
}

impl<C: Cursor> MergeCursor<C> {
    /// `cursors` come newest first.
    pub fn new(cursors: Vec<C>, direction: Direction) -> Option<Self> {
        let mut merge = Self { queue: Vec::with_capacity(cursors.len()), cursors, direction };
        (0..merge.cursors.len()).rev().for_each(|cursor| merge.enqueue_cursor(cursor));
        (!merge.queue.is_empty()).then_some(merge)
    }

    #[inline]
    fn enqueue_cursor(&mut self, cursor: usize) {
        self.queue.insert(0, QueueEntry { cursor, is_tied: false });
        self.sift_down_front();
    }

    /// Calls `move_cursor`, whose result is as for `advance`, on each cursor that has keys left.
    fn move_cursors(&mut self, move_cursor: impl Fn(&mut C) -> Result<bool>) -> Result<bool> {
        for QueueEntry { cursor, .. } in std::mem::take(&mut self.queue).into_iter().rev() {
            if move_cursor(&mut self.cursors[cursor])? {
                self.enqueue_cursor(cursor);
            }
        }
        Ok(!self.queue.is_empty())
    }

    /// The cursors at the current key, newest first, so that each entry is in just one.
    fn iter_current_cursors(&self) -> impl Iterator<Item = &C> {
        let get_cursor = |index: usize| &self.cursors[self.queue[index].cursor];
        let is_new =
            move |&index: &usize| index == 0 || !get_cursor(index).repeats(get_cursor(index - 1));
        (0..self.count_tied_cursors()).filter(is_new).map(get_cursor)
    }

    /// The cursors, in the order given to `new`.
    pub fn cursors(&self) -> &[C] {
        &self.cursors
    }

    /// Moves the front of the queue to its sorted position.
    #[inline]
    fn sift_down_front(&mut self) {
        let cursor = self.queue[0].cursor;
        let key = self.cursors[cursor].key();
        let (mut index, mut is_tied) = (0, false);
        while let Some(next) = self.queue.get_mut(index + 1) {
            let order = self.direction.compare(key, self.cursors[next.cursor].key());
            if order.then(cursor.cmp(&next.cursor)).is_lt() {
                next.is_tied = order.is_eq();
                break;
            }
            is_tied = order.is_eq();
            self.queue[index] = *next;
            index += 1;
        }
        self.queue[index] = QueueEntry { cursor, is_tied };
    }

    /// How many cursors are at the current key.
    #[inline]
    fn count_tied_cursors(&self) -> usize {
        1 + self.queue[1..].iter().take_while(|queued| queued.is_tied).count()
    }
}

impl<C: Cursor> Cursor for MergeCursor<C> {
    #[inline(always)]
    fn key(&self) -> &[u8] {
        self.cursors[self.queue[0].cursor].key()
    }

    #[inline(always)]
    fn newest(&self) -> Entry<'_> {
        self.cursors[self.queue[0].cursor].newest()
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.iter_current_cursors().flat_map(C::entries)
    }

    fn visible_entries(&self, sequence: Sequence) -> impl Iterator<Item = Entry<'_>> {
        self.iter_current_cursors().flat_map(move |cursor| cursor.visible_entries(sequence))
    }

    fn skip_older(&mut self, target: SeekTarget, sequence: Sequence) -> Result<bool> {
        self.move_cursors(|cursor| {
            Ok(!target.lies_ahead_of(cursor.key()) || cursor.skip_older(target, sequence)?)
        })
    }

    fn skip_newer(&mut self, sequence: Sequence) -> Result<bool> {
        self.move_cursors(|cursor| cursor.skip_newer(sequence))
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        for _ in 0..self.count_tied_cursors() {
            if self.cursors[self.queue[0].cursor].advance()? {
                self.sift_down_front();
            } else {
                self.queue.remove(0);
            }
        }
        Ok(!self.queue.is_empty())
    }
}
