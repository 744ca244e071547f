//! A workload that is generated from a seed: records to load, and then a mix of operations.

use std::ops::RangeInclusive;

use crate::engine::settings::named;
use crate::error::{Result, check_range};

/// Records are numbered in 32 bits, so that each seed can have names of its own.
pub(super) const MAX_KEYS: u64 = 1 << 31;
pub(super) const MAX_OPS: u64 = 1 << 31;

/// The records that a point loads, and the operations that follow.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// The workload's name in reports.
    pub name: String,
    /// How many records are loaded.
    pub keys: u64,
    /// How many operations follow.
    pub ops: u64,
    /// The kinds of operation.
    pub mix: Mix,
    /// The request distribution.
    pub distribution: Distribution,
    /// The fraction of reads that are of a key that was never stored.
    pub absent: f64,
    /// The position of the absent keys relative to the stored key range.
    pub absent_keys: AbsentKeys,
    /// How records are named.
    pub insert_order: InsertOrder,
    /// A record's number is padded with zeros to this number of digits.
    pub zero_padding: usize,
    /// Whether each seed has other records, and so other filters. YCSB's are always the same.
    pub keys_follow_seed: bool,
    /// How many records a scan reads.
    pub scan_lengths: RangeInclusive<u32>,
    /// Whether short scans are the likelier, by Zipf's law. Otherwise all lengths are alike.
    pub scan_lengths_are_zipfian: bool,
}

/// The fraction of each kind of operation. Reads are the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Mix {
    /// New values for records that were stored.
    pub writes: f64,
    /// New records.
    pub inserts: f64,
    /// Deletes of records that were stored.
    pub deletes: f64,
    /// Scans from some record on.
    pub scans: f64,
    /// A read of a record, and then a write to it.
    pub read_modify_writes: f64,
    /// Scans whose prefix is the key of a record that is never stored. A range filter avoids their reads.
    pub empty_scans: f64,
}

/// Which records the operations go to. The names and the constants are YCSB's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Every loaded record is equally likely.
    Uniform,
    /// A few very often, by Zipf's law with constant 0.99. They are scattered among the rest.
    Zipfian,
    /// The same law, and the newest records are the most popular.
    Latest,
    /// The loaded records one after another, again and again.
    Sequential,
    /// A hot subset of the records gets a fixed fraction of the operations.
    Hotspot {
        /// The fraction of the records that are hot.
        records: f64,
        /// The fraction of the operations that go to them.
        operations: f64,
    },
}

/// Where absent keys lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbsentKeys {
    /// Each just after a stored key, where only a filter can rule it out.
    Inside,
    /// Past the last stored key, so that they reach no filter.
    Outside,
}

/// How a record's key follows from its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsertOrder {
    /// `user` and YCSB's hash of the number, so that every run covers the whole range.
    Hashed,
    /// `user` and the number.
    Ordered,
}

impl Default for Workload {
    /// Uniform reads of a million records, half of them absent.
    fn default() -> Self {
        Self {
            name: "generated".into(),
            keys: 1_000_000,
            ops: 400_000,
            mix: Mix::default(),
            distribution: Distribution::Uniform,
            absent: 0.5,
            absent_keys: AbsentKeys::Inside,
            insert_order: InsertOrder::Hashed,
            zero_padding: 10,
            keys_follow_seed: true,
            scan_lengths: 1..=100,
            scan_lengths_are_zipfian: false,
        }
    }
}

impl Mix {
    pub(super) fn shares(self) -> [(&'static str, f64); 6] {
        let Self { writes, inserts, deletes, scans, read_modify_writes, empty_scans } = self;
        [
            ("writes", writes),
            ("inserts", inserts),
            ("deletes", deletes),
            ("scans", scans),
            ("read_modify_writes", read_modify_writes),
            ("empty_scans", empty_scans),
        ]
    }

    pub(super) fn is_read_only(self) -> bool {
        Self { scans: 0.0, empty_scans: 0.0, ..self } == Self::default()
    }
}

impl Distribution {
    /// Every distribution, with YCSB's default hotspot.
    pub const ALL: &[Self] = &[
        Self::Uniform,
        Self::Zipfian,
        Self::Latest,
        Self::Sequential,
        Self::Hotspot { records: 0.2, operations: 0.8 },
    ];

    /// As the command and YCSB spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Zipfian => "zipfian",
            Self::Latest => "latest",
            Self::Sequential => "sequential",
            Self::Hotspot { .. } => "hotspot",
        }
    }
}

named!(AbsentKeys: Inside "inside", Outside "outside");
named!(InsertOrder: Hashed "hashed", Ordered "ordered");

impl Workload {
    pub(super) fn check(&self) -> Result<()> {
        check_range("keys", self.keys, 1..=MAX_KEYS)?;
        check_range("ops", self.ops, 1..=MAX_OPS)?;
        check_range("absent", self.absent, 0.0..=1.0)?;
        let shares = self.mix.shares();
        shares.iter().try_for_each(|&(name, share)| check_range(name, share, 0.0..=1.0))?;
        let sum: f64 = shares.iter().map(|(_, share)| share).sum();
        check_range(
            "the sum of the fractions of the operations",
            (sum * 1e9).round() / 1e9,
            0.0..=1.0,
        )?;
        if let Distribution::Hotspot { records, operations } = self.distribution {
            check_range("the fraction of hot records", records, 0.0..=1.0)?;
            check_range("the fraction of operations on hot records", operations, 0.0..=1.0)?;
        }
        check_range("the zero padding", self.zero_padding, 0..=1000)?;
        check_range(
            "the longest scan",
            *self.scan_lengths.end(),
            (*self.scan_lengths.start()).max(1)..=u32::MAX,
        )
    }
}
