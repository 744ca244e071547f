//! Executes operations on a real store.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Db, Error, KeyspaceOptions, Options, Result, Snapshot, Transaction};

use super::data::Data;
use super::handles::{Reader, Scans, Writer, build_batch, take_entries};
use super::operation::{KeyRange, Operation, Order, ScanId, SnapshotId, Target};
use super::operators::{add_callbacks, open_keyspace};
use super::output::Output;
use super::setting::{Setting, apply_keyspace_settings, apply_settings};
use crate::fixtures::{
    STORE_PATH, TestClock, collect_all_keyspaces, copy_fs, create_small_options,
};

const BACKUP_PATH: &str = "backup";

pub struct Executor {
    /// `None` while the store is closed.
    db: Option<Db>,
    disk: MemoryFs,
    base_options: Options,
    clock: TestClock,
    /// The latest time that `clock` has shown.
    latest_millis: u64,
    /// The argument of the last `Reopen`.
    settings: Vec<Setting>,
    /// The keyspaces that existed at the last close.
    keyspace_names: Vec<String>,
    snapshots: BTreeMap<SnapshotId, Snapshot>,
    scans: Scans,
    copy_count: usize,
    #[cfg(feature = "remote")]
    bucket: Option<tempfile::TempDir>,
}

impl Executor {
    /// The file system of `base_options` must be `disk`, or a wrapper of it.
    pub fn new(disk: &MemoryFs, base_options: &Options) -> Self {
        Self {
            db: None,
            disk: disk.clone(),
            base_options: base_options.clone(),
            clock: TestClock::default(),
            latest_millis: 0,
            settings: Vec::new(),
            keyspace_names: Vec::new(),
            snapshots: BTreeMap::new(),
            scans: Scans::new(),
            copy_count: 0,
            #[cfg(feature = "remote")]
            bucket: None,
        }
    }

    /// Uses the open store `db`, which other executors may share.
    pub fn with_db(self, db: &Db) -> Self {
        Self { db: Some(db.clone()), ..self }
    }

    /// Uses `clock`, which shows `time_millis`.
    pub fn with_clock(self, clock: &TestClock, time_millis: u64) -> Self {
        Self { clock: clock.clone(), latest_millis: time_millis, ..self }
    }

    /// `None` while the store is closed.
    pub fn get_db(&self) -> Option<&Db> {
        self.db.as_ref()
    }

    pub fn execute(&mut self, operation: &Operation) -> Result<Output> {
        match operation {
            Operation::Close => self.close().map(|()| Output::None),
            Operation::Reopen(settings) => {
                self.close()?;
                self.settings = settings.clone();
                self.get_or_open_db().map(|_| Output::None)
            }
            Operation::ScanReadOnly(settings, order) => self.scan_read_only(settings, *order),
            Operation::Salvage { remove_manifest } => self.salvage(*remove_manifest),
            Operation::AdvanceClock(millis) => {
                self.latest_millis += millis;
                self.clock.set_millis(self.latest_millis);
                Ok(Output::None)
            }
            _ => {
                let db = self.get_or_open_db()?;
                self.execute_on(&db, operation)
            }
        }
    }

    fn execute_on(&mut self, db: &Db, operation: &Operation) -> Result<Output> {
        match operation {
            Operation::Write(Target::Direct, _) | Operation::Read(Target::Direct, _) => {
                return self.execute_access(db, operation, db);
            }
            Operation::Write(Target::Keyspace(name), _)
            | Operation::Read(Target::Keyspace(name), _) => {
                return self.execute_access(&open_keyspace(db, name)?, operation, db);
            }
            Operation::Transaction { target, operations, commit } => {
                let transaction = match target {
                    Target::Direct => db.transaction(),
                    Target::Keyspace(name) => open_keyspace(db, name)?.transaction(),
                };
                let output = operations
                    .iter()
                    .map(|inner| self.execute_in_transaction(&transaction, inner, db))
                    .collect::<Result<_>>()?;
                if *commit {
                    transaction.commit()?;
                }
                return Ok(output);
            }
            Operation::Explain(target, key) => {
                let explanation = match target {
                    Target::Direct => db.explain(key)?,
                    Target::Keyspace(name) => db.keyspace(name)?.explain(key)?,
                };
                return Ok(Output::from_value(explanation.value.map(Data::new)));
            }
            Operation::WriteWithDurability(target, mutations, durability) => {
                let batch = build_batch(mutations, db)?;
                match target {
                    Target::Direct => db.write_with_durability(batch, *durability)?,
                    Target::Keyspace(name) => {
                        open_keyspace(db, name)?.write_with_durability(batch, *durability)?;
                    }
                }
            }
            Operation::Ingest(target, entries) => {
                let result = match target {
                    Target::Direct => db.ingest(entries.clone()),
                    Target::Keyspace(name) => db.keyspace(name)?.ingest(entries.clone()),
                };
                if let Err(Error::OutOfOrder { index, .. }) = result {
                    return Ok(Output::Count(index));
                }
                result?;
            }
            Operation::RewindClock(millis) => {
                // A store reads its clock for a write with a TTL, even one that is never committed.
                db.keyspace("clock")?.transaction().insert_with_ttl("", "", Duration::ZERO)?;
                self.clock.set_millis(self.latest_millis.saturating_sub(*millis));
            }
            Operation::OpenKeyspace(name, settings) => {
                db.open_keyspace(name, apply_keyspace_settings(&KeyspaceOptions::new(), settings))?;
            }
            Operation::TakeSnapshot(id, target) => {
                let snapshot = match target {
                    Target::Direct => db.snapshot(),
                    Target::Keyspace(name) => {
                        let keyspace = db.keyspace(name)?;
                        db.snapshot().keyspace(&keyspace)?
                    }
                };
                self.snapshots.insert(*id, snapshot);
            }
            Operation::ReadSnapshot(id, read) => {
                if let Some(snapshot) = self.snapshots.get(id) {
                    return snapshot.execute_read(read, &mut self.scans);
                }
            }
            Operation::DropSnapshot(id) => drop(self.snapshots.remove(id)),
            Operation::AdvanceScan(id, order, count) => {
                return self.advance_scan(*id, *order, *count);
            }
            Operation::FinishScan(id, order) => return self.advance_scan(*id, *order, usize::MAX),
            Operation::SeekScan(id, key) => {
                self.scans.get_mut(id).into_iter().for_each(|scan| scan.seek(key));
            }
            Operation::CompactRange(name, range) => {
                let keyspace = db.keyspace(name)?;
                match range.clone() {
                    KeyRange::All => keyspace.compact_prefix("")?,
                    KeyRange::Prefix(prefix) => keyspace.compact_prefix(prefix)?,
                    KeyRange::Between(start, end) => keyspace.compact_range((start, end))?,
                }
            }
            Operation::ClearKeyspace(name) => db.keyspace(name)?.clear()?,
            Operation::RemoveKeyspace(name) => drop(db.remove_keyspace(name)?),
            Operation::Flush => db.flush()?,
            Operation::Step => drop(db.step()?),
            Operation::Settle => db.settle()?,
            Operation::Compact => {
                db.compact()?;
                if self.snapshots.is_empty() {
                    return count_keys(db);
                }
            }
            Operation::Refilter => db.refilter()?,
            Operation::Sync => db.sync()?,
            Operation::Resume => db.resume()?,
            Operation::Verify => {
                let report = db.verify()?;
                assert!(report.is_sound(), "{report:?}");
            }
            Operation::Checkpoint => return self.read_copy(|path| db.checkpoint(path)),
            Operation::Backup => {
                // Each backup but the first is incremental.
                db.backup(BACKUP_PATH)?;
                return self.read_store(BACKUP_PATH);
            }
            Operation::Publish(reads) => {
                let published = self.publish(db)?;
                let mut executor = Self::new(&self.disk, &self.base_options).with_db(&published);
                let contents = Output::from_contents(collect_all_keyspaces(&published)?);
                let outputs = reads.iter().map(|read| executor.execute(read));
                return Ok(Output::List(vec![contents, outputs.collect::<Result<_>>()?]));
            }
            Operation::Close
            | Operation::AdvanceClock(_)
            | Operation::Reopen(_)
            | Operation::ScanReadOnly(..)
            | Operation::Salvage { .. } => unreachable!("`execute` handles {operation:?}"),
        }
        Ok(Output::None)
    }

    fn execute_in_transaction(
        &mut self,
        transaction: &Transaction,
        operation: &Operation,
        db: &Db,
    ) -> Result<Output> {
        match operation {
            Operation::Write(Target::Keyspace(name), _)
            | Operation::Read(Target::Keyspace(name), _) => self.execute_access(
                &transaction.keyspace(&open_keyspace(db, name)?)?,
                operation,
                db,
            ),
            _ => self.execute_access(transaction, operation, db),
        }
    }

    /// Executes a read or a write on `handle`, which the caller has resolved from its target.
    fn execute_access(
        &mut self,
        handle: &impl Writer,
        operation: &Operation,
        db: &Db,
    ) -> Result<Output> {
        match operation {
            Operation::Write(_, write) => handle.execute_write(write, db),
            Operation::Read(_, read) => handle.execute_read(read, &mut self.scans),
            _ => panic!("expected a read or a write, got {operation:?}"),
        }
    }

    fn create_options(&self, settings: &[Setting]) -> Options {
        add_callbacks(apply_settings(&self.base_options, settings), &self.clock)
    }

    fn get_or_open_db(&mut self) -> Result<Db> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        // Snapshots and scans outlive the close, to check that they do not keep the store locked.
        self.snapshots.clear();
        self.scans.clear();
        let db = self.create_options(&self.settings).open(STORE_PATH)?;
        Ok(self.db.insert(db).clone())
    }

    fn close(&mut self) -> Result<()> {
        let Some(db) = self.db.take() else { return Ok(()) };
        self.keyspace_names = db.keyspaces().iter().map(|one| one.name().to_owned()).collect();
        db.close()
    }

    /// Leaves a closed store on the disk, even if no earlier operation has opened one.
    fn create_and_close(&mut self) -> Result<()> {
        if self.keyspace_names.is_empty() {
            self.get_or_open_db()?;
        }
        self.close()
    }

    fn advance_scan(&mut self, id: ScanId, order: Order, max_count: usize) -> Result<Output> {
        let Some(scan) = self.scans.get_mut(&id) else { return Ok(Output::None) };
        let entries = take_entries(scan, order, max_count)?;
        if entries.contains(&Output::None) {
            self.scans.remove(&id);
        }
        Ok(Output::List(entries))
    }

    /// Calls `create_copy` with an unused path, and returns the contents of the store there.
    fn read_copy(&mut self, create_copy: impl FnOnce(&str) -> Result<()>) -> Result<Output> {
        self.copy_count += 1;
        let path = format!("copy {}", self.copy_count);
        create_copy(&path)?;
        self.read_store(&path)
    }

    fn read_store(&self, path: &str) -> Result<Output> {
        let options = add_callbacks(Options::new(), &self.clock);
        let db = options.file_system(self.disk.clone()).read_only(true).open(path)?;
        collect_all_keyspaces(&db).map(Output::from_contents)
    }

    /// Publishes `db` over its previous version, and opens the published store.
    #[cfg(feature = "remote")]
    fn publish(&mut self, db: &Db) -> Result<Db> {
        let bucket = self.bucket.get_or_insert_with(|| tempfile::tempdir().unwrap());
        let url = format!("file://{}", bucket.path().display());
        db.publish(&url, skipstone::remote::Keep::Last(1))?;
        add_callbacks(Options::new(), &self.clock).open_url(url)
    }

    #[cfg(not(feature = "remote"))]
    fn publish(&mut self, _: &Db) -> Result<Db> {
        panic!("`Operation::Publish` requires the `remote` feature")
    }

    fn scan_read_only(&mut self, settings: &[Setting], order: Order) -> Result<Output> {
        self.create_and_close()?;
        let db = self.create_options(settings).read_only(true).open(STORE_PATH)?;
        let mut outputs = Vec::new();
        for name in &self.keyspace_names {
            let entries = take_entries(&mut db.keyspace(name)?.iter(), order, usize::MAX)?;
            if entries.iter().any(|entry| *entry != Output::None) {
                outputs.push(Output::Keyspace(name.clone(), Output::List(entries).into()));
            }
        }
        Ok(Output::List(outputs))
    }

    fn salvage(&mut self, remove_manifest: bool) -> Result<Output> {
        self.create_and_close()?;
        let disk = copy_fs(&self.disk);
        if remove_manifest {
            disk.remove(&Path::new(STORE_PATH).join("MANIFEST")).unwrap();
        }
        let options = add_callbacks(create_small_options().file_system(disk), &self.clock);
        let key_count = options.salvage(STORE_PATH, "salvaged")?.keys;
        let contents = collect_all_keyspaces(&options.open("salvaged")?)?;
        Ok(Output::List(vec![Output::from_contents(contents), Output::Count(key_count)]))
    }
}

/// Returns `approximate_len` of each keyspace for which it is not zero, in name order.
fn count_keys(db: &Db) -> Result<Output> {
    let mut outputs = Vec::new();
    for keyspace in db.keyspaces() {
        let key_count = keyspace.approximate_len()?;
        if key_count > 0 {
            outputs.push(Output::Keyspace(keyspace.name().into(), Output::Count(key_count).into()));
        }
    }
    Ok(Output::List(outputs))
}
