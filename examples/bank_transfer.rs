//! Threads move money between accounts while a backup is taken: `cargo run --example bank_transfer`.

use std::thread;

use skipstone::{Db, Error, Result};

const ACCOUNTS: [&str; 3] = ["ann", "bob", "cy"];

fn balance(value: Option<&[u8]>) -> u64 {
    value.and_then(|value| value.try_into().ok()).map_or(0, u64::from_be_bytes)
}

/// Returns whether there was enough.
fn transfer(db: &Db, from: &str, to: &str, amount: u64) -> Result<bool> {
    loop {
        let transaction = db.transaction();
        let Some(left) = balance(transaction.get(from)?.as_deref()).checked_sub(amount) else {
            return Ok(false);
        };
        transaction.insert(from, left.to_be_bytes())?;
        transaction.update(to, |old| Some((balance(old) + amount).to_be_bytes()))?;
        match transaction.commit() {
            Err(Error::Conflict) => {}
            outcome => return outcome.map(|()| true),
        }
    }
}

fn total(db: &Db) -> Result<u64> {
    db.iter().map(|entry| Ok(balance(Some(&entry?.1)))).sum()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (db, backup) = (&Db::open(folder.path().join("bank"))?, folder.path().join("backup"));
    ACCOUNTS.iter().try_for_each(|account| db.insert(account, 100_u64.to_be_bytes()))?;

    thread::scope(|scope| {
        let tellers = [0, 1, 2].map(|at| {
            let (from, to) = (ACCOUNTS[at], ACCOUNTS[(at + 1) % 3]);
            scope.spawn(move || {
                (1..50).try_for_each(|amount| transfer(db, from, to, amount).map(drop))
            })
        });
        db.checkpoint(&backup)?;
        tellers.into_iter().try_for_each(|teller| teller.join().expect("no teller panics"))
    })?;

    assert_eq!((total(db)?, total(&Db::open(&backup)?)?), (300, 300));
    println!("the bank and its backup both hold 300, after {} retries", db.metrics().conflicts);
    Ok(())
}
