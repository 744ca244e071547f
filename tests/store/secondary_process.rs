//! A secondary follows a writer of bank transfers in another process, which is killed and restarted.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use skipstone::{Batch, Db, Durability, Options, Readable, Result};
use tempfile::tempdir;

use crate::fixtures::format_key;

const ACCOUNT_COUNT: u32 = 200;
const INITIAL_BALANCE: i64 = 1000;
/// The keyspace of receipts is cleared after this many transfers.
const CLEAR_INTERVAL: i64 = 100;

fn read_number(reader: &impl Readable, key: &str) -> i64 {
    i64::from_le_bytes(reader.get(key).unwrap().unwrap()[..].try_into().unwrap())
}

fn open_writer(directory: &Path, durability: Durability) -> Db {
    let options = Options::new().memtable_bytes(16 << 10).table_bytes(4 << 10).block_bytes(512);
    options.blob_threshold_bytes(200).durability(durability).open(directory).unwrap()
}

/// The child process. It reports each acknowledged transfer, and runs until it is killed.
#[test]
#[ignore = "the other tests here start it"]
fn write_transfers() -> Result<()> {
    let Ok(directory) = env::var("WRITER_DIRECTORY") else { return Ok(()) };
    let is_synced = env::var("WRITER_MODE").unwrap() == "Synced";
    let db = open_writer(
        directory.as_ref(),
        if is_synced { Durability::Synced } else { Durability::Buffered },
    );
    let receipts = db.keyspace("receipts")?;
    for number in read_number(&db, "transfer count") + 1.. {
        if number % CLEAR_INTERVAL == 0 {
            receipts.clear()?;
        }
        let (random, mut batch) = (&mut Rng::with_seed(number as u64), Batch::new());
        let (payer, amount) = (random.u32(..ACCOUNT_COUNT), random.i64(1..100));
        let payee = (payer + random.u32(1..ACCOUNT_COUNT)) % ACCOUNT_COUNT;
        for (account, change) in [(format_key(payer), -amount), (format_key(payee), amount)] {
            batch.insert(&account, (read_number(&db, &account) + change).to_le_bytes());
        }
        batch.insert("transfer count", number.to_le_bytes());
        batch.insert_in(&receipts, number.to_be_bytes(), vec![0; random.usize(..400)]);
        db.write(batch)?;
        println!("\nreturned {number}");
    }
    Ok(())
}

/// Checks one consistent state of `db`, and returns its number of transfers.
fn check_books(db: &Db) -> u64 {
    let snapshot = db.snapshot();
    let total: i64 = snapshot
        .prefix("key")
        .map(|entry| i64::from_le_bytes(entry.unwrap().1[..].try_into().unwrap()))
        .sum();
    assert_eq!(total, i64::from(ACCOUNT_COUNT) * INITIAL_BALANCE);
    let count = read_number(&snapshot, "transfer count");
    let receipts = snapshot.keyspace(&db.keyspace("receipts").unwrap()).unwrap();
    let numbers =
        receipts.iter().map(|entry| i64::from_be_bytes(entry.unwrap().0[..].try_into().unwrap()));
    let numbers = Vec::from_iter(numbers);
    let is_just_cleared = (count + 1) % CLEAR_INTERVAL == 0 && numbers.is_empty();
    assert!(
        is_just_cleared
            || numbers == Vec::from_iter((count - count % CLEAR_INTERVAL).max(1)..=count)
    );
    count as u64
}

fn follow_transfers(min_duration: Duration) {
    let directory = tempdir().unwrap();
    let (writer, mut batch) = (open_writer(directory.path(), Durability::Buffered), Batch::new());
    (0..ACCOUNT_COUNT)
        .for_each(|account| batch.insert(format_key(account), INITIAL_BALANCE.to_le_bytes()));
    batch.insert("transfer count", 0_i64.to_le_bytes());
    writer.write(batch).and(writer.keyspace("receipts").map(drop)).and(writer.close()).unwrap();

    let db = Options::new().open_secondary(&directory).unwrap();
    let (started, mut random, returned_count) =
        (Instant::now(), Rng::with_seed(0), AtomicU64::new(0));
    let (mut shown_count, mut kill_count, mut check_count) = (0, 0, 0);
    while started.elapsed() < min_duration
        || shown_count < 3 * CLEAR_INTERVAL as u64
        || kill_count < 4
    {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "secondary_process::write_transfers", "--ignored", "--nocapture"]);
        command
            .env("WRITER_DIRECTORY", directory.path())
            .env("WRITER_MODE", ["Synced", "Buffered"][kill_count % 2]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let kill_time = Instant::now() + Duration::from_millis(random.u64(..500));
        thread::scope(|scope| {
            scope.spawn(|| {
                let numbers = lines.filter_map(|line| line.strip_prefix("returned ")?.parse().ok());
                numbers.for_each(|number| _ = returned_count.fetch_max(number, SeqCst));
            });
            let follower = scope.spawn(|| {
                loop {
                    let min_count = returned_count.load(SeqCst).max(shown_count);
                    db.catch_up().unwrap();
                    (shown_count, check_count) = (check_books(&db), check_count + 1);
                    assert!(
                        shown_count >= min_count,
                        "{shown_count} transfers, expected {min_count}"
                    );
                    // The last catch-ups follow the kill.
                    if Instant::now() > kill_time + Duration::from_millis(20) {
                        break;
                    }
                }
            });
            // This thread reads while the other catches up.
            while Instant::now() < kill_time && !follower.is_finished() {
                let reader = scope.spawn(|| check_books(&db));
                if reader.join().is_err() {
                    child.kill().unwrap();
                    panic!("a concurrent read has failed");
                }
            }
            assert!(child.try_wait().unwrap().is_none(), "the writer has failed");
            child.kill().unwrap();
        });
        child.wait().unwrap();
        kill_count += 1;
    }
    println!("{check_count} catch-ups over {shown_count} transfers and {kill_count} kills");
}

#[test]
fn secondary_follows_bank_transfers_through_kills() {
    follow_transfers(Duration::from_secs(1));
}

#[test]
#[ignore = "takes a minute"]
fn secondary_follows_bank_transfers_for_a_minute() {
    follow_transfers(Duration::from_secs(60));
}
