//! The arguments that name a store, and opening it: in a directory, or read-only at a URL.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Command, FromArgMatches};
use skipstone::{Background, Db, Durability, Error, Options, Verification};

use crate::input::settings::{SettingFlags, create_enum_parser, parse_size, set_if_given};

const MAX_READ_ATTEMPTS: usize = 5;
/// The library uses no more than a quarter of this.
#[cfg(unix)]
const RAISED_DESCRIPTOR_LIMIT: u64 = 16 << 10;

/// Returns `location` if the library treats it as a URL. `C://data` and `./a://b` are directories.
pub fn parse_url(location: &Path) -> Option<&str> {
    let (text, is_scheme) = (location.to_str()?, |name: &str| {
        name.len() > 1 && name.chars().all(char::is_alphanumeric)
    });
    is_scheme(text.split_once("://")?.0).then_some(text)
}

/// Opens the store at `location` read-only. A writer may have it open, or open it later.
pub fn open(options: Options, location: &Path) -> Result<Db> {
    match parse_url(location) {
        #[cfg(feature = "remote")]
        Some(url) => Ok(options.open_url(url)?),
        #[cfg(not(feature = "remote"))]
        Some(_) => bail!(NOT_BUILT),
        None => {
            raise_descriptor_limit();
            Ok(options.open_secondary(location)?)
        }
    }
}

pub fn verify(location: &Path) -> Result<Verification> {
    match parse_url(location) {
        #[cfg(feature = "remote")]
        Some(url) => Ok(Options::new().verify_url(url)?),
        #[cfg(not(feature = "remote"))]
        Some(_) => bail!(NOT_BUILT),
        None => {
            raise_descriptor_limit();
            retry_if_outdated(|| Ok(Options::new().verify(location)?))
        }
    }
}

/// A reader holds the store's files open within a share of this limit, so that a writer cannot take them away.
fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let raised = current
            .map(|current| current.max(maximum.unwrap_or(u64::MAX).min(RAISED_DESCRIPTOR_LIMIT)));
        // A failure only leaves the lower limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    }
}

/// Calls `read_store` again if a writer has deleted a file that it needed.
pub fn retry_if_outdated<T>(read_store: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 1..MAX_READ_ATTEMPTS {
        match read_store() {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Outdated { .. })) => {}
            result => return result,
        }
    }
    read_store()
}

#[cfg(not(feature = "remote"))]
pub const NOT_BUILT: &str = "this build lacks the `remote` feature, which object storage needs; use cargo install --path . --features remote";

/// A store that a command changes.
#[derive(Args)]
pub struct WriteArgs {
    /// The store's directory
    dir: PathBuf,
    /// Whether each write syncs the WAL. In either mode, all writes are synced before the command ends
    #[arg(long, value_name = "MODE", default_value = "buffered", ignore_case = true,
        value_parser = create_enum_parser(Durability::ALL, Durability::name))]
    durability: Durability,
    /// Where flushes and compactions run. `inline` gives the same tree on every run; with `manual`, `put` and `delete`
    /// leave compaction for later [default: threads for `load`, else inline]
    #[arg(long, value_name = "MODE", ignore_case = true, 
        value_parser = create_enum_parser(Background::ALL, Background::name))]
    background: Option<Background>,
    /// The most threads that one compaction uses, with `--background threads` [default: the number of cores]
    #[arg(long, value_name = "COUNT")]
    background_thread_count: Option<u32>,
    /// The seed of a new store's hash function [default: random, or fixed with `--background inline` or `manual`]
    #[arg(long, value_name = "NUMBER")]
    hash_seed: Option<u64>,
    #[command(flatten)]
    memory: MemoryFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

impl WriteArgs {
    /// `options` has the subcommand's defaults. The flags override them.
    pub fn open(&self, options: Options) -> Result<Db> {
        self.open_without_settings(self.settings.apply_to(options))
    }

    /// Like [`open`](Self::open), but the persistent settings are left for the caller to apply.
    pub fn open_without_settings(&self, options: Options) -> Result<Db> {
        let options =
            set_if_given(options.durability(self.durability), self.background, Options::background);
        let options =
            set_if_given(options, self.background_thread_count, Options::background_thread_count);
        let options = self.memory.apply_to(options);
        // The library fixes the seed in inline mode, which a subcommand may choose by itself.
        let hash_seed = match (self.hash_seed, self.background) {
            (None, None) => Some(getrandom::u64()?),
            (hash_seed, _) => hash_seed,
        };
        let options = set_if_given(options, hash_seed, Options::hash_seed);
        Ok(options.open(&self.dir)?)
    }
}

#[derive(Args)]
struct MemoryFlags {
    /// The capacity of the cache, 0 for none [default: 64MiB, or what `--memory-bytes` leaves]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_bytes: Option<u64>,
    /// One budget for the cache, the indexes and the filters [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_bytes: Option<u64>,
}

impl MemoryFlags {
    fn apply_to(&self, options: Options) -> Options {
        set_if_given(options, self.cache_bytes, Options::cache_bytes)
            .memory_bytes(self.memory_bytes)
    }
}

/// A short command compacts inline, since it would exit before a background thread finished.
pub fn create_short_command_options() -> Options {
    Options::new().background(Background::Inline).create_if_missing(false)
}

/// A store that a command only reads.
#[derive(Args)]
pub struct ReadArgs {
    /// The store's directory, or the URL of a published one
    dir: PathBuf,
    #[command(flatten)]
    memory: MemoryFlags,
    #[command(flatten)]
    settings: HiddenSettingFlags,
}

impl ReadArgs {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The directory for a suggested command. That of a published store is unknown, and shown as `DIR`.
    pub fn get_writable_directory(&self) -> &Path {
        parse_url(&self.dir).map_or(&self.dir, |_| Path::new("DIR"))
    }

    pub fn open(&self) -> Result<Db> {
        let (flags, dir) = (&self.settings.0, self.get_writable_directory().display());
        if let Some((flag, subcommand)) = flags.find_write_only_flag() {
            let scope = if subcommand == "configure" { "writes" } else { "SSTables" };
            bail!(
                "`{flag}` applies only to new {scope}, and this command is read-only; use \
                 `skipstone {subcommand} {dir}`"
            );
        }
        open(self.memory.apply_to(flags.apply_to(Options::new())), &self.dir)
    }
}

/// The setting flags, parsed so that they can be refused with a reason, and left out of the help.
/// Only the limit on filter memory is offered.
struct HiddenSettingFlags(SettingFlags);

impl FromArgMatches for HiddenSettingFlags {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        SettingFlags::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        self.0.update_from_arg_matches(matches)
    }
}

impl Args for HiddenSettingFlags {
    fn augment_args(command: Command) -> Command {
        let flags = SettingFlags::augment_args(Command::new(""));
        command.args(flags.get_arguments().map(|flag| {
            flag.clone().help_heading(None).hide(flag.get_id() != "filter_memory_bytes")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
