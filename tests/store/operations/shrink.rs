//! Reduces a failing list of operations: delta debugging on the list, then simpler arguments.
//!
//! Every candidate is strictly simpler than the list that it replaces, so shrinking terminates. A
//! variant that this file does not name is still removed, but its arguments are not simplified.

use std::collections::BTreeSet;
use std::iter;
use std::ops::Bound;
use std::time::{Duration, Instant};

use super::data::Data;
use super::failure::{Failure, catch_failure};
use super::operation::{KeyRange, Mutation, Operation, Order, Read, Target, Write};

/// After this time, the shrinker returns the shortest failing list that it has found.
const SHRINK_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns a simpler list on which `test` panics at the location of `failure`, and that panic.
pub fn shrink_operations(
    operations: &[Operation],
    failure: Failure,
    test: &dyn Fn(&[Operation]),
) -> (Vec<Operation>, Failure) {
    let (operations, deadline) = (operations.to_vec(), Instant::now() + SHRINK_TIMEOUT);
    let mut shrinker = Shrinker { operations, failure, test, deadline, has_progressed: true };
    while std::mem::take(&mut shrinker.has_progressed) {
        shrinker.remove_chunks();
        shrinker.simplify_operations();
        shrinker.shorten_data();
    }
    (shrinker.operations, shrinker.failure)
}

struct Shrinker<'a> {
    operations: Vec<Operation>,
    failure: Failure,
    test: &'a dyn Fn(&[Operation]),
    deadline: Instant,
    has_progressed: bool,
}

impl Shrinker<'_> {
    /// Applies `edit` to the list if the result still fails, and returns whether it did.
    fn try_edit(&mut self, edit: impl FnOnce(&mut Vec<Operation>)) -> bool {
        if Instant::now() > self.deadline {
            return false;
        }
        let mut candidate = self.operations.clone();
        edit(&mut candidate);
        match catch_failure(|| (self.test)(&candidate)) {
            Some(failure) if failure.location == self.failure.location => {
                (self.operations, self.failure, self.has_progressed) = (candidate, failure, true);
                true
            }
            _ => false,
        }
    }

    /// Starts at the end of the list, where the operations after the failure are.
    fn remove_chunks(&mut self) {
        for chunk_len in list_chunk_lens(self.operations.len()) {
            let mut end = self.operations.len();
            while end > 0 {
                let start = end.saturating_sub(chunk_len);
                self.try_edit(|operations| drop(operations.drain(start..end)));
                end = start;
            }
        }
    }

    fn simplify_operations(&mut self) {
        for index in 0..self.operations.len() {
            while simplify_operation(&self.operations[index])
                .into_iter()
                .any(|simpler| self.try_edit(|operations| operations[index] = simpler))
            {
            }
        }
    }

    /// Replaces all occurrences of a key or value at once, so that equal keys stay equal.
    fn shorten_data(&mut self) {
        let mut distinct = BTreeSet::new();
        visit_data(&mut self.operations, &mut |data| _ = distinct.insert(data.clone()));
        let letters = (b'a'..=b'z').map(|letter| Data::new([letter]));
        let mut unused_letters = letters.filter(|letter| !distinct.contains(letter));
        for old in &distinct {
            let candidates = [
                unused_letters.next(),
                Some(Data::default()),
                Some(Data::new(&old[..old.len() / 2])),
            ];
            for new in candidates.into_iter().flatten().filter(|new| new.len() < old.len()) {
                let mut replace_data = |data: &mut Data| {
                    if data == old {
                        *data = new.clone();
                    }
                };
                if self.try_edit(|operations| visit_data(operations, &mut replace_data)) {
                    break;
                }
            }
        }
    }
}

/// Returns `len`, and its successive halves down to 1.
fn list_chunk_lens(len: usize) -> impl Iterator<Item = usize> {
    iter::successors((len > 0).then_some(len), |&len| (len > 1).then(|| len.div_ceil(2)))
}

/// Returns copies of `items` that each lack one chunk, the largest chunks first.
fn list_sublists<T: Clone>(items: &[T]) -> impl Iterator<Item = Vec<T>> {
    list_chunk_lens(items.len()).flat_map(move |chunk_len| {
        (0..items.len()).step_by(chunk_len).map(move |start| {
            [&items[..start], &items[items.len().min(start + chunk_len)..]].concat()
        })
    })
}

fn simplify_operation(operation: &Operation) -> Vec<Operation> {
    let mut candidates = Vec::new();
    match operation.clone() {
        Operation::Write(target, write) => {
            // Many writes matter only because they fill the memtable.
            candidates.push(Operation::Flush);
            if let Write::Batch(mutations) = &write
                && let [Mutation(inner_target, inner)] = &mutations[..]
            {
                let target = if *inner_target == Target::Direct { target } else { *inner_target };
                candidates.push(Operation::Write(target, inner.clone()));
            }
            candidates.extend(simplify_write(&write).map(|write| Operation::Write(target, write)));
            if target != Target::Direct {
                candidates.push(Operation::Write(Target::Direct, write));
            }
        }
        Operation::Read(target, read) => {
            candidates.extend(simplify_read(&read).map(|read| Operation::Read(target, read)));
            if target != Target::Direct {
                candidates.push(Operation::Read(Target::Direct, read));
            }
        }
        Operation::Transaction { target, operations, commit } => {
            let build_transaction =
                |operations| Operation::Transaction { target, operations, commit };
            candidates.push(Operation::Flush);
            candidates.extend(operations.clone());
            candidates.extend(list_sublists(&operations).map(build_transaction));
            for (index, inner) in operations.iter().enumerate() {
                for simpler in simplify_operation(inner) {
                    if matches!(simpler, Operation::Read(..) | Operation::Write(..)) {
                        let mut operations = operations.clone();
                        operations[index] = simpler;
                        candidates.push(build_transaction(operations));
                    }
                }
            }
        }
        Operation::WriteWithDurability(target, mutations, durability) => {
            let sublists = list_sublists(&mutations);
            candidates.push(Operation::Write(target, Write::Batch(mutations.clone())));
            candidates.extend(
                sublists.map(|rest| Operation::WriteWithDurability(target, rest, durability)),
            );
        }
        Operation::Ingest(target, entries) => {
            candidates.push(Operation::Flush);
            candidates.extend(list_sublists(&entries).map(|rest| Operation::Ingest(target, rest)));
        }
        Operation::OpenKeyspace(name, settings) => {
            candidates
                .extend(list_sublists(&settings).map(|rest| Operation::OpenKeyspace(name, rest)));
        }
        Operation::ReadSnapshot(id, read) => {
            candidates.extend(simplify_read(&read).map(|read| Operation::ReadSnapshot(id, read)));
        }
        Operation::FinishScan(id, order) if order != Order::Forward => {
            candidates.push(Operation::FinishScan(id, Order::Forward));
        }
        Operation::Publish(reads) => {
            candidates.extend(list_sublists(&reads).map(Operation::Publish));
        }
        Operation::Reopen(settings) => {
            candidates.extend(list_sublists(&settings).map(Operation::Reopen));
        }
        Operation::ScanReadOnly(settings, order) => candidates.extend(
            list_sublists(&settings).map(|settings| Operation::ScanReadOnly(settings, order)),
        ),
        _ => {}
    }
    candidates
}

fn simplify_write(write: &Write) -> impl Iterator<Item = Write> {
    let candidates = match write {
        Write::Batch(mutations) => list_sublists(mutations).map(Write::Batch).collect(),
        Write::InsertIfAbsent(key, value)
        | Write::InsertWithTtl(key, value, _)
        | Write::Merge(key, value) => vec![Write::Insert(key.clone(), value.clone())],
        Write::CompareAndSwap { key, new: value, .. }
        | Write::GetAndSwap(key, value)
        | Write::Update { key, suffix: value } => vec![build_plain_write(key, value)],
        _ => Vec::new(),
    };
    candidates.into_iter()
}

fn build_plain_write(key: &Data, value: &Option<Data>) -> Write {
    match value {
        Some(value) => Write::Insert(key.clone(), value.clone()),
        None => Write::Remove(key.clone()),
    }
}

fn simplify_read(read: &Read) -> impl Iterator<Item = Read> {
    let candidates = match read {
        Read::GetMany(keys) if keys.len() == 1 => vec![Read::Get(keys[0].clone())],
        Read::GetMany(keys) => list_sublists(keys).map(Read::GetMany).collect(),
        Read::OpenScan(id, KeyRange::Prefix(_) | KeyRange::Between(..)) => {
            vec![Read::OpenScan(*id, KeyRange::All)]
        }
        _ => Vec::new(),
    };
    candidates.into_iter()
}

/// Calls `visit` on each key and value in `operations`.
fn visit_data(operations: &mut [Operation], visit: &mut dyn FnMut(&mut Data)) {
    for operation in operations {
        let arguments = match operation {
            Operation::Write(_, write) => list_write_data(write),
            Operation::Read(_, read) | Operation::ReadSnapshot(_, read) => list_read_data(read),
            Operation::Explain(_, key) => vec![key],
            Operation::WriteWithDurability(_, mutations, _) => list_batch_data(mutations),
            Operation::Ingest(_, entries) => {
                entries.iter_mut().flat_map(|(key, value)| [key, value]).collect()
            }
            Operation::Transaction { operations, .. } | Operation::Publish(operations) => {
                visit_data(operations, visit);
                continue;
            }
            _ => continue,
        };
        arguments.into_iter().for_each(&mut *visit);
    }
}

fn list_write_data(write: &mut Write) -> Vec<&mut Data> {
    match write {
        Write::Insert(key, value)
        | Write::InsertIfAbsent(key, value)
        | Write::InsertWithTtl(key, value, _)
        | Write::Merge(key, value) => vec![key, value],
        Write::RemoveRange(range) => list_range_data(range),
        Write::Remove(key) => vec![key],
        Write::Batch(mutations) => list_batch_data(mutations),
        Write::CompareAndSwap { key, expected, new } => {
            iter::once(key).chain(expected).chain(new).collect()
        }
        Write::GetAndSwap(key, value) | Write::Update { key, suffix: value } => {
            iter::once(key).chain(value).collect()
        }
        #[allow(unreachable_patterns, reason = "a new variant needs no arm in this file")]
        _ => Vec::new(),
    }
}

fn list_batch_data(mutations: &mut [Mutation]) -> Vec<&mut Data> {
    mutations.iter_mut().flat_map(|Mutation(_, write)| list_write_data(write)).collect()
}

fn list_read_data(read: &mut Read) -> Vec<&mut Data> {
    match read {
        Read::Get(key) | Read::ContainsKey(key) => vec![key],
        Read::GetMany(keys) => keys.iter_mut().collect(),
        Read::ScanKeys(range, _) | Read::OpenScan(_, range) => list_range_data(range),
        _ => Vec::new(),
    }
}

fn list_range_data(range: &mut KeyRange) -> Vec<&mut Data> {
    match range {
        KeyRange::All => Vec::new(),
        KeyRange::Prefix(prefix) => vec![prefix],
        KeyRange::Between(start, end) => [start, end]
            .into_iter()
            .filter_map(|bound| match bound {
                Bound::Included(key) | Bound::Excluded(key) => Some(key),
                Bound::Unbounded => None,
            })
            .collect(),
    }
}
