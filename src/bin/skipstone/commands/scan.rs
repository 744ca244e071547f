//! `scan`: prints the keys and values of a range.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use clap::Args;
use skipstone::{Error, Iter, Keys};

use crate::input::is_round_trip_safe;
use crate::input::key_range::KeyRangeFlags;
use crate::input::keyspace::KeyspaceFlag;
use crate::input::store::ReadArgs;
use crate::output::json::Format;
use crate::output::report::plural;
use crate::output::text::{ByteFormat, ValueFormat, print_message, quote};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Scan {
    #[command(flatten)]
    store: ReadArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    #[command(flatten)]
    range: KeyRangeFlags,
    /// Iterate in descending key order
    #[arg(long)]
    reverse: bool,
    /// The maximum number of keys to print
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
    /// Print the keys without their values, which reads no blob
    #[arg(long)]
    keys_only: bool,
    #[command(flatten)]
    byte_format: ByteFormat,
    #[command(flatten)]
    value_format: ValueFormat,
    #[command(flatten)]
    format: Format,
}

/// The iterator that `scan` prints.
enum ScanEntries {
    WithValues(Iter),
    KeysOnly(Keys),
}

/// A key, and its value unless only keys are read.
type ScanEntry<'a> = (&'a [u8], Option<&'a [u8]>);

impl ScanEntries {
    fn next_entry(&mut self, is_reversed: bool) -> skipstone::Result<Option<ScanEntry<'_>>> {
        Ok(match self {
            Self::WithValues(entries) => {
                let entry = if is_reversed {
                    entries.next_back_borrowed()
                } else {
                    entries.next_borrowed()
                };
                entry.transpose()?.map(|(key, value)| (key, Some(value)))
            }
            Self::KeysOnly(keys) => {
                let key =
                    if is_reversed { keys.next_back_borrowed() } else { keys.next_borrowed() };
                key.transpose()?.map(|key| (key, None))
            }
        })
    }
}

pub fn run(args: &Scan, out: &mut impl Write) -> Result<()> {
    let (byte_format, json) = (args.byte_format, args.format.json);
    let range = args.range.parse(byte_format)?;
    let db = args.store.open()?;
    let keyspace = args.keyspace.find(&db)?;
    let entries = range.prefix.as_ref().map_or_else(
        || keyspace.range::<&[u8]>(range.get_bounds()),
        |prefix| keyspace.prefix(prefix),
    );
    let mut entries = match args.keys_only {
        true => ScanEntries::KeysOnly(entries.keys()),
        false => ScanEntries::WithValues(entries),
    };

    let is_terminal = io::stdout().is_terminal();
    let (mut printed_count, mut escaped_count, mut failed_count) = (0, 0, 0);
    out.write_all(if json { b"[" } else { b"" })?;
    while args.limit.is_none_or(|limit| printed_count < limit) {
        let (key, value) = match entries.next_entry(args.reverse) {
            Ok(None) => break,
            Ok(Some((key, _))) if !range.contains_key(key) => continue,
            Ok(Some(entry)) => entry,
            Err(Error::Merge { key, .. }) if !range.contains_key(&key) => continue,
            Err(error @ Error::Merge { .. }) => {
                print_message(&format!("error: {error}"));
                failed_count += 1;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let decoded = value.map(|value| args.value_format.decode(key, value)).transpose()?;
        let value = decoded.as_deref();
        if json {
            let key = byte_format.format_exact(key)?;
            let value = value.map(|value| byte_format.format_exact(value)).transpose()?;
            out.write_all(if printed_count == 0 { b"\n" } else { b",\n" })?;
            for (before, text) in [(r#"{"key":"#, Some(key)), (r#","value":"#, value)] {
                let Some(text) = text else { continue };
                out.write_all(before.as_bytes())?;
                serde_json::to_writer(&mut *out, &text).map_err(io::Error::from)?;
            }
            out.write_all(b"}")?;
        } else {
            let separator = if value.is_some() { "\t" } else { "" };
            let value = value.unwrap_or_default();
            let fields = [byte_format.format(key), byte_format.format(value)];
            if !byte_format.hex {
                let is_escaped = fields.iter().any(|text| matches!(text, Cow::Owned(_)));
                escaped_count += u64::from(is_escaped);
                // A pipe or a file may feed `load`, which would store an escape as literal text.
                ensure!(
                    is_terminal || !is_escaped && is_round_trip_safe(key, value),
                    "the record with key {}{} has no exact form as a line of text, so \
                     the output stops before it. Use --hex",
                    quote(key),
                    if args.keys_only {
                        String::new()
                    } else {
                        format!(" and value {}", quote(value))
                    }
                );
            }
            [&fields[0], separator, &fields[1], "\n"]
                .iter()
                .try_for_each(|text| out.write_all(text.as_bytes()))?;
        }
        printed_count += 1;
    }
    out.write_all(if json { b"\n]\n" } else { b"" })?;
    out.flush()?;
    args.keyspace.note_other_keyspaces(&db);
    if escaped_count > 0 {
        print_message(&format!(
            "note: escapes stand for unprintable bytes in {escaped_count} of these lines; --hex is exact"
        ));
    }
    ensure!(
        failed_count == 0,
        "the output omits {} whose merge failed",
        plural(failed_count, "key")
    );
    Ok(())
}
