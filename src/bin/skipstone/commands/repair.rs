//! The commands for a store that may be corrupt: `verify` and `salvage`.

use std::io::Write;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use skipstone::{Bytes, Damage, FileReport, Harm, Options, Salvaged, Verification};

use crate::input::keyspace::format_keyspace_label;
use crate::input::settings::SettingFlags;
use crate::input::store;
use crate::output::json::Format;
use crate::output::report::plural;
use crate::output::text::{ByteFormat, is_closed_pipe, truncate};
use crate::output::{json, progress, text};

const MAX_KEY_CHARS: usize = 200;

#[derive(Args)]
pub struct Verify {
    /// The store's directory, or the URL of a published one
    dir: PathBuf,
    #[command(flatten)]
    byte_format: ByteFormat,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Salvage {
    /// The corrupt store's directory
    dir: PathBuf,
    /// The directory for the new store
    to: PathBuf,
    #[command(flatten)]
    byte_format: ByteFormat,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: SettingFlags,
}

/// Returns whether the store is valid, even if the output pipe is closed.
pub fn verify(args: &Verify, out: &mut impl Write) -> Result<bool> {
    let spinner = progress::spinner("verifying");
    let report = store::verify(&args.dir)?;
    drop(spinner);
    match print(args, &report, out) {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(report.is_sound()),
    }
}

fn print(args: &Verify, report: &Verification, out: &mut impl Write) -> Result<()> {
    if args.format.json {
        return json::print(out, to_json(report, args.byte_format));
    }
    print_corruption(out, report, &args.dir, args.byte_format)?;
    let files = plural(report.files.len() as u64, "file");
    let keys = plural(report.files.iter().map(|file| file.keys).sum(), "key");
    let filters = report.files.iter().filter(|file| file.filter.is_some()).count();
    let blobs = match report.files.iter().map(|file| file.blobs).sum() {
        0 => String::new(),
        blob_count => format!(", {}", plural(blob_count, "blob")),
    };
    writeln!(
        out,
        "Checked {files}: {keys}{blobs} and {} are valid.",
        plural(filters as u64, "filter")
    )?;
    let dir = text::escape_path(&args.dir);
    match find_worst_harm(report) {
        None => writeln!(out, "No corruption found."),
        Some(_) if store::parse_url(&args.dir).is_some() => {
            writeln!(out, "Publish again, with `--verify`, to replace the corrupt objects.")
        }
        Some(_) if report.damage().all(|(_, damage)| damage.is_harmless()) => {
            writeln!(out, "No data is lost. `skipstone compact {dir}` replaces the corrupt files.")
        }
        Some(Harm::SlowReads) => {
            writeln!(out, "No data is lost. `skipstone refilter {dir}` rebuilds the filters.")
        }
        Some(_) => writeln!(out, "`skipstone salvage {dir} NEW` copies the readable entries."),
    }?;
    Ok(())
}

/// Returns whether every write was copied, even if the output pipe is closed.
pub fn salvage(args: &Salvage, out: &mut impl Write) -> Result<bool> {
    let spinner = progress::spinner("salvaging");
    let salvaged = args.settings.apply_to(Options::new()).salvage(&args.dir, &args.to)?;
    drop(spinner);
    let is_complete = find_worst_harm(&salvaged.original) != Some(Harm::LostChanges);
    match print_salvage(args, &salvaged, is_complete, out) {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(is_complete),
    }
}

fn print_salvage(
    args: &Salvage,
    salvaged: &Salvaged,
    is_complete: bool,
    out: &mut impl Write,
) -> Result<()> {
    let original = &salvaged.original;
    if args.format.json {
        let original = to_json(original, args.byte_format);
        return json::print(out, json!({ "keys": salvaged.keys, "original": original }));
    }

    print_corruption(out, original, &args.to, args.byte_format)?;
    let to = text::escape_path(&args.to);
    writeln!(out, "Copied {} to {to}.", plural(salvaged.keys, "key"))?;
    let verdict = match is_complete {
        true => "Every key was read.",
        false => {
            "A key whose writes may be lost can be missing, have an older value, or reappear after its deletion."
        }
    };
    Ok(writeln!(out, "{verdict}")?)
}

fn find_worst_harm(report: &Verification) -> Option<Harm> {
    report.damage().map(|(_, damage)| damage.harm).max()
}

/// Reads the keyspace names from the store in `dir`, if it can be opened.
fn print_corruption(
    out: &mut impl Write,
    report: &Verification,
    dir: &Path,
    byte_format: ByteFormat,
) -> Result<()> {
    let db = report.damage().next().and_then(|_| store::open(Options::new(), dir).ok());
    let names = db.map(|db| db.keyspaces()).unwrap_or_default();
    for (file, damage @ Damage { offset, reason, harm, keyspaces, keys, .. }) in report.damage() {
        let show = |key: &Bytes| truncate(&byte_format.format(key), MAX_KEY_CHARS);
        let bound = |bound: &Bound<Bytes>, included, excluded| match bound {
            Bound::Included(key) => Some(format!(" {included} `{}`", show(key))),
            Bound::Excluded(key) => Some(format!(" {excluded} `{}`", show(key))),
            Bound::Unbounded => None,
        };
        let at_risk = match keys {
            (Bound::Included(key), end) if keys.0 == *end => format!("the key `{}`", show(key)),
            (start, end) => {
                let range = [bound(start, "from", "after"), bound(end, "up to", "before")];
                format!("any key{}", Vec::from_iter(range.into_iter().flatten()).join(" and"))
            }
        };
        let within = match (*keyspaces.start(), *keyspaces.end()) {
            (0, 0) if names.len() <= 1 => String::new(),
            (0, u64::MAX) => String::new(),
            (first, last) if first == last => {
                format!(", in keyspace {}", format_keyspace_label(&names, first))
            }
            (first, u64::MAX) => {
                format!(", in keyspace {} and later ones", format_keyspace_label(&names, first))
            }
            (first, last) => {
                format!(
                    ", in keyspaces {} to {}",
                    format_keyspace_label(&names, first),
                    format_keyspace_label(&names, last)
                )
            }
        };
        let harm = match harm {
            Harm::SlowReads => "reads are slower",
            Harm::FailedReads => "reads fail",
            Harm::LostChanges => "writes may be lost",
        };
        let path = text::escape_path(&file.path);
        let effect = match damage.is_harmless() {
            true => "no key is at risk".into(),
            false => format!("{harm} for {at_risk}{within}"),
        };
        writeln!(out, "{path}, offset {offset}: {reason}\n  {effect}")?;
    }
    for file in report.files.iter().filter(|file| file.damage.is_empty()) {
        let Some(tail) = &file.unreadable_tail else { continue };
        let (path, size) =
            (text::escape_path(&file.path), plural(tail.end - tail.start, "unreadable byte"));
        match tail.start {
            0 => writeln!(
                out,
                "{path}: {size} that recovery kept from the end of a WAL; it can be deleted"
            ),
            offset => writeln!(
                out,
                "{path}, offset {offset}: {size} after the last valid record, as from a write that a crash interrupted"
            ),
        }?;
    }
    Ok(())
}

fn to_json(report: &Verification, byte_format: ByteFormat) -> Value {
    let bound = |bound: &Bound<Bytes>| match bound {
        Bound::Included(key) => json!({ "included": byte_format.format(key) }),
        Bound::Excluded(key) => json!({ "excluded": byte_format.format(key) }),
        Bound::Unbounded => Value::Null,
    };
    let damage = |Damage { offset, reason, harm, keyspaces, keys, .. }: &Damage| {
        let harm = match harm {
            Harm::SlowReads => "slow_reads",
            Harm::FailedReads => "failed_reads",
            Harm::LostChanges => "lost_changes",
        };
        json!({
            "offset": offset,
            "reason": reason,
            "harm": harm,
            "keyspaces": [keyspaces.start(), Some(keyspaces.end()).filter(|&&last| last < u64::MAX)],
            "keys": [bound(&keys.0), bound(&keys.1)],
        })
    };
    let file = |file: &FileReport| {
        json!({
            "path": file.path.to_string_lossy(),
            "keys": file.keys,
            "blobs": file.blobs,
            "filter": file.filter.map(|kind| kind.name()),
            "unreadable_tail": file.unreadable_tail.as_ref().map(|tail| [tail.start, tail.end]),
            "damage": Value::from_iter(file.damage.iter().map(damage)),
        })
    };
    json!({ "is_sound": report.is_sound(), "files": Value::from_iter(report.files.iter().map(file)) })
}
