//! The range filter's probe, and its serialized form:
//!
//! ```text
//! | layout: u8 | common prefix: string | longest suffix: varint | segments | resolution: varint | positions | prefixes, if any | crc: u32 |
//! ```

use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::builder::RangeFilterBuilder;
use super::elias_fano::EliasFano;
use super::prefixes::PrefixSet;
use super::segments::{MAX_RESOLUTION, MIN_RESOLUTION, Segments, compute_position, strip_prefix};
use crate::coding::{Decoder, Encode, append_checksum, shared_len, verify_checksum};
use crate::error::Result;
use crate::filter::Verdict;

/// The first byte of the serialized form. Another layout would get another value.
const LAYOUT: u8 = 1;
/// An exclusive end of up to this length is made inclusive, in a buffer on the stack.
const MAX_DECREMENTED_BYTES: usize = 32;

/// An immutable filter that can prove that a key range, or a prefix, holds no key of a set.
///
/// Keys are byte strings of any length, in lexicographic order, so write integers big-endian. It
/// has no false negatives. A range that starts or ends very near a key is usually a false positive.
///
/// ```
/// use skipstone::filter::RangeFilter;
///
/// let keys = (0..1000).map(|number| format!("user/{:06}/name", number * 100));
/// let filter = RangeFilter::from_keys(16.0, keys)?;
/// let loaded = RangeFilter::from_bytes(&filter.to_bytes()).expect("the bytes are valid");
/// assert!(loaded.may_contain_prefix("user/004200/"));
/// assert!(!loaded.may_contain_prefix("user/004250/"));
/// assert!(!loaded.may_contain_range("user/004210".."user/004290"));
/// # Ok::<(), skipstone::Error>(())
/// ```
pub struct RangeFilter {
    /// All keys start with it, and the other fields describe what follows it.
    pub(super) common_prefix: Box<[u8]>,
    pub(super) max_suffix_len: u64,
    pub(super) segments: Segments,
    /// The number of positions in each segment.
    pub(super) resolution: u64,
    pub(super) positions: EliasFano,
    pub(super) prefixes: Option<PrefixSet>,
}

impl RangeFilter {
    /// The most that [`to_bytes`](Self::to_bytes) has beyond the bits per key and the prefix that
    /// all keys share.
    pub const MAX_OVERHEAD_BYTES: usize = 128;

    /// Builds the filter of `keys`, which may be in any order and have duplicates. For sorted keys,
    /// a [`RangeFilterBuilder`] takes less memory. `bits_per_key` is from 0 to 64.
    pub fn from_keys(
        bits_per_key: f64,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Self> {
        let (mut keys, mut builder) = (Vec::from_iter(keys), RangeFilterBuilder::new());
        keys.sort_unstable_by(|a, b| a.as_ref().cmp(b.as_ref()));
        keys.into_iter().try_for_each(|key| builder.add_key(key))?;
        builder.build(bits_per_key)
    }

    /// Whether a key of the set can lie in `range`.
    pub fn may_contain_range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> bool {
        let append_zero = |key: &K| [key.as_ref(), &[0]].concat();
        let (after_start, after_end);
        let start = match range.start_bound() {
            Bound::Included(key) => key.as_ref(),
            Bound::Excluded(key) => {
                after_start = append_zero(key);
                &after_start
            }
            Bound::Unbounded => &[],
        };
        let end = match range.end_bound() {
            Bound::Included(key) => {
                after_end = append_zero(key);
                Some(&after_end[..])
            }
            Bound::Excluded(key) => Some(key.as_ref()),
            Bound::Unbounded => None,
        };
        end.is_none_or(|end| start < end) && self.check(start, end) == Verdict::Maybe
    }

    /// Whether a key of the set can start with `prefix`.
    pub fn may_contain_prefix(&self, prefix: impl AsRef<[u8]>) -> bool {
        let prefix = prefix.as_ref();
        let last_index = prefix.iter().rposition(|&byte| byte < u8::MAX);
        let end = last_index.map(|index| [&prefix[..index], &[prefix[index] + 1]].concat());
        self.check(prefix, end.as_deref()) == Verdict::Maybe
    }

    /// Whether a key can lie in `start..end`. An `end` of `None` is past every key.
    #[inline]
    pub(crate) fn check(&self, start: &[u8], end: Option<&[u8]>) -> Verdict {
        let prefix = &*self.common_prefix;
        let start = match strip_prefix(start, prefix) {
            Some(suffix) => suffix,
            None if start < prefix => &[],
            None => return Verdict::RuledOut,
        };
        let end = match end.map(|end| (end, strip_prefix(end, prefix))) {
            Some((end, None)) if end < prefix => return Verdict::RuledOut,
            end => end.and_then(|(_, suffix)| suffix),
        };
        let mut buffer = [0; MAX_DECREMENTED_BYTES];
        let last = end.map(|end| self.find_last_key(end, &mut buffer));
        let may_contain = self.has_position_in(start, last)
            && (self.prefixes.as_ref())
                .is_none_or(|prefixes| prefixes.may_contain(find_range_prefix(start, end)));
        if may_contain { Verdict::Maybe } else { Verdict::RuledOut }
    }

    /// A bound that no key below `end` exceeds. Among dense keys of one length, `end` is often a
    /// stored key, whose position must not count.
    #[inline(always)]
    fn find_last_key<'a>(&self, end: &'a [u8], buffer: &'a mut [u8]) -> &'a [u8] {
        match (end.last(), buffer.get_mut(..end.len())) {
            (Some(1..), Some(last)) if end.len() as u64 == self.max_suffix_len => {
                last.copy_from_slice(end);
                last[end.len() - 1] -= 1;
                last
            }
            _ => end,
        }
    }

    /// Whether a position lies from that of `start` through that of `end`.
    #[inline(always)]
    fn has_position_in(&self, start: &[u8], end: Option<&[u8]>) -> bool {
        let Self { segments, resolution, .. } = self;
        let first_index = segments.find_segment(start);
        let last = match end {
            Some(end) => {
                let last_index =
                    first_index + usize::from(segments.starts_by(first_index + 1, end));
                if last_index > first_index && segments.starts_by(last_index + 1, end) {
                    // The range holds a whole segment.
                    return true;
                }
                compute_position(last_index, segments.interpolate(last_index, end), *resolution)
            }
            None => segments.len() as u64 * resolution - 1,
        };
        let first =
            compute_position(first_index, segments.interpolate(first_index, start), *resolution);
        self.positions.intersects(first, last)
    }

    /// The sizes of the filter's parts, by name.
    pub(crate) fn list_counts(&self) -> [(&'static str, u64); 4] {
        [
            ("segments", self.segments.len() as u64),
            ("resolution", self.resolution),
            ("positions", self.positions.count_values()),
            ("hashed prefix bytes", self.prefixes.as_ref().map_or(0, PrefixSet::size_bytes) as u64),
        ]
    }

    /// The filter as a checksummed block, which is the same on every CPU. In memory it takes about
    /// as many bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = vec![LAYOUT];
        out.put_string(&self.common_prefix);
        out.put_varint(self.max_suffix_len);
        self.segments.encode(&mut out);
        out.put_varint(self.resolution);
        self.positions.encode(&mut out);
        self.prefixes.iter().for_each(|prefixes| prefixes.encode(&mut out));
        append_checksum(&mut out, 0);
        out
    }

    /// Parses the output of [`to_bytes`](Self::to_bytes). `None` means that the bytes are corrupt.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let input = &mut Decoder(verify_checksum(bytes)?);
        input.u8().filter(|&layout| layout == LAYOUT)?;
        let (common_prefix, max_suffix_len) = (input.string()?.into(), input.varint()?);
        let segments = Segments::decode(input)?;
        let resolution =
            input.varint().filter(|count| (MIN_RESOLUTION..=MAX_RESOLUTION).contains(count))?;
        let positions = EliasFano::decode(input, segments.len() as u64 * resolution)?;
        let prefixes = if input.0.is_empty() { None } else { Some(PrefixSet::decode(input)?) };
        input.0.is_empty().then_some(Self {
            common_prefix,
            max_suffix_len,
            segments,
            resolution,
            positions,
            prefixes,
        })
    }
}

/// The bytes that every key in `start..end` starts with.
#[inline]
fn find_range_prefix<'a>(start: &'a [u8], end: Option<&[u8]>) -> &'a [u8] {
    let shared_len = end.map_or(0, |end| shared_len(start, end));
    let len = match (start.get(shared_len), end.map(|end| &end[shared_len..])) {
        // No key in `ab..ac` starts with `ac`.
        (Some(&byte), Some(&[end_byte])) if byte.checked_add(1) == Some(end_byte) => shared_len + 1,
        (_, Some(_)) => return &start[..shared_len],
        (_, None) => 0,
    };
    &start[..len + start[len..].iter().take_while(|&&byte| byte == u8::MAX).count()]
}

impl fmt::Debug for RangeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RangeFilter ")?;
        f.debug_map().entries(self.list_counts()).finish()
    }
}
