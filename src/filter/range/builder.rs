//! Builds a range filter, and divides its bits between the positions and the hashed prefixes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::elias_fano::EliasFano;
use super::filter::RangeFilter;
use super::partition::partition_keys;
use super::prefixes::PrefixSet;
use super::segments::{MAX_RESOLUTION, MIN_RESOLUTION, SEGMENT_BYTES, Segments, compute_position};
use super::sorted_keys::SortedKeys;
use crate::error::{Error, Result, check_range};
use crate::filter::check_bits_per_key;

/// One segment and the padding of the positions are beyond the budget, or a few keys would get no bits.
const FIXED_BYTES: usize = SEGMENT_BYTES + 20;
/// The segments take at most one in this many of the bytes.
const SEGMENTS_SIZE_RATIO: usize = 8;
/// Keys are clustered if, with at least this many positions for each, over one in `CLUSTERED_KEY_RATIO`
/// has the position of the key before it. For uniform keys that is one in 2,048.
const CLUSTER_TEST_POSITIONS_PER_KEY: u64 = 1 << 10;
const CLUSTERED_KEY_RATIO: usize = 16;
/// With clustered keys, the positions get at most one in this many of the bytes that the segments leave.
const POSITIONS_SIZE_RATIO: usize = 4;
/// The search for a resolution ends once it is within one part in this many.
const RESOLUTION_TOLERANCE_RATIO: u64 = 32;

/// Builds a [`RangeFilter`] from keys in ascending order. It holds them, front-coded, until then.
///
/// ```
/// use skipstone::filter::RangeFilterBuilder;
///
/// let mut builder = RangeFilterBuilder::new();
/// for number in (0..10_000_u64).map(|index| index * 1000) {
///     builder.add_key(number.to_be_bytes())?;
/// }
/// let filter = builder.build(16.0)?;
/// assert!(!filter.may_contain_range(5100_u64.to_be_bytes()..5900_u64.to_be_bytes()));
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Default)]
pub struct RangeFilterBuilder {
    keys: SortedKeys,
    salt: u64,
}

impl RangeFilterBuilder {
    /// A builder with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Filters with different salts have independent false positives among their hashed prefixes.
    pub(crate) fn with_salt(salt: u64) -> Self {
        Self { salt, ..Self::default() }
    }

    /// Adds the next key. It is an error if `key` is less than the last one. A repeat is ignored.
    pub fn add_key(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        let key = key.as_ref();
        match self.keys.get_last_key() {
            Some(last_key) if key == last_key => return Ok(()),
            Some(last_key) if key < last_key => {
                let expected =
                    format!("at least the previous key, \"{}\"", last_key.escape_ascii());
                return Err(Error::invalid(
                    "a range filter's key",
                    format!("\"{}\"", key.escape_ascii()),
                    expected,
                ));
            }
            _ => {}
        }
        check_range("a range filter's key length", key.len() as u64, 0..=u32::MAX.into())?;
        check_range(
            "a range filter's key count",
            self.keys.len() as u64 + 1,
            1..=EliasFano::MAX_COUNT,
        )?;
        self.keys.push(key);
        Ok(())
    }

    /// Replaces each key with the result of `convert`, which must preserve their order.
    pub(crate) fn convert_keys(&mut self, convert: impl Fn(&[u8]) -> Cow<[u8]>) {
        std::mem::take(&mut self.keys).visit_keys(0, |key, _| self.keys.push(&convert(key)));
    }

    /// Builds the filter. `bits_per_key` is from 0 to 64. The filter may be larger than that by
    /// [`MAX_OVERHEAD_BYTES`](RangeFilter::MAX_OVERHEAD_BYTES) and the prefix that all keys share.
    pub fn build(&self, bits_per_key: f64) -> Result<RangeFilter> {
        check_bits_per_key("range_filter_bits_per_key", bits_per_key)?;
        let (keys, common_prefix) = (&self.keys, self.keys.find_common_prefix());
        let skip_len = common_prefix.len();
        let budget_bytes = (keys.len() as f64 * bits_per_key / 8.0) as usize;
        let (mut segments, ranges) =
            partition_keys(keys, skip_len, budget_bytes / SEGMENTS_SIZE_RATIO);
        if ranges.is_empty() {
            segments.push(&[], &[], 0);
        }
        let fractions = KeyFractions::new(keys, skip_len, &segments, ranges);

        let mut available_bytes =
            (budget_bytes + FIXED_BYTES).saturating_sub(segments.size_bytes());
        let uniform_resolution = fractions.choose_uniform_resolution(available_bytes as u64);
        let prefixes = (fractions.is_clustered(uniform_resolution))
            .then(|| {
                let position_bytes =
                    fractions.compute_max_bytes().min(available_bytes / POSITIONS_SIZE_RATIO);
                PrefixSet::build(keys, skip_len, available_bytes - position_bytes, self.salt)
            })
            .flatten();
        available_bytes =
            available_bytes.saturating_sub(prefixes.as_ref().map_or(0, PrefixSet::size_bytes));

        let resolution = fractions.choose_resolution(available_bytes as u64);
        let mut positions = Vec::with_capacity(keys.len());
        fractions.visit_positions(resolution, |position| positions.push(position));
        let positions = EliasFano::new(&positions, segments.len() as u64 * resolution);
        Ok(RangeFilter {
            common_prefix: common_prefix.into(),
            max_suffix_len: (keys.get_max_key_len() - skip_len) as u64,
            segments,
            resolution,
            positions,
            prefixes,
        })
    }
}

impl fmt::Debug for RangeFilterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeFilterBuilder").field("key_count", &self.keys.len()).finish()
    }
}

/// Where each key lies within its segment, from which its position follows at any resolution.
struct KeyFractions {
    fractions: Vec<f64>,
    /// The indexes of each segment's keys.
    ranges: Vec<Range<usize>>,
}

impl KeyFractions {
    fn new(
        keys: &SortedKeys,
        skip_len: usize,
        segments: &Segments,
        ranges: Vec<Range<usize>>,
    ) -> Self {
        let (mut fractions, mut segment_index) = (Vec::with_capacity(keys.len()), 0);
        keys.visit_keys(skip_len, |key, _| {
            segment_index += usize::from(fractions.len() == ranges[segment_index].end);
            fractions.push(segments.interpolate(segment_index, key));
        });
        Self { fractions, ranges }
    }

    /// Calls `visit` with each distinct position, in ascending order.
    fn visit_positions(&self, resolution: u64, mut visit: impl FnMut(u64)) {
        let mut previous = None;
        for (segment_index, range) in self.ranges.iter().enumerate() {
            for &fraction in &self.fractions[range.clone()] {
                let position = compute_position(segment_index, fraction, resolution);
                if previous.replace(position) != Some(position) {
                    visit(position);
                }
            }
        }
    }

    fn count_positions(&self, resolution: u64) -> usize {
        let mut count = 0;
        self.visit_positions(resolution, |_| count += 1);
        count
    }

    fn is_clustered(&self, min_resolution: u64) -> bool {
        let key_count = self.fractions.len();
        let resolution =
            key_count as u64 * CLUSTER_TEST_POSITIONS_PER_KEY / self.ranges.len().max(1) as u64;
        let position_count = self.count_positions(resolution.clamp(min_resolution, MAX_RESOLUTION));
        key_count - position_count > key_count / CLUSTERED_KEY_RATIO
    }

    /// The size of the positions at the greatest resolution.
    fn compute_max_bytes(&self) -> usize {
        let universe = self.ranges.len() as u64 * MAX_RESOLUTION;
        EliasFano::compute_size_bytes(self.count_positions(MAX_RESOLUTION) as u64, universe)
            as usize
    }

    fn fits(&self, position_count: usize, resolution: u64, max_bytes: u64) -> bool {
        let universe = self.ranges.len() as u64 * resolution;
        EliasFano::compute_size_bytes(position_count as u64, universe) <= max_bytes
    }

    /// About the greatest resolution at which a position for every key would fit `max_bytes`.
    fn choose_uniform_resolution(&self, max_bytes: u64) -> u64 {
        search_resolution(MIN_RESOLUTION, |resolution| {
            self.fits(self.fractions.len(), resolution, max_bytes)
        })
    }

    /// About the greatest resolution at which the distinct positions fit `max_bytes`.
    fn choose_resolution(&self, max_bytes: u64) -> u64 {
        let (key_count, resolution) =
            (self.fractions.len(), self.choose_uniform_resolution(max_bytes));
        // Where nearly all positions are distinct, a search that counts them would gain nothing.
        if key_count - self.count_positions(resolution) <= key_count / 256 {
            return resolution;
        }
        search_resolution(resolution, |resolution| {
            self.fits(self.count_positions(resolution), resolution, max_bytes)
        })
    }
}

/// A binary search on a logarithmic scale. It returns `low` if no greater resolution `fits`.
fn search_resolution(mut low: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut high = MAX_RESOLUTION;
    while high - low > 1 + low / RESOLUTION_TOLERANCE_RATIO {
        let middle = ((u128::from(low) * u128::from(high)).isqrt() as u64).max(low + 1);
        if fits(middle) { low = middle } else { high = middle }
    }
    low
}
