//! The reads that a store, a keyspace, a snapshot and a transaction all offer.

use std::ops::RangeBounds;

use bytes::Bytes;

use super::handle::Db;
use super::iter::Iter;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use super::transaction::{Transaction, TransactionKeyspace};
use crate::engine::format::ScanBounds;
use crate::engine::read::{Cached, FilterCheck, Reporting};
use crate::error::Result;

macro_rules! reads {
    ($($handle:ty),*) => {$(
        impl $handle {
            /// The value of `key`.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert("alice", "admin")?;
            /// assert_eq!(db.get("alice")?.as_deref(), Some(&b"admin"[..]));
            /// assert_eq!(db.get("bob")?, None);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            #[inline]
            pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
                let access = self.access();
                access.get(key.as_ref(), &mut access.create_counting_observer())
            }

            /// Like [`get`](Self::get), and replaces `checks` with its filter probes, in order.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert("alice", "admin")?;
            /// db.flush()?;
            /// let mut checks = Vec::new();
            /// db.get_with_checks("alice", &mut checks)?;
            /// assert_eq!(checks[0].outcome, skipstone::CheckOutcome::TruePositive);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn get_with_checks(
                &self,
                key: impl AsRef<[u8]>,
                checks: &mut Vec<FilterCheck>,
            ) -> Result<Option<Bytes>> {
                checks.clear();
                let access = self.access();
                let observer = &mut Reporting::new(access.create_counting_observer(), |check| checks.push(check));
                access.get(key.as_ref(), observer)
            }

            /// A [`get`](Self::get) that does no I/O. It returns [`Cached::Miss`] if it would have to
            /// read a filter, an index, a block or a blob. A miss is not counted in the metrics, and
            /// in a transaction it is no read of `key`.
            ///
            /// ```
            /// use skipstone::Cached;
            ///
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert("alice", "admin")?;
            /// assert_eq!(db.get_cached("alice")?, Cached::Hit(Some("admin".into())));
            /// assert_eq!(db.get_cached("bob")?, Cached::Hit(None));
            /// db.flush()?;
            /// assert_eq!(db.get_cached("alice")?, Cached::Miss);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn get_cached(&self, key: impl AsRef<[u8]>) -> Result<Cached> {
                self.access().get_cached(key.as_ref())
            }

            /// Whether `key` has a value. This is a get that copies nothing, and reads no blob.
            pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
                let access = self.access();
                Ok(access.get::<()>(key.as_ref(), &mut access.create_counting_observer())?.is_some())
            }

            /// The values of `keys` in the order given, from one point in time. This is faster than
            /// single gets, because the lookups' cache misses and file reads overlap.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert("b", "2")?;
            /// assert_eq!(db.get_many(["b", "a"])?, [Some("2".into()), None]);
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            #[doc(alias = "multi_get")]
            pub fn get_many(
                &self,
                keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
            ) -> Result<Vec<Option<Bytes>>> {
                self.access().get_many(&keys.into_iter().collect::<Vec<_>>())
            }

            /// Whether each of `keys` has a value. This is a [`get_many`](Self::get_many) that copies
            /// nothing, and reads no blob.
            pub fn contains_keys(
                &self,
                keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
            ) -> Result<Vec<bool>> {
                let found = self.access().get_many::<()>(&keys.into_iter().collect::<Vec<_>>())?;
                Ok(found.iter().map(Option::is_some).collect())
            }

            /// Every key and value, in key order.
            pub fn iter(&self) -> Iter {
                self.range::<&[u8]>(..)
            }

            /// The keys within `bounds`, and their values. Inverted bounds are empty.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// for key in ["a", "b", "c"] {
            ///     db.insert(key, "")?;
            /// }
            /// assert_eq!(db.range("a".."c").try_count()?, 2);
            /// assert_eq!(db.range("b"..).next_back().transpose()?, Some(("c".into(), "".into())));
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Iter {
                self.access().scan(ScanBounds::from_range(&bounds))
            }

            /// The keys that start with `prefix`, and their values. With a
            /// [`prefix_filter`](crate::Options::prefix_filter) or a
            /// [range filter](crate::Options::range_filter_bits_per_key), tables that have none are skipped.
            pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
                self.access().scan(ScanBounds::Prefix(prefix.as_ref()))
            }

            /// Whether no key has a value. This is exact, and reads no blob.
            pub fn is_empty(&self) -> Result<bool> {
                Ok(self.iter().keys().next_borrowed().transpose()?.is_none())
            }

            /// The least key, and its value.
            pub fn first_key_value(&self) -> Result<Option<(Bytes, Bytes)>> {
                self.iter().next().transpose()
            }

            /// The greatest key, and its value.
            pub fn last_key_value(&self) -> Result<Option<(Bytes, Bytes)>> {
                self.iter().next_back().transpose()
            }
        }
    )*};
}

reads!(Db, Keyspace, Snapshot, Transaction, TransactionKeyspace<'_>);
