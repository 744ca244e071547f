//! The list of keyspaces. It is itself a keyspace in the LSM tree, so creating or clearing one is
//! an ordinary write: it has a sequence number, and older snapshots don't see it.
//!
//! ```text
//! key    | number: u64, big-endian |
//! value  | generation: varint | name, which is empty once the keyspace has been removed |
//! ```
//!
//! A keyspace that has settings of its own has a second entry for them, whose key has one more byte.
//!
//! The entry of a removed keyspace tells compaction to drop its keys, and is then dropped too. Only
//! that of the greatest number stays, so that no number is used twice.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::coding::{Decoder, Encode};
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{
    BatchEncoder, Field, FileType, KeyspaceId, MAX_ID, Mutation, ScanBounds, Sequence, Value,
    extract_user_key, find_visible_entry,
};
use crate::engine::memtable::Memtable;
use crate::engine::settings::SettingsOverrides;
use crate::engine::snapshot_list::find_first_reader;
use crate::engine::table::CursorOptions;
use crate::engine::version::{RunMetadata, RunPosition, Version, find_overlap, open_merged_cursor};
use crate::error::Result;

/// The name of the keyspace that a [`Db`](crate::Db)'s own reads and writes go to.
pub const DEFAULT_KEYSPACE: &str = "default";

pub struct CatalogEntry {
    pub id: KeyspaceId,
    pub name: String,
}

impl CatalogEntry {
    /// The internal key of the entry for keyspace `number`.
    pub fn encode_key(number: u64) -> Vec<u8> {
        KeyspaceId::CATALOG.encode_internal_key(&number.to_be_bytes()).into_owned()
    }

    pub fn encode(&self, out: &mut BatchEncoder) {
        let mut value = Vec::new();
        value.put_varint(self.id.generation);
        value.extend_from_slice(self.name.as_bytes());
        out.push(
            None,
            Mutation { key: &Self::encode_key(self.id.number), value: Value::Put(&value) },
        );
    }

    fn decode_key(key: &[u8]) -> Option<u64> {
        extract_user_key(key).try_into().ok().map(u64::from_be_bytes)
    }

    pub fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let (number, mut value) = (Self::decode_key(key)?, Decoder(value));
        let id = KeyspaceId { number, generation: value.varint()? };
        let name = str::from_utf8(value.0).ok()?.to_owned();
        is_user_keyspace(id).then_some(Self { id, name })
    }
}

const OVERRIDES_SUFFIX: u8 = b's';

/// Adds the mutation that stores the settings of keyspace `number`, or with `None` deletes them.
pub fn encode_overrides(
    number: u64,
    overrides: Option<&SettingsOverrides>,
    out: &mut BatchEncoder,
) {
    let (mut key, mut value) = (CatalogEntry::encode_key(number), Vec::new());
    key.push(OVERRIDES_SUFFIX);
    let value = overrides.map(|overrides| {
        overrides.encode(&mut value);
        &value[..]
    });
    out.push(None, Mutation { key: &key, value: Value::from_option(value) });
}

/// Whether the catalog can list a keyspace with this id.
pub fn is_user_keyspace(id: KeyspaceId) -> bool {
    id.number != KeyspaceId::CATALOG.number && id.number.max(id.generation) < MAX_ID
}

/// The entries by keyspace number. The default keyspace has one only after it has been cleared.
#[derive(Default)]
pub struct Catalog {
    pub entries: BTreeMap<u64, CatalogEntry>,
    pub overrides: BTreeMap<u64, SettingsOverrides>,
    /// For each keyspace that has been cleared, the generation and sequence of each stored entry.
    histories: BTreeMap<u64, Vec<(u64, Sequence)>>,
    /// In ascending order. A generation that one of these sees does not count as cleared.
    snapshots: Vec<Sequence>,
    /// The removed keyspaces of which no table has a key. Only `read_durable` finds them.
    obsolete_numbers: BTreeSet<u64>,
}

impl Catalog {
    /// Reads the catalog at `sequence`. A store with no keyspaces reads no file for this.
    pub fn read(
        memtables: &[Arc<Memtable>],
        version: &Version,
        sequence: Sequence,
    ) -> Result<Self> {
        let id = KeyspaceId::CATALOG;
        let memtables =
            memtables.iter().filter(|memtable| memtable.count_entries(id).value_count > 0);
        let (range, mut catalog) = (id.range(ScanBounds::Prefix(&[])), Self::default());
        let start = SeekTarget::of(&range, Direction::Forward);
        let last_key = CatalogEntry::encode_key(u64::MAX);
        let select_tables = |(position, run): (RunPosition, &RunMetadata)| {
            let mut tables = run[find_overlap(run, &range.start, &last_key)].to_vec();
            tables.retain(|table| table.properties.count_keyspace_entries(id).value_count > 0);
            version.create_run(position.level, &tables)
        };
        let runs = Vec::from_iter(version.get_levels().iter_runs().map(select_tables));
        let options = CursorOptions::for_maintenance(Sequence::ZERO);
        let mut cursor =
            open_merged_cursor(&Vec::from_iter(memtables.cloned()), &runs, start, options)?;
        while let Some(current) = cursor.as_ref().filter(|current| range.ends_after(current.key()))
        {
            if let Some(entry) = find_visible_entry(current.entries(), sequence)
                && let Some(value) = entry.value.get_inline_value()
            {
                catalog.add_stored_entry(current.key(), value)?;
                if let Some(CatalogEntry { id, .. }) = CatalogEntry::decode(current.key(), value)
                    && id.generation > 0
                {
                    let history = current.entries().filter_map(|entry| {
                        let decoded =
                            CatalogEntry::decode(current.key(), entry.value.get_inline_value()?)?;
                        Some((decoded.id.generation, entry.sequence))
                    });
                    catalog.histories.insert(id.number, history.collect());
                }
            }
            advance_cursor(&mut cursor)?;
        }
        Ok(catalog)
    }

    /// Reads the catalog that decides what a compaction drops. No crash can undo a clear in it.
    pub fn read_durable(version: &Version, snapshots: Vec<Sequence>) -> Result<Self> {
        let catalog = Self::read(&[], version, Sequence::LATEST)?;
        let removed = catalog.entries.values().rev().skip(1).filter(|entry| entry.name.is_empty());
        let mut obsolete_numbers = BTreeSet::from_iter(removed.map(|entry| entry.id.number));
        if !obsolete_numbers.is_empty() {
            for (id, _) in
                version.get_levels().iter_tables().flat_map(|table| &table.properties.keyspaces)
            {
                obsolete_numbers.remove(&id.number);
            }
        }
        Ok(Self { snapshots, obsolete_numbers, ..catalog })
    }

    pub fn add_stored_entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if let Some((number, [OVERRIDES_SUFFIX])) = extract_user_key(key).split_first_chunk() {
            let convert_error = |error| {
                FileType::TABLE.convert_error(error, "the catalog".as_ref(), 0, "keyspace settings")
            };
            self.overrides.insert(
                u64::from_be_bytes(*number),
                Field::decode(&mut Decoder(value)).map_err(convert_error)?,
            );
        }
        self.entries.extend(CatalogEntry::decode(key, value).map(|entry| (entry.id.number, entry)));
        Ok(())
    }

    pub fn has_cleared_keyspace(&self) -> bool {
        self.entries.values().any(|entry| entry.id.generation > 0)
    }

    /// Whether the keys under `id` belong to an earlier generation of their keyspace, which none of
    /// `snapshots` sees.
    pub fn is_cleared(&self, id: KeyspaceId) -> bool {
        self.find_readers(id)
            .is_some_and(|readers| find_first_reader(&self.snapshots, readers.start) >= readers.end)
    }

    /// If `id` is an earlier generation of its keyspace, returns the sequences at which a snapshot
    /// sees it. The entry that such a snapshot sees is still stored.
    pub fn find_readers(&self, id: KeyspaceId) -> Option<Range<Sequence>> {
        self.entries.get(&id.number).filter(|entry| id.generation < entry.id.generation)?;
        let find_first = |order: Ordering| {
            let history = self.histories.get(&id.number)?.iter();
            let selected =
                history.filter(|(generation, _)| generation.cmp(&id.generation) == order);
            selected.map(|&(_, sequence)| sequence).min()
        };
        let end = find_first(Ordering::Greater).unwrap_or_default();
        let start =
            if id == KeyspaceId::MIN { Some(Sequence::ZERO) } else { find_first(Ordering::Equal) };
        Some(start.unwrap_or(end)..end)
    }

    /// Whether `key` is that of a catalog entry which can be dropped together with all older ones.
    pub fn is_obsolete_entry(&self, key: &[u8]) -> bool {
        KeyspaceId::split(key).0 == KeyspaceId::CATALOG
            && CatalogEntry::decode_key(key)
                .is_some_and(|number| self.obsolete_numbers.contains(&number))
    }
}
