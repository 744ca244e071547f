//! The JSON descriptions of a store, which the page renders.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::{Value, json};
use skipstone::filter::{Evidence, Filter, Verdict};
use skipstone::{Db, Explanation, Fact, Found, LookupStep, Metrics, Record, TableId, TableMetrics};

use crate::commands::explain;
use crate::output::record::format_content;
use crate::output::report::{count_filter_body_bits, format_bits, format_percent, size};
use crate::output::text::ByteFormat;

const ROW_BITS: u64 = 32;
/// A filter with at most this number of rows is shown in full.
const MAX_ROW_COUNT: u64 = 32;
const MAX_SHOWN_TOMBSTONE_COUNT: usize = 24;
const BLOCKS_PER_PAGE: usize = 12;
const MAX_RECORDS_PER_BLOCK: usize = 48;

/// The first and last keys of all SSTables, and any other `axis_keys`, in order. A key's position is
/// its rank among them, so that every SSTable is visible under any key distribution.
pub struct KeyAxis<'a>(Vec<(u64, &'a [u8])>);

impl<'a> KeyAxis<'a> {
    pub fn new(tables: &'a [TableMetrics], axis_keys: &'a [Bytes]) -> Self {
        let bounds = tables.iter().flat_map(|table| {
            [(table.first_keyspace, &*table.first_key), (table.last_keyspace, &*table.last_key)]
        });
        Self(
            BTreeSet::from_iter(bounds.chain(axis_keys.iter().map(|key| (0, &**key))))
                .into_iter()
                .collect(),
        )
    }

    /// Returns a position from 0 to 1. Each axis key spans a range, and `fraction` is the offset in it.
    pub fn compute_position(&self, keyspace: u64, key: &[u8], fraction: f64) -> f64 {
        let rank = self
            .0
            .binary_search(&(keyspace, key))
            .map_or_else(|after| after as f64, |rank| rank as f64 + fraction);
        (rank / self.0.len().max(1) as f64 * 1e5).round() / 1e5
    }
}

pub fn collect_counters(metrics: &Metrics) -> [u64; 5] {
    [
        metrics.gets,
        metrics.filter_checks,
        metrics.reads_avoided,
        metrics.block_reads,
        metrics.false_positives,
    ]
}

/// The summary in an SSTable's box.
pub fn describe_table(table: &TableMetrics, key_axis: &KeyAxis, byte_format: ByteFormat) -> Value {
    json!({
        "id": table.id.0,
        "level": table.level,
        "run": table.run,
        "left": key_axis.compute_position(table.first_keyspace, &table.first_key, 0.03),
        "right": key_axis.compute_position(table.last_keyspace, &table.last_key, 0.97),
        "range": format!("{} to {}", byte_format.format_truncated(&table.first_key), byte_format.format_truncated(&table.last_key)),
        "keys": table.keys,
        "size": size(table.file_bytes),
        "blob_size": (table.blob_bytes > 0).then(|| size(table.blob_bytes)),
        "bits_per_key": format_bits(Some(count_filter_body_bits(table) as f64 / table.keys as f64)),
        "avoided": table.reads_avoided,
        "wasted": table.false_positives,
    })
}

/// A blob is described by its pointer, since its value may be huge.
pub fn describe_record(record: &Record, byte_format: ByteFormat) -> Value {
    let format_bytes = |bytes: &[u8]| byte_format.format_truncated(bytes);
    let is_point_tombstone = record.value.is_none() && record.range_end.is_none();
    let value = (!is_point_tombstone).then(|| format_content(record, format_bytes));
    let mut object = json!({ "key": format_bytes(&record.key), "value": value, "is_blob": record.blob.is_some() });
    let kinds = [
        ("range", record.range_end.is_some()),
        ("merge", !record.operands.is_empty()),
        ("expires", record.expiry_millis.is_some()),
    ];
    if let Some((kind, _)) = kinds.into_iter().find(|&(_, is_match)| is_match) {
        object["kind"] = kind.into();
    }
    object
}

/// The newest range tombstones, and the number of the others. `None` if there are none.
pub fn describe_range_tombstones(db: &Db, byte_format: ByteFormat) -> Result<Option<Value>> {
    let tombstones = db.range_tombstones()?;
    let shown = tombstones.iter().rev().take(MAX_SHOWN_TOMBSTONE_COUNT);
    let records = Vec::from_iter(shown.map(|tombstone| describe_record(tombstone, byte_format)));
    let more = tombstones.len() - records.len();
    Ok((!records.is_empty()).then(|| json!({ "records": records, "more": more })))
}

/// A filter's bits in rows: all of them if they are few, and else the rows of `bit_indexes`, or the first rows.
pub fn describe_filter(filter: &Filter, bit_indexes: &[u64]) -> Value {
    let (body, all_bits) = (filter.body(), 8 * filter.body().len() as u64);
    let rows: BTreeSet<_> = match all_bits.div_ceil(ROW_BITS) {
        rows if rows <= MAX_ROW_COUNT || bit_indexes.is_empty() => {
            (0..rows.min(MAX_ROW_COUNT)).collect()
        }
        _ => bit_indexes.iter().map(|bit_index| bit_index / ROW_BITS).collect(),
    };
    let row = |row: u64| {
        let bit_indexes = row * ROW_BITS..all_bits.min((row + 1) * ROW_BITS);
        let bits = String::from_iter(bit_indexes.map(|bit_index| {
            char::from(b'0' + (body[bit_index as usize / 8] >> (bit_index % 8) & 1))
        }));
        json!({ "start": row * ROW_BITS, "bits": bits })
    };
    json!({
        "kind": filter.kind().name(),
        "bits": all_bits,
        "hashes": filter.hashes(),
        "rate": format_percent(Some(filter.predicted_rate())),
        "rows": Vec::from_iter(rows.into_iter().map(row)),
    })
}

/// One SSTable's filter, and a page of its blocks.
pub fn describe_table_contents(
    db: &Db,
    id: TableId,
    first_block: usize,
    byte_format: ByteFormat,
) -> Result<Value> {
    let tables = db.tables();
    let table_metrics = tables
        .iter()
        .find(|table| table.id == id)
        .with_context(|| format!("SSTable {id} no longer exists"))?;
    let blocks = db.table_blocks_without_blobs(id, first_block..first_block.saturating_add(BLOCKS_PER_PAGE))?.into_iter().map(|block| {
        let corruption = block.facts.iter().find_map(|(name, fact)| match fact {
            Fact::Text(corruption) if *name == "damage" => Some(corruption.clone()),
            _ => None,
        });
        let records = Vec::from_iter(block.records.iter().take(MAX_RECORDS_PER_BLOCK).map(|item| describe_record(item, byte_format)));
        let (bytes, more) = (block.span.end - block.span.start, block.records.len() - records.len());
        json!({ "name": block.name, "offset": block.span.start, "bytes": bytes, "records": records, "more": more, "damage": corruption })
    });
    Ok(json!({
        "table": describe_table(table_metrics, &KeyAxis(Vec::new()), byte_format),
        "filter": db.table_filter(id)?.map(|item| describe_filter(&item, &[])),
        "blocks": Vec::from_iter(blocks),
        "first_block": first_block,
        "page_blocks": BLOCKS_PER_PAGE,
        "all_blocks": table_metrics.blocks,
    }))
}

/// The steps of a lookup, each with its filter's bits and with the counters as they stand after it.
pub fn describe_lookup(
    db: &Db,
    explanation: &Explanation,
    mut counters: [u64; 5],
    byte_format: ByteFormat,
) -> Result<Value> {
    let mut model = explain::to_json(explanation, byte_format);
    // A value may be huge, and the text has its start.
    model["value"] = explanation.value.is_some().into();
    counters[0] += 1;
    for (step_index, step) in explanation.steps.iter().enumerate() {
        let [_, checks, avoided, reads, wasted] = &mut counters;
        match step {
            LookupStep::Filter { table, filter: probed_filter, verdict, .. } => {
                *checks += 1;
                *avoided += u64::from(*verdict == Verdict::RuledOut);
                if let Some((_, Evidence::Bits(bits))) = probed_filter {
                    let bit_indexes = Vec::from_iter(bits.iter().map(|&(bit_index, _)| bit_index));
                    model["steps"][step_index]["picture"] = db
                        .table_filter(*table)?
                        .map(|item| describe_filter(&item, &bit_indexes))
                        .into();
                }
            }
            LookupStep::Block { found, .. } => {
                *reads += 1;
                *wasted += u64::from(*found == Found::Nothing);
            }
            _ => {}
        }
        model["steps"][step_index]["counters"] = json!(counters);
    }
    Ok(model)
}
