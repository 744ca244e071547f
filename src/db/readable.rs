//! The reads of `reads` as a trait, for code that is generic over the handle.

use std::ops::RangeBounds;

use bytes::Bytes;

use super::handle::Db;
use super::iter::Iter;
use super::keyspace::Keyspace;
use super::snapshot::Snapshot;
use super::transaction::{Transaction, TransactionKeyspace};
use crate::engine::read::{Cached, FilterCheck};
use crate::error::Result;

/// The reads of a [`Db`], a [`Keyspace`], a [`Snapshot`], a [`Transaction`] and a
/// [`TransactionKeyspace`]. Each has them as inherent methods too, so only generic code needs this
/// trait. It is sealed, so that it can gain methods.
///
/// ```
/// use skipstone::Readable;
///
/// fn count_users(reader: &impl Readable) -> skipstone::Result<usize> {
///     reader.prefix("user/").try_count()
/// }
///
/// # let db = skipstone::Options::new().open_in_memory()?;
/// let transaction = db.transaction();
/// transaction.insert("user/1", "ann")?;
/// assert_eq!((count_users(&db)?, count_users(&transaction)?), (0, 1));
/// # Ok::<(), skipstone::Error>(())
/// ```
pub trait Readable: Sealed {
    /// As [`Db::get`].
    fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>>;
    /// As [`Db::get_with_checks`].
    fn get_with_checks(
        &self,
        key: impl AsRef<[u8]>,
        checks: &mut Vec<FilterCheck>,
    ) -> Result<Option<Bytes>>;
    /// As [`Db::get_cached`].
    fn get_cached(&self, key: impl AsRef<[u8]>) -> Result<Cached>;
    /// As [`Db::contains_key`].
    fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool>;
    /// As [`Db::get_many`].
    fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Bytes>>>;
    /// As [`Db::contains_keys`].
    fn contains_keys(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<bool>>;
    /// As [`Db::iter`].
    fn iter(&self) -> Iter;
    /// As [`Db::range`].
    fn range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Iter;
    /// As [`Db::prefix`].
    fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter;
    /// As [`Db::is_empty`].
    fn is_empty(&self) -> Result<bool>;
    /// As [`Db::first_key_value`].
    fn first_key_value(&self) -> Result<Option<(Bytes, Bytes)>>;
    /// As [`Db::last_key_value`].
    fn last_key_value(&self) -> Result<Option<(Bytes, Bytes)>>;
}

pub trait Sealed {}

macro_rules! implement_readable {
    ($($handle:ty),*) => {$(
        impl Sealed for $handle {}

        impl Readable for $handle {
            fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
                self.get(key)
            }

            fn get_with_checks(
                &self,
                key: impl AsRef<[u8]>,
                checks: &mut Vec<FilterCheck>,
            ) -> Result<Option<Bytes>> {
                self.get_with_checks(key, checks)
            }

            fn get_cached(&self, key: impl AsRef<[u8]>) -> Result<Cached> {
                self.get_cached(key)
            }

            fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool> {
                self.contains_key(key)
            }

            fn get_many(
                &self,
                keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
            ) -> Result<Vec<Option<Bytes>>> {
                self.get_many(keys)
            }

            fn contains_keys(
                &self,
                keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
            ) -> Result<Vec<bool>> {
                self.contains_keys(keys)
            }

            fn iter(&self) -> Iter {
                self.iter()
            }

            fn range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Iter {
                self.range(bounds)
            }

            fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
                self.prefix(prefix)
            }

            fn is_empty(&self) -> Result<bool> {
                self.is_empty()
            }

            fn first_key_value(&self) -> Result<Option<(Bytes, Bytes)>> {
                self.first_key_value()
            }

            fn last_key_value(&self) -> Result<Option<(Bytes, Bytes)>> {
                self.last_key_value()
            }
        }
    )*};
}

implement_readable!(Db, Keyspace, Snapshot, Transaction, TransactionKeyspace<'_>);
