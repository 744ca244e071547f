//! The `skipstone` command. It uses only the library's public interface.
//!
//! | module | job |
//! | --- | --- |
//! | `commands` | the subcommands and their help |
//! | `input` | shared arguments, and input files |
//! | `output` | text, tables, JSON and progress bars |
//! | `web` | the page of `view`, and its server |
//! | `sandbox` | the in-memory store of `run` and `view` |
//! | `allocator`, `scratch` | failed allocations, and scratch files that must not outlive the process |

mod allocator;
mod commands;
mod input;
mod output;
mod sandbox;
mod scratch;
mod web;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use commands::args::{Cli, Command};
use commands::{
    advise, bulk, calc, demo, explain, filters, inspect, keys, maintenance, publish, range_filters,
    refilter, repair, scan, script, sweep,
};
use output::text;

const EXIT_NOT_FOUND: u8 = 1;
const EXIT_CORRUPTION: u8 = 1;
const EXIT_ERROR: u8 = 2;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (result, flush_result) = (run(command, &mut out), out.flush().map_err(anyhow::Error::from));
    let result = match flush_result {
        Err(error) if !text::is_closed_pipe(&error) => result.and(Err(error)),
        _ => result,
    };
    result.unwrap_or_else(|error| {
        if text::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        text::print_message(&format!("error: {error:#}"));
        ExitCode::from(EXIT_ERROR)
    })
}

fn run(command: Command, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        Command::Load(args) => bulk::load(&args, out)?,
        Command::Put(args) => keys::put(&args)?,
        Command::Get(args) => {
            if !keys::get(&args, out)? {
                return Ok(EXIT_NOT_FOUND.into());
            }
        }
        Command::Delete(args) => keys::delete(&args)?,
        Command::Scan(args) => scan::run(&args, out)?,
        Command::Merge(args) => keys::merge(&args)?,
        Command::Configure(args) => maintenance::configure(&args)?,
        Command::Clear(args) => maintenance::clear(&args)?,
        Command::Backup(args) => maintenance::copy_store(&args, |db, to| db.backup(to), out)?,
        Command::Checkpoint(args) => {
            maintenance::copy_store(&args, |db, to| db.checkpoint(to), out)?
        }
        Command::Publish(args) => publish::run(&args, out)?,
        Command::Flush(args) => maintenance::run(&args, "flushing", |db| Ok(db.flush()?), out)?,
        Command::Compact(args) => maintenance::compact(&args, out)?,
        Command::Refilter(args) => refilter::run(&args, out)?,
        Command::Inspect(args) => inspect::run(&args, out)?,
        Command::Verify(args) => {
            if !repair::verify(&args, out)? {
                return Ok(EXIT_CORRUPTION.into());
            }
        }
        Command::Salvage(args) => {
            if !repair::salvage(&args, out)? {
                return Ok(EXIT_CORRUPTION.into());
            }
        }
        Command::Probe(args) if args.prefixes => range_filters::probe_prefixes(&args, out)?,
        Command::Probe(args) => bulk::probe(&args, out)?,
        Command::Sweep(args) => sweep::run(&args, out)?,
        Command::Advise(args) if args.prefixes => range_filters::advise_on_prefixes(&args, out)?,
        Command::Advise(args) => advise::run(&args, out)?,
        Command::View(args) => web::serve(&args, out)?,
        Command::Explain(args) => explain::run(&args, out)?,
        Command::Run(args) => script::run(&args, out)?,
        Command::Calc(args) => calc::run(&args, out)?,
        Command::Filters(args) => filters::run(&args, out)?,
        Command::Demo(args) => demo::run(&args, out)?,
    }
    Ok(ExitCode::SUCCESS)
}
