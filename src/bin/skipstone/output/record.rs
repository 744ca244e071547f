//! Describes the entries that `inspect` and `view` show.

use std::ops::Bound;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use skipstone::{Blob, MergeOperator, Operand, Record};

use crate::output::report::plural;
use crate::output::text::{ByteFormat, escape};

/// The start of the year 10000, which RFC 3339 cannot express.
const MAX_FORMATTED_MILLIS: u64 = 253_402_300_800_000;

pub fn format_blob(Blob { origin, offset, stored_bytes, is_compressed, .. }: &Blob) -> String {
    let kind = if *is_compressed { "compressed blob" } else { "blob" };
    format!("{kind} of {}, origin {origin}, offset {offset}", plural(*stored_bytes, "byte"))
}

/// Whether `record.value` is empty only because it stands for operands, or for a blob that was not
/// read. No blob is empty.
fn has_placeholder_value(record: &Record) -> bool {
    let is_empty = record.value.as_ref().is_some_and(|value| value.is_empty());
    is_empty && (record.blob.is_some() || !record.operands.is_empty())
}

fn format_operand(
    Operand { operator, bytes, .. }: &Operand,
    format_bytes: impl Fn(&[u8]) -> String,
) -> String {
    match bytes[..].try_into().ok().filter(|_| *operator == MergeOperator::AddI64.to_string()) {
        Some(addend) => format!("{operator} {}", i64::from_le_bytes(addend)),
        None => format!("{} {}", escape(operator.as_bytes()), format_bytes(bytes)),
    }
}

fn format_time(millis: u64) -> String {
    match millis {
        MAX_FORMATTED_MILLIS.. => format!("{millis} ms after the Unix epoch"),
        _ => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
        }
    }
}

/// Describes what `record` stores under its key.
pub fn format_content(record: &Record, format_bytes: impl Fn(&[u8]) -> String) -> String {
    let mut parts = Vec::new();
    match (&record.value, &record.range_end) {
        (_, Some(Bound::Excluded(end))) => {
            parts.push(format!("range tombstone up to {}", format_bytes(end)))
        }
        (_, Some(_)) => parts.push("range tombstone to the end of the keyspace".into()),
        (None, _) => parts.push("tombstone".into()),
        (Some(_), _) if has_placeholder_value(record) => {}
        (Some(value), _) => parts.push(format_bytes(value)),
    }
    let operands = record.operands.iter().map(|operand| format_operand(operand, &format_bytes));
    parts.extend(operands.map(|operand| format!("merge {operand}")));
    parts.extend(record.blob.as_ref().map(format_blob));
    parts.extend(record.expiry_millis.map(|millis| format!("expires at {}", format_time(millis))));
    parts.join(", ")
}

/// The key, the content, and the keyspace and the sequence unless they are zero.
pub fn format_line(record: &Record, byte_format: ByteFormat) -> String {
    let quote = |bytes: &[u8]| format!("`{}`", byte_format.format(bytes));
    let mut line = format!("{}: {}", quote(&record.key), format_content(record, quote));
    for (name, number) in [("keyspace", record.keyspace), ("sequence", record.sequence)] {
        line.extend((number > 0).then(|| format!(", {name} {number}")));
    }
    line
}

pub fn to_json(record: &Record, byte_format: ByteFormat) -> Value {
    let Record { keyspace, key, sequence, value, blob, operands, .. } = record;
    let mut entry =
        json!({ "keyspace": keyspace, "key": byte_format.format(key), "sequence": sequence });
    match &record.range_end {
        Some(Bound::Excluded(end)) => entry["range_end"] = byte_format.format(end).into(),
        Some(_) => entry["range_end"] = Value::Null,
        None if has_placeholder_value(record) => {}
        None => entry["value"] = json!(value.as_ref().map(|value| byte_format.format(value))),
    }
    if let Some(Blob { origin, offset, stored_bytes, is_compressed, .. }) = blob {
        entry["blob"] = json!({ "origin": origin, "offset": offset, "stored_bytes": stored_bytes, "is_compressed": is_compressed });
    }
    if !operands.is_empty() {
        let convert = |operand: &Operand| json!({ "operator": operand.operator, "operand": byte_format.format(&operand.bytes) });
        entry["operands"] = operands.iter().map(convert).collect();
    }
    if let Some(millis) = record.expiry_millis {
        entry["expiry_millis"] = millis.into();
    }
    entry
}
