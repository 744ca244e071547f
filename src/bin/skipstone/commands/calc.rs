//! `calc`: solves a classic Bloom filter's formula for the missing parameters.
//!
//! With `m` bits, `n` keys and `k` hashes, the false-positive rate is `(1 - e^(-kn/m))^k`.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use skipstone::FilterKind;
use skipstone::filter::{classic_bits_per_key, classic_log_rate};

use crate::input::numbers;
use crate::output::json;
use crate::output::json::Format;
use crate::output::report::{self, EMPTY_CELL, count, format_percent};

const MAX_HASH_COUNT: u32 = 1000;
const MAX_BITS: f64 = (1_u64 << 62) as f64;
/// Each filter kind is sized for an SSTable with the maximum number of keys.
const MAX_TABLE_KEY_COUNT: u32 = 1 << 20;
/// The maximum ratio between two rounded parameters that count as consistent.
const TOLERANCE: f64 = 1.05;

#[derive(Args)]
pub struct Calc {
    /// The number of keys, such as 200M or 1e6
    #[arg(long, value_name = "COUNT", value_parser = numbers::parse_grouped_count)]
    keys: Option<u64>,
    /// The filter's size: in bits, such as 2G, or in bytes, such as 240MB
    #[arg(long, value_name = "SIZE", value_parser = parse_bit_count)]
    bits: Option<u64>,
    /// The filter's size per key
    #[arg(long, value_name = "BITS")]
    bits_per_key: Option<f64>,
    /// The number of hash functions [default: optimal]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_HASH_COUNT)))]
    hashes: Option<u32>,
    /// The false-positive rate, such as 1% or 0.001
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f64>,
    #[command(flatten)]
    format: Format,
}

fn parse_bit_count(text: &str) -> Result<u64, &'static str> {
    match text.trim_end().as_bytes() {
        [.., b'b'] => {
            Err("the suffix `b` could mean bits or bytes; use 240M for bits, or 240MB for bytes")
        }
        [.., b'B'] => text
            .parse()
            .ok()
            .and_then(|ByteSize(bytes)| bytes.checked_mul(8))
            .ok_or("expected a size such as 240MB"),
        _ => numbers::parse_grouped_count(text),
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = numbers::parse_fraction(text).ok().filter(|&rate| rate > 0.0 && rate < 1.0);
    rate.ok_or("expected a rate above 0 and below 1, such as 0.01 or 1%")
}

fn compute_rate(bits_per_key: f64, hashes: u32) -> f64 {
    classic_log_rate(bits_per_key, hashes).exp()
}

/// The number of hashes that minimizes `cost`.
fn find_best_hash_count(cost: impl Fn(u32) -> f64) -> u32 {
    (1..=MAX_HASH_COUNT).min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(1)
}

struct Solution {
    keys: Option<u64>,
    bits: Option<u64>,
    bits_per_key: f64,
    hashes: u32,
    rate: f64,
}

impl Calc {
    /// The bits per key, if the flags fix them.
    fn derive_bits_per_key(&self) -> Result<Option<f64>> {
        ensure!(
            self.keys != Some(0) && self.bits != Some(0),
            "--{} is 0, but a filter needs at least one key and one bit",
            if self.keys == Some(0) { "keys" } else { "bits" }
        );
        ensure!(
            self.bits_per_key.is_none_or(|bits| bits > 0.0 && bits.is_finite()),
            "--bits-per-key is {}, but must be finite and above 0",
            self.bits_per_key.unwrap_or_default()
        );
        let ratio = self.bits.zip(self.keys).map(|(bits, keys)| bits as f64 / keys as f64);
        if let Some((ratio, given)) = ratio.zip(self.bits_per_key) {
            ensure!(
                ratio.max(given) <= TOLERANCE * ratio.min(given),
                "--bits divided by --keys is {ratio:.2}, not {given}. Omit one of --bits, --keys and --bits-per-key"
            );
        }
        Ok(ratio.or(self.bits_per_key))
    }

    fn solve(&self) -> Result<Solution> {
        let (bits_per_key, hashes) = match (self.derive_bits_per_key()?, self.rate) {
            (None, None) => bail!(
                "missing parameters: expected --rate, or --bits-per-key, or both --keys and --bits"
            ),
            (None, Some(rate)) => {
                let hashes = self.hashes.unwrap_or_else(|| {
                    find_best_hash_count(|hashes| classic_bits_per_key(rate, hashes))
                });
                (classic_bits_per_key(rate, hashes), hashes)
            }
            (Some(size), target_rate) => {
                let meets_target = |&hashes: &u32| {
                    target_rate.is_some_and(|target_rate| compute_rate(size, hashes) <= target_rate)
                };
                let fewest = || (1..=MAX_HASH_COUNT).find(meets_target);
                (
                    size,
                    self.hashes.or_else(fewest).unwrap_or_else(|| {
                        find_best_hash_count(|hashes| classic_log_rate(size, hashes))
                    }),
                )
            }
        };
        let rate = compute_rate(bits_per_key, hashes);
        if let Some(target_rate) = self.rate {
            let (found, is_fixed) = (format_percent(Some(rate)), self.hashes.is_some());
            ensure!(
                rate <= TOLERANCE * target_rate && (!is_fixed || target_rate <= TOLERANCE * rate),
                "{bits_per_key:.2} bits per key give {found} with {} hashes, not {}. Omit one flag",
                if is_fixed { hashes.to_string() } else { "the optimal number of".into() },
                format_percent(Some(target_rate)),
            );
        }
        let bits = self
            .bits
            .map(|bits| bits as f64)
            .or(self.keys.map(|keys| (keys as f64 * bits_per_key).ceil()));
        let keys =
            self.keys.map(|keys| keys as f64).or(bits.map(|bits| (bits / bits_per_key).floor()));
        ensure!(
            bits_per_key < MAX_BITS && bits.into_iter().chain(keys).all(|amount| amount < MAX_BITS),
            "the filter is too large: at {bits_per_key:.3e} bits per key, its bit count or key count exceeds 2^62"
        );
        ensure!(
            rate > 0.0 && (hashes < MAX_HASH_COUNT || self.hashes.is_some()),
            "the false-positive rate at {bits_per_key:.2} bits per key is too small to compute; use fewer bits"
        );
        ensure!(
            keys != Some(0.0),
            "--bits is {}, but one key needs {bits_per_key:.1} bits",
            self.bits.unwrap_or_default()
        );
        Ok(Solution {
            keys: keys.map(|keys| keys as u64),
            bits: bits.map(|bits| bits as u64),
            bits_per_key,
            hashes,
            rate,
        })
    }
}

pub fn run(args: &Calc, out: &mut impl Write) -> Result<()> {
    let Solution { keys, bits, bits_per_key, hashes, rate } = args.solve()?;
    let kinds = FilterKind::ALL
        .iter()
        .map(|&kind| (kind.name(), kind.bits_per_key_for(MAX_TABLE_KEY_COUNT, rate)));
    let floor = Some(rate.log2().abs()).filter(|bits| bits.is_finite());
    let bytes =
        |bits_per_key: Option<f64>| Some((keys? as f64 * bits_per_key? / 8.0).ceil() as u64);
    if args.format.json {
        let kind =
            |(name, bits)| json!({ "filter": name, "bits_per_key": bits, "bytes": bytes(bits) });
        let object = json!({
            "keys": keys,
            "bits": bits,
            "hashes": hashes,
            "rate": rate,
            "bits_per_key": bits_per_key,
            "bytes": bits.map(|bits| bits.div_ceil(8)),
            "kinds": Vec::from_iter(kinds.map(kind)),
            "floor_bits_per_key": floor,
        });
        return json::print(out, object);
    }

    let size = |bytes: u64| ByteSize(bytes).display().si().to_string();
    let mut lines = Vec::from_iter(keys.map(|keys| ("keys", count(keys))));
    lines.extend(
        bits.map(|bits| ("bits", format!("{}, which is {}", count(bits), size(bits.div_ceil(8))))),
    );
    lines.extend([
        ("bits per key", format!("{bits_per_key:.2}")),
        ("hashes", hashes.to_string()),
        ("rate", format_percent(Some(rate))),
    ]);
    lines.iter().try_for_each(|(name, value)| writeln!(out, "{name:12}  {value}"))?;
    writeln!(out)?;
    let row = |(name, bits): (&str, _)| {
        [name.into(), report::format_bits(bits), bytes(bits).map_or(EMPTY_CELL.into(), size)]
    };
    let rows = kinds.chain([("the floor", floor)]).map(row);
    Ok(report::print_table(
        out,
        ["for that rate, in large SSTables", "bits per key", "size"],
        1..3,
        rows,
    )?)
}
