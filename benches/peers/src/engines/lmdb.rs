//! LMDB, the B-tree reference. Its cache is the operating system's, so no setting bounds it.

use std::ops::Bound;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions};

use super::{Engine, ScanKind, Shared};

pub struct Lmdb {
    env: Env,
    db: Database<'static, Bytes, Bytes>,
}

impl Engine for Lmdb {
    type Batch = Vec<(Vec<u8>, Vec<u8>)>;

    fn open(path: &Path, shared: Shared) -> Result<Self> {
        let flags =
            if shared.synced { EnvFlags::empty() } else { EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP };
        // SAFETY: nothing else touches the files, and they are thrown away after the run.
        let env = unsafe { EnvOpenOptions::new().map_size(64 << 30).flags(flags).open(path)? };
        let db = env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
            opener.create_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        Ok(Self { db: db.unwrap_commit(), env })
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        self.db.put(&mut transaction, key, value)?;
        Ok(transaction.commit()?)
    }

    fn batch(&self) -> Self::Batch {
        Vec::new()
    }

    fn add(&self, batch: &mut Self::Batch, key: &[u8], value: &[u8]) {
        batch.push((key.to_vec(), value.to_vec()));
    }

    fn write(&self, batch: Self::Batch) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        batch.iter().try_for_each(|(key, value)| self.db.put(&mut transaction, key, value))?;
        Ok(transaction.commit()?)
    }

    fn get(&self, key: &[u8], see: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        see(self.db.get(&*self.env.read_txn()?, key)?);
        Ok(())
    }

    fn get_many(&self, keys: &[&[u8]], mut see: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let transaction = self.env.read_txn()?;
        Ok(keys.iter().try_for_each(|key| self.db.get(&transaction, key).map(&mut see))?)
    }

    fn scan(&self, scan_kind: ScanKind, mut see: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let transaction = self.env.read_txn()?;
        let see = |entry: heed::Result<_>| entry.map(|(key, value)| see(key, value));
        Ok(match scan_kind {
            ScanKind::Forward => self.db.iter(&transaction)?.try_for_each(see),
            ScanKind::Backward => self.db.rev_iter(&transaction)?.try_for_each(see),
            ScanKind::From(key, count) => {
                let bounds = (Bound::Included(key), Bound::Unbounded);
                self.db.range(&transaction, &bounds)?.take(count).try_for_each(see)
            }
        }?)
    }

    fn settle(&self) -> Result<Instant> {
        self.env.force_sync()?;
        Ok(Instant::now())
    }

    fn runs(&self) -> Result<usize> {
        Ok(1)
    }
}
