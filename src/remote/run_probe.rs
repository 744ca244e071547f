//! Looks up ascending keys in some sorted runs of a checkpoint.

use super::mask::KeyMask;
use super::source::{EntryCursor, SourceTable, StoredEntries};
use crate::error::Result;

/// A seek costs a read, so a probe first steps over up to this many keys.
const MAX_STEPS_BEFORE_SEEK: usize = 1024;

/// Returns the keys of a table that its object holds, or `None` if it holds all.
pub type MaskLoader<'a> = &'a dyn Fn(&SourceTable) -> Result<Option<KeyMask>>;

/// Keeps one table of each run open.
pub struct RunSetProbe<'a> {
    /// The tables of each run that the probe has not passed, and its position in the first.
    runs: Vec<(&'a [SourceTable], Option<TableProbe>)>,
    load_mask: MaskLoader<'a>,
}

impl<'a> RunSetProbe<'a> {
    pub fn new(runs: &'a [Vec<SourceTable>], load_mask: MaskLoader<'a>) -> Self {
        Self { runs: runs.iter().map(|run| (&run[..], None)).collect(), load_mask }
    }

    /// Whether some run has entries of `key` that pass `is_match`.
    pub fn has_entries(
        &mut self,
        key: &[u8],
        is_match: impl Fn(&StoredEntries) -> bool,
    ) -> Result<bool> {
        for (tables, probe) in &mut self.runs {
            if tables.first().is_some_and(|table| table.get_last_key() < key) {
                *tables = &tables[tables.partition_point(|table| table.get_last_key() < key)..];
                *probe = None;
            }
            let Some(table) = tables.first().filter(|table| table.get_first_key() <= key) else {
                continue;
            };
            let probe = match probe {
                Some(probe) => probe,
                None => probe.insert(TableProbe::open(table, (self.load_mask)(table)?, key)?),
            };
            if probe.find_entries(key)?.is_some_and(|stored| is_match(&stored)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

struct TableProbe {
    cursor: EntryCursor,
    mask: Option<KeyMask>,
    /// The index of the cursor's key. It is valid only with a `mask`, which rules out seeks.
    index: usize,
}

impl TableProbe {
    fn open(table: &SourceTable, mask: Option<KeyMask>, first_key: &[u8]) -> Result<Self> {
        let cursor = table.open_cursor(if mask.is_some() { &[] } else { first_key })?;
        Ok(Self { cursor, mask, index: 0 })
    }

    fn find_entries(&mut self, key: &[u8]) -> Result<Option<StoredEntries<'_>>> {
        let start_index = self.index;
        while self.cursor.get_key().is_some_and(|current| current < key) {
            match self.mask.is_none() && self.index - start_index == MAX_STEPS_BEFORE_SEEK {
                true => self.cursor.seek(key)?,
                false => self.cursor.advance()?,
            }
            self.index += 1;
        }
        let is_held = self.mask.as_ref().is_none_or(|mask| mask.contains(self.index));
        Ok(self.cursor.get_entries().filter(|stored| is_held && stored.key == key))
    }
}
