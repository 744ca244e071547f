//! One compaction, as plain data.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::catalog::Catalog;
use crate::engine::format::{KeyRange, Sequence, TableMetadata};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::version::{LevelMetadata, RunMetadata, RunPosition, find_overlap};

/// A subcompaction replaces about this many tables of each run, which bounds the extra disk space
/// that a job needs.
const SUBCOMPACTION_TABLE_COUNT: usize = 8;

/// What every reader sees, so that what it hides can be dropped.
#[derive(Default)]
pub struct GcWatermark {
    /// The sequence of the oldest snapshot.
    pub sequence: Sequence,
    /// Read from the tables alone, so that a crash cannot undo any clear in it.
    pub catalog: Catalog,
    pub range_tombstones: RangeTombstoneSet,
}

/// Merges `upper` into the run at `target`, where it replaces `lower`.
#[derive(Debug)]
pub struct CompactionJob {
    /// Newest first.
    pub upper: Vec<RunMetadata>,
    /// Adjacent in their run. They include every table there that `upper` overlaps.
    pub lower: RunMetadata,
    pub from_level: usize,
    pub target: RunPosition,
    /// No older run overlaps the job, so its tombstones have nothing left to hide.
    pub is_bottommost: bool,
    pub kind: CompactionKind,
    /// In ascending order. No output has keys on both sides of one of these.
    pub split_keys: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionKind {
    Merge,
    /// A trivial move: the upper tables change their run, and are not rewritten.
    Move,
    /// No reader can see any key of the upper tables, so they are deleted unread.
    Discard,
}

/// A part of a job's key range, which is merged and committed by itself.
///
/// Upper tables that extend beyond it stay. They only repeat what the new tables below them hold,
/// so the job can stop after any subcompaction.
pub struct Subcompaction<'a> {
    pub range: KeyRange,
    pub lower: &'a [Arc<TableMetadata>],
}

/// The indexes of the tables in `run` that overlap the range from the first key of `tables` to their last.
pub fn find_overlapping_tables<'a>(
    run: &[Arc<TableMetadata>],
    tables: impl IntoIterator<Item = &'a Arc<TableMetadata>> + Clone,
) -> Range<usize> {
    let first = tables.clone().into_iter().map(|table| &table.properties.first_key).min();
    let last = tables.into_iter().map(|table| &table.properties.last_key).max();
    first.zip(last).map_or(0..0, |(first, last)| find_overlap(run, first, last))
}

/// The tables in `run` that overlap `range`.
pub fn select_overlapping<'a>(
    run: &'a [Arc<TableMetadata>],
    range: &KeyRange,
) -> &'a [Arc<TableMetadata>] {
    let rest = &run[run.partition_point(|table| table.properties.last_key < range.start)..];
    &rest[..rest.partition_point(|table| range.ends_after(&table.properties.first_key))]
}

impl CompactionJob {
    pub fn merge(
        levels: &LevelMetadata,
        upper: Vec<RunMetadata>,
        lower: RunMetadata,
        from_level: usize,
        target: RunPosition,
    ) -> Self {
        let mut older_runs =
            levels.iter_runs().filter(|&(position, _)| target.is_newer_than(position));
        let is_bottommost = older_runs.all(|(_, run)| {
            find_overlapping_tables(run, upper.iter().flatten().chain(&lower)).is_empty()
        });
        Self {
            upper,
            lower,
            from_level,
            target,
            is_bottommost,
            kind: CompactionKind::Merge,
            split_keys: Vec::new(),
        }
    }

    /// Merges all runs into one. `None` if there are no tables.
    pub fn merge_all(levels: &LevelMetadata) -> Option<Self> {
        let (from_level, target) =
            (levels.iter_runs().next()?.0.level, RunPosition::oldest(levels.last_level().max(1)));
        let upper = levels
            .iter_runs()
            .filter(|&(position, _)| position != target)
            .map(|(_, run)| run.clone());
        Some(Self::merge(
            levels,
            upper.collect(),
            levels.get_run(target).into(),
            from_level,
            target,
        ))
    }

    /// Merges the runs of `level`, which must not be empty, into its oldest.
    pub fn merge_level(levels: &LevelMetadata, level: usize) -> Self {
        let mut upper = levels.runs_by_level[level].clone();
        let lower = upper.pop().unwrap_or_default();
        Self::merge(levels, upper, lower, level, RunPosition::oldest(level))
    }

    /// Rewrites `table` within its run, without the entries that no reader can see.
    pub fn rewrite_table(
        levels: &LevelMetadata,
        position: RunPosition,
        table: &Arc<TableMetadata>,
    ) -> Self {
        Self::merge(
            levels,
            Vec::new(),
            RunMetadata::from_iter([table.clone()]),
            position.level,
            position,
        )
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = &Arc<TableMetadata>> {
        self.upper.iter().flatten().chain(&self.lower)
    }

    /// In key order. Together they cover every key.
    pub fn split_into_subcompactions(&self) -> Vec<Subcompaction<'_>> {
        // An upper table that stays repeats its entries, and a merge operand must not apply twice.
        if self.upper.iter().flatten().any(|table| table.properties.has_merges) {
            return vec![Subcompaction { range: KeyRange::default(), lower: &self.lower }];
        }
        let longest_upper =
            self.upper.iter().max_by_key(|run| run.len()).filter(|_| self.lower.is_empty());
        let mut subcompactions = vec![Subcompaction { range: KeyRange::default(), lower: &[] }];
        for (index, tables) in
            longest_upper.unwrap_or(&self.lower).chunks(SUBCOMPACTION_TABLE_COUNT).enumerate()
        {
            if index > 0 {
                let start = tables[0].properties.first_key.to_vec();
                subcompactions[index - 1].range.end = Some(start.clone());
                subcompactions
                    .push(Subcompaction { range: KeyRange { start, end: None }, lower: &[] });
            }
            if longest_upper.is_none() {
                subcompactions[index].lower = tables;
            }
        }
        subcompactions
    }

    /// The lower tables of `subcompaction`, and all upper tables that can be removed once it is done.
    /// An upper table must stay while an older one overlaps it, or that one's entries would reappear.
    pub fn list_consumed_inputs(&self, subcompaction: &Subcompaction) -> Vec<Arc<TableMetadata>> {
        let (mut consumed, mut end) =
            (subcompaction.lower.to_vec(), subcompaction.range.end.as_deref());
        for run in self.upper.iter().rev() {
            let count =
                run.partition_point(|table| end.is_none_or(|end| table.properties.last_key < end));
            consumed.extend_from_slice(&run[..count]);
            end = end
                .into_iter()
                .chain(run.get(count).map(|table| &table.properties.first_key[..]))
                .min();
        }
        consumed
    }
}
