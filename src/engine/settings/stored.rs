//! The settings that the manifest stores.

use std::time::Duration;

use super::allocation::Allocation;
use super::choices::{Compaction, CompactionPicker};
use super::merge_operator::MergeOperator;
use crate::coding::Decoder;
use crate::engine::format::{
    Compression, DecodeError, DecodeResult, Field, MIN_BLOB_BYTES, require, tagged_fields,
};
use crate::error::{Result, check_range};
use crate::filter::{FilterKind, FilterSpec, PrefixRule, check_bits_per_key};

/// Declares each setting once, with its tag in the manifest and its default.
macro_rules! stored_settings {
    ($($tag:literal => $(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
    /// The options that a store persists. [`Options`](crate::Options) describes each.
    #[derive(Clone, Debug, PartialEq)]
    #[non_exhaustive]
    #[allow(missing_docs)]
    pub struct Settings {
        $($(#[$doc])* pub $name: $type,)*
    }

    impl Default for Settings {
        fn default() -> Self {
            Self { $($name: $default,)* }
        }
    }

    tagged_fields!(Settings, if is_valid { $($tag => $name,)* });

    /// The settings that the caller of an open has set, or those that a keyspace has of its own.
        #[derive(Clone, Debug, Default, PartialEq)]
    pub struct SettingsOverrides {
        $(pub $name: Option<$type>,)*
    }

    impl SettingsOverrides {
        /// Returns `stored` with these overrides, or an error for a setting outside its range.
        pub fn apply_to(&self, stored: &Settings) -> Result<Settings> {
            let settings = Settings { $($name: self.$name.as_ref().unwrap_or(&stored.$name).clone(),)* };
            settings.check().map(|()| settings)
        }

            /// Returns these overrides with those of `newer` on top.
            pub fn update_with(&self, newer: &Self) -> Self {
                Self { $($name: newer.$name.as_ref().or(self.$name.as_ref()).cloned(),)* }
            }
        }

        /// `| the tags that are set: list | settings |`
        impl Field for SettingsOverrides {
            fn encode(&self, out: &mut Vec<u8>) {
                let tags = [$(self.$name.as_ref().map(|_| $tag),)*];
                Vec::<u64>::from_iter(tags.into_iter().flatten()).encode(out);
                Settings { $($name: self.$name.clone().unwrap_or($default),)* }.encode(out);
            }

            fn decode(input: &mut Decoder) -> DecodeResult<Self> {
                let (tags, settings): (Vec<u64>, Settings) = Field::decode(input)?;
                Ok(Self { $($name: tags.contains(&$tag).then_some(settings.$name),)* })
            }
        }
    };
}

stored_settings! {
    2 => bits_per_key: f64 = 10.0,
    4 => filter: FilterKind = FilterKind::Bloom,
    6 => /** `None` is the optimal number. */ hashes: Option<u32> = None,
    8 => allocation: Allocation = Allocation::Uniform,
    10 => prefix_filter: Option<PrefixRule> = None,
    12 => /** `None` is no limit. */ filter_memory_bytes: Option<u64> = None,
    13 => /** Zero is no range filter. */ range_filter_bits_per_key: f64 = 0.0,
    14 => memtable_bytes: u64 = 64 << 20,
    16 => /** `None` is the memtable's size. */ table_bytes: Option<u64> = None,
    18 => block_bytes: u64 = 4 << 10,
    20 => size_ratio: u32 = 10,
    22 => level0_tables: u32 = 4,
    24 => compaction: Compaction = Compaction::Leveled,
    25 => compaction_picker: CompactionPicker = CompactionPicker::LeastOverlap,
    26 => compression: Compression = Compression::None,
    28 => blob_threshold_bytes: u64 = 2 << 10,
    30 => merge_operator: Option<MergeOperator> = None,
    32 => ttl: Option<Duration> = None,
}

impl Settings {
    /// The size at which compaction cuts its output.
    pub fn effective_table_bytes(&self) -> u64 {
        self.table_bytes.unwrap_or(self.memtable_bytes)
    }

    /// About the size of the input that one compaction takes from level 0.
    pub(crate) fn level0_bytes(&self) -> u64 {
        self.memtable_bytes * u64::from(self.level0_tables)
    }

    pub(crate) fn filter_spec(&self) -> FilterSpec {
        let Self { bits_per_key, hashes, .. } = *self;
        FilterSpec { kind: self.filter, bits_per_key, hashes, prefix: self.prefix_filter }
    }

    /// Whether filters that were planned under `earlier` still satisfy these settings.
    pub(crate) fn accepts_filters_of(&self, earlier: &Self) -> bool {
        let limit = |settings: &Self| settings.filter_memory_bytes.unwrap_or(u64::MAX);
        (self.filter_spec(), &self.allocation) == (earlier.filter_spec(), &earlier.allocation)
            && limit(self) >= limit(earlier)
    }

    /// The settings to store. A custom allocation is code, so the allocation in `stored` is kept.
    pub(crate) fn to_storable(&self, stored: &Self) -> Self {
        let is_custom = matches!(self.allocation, Allocation::Custom(_));
        let allocation = if is_custom { stored } else { self }.allocation.clone();
        Self { allocation, ..self.clone() }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.check().is_ok()
    }

    fn check(&self) -> Result<()> {
        self.filter_spec().check()?;
        check_bits_per_key("range_filter_bits_per_key", self.range_filter_bits_per_key)?;
        self.allocation.check()?;
        self.compression.check()?;
        self.merge_operator.iter().try_for_each(MergeOperator::check)?;
        check_range(
            "blob_threshold_bytes",
            self.blob_threshold_bytes,
            MIN_BLOB_BYTES as u64..=u64::MAX,
        )?;
        check_range("memtable_bytes", self.memtable_bytes, 1 << 10..=4 << 30)?;
        check_range("table_bytes", self.effective_table_bytes(), 1 << 10..=64 << 30)?;
        check_range("block_bytes", self.block_bytes, 64..=16 << 20)?;
        check_range("size_ratio", self.size_ratio, 2..=1000)?;
        check_range("level0_tables", self.level0_tables, 1..=1000)
    }
}

/// `| kind: u8 | for `PerLevel`, a list of f64 |`
impl Field for Allocation {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Uniform | Self::Custom(_) => out.push(0),
            Self::Monkey => out.push(1),
            Self::Adaptive => out.push(2),
            Self::SkipLastLevel => out.push(3),
            Self::PerLevel(bits) => {
                out.push(4);
                bits.encode(out);
            }
        }
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Ok(match require(input.u8())? {
            0 => Self::Uniform,
            1 => Self::Monkey,
            2 => Self::Adaptive,
            3 => Self::SkipLastLevel,
            4 => Self::PerLevel(Field::decode(input)?),
            _ => return Err(DecodeError::Unsupported),
        })
    }
}

/// Stores an enum as the index of its variant in `ALL`.
macro_rules! choice_field {
    ($($choice:ty),*) => {$(
        impl Field for $choice {
            fn encode(&self, out: &mut Vec<u8>) {
                out.push(*self as u8);
            }

            fn decode(input: &mut Decoder) -> DecodeResult<Self> {
                let index = usize::from(require(input.u8())?);
                Self::ALL.get(index).copied().ok_or(DecodeError::Unsupported)
            }

            fn is_omitted(&self) -> bool {
                *self == Self::default()
            }
        }
    )*};
}

choice_field!(Compaction, CompactionPicker);
