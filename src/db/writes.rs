//! The writes that a store, a keyspace and a transaction all offer.

use std::ops::RangeBounds;
use std::time::Duration;

use bytes::Bytes;

use super::access::OnMismatch;
use super::batch::Batch;
use super::handle::Db;
use super::keyspace::Keyspace;
use super::transaction::{Transaction, TransactionKeyspace};
use crate::engine::format::{
    Mutation, OwnedValue, ScanBounds, Timestamp, Value, with_range_tombstone,
};
use crate::engine::read::Unobserved;
use crate::error::Result;

/// Why [`Db::compare_and_swap`] wrote nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the key's value is not the one that was expected")]
pub struct Mismatch {
    /// The value that the key has, if any.
    pub current: Option<Bytes>,
}

macro_rules! writes {
    ($($handle:ty),*) => {$(
        impl $handle {
            /// Sets `key` to `value`.
            ///
            /// By default each write outside a transaction waits for the disk. For many writes,
            /// use a [`Batch`].
            pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
                self.access().put(Mutation { key: key.as_ref(), value: Value::Put(value.as_ref()) })
            }

            /// Removes `key`, if it is there.
            pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<()> {
                self.access().put(Mutation { key: key.as_ref(), value: Value::Tombstone })
            }

            /// Like [`insert`](Self::insert), but no read returns the value once `ttl` has passed.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert_with_ttl("session", "ann", std::time::Duration::from_secs(600))?;
            /// assert!(db.contains_key("session")?);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn insert_with_ttl(
                &self,
                key: impl AsRef<[u8]>,
                value: impl AsRef<[u8]>,
                ttl: Duration,
            ) -> Result<()> {
                let ttl = Some(Timestamp::from_duration(ttl));
                let value = OwnedValue::with_expiry(Value::Put(value.as_ref()), ttl);
                self.access().put(Mutation { key: key.as_ref(), value: value.as_value() })
            }

            /// Removes the keys within `bounds`, in one small write, however many there are.
            /// Their space is freed in the background.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// ["a", "b", "c"].iter().try_for_each(|key| db.insert(key, ""))?;
            /// db.remove_range("a".."c")?;
            /// assert_eq!(db.iter().try_count()?, 1);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            #[doc(alias = "delete_range")]
            pub fn remove_range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Result<()> {
                let bounds = ScanBounds::from_range(&bounds);
                with_range_tombstone(bounds, |mutation| self.access().put(mutation))
            }

            /// Like [`remove_range`](Self::remove_range), for the keys that start with `prefix`.
            pub fn remove_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
                let bounds = ScanBounds::Prefix(prefix.as_ref());
                with_range_tombstone(bounds, |mutation| self.access().put(mutation))
            }

            /// Applies `operand` to the value of `key` by the keyspace's
            /// [`MergeOperator`](crate::MergeOperator). It is no read, so it never makes its own
            /// transaction conflict.
            ///
            /// A value that expires keeps its expiry. An expired one counts as absent.
            pub fn merge(&self, key: impl AsRef<[u8]>, operand: impl AsRef<[u8]>) -> Result<()> {
                self.access().put(Mutation { key: key.as_ref(), value: Value::Merge(operand.as_ref()) })
            }

            /// Applies all of a batch's mutations, or none. It takes a [`Batch`] or a reference to
            /// one. Mutations that name no keyspace go to this one.
            pub fn write(&self, batch: impl AsRef<Batch>) -> Result<()> {
                self.access().write(batch.as_ref())
            }

            /// Sets `key` to `value` unless it has a value, and returns whether it wrote. The check
            /// and the write are atomic.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// assert!(db.insert_if_absent("owner", "alice")?);
            /// assert!(!db.insert_if_absent("owner", "bob")?);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn insert_if_absent(
                &self,
                key: impl AsRef<[u8]>,
                value: impl AsRef<[u8]>,
            ) -> Result<bool> {
                let mutation = Mutation { key: key.as_ref(), value: Value::Put(value.as_ref()) };
                Ok(self.access().put_if::<()>(mutation, OnMismatch::Report, Option::is_none)?.is_ok())
            }

            /// Gives `key` the value `new` if it has the value `old`, atomically. `None` stands
            /// for no value.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// assert_eq!(db.compare_and_swap("light", None, Some(b"red"))?, Ok(()));
            /// let mismatch = db.compare_and_swap("light", Some(b"green"), None)?.unwrap_err();
            /// assert_eq!(mismatch.current, Some("red".into()));
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn compare_and_swap(
                &self,
                key: impl AsRef<[u8]>,
                old: Option<&[u8]>,
                new: Option<&[u8]>,
            ) -> Result<Result<(), Mismatch>> {
                let mutation = Mutation { key: key.as_ref(), value: Value::from_option(new) };
                let is_expected = |current: &Option<Bytes>| current.as_deref() == old;
                let outcome = self.access().put_if(mutation, OnMismatch::Report, is_expected)?;
                Ok(outcome.map_err(|current| Mismatch { current }))
            }

            /// Replaces the value of `key` with what `change` makes of it, atomically, and returns
            /// the new one. `None` stands for no value.
            ///
            /// No lock is held while `change` runs. If another write to the key comes first, it is
            /// called again with the newer value.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// let add_one = |old: Option<&[u8]>| Some([old.map_or(0, |old| old[0]) + 1]);
            /// db.update("visits", add_one)?;
            /// assert_eq!(db.update("visits", add_one)?.as_deref(), Some(&[2][..]));
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn update<V: AsRef<[u8]>>(
                &self,
                key: impl AsRef<[u8]>,
                mut change: impl FnMut(Option<&[u8]>) -> Option<V>,
            ) -> Result<Option<Bytes>> {
                let (access, key) = (self.access(), key.as_ref());
                let mut old = access.get::<Bytes>(key, &mut Unobserved)?;
                loop {
                    let new = change(old.as_deref());
                    let value = new.as_ref().map(V::as_ref);
                    let mutation = Mutation { key, value: Value::from_option(value) };
                    match access.put_if(mutation, OnMismatch::Retry, |current| *current == old)? {
                        Err(current) => old = current,
                        Ok(()) => return Ok(value.map(Bytes::copy_from_slice)),
                    }
                }
            }
        }
    )*};
}

writes!(Db, Keyspace, Transaction, TransactionKeyspace<'_>);
