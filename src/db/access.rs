//! How a call on a store, a keyspace or a snapshot reaches the engine. `TransactionAccess` has the
//! same methods, so that `reads` and `writes` serve transactions too.

use std::ops::Deref;
use std::sync::Arc;

use super::batch::Batch;
use super::iter::Iter;
use crate::engine::deletion::write_deletion;
use crate::engine::format::{Mutation, ScanBounds, Sequence, Value};
use crate::engine::keyspace_reader::KeyspaceReader;
use crate::engine::keyspace_state::KeyspaceState;
use crate::engine::prepare::{Preparer, prepare_single_value};
use crate::engine::read::{LookupValue, Unobserved};
use crate::engine::settings::Durability;
use crate::engine::write::WriteGuard;
use crate::engine::write_group::write_in_group;
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Access<'a>(pub KeyspaceReader<'a>);

impl<'a> Deref for Access<'a> {
    type Target = KeyspaceReader<'a>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What the caller of a conditional write does if its precondition fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnMismatch {
    /// The caller reports the mismatch, so the write that caused it must be durable first.
    Report,
    Retry,
}

impl Access<'_> {
    pub fn scan(self, bounds: ScanBounds) -> Iter {
        Iter::new(self.engine, self.start_scan(bounds).map(|scan| (scan, None)))
    }

    #[inline]
    pub fn put(self, mutation: Mutation) -> Result<()> {
        mutation.check_limits()?;
        let value = prepare_single_value(self.engine, self.keyspace.id(), mutation)?;
        let mutations = [(self.keyspace, mutation.with_value(&value))];
        if let Value::RangeTombstone(_) = mutation.value {
            return write_deletion(self.engine, &|guard| self.append_mutations(guard, mutations));
        }
        let mut guard = match self.engine.try_lock_writer()? {
            Some(writer) => WriteGuard::new(self.engine, writer),
            None if write_in_group(self.engine, self.keyspace, mutations[0].1)? => return Ok(()),
            None => WriteGuard::acquire(self.engine)?,
        };
        self.append_mutations(&mut guard, mutations)?;
        guard.commit()
    }

    pub fn write(self, batch: &Batch) -> Result<()> {
        self.write_with_durability(batch, self.engine.pipeline.get_durability())
    }

    pub fn write_with_durability(self, batch: &Batch, durability: Durability) -> Result<()> {
        batch.check_limits()?;
        let prepared =
            batch.prepare(&Preparer::new(self.engine), self.keyspace, Preparer::prepare_value)?;
        let batch = prepared.as_ref().unwrap_or(batch);
        let mut guard = WriteGuard::acquire(self.engine)?.with_durability(durability);
        match batch.get_encoded(self.keyspace.id()) {
            Some(encoded) => guard.append_batch(encoded)?,
            None => self.append_mutations(&mut guard, batch.iter_mutations(self.keyspace))?,
        }
        guard.commit()
    }

    /// Writes `mutation` if the key's latest value, which may not be visible yet, `is_expected`.
    /// Otherwise it returns that value.
    #[inline]
    pub fn put_if<T: LookupValue>(
        self,
        mutation: Mutation,
        on_mismatch: OnMismatch,
        is_expected: impl Fn(&Option<T>) -> bool,
    ) -> Result<Result<(), Option<T>>> {
        mutation.check_limits()?;
        let value = prepare_single_value(self.engine, self.keyspace.id(), mutation)?;
        let mut guard = WriteGuard::acquire(self.engine)?;
        let latest = KeyspaceReader { snapshot: Some(Sequence::LATEST.into()), ..self.0 };
        let current = latest.get(mutation.key, &mut Unobserved)?;
        if is_expected(&current) {
            self.append_mutations(&mut guard, [(self.keyspace, mutation.with_value(&value))])?;
            return guard.commit().map(Ok);
        }
        if on_mismatch == OnMismatch::Report {
            guard.commit()?;
        }
        Ok(Err(current))
    }

    /// A keyspace's ID is read under the writer lock, since a clear changes it.
    #[inline(always)]
    fn append_mutations<'m>(
        self,
        guard: &mut WriteGuard,
        mutations: impl IntoIterator<Item = (&'m Arc<KeyspaceState>, Mutation<'m>)>,
    ) -> Result<()> {
        guard.append_mutations(mutations.into_iter().map(|(keyspace, mutation)| {
            self.engine.keyspaces.check_writable(keyspace).map(|()| (Some(keyspace.id()), mutation))
        }))
    }
}
