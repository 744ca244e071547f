//! `inspect FILE`: the layout of an SSTable, a filter file, a blob file, a WAL or a manifest.

use std::io::Write;
use std::ops::ControlFlow;

use anyhow::Result;
use serde_json::{Value, json};
use skipstone::{Fact, Options, Part};

use crate::commands::inspect::Inspect;
use crate::output::record;
use crate::output::text::{ByteFormat, escape};

/// Parts are printed as they are read, so a file of any size takes little memory.
pub fn run(args: &Inspect, out: &mut impl Write) -> Result<()> {
    let (byte_format, is_json) = (args.byte_format, args.format.json);
    let (mut result, mut is_first) = (Ok(()), true);
    Options::new().inspect(args.store.dir(), args.entries, |part| {
        result = match (is_json, std::mem::take(&mut is_first)) {
            (true, is_first) => {
                write!(out, "{}\n{}", if is_first { "[" } else { "," }, to_json(&part, byte_format))
            }
            (false, true) => writeln!(out, "{:>10} {:>8}  part", "offset", "bytes")
                .and_then(|()| print(out, &part, byte_format)),
            (false, false) => print(out, &part, byte_format),
        };
        if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(result.and_then(|()| out.write_all(if is_json { b"\n]\n" } else { b"" }))?)
}

fn print(
    out: &mut impl Write,
    Part { name, span, facts, records, .. }: &Part,
    byte_format: ByteFormat,
) -> std::io::Result<()> {
    let facts = facts.iter().map(|(name, fact)| match fact {
        Fact::Number(number) => format!("{name} {number}"),
        Fact::Text(text) => format!("{name} {}", escape(text.as_bytes())),
        Fact::Key(key) => format!("{name} `{}`", byte_format.format_truncated(key)),
    });
    let line = format!(
        "{:>10} {:>8}  {name:10}  {}",
        span.start,
        span.end - span.start,
        Vec::from_iter(facts).join(", ")
    );
    writeln!(out, "{}", line.trim_end())?;
    for record in records {
        writeln!(out, "{:23}{}", "", record::format_line(record, byte_format))?;
    }
    Ok(())
}

fn to_json(Part { name, span, facts, records, .. }: &Part, byte_format: ByteFormat) -> Value {
    let mut object = json!({ "part": name, "offset": span.start, "bytes": span.end - span.start });
    for (name, fact) in facts {
        object[name.replace(' ', "_").to_lowercase()] = match fact {
            Fact::Number(number) => json!(number),
            Fact::Text(text) => json!(text),
            Fact::Key(key) => json!(byte_format.format(key)),
        };
    }
    if !records.is_empty() {
        object["entries"] =
            records.iter().map(|entry| record::to_json(entry, byte_format)).collect();
    }
    object
}
