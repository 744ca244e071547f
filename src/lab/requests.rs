//! The keys and operations of a [`Workload`], drawn from a seed. They are the same on every machine.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use super::workload::{AbsentKeys, Distribution, InsertOrder, MAX_KEYS, MAX_OPS, Workload};
use crate::error::Result;

const ZIPF_CONSTANT: f64 = 0.99;
/// YCSB draws its scrambled ranks from this many, and hashes them onto the records.
const SCRAMBLED_RANKS: u64 = 10_000_000_000;

/// The operation of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Get,
    Put,
    Remove,
    Scan(u32),
    ScanPrefix,
    GetThenPut,
    PutIfAbsent,
}

/// YCSB's hash: the absolute value of the signed FNV-1a hash.
fn hash_fnv1a(number: u64) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3);
    number.to_le_bytes().iter().fold(0xCBF2_9CE4_8422_2325, step).cast_signed().unsigned_abs()
}

/// A rank below `count`, where 0 is the likeliest.
fn sample_zipf_rank(count: u64, random: &mut Xoshiro256PlusPlus) -> u64 {
    let ranks = Zipf::new(count as f64, ZIPF_CONSTANT).expect("there is at least one rank");
    (random.sample(ranks) as u64).clamp(1, count) - 1
}

impl Workload {
    /// Replaces `key` with that of a record.
    pub(super) fn encode_record_key(&self, record: u64, seed: u64, key: &mut Vec<u8>) {
        let number = match self.insert_order {
            InsertOrder::Hashed if self.keys_follow_seed => {
                hash_fnv1a(record ^ hash_fnv1a(seed) << 32)
            }
            InsertOrder::Hashed => hash_fnv1a(record),
            InsertOrder::Ordered => record,
        };
        let mut digits = core::fmt::NumBuffer::new();
        let digits = number.format_into(&mut digits).as_bytes();
        b"user"[..].clone_into(key);
        key.resize(key.len() + self.zero_padding.saturating_sub(digits.len()), b'0');
        key.extend_from_slice(digits);
    }

    /// The operations that follow the load. `seed` names the records, and `stream` draws the rest.
    pub(super) fn for_each_request(
        &self,
        seed: u64,
        stream: u64,
        mut on_request: impl FnMut(Action, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(stream);
        let (mut record_count, mut next_sequential_record, mut key) = (self.keys, 0, Vec::new());
        let mut sum = 0.0;
        let [writes, inserts, deletes, scans, updates, empty_scans] =
            self.mix.shares().map(|(_, share)| {
                sum += share;
                sum
            });
        for op in 0..self.ops {
            let draw: f64 = random.random();
            let record = if (writes..inserts).contains(&draw) {
                record_count += 1;
                record_count - 1
            } else if (updates..empty_scans).contains(&draw) {
                // No record has so high a number.
                random.random_range(self.keys + self.ops..=MAX_KEYS + MAX_OPS)
            } else {
                self.choose_record(record_count, &mut next_sequential_record, random)
            };
            self.encode_record_key(record, seed, &mut key);
            let action = match draw {
                _ if draw < inserts => Action::Put,
                _ if draw < deletes => Action::Remove,
                _ if draw < scans => Action::Scan(self.choose_scan_length(random)),
                _ if draw < updates => Action::GetThenPut,
                _ if draw < empty_scans => Action::ScanPrefix,
                _ => Action::Get,
            };
            if action == Action::Get && random.random::<f64>() < self.absent {
                self.make_absent(&mut key, op, stream);
            }
            on_request(action, &key)?;
        }
        Ok(())
    }

    fn choose_record(
        &self,
        record_count: u64,
        next_sequential_record: &mut u64,
        random: &mut Xoshiro256PlusPlus,
    ) -> u64 {
        match self.distribution {
            Distribution::Uniform => random.random_range(0..self.keys),
            Distribution::Zipfian => {
                // The range includes twice the expected inserts, so that popular records stay the same.
                let records = self.keys + (2.0 * self.mix.inserts * self.ops as f64) as u64;
                let draws = std::iter::repeat_with(|| {
                    hash_fnv1a(sample_zipf_rank(SCRAMBLED_RANKS, random)) % records
                });
                draws.into_iter().find(|&record| record < record_count).unwrap_or(0)
            }
            Distribution::Latest => record_count - 1 - sample_zipf_rank(record_count, random),
            Distribution::Sequential => {
                std::mem::replace(next_sequential_record, (*next_sequential_record + 1) % self.keys)
            }
            Distribution::Hotspot { records, operations } => {
                let hot = ((self.keys as f64 * records) as u64).max(1);
                let is_hot = random.random::<f64>() < operations || hot == self.keys;
                random.random_range(if is_hot { 0..hot } else { hot..self.keys })
            }
        }
    }

    fn choose_scan_length(&self, random: &mut Xoshiro256PlusPlus) -> u32 {
        let (min, max) = self.scan_lengths.clone().into_inner();
        match self.scan_lengths_are_zipfian {
            true => min + sample_zipf_rank(u64::from(max - min) + 1, random) as u32,
            false => random.random_range(min..=max),
        }
    }

    /// Derives an absent key from `key`, with the same popularity. Under `Uniform`, each is distinct.
    fn make_absent(&self, key: &mut Vec<u8>, op: u64, stream: u64) {
        key.push(b'?');
        if self.distribution == Distribution::Uniform {
            key.extend_from_slice(&(op as u32 ^ hash_fnv1a(stream) as u32).to_be_bytes());
        }
        if self.absent_keys == AbsentKeys::Outside {
            key[0] = b'z';
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn ycsb() -> Workload {
        Workload {
            keys: 1000,
            ops: 100_000,
            absent: 0.0,
            keys_follow_seed: false,
            zero_padding: 1,
            ..Workload::default()
        }
    }

    fn name(record: u64) -> Vec<u8> {
        let mut key = Vec::new();
        ycsb().encode_record_key(record, 7, &mut key);
        key
    }

    #[test]
    fn record_keys_match_ycsb() {
        let names =
            ["user6284781860667377211", "user8517097267634966620", "user1820151046732198393"];
        assert_eq!([0, 1, 2].map(name), names.map(Vec::from));
    }

    /// The first of n ranks has 1 / zeta(n) of the draws: 1 / 26.469 of ten billion, which is
    /// YCSB's constant, and 1 / 7.729 of a thousand. Other ranks hash onto that record too.
    #[test]
    fn most_popular_record_has_the_expected_frequency() {
        let records = [0, hash_fnv1a(0) % 1000, 999, 0, 0];
        let shares = [0.001, 1.0 / 26.469 + 0.0008, 1.0 / 7.729, 0.001, 0.8 / 200.0];
        for ((&distribution, record), share) in Distribution::ALL.iter().zip(records).zip(shares) {
            let mut counts = HashMap::<Vec<u8>, f64>::new();
            let count = |_, key: &[u8]| {
                *counts.entry(key.to_vec()).or_default() += 1.0;
                Ok(())
            };
            Workload { distribution, ..ycsb() }.for_each_request(1, 1, count).unwrap();
            let (found, expected) = (counts[&name(record)], share * 100_000.0);
            assert!((found - expected).abs() < 4.0 * expected.sqrt(), "{distribution:?}: {found}");
        }
    }
}
