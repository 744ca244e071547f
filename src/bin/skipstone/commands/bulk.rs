//! The commands that stream a file: `load` and `probe`.

use std::io::Write;
use std::iter;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::json;
use skipstone::{Batch, Error, Keyspace, Options};

use crate::input::keyspace::KeyspaceFlag;
use crate::input::settings::parse_ttl;
use crate::input::store;
use crate::input::store::{ReadArgs, WriteArgs};
use crate::input::{InputFlags, Records};
use crate::output::json::Format;
use crate::output::report::{self, count, plural, size};
use crate::output::text::quote;
use crate::output::{json, progress};

/// A batch is written when it reaches this size, or a sixteenth of a memtable.
const MAX_BATCH_BYTES: u64 = 256 << 10;

/// The keys per `get_many` on a remote store, whose requests then run concurrently.
const REMOTE_BATCH_KEY_COUNT: usize = 256;

#[derive(Args)]
pub struct Load {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// One key per line, and optionally a tab and a value; or, with --key, a table such as CSV. `-` is standard input
    file: PathBuf,
    /// The time after which each value expires, such as 10m or 7d [default: the keyspace's --default-ttl]
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Duration>,
    /// The keys are in strictly ascending byte order, so write them straight to SSTables, all or none.
    /// Only --default-ttl makes them expire
    #[arg(long, conflicts_with = "ttl")]
    sorted: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Probe {
    #[command(flatten)]
    pub store: ReadArgs,
    #[command(flatten)]
    pub keyspace: KeyspaceFlag,
    /// One key per line; or, with --key, a table such as CSV. `-` is standard input
    pub file: PathBuf,
    /// Scan each line as a prefix, and count the reads that range filters avoid
    #[arg(long)]
    pub prefixes: bool,
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub format: Format,
}

/// A record count, and the size of their keys and values.
#[derive(Clone, Copy, Default)]
struct RecordTotals {
    records: u64,
    bytes: u64,
}

/// What `load` reports.
#[derive(Default)]
struct LoadProgress {
    read: RecordTotals,
    stored: RecordTotals,
    /// The first record's key and value, so that the user can check how the file was parsed.
    first_description: Option<String>,
}

impl LoadProgress {
    fn count_record(&mut self, key: &[u8], value: &[u8]) {
        self.first_description
            .get_or_insert_with(|| format!("key {} and value {}", quote(key), quote(value)));
        self.read.records += 1;
        self.read.bytes += (key.len() + value.len()) as u64;
    }
}

pub fn load(args: &Load, out: &mut impl Write) -> Result<()> {
    let started = Instant::now();
    // Open the file first, so that an invalid path or column creates no store.
    let mut records = Records::open(&args.file, &args.input, "loading")?;
    let db = args.store.open(Options::new())?;
    let (keyspace, mut progress) = (args.keyspace.create(&db)?, LoadProgress::default());
    let batch_bytes = MAX_BATCH_BYTES.min(db.settings().memtable_bytes / 16) as usize;
    let result = match args.sorted {
        true => ingest_records(&keyspace, &mut records, &mut progress),
        false => store_records(&keyspace, batch_bytes, args.ttl, &mut records, &mut progress),
    };
    drop((keyspace, records));
    let LoadProgress { stored, first_description, .. } = progress;
    if let Err(error) = result {
        let records = plural(stored.records, "record");
        return Err(match db.close() {
            _ if args.sorted => anyhow!("{error:#}. No record was added."),
            Ok(()) => anyhow!("{error:#}. Stored {records} before it."),
            Err(_) => anyhow!("{error:#}. Wrote {records} before it, but could not sync them."),
        });
    }

    let spinner = progress::spinner("flushing and compacting");
    db.flush()?;
    db.settle()?;
    let metrics = db.metrics();
    db.close()?;
    drop(spinner);

    let (RecordTotals { records, bytes }, seconds) = (stored, started.elapsed().as_secs_f64());
    if args.format.json {
        let metrics = json::metrics(&metrics);
        return json::print(
            out,
            json!({ "records": records, "bytes": bytes, "seconds": seconds, "metrics": metrics }),
        );
    }
    let (records, exact, rounded) = (plural(records, "record"), count(bytes), size(bytes));
    writeln!(out, "Stored {records}, {exact} bytes ({rounded}), in {seconds:.1} s.")?;
    first_description.map_or(Ok(()), |first_description| {
        writeln!(out, "The first record has {first_description}.")
    })?;
    Ok(writeln!(out, "{}", report::format_summary(&metrics))?)
}

/// Stores every record of the file, or none.
fn ingest_records(
    keyspace: &Keyspace,
    records: &mut Records,
    progress: &mut LoadProgress,
) -> Result<()> {
    let entries = iter::from_fn(|| {
        Some(records.next().transpose()?.map(|record| {
            progress.count_record(record.key, record.value);
            (record.key.to_vec(), record.value.to_vec())
        }))
    });
    keyspace.try_ingest(entries).map_err(|error| match error.downcast_ref() {
        // The ingest stops at that key, so it is the last that was read.
        Some(Error::OutOfOrder { key, .. }) => anyhow!(
            "{}: the key {} is not greater than the key before it; --sorted needs distinct keys in ascending byte order, as from `LC_ALL=C sort`",
            records.format_location(),
            quote(key)
        ),
        _ => error,
    })?;
    progress.stored = progress.read;
    Ok(())
}

/// Stores every record up to the end of the file, or up to an invalid one.
fn store_records(
    keyspace: &Keyspace,
    batch_bytes: usize,
    ttl: Option<Duration>,
    records: &mut Records,
    progress: &mut LoadProgress,
) -> Result<()> {
    let mut batch = Batch::new();
    loop {
        let has_record = records.next().map(|record| {
            record.inspect(|record| {
                progress.count_record(record.key, record.value);
                match ttl {
                    Some(ttl) => batch.insert_with_ttl(record.key, record.value, ttl),
                    None => batch.insert(record.key, record.value),
                }
            })
        });
        let is_last = !matches!(has_record, Ok(Some(_)));
        if is_last || batch.size_bytes() >= batch_bytes {
            keyspace.write(&batch)?;
            batch.clear();
            progress.stored = progress.read;
        }
        if is_last {
            return has_record.map(drop);
        }
    }
}

pub fn probe(args: &Probe, out: &mut impl Write) -> Result<()> {
    let db = args.store.open()?;
    let keyspace = args.keyspace.find(&db)?;
    let mut records = Records::open(&args.file, &args.input, "probing")?;
    let open_metrics = store::parse_url(args.store.dir()).map(|_| db.metrics());
    db.reset_metrics();
    let mut keys = Vec::new();
    while let Some(record) = records.next()? {
        if open_metrics.is_none() {
            keyspace.contains_key(record.key)?;
            continue;
        }
        keys.push(record.key.to_vec());
        if keys.len() == REMOTE_BATCH_KEY_COUNT {
            keyspace.contains_keys(std::mem::take(&mut keys))?;
        }
    }
    keyspace.contains_keys(&keys)?;
    drop(records);
    args.keyspace.note_other_keyspaces(&db);
    let metrics = &db.metrics();
    if args.format.json {
        return json::print(out, json::metrics(metrics));
    }
    report::print_lookup_metrics(out, metrics)?;
    if let Some(open_metrics) = &open_metrics {
        let [gets, open_metrics] = [metrics, open_metrics].map(|sent| {
            format!("{} for {}", plural(sent.requests, "request"), size(sent.received_bytes))
        });
        writeln!(out, "The gets sent {gets}, and the open {open_metrics}.")?;
    }
    Ok(())
}
