//! Skipstone, with its defaults but for the shared settings.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use skipstone::{
    Allocation, Batch, Compression, Db, Durability, FilterKind, MergeOperator, Options,
};

use super::{Calls, Engine, Filters, ScanKind, Shared, Transact};

pub struct Skipstone(Db);

impl Skipstone {
    /// In one transaction, checks that `key` is absent, inserts it, and adds 1 to `counter_key`.
    pub fn commit_new_key(
        &self,
        key: &[u8],
        value: &[u8],
        counter_key: Option<&[u8]>,
    ) -> Result<()> {
        let transaction = self.0.transaction();
        ensure!(transaction.get(key)?.is_none(), "key {} already exists", key.escape_ascii());
        transaction.insert(key, value)?;
        if let Some(counter_key) = counter_key {
            transaction.merge(counter_key, 1_i64.to_le_bytes())?;
        }
        Ok(transaction.commit()?)
    }
}

impl Engine for Skipstone {
    type Batch = Batch;

    fn open(path: &Path, shared: Shared) -> Result<Self> {
        let options = Options::new()
            .cache_bytes(shared.cache_bytes)
            .memtable_bytes(shared.memtable_bytes)
            .range_filter_bits_per_key(shared.range_filter_bits_per_key)
            .compression(if shared.lz4 { Compression::Lz4 } else { Compression::None })
            .merge_operator(shared.has_counters.then_some(MergeOperator::AddI64))
            .durability(if shared.synced { Durability::Synced } else { Durability::Buffered });
        let options = match shared.ribbon {
            true => options.filter(FilterKind::Ribbon).allocation(Allocation::Monkey),
            false => options,
        };
        let options = match shared.blob_threshold_bytes {
            Some(threshold_bytes) => options.blob_threshold_bytes(threshold_bytes),
            None => options,
        };
        Ok(Self(options.open(path)?))
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.insert(key, value)?)
    }

    fn batch(&self) -> Batch {
        Batch::new()
    }

    fn add(&self, batch: &mut Batch, key: &[u8], value: &[u8]) {
        batch.insert(key, value);
    }

    fn write(&self, batch: Batch) -> Result<()> {
        Ok(self.0.write(batch)?)
    }

    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        see(self.0.get(key)?.as_deref());
        Ok(())
    }

    fn get_many(&self, keys: &[&[u8]], mut see: impl FnMut(Option<&[u8]>)) -> Result<()> {
        self.0.get_many(keys)?.iter().for_each(|value| see(value.as_deref()));
        Ok(())
    }

    fn insert_if_absent(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        Ok(self.0.insert_if_absent(key, value)?)
    }

    fn transacting(
        path: &Path,
        shared: Shared,
        run: impl FnOnce(&mut Transact) -> Result<()>,
    ) -> Result<()> {
        let (store, mut value) = (Self::open(path, shared)?, Vec::new());
        store.scan(ScanKind::Forward, |_, _| {})?;
        run(&mut |keys, rewrite| {
            let transaction = store.0.transaction();
            for key in keys {
                rewrite(transaction.get(key)?.as_deref(), &mut value);
                transaction.insert(key, &value)?;
            }
            Ok(transaction.commit()?)
        })
    }

    fn scan(&self, scan_kind: ScanKind, mut see: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut entries = match scan_kind {
            ScanKind::From(key, _) => self.0.range(key..),
            _ => self.0.iter(),
        };
        for _ in 0..scan_kind.limit() {
            let entry = match scan_kind {
                ScanKind::Backward => entries.next_back_borrowed(),
                _ => entries.next_borrowed(),
            };
            let Some((key, value)) = entry.transpose()? else { break };
            see(key, value);
        }
        Ok(())
    }

    fn settle(&self) -> Result<Instant> {
        self.0.flush()?;
        self.0.settle()?;
        Ok(Instant::now())
    }

    fn sync(&self) -> Result<()> {
        Ok(self.0.sync()?)
    }

    fn runs(&self) -> Result<usize> {
        Ok(self.0.metrics().runs as usize)
    }

    fn filters(&self) -> Result<Filters> {
        let metrics = self.0.metrics();
        let bits_per_key = metrics.bits_per_key().unwrap_or(0.0);
        Ok(Filters {
            levels: metrics.levels.len(),
            bits_per_key,
            wasted_reads: metrics.false_positives,
        })
    }
}

impl Calls for Skipstone {
    fn ingest<'a>(&self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        Ok(self.0.ingest(entries)?)
    }

    fn remove(&self, key: &[u8]) -> Result<()> {
        Ok(self.0.remove(key)?)
    }

    fn with_snapshot<T>(&self, run: impl FnOnce() -> T) -> T {
        let _snapshot = self.0.snapshot();
        run()
    }

    fn count_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<u64> {
        Ok(self.0.range(start_key..end_key).try_count()? as u64)
    }

    fn remove_range(&self, start_key: &[u8], end_key: &[u8]) -> Result<()> {
        Ok(self.0.remove_range(start_key..end_key)?)
    }

    fn add_to_counter(&self, key: &[u8], amount: i64) -> Result<()> {
        Ok(self.0.merge(key, amount.to_le_bytes())?)
    }
}
