//! The order of keys, and ranges in it.

use std::cmp::Ordering;

pub use crate::coding::shared_len;

/// The order of keys, which is that of byte slices. For short keys this beats a call to `memcmp`.
#[inline]
pub fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let (mut a, mut b) = (a, b);
    while let (Some((a_word, a_rest)), Some((b_word, b_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if a_word != b_word {
            return u64::from_be_bytes(*a_word).cmp(&u64::from_be_bytes(*b_word));
        }
        (a, b) = (a_rest, b_rest);
    }
    a.iter().cmp(b)
}

/// Seven bytes of a key and its remaining length, as one integer:
/// `| group: 4 bits | bytes: 56 bits | remaining length: 4 bits |`.
///
/// Among keys that share the preceding bytes, a smaller abbreviation means a smaller key. So most
/// comparisons don't read the keys. The type is packed, so that it and a `u32` take twelve bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
pub struct AbbreviatedKey(u64);

impl AbbreviatedKey {
    pub const BYTES: usize = 7;
    /// Greater than the abbreviation of any key.
    pub const MAX: Self = Self(u64::MAX);
    const HAS_MORE_BYTES: u64 = 8;

    /// Abbreviates `key` after its first `skip` bytes.
    #[inline]
    pub fn new(key: &[u8], skip: usize) -> Self {
        let rest = key.get(skip..).unwrap_or_default();
        if let Some(word) = rest.first_chunk() {
            return Self(u64::from_be_bytes(*word) >> 8 << 4 | Self::HAS_MORE_BYTES);
        }
        let word = match key.last_chunk() {
            Some(last) => u64::from_be_bytes(*last),
            None => rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        Self(word.unbounded_shl(8 * (8 - rest.len() as u32)) >> 4 | rest.len() as u64)
    }

    /// Puts the abbreviation in one of 16 groups, so that it sorts after all lower groups.
    #[inline]
    pub fn with_group(self, group: usize) -> Self {
        Self(self.0 | (group as u64) << 60)
    }

    /// Whether the key ends within this abbreviation, so that equal abbreviations mean equal keys.
    #[inline]
    pub fn ends_key(self) -> bool {
        self.0 & Self::HAS_MORE_BYTES == 0
    }
}

/// The least key that is greater than `key`.
pub fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The half-open key range `start..end`. Any pair of bounds can be expressed this way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Vec<u8>,
    /// `None` is past every key.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_ref().is_none_or(|end| compare(key, end).is_lt())
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        compare(key, &self.start).is_ge() && self.ends_after(key)
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    /// The part of this range from `key` on.
    pub fn limit_start(self, key: &[u8]) -> Self {
        let key = self.end.as_deref().map_or(key, |end| key.min(end));
        Self { start: key.max(&self.start).to_vec(), ..self }
    }

    /// The part of this range through `key`.
    pub fn limit_last(self, key: &[u8]) -> Self {
        match self.ends_after(key) {
            true => Self { end: Some(successor(key).max(self.start.clone())), ..self },
            false => self,
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Short keys over three bytes, so that prefixes, ties and the extreme bytes are all common.
    pub fn generate_edge_case_key(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut key = vec![b'x'; [0, 0, 5, 13, 40][random.usize(..5)]];
        key.extend((0..random.usize(..12)).map(|_| [0, b'x', 0xFF][random.usize(..3)]));
        key
    }

    #[test]
    fn abbreviated_keys_preserve_key_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let (a, b) = (generate_edge_case_key(&mut random), generate_edge_case_key(&mut random));
            assert_eq!(compare(&a, &b), a.cmp(&b));

            let skip = random.usize(..=shared_len(&a, &b));
            match AbbreviatedKey::new(&a, skip).cmp(&AbbreviatedKey::new(&b, skip)) {
                Ordering::Equal if AbbreviatedKey::new(&a, skip).ends_key() => assert_eq!(a, b),
                Ordering::Equal => assert!(shared_len(&a, &b) >= skip + AbbreviatedKey::BYTES),
                order => assert_eq!(order, a.cmp(&b)),
            }
        }
    }
}
