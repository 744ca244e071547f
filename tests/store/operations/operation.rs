//! Calls on a store, as plain data.
//!
//! No operation has a precondition, so every subsequence of a list is executable: a closed store
//! is opened, a missing keyspace is created, and an unknown snapshot or scan ID is ignored.

use std::iter;
use std::ops::Bound;
use std::time::Duration;

use fastrand::Rng;
use skipstone::Durability;

use super::data::Data;
use super::setting::{KeyspaceSetting, Setting};

pub type KeyspaceName = &'static str;
pub type SnapshotId = u32;
pub type ScanId = u32;

#[derive(Clone, Debug)]
pub enum Operation {
    Write(Target, Write),
    Read(Target, Read),
    /// A transaction that has no concurrent writer. `operations` holds only reads and writes.
    Transaction {
        target: Target,
        operations: Vec<Operation>,
        commit: bool,
    },
    Explain(Target, Data),
    WriteWithDurability(Target, Vec<Mutation>, Durability),
    /// Outputs the index of the first key that is out of order, if there is one.
    Ingest(Target, Vec<(Data, Data)>),

    /// Sets the clock to this many milliseconds after the latest time so far.
    AdvanceClock(u64),
    /// Makes the store read the clock, and sets it to this many milliseconds before the latest time.
    RewindClock(u64),

    TakeSnapshot(SnapshotId, Target),
    ReadSnapshot(SnapshotId, Read),
    DropSnapshot(SnapshotId),
    /// Takes up to this many entries. The scan stays open unless it reaches its end.
    AdvanceScan(ScanId, Order, usize),
    /// Takes all remaining entries.
    FinishScan(ScanId, Order),
    SeekScan(ScanId, Data),

    OpenKeyspace(KeyspaceName, Vec<KeyspaceSetting>),
    ClearKeyspace(KeyspaceName),
    RemoveKeyspace(KeyspaceName),

    Flush,
    Step,
    Settle,
    /// Outputs `approximate_len` of each keyspace, which a full compaction makes exact, unless a
    /// snapshot is open.
    Compact,
    CompactRange(KeyspaceName, KeyRange),
    Refilter,
    Sync,
    Resume,
    Verify,

    /// Outputs the contents of the copy.
    Checkpoint,
    /// Outputs the contents of the copy.
    Backup,
    /// Outputs the contents of the published store, and the outputs of these reads and scans of
    /// its default keyspace. Requires the `remote` feature.
    Publish(Vec<Operation>),

    Close,
    /// Closes the store, and opens it with these settings on top of the test's base options.
    Reopen(Vec<Setting>),
    /// Closes the store, and scans every keyspace through a read-only handle.
    ScanReadOnly(Vec<Setting>, Order),
    /// Closes the store, salvages a copy of its files, and outputs the result's contents.
    Salvage {
        remove_manifest: bool,
    },
}

/// The handle that receives a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The enclosing handle: the `Db`, the `Transaction`, or the one that a batch is written to.
    Direct,
    Keyspace(KeyspaceName),
}

#[derive(Clone, Debug)]
pub enum Write {
    Insert(Data, Data),
    InsertWithTtl(Data, Data, Duration),
    Remove(Data),
    RemoveRange(KeyRange),
    /// A key and an operand. `operators` has the operator of each keyspace.
    Merge(Data, Data),
    Batch(Vec<Mutation>),
    InsertIfAbsent(Data, Data),
    CompareAndSwap {
        key: Data,
        expected: Option<Data>,
        new: Option<Data>,
    },
    /// A `compare_and_swap` that expects the result of a `get`, and so succeeds.
    GetAndSwap(Data, Option<Data>),
    /// An `update` that applies [`append_suffix`].
    Update {
        key: Data,
        suffix: Option<Data>,
    },
}

/// One entry of a batch: a write that reads nothing, and is not itself a batch.
#[derive(Clone, Debug)]
pub struct Mutation(pub Target, pub Write);

#[derive(Clone, Debug)]
pub enum Read {
    Get(Data),
    /// A `get_cached`, and after a miss a `get`.
    GetCached(Data),
    ContainsKey(Data),
    IsEmpty,
    GetMany(Vec<Data>),
    FirstAndLast,
    /// Outputs `try_count` of the range, and the items of `Iter::keys`.
    ScanKeys(KeyRange, Order),
    /// Seeks to each key in turn, also after the scan has ended, and outputs up to this many entries.
    Seek(KeyRange, Vec<(Data, Order, usize)>),
    /// The scan stays open across later operations, even if its snapshot or transaction ends.
    OpenScan(ScanId, KeyRange),
}

#[derive(Clone, Debug)]
pub enum KeyRange {
    All,
    Prefix(Data),
    Between(Bound<Data>, Bound<Data>),
}

/// The end of a scan from which entries are taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Forward,
    Backward,
    /// Both ends, in a random sequence.
    Mixed {
        seed: u8,
    },
}

impl Order {
    /// Takes up to `max_count` items. It calls an exhausted `iterator` twice, and yields both
    /// results, to check that the iterator is fused.
    pub fn take_items<I: DoubleEndedIterator>(
        self,
        iterator: &mut I,
        max_count: usize,
    ) -> impl Iterator<Item = Option<I::Item>> {
        let seed = if let Self::Mixed { seed } = self { seed.into() } else { 0 };
        let (mut random, mut none_count) = (Rng::with_seed(seed), 0);
        let take_item = move || {
            (none_count < 2).then(|| {
                let is_forward = self == Self::Forward || self != Self::Backward && random.bool();
                let item = if is_forward { iterator.next() } else { iterator.next_back() };
                none_count += usize::from(item.is_none());
                item
            })
        };
        iter::from_fn(take_item).take(max_count)
    }
}

/// The function that [`Write::Update`] applies. It removes the key if `suffix` is `None`.
pub fn append_suffix(value: Option<&[u8]>, suffix: Option<&Data>) -> Option<Data> {
    Some(Data::new([value.unwrap_or(b"new"), suffix?].concat()))
}
