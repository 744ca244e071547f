//! A set of hashed prefixes, for keys that are too clustered for their positions to tell apart.
//!
//! There are too many prefixes to store them all. A scan is likely to name one that ends as the
//! keys do, such as in `.js` or `ing`, or with a delimiter. So the last bytes of a prefix, its
//! ending, decide whether it is stored. The builder and the probe apply the same rule, so a prefix
//! that has a selected ending and is not in the set starts no key.

use super::sorted_keys::SortedKeys;
use crate::coding::{Decoder, Encode};
use crate::filter::{Filter, FilterKind, KeyHash, MAX_BITS_PER_KEY, MAX_OVERHEAD_BYTES, Verdict};

const ENDING_BYTES: usize = 3;
const DELIMITERS: &[u8] = b"/:|#";
/// No more prefixes are selected than can each have this many bits.
const MIN_BITS_PER_PREFIX: usize = 4;
/// The bitmap of endings takes at most one in this many of the bytes.
const BITMAP_SIZE_RATIO: usize = 24;
const MAX_BITMAP_BYTES: usize = 8 << 10;
/// A probe tests this many of the longest selected prefixes, among this many lengths.
const MAX_PROBE_COUNT: usize = 2;
const MAX_PROBED_LENGTHS: usize = 16;

pub struct PrefixSet {
    /// A bitmap of the selected endings, by their hash.
    endings: Box<[u8]>,
    salt: u64,
    hashes: Filter,
}

/// The distinct prefixes whose endings have one hash.
#[derive(Clone, Copy, Default)]
struct EndingCounts {
    prefix_count: u64,
    /// Those that are whole keys, or end with a delimiter.
    likely_count: u64,
}

impl PrefixSet {
    /// Builds a set of at most `max_bytes`, over the keys after their first `skip_len` bytes.
    /// `None` if the endings that fit would cover too few keys to be worth the space.
    pub fn build(keys: &SortedKeys, skip_len: usize, max_bytes: usize, salt: u64) -> Option<Self> {
        let bitmap_bytes = (max_bytes / BITMAP_SIZE_RATIO).clamp(1, MAX_BITMAP_BYTES);
        let filter_bits = 8 * max_bytes.checked_sub(bitmap_bytes + MAX_OVERHEAD_BYTES as usize)?;
        let mut counts = vec![EndingCounts::default(); 8 * bitmap_bytes];
        visit_prefixes(keys, skip_len, |prefix, is_key| {
            let counts = &mut counts[hash_ending(prefix, bitmap_bytes)];
            let has_delimiter = prefix.last().is_some_and(|byte| DELIMITERS.contains(byte));
            counts.prefix_count += 1;
            counts.likely_count += u64::from(is_key || has_delimiter);
        });
        let endings =
            select_endings(&counts, (filter_bits / MIN_BITS_PER_PREFIX) as u64, keys.len() as u64)?;
        let mut hashes = Vec::new();
        visit_prefixes(keys, skip_len, |prefix, _| {
            if has_selected_ending(&endings, prefix) {
                hashes.push(hash_prefix(prefix, salt));
            }
        });
        let bits_per_prefix = (filter_bits as f64 / hashes.len() as f64).min(MAX_BITS_PER_KEY);
        let hashes = Filter::build(FilterKind::Ribbon, bits_per_prefix, &hashes).ok()?;
        Some(Self { endings, salt, hashes })
    }

    /// Whether a key can start with `prefix`.
    #[inline]
    pub fn may_contain(&self, prefix: &[u8]) -> bool {
        let prefixes =
            (1..prefix.len() + 1).rev().take(MAX_PROBED_LENGTHS).map(|len| &prefix[..len]);
        prefixes
            .filter(|prefix| has_selected_ending(&self.endings, prefix))
            .take(MAX_PROBE_COUNT)
            .all(|prefix| self.hashes.check(hash_prefix(prefix, self.salt)) == Verdict::Maybe)
    }

    pub fn size_bytes(&self) -> usize {
        self.endings.len() + self.hashes.as_bytes().len()
    }

    /// `| endings: string | salt: u64 | filter block: string |`
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_string(&self.endings);
        out.put_u64(self.salt);
        out.put_string(self.hashes.as_bytes());
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        let endings =
            input.string().filter(|bytes| (1..=MAX_BITMAP_BYTES).contains(&bytes.len()))?;
        Some(Self {
            endings: endings.into(),
            salt: input.u64()?,
            hashes: Filter::from_bytes(input.string()?)?,
        })
    }
}

/// Returns the bitmap of the endings with the greatest share of likely prefixes, which have at
/// most `max_prefix_count` prefixes in all. `None` if they have under `key_count / 4` likely ones.
fn select_endings(
    counts: &[EndingCounts],
    max_prefix_count: u64,
    key_count: u64,
) -> Option<Box<[u8]>> {
    let get_share =
        |index: usize| counts[index].likely_count as f64 / counts[index].prefix_count as f64;
    // An ending that no prefix has costs nothing, and rules out every prefix that has it.
    let (mut candidates, mut endings) = (Vec::new(), vec![0; counts.len() / 8]);
    for (index, counts) in counts.iter().enumerate() {
        match counts {
            EndingCounts { prefix_count: 0, .. } => endings[index / 8] |= 1 << (index % 8),
            EndingCounts { likely_count: 1.., .. } => candidates.push(index),
            _ => {}
        }
    }
    candidates.sort_by(|&a, &b| get_share(b).total_cmp(&get_share(a)));
    let (mut available_count, mut covered_count) = (max_prefix_count, 0);
    for index in candidates {
        if let Some(remaining_count) = available_count.checked_sub(counts[index].prefix_count) {
            available_count = remaining_count;
            covered_count += counts[index].likely_count;
            endings[index / 8] |= 1 << (index % 8);
        }
    }

    (4 * covered_count > key_count).then(|| endings.into())
}

/// Calls `visit` once for each distinct non-empty prefix, and tells it whether that is a key.
fn visit_prefixes(keys: &SortedKeys, skip_len: usize, mut visit: impl FnMut(&[u8], bool)) {
    keys.visit_keys(skip_len, |key, shared_len| {
        (shared_len + 1..key.len() + 1).for_each(|len| visit(&key[..len], len == key.len()));
    });
}

/// The index of the prefix's ending in a bitmap of `bitmap_bytes`.
#[inline(always)]
fn hash_ending(prefix: &[u8], bitmap_bytes: usize) -> usize {
    let fold_bytes = |bytes: &[u8]| bytes.iter().fold(1, |word, &byte| word << 8 | u32::from(byte));
    let ending = prefix
        .last_chunk::<ENDING_BYTES>()
        .map_or_else(|| fold_bytes(prefix), |bytes| fold_bytes(bytes));
    ((u64::from(ending.wrapping_mul(0x9E37_79B1)) * 8 * bitmap_bytes as u64) >> 32) as usize
}

#[inline(always)]
fn has_selected_ending(endings: &[u8], prefix: &[u8]) -> bool {
    let index = hash_ending(prefix, endings.len());
    endings[index / 8] >> (index % 8) & 1 == 1
}

#[inline(always)]
fn hash_prefix(prefix: &[u8], salt: u64) -> KeyHash {
    KeyHash::of(prefix).mix_salt(salt)
}
