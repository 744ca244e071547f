//! The commands for single keys: `put`, `get`, `merge`, and `delete`, which also takes a range.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use skipstone::MergeOperator;

use crate::input::key_range::KeyRangeFlags;
use crate::input::keyspace::KeyspaceFlag;
use crate::input::settings::parse_ttl;
use crate::input::store::{ReadArgs, WriteArgs, create_short_command_options};
use crate::output::json::Format;
use crate::output::text::{ByteFormat, ValueFormat, escape, print_message, quote};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Put {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// The key
    key: OsString,
    /// The value
    value: OsString,
    /// The time after which the value expires, such as 10m or 7d [default: the keyspace's --default-ttl]
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Duration>,
    #[command(flatten)]
    byte_format: ByteFormat,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Merge {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// The key
    key: OsString,
    /// The operand. For add-i64 it is a decimal integer, or with --hex its 8 bytes, little-endian
    operand: OsString,
    #[command(flatten)]
    byte_format: ByteFormat,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Get {
    #[command(flatten)]
    store: ReadArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// The key
    key: OsString,
    #[command(flatten)]
    byte_format: ByteFormat,
    #[command(flatten)]
    value_format: ValueFormat,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Delete {
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    /// The key, unless --prefix, --from or --to gives a range
    #[arg(required_unless_present = "key_range", conflicts_with = "key_range")]
    key: Option<OsString>,
    #[command(flatten)]
    range: KeyRangeFlags,
    #[command(flatten)]
    byte_format: ByteFormat,
}

pub fn put(args: &Put) -> Result<()> {
    let key = args.byte_format.parse_argument("key", &args.key)?;
    let value = args.byte_format.parse_argument("value", &args.value)?;
    let db = args.store.open(create_short_command_options().create_if_missing(true))?;
    let keyspace = args.keyspace.create(&db)?;
    match args.ttl {
        Some(ttl) => keyspace.insert_with_ttl(key, value, ttl)?,
        None => keyspace.insert(key, value)?,
    }
    Ok(db.close()?)
}

pub fn merge(args: &Merge) -> Result<()> {
    let key = args.byte_format.parse_argument("key", &args.key)?;
    // A new store would refuse the operand unless it is given an operator.
    let may_create = args.store.settings.has_merge_operator();
    let db = args.store.open(create_short_command_options().create_if_missing(may_create))?;
    let settings = args.keyspace.find(&db).map_or_else(|_| db.settings(), |found| found.settings());
    let operand = match settings.merge_operator {
        Some(MergeOperator::AddI64) if !args.byte_format.hex => parse_addend(&args.operand)?,
        Some(_) => args.byte_format.parse_argument("operand", &args.operand)?,
        None => bail!(
            "keyspace {} has no merge operator; give --merge-operator add-i64 or append, here or to `skipstone configure`",
            quote(args.keyspace.name().as_bytes())
        ),
    };
    args.keyspace.create(&db)?.merge(key, operand)?;
    Ok(db.close()?)
}

fn parse_addend(text: &OsStr) -> Result<Vec<u8>> {
    let addend = text.to_str().and_then(|text| text.parse::<i64>().ok()).with_context(|| {
        let found = quote(text.as_encoded_bytes());
        format!("invalid operand {found} for add-i64: expected a decimal integer of 64 bits, such as 5 or -1")
    })?;
    Ok(addend.to_le_bytes().into())
}

pub fn delete(args: &Delete) -> Result<()> {
    let Some(key) = &args.key else { return delete_range(args) };
    let key = args.byte_format.parse_argument("key", key)?;
    let db = args.store.open(create_short_command_options())?;
    args.keyspace.find(&db)?.remove(key)?;
    Ok(db.close()?)
}

fn delete_range(args: &Delete) -> Result<()> {
    let range = args.range.parse(args.byte_format)?;
    range.check_nonempty()?;
    // An empty bound is most likely a shell variable that is not set.
    ensure!(
        !range.is_unbounded(),
        "an empty --prefix or --from selects every key; to delete them all, use `skipstone clear`"
    );
    let db = args.store.open(create_short_command_options())?;
    args.keyspace.find(&db)?.remove_range::<&[u8]>(range.get_bounds())?;
    Ok(db.close()?)
}

/// Returns whether the key was found.
pub fn get(args: &Get, out: &mut impl Write) -> Result<bool> {
    let byte_format = args.byte_format;
    let key = byte_format.parse_argument("key", &args.key)?;
    let db = args.store.open()?;
    let stored = args.keyspace.find(&db)?.get(&key)?;
    let value = stored.as_ref().map(|value| args.value_format.decode(&key, value)).transpose()?;
    match &value {
        _ if args.format.json => {
            let value = value.as_ref().map(|value| byte_format.format_exact(value)).transpose()?;
            writeln!(out, "{}", json!({ "key": byte_format.format_exact(&key)?, "value": value }))?;
        }
        None => {
            print_message(&format!("{} is not in the store", quote(args.key.as_encoded_bytes())));
            args.keyspace.note_other_keyspaces(&db);
        }
        Some(value) if byte_format.hex => writeln!(out, "{}", byte_format.format(value))?,
        Some(value) if io::stdout().is_terminal() => {
            let mut lines = value.split(|&byte| byte == b'\n');
            lines.try_for_each(|line| writeln!(out, "{}", escape(line)))?;
        }
        Some(value) => out.write_all(value).and_then(|()| writeln!(out))?,
    }
    Ok(value.is_some())
}
