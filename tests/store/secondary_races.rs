//! The races between a secondary and its writer, one I/O call at a time, on the simulated disk.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use fastrand::Rng;
use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Db, Durability, Error, Options};

use crate::fixtures::{
    STORE_PATH, TestClock, collect_all_keyspaces, create_small_options, for_each_seed,
};
use crate::history::{History, Progress, generate_operations};
use crate::operations::{Executor, Operation, add_callbacks};

/// A secondary that catches up before each change that the writer makes to the disk.
struct Observer {
    disk: MemoryFs,
    history: History,
    progress: Progress,
    durability: Durability,
    clock: TestClock,
    /// The secondary, and how many operations it has shown.
    state: Mutex<(Option<Db>, usize)>,
}

impl Observer {
    fn new(seed: u64, write_count: usize, durability: Durability) -> Arc<Self> {
        let mut operations = generate_operations(seed, write_count);
        for operation in &mut operations {
            // A power failure may take back a buffered write, even from a `Synced` store.
            if let (Operation::WriteWithDurability(.., own), Durability::Synced) =
                (operation, durability)
            {
                *own = Durability::Synced;
            }
        }
        let (disk, progress, clock, state) = Default::default();
        Arc::new(Self {
            disk,
            history: History::new(&operations),
            progress,
            durability,
            clock,
            state,
        })
    }

    /// Checks the secondary after a catch-up, or if `is_reopened` a new one.
    fn check_secondary(&self, is_reopened: bool) {
        let (db, shown_count) = &mut *self.state.lock().unwrap();
        self.clock.set_millis(self.history.get_time_millis(&self.progress));
        if db.is_none() || is_reopened {
            match add_callbacks(Options::new(), &self.clock)
                .file_system(self.disk.clone())
                .open_secondary(STORE_PATH)
            {
                Err(Error::NotAStore { .. }) if db.is_none() => return,
                opened => *db = Some(opened.unwrap()),
            }
        }
        let db = db.as_ref().unwrap();
        db.catch_up().unwrap();
        let acknowledged_count = self.progress.acknowledged_count.load(Relaxed);
        let allowed = acknowledged_count.max(*shown_count)..=acknowledged_count + 1;
        let count = self.history.find_prefix_len(&collect_all_keyspaces(db).unwrap(), allowed);
        if self.durability == Durability::Synced && count > acknowledged_count.max(*shown_count) {
            let image = self.disk.after_power_loss(|| false);
            let recovered =
                self.history.create_options(image, &self.progress).open(STORE_PATH).unwrap();
            self.history
                .find_prefix_len(&collect_all_keyspaces(&recovered).unwrap(), count..=count);
        }
        *shown_count = count;
    }

    /// Returns the writer's options. Its calls fail if `is_failing` accepts their index, and the
    /// secondary is checked before those that `is_observed` accepts.
    fn create_writer_options(
        self: &Arc<Self>,
        is_observed: impl Fn(usize) -> bool + Send + Sync + 'static,
        is_failing: impl Fn(usize) -> bool + Send + Sync + 'static,
    ) -> Options {
        let (observer, change_count) = (self.clone(), AtomicUsize::new(0));
        create_small_options().file_system(FaultyFs::new(self.disk.clone(), move |call, path| {
            if thread::panicking()
                || matches!(call, Call::Read | Call::Size | Call::Open | Call::List)
            {
                return Ok(());
            }
            let index = change_count.fetch_add(1, Relaxed);
            if is_observed(index) {
                observer.check_secondary(index % 16 == 15);
            }
            // Without the watermark, a secondary may show a write before its sync.
            if !is_failing(index) || path.ends_with("WATERMARK.skipstone") {
                return Ok(());
            }
            if call == Call::Sync {
                observer.disk.abandon_unsynced(path);
            }
            Err(io::Error::other("the disk failed"))
        }))
    }

    fn replay(&self, options: &Options) -> skipstone::Result<()> {
        self.history.replay(&self.disk, options, self.durability, &self.progress)
    }

    fn check_final_state(&self) {
        self.check_secondary(false);
        let contents =
            collect_all_keyspaces(self.state.lock().unwrap().0.as_ref().unwrap()).unwrap();
        assert!(contents == *self.history.get_final_state());
    }
}

#[test]
fn catch_up_between_any_two_calls_of_the_writer_gives_a_durable_prefix() {
    for_each_seed(1, |seed| {
        for durability in [Durability::Synced, Durability::Buffered] {
            let observer = Observer::new(seed, 24, durability);
            observer.replay(&observer.create_writer_options(|_| true, |_| false)).unwrap();
            observer.check_final_state();
        }
    });
}

#[test]
fn secondary_follows_a_writer_that_crashes_and_restarts() {
    for_each_seed(1, |seed| {
        let (observer, mut random) =
            (Observer::new(seed, 16, Durability::Synced), Rng::with_seed(seed));
        let mut crash_count = 0;
        loop {
            // The limit grows, since the final compaction needs many calls.
            let limit = 40 + 10 * crash_count;
            let crash_index = random.usize(..limit);
            let options =
                observer.create_writer_options(|_| true, move |index| index >= crash_index);
            if observer.replay(&options).is_ok() {
                break;
            }
            observer.check_secondary(false);
            crash_count += 1;
        }
        observer.check_final_state();
        assert!(crash_count > 3, "only {crash_count} crashes");
    });
}

#[test]
fn secondary_follows_a_failed_call_and_the_resume_after_it() {
    for_each_seed(1, |seed| {
        let resume_count = AtomicUsize::new(0);
        let stride = if std::env::var_os("SKIPSTONE_SEEDS").is_some() { 1 } else { 9 };
        for step in (20..200).step_by(stride) {
            let observer = Observer::new(seed, 12, Durability::Synced);
            let options = observer.create_writer_options(
                move |index| (step - 3..step + 30).contains(&index),
                move |index| index == step,
            );
            let after_resume = || {
                resume_count.fetch_add(1, Relaxed);
                observer.check_secondary(false);
            };
            let Observer { history, disk, durability, progress, .. } = &*observer;
            let result = history.replay_with_resume(
                disk,
                &options,
                *durability,
                progress,
                Some(&after_resume),
            );
            assert!(
                matches!(result, Ok(()) | Err(Error::Io { .. } | Error::Stopped { .. })),
                "{result:?}"
            );
            observer.check_secondary(false);
        }
        assert!(resume_count.into_inner() > 10);
    });
}

/// The writer executes an operation before one in `period` of the secondary's calls.
#[test]
fn writes_between_any_two_calls_of_a_secondary_give_it_a_prefix() {
    for_each_seed(2, |seed| {
        for period in [2, 7, 30] {
            let mut operations = generate_operations(seed, 60);
            operations.retain(|operation| !matches!(operation, Operation::AdvanceClock(_)));
            let (disk, history) = (MemoryFs::new(), History::new(&operations));
            let writer_options =
                create_small_options().blob_threshold_bytes(100).file_system(disk.clone());
            let mut executor = Executor::new(&disk, &writer_options);
            executor.execute(&Operation::Sync).unwrap();

            let (operation_count, executed_count) =
                (operations.len(), Arc::new(AtomicUsize::new(0)));
            let (counter, writer) =
                (executed_count.clone(), Mutex::new((executor, Rng::with_seed(seed))));
            let fs = FaultyFs::new(disk, move |_, _: &Path| {
                let (executor, random) = &mut *writer.lock().unwrap();
                if let Some(operation) =
                    operations.get(counter.load(Relaxed)).filter(|_| random.usize(..period) == 0)
                {
                    executor.execute(operation).unwrap();
                    counter.fetch_add(1, Relaxed);
                }
                Ok(())
            });
            let options = add_callbacks(Options::new(), &TestClock::default()).file_system(fs);
            let (db, mut shown_count) = (options.open_secondary(STORE_PATH).unwrap(), 0);
            for round in 0.. {
                let returned_count = executed_count.load(Relaxed);
                db.catch_up().unwrap();
                let allowed = returned_count.max(shown_count)..=executed_count.load(Relaxed);
                let contents = collect_all_keyspaces(&db).unwrap();
                shown_count = history.find_prefix_len(&contents, allowed);
                if period == 30 && round % 8 == 3 {
                    let report = db.verify().unwrap();
                    assert!(report.is_sound(), "{report:?}");
                }
                if period == 30 && round % 8 == 7 || returned_count == operation_count {
                    db.backup("backup").unwrap();
                    assert!(
                        collect_all_keyspaces(&options.open_secondary("backup").unwrap()).unwrap()
                            == contents
                    );
                }
                if returned_count == operation_count {
                    break;
                }
            }
        }
    });
}
