//! Prefix filters skip tables, and never lose a row.

use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Options, PrefixRule};

use crate::fixtures::{STORE_PATH, create_small_options, format_key};

/// Five runs. Each has three rows for every fifth of the even users.
fn create_user_store(options: &Options) -> Db {
    let db = options
        .clone()
        .memtable_bytes(1 << 20)
        .background(Background::Manual)
        .open(STORE_PATH)
        .unwrap();
    for run in 0..5 {
        for user in (2 * run..4000).step_by(10) {
            (0..3).for_each(|row| db.insert(format!("{user:04}/{row}"), "").unwrap());
        }
        db.flush().unwrap();
    }
    db
}

fn check_rows(db: &Db) {
    for user in 0..4000 {
        let (rows, prefix) = (if user % 2 == 0 { 3 } else { 0 }, format!("{user:04}/"));
        let found =
            if user % 3 == 0 { db.prefix(prefix).rev().count() } else { db.prefix(prefix).count() };
        assert_eq!(found, rows);
    }
}

#[test]
fn prefix_scan_reads_only_the_tables_that_may_have_the_prefix() {
    for rule in [PrefixRule::Fixed(4), PrefixRule::UpTo(b'/')] {
        let db = create_user_store(
            &create_small_options().file_system(MemoryFs::new()).prefix_filter(rule),
        );
        check_rows(&db);
        let metrics = db.metrics();
        // Of the 2,000 users, ten are at the end of a table, which needs no filter to find them.
        assert_eq!(
            metrics.prefix_checks - metrics.prefix_tables_skipped - metrics.prefix_false_positives,
            1990
        );
        let rate = metrics.prefix_false_positives as f64 / (metrics.prefix_checks - 1990) as f64;
        assert!((0.7..1.3).contains(&(rate / db.tables()[0].predicted_rate)), "{rate}");
        assert!(metrics.scan_block_reads < 4000 && metrics.filter_checks == 0, "{metrics:?}");
        assert!(metrics.bits_per_key().unwrap() < 10.5);
    }
}

#[test]
fn another_rule_or_a_shorter_prefix_loses_no_row() {
    let options = create_small_options().file_system(MemoryFs::new());
    create_user_store(&options.clone().prefix_filter(PrefixRule::Fixed(4))).close().unwrap();
    for rule in [Some(PrefixRule::Fixed(6)), Some(PrefixRule::UpTo(b'0')), None] {
        let db = options
            .clone()
            .background(Background::Manual)
            .prefix_filter(rule)
            .open(STORE_PATH)
            .unwrap();
        for _ in 0..2 {
            check_rows(&db);
            assert_eq!(
                ["12", "1234/1", "1234/11"].map(|prefix| db.prefix(prefix).count()),
                [150, 1, 0]
            );
            db.refilter().unwrap();
        }
        assert!(db.tables().iter().all(|table| table.prefix_filter == rule));
    }
}

#[test]
fn scan_that_skips_a_table_does_not_cache_its_keys_as_deleted() {
    for (prefix, is_backward) in [("a", false), ("z", true)] {
        let options = create_small_options().memtable_bytes(1 << 20).background(Background::Manual);
        let db = options.open_in_memory().unwrap();
        db.insert("m", "").and_then(|()| db.flush()).unwrap();
        (0..200).for_each(|number| db.remove(format!("{prefix}{}", format_key(number))).unwrap());
        let (mut deleted, mut all) = (db.prefix(prefix), db.iter());
        let [deleted, all] = [&mut deleted, &mut all]
            .map(|scan| if is_backward { scan.next_back() } else { scan.next() });
        assert!(deleted.is_none());
        assert_eq!(all.unwrap().unwrap().0, "m");
    }
}
