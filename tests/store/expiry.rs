//! Expired values free their space, and stay expired. The model test checks when they expire.

use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Options};

use crate::fixtures::{
    STORE_PATH, TestClock, create_small_options, disk_bytes, format_key, generate_value,
    run_with_timeout, wait_until,
};

const TTL_MILLIS: u64 = 60_000;
const TTL: Duration = Duration::from_millis(TTL_MILLIS);

fn create_options(fs: &MemoryFs, clock: &TestClock) -> Options {
    clock.attach_to(create_small_options().file_system(fs.clone()))
}

#[test]
fn idle_store_frees_expired_values_without_a_call() {
    // The values are inline in tables, blobs, or still in the memtable.
    for (value_bytes, memtable_bytes) in [(1000, 128 << 10), (4000, 128 << 10), (1000, 16 << 20)] {
        run_with_timeout(move || {
            let (fs, clock) = (MemoryFs::new(), TestClock::default());
            let options = create_options(&fs, &clock).memtable_bytes(memtable_bytes).size_ratio(10);
            let db = options.background(Background::Threads).open(STORE_PATH).unwrap();
            for number in 0..2000 {
                let ttl = if number % 20 == 0 { Duration::MAX } else { TTL };
                let value = generate_value(number, value_bytes);
                db.insert_with_ttl(format_key(number), value, ttl).unwrap();
            }
            db.settle().unwrap();
            assert!(disk_bytes(&fs) > 2000 * value_bytes);
            clock.set_millis(TTL_MILLIS);
            wait_until(|| disk_bytes(&fs) < 400 * value_bytes);
            assert_eq!(db.iter().try_count().unwrap(), 100);
        });
    }
}

#[test]
fn expired_value_stays_expired_after_a_reopen_with_an_earlier_clock() {
    for run_step in [Db::sync, Db::flush] {
        let (fs, clock) = (MemoryFs::new(), TestClock::new(1000));
        let options = create_options(&fs, &clock);
        let db = options.open(STORE_PATH).unwrap();
        db.insert("key", "older").and_then(|()| db.compact()).unwrap();
        db.insert_with_ttl("key", "newer", TTL).and_then(|()| run_step(&db)).unwrap();
        clock.set_millis(1000 + TTL_MILLIS - 1);
        assert_eq!(db.get("key").unwrap().unwrap(), "newer");
        clock.set_millis(1000 + TTL_MILLIS);
        assert_eq!(db.get("key").unwrap(), None);
        clock.set_millis(0);
        db.checkpoint("copy").and_then(|()| db.close()).unwrap();

        for (path, is_read_only) in [(STORE_PATH, true), (STORE_PATH, false), ("copy", false)] {
            let db = options.clone().read_only(is_read_only).open(path).unwrap();
            assert_eq!((db.get("key").unwrap(), db.iter().count()), (None, 0));
        }
    }
}

#[test]
fn snapshot_keeps_a_value_that_expires_later_even_at_time_zero() {
    for start_millis in [0, 1000] {
        let clock = TestClock::new(start_millis);
        let db = create_options(&MemoryFs::new(), &clock).open(STORE_PATH).unwrap();
        db.insert_with_ttl("key", "value", TTL).unwrap();
        let snapshot = db.snapshot();
        clock.set_millis(start_millis + TTL_MILLIS);
        db.compact().unwrap();
        assert_eq!(snapshot.get("key").unwrap(), Some("value".into()));
        assert_eq!(db.get("key").unwrap(), None);
        drop(snapshot);
        db.compact().unwrap();
        assert!(db.tables().is_empty());
    }
}

#[test]
fn store_without_expiring_values_never_reads_its_clock() {
    let db =
        create_small_options().clock(|| panic!("the clock was read")).open_in_memory().unwrap();
    db.insert("key", "").and_then(|()| db.compact()).unwrap();
    assert_eq!((db.snapshot().iter().count(), db.iter().count()), (1, 1));
    db.settle().and_then(|()| db.close()).unwrap();
}
