//! Data sets and their keys. Each key follows from a number.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// Numbers from here up are never stored. Their keys lie among the stored ones.
pub const ABSENT: u64 = 1 << 39;
const LARGE_VALUE_PERIOD: usize = 10;
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shape {
    Random,
    Ycsb,
    Url,
    Sequential,
}

const SHAPES: [(&str, Shape); 4] = [
    ("random", Shape::Random),
    ("ycsb", Shape::Ycsb),
    ("url", Shape::Url),
    ("sequential", Shape::Sequential),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Data {
    pub shape: Shape,
    pub keys: u64,
    pub value_bytes: usize,
    /// In a mixed data set, the size that one value in `LARGE_VALUE_PERIOD` has instead.
    pub large_value_bytes: Option<usize>,
    memtable_kib: Option<u64>,
    /// Whether the stores compress, and each value is such that LZ4 about halves it.
    #[serde(skip)]
    pub lz4: bool,
    /// Whether each key has different noise, so that even a block of many values is incompressible.
    #[serde(skip)]
    pub distinct_noise: bool,
}

impl FromStr for Data {
    type Err = anyhow::Error;

    /// `SHAPE:KEYS`, and optionally `:VALUE_BYTES` and then `:MEMTABLE_KIB`, such as `url:100k` or `random:5m:8`.
    /// `VALUE_BYTES` of a mixed data set is `SMALL+LARGE`, such as `100+65536`.
    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<_> = text.split(':').collect();
        let (shape, keys, value_bytes, memtable_kib) = match parts[..] {
            [shape, keys] => (shape, keys, "100", None),
            [shape, keys, value_bytes] => (shape, keys, value_bytes, None),
            [shape, keys, value_bytes, kib] => (shape, keys, value_bytes, Some(kib.parse()?)),
            _ => bail!("write SHAPE:KEYS[:VALUE_BYTES[:MEMTABLE_KIB]]"),
        };
        let shape = SHAPES.iter().find(|(name, _)| *name == shape);
        let shape = shape.context("the shapes are random, ycsb, url and sequential")?.1;
        let keys = keys.replace('k', "000").replace('m', "000000").parse()?;
        let (value_bytes, large_value_bytes) = match value_bytes.split_once('+') {
            Some((small, large)) => (small.parse()?, Some(large.parse()?)),
            None => (value_bytes.parse()?, None),
        };
        let data = Self {
            shape,
            keys,
            value_bytes,
            large_value_bytes,
            memtable_kib,
            lz4: false,
            distinct_noise: false,
        };
        ensure!(
            value_bytes >= 8
                && (value_bytes..=MAX_VALUE_BYTES).contains(&data.get_max_value_bytes()),
            "VALUE_BYTES must be from 8 to {MAX_VALUE_BYTES}, with the smaller size first in SMALL+LARGE"
        );
        let min_key_count = data.get_min_key_count();
        ensure!(keys >= min_key_count, "KEYS is {keys}; expected at least {min_key_count}");
        Ok(data)
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", SHAPES[self.shape as usize].0)?;
        match self.keys {
            keys if keys % 1_000_000 == 0 => write!(f, "{}m", keys / 1_000_000),
            keys if keys % 1000 == 0 => write!(f, "{}k", keys / 1000),
            keys => write!(f, "{keys}"),
        }?;
        match (self.value_bytes, self.large_value_bytes, self.memtable_kib) {
            (100, None, None) => Ok(()),
            (value_bytes, None, _) => write!(f, ":{value_bytes}"),
            (small, Some(large), _) => write!(f, ":{small}+{large}"),
        }?;
        self.memtable_kib.map_or(Ok(()), |kib| write!(f, ":{kib}"))
    }
}

/// SplitMix64's finaliser, which maps distinct numbers to distinct numbers.
pub fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let number = (number ^ number >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    number ^ number >> 31
}

/// YCSB's hash: the absolute value of the signed FNV-1a hash.
pub fn fnv(number: u64) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3);
    (number.to_le_bytes().iter().fold(0xCBF2_9CE4_8422_2325, step) as i64).unsigned_abs()
}

impl Data {
    /// The size of the value of key `number`, which an overwrite does not change.
    #[inline]
    pub fn get_value_bytes(self, number: u64) -> usize {
        match self.large_value_bytes {
            // The second `mix` makes the size independent of the key's bytes.
            Some(large) if (mix(mix(number)) as usize).is_multiple_of(LARGE_VALUE_PERIOD) => large,
            _ => self.value_bytes,
        }
    }

    pub fn get_max_value_bytes(self) -> usize {
        self.large_value_bytes.unwrap_or(self.value_bytes)
    }

    pub fn get_mean_value_bytes(self) -> u64 {
        let period_bytes = (LARGE_VALUE_PERIOD - 1) * self.value_bytes + self.get_max_value_bytes();
        (period_bytes / LARGE_VALUE_PERIOD) as u64
    }

    /// 1,000 keys, or fewer where those would exceed 4 MiB.
    fn get_min_key_count(self) -> u64 {
        ((4 << 20) / self.get_mean_value_bytes()).clamp(20, 1000)
    }

    /// Multiplies the key count by `factor`, to no less than the minimum.
    pub fn scale_key_count(&mut self, factor: f64) {
        self.keys = ((self.keys as f64 * factor).round() as u64).max(self.get_min_key_count());
    }

    /// 1 MiB for a small store, so that it has tables.
    pub fn memtable_bytes(self) -> u64 {
        let is_small = self.keys * (self.get_mean_value_bytes() + 16) < 50 << 20;
        self.memtable_kib.unwrap_or(if is_small { 1 << 10 } else { 64 << 10 }) << 10
    }

    /// About the size of all keys and values.
    pub fn bytes(self) -> u64 {
        let mut key = Vec::new();
        (0..1000).for_each(|number| self.push_key(number, &mut key));
        self.keys * (key.len() as u64 / 1000 + self.get_mean_value_bytes())
    }

    pub fn push_key(self, number: u64, out: &mut Vec<u8>) {
        let mut digits = core::fmt::NumBuffer::new();
        match self.shape {
            Shape::Random => {
                out.extend(mix(number).to_be_bytes());
                out.extend(mix(!number).to_be_bytes());
            }
            Shape::Ycsb => {
                out.extend(b"user");
                out.extend(fnv(number).format_into(&mut digits).as_bytes());
            }
            Shape::Url => {
                const SITES: [&str; 4] =
                    ["docs.example.com", "www.example.com", "shop.example.net", "www.example.org"];
                const PATHS: [&str; 4] = [
                    "articles/archive/",
                    "catalogue/products/",
                    "catalogue/reviews/",
                    "users/profiles/",
                ];
                let choice = mix(!number) as usize;
                for part in
                    ["https://", SITES[choice % 4], "/en-gb/", PATHS[choice / 4 % 4], "section-"]
                {
                    out.extend(part.as_bytes());
                }
                out.extend((choice as u64 / 16 % 40).format_into(&mut digits).as_bytes());
                out.extend(b"/item-");
                // Multiplying by an odd number is one to one in 40 bits.
                out.extend(
                    (number.wrapping_mul(0x9E_3779_B97F) % (1 << 40))
                        .format_into(&mut digits)
                        .as_bytes(),
                );
                out.extend(b".html");
            }
            Shape::Sequential => {
                let place = if number < ABSENT { 2 * number } else { 2 * (number - ABSENT) + 1 };
                out.extend(u128::from(place).to_be_bytes());
            }
        }
    }
}
