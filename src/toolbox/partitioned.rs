//! Each hash has a slice of the array to itself. So a key always sets exactly as many bits as there
//! are hashes, and hardware can probe all the slices at once. The rate is nearly the classic one.

use super::cells::Cells;
use super::{Insert, Membership, Size};
use crate::error::Result;
use crate::filter::{KeyHash, classic_places};

/// A Bloom filter with one slice of bits for each hash.
#[derive(Clone)]
pub struct PartitionedBloom {
    bits: Cells,
    slices: usize,
    slice_bits: usize,
    keys: u64,
}

impl PartitionedBloom {
    /// An empty filter for so many `keys`.
    pub fn new(keys: usize, size: Size) -> Result<Self> {
        let (bits, slices) = size.bloom(keys, 1)?;
        let slice_bits = bits.div_ceil(slices);
        Ok(Self { bits: Cells::new(slices * slice_bits, 1)?, slices, slice_bits, keys: 0 })
    }

    fn places(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let slice_bits = self.slice_bits;
        (0..self.slices)
            .zip(classic_places(KeyHash::of(key), slice_bits))
            .map(move |(slice, place)| slice * slice_bits + place)
    }
}

impl Membership for PartitionedBloom {
    fn may_contain(&self, key: &[u8]) -> bool {
        self.places(key).all(|place| self.bits.get(place) == 1)
    }

    fn bytes(&self) -> usize {
        self.bits.bytes()
    }

    fn predicted_rate(&self) -> f64 {
        let stays_clear = (1.0 - 1.0 / self.slice_bits as f64).powf(self.keys as f64);
        (1.0 - stays_clear).powi(self.slices as i32)
    }
}

impl Insert for PartitionedBloom {
    fn insert(&mut self, key: &[u8]) -> Result<()> {
        self.places(key).for_each(|place| _ = self.bits.set(place, 1));
        self.keys += 1;
        Ok(())
    }
}
