//! Subsets of a table's keys or of its blob pointers, as bitmaps of their indexes.

/// A subset of a table's keys, by their indexes in key order.
pub type KeyMask = Bitmap;

#[derive(Default, PartialEq)]
pub struct Bitmap {
    /// Member `index` is bit `index % 8` of byte `index / 8`.
    bytes: Vec<u8>,
}

impl FromIterator<bool> for Bitmap {
    fn from_iter<T: IntoIterator<Item = bool>>(bits: T) -> Self {
        let mut bitmap = Self::default();
        bits.into_iter().enumerate().for_each(|(index, bit)| bitmap.append_bit(index, bit));
        bitmap
    }
}

impl Bitmap {
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Extends the bitmap to end at `index`, and sets that bit if `is_member`.
    pub fn append_bit(&mut self, index: usize, is_member: bool) {
        self.bytes.resize(index / 8 + 1, 0);
        self.bytes[index / 8] |= u8::from(is_member) << (index % 8);
    }

    pub fn contains(&self, index: usize) -> bool {
        self.bytes.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.iter().all(|&byte| byte == 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.bytes.len() == other.bytes.len()
            && self.bytes.iter().zip(&other.bytes).all(|(own, other)| own & !other == 0)
    }
}
