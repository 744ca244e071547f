//! Range tombstones may overlap. Their bounds cut the keys into fragments, within which the same
//! tombstones apply, so one search finds those that cover a key.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::engine::fences::Fences;
use crate::engine::format::{RangeTombstone, Sequence};

/// The newest tombstone that covers some key, and the keys around it for which that is the same.
#[derive(Clone, Copy, Default)]
pub struct Coverage<'a> {
    /// Zero if there is none.
    pub sequence: Sequence,
    pub start: &'a [u8],
    /// `None` is past every key.
    pub end: Option<&'a [u8]>,
}

/// Fragment `i` lies between bounds `i - 1` and `i`.
struct Bounds {
    keys: Vec<Bytes>,
    fences: Fences,
}

impl Bounds {
    fn new(keys: Vec<Bytes>) -> Self {
        Self { fences: Fences::new(&Vec::from_iter(keys.iter().map(|key| &key[..]))), keys }
    }

    fn of_tombstones(tombstones: &[Arc<RangeTombstone>]) -> Self {
        let mut keys = Vec::from_iter(
            tombstones
                .iter()
                .flat_map(|tombstone| [tombstone.start.clone(), tombstone.end.clone()]),
        );
        keys.sort_unstable();
        keys.dedup();
        Self::new(keys)
    }

    fn describe_fragment(&self, fragment: usize, sequence: Sequence) -> Coverage<'_> {
        let start = fragment.checked_sub(1).map_or(&[][..], |previous| &self.keys[previous]);
        Coverage { sequence, start, end: self.keys.get(fragment).map(|key| &key[..]) }
    }

    /// The fragments are the leaves of a segment tree, in which node `n` has the parent `n / 2`.
    fn count_nodes(&self) -> usize {
        2 * (self.keys.len() + 1)
    }

    /// Visits the fewest nodes whose leaves are the fragments of `tombstone`.
    fn visit_covering_nodes(&self, tombstone: &RangeTombstone, mut visit: impl FnMut(usize)) {
        let [mut low, mut high] = [&tombstone.start, &tombstone.end]
            .map(|key| self.count_nodes() / 2 + self.fences.rank(key));
        while low < high {
            if low % 2 == 1 {
                visit(low);
            }
            if high % 2 == 1 {
                visit(high - 1);
            }
            (low, high) = (low.div_ceil(2), high / 2);
        }
    }

    /// The leaf of `fragment`, and the nodes above it.
    fn iter_ancestors(&self, fragment: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(self.count_nodes() / 2 + fragment), |&node| {
            (node > 1).then_some(node / 2)
        })
    }
}

/// A maximal series of adjacent fragments that are all deleted.
struct Span {
    fragments: Range<usize>,
    /// The least and the greatest of the fragments' newest tombstones.
    min_sequence: Sequence,
    max_sequence: Sequence,
}

impl Span {
    /// `newest` has the newest tombstone of each fragment, or zero.
    fn list_spans(newest: &[Sequence]) -> Vec<Self> {
        let (mut spans, mut start) = (Vec::new(), 0);
        for sequences in newest.split(|&sequence| sequence == Sequence::ZERO) {
            let fragments = start..start + sequences.len();
            start = fragments.end + 1;
            // A single fragment needs no span.
            if let [first, _, ..] = *sequences {
                let min_sequence = sequences.iter().copied().fold(first, Sequence::min);
                let max_sequence = sequences.iter().copied().fold(first, Sequence::max);
                spans.push(Self { fragments, min_sequence, max_sequence });
            }
        }
        spans
    }
}

pub struct Fragments {
    /// Oldest first.
    tombstones: Vec<Arc<RangeTombstone>>,
    /// Adjacent fragments that have the same newest tombstone are joined.
    bounds: Bounds,
    newest: Vec<Sequence>,
    spans: Vec<Span>,
    /// For readers that are older than the newest tombstone: the sequences at each node, ascending.
    history: OnceLock<(Bounds, Vec<Vec<Sequence>>)>,
}

impl Fragments {
    /// `tombstones` are in ascending order of sequence.
    pub fn new(tombstones: Vec<Arc<RangeTombstone>>) -> Self {
        let bounds = Bounds::of_tombstones(&tombstones);
        let mut nodes = vec![Sequence::ZERO; bounds.count_nodes()];
        for tombstone in &tombstones {
            bounds.visit_covering_nodes(tombstone, |node| nodes[node] = tombstone.sequence);
        }
        let (mut keys, mut newest) = (Vec::new(), vec![Sequence::ZERO]);
        for (index, key) in bounds.keys.iter().enumerate() {
            let sequence =
                bounds.iter_ancestors(index + 1).map(|node| nodes[node]).max().unwrap_or_default();
            if newest.last() != Some(&sequence) {
                keys.push(key.clone());
                newest.push(sequence);
            }
        }
        let spans = Span::list_spans(&newest);
        Self { tombstones, bounds: Bounds::new(keys), newest, spans, history: OnceLock::new() }
    }

    pub fn get_tombstones(&self) -> &[Arc<RangeTombstone>] {
        &self.tombstones
    }

    /// What covers `key` for a reader at `sequence`.
    #[inline]
    pub fn find_coverage(&self, key: &[u8], sequence: Sequence) -> Coverage<'_> {
        let fragment = self.bounds.fences.rank(key);
        match self.newest[fragment] {
            newest if newest <= sequence => self.bounds.describe_fragment(fragment, newest),
            _ => self.find_older_coverage(key, sequence),
        }
    }

    /// The span around `key`, if a reader at `sequence` sees all of its tombstones. The result has
    /// the sequence of the oldest, so it hides the older entries of every key in it.
    pub fn find_span(&self, key: &[u8], sequence: Sequence) -> Option<Coverage<'_>> {
        let fragment = self.bounds.fences.rank(key);
        let index = self.spans.partition_point(|span| span.fragments.end <= fragment);
        let Span { fragments, min_sequence, max_sequence } = self.spans.get(index)?;
        (fragments.contains(&fragment) && *max_sequence <= sequence).then(|| Coverage {
            end: self.bounds.describe_fragment(fragments.end - 1, *min_sequence).end,
            ..self.bounds.describe_fragment(fragments.start, *min_sequence)
        })
    }

    #[cold]
    fn find_older_coverage(&self, key: &[u8], sequence: Sequence) -> Coverage<'_> {
        if self.tombstones[0].sequence > sequence {
            return Coverage::default();
        }
        let (bounds, nodes) = self.history.get_or_init(|| {
            let bounds = Bounds::of_tombstones(&self.tombstones);
            let mut nodes = vec![Vec::new(); bounds.count_nodes()];
            for tombstone in &self.tombstones {
                bounds.visit_covering_nodes(tombstone, |node| nodes[node].push(tombstone.sequence));
            }
            (bounds, nodes)
        });
        let fragment = bounds.fences.rank(key);
        let find_visible = |node: usize| {
            nodes[node][..nodes[node].partition_point(|&other| other <= sequence)].last().copied()
        };
        bounds.describe_fragment(
            fragment,
            bounds.iter_ancestors(fragment).filter_map(find_visible).max().unwrap_or_default(),
        )
    }
}
