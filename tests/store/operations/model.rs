//! The specification of each operation: a `BTreeMap` for each keyspace.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::time::Duration;

use skipstone::DEFAULT_KEYSPACE;

use super::data::Data;
use super::model_scan::ModelScan;
use super::operation::{
    KeyRange, KeyspaceName, Mutation, Operation, Order, Read, ScanId, SnapshotId, Target, Write,
    append_suffix,
};
use super::operators::apply_operand;
use super::output::Output;
use super::setting::{KeyspaceSetting, Setting};

type Entries = BTreeMap<Data, Data>;
type Scans = BTreeMap<ScanId, ModelScan>;

#[derive(Clone, Default)]
pub struct Model {
    keyspaces: BTreeMap<KeyspaceName, Entries>,
    /// The time at which a key's last value expires, if it does.
    expiries: BTreeMap<(KeyspaceName, Data), u64>,
    time_millis: u64,
    store_ttl: Option<Duration>,
    /// The keyspaces that have set `ttl`.
    keyspace_ttls: BTreeMap<KeyspaceName, Option<Duration>>,
    snapshots: BTreeMap<SnapshotId, Entries>,
    scans: Scans,
}

impl Model {
    /// Applies `operation`, and returns the output that the store must produce.
    pub fn apply(&mut self, operation: &Operation) -> Output {
        self.apply_in(DEFAULT_KEYSPACE, operation)
    }

    pub fn get_time_millis(&self) -> u64 {
        self.time_millis
    }

    /// Returns all entries in the form of `collect_all_keyspaces`.
    pub fn collect_contents(&self) -> crate::fixtures::Model {
        let contents = self.keyspaces.iter().flat_map(|(name, entries)| {
            let qualify_key = |key: &Data| [name.as_bytes(), b"/", key].concat();
            entries.iter().map(move |(key, value)| (qualify_key(key), value.to_vec()))
        });
        contents.collect()
    }

    /// `direct` is the keyspace that [`Target::Direct`] refers to.
    fn apply_in(&mut self, direct: KeyspaceName, operation: &Operation) -> Output {
        match operation {
            Operation::Write(target, write) => self.apply_write(resolve(*target, direct), write),
            Operation::Read(target, read) => {
                let entries = self.keyspaces.entry(resolve(*target, direct)).or_default();
                apply_read(entries, read, &mut self.scans)
            }
            Operation::Transaction { target, operations, commit } => {
                let before = (!commit).then(|| (self.keyspaces.clone(), self.expiries.clone()));
                let name = resolve(*target, direct);
                let output = operations.iter().map(|inner| self.apply_in(name, inner)).collect();
                if let Some(before) = before {
                    (self.keyspaces, self.expiries) = before;
                }
                output
            }
            Operation::Explain(target, key) => {
                Output::from_value(self.get_entries(resolve(*target, direct)).get(key).cloned())
            }
            Operation::WriteWithDurability(target, mutations, _) => {
                self.apply_write(resolve(*target, direct), &Write::Batch(mutations.clone()))
            }
            Operation::Ingest(target, entries) => {
                if let Some(index) = entries.windows(2).position(|pair| pair[0].0 >= pair[1].0) {
                    return Output::Count(index as u64 + 1);
                }
                for (key, value) in entries {
                    self.set_value(resolve(*target, direct), key, Some(value));
                }
                Output::None
            }
            Operation::AdvanceClock(millis) => {
                self.time_millis += millis;
                let expired = self.expiries.extract_if(.., |_, expiry| *expiry <= self.time_millis);
                for ((name, key), _) in expired {
                    self.keyspaces.entry(name).or_default().remove(&key);
                }
                Output::None
            }
            Operation::OpenKeyspace(name, settings) => {
                for setting in settings {
                    if let KeyspaceSetting::Ttl(ttl) = setting {
                        self.keyspace_ttls.insert(name, *ttl);
                    }
                }
                Output::None
            }
            Operation::TakeSnapshot(id, target) => {
                let entries = self.get_entries(resolve(*target, direct)).clone();
                self.snapshots.insert(*id, entries);
                Output::None
            }
            Operation::ReadSnapshot(id, read) => match self.snapshots.get(id) {
                Some(entries) => apply_read(entries, read, &mut self.scans),
                None => Output::None,
            },
            Operation::DropSnapshot(id) => {
                self.snapshots.remove(id);
                Output::None
            }
            Operation::AdvanceScan(id, order, count) => self.advance_scan(*id, *order, *count),
            Operation::FinishScan(id, order) => self.advance_scan(*id, *order, usize::MAX),
            Operation::SeekScan(id, key) => {
                self.scans.get_mut(id).into_iter().for_each(|scan| scan.seek(key));
                Output::None
            }
            Operation::ClearKeyspace(name) | Operation::RemoveKeyspace(name) => {
                self.keyspaces.remove(name);
                // The default keyspace is only cleared.
                if matches!(operation, Operation::RemoveKeyspace(_)) && *name != DEFAULT_KEYSPACE {
                    self.keyspace_ttls.remove(name);
                }
                Output::None
            }
            Operation::RewindClock(_)
            | Operation::CompactRange(..)
            | Operation::Flush
            | Operation::Step
            | Operation::Settle
            | Operation::Refilter
            | Operation::Sync
            | Operation::Resume
            | Operation::Verify => Output::None,
            Operation::Compact if !self.snapshots.is_empty() => Output::None,
            Operation::Compact => self.map_keyspaces(|entries| Output::Count(entries.len() as u64)),
            Operation::Checkpoint | Operation::Backup => {
                Output::from_contents(self.collect_contents())
            }
            Operation::Publish(reads) => {
                let mut copy = Self { keyspaces: self.keyspaces.clone(), ..Self::default() };
                let outputs = reads.iter().map(|read| copy.apply(read)).collect();
                Output::List(vec![Output::from_contents(self.collect_contents()), outputs])
            }
            Operation::Close => {
                self.close();
                Output::None
            }
            Operation::Reopen(settings) => {
                for setting in settings {
                    if let Setting::Ttl(ttl) = setting {
                        self.store_ttl = *ttl;
                    }
                }
                self.close();
                Output::None
            }
            Operation::ScanReadOnly(_, order) => {
                self.close();
                self.map_keyspaces(|entries| {
                    let mut scan = entries.clone().into_iter();
                    order.take_items(&mut scan, usize::MAX).map(Output::from_entry).collect()
                })
            }
            Operation::Salvage { .. } => {
                self.close();
                let contents = self.collect_contents();
                let key_count = Output::Count(contents.len() as u64);
                Output::List(vec![Output::from_contents(contents), key_count])
            }
        }
    }

    fn apply_write(&mut self, name: KeyspaceName, write: &Write) -> Output {
        match write {
            Write::Insert(key, value) => self.set_value(name, key, Some(value)),
            Write::Remove(key) => self.set_value(name, key, None),
            Write::InsertWithTtl(key, value, ttl) => {
                self.insert_value(name, key, value, Some(*ttl))
            }
            Write::RemoveRange(range) => {
                self.get_entries(name).retain(|key, _| !is_in_range(key, range));
            }
            Write::Merge(key, operand) => match self.get_entries(name).get_mut(key) {
                // The value keeps its expiry.
                Some(value) => *value = apply_operand(name, key, Some(value), operand),
                None => self.set_value(name, key, Some(&apply_operand(name, key, None, operand))),
            },
            Write::GetAndSwap(key, new) => self.set_value(name, key, new.as_ref()),
            Write::Batch(mutations) => {
                for Mutation(target, write) in mutations {
                    self.apply_write(resolve(*target, name), write);
                }
            }
            Write::InsertIfAbsent(key, value) => {
                let is_absent = !self.get_entries(name).contains_key(key);
                if is_absent {
                    self.set_value(name, key, Some(value));
                }
                return Output::Bool(is_absent);
            }
            Write::CompareAndSwap { key, expected, new } => {
                let current = self.get_entries(name).get(key).cloned();
                if current != *expected {
                    return Output::Mismatch(current);
                }
                self.set_value(name, key, new.as_ref());
            }
            Write::Update { key, suffix } => {
                let current = self.get_entries(name).get(key).cloned();
                let new = append_suffix(current.as_deref(), suffix.as_ref());
                self.set_value(name, key, new.as_ref());
                return Output::from_value(new);
            }
        }
        Output::None
    }

    fn get_entries(&mut self, name: KeyspaceName) -> &mut Entries {
        self.keyspaces.entry(name).or_default()
    }

    fn set_value(&mut self, name: KeyspaceName, key: &Data, value: Option<&Data>) {
        let ttl = self.keyspace_ttls.get(name).copied().unwrap_or(self.store_ttl);
        match value {
            Some(value) => self.insert_value(name, key, value, ttl),
            None => _ = self.get_entries(name).remove(key),
        }
    }

    fn insert_value(
        &mut self,
        name: KeyspaceName,
        key: &Data,
        value: &Data,
        ttl: Option<Duration>,
    ) {
        self.get_entries(name).insert(key.clone(), value.clone());
        match ttl.map(|ttl| self.time_millis + ttl.as_millis() as u64) {
            Some(expiry) => self.expiries.insert((name, key.clone()), expiry),
            None => self.expiries.remove(&(name, key.clone())),
        };
    }

    fn advance_scan(&mut self, id: ScanId, order: Order, max_count: usize) -> Output {
        let Some(scan) = self.scans.get_mut(&id) else { return Output::None };
        let entries: Vec<_> = order.take_items(scan, max_count).map(Output::from_entry).collect();
        if entries.contains(&Output::None) {
            self.scans.remove(&id);
        }
        Output::List(entries)
    }

    /// Returns an output for each non-empty keyspace, in name order.
    fn map_keyspaces(&self, get_output: impl Fn(&Entries) -> Output) -> Output {
        let non_empty = self.keyspaces.iter().filter(|(_, entries)| !entries.is_empty());
        non_empty
            .map(|(name, entries)| Output::Keyspace(name.to_string(), get_output(entries).into()))
            .collect()
    }

    fn close(&mut self) {
        self.snapshots.clear();
        self.scans.clear();
    }
}

fn resolve(target: Target, direct: KeyspaceName) -> KeyspaceName {
    match target {
        Target::Direct => direct,
        Target::Keyspace(name) => name,
    }
}

fn apply_read(entries: &Entries, read: &Read, scans: &mut Scans) -> Output {
    let get_value = |key: &Data| Output::from_value(entries.get(key).cloned());
    let clone_entry = |(key, value): (&Data, &Data)| (key.clone(), value.clone());
    let open_scan = |range: &KeyRange| {
        let selected = entries.iter().filter(|(key, _)| is_in_range(key, range));
        ModelScan::new(selected.map(clone_entry).collect())
    };
    match read {
        Read::Get(key) | Read::GetCached(key) => get_value(key),
        Read::IsEmpty => Output::Bool(entries.is_empty()),
        Read::ContainsKey(key) => Output::Bool(entries.contains_key(key)),
        Read::GetMany(keys) => keys.iter().map(get_value).collect(),
        Read::FirstAndLast => [entries.first_key_value(), entries.last_key_value()]
            .into_iter()
            .map(|entry| Output::from_entry(entry.map(clone_entry)))
            .collect(),
        Read::ScanKeys(range, order) => {
            let mut scan = entries.keys().filter(|key| is_in_range(key, range)).cloned();
            let count = Output::Count(scan.clone().count() as u64);
            let keys = order.take_items(&mut scan, usize::MAX).map(Output::from_value);
            Output::List(vec![count, keys.collect()])
        }
        Read::Seek(range, seeks) => {
            let mut scan = open_scan(range);
            let outputs = seeks.iter().map(|(key, order, count)| {
                scan.seek(key);
                order.take_items(&mut scan, *count).map(Output::from_entry).collect::<Output>()
            });
            outputs.collect()
        }
        Read::OpenScan(id, range) => {
            scans.insert(*id, open_scan(range));
            Output::None
        }
    }
}

fn is_in_range(key: &Data, range: &KeyRange) -> bool {
    match range {
        KeyRange::All => true,
        KeyRange::Prefix(prefix) => key.starts_with(prefix),
        KeyRange::Between(start, end) => {
            RangeBounds::<Data>::contains(&(start.as_ref(), end.as_ref()), key)
        }
    }
}
