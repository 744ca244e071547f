//! All of the store's data at one moment. A reader loads the current [`SuperVersion`] without a
//! lock, and everything in it stays readable until the reader drops it.

use std::sync::Arc;

use either::Either;

use super::sorted_run::SortedRun;
use super::tables::Version;
use crate::engine::blob::BlobFileSet;
use crate::engine::cursor::{MergeCursor, SeekTarget};
use crate::engine::directory::Directory;
use crate::engine::format::Sequence;
use crate::engine::memtable::{Memtable, MemtableCursor};
use crate::engine::range_tombstones::RangeTombstoneSet;
use crate::engine::table::{CursorOptions, TableCursor};
use crate::error::Result;
use crate::filter::KeyHasher;

#[derive(Clone)]
pub struct SuperVersion {
    /// Newest first: the active memtable, and the immutable one if it awaits its flush.
    pub memtables: Arc<[Arc<Memtable>]>,
    pub version: Arc<Version>,
    /// The files that the memtables and the tables point into.
    pub blobs: Arc<BlobFileSet>,
    /// Those that have been flushed.
    pub range_tombstones: RangeTombstoneSet,
    pub hasher: Arc<KeyHasher>,
    /// Set in a secondary, and in a reader of a URL.
    pub followed: Option<Arc<FollowedState>>,
}

/// The writer of a followed store keeps no entry and no file for the follower's readers. So each super
/// version is read at one sequence, and holds its files open.
pub struct FollowedState {
    pub sequence: Sequence,
    pub directory: Directory,
}

impl SuperVersion {
    #[inline]
    pub fn get_followed_sequence(&self) -> Option<Sequence> {
        self.followed.as_ref().map(|followed| followed.sequence)
    }

    /// The handle through which this version's files can be opened by name.
    pub fn get_directory(&self) -> &Directory {
        self.followed
            .as_ref()
            .map_or(&self.blobs.get_context().directory, |followed| &followed.directory)
    }

    /// The newest range tombstone that covers `key` for a reader at `sequence`, or zero.
    #[inline]
    pub fn find_range_deletion(&self, key: &[u8], sequence: Sequence) -> Sequence {
        let sets = self.memtables.iter().filter_map(|memtable| memtable.range_deletions.get_set());
        let mut deletions = sets.map(|set| set.find_deletion(key, sequence));
        deletions
            .find(|&deletion| deletion > Sequence::ZERO)
            .unwrap_or_else(|| self.range_tombstones.find_deletion(key, sequence))
    }

    /// The flushed range tombstones, and those of the memtables.
    #[inline]
    pub fn collect_range_tombstones(&self) -> RangeTombstoneSet {
        self.append_unflushed_tombstones(self.range_tombstones.clone())
    }

    /// Returns `all` with the range tombstones of the memtables.
    pub fn append_unflushed_tombstones(&self, mut all: RangeTombstoneSet) -> RangeTombstoneSet {
        let sets =
            self.memtables.iter().rev().filter_map(|memtable| memtable.range_deletions.get_set());
        sets.for_each(|set| all.append_set(&set));
        all
    }

    /// The flushed range tombstones, and those of the memtables through `sequence`.
    pub fn collect_range_tombstones_through(&self, sequence: Sequence) -> RangeTombstoneSet {
        let mut unflushed = Vec::new();
        for memtable in
            self.memtables.iter().rev().filter(|memtable| memtable.get_first_sequence() <= sequence)
        {
            if let Some(set) = memtable.range_deletions.get_set() {
                unflushed.extend(
                    set.iter_tombstones()
                        .filter(|tombstone| tombstone.sequence <= sequence)
                        .cloned(),
                );
            }
        }
        self.range_tombstones.with_tombstones(unflushed)
    }
}

pub type MergedCursor = MergeCursor<Either<MemtableCursor, TableCursor>>;

/// Merges `memtables` and `runs`, which are ordered newest first. `None` if they have no key from `target` on.
pub fn open_merged_cursor(
    memtables: &[Arc<Memtable>],
    runs: &[SortedRun],
    target: SeekTarget,
    options: CursorOptions,
) -> Result<Option<MergedCursor>> {
    let mut cursors = Vec::with_capacity(memtables.len() + runs.len());
    for memtable in memtables {
        cursors.extend(MemtableCursor::open_all(memtable, target).map(Either::Left));
    }
    for cursor in SortedRun::open_cursors(runs, target, options) {
        cursors.push(Either::Right(cursor?));
    }
    Ok(MergeCursor::new(cursors, target.direction))
}

#[test]
fn scan_after_each_insert_opens_few_cursors() {
    use crate::engine::format::{BatchEncoder, Mutation, Value};
    use crate::engine::memtable::{Capacity, MemtableWriter, Separation};

    let capacity = Capacity { entry_count: 20_000, size_bytes: 1 << 20 };
    let mut writer = MemtableWriter::new(capacity, Sequence::ZERO, &KeyHasher::new(0)).unwrap();
    for number in 0..20_000_u32 {
        let mut batch = BatchEncoder::default();
        batch.push(None, Mutation { key: &number.to_be_bytes(), value: Value::Tombstone });
        writer.prepare_batch(batch.as_batch());
        writer.insert_batch(batch.as_batch(), Separation::NONE);
        let target = SeekTarget::edge(crate::engine::cursor::Direction::Forward);
        assert!(
            MemtableCursor::open_all(writer.get_memtable(), target).count() <= 2,
            "at {number}"
        );
    }
}
