//! What a call may wait for, and when the background threads run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use skipstone::fs::{Call, FaultyFs, MemoryFs};
use skipstone::{Background, Compaction, Db, KeyspaceOptions, MergeOperator, Options};

use crate::fixtures::{
    STORE_PATH, TestClock, create_small_options, disk_bytes, format_key, generate_value,
    has_extension, run_with_timeout, wait_until,
};
use crate::threads::Gate;

fn create_threaded_options() -> Options {
    create_small_options().background(Background::Threads)
}

fn is_compacting() -> bool {
    thread::current().name().is_some_and(|name| name.ends_with("-compact"))
}

/// Fills `fraction` of a memtable of 64 KiB, and returns whether any write was delayed.
fn is_any_write_delayed(db: &Db, fraction: f64) -> bool {
    let stalled = db.metrics().stalled;
    (0..(fraction * 60.0) as u32)
        .for_each(|number| db.insert(format_key(number), [0; 1000]).unwrap());
    db.metrics().stalled > stalled
}

#[test]
fn writes_are_paced_only_just_before_a_level_0_stall() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let options = create_threaded_options().memtable_bytes(64 << 10);
        let db =
            options.file_system(gate.create_fs(|_, _| is_compacting())).open(STORE_PATH).unwrap();
        gate.set_closed(true);
        // A rotation stalls at 10 runs.
        let delays = [(); 10].map(|()| {
            let is_delayed = is_any_write_delayed(&db, 0.5);
            db.flush().map(|()| is_delayed).unwrap()
        });
        gate.set_closed(false);
        assert_eq!(delays.iter().position(|&is_delayed| is_delayed), Some(9), "{delays:?}");
    });
}

#[test]
fn writes_are_paced_only_just_before_they_would_wait_for_a_flush() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|call, path| call == Call::Create && has_extension(path, "sst"));
        let options = create_threaded_options().memtable_bytes(64 << 10);
        let db = options.file_system(fs).open(STORE_PATH).unwrap();
        gate.set_closed(true);
        // The second memtable is two thirds full, and then nearly full.
        let delays = [1.7, 0.3].map(|fraction| is_any_write_delayed(&db, fraction));
        gate.set_closed(false);
        assert_eq!(delays, [false, true]);
    });
}

/// Each table of the job waits for another flush, so a stall that lasts for the job is a deadlock.
#[test]
fn flushes_go_on_during_a_long_compaction() {
    for (compaction, has_operands) in
        [(Compaction::Leveled, false), (Compaction::Leveled, true), (Compaction::Tiered, false)]
    {
        run_with_timeout(move || {
            let (requested, finished) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
            let (request_count, flush_count) = (requested.clone(), finished.clone());
            let disk = MemoryFs::new();
            let fs = FaultyFs::new(disk.clone(), move |call, path| {
                if call == Call::Create && has_extension(path, "sst") && is_compacting() {
                    let count = 40.min(request_count.fetch_add(1, SeqCst) + 1);
                    wait_until(|| flush_count.load(SeqCst) >= count);
                }
                Ok(())
            });
            let options = create_small_options().memtable_bytes(1 << 20).table_bytes(4096);
            let options = options.compaction(compaction).merge_operator(MergeOperator::Append);
            let manual = options.clone().background(Background::Manual).level0_tables(100);
            let db = manual.file_system(disk).open(STORE_PATH).unwrap();
            // Each run is one table, so the job is one subcompaction.
            for run in 0..2 {
                for key in (run..400).step_by(2).map(format_key) {
                    if has_operands { db.merge(key, [0; 500]) } else { db.insert(key, [0; 500]) }
                        .unwrap();
                }
                db.flush().unwrap();
            }
            drop(db);

            let options = options.background(Background::Threads).background_thread_count(2);
            let db = options.file_system(fs).open(STORE_PATH).unwrap();
            thread::scope(|scope| {
                if compaction == Compaction::Leveled {
                    let builder = thread::Builder::new().name("manual-compact".into());
                    builder.spawn_scoped(scope, || db.compact().unwrap()).unwrap();
                }
                for count in 1..=40 {
                    wait_until(|| requested.load(SeqCst) >= count);
                    db.insert(format!("later {count}"), "").and_then(|()| db.flush()).unwrap();
                    finished.store(count, SeqCst);
                }
            });
            assert_eq!(db.iter().try_count().unwrap(), 440);
        });
    }
}

#[test]
fn existing_keyspace_is_found_while_another_thread_syncs_a_new_one() {
    run_with_timeout(|| {
        let gate = Gate::default();
        let fs = gate.create_fs(|call, _| call == Call::Sync);
        let db = Options::new().file_system(fs).open(STORE_PATH).unwrap();
        let open_existing =
            || db.open_keyspace("existing", KeyspaceOptions::new().block_bytes(512));
        let (number, sync_count) = (open_existing().unwrap().number(), gate.get_call_count());
        gate.set_closed(true);
        thread::scope(|scope| {
            scope.spawn(|| db.keyspace("new").unwrap());
            wait_until(|| gate.get_call_count() > sync_count);
            let found = [db.keyspace("existing"), open_existing()];
            gate.set_closed(false);
            assert_eq!(found.map(|keyspace| keyspace.unwrap().number()), [number; 2]);
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn idle_worker_sleeps_until_a_write_or_a_released_snapshot() {
    run_with_timeout(|| {
        let (disk, task) = (MemoryFs::new(), Arc::new(std::sync::OnceLock::new()));
        let recorded = task.clone();
        let fs = FaultyFs::new(disk.clone(), move |_, _| {
            if is_compacting() {
                recorded.get_or_init(|| std::fs::canonicalize("/proc/thread-self").unwrap());
            }
            Ok(())
        });
        let db = create_threaded_options()
            .memtable_bytes(4 << 20)
            .file_system(fs)
            .open(STORE_PATH)
            .unwrap();
        let count_wakeups = || {
            let status = std::fs::read_to_string(task.wait().join("status")).unwrap();
            status.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()
        };
        // A worker that polled twice a second would never pass this.
        let wait_for_sleep = || {
            wait_until(|| {
                let before = count_wakeups();
                thread::sleep(Duration::from_millis(700));
                count_wakeups() == before
            })
        };
        for _ in 0..2 {
            (0..200).for_each(|number| db.insert(format_key(number), [0; 1000]).unwrap());
            db.flush().unwrap();
        }
        wait_for_sleep();
        db.remove_range(..format_key(200)).unwrap();
        wait_until(|| disk_bytes(&disk) < 10_000);

        (0..200).for_each(|number| db.insert(format_key(number), [0; 1000]).unwrap());
        let snapshot = db.flush().map(|()| db.snapshot()).unwrap();
        db.remove_range(..format_key(200)).unwrap();
        wait_for_sleep();
        assert!(disk_bytes(&disk) > 200_000);
        drop(snapshot);
        wait_until(|| disk_bytes(&disk) < 10_000);
    });
}

#[test]
fn idle_store_frees_values_that_expire_later() {
    run_with_timeout(|| {
        let (disk, clock) = (MemoryFs::new(), TestClock::new(1000));
        let options = clock.attach_to(create_threaded_options().memtable_bytes(4 << 20));
        let db = options.file_system(disk.clone()).open(STORE_PATH).unwrap();
        for number in 0..300 {
            let value = generate_value(number, 1000);
            db.insert_with_ttl(format_key(number), value, Duration::from_secs(60)).unwrap();
        }
        db.flush().unwrap();
        // By then the worker has found the store idle.
        thread::sleep(Duration::from_millis(1200));
        assert!(disk_bytes(&disk) > 300_000);
        clock.set_millis(100_000);
        wait_until(|| disk_bytes(&disk) < 10_000);
    });
}
