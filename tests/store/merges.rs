//! What merge operands cost, and what a merge that fails affects. The model test checks their results.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{Batch, Bytes, Db, Error, Iter, MergeOperator, Options};

use crate::fixtures::{STORE_PATH, create_small_options, format_key, insert_even_keys};

/// Appends like `Append`, but panics on the operand `panic` and fails on the operand `fail`.
fn create_custom_operator() -> MergeOperator {
    MergeOperator::custom("checked append", |_, value, operands| {
        if operands.contains(&&b"panic"[..]) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(()));
        }
        match operands.contains(&&b"fail"[..]) {
            true => Err("invalid operand".into()),
            false => Ok([value.unwrap_or_default(), &operands.concat()].concat()),
        }
    })
}

fn create_options(fs: &MemoryFs, operator: MergeOperator) -> Options {
    create_small_options().file_system(fs.clone()).merge_operator(operator)
}

/// Returns the keys of `entries`, each as an error if its merge failed.
fn list_keys(entries: Iter) -> Vec<Result<Bytes, Bytes>> {
    let get_key = |entry| match entry {
        Ok((key, _)) => Ok(key),
        Err(Error::Merge { key, .. }) => Err(key),
        Err(error) => panic!("{error}"),
    };
    entries.map(get_key).collect()
}

/// Checks that only reads of the key `bad` fail, before and after flushes and compactions.
#[track_caller]
fn check_only_bad_key_fails(db: &Db, expected_reason: &str) {
    db.insert("after", "").unwrap();
    for run_step in [Db::sync, Db::flush, Db::compact] {
        insert_even_keys(db, 200);
        run_step(db).unwrap();
        let message = db.get("bad").unwrap_err().to_string();
        assert!(message.contains("\"bad\"") && message.contains(expected_reason), "{message}");
        let keys = list_keys(db.iter());
        assert_eq!(keys[..3], [Ok("after".into()), Err("bad".into()), Ok(format_key(0).into())]);
        assert_eq!((keys.len(), db.iter().rev().flatten().count()), (202, 201));
    }
    assert!(db.verify().unwrap().is_sound());
}

#[test]
fn hot_counter_is_one_entry_in_one_block() {
    let options = create_options(&MemoryFs::new(), MergeOperator::AddI64).memtable_bytes(64 << 10);
    let db = options.open(STORE_PATH).unwrap();
    (0..100_000).for_each(|_| db.merge("counter", 3_i64.to_le_bytes()).unwrap());
    db.flush().unwrap();
    let tables = db.tables();
    assert!(tables.len() <= 3 && tables.iter().all(|table| table.data_bytes < 100), "{tables:?}");
    db.compact().unwrap();
    let explanation = db.explain("counter").unwrap();
    assert_eq!(explanation.value.as_deref(), Some(&300_000_i64.to_le_bytes()[..]));
    assert_eq!(explanation.block_reads(), 1);
}

#[test]
fn invalid_operand_or_missing_operator_is_refused_with_its_whole_batch() {
    for operator in [None, Some(MergeOperator::AddI64)] {
        let db = create_small_options().merge_operator(operator).open_in_memory().unwrap();
        let mut batch = Batch::new();
        batch.insert("other", "");
        batch.merge("counter", "seven");
        assert!(matches!(db.write(batch), Err(Error::Merge { key, .. }) if key == "counter"));
        assert_eq!(db.iter().count(), 0);
    }
}

#[test]
fn invalid_base_value_fails_only_its_key() {
    // The longer value is a blob.
    for base_bytes in [3, 3000] {
        let db = create_options(&MemoryFs::new(), MergeOperator::AddI64).open(STORE_PATH).unwrap();
        db.insert("bad", vec![0; base_bytes]).unwrap();
        db.merge("bad", 1_i64.to_le_bytes()).unwrap();
        check_only_bad_key_fails(&db, &format!("found {base_bytes}"));
        db.remove("bad").and_then(|()| db.merge("bad", 2_i64.to_le_bytes())).unwrap();
        assert_eq!(db.get("bad").unwrap().unwrap(), 2_i64.to_le_bytes()[..]);
    }
}

#[test]
fn failing_or_panicking_operator_fails_only_its_key_and_loses_no_operand() {
    for (operand, expected_reason) in [("panic", "panicked"), ("fail", "invalid operand")] {
        let fs = MemoryFs::new();
        let db = create_options(&fs, create_custom_operator()).open(STORE_PATH).unwrap();
        db.insert("bad", "base ").unwrap();
        [operand, " last"].iter().for_each(|operand| db.merge("bad", operand).unwrap());
        check_only_bad_key_fails(&db, expected_reason);
        drop(db);

        let corrected = MergeOperator::custom("checked append", |_, value, operands| {
            Ok([value.unwrap_or_default(), &operands.concat()].concat())
        });
        let db = create_options(&fs, corrected).open(STORE_PATH).unwrap();
        assert_eq!(db.get("bad").unwrap().unwrap(), format!("base {operand} last"));
    }
}

#[test]
fn store_without_its_custom_operator_compacts_and_loses_no_operand() {
    let (fs, base) = (MemoryFs::new(), "a blob ".repeat(500));
    let options = create_options(&fs, create_custom_operator());
    let db = options.open(STORE_PATH).unwrap();
    db.insert("bad", &base).and_then(|()| db.compact()).unwrap();
    db.merge("bad", "1").unwrap();
    drop(db);

    let db = create_small_options().file_system(fs).open(STORE_PATH).unwrap();
    db.merge("bad", "2").unwrap();
    check_only_bad_key_fails(&db, "\"checked append\" has not been set");
    drop(db);
    assert_eq!(options.open(STORE_PATH).unwrap().get("bad").unwrap().unwrap(), base + "12");
}

#[test]
fn operator_that_fails_on_an_absent_key_of_an_expiring_keyspace_fails_the_write() {
    let options = create_options(&MemoryFs::new(), create_custom_operator());
    let db = options.ttl(Duration::from_secs(3600)).open(STORE_PATH).unwrap();
    assert!(matches!(db.merge("key", "panic"), Err(Error::Merge { .. })));
    db.merge("key", "1").and_then(|()| db.merge("key", "2")).unwrap();
    assert_eq!(db.get("key").unwrap().unwrap(), "12");
}

#[test]
fn transaction_can_read_and_repair_keys_whose_merges_fail() {
    let db = create_options(&MemoryFs::new(), create_custom_operator()).open(STORE_PATH).unwrap();
    ["b", "c", "d", "e"].iter().for_each(|key| db.merge(key, "fail").unwrap());
    let transaction = db.transaction();
    assert!(matches!(transaction.get("b"), Err(Error::Merge { .. })));
    transaction.insert("a", "").and_then(|()| transaction.insert("c", "")).unwrap();
    transaction.remove_prefix("d").and_then(|()| transaction.merge("e", "more")).unwrap();
    let expected = [Ok("a".into()), Err("b".into()), Ok("c".into()), Err("e".into())];
    assert_eq!(list_keys(transaction.iter()), expected);
    transaction.commit().unwrap();
    assert_eq!(list_keys(db.iter()), expected);
}

#[test]
fn stored_operands_keep_their_operator_when_it_changes() {
    let fs = MemoryFs::new();
    let db = create_options(&fs, MergeOperator::AddI64).open(STORE_PATH).unwrap();
    [1_i64, 2].iter().for_each(|addend| db.merge("key", addend.to_le_bytes()).unwrap());
    drop(db);
    let db = create_options(&fs, MergeOperator::Append).open(STORE_PATH).unwrap();
    db.merge("key", "!").unwrap();
    for run_step in [Db::sync, Db::flush, Db::compact] {
        run_step(&db).unwrap();
        assert_eq!(db.get("key").unwrap().unwrap(), b"\x03\0\0\0\0\0\0\0!"[..]);
    }
}

#[test]
fn merge_conflicts_with_a_transaction_that_read_its_key() {
    let db = create_options(&MemoryFs::new(), MergeOperator::Append).open(STORE_PATH).unwrap();
    let transaction = db.transaction();
    transaction.merge("key", "own").unwrap();
    assert_eq!(transaction.get("key").unwrap().unwrap(), "own");
    db.merge("key", "other").and_then(|()| db.compact()).unwrap();
    assert!(matches!(transaction.commit(), Err(Error::Conflict)));
}

#[test]
fn get_of_a_hot_key_applies_few_operands() {
    let max_operand_count = Arc::new(AtomicUsize::new(0));
    let recorded = max_operand_count.clone();
    let operator = MergeOperator::custom("last", move |_, _, operands| {
        recorded.fetch_max(operands.len(), Relaxed);
        Ok(operands[operands.len() - 1].to_vec())
    });
    let options = create_options(&MemoryFs::new(), operator).memtable_bytes(256 << 10);
    let db = options.level0_tables(100).open(STORE_PATH).unwrap();
    for number in 0..20_000_u32 {
        db.merge(format_key(number % 16), number.to_le_bytes()).unwrap();
    }
    assert_eq!(db.get(format_key(15)).unwrap().unwrap(), 19_999_u32.to_le_bytes()[..]);
    assert!(max_operand_count.load(Relaxed) < 300, "{max_operand_count:?}");
}

#[test]
fn appends_write_bytes_in_proportion_to_their_number() {
    for has_expiring_key in [false, true] {
        let options = create_options(&MemoryFs::new(), MergeOperator::Append);
        let db = options.memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
        if has_expiring_key {
            db.insert_with_ttl("other", "", Duration::from_secs(3600)).unwrap();
        }
        (0..10_000_u64).for_each(|number| db.merge("log", number.to_le_bytes()).unwrap());
        assert!(db.metrics().written_bytes < 10_000 * 100, "{}", db.metrics().written_bytes);
        let expected = Vec::from_iter((0..10_000_u64).flat_map(u64::to_le_bytes));
        assert_eq!(db.get("log").unwrap().unwrap(), expected);
    }
}
