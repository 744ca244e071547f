//! Generates random operations from a seed, with the weights that a test chooses.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Bound;
use std::time::Duration;

use fastrand::Rng;
use skipstone::{DEFAULT_KEYSPACE, Durability};

use super::data::Data;
use super::operation::{
    KeyRange, KeyspaceName, Mutation, Operation, Order, Read, ScanId, SnapshotId, Target, Write,
};
use super::operators::COUNTER_KEYSPACE;
use super::setting::{KeyspaceSetting, generate_keyspace_settings};

/// Functions that generate a `T`, each with its relative frequency.
pub type Weights<T> = &'static [(u32, fn(&mut Generator) -> T)];

/// The distributions of the arguments of operations.
#[derive(Clone, Copy)]
pub struct Workload {
    pub keyspaces: &'static [KeyspaceName],
    /// The keyspaces in which values expire.
    pub expiring_keyspaces: &'static [KeyspaceName],
    pub has_range_deletes: bool,
    pub generate_key: fn(&mut Rng) -> Data,
    pub generate_value: fn(&mut Rng) -> Data,
    pub generate_batch_len: fn(&mut Rng) -> usize,
    pub reads: Weights<Read>,
    pub writes: Weights<Write>,
}

impl Workload {
    /// Every kind of read and write, on edge-case keys in four keyspaces.
    pub const DEFAULT: Self = Self {
        keyspaces: &[DEFAULT_KEYSPACE, "a", "b", COUNTER_KEYSPACE],
        expiring_keyspaces: &["b"],
        has_range_deletes: true,
        generate_key: generate_edge_case_key,
        generate_value: generate_mixed_size_value,
        generate_batch_len: |random| random.usize(..30),
        reads: &[
            (5, |g| Read::Get(g.generate_key())),
            (1, |g| Read::ContainsKey(g.generate_key())),
            (1, |g| Read::GetMany((0..g.random.usize(..300)).map(|_| g.generate_key()).collect())),
            (1, |_| Read::FirstAndLast),
            (2, |g| Read::GetCached(g.generate_key())),
            (1, |_| Read::IsEmpty),
            (1, |g| Read::ScanKeys(g.generate_range(), g.generate_order())),
            (1, Generator::generate_seeks),
            (1, |g| g.generate_scan(|_| KeyRange::All)),
            (1, |g| g.generate_scan(|g| KeyRange::Prefix(g.generate_key()))),
            (2, |g| g.generate_scan(|g| KeyRange::Between(g.generate_bound(), g.generate_bound()))),
        ],
        writes: &[
            (36, Generator::generate_blind_write),
            (3, Generator::generate_batch),
            (3, |g| Write::InsertIfAbsent(g.generate_key(), g.generate_value())),
            (2, |g| Write::CompareAndSwap {
                key: g.generate_key(),
                expected: g.random.bool().then(Data::default),
                new: g.generate_optional_value(),
            }),
            (1, |g| Write::GetAndSwap(g.generate_key(), g.generate_optional_value())),
            (3, Generator::generate_update),
        ],
    };
}

pub struct Generator {
    pub random: Rng,
    pub workload: Workload,
    /// The keyspace of the write that is being generated.
    keyspace: KeyspaceName,
    last_id: u32,
    snapshot_ids: Vec<SnapshotId>,
    scan_ids: Vec<ScanId>,
}

impl Generator {
    pub fn new(seed: u64, workload: Workload) -> Self {
        let random = Rng::with_seed(seed);
        Self {
            random,
            workload,
            keyspace: DEFAULT_KEYSPACE,
            last_id: 0,
            snapshot_ids: Vec::new(),
            scan_ids: Vec::new(),
        }
    }

    /// Calls one of the functions in `weights`.
    pub fn generate<T>(&mut self, weights: Weights<T>) -> T {
        let mut remainder =
            self.random.u32(..weights.iter().map(|(weight, _)| weight).sum::<u32>());
        for (weight, generate) in weights {
            if remainder < *weight {
                return generate(self);
            }
            remainder -= weight;
        }
        unreachable!("the random number is less than the sum of the weights")
    }

    pub fn generate_list<T>(&mut self, weights: Weights<T>, count: usize) -> Vec<T> {
        (0..count).map(|_| self.generate(weights)).collect()
    }

    pub fn generate_key(&mut self) -> Data {
        (self.workload.generate_key)(&mut self.random)
    }

    pub fn generate_value(&mut self) -> Data {
        match self.keyspace {
            COUNTER_KEYSPACE => Data::new(self.random.i64(..).to_le_bytes()),
            _ => (self.workload.generate_value)(&mut self.random),
        }
    }

    /// Returns `None` unless values expire in the current keyspace.
    pub fn generate_ttl(&mut self) -> Option<Duration> {
        let can_expire = self.workload.expiring_keyspaces.contains(&self.keyspace);
        can_expire.then(|| Duration::from_millis(self.random.u64(1..40)))
    }

    /// Calls `generate` for a call on `target`.
    pub fn with_target<T>(&mut self, target: Target, generate: impl FnOnce(&mut Self) -> T) -> T {
        let Target::Keyspace(name) = target else { return generate(self) };
        let enclosing = mem::replace(&mut self.keyspace, name);
        let result = generate(self);
        self.keyspace = enclosing;
        result
    }

    /// Returns a write that a batch can hold.
    pub fn generate_blind_write(&mut self) -> Write {
        self.generate(&[
            (24, |g| Write::Insert(g.generate_key(), g.generate_value())),
            (8, Self::generate_expiring_insert),
            (14, |g| Write::Remove(g.generate_key())),
            (1, Self::generate_range_delete),
            (24, Self::generate_merge),
        ])
    }

    /// Returns a plain insert unless values expire in the current keyspace.
    pub fn generate_expiring_insert(&mut self) -> Write {
        let (key, value) = (self.generate_key(), self.generate_value());
        match self.generate_ttl() {
            Some(ttl) => Write::InsertWithTtl(key, value, ttl),
            None => Write::Insert(key, value),
        }
    }

    /// Prefers the least of several keys, so that some keys get many operands.
    pub fn generate_merge(&mut self) -> Write {
        let key = (0..self.random.usize(1..5)).map(|_| self.generate_key()).min().unwrap();
        Write::Merge(key, self.generate_value())
    }

    /// Most ranges are narrow, so that the store does not stay empty.
    pub fn generate_range_delete(&mut self) -> Write {
        if !self.workload.has_range_deletes {
            return Write::Remove(self.generate_key());
        }
        let mut keys = Vec::from_iter((0..12).map(|_| self.generate_key()));
        keys.sort();
        let index = self.random.usize(1..keys.len());
        let [start, end] = [index - 1, index].map(|index| keys[index].clone());
        Write::RemoveRange(match self.random.u8(..10) {
            0 => KeyRange::Between(self.generate_bound(), self.generate_bound()),
            1..4 => KeyRange::Prefix(end),
            4..7 => KeyRange::Between(Bound::Excluded(start), Bound::Included(end)),
            _ => KeyRange::Between(Bound::Included(start), Bound::Excluded(end)),
        })
    }

    pub fn generate_update(&mut self) -> Write {
        // A suffix would make a counter invalid.
        let suffix = self.generate_optional_value().filter(|_| self.keyspace != COUNTER_KEYSPACE);
        Write::Update { key: self.generate_key(), suffix }
    }

    fn generate_optional_value(&mut self) -> Option<Data> {
        (self.random.u8(..3) > 0).then(|| self.generate_value())
    }

    fn generate_bound(&mut self) -> Bound<Data> {
        match self.random.u8(..3) {
            0 => Bound::Unbounded,
            1 => Bound::Included(self.generate_key()),
            _ => Bound::Excluded(self.generate_key()),
        }
    }

    fn generate_range(&mut self) -> KeyRange {
        match self.random.bool() {
            true => KeyRange::Prefix(self.generate_key()),
            false => KeyRange::Between(self.generate_bound(), self.generate_bound()),
        }
    }

    pub fn generate_seeks(&mut self) -> Read {
        let seeks = self.generate_list(
            &[(1, |g| (g.generate_key(), g.generate_order(), g.random.usize(..8)))],
            4,
        );
        Read::Seek(self.generate_range(), seeks)
    }

    pub fn generate_compact_range(&mut self) -> Operation {
        Operation::CompactRange(self.choose_keyspace(), self.generate_range())
    }

    pub fn generate_order(&mut self) -> Order {
        let mixed = Order::Mixed { seed: self.random.u8(..) };
        self.random.choice([Order::Forward, Order::Backward, mixed]).unwrap()
    }

    pub fn choose_keyspace(&mut self) -> KeyspaceName {
        self.random.choice(self.workload.keyspaces).unwrap()
    }

    /// Returns [`Target::Direct`] with a probability of `direct_percent`.
    pub fn choose_target(&mut self, direct_percent: u8) -> Target {
        match self.random.u8(..100) < direct_percent {
            true => Target::Direct,
            false => Target::Keyspace(self.choose_keyspace()),
        }
    }

    pub fn generate_batch(&mut self) -> Write {
        Write::Batch(self.generate_mutations())
    }

    fn generate_mutations(&mut self) -> Vec<Mutation> {
        // A batch that names no keyspace has its own code path.
        let direct_percent = if self.workload.keyspaces.len() == 1 { 100 } else { 40 };
        let len = (self.workload.generate_batch_len)(&mut self.random);
        let generate_mutation = |_| {
            let target = self.choose_target(direct_percent);
            Mutation(target, self.with_target(target, Self::generate_blind_write))
        };
        (0..len).map(generate_mutation).collect()
    }

    pub fn generate_write_with_durability(&mut self) -> Operation {
        let target = self.choose_target(50);
        let mutations = self.with_target(target, Self::generate_mutations);
        let durability = self.random.choice([Durability::Buffered, Durability::Synced]).unwrap();
        Operation::WriteWithDurability(target, mutations, durability)
    }

    /// One ingest in five has a key that is repeated or out of order.
    pub fn generate_ingest(&mut self) -> Operation {
        let target = self.choose_target(30);
        let len = 3 * (self.workload.generate_batch_len)(&mut self.random);
        let mut keys = Vec::from_iter(BTreeSet::from_iter((0..len).map(|_| self.generate_key())));
        if let Some(key) = self.random.choice(&keys).cloned().filter(|_| self.random.u8(..5) == 0) {
            keys.insert(self.random.usize(..=keys.len()), key);
        }
        let generate_entry = |key| (key, self.with_target(target, Self::generate_value));
        Operation::Ingest(target, keys.into_iter().map(generate_entry).collect())
    }

    pub fn generate_open_keyspace(&mut self) -> Operation {
        let name = self.choose_keyspace();
        let mut settings = generate_keyspace_settings(&mut self.random);
        let ttl = self.with_target(Target::Keyspace(name), Self::generate_ttl);
        settings.extend(
            self.random.choice([None, Some(None), Some(ttl)]).unwrap().map(KeyspaceSetting::Ttl),
        );
        Operation::OpenKeyspace(name, settings)
    }

    /// Returns `Sync` if no value expires, so that such a store never reads its clock.
    pub fn generate_clock_change(&mut self) -> Operation {
        match self.random.u8(..3) {
            _ if self.workload.expiring_keyspaces.is_empty() => Operation::Sync,
            0 => Operation::RewindClock(self.random.u64(..100)),
            _ => Operation::AdvanceClock(self.random.u64(..10)),
        }
    }

    pub fn generate_scan(&mut self, generate_range: fn(&mut Self) -> KeyRange) -> Read {
        self.last_id += 1;
        self.scan_ids.push(self.last_id);
        Read::OpenScan(self.last_id, generate_range(self))
    }

    pub fn generate_write(&mut self, direct_percent: u8) -> Operation {
        let target = self.choose_target(direct_percent);
        Operation::Write(target, self.with_target(target, |g| g.generate(g.workload.writes)))
    }

    pub fn generate_read(&mut self, direct_percent: u8) -> Operation {
        Operation::Read(self.choose_target(direct_percent), self.generate(self.workload.reads))
    }

    pub fn generate_transaction(&mut self) -> Operation {
        let (target, count) = (self.choose_target(25), self.random.usize(..16));
        let weights: Weights<_> = &[(1, |g| g.generate_write(50)), (1, |g| g.generate_read(50))];
        let operations = self.with_target(target, |g| g.generate_list(weights, count));
        let commit = self.random.u8(..4) > 0;
        Operation::Transaction { target, operations, commit }
    }

    pub fn generate_take_snapshot(&mut self) -> Operation {
        self.last_id += 1;
        self.snapshot_ids.push(self.last_id);
        Operation::TakeSnapshot(self.last_id, self.choose_target(25))
    }

    /// Returns `Sync` if no snapshot is open.
    pub fn generate_read_snapshot(&mut self) -> Operation {
        let Some(&id) = self.random.choice(&self.snapshot_ids) else { return Operation::Sync };
        Operation::ReadSnapshot(id, self.generate(self.workload.reads))
    }

    /// Returns `Sync` if no snapshot is open.
    pub fn generate_drop_snapshot(&mut self) -> Operation {
        remove_random_id(&mut self.snapshot_ids, &mut self.random)
            .map_or(Operation::Sync, Operation::DropSnapshot)
    }

    /// Returns `Sync` if no scan is open.
    pub fn generate_advance_scan(&mut self) -> Operation {
        let Some(&id) = self.random.choice(&self.scan_ids) else { return Operation::Sync };
        Operation::AdvanceScan(id, self.generate_order(), 5)
    }

    /// Returns `Sync` if no scan is open.
    pub fn generate_seek_scan(&mut self) -> Operation {
        let Some(&id) = self.random.choice(&self.scan_ids) else { return Operation::Sync };
        Operation::SeekScan(id, self.generate_key())
    }

    /// Returns `Sync` if no scan is open.
    pub fn generate_finish_scan(&mut self) -> Operation {
        remove_random_id(&mut self.scan_ids, &mut self.random)
            .map_or(Operation::Sync, |id| Operation::FinishScan(id, self.generate_order()))
    }

    pub fn generate_publish(&mut self) -> Operation {
        let mut generator = Self::new(self.random.u64(..), self.workload);
        let mut reads = generator.generate_list(&[(1, |g| g.generate_read(100))], 20);
        while !generator.scan_ids.is_empty() {
            reads.push(generator.generate_finish_scan());
        }
        Operation::Publish(reads)
    }

    /// Later operations use none of the snapshots and scans that the close ends.
    pub fn generate_close(&mut self) -> Operation {
        self.snapshot_ids.clear();
        self.scan_ids.clear();
        Operation::Close
    }
}

fn remove_random_id(ids: &mut Vec<u32>, random: &mut Rng) -> Option<u32> {
    random.choice(0..ids.len()).map(|index| ids.swap_remove(index))
}

/// The keys are few enough to collide. They include the empty key, prefixes of other keys, the
/// bytes 0x00 and 0xFF, and long common prefixes.
fn generate_edge_case_key(random: &mut Rng) -> Data {
    let mut key = match random.u8(..20) {
        0 => vec![b'p'; 1000],
        1..6 => b"https://example.org/".to_vec(),
        _ => Vec::new(),
    };
    key.extend((0..random.usize(..5)).map(|_| [0, 1, b'a', 0xFE, 0xFF][random.usize(..5)]));
    Data::new(key)
}

fn generate_mixed_size_value(random: &mut Rng) -> Data {
    let len = match random.u16(..1000) {
        0 => 70_000,
        1..20 => random.usize(..3000),
        // These lengths are at or next to the blob thresholds of `generate_tree_settings`.
        20..40 => random.choice([500, 2048]).unwrap() + random.usize(..3) - 1,
        40..200 => random.usize(30..40),
        _ => random.usize(..30),
    };
    let mut value = vec![0; len];
    // A value of odd length is three quarters zeros, so that it compresses.
    random.fill(&mut value[..len / [1, 4][len % 2]]);
    Data::new(value)
}
