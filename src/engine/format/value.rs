//! The kinds of value that a key can have.

use std::mem;
use std::time::Duration;

use super::blob::{BlobPointer, MAX_VALUE_BYTES, split_compressed_blob};
use super::fields::{DecodeResult, Field, require};
use super::operands::{are_operands_valid, decode_addition};
use crate::coding::{Decoder, Encode};

/// What a mutation stores under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Put(&'a [u8]),
    /// Marks the key as deleted, and hides its older entries.
    Tombstone,
    /// An encoded [`BlobPointer`]. Only memtables and SSTables hold these.
    Blob(&'a [u8]),
    /// A compressed blob. Only batches hold these, and a memtable gets a pointer to each.
    Compressed(&'a [u8]),
    /// Deletes the keys from the mutation's own up to this user key, which is excluded. Empty is the
    /// end of the keyspace. Only batches hold these.
    RangeTombstone(&'a [u8]),
    /// Merge operands, which apply to the key's older entries. `operands` has their encoding.
    Merge(&'a [u8]),
    /// A `Put`, `Blob`, `Compressed` or `Merge` that expires: `| timestamp: u64 | kind: u8 | payload |`.
    /// Operands have the timestamp of the value below them.
    Expiring(&'a [u8]),
}

impl<'a> Value<'a> {
    pub const PUT: u8 = 0;
    pub const TOMBSTONE: u8 = 1;
    pub const BLOB: u8 = 2;
    pub const COMPRESSED: u8 = 3;
    pub const RANGE_TOMBSTONE: u8 = 4;
    pub const MERGE: u8 = 5;
    pub const EXPIRING: u8 = 6;

    /// Converts from the public API, where `None` deletes the key.
    #[inline]
    pub fn from_option(bytes: Option<&'a [u8]>) -> Self {
        bytes.map_or(Self::Tombstone, Self::Put)
    }

    /// The inverse of [`get_kind`](Self::get_kind) and [`get_payload`](Self::get_payload).
    #[inline]
    pub fn from_parts(kind: u8, payload: &'a [u8]) -> Option<Self> {
        match kind {
            Self::PUT => Some(Self::Put(payload)),
            Self::TOMBSTONE => Some(Self::Tombstone),
            Self::BLOB => Some(Self::Blob(payload)),
            Self::COMPRESSED => Some(Self::Compressed(payload)),
            Self::RANGE_TOMBSTONE => Some(Self::RangeTombstone(payload)),
            Self::MERGE => Some(Self::Merge(payload)),
            Self::EXPIRING => Some(Self::Expiring(payload)),
            _ => None,
        }
    }

    /// The number that is stored for the variant.
    #[inline]
    pub fn get_kind(self) -> u8 {
        match self {
            Self::Put(_) => Self::PUT,
            Self::Tombstone => Self::TOMBSTONE,
            Self::Blob(_) => Self::BLOB,
            Self::Compressed(_) => Self::COMPRESSED,
            Self::RangeTombstone(_) => Self::RANGE_TOMBSTONE,
            Self::Merge(_) => Self::MERGE,
            Self::Expiring(_) => Self::EXPIRING,
        }
    }

    /// The bytes that are stored for the value.
    #[inline]
    pub fn get_payload(self) -> &'a [u8] {
        match self {
            Self::Put(bytes)
            | Self::Blob(bytes)
            | Self::Compressed(bytes)
            | Self::RangeTombstone(bytes)
            | Self::Merge(bytes)
            | Self::Expiring(bytes) => bytes,
            Self::Tombstone => &[],
        }
    }

    /// Whether this is a merge operand that may keep the bytes of the older value. An addition does not.
    pub fn extends_older_value(self) -> bool {
        self.get_operands().is_some_and(|operands| decode_addition(operands).is_none())
    }

    /// The merge operands, whether or not they expire.
    #[inline]
    pub fn get_operands(self) -> Option<&'a [u8]> {
        if let Self::Merge(operands) = self.get_content() { Some(operands) } else { None }
    }

    #[inline]
    pub fn is_tombstone(self) -> bool {
        matches!(self, Self::Tombstone)
    }

    /// Returns the time at which the value expires, if it does, and the value without it.
    #[inline]
    pub fn split_expiry(self) -> (Option<Timestamp>, Self) {
        let Self::Expiring(payload) = self else { return (None, self) };
        let mut input = Decoder(payload);
        match (input.u64(), input.u8().and_then(|kind| Self::from_parts(kind, input.0))) {
            (Some(expiry), Some(content)) => (Some(Timestamp(expiry)), content),
            _ => (None, self),
        }
    }

    /// The value without its expiry.
    #[inline]
    pub fn get_content(self) -> Self {
        self.split_expiry().1
    }

    /// What a reader finds at the time `now`, which is called only for a value that expires.
    #[inline]
    pub fn at_time(self, now: impl FnOnce() -> Timestamp) -> Self {
        match self.split_expiry() {
            (Some(expiry), _) if expiry <= now() => Self::Tombstone,
            (_, content) => content,
        }
    }

    /// Checks the payload of a value from a file, which may hold `blob_kind` but not the other form of a blob.
    pub fn validate(self, blob_kind: u8) -> DecodeResult<()> {
        let (expiry, content) = self.split_expiry();
        require(
            match content {
                Self::Put(value) => value.len() <= MAX_VALUE_BYTES,
                Self::Blob(_) => blob_kind == Self::BLOB && content.get_blob_pointer().is_some(),
                Self::Compressed(blob) => {
                    split_compressed_blob(blob).map(|_| blob_kind == Self::COMPRESSED)?
                }
                Self::Merge(operands) => are_operands_valid(operands),
                _ if expiry.is_some() => false,
                Self::Tombstone => true,
                Self::RangeTombstone(_) => blob_kind == Self::COMPRESSED,

                Self::Expiring(_) => false,
            }
            .then_some(()),
        )
    }

    /// The user's value, if it is stored here as it is.
    #[inline]
    pub fn get_inline_value(self) -> Option<&'a [u8]> {
        if let Self::Put(bytes) = self.get_content() { Some(bytes) } else { None }
    }

    #[inline]
    pub fn get_blob_pointer(self) -> Option<BlobPointer> {
        if let Self::Blob(bytes) = self.get_content() {
            Field::decode(&mut Decoder(bytes)).ok()
        } else {
            None
        }
    }

    /// The stored size of the blob that the value points to, if any.
    #[inline]
    pub fn get_blob_bytes(self) -> u64 {
        self.get_blob_pointer().map_or(0, |pointer| pointer.stored_bytes.into())
    }
}

/// A [`Value`] that owns its payload.
#[derive(Clone, Default)]
pub struct OwnedValue {
    kind: u8,
    payload: Vec<u8>,
}

impl OwnedValue {
    pub fn new(value: Value) -> Self {
        Self { kind: value.get_kind(), payload: value.get_payload().to_vec() }
    }

    pub fn with_expiry(content: Value, expiry: Option<Timestamp>) -> Self {
        let mut value = Self::default();
        value.assign(content, expiry);
        value
    }

    /// Like [`with_expiry`](Self::with_expiry), and reuses the allocation.
    pub fn assign(&mut self, content: Value, expiry: Option<Timestamp>) -> Value<'_> {
        self.payload.clear();
        self.kind = content.get_kind();
        if let Some(Timestamp(expiry)) = expiry {
            self.payload.put_u64(expiry);
            self.payload.push(mem::replace(&mut self.kind, Value::EXPIRING));
        }
        self.payload.extend_from_slice(content.get_payload());
        self.as_value()
    }

    pub fn from_operands(operands: Vec<u8>) -> Self {
        Self { kind: Value::MERGE, payload: operands }
    }

    /// Appends later merge operands to those that this value holds.
    pub fn append_operands(&mut self, operands: &[u8]) {
        debug_assert_eq!(self.kind, Value::MERGE);
        self.payload.extend_from_slice(operands);
    }

    #[inline]
    pub fn as_value(&self) -> Value<'_> {
        Value::from_parts(self.kind, &self.payload).expect("`kind` is that of a value")
    }
}

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Rounds up, so that a value never expires early.
    pub fn from_duration(duration: Duration) -> Self {
        Self(duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}
