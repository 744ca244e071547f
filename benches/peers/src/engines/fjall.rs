//! fjall, tuned for point reads.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fjall::compaction::Leveled;
use fjall::config::{CompressionPolicy, HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{
    AbstractTree, CompressionType, Database, Guard, Keyspace, KeyspaceCreateOptions,
    KvSeparationOptions, OptimisticTxDatabase, OwnedWriteBatch, PersistMode, Readable,
};

use super::{Calls, Engine, MIN_BLOB_BYTES, ScanKind, Shared, Transact, decode_counter};

/// fjall has no call that waits for compaction, so it counts as settled after this long idle.
/// The idle time is not charged to it.
const QUIET: Duration = Duration::from_millis(100);

pub struct Fjall {
    keyspace: Keyspace,
    db: Database,
    synced: bool,
}

fn options(shared: Shared) -> KeyspaceCreateOptions {
    let compression = if shared.lz4 { CompressionType::Lz4 } else { CompressionType::None };
    let leveled = Leveled::default().with_table_target_size(shared.memtable_bytes);
    // Blob GC is always on. Its thresholds keep their defaults, and blobs share the block cache.
    let separation = KvSeparationOptions::default()
        .separation_threshold(MIN_BLOB_BYTES)
        .compression(compression);
    KeyspaceCreateOptions::default()
        .with_kv_separation(shared.separates_values.then_some(separation))
        .data_block_compression_policy(CompressionPolicy::all(compression))
        .max_memtable_size(shared.memtable_bytes)
        .compaction_strategy(Arc::new(leveled))
        .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        .index_block_partitioning_policy(PartitioningPolicy::all(false))
}

impl Engine for Fjall {
    type Batch = OwnedWriteBatch;

    fn open(path: &Path, shared: Shared) -> Result<Self> {
        let db = Database::builder(path)
            .cache_size(shared.cache_bytes)
            .journal_compression(CompressionType::None)
            .open()?;
        let keyspace = db.keyspace("keys", || options(shared))?;
        Ok(Self { keyspace, db, synced: shared.synced })
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.keyspace.insert(key, value)?;
        if self.synced {
            self.db.persist(PersistMode::SyncData)?;
        }
        Ok(())
    }

    fn batch(&self) -> OwnedWriteBatch {
        self.db.batch()
    }

    fn add(&self, batch: &mut OwnedWriteBatch, key: &[u8], value: &[u8]) {
        batch.insert(&self.keyspace, key, value);
    }

    fn write(&self, batch: OwnedWriteBatch) -> Result<()> {
        Ok(batch.commit()?)
    }

    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        see(self.keyspace.get(key)?.as_deref());
        Ok(())
    }

    fn transacting(
        path: &Path,
        shared: Shared,
        run: impl FnOnce(&mut Transact) -> Result<()>,
    ) -> Result<()> {
        let builder = OptimisticTxDatabase::builder(path).cache_size(shared.cache_bytes);
        let db = builder.journal_compression(CompressionType::None).open()?;
        let (keyspace, mut value) = (db.keyspace("keys", || options(shared))?, Vec::new());
        keyspace.inner().iter().try_for_each(|entry| entry.into_inner().map(drop))?;
        run(&mut |keys, rewrite| {
            let mut transaction = db.write_tx()?;
            for key in keys {
                rewrite(transaction.get(&keyspace, key)?.as_deref(), &mut value);
                transaction.insert(&keyspace, key, &value[..]);
            }
            Ok(transaction.commit()??)
        })
    }

    fn scan(&self, scan_kind: ScanKind, mut see: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let see = |entry: Guard| entry.into_inner().map(|(key, value)| see(&key, &value));
        Ok(match scan_kind {
            ScanKind::Forward => self.keyspace.iter().try_for_each(see),
            ScanKind::Backward => self.keyspace.iter().rev().try_for_each(see),
            ScanKind::From(key, count) => self.keyspace.range(key..).take(count).try_for_each(see),
        }?)
    }

    fn settle(&self) -> Result<Instant> {
        self.keyspace.rotate_memtable_and_wait()?;
        let mut last_busy = Instant::now();
        while last_busy.elapsed() < QUIET {
            std::thread::sleep(Duration::from_millis(1));
            let flushes = self.db.outstanding_flushes() + self.keyspace.sealed_memtable_count();
            if flushes + self.db.active_compactions() > 0 {
                last_busy = Instant::now();
            }
        }
        Ok(last_busy)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.persist(PersistMode::SyncAll)?)
    }

    fn runs(&self) -> Result<usize> {
        let tree = &self.keyspace.tree;
        let deeper = (1..).map_while(|level| tree.level_table_count(level));
        Ok(tree.l0_run_count() + deeper.filter(|&tables| tables > 0).count())
    }
}

impl Calls for Fjall {
    fn ingest<'a>(&self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        let mut ingestion = self.keyspace.start_ingestion()?;
        for (key, value) in entries {
            ingestion.write(key, value)?;
        }
        Ok(ingestion.finish()?)
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        Ok(self.keyspace.remove(key)?)
    }

    fn with_snapshot<T>(&self, run: impl FnOnce() -> T) -> T {
        let _snapshot = self.db.snapshot();
        run()
    }

    /// fjall has no range delete, and its tree's `drop_range` drops only whole tables.
    fn remove_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<()> {
        let mut batch = self.db.batch();
        for entry in self.keyspace.range(start_key..end_key) {
            batch.remove(&self.keyspace, entry.key()?);
        }
        Ok(batch.commit()?)
    }

    /// fjall has no merge operator. With one writer, a get and an insert need no transaction.
    fn add_to_counter(&self, key: &[u8], amount: i64) -> Result<()> {
        let sum = decode_counter(self.keyspace.get(key)?.as_deref()).wrapping_add(amount);
        self.insert(key, &sum.to_le_bytes())
    }

    fn count_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<u64> {
        Ok(self
            .keyspace
            .range(start_key..end_key)
            .try_fold(0, |count, entry| entry.key().map(|_| count + 1))?)
    }
}
