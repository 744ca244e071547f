//! What `explain`, `probe` and `advise` do for scans, and so for range filters.

use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;
use serde_json::json;
use skipstone::filter::Verdict;
use skipstone::lab::{RangeAdvice, RangeCandidate, advise_range_filter};
use skipstone::{Keyspace, Metrics, RangeCheck};

use crate::commands::bulk::Probe;
use crate::input::key_range::KeyRange;
use crate::input::{FileLimit, Records, store};
use crate::output::report::{self, count, format_percent, plural, size};
use crate::output::text::format_shell_command;
use crate::output::{json, progress};

/// Returns the location of `check`, its outcome as a JSON value, and a description.
fn describe_check(check: &RangeCheck) -> (String, &'static str, &'static str) {
    let Some(table) = check.table else {
        return (
            format!("L{}", check.level),
            "passed_over",
            "passed over: the range is outside its tables",
        );
    };
    let (outcome, text) = match (check.verdict, check.has_entries) {
        (Some(Verdict::RuledOut), _) => ("ruled_out", "range filter: ruled out"),
        (Some(Verdict::Maybe), true) => ("true_positive", "range filter: maybe; has entries"),
        (Some(Verdict::Maybe), false) => {
            ("false_positive", "range filter: maybe; no entries, so a false positive")
        }
        (None, true) => ("not_probed", "not probed; has entries"),
        (None, false) => ("not_probed", "no range filter; no entries, so a wasted read"),
    };
    (format!("L{} table {table}", check.level), outcome, text)
}

pub fn explain_range(
    keyspace: &Keyspace,
    range: &KeyRange,
    is_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    range.check_nonempty()?;
    let checks = keyspace.explain_range::<&[u8]>(range.get_bounds())?;
    let count_checks =
        |is_counted: fn(&&RangeCheck) -> bool| checks.iter().filter(is_counted).count() as u64;
    let avoided_count = count_checks(|check| check.verdict == Some(Verdict::RuledOut));
    let read_count = count_checks(|check| check.table.is_some()) - avoided_count;
    let wasted_count = read_count - count_checks(|check| check.has_entries);
    if is_json {
        let steps = checks.iter().map(|check| {
            let (_, outcome, text) = describe_check(check);
            json!({ "level": check.level, "table": check.table.map(|id| id.0), "outcome": outcome, "has_entries": check.has_entries, "text": text })
        });
        let steps = Vec::from_iter(steps);
        return json::print(
            out,
            json!({ "steps": steps, "runs_read": read_count, "wasted_reads": wasted_count, "range_reads_avoided": avoided_count }),
        );
    }
    let lines = Vec::from_iter(checks.iter().map(describe_check));
    let width = lines.iter().map(|(location, ..)| location.len()).max().unwrap_or(0);
    for (location, _, text) in lines {
        writeln!(out, "{location:width$}  {text}")?;
    }
    Ok(writeln!(
        out,
        "{} read ({wasted_count} wasted), {avoided_count} avoided",
        plural(read_count, "sorted run")
    )?)
}

pub fn probe_prefixes(args: &Probe, out: &mut impl Write) -> Result<()> {
    let db = args.store.open()?;
    let keyspace = args.keyspace.find(&db)?;
    let mut records = Records::open(&args.file, &args.input, "scanning")?;
    db.reset_metrics();
    let mut empty_count = 0;
    while let Some(record) = records.next()? {
        let is_empty = keyspace.prefix(record.key).keys().next_borrowed().transpose()?.is_none();
        empty_count += u64::from(is_empty);
    }
    drop(records);
    args.keyspace.note_other_keyspaces(&db);
    let metrics = &db.metrics();
    if args.format.json {
        let mut object = json::metrics(metrics);
        object["empty_scans"] = empty_count.into();
        return json::print(out, object);
    }
    print_scan_metrics(out, metrics, empty_count)?;
    if store::parse_url(args.store.dir()).is_some() {
        writeln!(
            out,
            "The scans sent {} for {}.",
            plural(metrics.requests, "request"),
            size(metrics.received_bytes)
        )?;
    }
    Ok(())
}

fn print_scan_metrics(out: &mut impl Write, metrics: &Metrics, empty_count: u64) -> Result<()> {
    let Metrics { range_filter_checks, range_reads_avoided, range_false_positives, .. } = *metrics;
    let counts = [
        ("prefix scans", metrics.scans),
        ("  empty", empty_count),
        ("range filter checks", range_filter_checks),
        ("  reads avoided", range_reads_avoided),
        ("  true positives", metrics.range_true_positives),
        ("  false positives (wasted reads)", range_false_positives),
        ("block reads", metrics.scan_block_reads),
        ("  file reads", metrics.scan_file_reads),
    ];
    let prefix_counts = [
        ("prefix filter checks", metrics.prefix_checks),
        ("  reads avoided", metrics.prefix_tables_skipped),
    ];
    let counts =
        counts.into_iter().chain(prefix_counts.into_iter().filter(|_| metrics.prefix_checks > 0));
    let format_per_scan =
        |number: u64| format!("{:.3}", number as f64 / metrics.scans.max(1) as f64);
    let rows = counts.map(|(name, number)| [name.into(), count(number), format_per_scan(number)]);
    report::print_table(out, ["", "count", "per scan"], 1..3, rows)?;
    match range_reads_avoided + range_false_positives {
        _ if metrics.range_filter_bytes == 0 => writeln!(
            out,
            "\nNo SSTable has a usable range filter. `skipstone refilter --range-filter-bits-per-key 16` adds them."
        ),
        0 => writeln!(out, "\nNo range filter was probed for a prefix that its SSTable lacks."),
        empty_checks => {
            let rate = format_percent(Some(range_false_positives as f64 / empty_checks as f64));
            writeln!(
                out,
                "\nRange filters avoided {} block reads. False-positive rate: {rate}.",
                count(range_reads_avoided)
            )
        }
    }?;
    Ok(())
}

pub fn advise_on_prefixes(args: &Probe, out: &mut impl Write) -> Result<()> {
    let db = args.store.open()?;
    let (keyspace, mut prefixes) = (args.keyspace.find(&db)?, Vec::new());
    let mut records =
        Records::open(&args.file, &args.input, "reading")?.with_limit(FileLimit::LOOKUPS);
    while let Some(record) = records.next()? {
        prefixes.push(record.key.to_vec());
    }
    drop(records);
    let spinner = progress::spinner("evaluating range filters");
    let advice = advise_range_filter(&keyspace, prefixes)?;
    drop(spinner);
    args.keyspace.note_other_keyspaces(&db);

    let format_command = |candidate: &RangeCandidate| {
        let directory = OsString::from(args.store.get_writable_directory());
        let bits = candidate.bits_per_key.to_string().into();
        format_shell_command(vec![
            "skipstone".into(),
            "refilter".into(),
            directory,
            "--range-filter-bits-per-key".into(),
            bits,
        ])
    };
    if args.format.json {
        let to_json = |candidate: &RangeCandidate| {
            json!({
                "range_filter_bits_per_key": candidate.bits_per_key,
                "range_filter_bytes": candidate.range_filter_bytes,
                "wasted_reads": candidate.wasted_reads,
                "command": format_command(candidate),
            })
        };
        let object = json!({
            "scans": advice.scans,
            "empty_checks": advice.empty_checks,
            "recommended": advice.recommend_candidate().map(to_json),
            "candidates": Vec::from_iter(advice.candidates.iter().map(to_json)),
        });
        return json::print(out, object);
    }
    let (scans, wasted) =
        (plural(advice.scans, "prefix scan"), plural(advice.empty_checks, "block read"));
    writeln!(out, "Without range filters, {scans} would waste {wasted}.\n")?;
    let rows = advice.candidates.iter().map(|candidate| {
        [
            candidate.bits_per_key.to_string(),
            size(candidate.range_filter_bytes),
            count(candidate.wasted_reads),
        ]
    });
    report::print_table(out, ["bits/key", "memory", "wasted reads"], 0..3, rows)?;
    match advice.recommend_candidate() {
        Some(candidate) => writeln!(
            out,
            "\nThe smallest size with 99% of the benefit is:\n  {}",
            format_command(candidate)
        ),
        None if advice.empty_checks < RangeAdvice::MIN_EMPTY_CHECKS => writeln!(
            out,
            "\nThe sample is too small for advice: it must waste at least {} reads.",
            count(RangeAdvice::MIN_EMPTY_CHECKS)
        ),
        None => writeln!(
            out,
            "\nNo size avoids half of those reads, so a range filter is of little use."
        ),
    }?;
    Ok(())
}
