//! The commands, and their help.

use clap::{Parser, Subcommand};

use crate::commands::bulk::{Load, Probe};
use crate::commands::calc::Calc;
use crate::commands::demo::Demo;
use crate::commands::explain::Explain;
use crate::commands::filters::Filters;
use crate::commands::inspect::Inspect;
use crate::commands::keys::{Delete, Get, Merge, Put};
use crate::commands::maintenance::{Clear, Compact, Configure, CopyStore, Maintain};
use crate::commands::publish::Publish;
use crate::commands::refilter::Refilter;
use crate::commands::repair::{Salvage, Verify};
use crate::commands::scan::Scan;
use crate::commands::script::Run;
use crate::commands::sweep::SweepArgs;
use crate::web::View;

const HELP: &str = "\
{about}

{usage-heading} {usage}

Use a store:
  load        Store the records of a file
  put         Set a key's value
  get         Print a key's value
  merge       Apply an operand to a key's value, such as adding to a counter
  delete      Delete a key, or a range of keys
  scan        Print keys and values in order
  clear       Delete every key of a keyspace
  configure   Store settings for a store, or for one keyspace
  flush       Flush the memtable to an SSTable
  compact     Compact all SSTables into one sorted run, and rebuild the filters
  refilter    Rebuild the filters with new settings, without rewriting SSTables
  backup      Make an independent, verified copy of a store
  checkpoint  Clone a store by hard links
  publish     Upload a store to S3, where read-only commands can open it
  salvage     Copy the readable entries of a corrupt store

Inspect a store:
  view        Show a store, or a playground, in your browser
  explain     Show each step of a point lookup
  inspect     Show a store's levels and SSTables, or the layout of one file
  probe       Look up the keys of a file, and count the block reads
  verify      Check every file, and report any corruption

Experiment:
  demo        Compare the same lookups with and without filters
  run         Run a script, or interactive commands, on an in-memory store
  calc        Relate keys, bits, hashes and the false-positive rate
  filters     Compare every kind of filter, and its relatives, on the same keys
  sweep       Run an experiment over lists of settings, with plots and a report
  advise      Compare filter settings on a store, for your point lookups

Options:
{options}

Examples:
  skipstone demo
  skipstone load words stored.txt --bits-per-key 7.5
  skipstone probe words lookups.txt

`skipstone help COMMAND` has more. Exit status: 0 success, 1 key not found or corruption found, 2 error.
";

/// An LSM key-value store that counts the reads that its filters avoid
#[derive(Parser)]
#[command(name = "skipstone", version, help_template = HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Store the records of a file, then flush and run pending compactions. The last record of a key wins
    #[command(after_help = "Examples:
  skipstone load words /usr/share/dict/words
  skipstone load people people.csv --key email --value name --bits-per-key 7.5
  skipstone load events sorted.tsv --sorted
  skipstone scan old --hex | skipstone load new - --hex")]
    Load(Load),
    /// Set a key's value. Creates the store if it does not exist
    #[command(after_help = "Examples:
  skipstone put people alice admin
  skipstone put sessions f81d alice --ttl 10m
  skipstone put people 00ff c0ffee --hex")]
    Put(Put),
    /// Print a key's value. The exit status is 1 if the key is not found
    #[command(after_help = "Example:\n  skipstone get people alice")]
    Get(Get),
    /// Apply an operand to a key's value, by the keyspace's merge operator
    #[command(after_help = "Examples:
  skipstone merge counters visits 5 --merge-operator add-i64
  skipstone merge counters visits -1
  skipstone get counters visits --i64")]
    Merge(Merge),
    /// Delete a key or a range of keys, by writing one tombstone
    #[command(after_help = "Examples:
  skipstone delete people alice
  skipstone delete events --prefix 2025-
  skipstone delete events --from 2026-01 --to 2026-07")]
    Delete(Delete),
    /// Print KEY<TAB>VALUE lines in key order
    #[command(after_help = "Examples:
  skipstone scan words --prefix skip
  skipstone scan words --from a --to b --reverse --limit 10")]
    Scan(Scan),
    /// Delete every key of a keyspace, and reclaim the disk space
    #[command(after_help = "Examples:
  skipstone clear people --keyspace sessions
  skipstone clear people --keyspace sessions --remove")]
    Clear(Clear),
    /// Store settings for a store, or with --keyspace for one keyspace. Creates either if it does not exist
    #[command(after_help = "Examples:
  skipstone configure people --bits-per-key 7.5
  skipstone configure people --keyspace sessions --default-ttl 1h --compression lz4

A keyspace can have its own --filter, --bits-per-key, --prefix-filter, --block-bytes, --compression,
--blob-threshold-bytes, --merge-operator and --default-ttl. Every other command gives its settings
to the whole store, even with --keyspace.")]
    Configure(Configure),
    /// Flush the memtable to an SSTable
    #[command(after_help = "Example:\n  skipstone flush people")]
    Flush(Maintain),
    /// Compact all SSTables into one sorted run, and rebuild every filter with the current settings.
    /// With --keyspace, --from, --to or --prefix, compact only the SSTables of that range
    #[command(
        after_help = "Examples:\n  skipstone compact words --bits-per-key 16\n  skipstone compact events --prefix 2025-"
    )]
    Compact(Compact),
    /// Rebuild each filter that is corrupt or differs from the current settings, without rewriting the SSTables
    #[command(after_help = "Examples:
  skipstone refilter words --filter ribbon --allocation monkey
  skipstone refilter words --allocation adaptive --lookups lookups.txt")]
    Refilter(Refilter),
    /// Copy a store to a new directory, or update an earlier backup of it, and verify the copy. The two share no file
    #[command(after_help = "Example:\n  skipstone backup people /backups/people-monday")]
    Backup(CopyStore),
    /// Clone a store to a new directory. On the same file system, the two share their SSTables by hard links
    #[command(after_help = "Example:\n  skipstone checkpoint people people-monday")]
    Checkpoint(CopyStore),
    /// Upload a checkpoint to object storage. Read-only commands then accept the URL as DIR
    #[command(after_help = "Examples:
  skipstone publish words s3://stores/words --keep 3
  skipstone get s3://stores/words skipstone
  skipstone get 's3://stores/words?version=2' skipstone

It reads AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL.
It needs a build with `--features remote`.")]
    Publish(Publish),
    /// Serve a page that shows a store's LSM tree and steps through its lookups. With no DIR it is a playground
    #[command(after_help = "Examples:\n  skipstone view\n  skipstone view words")]
    View(View),
    /// Show each step of a point lookup: the memtable, each filter probe, and each block read. With a key range, show each range filter probe of a scan
    #[command(
        after_help = "Examples:\n  skipstone explain words skipstone\n  skipstone explain words --false-positive\n  skipstone explain words --prefix skip"
    )]
    Explain(Explain),
    /// Run a script on an in-memory store. The output is the same on every machine
    #[command(after_help = format!("Commands:\n{}\n\nExamples:\n  skipstone run\n  skipstone run lesson.txt --echo", crate::commands::script::COMMANDS))]
    Run(Run),
    /// Solve a classic Bloom filter's formula for the missing parameters: keys, bits, hashes or false-positive rate
    #[command(
        after_help = "Examples:\n  skipstone calc --keys 200M --rate 1%\n  skipstone calc --keys 1e6 --bits 1MB --hashes 3"
    )]
    Calc(Calc),
    /// Build every kind of filter, and its relatives, on the same keys, and compare them
    #[command(
        after_help = "Examples:\n  skipstone filters\n  skipstone filters words.txt --rate 1% --out plot.svg"
    )]
    Filters(Filters),
    /// Show a store's keyspaces, levels, SSTables and filters, or the layout of one of its files
    #[command(after_help = "Examples:\n  skipstone inspect words\n  skipstone inspect words/000003.sst --entries",
        mut_arg("dir", |path| path.value_name("PATH").help("The store's directory or URL, or one of its files")))]
    Inspect(Inspect),
    /// Check every checksum, the order of the keys and each filter. The exit status is 1 if corruption is found
    #[command(after_help = "Example:\n  skipstone verify words")]
    Verify(Verify),
    /// Copy the readable entries of a corrupt store into a new store. The original is not modified. The exit status is 1 if writes may be lost
    #[command(after_help = "Example:\n  skipstone salvage words words-saved")]
    Salvage(Salvage),
    /// Look up each key of a file, and print the metrics
    #[command(after_help = "Examples:
  skipstone probe words lookups.txt
  skipstone probe words prefixes.txt --prefixes
  skipstone probe people logins.csv --key email --json")]
    Probe(Probe),
    /// Build an in-memory store, and compare the same lookups with and without filters
    #[command(after_help = "Examples:
  skipstone demo
  skipstone demo /usr/share/dict/words --bits-per-key 5")]
    Demo(Demo),
    /// Run an experiment on scratch stores. A flag that is given a list becomes an axis, and each
    /// combination is a point. With no flags it compares Bloom and Ribbon from 0 to 14 bits per key
    #[command(after_help = "Examples:
  skipstone sweep --out results
  skipstone sweep --bits-per-key 0,2,5,10 --filter bloom,ribbon --allocation uniform,monkey
  skipstone sweep --workload workloada --absent 0.1 --bits-per-key 0,10
  skipstone sweep --trace requests.csv --key lbn --op op --read-ops 28 --write-ops 2a",
        mut_arg("value", |flag| flag.hide(true)), mut_arg("json", |flag| flag.help_heading("Results")))]
    Sweep(Box<SweepArgs>),
    /// Show the memory and the wasted reads of each filter setting, for the point lookups in a file. The store is not modified
    #[command(
        after_help = "Examples:\n  skipstone advise words lookups.txt\n  skipstone advise words prefixes.txt --prefixes"
    )]
    Advise(Probe),
}
