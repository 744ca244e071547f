//! Explains a point lookup: the ordinary read path runs with an observer that records each step.

use bytes::Bytes;

use super::get::get;
use super::observer::{Found, Observer};
use crate::engine::blob::{BlobFileSet, BlobSource};
use crate::engine::format::{
    BlobPointer, Entry, KeyspaceId, ReadPoint, ScanBounds, Sequence, TableId, TableMetadata,
    extract_user_key,
};
use crate::engine::metrics::TableEvent;
use crate::engine::table::FilteredTable;
use crate::engine::version::{SortedRun, SuperVersion};
use crate::error::Result;
use crate::filter::{Evidence, FilterKind, KeyHash, Verdict};

/// This many attempts find a false positive down to a rate of about one in a million.
const MAX_FALSE_POSITIVE_ATTEMPTS: u64 = 4_000_000;

/// The steps of one point lookup, from [`Db::explain`](crate::Db::explain).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The key.
    pub key: Bytes,
    /// From the newest data to the oldest.
    pub steps: Vec<LookupStep>,
    /// What the get returns.
    pub value: Option<Bytes>,
}

/// One step of a get.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum LookupStep {
    /// A range tombstone with this `sequence` covers the key, so older tables are not probed.
    RangeTombstone { sequence: u64 },
    /// A memtable was searched: first the active one, then any immutable one that awaits its flush.
    Memtable { found: Found },
    /// These `tables` of one sorted run were skipped, since their key ranges don't cover the key.
    PassedOver { level: usize, tables: Vec<TableId> },
    /// The key range of `table` covers the key, but the range tombstone is newer than all of its entries.
    HiddenTable { level: usize, table: TableId },
    /// A table's filter was probed. With no usable `filter` the verdict is always maybe.
    Filter {
        level: usize,
        table: TableId,
        filter: Option<(FilterKind, Evidence)>,
        verdict: Verdict,
    },
    /// After a maybe, the one `block` that can hold the key was searched. If nothing was `found`,
    /// the probe was a false positive, and the read was wasted. `is_cached` is the cache's current
    /// state: a real get could evict the block with one that it reads earlier.
    Block { level: usize, table: TableId, block: usize, is_cached: bool, found: Found },
    /// The entry was a pointer, so the value was read from the blob `file`, where it takes `stored_bytes`.
    Blob { file: String, stored_bytes: u64, is_cached: bool },
}

impl Explanation {
    fn count(&self, is_counted: impl Fn(&LookupStep) -> bool) -> u64 {
        self.steps.iter().filter(|step| is_counted(step)).count() as u64
    }

    /// The blocks that the get needs, from the cache or a file.
    pub fn block_reads(&self) -> u64 {
        self.count(|step| matches!(step, LookupStep::Block { .. }))
    }

    /// The block reads that do not find the key.
    pub fn false_positives(&self) -> u64 {
        self.count(|step| matches!(step, LookupStep::Block { found: Found::Nothing, .. }))
    }

    /// The filters that rule the key out.
    pub fn reads_avoided(&self) -> u64 {
        self.count(|step| matches!(step, LookupStep::Filter { verdict: Verdict::RuledOut, .. }))
    }
}

struct RecordingObserver<'a> {
    key: &'a [u8],
    hash: KeyHash,
    /// The runs that the lookup has not reached yet.
    runs: std::slice::Iter<'a, SortedRun>,
    steps: Vec<LookupStep>,
    is_finished: bool,
}

impl RecordingObserver<'_> {
    /// Advances to the run that has `table`, or to the end, and returns that run's level. The
    /// lookup itself skips all those tables at once, in one search of their key ranges.
    fn skip_runs_until(&mut self, table: Option<TableId>) -> usize {
        for SortedRun { level, tables, .. } in self.runs.by_ref() {
            let (mut skipped_ids, mut covering_id) = (Vec::new(), None);
            for TableMetadata { id, properties, .. } in tables.iter().map(|other| &*other.metadata)
            {
                match (&properties.first_key[..]..=&properties.last_key[..]).contains(&self.key) {
                    true => covering_id = Some(*id),
                    false => skipped_ids.push(*id),
                }
            }
            if !skipped_ids.is_empty() {
                self.steps.push(LookupStep::PassedOver { level: *level, tables: skipped_ids });
            }
            match covering_id {
                Some(id) if Some(id) == table => return *level,
                Some(table) => self.steps.push(LookupStep::HiddenTable { level: *level, table }),
                None => {}
            }
        }
        0
    }
}

impl Observer for RecordingObserver<'_> {
    const FILLS_CACHE: bool = false;

    fn should_probe(&mut self, _: &FilteredTable, hash: KeyHash) -> bool {
        self.hash = hash;
        true
    }

    fn on_table_event(&mut self, filtered: &FilteredTable, event: TableEvent) {
        let (verdict, found) = match (event, self.steps.last_mut()) {
            (TableEvent::FileRead, Some(LookupStep::Block { is_cached, .. })) => {
                return *is_cached = false;
            }
            (TableEvent::FileRead, _) => return,
            (TableEvent::RuledOut, _) => (Verdict::RuledOut, None),
            (TableEvent::FalsePositive, _) => (Verdict::Maybe, Some(Found::Nothing)),
            (TableEvent::TruePositive, _) => (Verdict::Maybe, Some(Found::TooNew)),
        };
        let table = filtered.table.metadata.id;
        let level = self.skip_runs_until(Some(table));
        let filter =
            filtered.get_loaded_filter().map(|filter| (filter.kind(), filter.evidence(self.hash)));
        self.steps.push(LookupStep::Filter { level, table, filter, verdict });
        if let Some(found) = found {
            let block = filtered.table.data().map_or(0, |data| data.find_block(self.key).0);
            self.steps.push(LookupStep::Block { level, table, block, is_cached: true, found });
        }
    }

    fn on_range_deletion(&mut self, Sequence(sequence): Sequence) {
        self.steps.insert(0, LookupStep::RangeTombstone { sequence });
    }

    fn on_entry(&mut self, entry: Option<(Entry, Found)>) {
        let found_entry = entry.map(|(_, found)| found);
        self.is_finished = found_entry.is_some_and(|found| found != Found::Operand);
        match self.steps.last_mut() {
            Some(LookupStep::Block { found, .. }) => *found = found_entry.unwrap_or(Found::TooNew),
            _ => self
                .steps
                .push(LookupStep::Memtable { found: found_entry.unwrap_or(Found::Nothing) }),
        }
    }

    fn on_blob_read(&mut self, blobs: &BlobFileSet, pointer: BlobPointer, source: BlobSource) {
        let file = blobs
            .find_file(pointer.address.origin)
            .map_or_default(|file| file.file.name.to_string());
        let (stored_bytes, is_cached) = (pointer.stored_bytes.into(), source == BlobSource::Cache);
        self.steps.push(LookupStep::Blob { file, stored_bytes, is_cached });
    }

    fn on_finish(&mut self, _: bool, _: usize) {
        if !self.is_finished {
            self.skip_runs_until(None);
        }
    }
}

pub fn explain(super_version: &SuperVersion, point: ReadPoint, key: &[u8]) -> Result<Explanation> {
    let (runs, steps) = (super_version.version.get_runs().iter(), Vec::new());
    let mut recorder = RecordingObserver { key, hash: KeyHash(0), runs, steps, is_finished: false };
    let value = get(super_version, point, key, &mut recorder)?;
    Ok(Explanation {
        key: Bytes::copy_from_slice(extract_user_key(key)),
        steps: recorder.steps,
        value,
    })
}

/// Appends the numbers from `start` on to each table's first key, until an absent key passes that
/// table's filter.
pub fn find_false_positive(
    super_version: &SuperVersion,
    point: ReadPoint,
    id: KeyspaceId,
    start: u64,
) -> Result<Option<Explanation>> {
    let range = id.range(ScanBounds::Prefix(&[]));
    let mut targets = Vec::new();
    for (_, filtered) in super_version.version.iter_tables() {
        let table = &filtered.table.metadata.properties;
        let base = (&table.first_key[..]).max(&range.start[..]);
        // Any number after the prefix must leave the key within the table's range.
        let prefixes = [&b""[..], b"!", b"\0"].map(|separator| [base, separator].concat());
        let prefix =
            prefixes.into_iter().find(|prefix| [prefix, &b":"[..]].concat() <= table.last_key);
        let is_target = filtered.filter().is_some() && range.ends_after(base);
        targets.extend(prefix.filter(|_| is_target).map(|prefix| (filtered, prefix)));
    }
    let mut key = Vec::new();
    for ((table, prefix), attempt) in targets.iter().cycle().zip(0..MAX_FALSE_POSITIVE_ATTEMPTS) {
        prefix.clone_into(&mut key);
        std::io::Write::write_fmt(&mut key, format_args!("{}", start.wrapping_add(attempt)))
            .expect("a write to a `Vec` cannot fail");
        if table.probe_filter(table.table.hasher.hash_key(&key), true) == Verdict::Maybe {
            let explanation = explain(super_version, point, &key)?;
            if explanation.value.is_none() && explanation.false_positives() > 0 {
                return Ok(Some(explanation));
            }
        }
    }
    Ok(None)
}
