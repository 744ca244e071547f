//! `demo`: the same tree twice, once with filters and once without, and the same lookups in both.

use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::json;
use skipstone::filter::KeyHash;
use skipstone::{Background, Db, Durability, Metrics, Options};

use crate::input::settings::SettingFlags;
use crate::input::{InputFlags, KeySet, Records};
use crate::output::json::Format;
use crate::output::report::{self, count, format_percent, plural};
use crate::output::{json, progress};

const GENERATED_KEY_COUNT: u64 = 1_000_000;
const VALUE: &[u8] = b"the same value for every key";
/// The stored keys fill about this number of memtables, which gives three levels below level 0.
const TARGET_FLUSH_COUNT: u64 = 550;

#[derive(Args)]
pub struct Demo {
    /// Store every other distinct key of this file, and look up all [default: generated keys]
    file: Option<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn run(args: &Demo, out: &mut impl Write) -> Result<()> {
    let key_set = read_keys(args)?;
    let mut keys = Vec::from_iter(key_set.iter());
    ensure!(
        keys.len() >= 2,
        "the demo needs at least 2 distinct keys, but the input has {}",
        keys.len()
    );
    let mut stored: Vec<_> = keys.iter().step_by(2).copied().collect();
    // In a sorted file each memtable would cover its own key range, and no sorted runs would overlap.
    stored.sort_by_cached_key(|key| KeyHash::of(&[b"order", &key[..]].concat()).0);
    keys.sort_by_cached_key(|key| KeyHash::of(&[b"lookup", &key[..]].concat()).0);

    let bytes: u64 = stored.iter().map(|key| (key.len() + VALUE.len()).max(64) as u64 + 20).sum();
    let memtable_bytes = (bytes / TARGET_FLUSH_COUNT).clamp(1 << 10, 64 << 20);
    let options = Options::new().memtable_bytes(memtable_bytes).table_bytes(4 * memtable_bytes);
    let options = args
        .settings
        .apply_to(options)
        .durability(Durability::Buffered)
        .background(Background::Inline);

    let bar = progress::start_step_bar("building two trees", 2 * stored.len() as u64);
    let (unfiltered, filtered) = thread::scope(|scope| {
        let unfiltered = thread::Builder::new().spawn_scoped(scope, || {
            build_store(options.clone().bits_per_key(0.0), &stored, &bar)
        })?;
        let filtered = build_store(options.clone(), &stored, &bar);
        anyhow::Ok((unfiltered.join().map_err(|_| anyhow!("a thread panicked"))??, filtered?))
    })?;
    drop(bar);
    let spinner = progress::spinner("looking keys up");
    let (unfiltered, filtered) =
        (measure_lookups(&unfiltered, &keys)?, measure_lookups(&filtered, &keys)?);
    drop(spinner);

    if args.format.json {
        let (unfiltered, filtered) =
            (json::metrics(&unfiltered.metrics), json::metrics(&filtered.metrics));
        return json::print(
            out,
            json!({ "without_filters": unfiltered, "with_filters": filtered }),
        );
    }
    print(out, &unfiltered, &filtered)
}

fn read_keys(args: &Demo) -> Result<KeySet> {
    let mut keys = KeySet::default();
    match &args.file {
        Some(file) => keys.insert_records(Records::open(file, &args.input, "reading")?, |_| {})?,
        None => (0..GENERATED_KEY_COUNT)
            .try_for_each(|number| keys.insert(format!("user{number:09}").as_bytes()))?,
    }
    Ok(keys)
}

fn build_store(options: Options, keys: &[&[u8]], bar: &ProgressBar) -> Result<Db> {
    let db = options.open_in_memory()?;
    for chunk in keys.chunks(1024) {
        chunk.iter().try_for_each(|key| db.insert(key, VALUE))?;
        bar.inc(chunk.len() as u64);
    }
    db.flush()?;
    Ok(db)
}

struct Measurement {
    metrics: Metrics,
    seconds: f64,
}

fn measure_lookups(db: &Db, keys: &[&[u8]]) -> Result<Measurement> {
    let started = Instant::now();
    keys.iter().try_for_each(|key| db.get(key).map(drop))?;
    Ok(Measurement { seconds: started.elapsed().as_secs_f64(), metrics: db.metrics() })
}

fn print(out: &mut impl Write, unfiltered: &Measurement, filtered: &Measurement) -> Result<()> {
    let metrics = &filtered.metrics;
    let (present, absent) = (count(metrics.found), count(metrics.gets - metrics.found));
    let (tables, runs) = (plural(metrics.tables, "SSTable"), plural(metrics.runs, "sorted run"));
    writeln!(out, "Stored {present} keys in {tables} and {runs}.")?;
    writeln!(out, "Looked up each of them, and {absent} absent keys.\n")?;

    let row = |name: &str, cell: fn(&Measurement) -> String| {
        [name.to_owned(), cell(unfiltered), cell(filtered)]
    };
    let rows = [
        row("filter checks", |run| count(run.metrics.filter_checks)),
        row("  reads avoided", |run| count(run.metrics.reads_avoided)),
        row("  true positives", |run| count(run.metrics.true_positives)),
        row("  false positives (wasted reads)", |run| count(run.metrics.false_positives)),
        row("block reads", |run| count(run.metrics.block_reads)),
        row("block reads per get", |run| {
            report::format_per_get(run.metrics.block_reads, &run.metrics)
        }),
        row("false-positive rate, measured", |run| {
            format_percent(run.metrics.false_positive_rate())
        }),
        row("false-positive rate, predicted", |run| {
            format_percent(run.metrics.predicted_false_positive_rate())
        }),
        row("bits per key", |run| report::format_bits(run.metrics.bits_per_key())),
        row("filter memory", |run| report::size(run.metrics.filter_bytes)),
        row("time per get, all in memory", |run| {
            format!("{:.0} ns", run.seconds * 1e9 / run.metrics.gets as f64)
        }),
    ];
    report::print_table(out, ["", "without filters", "with filters"], 1..3, rows)?;
    writeln!(out, "\nWith filters, level by level:\n")?;
    report::print_checks_by_level(out, metrics)?;
    Ok(writeln!(out, "\n{}", report::format_reads_avoided(metrics))?)
}
