//! `explain`: describes each step of a point lookup. Scripts and the web page use the same text.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use skipstone::filter::{Evidence, Verdict};
use skipstone::{Explanation, Found, LookupStep};

use crate::commands::range_filters::explain_range;
use crate::input::key_range::KeyRangeFlags;
use crate::input::keyspace::KeyspaceFlag;
use crate::input::store::ReadArgs;
use crate::output::json;
use crate::output::json::Format;
use crate::output::report::plural;
use crate::output::text::ByteFormat;

pub const NO_FALSE_POSITIVE: &str = "no false positive was found: no SSTable has a filter and at least two keys, or the false-positive rate is too low";
/// Longer lists of SSTables or slots are summarized.
const MAX_LISTED_COUNT: usize = 4;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Explain {
    #[command(flatten)]
    store: ReadArgs,
    /// The key
    #[arg(required_unless_present_any = ["false_positive", "key_range"], conflicts_with = "key_range")]
    key: Option<OsString>,
    /// Find an absent key that is a false positive of a filter, and explain its lookup
    #[arg(long, conflicts_with_all = ["key", "key_range"])]
    false_positive: bool,
    #[command(flatten)]
    key_range: KeyRangeFlags,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    #[command(flatten)]
    byte_format: ByteFormat,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Explain, out: &mut impl Write) -> Result<()> {
    let (db, byte_format) = (args.store.open()?, args.byte_format);
    let keyspace = args.keyspace.find(&db)?;
    if args.key_range.is_given() {
        return explain_range(
            &keyspace,
            &args.key_range.parse(byte_format)?,
            args.format.json,
            out,
        );
    }
    let explanation = match &args.key {
        Some(key) => keyspace.explain(byte_format.parse_argument("key", key)?)?,
        None => keyspace.explain_false_positive(0)?.context(NO_FALSE_POSITIVE)?,
    };
    if explanation.value.is_none() {
        args.keyspace.note_other_keyspaces(&db);
    }
    if args.format.json {
        return json::print(out, to_json(&explanation, byte_format));
    }
    print(out, &explanation, args.false_positive, byte_format)
}

/// `is_generated_key` is set if the key came from a false-positive search, and so must be printed.
pub fn print(
    out: &mut impl Write,
    explanation: &Explanation,
    is_generated_key: bool,
    byte_format: ByteFormat,
) -> Result<()> {
    if is_generated_key {
        writeln!(
            out,
            "`{}` is absent, but a filter reports a false positive",
            byte_format.format(&explanation.key)
        )?;
    }
    let lines = Vec::from_iter(explanation.steps.iter().map(describe_step));
    let width = lines.iter().map(|(location, _)| location.len()).max().unwrap_or(0);
    for (step, (location, action)) in explanation.steps.iter().zip(lines) {
        let location = if matches!(step, LookupStep::Block { .. }) { "" } else { &location };
        writeln!(out, "{location:width$}  {action}")?;
    }
    Ok(writeln!(out, "{}", describe_result(explanation, byte_format))?)
}

/// Returns the location of `step`, and a description of its result.
fn describe_step(step: &LookupStep) -> (String, String) {
    let format_location = |level, table| format!("L{level} table {table}");
    let found_text = |found, nothing| match found {
        Found::Nothing => nothing,
        Found::Value => "value",
        Found::Tombstone => "tombstone",
        Found::TooNew => "only versions newer than the snapshot",
        Found::Operand => "merge operand",
        Found::Expired => "expired value",
        Found::RangeDeleted => "hidden by the range tombstone",
        _ => "entry",
    };
    match step {
        LookupStep::RangeTombstone { sequence } => (
            "range tombstone".into(),
            format!("hides the key's entries before sequence {sequence}"),
        ),
        LookupStep::HiddenTable { level, table } => (
            format_location(level, table),
            "not probed: it is older than the range tombstone".into(),
        ),
        LookupStep::Memtable { found } => {
            ("memtable".into(), found_text(*found, "not here").into())
        }
        LookupStep::PassedOver { level, tables } => match &tables[..] {
            [table] => {
                (format_location(level, table), "passed over: the key is outside its range".into())
            }
            _ => {
                let ids = Vec::from_iter(tables.iter().map(ToString::to_string)).join(", ");
                let description = if tables.len() > MAX_LISTED_COUNT {
                    plural(tables.len() as u64, "table")
                } else {
                    format!("tables {ids}")
                };
                (
                    format!("L{level}"),
                    format!("passed over {description}: the key is outside their ranges"),
                )
            }
        },
        LookupStep::Filter { level, table, filter: None, .. } => {
            (format_location(level, table), "no filter: maybe".into())
        }
        LookupStep::Filter { level, table, filter: Some((_, evidence)), verdict } => {
            let verdict = if *verdict == Verdict::Maybe { "maybe" } else { "ruled out" };
            (
                format_location(level, table),
                format!("filter: {verdict}, by {}", describe_evidence(evidence)),
            )
        }
        LookupStep::Block { level, table, block, is_cached, found } => {
            let (source, found) = (
                if *is_cached { "cache" } else { "file" },
                found_text(*found, "not here, so a false positive"),
            );
            (format_location(level, table), format!("block {block}, from the {source}: {found}"))
        }
        LookupStep::Blob { file, stored_bytes, is_cached } => {
            let source = if *is_cached { "cache" } else { "file" };
            (file.clone(), format!("blob of {}, from the {source}", plural(*stored_bytes, "byte")))
        }
        step => ("store".into(), format!("{step:?}")),
    }
}

/// Bits are listed up to the first zero, which rules the key out.
fn describe_evidence(evidence: &Evidence) -> String {
    match evidence {
        Evidence::Bits(bits) => {
            let needed = bits.split_inclusive(|&(_, is_set)| !is_set).next().unwrap_or_default();
            let bits = Vec::from_iter(
                needed.iter().map(|&(index, is_set)| format!("{index}={}", u8::from(is_set))),
            );
            format!("{} {}", if bits.len() == 1 { "bit" } else { "bits" }, bits.join(" "))
        }
        Evidence::Slots { slots, fingerprint, width } => {
            let (xor, width) = (evidence.xor().unwrap_or(0), *width as usize);
            let description = match &slots[..] {
                [(first, _), .., (last, _)] if slots.len() > MAX_LISTED_COUNT => {
                    format!("{} slots from {first} to {last}", slots.len())
                }
                _ => format!(
                    "slots {}",
                    Vec::from_iter(slots.iter().map(|(index, _)| index.to_string())).join(", ")
                ),
            };
            format!(
                "{description}: their xor is {xor:0width$b}, the fingerprint {fingerprint:0width$b}"
            )
        }
    }
}

fn describe_result(explanation: &Explanation, byte_format: ByteFormat) -> String {
    let answer = explanation.value.as_ref().map_or("not found".into(), |value| {
        format!("found `{}`", byte_format.format_truncated(value))
    });
    let (block_reads, wasted) =
        (plural(explanation.block_reads(), "block read"), explanation.false_positives());
    let wasted = if wasted > 0 { format!(" ({wasted} wasted)") } else { String::new() };
    let has_blob = explanation.steps.iter().any(|step| matches!(step, LookupStep::Blob { .. }));
    let blob_read = if has_blob { ", 1 blob read" } else { "" };
    format!("{answer}: {block_reads}{wasted}, {} avoided{blob_read}", explanation.reads_avoided())
}

fn step_to_json(step: &LookupStep) -> Value {
    let name = |found| match found {
        Found::Nothing => "nothing",
        Found::Value => "value",
        Found::Tombstone => "tombstone",
        Found::TooNew => "too_new",
        Found::Operand => "operand",
        Found::Expired => "expired",
        Found::RangeDeleted => "range_deleted",
        _ => "other",
    };
    let mut object = match step {
        LookupStep::RangeTombstone { sequence } => {
            json!({ "step": "range_tombstone", "sequence": sequence })
        }
        LookupStep::HiddenTable { level, table } => {
            json!({ "step": "hidden_table", "level": level, "table": table.0 })
        }
        LookupStep::Memtable { found } => json!({ "step": "memtable", "found": name(*found) }),
        LookupStep::PassedOver { level, tables } => {
            json!({ "step": "passed_over", "level": level, "tables": Vec::from_iter(tables.iter().map(|id| id.0)) })
        }
        LookupStep::Filter { level, table, filter, verdict } => {
            let verdict = if *verdict == Verdict::Maybe { "maybe" } else { "ruled_out" };
            let kind = filter.as_ref().map(|(kind, _)| kind.name());
            json!({ "step": "filter", "level": level, "table": table.0, "filter": kind, "verdict": verdict })
        }
        LookupStep::Block { level, table, block, is_cached, found } => {
            json!({ "step": "block", "level": level, "table": table.0, "block": block, "is_cached": is_cached, "found": name(*found) })
        }
        LookupStep::Blob { file, stored_bytes, is_cached } => {
            json!({ "step": "blob", "file": file, "stored_bytes": stored_bytes, "is_cached": is_cached })
        }
        _ => json!({ "step": "other" }),
    };
    if let LookupStep::Filter { filter: Some((_, evidence)), .. } = step {
        match evidence {
            Evidence::Bits(bits) => {
                object["bits"] = bits
                    .iter()
                    .map(|(index, is_set)| json!({ "place": index, "is_set": is_set }))
                    .collect()
            }
            Evidence::Slots { slots, fingerprint, width } => {
                let binary =
                    |value: u64| json!(format!("{value:0width$b}", width = *width as usize));
                object["slots"] = slots
                    .iter()
                    .map(|&(index, value)| json!({ "place": index, "value": binary(value) }))
                    .collect();
                (object["xor"], object["fingerprint"]) =
                    (binary(evidence.xor().unwrap_or(0)), binary(*fingerprint));
            }
        }
    }
    let (location, action) = describe_step(step);
    (object["place"], object["text"]) = (location.into(), action.into());
    object
}

pub fn to_json(explanation: &Explanation, byte_format: ByteFormat) -> Value {
    json!({
        "key": byte_format.format(&explanation.key),
        "steps": Vec::from_iter(explanation.steps.iter().map(step_to_json)),
        "value": explanation.value.as_ref().map(|value| byte_format.format(value)),
        "block_reads": explanation.block_reads(),
        "false_positives": explanation.false_positives(),
        "reads_avoided": explanation.reads_avoided(),
        "text": describe_result(explanation, byte_format),
    })
}
