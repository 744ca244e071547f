//! The bits or slots that a filter probe tests, for `explain`.

use super::Verdict;

/// The part of a filter that decides about one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A Bloom filter's bits for the key: the index of each in the body, and whether it is set. One
    /// zero rules the key out.
    Bits(Vec<(u64, bool)>),
    /// Any other filter rules the key out unless the xor of some slots is its fingerprint.
    Slots {
        /// The index and the value of each slot.
        slots: Vec<(u64, u64)>,
        /// Part of the key's hash.
        fingerprint: u64,
        /// The width in bits of the fingerprint and of each slot.
        width: u32,
    },
}

impl Evidence {
    pub(super) fn from_bits(body: &[u8], indexes: impl Iterator<Item = usize>) -> Self {
        Self::Bits(
            indexes.map(|index| (index as u64, body[index / 8] >> (index % 8) & 1 == 1)).collect(),
        )
    }

    pub(super) fn from_slots(
        slots: impl Iterator<Item = (usize, u64)>,
        fingerprint: u64,
        width: usize,
    ) -> Self {
        let low_bits = |value: u64| value & !u64::MAX.unbounded_shl(width as u32);
        let slots = slots.map(|(index, value)| (index as u64, low_bits(value))).collect();
        Self::Slots { slots, fingerprint: low_bits(fingerprint), width: width as u32 }
    }

    /// The xor of the slots. Bits have none.
    pub fn xor(&self) -> Option<u64> {
        match self {
            Self::Bits(_) => None,
            Self::Slots { slots, .. } => Some(slots.iter().fold(0, |xor, (_, value)| xor ^ value)),
        }
    }

    /// The verdict that these bits or slots imply.
    pub fn verdict(&self) -> Verdict {
        let passes = match self {
            Self::Bits(bits) => bits.iter().all(|&(_, is_set)| is_set),
            Self::Slots { fingerprint, .. } => self.xor() == Some(*fingerprint),
        };
        if passes { Verdict::Maybe } else { Verdict::RuledOut }
    }
}
