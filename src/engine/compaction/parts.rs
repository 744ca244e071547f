//! Divides a subcompaction into parts of about equal size, which threads merge at the same time. Their key
//! ranges don't overlap, so their tables form one run, and are committed together.

use crate::engine::format::KeyRange;
use crate::engine::table::sample_entry;
use crate::engine::version::SortedRun;
use crate::error::Result;

/// Each input table gives this many keys from which the bounds of the parts are chosen.
const SAMPLES_PER_TABLE: u64 = 32;

/// Splits `range` into at most `max_part_count` ranges, in each of which `runs` have at least about `min_part_bytes`.
pub fn split_into_parts(
    runs: &[SortedRun],
    range: &KeyRange,
    max_part_count: u64,
    min_part_bytes: u64,
) -> Result<Vec<KeyRange>> {
    let mut samples = Vec::new();
    for table in runs.iter().flat_map(|run| run.tables.iter()).filter(|_| max_part_count > 1) {
        let stride_bytes = table.metadata.properties.data_bytes / SAMPLES_PER_TABLE;
        for index in 0..SAMPLES_PER_TABLE {
            let entry = sample_entry(table, index * stride_bytes + stride_bytes / 2)?;
            samples.extend(
                entry
                    .filter(|entry| range.contains(&entry.key))
                    .map(|entry| (entry.key, stride_bytes)),
            );
        }
    }
    Ok(choose_ranges(samples, range, max_part_count, min_part_bytes))
}

/// Each of `samples` is a key in `range`, and the bytes that it stands for.
fn choose_ranges(
    mut samples: Vec<(Vec<u8>, u64)>,
    range: &KeyRange,
    max_part_count: u64,
    min_part_bytes: u64,
) -> Vec<KeyRange> {
    samples.sort();
    let total_bytes: u64 = samples.iter().map(|(_, bytes)| bytes).sum();
    let part_count = (total_bytes / min_part_bytes).clamp(1, max_part_count);
    let (mut parts, mut start, mut preceding_bytes) = (Vec::new(), range.start.clone(), 0);
    for (key, bytes) in samples {
        let next_part_number = parts.len() as u64 + 1;
        if next_part_number < part_count
            && preceding_bytes >= total_bytes / part_count * next_part_number
            && key > start
        {
            parts.push(KeyRange {
                start: std::mem::replace(&mut start, key.clone()),
                end: Some(key),
            });
        }
        preceding_bytes += bytes;
    }
    parts.push(KeyRange { start, end: range.end.clone() });
    parts
}

#[test]
fn parts_have_equal_sizes_and_no_less_than_the_minimum() {
    let choose_starts = |keys: &[u8], max_part_count, min_part_bytes| {
        let samples = keys.iter().map(|&key| (vec![key], 10)).collect();
        let parts = choose_ranges(samples, &KeyRange::default(), max_part_count, min_part_bytes);
        assert!(
            parts.array_windows().all(|[lower, upper]| lower.end.as_ref() == Some(&upper.start))
        );
        parts.into_iter().flat_map(|part| part.start).collect::<Vec<u8>>()
    };
    assert_eq!(choose_starts(b"fedcba", 3, 10), b"ce");
    assert_eq!(choose_starts(b"abcdef", 8, 30), b"d");
    assert_eq!(choose_starts(b"abcdef", 8, 40), b"");
    assert_eq!(choose_starts(b"aaaaab", 3, 10), b"ab");
}
