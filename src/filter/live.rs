//! A Bloom filter that takes keys one at a time. It has the bits of a table's filter of the same
//! kind, in atomic words, so any number of threads may insert and probe concurrently.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::block::Filter;
use super::cpu::Cpu;
use super::hash::KeyHash;
use super::kinds::{AnyKind, Dimensions, FilterKind};
use super::spec::{MAX_HASHES, check_bits_per_key};
use crate::error::{Error, Result, check_range};
use crate::memory::Zeroed;

const SPLIT_BLOCK_HASHES: u8 = 8;
const MAX_BITS: u64 = 1 << 40;
/// A larger set needs the same bits per key as one of this size.
const MAX_SIZING_KEY_COUNT: u64 = 1 << 24;
const LOCK_COUNT: usize = 64;

/// A Bloom filter that can be filled by many threads, combined with another, and folded.
///
/// Its kind is `Bloom`, `Classic` or `SplitBlock`. Past the count that it was sized for it still
/// keeps every key, at a rising rate.
///
/// ```
/// use skipstone::filter::{BloomFilter, FilterKind};
///
/// let seen = BloomFilter::with_rate(FilterKind::Bloom, 1_000_000, 0.01)?;
/// std::thread::scope(|threads| {
///     threads.spawn(|| seen.insert("apple"));
///     threads.spawn(|| seen.insert("pear"));
/// });
/// assert!(seen.insert_if_absent("plum") && !seen.insert_if_absent("pear"));
///
/// let loaded = BloomFilter::from_bytes(&seen.fold()?.to_bytes()).expect("the bytes are valid");
/// assert!(loaded.may_contain("apple") && loaded.estimated_keys().round() == 3.0);
/// # Ok::<(), skipstone::Error>(())
/// ```
pub struct BloomFilter {
    geometry: Geometry,
    layout: AnyKind,
    words: Vec<AtomicU64>,
    /// Two calls of `insert_if_absent` with one key take the same lock.
    locks: [Mutex<()>; LOCK_COUNT],
}

/// Filters with equal geometry map a key to the same bits.
#[derive(Clone, Copy, PartialEq)]
struct Geometry {
    kind: FilterKind,
    bytes: usize,
    hashes: u8,
}

impl Geometry {
    fn layout(self, entries: u64) -> Option<(AnyKind, Dimensions)> {
        let parameter = if self.kind.properties().has_hashes { self.hashes } else { 0 };
        let dimensions =
            Dimensions { body_bytes: self.bytes, entries, parameter, layout_version: 0 };
        Some((AnyKind::new(self.kind, dimensions, Cpu::detect())?, dimensions))
    }
}

fn check_kind(kind: FilterKind) -> Result<()> {
    kind.is_bloom()
        .then_some(())
        .ok_or_else(|| Error::invalid("kind", kind, "bloom, classic or split-block"))
}

impl BloomFilter {
    /// An empty filter whose false-positive rate is at most `rate` when it holds `keys` keys.
    pub fn with_rate(kind: FilterKind, keys: u64, rate: f64) -> Result<Self> {
        check_range("rate", rate, 0.0..=1.0)?;
        let bits_per_key = kind.bits_per_key_for(keys.clamp(1, MAX_SIZING_KEY_COUNT) as u32, rate);
        check_kind(kind)?;
        let create_rate_error =
            || Error::invalid("rate", rate, "one that this kind reaches with 64 bits per key");
        Self::with_bits_per_key(kind, keys, bits_per_key.ok_or_else(create_rate_error)?)
    }

    /// An empty filter sized for `keys` keys, with the optimal number of hashes.
    pub fn with_bits_per_key(kind: FilterKind, keys: u64, bits_per_key: f64) -> Result<Self> {
        Self::from_geometry(Self::compute_geometry(kind, keys, bits_per_key)?, |_| 0)
    }

    /// An empty filter of at least `bits` bits, up to 2^40. `SplitBlock` always has eight hashes.
    pub fn with_bits(kind: FilterKind, bits: u64, hashes: u32) -> Result<Self> {
        let geometry = Self::compute_geometry(kind, bits, 1.0)?;
        let allowed = if kind.properties().has_hashes {
            1..=MAX_HASHES
        } else {
            geometry.hashes..=geometry.hashes
        };
        check_range("hashes", hashes, (*allowed.start()).into()..=(*allowed.end()).into())?;
        Self::from_geometry(Geometry { hashes: hashes as u8, ..geometry }, |_| 0)
    }

    fn compute_geometry(kind: FilterKind, keys: u64, bits_per_key: f64) -> Result<Geometry> {
        let keys = keys.max(1);
        check_kind(kind)?;
        check_bits_per_key("bits_per_key", bits_per_key)?;
        check_range("the number of bits", (keys as f64 * bits_per_key) as u64, 0..=MAX_BITS)?;
        let bytes = kind.body_bytes(keys, bits_per_key);
        let hashes = match kind.properties().has_hashes {
            true => *(kind.properties().parameters)(8.0 * bytes as f64 / keys as f64).start(),
            false => SPLIT_BLOCK_HASHES,
        };
        // A size with six significant bits is at most 3% larger, and can be folded many times. A tiny
        // one can be folded once.
        let bytes = bytes.next_multiple_of(
            (1 << bytes.ilog2().saturating_sub(5)).max(2 * kind.properties().unit_bytes),
        );
        Ok(Geometry { kind, bytes, hashes })
    }

    fn from_geometry(geometry: Geometry, word: impl Fn(usize) -> u64) -> Result<Self> {
        let create_size_error = || Error::out_of_memory(geometry.bytes);
        let (mut words, len) = (Vec::new(), geometry.bytes.div_ceil(8));
        words.try_reserve_exact(len).map_err(|_| create_size_error())?;
        words.extend((0..len).map(word).map(AtomicU64::new));
        let layout = geometry.layout(0).ok_or_else(create_size_error)?.0;
        Ok(Self { geometry, layout, words, locks: [const { Mutex::new(()) }; LOCK_COUNT] })
    }

    #[inline(always)]
    fn test_all_bits(&self, hash: KeyHash, mut test: impl FnMut(&AtomicU64, u64) -> bool) -> bool {
        let step = |all, index: usize| all & test(&self.words[index / 64], 1 << (index % 64));
        match &self.layout {
            AnyKind::Bloom(layout) => layout.iter_bit_indexes(hash).fold(true, step),
            AnyKind::Classic(layout) => layout.iter_bit_indexes(hash).fold(true, step),
            AnyKind::SplitBlock(layout) => layout.iter_bit_indexes(hash).fold(true, step),
            _ => unreachable!("the layout is a Bloom kind"),
        }
    }

    fn is_set(&self, hash: KeyHash) -> bool {
        self.test_all_bits(hash, |word, bit| word.load(Relaxed) & bit != 0)
    }

    /// Sets the bits of `hash`, and returns whether all were already set.
    fn set(&self, hash: KeyHash) -> bool {
        self.test_all_bits(hash, |word, bit| word.fetch_or(bit, Relaxed) & bit != 0)
    }

    /// Adds `key`.
    pub fn insert(&self, key: impl AsRef<[u8]>) {
        self.set(KeyHash::of(key.as_ref()));
    }

    /// Adds `key`, and returns whether it is certainly new. At most one call returns `true` for a
    /// key, whatever the threads do. For a false positive, none does.
    pub fn insert_if_absent(&self, key: impl AsRef<[u8]>) -> bool {
        let hash = KeyHash::of(key.as_ref());
        !self.is_set(hash) && {
            let _guard = self.locks[hash.place(LOCK_COUNT)].lock();
            !self.set(hash)
        }
    }

    /// Whether `key` can have been added.
    pub fn may_contain(&self, key: impl AsRef<[u8]>) -> bool {
        self.is_set(KeyHash::of(key.as_ref()))
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Relaxed))
    }

    fn count_set_bits(&self, word: impl Fn(usize) -> u64) -> u64 {
        (0..self.words.len()).map(|index| u64::from(word(index).count_ones())).sum()
    }

    fn check_same_geometry(&self, other: &Self) -> Result<Geometry> {
        let mismatch = || Error::FilterMismatch {
            reason: format!(
                "kind, size and hash count must match, but one is {self:?}, and the other {other:?}"
            ),
        };
        (self.geometry == other.geometry).then_some(self.geometry).ok_or_else(mismatch)
    }

    /// Exactly the filter that the keys of both would give. They must agree in kind, size and
    /// hashes.
    pub fn union(&self, other: &Self) -> Result<Self> {
        Self::from_geometry(self.check_same_geometry(other)?, |index| {
            self.word(index) | other.word(index)
        })
    }

    /// A filter of the keys that are in both. Other keys may have left bits in it, so its rate and
    /// its estimate of keys can be higher than those keys alone would give.
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        Self::from_geometry(self.check_same_geometry(other)?, |index| {
            self.word(index) & other.word(index)
        })
    }

    /// The number of bits in which the two differ.
    pub fn hamming_distance(&self, other: &Self) -> Result<u64> {
        self.check_same_geometry(other)?;
        Ok(self.count_set_bits(|index| self.word(index) ^ other.word(index)))
    }

    /// Exactly the filter of half the size that the same keys would give. The size must be an even
    /// number of the kind's units, which are bytes, cache lines or blocks.
    pub fn fold(&self) -> Result<Self> {
        let unit_bytes = self.geometry.kind.properties().unit_bytes;
        if !self.geometry.bytes.is_multiple_of(2 * unit_bytes) {
            return Err(Error::FilterMismatch {
                reason: format!(
                    "{self:?} cannot be halved: its size is not a multiple of {} bytes",
                    2 * unit_bytes
                ),
            });
        }
        // A hash's top bits select its index, so each pair of adjacent units is merged.
        let fold_bit_pairs = |word: u64| {
            (0..32).fold(0, |half, index| half | u64::from(word >> (2 * index) & 3 != 0) << index)
        };
        Self::from_geometry(Geometry { bytes: self.geometry.bytes / 2, ..self.geometry }, |index| {
            match unit_bytes / 8 {
                0 => {
                    fold_bit_pairs(self.word(2 * index))
                        | fold_bit_pairs(self.word(2 * index + 1)) << 32
                }
                unit => {
                    self.word(2 * index - index % unit) | self.word(2 * index - index % unit + unit)
                }
            }
        })
    }

    /// The filter's size in bits.
    pub fn bits(&self) -> u64 {
        8 * self.geometry.bytes as u64
    }

    /// How many bits each key sets.
    pub fn hashes(&self) -> u32 {
        self.geometry.hashes.into()
    }

    /// About how many distinct keys it holds, from the bits that are set. It is infinite if all are.
    pub fn estimated_keys(&self) -> f64 {
        let (bits, set) =
            (self.bits() as f64, self.count_set_bits(|index| self.word(index)) as f64);
        -(-set / bits).ln_1p() * bits / f64::from(self.geometry.hashes)
    }

    /// The false-positive rate that it should have now.
    pub fn predicted_rate(&self) -> f64 {
        self.layout.predicted_rate((self.estimated_keys().round() as u64) as f64)
    }

    /// A checksummed block, which [`Filter::from_bytes`] reads too.
    pub fn to_bytes(&self) -> Vec<u8> {
        let entries = self.estimated_keys().round() as u64;
        let (layout, dimensions) =
            self.geometry.layout(entries).expect("the geometry has a layout");
        let mut block = Zeroed::new(self.geometry.bytes + Filter::TRAILER_BYTES);
        for (index, bytes) in block[..self.geometry.bytes].chunks_mut(8).enumerate() {
            bytes.copy_from_slice(&self.word(index).to_le_bytes()[..bytes.len()]);
        }
        Filter::write_trailer(layout, block, self.geometry.kind, dimensions, None)
            .as_bytes()
            .to_vec()
    }

    /// Parses the output of [`to_bytes`](Self::to_bytes) or [`Filter::as_bytes`]. `None` means that
    /// the bytes are corrupt, are not a Bloom kind, or are a table's filter, which has a hash
    /// function of its own.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let filter = Filter::from_bytes(bytes).filter(Filter::has_default_hash)?;
        let (geometry, body) = (Self::compute_geometry(filter.kind(), 1, 0.0).ok()?, filter.body());
        let hashes = filter.hashes().map_or(geometry.hashes, |hashes| hashes as u8);
        let word = |index: usize| {
            body[8 * index..].iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        Self::from_geometry(Geometry { bytes: body.len(), hashes, ..geometry }, word).ok()
    }
}

impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a {} filter of {} bits and {} hashes",
            self.geometry.kind,
            self.bits(),
            self.hashes()
        )
    }
}
