//! An ingest of sorted entries into an empty store. The timing lasts until the tables, with their
//! filters, are durable and background work has ended.

use anyhow::Result;

use crate::cells::Workload::Ingest;
use crate::data::Data;
use crate::engines::Calls;
use crate::requests::Mix;
use crate::trial::{Trial, nanos_each, time_writes};
use crate::values::Values;

/// A data set in key order. It is contiguous in memory, so that reading it adds little to a timing.
pub struct SortedEntries {
    bytes: Vec<u8>,
    locations: Vec<EntryLocation>,
}

/// The key is `bytes[key_offset..value_offset]`, and the value `bytes[value_offset..end_offset]`.
struct EntryLocation {
    key_number: u64,
    key_offset: usize,
    value_offset: usize,
    end_offset: usize,
}

impl SortedEntries {
    pub fn generate(data: Data) -> Self {
        let mut keys = Vec::from_iter((0..data.keys).map(|key_number| {
            let mut key = Vec::with_capacity(24);
            data.push_key(key_number, &mut key);
            (key, key_number)
        }));
        keys.sort_unstable();
        let (mut bytes, mut values) = (Vec::new(), Values::new(data));
        let locations = Vec::from_iter(keys.iter().map(|&(ref key, key_number)| {
            let key_offset = bytes.len();
            bytes.extend_from_slice(key);
            let value_offset = bytes.len();
            bytes.extend_from_slice(values.make(key_number, 0));
            EntryLocation { key_number, key_offset, value_offset, end_offset: bytes.len() }
        }));
        Self { bytes, locations }
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn get_key_number(&self, index: usize) -> u64 {
        self.locations[index].key_number
    }

    #[inline]
    pub fn get_key(&self, index: usize) -> &[u8] {
        let location = &self.locations[index];
        &self.bytes[location.key_offset..location.value_offset]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.locations.iter().enumerate().map(|(index, location)| {
            (self.get_key(index), &self.bytes[location.value_offset..location.end_offset])
        })
    }
}

pub fn measure_ingest<E: Calls>(trial: &Trial, entries: &SortedEntries) -> Result<()> {
    let directory = tempfile::tempdir_in(trial.directory)?;
    let db = E::open(directory.path(), trial.create_settings())?;
    let elapsed = time_writes(&db, || db.ingest(entries.iter()))?;
    let digest = trial.play(&db, &trial.draw(Mix::HalfAbsent, 10_000, 0))?
        ^ trial.check_full_scan(&db, trial.data.keys)?;
    (trial.report)(Ingest, nanos_each(elapsed, trial.data.keys), Some(digest));
    Ok(())
}
