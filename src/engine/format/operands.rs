//! The encoding of merge operands. Each names its operator, so a later change of the keyspace's
//! operator does not change what it means.
//!
//! ```text
//! operands  | operand ... |, oldest first
//! operand   | operator: u8 | for a custom operator, its name: string | bytes: string |
//! ```

use std::iter;

use crate::coding::{Decoder, Encode};

/// The length of one encoded operand of `AddI64`.
pub const ADDITION_BYTES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OperatorId<'a> {
    AddI64,
    Append,
    Custom(&'a str),
}

impl<'a> OperatorId<'a> {
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::AddI64 => out.push(0),
            Self::Append => out.push(1),
            Self::Custom(name) => {
                out.push(2);
                out.put_string(name.as_bytes());
            }
        }
    }

    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        match input.u8()? {
            0 => Some(Self::AddI64),
            1 => Some(Self::Append),
            2 => str::from_utf8(input.string()?).ok().map(Self::Custom),
            _ => None,
        }
    }
}

pub fn encode_operand(operator: OperatorId, operand: &[u8], out: &mut Vec<u8>) {
    operator.encode(out);
    out.put_string(operand);
}

#[inline]
fn decode_operand<'a>(input: &mut Decoder<'a>) -> Option<(OperatorId<'a>, &'a [u8])> {
    Some((OperatorId::decode(input)?, input.string()?))
}

/// Oldest first.
pub fn iter_operands(operands: &[u8]) -> impl Iterator<Item = (OperatorId<'_>, &[u8])> {
    let mut input = Decoder(operands);
    iter::from_fn(move || decode_operand(&mut input))
}

pub fn are_operands_valid(operands: &[u8]) -> bool {
    let mut input = Decoder(operands);
    while decode_operand(&mut input).is_some() {
        if input.0.is_empty() {
            return true;
        }
    }
    false
}

pub fn encode_addition(addend: i64) -> [u8; ADDITION_BYTES] {
    let mut operand = [0, 8, 0, 0, 0, 0, 0, 0, 0, 0];
    operand[2..].copy_from_slice(&addend.to_le_bytes());
    operand
}

/// Returns the addend, if `operands` are just one operand of `AddI64`.
#[inline]
pub fn decode_addition(operands: &[u8]) -> Option<i64> {
    operands.strip_prefix(&[0, 8])?.try_into().ok().map(i64::from_le_bytes)
}
