//! The store's options as flags.

use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Command, FromArgMatches};
use skipstone::{
    Allocation, Compaction, CompactionPicker, Compression, FilterKind, KeyspaceOptions,
    MergeOperator, Options, PrefixRule,
};

const SETTINGS: &str = "Persistent settings, saved in the store";
const DEFAULT_ZSTD_LEVEL: i32 = 3;

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse()
        .map(|ByteSize(bytes)| bytes)
        .or(Err("expected a size such as 4096, 64KiB or 1.5GiB"))
}

/// A setting that also takes a keyword, such as `none`. The alias keeps clap from reading
/// `Option<Option<T>>` as a flag with an optional value.
type OrDefault<T> = Option<T>;

fn parse_hash_count(text: &str) -> Result<OrDefault<u32>, &'static str> {
    match text.eq_ignore_ascii_case("best") {
        true => Ok(None),
        false => text.parse().map(Some).or(Err("expected a whole number, or `best`")),
    }
}

fn parse_optional_size(text: &str) -> Result<OrDefault<u64>, &'static str> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => parse_size(text).map(Some).or(Err("expected a size such as 64MiB, or `none`")),
    }
}

pub fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    let ttl = humantime::parse_duration(text).ok().filter(|ttl| !ttl.is_zero());
    ttl.ok_or("expected a duration above zero, with a unit, such as 30s, 10m, 12h or 7d")
}

fn parse_optional_ttl(text: &str) -> Result<OrDefault<Duration>, String> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => parse_ttl(text).map(Some).map_err(|error| format!("{error}; or `none`")),
    }
}

fn parse_merge_operator(text: &str) -> Result<OrDefault<MergeOperator>, &'static str> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let mut operators = [MergeOperator::AddI64, MergeOperator::Append].into_iter();
    let operator = operators.find(|operator| operator.to_string().eq_ignore_ascii_case(text));
    operator.map(Some).ok_or("expected add-i64, append or none")
}

fn parse_compression(text: &str) -> Result<Compression, String> {
    let compression = match &*text.to_ascii_lowercase() {
        "none" => Some(Compression::None),
        "lz4" => Some(Compression::Lz4),
        "zstd" => Some(Compression::Zstd(DEFAULT_ZSTD_LEVEL)),
        text => {
            text.strip_prefix("zstd:").and_then(|level| level.parse().ok()).map(Compression::Zstd)
        }
    };
    let compression = compression.ok_or("expected none, lz4, zstd, or a level such as zstd:9")?;
    Options::new().compression(compression).settings().map_err(|error| error.to_string())?;
    Ok(compression)
}

fn parse_allocation(text: &str) -> Result<Allocation, &'static str> {
    let named =
        [Allocation::Uniform, Allocation::Monkey, Allocation::Adaptive, Allocation::SkipLastLevel];
    let by_level = || text.split('/').map(|bits| bits.trim().parse().ok()).collect::<Option<_>>();
    named
        .into_iter()
        .find(|named| named.to_string().eq_ignore_ascii_case(text))
        .or_else(|| by_level().map(Allocation::PerLevel))
        .ok_or(
            "expected uniform, monkey, adaptive, skip-last-level, or bits by level such as 14/12/9",
        )
}

fn parse_prefix_rule(text: &str) -> Result<OrDefault<PrefixRule>, &'static str> {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let rule = match (&*name.to_ascii_lowercase(), rest.as_bytes()) {
        ("none", []) => return Ok(None),
        ("fixed", _) => rest.parse().ok().map(PrefixRule::Fixed),
        ("up-to", &[byte]) => Some(PrefixRule::UpTo(byte)),
        ("up-to", [b'0', b'x', ..]) => {
            u8::from_str_radix(&rest[2..], 16).ok().map(PrefixRule::UpTo)
        }
        _ => None,
    };
    rule.map(Some)
        .ok_or("expected a length such as fixed:8, one byte such as up-to:/ or up-to:0x00, or none")
}

/// Returns the cause of `error`, without the prefix and the usage text that clap adds.
pub fn describe_parse_error(error: &clap::Error) -> String {
    let allowed =
        || Some(format!("expected one of: {}", error.get(clap::error::ContextKind::ValidValue)?));
    std::error::Error::source(error)
        .map(ToString::to_string)
        .or_else(allowed)
        .unwrap_or_else(|| error.kind().to_string())
}

/// A parser for one of a few named values.
pub fn create_choice_parser<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|choice| choice.0)).try_map(move |name| {
        let choice = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&name));
        choice.map(|choice| choice.1).ok_or_else(|| format!("unknown value `{name}`"))
    })
}

pub fn create_enum_parser<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    create_choice_parser(all.iter().map(move |&choice| (name(choice), choice)))
}

#[derive(Args, Clone)]
pub struct SettingFlags {
    /// Filter bits per key, from 0 (no filter) to 64. May be fractional [default: 10]
    #[arg(long, value_name = "BITS", allow_negative_numbers = true, help_heading = SETTINGS)]
    bits_per_key: Option<f64>,
    /// The kind of filter [default: bloom]
    #[arg(long, value_name = "KIND", ignore_case = true, help_heading = SETTINGS,
        value_parser = create_enum_parser(FilterKind::ALL, FilterKind::name))]
    filter: Option<FilterKind>,
    /// The number of hash functions of a bloom or classic filter, from 1 to 32 [default: best]
    #[arg(long, value_name = "COUNT", value_parser = parse_hash_count, help_heading = SETTINGS)]
    hashes: Option<OrDefault<u32>>,
    /// How filter memory is divided among SSTables: uniform, monkey, adaptive, skip-last-level, or bits by level such as 14/12/9 [default: uniform]
    #[arg(long, value_name = "POLICY", value_parser = parse_allocation, help_heading = SETTINGS)]
    allocation: Option<Allocation>,
    /// The prefix extractor, which lets prefix scans skip SSTables: fixed:LENGTH, or up-to:BYTE such as up-to:/ [default: none]
    #[arg(long, value_name = "RULE", value_parser = parse_prefix_rule, help_heading = SETTINGS)]
    prefix_filter: Option<OrDefault<PrefixRule>>,
    /// Range filter bits per key, from 0 (none) to 64. It lets a scan skip the SSTables that have no key in its range [default: 0]
    #[arg(long, value_name = "BITS", allow_negative_numbers = true, help_heading = SETTINGS)]
    range_filter_bits_per_key: Option<f64>,
    /// A hard limit on the memory of loaded filters [default: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_optional_size, help_heading = SETTINGS)]
    filter_memory_bytes: Option<OrDefault<u64>>,
    /// The size of one memtable [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = SETTINGS)]
    memtable_bytes: Option<u64>,
    /// The target size of an SSTable that compaction writes, or 0 for the default [default: the memtable's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = SETTINGS)]
    table_bytes: Option<u64>,
    /// The size of a data block [default: 4KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = SETTINGS)]
    block_bytes: Option<u64>,
    /// The size ratio between adjacent levels [default: 10]
    #[arg(long, value_name = "RATIO", help_heading = SETTINGS)]
    size_ratio: Option<u32>,
    /// The number of level 0 SSTables that triggers a compaction [default: 4]
    #[arg(long, value_name = "COUNT", help_heading = SETTINGS)]
    level0_tables: Option<u32>,
    /// The compaction policy. `tiered` has lower write amplification and higher read amplification, and `lazy-leveled` lies between [default: leveled]
    #[arg(long, value_name = "POLICY", ignore_case = true, help_heading = SETTINGS,
        value_parser = create_enum_parser(Compaction::ALL, Compaction::name))]
    compaction: Option<Compaction>,
    /// Which SSTable of a full level `leveled` compaction merges into the next [default: least-overlap]
    #[arg(long, value_name = "PICKER", ignore_case = true, help_heading = SETTINGS,
        value_parser = create_enum_parser(CompactionPicker::ALL, CompactionPicker::name))]
    compaction_picker: Option<CompactionPicker>,
    /// The compression of data blocks and blobs: none, lz4, zstd, or zstd:LEVEL from 1 to 22. Zstandard needs a build with the cargo feature `zstd` [default: none]
    #[arg(long, value_name = "KIND", value_parser = parse_compression, help_heading = SETTINGS)]
    compression: Option<Compression>,
    /// The length from which a value is stored apart from its key, as a blob, or `none` to store all values in the SSTables [default: 2KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_optional_size, help_heading = SETTINGS)]
    blob_threshold_bytes: Option<OrDefault<u64>>,
    /// What `merge` does with an operand: add-i64, append, or none to refuse it [default: none]
    #[arg(long, value_name = "NAME", value_parser = parse_merge_operator, help_heading = SETTINGS)]
    merge_operator: Option<OrDefault<MergeOperator>>,
    /// The time to live of each value that is written without one, such as 10m or 7d [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_optional_ttl, help_heading = SETTINGS)]
    default_ttl: Option<OrDefault<Duration>>,
}

pub fn set_if_given<O, T>(options: O, value: Option<T>, setter: fn(O, T) -> O) -> O {
    value.into_iter().fold(options, setter)
}

impl SettingFlags {
    /// Parses `arguments` such as `--bits-per-key=5`, which come from a script or a sweep axis.
    pub fn parse(arguments: impl IntoIterator<Item = String>) -> Result<Self, clap::Error> {
        let parser = Command::new("").no_binary_name(true).disable_help_flag(true);
        Self::from_arg_matches(&Self::augment_args(parser).try_get_matches_from(arguments)?)
    }

    /// Returns the first given flag that applies only to new SSTables or writes, and the subcommand
    /// that applies or stores it. `--filter-memory-bytes` also applies to a read-only store.
    pub fn find_write_only_flag(&self) -> Option<(&'static str, &'static str)> {
        let flags = [
            (self.bits_per_key.is_some(), "--bits-per-key", "refilter"),
            (self.filter.is_some(), "--filter", "refilter"),
            (self.hashes.is_some(), "--hashes", "refilter"),
            (self.allocation.is_some(), "--allocation", "refilter"),
            (self.prefix_filter.is_some(), "--prefix-filter", "refilter"),
            (self.range_filter_bits_per_key.is_some(), "--range-filter-bits-per-key", "refilter"),
            (self.memtable_bytes.is_some(), "--memtable-bytes", "compact"),
            (self.table_bytes.is_some(), "--table-bytes", "compact"),
            (self.block_bytes.is_some(), "--block-bytes", "compact"),
            (self.size_ratio.is_some(), "--size-ratio", "compact"),
            (self.level0_tables.is_some(), "--level0-tables", "compact"),
            (self.compaction.is_some(), "--compaction", "compact"),
            (self.compaction_picker.is_some(), "--compaction-picker", "configure"),
            (self.compression.is_some(), "--compression", "compact"),
            (self.blob_threshold_bytes.is_some(), "--blob-threshold-bytes", "compact"),
            (self.merge_operator.is_some(), "--merge-operator", "configure"),
            (self.default_ttl.is_some(), "--default-ttl", "configure"),
        ];
        flags
            .into_iter()
            .find_map(|(is_given, flag, subcommand)| is_given.then_some((flag, subcommand)))
    }

    pub fn apply_to(&self, options: Options) -> Options {
        let table_bytes = self.table_bytes.map(|bytes| Some(bytes).filter(|&bytes| bytes > 0));
        let options = set_if_given(options, self.bits_per_key, Options::bits_per_key);
        let options = set_if_given(options, self.filter, Options::filter);
        let options = set_if_given(options, self.hashes, Options::hashes);
        let options = set_if_given(options, self.allocation.clone(), Options::allocation);
        let options = set_if_given(options, self.prefix_filter, Options::prefix_filter);
        let options = set_if_given(
            options,
            self.range_filter_bits_per_key,
            Options::range_filter_bits_per_key,
        );
        let options = set_if_given(options, self.filter_memory_bytes, Options::filter_memory_bytes);
        let options = set_if_given(options, self.memtable_bytes, Options::memtable_bytes);
        let options = set_if_given(options, table_bytes, Options::table_bytes);
        let options = set_if_given(options, self.block_bytes, Options::block_bytes);
        let options = set_if_given(options, self.size_ratio, Options::size_ratio);
        let options = set_if_given(options, self.level0_tables, Options::level0_tables);
        let options = set_if_given(options, self.compaction, Options::compaction);
        let options = set_if_given(options, self.compaction_picker, Options::compaction_picker);
        let options =
            set_if_given(options, self.get_blob_threshold(), Options::blob_threshold_bytes);
        let options = set_if_given(options, self.merge_operator.clone(), Options::merge_operator);
        let options = set_if_given(options, self.default_ttl, Options::ttl);
        set_if_given(options, self.compression, Options::compression)
    }

    /// Refuses a flag that only a whole store can have.
    pub fn to_keyspace_options(&self) -> anyhow::Result<KeyspaceOptions> {
        let store_flags = [
            (self.hashes.is_some(), "--hashes"),
            (self.allocation.is_some(), "--allocation"),
            (self.filter_memory_bytes.is_some(), "--filter-memory-bytes"),
            (self.memtable_bytes.is_some(), "--memtable-bytes"),
            (self.table_bytes.is_some(), "--table-bytes"),
            (self.size_ratio.is_some(), "--size-ratio"),
            (self.level0_tables.is_some(), "--level0-tables"),
            (self.compaction.is_some(), "--compaction"),
            (self.compaction_picker.is_some(), "--compaction-picker"),
        ];
        if let Some((_, flag)) = store_flags.into_iter().find(|&(is_given, _)| is_given) {
            anyhow::bail!("`{flag}` is a setting of the whole store; give it without --keyspace");
        }
        let options = set_if_given(KeyspaceOptions::new(), self.filter, KeyspaceOptions::filter);
        let options = set_if_given(options, self.bits_per_key, KeyspaceOptions::bits_per_key);
        let options = set_if_given(options, self.prefix_filter, KeyspaceOptions::prefix_filter);
        let options = set_if_given(
            options,
            self.range_filter_bits_per_key,
            KeyspaceOptions::range_filter_bits_per_key,
        );
        let options = set_if_given(options, self.block_bytes, KeyspaceOptions::block_bytes);
        let options = set_if_given(options, self.compression, KeyspaceOptions::compression);
        let options =
            set_if_given(options, self.get_blob_threshold(), KeyspaceOptions::blob_threshold_bytes);
        let options =
            set_if_given(options, self.merge_operator.clone(), KeyspaceOptions::merge_operator);
        Ok(set_if_given(options, self.default_ttl, KeyspaceOptions::ttl))
    }

    fn get_blob_threshold(&self) -> Option<u64> {
        self.blob_threshold_bytes.map(|bytes| bytes.unwrap_or(u64::MAX))
    }

    pub fn has_merge_operator(&self) -> bool {
        matches!(self.merge_operator, Some(Some(_)))
    }
}
