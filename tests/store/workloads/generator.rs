//! Draws a store's options and the phases of its workload, and runs them beside a model of its size.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{Compaction, Db, Keyspace, KeyspaceOptions, MergeOperator, Options, Snapshot};

use crate::fixtures::{STORE_PATH, create_small_options, format_key, generate_value};

pub const MEMTABLE_BYTES: u64 = 64 << 10;
pub const CACHE_BYTES: u64 = 1 << 20;
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// A key of `format_key`, and what a table stores beside a key and its value.
const KEY_BYTES: u64 = 10 + 8;
/// A phase ends after this many writes or this many bytes.
const PHASE_WRITE_COUNT: u32 = 30_000;
const PHASE_BYTES: u64 = 12 << 20;

#[derive(Clone, Copy, Debug)]
enum ValueSizes {
    Bytes,
    Hundreds,
    Kibibytes,
    /// Mostly a few bytes, but with most of the bytes in values of up to `MAX_VALUE_BYTES`.
    Mixed,
}

#[derive(Clone, Copy, Debug)]
enum KeyOrder {
    Ascending,
    Descending,
    Uniform,
    Skewed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writes {
    Inserts,
    Deletes,
    InsertsAndDeletes,
    /// Each insert deletes the oldest key.
    SlidingWindow,
    RangeDeletes,
    Clears,
    Additions,
    Appends,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Snapshots {
    None,
    /// The last three are open.
    Rolling,
    /// One is open throughout.
    Held,
    /// One is open throughout, and others are released ten at a time.
    Bursts,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    value_sizes: ValueSizes,
    key_order: KeyOrder,
    writes: Writes,
    snapshots: Snapshots,
    key_count: u32,
}

impl Phase {
    pub fn draw(random: &mut Rng, is_first: bool) -> Self {
        use {KeyOrder::*, ValueSizes::*, Writes::*};
        let writes = [
            Inserts,
            Deletes,
            InsertsAndDeletes,
            SlidingWindow,
            RangeDeletes,
            Clears,
            Additions,
            Appends,
        ];
        Self {
            value_sizes: random.choice([Bytes, Hundreds, Kibibytes, Mixed]).unwrap(),
            key_order: random.choice([Ascending, Descending, Uniform, Skewed]).unwrap(),
            writes: if is_first { Inserts } else { random.choice(writes).unwrap() },
            snapshots: random
                .choice([
                    Snapshots::None,
                    Snapshots::None,
                    Snapshots::Rolling,
                    Snapshots::Held,
                    Snapshots::Bursts,
                ])
                .unwrap(),
            key_count: random.choice([500, 5000, 30_000]).unwrap(),
        }
    }

    fn draw_key(&self, random: &mut Rng, write_index: u32) -> u32 {
        match self.key_order {
            _ if self.writes == Writes::SlidingWindow => write_index,
            KeyOrder::Ascending => write_index % self.key_count,
            KeyOrder::Descending => self.key_count - 1 - write_index % self.key_count,
            KeyOrder::Uniform => random.u32(..self.key_count),
            KeyOrder::Skewed => (random.f64().powi(6) * f64::from(self.key_count)) as u32,
        }
    }

    fn draw_value_bytes(&self, random: &mut Rng) -> usize {
        match self.value_sizes {
            ValueSizes::Hundreds => random.usize(100..1000),
            ValueSizes::Kibibytes => random.usize(1000..10_000),
            ValueSizes::Mixed if random.u32(..500) == 0 => MAX_VALUE_BYTES >> random.u32(..6),
            ValueSizes::Bytes | ValueSizes::Mixed => random.usize(..40),
        }
    }
}

/// A keyspace, and the stored size of each of its keys.
pub struct ModelKeyspace {
    pub handle: Keyspace,
    pub sizes: BTreeMap<u32, u64>,
}

pub struct ModelSnapshot {
    _handle: Snapshot,
    /// The live bytes at its time, the later tombstones, and the later keys of each keyspace through
    /// its next clear.
    pub held_bytes: u64,
    cleared_indexes: BTreeSet<usize>,
}

pub struct Workload {
    pub random: Rng,
    pub fs: MemoryFs,
    pub options: Options,
    pub db: Db,
    /// The first two take the additions and the appends, and the others the inserts.
    pub keyspaces: Vec<ModelKeyspace>,
    /// Oldest first.
    pub snapshots: VecDeque<ModelSnapshot>,
    pub live_bytes: u64,
    /// The stored size of all writes so far.
    pub written_bytes: u64,
    value_source: Vec<u8>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let (mut random, fs) = (Rng::with_seed(seed), MemoryFs::new());
        let options = create_small_options()
            .memtable_bytes(MEMTABLE_BYTES)
            .cache_bytes(CACHE_BYTES)
            .block_bytes(4096)
            .compaction(Compaction::ALL[seed as usize % Compaction::ALL.len()])
            .size_ratio(random.choice([3, 5, 10]).unwrap())
            .level0_tables(random.choice([2, 4]).unwrap())
            .blob_threshold_bytes(random.choice([2048, u64::MAX]).unwrap());
        let db = options.clone().file_system(fs.clone()).open(STORE_PATH).unwrap();
        let open_with = |name, operator| {
            db.open_keyspace(name, KeyspaceOptions::new().merge_operator(operator))
        };
        let mut handles = vec![
            open_with("sums", MergeOperator::AddI64),
            open_with("lists", MergeOperator::Append),
        ];
        let names = &["default", "a", "b", "c"][..random.choice([1, 1, 4]).unwrap()];
        handles.extend(names.iter().map(|name| db.keyspace(name)));
        let keyspaces = handles
            .into_iter()
            .map(|handle| ModelKeyspace { handle: handle.unwrap(), sizes: BTreeMap::new() })
            .collect();
        let (snapshots, live_bytes, written_bytes) = Default::default();
        let value_source = generate_value(0, MAX_VALUE_BYTES);
        Self {
            random,
            fs,
            options,
            db,
            keyspaces,
            snapshots,
            live_bytes,
            written_bytes,
            value_source,
        }
    }

    /// Calls `check` after about every two memtables of writes. The last snapshots stay open.
    pub fn run_phase(&mut self, phase: Phase, check: impl Fn(&mut Self)) {
        let (start_bytes, mut checked_bytes) = (self.written_bytes, self.written_bytes);
        if phase.snapshots == Snapshots::Held {
            self.take_snapshot();
        }
        for write_index in 0..PHASE_WRITE_COUNT {
            self.write(&phase, write_index);
            if self.written_bytes >= checked_bytes + 2 * MEMTABLE_BYTES {
                check(self);
                checked_bytes = self.written_bytes;
                match (phase.snapshots, self.snapshots.len()) {
                    (Snapshots::Rolling, 3) => _ = self.snapshots.pop_front(),
                    (Snapshots::Bursts, 11) => self.snapshots.truncate(1),
                    _ => {}
                }
                if matches!(phase.snapshots, Snapshots::Rolling | Snapshots::Bursts) {
                    self.take_snapshot();
                }
                if self.written_bytes >= start_bytes + PHASE_BYTES {
                    break;
                }
            }
        }
    }

    fn take_snapshot(&mut self) {
        self.snapshots.push_back(ModelSnapshot {
            _handle: self.db.snapshot(),
            held_bytes: self.live_bytes,
            cleared_indexes: BTreeSet::new(),
        });
    }

    fn write(&mut self, phase: &Phase, write_index: u32) {
        let index = self.random.usize(2..self.keyspaces.len());
        let key = phase.draw_key(&mut self.random, write_index);
        match phase.writes {
            Writes::Additions => self.merge(0, key, |_| 8),
            Writes::Appends => self.merge(1, key, |old_bytes| old_bytes + 8),
            Writes::Deletes => self.remove(index, key),
            Writes::InsertsAndDeletes if self.random.bool() => self.remove(index, key),
            Writes::RangeDeletes if self.random.u32(..200) == 0 => {
                let key_count = 1 << self.random.u32(..13);
                self.remove_range(index, key, key + key_count);
            }
            Writes::Clears if self.random.u32(..4000) == 0 => self.clear(index),
            writes => {
                let value = &self.value_source[..phase.draw_value_bytes(&mut self.random)];
                self.keyspaces[index].handle.insert(format_key(key), value).unwrap();
                let value_bytes = value.len() as u64;
                self.record_write(index, key, value_bytes, |_| value_bytes);
                if writes == Writes::SlidingWindow
                    && let Some(oldest) = key.checked_sub(phase.key_count / 10)
                {
                    (2..self.keyspaces.len()).for_each(|index| self.remove(index, oldest));
                }
            }
        }
    }

    fn merge(&mut self, index: usize, key: u32, compute_value_bytes: fn(u64) -> u64) {
        self.keyspaces[index].handle.merge(format_key(key), 1_i64.to_le_bytes()).unwrap();
        self.record_write(index, key, 8, compute_value_bytes);
    }

    fn remove(&mut self, index: usize, key: u32) {
        self.keyspaces[index].handle.remove(format_key(key)).unwrap();
        self.forget_range(index, key, key + 1);
    }

    fn remove_range(&mut self, index: usize, start: u32, end: u32) {
        self.keyspaces[index].handle.remove_range(format_key(start)..format_key(end)).unwrap();
        self.forget_range(index, start, end);
    }

    fn clear(&mut self, index: usize) {
        let ModelKeyspace { handle, sizes } = &self.keyspaces[index];
        handle.clear().unwrap();
        for snapshot in &mut self.snapshots {
            if snapshot.cleared_indexes.insert(index) {
                snapshot.held_bytes += sizes.values().sum::<u64>();
            }
        }
        self.forget_range(index, 0, u32::MAX);
    }

    fn record_write(
        &mut self,
        index: usize,
        key: u32,
        payload_bytes: u64,
        compute_value_bytes: impl Fn(u64) -> u64,
    ) {
        let size_bytes = self.keyspaces[index].sizes.entry(key).or_default();
        self.live_bytes -= *size_bytes;
        *size_bytes = KEY_BYTES + compute_value_bytes(size_bytes.saturating_sub(KEY_BYTES));
        self.live_bytes += *size_bytes;
        self.written_bytes += KEY_BYTES + payload_bytes;
    }

    fn forget_range(&mut self, index: usize, start: u32, end: u32) {
        let removed = self.keyspaces[index].sizes.extract_if(start..end, |_, _| true);
        self.live_bytes -= removed.map(|(_, size_bytes)| size_bytes).sum::<u64>();
        self.written_bytes += KEY_BYTES;
        self.snapshots.iter_mut().for_each(|snapshot| snapshot.held_bytes += KEY_BYTES);
    }
}
