//! A sample of lookups, as the filter probes that they made.

use std::collections::{HashMap, HashSet};

use crate::db::Keyspace;
use crate::engine::format::TableId;
use crate::engine::metrics::TableMetrics;
use crate::engine::read::{CheckOutcome, FilterCheck};
use crate::error::{Error, Result};
use crate::filter::KeyHash;

/// A sample needs this many distinct keys that some probed table lacks.
const MIN_DISTINCT_KEYS: usize = 1000;
/// The tables that a sample probes must hold this percentage of the keys.
const MIN_PROBED_KEY_PERCENT: u64 = 75;

/// Lookups that have been made of a store. They take 8 bytes for each table that lacked the key.
#[derive(Debug, Default)]
pub struct Lookups {
    pub(super) gets: u64,
    pub(super) wasted_reads: u64,
    pub(super) expected_wasted_reads: f64,
    probed_tables: HashMap<TableId, NegativeProbes>,
    keyspace_numbers: HashSet<u64>,
    /// Up to `MIN_DISTINCT_KEYS` of the keys that made a negative probe.
    distinct_keys: HashSet<u64>,
    checks: Vec<FilterCheck>,
}

#[derive(Debug, Default)]
struct NegativeProbes {
    hashes: Vec<KeyHash>,
    /// The length of `hashes` when `gets` was each of the last two powers of two. The earlier one
    /// splits a stream of unknown length after a quarter to a half of it.
    split_counts: [usize; 2],
}

impl Lookups {
    /// Looks `key` up. The store's tables must stay as they are until [`advise`](super::advise) is
    /// done, as they do if it is read-only.
    pub fn add(&mut self, keyspace: &Keyspace, key: &[u8]) -> Result<()> {
        keyspace.get_with_checks(key, &mut self.checks)?;
        self.gets += 1;
        self.keyspace_numbers.insert(keyspace.number());
        for check in &self.checks {
            let probes = self.probed_tables.entry(check.table).or_default();
            if check.outcome != CheckOutcome::TruePositive {
                probes.hashes.push(check.hash);
                self.wasted_reads += u64::from(check.outcome == CheckOutcome::FalsePositive);
                self.expected_wasted_reads += check.predicted_rate;
                if self.distinct_keys.len() < MIN_DISTINCT_KEYS {
                    self.distinct_keys.insert(KeyHash::of(key).0);
                }
            }
        }
        if self.gets.is_power_of_two() {
            for NegativeProbes { hashes, split_counts } in self.probed_tables.values_mut() {
                *split_counts = [split_counts[1], hashes.len()];
            }
        }
        Ok(())
    }

    /// The hashes of the keys for which `table` was probed in vain.
    pub(super) fn get_absent_hashes(&self, table: TableId) -> &[KeyHash] {
        self.probed_tables.get(&table).map_or(&[], |probes| &probes.hashes)
    }

    /// The negative probes of `table` by the earlier and by the later part of the lookups.
    pub(super) fn count_checks_by_part(&self, table: TableId) -> [f64; 2] {
        self.probed_tables.get(&table).map_or([0.0; 2], |probes| {
            let earlier_count = probes.split_counts[0];
            [earlier_count as f64, (probes.hashes.len() - earlier_count) as f64]
        })
    }

    pub(super) fn count_absent_checks(&self) -> u64 {
        self.probed_tables.values().map(|probes| probes.hashes.len() as u64).sum()
    }

    /// Fails if the sample is too small or too narrow to stand for other lookups of `tables`.
    pub(super) fn check_representative(&self, tables: &[TableMetrics]) -> Result<()> {
        if self.distinct_keys.len() < MIN_DISTINCT_KEYS {
            return Err(Error::invalid(
                "the sample of lookups is too small: its number of distinct keys with a negative filter check",
                self.distinct_keys.len(),
                format!("at least {MIN_DISTINCT_KEYS}"),
            ));
        }
        let (mut probed_key_count, mut key_count) = (0, 0);
        for table in tables {
            let keyspaces = table.first_keyspace..=table.last_keyspace;
            if self.keyspace_numbers.iter().any(|number| keyspaces.contains(number)) {
                key_count += table.keys;
                probed_key_count +=
                    if self.probed_tables.contains_key(&table.id) { table.keys } else { 0 };
            }
        }
        match 100 * probed_key_count / key_count.max(1) {
            MIN_PROBED_KEY_PERCENT.. => Ok(()),
            percent => Err(Error::invalid(
                "the sample of lookups is too narrow: the share of keys in the SSTables that it probes",
                format!("{percent}%"),
                format!("at least {MIN_PROBED_KEY_PERCENT}%"),
            )),
        }
    }
}
