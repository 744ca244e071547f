//! RocksDB, tuned for point reads.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rocksdb::statistics::Ticker;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DataBlockIndexType, IngestExternalFileOptions,
    OptimisticTransactionDB, OptimisticTransactionOptions, Options, ReadOptions, SstFileWriter,
    WaitForCompactOptions, WriteBatch, WriteOptions,
};

use super::{Calls, Engine, Filters, MIN_BLOB_BYTES, ScanKind, Shared, Transact};

const FAMILY: &str = rocksdb::DEFAULT_COLUMN_FAMILY_NAME;
/// The default of `compaction_readahead_size`, which applies only to SSTables.
const BLOB_READAHEAD_BYTES: u64 = 2 << 20;

pub struct Rocks {
    db: DB,
    options: Options,
    /// Made once. The calls without options would allocate them each time.
    read: ReadOptions,
    write: WriteOptions,
    scans_fill_cache: bool,
    table_bytes: u64,
}

fn options(shared: Shared) -> Options {
    let mut tables = BlockBasedOptions::default();
    match shared.ribbon {
        // It is sized by the Bloom filter of the same rate. -1 is for every level.
        true => tables.set_hybrid_ribbon_filter(14.4, -1),
        false => tables.set_bloom_filter(10.0, false),
    }
    let row_cache_bytes = if shared.row_cache { shared.cache_bytes / 8 * 7 } else { 0 };
    let cache = Cache::new_hyper_clock_cache((shared.cache_bytes - row_cache_bytes) as usize, 0);

    tables.set_block_cache(&cache);
    tables.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    tables.set_data_block_hash_ratio(0.75);

    let mut options = Options::default();
    if shared.has_counters {
        // The built-in operator avoids a callback into Rust. Its unsigned sum wraps as an `i64` does.
        options = options
            .get_options_from_string("merge_operator=uint64add")
            .expect("uint64add is a built-in merge operator");
    } else {
        // Merges read nothing, so a memtable filter would only slow them.
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
    }
    options.create_if_missing(true);
    options.set_block_based_table_factory(&tables);
    options.set_compression_type(if shared.lz4 {
        DBCompressionType::Lz4
    } else {
        DBCompressionType::None
    });
    options.set_write_buffer_size(shared.memtable_bytes as usize);
    options.set_target_file_size_base(shared.memtable_bytes);
    options.set_max_bytes_for_level_base(4 * shared.memtable_bytes);
    if shared.separates_values {
        // `enable_blob_direct_write` stays off: WAL replay does not recover its values, so a write
        // would not survive a process crash, as it does in the other stores.
        options.set_enable_blob_files(true);
        options.set_min_blob_size(MIN_BLOB_BYTES.into());
        options.set_blob_compression_type(DBCompressionType::None);
        options.set_enable_blob_gc(true);
        options.set_blob_compaction_readahead_size(BLOB_READAHEAD_BYTES);
        options.set_blob_cache(&cache);
    }
    if shared.has_deletes {
        // Compacts a table in which half of all entries, or of 10,000 in a row, are tombstones.
        options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    }
    if shared.full_scans {
        // Iterators do not prefetch blobs, and `POSIX_FADV_RANDOM` would disable kernel readahead.
        options.set_advise_random_on_open(false);
    }
    if shared.cold {
        // Each block then lies within one page.
        options = options
            .get_options_from_string("block_based_table_factory={block_align=true}")
            .expect("block_align is a table option");
    }
    if shared.row_cache {
        options.set_row_cache(&Cache::new_lru_cache(row_cache_bytes as usize));
    }
    if shared.counts {
        options.enable_statistics();
    }
    options
}

impl Engine for Rocks {
    type Batch = WriteBatch;

    fn open(path: &Path, shared: Shared) -> Result<Self> {
        let options = options(shared);
        let db = DB::open_cf_with_opts(&options, path, [(FAMILY, options.clone())])?;

        let mut write = WriteOptions::default();
        write.set_sync(shared.synced);
        let mut read = ReadOptions::default();
        read.set_async_io(shared.cold);
        Ok(Self {
            db,
            options,
            read,
            write,
            scans_fill_cache: !shared.full_scans,
            table_bytes: shared.memtable_bytes,
        })
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn batch(&self) -> WriteBatch {
        WriteBatch::default()
    }

    fn add(&self, batch: &mut WriteBatch, key: &[u8], value: &[u8]) {
        batch.put(key, value);
    }

    fn write(&self, batch: WriteBatch) -> Result<()> {
        Ok(self.db.write_opt(batch, &self.write)?)
    }

    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        see(self.db.get_pinned_opt(key, &self.read)?.as_deref());
        Ok(())
    }

    fn get_many(&self, keys: &[&[u8]], mut see: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let family = self.db.cf_handle(FAMILY).context("no default column family")?;
        for value in self.db.batched_multi_get_cf_opt(family, keys, false, &self.read) {
            see(value?.as_deref());
        }
        Ok(())
    }

    fn transacting(
        path: &Path,
        shared: Shared,
        run: impl FnOnce(&mut Transact) -> Result<()>,
    ) -> Result<()> {
        let db: OptimisticTransactionDB = OptimisticTransactionDB::open(&options(shared), path)?;
        db.iterator(rocksdb::IteratorMode::Start).try_for_each(|entry| entry.map(drop))?;
        let (read, write, mut value) =
            (ReadOptions::default(), WriteOptions::default(), Vec::new());
        let plain = OptimisticTransactionOptions::default();
        run(&mut |keys, rewrite| {
            let transaction = db.transaction_opt(&write, &plain);
            for key in keys {
                rewrite(
                    transaction.get_pinned_for_update_opt(key, true, &read)?.as_deref(),
                    &mut value,
                );
                transaction.put(key, &value)?;
            }
            Ok(transaction.commit()?)
        })
    }

    fn scan(&self, scan_kind: ScanKind, mut see: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut read = ReadOptions::default();
        if !self.scans_fill_cache {
            read.fill_cache(false);
        }
        let mut entries = self.db.raw_iterator_opt(read);
        for step in 0..scan_kind.limit() {
            match (&scan_kind, step) {
                (ScanKind::Forward, 0) => entries.seek_to_first(),
                (ScanKind::Backward, 0) => entries.seek_to_last(),
                (ScanKind::From(key, _), 0) => entries.seek(key),
                (ScanKind::Backward, _) => entries.prev(),
                _ => entries.next(),
            }
            let Some((key, value)) = entries.item() else { break };
            see(key, value);
        }
        Ok(entries.status()?)
    }

    fn settle(&self) -> Result<Instant> {
        self.db.flush()?;
        self.db.wait_for_compact(&WaitForCompactOptions::default())?;
        Ok(Instant::now())
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.flush_wal(true)?)
    }

    fn runs(&self) -> Result<usize> {
        let files = self.db.live_files()?;
        let runs = files.iter().map(|file| (file.level, (file.level == 0).then_some(&file.name)));
        Ok(runs.collect::<BTreeSet<_>>().len())
    }

    fn filters(&self) -> Result<Filters> {
        let text =
            self.db.property_value("rocksdb.aggregated-table-properties")?.unwrap_or_default();
        let number = |name: &str| {
            let number =
                text.split("; ").find_map(|field| field.strip_prefix(name)?.parse::<f64>().ok());
            number.with_context(|| format!("no {name} in {text}"))
        };
        let levels =
            BTreeSet::from_iter(self.db.live_files()?.iter().map(|file| file.level).chain([0]));
        let count = |ticker| self.options.get_ticker_count(ticker);
        Ok(Filters {
            levels: levels.len(),
            bits_per_key: 8.0 * number("filter block size=")? / number("# entries=")?,
            wasted_reads: count(Ticker::BloomFilterFullPositive)
                - count(Ticker::BloomFilterFullTruePositive),
        })
    }
}

impl Calls for Rocks {
    fn ingest<'a>(&self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        // On the store's file system, `move_files` links the files and does not copy them.
        let directory = tempfile::tempdir_in(self.db.path())?;
        let (mut entries, mut paths) = (entries.peekable(), Vec::new());
        while entries.peek().is_some() {
            let path = directory.path().join(format!("{}.sst", paths.len()));
            // `self.options` gives each table its filter and hash index, and `finish` syncs it.
            let mut writer = SstFileWriter::create(&self.options);
            writer.open(&path)?;
            while writer.file_size() < self.table_bytes
                && let Some((key, value)) = entries.next()
            {
                writer.put(key, value)?;
            }
            writer.finish()?;
            paths.push(path);
        }
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, paths)?)
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        Ok(self.db.delete_opt(key, &self.write)?)
    }

    fn with_snapshot<T>(&self, run: impl FnOnce() -> T) -> T {
        let _snapshot = self.db.snapshot();
        run()
    }

    fn remove_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<()> {
        let family = self.db.cf_handle(FAMILY).context("no default column family")?;
        Ok(self.db.delete_range_cf_opt(family, start_key, end_key, &self.write)?)
    }

    fn add_to_counter(&self, key: &[u8], amount: i64) -> Result<()> {
        Ok(self.db.merge_opt(key, amount.to_le_bytes(), &self.write)?)
    }

    fn count_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<u64> {
        let mut read = ReadOptions::default();
        read.set_iterate_upper_bound(end_key);
        let (mut entries, mut count) = (self.db.raw_iterator_opt(read), 0);
        entries.seek(start_key);
        while entries.valid() {
            count += 1;
            entries.next();
        }
        Ok(entries.status().map(|()| count)?)
    }
}
