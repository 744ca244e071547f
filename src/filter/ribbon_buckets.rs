//! Maps a hash to the first slot of its Ribbon equation.
//!
//! The top bits of a hash choose a bucket, and the rest a position between that bucket's bounds. The
//! bounds follow the real key counts, so every range of slots gets about one key per slot.
//!
//! A bound is stored as an `i16`: its distance from where equal buckets would have it. That grows
//! with the square root of the key count. So a huge filter stores absolute `u32`s instead, as layout
//! version 0 always does.

use super::hash::KeyHash;

const EQUATION_SLOTS: usize = u128::BITS as usize;
const BUCKET_KEYS: usize = 256;
/// With this many keys, the limit of an `i16` is over five standard deviations of a bound.
const MAX_KEYS_FOR_RELATIVE_BOUNDS: usize = 1 << 27;
/// This many extra keys start at slot 0. They displace the later keys, which then fill the slots
/// that a sparse part of a bucket would leave empty.
const INITIAL_BACKLOG: usize = 22;

pub struct Buckets {
    count: usize,
    /// The byte offset of the `count + 1` bounds, which end the body.
    offset: usize,
    has_relative_bounds: bool,
    /// The keys are spread evenly over this many positions, from `-backlog` on. A position is then
    /// clamped to the valid starts, so that the slots at both ends are filled too.
    position_count: usize,
    backlog: usize,
    last_start: usize,
}

impl Buckets {
    /// `None` if `body_bytes` cannot hold the bounds.
    pub fn new(
        body_bytes: usize,
        key_count: usize,
        slot_count: usize,
        end_spare_count: usize,
    ) -> Option<Self> {
        let (count, has_relative_bounds) =
            (key_count.div_ceil(BUCKET_KEYS), key_count <= MAX_KEYS_FOR_RELATIVE_BOUNDS);
        let (bound_bytes, backlog) =
            if has_relative_bounds { (2, INITIAL_BACKLOG) } else { (4, 0) };
        Some(Self {
            count,
            offset: body_bytes.checked_sub(bound_bytes * (count + 1))?,
            has_relative_bounds,
            position_count: slot_count - end_spare_count,
            backlog,
            last_start: slot_count - EQUATION_SLOTS - 1,
        })
    }

    pub fn for_version_0(body_bytes: usize, key_count: usize, slot_count: usize) -> Option<Self> {
        let count = key_count.div_ceil(256);
        Some(Self {
            count,
            offset: body_bytes.checked_sub(4 * (count + 1))?,
            has_relative_bounds: false,
            position_count: slot_count - 65,
            backlog: 0,
            last_start: slot_count - EQUATION_SLOTS - 1,
        })
    }

    pub fn get_offset(&self) -> usize {
        self.offset
    }

    #[inline(always)]
    pub fn find_start(&self, body: &[u8], hash: KeyHash) -> usize {
        let position = if self.has_relative_bounds {
            // A fixed-point number: the bucket, and 32 bits of the position within it.
            let scaled = (hash.0 >> 32) * self.count as u64;
            let offset = self.offset + 2 * (scaled >> 32) as usize;
            let bounds =
                u32::from_le_bytes(body[offset..offset + 4].try_into().expect("four bytes"));
            let (first, end) = (i64::from(bounds as i16), i64::from((bounds >> 16) as i16));
            let unshifted = ((hash.0 >> 32) * self.position_count as u64) as i64;
            (first + ((unshifted + (end - first) * i64::from(scaled as u32)) >> 32)).max(0) as usize
        } else {
            std::hint::cold_path();
            let offset = self.offset + 4 * hash.place(self.count);
            let bounds =
                u64::from_le_bytes(body[offset..offset + 8].try_into().expect("eight bytes"));
            let (first, end) = (bounds as u32, (bounds >> 32) as u32);
            let within = KeyHash(hash.0.wrapping_mul(self.count as u64));
            first as usize + within.place(end.wrapping_sub(first) as usize)
        };
        position.min(self.last_start)
    }

    /// A bound that overflows only makes the build fail, since the build also uses `find_start`.
    #[inline(always)]
    pub fn write_bounds(&self, body: &mut [u8], hashes: &[u64]) {
        let mut key_counts = vec![0_u32; self.count + 1];
        hashes.iter().for_each(|&hash| key_counts[KeyHash(hash).place(self.count)] += 1);
        let scale = |part: u64, whole: usize| part * self.position_count as u64 / whole as u64;
        let (bounds, mut keys_before) = (&mut body[self.offset..], 0);
        for (bucket, key_count) in key_counts.into_iter().enumerate() {
            let bound = scale(keys_before, hashes.len());
            if self.has_relative_bounds {
                let shift =
                    bound.wrapping_sub(scale(bucket as u64, self.count) + self.backlog as u64);
                bounds.as_chunks_mut().0[bucket] = (shift as i16).to_le_bytes();
            } else {
                bounds.as_chunks_mut().0[bucket] = (bound as u32).to_le_bytes();
            }
            keys_before += u64::from(key_count);
        }
    }

    /// The expected fraction of all hashes that start before `slot`.
    pub fn estimate_fraction_before(&self, slot: usize) -> f64 {
        if slot == 0 {
            0.0
        } else {
            ((slot + self.backlog) as f64 / self.position_count as f64).min(1.0)
        }
    }
}
