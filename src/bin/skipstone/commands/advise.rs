//! `advise`: the memory and the wasted reads of each filter setting, for a store and a file of lookups.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;
use skipstone::Allocation;
use skipstone::lab::{Advice, Candidate, Lookups, advise};

use crate::commands::bulk::Probe;
use crate::input::{FileLimit, Records};
use crate::output::report::{self, count, plural, size};
use crate::output::text::{format_shell_command, print_message};
use crate::output::{json, progress};

pub fn run(args: &Probe, out: &mut impl Write) -> Result<()> {
    let db = args.store.open()?;
    let (keyspace, mut lookups) = (args.keyspace.find(&db)?, Lookups::default());
    ensure!(
        db.metrics().tables > 0,
        "the store has no SSTables, and so no filters; `skipstone flush` writes the keys in its WAL to one"
    );
    let mut records =
        Records::open(&args.file, &args.input, "looking keys up")?.with_limit(FileLimit::LOOKUPS);
    while let Some(record) = records.next()? {
        lookups.add(&keyspace, record.key)?;
    }
    drop(records);
    let spinner = progress::spinner("evaluating filters");
    let advice = advise(&db, &lookups)?;
    drop(spinner);
    args.keyspace.note_other_keyspaces(&db);
    if db.metrics().memtable_bytes > 0 {
        print_message(
            "note: some keys are still in the WAL. Any command that writes, `refilter` too, flushes them to a new SSTable",
        );
    }

    if args.format.json {
        let candidate_to_json = |candidate: &Candidate| {
            json!({
                "filter": candidate.filter.name(),
                "allocation": candidate.allocation.to_string(),
                "bits_per_key": candidate.bits_per_key,
                "filter_bytes": candidate.filter_bytes,
                "wasted_reads": candidate.wasted_reads,
                "expected_wasted_reads": candidate.expected_wasted_reads,
                "held_out_wasted_reads": candidate.held_out_wasted_reads,
                "command": format_refilter_command(args, candidate),
            })
        };
        let advice = json!({
            "gets": advice.gets,
            "absent_checks": advice.absent_checks,
            "today": candidate_to_json(&advice.today),
            "least_waste": advice.least_waste.as_ref().map(candidate_to_json),
            "least_memory": advice.least_memory.as_ref().map(candidate_to_json),
            "candidates": Vec::from_iter(advice.candidates.iter().map(candidate_to_json)),
        });
        return json::print(out, advice);
    }
    print_advice(args, &advice, out)
}

fn format_refilter_command(
    args: &Probe,
    Candidate { filter, allocation, bits_per_key, .. }: &Candidate,
) -> String {
    let flags =
        format!("--filter {filter} --allocation {allocation} --bits-per-key {bits_per_key}");
    let mut arguments = vec![
        "skipstone".into(),
        "refilter".into(),
        OsString::from(args.store.get_writable_directory()),
    ];
    arguments.extend(flags.split(' ').map(OsString::from));
    if *allocation == Allocation::Adaptive {
        arguments.extend(["--lookups".into(), args.file.clone().into()]);
        arguments.extend(
            args.input
                .to_arguments()
                .into_iter()
                .chain(args.keyspace.to_argument())
                .map(OsString::from),
        );
    }
    format_shell_command(arguments)
}

fn print_advice(args: &Probe, advice: &Advice, out: &mut impl Write) -> Result<()> {
    let (gets, checks) =
        (plural(advice.gets, "lookup"), plural(advice.absent_checks, "negative filter check"));
    writeln!(out, "{checks} in {gets}.")?;
    if advice.absent_checks == 0 {
        return Ok(writeln!(
            out,
            "No filter can avoid a read for these lookups. Add lookups of absent keys."
        )?);
    }
    let row = |candidate: &Candidate, remark: &str| {
        [
            candidate.filter.to_string(),
            candidate.allocation.to_string(),
            candidate.bits_per_key.to_string(),
            size(candidate.filter_bytes),
            count(candidate.wasted_reads),
            count(candidate.expected_wasted_reads.round() as u64),
            count(candidate.held_out_wasted_reads.round() as u64),
            remark.into(),
        ]
    };
    let rows = [row(&advice.today, "current")]
        .into_iter()
        .chain(advice.candidates.iter().map(|candidate| row(candidate, "")));
    writeln!(out)?;
    report::print_table(
        out,
        ["filter", "allocation", "bits/key", "memory", "wasted reads", "expected", "held out", ""],
        2..7,
        rows,
    )?;

    let current = &advice.today;
    let choices = [
        (
            "The lowest read waste within the current memory",
            advice.least_waste.as_ref().filter(|candidate| {
                candidate.held_out_wasted_reads < current.held_out_wasted_reads
            }),
        ),
        (
            "The lowest memory within the current read waste",
            advice
                .least_memory
                .as_ref()
                .filter(|candidate| candidate.filter_bytes < current.filter_bytes),
        ),
    ];
    for (title, choice) in choices {
        match choice {
            Some(candidate) => {
                let (wasted, memory) =
                    (plural(candidate.wasted_reads, "wasted read"), size(candidate.filter_bytes));
                writeln!(
                    out,
                    "\n{title} is {wasted} from {memory}:\n  {}",
                    format_refilter_command(args, candidate)
                )
            }
            None => writeln!(out, "\n{title} is that of the current settings."),
        }?;
    }
    Ok(())
}
