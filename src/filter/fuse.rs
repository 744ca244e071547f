//! A binary fuse filter (Graf and Lemire, 2022).
//!
//! Each key has a fingerprint, and three slots in neighbouring segments of an array. The slots are
//! given values so that, for each key, the xor of its three is its fingerprint. An absent key
//! matches only by chance: once in `2^width`.
//!
//! The values are found by peeling. A slot that only one key uses can be set last, to whatever that
//! key needs, so the key is set aside. That leaves other slots with one key, and so on to the end.
//!
//! ```text
//! | `width` bits for each slot | one more bit for each of the first `wide_slot_count` slots |
//! ```
//!
//! The second part takes up a fraction of a bit per slot.

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::grouping::group_by_top_bits;
use super::hash::KeyHash;
use super::kinds::{Dimensions, Kind};
use crate::memory::{Zeroed, prefetch_at};

/// A smaller set needs so many spare slots that a Bloom filter does better.
const SUPPORTED_ENTRY_COUNTS: std::ops::Range<u64> = 400..1 << 31;
/// This many bits fit in an eight-byte load at any bit offset.
const MAX_WIDTH: usize = 56;
const MAX_SEGMENT_BITS: u32 = 18;

pub struct Fuse {
    /// Each attempt multiplies the hashes by another odd number, which moves every key.
    multiplier: u64,
    /// A power of two.
    segment_slots: usize,
    /// All but the last two segments.
    first_slots: usize,
    width: usize,
    wide_slot_count: usize,
}

#[inline(always)]
fn fingerprint(mixed: KeyHash) -> u64 {
    mixed.0 ^ mixed.0 >> 32
}

/// The 57 bits or more that start at a bit of the body.
#[inline(always)]
fn load_bits(body: &[u8], bit: usize) -> u64 {
    u64::from_le_bytes(body[bit / 8..bit / 8 + 8].try_into().expect("eight bytes")) >> (bit % 8)
}

impl Fuse {
    fn slots(&self) -> usize {
        self.first_slots + 2 * self.segment_slots
    }

    #[inline(always)]
    fn mix(&self, hash: KeyHash) -> KeyHash {
        KeyHash(hash.0.wrapping_mul(self.multiplier))
    }

    /// In ascending order.
    #[inline(always)]
    fn compute_slots(&self, mixed: KeyHash) -> [usize; 3] {
        let (first, length) = (mixed.place(self.first_slots), self.segment_slots);
        let shuffle = |bits: u64| bits as usize & (length - 1);
        let second = (first + length) ^ shuffle(mixed.0 >> MAX_SEGMENT_BITS);
        [first, second, (first + 2 * length) ^ shuffle(mixed.0)]
    }

    /// The value of each slot, or `None` if peeling fails.
    fn solve(&self, mixed: &[u64]) -> Option<Zeroed<u64>> {
        // A slot keeps only the count and the xor of its keys. At a count of 1, the xor is the key.
        let (mut all_xors, mut counts) =
            (Zeroed::new(self.slots()), Zeroed::<u8>::new(self.slots()));
        let (xors, counts) = (&mut *all_xors, &mut *counts);
        for &key in mixed {
            for slot in self.compute_slots(KeyHash(key)) {
                counts[slot] = counts[slot].checked_add(1)?;
                xors[slot] ^= key;
            }
        }

        // Peeling proceeds one segment at a time, to stay within the CPU cache. A slot is always
        // written to the queue, and is kept by advancing the length, which needs no branch.
        let queue = &mut *Zeroed::<u32>::new(self.slots() + 1);
        let mut peeled = 0;
        for end in (self.segment_slots..=self.slots()).step_by(self.segment_slots) {
            let (mut next, mut queued) = (peeled, peeled);
            for (slot, &count) in counts[..end].iter().enumerate().skip(end - self.segment_slots) {
                queue[queued] = slot as u32;
                queued += usize::from(count == 1);
            }
            while next < queued {
                let peeled_slot = queue[next] as usize;
                next += 1;
                if counts[peeled_slot] == 0 {
                    continue;
                }
                let key = xors[peeled_slot];
                for slot in self.compute_slots(KeyHash(key)) {
                    xors[slot] ^= key;
                    counts[slot] -= 1;
                    queue[queued] = slot as u32;
                    queued += usize::from((counts[slot] == 1) & (slot < end));
                }
                (xors[peeled_slot], queue[peeled]) = (key, peeled_slot as u32);
                peeled += 1;
            }
        }

        // In reverse peeling order, replace each key with the value that its slot needs.
        for &peeled_slot in queue[..peeled].iter().rev() {
            let key = KeyHash(xors[peeled_slot as usize]);
            let [a, b, c] = self.compute_slots(key);
            xors[peeled_slot as usize] = fingerprint(key) ^ key.0 ^ xors[a] ^ xors[b] ^ xors[c];
        }
        (peeled == mixed.len()).then_some(all_xors)
    }

    fn pack(&self, body: &mut [u8], values: &[u64]) {
        let (mut byte, mut pending, mut pending_bits) = (0, 0, 0);
        let mut push = |value: u64, width: usize| {
            pending |= (value & ((1 << width) - 1)) << pending_bits;
            body[byte..byte + 8].copy_from_slice(&pending.to_le_bytes());
            let full_bytes = (pending_bits + width) / 8;
            (byte, pending, pending_bits) =
                (byte + full_bytes, pending >> (8 * full_bytes), (pending_bits + width) % 8);
        };
        values.iter().for_each(|&value| push(value, self.width));
        values[..self.wide_slot_count].iter().for_each(|&value| push(value >> self.width, 1));
    }

    #[inline(never)]
    fn matches(&self, body: &[u8], mixed: KeyHash) -> bool {
        let (slots, expected) = (self.compute_slots(mixed), fingerprint(mixed));
        let xor = |start: usize, width: usize| {
            slots.iter().fold(0, |xor, slot| xor ^ load_bits(body, start + slot * width))
        };
        (xor(0, self.width) ^ expected) & ((1 << self.width) - 1) == 0
            && (slots[2] >= self.wide_slot_count
                || (xor(self.slots() * self.width, 1) ^ expected >> self.width) & 1 == 0)
    }
}

impl Kind for Fuse {
    const UNIT_BYTES: usize = 1;
    const BITS_PER_HALVING: f64 = 1.15;

    /// The sizes follow the paper's, in arithmetic that is the same on every CPU.
    fn new(Dimensions { body_bytes, entries, parameter, .. }: Dimensions, _: Cpu) -> Option<Self> {
        let log = SUPPORTED_ENTRY_COUNTS.contains(&entries).then(|| entries.ilog2())?;
        let segment_slots = 1 << ((4 * log + 15) / 7).min(MAX_SEGMENT_BITS);
        let finer_log = f64::from(log - 1) + entries as f64 / f64::from(1 << log);
        let needed = entries as f64 * (0.875 + 4.9 / finer_log).max(1.125);
        let segments = (needed as usize).div_ceil(segment_slots) + usize::from(parameter / 2);
        let (slots, bits) = (segments * segment_slots, body_bytes.checked_mul(8)?);
        let width = (bits / slots).min(MAX_WIDTH);
        Some(Self {
            multiplier: KeyHash::of(&[parameter]).0 | 1,
            segment_slots,
            first_slots: slots - 2 * segment_slots,
            width,
            wide_slot_count: (bits - width * slots).min(slots),
        })
    }

    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        let mixed = &mut *group_by_top_bits(hashes.iter().map(|&hash| self.mix(hash)));
        let values = self.solve(mixed).or_else(|| {
            // Two keys with the same hash can never be peeled, so deduplicate and retry.
            mixed.sort_unstable();
            let distinct: Vec<_> =
                mixed.chunk_by(u64::eq).map(|duplicates| duplicates[0]).collect();
            (distinct.len() < mixed.len()).then(|| self.solve(&distinct))?
        });
        values.map(|values| self.pack(body, &values)).is_some()
    }

    #[inline]
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
        let mixed = self.mix(hash);
        // At the default of 10 bits per key a slot is one byte, which needs no shifting.
        let bytes_differ = || {
            let [a, b, c] = self.compute_slots(mixed);
            body[a] ^ body[b] ^ body[c] != fingerprint(mixed) as u8
        };
        !(self.width == 8 && bytes_differ()) && self.matches(body, mixed)
    }

    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
        let (mixed, width) = (self.mix(hash), self.width);
        let slots = self.compute_slots(mixed);
        let is_wide = slots[2] < self.wide_slot_count;
        let value = |slot: usize| {
            let extra_bit = if is_wide { load_bits(body, self.slots() * width + slot) } else { 0 };
            (slot, load_bits(body, slot * width) & ((1 << width) - 1) | extra_bit << width)
        };
        Evidence::from_slots(
            slots.into_iter().map(value),
            fingerprint(mixed),
            width + usize::from(is_wide),
        )
    }

    #[inline]
    fn prefetch(&self, body: &[u8], hash: KeyHash) {
        let slots = self.compute_slots(self.mix(hash));
        slots.iter().for_each(|slot| prefetch_at(body, slot * self.width / 8));
    }

    fn predicted_rate(&self, _: f64) -> f64 {
        let wide_fraction = self.wide_slot_count.saturating_sub(2 * self.segment_slots) as f64
            / self.first_slots as f64;
        (1.0 - wide_fraction / 2.0) * 0.5_f64.powi(self.width as i32)
    }
}
