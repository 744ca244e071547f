//! Values. Each follows from its key's number, so that any answer can be checked.

use std::sync::LazyLock;

use crate::data::{ABSENT, Data, mix};

/// Pieces of 100 bytes, each of which is 50 of noise said twice, as in RocksDB's `db_bench`.
static HALVABLE: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..2 << 20).map(|at| mix(at / 100 * 50 + at % 50) as u8).collect());

static INCOMPRESSIBLE: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..2 << 20).map(|offset| mix(offset) as u8).collect());

/// A value is a stamp, which says whose it is and from which round of writes, and then noise.
#[derive(Clone)]
pub struct Values {
    data: Data,
    last: Vec<u8>,
    /// Where each key's own noise comes from. Without it, all have the same.
    pieces: Option<&'static [u8]>,
}

impl Values {
    pub fn new(data: Data) -> Self {
        let last = (0..data.get_max_value_bytes() as u64).map(|at| mix(at) as u8).collect();
        let pieces = if data.lz4 {
            Some(&HALVABLE[..])
        } else {
            (data.distinct_noise || data.large_value_bytes.is_some()).then(|| &INCOMPRESSIBLE[..])
        };
        Self { data, last, pieces }
    }

    #[inline]
    fn own_noise(&self, number: u64) -> Option<&'static [u8]> {
        let noise = &self.pieces?[(mix(number) % 4096 * 100) as usize..];
        Some(&noise[..self.data.get_value_bytes(number) - 8])
    }

    pub fn make(&mut self, number: u64, round: u32) -> &[u8] {
        self.last[..8]
            .copy_from_slice(&(number << 24 | u64::from(round) & 0xFF_FFFF).to_le_bytes());
        if let Some(noise) = self.own_noise(number) {
            let value = &mut self.last[..8 + noise.len()];
            value[8..].copy_from_slice(noise);
            return value;
        }
        &self.last
    }

    /// The stamp of a value, which must be whole.
    #[inline]
    pub fn stamp(&self, value: &[u8]) -> u64 {
        let (stamp, noise) = value.split_first_chunk().expect("a value is too short");
        let stamp = u64::from_le_bytes(*stamp);
        assert!(
            noise == self.own_noise(stamp >> 24).unwrap_or(&self.last[8..]),
            "a value is damaged"
        );
        stamp
    }

    /// Checks the answer to a get of key `number`, and returns its stamp or zero.
    #[inline]
    pub fn check(&self, number: u64, answer: Option<&[u8]>) -> u64 {
        let stamp = answer.map(|value| self.stamp(value));
        assert_eq!(stamp.map(|stamp| stamp >> 24), (number < ABSENT).then_some(number));
        stamp.unwrap_or(0)
    }
}
