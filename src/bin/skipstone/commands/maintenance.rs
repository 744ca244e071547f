//! The commands for a store as a whole: `configure`, `clear`, `flush`, `compact`, `backup` and `checkpoint`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use skipstone::{Db, Options};

use crate::input::key_range::KeyRangeFlags;
use crate::input::keyspace::{self, KeyspaceFlag};
use crate::input::store::{ReadArgs, WriteArgs, create_short_command_options, retry_if_outdated};
use crate::output::json::Format;
use crate::output::text::ByteFormat;
use crate::output::{json, progress, report, text};

#[derive(Args)]
pub struct Configure {
    #[command(flatten)]
    store: WriteArgs,
    /// Give the settings to this keyspace alone, and create it if it does not exist [default: the whole store]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    keyspace: Option<String>,
}

#[derive(Args)]
pub struct Clear {
    #[command(flatten)]
    store: WriteArgs,
    /// The keyspace to clear. The default keyspace is named `default`
    #[arg(long, value_name = "NAME")]
    keyspace: String,
    /// Also remove the keyspace itself
    #[arg(long)]
    remove: bool,
}

#[derive(Args)]
pub struct CopyStore {
    #[command(flatten)]
    store: ReadArgs,
    /// The destination: a new directory, or for `backup` an earlier backup of this store, which gets only what is new
    to: PathBuf,
}

#[derive(Args)]
pub struct Maintain {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Compact {
    #[command(flatten)]
    maintain: Maintain,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    #[command(flatten)]
    range: KeyRangeFlags,
    #[command(flatten)]
    byte_format: ByteFormat,
}

pub fn compact(args: &Compact, out: &mut impl Write) -> Result<()> {
    let range = args.range.parse(args.byte_format)?;
    range.check_nonempty()?;
    let compact_selection = |db: &Db| match args.range.is_given() || args.keyspace.is_given() {
        true => Ok(args.keyspace.find(db)?.compact_range::<&[u8]>(range.get_bounds())?),
        false => Ok(db.compact()?),
    };
    run(&args.maintain, "compacting", compact_selection, out)
}

pub fn run(
    args: &Maintain,
    progress_label: &'static str,
    operation: impl FnOnce(&Db) -> Result<()>,
    out: &mut impl Write,
) -> Result<()> {
    let spinner = progress::spinner(progress_label);
    let db = args.store.open(create_short_command_options())?;
    operation(&db)?;
    let metrics = db.metrics();
    db.close()?;
    drop(spinner);
    match args.format.json {
        true => json::print(out, json::metrics(&metrics)),
        false => Ok(writeln!(out, "{}", report::format_summary(&metrics))?),
    }
}

pub fn configure(args: &Configure) -> Result<()> {
    let (options, flags) =
        (create_short_command_options().create_if_missing(true), &args.store.settings);
    let Some(name) = &args.keyspace else { return Ok(args.store.open(options)?.close()?) };
    // Check the flags first, so that an invalid one creates no store.
    let keyspace_options = flags.to_keyspace_options()?;
    flags.apply_to(Options::new()).settings()?;
    let db = args.store.open_without_settings(options)?;
    db.open_keyspace(name, keyspace_options)?;
    Ok(db.close()?)
}

pub fn clear(args: &Clear) -> Result<()> {
    let _spinner = progress::spinner("clearing");
    let db = args.store.open(create_short_command_options())?;
    let keyspace = keyspace::find(&db, &args.keyspace)?;
    if args.remove { db.remove_keyspace(keyspace.name()).map(drop) } else { keyspace.clear() }?;
    db.settle()?;
    Ok(db.close()?)
}

pub fn copy_store(
    args: &CopyStore,
    copy: fn(&Db, &Path) -> skipstone::Result<()>,
    out: &mut impl Write,
) -> Result<()> {
    let spinner = progress::spinner("copying");
    retry_if_outdated(|| Ok(copy(&args.store.open()?, &args.to)?))?;
    drop(spinner);
    Ok(writeln!(out, "{} is now a store with the same keys.", text::escape_path(&args.to))?)
}
