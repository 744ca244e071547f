//! Results as tables and sentences.

use std::io::{Result, Write};
use std::ops::Range;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use skipstone::filter::Filter;
use skipstone::lab::words::rounded;
pub use skipstone::lab::words::{count, plural};
use skipstone::{LevelMetrics, Metrics, TableMetrics};

pub const EMPTY_CELL: &str = "-";

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Formats `rate` as a percentage with three significant digits.
pub fn format_percent(rate: Option<f64>) -> String {
    rate.map_or(EMPTY_CELL.into(), |rate| rounded(100.0 * rate) + "%")
}

/// The size of an SSTable's filter without its trailer, which would dominate in a tiny SSTable.
pub fn count_filter_body_bits(table: &TableMetrics) -> u64 {
    8 * table.filter_bytes.saturating_sub(Filter::TRAILER_BYTES as u64)
}

pub fn format_bits(bits_per_key: Option<f64>) -> String {
    bits_per_key.map_or(EMPTY_CELL.into(), |bits| format!("{bits:.2}"))
}

pub fn format_per_get(reads: u64, metrics: &Metrics) -> String {
    match metrics.gets {
        0 => EMPTY_CELL.into(),
        gets => format!("{:.3}", reads as f64 / gets as f64),
    }
}

/// The columns in `numeric_columns` are aligned to the right.
pub fn print_table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    numeric_columns: Range<usize>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    print_grid(
        out,
        numeric_columns,
        [header.map(String::from)].into_iter().chain(rows).map(Vec::from),
    )
}

/// Prints a table in which the first of `rows` is the header.
pub fn print_grid(
    out: &mut impl Write,
    numeric_columns: Range<usize>,
    mut rows: impl Iterator<Item = Vec<String>>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('-')));
    table.set_header(rows.next().unwrap_or_default()).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        if numeric_columns.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(out, "{}", table.trim_fmt())
}

pub fn format_summary(metrics: &Metrics) -> String {
    if metrics.tables == 0 {
        return "The store has no SSTables.".into();
    }
    let (tables, runs) = (plural(metrics.tables, "SSTable"), plural(metrics.runs, "sorted run"));
    let (keys, file_bytes) = (plural(metrics.keys, "key"), size(metrics.file_bytes));
    let (filter_bytes, bits) = (size(metrics.filter_bytes), format_bits(metrics.bits_per_key()));
    let mut summary = format!(
        "The store has {tables} in {runs}: {keys} in {file_bytes}.\n\
         Filters take {filter_bytes}, which is {bits} bits per key."
    );
    if metrics.range_filter_bytes > 0 {
        let bits = format_bits(Some(8.0 * metrics.range_filter_bytes as f64 / metrics.keys as f64));
        summary += &format!(
            "\nRange filters take {}, which is {bits} bits per key.",
            size(metrics.range_filter_bytes)
        );
    }
    if metrics.blob_files > 0 {
        summary += &format!(
            "\nLarge values take {} in {}, of which {} is garbage.",
            size(metrics.blob_bytes),
            plural(metrics.blob_files, "blob file"),
            size(metrics.blob_garbage_bytes)
        );
    }
    for (filters, state) in
        [(metrics.damaged_filters, "corrupt"), (metrics.unloaded_filters, "over the memory limit")]
    {
        if filters > 0 {
            summary += &format!(
                "\nNot loaded, because {state}: {}. `skipstone refilter` rebuilds them.",
                plural(filters, "filter")
            );
        }
    }
    summary
}

pub fn format_reads_avoided(metrics: &Metrics) -> String {
    if metrics.filter_checks == 0 {
        return "No filter was probed: no lookup reached an SSTable whose key range covers its key.".into();
    }
    let avoided_fraction = metrics.reads_avoided as f64 / metrics.filter_checks as f64;
    let (avoided, checks) = (count(metrics.reads_avoided), count(metrics.filter_checks));
    format!(
        "Filters avoided {avoided} of {checks} block reads ({}).",
        format_percent(Some(avoided_fraction))
    )
}

pub fn iter_nonempty_levels(metrics: &Metrics) -> impl Iterator<Item = &LevelMetrics> {
    metrics.levels.iter().filter(|level| level.tables > 0)
}

pub fn print_checks_by_level(out: &mut impl Write, metrics: &Metrics) -> Result<()> {
    let header = [
        "level",
        "runs",
        "keys",
        "checks",
        "avoided",
        "true +",
        "false +",
        "measured",
        "predicted",
    ];
    let rows = iter_nonempty_levels(metrics).map(|level| {
        [
            format!("L{}", level.level),
            count(level.runs),
            count(level.keys),
            count(level.filter_checks),
            count(level.reads_avoided),
            count(level.true_positives),
            count(level.false_positives),
            format_percent(level.false_positive_rate()),
            format_percent(level.predicted_false_positive_rate()),
        ]
    });
    print_table(out, header, 1..9, rows)
}

pub fn print_lookup_metrics(out: &mut impl Write, metrics: &Metrics) -> Result<()> {
    let counts = [
        ("gets", metrics.gets),
        ("  found", metrics.found),
        ("filter checks", metrics.filter_checks),
        ("  reads avoided", metrics.reads_avoided),
        ("  true positives", metrics.true_positives),
        ("  false positives (wasted reads)", metrics.false_positives),
        ("block reads", metrics.block_reads),
        ("  file reads", metrics.file_reads),
    ];
    let blob_counts =
        [("blob reads", metrics.blob_reads), ("  file reads", metrics.blob_file_reads)];
    let has_blobs = metrics.blob_files > 0 || metrics.blob_reads > 0;
    let counts = counts.into_iter().chain(blob_counts.into_iter().filter(|_| has_blobs));
    let rows =
        counts.map(|(name, number)| [name.into(), count(number), format_per_get(number, metrics)]);
    print_table(out, ["", "count", "per get"], 1..3, rows)?;
    if metrics.tables > 0 {
        writeln!(out)?;
        print_checks_by_level(out, metrics)?;
    }
    writeln!(out, "\n{}", format_reads_avoided(metrics))?;
    if let Some(rate) = metrics.false_positive_rate() {
        let (measured, predicted) =
            (format_percent(Some(rate)), format_percent(metrics.predicted_false_positive_rate()));
        let bits = format_bits(metrics.bits_per_key());
        writeln!(
            out,
            "False-positive rate: {measured} measured, {predicted} predicted, at {bits} bits per key."
        )?;
    }
    Ok(())
}
