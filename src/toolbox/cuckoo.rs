//! A key's fingerprint lives in one of two buckets. If both are full, it pushes another out, which
//! moves to its own other bucket, and so on. Either bucket follows from the other and the
//! fingerprint, so a move needs no key.
//!
//! If the pushing does not end, the filter is full. Every move is then undone, so no key is lost.

use super::cells::Cells;
use super::hashes::{fingerprint, rehash};
use super::size::fingerprint_bits;
use super::{Insert, Membership, Remove, Size};
use crate::error::{Error, Result};
use crate::filter::KeyHash;

const BUCKET_CELLS: usize = 4;
const LOAD: f64 = 0.93;
/// A shorter fingerprint would give a bucket too few others to move to.
const MIN_WIDTH: u32 = 6;
const MAX_MOVES: u64 = 2000;

/// A cuckoo filter, which can remove keys. It holds up to eight copies of one.
#[derive(Clone)]
pub struct Cuckoo {
    cells: Cells,
    buckets: usize,
    keys: u64,
}

impl Cuckoo {
    /// An empty filter for so many `keys`. By rare chance, a small one is full before it has them all.
    pub fn new(keys: usize, size: Size) -> Result<Self> {
        let width = |rate| fingerprint_bits(2.0 * BUCKET_CELLS as f64 * LOAD, rate).max(MIN_WIDTH);
        let rate = size.rate(keys, |rate| f64::from(width(rate)) / LOAD)?;
        // A small filter fills less evenly, and gets more room.
        let buckets = (keys as f64 / LOAD) as usize / BUCKET_CELLS + keys.isqrt() / 2 + 4;
        Ok(Self { cells: Cells::new(buckets * BUCKET_CELLS, width(rate))?, buckets, keys: 0 })
    }

    fn other(&self, bucket: usize, print: u64) -> usize {
        let sum = rehash(print, 0).place(self.buckets);
        if sum >= bucket { sum - bucket } else { sum + self.buckets - bucket }
    }

    fn print_and_bucket(&self, key: &[u8]) -> (u64, usize) {
        let hash = KeyHash::of(key);
        (fingerprint(hash, self.cells.max()), hash.place(self.buckets))
    }

    /// A cell that holds `wanted`, in either bucket of a fingerprint.
    fn find(&self, wanted: u64, (print, bucket): (u64, usize)) -> Option<usize> {
        let within = |bucket| {
            (bucket * BUCKET_CELLS..).take(BUCKET_CELLS).find(|&at| self.cells.get(at) == wanted)
        };
        within(bucket).or_else(|| within(self.other(bucket, print)))
    }

    fn cell_of(&self, key: &[u8]) -> Option<usize> {
        let (print, bucket) = self.print_and_bucket(key);
        self.find(print, (print, bucket))
    }
}

impl Membership for Cuckoo {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.cell_of(key).is_some()
    }

    fn bytes(&self) -> usize {
        self.cells.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        let compared = 2.0 * self.keys as f64 / self.buckets as f64;
        -(-compared / self.cells.max() as f64).exp_m1()
    }
}

impl Insert for Cuckoo {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        let ((mut print, mut bucket), mut moves) = (self.print_and_bucket(key), Vec::new());
        for turn in 0..MAX_MOVES {
            if let Some(free) = self.find(0, (print, bucket)) {
                self.cells.set(free, print);
                self.keys += 1;
                return Ok(());
            }
            let at = bucket * BUCKET_CELLS + rehash(self.keys, turn).place(BUCKET_CELLS);
            moves.push(at);
            print = self.cells.set(at, print);
            bucket = self.other(bucket, print);
        }
        moves.into_iter().rev().for_each(|at| print = self.cells.set(at, print));
        Err(Error::FilterFull)
    }
}

impl Remove for Cuckoo {
    fn remove(&mut self, key: &[u8]) -> bool {
        let Some(at) = self.cell_of(key) else { return false };
        self.cells.set(at, 0);
        self.keys -= 1;
        true
    }
}
