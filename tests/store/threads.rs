//! Concurrent readers, writers and background threads.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{
    Allocation, Background, Batch, Bytes, Db, Durability, Error, Iter, MergeOperator, Options,
    PrefixRule, Result, Snapshot,
};

use crate::fixtures::{
    STORE_PATH, create_faulty_fs, create_small_options, for_each_seed, format_key, has_extension,
    insert_even_keys, run_with_timeout, wait_until,
};
use crate::operations::{
    Data, Executor, Generator, KeyRange, Mutation, Operation, Order, Output, Read, Target, Weights,
    Workload, Write,
};

fn create_threaded_options() -> Options {
    create_small_options().background(Background::Threads)
}

/// Blocks the matching file system calls while it is closed, and counts them.
#[derive(Clone, Default)]
pub struct Gate {
    is_closed: Arc<AtomicBool>,
    call_count: Arc<AtomicU32>,
}

impl Gate {
    pub fn create_fs(&self, matches: fn(Call, &Path) -> bool) -> FaultyFs {
        self.wrap_fs(MemoryFs::new(), matches)
    }

    fn wrap_fs(&self, fs: impl FileSystem + 'static, matches: fn(Call, &Path) -> bool) -> FaultyFs {
        let gate = self.clone();
        FaultyFs::new(fs, move |call, path| {
            if matches(call, path) {
                gate.call_count.fetch_add(1, SeqCst);
                wait_until(|| !gate.is_closed.load(SeqCst));
            }
            Ok(())
        })
    }

    pub fn set_closed(&self, is_closed: bool) {
        self.is_closed.store(is_closed, SeqCst);
    }

    pub fn get_call_count(&self) -> u32 {
        self.call_count.load(SeqCst)
    }
}

#[test]
fn handles_are_send_and_sync() {
    fn assert_send_sync<T: Send + Sync + 'static>() {}
    (
        assert_send_sync::<Db>(),
        assert_send_sync::<Snapshot>(),
        assert_send_sync::<Iter>(),
        assert_send_sync::<Error>(),
    )
        .0
}

/// Values ascend with `round`. Every third is a blob under a threshold of 32 bytes.
fn format_value(round: u32) -> String {
    format_key(round).repeat(if round.is_multiple_of(3) { 4 } else { 1 })
}

#[test]
fn reads_of_concurrent_batches_are_atomic_and_monotonic() {
    for durability in [Durability::Buffered, Durability::Synced] {
        run_with_timeout(move || {
            let options = create_threaded_options()
                .memtable_bytes(4096)
                .cache_bytes(4096)
                .blob_threshold_bytes(32)
                .durability(durability);
            let db = &options.open_in_memory().unwrap();
            let list_keys = |writer: u32| (0..8).map(move |index| format!("{writer}/{index}"));
            let run_writer = |writer| {
                for round in 0..3000 {
                    let mut batch = Batch::new();
                    list_keys(writer).for_each(|name| batch.insert(name, format_value(round)));
                    batch.insert(format!("filler {}", format_key(round * 7919 % 3000)), "");
                    db.write(batch).unwrap();
                    assert_eq!(
                        db.get(format!("{writer}/0")).unwrap().unwrap(),
                        format_value(round)
                    );
                }
            };
            let run_reader = |writer| {
                let mut last: Option<Bytes> = None;
                for iteration in 0.. {
                    let snapshot = db.snapshot();
                    let values = match iteration % 3 {
                        0 => list_keys(writer).map(|name| snapshot.get(name).unwrap()).collect(),
                        1 => db.get_many(list_keys(writer)).unwrap(),
                        _ => db.prefix(format!("{writer}/")).map(|e| Some(e.unwrap().1)).collect(),
                    };
                    let current = values.first().cloned().flatten();
                    assert!(
                        current >= last
                            && (values.is_empty() || values == vec![current.clone(); 8])
                    );
                    last = current;
                    if last == Some(format_value(2999).into()) {
                        break;
                    }
                }
            };
            thread::scope(|scope| {
                for writer in 0..2 {
                    scope.spawn(move || run_writer(writer));
                    scope.spawn(move || run_reader(writer));
                }
                (0..5).for_each(|_| db.compact().unwrap());
            });
        });
    }
}

#[test]
fn group_commit_shares_a_sync_without_blocking_reads_or_exposing_writes() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|call, path| call == Call::Sync && has_extension(path, "wal"));

        let db = &Options::new().file_system(fs).open(STORE_PATH).unwrap();

        let syncs_before = gate.get_call_count();
        gate.set_closed(true);
        thread::scope(|scope| {
            (0..16).for_each(|number| {
                drop(scope.spawn(move || db.insert(format_key(number), "").unwrap()))
            });
            wait_until(|| db.metrics().written_bytes == 16 * format_key(0).len() as u64);
            assert_eq!((db.iter().count(), db.get(format_key(0)).unwrap()), (0, None));
            gate.set_closed(false);
        });
        assert_eq!(db.iter().count(), 16);
        assert!(gate.get_call_count() - syncs_before <= 3);
    });
}

#[test]
fn blocked_flush_stalls_writes_but_not_reads() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|call, path| call == Call::Create && has_extension(path, "sst"));
        let db = create_threaded_options().file_system(fs).open(STORE_PATH).unwrap();
        gate.set_closed(true);
        thread::scope(|scope| {
            scope.spawn(|| insert_even_keys(&db, 1000));
            wait_until(|| gate.get_call_count() == 1);
            thread::sleep(Duration::from_millis(100));
            // An entry takes at least 33 bytes, and there are two memtables of 1 KiB.
            assert!((12..2 * 1024 / 33).contains(&db.iter().count()));
            gate.set_closed(false);
        });
        assert_eq!(db.iter().count(), 1000);
    });
}

#[test]
fn blocked_compaction_stalls_writes() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|_, _| thread::current().name() == Some("skipstone-compact"));
        let db = create_threaded_options().file_system(fs).open(STORE_PATH).unwrap();
        gate.set_closed(true);
        thread::scope(|scope| {
            scope.spawn(|| insert_even_keys(&db, 1000));
            wait_until(|| db.metrics().runs >= 10);
            thread::sleep(Duration::from_millis(50));
            assert_eq!(db.metrics().runs, 10);
            gate.set_closed(false);
        });
        assert_eq!(db.iter().count(), 1000);
    });
}

#[test]
fn panic_in_flush_fails_writes_without_deadlock() {
    run_with_timeout(|| {
        let fs = FaultyFs::new(MemoryFs::new(), |_, path| {
            assert!(!has_extension(path, "sst"), "injected panic");
            Ok(())
        });
        let db = create_threaded_options().file_system(fs).open(STORE_PATH).unwrap();
        let written_count =
            (0..).take_while(|&number| db.insert(format_key(number), "").is_ok()).count();
        assert!(matches!(db.insert("a", ""), Err(Error::Stopped { .. })));
        assert_eq!(db.iter().count(), written_count);
    });
}

#[test]
fn close_under_load_keeps_every_acknowledged_write() {
    run_with_timeout(|| {
        for round in 0..20 {
            let fs = MemoryFs::new();
            let db = create_threaded_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
            let spawn_writer = |writer: u32| {
                let db = db.clone();
                thread::spawn(move || {
                    let mut results =
                        (0..).map(|number| db.insert(format_key(number * 3 + writer), ""));
                    results.position(|result| match result {
                        Err(Error::Closed) => true,
                        result => result.map(|()| false).unwrap(),
                    })
                })
            };
            let writers = [0, 1, 2].map(spawn_writer);
            wait_until(|| db.metrics().flushes > round);
            db.close().unwrap();

            let db = create_threaded_options()
                .file_system(fs.after_power_loss(|| false))
                .open(STORE_PATH)
                .unwrap();
            let acknowledged_count: usize =
                writers.map(|writer| writer.join().unwrap().unwrap()).iter().sum();
            assert_eq!(db.iter().count(), acknowledged_count);
        }
    });
}

#[test]
fn only_one_thread_inserts_an_absent_key() {
    let db = &create_threaded_options().durability(Durability::Synced).open_in_memory().unwrap();
    let insert_keys =
        || (0..2000).filter(|&number| db.insert_if_absent(format_key(number), "").unwrap()).count();
    let inserted_counts = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(insert_keys)).map(|t| t.join().unwrap())
    });
    assert_eq!(inserted_counts.iter().sum::<usize>(), 2000);
}

#[test]
fn failed_sync_fails_every_waiting_writer() {
    run_with_timeout(|| {
        let is_wal_sync = |call, path: &Path| call == Call::Sync && has_extension(path, "wal");
        let (gate, (fs, set_failing)) =
            (Gate::default(), create_faulty_fs(MemoryFs::new(), is_wal_sync));
        let fs = gate.wrap_fs(fs, is_wal_sync);
        let db = &Options::new().file_system(fs).open(STORE_PATH).unwrap();
        db.insert("first", "").unwrap();
        db.reset_metrics();
        let syncs_before = gate.get_call_count();
        gate.set_closed(true);
        thread::scope(|scope| {
            (0..8).for_each(|number| {
                drop(scope.spawn(move || db.insert(format_key(number), "").unwrap_err()))
            });
            wait_until(|| db.metrics().written_bytes == 8 * format_key(0).len() as u64);
            set_failing(true);
            gate.set_closed(false);
        });
        assert_eq!((db.iter().count(), gate.get_call_count() - syncs_before), (1, 1));
    });
}

#[test]
fn failed_flush_wakes_a_stalled_writer() {
    run_with_timeout(|| {
        let is_new_table = |call, path: &Path| call == Call::Create && has_extension(path, "sst");
        let (gate, (fs, set_failing)) =
            (Gate::default(), create_faulty_fs(MemoryFs::new(), is_new_table));
        let db = create_threaded_options()
            .file_system(gate.wrap_fs(fs, is_new_table))
            .open(STORE_PATH)
            .unwrap();
        gate.set_closed(true);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                (0..).take_while(|&number| db.insert(format_key(number), "").is_ok()).count()
            });
            wait_until(|| gate.get_call_count() == 1);
            thread::sleep(Duration::from_millis(50));
            set_failing(true);
            gate.set_closed(false);
            assert_eq!(writer.join().unwrap(), db.iter().count());
        });
        assert!(matches!(db.flush(), Err(Error::Stopped { cause }) if cause.contains(".sst")));
    });
}

/// Repeats `call` until it returns `Error::Closed`. Any other error fails the test.
fn repeat_until_closed(mut call: impl FnMut() -> Result<()>) {
    let error = std::iter::repeat_with(&mut call).find_map(Result::err);
    assert!(matches!(error, Some(Error::Closed)), "{error:?}");
}

const WINDOW_KEY_COUNT: u32 = 50;

fn format_window_key(writer: usize, round: u32) -> Data {
    Data::new(format!("{writer}/{}", format_key(round)))
}

/// Returns a batch that advances the sliding window of `writer` by one key, and stores `round`.
fn build_window_batch(writer: usize, round: u32) -> Operation {
    let oldest_key = format_window_key(writer, round.saturating_sub(WINDOW_KEY_COUNT));
    let first_key = Bound::Included(format_window_key(writer, 0));
    let writes = [
        Write::Insert(format_window_key(writer, round), Data::new(format_value(round))),
        match round % 4 {
            0 => Write::RemoveRange(KeyRange::Between(first_key, Bound::Included(oldest_key))),
            _ => Write::Remove(oldest_key),
        },
        Write::Insert(Data::new(writer.to_string()), Data::new(round.to_string())),
    ];
    let mutations = writes.map(|write| Mutation(Target::Direct, write));
    Operation::Write(Target::Direct, Write::Batch(mutations.into()))
}

/// Checks in one snapshot that the window of `writer` matches its stored round, and that the round
/// is at least `min_round`. Returns the round.
fn check_window(executor: &mut Executor, writer: usize, min_round: u32) -> Result<u32> {
    executor.execute(&Operation::TakeSnapshot(0, Target::Direct))?;
    let get_round = Read::Get(Data::new(writer.to_string()));
    let round: u32 = match executor.execute(&Operation::ReadSnapshot(0, get_round))? {
        Output::Value(text) => str::from_utf8(&text).unwrap().parse().unwrap(),
        _ => 0,
    };
    let window = KeyRange::Prefix(Data::new(format!("{writer}/")));
    executor.execute(&Operation::ReadSnapshot(0, Read::OpenScan(0, window)))?;
    let entries = executor.execute(&Operation::FinishScan(0, Order::Forward))?;
    executor.execute(&Operation::DropSnapshot(0))?;

    let expected = (round.saturating_sub(WINDOW_KEY_COUNT) + 1..=round).map(|round| {
        Output::Entry(format_window_key(writer, round), Data::new(format_value(round)))
    });
    entries.assert_matches(&expected.chain([Output::None, Output::None]).collect());
    assert!(round >= min_round, "read round {round}, expected at least {min_round}");
    Ok(round)
}

/// The interleaving is not reproducible, so a failure of this test is not shrunk.
#[test]
fn every_kind_of_call_at_once_keeps_snapshots_consistent_until_close() {
    const MAINTENANCE: Weights<Operation> = &[
        (1, |_| Operation::Flush),
        (1, |_| Operation::Compact),
        (1, |_| Operation::Settle),
        (1, |_| Operation::Sync),
        (1, |_| Operation::Refilter),
        (1, |_| Operation::Verify),
    ];
    for_each_seed(6, |seed| {
        run_with_timeout(move || {
            let (disk, random) = (MemoryFs::new(), &mut fastrand::Rng::with_seed(seed));
            let options = create_threaded_options()
                .allocation(Allocation::Adaptive)
                .blob_threshold_bytes(if seed % 3 == 0 { u64::MAX } else { 32 })
                .prefix_filter(PrefixRule::UpTo(b'/'))
                .filter_memory_bytes([None, Some(500)][random.usize(..2)])
                .file_system(disk.clone())
                .memtable_bytes([2048, 32 << 10][random.usize(..2)])
                .cache_bytes([0, 4096, 1 << 20][random.usize(..3)])
                .durability([Durability::Buffered, Durability::Synced][random.usize(..2)]);
            let db = options.open(STORE_PATH).unwrap();
            let create_executor = || Executor::new(&disk, &options).with_db(&db);
            let acknowledged_rounds = [0, 0].map(AtomicU32::new);
            thread::scope(|scope| {
                for (writer, acknowledged_round) in acknowledged_rounds.iter().enumerate() {
                    scope.spawn(move || {
                        let mut executor = create_executor();
                        repeat_until_closed(|| {
                            let round = acknowledged_round.load(SeqCst) + 1;
                            executor.execute(&build_window_batch(writer, round))?;
                            acknowledged_round.store(round, SeqCst);
                            Ok(())
                        });
                    });
                    scope.spawn(move || {
                        let (mut executor, mut last_round) = (create_executor(), 0);
                        repeat_until_closed(|| {
                            let min_round = last_round.max(acknowledged_round.load(SeqCst));
                            last_round = check_window(&mut executor, writer, min_round)?;
                            Ok(())
                        });
                    });
                }
                let mut generator = Generator::new(random.u64(..), Workload::DEFAULT);
                scope.spawn(move || {
                    let mut executor = create_executor();
                    repeat_until_closed(|| {
                        executor.execute(&generator.generate(MAINTENANCE)).map(drop)
                    });
                });
                let min_round = random.u32(200..3000);
                wait_until(|| {
                    acknowledged_rounds.iter().all(|round| round.load(SeqCst) > min_round)
                });
                create_executor().execute(&Operation::Close).unwrap();
            });

            let image = disk.after_power_loss(|| false);
            let mut executor = Executor::new(&image, &options.file_system(image.clone()));
            for (writer, round) in acknowledged_rounds.iter().enumerate() {
                check_window(&mut executor, writer, round.load(SeqCst)).unwrap();
            }
        })
    });
}

#[test]
fn flush_does_not_expose_an_unsynced_write() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|call, path| call == Call::Sync && has_extension(path, "wal"));
        let db = &Options::new().file_system(fs).open(STORE_PATH).unwrap();
        let syncs_before = gate.get_call_count();
        gate.set_closed(true);
        let was_visible = thread::scope(|scope| {
            scope.spawn(|| db.insert("waiting", "").unwrap());
            wait_until(|| gate.get_call_count() > syncs_before);
            scope.spawn(|| db.flush().unwrap());
            thread::sleep(Duration::from_millis(50));
            let was_visible = db.contains_key("waiting").unwrap();
            gate.set_closed(false);
            was_visible
        });
        assert!(!was_visible && db.contains_key("waiting").unwrap());
    });
}

#[test]
fn buffered_write_does_not_expose_an_unsynced_synced_write() {
    for store_durability in [Durability::Buffered, Durability::Synced] {
        run_with_timeout(move || {
            let gate = Gate::default();
            let fs = gate.create_fs(|call, path| call == Call::Sync && has_extension(path, "wal"));
            let options = Options::new().durability(store_durability);
            let db = &options.file_system(fs).open(STORE_PATH).unwrap();
            let write_key = |key: &str, durability| {
                let mut batch = Batch::new();
                batch.insert(key, "");
                db.write_with_durability(batch, durability).unwrap();
            };
            let syncs_before = gate.get_call_count();
            gate.set_closed(true);
            write_key("earlier", Durability::Buffered);
            let visible_count = thread::scope(|scope| {
                scope.spawn(|| write_key("synced", Durability::Synced));
                wait_until(|| gate.get_call_count() > syncs_before);
                let written_bytes = db.metrics().written_bytes;
                scope.spawn(|| write_key("later", Durability::Buffered));
                wait_until(|| db.metrics().written_bytes > written_bytes);
                thread::sleep(Duration::from_millis(50));
                let visible_count = db.iter().count();
                gate.set_closed(false);
                visible_count
            });
            assert_eq!((visible_count, db.iter().count()), (1, 3));
            assert_eq!(gate.get_call_count(), syncs_before + 1);
        });
    }
}

#[test]
fn concurrent_merges_in_transactions_never_conflict_and_sum_exactly() {
    // With a TTL, each merge is applied under the writer lock.
    for ttl in [None, Some(Duration::from_secs(3600))] {
        run_with_timeout(move || {
            let options = create_threaded_options().merge_operator(MergeOperator::AddI64).ttl(ttl);
            let db = &options.memtable_bytes(4096).open_in_memory().unwrap();
            let read_counter = |snapshot: &Snapshot| {
                let value = snapshot.get("counter").unwrap();
                value.map_or(0, |value| i64::from_le_bytes(value[..].try_into().unwrap()))
            };
            thread::scope(|scope| {
                for writer in 0..4 {
                    scope.spawn(move || {
                        for round in 0..500 {
                            let transaction = db.transaction();
                            let key = format!("item/{writer}/{round}");
                            assert!(transaction.insert_if_absent(key, "").unwrap());
                            transaction.merge("counter", 1_i64.to_le_bytes()).unwrap();
                            transaction.commit().unwrap();
                        }
                    });
                }
                wait_until(|| {
                    let snapshot = db.snapshot();
                    let item_count = snapshot.prefix("item/").try_count().unwrap();
                    assert_eq!(read_counter(&snapshot), item_count as i64);
                    item_count == 2000
                });
            });
            db.compact().unwrap();
            assert_eq!((read_counter(&db.snapshot()), db.metrics().conflicts), (2000, 0));
        });
    }
}

/// Returns the round of the last ingest, which must have set all 100 keys of `entries`.
fn read_ingest_round(entries: Iter) -> Bytes {
    let values = Vec::from_iter(entries.map(|entry| entry.unwrap().1));
    assert!(values.len() == 100 && values.iter().all(|value| *value == values[0]), "{values:?}");
    values[0].clone()
}

#[test]
fn ingest_is_atomic_beside_readers_snapshots_checkpoints_and_writers() {
    for durability in [Durability::Buffered, Durability::Synced] {
        run_with_timeout(move || {
            let options = create_threaded_options().file_system(MemoryFs::new());
            let options = &options.memtable_bytes(2048).durability(durability);
            let (db, is_finished) = (&options.open(STORE_PATH).unwrap(), &AtomicBool::new(false));
            let ingest_round = |round| {
                db.ingest((0..100).map(|number| (format_key(number), format_key(round)))).unwrap();
            };
            let list_rounds = || (0_u32..).take_while(|_| !is_finished.load(SeqCst));
            ingest_round(0);
            let written_count = thread::scope(|scope| {
                scope.spawn(|| {
                    let rounds = list_rounds().map(|_| read_ingest_round(db.prefix("key")));
                    assert!(Vec::from_iter(rounds).is_sorted());
                });
                scope.spawn(|| {
                    for _ in list_rounds() {
                        let snapshot = db.snapshot();
                        let value = snapshot.get(format_key(50)).unwrap();
                        assert_eq!(value, Some(read_ingest_round(snapshot.prefix("key"))));
                    }
                });
                scope.spawn(|| {
                    for path in list_rounds().take(200).map(|round| format!("copy {round}")) {
                        db.checkpoint(&path).unwrap();
                        let copy = options.clone().read_only(true).open(path).unwrap();
                        read_ingest_round(copy.prefix("key"));
                    }
                });
                let writer = scope.spawn(|| {
                    let insert_key = |round| db.insert(format!("write/{round}"), "").unwrap();
                    list_rounds().take(5000).map(insert_key).count()
                });
                (1..=100).for_each(ingest_round);
                is_finished.store(true, SeqCst);
                writer.join().unwrap()
            });
            db.clone().close().unwrap();
            let db = options.open(STORE_PATH).unwrap();
            assert_eq!(read_ingest_round(db.prefix("key")), format_key(100));
            assert_eq!(db.prefix("write/").try_count().unwrap(), written_count);
        });
    }
}
