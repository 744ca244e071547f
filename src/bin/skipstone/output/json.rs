//! Results as JSON.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};
pub use skipstone::lab::json::{metrics, settings};
use skipstone::{Keyspace, Settings, TableMetrics};

use crate::output::text::ByteFormat;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

pub fn table(table: &TableMetrics, byte_format: ByteFormat) -> Value {
    let mut object = skipstone::lab::json::table(table);
    object["first_key"] = byte_format.format(&table.first_key).into();
    object["last_key"] = byte_format.format(&table.last_key).into();
    object
}

/// The settings of `keyspace` that differ from those of the `store`.
pub fn diff_settings(keyspace: &Keyspace, store: &Settings) -> Map<String, Value> {
    let (own, store) = (settings(&keyspace.settings()), settings(store));
    let mut own = own.as_object().cloned().unwrap_or_default();
    own.retain(|name, value| store[name] != *value);
    own
}

pub fn keyspace(keyspace: &Keyspace, store: &Settings) -> Result<Value> {
    let (name, number, len) = (keyspace.name(), keyspace.number(), keyspace.approximate_len()?);
    let mut object = json!({ "name": name, "number": number, "approximate_len": len });
    let own_settings = diff_settings(keyspace, store);
    if !own_settings.is_empty() {
        object["settings"] = own_settings.into();
    }
    Ok(object)
}

pub fn print(out: &mut impl Write, value: Value) -> Result<()> {
    Ok(writeln!(out, "{value:#}")?)
}
