//! A crawler's set of the URLs that it has seen: `cargo run --release --example seen_urls`.
//!
//! Most links are new, and for those `insert_if_absent` asks only the filters.

use std::thread;

use skipstone::{Compression, Db, Durability, Options};

const THREADS: u32 = 4;
const LINKS_EACH: u32 = 50_000;

/// Returns how many pages this thread was the first to find.
fn crawl(seen: &Db, thread: u32) -> skipstone::Result<u32> {
    let mut fetched = 0;
    for link in 0..LINKS_EACH {
        // Every tenth link is one that all threads find.
        let site = if link % 10 == 0 { THREADS } else { thread };
        fetched += u32::from(
            seen.insert_if_absent(format!("https://site{site}.example/page/{link}"), "")?,
        );
    }
    Ok(fetched)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    // To fetch a few pages again after power loss does no harm, so no write waits for the disk.
    let options = Options::new().durability(Durability::Buffered).compression(Compression::Lz4);
    let seen = &options.memtable_bytes(1 << 20).open(&folder)?;

    let fetched = thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || crawl(seen, thread))));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no thread panics"))
            .sum::<skipstone::Result<u32>>()
    })?;
    assert_eq!(seen.approximate_len()?, u64::from(fetched));
    println!("{} links led to {fetched} pages, each fetched once", THREADS * LINKS_EACH);
    Ok(())
}
