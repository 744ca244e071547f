//! Transactions are serializable, and conditional writes are atomic.

use std::collections::{BTreeSet, HashMap};
use std::thread;

use fastrand::Rng;
use skipstone::fs::MemoryFs;
use skipstone::{
    Background, Bytes, Db, Durability, Error, Keyspace, MAX_KEY_BYTES, Result, Transaction,
};

use crate::fixtures::{
    STORE_PATH, collect_entries, create_small_options, for_each_seed, format_key, run_with_timeout,
};

fn is_conflict(result: Result<()>) -> bool {
    assert!(matches!(result, Ok(()) | Err(Error::Conflict)), "{result:?}");
    result.is_err()
}

#[test]
fn write_skew_conflicts_and_the_aborted_transaction_changes_nothing() {
    let db = create_small_options().open_in_memory().unwrap();
    ["ann", "bob"].iter().for_each(|doctor| db.insert(doctor, "on call").unwrap());
    let go_off_call = |own_name, other| {
        let transaction = db.transaction();
        assert!(transaction.contains_key(other).unwrap());
        transaction.remove(own_name).map(|()| transaction).unwrap()
    };
    let (first, second) = (go_off_call("ann", "bob"), go_off_call("bob", "ann"));
    assert_eq!([first.commit(), second.commit()].map(is_conflict), [false, true]);
    assert_eq!(db.get_many(["ann", "bob"]).unwrap(), [None, Some("on call".into())]);
    assert_eq!(db.metrics().conflicts, 1);
}

#[test]
fn phantom_conflicts_even_after_it_was_deleted_and_compacted() {
    let db = create_small_options().open_in_memory().unwrap();
    let transaction = db.transaction();
    assert_eq!(transaction.prefix("room/").count(), 0);
    transaction.insert("room/ann", "").unwrap();
    db.insert("room/bob", "").and_then(|()| db.remove("room/bob")).unwrap();
    db.compact().unwrap();
    assert!(is_conflict(transaction.commit()));
}

#[test]
fn clear_conflicts_with_users_of_the_keyspace_and_creation_never_conflicts() {
    let db = create_small_options().open_in_memory().unwrap();
    let (early, cleared) = (db.transaction(), db.keyspace("cleared").unwrap());
    early.keyspace(&cleared).unwrap().insert_if_absent("a", "").unwrap();
    assert!(!is_conflict(early.commit()));

    let [reader, other] = [(); 2].map(|()| db.transaction());
    cleared.clear().unwrap();
    assert!(reader.keyspace(&cleared).unwrap().contains_key("a").unwrap());
    [&reader, &other].iter().for_each(|transaction| transaction.insert("b", "").unwrap());
    assert_eq!([reader.commit(), other.commit()].map(is_conflict), [true, false]);
}

#[test]
fn rejected_write_leaves_a_transaction_unchanged() {
    let fs = MemoryFs::new();
    let db = create_small_options().file_system(fs.clone()).open(STORE_PATH).unwrap();
    let (transaction, mut batch) = (db.transaction(), skipstone::Batch::new());
    let removed = db.keyspace("removed").unwrap();
    db.remove_keyspace("removed").unwrap();
    batch.insert("half", "");
    batch.insert_in(&removed, "other half", "");
    assert!(matches!(transaction.write(batch), Err(Error::NoKeyspace { .. })));
    assert!(matches!(transaction.remove(vec![0; MAX_KEY_BYTES + 1]), Err(Error::TooLarge { .. })));
    transaction.insert("whole", "").and_then(|()| transaction.commit()).unwrap();
    assert_eq!(Vec::from_iter(collect_entries(db.iter()).unwrap().into_keys()), [b"whole"]);

    let late = db.transaction();
    late.insert("a", "").and_then(|()| db.close()).unwrap();
    assert!(matches!((late.get("a"), late.commit()), (Err(Error::Closed), Err(Error::Closed))));
    let reader = create_small_options().file_system(fs).read_only(true).open(STORE_PATH).unwrap();
    assert!(matches!(reader.transaction().insert("a", ""), Err(Error::ReadOnly)));
}

/// An open transaction, and the reference model's exact state for it.
struct ModelTransaction {
    transaction: Transaction,
    start: usize,
    read: BTreeSet<u8>,
    written: BTreeSet<u8>,
}

/// Keys are single bytes, so that the keys that a scan has covered can be listed.
#[test]
fn commit_conflicts_exactly_when_its_read_set_was_written() {
    const KEYS: u8 = 60;
    for_each_seed(10, |seed| {
        let random = &mut Rng::with_seed(seed);
        let db = create_small_options().background(Background::Manual).open_in_memory().unwrap();
        let (mut open, mut written_at, mut outcomes) =
            (Vec::<ModelTransaction>::new(), HashMap::new(), [0; 2]);
        for now in 1..3000 {
            let (number, at) = (random.u8(..KEYS), random.usize(..=open.len().min(3)));
            let Some(ModelTransaction { transaction, read, written, .. }) = open.get_mut(at) else {
                let (read, written) = Default::default();
                open.push(ModelTransaction {
                    transaction: db.transaction(),
                    start: now,
                    read,
                    written,
                });
                continue;
            };
            match random.u8(..20) {
                0..2 => {
                    if random.bool() { db.insert([number], "") } else { db.remove([number]) }
                        .unwrap();
                    written_at.insert(number, now);
                }
                2 => db.flush().unwrap(),
                3 => if random.bool() { db.step().map(drop) } else { db.compact() }.unwrap(),
                4..8 => {
                    if random.bool() {
                        transaction.get([number]).map(drop)
                    } else {
                        transaction.get_many([[number]]).map(drop)
                    }
                    .unwrap();
                    read.extend(Some(number).filter(|number| !written.contains(number)));
                }
                8..10 => {
                    let end = number + random.u8(..8);
                    let mut entries = transaction.range([number]..[end]);
                    for _ in 0..random.usize(..4) {
                        let is_forward = random.bool();
                        match if is_forward { entries.next() } else { entries.next_back() } {
                            Some(entry) if is_forward => read.extend(number..=entry.unwrap().0[0]),
                            Some(entry) => read.extend(entry.unwrap().0[0]..end),
                            None => read.extend(number..end),
                        }
                    }
                }
                10..16 => {
                    if random.bool() {
                        transaction.insert([number], "")
                    } else {
                        transaction.remove([number])
                    }
                    .unwrap();
                    written.insert(number);
                }
                _ => {
                    let ModelTransaction { transaction, start, read, written } =
                        open.swap_remove(at);
                    let is_stale = read.iter().any(|number| written_at.get(number) > Some(&start));
                    let has_conflict = is_conflict(transaction.commit());
                    assert_eq!(has_conflict, is_stale && !written.is_empty());
                    written_at.extend(
                        written.iter().filter(|_| !has_conflict).map(|&number| (number, now)),
                    );
                    outcomes[usize::from(has_conflict)] += 1;
                }
            }
        }
        assert!(outcomes[0] > 100 && outcomes[1] > 20, "{outcomes:?}");
    });
}

fn parse_number(value: Option<impl AsRef<[u8]>>) -> i64 {
    value.map_or(0, |value| i64::from_le_bytes(value.as_ref().try_into().unwrap()))
}

fn sum_values(entries: impl Iterator<Item = Result<(Bytes, Bytes)>>) -> i64 {
    entries.map(|entry| parse_number(Some(entry.unwrap().1))).sum()
}

fn transfer_amount(banks: &[Keyspace; 2], from: u32, to: u32, amount: i64) -> Result<()> {
    let transaction = banks[0].transaction();
    for (account, change) in [(from, -amount), (to, amount)] {
        let bank = transaction.keyspace(&banks[account as usize % 2])?;
        let balance = parse_number(bank.get(format_key(account))?);
        thread::yield_now();
        bank.insert(format_key(account), (balance + change).to_le_bytes())?;
    }
    transaction.commit()
}

#[test]
fn transfers_keep_the_total_in_the_store_and_in_checkpoints_taken_meanwhile() {
    run_with_timeout(|| {
        for durability in [Durability::Synced, Durability::Buffered] {
            let options =
                create_small_options().file_system(MemoryFs::new()).durability(durability);
            let db = options.clone().background(Background::Threads).open(STORE_PATH).unwrap();
            let banks_of = |db: &Db| ["east", "west"].map(|name| db.keyspace(name).unwrap());
            let banks = &banks_of(&db);
            banks[0].insert(format_key(0), 1000_i64.to_le_bytes()).unwrap();
            let work = |seed| {
                let mut random = Rng::with_seed(seed);
                for _ in 0..400 {
                    let (from, to, amount) = (random.u32(..8), random.u32(..8), random.i64(1..50));
                    while is_conflict(transfer_amount(banks, from, to, amount)) {}
                }
            };
            thread::scope(|scope| {
                let workers = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
                for round in (0..).take_while(|&round| {
                    round < 3 || !workers.iter().all(|worker| worker.is_finished())
                }) {
                    let snapshot = db.snapshot();
                    assert_eq!(
                        sum_values(
                            banks.iter().flat_map(|bank| snapshot.keyspace(bank).unwrap().iter())
                        ),
                        1000
                    );
                    db.checkpoint(format!("copy {round}")).unwrap();
                    let copy = options.open(format!("copy {round}")).unwrap();
                    assert_eq!(sum_values(banks_of(&copy).iter().flat_map(Keyspace::iter)), 1000);
                }
            });
            assert_eq!(sum_values(banks.iter().flat_map(Keyspace::iter)), 1000);
            assert!(db.metrics().conflicts > 0 && db.metrics().compactions > 0);
        }
    });
}

#[test]
fn conditional_writes_from_many_threads_lose_no_update_and_have_one_winner() {
    run_with_timeout(|| {
        let options =
            create_small_options().durability(Durability::Synced).background(Background::Threads);
        let db = &options.open_in_memory().unwrap();
        let add_one = |old: Option<&[u8]>| {
            thread::yield_now();
            Some((parse_number(old) + 1).to_le_bytes())
        };
        let count = move |round| {
            db.update("updated", add_one).unwrap();
            let mut old: Option<Bytes> = None;
            while let Err(mismatch) = {
                let new = add_one(Option::as_deref(&old));
                db.compare_and_swap("swapped", old.as_deref(), new.as_ref().map(|new| &new[..]))
                    .unwrap()
            } {
                old = mismatch.current;
            }
            usize::from(db.insert_if_absent(format_key(round), "").unwrap())
        };
        let wins: usize = thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(move || (0..300).map(count).sum::<usize>()));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        let counts = ["updated", "swapped"].map(|key| parse_number(db.get(key).unwrap()));
        assert_eq!((wins, counts), (300, [1200; 2]));
    });
}

#[test]
fn update_callback_may_use_the_store_or_panic() {
    let db = create_small_options().open_in_memory().unwrap();
    db.update("a", |_| db.insert("b", "").ok().map(|()| "1")).unwrap();
    let update = || db.update("a", |_| -> Option<&str> { panic!("on purpose") });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(update)).is_err());
    assert!(db.insert("c", "").is_ok() && db.iter().count() == 3);
}

#[test]
fn transaction_that_drains_a_queue_steps_over_each_deleted_key_once() {
    let db = create_small_options().open_in_memory().unwrap();
    crate::fixtures::insert_even_keys(&db, 2000);
    db.compact().unwrap();
    let mut model = crate::fixtures::collect_entries(db.iter()).unwrap();
    let (transaction, mut random) = (db.transaction(), fastrand::Rng::with_seed(1));
    db.reset_metrics();
    for round in 0..2500 {
        // An iterator from before a write must not cache that write's key as deleted.
        let mut earlier = transaction.iter();
        if round % 10 == 0 {
            let back = crate::fixtures::format_key(random.u32(..4000));
            transaction.insert(&back, "back").unwrap();
            model.insert(back.into(), "back".into());
        }
        let (found, expected) = match random.bool() {
            true => {
                (earlier.next().transpose().and(transaction.first_key_value()), model.pop_first())
            }
            false => (
                earlier.next_back().transpose().and(transaction.last_key_value()),
                model.pop_last(),
            ),
        };
        assert_eq!(found.unwrap().map(|(key, value)| (key.into(), value.into())), expected);
        expected.iter().for_each(|(key, _)| transaction.remove(key).unwrap());
    }
    assert!(db.metrics().scan_block_reads < 20_000, "{}", db.metrics().scan_block_reads);
    db.insert(crate::fixtures::format_key(1), "within what was read").unwrap();
    assert!(matches!(transaction.commit(), Err(Error::Conflict)));
}

#[test]
fn earlier_iterator_hides_no_later_write_of_its_transaction() {
    let db = create_small_options().open_in_memory().unwrap();
    db.insert("pear", "").unwrap();
    let transaction = db.transaction();
    let earlier = transaction.iter();
    transaction.insert("apple", "").unwrap();
    assert_eq!((earlier.count(), transaction.iter().count()), (1, 2));
}

#[test]
fn transaction_with_a_failed_read_cannot_commit() {
    use crate::fixtures::{STORE_PATH, create_faulty_fs, insert_even_keys};
    use skipstone::Transaction;
    use skipstone::fs::{Call, MemoryFs};

    let (fs, set_failing) = create_faulty_fs(MemoryFs::new(), |call, _| call == Call::Read);
    let db = create_small_options().file_system(fs).cache_bytes(0).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.flush().unwrap();
    let reads: [fn(&Transaction); 5] = [
        |transaction| assert!(transaction.iter().count() < 100),
        |transaction| assert!(transaction.iter().try_count().is_err()),
        |transaction| assert!(transaction.get("key0000002").is_err()),
        |transaction| assert!(transaction.get_many(["key0000002"]).is_err()),
        |transaction| assert!(transaction.insert_if_absent("key0000002", "").is_err()),
    ];
    for read in reads {
        let transaction = db.transaction();
        set_failing(true);
        read(&transaction);
        set_failing(false);
        transaction.insert("result", "").unwrap();
        let error = transaction.commit().unwrap_err();
        assert!(matches!(&error, Error::TransactionReadFailed { cause } if cause.contains(".sst")));
    }
    assert_eq!(db.iter().try_count().unwrap(), 100);
}
