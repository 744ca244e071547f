//! A filter of any kind. It is probed in its serialized form, which is self-describing:
//!
//! ```text
//! | body | entries: u64 | parameter: u8 | kind: u8 | hash: u8 | prefix rule: 3 bytes | crc: u32 |
//! ```
//!
//! The body comes first, so that it is aligned to a cache line. Each kind defines its body's
//! layout. The high four bits of `kind` are the version of that layout.

use std::fmt;
use std::sync::OnceLock;

use super::Verdict;
use super::cpu::Cpu;
use super::evidence::Evidence;
use super::hash::{HashParameters, KeyHash, TableHasher};
use super::kinds::{AnyKind, Dimensions, FilterKind};
use super::prefix::PrefixRule;
use super::spec::FilterSpec;
use crate::coding::{CHECKSUM_BYTES, Decoder, verify_checksum, write_checksum};
use crate::error::Result;
use crate::memory::{CACHE_LINE_BYTES, Zeroed};

const TRAILER_BYTES: usize = 14 + CHECKSUM_BYTES;
/// The maximum size of a block beyond its bits per key.
pub const MAX_OVERHEAD_BYTES: u64 = (CACHE_LINE_BYTES + TRAILER_BYTES) as u64;
/// The block does not name its hash function: that is [`KeyHash::of`], or its table's.
const HASH_IMPLICIT: u8 = 1;
/// The body is followed by `| seed: u64 | salt: u64 |`, the parameters of a table's hash function.
const HASH_EXPLICIT: u8 = 2;

/// An immutable filter over a set of keys.
pub struct Filter {
    layout: AnyKind,
    block: Zeroed<u8>,
    kind: FilterKind,
    dimensions: Dimensions,
    prefix: Option<PrefixRule>,
    hasher: TableHasher,
    share_of_bits_set: OnceLock<f64>,
}

impl Filter {
    /// What [`as_bytes`](Self::as_bytes) has beyond the [`body`](Self::body).
    pub const TRAILER_BYTES: usize = TRAILER_BYTES;

    /// Builds the filter of the distinct keys that have these `hashes`.
    ///
    /// `bits_per_key` is from 0 to 64. The size is rounded up, by one cache line at most, and the
    /// block has [`TRAILER_BYTES`](Self::TRAILER_BYTES) more. A set that `kind` cannot hold well gets a `Bloom` filter.
    pub fn build(kind: FilterKind, bits_per_key: f64, hashes: &[KeyHash]) -> Result<Self> {
        Self::validate_and_build(FilterSpec { kind, bits_per_key, ..FilterSpec::default() }, hashes)
    }

    /// Like [`build`](Self::build), from the keys themselves, in any order and with any duplicates.
    pub fn from_keys(
        kind: FilterKind,
        bits_per_key: f64,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Self> {
        let mut hashes = Vec::from_iter(keys.into_iter().map(|key| KeyHash::of(key.as_ref())));
        hashes.sort_unstable_by_key(|hash| hash.0);
        hashes.dedup();
        Self::build(kind, bits_per_key, &hashes)
    }

    /// As [`build`](Self::build), but each key sets `count` bits of a `Bloom` or `Classic` filter, from 1 to 32.
    pub fn build_with_hashes(
        kind: FilterKind,
        bits_per_key: f64,
        count: u32,
        hashes: &[KeyHash],
    ) -> Result<Self> {
        Self::validate_and_build(
            FilterSpec { kind, bits_per_key, hashes: Some(count), prefix: None },
            hashes,
        )
    }

    fn validate_and_build(spec: FilterSpec, hashes: &[KeyHash]) -> Result<Self> {
        spec.check().map(|()| Self::new(spec, hashes.len(), hashes, Cpu::detect()))
    }

    pub(super) fn new(spec: FilterSpec, keys: usize, hashes: &[KeyHash], cpu: Cpu) -> Self {
        let FilterSpec { kind, prefix, .. } = spec;
        let (entries, body_bytes) =
            (hashes.len() as u64, kind.body_bytes(keys as u64, spec.bits_per_key));
        for (layout, dimensions) in spec.iter_layouts(body_bytes, entries, cpu) {
            let mut block = Zeroed::new(body_bytes + TRAILER_BYTES);
            if layout.fill(&mut block, hashes) {
                return Self::write_trailer(layout, block, kind, dimensions, prefix);
            }
        }
        // A `Bloom` build never fails.
        Self::new(spec.to_bloom(), keys, hashes, cpu)
    }

    /// The [`predicted_rate`](Self::predicted_rate) of a block of `size_bytes` that was built with
    /// `spec`, if it holds no prefixes.
    pub(crate) fn predict_rate(spec: FilterSpec, key_count: u64, size_bytes: u64) -> f64 {
        let body_bytes = (size_bytes as usize).saturating_sub(TRAILER_BYTES);
        let find_layout = |spec: FilterSpec| {
            let is_valid =
                body_bytes > 0 && body_bytes.is_multiple_of(spec.kind.properties().unit_bytes);
            is_valid.then(|| spec.iter_layouts(body_bytes, key_count, Cpu::default()).next())?
        };
        let layout = find_layout(spec).or_else(|| find_layout(spec.to_bloom()));
        layout.map_or(1.0, |(layout, _)| layout.predicted_rate(key_count as f64))
    }

    /// Writes the trailer of a `block` whose body is filled.
    pub(super) fn write_trailer(
        layout: AnyKind,
        mut block: Zeroed<u8>,
        kind: FilterKind,
        dimensions: Dimensions,
        prefix: Option<PrefixRule>,
    ) -> Self {
        let Dimensions { body_bytes, entries, parameter, layout_version } = dimensions;
        let descriptor = [parameter, layout_version << 4 | kind as u8, HASH_IMPLICIT];
        let fields =
            [&entries.to_le_bytes()[..], &descriptor, &PrefixRule::to_bytes(prefix)].concat();
        block[body_bytes..][..fields.len()].copy_from_slice(&fields);
        write_checksum(&mut block);
        let (hasher, share_of_bits_set) = Default::default();
        Self { layout, block, kind, dimensions, prefix, hasher, share_of_bits_set }
    }

    /// Parses the output of [`as_bytes`](Self::as_bytes). `None` means that the bytes are corrupt.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut block = Zeroed::new(bytes.len());
        block.copy_from_slice(bytes);
        Self::from_block(block)
    }

    pub(crate) fn from_block(block: Zeroed<u8>) -> Option<Self> {
        let content = verify_checksum(&block)?;
        let (mut body, trailer) =
            content.split_at_checked(block.len().checked_sub(TRAILER_BYTES)?)?;
        let mut trailer = Decoder(trailer);
        let entries = trailer.u64()?;
        let [parameter, kind, hash] = trailer.array()?;
        let hash_parameters = match hash {
            HASH_IMPLICIT => None,
            HASH_EXPLICIT => {
                let mut input = Decoder(body.split_off(body.len().checked_sub(16)?..)?);
                Some(HashParameters { seed: input.u64()?, salt: input.u64()? })
            }
            _ => return None,
        };
        let (body_bytes, hasher) =
            (Some(body.len()).filter(|&len| len > 0)?, TableHasher::new(hash_parameters, None));
        let dimensions = Dimensions { body_bytes, entries, parameter, layout_version: kind >> 4 };
        let kind = FilterKind::from_byte(kind & 0xF)
            .filter(|kind| dimensions.layout_version <= kind.properties().layout_version)?;
        let prefix = PrefixRule::from_bytes(trailer.array()?)?;
        let is_whole_units = body_bytes.is_multiple_of(kind.properties().unit_bytes);
        let layout = AnyKind::new(kind, dimensions, Cpu::detect()).filter(|_| is_whole_units)?;
        Some(Self {
            layout,
            block,
            kind,
            dimensions,
            prefix,
            hasher,
            share_of_bits_set: OnceLock::new(),
        })
    }

    /// Copies a table's filter, with the table's hash function, so that it works by itself.
    pub(crate) fn copy_with_hash(&self, parameters: Option<HashParameters>) -> Option<Self> {
        let Some(HashParameters { seed, salt }) = parameters else {
            return Self::from_bytes(&self.block);
        };
        let (body, trailer) = self.block.split_at(self.block.len() - TRAILER_BYTES);
        let mut bytes = [body, &seed.to_le_bytes(), &salt.to_le_bytes(), trailer].concat();
        let hash_index =
            bytes.len() - CHECKSUM_BYTES - size_of_val(&PrefixRule::to_bytes(None)) - 1;
        bytes[hash_index] = HASH_EXPLICIT;
        write_checksum(&mut bytes);
        Self::from_bytes(&bytes)
    }

    /// The hash of `key` for [`check`](Self::check). It is [`KeyHash::of`], except in a filter from
    /// [`Db::table_filter`](crate::Db::table_filter), which uses its store's secret.
    #[inline]
    pub fn hash_key(&self, key: impl AsRef<[u8]>) -> KeyHash {
        self.hasher.hash_key(key.as_ref())
    }

    /// Whether [`hash_key`](Self::hash_key) is [`KeyHash::of`].
    pub(super) fn has_default_hash(&self) -> bool {
        self.hasher.get_parameters().is_none()
    }

    /// The filter as a checksummed block, which is the same on every CPU.
    pub fn as_bytes(&self) -> &[u8] {
        &self.block
    }

    /// The block without its trailer. For `SplitBlock` this is a bitset that Parquet can read, if the
    /// filter was built from XXH64 hashes. [`KeyHash::of`] and a store use XXH3.
    ///
    /// ```
    /// use skipstone::filter::{Filter, FilterKind, KeyHash};
    /// use xxhash_rust::xxh64::xxh64;
    ///
    /// let hashes = ["hello", "parquet"].map(|key| KeyHash(xxh64(key.as_bytes(), 0)));
    /// let filter = Filter::build(FilterKind::SplitBlock, 10.0, &hashes)?;
    /// assert_eq!(filter.body().len(), 32);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn body(&self) -> &[u8] {
        &self.block[..self.dimensions.body_bytes]
    }

    /// Whether `key` can be in the set.
    #[inline]
    pub fn may_contain(&self, key: impl AsRef<[u8]>) -> bool {
        self.check(self.hash_key(key)) == Verdict::Maybe
    }

    /// Whether the key with this hash can be in the set.
    #[inline(always)]
    pub fn check(&self, hash: KeyHash) -> Verdict {
        if self.layout.may_contain(&self.block, hash) { Verdict::Maybe } else { Verdict::RuledOut }
    }

    /// The bits or slots that [`check`](Self::check) tests for this hash.
    pub fn evidence(&self, hash: KeyHash) -> Evidence {
        self.layout.evidence(&self.block, hash)
    }

    /// Whether a key that starts with `bytes` can be in the set. `None` if the filter cannot say,
    /// because it holds no prefixes, or `bytes` are less than a whole one.
    pub(crate) fn check_prefix(&self, bytes: &[u8], hasher: &TableHasher) -> Option<Verdict> {
        Some(self.check(hasher.hash_prefix(self.prefix?.extract_prefix(bytes)?)))
    }

    /// Prefetches the memory that [`check`](Self::check) will read for this hash.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: KeyHash) {
        self.layout.prefetch(&self.block, hash);
    }

    /// Calls `probe`: inlined for the default kind, and otherwise out of line. That keeps the
    /// dispatch over all kinds, and their code, out of the read path.
    #[inline(always)]
    pub(crate) fn dispatch_with_bloom_inlined<T>(
        &self,
        probe: impl FnOnce(&Self, KeyHash) -> T,
        hash: KeyHash,
    ) -> T {
        #[inline(never)]
        fn call_out_of_line<T>(
            probe: impl FnOnce(&Filter, KeyHash) -> T,
            filter: &Filter,
            hash: KeyHash,
        ) -> T {
            probe(filter, hash)
        }
        match self.layout {
            AnyKind::Bloom(_) => probe(self, hash),
            _ => call_out_of_line(probe, self, hash),
        }
    }

    /// The filter's kind.
    pub fn kind(&self) -> FilterKind {
        self.kind
    }

    /// Whether a rebuild would give the filter a newer layout.
    pub(crate) fn has_old_layout(&self) -> bool {
        self.dimensions.layout_version < self.kind.properties().layout_version
    }

    pub(crate) fn prefix_rule(&self) -> Option<PrefixRule> {
        self.prefix
    }

    /// How many bits each key sets, in a `Bloom` or `Classic` filter.
    pub fn hashes(&self) -> Option<u32> {
        self.kind.properties().has_hashes.then_some(self.dimensions.parameter.into())
    }

    /// The fraction of the body's bits that are set. It is about half in an optimal filter.
    #[doc(alias = "fill_ratio")]
    pub fn share_of_bits_set(&self) -> f64 {
        *self.share_of_bits_set.get_or_init(|| {
            let set: u64 = self.body().iter().map(|byte| u64::from(byte.count_ones())).sum();
            set as f64 / (8.0 * self.body().len() as f64)
        })
    }

    /// The false-positive rate that the filter's formula predicts for its actual size.
    pub fn predicted_rate(&self) -> f64 {
        self.layout.predicted_rate(self.dimensions.entries as f64)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.kind).field(&self.dimensions).finish()
    }
}

#[test]
fn vector_and_portable_code_build_the_same_bytes_and_give_the_same_verdicts() {
    let mut random = fastrand::Rng::with_seed(3);
    let hashes: Vec<_> = (0..20_000).map(|_| KeyHash(random.u64(..))).collect();
    for (&kind, count) in FilterKind::ALL.iter().flat_map(|kind| (1..=32).map(move |n| (kind, n))) {
        let bits_per_key = 1.5 + f64::from(count) / 3.0;
        let spec = FilterSpec { kind, bits_per_key, hashes: Some(count), prefix: None };
        let [portable, vector] = [Cpu::default(), Cpu::detect()]
            .map(|cpu| Filter::new(spec, 1000, &hashes[..1000], cpu));
        assert!(portable.as_bytes() == vector.as_bytes(), "{vector:?}");
        assert!(
            hashes.iter().all(|&hash| portable.check(hash) == vector.check(hash)),
            "{vector:?}"
        );
    }
}
