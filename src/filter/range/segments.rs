//! A piecewise linear model of the keys' distribution, which maps any key to a position.
//!
//! A segment is a few hundred consecutive keys. Within it, a key is interpolated between the first
//! and the last, after the bytes that those two share. Every step is monotonic, so a key that lies
//! within a range has a position between those of the range's bounds. No other property is needed
//! to exclude false negatives.

use super::alphabet::{Alphabet, pad_with_zeros};
use crate::coding::{Decoder, Encode, shared_len};

/// The limits on a segment's number of positions. The first is for keys below the segment's own,
/// and the last for keys above them.
pub const MIN_RESOLUTION: u64 = 4;
pub const MAX_RESOLUTION: u64 = 1 << 38;
pub const MAX_SEGMENT_COUNT: usize = 1 << 24;
/// The size of a `Segment` and its head.
pub const SEGMENT_BYTES: usize = 24;

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Segment {
    /// The number that the first key's bytes form after `shared_len`.
    base: u64,
    /// The reciprocal of the distance from `base` to the last key's number.
    scale: f32,
    /// How many bytes of the boundary all keys of the segment start with.
    shared_len: u32,
    boundary_end: u32,
}

pub struct Segments {
    alphabet: Alphabet,
    /// The first four bytes of each boundary, which decide most steps of a search.
    heads: Vec<u32>,
    segments: Vec<Segment>,
    /// Each boundary is a prefix of its segment's first key, and is above all earlier keys. The first is
    /// treated as below every key.
    boundaries: Vec<u8>,
}

impl Segments {
    pub fn new(alphabet: Alphabet) -> Self {
        Self { alphabet, heads: Vec::new(), segments: Vec::new(), boundaries: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.segments.len()
    }

    pub fn get_alphabet(&self) -> &Alphabet {
        &self.alphabet
    }

    pub fn clear(&mut self) {
        self.heads.clear();
        self.segments.clear();
        self.boundaries.clear();
    }

    pub fn size_bytes(&self) -> usize {
        self.len() * SEGMENT_BYTES + self.boundaries.len()
    }

    /// Appends the segment from `first_key` through `last_key`. The first `separator_len` bytes of
    /// `first_key` are above all earlier keys.
    pub fn push(&mut self, first_key: &[u8], last_key: &[u8], separator_len: usize) {
        let shared_len = shared_len(first_key, last_key);
        let boundary = &first_key[..separator_len.max(shared_len)];
        let [base, last] =
            [first_key, last_key].map(|key| self.alphabet.read_number(&key[shared_len..]));
        self.boundaries.extend_from_slice(boundary);
        self.heads.push(read_head(boundary));
        self.segments.push(Segment {
            base,
            scale: ((1.0 / (last - base).max(1) as f64) as f32).next_down(),
            shared_len: shared_len as u32,
            boundary_end: self.boundaries.len() as u32,
        });
    }

    #[inline(always)]
    fn get_boundary(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.segments[previous].boundary_end);
        &self.boundaries[start as usize..self.segments[index].boundary_end as usize]
    }

    /// Whether segment `index` exists, and starts at or below `key`.
    #[inline(always)]
    pub fn starts_by(&self, index: usize, key: &[u8]) -> bool {
        let head = read_head(key);
        (self.heads.get(index))
            .is_some_and(|&other| other < head || other == head && self.get_boundary(index) <= key)
    }

    #[inline(always)]
    pub fn find_segment(&self, key: &[u8]) -> usize {
        let head = read_head(key);
        let mut low = self.heads[1..].partition_point(|&other| other < head);
        if self.heads.get(low + 1) != Some(&head) {
            return low;
        }
        let mut high = self.heads[1..].partition_point(|&other| other <= head);
        while low < high {
            let middle = (low + high).div_ceil(2);
            if self.get_boundary(middle) <= key { low = middle } else { high = middle - 1 }
        }
        low
    }

    /// Where `key` lies in segment `index`: from 0 to 1 between its first and last keys.
    #[inline(always)]
    pub fn interpolate(&self, index: usize, key: &[u8]) -> f64 {
        let Segment { base, scale, shared_len, .. } = self.segments[index];
        let prefix = &self.get_boundary(index)[..shared_len as usize];
        let Some(suffix) = strip_prefix(key, prefix) else {
            return if key < prefix { f64::NEG_INFINITY } else { f64::INFINITY };
        };
        match self.alphabet.read_number(suffix).checked_sub(base) {
            Some(distance) => distance as f64 * f64::from(scale),
            None => f64::NEG_INFINITY,
        }
    }

    /// `| alphabet | boundaries: string | count: varint | for each: head: u32, base: u64, scale: f32, shared_len: u32, boundary_end: u32 |`
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.alphabet.encode(out);
        out.put_string(&self.boundaries);
        out.put_varint(self.len() as u64);
        for (&head, segment) in self.heads.iter().zip(&self.segments) {
            out.put_u32(head);
            out.put_u64(segment.base);
            out.put_u32(segment.scale.to_bits());
            out.put_u32(segment.shared_len);
            out.put_u32(segment.boundary_end);
        }
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        let mut model = Self::new(Alphabet::decode(input)?);
        model.boundaries = input.string()?.to_vec();
        let count =
            input.varint().filter(|count| (1..=MAX_SEGMENT_COUNT as u64).contains(count))?;
        let mut records = Decoder(input.take(count * SEGMENT_BYTES as u64)?);
        model.heads.reserve_exact(count as usize);
        model.segments.reserve_exact(count as usize);
        let (mut start, mut previous) = (0, None);
        for _ in 0..count {
            let (head, base, scale) = (records.u32()?, records.u64()?, records.u32()?);
            let (shared_len, boundary_end) = (records.u32()?, records.u32()?);
            let boundary = model.boundaries.get(start..boundary_end as usize)?;
            if head != read_head(boundary)
                || shared_len as usize > boundary.len()
                || previous >= Some(boundary)
            {
                return None;
            }
            (start, previous) = (boundary_end as usize, Some(boundary));
            model.heads.push(head);
            let scale = f32::from_bits(scale);
            model.segments.push(Segment { base, scale, shared_len, boundary_end });
        }
        Some(model)
    }
}

/// The position for a result of [`Segments::interpolate`], if each segment has `resolution` positions.
#[inline(always)]
pub fn compute_position(segment_index: usize, fraction: f64, resolution: u64) -> u64 {
    let last_offset = (resolution - 1) as i64 as f64;
    let offset = (fraction * (last_offset - 2.0) + 1.0).max(0.0).min(last_offset);
    segment_index as u64 * resolution + offset as i64 as u64
}

#[inline(always)]
fn read_head(key: &[u8]) -> u32 {
    u32::from_be_bytes(pad_with_zeros(key))
}

/// Most prefixes are a few bytes long, where this is faster than a call to `memcmp`.
#[inline(always)]
pub fn strip_prefix<'a>(key: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = key.split_at_checked(prefix.len())?;
    let is_match = if prefix.len() < 8 {
        start.iter().zip(prefix).all(|(a, b)| a == b)
    } else {
        start == prefix
    };
    is_match.then_some(rest)
}
