//! The options that a keyspace can have of its own.

use std::time::Duration;

use crate::engine::format::Compression;
use crate::engine::settings::{MergeOperator, SettingsOverrides};
use crate::filter::{FilterKind, PrefixRule};

/// The settings for [`Db::open_keyspace`](crate::Db::open_keyspace). One that has never been set
/// follows the store's.
///
/// A keyspace with its own filter, block size or compression has tables of its own. The store's
/// [`allocation`](crate::Options::allocation) leaves such a filter alone.
///
/// ```
/// use skipstone::{Compression, KeyspaceOptions};
///
/// # let db = skipstone::Options::new().open_in_memory()?;
/// db.open_keyspace("pages", KeyspaceOptions::new().compression(Compression::Lz4))?;
/// assert_eq!(db.keyspace("pages")?.settings().compression, Compression::Lz4);
/// assert_eq!(db.settings().compression, Compression::None);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[doc(alias = "ColumnFamilyOptions")]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KeyspaceOptions {
    pub(super) overrides: SettingsOverrides,
}

impl KeyspaceOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Options::filter`](crate::Options::filter).
    pub fn filter(mut self, kind: FilterKind) -> Self {
        self.overrides.filter = Some(kind);
        self
    }

    /// As [`Options::bits_per_key`](crate::Options::bits_per_key).
    pub fn bits_per_key(mut self, bits: f64) -> Self {
        self.overrides.bits_per_key = Some(bits);
        self
    }

    /// As [`Options::prefix_filter`](crate::Options::prefix_filter).
    pub fn prefix_filter(mut self, rule: impl Into<Option<PrefixRule>>) -> Self {
        self.overrides.prefix_filter = Some(rule.into());
        self
    }

    /// As [`Options::range_filter_bits_per_key`](crate::Options::range_filter_bits_per_key).
    pub fn range_filter_bits_per_key(mut self, bits: f64) -> Self {
        self.overrides.range_filter_bits_per_key = Some(bits);
        self
    }

    /// As [`Options::block_bytes`](crate::Options::block_bytes).
    pub fn block_bytes(mut self, bytes: u64) -> Self {
        self.overrides.block_bytes = Some(bytes);
        self
    }

    /// As [`Options::compression`](crate::Options::compression).
    pub fn compression(mut self, compression: Compression) -> Self {
        self.overrides.compression = Some(compression);
        self
    }

    /// As [`Options::blob_threshold_bytes`](crate::Options::blob_threshold_bytes).
    pub fn blob_threshold_bytes(mut self, bytes: u64) -> Self {
        self.overrides.blob_threshold_bytes = Some(bytes);
        self
    }

    /// As [`Options::merge_operator`](crate::Options::merge_operator).
    pub fn merge_operator(mut self, operator: impl Into<Option<MergeOperator>>) -> Self {
        self.overrides.merge_operator = Some(operator.into());
        self
    }

    /// As [`Options::ttl`](crate::Options::ttl).
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.overrides.ttl = Some(ttl.into());
        self
    }
}
