//! The policies for dividing filter memory among the tables. `filter_budget` implements them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::filter::check_bits_per_key;

/// Which tables get the filter bits.
///
/// ```
/// use skipstone::{Allocation, FilterKind, Options};
///
/// let db = Options::new().filter(FilterKind::Ribbon).allocation(Allocation::Monkey).open_in_memory()?;
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Allocation {
    /// Every table gets `bits_per_key`.
    #[default]
    Uniform,
    /// Tables that many gets probe for their size, such as those of a small run that spans all keys,
    /// get more bits, with a mean of `bits_per_key` at most. This wastes the fewest reads if absent
    /// keys are distributed like the stored ones.
    Monkey,
    /// Like `Monkey`, weighted by each table's recent probes for absent keys. With no such counts
    /// it equals `Monkey`.
    Adaptive,
    /// The oldest run of the last level has no filters, and the others get `bits_per_key`. This
    /// suits keys that are nearly always present.
    SkipLastLevel,
    /// Bits per key for each level, from level 0 down. The last number also serves deeper levels.
    PerLevel(Vec<f64>),
    /// Your own function. [`Allocation::custom`] makes one. It lasts while the store is open.
    Custom(CustomAllocation),
}

type Allocate = dyn Fn(&[TableSummary]) -> Vec<f64> + Send + Sync;

/// The function in [`Allocation::Custom`].
#[derive(Clone)]
pub struct CustomAllocation(pub(crate) Arc<Allocate>);

/// The description of a table that an allocation receives.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableSummary {
    /// The level that the table is in, or is being written for.
    pub level: usize,
    /// The index of the table's sorted run in lookup order, from 0 for the newest.
    pub run: usize,
    /// Distinct keys.
    pub keys: u64,
    /// An estimate of the keys of all tables, this one included, that lie in its key range. Absent
    /// keys that are distributed like the stored ones probe each table in proportion to this.
    pub covered_keys: f64,
    /// The size of the data blocks.
    pub data_bytes: u64,
    /// Probes of the table's filter for absent keys, with exponential decay.
    pub recent_absent_checks: f64,
    /// The least key.
    pub first_key: Bytes,
    /// The greatest key.
    pub last_key: Bytes,
    /// The [number](crate::Keyspace::number) of the least key's keyspace.
    pub first_keyspace: u64,
    /// The number of the greatest key's keyspace.
    pub last_keyspace: u64,
}

impl Allocation {
    /// `allocate` is given every table, newest run first, and returns the bits per key of each,
    /// from 0 to 64. It is called for each new table, which is then among them, and by
    /// [`refilter`](crate::Db::refilter). It must not call the store.
    ///
    /// While a compaction is writing, one summary stands for the tables that it has still to write.
    pub fn custom(allocate: impl Fn(&[TableSummary]) -> Vec<f64> + Send + Sync + 'static) -> Self {
        Self::Custom(CustomAllocation(Arc::new(allocate)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::PerLevel(bits) if bits.is_empty() => Err(Error::invalid(
                "allocation",
                "an empty list",
                "the bits per key of one level or more",
            )),
            Self::PerLevel(bits) => {
                bits.iter().try_for_each(|&bits| check_bits_per_key("a level's bits per key", bits))
            }
            _ => Ok(()),
        }
    }
}

/// The command-line spelling, such as `monkey` or `14/12/9`.
impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform => f.pad("uniform"),
            Self::Monkey => f.pad("monkey"),
            Self::Adaptive => f.pad("adaptive"),
            Self::SkipLastLevel => f.pad("skip-last-level"),
            Self::PerLevel(bits) => {
                f.pad(&Vec::from_iter(bits.iter().map(f64::to_string)).join("/"))
            }
            Self::Custom(_) => f.pad("custom"),
        }
    }
}

impl fmt::Debug for CustomAllocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl PartialEq for CustomAllocation {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
