//! `coordinode-lsm-tree` with its row cache. It is a bare tree, so its flushes and compactions are
//! driven from here, and only its gets are timed.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use lsm_tree::compaction::Leveled;
use lsm_tree::config::{HashRatioPolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, SeqNo, SequenceNumberCounter};

use super::{Engine, ScanKind, Shared};

pub struct Coordinode {
    tree: AnyTree,
    sequence: SequenceNumberCounter,
    memtable_bytes: u64,
}

impl Engine for Coordinode {
    type Batch = ();

    fn open(path: &Path, shared: Shared) -> Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let tree = Config::new(path, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(
                Cache::with_capacity_bytes(shared.cache_bytes).with_row_cache(true),
            ))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PinningPolicy::all(false))
            .index_block_partitioning_policy(PinningPolicy::all(false))
            .open()?;
        sequence.set(tree.get_highest_seqno().map_or(0, |highest| highest + 1));
        Ok(Self { tree, sequence, memtable_bytes: shared.memtable_bytes })
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let (_, memtable_bytes) = self.tree.insert(key, value, self.sequence.next());
        if memtable_bytes >= self.memtable_bytes {
            self.settle()?;
        }
        Ok(())
    }

    fn batch(&self) {}

    fn add(&self, (): &mut (), _: &[u8], _: &[u8]) {}

    fn write(&self, (): ()) -> Result<()> {
        bail!("only gets are measured for this store")
    }

    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        see(self.tree.get(key, SeqNo::MAX)?.as_deref());
        Ok(())
    }

    /// Scans only warm the block cache, which the row cache makes needless.
    fn scan(&self, _: ScanKind, _: impl FnMut(&[u8], &[u8])) -> Result<()> {
        Ok(())
    }

    fn settle(&self) -> Result<Instant> {
        self.tree.flush_active_memtable(self.sequence.get())?;
        let leveled = Arc::new(Leveled::default().with_table_target_size(self.memtable_bytes));
        while self.tree.compact(leveled.clone(), self.sequence.get())?.tables_in > 0 {}
        Ok(Instant::now())
    }

    fn runs(&self) -> Result<usize> {
        let deeper = (1..).map_while(|level| self.tree.level_table_count(level));
        Ok(self.tree.l0_run_count() + deeper.filter(|&tables| tables > 0).count())
    }
}
