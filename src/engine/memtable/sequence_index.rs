//! Finds entries by sequence, for readers that are older than many writes. Readers build these
//! indexes when they need them, so writers pay nothing.

use std::collections::HashMap;
use std::iter;

use super::entries::{ArenaEntries, EntryOffset};
use crate::engine::format::Sequence;

/// One in this many entries has its offset listed.
const ENTRIES_PER_CHECKPOINT: usize = 16;

#[derive(Default)]
pub struct SequenceIndex {
    /// For each key that has been searched, the offsets of its entries in ascending order.
    chains: HashMap<Box<[u8]>, Vec<EntryOffset>>,
    /// Offsets throughout the arena, in ascending order.
    checkpoints: Vec<EntryOffset>,
}

impl SequenceIndex {
    /// Returns the newest entry at `sequence` of the key that has an entry at `newer`.
    pub fn find_visible_offset(
        &mut self,
        entries: ArenaEntries,
        newer: EntryOffset,
        sequence: Sequence,
    ) -> Option<EntryOffset> {
        let chain = self.chains.entry(entries.key(newer).into()).or_default();
        let (known_count, last) = (chain.len(), chain.last().copied());
        chain.extend(
            iter::successors(Some(newer), |&offset| entries.get_entry(offset).1)
                .take_while(|&offset| Some(offset) > last),
        );
        chain[known_count..].reverse();
        chain[..chain.partition_point(|&offset| entries.get_entry(offset).0.sequence <= sequence)]
            .last()
            .copied()
    }

    /// Returns an offset shortly before the first entry that is newer than `sequence`.
    pub fn find_start_after(&mut self, entries: ArenaEntries, sequence: Sequence) -> usize {
        let start = self.checkpoints.pop().map_or(0, |offset| offset.0 as usize);
        self.checkpoints.extend(entries.iter_offsets(start).step_by(ENTRIES_PER_CHECKPOINT));
        let older_count = self
            .checkpoints
            .partition_point(|&offset| entries.get_entry(offset).0.sequence <= sequence);
        self.checkpoints[..older_count].last().map_or(0, |offset| offset.0 as usize)
    }
}
