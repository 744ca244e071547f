//! `refilter`: rebuilds the filters of a store's SSTables, and compares memory and predicted waste.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use skipstone::{Allocation, Background, Db, Metrics, TableMetrics};

use crate::input::keyspace::KeyspaceFlag;
use crate::input::store::{WriteArgs, create_short_command_options};
use crate::input::{InputFlags, Records};
use crate::output::json::Format;
use crate::output::report::{self, count, format_bits, format_percent, plural, size};
use crate::output::text::print_message;
use crate::output::{json, progress};

#[derive(Args)]
pub struct Refilter {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// Look these keys up first, which gives `--allocation adaptive` its counts
    #[arg(long = "lookups", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    format: Format,
}

/// A store's metrics before or after the rebuild.
struct FilterState {
    metrics: Metrics,
    tables: Vec<TableMetrics>,
}

impl FilterState {
    fn capture(db: &Db) -> Self {
        // The tables come first: loading their filters finds the corrupt ones, which the metrics count.
        Self { tables: db.tables(), metrics: db.metrics() }
    }

    /// Returns the predicted false positives, and the negative filter checks that they are based on.
    fn predict_false_positives(&self, checks: fn(&TableMetrics) -> f64) -> (f64, f64) {
        let false_positives = self.tables.iter().map(|table| checks(table) * table.predicted_rate);
        (false_positives.sum(), self.tables.iter().map(checks).sum())
    }

    fn predict_wasted_reads(&self) -> f64 {
        self.predict_false_positives(|table| (table.reads_avoided + table.false_positives) as f64).0
    }

    fn predict_recent_rate(&self) -> Option<f64> {
        let (false_positives, checks) =
            self.predict_false_positives(|table| table.recent_absent_checks);
        (checks > 0.0).then(|| false_positives / checks)
    }
}

pub fn run(args: &Refilter, out: &mut impl Write) -> Result<()> {
    // Open the file first, so that an invalid path or column changes no setting.
    let open = |file: &_| Records::open(file, &args.input, "looking keys up");
    let lookups = args.file.as_deref().map(open).transpose()?;
    let db = args.store.open(create_short_command_options().background(Background::Manual))?;
    let is_adaptive = db.settings().allocation == Allocation::Adaptive;
    if let Some(mut records) = lookups {
        let keyspace = args.keyspace.find(&db)?;
        while let Some(record) = records.next()? {
            keyspace.contains_key(record.key)?;
        }
        if !is_adaptive {
            print_message("note: --lookups affects the filters only with --allocation adaptive");
        }
    }

    let (before, started) = (FilterState::capture(&db), Instant::now());
    let bar = progress::start_step_bar("rebuilding filters", before.metrics.tables);
    db.refilter_with_progress(|done, _| bar.set_position(done as u64))?;
    drop(bar);
    let (seconds, after) = (started.elapsed().as_secs_f64(), FilterState::capture(&db));
    db.close()?;

    if args.format.json {
        let side = |state: &FilterState| {
            let mut side = json::metrics(&state.metrics);
            side["predicted_waste_of_lookups"] =
                args.file.as_ref().map(|_| state.predict_wasted_reads()).into();
            side
        };
        return json::print(
            out,
            json!({ "seconds": seconds, "before": side(&before), "after": side(&after) }),
        );
    }
    let Metrics { refilters, tables, refilter_read_bytes, refilter_written_bytes, .. } =
        after.metrics;
    if tables == 0 {
        return Ok(writeln!(out, "The store has no SSTables. New ones will use these settings.")?);
    }
    let (read, written) = (size(refilter_read_bytes), size(refilter_written_bytes));
    let (rebuilt, tables) = (count(refilters), plural(tables, "SSTable"));
    writeln!(
        out,
        "Rebuilt the filters of {rebuilt} of {tables} in {seconds:.1} s: read {read}, wrote {written}.\n"
    )?;

    let row = |name: &str, cell: fn(&FilterState) -> String| {
        [name.to_owned(), cell(&before), cell(&after)]
    };
    let mut rows = vec![
        row("filter memory", |state| size(state.metrics.filter_bytes)),
        row("bits per key", |state| format_bits(state.metrics.bits_per_key())),
        row("predicted wasted reads per absent get", |state| {
            format!("{:.5}", state.metrics.predicted_waste)
        }),
    ];
    if args.file.is_some() {
        rows.push(row("predicted wasted reads for these lookups", |state| {
            count(state.predict_wasted_reads().round() as u64)
        }));
    } else if is_adaptive {
        rows.push(row("predicted false-positive rate for recent lookups", |state| {
            format_percent(state.predict_recent_rate())
        }));
    }
    if before.metrics.range_filter_bytes + after.metrics.range_filter_bytes > 0 {
        rows.push(row("range filter memory", |state| size(state.metrics.range_filter_bytes)));
    }
    if before.metrics.damaged_filters + before.metrics.unloaded_filters > 0 {
        rows.push(row("corrupt filters", |state| count(state.metrics.damaged_filters)));
        rows.push(row("filters over the memory limit", |state| {
            count(state.metrics.unloaded_filters)
        }));
    }
    Ok(report::print_table(out, ["", "before", "after"], 1..3, rows)?)
}
