//! Distinct keys in memory, in the order of their first occurrence.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, ensure};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::limits::{FileLimit, MAX_KEY_COUNT, MAX_TOTAL_KEY_BYTES};
use super::records::Records;
use crate::output::report::count;

/// The keys share one buffer, so each costs about 12 bytes beyond its own.
#[derive(Default)]
pub struct KeySet {
    bytes: Vec<u8>,
    /// The end offset of each key in `bytes`.
    ends: Vec<u32>,
    /// Indexes into `ends`.
    indexes: HashTable<u32>,
    hasher: RandomState,
}

fn get_key<'a>(bytes: &'a [u8], ends: &[u32], index: u32) -> &'a [u8] {
    let start = index.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
    &bytes[start as usize..ends[index as usize] as usize]
}

impl KeySet {
    /// Adds the keys of `records`. Calls `on_key` for each record, duplicates included.
    pub fn insert_records(
        &mut self,
        records: Records,
        mut on_key: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut records = records.with_limit(FileLimit::BUFFERED);
        while let Some(record) = records.next()? {
            on_key(record.key);
            self.insert(record.key).with_context(|| records.format_location())?;
        }
        Ok(())
    }

    /// Does nothing if `key` is already present.
    pub fn insert(&mut self, key: &[u8]) -> Result<()> {
        let Self { bytes, ends, indexes, hasher } = self;
        let entry = indexes.entry(
            hasher.hash_one(key),
            |&index| get_key(bytes, ends, index) == key,
            |&index| hasher.hash_one(get_key(bytes, ends, index)),
        );
        let Entry::Vacant(entry) = entry else { return Ok(()) };
        let end = bytes.len() + key.len();
        ensure!(
            ends.len() < MAX_KEY_COUNT && end <= MAX_TOTAL_KEY_BYTES,
            "the distinct keys exceed the limit of {} keys or {} MiB. Use a sample of the input",
            count(MAX_KEY_COUNT as u64),
            MAX_TOTAL_KEY_BYTES >> 20
        );
        entry.insert(ends.len() as u32);
        // With powers of two, the capacity never exceeds `MAX_TOTAL_KEY_BYTES`.
        bytes.reserve_exact(end.next_power_of_two() - bytes.len());
        bytes.extend_from_slice(key);
        ends.push(end as u32);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|index| get_key(&self.bytes, &self.ends, index))
    }
}
