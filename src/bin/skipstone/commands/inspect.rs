//! `inspect`: a store's settings, keyspaces, levels and SSTables.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use skipstone::{Db, Keyspace, Settings, TableMetrics};

use crate::input::keyspace::format_keyspace_label;
use crate::input::store::ReadArgs;
use crate::output::json::Format;
use crate::output::report::{
    EMPTY_CELL, count, format_bits, format_percent, format_summary, iter_nonempty_levels, plural,
    print_grid, print_table, size,
};
use crate::output::text::{ByteFormat, escape, quote, truncate};
use crate::output::{json, record};

const KEY_COLUMN_CHARS: usize = 28;
const MAX_LISTED_TOMBSTONE_COUNT: usize = 10;
/// The size of a table's blobs follows its own size.
const BLOB_COLUMN_INDEX: usize = 5;
/// A table's range filter follows the columns of its filter.
const RANGE_FILTER_COLUMN_INDEX: usize = 10;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub store: ReadArgs,
    /// Also list the entries of an SSTable or a WAL, or the range tombstones of a manifest
    #[arg(long)]
    pub entries: bool,
    #[command(flatten)]
    pub byte_format: ByteFormat,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Inspect, out: &mut impl Write) -> Result<()> {
    let path = args.store.dir();
    let has_store_file_extension = path
        .extension()
        .is_some_and(|end| ["sst", "wal", "flt", "blob"].iter().any(|known| end == *known))
        && crate::input::store::parse_url(path).is_none();
    ensure!(path.exists() || !has_store_file_extension, "file {} does not exist", path.display());
    if path.is_file() {
        return crate::commands::inspect_file::run(args, out);
    }
    let db = args.store.open()?;
    ensure!(
        !args.entries,
        "--entries applies to one file, such as an SSTable, but {} is a store; use `skipstone scan` to list its keys",
        path.display()
    );
    // This loads every filter and index, so that the metrics cover them.
    db.tables();
    if !args.format.json {
        return print(out, &db, args.byte_format);
    }
    let (settings, metrics) = (json::settings(&db.settings()), json::metrics(&db.metrics()));
    let tables: Vec<_> =
        db.tables().iter().map(|table| json::table(table, args.byte_format)).collect();
    let convert_keyspace = |keyspace| json::keyspace(&keyspace, &db.settings());
    let keyspaces = db.keyspaces().into_iter().map(convert_keyspace).collect::<Result<Vec<_>>>()?;
    let mut object = json!({ "settings": settings, "metrics": metrics, "keyspaces": keyspaces, "tables": tables });
    let tombstones = db.range_tombstones()?;
    if !tombstones.is_empty() {
        object["range_tombstones"] = tombstones
            .iter()
            .map(|tombstone| record::to_json(tombstone, args.byte_format))
            .collect();
    }
    json::print(out, object)
}

/// Prints nothing for a store without a merge operator, a time to live or settings by keyspace.
fn print_optional_settings(
    out: &mut impl Write,
    settings: &Settings,
    keyspaces: &[Keyspace],
) -> Result<()> {
    if let Some(operator) = &settings.merge_operator {
        writeln!(out, "Merge operator: {}.", escape(operator.to_string().as_bytes()))?;
    }
    if let Some(ttl) = settings.ttl {
        writeln!(out, "Default time to live: {}.", humantime::format_duration(ttl))?;
    }
    for keyspace in keyspaces {
        let format_setting = |(name, value): (String, Value)| match value {
            Value::Null => format!("{name} none"),
            Value::String(text) => format!("{name} {}", escape(text.as_bytes())),
            number => format!("{name} {}", number.as_f64().unwrap_or_default()),
        };
        let own =
            Vec::from_iter(json::diff_settings(keyspace, settings).into_iter().map(format_setting));
        if !own.is_empty() {
            writeln!(
                out,
                "Settings of keyspace {}: {}.",
                quote(keyspace.name().as_bytes()),
                own.join(", ")
            )?;
        }
    }
    Ok(())
}

fn print_range_tombstones(out: &mut impl Write, db: &Db, byte_format: ByteFormat) -> Result<()> {
    let tombstones = db.range_tombstones()?;
    if !tombstones.is_empty() {
        writeln!(out, "\n{}, newest first:", plural(tombstones.len() as u64, "range tombstone"))?;
    }
    for tombstone in tombstones.iter().rev().take(MAX_LISTED_TOMBSTONE_COUNT) {
        writeln!(out, "  {}", record::format_line(tombstone, byte_format))?;
    }
    if tombstones.len() > MAX_LISTED_TOMBSTONE_COUNT {
        writeln!(out, "  --json lists the others.")?;
    }
    Ok(())
}

fn print(out: &mut impl Write, db: &Db, byte_format: ByteFormat) -> Result<()> {
    let (settings, metrics, tables, keyspaces) =
        (&db.settings(), &db.metrics(), db.tables(), db.keyspaces());
    let Settings { filter, bits_per_key, allocation, size_ratio, level0_tables, .. } = settings;
    let [memtable, table_bytes, block] =
        [settings.memtable_bytes, settings.effective_table_bytes(), settings.block_bytes].map(size);
    writeln!(out, "{}", format_summary(metrics))?;
    let mut filters = format!("{filter} at {bits_per_key} bits per key, allocation {allocation}");
    filters.extend(settings.hashes.map(|hashes| format!(", hashes {hashes}")));
    filters.extend(settings.prefix_filter.map(|rule| format!(", prefixes {rule}")));
    let range_bits = settings.range_filter_bits_per_key;
    filters.extend(
        (range_bits > 0.0).then(|| format!(", range filters at {range_bits} bits per key")),
    );
    filters.extend(settings.filter_memory_bytes.map(|bytes| format!(", at most {}", size(bytes))));
    writeln!(out, "Filter settings: {filters}.")?;
    writeln!(
        out,
        "Tree settings: memtable {memtable}, SSTables {table_bytes}, blocks {block}, compression {}, size ratio {size_ratio}, {} compaction at {level0_tables} SSTables in level 0.",
        settings.compression,
        settings.compaction.name()
    )?;
    match settings.blob_threshold_bytes {
        u64::MAX => writeln!(out, "Blob settings: no value is separated from its key.")?,
        bytes if metrics.blob_files > 0 || bytes != Settings::default().blob_threshold_bytes => {
            writeln!(out, "Blob settings: values of {} or more are blobs.", size(bytes))?
        }
        _ => {}
    }
    print_optional_settings(out, settings, &keyspaces)?;
    if keyspaces.len() > 1 {
        writeln!(out)?;
        let rows = metrics.keyspaces.iter().map(|keyspace| {
            let name = escape(keyspace.name.as_bytes()).into();
            [name, keyspace.number.to_string(), count(keyspace.keys), size(keyspace.bytes)]
        });
        print_table(out, ["keyspace", "number", "estimated keys", "estimated size"], 1..4, rows)?;
    }
    print_range_tombstones(out, db, byte_format)?;
    if tables.is_empty() {
        return Ok(writeln!(
            out,
            "Any keys are still in the WAL. `skipstone flush` writes them to an SSTable."
        )?);
    }

    writeln!(out)?;
    let rows = iter_nonempty_levels(metrics).map(|level| {
        [
            format!("L{}", level.level),
            count(level.runs),
            count(level.tables),
            count(level.keys),
            size(level.file_bytes),
            size(level.filter_bytes),
            format_bits(level.bits_per_key()),
        ]
    });
    print_table(
        out,
        ["level", "runs", "tables", "keys", "size", "filters", "bits/key"],
        1..7,
        rows,
    )?;

    writeln!(out)?;
    let header = [
        "level",
        "run",
        "table",
        "keys",
        "size",
        "filter",
        "bits/key",
        "hashes",
        "set",
        "predicted",
        "first key",
        "last key",
    ];
    let key = |keyspace: u64, key: &[u8]| match (
        keyspace,
        truncate(&byte_format.format(key), KEY_COLUMN_CHARS),
    ) {
        (0, key) => key,
        (1, _) => "the keyspace catalog".into(),
        (_, key) => format!("{key} in {}", format_keyspace_label(&keyspaces, keyspace)),
    };
    let rows = tables.iter().map(|table| {
        let filter = match table.filter {
            Some(kind) => kind.name(),
            None if table.filter_is_damaged => "CORRUPT",
            None if table.filter_is_unloaded => "unloaded",
            None => "none",
        };
        [
            format!("L{}", table.level),
            table.run.to_string(),
            table.id.to_string(),
            count(table.keys),
            size(table.file_bytes),
            filter.into(),
            format_bits(table.bits_per_key()),
            table.hashes.map_or(EMPTY_CELL.into(), |hashes| hashes.to_string()),
            format_percent(table.share_of_bits_set),
            format_percent(Some(table.predicted_rate)),
            key(table.first_keyspace, &table.first_key),
            key(table.last_keyspace, &table.last_key),
        ]
    });
    let mut rows =
        Vec::from_iter([header.map(String::from)].into_iter().chain(rows).map(Vec::from));
    let mut insert_column = |index: usize, name: &str, format_cell: fn(&TableMetrics) -> String| {
        let cells = [name.into()].into_iter().chain(tables.iter().map(format_cell));
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.insert(index, cell));
    };
    if tables.iter().any(|table| format_range_filter(table) != EMPTY_CELL) {
        insert_column(RANGE_FILTER_COLUMN_INDEX, "range filter", format_range_filter);
    }
    if tables.iter().any(|table| table.blob_bytes > 0) {
        insert_column(BLOB_COLUMN_INDEX, "blobs", |table| size(table.blob_bytes));
    }
    // The last two columns are keys.
    Ok(print_grid(out, 1..rows[0].len() - 2, rows.into_iter())?)
}

fn format_range_filter(table: &TableMetrics) -> String {
    match table.range_filter_bytes {
        _ if table.range_filter_is_damaged => "CORRUPT".into(),
        _ if table.range_filter_is_unloaded => "unloaded".into(),
        0 => EMPTY_CELL.into(),
        bytes => size(bytes),
    }
}
