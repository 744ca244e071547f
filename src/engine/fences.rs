//! Fence pointers: sorted keys that partition the key space, searched with few cache misses.
//!
//! A table uses fences to find the block for a key, and a `Version` to find the tables. They form a
//! static B-tree whose nodes hold no pointers and no keys, only a row of eight-byte
//! [`AbbreviatedKey`]s. Real keys share long prefixes, so a node abbreviates after the prefix that
//! all keys which reach it share. Overflow rows hold the following bytes, to break ties.

use std::ops::Range;

use crate::engine::format::{AbbreviatedKey, shared_len};

/// The children of a node. The fifteen abbreviated keys between them fill two cache lines.
const FAN_OUT: usize = 16;

#[repr(align(64))]
struct Row {
    /// Each is grouped with the keys that it tied with in all earlier rows, so the row is sorted.
    abbreviated_keys: [AbbreviatedKey; FAN_OUT - 1],
    /// The number of bytes of each fence that precede its abbreviated key.
    skip: u32,
    /// The index of the node's next row in `Fences::overflow_rows`.
    next: u32,
}

pub struct Fences {
    count: usize,
    /// The common prefix of all fences.
    prefix: Box<[u8]>,
    /// The first row of each node, by tree level. The root's level comes first.
    levels: Vec<Box<[Row]>>,
    overflow_rows: Vec<Row>,
}

impl Row {
    /// The rows of a node with these `fences`, from `skip` on until the longest has ended.
    fn build_chain(fences: &[&[u8]], mut skip: usize, overflow_rows: &mut Vec<Self>) -> Self {
        let mut groups = [0; FAN_OUT - 1];
        let mut row = |skip: usize, next: usize| {
            let mut abbreviated_keys = [AbbreviatedKey::MAX; FAN_OUT - 1];
            for (index, fence) in fences.iter().enumerate() {
                abbreviated_keys[index] =
                    AbbreviatedKey::new(fence, skip).with_group(groups[index]);
                groups[index] =
                    if index > 0 && abbreviated_keys[index] == abbreviated_keys[index - 1] {
                        groups[index - 1]
                    } else {
                        index
                    };
            }
            Self { abbreviated_keys, skip: skip as u32, next: next as u32 }
        };
        let first = row(skip, overflow_rows.len());
        let longest = fences.iter().map(|fence| fence.len()).max().unwrap_or(0);
        while skip + AbbreviatedKey::BYTES < longest {
            skip += AbbreviatedKey::BYTES;
            overflow_rows.push(row(skip, overflow_rows.len() + 1));
        }
        first
    }

    /// How many keys of the row are below `abbreviated_key`: two branchless rounds of three
    /// comparisons.
    #[inline]
    fn count_below(&self, abbreviated_key: AbbreviatedKey) -> usize {
        let count_less = |indexes: [usize; 3]| {
            indexes.iter().filter(|&&index| self.abbreviated_keys[index] < abbreviated_key).count()
        };
        let quarter = 4 * count_less([3, 7, 11]);
        quarter + count_less([quarter, quarter + 1, quarter + 2])
    }
}

impl Fences {
    /// `fences` must be in ascending order. Neighbours may be equal.
    pub fn new(fences: &[&[u8]]) -> Self {
        let prefix = match (fences.first(), fences.last()) {
            (Some(first), Some(last)) => &first[..shared_len(first, last)],
            _ => &[],
        };
        let (mut node_fences, mut overflow_rows) = (Vec::new(), Vec::new());
        // The node for the ranks from `rank` on has `stride` of them under each child. It is
        // reached only by keys between the fences on either side of those ranks.
        let mut build_node = |rank: usize, stride: usize| {
            node_fences.clear();
            node_fences
                .extend((1..FAN_OUT).map_while(|child| fences.get(rank + child * stride - 1)));
            let skip = match (fences[..rank].last(), fences.get(rank + stride * FAN_OUT - 1)) {
                (Some(below), Some(above)) => shared_len(below, above),
                _ => prefix.len(),
            };
            Row::build_chain(&node_fences, skip, &mut overflow_rows)
        };
        let level_count = fences.len().checked_ilog(FAN_OUT).map_or(0, |top| top + 1);
        let levels = (0..level_count).rev().map(|height| {
            let stride = FAN_OUT.pow(height);
            (0..=fences.len())
                .step_by(stride * FAN_OUT)
                .map(|rank| build_node(rank, stride))
                .collect()
        });
        let levels = levels.collect();
        overflow_rows.shrink_to_fit();
        Self { count: fences.len(), prefix: prefix.into(), levels, overflow_rows }
    }

    pub fn memory_bytes(&self) -> usize {
        let nodes: usize = self.levels.iter().map(|level| level.len()).sum();
        (nodes + self.overflow_rows.len()) * size_of::<Row>()
    }

    /// How many fences are at or below `key`.
    #[inline]
    pub fn rank(&self, key: &[u8]) -> usize {
        self.rank_with_hint(key, |_| {})
    }

    /// Like [`rank`](Self::rank), and calls `hint` with the candidate ranks before it reads the
    /// leaf.
    #[inline]
    pub fn rank_with_hint(&self, key: &[u8], hint: impl FnOnce(Range<usize>)) -> usize {
        self.search::<true>(key, hint)
    }

    /// How many fences are below `key`.
    pub fn count_below(&self, key: &[u8]) -> usize {
        self.search::<false>(key, |_| {})
    }

    #[inline(always)]
    fn search<const COUNTS_EQUAL: bool>(
        &self,
        key: &[u8],
        hint: impl FnOnce(Range<usize>),
    ) -> usize {
        if !self.prefix.is_empty() && shared_len(key, &self.prefix) < self.prefix.len() {
            return if key < &*self.prefix { 0 } else { self.count };
        }
        let Some((leaves, upper)) = self.levels.split_last() else { return 0 };
        let descend = |node, level: &[Row]| {
            node * FAN_OUT + self.find_child::<COUNTS_EQUAL>(&level[node], key)
        };
        let leaf = upper.iter().fold(0, |node, level| descend(node, level));
        hint(leaf * FAN_OUT..(leaf + 1) * FAN_OUT);
        descend(leaf, leaves)
    }

    /// How many of one node's fences are below `key`, or with `COUNTS_EQUAL` at or below it.
    #[inline(always)]
    fn find_child<'a, const COUNTS_EQUAL: bool>(&'a self, mut row: &'a Row, key: &[u8]) -> usize {
        let (mut child, mut skip) = (0, row.skip as usize);
        loop {
            let abbreviated_key = AbbreviatedKey::new(key, skip).with_group(child);
            child = row.count_below(abbreviated_key);
            if row.abbreviated_keys.get(child) != Some(&abbreviated_key) {
                return child;
            }
            if abbreviated_key.ends_key() {
                return match COUNTS_EQUAL {
                    true => row.abbreviated_keys.partition_point(|&fence| fence <= abbreviated_key),
                    false => child,
                };
            }
            (row, skip) = (&self.overflow_rows[row.next as usize], skip + AbbreviatedKey::BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::engine::format::tests::generate_edge_case_key;

    #[test]
    fn rank_agrees_with_a_binary_search() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in (0..40).chain([255, 256, 257, 4095, 4096, 5000]) {
            let mut keys: Vec<_> =
                (0..count).map(|_| generate_edge_case_key(&mut random)).collect();
            keys.sort();
            let fences = Fences::new(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            for key in (0..2000).map(|_| generate_edge_case_key(&mut random)).chain(keys.clone()) {
                assert_eq!(fences.rank(&key), keys.partition_point(|fence| *fence <= key));
                assert_eq!(fences.count_below(&key), keys.partition_point(|fence| *fence < key));
            }
        }
    }
}
