//! Executes reads and writes on each type of handle. The handles have methods of the same names
//! but share no trait, so macros implement these traits for them.

use std::collections::BTreeMap;

use skipstone::{Batch, Db, Iter, Keyspace, Result, Snapshot, Transaction, TransactionKeyspace};

use super::data::Data;
use super::operation::{KeyRange, Mutation, Read, ScanId, Target, Write, append_suffix};
use super::operators::open_keyspace;
use super::output::Output;

pub type Scans = BTreeMap<ScanId, Iter>;

pub trait Reader {
    /// Adds the scan to `scans` if `read` opens one.
    fn execute_read(&self, read: &Read, scans: &mut Scans) -> Result<Output>;
}

pub trait Writer: Reader {
    /// `db` resolves the keyspace names in a batch.
    fn execute_write(&self, write: &Write, db: &Db) -> Result<Output>;
}

macro_rules! implement_reader {
    ($($handle:ty),*) => {$(
        impl Reader for $handle {
            fn execute_read(&self, read: &Read, scans: &mut Scans) -> Result<Output> {
                let open_scan = |range: &KeyRange| match range.clone() {
                    KeyRange::All => self.iter(),
                    KeyRange::Prefix(prefix) => self.prefix(prefix),
                    KeyRange::Between(start, end) => self.range((start, end)),
                };
                Ok(match read {
                    Read::Get(key) => Output::from_value(self.get(key)?),
                    Read::ContainsKey(key) => Output::Bool(self.contains_key(key)?),
                    Read::GetMany(keys) => {
                        self.get_many(keys)?.into_iter().map(Output::from_value).collect()
                    }
                    Read::FirstAndLast => Output::List(vec![
                        Output::from_entry(self.first_key_value()?),
                        Output::from_entry(self.last_key_value()?),
                    ]),
                    Read::ScanKeys(range, order) => {
                        let count = Output::Count(open_scan(range).try_count()? as u64);
                        let mut scan = open_scan(range).keys();
                        let keys = order.take_items(&mut scan, usize::MAX);
                        let keys = keys.map(|key| key.transpose().map(Output::from_value));
                        Output::List(vec![count, keys.collect::<Result<_>>()?])
                    }
                    Read::OpenScan(id, range) => {
                        scans.insert(*id, open_scan(range));
                        Output::None
                    }
                })
            }
        }
    )*};
}

macro_rules! implement_writer {
    ($($handle:ty),*) => {$(
        impl Writer for $handle {
            fn execute_write(&self, write: &Write, db: &Db) -> Result<Output> {
                let swap_value = |key: &Data, expected: Option<&[u8]>, new: &Option<Data>| {
                    Ok(match self.compare_and_swap(key, expected, new.as_deref())? {
                        Ok(()) => Output::None,
                        Err(mismatch) => Output::Mismatch(mismatch.current.map(Data::from)),
                    })
                };
                match write {
                    Write::Insert(key, value) => self.insert(key, value).map(|()| Output::None),
                    Write::Remove(key) => self.remove(key).map(|()| Output::None),
                    Write::InsertWithTtl(key, value, ttl) => {
                        self.insert_with_ttl(key, value, *ttl).map(|()| Output::None)
                    }
                    Write::RemoveRange(range) => match range.clone() {
                        KeyRange::All => self.remove_prefix(""),
                        KeyRange::Prefix(prefix) => self.remove_prefix(prefix),
                        KeyRange::Between(start, end) => self.remove_range((start, end)),
                    }
                    .map(|()| Output::None),
                    Write::Merge(key, operand) => self.merge(key, operand).map(|()| Output::None),
                    Write::Batch(mutations) => {
                        self.write(build_batch(mutations, db)?).map(|()| Output::None)
                    }
                    Write::InsertIfAbsent(key, value) => {
                        self.insert_if_absent(key, value).map(Output::Bool)
                    }
                    Write::CompareAndSwap { key, expected, new } => {
                        swap_value(key, expected.as_deref(), new)
                    }
                    Write::GetAndSwap(key, new) => swap_value(key, self.get(key)?.as_deref(), new),
                    Write::Update { key, suffix } => self
                        .update(key, |value| append_suffix(value, suffix.as_ref()))
                        .map(Output::from_value),
                }
            }
        }
    )*};
}

implement_reader!(Db, Keyspace, Snapshot, Transaction, TransactionKeyspace<'_>);
implement_writer!(Db, Keyspace, Transaction, TransactionKeyspace<'_>);

pub fn build_batch(mutations: &[Mutation], db: &Db) -> Result<Batch> {
    let mut batch = Batch::new();
    for Mutation(target, write) in mutations {
        /// Calls the method for a direct target, or else the one that takes a keyspace.
        macro_rules! push {
            ($direct:ident, $in_keyspace:ident, $($argument:expr),*) => {
                match target {
                    Target::Direct => batch.$direct($($argument),*),
                    Target::Keyspace(name) => {
                        batch.$in_keyspace(&open_keyspace(db, name)?, $($argument),*)
                    }
                }
            };
        }
        match write.clone() {
            Write::Insert(key, value) => push!(insert, insert_in, key, value),
            Write::InsertWithTtl(key, value, ttl) => {
                push!(insert_with_ttl, insert_with_ttl_in, key, value, ttl)
            }
            Write::Remove(key) => push!(remove, remove_in, key),
            Write::RemoveRange(KeyRange::Prefix(prefix)) => {
                push!(remove_prefix, remove_prefix_in, prefix)
            }
            Write::RemoveRange(KeyRange::Between(start, end)) => {
                push!(remove_range, remove_range_in, (start, end))
            }
            Write::Merge(key, operand) => push!(merge, merge_in, key, operand),
            _ => panic!("a batch cannot hold {write:?}"),
        }
    }
    Ok(batch)
}
