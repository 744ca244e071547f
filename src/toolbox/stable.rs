//! An endless stream would set every bit of a Bloom filter. This one forgets instead. An insert
//! lowers some cells by one, then raises its own to the top. The share of zeros settles at a level
//! that the two set, and so does the rate. A key that has not come for long fades away.

use super::Size;
use super::cells::Cells;
use super::hashes::rehash;
use crate::error::{Result, check_range};
use crate::filter::{KeyHash, classic_places};

const CELL_BITS: u32 = 2;

/// A stable Bloom filter, which spots the recent repeats of a stream in fixed memory.
///
/// It has false negatives, so it is no [`Membership`](super::Membership):
///
/// ```compile_fail,E0277
/// use skipstone::toolbox::{Membership, StableBloom};
///
/// let filter: &dyn Membership = &StableBloom::new(1024, 0.01).unwrap();
/// ```
#[derive(Clone)]
pub struct StableBloom {
    cells: Cells,
    hashes: usize,
    /// The cells that each insert lowers.
    lowered: usize,
    inserts: u64,
}

impl StableBloom {
    /// An empty filter of so many `bytes`, at least 64, whose false-positive rate settles at `rate` or under.
    pub fn new(bytes: usize, rate: f64) -> Result<Self> {
        Size::Rate(rate).check(0)?;
        check_range("bytes", bytes, 64..=usize::MAX / 8)?;
        let cells = Cells::new(8 * bytes / CELL_BITS as usize, CELL_BITS)?;
        let hashes = (-rate.log2() / 2.0).ceil() as usize;
        let mut filter = Self { cells, hashes, lowered: 1, inserts: 0 };
        while filter.settled_rate() > rate {
            filter.lowered += 1;
        }
        Ok(filter)
    }

    fn places(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
        classic_places(KeyHash::of(key), self.cells.len()).take(self.hashes)
    }

    /// Adds `key`, and forgets a little of the others.
    pub fn insert(&mut self, key: &[u8]) {
        self.inserts += 1;
        let start = rehash(self.inserts, 0).place(self.cells.len());
        for at in (start..self.cells.len()).chain((0..self.cells.len()).cycle()).take(self.lowered)
        {
            self.cells.set(at, self.cells.get(at).saturating_sub(1));
        }
        self.places(key).for_each(|place| _ = self.cells.set(place, self.cells.max()));
    }

    /// Whether `key` seems to have come lately. Either answer can be wrong.
    pub fn seems_recent(&self, key: &[u8]) -> bool {
        self.places(key).all(|place| self.cells.get(place) > 0)
    }

    /// The memory of its cells.
    pub fn bytes(&self) -> usize {
        self.cells.bytes()
    }

    /// The false-positive rate that it rises to.
    pub fn settled_rate(&self) -> f64 {
        // A cell is zero if it was lowered three times since it was last raised.
        let raises = self.hashes as f64;
        let lowerings = self.lowered as f64 * (1.0 - raises / self.cells.len() as f64);
        let zeros = (lowerings / (lowerings + raises)).powi(self.cells.max() as i32);
        (1.0 - zeros).powi(self.hashes as i32)
    }
}
