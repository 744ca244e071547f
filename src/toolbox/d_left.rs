//! Most counters of a counting Bloom filter are 0 or 1, which wastes their bits. This keeps one
//! fingerprint for each key instead, with a tiny counter, in about half the space.
//!
//! There are four tables. A key has a bucket in each, and goes to the emptiest, or the leftmost of
//! those. That fills buckets so evenly that eight cells are enough for a mean of six.
//!
//! The four buckets follow from the first and the fingerprint. So two keys that look alike in one
//! table do in all four, and share a cell. A removal can therefore never take the wrong one.

use std::ops::Range;

use super::cells::Cells;
use super::hashes::{fingerprint, rehash};
use super::size::fingerprint_bits;
use super::{Insert, Membership, Remove, Size};
use crate::error::{Error, Result};
use crate::filter::KeyHash;

const TABLES: usize = 4;
const BUCKET_CELLS: usize = 8;
const MEAN_LOAD: usize = 6;
/// A cell is a fingerprint, then the count of its further copies. A full counter stays full.
const COUNTER_BITS: u32 = 2;
const FULL: u64 = (1 << COUNTER_BITS) - 1;

/// A d-left counting Bloom filter, which can remove keys.
#[derive(Clone)]
pub struct DLeftCounting {
    cells: Cells,
    /// Those of each table.
    buckets: usize,
    keys: u64,
}

impl DLeftCounting {
    /// An empty filter for so many `keys`.
    pub fn new(keys: usize, size: Size) -> Result<Self> {
        let width = |rate| fingerprint_bits((TABLES * MEAN_LOAD) as f64, rate) + COUNTER_BITS;
        let rate = size
            .rate(keys, |rate| f64::from(width(rate)) * BUCKET_CELLS as f64 / MEAN_LOAD as f64)?;
        let buckets = keys / (TABLES * MEAN_LOAD) + 1;
        Ok(Self {
            cells: Cells::new(TABLES * buckets * BUCKET_CELLS, width(rate))?,
            buckets,
            keys: 0,
        })
    }

    /// The key's fingerprint, the cells of its buckets, and the cell that has it.
    fn find(&self, key: &[u8]) -> (u64, [Range<usize>; TABLES], Option<usize>) {
        let hash = KeyHash::of(key);
        let print = fingerprint(hash, self.cells.max() >> COUNTER_BITS);
        let buckets = std::array::from_fn(|table| {
            let bucket = hash.place(self.buckets) + rehash(print, table as u64).place(self.buckets);
            let first = (table * self.buckets + bucket % self.buckets) * BUCKET_CELLS;
            first..first + BUCKET_CELLS
        });
        let has_it = |&at: &usize| self.cells.get(at) >> COUNTER_BITS == print;
        let cell = buckets.iter().find_map(|bucket| bucket.clone().find(has_it));
        (print, buckets, cell)
    }
}

impl Membership for DLeftCounting {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.find(key).2.is_some()
    }

    fn bytes(&self) -> usize {
        self.cells.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        let looks = self.buckets as f64 * (self.cells.max() >> COUNTER_BITS) as f64;
        -(-(self.keys as f64) / looks).exp_m1()
    }
}

impl Insert for DLeftCounting {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        let (at, cell) = match self.find(key) {
            (_, _, Some(at)) => (at, (self.cells.get(at) + 1).min(self.cells.get(at) | FULL)),
            (print, buckets, None) => {
                let free = |bucket: Range<usize>| bucket.filter(|&at| self.cells.get(at) == 0);
                let emptiest =
                    buckets.into_iter().rev().max_by_key(|bucket| free(bucket.clone()).count());
                (
                    emptiest.and_then(|bucket| free(bucket).next()).ok_or(Error::FilterFull)?,
                    print << COUNTER_BITS,
                )
            }
        };
        self.cells.set(at, cell);
        self.keys += 1;
        Ok(())
    }
}

impl Remove for DLeftCounting {
    fn remove(&mut self, key: &[u8]) -> bool {
        let Some(at) = self.find(key).2 else { return false };
        let cell = self.cells.get(at);
        let fewer = match cell & FULL {
            FULL => cell,
            0 => 0,
            _ => cell - 1,
        };
        self.cells.set(at, fewer);
        self.keys = self.keys.saturating_sub(1);
        true
    }
}
