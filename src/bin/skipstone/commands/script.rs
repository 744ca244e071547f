//! `run`: executes a script on an in-memory store. The output does not depend on the machine.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use skipstone::{Db, FilterKind, Record};

use crate::commands::explain;
use crate::input::numbers;
use crate::input::{Encoding, read_text};
use crate::output::report::{self, count, format_percent, plural};
use crate::output::text::{ByteFormat, escape, print_message, quote};
use crate::sandbox::Sandbox;

pub const COMMANDS: &str = "\
options NAME=VALUE ...  sets persistent settings, such as bits-per-key=5. Also flushes, and resets the metrics
insert KEY VALUE        'single quotes' keep spaces, # and backslashes. A bare # starts a comment
remove KEY
get KEY
scan [PREFIX]
fill COUNT              inserts COUNT generated keys
probe COUNT             looks up COUNT absent keys
flush                   flushes the memtable to an SSTable
step                    runs one pending compaction or blob collection
settle                  runs all pending compactions and blob collections
compact                 compacts all SSTables into one sorted run
refilter                rebuilds the filters with the current options
explain KEY             shows each step of a point lookup
false-positive          finds a false positive of a filter, and explains its lookup
tree                    shows the memtable, the SSTables and the blob files
metrics                 shows the point-lookup counters
reset                   resets those counters to zero
help
quit";
const MAX_KEY_COUNT: u64 = 10_000_000;
const MAX_SCRIPT_BYTES: usize = 64 << 20;
const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_LISTED_KEY_COUNT: usize = 8;

#[derive(Args)]
pub struct Run {
    /// One command per line. A line of `----` ends it [default: standard input, with a prompt in a terminal]
    script: Option<PathBuf>,
    /// Print each command before its result
    #[arg(long)]
    echo: bool,
    /// The script's encoding, unless it starts with a byte-order mark
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = Encoding::parse)]
    encoding: Encoding,
}

pub fn run(args: &Run, out: &mut impl Write) -> Result<()> {
    let (mut sandbox, path) = (Sandbox::new()?, args.script.as_deref().unwrap_or(Path::new("-")));
    if path == Path::new("-") && io::stdin().is_terminal() {
        return run_prompt(&mut sandbox, out);
    }
    let text = read_text(path, args.encoding, MAX_SCRIPT_BYTES)
        .with_context(|| path.display().to_string())?;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if args.echo && !line.is_empty() && line != "----" {
            writeln!(out, "> {}", escape(line.as_bytes()))?;
        }
        if execute_line(&mut sandbox, line, out)
            .with_context(|| format!("{}, line {number}", path.display()))?
            .is_break()
        {
            break;
        }
    }
    Ok(())
}

fn run_prompt(sandbox: &mut Sandbox, out: &mut impl Write) -> Result<()> {
    print_message("Opened an empty in-memory store. `help` lists the commands.");
    let mut line = String::new();
    loop {
        out.write_all(b"> ").and_then(|()| out.flush())?;
        line.clear();
        if io::stdin().read_line(&mut line)? == 0 {
            return Ok(writeln!(out)?);
        }
        match execute_line(sandbox, line.trim(), out) {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(error) => print_message(&format!("error: {error:#}")),
        }
    }
}

fn execute_line(
    sandbox: &mut Sandbox,
    line: &str,
    out: &mut impl Write,
) -> Result<ControlFlow<()>> {
    ensure!(
        line.len() <= MAX_LINE_BYTES,
        "the line exceeds the limit of {} MiB",
        MAX_LINE_BYTES >> 20
    );
    ensure!(
        !line.contains(char::REPLACEMENT_CHARACTER),
        "the line is not UTF-8 text. Name its encoding with --encoding"
    );
    let words = shlex::split(line).context(
        "unclosed quote; to include a quote in a key, enclose it in the other kind of quote",
    )?;
    let Some((command, arguments)) = words.split_first() else {
        return Ok(ControlFlow::Continue(()));
    };
    let (db, command) = (sandbox.db.clone(), command.to_lowercase());
    // `delete` is the subcommand's name for `remove`.
    let command = if command == "delete" { "remove".into() } else { command };
    match (&*command, arguments) {
        ("options", [_, ..]) => sandbox.set_options(arguments)?,
        ("insert", [key, value]) => db.insert(key, value)?,
        ("remove", [key]) => db.remove(key)?,
        ("get", [key]) => {
            writeln!(out, "{}", db.get(key)?.as_deref().map_or("not found".into(), escape))?
        }
        ("scan", [] | [_]) => {
            for entry in db.prefix(arguments.concat()) {
                let (key, value) = entry?;
                writeln!(out, "{} {}", escape(&key), escape(&value))?;
            }
        }
        ("fill", [keys]) => sandbox.fill(parse_key_count(keys)?)?,
        ("probe", [keys]) => {
            let (keys, (wasted, avoided)) = (
                plural(parse_key_count(keys)?, "absent key"),
                sandbox.probe(parse_key_count(keys)?)?,
            );
            writeln!(out, "{keys}: {} wasted, {} avoided", plural(wasted, "read"), count(avoided))?;
        }
        ("flush", []) => db.flush()?,
        ("step", []) => writeln!(
            out,
            "{}",
            db.step()?.map_or("nothing is due".into(), |step| step.to_string())
        )?,
        ("settle", []) => db.settle()?,
        ("compact", []) => db.compact()?,
        ("refilter", []) => db.refilter()?,
        ("explain", [key]) => explain::print(out, &db.explain(key)?, false, ByteFormat::TEXT)?,
        ("false-positive", []) => match db.explain_false_positive(0)? {
            Some(explanation) => explain::print(out, &explanation, true, ByteFormat::TEXT)?,
            None => writeln!(out, "{}", explain::NO_FALSE_POSITIVE)?,
        },
        ("tree", []) => print_tree(&db, out)?,
        ("metrics", []) => report::print_lookup_metrics(out, &db.metrics())?,
        ("reset", []) => db.reset_metrics(),
        ("help", []) => writeln!(out, "{COMMANDS}")?,
        ("quit" | "exit" | "----", []) => return Ok(ControlFlow::Break(())),
        _ => match COMMANDS.lines().find(|usage| usage.split(' ').next() == Some(&command)) {
            Some(usage) => bail!(
                "expected `{}`, found {}; quote an argument that contains a space or #",
                usage.split("  ").next().unwrap_or(usage),
                plural(arguments.len() as u64, "argument")
            ),
            None => bail!(
                "unknown command {}; expected one of: {}",
                quote(command.as_bytes()),
                Vec::from_iter(COMMANDS.lines().filter_map(|usage| usage.split(' ').next()))
                    .join(", ")
            ),
        },
    }
    Ok(ControlFlow::Continue(()))
}

fn parse_key_count(text: &str) -> Result<u64> {
    let key_count = numbers::parse_grouped_count(text)
        .map_err(|error| anyhow!("invalid count {}: {error}", quote(text.as_bytes())))?;
    ensure!(
        key_count <= MAX_KEY_COUNT,
        "COUNT is {}, but the limit for an in-memory store is {}",
        count(key_count),
        count(MAX_KEY_COUNT)
    );
    Ok(key_count)
}

fn print_tree(db: &Db, out: &mut impl Write) -> Result<()> {
    let records = db.memtable_records_without_blobs(usize::MAX)?;
    let show = |Record { key, value, .. }: &Record| {
        ByteFormat::TEXT.format_truncated(key) + if value.is_some() { "" } else { " (tombstone)" }
    };
    let keys = match records.len() {
        0 => "empty".into(),
        1..=MAX_LISTED_KEY_COUNT => Vec::from_iter(records.iter().map(show)).join(", "),
        keys => plural(keys as u64, "key"),
    };
    writeln!(out, "memtable: {keys}")?;
    let mut rows = Vec::new();
    for table in db.tables() {
        let bits = report::count_filter_body_bits(&table);
        rows.push([
            format!("L{} table {}", table.level, table.id),
            count(table.keys),
            count(table.tombstones),
            count(table.blocks),
            count(bits),
            report::format_bits(Some(bits as f64 / table.keys as f64)),
            format_percent(Some(table.predicted_rate)),
            table.filter.map_or("none", FilterKind::name).into(),
            format!(
                "{} to {}",
                ByteFormat::TEXT.format_truncated(&table.first_key),
                ByteFormat::TEXT.format_truncated(&table.last_key)
            ),
        ]);
    }
    if !rows.is_empty() {
        report::print_table(
            out,
            ["", "keys", "tombstones", "blocks", "bits", "per key", "rate", "filter", "range"],
            1..7,
            rows,
        )?;
    }
    let metrics = db.metrics();
    if metrics.blob_files > 0 {
        let (bytes, garbage_bytes) =
            (plural(metrics.blob_bytes, "byte"), count(metrics.blob_garbage_bytes));
        writeln!(
            out,
            "blob files: {}, with {bytes}, of which {garbage_bytes} are garbage",
            count(metrics.blob_files)
        )?;
    }
    Ok(())
}
