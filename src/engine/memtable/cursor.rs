//! Iteration over a memtable in key order.

use std::sync::Arc;

use super::entries::EntryOffset;
use super::reader::Memtable;
use crate::engine::cursor::{Cursor, Direction, SeekTarget};
use crate::engine::format::{Entry, Sequence, compare};
use crate::error::Result;
use crate::memory::{CACHE_LINE_BYTES, prefetch_at};

/// Entries lie in insertion order, so each step is a cache miss unless it is prefetched.
const PREFETCH_STEPS: usize = 12;

pub struct MemtableCursor {
    memtable: Arc<Memtable>,
    list: Arc<Vec<EntryOffset>>,
    position: usize,
    direction: Direction,
}

impl MemtableCursor {
    /// Opens a cursor on each sorted list of `memtable`, newest first. Merged, they yield every
    /// entry so far.
    pub fn open_all(memtable: &Arc<Memtable>, target: SeekTarget) -> impl Iterator<Item = Self> {
        let lists = if memtable.is_empty() { Vec::new() } else { memtable.sort_entries() };

        lists.into_iter().rev().filter_map(move |list| {
            let position = find_position(memtable, &list, target);
            (position < list.len()).then(|| Self {
                memtable: memtable.clone(),
                list,
                position,
                direction: target.direction,
            })
        })
    }
}

impl Cursor for MemtableCursor {
    #[inline]
    fn key(&self) -> &[u8] {
        self.memtable.get_entries().key(self.list[self.position])
    }

    #[inline]
    fn newest(&self) -> Entry<'_> {
        self.memtable.get_entries().get_entry(self.list[self.position]).0
    }

    #[inline]
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.memtable.get_entries().iter_key_entries(self.list[self.position])
    }

    fn visible_entries(&self, sequence: Sequence) -> impl Iterator<Item = Entry<'_>> {
        let visible = self.memtable.skip_newer_entries(self.list[self.position], sequence);
        self.memtable.get_entries().iter_visible_entries(visible)
    }

    /// The entries of a key are linked, so the newest list yields them all.
    #[inline]
    fn repeats(&self, newer: &Self) -> bool {
        Arc::ptr_eq(&self.memtable, &newer.memtable)
    }

    fn skip_older(&mut self, target: SeekTarget, sequence: Sequence) -> Result<bool> {
        if self.memtable.get_newest_sorted_sequence() < sequence {
            self.position = find_position(&self.memtable, &self.list, target);
        }
        Ok(self.position < self.list.len())
    }

    fn skip_newer(&mut self, sequence: Sequence) -> Result<bool> {
        Ok(self.memtable.get_first_sequence() <= sequence)
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if let Some(ahead) = self.list.get(self.direction.step(self.position, PREFETCH_STEPS)) {
            let bytes = self.memtable.get_entries().bytes;
            (0..3).for_each(|line| prefetch_at(bytes, ahead.0 as usize + line * CACHE_LINE_BYTES));
        }
        self.position = self.direction.step(self.position, 1);
        Ok(self.position < self.list.len())
    }
}

fn find_position(memtable: &Memtable, list: &[EntryOffset], target: SeekTarget) -> usize {
    let entries = memtable.get_entries();
    target.position(list.len(), |bound| {
        list.partition_point(|&offset| compare(entries.key(offset), bound).is_lt())
    })
}
