//! Reads the start of a key as a number, so that a greater key never has a smaller number.
//!
//! Decimal keys use 10 of the 256 byte values. In base 256 they would form clusters with wide gaps
//! between them, and in base 10 they are evenly spread. So the base is the size of their alphabet.

use super::sorted_keys::SortedKeys;
use crate::coding::Decoder;

/// The alphabet is learned from the bytes within this distance of where adjacent keys differ.
const WINDOW_BYTES: usize = 4;
/// A byte is left out if it makes up less than one in this many of those bytes.
const RARE_BYTE_RATIO: u64 = 4096;
/// A larger alphabet would gain at most one bit for each byte, so the keys are read in base 256.
const MAX_RADIX: u64 = 128;
/// Enough for a segment's keys, their distances, and a carry through a few digits.
const NUMBER_BITS: u32 = 44;
/// Set in the `digits` of a byte that is not in the alphabet.
const ABSENT_FLAG: u8 = 0x80;

pub enum Alphabet {
    Binary,
    Text {
        /// For each byte, the number of smaller bytes in the alphabet, and perhaps `ABSENT_FLAG`.
        digits: Box<[u8; 256]>,
        /// The weight of each digit, from the most significant on.
        weights: Box<[u64]>,
    },
}

impl Alphabet {
    pub fn learn(keys: &SortedKeys, skip_len: usize) -> Self {
        let mut counts = [0_u64; 256];
        keys.visit_keys(skip_len, |key, shared_len| {
            let window =
                shared_len.saturating_sub(WINDOW_BYTES)..key.len().min(shared_len + WINDOW_BYTES);
            key[window].iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        });
        let min_count = counts.iter().sum::<u64>() / RARE_BYTE_RATIO;
        Self::from_members(|byte| counts[byte] > min_count)
    }

    fn from_members(is_member: impl Fn(usize) -> bool) -> Self {
        let radix = (0..256).filter(|&byte| is_member(byte)).count() as u64;
        if !(2..MAX_RADIX).contains(&radix) {
            return Self::Binary;
        }
        let mut smaller_count = 0;
        let digits = Box::new(std::array::from_fn(|byte| {
            let digit = smaller_count | if is_member(byte) { 0 } else { ABSENT_FLAG };
            smaller_count += u8::from(is_member(byte));
            digit
        }));
        let digit_count = (1_u64 << NUMBER_BITS).ilog(radix) + 1;
        Self::Text {
            digits,
            weights: (0..digit_count).rev().map(|power| radix.pow(power)).collect(),
        }
    }

    #[inline(always)]
    pub fn read_number(&self, bytes: &[u8]) -> u64 {
        let Self::Text { digits, weights } = self else {
            return u64::from_be_bytes(pad_with_zeros(bytes));
        };
        let mut number = 0;
        for (&byte, weight) in bytes.iter().zip(weights) {
            let digit = digits[usize::from(byte)];
            if digit & ABSENT_FLAG != 0 {
                // It sorts just before the next byte of the alphabet, whatever follows it.
                return number + u64::from(digit ^ ABSENT_FLAG) * weight;
            }
            number += u64::from(digit) * weight;
        }
        number
    }

    /// `| 0 |` for binary keys, or `| 1 | one bit for each byte value |`
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Self::Text { digits, .. } = self else { return out.push(0) };
        out.push(1);
        out.extend(digits.chunks(8).map(|digits| {
            digits.iter().rfold(0, |bits, digit| bits << 1 | u8::from(digit & ABSENT_FLAG == 0))
        }));
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        match input.u8()? {
            0 => Some(Self::Binary),
            1 => {
                let bitmap: [u8; 32] = input.array()?;
                Some(Self::from_members(|byte| bitmap[byte / 8] >> (byte % 8) & 1 == 1))
            }
            _ => None,
        }
    }
}

/// The first `N` of `bytes`, followed by zeros if there are fewer. `N` is at most 8.
#[inline(always)]
pub fn pad_with_zeros<const N: usize>(bytes: &[u8]) -> [u8; N] {
    if let Some(chunk) = bytes.first_chunk() {
        return *chunk;
    }
    // Two overlapping loads are faster than a copy of variable length.
    let word = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first))
                | u64::from(u32::from_le_bytes(*last)) << (8 * (bytes.len() - 4))
        }
        _ => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    std::array::from_fn(|index| word.to_le_bytes()[index])
}
