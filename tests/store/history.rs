//! The workload of the crash tests: a list of operations, with the store's contents after each
//! prefix of the list, and a replay that resumes after a recovery.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Allocation, Compaction, Compression, Db, Durability, FilterKind, Options, Result};

use crate::fixtures::{
    Model as Contents, STORE_PATH, TestClock, collect_all_keyspaces, create_small_options,
    format_key, generate_value,
};
use crate::operations::{
    Data, Executor, Generator, Model, Operation, Output, Read, Setting, Target, Weights, Workload,
    Write, add_callbacks,
};

/// A third of the workload's values are blobs.
const BLOB_THRESHOLD_BYTES: u64 = 100;

/// The largest batches are several times the size of the memtable of `create_small_options`.
const WORKLOAD: Workload = Workload {
    generate_key: |random| Data::new(format_key(random.u32(..150))),
    generate_value: |random| match (random.usize(..150), random.bool()) {
        (len, true) => Data::new("v".repeat(len)),
        (len, false) => Data::new(generate_value(random.u32(..), len)),
    },
    generate_batch_len: |random| random.choice([2, 4, 4, 9, 41]).unwrap(),
    writes: &[
        (1, |g| Write::Insert(g.generate_key(), g.generate_value())),
        (1, |g| Write::Remove(g.generate_key())),
        (1, |g| Write::InsertIfAbsent(g.generate_key(), g.generate_value())),
        (1, |g| Write::GetAndSwap(g.generate_key(), Some(g.generate_value()))),
        (1, Generator::generate_update),
        (2, Generator::generate_merge),
    ],
    ..Workload::DEFAULT
};

const WRITES: Weights<Operation> = &[
    (1, |g| g.generate_write(50)),
    (2, |g| Operation::Write(Target::Direct, g.generate_batch())),
    (2, |g| Operation::Transaction {
        target: Target::Direct,
        operations: vec![
            Operation::Read(Target::Direct, Read::Get(g.generate_key())),
            Operation::Write(Target::Direct, g.generate_batch()),
        ],
        commit: true,
    }),
];

const CLEARS: Weights<Operation> = &[
    (1, |g| Operation::ClearKeyspace(g.choose_keyspace())),
    (1, |g| Operation::RemoveKeyspace(g.choose_keyspace())),
];

/// Each of these comes at a fixed interval, so that even a short history has all of them.
fn generate_write(generator: &mut Generator, index: usize) -> Operation {
    let expiring = Target::Keyspace(WORKLOAD.expiring_keyspaces[0]);
    match index % 8 {
        1 => generator.generate_ingest(),
        2 => Operation::Write(
            expiring,
            generator.with_target(expiring, Generator::generate_expiring_insert),
        ),
        3 => generator.generate_write_with_durability(),
        5 => generator.generate(CLEARS),
        6 => Operation::Write(generator.choose_target(50), generator.generate_range_delete()),
        _ => generator.generate(WRITES),
    }
}

/// Returns `write_count` writes, with syncs, clock changes, keyspace options, a reopen, a refilter and compactions among them.
pub fn generate_operations(seed: u64, write_count: usize) -> Vec<Operation> {
    let mut generator = Generator::new(seed, WORKLOAD);
    let (mut operations, mut model) = (Vec::new(), Model::default());
    let mut states = vec![Contents::new()];
    for index in 0..write_count {
        // Each write must produce a new state, or the loss of that write would be undetectable.
        for attempt in 0.. {
            let write = generate_write(&mut generator, if attempt < 30 { index } else { 0 });
            let mut next_model = model.clone();
            next_model.apply(&write);
            let state = next_model.collect_contents();
            if !states.contains(&state) {
                model = next_model;
                states.push(state);
                operations.push(write);
                break;
            }
        }
        if index == write_count / 2 {
            // With these settings, compactions also make filters due for a rebuild.
            let settings = vec![
                Setting::Filter(FilterKind::Classic),
                Setting::RangeFilterBitsPerKey(16.0),
                Setting::Allocation(Allocation::Monkey),
                Setting::Compaction(Compaction::Tiered),
                Setting::Compression(Compression::Lz4),
                // Compactions now write `.blob` files for values that were inline.
                Setting::BlobThresholdBytes(BLOB_THRESHOLD_BYTES * 3 / 4),
            ];
            operations.extend([Operation::Close, Operation::Reopen(settings), Operation::Refilter]);
        } else if index % 7 == 0 {
            operations.push(Operation::Sync);
        }
        let operation = match index % 11 {
            3 => generator.generate_open_keyspace(),
            5 => generator.generate_compact_range(),
            10 => Operation::AdvanceClock(20),
            _ => continue,
        };
        model.apply(&operation);
        states.push(model.collect_contents());
        operations.push(operation);
    }
    // The final compaction then has a live blob to collect, whatever the seed.
    let blob = Data::new(generate_value(0, 2 * BLOB_THRESHOLD_BYTES as usize));
    let insert =
        Operation::Write(Target::Keyspace("blobs"), Write::Insert(Data::new("blob"), blob));
    operations.extend([insert, Operation::Compact]);
    operations
}

/// The lengths of two prefixes of a history.
#[derive(Default)]
pub struct Progress {
    /// The operations that have returned. They must survive a process crash.
    pub acknowledged_count: AtomicUsize,
    /// The operations that must survive power loss.
    pub durable_count: AtomicUsize,
}

impl Progress {
    /// Returns the prefix lengths that a power loss may leave. One operation may be in progress.
    pub fn get_recoverable_range(&self) -> RangeInclusive<usize> {
        self.durable_count.load(Relaxed)..=self.acknowledged_count.load(Relaxed) + 1
    }
}

/// Snapshots and scans do not survive a recovery, so the operations must not read any.
pub struct History {
    operations: Vec<Operation>,
    expected_outputs: Vec<Output>,
    /// `states[count]` holds the contents of the store after `count` operations.
    states: Vec<Contents>,
    /// The time of each of `states`.
    times_millis: Vec<u64>,
    /// Whether a garbage collection has written a `.blob` file in any replay.
    has_collected_blobs: AtomicBool,
}

impl History {
    pub fn new(operations: &[Operation]) -> Self {
        let mut model = Model::default();
        let (mut expected_outputs, mut states) = (Vec::new(), vec![Contents::new()]);
        let mut times_millis = vec![0];
        for operation in operations {
            expected_outputs.push(model.apply(operation));
            states.push(model.collect_contents());
            times_millis.push(model.get_time_millis());
        }
        let has_collected_blobs = AtomicBool::new(false);
        Self {
            operations: operations.to_vec(),
            expected_outputs,
            states,
            times_millis,
            has_collected_blobs,
        }
    }

    pub fn get_time_millis(&self, progress: &Progress) -> u64 {
        self.times_millis[progress.acknowledged_count.load(Relaxed)]
    }

    /// Returns options that read the store on `fs` at the time that `progress` has reached.
    pub fn create_options(&self, fs: impl FileSystem + 'static, progress: &Progress) -> Options {
        let clock = TestClock::new(self.get_time_millis(progress));
        add_callbacks(create_small_options().file_system(fs), &clock)
    }

    pub fn has_collected_blobs(&self) -> bool {
        self.has_collected_blobs.load(Relaxed)
    }

    pub fn get_final_state(&self) -> &Contents {
        &self.states[self.operations.len()]
    }

    /// Returns the least prefix length in `allowed` that produces `contents`, or panics.
    pub fn find_prefix_len(&self, contents: &Contents, allowed: RangeInclusive<usize>) -> usize {
        let is_match = |len: &usize| self.states.get(*len) == Some(contents);
        allowed.clone().find(is_match).unwrap_or_else(|| {
            let found = (0..self.states.len()).rfind(is_match);
            panic!("expected the state after {allowed:?} operations, got that after {found:?}")
        })
    }

    /// Opens the store on `disk` with `options`, executes the operations that it does not contain
    /// yet, and closes it.
    pub fn replay(
        &self,
        disk: &MemoryFs,
        options: &Options,
        durability: Durability,
        progress: &Progress,
    ) -> Result<()> {
        self.replay_with_resume(disk, options, durability, progress, None)
    }

    /// Like [`replay`](Self::replay). With `after_resume`, an operation that fails is followed by a
    /// `resume`, a `sync` and two more operations. That function is called before and after those two.
    /// Only one I/O call may fail.
    pub fn replay_with_resume(
        &self,
        disk: &MemoryFs,
        options: &Options,
        durability: Durability,
        progress: &Progress,
        after_resume: Option<&dyn Fn()>,
    ) -> Result<()> {
        let options =
            options.clone().durability(durability).blob_threshold_bytes(BLOB_THRESHOLD_BYTES);
        let time_millis = self.get_time_millis(progress);
        let clock = TestClock::new(time_millis);
        let db = add_callbacks(options.clone(), &clock).open(STORE_PATH)?;
        let mut index = self.find_recovered_count(&db, progress)?;

        let mut executor =
            Executor::new(disk, &options).with_db(&db).with_clock(&clock, time_millis);
        let mut end_index = None;
        while let Some(operation) = self.operations.get(index) {
            if let Some(after_resume) = after_resume.filter(|_| end_index == Some(index)) {
                after_resume();
                return Ok(());
            }
            // No recovery then returns to an earlier time.
            if let Operation::AdvanceClock(_) = operation {
                executor.execute(&Operation::Sync)?;
            }
            let output = executor.execute(operation);
            // `metrics` reads hundreds of blocks, each of which would be one more call to fail.
            if !self.has_collected_blobs()
                && matches!(operation, Operation::Compact)
                && executor
                    .get_db()
                    .is_some_and(|db| db.metrics().blob_collection_written_bytes > 0)
            {
                self.has_collected_blobs.store(true, Relaxed);
            }
            if let (Err(_), Some(db), Some(after_resume)) =
                (&output, executor.get_db(), after_resume)
            {
                db.resume().unwrap();
                index = self.find_recovered_count(db, progress).unwrap();
                end_index = Some(index + 2);
                after_resume();
                continue;
            }
            output?.assert_matches(&self.expected_outputs[index]);
            progress.acknowledged_count.store(index + 1, Relaxed);
            let is_durable = match operation {
                Operation::Sync | Operation::Close | Operation::AdvanceClock(_) => true,
                _ if self.states[index] == self.states[index + 1] => false,
                Operation::Ingest(..) => true,
                Operation::WriteWithDurability(.., own) => *own == Durability::Synced,
                _ => durability == Durability::Synced,
            };
            if is_durable {
                progress.durable_count.store(index + 1, Relaxed);
            }
            index += 1;
        }
        executor.execute(&Operation::Close).map(drop)
    }

    /// Returns how many operations `db` contains, and records that they are durable. The one that
    /// failed is whole or absent.
    fn find_recovered_count(&self, db: &Db, progress: &Progress) -> Result<usize> {
        let acknowledged_count = progress.acknowledged_count.load(Relaxed);
        let allowed = acknowledged_count..=acknowledged_count + 1;
        db.sync()?;
        let recovered_count = self.find_prefix_len(&collect_all_keyspaces(db)?, allowed);
        progress.acknowledged_count.store(recovered_count, Relaxed);
        progress.durable_count.store(recovered_count, Relaxed);
        Ok(recovered_count)
    }
}
