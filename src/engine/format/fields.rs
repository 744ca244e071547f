//! Tagged fields, by which a stored record can gain a field without a new format version.
//!
//! ```text
//! record | length: varint | field ... |
//! field  | tag: varint | length: varint | payload |
//! ```
//!
//! A decoder skips an unknown field if its tag is odd, and fails with `Unsupported` if it is even.
//! An absent field has its default value.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::coding::{Decoder, Encode};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// No release writes these bytes.
    Malformed,
    /// The bytes name a field, kind or feature that only a newer release knows.
    Unsupported,
    /// The bytes need Zstandard, and this build lacks the cargo feature `zstd`.
    MissingZstd,
}

pub type DecodeResult<T> = Result<T, DecodeError>;

/// Adapts the result of a [`Decoder`] call, or of a validity check.
#[inline]
pub fn require<T>(decoded: Option<T>) -> DecodeResult<T> {
    decoded.ok_or(DecodeError::Malformed)
}

/// A value that can be the payload of a field.
pub trait Field: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(input: &mut Decoder) -> DecodeResult<Self>;
    /// Whether to leave the field out of its record.
    fn is_omitted(&self) -> bool {
        false
    }
}

pub fn encode_field(tag: u64, value: &impl Field, out: &mut Vec<u8>) {
    if !value.is_omitted() {
        let mut payload = Vec::new();
        value.encode(&mut payload);
        out.put_varint(tag);
        out.put_string(&payload);
    }
}

/// Calls `decode_field` with each field's tag and payload. It returns whether it knows the tag.
pub fn decode_record(
    input: &mut Decoder,
    mut decode_field: impl FnMut(u64, &mut Decoder) -> DecodeResult<bool>,
) -> DecodeResult<()> {
    let mut fields = Decoder(require(input.string())?);
    while !fields.0.is_empty() {
        let (tag, mut payload) = (require(fields.varint())?, Decoder(require(fields.string())?));
        match decode_field(tag, &mut payload)? {
            true if !payload.0.is_empty() => return Err(DecodeError::Malformed),
            false if tag % 2 == 0 => return Err(DecodeError::Unsupported),
            _ => {}
        }
    }
    Ok(())
}

/// Implements [`Field`] for a struct, as a record with the given tags. A decoded struct must pass
/// the method after `if`. Never reuse a tag.
macro_rules! tagged_fields {
    ($record:ty $(, if $is_valid:ident)? { $($tag:literal => $field:ident),* $(,)? }) => {
        impl $crate::engine::format::Field for $record {
            fn encode(&self, out: &mut Vec<u8>) {
                let mut fields = Vec::new();
                $($crate::engine::format::encode_field($tag, &self.$field, &mut fields);)*
                $crate::coding::Encode::put_string(out, &fields);
            }

            fn decode(input: &mut $crate::coding::Decoder) -> $crate::engine::format::DecodeResult<Self> {
                let mut record = Self::default();
                $crate::engine::format::decode_record(input, |tag, payload| {
                    match tag {
                        $($tag => record.$field = $crate::engine::format::Field::decode(payload)?,)*
                        _ => return Ok(false),
                    }
                    Ok(true)
                })?;
                $crate::engine::format::require(Some(record)$(.filter(Self::$is_valid))?)
            }
        }
    };
}

/// Implements [`Field`] for newtypes of `u64`.
macro_rules! varint_field {
    ($($newtype:ty),*) => {$(
        impl $crate::engine::format::Field for $newtype {
            fn encode(&self, out: &mut Vec<u8>) {
                $crate::engine::format::Field::encode(&self.0, out);
            }

            fn decode(input: &mut $crate::coding::Decoder) -> $crate::engine::format::DecodeResult<Self> {
                <u64 as $crate::engine::format::Field>::decode(input).map(Self)
            }
        }
    )*};
}

pub(crate) use {tagged_fields, varint_field};

macro_rules! integer_field {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            fn encode(&self, out: &mut Vec<u8>) {
                out.put_varint(*self as u64);
            }

            fn decode(input: &mut Decoder) -> DecodeResult<Self> {
                require(input.varint().and_then(|number| number.try_into().ok()))
            }
        }
    )*};
}

integer_field!(u32, u64, usize);

impl Field for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        require(input.u8().and_then(|byte| byte.try_into().ok()))
    }

    fn is_omitted(&self) -> bool {
        !self
    }
}

impl Field for u128 {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        require(input.array().map(Self::from_le_bytes))
    }
}

/// In milliseconds.
impl Field for Duration {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX));
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        u64::decode(input).map(Self::from_millis)
    }
}

impl Field for f64 {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.to_bits());
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        require(input.u64().map(Self::from_bits))
    }
}

impl Field for Bytes {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_string(self);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        require(input.string().map(Self::copy_from_slice))
    }
}

impl Field for Range<u64> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.start, self.end).encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Field::decode(input).map(|(start, end)| start..end)
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Ok((A::decode(input)?, B::decode(input)?))
    }
}

impl<T: Field> Field for Arc<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        T::decode(input).map(Self::new)
    }

    fn is_omitted(&self) -> bool {
        T::is_omitted(self)
    }
}

/// Valid only directly in a record, where `None` is an absent field.
impl<T: Field> Field for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.encode(out));
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        T::decode(input).map(Some)
    }

    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

impl<T: Field> Field for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_list(self, |out, item| item.encode(out));
    }

    /// Memory grows with the items found, not with the stored count.
    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        (0..require(input.varint())?).map(|_| T::decode(input)).collect()
    }

    fn is_omitted(&self) -> bool {
        self.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq)]
    struct OldRecord {
        count: u64,
    }

    #[derive(Default)]
    struct NewRecord {
        count: u64,
        hint: Option<u64>,
        feature: Option<u64>,
    }

    tagged_fields!(OldRecord { 2 => count });
    tagged_fields!(NewRecord { 2 => count, 3 => hint, 4 => feature });

    fn decode_as_old(record: NewRecord) -> DecodeResult<OldRecord> {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        OldRecord::decode(&mut Decoder(&bytes))
    }

    #[test]
    fn unknown_field_is_skipped_only_if_its_tag_is_odd() {
        let with_hint = NewRecord { count: 7, hint: Some(1), feature: None };
        assert_eq!(decode_as_old(with_hint), Ok(OldRecord { count: 7 }));
        let with_feature = NewRecord { count: 7, hint: None, feature: Some(1) };
        assert_eq!(decode_as_old(with_feature), Err(DecodeError::Unsupported));
    }
}
