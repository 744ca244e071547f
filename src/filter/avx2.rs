//! AVX2 detection, and a Bloom filter probe that tests eight bits at once without branching on
//! them.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::bloom::{CacheLine, MULTIPLIERS, POSITION_SHIFT};
use super::hash::KeyHash;

const LANES: usize = 8;

/// Proof that this CPU has AVX2, and the bit instructions that came with it.
#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        has_all.then_some(Self(()))
    }

    #[inline(always)]
    pub fn run<A, B, C, T>(self, work: impl FnOnce(A, B, C) -> T, a: A, b: B, c: C) -> T {
        // SAFETY: `self` exists only where `detect` found these features.
        unsafe { run_avx2(work, a, b, c) }
    }

    /// Whether each of the key's first `probes` bits is set in `line`.
    #[inline]
    pub fn are_all_bits_set(self, line: &CacheLine, hash: KeyHash, probes: usize) -> bool {
        // SAFETY: as for `run`.
        unsafe { probe_avx2(line, hash, probes) }
    }
}

/// The arguments are passed singly, so that they stay in registers.
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_avx2<A, B, C, T>(work: impl FnOnce(A, B, C) -> T, a: A, b: B, c: C) -> T {
    work(a, b, c)
}

#[target_feature(enable = "avx2")]
fn probe_avx2(line: &CacheLine, hash: KeyHash, probes: usize) -> bool {
    let (low, high) = (load(&line.as_chunks::<32>().0[0]), load(&line.as_chunks::<32>().0[1]));
    let hash = _mm256_set1_epi32(hash.0 as i32);
    let are_eight_bits_set = |group: usize| {
        let products = _mm256_mullo_epi32(hash, load(&MULTIPLIERS.as_chunks::<LANES>().0[group]));

        // A product's top bit selects the half of the cache line, the next three the word in that
        // half, and the next five the bit.
        let word = _mm256_srli_epi32::<{ POSITION_SHIFT as i32 + 5 }>(products);
        let words = _mm256_blendv_epi8(
            _mm256_permutevar8x32_epi32(low, word),
            _mm256_permutevar8x32_epi32(high, word),
            _mm256_srai_epi32::<31>(products),
        );
        let bit = _mm256_srli_epi32::<27>(_mm256_slli_epi32::<4>(products));

        // A lane past the last probe tests no bit.
        let remaining_probes = _mm256_set1_epi32((probes - group * LANES) as i32);
        let in_use =
            _mm256_cmpgt_epi32(remaining_probes, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        _mm256_testc_si256(words, _mm256_sllv_epi32(_mm256_srli_epi32::<31>(in_use), bit)) == 1
    };
    if probes <= LANES {
        are_eight_bits_set(0)
    } else {
        (0..probes.div_ceil(LANES)).all(are_eight_bits_set)
    }
}

#[target_feature(enable = "avx2")]
fn load<T: Into<u32>, const N: usize>(numbers: &[T; N]) -> __m256i {
    const { assert!(size_of::<[T; N]>() == 32) };
    // SAFETY: `numbers` is 32 readable bytes, and this load needs no alignment.
    unsafe { _mm256_loadu_si256(numbers.as_ptr().cast()) }
}
