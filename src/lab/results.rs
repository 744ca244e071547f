//! A sweep's results, as JSON, as CSV and as a table to read.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Map, Value, json};

use super::run::Outcome;
use super::words::{count, rounded};
use crate::error::{IoContext, Result};

/// The outcome of each point of a sweep, and how to show them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Results {
    /// The names of the axes that have several values.
    pub axes: Vec<String>,
    /// In the order of the product, in which the last axis changes fastest.
    pub outcomes: Vec<Outcome>,
    /// The command line that repeats the sweep, for the report.
    pub command: String,
    /// Additional notes for the report.
    pub notes: Vec<String>,
    /// The time of one read on a slower device. With it, each point has a modelled time for a get.
    pub read_cost: Option<Duration>,
    /// The plots' x axis: one of `axes` or of [`MEASURES`](Self::MEASURES). By
    /// default it is the longest axis of numbers.
    pub plot_against: Option<String>,
}

impl Outcome {
    /// `None` if there were no gets.
    pub(super) fn per_get(&self, amount: f64) -> Option<f64> {
        (self.metrics.gets > 0).then(|| amount / self.metrics.gets as f64)
    }

    /// Whether the filters' formulas predict a waste that is within the measured one's interval.
    pub(super) fn agrees_with_prediction(&self) -> bool {
        self.wasted_reads_interval.contains(&self.metrics.predicted_false_positives)
    }
}

/// A spreadsheet would take text with some first characters for a formula.
fn format_csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Results {
    /// The results that a plot can have on its x axis.
    pub const MEASURES: &[&str] =
        &["runs", "filter_bytes", "write_amplification", "space_amplification"];
    /// The files that [`save`](Self::save) writes.
    pub const FILES: &[&str] = &[
        "results.csv",
        "results.json",
        "report.html",
        "wasted_reads.svg",
        "block_reads.svg",
        "get_time.svg",
        "write_amplification.svg",
    ];

    pub(super) fn new(axes: Vec<String>, outcomes: Vec<Outcome>) -> Self {
        Self {
            axes,
            outcomes,
            command: String::new(),
            notes: Vec::new(),
            read_cost: None,
            plot_against: None,
        }
    }

    fn object(&self, outcome: &Outcome) -> Value {
        let Outcome { metrics, latency, wasted_reads_interval: interval, .. } = outcome;
        let mut settings = outcome.point.to_json(&outcome.settings);
        for (axis, label) in self.axes.iter().zip(&outcome.labels) {
            if settings.get(axis).is_none() {
                settings[axis] = label.as_str().into();
            }
        }
        settings["tree"] = if outcome.is_refiltered { "refiltered" } else { "built" }.into();
        let nanos = |time: Duration| time.as_nanos() as f64;
        let modelled = |cost| {
            outcome.per_get(nanos(latency.of_gets) + nanos(cost) * metrics.file_reads as f64)
        };
        json!({
            "settings": settings,
            "results": {
                "block_reads_per_get": outcome.per_get(metrics.block_reads as f64),
                "predicted_block_reads_per_get": outcome.per_get(metrics.true_positives as f64 + metrics.predicted_false_positives),
                "wasted_reads_per_get": outcome.per_get(metrics.false_positives as f64),
                "wasted_reads_per_get_low": outcome.per_get(*interval.start()),
                "wasted_reads_per_get_high": outcome.per_get(*interval.end()),
                "predicted_wasted_reads_per_get": outcome.per_get(metrics.predicted_false_positives),
                "block_reads_per_scan": (metrics.scans > 0).then(|| metrics.scan_block_reads as f64 / metrics.scans as f64),
                "write_amplification": outcome.write_amplification,
                "space_amplification": outcome.space_amplification,
            },
            "times": {
                "ops_per_second": outcome.point.ops() as f64 / latency.total.as_secs_f64(),
                "mean_get_ns": outcome.per_get(nanos(latency.of_gets)),
                "p50_ns": nanos(latency.p50),
                "p99_ns": nanos(latency.p99),
                "p999_ns": nanos(latency.p999),
                "max_ns": nanos(latency.max),
                "modelled_get_ns": self.read_cost.and_then(modelled),
            },
            "metrics": super::json::metrics(metrics),
        })
    }

    /// An array with an object for each point: its `settings`, `results`, `times` and `metrics`.
    pub fn to_json(&self) -> Value {
        self.outcomes.iter().map(|outcome| self.object(outcome)).collect()
    }

    /// Flattens each point's JSON object. A metric whose name collides gets the prefix `metrics_`.
    pub(super) fn rows(&self) -> Vec<Map<String, Value>> {
        let max_read_count =
            self.outcomes.iter().map(|outcome| outcome.metrics.gets_by_block_reads.len()).max();
        let row = |outcome: &Outcome| {
            let (object, mut row) = (self.object(outcome), Map::new());
            let parts = object.as_object().into_iter().flat_map(Map::values);
            for (name, value) in
                parts.filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_array())
            {
                let name =
                    if row.contains_key(name) { format!("metrics_{name}") } else { name.clone() };
                row.insert(name, value.clone());
            }
            for reads in 0..max_read_count.unwrap_or(0) {
                let gets = outcome.metrics.gets_by_block_reads.get(reads).unwrap_or(&0);
                row.insert(format!("gets_with_{reads}_block_reads"), json!(gets));
            }
            row
        };
        self.outcomes.iter().map(row).collect()
    }

    /// A header, and a line for each point.
    pub(super) fn to_csv(&self) -> Vec<u8> {
        let (rows, mut out) = (self.rows(), csv::Writer::from_writer(Vec::new()));
        let mut names: Vec<&String> = Vec::new();
        for name in rows.iter().flat_map(Map::keys) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let mut write =
            |cells: Vec<String>| out.write_record(cells).expect("writing to a Vec cannot fail");
        write(names.iter().map(|&name| format_csv_cell(&name.as_str().into())).collect());
        for row in &rows {
            write(
                names
                    .iter()
                    .map(|&name| row.get(name).map(format_csv_cell).unwrap_or_default())
                    .collect(),
            );
        }
        out.into_inner().expect("writing to a Vec cannot fail")
    }

    /// The main figures as text: a header, and then a row for each point.
    pub fn table(&self) -> Vec<Vec<String>> {
        let axes = self.axes.iter().map(|axis| axis.replace('_', " "));
        let names = [
            "runs",
            "filters",
            "reads\nper get",
            "wasted\nper get",
            "95% interval",
            "predicted",
            "write\namp.",
            "space\namp.",
            "thousand\nops/s",
            "p50\nµs",
            "p99\nµs",
        ];
        let modelled = self.read_cost.map(|_| "modelled\nget, µs");
        let has_empty_scans =
            self.outcomes.iter().any(|outcome| outcome.point.workload.mix.empty_scans > 0.0);
        let scan_names =
            ["range\nfilters", "reads\nper scan"].into_iter().filter(|_| has_empty_scans);
        let header = axes.chain(
            names.into_iter().chain(modelled).chain(scan_names).chain(["tree"]).map(String::from),
        );
        let cells = |(outcome, row): (&Outcome, Map<String, Value>)| {
            let scaled = |name: &str, unit: f64| {
                row[name].as_f64().map_or("-".into(), |number| rounded(number / unit))
            };
            let figure = |name| scaled(name, 1.0);
            let mut cells = outcome.labels.clone();
            cells.extend([
                count(outcome.metrics.runs),
                ByteSize(outcome.metrics.filter_bytes).to_string(),
                figure("block_reads_per_get"),
                figure("wasted_reads_per_get"),
                match outcome.metrics.gets {
                    0 => "-".into(),
                    _ => format!(
                        "{} to {}",
                        figure("wasted_reads_per_get_low"),
                        figure("wasted_reads_per_get_high")
                    ),
                },
                figure("predicted_wasted_reads_per_get"),
                figure("write_amplification"),
                figure("space_amplification"),
                scaled("ops_per_second", 1e3),
                scaled("p50_ns", 1e3),
                scaled("p99_ns", 1e3),
            ]);
            cells.extend(modelled.map(|_| scaled("modelled_get_ns", 1e3)));
            if has_empty_scans {
                cells.extend([
                    ByteSize(outcome.metrics.range_filter_bytes).to_string(),
                    figure("block_reads_per_scan"),
                ]);
            }
            cells.push(format_csv_cell(&row["tree"]));
            cells
        };
        [header.collect()]
            .into_iter()
            .chain(self.outcomes.iter().zip(self.rows()).map(cells))
            .collect()
    }

    /// Caveats about the validity of the results.
    pub fn remarks(&self) -> Vec<String> {
        let remark = |applies: &dyn Fn(&Outcome) -> bool, text: &str| {
            let (points, all) = (
                self.outcomes.iter().filter(|outcome| applies(outcome)).count(),
                self.outcomes.len(),
            );
            (points > 0).then(|| format!("In {points} of {all} points, {text}."))
        };
        let remarks = [
            remark(
                &|outcome| {
                    outcome.metrics.filter_checks == 0
                        && outcome.point.workload.mix.empty_scans == 0.0
                },
                "no filter was probed: no lookup reached an SSTable whose key range covers its key",
            ),
            remark(
                &|outcome| !outcome.agrees_with_prediction(),
                "the prediction is outside the interval. Chance does that to one point in 20, and a \
                 small filter can be a few percent off its formula",
            ),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// Writes [`FILES`](Self::FILES) into `directory`, which is created if it does not exist.
    /// Fails if one of the files exists.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        Self::check_unused(directory.as_ref()).and_then(|()| self.overwrite(directory))
    }

    /// Fails as `save` would if `directory` has earlier results. Call it before running the sweep.
    pub fn check_unused(directory: &Path) -> Result<()> {
        match Self::FILES.iter().map(|name| directory.join(name)).find(|path| path.exists()) {
            Some(path) => {
                Err(std::io::ErrorKind::AlreadyExists.into()).with_io_context("create", &path)
            }
            None => Ok(()),
        }
    }

    /// Like `save`, but replaces any earlier results.
    pub fn overwrite(&self, directory: impl AsRef<Path>) -> Result<()> {
        let (directory, plots) = (directory.as_ref(), self.plots().map(|plot| plot.to_string()));
        fs::create_dir_all(directory).with_io_context("create", directory)?;
        let tables =
            [self.to_csv(), format!("{:#}\n", self.to_json()).into(), self.report(&plots).into()];
        for (name, content) in
            Self::FILES.iter().zip(tables.into_iter().chain(plots.map(Vec::from)))
        {
            fs::write(directory.join(name), content)
                .with_io_context("write", &directory.join(name))?;
        }
        Ok(())
    }
}
