//! The on-disk encodings of integers and byte strings, and the checksum that covers them.
//!
//! Fixed-width numbers are little-endian. A varint holds seven bits a byte, lowest first, and the
//! top bit says that another byte follows. A checksummed range ends with the CRC-32 of its other bytes.

pub const CHECKSUM_BYTES: usize = 4;

/// Appends the checksum of `out[start..]`.
pub fn append_checksum(out: &mut Vec<u8>, start: usize) {
    out.put_u32(0);
    write_checksum(&mut out[start..]);
}

/// Overwrites the last four of `bytes` with the checksum of the rest.
pub fn write_checksum(bytes: &mut [u8]) {
    let (content, checksum) =
        bytes.split_last_chunk_mut().expect("the caller reserved 4 bytes for the checksum");
    *checksum = crc32fast::hash(content).to_le_bytes();
}

/// Returns `bytes` without their trailing checksum, if it matches.
pub fn verify_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(content) == u32::from_le_bytes(*checksum)).then_some(content)
}

/// How many bytes `a` and `b` share at their start.
#[inline]
pub fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let mut shared = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + a[shared..].iter().zip(&b[shared..]).take_while(|(a, b)| a == b).count()
}

/// Appends encoded values.
pub trait Encode {
    fn put_u32(&mut self, number: u32);
    fn put_u64(&mut self, number: u64);
    fn put_varint(&mut self, number: u64);
    /// The length as a varint, then the bytes.
    fn put_string(&mut self, bytes: &[u8]);
    /// The count as a varint, then each item.
    fn put_list<T>(&mut self, items: &[T], put: impl Fn(&mut Self, &T)) {
        self.put_varint(items.len() as u64);
        items.iter().for_each(|item| put(self, item));
    }
}

impl Encode for Vec<u8> {
    #[inline]
    fn put_u32(&mut self, number: u32) {
        self.extend_from_slice(&number.to_le_bytes());
    }

    #[inline]
    fn put_u64(&mut self, number: u64) {
        self.extend_from_slice(&number.to_le_bytes());
    }

    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn put_string(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// Decodes values from the front of untrusted bytes. Each call returns `None` on truncated input.
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Most varints have one byte, so only that case is inlined.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        match self.u8()? {
            byte @ ..0x80 => Some(byte.into()),
            first_byte => self.decode_long_varint(first_byte),
        }
    }

    #[inline]
    fn decode_long_varint(&mut self, first_byte: u8) -> Option<u64> {
        let mut number = u64::from(first_byte & 0x7F);
        let mut shift = 7;
        while shift < u64::BITS {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
        None
    }

    #[inline(always)]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varint_round_trips_and_truncated_varint_is_rejected() {
        for number in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            bytes.put_varint(number);
            assert_eq!(Decoder(&bytes).varint(), Some(number));
            assert_eq!(Decoder(&bytes[..bytes.len() - 1]).varint(), None);
        }
    }

    #[test]
    fn checksum_detects_any_changed_byte() {
        let mut bytes = b"apple".to_vec();
        append_checksum(&mut bytes, 0);
        assert_eq!(verify_checksum(&bytes), Some(&b"apple"[..]));
        for index in 0..bytes.len() {
            let mut corrupted = bytes.clone();
            corrupted[index] ^= 1;
            assert_eq!(verify_checksum(&corrupted), None);
        }
    }
}
