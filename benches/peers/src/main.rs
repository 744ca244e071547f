//! Runs Skipstone and its peers in turn, each trial in a fresh process, and compares them.

mod calls;
mod cells;
mod churn;
mod cold;
mod data;
mod disk;
mod empty_scans;
mod engines;
mod large;
mod page_cache;
mod report;
mod requests;
mod threads;
mod trial;
mod usage;
mod values;
mod waste;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use cells::{Sample, Workload};
use data::Data;
use engines::{Calls, Engine, Name};
use report::Results;
use trial::Trial;

const ALL_DATA: &str = "random:100k,ycsb:100k,url:100k,random:5m,ycsb:5m,url:5m,sequential:2m,random:3m:8,random:100k:4096";
const SMALL_DATA: &str = "random:100k,ycsb:100k,url:100k";
/// A decade of sizes, with memtables so small that each makes four levels or more.
const WASTE_DATA: &str = "random:450k:100:256,random:800k:100:256,random:1400k:100:256,random:2500k:100:256,random:4500k:100:256";
/// About 1 GiB each.
const LARGE_DATA: &str =
    "random:256k:4096,random:16k:65536,random:1k:1048576,random:160k:100+65536";
/// 2 GiB of values.
const AMPLIFICATION_DATA: &str = "random:89478:24000";
const CALLS_DATA: &str = "ycsb:4m";
/// The memtables are small, so that a short run has many flushes and compactions.
const CHURN_DATA: &str = "random:1m:100:16384";
const COLD_DATA: &str = "random:8m";
const THREADS_DATA: &str = "random:1m:100:16384";

/// By default, the peers also run without blob files if no value is larger than this.
const MAX_INLINE_VALUE_BYTES: usize = 4096;

/// Skipstone beside tuned RocksDB, fjall and LMDB
#[derive(Parser)]
struct Flags {
    /// Data sets, as SHAPE:KEYS[:VALUE_BYTES[:MEMTABLE_KIB]]. The shapes are random, ycsb, url and sequential. With VALUE_BYTES as SMALL+LARGE, one value in ten is large [default: three of 100k keys]
    #[arg(long, value_delimiter = ',')]
    data: Vec<Data>,
    /// Three shapes at 100k and 5m keys, and sequential keys, 8-byte values and 4 KiB values
    #[arg(long, group = "rows", conflicts_with = "data")]
    all: bool,
    /// Count the reads that Ribbon with Monkey and RocksDB's filters waste, by default at five sizes
    #[arg(long, group = "rows")]
    waste: bool,
    /// Writes, and cached, warm and cold reads, with blob files in the peers. By default on 1 GiB each of 4 KiB, 64 KiB, 1 MiB and mixed values
    #[arg(long, group = "rows")]
    large: bool,
    /// The time, write amplification and space amplification of a fill and an overwrite, with blob files in the peers. By default on 2 GiB of 24 KB values
    #[arg(long, group = "rows")]
    amplification: bool,
    /// Ingest, range deletes and reads after them, merges, and synced transactions that share a counter. By default on 4 million YCSB keys
    #[arg(long, group = "rows")]
    calls: bool,
    /// A queue, a sliding window, a Raft log, overwrites under a snapshot, and the longest write. By default on a million keys, with memtables of 16 MiB
    #[arg(long, group = "rows")]
    churn: bool,
    /// Reads and YCSB on a store of twenty times the cache, with its files out of the page cache. By default on 8 million keys
    #[arg(long, group = "rows")]
    cold: bool,
    /// With --cold, evict no file, for a run whose memory is capped
    #[arg(long, requires = "cold")]
    no_eviction: bool,
    /// Writes and reads by 2, 8 and 64 threads. By default on a million keys, with memtables of 16 MiB
    #[arg(long, group = "rows")]
    threads: bool,
    /// Scans of ranges that hold no key, from a cold disk, with a range filter in Skipstone. By default on 8 million random integers
    #[arg(long, group = "rows")]
    empty_scans: bool,
    /// Skipstone's `blob_threshold_bytes` in the rows of --large and --amplification [default: Skipstone's own]
    #[arg(long, value_name = "BYTES")]
    blob_threshold_bytes: Option<u64>,
    /// Multiply the key count of every data set by this factor, such as 0.02 for a smoke run
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// [default: all that apply, and the inline peers only for values of up to 4 KiB]
    #[arg(long, value_delimiter = ',')]
    engines: Vec<Name>,
    /// How often to run each cell
    #[arg(long, default_value_t = 3)]
    repeats: u32,
    /// Where the stores go. It must be on a real disk, or syncs cost nothing
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target"))]
    directory: PathBuf,
    /// Also write results.md, ratios.svg and samples.json into this directory
    #[arg(long)]
    out: Option<PathBuf>,
    /// Run nothing, and report the samples.json of an earlier run
    #[arg(long, value_name = "FILE")]
    samples: Option<PathBuf>,
    /// Run one trial of this store on this data set, here, and print its samples
    #[arg(long, num_args = 2, value_names = ["ENGINE", "DATA"])]
    trial: Vec<String>,
}

impl Flags {
    fn fill_in_defaults(&mut self) -> Result<()> {
        use Workload::*;
        let select_rows = |predicate: fn(Workload) -> bool| {
            Workload::value_variants().iter().copied().filter(|&row| predicate(row)).collect()
        };
        let (data, workloads) = if self.waste {
            (WASTE_DATA, vec![Fill, Runs, Levels, FilterBits, Wasted, Absent, Present])
        } else if self.large {
            (LARGE_DATA, select_rows(Workload::is_of_large))
        } else if self.amplification {
            (AMPLIFICATION_DATA, select_rows(Workload::is_of_amplification))
        } else if self.calls {
            (CALLS_DATA, select_rows(Workload::is_of_calls))
        } else if self.churn {
            (CHURN_DATA, select_rows(Workload::is_of_churn))
        } else if self.cold {
            (COLD_DATA, select_rows(Workload::is_of_cold))
        } else if self.empty_scans {
            (COLD_DATA, vec![ColdEmptyScan])
        } else if self.threads {
            (THREADS_DATA, select_rows(Workload::is_of_threads))
        } else {
            (if self.all { ALL_DATA } else { SMALL_DATA }, select_rows(Workload::is_default))
        };
        if self.data.is_empty() {
            self.data = data.split(',').map(str::parse).collect::<Result<_>>()?;
        }
        let scale = self.scale;
        ensure!(scale.is_finite() && scale > 0.0, "--scale is {scale}; expected a positive number");
        self.data.iter_mut().for_each(|data| data.scale_key_count(scale));
        if self.workloads.is_empty() {
            self.workloads = workloads;
        }
        ensure!(
            self.workloads.iter().all(|row| row.separates_values() == self.separates_values()),
            "--workloads mixes rows of --large or --amplification with others; run them separately"
        );
        ensure!(
            self.blob_threshold_bytes.is_none() || self.separates_values(),
            "--blob-threshold-bytes applies only to the rows of --large and --amplification"
        );
        Ok(())
    }

    fn separates_values(&self) -> bool {
        self.workloads.iter().any(|row| row.separates_values())
    }

    /// Returns `--engines`, or the default engines for `data`.
    fn select_engines(&self, data: Data) -> Vec<Name> {
        use Name::*;
        if !self.engines.is_empty() {
            return self.engines.clone();
        }
        if self.waste {
            // With such small memtables, fjall can stall its writer for good.
            return vec![SkipstoneRibbon, Rocksdb, RocksdbRibbon];
        }
        let mut engines = vec![Skipstone, Rocksdb, RocksdbRowCache, Fjall, Lmdb, Coordinode];
        if data.get_max_value_bytes() <= MAX_INLINE_VALUE_BYTES {
            engines.extend([RocksdbInline, FjallInline]);
        }
        engines.retain(|&engine| self.workloads.iter().any(|row| row.applies_to(engine)));
        engines
    }
}

fn main() -> Result<()> {
    let mut flags = Flags::parse();
    flags.fill_in_defaults()?;
    if let [engine, data] = &flags.trial[..] {
        return trial(
            &flags,
            Name::from_str(engine, true).map_err(anyhow::Error::msg)?,
            data.parse()?,
        );
    }

    let samples = match &flags.samples {
        Some(file) => serde_json::from_slice(&fs::read(file)?)?,
        None => measure(&flags)?,
    };
    save(&flags, &samples)?;
    print!("{}", markdown(&flags, &samples)?);
    Ok(())
}

/// Saves after each data set, so that a run which is cut short keeps what it has finished.
fn measure(flags: &Flags) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for &data in &flags.data {
        for repeat in 1..=flags.repeats {
            // No store always has the same place, where it would find the machine in the same state.
            let mut engines = flags.select_engines(data);
            let turns = (repeat as usize - 1) % engines.len();
            engines.rotate_left(turns);
            for engine in engines {
                eprintln!("{data}, {repeat} of {}: {engine:?}", flags.repeats);
                let mut child = Command::new(std::env::current_exe()?);
                child.args(std::env::args_os().skip(1)).stderr(Stdio::inherit());
                if let Some(library) = option_env!("ROCKSDB_CRC32C_LIBRARY") {
                    child.env("LD_PRELOAD", library);
                }
                let name = engine.to_possible_value().expect("every engine has a name");
                let output =
                    child.args(["--trial", name.get_name(), &data.to_string()]).output()?;
                ensure!(output.status.success(), "the trial failed: {}", output.status);
                for sample in serde_json::Deserializer::from_slice(&output.stdout).into_iter() {
                    samples.push(sample?);
                }
                check_answers(&samples)?;
            }
        }
        save(flags, &samples)?;
    }
    Ok(samples)
}

fn trial(flags: &Flags, engine: Name, data: Data) -> Result<()> {
    let mut workloads = flags.workloads.clone();
    workloads.retain(|workload| workload.applies_to(engine));
    let report = |workload, value, digest| {
        if workloads.contains(&workload) {
            println!("{}", serde_json::json!(Sample { data, engine, workload, value, digest }));
        }
    };
    let trial = Trial {
        data,
        engine,
        directory: &flags.directory,
        workloads: &workloads,
        blob_threshold_bytes: flags.blob_threshold_bytes,
        evicts_files: !flags.no_eviction,
        report: &report,
    };
    match engine {
        Name::Skipstone | Name::SkipstoneRibbon => {
            run_rows_and_calls::<engines::Skipstone>(&trial)?;
            calls::measure_shared_counter(&trial)
        }
        Name::Rocksdb | Name::RocksdbRibbon | Name::RocksdbInline | Name::RocksdbRowCache => {
            run_rows_and_calls::<engines::Rocks>(&trial)
        }
        Name::Fjall | Name::FjallInline => run_rows_and_calls::<engines::Fjall>(&trial),
        Name::Lmdb => run_rows::<engines::Lmdb>(&trial),
        Name::Coordinode => run_rows::<engines::Coordinode>(&trial),
    }
}

fn run_rows<E: Engine>(trial: &Trial) -> Result<()> {
    trial.run::<E>()?;
    large::run_rows::<E>(trial)
}

fn run_rows_and_calls<E: Calls>(trial: &Trial) -> Result<()> {
    run_rows::<E>(trial)?;
    calls::run_rows::<E>(trial)?;
    churn::run_rows::<E>(trial)?;
    cold::run_rows::<E>(trial)?;
    empty_scans::measure_empty_scans::<E>(trial)?;
    threads::run_rows::<E>(trial)
}

fn check_answers(samples: &[Sample]) -> Result<()> {
    let mut first = BTreeMap::new();
    for sample @ Sample { data, workload, engine, .. } in samples {
        let first = *first.entry((data, workload)).or_insert(sample);
        ensure!(
            first.digest == sample.digest,
            "{engine:?} and {:?} disagree in {workload:?}",
            first.engine
        );
    }
    Ok(())
}

fn markdown(flags: &Flags, samples: &[Sample]) -> Result<String> {
    let mut text = String::new();
    if flags.waste {
        Results(samples).waste(&mut text)?;
    } else {
        Results(samples).ratios(&mut text)?;
        Results(samples).medians(&mut text)?;
    }
    Ok(text)
}

fn save(flags: &Flags, samples: &[Sample]) -> Result<()> {
    let Some(output_directory) = &flags.out else { return Ok(()) };
    let mut chart = String::new();
    Results(samples).chart(&mut chart)?;
    fs::create_dir_all(output_directory)?;
    fs::write(output_directory.join("ratios.svg"), chart)?;
    fs::write(output_directory.join("results.md"), markdown(flags, samples)?)?;
    Ok(fs::write(output_directory.join("samples.json"), serde_json::to_vec(samples)?)?)
}
