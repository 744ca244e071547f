//! Calls on `Options` as data, so that the shrinker can remove those that a failure does not need.

use std::time::Duration;

use fastrand::Rng;
use skipstone::{
    Allocation, Background, Cache, Compaction, CompactionPicker, Compression, Durability,
    FilterKind, KeyspaceOptions, Options, PrefixRule,
};

/// Defines one variant for each method of a builder.
macro_rules! define_settings {
    ($name:ident, $apply:ident, $builder:ty: $($variant:ident($argument:ty) => $method:ident,)*) => {
        #[derive(Clone, Debug)]
        pub enum $name {
            $($variant($argument),)*
        }

        /// Returns `options` with each of `settings` applied.
        pub fn $apply(options: &$builder, settings: &[$name]) -> $builder {
            settings.iter().cloned().fold(options.clone(), |options, setting| match setting {
                $($name::$variant(argument) => options.$method(argument),)*
            })
        }
    };
}

trait SharedCacheOption {
    /// Every store that is opened with the result shares one cache.
    fn set_shared_cache_bytes(self, capacity_bytes: Option<u64>) -> Self;
}

impl SharedCacheOption for Options {
    fn set_shared_cache_bytes(self, capacity_bytes: Option<u64>) -> Self {
        match capacity_bytes {
            Some(capacity_bytes) => self.cache(&Cache::new(capacity_bytes)),
            None => self,
        }
    }
}

define_settings! {
    Setting, apply_settings, Options:
    RangeFilterBitsPerKey(f64) => range_filter_bits_per_key,
    BitsPerKey(f64) => bits_per_key,
    Filter(FilterKind) => filter,
    Hashes(Option<u32>) => hashes,
    Allocation(Allocation) => allocation,
    PrefixFilter(Option<PrefixRule>) => prefix_filter,
    FilterMemoryBytes(Option<u64>) => filter_memory_bytes,
    MemtableBytes(u64) => memtable_bytes,
    TableBytes(Option<u64>) => table_bytes,
    BlockBytes(u64) => block_bytes,
    SizeRatio(u32) => size_ratio,
    Level0Tables(u32) => level0_tables,
    Compaction(Compaction) => compaction,
    CompactionPicker(CompactionPicker) => compaction_picker,
    Compression(Compression) => compression,
    BlobThresholdBytes(u64) => blob_threshold_bytes,
    CacheBytes(u64) => cache_bytes,
    SharedCacheBytes(Option<u64>) => set_shared_cache_bytes,
    MemoryBytes(Option<u64>) => memory_bytes,
    Durability(Durability) => durability,
    Background(Background) => background,
    BackgroundThreadCount(u32) => background_thread_count,
    Ttl(Option<Duration>) => ttl,
}

define_settings! {
    KeyspaceSetting, apply_keyspace_settings, KeyspaceOptions:
    RangeFilterBitsPerKey(f64) => range_filter_bits_per_key,
    BitsPerKey(f64) => bits_per_key,
    Filter(FilterKind) => filter,
    PrefixFilter(Option<PrefixRule>) => prefix_filter,
    BlockBytes(u64) => block_bytes,
    Compression(Compression) => compression,
    BlobThresholdBytes(u64) => blob_threshold_bytes,
    Ttl(Option<Duration>) => ttl,
}

/// Returns random values for a random subset of a keyspace's options, except `ttl`.
pub fn generate_keyspace_settings(random: &mut Rng) -> Vec<KeyspaceSetting> {
    let settings = [generate_filter_settings(random), generate_tree_settings(random)].concat();
    let convert_setting = |setting| match setting {
        Setting::BitsPerKey(bits) => Some(KeyspaceSetting::BitsPerKey(bits)),
        Setting::Filter(kind) => Some(KeyspaceSetting::Filter(kind)),
        Setting::PrefixFilter(rule) => Some(KeyspaceSetting::PrefixFilter(rule)),
        Setting::RangeFilterBitsPerKey(bits) => Some(KeyspaceSetting::RangeFilterBitsPerKey(bits)),
        Setting::BlockBytes(bytes) => Some(KeyspaceSetting::BlockBytes(bytes)),
        Setting::Compression(compression) => Some(KeyspaceSetting::Compression(compression)),
        Setting::BlobThresholdBytes(bytes) => Some(KeyspaceSetting::BlobThresholdBytes(bytes)),
        _ => None,
    };
    settings.into_iter().filter_map(convert_setting).filter(|_| random.u8(..3) == 0).collect()
}

/// Returns a random value for each filter option.
pub fn generate_filter_settings(random: &mut Rng) -> Vec<Setting> {
    let allocations = [
        Allocation::Uniform,
        Allocation::Monkey,
        Allocation::Adaptive,
        Allocation::SkipLastLevel,
        Allocation::PerLevel(vec![20.0, 0.0, 5.5]),
        Allocation::custom(|tables| tables.iter().map(|table| (table.keys % 9) as f64).collect()),
    ];
    let prefix_rules = [
        None,
        Some(PrefixRule::Fixed(1)),
        Some(PrefixRule::Fixed(2)),
        Some(PrefixRule::Fixed(21)),
        Some(PrefixRule::UpTo(0xFF)),
        Some(PrefixRule::UpTo(0)),
    ];
    vec![
        Setting::BitsPerKey(random.choice([0.0, 0.1, 3.5, 24.0, 64.0]).unwrap()),
        Setting::Filter(*random.choice(FilterKind::ALL).unwrap()),
        Setting::Hashes(random.bool().then(|| random.u32(1..=32))),
        Setting::Allocation(random.choice(allocations).unwrap()),
        Setting::PrefixFilter(random.choice(prefix_rules).unwrap()),
        Setting::RangeFilterBitsPerKey(random.choice([0.0, 0.1, 8.0, 16.0, 64.0, 64.0]).unwrap()),
        Setting::FilterMemoryBytes(random.choice([None, None, Some(0), Some(1000)]).unwrap()),
    ]
}

/// Returns a random value for each option that does not concern filters.
pub fn generate_tree_settings(random: &mut Rng) -> Vec<Setting> {
    let backgrounds = [Background::Inline, Background::Manual, Background::Threads];
    vec![
        Setting::MemtableBytes(random.choice([1024, 1024, 4096, 300_000]).unwrap()),
        Setting::TableBytes(random.choice([None, Some(1024)]).unwrap()),
        Setting::BlockBytes(random.choice([64, 256, 4096]).unwrap()),
        Setting::SizeRatio(random.u32(2..5)),
        Setting::Level0Tables(random.u32(1..5)),
        Setting::Compaction(*random.choice(Compaction::ALL).unwrap()),
        Setting::CompactionPicker(*random.choice(CompactionPicker::ALL).unwrap()),
        Setting::Compression(*random.choice(Compression::ALL).unwrap()),
        Setting::BlobThresholdBytes(random.choice([32, 32, 500, 2048, u64::MAX]).unwrap()),
        Setting::CacheBytes(random.choice([0, 2000, 8000, 1 << 20]).unwrap()),
        Setting::SharedCacheBytes(random.choice([None, None, None, Some(4000)]).unwrap()),
        Setting::MemoryBytes(
            random.choice([None, None, None, Some(0), Some(3000), Some(20_000)]).unwrap(),
        ),
        Setting::Durability(random.choice([Durability::Buffered, Durability::Synced]).unwrap()),
        Setting::Background(random.choice(backgrounds).unwrap()),
        Setting::BackgroundThreadCount(random.choice([1, 100]).unwrap()),
    ]
}
