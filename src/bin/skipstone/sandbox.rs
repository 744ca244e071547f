//! An in-memory store with manual compaction, for scripts and the web page's playground.

use anyhow::{Result, anyhow, ensure};
use skipstone::filter::KeyHash;
use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Durability, Options};

use crate::input::settings::{SettingFlags, describe_parse_error};
use crate::output::report::count;

/// The total of all calls of `fill`, which bounds the memory that a short script can take.
const MAX_FILLED_KEY_COUNT: u64 = 10_000_000;

const KEY_PREFIXES: [&str; 32] = [
    "ant", "bat", "bee", "cat", "cod", "doe", "eel", "elk", "fox", "gnu", "hen", "ibis", "jay",
    "koi", "lark", "mole", "newt", "owl", "pig", "puma", "quail", "ram", "rat", "seal", "swan",
    "toad", "urchin", "vole", "wasp", "wolf", "yak", "zebra",
];

pub struct Sandbox {
    fs: MemoryFs,
    pub db: Db,
    /// The number of keys that `fill` has inserted.
    filled_key_count: u64,
}

/// The prefixes are in hash order, so that the key ranges of all flushes overlap.
fn choose_key_prefix(number: u64) -> &'static str {
    KEY_PREFIXES[KeyHash::of(&number.to_le_bytes()).0 as usize % KEY_PREFIXES.len()]
}

fn open(options: Options, fs: &MemoryFs) -> Result<Db> {
    let options = options.file_system(fs.clone()).background(Background::Manual);
    Ok(options.durability(Durability::Buffered).open("memory")?)
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let fs = MemoryFs::new();
        Ok(Self { db: open(Options::new(), &fs)?, fs, filled_key_count: 0 })
    }

    /// Takes the command's flags, with or without their dashes. The store is opened again, which
    /// flushes the memtable and resets the metrics.
    pub fn set_options(&mut self, arguments: &[String]) -> Result<()> {
        let flag = |argument: &String| match argument.split_once('=') {
            Some((name, value)) => format!(
                "--{}={value}",
                name.trim_start_matches('-').replace('_', "-").to_lowercase()
            ),
            None => argument.clone(),
        };
        let flags = SettingFlags::parse(arguments.iter().map(flag));
        let options =
            flags.map_err(|error| anyhow!(describe_option_error(&error)))?.apply_to(Options::new());
        options.settings()?;

        // An empty store is recreated, so that setting options does not shift its SSTable IDs.
        if self.db.memtable_records_without_blobs(1)?.is_empty()
            && self.db.tables().is_empty()
            && self.db.settings() == Default::default()
        {
            self.fs = MemoryFs::new();
        }
        self.db.clone().close()?;
        self.db = open(options, &self.fs)?;
        Ok(())
    }

    /// Inserts `key_count` new keys, such as `owl17`.
    pub fn fill(&mut self, key_count: u64) -> Result<()> {
        ensure!(
            key_count <= MAX_FILLED_KEY_COUNT - self.filled_key_count,
            "the store is in memory, so `fill` has a limit of {} keys in total",
            count(MAX_FILLED_KEY_COUNT)
        );
        for number in self.filled_key_count..self.filled_key_count + key_count {
            self.db.insert(format!("{}{number}", choose_key_prefix(number)), number.to_string())?;
        }
        self.filled_key_count += key_count;
        Ok(())
    }

    /// Looks up `key_count` absent keys, such as `owl17x`, and returns the reads that they wasted and
    /// those that the filters avoided.
    pub fn probe(&self, key_count: u64) -> Result<(u64, u64)> {
        let before = self.db.metrics();
        (0..key_count).try_for_each(|number| {
            self.db.contains_key(format!("{}{number}x", choose_key_prefix(number))).map(drop)
        })?;
        let after = self.db.metrics();
        Ok((
            after.false_positives - before.false_positives,
            after.reads_avoided - before.reads_avoided,
        ))
    }
}

fn describe_option_error(error: &clap::Error) -> String {
    let flag = error
        .get(clap::error::ContextKind::InvalidArg)
        .map(ToString::to_string)
        .unwrap_or_default();
    let name = flag.trim_start_matches('-').split(' ').next().unwrap_or_default();
    match error.kind() {
        clap::error::ErrorKind::UnknownArgument => format!(
            "`{name}` is not NAME=VALUE for a persistent setting, as in `options bits-per-key=5 filter=classic`"
        ),
        _ => format!("{name}: {}", describe_parse_error(error)),
    }
}
