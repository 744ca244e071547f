//! The memtable's keys in order, sorted on demand.
//!
//! Each request sorts the entries added since the previous request into a new list. Lists of
//! similar size are merged, so there are two or three at most. A few entries are inserted into the
//! shortest list instead, so a scan after each write stays cheap. Writers never use this index.

use std::sync::Arc;

use super::entries::{ArenaEntries, EntryOffset};
use crate::engine::format::{AbbreviatedKey, ENTRY_OVERHEAD_BYTES, Sequence, compare, shared_len};
use crate::memory::prefetch;

/// A list is not merged while it is this many times longer than the next.
const LIST_RATIO: usize = 128;
/// A list this short is merged with the next in any case.
const SHORT_LIST_LEN: usize = 2048;
/// Up to this many new entries are inserted into a short list one by one.
const MAX_INSERTED_ENTRY_COUNT: usize = 32;

#[derive(Default)]
pub struct SortedIndex {
    /// Oldest first. Each list has the newest entry of each key in one range of the arena.
    lists: Vec<Arc<Vec<EntryOffset>>>,
    /// How much of the arena the lists cover.
    sorted_bytes: usize,
    pub newest_sequence: Sequence,
}

impl SortedIndex {
    pub fn update(&mut self, entries: ArenaEntries) -> &[Arc<Vec<EntryOffset>>] {
        let (start, mut newest) = (self.sorted_bytes, None);
        if start >= entries.bytes.len() {
            return &self.lists;
        }
        if let Some(list) = self.lists.last_mut().filter(|list| list.len() < SHORT_LIST_LEN)
            && entries.iter_offsets(start).nth(MAX_INSERTED_ENTRY_COUNT).is_none()
        {
            // The list is copied only if a cursor still uses it.
            let (list, mut hint) = (Arc::make_mut(list), 0);
            for offset in entries.iter_offsets(start) {
                hint = insert_entry(entries, list, offset, hint) + 1;
                newest = Some(offset);
            }
        } else {
            let list = sort_entries_from(entries, start);
            newest = list.iter().max().copied();
            self.lists.push(list.into());
        }
        while let [.., older, newer] = &mut self.lists[..]
            && older.len() < SHORT_LIST_LEN.max(newer.len() * LIST_RATIO)
        {
            *older = merge_lists(entries, older, newer).into();
            self.lists.pop();
        }
        self.newest_sequence =
            newest.map_or(self.newest_sequence, |last| entries.get_entry(last).0.sequence);
        self.sorted_bytes = entries.bytes.len();
        &self.lists
    }
}

/// Makes `offset` the entry of its key in `list`, and returns its index. That is `hint` if keys ascend.
fn insert_entry(
    entries: ArenaEntries,
    list: &mut Vec<EntryOffset>,
    offset: EntryOffset,
    hint: usize,
) -> usize {
    let key = entries.key(offset);
    let is_below = |&other: &EntryOffset| compare(entries.key(other), key).is_lt();
    let is_at_hint =
        list[..hint].last().is_none_or(is_below) && !list.get(hint).is_some_and(is_below);
    let index = if is_at_hint { hint } else { list.partition_point(is_below) };
    match list.get_mut(index) {
        Some(older) if entries.key(*older) == key => *older = offset,
        _ => list.insert(index, offset),
    }
    index
}

/// Sorts by abbreviated keys, so that comparisons don't dereference into the arena. Ties are sorted
/// again by the bytes that follow.
fn sort_entries_from(entries: ArenaEntries, start: usize) -> Vec<EntryOffset> {
    let key = |item: &(AbbreviatedKey, EntryOffset)| entries.key(item.1);
    // Untouched capacity costs no memory, while growing would leave copies with the allocator.
    let mut items = Vec::with_capacity((entries.bytes.len() - start) / ENTRY_OVERHEAD_BYTES);
    items.extend(entries.iter_offsets(start).map(|offset| (AbbreviatedKey::MAX, offset)));
    let mut sorted = Vec::with_capacity(items.len());
    // The unprocessed ranges of `items`, leftmost on top. Each has the length of the prefix that
    // its keys are known to share, or `None` if the range is sorted.
    let mut stack = vec![(0..items.len(), Some(0))];
    while let Some((range, prefix_len)) = stack.pop() {
        let group = &mut items[range.clone()];
        let Some(prefix_len) = prefix_len else {
            let keys = group.chunk_by(|a, b| a.0 == b.0);
            sorted.extend(keys.filter_map(|entries| entries.iter().map(|item| item.1).max()));
            continue;
        };
        group.iter().take(64).for_each(|item| prefetch(&entries.bytes[item.1.0 as usize]));
        let mut shared = &key(&group[0])[prefix_len..];
        for item in &group[1..] {
            shared = &shared[..shared_len(shared, &key(item)[prefix_len..])];
            if shared.is_empty() {
                break;
            }
        }
        let skip = prefix_len + shared.len();
        group.iter_mut().for_each(|item| item.0 = AbbreviatedKey::new(key(item), skip));
        group.sort_unstable_by_key(|item| item.0);

        let (mut end, mut sorted_end) = (range.end, range.end);
        for tie in group.chunk_by(|a, b| a.0 == b.0).rev() {
            let start = end - tie.len();
            if tie.len() > 1 && !tie[0].0.ends_key() {
                stack.extend([
                    (end..sorted_end, None),
                    (start..end, Some(skip + AbbreviatedKey::BYTES)),
                ]);
                sorted_end = start;
            }
            end = start;
        }
        stack.push((range.start..sorted_end, None));
    }
    sorted
}

/// Searches for each newer key's position, so that most of a long older list is only copied.
fn merge_lists(
    entries: ArenaEntries,
    mut older: &[EntryOffset],
    newer: &[EntryOffset],
) -> Vec<EntryOffset> {
    let mut merged = Vec::with_capacity(older.len() + newer.len());
    let stride = older.len() / newer.len() + 1;
    for &offset in newer {
        let key = entries.key(offset);
        let is_below = |&other: &EntryOffset| compare(entries.key(other), key).is_lt();
        let mut below = 0;
        while older.get(below + stride - 1).is_some_and(is_below) {
            below += stride;
        }
        below += older[below..older.len().min(below + stride - 1)].partition_point(is_below);
        merged.extend_from_slice(&older[..below]);
        merged.push(offset);
        let replaced = older.get(below).is_some_and(|&other| entries.key(other) == key);
        older = &older[below + usize::from(replaced)..];
    }
    merged.extend_from_slice(older);
    merged
}
