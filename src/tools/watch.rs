//! Inspects an open store. None of these calls counts in the metrics or changes the cache.

use std::ops::{Range, RangeBounds};

use super::inspect::{Part, Record, describe_block};
use crate::db::{Db, Keyspace, Snapshot};
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{ScanBounds, Sequence, TableId};
use crate::engine::read::{Explanation, RangeCheck, explain, explain_scan, find_false_positive};
use crate::engine::table::CursorOptions;
use crate::engine::version::open_merged_cursor;
use crate::error::Result;
use crate::filter::Filter;

macro_rules! explains {
    ($($handle:ty),*) => {$(
        impl $handle {
            /// Each step that [`get`](Self::get) would take now. It leaves the metrics and the
            /// cache alone.
            ///
            /// ```
            /// # let db = skipstone::Options::new().open_in_memory()?;
            /// db.insert("apple", "red")?;
            /// db.insert("pear", "green")?;
            /// db.flush()?;
            /// let explanation = db.explain("mango")?;
            /// explanation.steps.iter().for_each(|step| println!("{step:?}"));
            /// assert_eq!((explanation.reads_avoided(), explanation.block_reads()), (1, 0));
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn explain(&self, key: impl AsRef<[u8]>) -> Result<Explanation> {
                self.access().read(|super_version, sequence, id| explain(super_version, sequence, &id.encode_internal_key(key.as_ref())))
            }

            /// What a forward scan of `bounds` would learn from the range filter of each sorted run,
            /// newest first. It leaves the metrics and the cache alone.
            ///
            /// ```
            /// use skipstone::filter::Verdict;
            ///
            /// let db = skipstone::Options::new().range_filter_bits_per_key(16.0).open_in_memory()?;
            /// db.ingest((100..200).map(|number| (format!("{number}0"), "")))?;
            /// assert_eq!(db.explain_range("1502".."1508")?[0].verdict, Some(Verdict::RuledOut));
            /// # Ok::<(), skipstone::Error>(())
            /// ```
            pub fn explain_range<K: AsRef<[u8]>>(&self, bounds: impl RangeBounds<K>) -> Result<Vec<RangeCheck>> {
                self.access().read(|super_version, point, id| {
                    explain_scan(&super_version.version, point.sequence, &id.range(ScanBounds::from_range(&bounds)))
                })
            }

            /// Finds an absent key that is a false positive of some filter, and explains its
            /// lookup. Another `seed` may give another key. `None` if there are no filters, or
            /// millions of attempts find none.
            pub fn explain_false_positive(&self, seed: u64) -> Result<Option<Explanation>> {
                self.access().read(|super_version, sequence, id| find_false_positive(super_version, sequence, id, seed))
            }
        }
    )*};
}

explains!(Db, Keyspace, Snapshot);

impl Db {
    /// The range tombstones that the store still has, in the memtables or flushed, oldest first.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.remove_range("a".."c")?;
    /// let tombstone = &db.range_tombstones()?[0];
    /// assert_eq!(tombstone.key, "a");
    /// assert_eq!(tombstone.range_end, Some(std::ops::Bound::Excluded("c".into())));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn range_tombstones(&self) -> Result<Vec<Record>> {
        let tombstones = self.engine.get_super_version()?.collect_range_tombstones();
        Ok(tombstones
            .iter_tombstones()
            .map(|tombstone| Record::from_range_tombstone(tombstone))
            .collect())
    }

    /// The newest entry of each key in the memtables, and their range tombstones, in key order, up to
    /// `limit` records. An entry is listed even if it has expired or a range tombstone hides it.
    pub fn memtable_records(&self, limit: usize) -> Result<Vec<Record>> {
        self.read_memtable_records(limit, true)
    }

    /// Like [`memtable_records`](Self::memtable_records), but each blob's value is left empty.
    pub fn memtable_records_without_blobs(&self, limit: usize) -> Result<Vec<Record>> {
        self.read_memtable_records(limit, false)
    }

    fn read_memtable_records(&self, limit: usize, with_blobs: bool) -> Result<Vec<Record>> {
        let super_version = self.engine.get_super_version()?;
        let blobs = with_blobs.then_some(&*super_version.blobs);
        let mut cursor = open_merged_cursor(
            &super_version.memtables,
            &[],
            SeekTarget::edge(Direction::Forward),
            CursorOptions::for_scan(Sequence::LATEST),
        )?;
        let mut tombstones = Vec::new();
        for set in
            super_version.memtables.iter().filter_map(|memtable| memtable.range_deletions.get_set())
        {
            tombstones.extend(set.iter_tombstones().cloned());
        }
        tombstones.sort_by(|a, b| a.start.cmp(&b.start));
        let (mut tombstones, mut records) = (tombstones.into_iter().peekable(), Vec::new());
        while records.len() < limit {
            let next_key = cursor.as_ref().map(Cursor::key);
            if let Some(tombstone) =
                tombstones.next_if(|next| next_key.is_none_or(|key| next.start <= key))
            {
                records.push(Record::from_range_tombstone(&tombstone));
            } else if let Some(current) = &cursor {
                records.push(Record::read(current.key(), current.newest(), blobs)?);
                advance_cursor(&mut cursor)?;
            } else {
                break;
            }
        }
        Ok(records)
    }

    /// The data blocks of `table` whose indexes are in `blocks`, with their records. Empty if the
    /// store has no such table.
    pub fn table_blocks(&self, table: TableId, blocks: Range<usize>) -> Result<Vec<Part>> {
        self.read_table_blocks(table, blocks, true)
    }

    /// Like [`table_blocks`](Self::table_blocks), but each blob's value is left empty.
    pub fn table_blocks_without_blobs(
        &self,
        table: TableId,
        blocks: Range<usize>,
    ) -> Result<Vec<Part>> {
        self.read_table_blocks(table, blocks, false)
    }

    fn read_table_blocks(
        &self,
        table: TableId,
        blocks: Range<usize>,
        with_blobs: bool,
    ) -> Result<Vec<Part>> {
        let super_version = self.engine.get_super_version()?;
        let blobs = with_blobs.then_some(&*super_version.blobs);
        let Some(filtered) = super_version.version.find_table_by_id(table) else {
            return Ok(Vec::new());
        };
        let data = filtered.table.data()?;
        let (file, index) = data.get_file_and_index();
        (blocks.start..blocks.end.min(index.block_count()))
            .map(|block| describe_block(file, index, block, true, blobs))
            .collect()
    }

    /// A copy of a table's filter, if the store has that table and it has a usable filter. Probe it
    /// with [`Filter::may_contain`], or with a hash from [`Filter::hash_key`].
    pub fn table_filter(&self, table: TableId) -> Result<Option<Filter>> {
        let version = self.engine.get_version()?;
        Ok(version
            .find_table_by_id(table)
            .and_then(|table| table.filter()?.copy_with_hash(table.table.hasher.get_parameters())))
    }
}
