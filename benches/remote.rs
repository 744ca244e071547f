//! Gets from a published store, with 20 ms added to each request. It prints the tables of
//! `docs/remote.md`: `.ci/s3 cargo bench --features remote --bench remote [-- KEYS]`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/remote/proxy.rs"]
mod proxy;

use std::thread;
use std::time::{Duration, Instant};

use proxy::{Action, Proxy, new_url};
use skipstone::remote::Keep;
use skipstone::{Allocation, Background, Db, Durability, FilterKind, Options, Result};

const DELAY: Duration = Duration::from_millis(20);

/// Even numbers are stored, and odd ones are absent.
fn key(number: u64) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()))
}

/// The milliseconds and the requests that `work` took.
fn measure<T>(proxy: &Proxy, work: impl FnOnce() -> Result<T>) -> Result<(f64, usize, T)> {
    proxy.take_requests();
    let started = Instant::now();
    let value = work()?;
    Ok((started.elapsed().as_secs_f64() * 1000.0, proxy.take_requests().len(), value))
}

fn main() -> Result<()> {
    let keys: u64 = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let proxy = &Proxy::new();
    proxy.set_rule(|_, _| {
        thread::sleep(DELAY);
        Action::Pass
    });
    let options = Options::new().durability(Durability::Buffered).background(Background::Inline);
    let options = options.memtable_bytes(keys * 3);
    let mut others = Vec::new();
    println!("| filters | absent get | its requests | present get | its requests | open |");
    println!("| --- | --- | --- | --- | --- | --- |");
    // Enough absent gets for some hundreds of requests.
    for (name, options, absent_gets) in [
        ("none", options.clone().bits_per_key(0.0), 100),
        ("Bloom", options.clone(), 20_000),
        (
            "Ribbon with Monkey",
            options.filter(FilterKind::Ribbon).allocation(Allocation::Monkey),
            200_000,
        ),
    ] {
        let (directory, url) = (tempfile::tempdir().unwrap(), &proxy.location(&new_url()));
        let db = options.open(&directory)?;
        (0..keys).try_for_each(|number| db.insert(key(2 * number), [number as u8; 100]))?;
        db.flush().and_then(|()| db.refilter())?;
        let publish = measure(proxy, || db.publish(url, Keep::All))?;
        let (open_ms, open_requests, reader) =
            measure(proxy, || Options::new().cache_bytes(0).open_url(url))?;
        let (shape, numbers) = (reader.metrics(), |first, count| {
            (0..count).map(move |n| key(first + 2 * (n * 7919 % keys)))
        });
        let per_get = |first, count| {
            let get = |key| reader.get(key).map(|value| assert_eq!(value.is_some(), first == 0));
            let (ms, requests, ()) = measure(proxy, || numbers(first, count).try_for_each(get))?;
            Result::<_>::Ok(format!(
                "{:.3} ms | {:.4}",
                ms / count as f64,
                requests as f64 / count as f64
            ))
        };
        println!(
            "| {name} | {} | {} | {open_ms:.0} ms |",
            per_get(1, absent_gets)?,
            per_get(0, 500)?
        );

        if name == "Bloom" {
            let scan = |db: &Db, from, count| {
                db.range(from..).take(count).try_for_each(|entry| entry.map(drop))
            };
            let (ms, requests, _) =
                measure(proxy, || reader.get_many(Vec::from_iter(numbers(0, 100))))?;
            others = vec![
                (
                    format!(
                        "publish {} MiB in {} tables and {} runs",
                        shape.file_bytes >> 20,
                        shape.tables,
                        shape.runs
                    ),
                    (publish.0, publish.1, ()),
                ),
                (
                    format!(
                        "open, which fetches {} KiB, and keeps {} of filters and {} of indexes",
                        shape.received_bytes >> 10,
                        shape.filter_bytes >> 10,
                        shape.index_bytes >> 10
                    ),
                    (open_ms, open_requests, ()),
                ),
                ("`get_many` of 100 present keys".into(), (ms, requests, ())),
                ("seek and read 10 keys".into(), measure(proxy, || scan(&reader, "8", 10))?),
                ("scan every key".into(), measure(proxy, || scan(&reader, "", usize::MAX))?),
                ("verify".into(), measure(proxy, || Options::new().verify_url(url).map(drop))?),
            ];
        }
    }
    println!("\n| with Bloom filters | time | requests |\n| --- | --- | --- |");
    others
        .iter()
        .for_each(|(name, (ms, requests, ()))| println!("| {name} | {ms:.0} ms | {requests} |"));
    Ok(())
}
