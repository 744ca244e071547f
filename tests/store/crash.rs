//! Power loss and I/O errors at every step, in the real engine on a simulated disk. The store must
//! reopen, and contain a prefix of the commit order that includes every durable write.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use fastrand::Rng;
use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Compaction, Db, Durability, Error, MergeOperator, Options, Result};

use crate::fixtures::{
    MIRROR_PATH, Model as Contents, STORE_PATH, collect_all_keyspaces, copy_fs,
    create_small_options, for_each_seed, format_key, get_stride, has_extension, remove_manifest,
};
use crate::history::{History, Progress, generate_operations};
use crate::operations::check_or_shrink;
use crate::windows::WindowsFs;

/// One history on one disk.
#[derive(Clone)]
struct Simulation {
    disk: MemoryFs,
    history: Arc<History>,
    progress: Arc<Progress>,
    durability: Durability,
    random: Arc<Mutex<Rng>>,
    crash_point_count: Arc<AtomicU64>,
}

/// Runs `test` for each seed and `Durability`, and prints the number of crash points it checked.
fn for_each_simulation(
    name: &str,
    quick_seed_count: u64,
    write_count: usize,
    test: impl Fn(&Simulation),
) {
    let crash_point_count = Arc::<AtomicU64>::default();
    for_each_seed(quick_seed_count, |seed| {
        let operations = generate_operations(seed, write_count);
        for durability in [Durability::Synced, Durability::Buffered] {
            check_or_shrink(seed, &operations, |operations| {
                let history = Arc::new(History::new(operations));
                test(&Simulation {
                    disk: MemoryFs::new(),
                    history: history.clone(),
                    progress: Arc::default(),
                    durability,
                    random: Arc::new(Mutex::new(Rng::with_seed(seed))),
                    crash_point_count: crash_point_count.clone(),
                });
                assert!(history.has_collected_blobs(), "no replay has collected a blob file");
            });
        }
    });
    println!("{name}: {crash_point_count:?} crash points");
}

impl Simulation {
    fn with_empty_disk(&self) -> Self {
        Self { disk: MemoryFs::new(), progress: Arc::default(), ..self.clone() }
    }

    /// Returns a simulation on a copy of the disk's durable contents.
    fn with_copied_disk(&self) -> Self {
        Self { disk: self.disk.after_power_loss(|| false), ..self.clone() }
    }

    fn generate_below(&self, limit: usize) -> usize {
        self.random.lock().unwrap().usize(..limit)
    }

    fn create_options(&self, fs: impl FileSystem + 'static) -> Options {
        self.history.create_options(fs, &self.progress)
    }

    fn recover_contents(&self, image: MemoryFs) -> Contents {
        let db = self.create_options(image).open(STORE_PATH).unwrap();
        let is_damaged = db.tables().iter().any(|table| table.filter_is_damaged);
        assert!(!is_damaged, "recovery found corrupt filters");
        collect_all_keyspaces(&db).unwrap()
    }

    fn replay(&self, fs: impl FileSystem + 'static) -> Result<()> {
        let options = create_small_options().file_system(fs);
        self.history.replay(&self.disk, &options, self.durability, &self.progress)
    }

    /// Replays the history with a `resume` after the call with index `step` has failed. Returns
    /// whether there was a `resume`.
    fn replay_with_resume(&self, step: usize, background: Background) -> bool {
        let has_resumed = Cell::new(false);
        let after_resume = || {
            has_resumed.set(true);
            self.check_power_loss();
        };
        // Some runs also lose power at each step of the `resume`, and of the writes after it.
        let check_count =
            if background == Background::Inline && step.is_multiple_of(32) { 60 } else { 0 };
        let (watched, disk) = (self.create_power_loss_fs(step..step + check_count), &self.disk);
        let fs = self.create_failing_fs(watched, step, false);
        let options = create_small_options().file_system(fs).background(background);
        let Self { history, durability, progress, .. } = self;
        check_completed(history.replay_with_resume(
            disk,
            &options,
            *durability,
            progress,
            Some(&after_resume),
        ));
        self.check_power_loss();
        has_resumed.get()
    }

    /// Replays the rest of the history without I/O errors, and checks that all of it is durable.
    fn replay_to_end(&self, fs: impl FileSystem + 'static) {
        self.replay(fs).unwrap();
        let contents = self.recover_contents(self.disk.after_power_loss(|| false));
        assert!(contents == *self.history.get_final_state(), "a write is not durable after close");
    }

    /// Checks that `contents` is a prefix with every durable write, and returns the prefix length.
    fn check_prefix(&self, contents: &Contents) -> usize {
        self.history.find_prefix_len(contents, self.progress.get_recoverable_range())
    }

    /// Checks two disk images of a power loss now: with no unsynced data, and with a random subset.
    fn check_power_loss(&self) {
        self.crash_point_count.fetch_add(1, Relaxed);
        for percent_kept in [0, [20, 50, 90][self.generate_below(3)]] {
            let image = self.disk.after_power_loss(|| self.generate_below(100) < percent_kept);
            if percent_kept > 0 && self.generate_below(8) == 0 {
                // `verify` must not report the effects of a crash as corruption.
                match Options::new().file_system(image.clone()).verify(STORE_PATH) {
                    Err(Error::NotAStore { .. }) => {}
                    report => assert!(report.as_ref().unwrap().is_sound(), "{report:?}"),
                }
            }
            if self.generate_below(8) == 0 && image.open(Path::new(MIRROR_PATH)).is_ok() {
                self.check_salvage_without_manifest(copy_fs(&image));
            }
            self.check_prefix(&self.recover_contents(image));
        }
    }

    fn check_salvage_without_manifest(&self, image: MemoryFs) {
        remove_manifest(&image);
        let options = self.create_options(image);
        options.salvage(STORE_PATH, "new").unwrap();
        self.check_prefix(&collect_all_keyspaces(&options.open("new").unwrap()).unwrap());
    }

    /// Wraps the disk to check a power loss before each mutating call whose index is in `steps`.
    fn create_power_loss_fs(&self, steps: Range<usize>) -> FaultyFs {
        let (simulation, count, stride) = (self.clone(), AtomicUsize::new(0), get_stride(6));
        create_observed_fs(self.disk.clone(), move |call, _| {
            let is_mutation = !matches!(call, Call::Read | Call::Size | Call::Open | Call::List);
            if steps.contains(&count.fetch_add(1, Relaxed))
                && is_mutation
                && simulation.generate_below(stride) == 0
            {
                simulation.check_power_loss();
            }
        })
    }

    /// Wraps `fs` to fail the call with index `step`, and all later calls if `is_permanent`.
    fn create_failing_fs(
        &self,
        fs: impl FileSystem + 'static,
        step: usize,
        is_permanent: bool,
    ) -> FaultyFs {
        let (disk, call_count) = (self.disk.clone(), AtomicUsize::new(0));
        let kind = [ErrorKind::StorageFull, ErrorKind::Other][self.generate_below(2)];
        FaultyFs::new(fs, move |call, path: &Path| {
            let index = call_count.fetch_add(1, Relaxed);
            if index < step || index > step && !is_permanent {
                return Ok(());
            }
            if call == Call::Sync {
                disk.abandon_unsynced(path);
            }
            Err(io::Error::from(kind))
        })
    }
}

/// Wraps `fs` to call `observe` before each call.
fn create_observed_fs(
    fs: impl FileSystem + 'static,
    observe: impl Fn(Call, &Path) + Send + Sync + 'static,
) -> FaultyFs {
    FaultyFs::new(fs, move |call, path| {
        // Unwinding closes the store, and a second panic in that destructor would abort.
        if !thread::panicking() {
            observe(call, path);
        }
        Ok(())
    })
}

/// Returns whether `result` is `Ok`. Panics on an error that an I/O failure does not explain.
fn check_completed(result: Result<()>) -> bool {
    assert!(matches!(result, Ok(()) | Err(Error::Io { .. } | Error::Stopped { .. })), "{result:?}");
    result.is_ok()
}

fn is_manifest_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"MANIFEST"))
}

/// The crash tests can detect a missing sync only in code that their workload reaches.
#[test]
fn workload_syncs_every_kind_of_file() {
    let (disk, calls) = (MemoryFs::new(), Arc::new(Mutex::new(Vec::<(Call, PathBuf)>::new())));
    let recorded = calls.clone();
    let fs = create_observed_fs(disk.clone(), move |call, path| {
        recorded.lock().unwrap().push((call, path.to_owned()));
    });
    let options = create_small_options().file_system(fs);
    let history = History::new(&generate_operations(0, 12));
    history.replay(&disk, &options, Durability::Buffered, &Progress::default()).unwrap();

    let calls = calls.lock().unwrap();
    let synced = || calls.iter().filter(|(call, _)| *call == Call::Sync).map(|(_, path)| path);
    for extension in ["wal", "sst", "flt", "blob"] {
        assert!(synced().any(|path| has_extension(path, extension)), "no sync of a .{extension}");
    }
    assert!(synced().any(|path| is_manifest_file(path)));
    assert!(calls.iter().any(|(call, _)| *call == Call::SyncFolder));
}

#[test]
fn power_loss_at_any_step_keeps_every_durable_write() {
    for_each_simulation("power loss", 2, 70, |simulation| {
        simulation.replay_to_end(simulation.create_power_loss_fs(0..usize::MAX));
    });
}

/// A permanent failure also simulates a process crash. A recovery follows each failure, and some
/// recoveries are checked for power loss too.
#[test]
fn io_error_at_any_step_keeps_every_acknowledged_write() {
    for_each_simulation("failed calls", 1, 12, |simulation| {
        for step in (0..).step_by(get_stride(7)) {
            let [_, is_past_last_call] = [false, true].map(|is_permanent| {
                let simulation = simulation.with_empty_disk();
                let fs = simulation.create_failing_fs(simulation.disk.clone(), step, is_permanent);
                let is_complete = check_completed(simulation.replay(fs));
                simulation.check_power_loss();
                let check_count = if simulation.generate_below(16) == 0 { 80 } else { 0 };
                simulation.replay_to_end(simulation.create_power_loss_fs(0..check_count));
                is_complete
            });
            if is_past_last_call {
                assert!(step > 200, "the workload made only {step} calls");
                break;
            }
        }
    });
}

#[test]
fn resume_after_an_io_error_at_any_step_keeps_every_acknowledged_write() {
    for_each_simulation("resume", 1, 12, |simulation| {
        let call_count = Arc::new(AtomicUsize::new(0));
        let counter = call_count.clone();
        let count_call = move |_, _: &Path| _ = counter.fetch_add(1, Relaxed);
        simulation.replay(create_observed_fs(simulation.disk.clone(), count_call)).unwrap();
        for (background, stride) in
            [(Background::Inline, get_stride(5)), (Background::Threads, 10 * get_stride(3))]
        {
            let steps = (0..call_count.load(Relaxed)).step_by(stride);
            let has_resumed =
                |&step: &usize| simulation.with_empty_disk().replay_with_resume(step, background);
            let resume_count = steps.filter(has_resumed).count();
            assert!(resume_count * stride > 50, "only {resume_count} runs had a resume");
        }
    });
}

#[test]
fn repeated_crashes_keep_every_durable_write() {
    for_each_simulation("repeated crashes", 2, 40, |simulation| {
        let mut simulation = simulation.clone();
        loop {
            // Most failures occur during recovery or just after it, before any flush.
            let step = simulation.generate_below([60, 60, 150, 600][simulation.generate_below(4)]);
            let fs = simulation.create_power_loss_fs(0..usize::MAX);
            let fs = simulation.create_failing_fs(fs, step, simulation.generate_below(2) == 0);
            if check_completed(simulation.replay(fs)) {
                return simulation.replay_to_end(simulation.disk.clone());
            }
            if simulation.generate_below(3) == 0 {
                simulation.disk =
                    simulation.disk.after_power_loss(|| simulation.generate_below(2) == 0);
                let options = simulation.create_options(simulation.disk.clone());
                let reader = options.read_only(true).open(STORE_PATH);
                let contents =
                    reader.map_or(Contents::new(), |db| collect_all_keyspaces(&db).unwrap());
                let recovered_count = simulation.check_prefix(&contents);
                simulation.progress.acknowledged_count.store(recovered_count, Relaxed);
            }
        }
    });
}

#[test]
fn io_error_with_background_threads_keeps_every_acknowledged_write() {
    for_each_simulation("threads", 2, 40, |simulation| {
        for _ in 0..20 {
            let simulation = simulation.with_empty_disk();
            let Simulation { disk, history, durability, progress, .. } = &simulation;
            let (step, is_permanent) =
                (simulation.generate_below(1500), simulation.generate_below(2) == 0);
            let fs = simulation.create_failing_fs(disk.clone(), step, is_permanent);
            let options = create_small_options().file_system(fs).background(Background::Threads);
            check_completed(history.replay(disk, &options, *durability, progress));
            simulation.check_power_loss();
            simulation.replay_to_end(disk.clone());
        }
    });
}

#[test]
fn power_loss_with_windows_semantics_keeps_every_durable_write() {
    for_each_simulation("Windows", 3, 30, |simulation| {
        let (observer, windows) = (simulation.clone(), WindowsFs::new(simulation.disk.clone()));
        let fs = create_observed_fs(windows.clone(), move |call, _| {
            if matches!(call, Call::Create | Call::Write | Call::Sync | Call::Rename | Call::Remove)
                && observer.generate_below(get_stride(4)) == 0
            {
                observer.crash_point_count.fetch_add(1, Relaxed);
                let image = windows.after_power_loss(|limit| observer.generate_below(limit));
                observer.check_prefix(&observer.recover_contents(image));
            }
        });
        simulation.replay(fs).unwrap();
    });
}

#[test]
fn interrupted_salvage_leaves_a_complete_store_or_none() {
    let check_image = |simulation: &Simulation, is_complete: bool| {
        simulation.crash_point_count.fetch_add(1, Relaxed);
        let image =
            simulation.disk.after_power_loss(|| !is_complete && simulation.generate_below(2) == 0);
        match simulation.create_options(image).create_if_missing(false).open("new") {
            Ok(db) => {
                let expected = simulation.history.get_final_state();
                assert_eq!(&collect_all_keyspaces(&db).unwrap(), expected);
            }
            Err(Error::Corrupt { path, .. }) => assert!(!is_complete && is_manifest_file(&path)),
            Err(error) => assert!(!is_complete && matches!(error, Error::NotAStore { .. })),
        }
    };
    for_each_simulation("salvage", 1, 12, |simulation| {
        simulation.replay_to_end(simulation.disk.clone());
        // The loop ends only if a salvage without a fault succeeds.
        let options =
            create_small_options().file_system(simulation.with_copied_disk().disk.clone());
        options.salvage(STORE_PATH, "new").unwrap();
        for step in 0.. {
            let simulation = simulation.with_copied_disk();
            let fs = simulation.create_failing_fs(simulation.disk.clone(), step, true);
            let result = simulation.create_options(fs).salvage(STORE_PATH, "new");
            (0..4).for_each(|_| check_image(&simulation, result.is_ok()));
            if result.is_ok() {
                break;
            }
        }
    });
}

#[test]
fn interrupted_checkpoint_or_backup_is_complete_or_absent() {
    /// No call fails while the call counter is at least this value.
    const FAULTS_DISABLED: usize = usize::MAX / 2;
    let check_image = |simulation: &Simulation, image: MemoryFs, is_complete: bool| {
        simulation.crash_point_count.fetch_add(1, Relaxed);
        if is_complete || image.list("backups/new".as_ref()).is_ok() {
            let options = simulation.create_options(image).read_only(true);
            let copy = options.open("backups/new").unwrap();
            assert!(copy.verify().unwrap().is_sound());
            assert_eq!(copy.keyspace("late").unwrap().iter().count(), 1);
            let expected_key_count = simulation.history.get_final_state().len() + 1;
            assert_eq!(collect_all_keyspaces(&copy).unwrap().len(), expected_key_count);
        }
    };
    for_each_simulation("checkpoint", 1, 12, |simulation| {
        simulation.replay_to_end(simulation.disk.clone());
        for (can_link, is_windows) in [(true, false), (false, false), (false, true)] {
            for step in 0.. {
                let simulation = simulation.with_copied_disk();
                let (disk, windows) = (&simulation.disk, WindowsFs::new(simulation.disk.clone()));
                let call_count = Arc::new(AtomicUsize::new(FAULTS_DISABLED));
                let counter = call_count.clone();
                let hook = move |call, _: &Path| {
                    let fails = (step..FAULTS_DISABLED).contains(&counter.fetch_add(1, Relaxed));
                    match fails || call == Call::Link && !can_link {
                        true => Err(io::Error::other("injected I/O error")),
                        false => Ok(()),
                    }
                };
                let fs = match is_windows {
                    true => FaultyFs::new(windows.clone(), hook),
                    false => FaultyFs::new(disk.clone(), hook),
                };
                let db = simulation.create_options(fs).open(STORE_PATH).unwrap();
                db.keyspace("late").unwrap().insert("in the memtable", "").unwrap();
                call_count.store(0, Relaxed);
                let is_complete = check_completed(match is_windows {
                    true => db.backup("backups/new"),
                    false => db.checkpoint("backups/new"),
                });
                for percent_kept in [0, 30, 70, 100] {
                    let generate_below = |limit| simulation.generate_below(limit);
                    let image = match is_windows {
                        true => windows.after_power_loss(generate_below),
                        false => disk.after_power_loss(|| generate_below(100) < percent_kept),
                    };
                    check_image(&simulation, image, is_complete);
                }
                // A failed copy must leave the source store writable and valid.
                call_count.store(FAULTS_DISABLED, Relaxed);
                assert!(db.insert("more", "").is_ok() && db.verify().unwrap().is_sound());
                if is_complete {
                    break;
                }
            }
        }
    });
}

#[test]
fn tiered_merge_interrupted_after_any_commit_preserves_contents() {
    for_each_seed(2, |seed| {
        let write = |db: &Db, key, value| db.insert(key, value);
        assert!(check_interrupted_compactions(seed, Compaction::Tiered, write, Db::settle) >= 5);
    });
}

#[test]
fn interrupted_compaction_applies_no_merge_operand_twice() {
    for_each_seed(2, |seed| {
        for &compaction in Compaction::ALL {
            let write = |db: &Db, key, operand| db.merge(key, operand);
            assert!(check_interrupted_compactions(seed, compaction, write, Db::settle) >= 2);
        }
    });
}

#[test]
fn compact_range_interrupted_after_any_commit_preserves_contents() {
    for_each_seed(2, |seed| {
        let compact = |db: &Db| db.compact_range(format_key(100)..format_key(700));
        for compaction in [Compaction::Leveled, Compaction::Tiered] {
            let insert = |db: &Db, key, value| db.insert(key, value);
            let merge = |db: &Db, key, operand| db.merge(key, operand);
            assert!(check_interrupted_compactions(seed, compaction, insert, compact) >= 4);
            assert!(check_interrupted_compactions(seed, compaction, merge, compact) >= 3);
        }
    });
}

/// Checks the contents after a power loss at each commit, and returns the number of commits. The
/// input runs have many tables with unaligned key ranges, and several entries for each key.
fn check_interrupted_compactions(
    seed: u64,
    compaction: Compaction,
    write: fn(&Db, String, [u8; 50]) -> Result<()>,
    compact: fn(&Db) -> Result<()>,
) -> usize {
    let (disk, random) = (MemoryFs::new(), &mut Rng::with_seed(seed));
    let options =
        create_small_options().memtable_bytes(64 << 10).table_bytes(1024).level0_tables(1);
    let options = options.compaction(compaction).background(Background::Manual);
    let options = options.merge_operator(MergeOperator::Append);
    let db = options.clone().file_system(disk.clone()).open(STORE_PATH).unwrap();
    for run_index in 0..3 {
        db.settle().unwrap();
        for _ in 0..600 {
            let key = format_key(random.u32(..800));
            if random.u8(..5) > 0 { write(&db, key, [run_index; 50]) } else { db.remove(key) }
                .unwrap();
        }
        db.flush().unwrap();
    }
    let expected = collect_all_keyspaces(&db).unwrap();
    drop(db);

    let commit_count = Arc::new(AtomicUsize::new(0));
    let (reader_options, counter) = (options.clone().read_only(true), commit_count.clone());
    let fs = create_observed_fs(disk.clone(), move |call, path| {
        if call == Call::Sync && is_manifest_file(path) {
            let image = disk.after_power_loss(|| false);
            let reader = reader_options.clone().file_system(image).open(STORE_PATH).unwrap();
            assert!(collect_all_keyspaces(&reader).unwrap() == expected);
            counter.fetch_add(1, Relaxed);
        }
    });
    compact(&options.file_system(fs).open(STORE_PATH).unwrap()).unwrap();
    commit_count.load(Relaxed)
}
