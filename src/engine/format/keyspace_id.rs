//! All keyspaces share one LSM tree. An internal key is a keyspace ID followed by a user key.
//!
//! ```text
//! | FF | number | generation | key |
//! ```
//!
//! A number below `F8` is one byte. A greater one is `F7` plus its length, and then its big-endian
//! bytes, so that IDs sort in numeric order.
//!
//! The minimum ID is omitted unless the user key starts with `FF`. So in a store that uses no
//! keyspaces, nearly every internal key equals its user key.

use std::borrow::Cow;
use std::ops::{Bound, RangeBounds};

use super::key::{KeyRange, successor};

const ID_MARKER: u8 = 0xFF;
const MAX_ONE_BYTE_NUMBER: u8 = 0xF7;

/// Clearing a keyspace gives it the next generation, and so an id that no key has yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyspaceId {
    pub number: u64,
    pub generation: u64,
}

/// The bounds of a scan, as user keys.
#[derive(Clone, Copy)]
pub enum ScanBounds<'a> {
    Between(Bound<&'a [u8]>, Bound<&'a [u8]>),
    Prefix(&'a [u8]),
}

impl<'a> ScanBounds<'a> {
    pub fn from_range<K: AsRef<[u8]> + 'a>(bounds: &'a impl RangeBounds<K>) -> Self {
        Self::Between(bounds.start_bound().map(K::as_ref), bounds.end_bound().map(K::as_ref))
    }
}

impl KeyspaceId {
    /// The ID of the default keyspace, until it is cleared.
    pub const MIN: Self = Self { number: 0, generation: 0 };
    /// The ID of the catalog, which lists the keyspaces.
    pub const CATALOG: Self = Self { number: 1, generation: 0 };

    /// The length of the encoded ID that precedes `key`.
    #[inline]
    pub fn get_prefix_len(self, key: &[u8]) -> usize {
        match self == Self::MIN && key.first() != Some(&ID_MARKER) {
            true => 0,
            false => 3 + count_extra_bytes(self.number) + count_extra_bytes(self.generation),
        }
    }

    fn encode_id(self, out: &mut Vec<u8>) {
        out.push(ID_MARKER);
        for number in [self.number, self.generation] {
            let len = count_extra_bytes(number);
            out.push(if len == 0 { number as u8 } else { MAX_ONE_BYTE_NUMBER + len as u8 });
            out.extend_from_slice(&number.to_be_bytes()[8 - len..]);
        }
    }

    /// Appends the internal key for the user key `key`.
    #[inline]
    pub fn put_key(self, key: &[u8], out: &mut Vec<u8>) {
        if self.get_prefix_len(key) > 0 {
            self.encode_id(out);
        }
        out.extend_from_slice(key);
    }

    #[inline]
    pub fn encode_internal_key(self, key: &[u8]) -> Cow<'_, [u8]> {
        match self.get_prefix_len(key) {
            0 => key.into(),
            len => {
                let mut internal_key = Vec::with_capacity(len + key.len());
                self.put_key(key, &mut internal_key);
                internal_key.into()
            }
        }
    }

    /// The inverse of [`encode_internal_key`](Self::encode_internal_key).
    #[inline]
    pub fn split(internal_key: &[u8]) -> (Self, &[u8]) {
        let decode_id = |mut rest| {
            let (number, generation) = (decode_number(&mut rest)?, decode_number(&mut rest)?);
            Some((Self { number, generation }, rest))
        };
        internal_key
            .strip_prefix(&[ID_MARKER])
            .and_then(decode_id)
            .unwrap_or((Self::MIN, internal_key))
    }

    /// The range of internal keys for `bounds` in this keyspace.
    pub fn range(self, bounds: ScanBounds) -> KeyRange {
        let (start, end) = match bounds {
            ScanBounds::Between(start, end) => (start, end),
            ScanBounds::Prefix(prefix) => {
                let last = prefix.iter().rposition(|&byte| byte < u8::MAX);
                let end = last.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
                let end = end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
                return self.range(ScanBounds::Between(Bound::Included(prefix), end));
            }
        };
        let start = match start {
            Bound::Included(key) => self.encode_internal_key(key).into_owned(),
            Bound::Excluded(key) => successor(&self.encode_internal_key(key)),
            Bound::Unbounded => self.encode_internal_key(&[]).into_owned(),
        };
        let end = match end {
            Bound::Included(key) => successor(&self.encode_internal_key(key)),
            Bound::Excluded(key) => self.encode_internal_key(key).into_owned(),
            Bound::Unbounded => self.next().encode_internal_key(&[]).into_owned(),
        };
        KeyRange { start, end: Some(end) }
    }

    pub fn next(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }
}

/// Strips the keyspace ID from `internal_key`.
#[inline]
pub fn extract_user_key(internal_key: &[u8]) -> &[u8] {
    KeyspaceId::split(internal_key).1
}

/// How many bytes of an encoded number follow its first byte.
fn count_extra_bytes(number: u64) -> usize {
    if number <= MAX_ONE_BYTE_NUMBER.into() { 0 } else { 8 - number.leading_zeros() as usize / 8 }
}

#[inline]
fn decode_number(bytes: &mut &[u8]) -> Option<u64> {
    match *bytes.split_off_first()? {
        short @ ..=MAX_ONE_BYTE_NUMBER => Some(short.into()),
        first => {
            let long = bytes.split_off(..usize::from(first - MAX_ONE_BYTE_NUMBER))?;
            Some(long.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        }
    }
}

#[test]
fn internal_keys_sort_by_id_then_user_key_and_round_trip() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut generate_key = || {
        let mut number = || [0, 0, 1, 0xF7, 0xF8, 0x100, u64::MAX - 1][random.usize(..7)];
        let id = KeyspaceId { number: number(), generation: number() };
        (id, crate::engine::format::tests::generate_edge_case_key(random))
    };
    for _ in 0..100_000 {
        let (a, b) = (generate_key(), generate_key());
        let internal_key = a.0.encode_internal_key(&a.1);
        assert_eq!(internal_key.cmp(&b.0.encode_internal_key(&b.1)), a.cmp(&b));
        assert_eq!(KeyspaceId::split(&internal_key), (a.0, &a.1[..]));
        assert_eq!(internal_key.len(), a.0.get_prefix_len(&a.1) + a.1.len());
        let all = b.0.range(ScanBounds::Prefix(&[]));
        assert_eq!(all.start[..] <= *internal_key && all.ends_after(&internal_key), a.0 == b.0);
    }
}
