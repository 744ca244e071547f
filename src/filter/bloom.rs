//! A blocked Bloom filter, which touches one cache line per key.
//!
//! A key sets a few bits, and an absent key is ruled out if any of its bits is zero. A classic
//! Bloom filter spreads those bits over its whole array, and pays a cache miss for each. Here the
//! top of the hash selects one 64-byte cache line and the bottom selects bits within it. Cache
//! lines fill unevenly, which costs a little: at 10 bits per key the false-positive rate is 0.97%,
//! not 0.82%.

use std::ops::RangeInclusive;

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::hash::KeyHash;
use super::kinds::{Dimensions, Kind};
use super::rate;
use super::spec::MAX_HASHES;
use crate::memory::prefetch_at;

const LINE_BITS: usize = 512;
const LINE_BYTES: usize = LINE_BITS / 8;

/// A build prefetches the cache line of the key this many positions ahead.
const PREFETCH_KEYS: usize = 24;

/// Probe `i` multiplies the low half of the hash by `MULTIPLIERS[i]`, and keeps the top nine bits.
/// These are the first 32 bits of the fractions of the square roots of the primes, made odd.
pub const MULTIPLIERS: [u32; MAX_HASHES as usize] = [
    0x6A09E667, 0xBB67AE85, 0x3C6EF373, 0xA54FF53B, 0x510E527F, 0x9B05688D, 0x1F83D9AB, 0x5BE0CD19,
    0xCBBB9D5D, 0x629A292B, 0x9159015B, 0x152FECD9, 0x67332667, 0x8EB44A87, 0xDB0C2E0D, 0x47B5481D,
    0xAE5F9157, 0xCF6C85D3, 0x2F73477D, 0x6D1826CB, 0x8B43D457, 0xE360B597, 0x1C456003, 0x6F196331,
    0xD94EBEB1, 0x0CC4A611, 0x261DC1F3, 0x5815A7BF, 0x70B7ED67, 0xA1513C69, 0x44F93635, 0x720DCDFD,
];
pub const POSITION_SHIFT: u32 = u32::BITS - LINE_BITS.ilog2();

/// The bits per key at which each further probe starts to lower the rate. A table keeps the
/// stored bytes free of the platform's `powf`.
const PROBE_COUNT_THRESHOLDS: [f64; 15] = [
    2.08, 3.58, 5.10, 6.67, 8.32, 10.06, 11.92, 13.93, 16.12, 18.52, 21.18, 24.13, 27.42, 31.13,
    35.31,
];

pub type CacheLine = [u8; LINE_BYTES];

pub struct Bloom {
    line_count: usize,
    probes: usize,
    cpu: Cpu,
}

/// The byte and the bit within it for each probe of a key.
#[inline(always)]
fn iter_bit_masks(hash: KeyHash, probes: usize) -> impl Iterator<Item = (usize, u8)> {
    MULTIPLIERS[..probes].iter().map(move |&multiplier| {
        let position = (hash.0 as u32).wrapping_mul(multiplier) >> POSITION_SHIFT;
        (position as usize / 8, 1 << (position % 8))
    })
}

/// The portable equivalent of `Avx2::are_all_bits_set`.
#[cfg_attr(target_arch = "x86_64", inline(never))]
fn are_all_bits_set(line: &CacheLine, hash: KeyHash, probes: usize) -> bool {
    iter_bit_masks(hash, probes).fold(0, |missing, (byte, bit)| missing | (bit & !line[byte])) == 0
}

impl Bloom {
    #[inline]
    pub fn iter_bit_indexes(&self, hash: KeyHash) -> impl Iterator<Item = usize> {
        let line = hash.place(self.line_count) * LINE_BITS;
        iter_bit_masks(hash, self.probes)
            .map(move |(byte, bit)| line + 8 * byte + bit.ilog2() as usize)
    }

    #[inline(always)]
    fn insert_all(&self, body: &mut [u8], hashes: &[KeyHash]) {
        for (index, &hash) in hashes.iter().enumerate() {
            self.prefetch(body, *hashes.get(index + PREFETCH_KEYS).unwrap_or(&hash));
            let line: &mut CacheLine = &mut body.as_chunks_mut().0[hash.place(self.line_count)];
            iter_bit_masks(hash, self.probes).for_each(|(byte, bit)| line[byte] |= bit);
        }
    }
}

impl Kind for Bloom {
    const UNIT_BYTES: usize = LINE_BYTES;
    const BITS_PER_HALVING: f64 = 1.6;
    const HAS_HASHES: bool = true;

    fn parameters(bits: f64) -> RangeInclusive<u8> {
        let best = 1 + PROBE_COUNT_THRESHOLDS.partition_point(|&threshold| threshold <= bits) as u8;
        best..=best
    }

    fn new(Dimensions { body_bytes, parameter, .. }: Dimensions, cpu: Cpu) -> Option<Self> {
        let bloom = Self { line_count: body_bytes / LINE_BYTES, probes: parameter.into(), cpu };
        (1..=MAX_HASHES).contains(&parameter).then_some(bloom)
    }

    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        self.cpu.run(Self::insert_all, self, body, hashes);
        true
    }

    #[inline]
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
        let line = &body.as_chunks().0[hash.place(self.line_count)];
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = self.cpu.avx2 {
            return avx2.are_all_bits_set(line, hash, self.probes);
        }
        are_all_bits_set(line, hash, self.probes)
    }

    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
        Evidence::from_bits(body, self.iter_bit_indexes(hash))
    }

    #[inline]
    fn prefetch(&self, body: &[u8], hash: KeyHash) {
        prefetch_at(body, hash.place(self.line_count) * LINE_BYTES);
    }

    fn predicted_rate(&self, entries: f64) -> f64 {
        let compute_line_rate =
            |keys| rate::compute_array_rate(LINE_BITS as f64, keys, self.probes as f64);
        rate::average_over_blocks(entries, self.line_count as f64, compute_line_rate)
    }
}

#[test]
fn probe_count_thresholds_match_the_rate_formula() {
    for (probes, bits_per_key) in (1..).zip(PROBE_COUNT_THRESHOLDS) {
        let rate = |bits: f64, probes| {
            Bloom { line_count: 1_000_000, probes, cpu: Cpu::default() }
                .predicted_rate(512e6 / bits)
        };
        let (below, above) = (bits_per_key - 0.02, bits_per_key + 0.02);
        assert!(rate(below, probes) < rate(below, probes + 1), "{probes} probes");
        assert!(rate(above, probes) > rate(above, probes + 1), "{probes} probes");
    }
}
