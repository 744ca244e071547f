//! The parameters of a filter.

use super::cpu::Cpu;
use super::kinds::{AnyKind, Dimensions, FilterKind};
use super::prefix::PrefixRule;
use crate::error::{Result, check_range};

pub const MAX_BITS_PER_KEY: f64 = 64.0;
pub const MAX_HASHES: u8 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FilterSpec {
    pub kind: FilterKind,
    pub bits_per_key: f64,
    /// `None` is the optimal number.
    pub hashes: Option<u32>,
    pub prefix: Option<PrefixRule>,
}

pub fn check_bits_per_key(option: &'static str, bits: f64) -> Result<()> {
    check_range(option, bits, 0.0..=MAX_BITS_PER_KEY)
}

impl FilterSpec {
    pub fn check(&self) -> Result<()> {
        check_bits_per_key("bits_per_key", self.bits_per_key)?;
        check_range("hashes", self.hashes.unwrap_or(1), 1..=MAX_HASHES.into())?;
        self.prefix.map_or(Ok(()), PrefixRule::check)
    }

    /// The layouts that a build tries, in order.
    pub(super) fn iter_layouts(
        self,
        body_bytes: usize,
        entries: u64,
        cpu: Cpu,
    ) -> impl Iterator<Item = (AnyKind, Dimensions)> {
        let properties = self.kind.properties();
        let parameters = match self.hashes.filter(|_| properties.has_hashes) {
            Some(count) => count as u8..=count as u8,
            None => (properties.parameters)(8.0 * body_bytes as f64 / entries as f64),
        };
        parameters.map_while(move |parameter| {
            let dimensions = Dimensions {
                body_bytes,
                entries,
                parameter,
                layout_version: properties.layout_version,
            };
            Some((AnyKind::new(self.kind, dimensions, cpu)?, dimensions))
        })
    }

    /// The spec to use when no layout of this one can be built.
    pub(super) fn to_bloom(self) -> Self {
        let hashes = self.hashes.filter(|_| self.kind.properties().has_hashes);
        Self { kind: FilterKind::Bloom, hashes, ..self }
    }

    /// This spec with `bits_per_key`, and with the fields that would not affect the filter reset.
    pub fn with_bits_per_key(self, bits_per_key: f64) -> Self {
        let hashes = self.hashes.filter(|_| self.kind.properties().has_hashes);
        if bits_per_key > 0.0 { Self { bits_per_key, hashes, ..self } } else { Self::default() }
    }
}
