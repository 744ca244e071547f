//! Divides the keys into segments.

use std::ops::Range;

use super::alphabet::Alphabet;
use super::segments::{MAX_SEGMENT_COUNT, Segments};
use super::sorted_keys::SortedKeys;
use crate::coding::shared_len;

/// A segment has up to this many keys, unless the segments would then take too many bytes.
const SEGMENT_KEY_COUNT: usize = 512;
/// A segment ends early at a gap that would leave its keys less than one in this many positions.
const DOMINANT_GAP_RATIO: u64 = 16;

/// Returns segments that take at most `max_bytes`, or else a single one, and the keys of each.
/// Their boundaries leave out the first `skip_len` bytes, which all keys share.
pub fn partition_keys(
    keys: &SortedKeys,
    skip_len: usize,
    max_bytes: usize,
) -> (Segments, Vec<Range<usize>>) {
    let mut segments = Segments::new(Alphabet::learn(keys, skip_len));
    let (mut ranges, mut max_key_count) = (Vec::new(), SEGMENT_KEY_COUNT);
    let mut start = 0;
    while start < keys.len() {
        let is_single = max_key_count > 2 * keys.len().max(SEGMENT_KEY_COUNT);
        let end = match is_single {
            true => keys.len(),
            false => choose_segment_end(keys, start, max_key_count, segments.get_alphabet()),
        };
        let separator_len = match start {
            0 => 0,
            _ => keys.get_shared_lens()[start] as usize + 1 - skip_len,
        };
        let [first_key, last_key] = [start, end - 1].map(|index| keys.read_key(index));
        segments.push(&first_key[skip_len..], &last_key[skip_len..], separator_len);
        ranges.push(start..end);
        start = end;
        if !is_single && (segments.size_bytes() > max_bytes || segments.len() > MAX_SEGMENT_COUNT) {
            segments.clear();
            ranges.clear();
            (start, max_key_count) = (0, 2 * max_key_count);
        }
    }
    (segments, ranges)
}

/// A segment ends where adjacent keys share the fewest bytes. That keeps the next boundary short,
/// and the widest gaps between segments, where they take no positions.
fn choose_segment_end(
    keys: &SortedKeys,
    start: usize,
    max_key_count: usize,
    alphabet: &Alphabet,
) -> usize {
    let find_split =
        |indexes: Range<usize>| indexes.rev().min_by_key(|&index| keys.get_shared_lens()[index]);
    let end = match start + max_key_count {
        limit if limit >= keys.len() => keys.len(),
        limit => find_split(limit - max_key_count / 4..limit + 1).unwrap_or(limit),
    };
    let Some(split) =
        find_split(start + 1..end).filter(|_| end - start > DOMINANT_GAP_RATIO as usize)
    else {
        return end;
    };
    let samples = [start, split - 1, split, end - 1].map(|index| keys.read_key(index));
    let shared_len = shared_len(&samples[0], &samples[3]);
    let [first, before, after, last] = samples.map(|key| alphabet.read_number(&key[shared_len..]));
    let is_dominant = (before - first) + (last - after) < (last - first) / DOMINANT_GAP_RATIO;
    if is_dominant { split } else { end }
}
