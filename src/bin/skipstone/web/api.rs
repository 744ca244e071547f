//! The page's API. A request is a JSON object with an `action`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use skipstone::{DEFAULT_KEYSPACE, Db, Explanation, FilterKind, Keyspace, LookupStep, TableId};

use super::textbook;
use super::view_model::{self, KeyAxis};
use crate::commands::explain::NO_FALSE_POSITIVE;
use crate::output::report::{self, count, plural, size};
use crate::output::text::ByteFormat;
use crate::sandbox::Sandbox;

/// SSTables of a few blocks, and filters that are sized to the byte, so that each bit per key shows.
const PLAYGROUND: &str = "filter=classic bits-per-key=5 memtable-bytes=2KiB table-bytes=1KiB block-bytes=128 level0-tables=2 size-ratio=3";
const MAX_PLAYGROUND_BYTES: u64 = 1 << 20;
const AXIS_KEY_COUNT: usize = 20;
const ADDED_KEY_COUNT: u64 = 100;
const PROBED_KEY_COUNT: u64 = 1000;

/// The store that is shown.
pub struct Session {
    name: String,
    db: Db,
    keyspace: Keyspace,
    /// `None` for a read-only store.
    sandbox: Option<Sandbox>,
    byte_format: ByteFormat,
    search_count: u64,
}

impl Session {
    pub fn from_store(name: String, keyspace: Keyspace, db: Db, byte_format: ByteFormat) -> Self {
        // This loads every filter and index, so that no request pays for loading them.
        db.tables();
        Self { name, db, keyspace, sandbox: None, byte_format, search_count: 0 }
    }

    /// The playground starts with two levels, and a few keys in the memtable.
    pub fn create_playground(byte_format: ByteFormat) -> Result<Self> {
        let mut sandbox = Sandbox::new()?;
        sandbox.set_options(&Vec::from_iter(PLAYGROUND.split(' ').map(String::from)))?;
        sandbox.fill(72)?;
        sandbox.db.compact()?;
        sandbox.fill(24)?;
        sandbox.db.flush()?;
        sandbox.fill(4)?;
        let session = Self::from_store(
            "Playground".into(),
            sandbox.db.keyspace(DEFAULT_KEYSPACE)?,
            sandbox.db.clone(),
            byte_format,
        );
        Ok(Self { sandbox: Some(sandbox), ..session })
    }

    pub fn handle_request(&mut self, request: &Value) -> Result<Value> {
        let number = |name: &str| {
            request[name].as_u64().with_context(|| format!("the request has no {name}"))
        };
        match request["action"].as_str().unwrap_or_default() {
            "store" => {
                self.db.catch_up()?;
                Ok(json!({ "store": self.describe_store()? }))
            }
            "table" => view_model::describe_table_contents(
                &self.db,
                TableId(number("id")?),
                number("first_block")? as usize,
                self.byte_format,
            ),
            "lookup" => {
                self.run_lookup(&self.keyspace.explain(self.parse_bytes_field(request, "key")?)?)
            }
            "false_positive" => {
                self.search_count += 1;
                let found = self.keyspace.explain_false_positive(self.search_count * 1000)?;
                self.run_lookup(&found.context(NO_FALSE_POSITIVE)?)
            }
            "textbook" => {
                let words = Vec::from_iter(
                    request["words"].as_array().into_iter().flatten().filter_map(Value::as_str),
                );
                Ok(textbook::describe_filter(
                    &words,
                    request["asked"].as_str(),
                    request["false_positive"] == true,
                ))
            }
            action => self.modify_playground(action, request),
        }
    }

    fn parse_bytes_field(&self, request: &Value, name: &str) -> Result<Vec<u8>> {
        self.byte_format.parse(
            name,
            request[name]
                .as_str()
                .with_context(|| format!("the request has no {name}"))?
                .as_bytes(),
        )
    }

    /// Evenly spread keys of the playground, whose few SSTables would give a coarse key axis.
    fn sample_axis_keys(&self) -> Result<Vec<Bytes>> {
        let mut keys = BTreeSet::new();
        for table in self.sandbox.iter().flat_map(|sandbox| sandbox.db.tables()) {
            let blocks = self.db.table_blocks_without_blobs(table.id, 0..usize::MAX)?.into_iter();
            keys.extend(blocks.flat_map(|block| block.records).map(|record| record.key));
        }
        Ok(keys.iter().step_by(keys.len() / AXIS_KEY_COUNT + 1).cloned().collect())
    }

    fn describe_store(&self) -> Result<Value> {
        let (tables, metrics, settings) = (self.db.tables(), self.db.metrics(), self.db.settings());
        let axis_keys = self.sample_axis_keys()?;
        let key_axis = KeyAxis::new(&tables, &axis_keys);
        // The WAL of a real store may hold a million keys, and only its size is shown.
        let memtable = self
            .sandbox
            .as_ref()
            .map(|_| self.db.memtable_records_without_blobs(usize::MAX))
            .transpose()?;
        Ok(json!({
            "name": self.name,
            "is_playground": self.sandbox.is_some(),
            "summary": (self.sandbox.is_none() || metrics.blob_files > 0).then(|| report::format_summary(&metrics)),
            "filter": settings.filter.name(),
            "filters": Vec::from_iter(FilterKind::ALL.iter().map(|kind| kind.name())),
            "bits_per_key": settings.bits_per_key,
            "counters": view_model::collect_counters(&metrics),
            "memtable": memtable.map(|records| Vec::from_iter(records.iter().map(|item| view_model::describe_record(item, self.byte_format)))),
            "range_tombstones": view_model::describe_range_tombstones(&self.db, self.byte_format)?,
            "memtable_size": size(metrics.memtable_bytes),
            "tables": Vec::from_iter(tables.iter().map(|table| view_model::describe_table(table, &key_axis, self.byte_format))),
        }))
    }

    /// Describes `explanation`, and then executes the lookup to update the counters and the block cache.
    fn run_lookup(&self, explanation: &Explanation) -> Result<Value> {
        let mut lookup = view_model::describe_lookup(
            &self.db,
            explanation,
            view_model::collect_counters(&self.db.metrics()),
            self.byte_format,
        )?;
        self.keyspace.get(&explanation.key)?;
        let tables = self.db.tables();
        let axis_keys = self.sample_axis_keys()?;
        let key_axis = KeyAxis::new(&tables, &axis_keys);
        let was_probed = |id| {
            explanation
                .steps
                .iter()
                .any(|step| matches!(step, LookupStep::Filter { table, .. } if *table == id))
        };
        let probed_tables = tables.iter().filter(|table| was_probed(table.id));
        lookup["tables"] = probed_tables
            .map(|table| view_model::describe_table(table, &key_axis, self.byte_format))
            .collect();
        lookup["place"] =
            key_axis.compute_position(self.keyspace.number(), &explanation.key, 0.5).into();
        Ok(json!({ "lookup": lookup }))
    }

    fn describe_filters(&self) -> Result<BTreeMap<u64, Value>> {
        let of_table = |id: TableId| {
            Ok((
                id.0,
                self.db
                    .table_filter(id)?
                    .map(|filter| view_model::describe_filter(&filter, &[]))
                    .into(),
            ))
        };
        self.db.tables().iter().map(|table| of_table(table.id)).collect()
    }

    /// Changes the playground, and reports the filters that were removed and built.
    fn modify_playground(&mut self, action: &str, request: &Value) -> Result<Value> {
        ensure!(self.sandbox.is_some(), "this store is read-only");
        let before = self.describe_filters()?;
        let mut response = self.execute_action(action, request)?;
        let after = self.describe_filters()?;
        let only_in = |these: &BTreeMap<u64, Value>, others: &BTreeMap<u64, Value>| {
            let changed = these.iter().filter(|&(id, filter)| others.get(id) != Some(filter));
            Value::from_iter(changed.map(|(id, filter)| json!({ "id": id, "filter": filter })))
        };
        (response["gone"], response["built"]) =
            (only_in(&before, &after), only_in(&after, &before));
        response["store"] = self.describe_store()?;
        Ok(response)
    }

    fn execute_action(&mut self, action: &str, request: &Value) -> Result<Value> {
        let (db, key, byte_format) =
            (self.db.clone(), self.parse_bytes_field(request, "key"), self.byte_format);
        let value = self.parse_bytes_field(request, "value");
        let sandbox = self.sandbox.as_mut().context("this store is read-only")?;
        let is_full = || db.metrics().file_bytes > MAX_PLAYGROUND_BYTES;
        let message = match action {
            "insert" | "add" if is_full() => {
                bail!("the playground is full. Start again, or view a real store")
            }
            "insert" => {
                let key = key?;
                db.insert(&key, value?)?;
                format!("`{}` is in the memtable.", byte_format.format_truncated(&key))
            }
            "delete" => {
                let key = key?;
                db.remove(&key)?;
                format!(
                    "The memtable has a tombstone for `{}`.",
                    byte_format.format_truncated(&key)
                )
            }
            "add" => {
                sandbox.fill(ADDED_KEY_COUNT)?;
                format!(
                    "Added {ADDED_KEY_COUNT} keys. Each memtable that filled became a table of L0."
                )
            }
            "flush" if db.memtable_records_without_blobs(1)?.is_empty() => {
                "The memtable is empty, so there is nothing to flush.".into()
            }
            "flush" => db
                .flush()
                .map(|()| "The memtable became a table of L0, with a new filter.".into())?,
            "step" => db
                .step()?
                .map_or("No compaction is due. L0 needs two tables for that.".into(), |step| {
                    format!("The store {step}.")
                }),
            "filters" => {
                let words = ["filter", "bits_per_key"]
                    .map(|name| format!("{name}={}", request[name].as_str().unwrap_or_default()));
                sandbox.set_options(&words)?;
                sandbox.db.refilter()?;
                (self.db, self.keyspace) =
                    (sandbox.db.clone(), sandbox.db.keyspace(DEFAULT_KEYSPACE)?);
                return self.execute_action("probe", request);
            }
            "probe" => {
                let ((wasted, avoided), settings) =
                    (sandbox.probe(PROBED_KEY_COUNT)?, db.settings());
                let mut message = format!(
                    "{} absent keys wasted {}, and the filters avoided {}.",
                    count(PROBED_KEY_COUNT),
                    plural(wasted, "read"),
                    count(avoided)
                );
                if db
                    .tables()
                    .iter()
                    .any(|table| table.filter.is_some_and(|kind| kind != settings.filter))
                {
                    message += " Tables this small get `bloom` in place of `fuse` or `ribbon`.";
                }
                let setting =
                    format!("{}, {} bits per key", settings.filter, settings.bits_per_key);
                let trial = json!({ "setting": setting, "memory": size(db.metrics().filter_bytes), "wasted": wasted });
                return Ok(json!({ "message": message, "trial": trial }));
            }
            "restart" => {
                *self = Self::create_playground(byte_format)?;
                "The playground is as it was at the start.".into()
            }
            _ => bail!("unknown action `{action}`"),
        };
        Ok(json!({ "message": message }))
    }
}
