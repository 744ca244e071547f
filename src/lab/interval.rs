//! How far chance can move a count of wasted reads.
//!
//! A key that fools a filter once fools it every time. So a key that is asked `n` times of a filter
//! with rate `p` adds `n p` to the expected count, but `n² p (1 - p)` to its variance. A count
//! sketch (Alon, Matias and Szegedy) sums those squares in fixed memory, to about 1%.

use std::ops::RangeInclusive;

use crate::engine::read::{CheckOutcome, FilterCheck};
use crate::filter::KeyHash;

const COUNTERS: usize = 1 << 14;
/// 95% of a normal distribution lies within so many standard deviations.
const Z: f64 = 1.96;

pub struct Spread {
    counters: Vec<f64>,
    expected: f64,
}

impl Default for Spread {
    fn default() -> Self {
        Self { counters: vec![0.0; COUNTERS], expected: 0.0 }
    }
}

impl Spread {
    /// Takes the checks of one get. A filter is known by its place from the oldest, not by its
    /// table, since a table that is rewritten with much the same keys is fooled by much the same.
    pub fn add(&mut self, checks: &[FilterCheck]) {
        for (check, place) in checks.iter().rev().zip(0_u64..) {
            if check.outcome != CheckOutcome::TruePositive {
                let (rate, pair) =
                    (check.predicted_rate, KeyHash::of(&(check.hash.0 ^ place).to_le_bytes()));
                let sign = if pair.0 & 1 == 0 { 1.0 } else { -1.0 };
                self.counters[pair.place(COUNTERS)] += sign * (rate * (1.0 - rate)).max(0.0).sqrt();
                self.expected += rate;
            }
        }
    }

    /// The expected counts from which `measured` is within chance: a score interval, as Wilson's is.
    pub fn interval(&self, measured: u64) -> RangeInclusive<f64> {
        let variance: f64 = self.counters.iter().map(|counter| counter * counter).sum();
        let spread = if self.expected > 0.0 { Z * Z * variance / self.expected } else { 0.0 };
        let middle = measured as f64 + spread / 2.0;
        let half = (spread * measured as f64 + spread * spread / 4.0).sqrt();
        (middle - half).max(0.0)..=middle + half
    }
}
