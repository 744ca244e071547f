//! The size and false-positive rate of a filter kind, computed without building a filter.

use super::block::Filter;
use super::cpu::Cpu;
use super::kinds::FilterKind;
use super::spec::{FilterSpec, MAX_BITS_PER_KEY, check_bits_per_key};

impl FilterKind {
    pub(super) fn body_bytes(self, keys: u64, bits_per_key: f64) -> usize {
        let unit_bytes = self.properties().unit_bytes;
        ((keys as f64 * bits_per_key / (8 * unit_bytes) as f64).ceil() as usize).max(1) * unit_bytes
    }

    /// The predicted false-positive rate of a filter of `keys` keys, without building it. `None` if
    /// a filter of this kind cannot have that size.
    pub fn predicted_rate(self, keys: u32, bits_per_key: f64) -> Option<f64> {
        check_bits_per_key("bits_per_key", bits_per_key).ok()?;
        let spec = FilterSpec { kind: self, bits_per_key, ..FilterSpec::default() };
        let body_bytes = self.body_bytes(keys.into(), bits_per_key);
        let (layout, _) = spec.iter_layouts(body_bytes, keys.into(), Cpu::default()).next()?;
        Some(layout.predicted_rate(keys.into()))
    }

    /// The fewest bits per key at which `keys` keys reach `rate`, if 64 are enough.
    pub fn bits_per_key_for(self, keys: u32, rate: f64) -> Option<f64> {
        let is_enough = |bits| self.predicted_rate(keys, bits).is_some_and(|found| found <= rate);
        let (mut low, mut high) =
            (0.0, Some(MAX_BITS_PER_KEY).filter(|&max_bits| is_enough(max_bits))?);
        while high - low > 0.001 {
            let middle = f64::midpoint(low, high);
            *(if is_enough(middle) { &mut high } else { &mut low }) = middle;
        }
        Some(high)
    }

    /// What a block takes beyond its bits per key, on average.
    pub(crate) fn mean_overhead_bytes(self) -> usize {
        Filter::TRAILER_BYTES + self.properties().unit_bytes / 2
    }
}

impl FilterSpec {
    /// The predicted rate of a filter of `key_count` keys and no prefixes. It is 1 at zero bits per key.
    #[cfg(feature = "lab")]
    pub(crate) fn predict_rate(self, key_count: u64) -> f64 {
        let predict = |kind: FilterKind| kind.predicted_rate(key_count as u32, self.bits_per_key);
        let rate = predict(self.kind).or_else(|| predict(FilterKind::Bloom));
        rate.filter(|_| self.bits_per_key > 0.0).unwrap_or(1.0)
    }
}
