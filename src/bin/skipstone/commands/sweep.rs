//! `sweep`: an experiment, from the flags to a table and a directory of results.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use skipstone::lab::{Operation, Point, Results, Sweep, Trace, TraceWriter};
use skipstone::{Error, FilterKind};

use crate::commands::sweep_axes::Axes;
use crate::input::{InputFlags, Records, read_text};
use crate::output::json::Format;
use crate::output::text::{escape, format_shell_command, print_message, quote};
use crate::output::{json, progress, report};
use crate::scratch::ScratchDirectory;

const MAX_WORKLOAD_BYTES: usize = 1 << 20;
const TRACE_HEADING: &str = "A trace, instead of a generated workload";
const OUTPUT_HEADING: &str = "Results";

#[derive(Args)]
pub struct SweepArgs {
    /// A YCSB workload file. --keys, --ops, --absent and --value-bytes override it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    workload: Option<PathBuf>,
    /// Load a new store for every point. By default, read-only points share one and rebuild its filters
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    axes: Axes,
    /// Operations to replay on an empty store. Without --op, each key is looked up, and stored if absent
    #[arg(long = "trace", value_name = "FILE", help_heading = TRACE_HEADING)]
    file: Option<PathBuf>,
    /// The column of the operations
    #[arg(long, value_name = "COLUMN", requires = "key", help_heading = TRACE_HEADING)]
    op: Option<String>,
    /// The names of a point lookup in the --op column [default: get,read,r]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "op", help_heading = TRACE_HEADING)]
    read_ops: Vec<String>,
    /// The names of a write in the --op column [default: put,set,write,insert,update,w]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "op", help_heading = TRACE_HEADING)]
    write_ops: Vec<String>,
    /// The names of a delete in the --op column [default: delete,del,remove]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "op", help_heading = TRACE_HEADING)]
    delete_ops: Vec<String>,
    #[command(flatten)]
    input: InputFlags,
    /// A directory for results.csv, results.json, plots and report.html
    #[arg(long, value_name = "DIR", help_heading = OUTPUT_HEADING)]
    out: Option<PathBuf>,
    /// Replace earlier results in the --out directory
    #[arg(long, requires = "out", help_heading = OUTPUT_HEADING)]
    overwrite: bool,
    /// The plots' x axis: an axis of the sweep, runs, filter-bytes, write-amplification or space-amplification
    #[arg(long, value_name = "NAME", requires = "out", help_heading = OUTPUT_HEADING)]
    plot_against: Option<String>,
    /// Also model a get on a device with this latency per file read, such as 10ms or 80us
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, help_heading = OUTPUT_HEADING)]
    read_cost: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &SweepArgs, out: &mut impl Write) -> Result<()> {
    if let Some(directory) = args.out.as_deref().filter(|_| !args.overwrite) {
        match Results::check_unused(directory) {
            Err(Error::Io { path, cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    "{} already exists; choose another --out directory, or pass --overwrite",
                    path.display()
                )
            }
            checked => checked?,
        }
    }
    let scratch = ScratchDirectory::create()?;
    let (point, notes) = read_base_point(args, scratch.path())?;
    notes.iter().for_each(|note| print_message(&format!("note: {note}")));
    let mut sweep = args.axes.apply_to(Sweep::new(point)).rebuild(args.rebuild);
    if args.axes.is_empty() && args.workload.is_none() && args.file.is_none() {
        let bits = (0..=14).step_by(2).map(f64::from);
        sweep = sweep
            .axis("filter", [FilterKind::Bloom, FilterKind::Ribbon], |point, &kind| {
                point.set(|options| options.filter(kind))
            })
            .axis("bits_per_key", bits, |point, &bits| {
                point.set(|options| options.bits_per_key(bits))
            });
    }
    let plan = sweep.plan()?;
    let plot_against = args.plot_against.as_ref().map(|name| name.to_lowercase().replace('-', "_"));
    let choices = Vec::from_iter(
        plan.axes().iter().map(String::as_str).chain(Results::MEASURES.iter().copied()),
    );
    if let Some(name) = plot_against.as_deref().filter(|name| !choices.contains(name)) {
        bail!(
            "unknown --plot-against axis {}; expected one of: {}",
            quote(name.as_bytes()),
            choices.join(", ").replace('_', "-")
        );
    }
    if let Some(directory) = &args.out {
        std::fs::create_dir_all(directory)
            .and_then(|()| tempfile::tempfile_in(directory))
            .with_context(|| format!("cannot write results into {}", directory.display()))?;
    }

    print_message(&format!("{plan}."));
    let bar = progress::start_step_bar("running", plan.size());
    let mut results = plan.run_in(scratch.path(), |done| bar.set_position(done))?;
    drop(bar);
    drop(scratch);
    results.command =
        format_shell_command(["skipstone".into()].into_iter().chain(std::env::args_os().skip(1)));
    (results.notes, results.read_cost, results.plot_against) =
        (notes, args.read_cost, plot_against);

    // Save the files first, so that a closed pipe loses no results.
    let saved = args.out.as_ref().map(|directory| {
        if args.overwrite { results.overwrite(directory) } else { results.save(directory) }
    });
    let printed = print(&results, args.format.json, out);
    results.remarks().iter().for_each(|remark| print_message(remark));
    if let Some((saved, directory)) = saved.zip(args.out.as_ref()) {
        saved?;
        print_message(&format!("The report is {}.", directory.join("report.html").display()));
    }
    printed
}

fn print(results: &Results, as_json: bool, out: &mut impl Write) -> Result<()> {
    if as_json {
        json::print(out, results.to_json())?;
    } else {
        let rows = results.table().into_iter().enumerate();
        let escape_row = |(index, cells): (usize, Vec<String>)| match index {
            0 => cells,
            _ => cells.iter().map(|cell| escape(cell.as_bytes()).into()).collect(),
        };
        report::print_grid(out, 0..usize::MAX, rows.map(escape_row))?;
    }
    Ok(out.flush()?)
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// The point that the axes vary, and notes on its file.
fn read_base_point(args: &SweepArgs, scratch_directory: &Path) -> Result<(Point, Vec<String>)> {
    let Some(file) = &args.workload else {
        let mut point = Point::default();
        point.trace = args
            .file
            .as_deref()
            .map(|file| read_trace(args, file, scratch_directory))
            .transpose()?;
        return Ok((point, Vec::new()));
    };
    let read = || {
        let text = read_text(file, args.input.encoding, MAX_WORKLOAD_BYTES)?;
        let (point, notes) = Point::from_ycsb(&get_file_name(file), &text)?;
        for (count, property, flag) in [
            (point.workload.keys, "recordcount", "keys"),
            (point.workload.ops, "operationcount", "ops"),
        ] {
            ensure!(
                count > 0 || args.axes.contains(flag),
                "{property} is missing or 0; pass --{flag}"
            );
        }
        Ok((point, notes))
    };
    read().with_context(|| file.display().to_string())
}

/// Maps names to operations. Names from the flags come first, and replace that operation's defaults.
fn list_operation_names(args: &SweepArgs) -> Result<Vec<(&str, Operation)>> {
    let kinds = [
        (&args.read_ops, "get,read,r", Operation::Read),
        (&args.write_ops, "put,set,write,insert,update,w", Operation::Write),
        (&args.delete_ops, "delete,del,remove", Operation::Delete),
    ];
    let mut names: Vec<(&str, Operation)> = Vec::new();
    for (given, _, operation) in kinds {
        for name in given.iter().map(|name| name.trim()) {
            let is_taken = names
                .iter()
                .any(|&(other, kind)| other.eq_ignore_ascii_case(name) && kind != operation);
            ensure!(!is_taken, "{} is given as two kinds of operation", quote(name.as_bytes()));
            names.push((name, operation));
        }
    }
    let defaults = kinds.into_iter().filter(|(given, ..)| given.is_empty());
    names.extend(
        defaults
            .flat_map(|(_, names, operation)| names.split(',').map(move |name| (name, operation))),
    );
    Ok(names)
}

/// The whole file is read before any point runs, so an invalid line fails early.
fn read_trace(args: &SweepArgs, file: &Path, scratch_directory: &Path) -> Result<Trace> {
    let names = list_operation_names(args)?;
    let mut trace = TraceWriter::new_in(scratch_directory, &get_file_name(file))?;
    let mut records = Records::open_trace(file, &args.input, args.op.as_deref())?;
    while let Some(record) = records.next()? {
        let name = record.value.trim_ascii();
        let known = names.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name));
        let operation = match (known, &args.op) {
            (_, None) if name.is_empty() => Operation::ReadOrFill,
            (Some(&(_, operation)), Some(_)) => operation,
            (_, op) => {
                let name = quote(name);
                let location = records.format_location();
                ensure!(
                    op.is_some(),
                    "{location}: {name} follows the key. To read a table, name its columns with --key and --op"
                );
                bail!(
                    "{location}: unknown operation {name}; add it to --read-ops, --write-ops or --delete-ops"
                );
            }
        };
        trace.push(operation, record.key)?;
    }
    Ok(trace.finish()?)
}
