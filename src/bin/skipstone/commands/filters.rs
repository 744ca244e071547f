//! `filters`: every kind of filter and its relatives, side by side on the same keys.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use skipstone::filter::KeyHash;
use skipstone::lab::{Mark, Plot, Scale, Series};
use skipstone::toolbox::{Comparison, Size, Summary, compare, look_alikes};

use crate::input::numbers;
use crate::input::{InputFlags, KeySet, MAX_KEY_COUNT, Records};
use crate::output::json::Format;
use crate::output::report::{self, EMPTY_CELL, count, format_percent, plural};
use crate::output::text::{ByteFormat, print_message};
use crate::output::{json, progress};

const ABSENT_KEY_COUNT: u64 = 1_250_000;
/// A structure is reported if it exceeds the requested size or rate by this factor.
const TOLERANCE: f64 = 1.05;
const HOT_KEY_COUNT: usize = 5;

#[derive(Args)]
pub struct Filters {
    /// The keys, which are held in memory [default: generated keys]
    file: Option<PathBuf>,
    /// The number of keys to generate, up to 20M. Each takes about 120 bytes of memory
    #[arg(long, value_name = "COUNT", default_value = "1M", value_parser = numbers::parse_grouped_count, conflicts_with = "file")]
    keys: u64,
    /// The size of each structure per key, from 1 to 64
    #[arg(long, value_name = "BITS", default_value = "10")]
    bits_per_key: f64,
    /// Size each structure for this false-positive rate, such as 1%
    #[arg(long, value_parser = numbers::parse_fraction, conflicts_with = "bits_per_key")]
    rate: Option<f64>,
    /// The absent keys to probe. Those in FILE are ignored [default: made from parts of FILE's keys]
    #[arg(long, value_name = "FILE", requires = "file")]
    absent: Option<PathBuf>,
    /// Also draw a plot, in this .svg file or as filters.svg in this directory
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    format: Format,
}

/// The number of distinct keys, and one row for each structure.
type Comparisons = (u64, Vec<Comparison>);

fn compare_with_progress(
    keys: &[impl AsRef<[u8]>],
    absent_keys: &[impl AsRef<[u8]>],
    size: Size,
) -> Result<Comparisons> {
    let _spinner = progress::spinner("building and probing each filter");
    Ok((keys.len() as u64, compare(keys, absent_keys, size)?))
}

fn compare_on_generated_keys(key_count: u64, size: Size) -> Result<Comparisons> {
    let max_key_count = MAX_KEY_COUNT as u64;
    ensure!(
        (1..=max_key_count).contains(&key_count),
        "--keys is {key_count}, but must be from 1 to {}",
        count(max_key_count)
    );
    let generate_key = |number: u64| format!("user{:020}", KeyHash::of(&number.to_le_bytes()).0);
    let keys = Vec::from_iter((0..key_count).map(generate_key));
    let absent_keys = Vec::from_iter((key_count..key_count + ABSENT_KEY_COUNT).map(generate_key));
    compare_with_progress(&keys, &absent_keys, size)
}

fn compare_on_file(
    args: &Filters,
    file: &Path,
    size: Size,
    summary: &mut Summary,
) -> Result<Comparisons> {
    let open_records = |file| Records::open(file, &args.input, "reading");
    let mut key_set = KeySet::default();
    key_set.insert_records(open_records(file)?, |key| summary.insert(key))?;
    let key_count = key_set.len();
    ensure!(key_count > 0, "{} has no keys", file.display());
    let Some(absent_file) = &args.absent else {
        let keys = Vec::from_iter(key_set.iter());
        return compare_with_progress(&keys, &look_alikes(&keys, ABSENT_KEY_COUNT as usize), size);
    };
    key_set.insert_records(open_records(absent_file)?, |_| {})?;
    let all_keys = Vec::from_iter(key_set.iter());
    let (keys, absent_keys) = all_keys.split_at(key_count);
    ensure!(
        absent_keys.len() >= 5,
        "--absent has {} keys that are not in {}, but needs at least 5",
        absent_keys.len(),
        file.display()
    );
    compare_with_progress(keys, absent_keys, size)
}

pub fn run(args: &Filters, out: &mut impl Write) -> Result<()> {
    let size = args.rate.map_or(Size::BitsPerKey(args.bits_per_key), Size::Rate);
    size.check(0)?;
    let mut summary = Summary::new(HOT_KEY_COUNT);
    let (key_count, rows) = match &args.file {
        Some(file) => compare_on_file(args, file, size, &mut summary)?,
        None => compare_on_generated_keys(args.keys, size)?,
    };

    let summary = args.file.as_ref().map(|_| &summary);
    match args.format.json {
        true => json::print(out, to_json(key_count, &rows, summary, args.input.byte_format))?,
        false => {
            print(out, key_count, &rows, summary, args.input.byte_format)?;
            print_caveats(out, args, &rows)?;
        }
    }
    args.out.as_ref().map_or(Ok(()), |path| {
        write_plot(path, &rows)
            .with_context(|| format!("cannot draw the plot at {}", path.display()))
    })
}

/// Returns the build time per key and the time per probe, in nanoseconds.
fn compute_ns_per_key(row: &Comparison, keys: u64) -> (f64, f64) {
    (
        row.build_time.as_nanos() as f64 / keys as f64,
        row.query_time.as_nanos() as f64 / row.probes as f64,
    )
}

fn print(
    out: &mut impl Write,
    keys: u64,
    rows: &[Comparison],
    summary: Option<&Summary>,
    byte_format: ByteFormat,
) -> Result<()> {
    if let Some(summary) = summary {
        writeln!(
            out,
            "Read {}. HyperLogLog estimates that about {} are distinct.",
            plural(summary.keys(), "key"),
            count(summary.distinct_keys())
        )?;
        let hottest = summary.hottest().map(|(key, times)| {
            format!("`{}` {}", byte_format.format_truncated(key), count(times))
        });
        match Vec::from_iter(hottest).join(", ") {
            none if none.is_empty() => writeln!(out, "Count-Min finds no hot key.")?,
            hottest => writeln!(
                out,
                "The hottest by Count-Min, up to {} too high: {hottest}.",
                count(summary.error_bound())
            )?,
        }
    }
    writeln!(
        out,
        "Built each structure on {}, and probed it with {}.\n",
        plural(keys, "distinct key"),
        plural(rows[0].probes, "absent key")
    )?;
    let cells = |row: &Comparison| {
        let (build, query) = compute_ns_per_key(row, keys);
        [
            row.name.into(),
            report::format_bits(Some(row.bits_per_key)),
            format_percent(Some(row.measured_rate())),
            format_percent(Some(row.predicted_rate)),
            row.over_floor().map_or(EMPTY_CELL.into(), |ratio| format!("{ratio:.2}x")),
            format!("{build:.0}"),
            format!("{query:.0}"),
            row.abilities.into(),
        ]
    };
    let header =
        ["", "bits/key", "measured", "predicted", "over floor", "build ns", "query ns", "supports"];
    report::print_table(out, header, 1..7, rows.iter().map(cells))?;
    writeln!(out)?;
    for row in rows {
        row.remark.iter().try_for_each(|remark| writeln!(out, "{} {remark}.", row.name))?;
    }
    Ok(())
}

fn print_caveats(out: &mut impl Write, args: &Filters, rows: &[Comparison]) -> Result<()> {
    if args.file.is_some() && args.absent.is_none() {
        writeln!(
            out,
            "The absent keys were generated from parts of the file's keys. --absent takes real ones."
        )?;
    }
    let excess = |row: &Comparison| {
        args.rate.map_or(row.bits_per_key / args.bits_per_key, |rate| row.predicted_rate / rate)
    };
    let names =
        Vec::from_iter(rows.iter().filter(|row| excess(row) > TOLERANCE).map(|row| row.name));
    if !names.is_empty() {
        let what =
            if args.rate.is_some() { "reach the requested rate" } else { "fit the requested size" };
        writeln!(out, "These structures cannot {what}: {}.", names.join(", "))?;
    }
    Ok(())
}

fn to_json(
    keys: u64,
    rows: &[Comparison],
    summary: Option<&Summary>,
    byte_format: ByteFormat,
) -> Value {
    let row = |row: &Comparison| {
        json!({
            "filter": row.name,
            "bits_per_key": row.bits_per_key,
            "false_positives": row.false_positives,
            "false_negatives": row.false_negatives,
            "measured_rate": row.measured_rate(),
            "predicted_rate": row.predicted_rate,
            "over_floor": row.over_floor(),
            "build_ns": compute_ns_per_key(row, keys).0,
            "query_ns": compute_ns_per_key(row, keys).1,
            "abilities": Vec::from_iter(row.abilities.split_terminator(", ")),
            "remark": row.remark,
        })
    };
    let input = summary.map(|summary| {
        let hottest = summary.hottest().map(|(key, count)| json!({ "key": byte_format.format(key), "count": count }));
        json!({ "keys": summary.keys(), "estimated_distinct_keys": summary.distinct_keys(), "hottest": Vec::from_iter(hottest), "count_error_bound": summary.error_bound() })
    });
    json!({ "input": input, "keys": keys, "absent_keys": rows[0].probes, "filters": Vec::from_iter(rows.iter().map(row)) })
}

fn write_plot(path: &Path, rows: &[Comparison]) -> Result<()> {
    let is_file = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg"));
    let path = if is_file { path.into() } else { path.join("filters.svg") };
    let series = |name: &str, in_tables: bool| {
        let rows = rows.iter().filter(|row| {
            row.abilities.starts_with("tables") == in_tables && row.over_floor().is_some()
        });
        let mark = |row: &Comparison| Mark {
            x: compute_ns_per_key(row, 1).1,
            measured: row.over_floor(),
            label: row.name.into(),
            ..Mark::default()
        };
        Series { name: name.into(), marks: rows.map(mark).collect() }
    };
    let (x, y) = (
        Scale::numbers("Time to probe an absent key (ns)", true),
        Scale::numbers("Size (times the floor for its rate)", true),
    );
    let plot = Plot {
        x,
        y,
        series: vec![series("in SSTables", true), series("relatives", false)],
        labels: None,
    };
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&path, plot.to_string())?;
    print_message(&format!("The plot is in {}.", path.display()));
    Ok(())
}
