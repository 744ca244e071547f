//! The cost of `catch_up`, and what four secondaries cost their writer. It prints the tables of
//! `docs/replication.md`: `cargo bench --bench secondary`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use skipstone::{Db, Durability, Options, Result};
use tempfile::tempdir;

const SECONDARY_COUNT: usize = 4;
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(100);
const ROUND_COUNT: usize = 7;
const ROUND_DURATION: Duration = Duration::from_secs(1);
const VALUE: [u8; 100] = [b'v'; 100];

fn encode_key(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

fn find_median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median microseconds of a catch-up that follows `change`.
fn measure_catch_up(
    reader: &Db,
    sample_count: usize,
    change: impl Fn() -> Result<()>,
) -> Result<f64> {
    let samples = (0..sample_count).map(|_| {
        change()?;
        let started = Instant::now();
        reader.catch_up().map(|()| started.elapsed().as_secs_f64() * 1e6)
    });
    samples.collect::<Result<_>>().map(find_median)
}

fn print_catch_up_times() -> Result<()> {
    println!("| keys | SSTables | no change | 1 write | 1,000 writes | a flush |");
    println!("| ---: | ---: | ---: | ---: | ---: | ---: |");
    for key_count in [10_000, 1_000_000, 10_000_000] {
        let directory = tempdir().unwrap();
        let options = Options::new().durability(Durability::Buffered).table_bytes(2 << 20);
        let writer = options.level0_tables(100).open(&directory)?;
        writer.ingest((0..key_count).map(|number| (encode_key(number), VALUE)))?;
        let (table_count, reader) =
            (writer.tables().len(), Options::new().open_secondary(&directory)?);
        let write = |count| {
            (0..count)
                .try_for_each(|_| writer.insert(encode_key(fastrand::u64(..key_count)), VALUE))
        };
        let idle = measure_catch_up(&reader, 1001, || Ok(()))?;
        let one = measure_catch_up(&reader, 101, || write(1))?;
        let thousand = measure_catch_up(&reader, 21, || write(1000))?;
        let flush = measure_catch_up(&reader, 11, || write(1).and_then(|()| writer.flush()))?;
        println!(
            "| {key_count} | {table_count} | {idle:.0} µs | {one:.0} µs | {thousand:.0} µs | {flush:.0} µs |"
        );
    }
    Ok(())
}

/// The child process. It runs until it is killed.
fn follow_writer(directory: &Path) -> Result<()> {
    let reader = Options::new().open_secondary(directory)?;
    println!("ready");
    loop {
        let started = Instant::now();
        reader.catch_up()?;
        thread::sleep(CATCH_UP_INTERVAL.saturating_sub(started.elapsed()));
    }
}

fn start_secondary(directory: &Path, niceness: u8) -> Child {
    let mut command = Command::new("nice");
    command.args(["-n", &niceness.to_string()]).arg(env::current_exe().unwrap());
    let mut child =
        command.env("SECONDARY_DIRECTORY", directory).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

/// The writes per second of one thread into a new store.
fn measure_writer(durability: Durability, secondary_count: usize, niceness: u8) -> Result<f64> {
    let directory = tempdir().unwrap();
    let writer = Options::new().durability(durability).open(&directory)?;
    let secondaries =
        Vec::from_iter((0..secondary_count).map(|_| start_secondary(directory.path(), niceness)));
    let (started, mut write_count) = (Instant::now(), 0);
    while started.elapsed() < ROUND_DURATION {
        writer.insert(encode_key(fastrand::u64(..)), VALUE)?;
        write_count += 1;
    }
    let rate = f64::from(write_count) / started.elapsed().as_secs_f64();
    for mut child in secondaries {
        assert!(child.try_wait().unwrap().is_none(), "a secondary has failed");
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    Ok(rate)
}

fn print_writer_rates() -> Result<()> {
    println!("\n| writer | alone | with {SECONDARY_COUNT} secondaries | with those at `nice` 19 |");
    println!("| --- | ---: | ---: | ---: |");
    for durability in [Durability::Synced, Durability::Buffered] {
        // The three cases alternate, so that a drift of the machine affects them alike.
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..ROUND_COUNT {
            for (rates, (count, niceness)) in
                samples.iter_mut().zip([(0, 0), (SECONDARY_COUNT, 0), (SECONDARY_COUNT, 19)])
            {
                rates.push(measure_writer(durability, count, niceness)?);
            }
        }
        eprintln!("{durability:?} samples: {samples:.0?}");
        let [alone, followed, niced] = samples.map(find_median);
        let describe = |rate: f64| format!("{rate:.0}/s ({:+.1}%)", (rate / alone - 1.0) * 100.0);
        println!(
            "| `{durability:?}` | {alone:.0}/s | {} | {} |",
            describe(followed),
            describe(niced)
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    match env::var_os("SECONDARY_DIRECTORY") {
        Some(directory) => follow_writer(directory.as_ref()),
        None => print_catch_up_times().and_then(|()| print_writer_rates()),
    }
}
