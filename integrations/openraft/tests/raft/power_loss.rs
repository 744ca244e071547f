//! Simulates a power failure before each file system call of a sequence of storage operations.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log_id;
use openraft::type_config::TypeConfigExt;
use openraft::{RaftLogReader, Vote};
use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Db, Durability, Options};
use skipstone_openraft::{LogStore, StateMachine, TypeConfig};

use crate::storage::{apply_entries, create_entries, create_machine, list_data_keyspaces};

/// Everything that openraft can read from the storage.
#[derive(Debug, PartialEq)]
struct State {
    log: String,
    applied: String,
    data: Vec<(Bytes, Bytes)>,
}

struct Storage {
    db: Db,
    log: LogStore,
    machine: StateMachine,
}

impl Storage {
    /// With `Buffered`, only the syncs that the log store and the state machine request happen.
    fn open(fs: impl FileSystem + 'static) -> io::Result<Self> {
        let options = Options::new().durability(Durability::Buffered).memtable_bytes(16 << 10);
        let db = options.background(Background::Inline).file_system(fs).open("/node")?;
        Ok(Self { log: LogStore::open(&db)?, machine: StateMachine::open(&db)?, db })
    }

    async fn read_state(&mut self) -> io::Result<State> {
        let entries = self.log.try_get_log_entries(..).await?;
        let log_ids: Vec<_> = entries.iter().map(|entry| entry.log_id).collect();
        let log = (self.log.read_vote().await?, self.log.get_log_state().await?, log_ids);
        let snapshot = self.machine.get_current_snapshot().await?;
        let data = snapshot.into_iter().flat_map(|snapshot| snapshot.snapshot.into_entries());
        let data = data.collect::<io::Result<_>>()?;
        let applied = self.machine.applied_state().await?;
        Ok(State { log: format!("{log:?}"), applied: format!("{applied:?}"), data })
    }

    async fn run_step(&mut self, step: usize) -> io::Result<()> {
        // The values of term 2 are long enough to be stored as blobs.
        let (short, long) = ([1; 500], [2; 3000]);
        let get_log_id = |term, index| log_id::<TypeConfig>(term, 1, index);
        match step {
            0 => self.log.save_vote(&Vote::new(1, 1)).await?,
            1 => self.log.blocking_append(create_entries(1, 0..20, &short)).await.unwrap(),
            2 => apply_entries(&mut self.machine, create_entries(1, 0..10, &short)).await?,
            3 => self.log.save_vote(&Vote::new(2, 1)).await?,
            4 => self.log.truncate_after(Some(get_log_id(1, 11))).await?,
            5 => self.log.blocking_append(create_entries(2, 12..16, &long)).await.unwrap(),
            6 => self.log.purge(get_log_id(1, 5)).await?,
            7 => {
                let (_, mut leader) = create_machine(create_entries(2, 20..30, &long)).await?;
                let snapshot = leader.get_current_snapshot().await?.unwrap();
                self.machine.install_snapshot(&snapshot.meta, snapshot.snapshot).await?;
            }
            8 => self.log.purge(get_log_id(2, 29)).await?,
            9 => self.log.blocking_append(create_entries(2, 30..32, &long)).await.unwrap(),
            _ => apply_entries(&mut self.machine, create_entries(2, 30..32, &long)).await?,
        }
        Ok(())
    }
}

const STEP_COUNT: usize = 11;

#[test]
fn each_operation_is_atomic_and_durable_on_return() -> io::Result<()> {
    TypeConfig::run(async {
        let disk = MemoryFs::new();
        let images = Arc::new(Mutex::new(Vec::new()));
        let random = Mutex::new(fastrand::Rng::with_seed(1));
        let mut storage = Storage::open(FaultyFs::new(disk.clone(), {
            let (disk, images) = (disk.clone(), images.clone());
            move |call, _| {
                if !matches!(call, Call::Open | Call::Read | Call::Size) {
                    let mut random = random.lock().unwrap();
                    let partial = disk.after_power_loss(|| random.bool());
                    images.lock().unwrap().extend([partial, disk.after_power_loss(|| true)]);
                }
                Ok(())
            }
        }))?;

        let mut image_count = 0;
        for step in 0..STEP_COUNT {
            let before = storage.read_state().await?;
            storage.run_step(step).await?;
            let after = storage.read_state().await?;
            assert!(before != after, "step {step} changed nothing");

            let recovered = Storage::open(disk.after_power_loss(|| false))?.read_state().await?;
            assert!(recovered == after, "step {step} was not durable on return");
            let step_images = std::mem::take(&mut *images.lock().unwrap());
            for image in step_images {
                let mut recovered = Storage::open(image)?;
                let state = recovered.read_state().await?;
                assert!(state == before || state == after, "step {step} was not atomic");
                assert_eq!(list_data_keyspaces(&recovered.db).len(), 1, "step {step}");
                image_count += 1;
            }
        }
        println!("recovered {image_count} disk images");
        assert!(image_count > 100, "only {image_count} disk images");
        Ok(())
    })
}
