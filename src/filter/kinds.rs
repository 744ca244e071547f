//! The trait that each kind of filter implements, and the list of kinds.

use std::fmt;
use std::ops::RangeInclusive;

use super::cpu::Cpu;
use super::evidence::Evidence;
use super::hash::KeyHash;
use super::{bloom, classic, fuse, ribbon, split_block};

/// The maximum number of build attempts, for a kind whose build can fail.
const MAX_BUILD_ATTEMPTS: u8 = 8;

/// The parameters that a block stores beside the kind. They determine the body's layout.
#[derive(Clone, Copy, Debug)]
pub struct Dimensions {
    pub body_bytes: usize,
    /// The number of inserted hashes.
    pub entries: u64,
    /// The number of hashes of a Bloom filter, or the attempt that built another kind.
    pub parameter: u8,
    /// The [`Kind::LAYOUT_VERSION`] that the filter was built with.
    pub layout_version: u8,
}

/// The layout of one filter's body. Each `body` has at least eight more bytes after its end.
pub trait Kind: Sized {
    /// The body is a whole number of these.
    const UNIT_BYTES: usize;
    /// About how many more bits per key halve the false-positive rate.
    const BITS_PER_HALVING: f64;
    /// Whether the parameter is a number of hashes, which the user may choose.
    const HAS_HASHES: bool = false;
    /// The version of the layout that is built, from 0 to 15. Every earlier one must still be read.
    const LAYOUT_VERSION: u8 = 0;

    /// The parameters to try in order, at `_bits` bits per entry.
    fn parameters(_bits: f64) -> RangeInclusive<u8> {
        0..=MAX_BUILD_ATTEMPTS - 1
    }
    /// `None` if no filter of this kind has these dimensions, which may come from corrupt bytes.
    fn new(dimensions: Dimensions, cpu: Cpu) -> Option<Self>;
    /// Inserts `hashes` into a zeroed body, and returns whether the build succeeded.
    fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool;
    fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool;
    /// The bits or slots that `may_contain` tests.
    fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence;
    /// Prefetches what `may_contain` reads first.
    fn prefetch(&self, body: &[u8], hash: KeyHash);
    fn predicted_rate(&self, entries: f64) -> f64;
}

/// The constant properties of a filter kind.
pub struct KindProperties {
    pub name: &'static str,
    pub unit_bytes: usize,
    pub bits_per_halving: f64,
    pub has_hashes: bool,
    pub layout_version: u8,
    pub parameters: fn(f64) -> RangeInclusive<u8>,
}

macro_rules! kinds {
    ($($(#[$meta:meta])* $kind:ident = $byte:literal, $name:literal, $layout:ty;)*) => {
        /// The kinds of filter that a table can carry. The rates are those at 10 bits per key.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FilterKind {
            $($(#[$meta])* $kind = $byte,)*
        }

        impl FilterKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub(crate) fn properties(self) -> KindProperties {
                match self {
                    $(Self::$kind => KindProperties {
                        name: $name,
                        unit_bytes: <$layout>::UNIT_BYTES,
                        bits_per_halving: <$layout>::BITS_PER_HALVING,
                        has_hashes: <$layout>::HAS_HASHES,
                        layout_version: <$layout>::LAYOUT_VERSION,
                        parameters: <$layout>::parameters,
                    },)*
                }
            }
        }

        /// A layout of any kind. It has the methods of [`Kind`].
        #[repr(u8)]
        pub enum AnyKind {
            $($kind($layout),)*
        }

        impl AnyKind {
            pub fn new(kind: FilterKind, dimensions: Dimensions, cpu: Cpu) -> Option<Self> {
                match kind {
                    $(FilterKind::$kind => Kind::new(dimensions, cpu).map(Self::$kind),)*
                }
            }

            pub fn fill(&self, body: &mut [u8], hashes: &[KeyHash]) -> bool {
                match self { $(Self::$kind(layout) => layout.fill(body, hashes),)* }
            }

            #[inline(always)]
            pub fn may_contain(&self, body: &[u8], hash: KeyHash) -> bool {
                match self { $(Self::$kind(layout) => layout.may_contain(body, hash),)* }
            }

            #[inline(always)]
            pub fn prefetch(&self, body: &[u8], hash: KeyHash) {
                match self { $(Self::$kind(layout) => layout.prefetch(body, hash),)* }
            }

            pub fn evidence(&self, body: &[u8], hash: KeyHash) -> Evidence {
                match self { $(Self::$kind(layout) => layout.evidence(body, hash),)* }
            }

            pub fn predicted_rate(&self, entries: f64) -> f64 {
                match self { $(Self::$kind(layout) => layout.predicted_rate(entries),)* }
            }
        }
    };
}

// The name in Rust, the byte in a block, the name in flags, and the layout.
kinds! {
    /// A Bloom filter that keeps each key's bits in one 64-byte cache line: 0.97%.
    #[default]
    Bloom = 1, "bloom", bloom::Bloom;
    /// The textbook Bloom filter, whose bits lie anywhere in its array: 0.82%.
    Classic = 2, "classic", classic::Classic;
    /// The layout of Parquet's Bloom filter, which is the quickest to build: 1.3%. [`Filter::body`](super::Filter::body)
    /// shows how to build one that Parquet can read.
    SplitBlock = 3, "split-block", split_block::SplitBlock;
    /// A binary fuse filter, the successor of the xor filter: 0.2 to 0.3%. Under 400 keys it is
    /// built as `Bloom`.
    Fuse = 4, "fuse", fuse::Fuse;
    /// A Ribbon filter, which wastes the fewest reads: 0.11%. Under 160 keys it is built as `Bloom`.
    Ribbon = 5, "ribbon", ribbon::Ribbon;
}

impl FilterKind {
    /// The kind's name in flags and reports.
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// Whether it takes keys one at a time, as a [`BloomFilter`](super::BloomFilter).
    pub(crate) fn is_bloom(self) -> bool {
        matches!(self, Self::Bloom | Self::Classic | Self::SplitBlock)
    }

    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|&kind| kind as u8 == byte)
    }
}

impl fmt::Display for FilterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
