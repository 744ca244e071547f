//! What a filter promises, and what some can do beyond that.

use crate::error::Result;
use crate::filter::{BloomFilter, Filter};

/// A filter with no false negatives.
pub trait Membership {
    /// Always `true` for a key that it holds, and seldom for another.
    fn may_contain(&self, key: &[u8]) -> bool;
    /// The memory of its arrays.
    fn bytes(&self) -> usize;
    /// The share of absent keys that should pass it now.
    fn predicted_rate(&self) -> f64;
}

/// One that takes keys one at a time.
pub trait Insert: Membership {
    /// Adds `key`. After [`Error::FilterFull`](crate::Error::FilterFull) the filter is as it was.
    fn insert(&mut self, key: &[u8]) -> Result<()>;
}

/// One that can also give them up. A key that was inserted twice must be removed twice.
pub trait Remove: Insert {
    /// Removes `key`, **which must have been inserted**: a filter cannot tell a false positive from
    /// a key, so removing one would take another key with it. Returns whether it was found.
    fn remove(&mut self, key: &[u8]) -> bool;
}

macro_rules! membership {
    ($($filter:ty, $bytes:expr;)*) => {$(
        impl Membership for $filter {
            fn may_contain(&self, key: &[u8]) -> bool {
                self.may_contain(key)
            }

            fn bytes(&self) -> usize {
                $bytes(self)
            }

            fn predicted_rate(&self) -> f64 {
                self.predicted_rate()
            }
        }
    )*};
}

membership! {
    Filter, |filter: &Filter| filter.body().len();
    BloomFilter, |filter: &BloomFilter| filter.bits() as usize / 8;
}

impl Insert for BloomFilter {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        BloomFilter::insert(self, key);
        Ok(())
    }
}
