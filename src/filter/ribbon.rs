//! A Ribbon filter (Dillinger and Walzer, 2021).
//!
//! Each key is an equation: the xor of some of 128 neighbouring slots must be its fingerprint. The
//! build solves them all, with about one slot for each key. An absent key's equation holds only by
//! chance: once in `2^columns`, where a column is one bit of every slot.
//!
//! A system has no solution if too many keys start close together. So the keys fall into buckets,
//! and each bucket gets slots in proportion to the keys that it really has. Chance then cannot
//! accumulate from one bucket to the next, and almost no spare slots are needed.
//!
//! ```text
//! | first four columns | the other columns | one more, for the first `wide_group_count` groups | bounds |
//! ```
//!
//! Each of the three parts has, for each group of 64 slots, a `u64` for each of its columns. The
//! last group may have fewer slots, and then has shorter words. The first part rules out most absent
//! keys in two cache lines, and the third provides a fraction of a bit per slot. `ribbon_buckets`
//! describes the bounds.
//!
//! Layout version 0 is only read. It has whole groups, more spare slots and absolute bounds.

use std::ops::Range;

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::grouping::group_by_top_bits;
use super::hash::KeyHash;
use super::kinds::{Dimensions, Kind};
use super::ribbon_buckets::Buckets;
use crate::memory::{Zeroed, prefetch_at};

/// A smaller set barely fills the 128 slots of one equation.
const SUPPORTED_ENTRY_COUNTS: Range<u64> = 160..1 << 31;
const GROUP_SLOTS: usize = 64;
/// The 128 slots of an equation span at most this many groups.
const GROUPS_PER_EQUATION: usize = 3;
const WORD_BYTES: usize = size_of::<u64>();
/// Spare slots shorten the elimination, so they trade space for build time.
const KEYS_PER_SPARE_SLOT: usize = 512;
/// The spare slots at the end. Each one halves the chance that the last equations have no solution.
const END_SPARE_SLOTS: usize = 6;
const MAX_COLUMNS: usize = 63;
/// A branch on one column is unpredictable. So this many columns are checked together first, which
/// rules out most absent keys.
const FIRST_COLUMNS: usize = 4;

pub struct Ribbon {
    seed: u64,
    groups: usize,
    /// The size of each word of the last group.
    last_word_bytes: usize,
    /// The size of one column of all groups.
    column_bytes: usize,
    columns: usize,
    wide_group_count: usize,
    buckets: Buckets,
    cpu: Cpu,
}

/// A key's equation. Its fingerprint is its hash.
#[derive(Clone, Copy)]
struct Equation {
    start: usize,
    /// The equation's slots in the group of `start`, and in the next two groups.
    masks: [u64; GROUPS_PER_EQUATION],
    fingerprint: u64,
}

impl Equation {
    /// The equation's coefficient row: one bit per slot, from `start` on.
    #[inline(always)]
    fn row(self) -> u128 {
        let (offset, [first, second, third]) =
            (self.start % GROUP_SLOTS, self.masks.map(u128::from));
        first >> offset | (third << 64 | second) << (GROUP_SLOTS - offset)
    }

    /// Whether the equation holds in `columns`, whose words for its three groups start `bytes`.
    /// The third mask covers no byte beyond a word of `third_word_bytes`.
    #[inline(always)]
    fn is_satisfied(self, bytes: &[u8], columns: Range<usize>, third_word_bytes: usize) -> bool {
        let (words, third) = bytes.split_at(2 * columns.len() * WORD_BYTES);
        let (words, mut differences) = (words.as_chunks().0, 0);
        for column in 0..columns.len() {
            let masked = u64::from_le_bytes(words[column]) & self.masks[0]
                ^ u64::from_le_bytes(words[columns.len() + column]) & self.masks[1]
                ^ read_word(third, column * third_word_bytes) & self.masks[2];
            differences |=
                u64::from(masked.count_ones()) ^ self.fingerprint >> (columns.start + column);
        }
        differences & 1 == 0
    }
}

#[inline(always)]
fn read_word(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(bytes[offset..offset + WORD_BYTES].try_into().expect("eight bytes"))
}

impl Ribbon {
    #[inline(always)]
    fn get_word_bytes(&self, group: usize) -> usize {
        if group + 1 == self.groups { self.last_word_bytes } else { WORD_BYTES }
    }

    /// The offset of the first word of `group` in the part that has `columns`.
    #[inline(always)]
    fn get_group_offset(&self, group: usize, columns: &Range<usize>) -> usize {
        self.column_bytes * columns.start + group * columns.len() * WORD_BYTES
    }

    /// Whether `equation` holds in the part that has `columns`.
    #[inline(always)]
    fn is_satisfied(&self, body: &[u8], equation: Equation, columns: Range<usize>) -> bool {
        let group = equation.start / GROUP_SLOTS;
        let bytes = &body[self.get_group_offset(group, &columns)..];
        if group + GROUPS_PER_EQUATION < self.groups {
            return equation.is_satisfied(bytes, columns, WORD_BYTES);
        }
        std::hint::cold_path();
        equation.is_satisfied(bytes, columns, self.last_word_bytes)
    }

    #[inline(always)]
    fn equation(&self, body: &[u8], hash: KeyHash) -> Equation {
        let mix = |multiplier: u64| {
            let product = u128::from(hash.0 ^ self.seed) * u128::from(multiplier);
            product as u64 ^ (product >> 64) as u64
        };
        let (ends, middle) = (mix(0x9E37_79B9_7F4A_7C15) | 1, mix(0xD134_2543_DE82_EF95));
        let start = self.buckets.find_start(body, hash);
        let offset = start % GROUP_SLOTS;
        Equation {
            start,
            masks: [ends << offset, middle, ends >> 1 >> (63 - offset)],
            fingerprint: hash.0,
        }
    }

    /// The columns of each part of the body, and how many groups have them.
    #[inline(always)]
    fn parts(&self) -> [(Range<usize>, usize); 3] {
        let (first, all) = (self.columns.min(FIRST_COLUMNS), self.columns);
        [(0..first, self.groups), (first..all, self.groups), (all..all + 1, self.wide_group_count)]
    }

    /// Gaussian elimination. Each slot keeps one equation that starts there. A new equation whose
    /// slot is occupied is xored with the occupant, and so starts at a later slot.
    #[inline(always)]
    fn solve(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        let hashes = &*group_by_top_bits(hashes.iter().copied());
        self.buckets.write_bounds(body, hashes);
        let rows = &mut *Zeroed::<u128>::new(self.groups * GROUP_SLOTS);
        let results = &mut Zeroed::<u64>::new(rows.len())[..rows.len()];
        'keys: for &hash in hashes {
            let equation = self.equation(body, KeyHash(hash));
            let (mut slot, mut row, mut result) =
                (equation.start, equation.row(), equation.fingerprint);
            while rows[slot] & 1 == 1 {
                (row, result) = (row ^ rows[slot], result ^ results[slot]);
                if row as u64 == 0 {
                    match (row, result) {
                        // The equation is redundant, as when two keys have the same hash.
                        (0, 0) => continue 'keys,
                        (0, _) => return false,
                        _ => (row, slot) = (row >> 64, slot + 64),
                    }
                }
                let zeros = (row as u64).trailing_zeros() % 64;
                (row, slot) = (row >> zeros, slot + zeros as usize);
            }
            (rows[slot], results[slot]) = (row, result);
        }
        self.back_substitute(body, rows, results);
        true
    }

    /// From the last slot back, each slot's bits follow from its equation and the 127 after it.
    #[inline(always)]
    fn back_substitute(&self, body: &mut [u8], rows: &[u128], results: &[u64]) {
        let windows = &mut [0_u128; MAX_COLUMNS + 1][..=self.columns];
        for group in (0..self.groups).rev() {
            for slot in (group * GROUP_SLOTS..(group + 1) * GROUP_SLOTS).rev() {
                let (row, mut result) = (rows[slot], results[slot]);
                for window in &mut *windows {
                    let masked = row & *window << 1;
                    let parity = (masked as u64 ^ (masked >> 64) as u64).count_ones();
                    *window = *window << 1 | u128::from((u64::from(parity) ^ result) & 1);
                    result >>= 1;
                }
            }
            for (columns, _) in self.parts().into_iter().filter(|&(_, groups)| group < groups) {
                let word_bytes = self.get_word_bytes(group);
                let words = body[self.get_group_offset(group, &columns)..].chunks_mut(word_bytes);
                for (word, window) in words.zip(&windows[columns]) {
                    word.copy_from_slice(&window.to_le_bytes()[..word_bytes]);
                }
            }
        }
    }

    #[inline(always)]
    fn check_first_columns(&self, body: &[u8], hash: KeyHash) -> bool {
        self.columns < FIRST_COLUMNS
            || self.is_satisfied(body, self.equation(body, hash), 0..FIRST_COLUMNS)
    }

    #[inline(always)]
    fn check_all_columns(&self, body: &[u8], hash: KeyHash) -> bool {
        let (equation, mut is_satisfied) = (self.equation(body, hash), true);
        for (columns, groups) in self.parts() {
            if equation.start / GROUP_SLOTS + GROUPS_PER_EQUATION <= groups {
                is_satisfied &= self.is_satisfied(body, equation, columns);
            }
        }
        is_satisfied
    }
}

impl Kind for Ribbon {
    const UNIT_BYTES: usize = 4;
    const BITS_PER_HALVING: f64 = 1.0;
    const LAYOUT_VERSION: u8 = 1;

    fn new(dimensions: Dimensions, cpu: Cpu) -> Option<Self> {
        let Dimensions { body_bytes, entries, parameter, layout_version } = dimensions;
        let entries = SUPPORTED_ENTRY_COUNTS.contains(&entries).then_some(entries as usize)?;
        // Each further attempt has more slots.
        let attempt = usize::from(parameter);
        let (slot_count, buckets) = if layout_version == 0 {
            let groups = (entries + (entries / 40).max(32)).div_ceil(GROUP_SLOTS);
            let slot_count = (groups + attempt * groups.div_ceil(100)) * GROUP_SLOTS;
            (slot_count, Buckets::for_version_0(body_bytes, entries, slot_count)?)
        } else {
            let spare_count = (entries / KEYS_PER_SPARE_SLOT + END_SPARE_SLOTS) * (attempt + 1);
            let slot_count = (entries + spare_count).next_multiple_of(8);
            let end_spare_count =
                END_SPARE_SLOTS * (attempt + 1) + slot_count - entries - spare_count;
            (slot_count, Buckets::new(body_bytes, entries, slot_count, end_spare_count)?)
        };
        let (groups, column_bytes) = (slot_count.div_ceil(GROUP_SLOTS), slot_count / 8);
        let solution_bytes = buckets.get_offset().min(column_bytes * (MAX_COLUMNS + 1) - 1);
        Some(Self {
            seed: KeyHash::of(&[parameter]).0,
            groups,
            last_word_bytes: column_bytes - (groups - 1) * WORD_BYTES,
            column_bytes,
            columns: solution_bytes / column_bytes,
            wide_group_count: solution_bytes % column_bytes / WORD_BYTES,
            buckets,
            cpu,
        })
    }

    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
        self.cpu.run(Self::solve, self, body, hashes)
    }

    #[inline]
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
        self.cpu.run(Self::check_first_columns, self, body, hash)
            && self.cpu.run(Self::check_all_columns, self, body, hash)
    }

    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
        let equation = self.equation(body, hash);
        let parts = self
            .parts()
            .into_iter()
            .filter(|(_, groups)| equation.start / GROUP_SLOTS + GROUPS_PER_EQUATION <= *groups);
        let value = |slot: usize| {
            let mut value = 0;
            for (columns, _) in parts.clone() {
                let group = slot / GROUP_SLOTS;
                let offsets =
                    (self.get_group_offset(group, &columns)..).step_by(self.get_word_bytes(group));
                for (offset, column) in offsets.zip(columns) {
                    value |= (read_word(body, offset) >> (slot % GROUP_SLOTS) & 1) << column;
                }
            }
            (slot, value)
        };
        let slots = (0..u128::BITS as usize)
            .filter(|offset| equation.row() >> offset & 1 == 1)
            .map(|offset| value(equation.start + offset));
        Evidence::from_slots(
            slots,
            equation.fingerprint,
            parts.clone().map(|(columns, _)| columns.len()).sum(),
        )
    }

    #[inline]
    fn prefetch(&self, body: &[u8], hash: KeyHash) {
        let group_bytes = self.columns.min(FIRST_COLUMNS) * WORD_BYTES;
        let first = self.buckets.find_start(body, hash) / GROUP_SLOTS * group_bytes;
        prefetch_at(body, first);
        prefetch_at(body, first + (GROUPS_PER_EQUATION - 1) * group_bytes);
    }

    fn predicted_rate(&self, _: f64) -> f64 {
        let wide_start_count =
            (self.wide_group_count + 1).saturating_sub(GROUPS_PER_EQUATION) * GROUP_SLOTS;
        (1.0 - self.buckets.estimate_fraction_before(wide_start_count) / 2.0)
            * 0.5_f64.powi(self.columns as i32)
    }
}
