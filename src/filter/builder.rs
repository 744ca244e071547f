//! Collects the hashes for a table's filter, whose size is known only once its keys are counted.

use std::io;

use super::block::Filter;
use super::cpu::Cpu;
use super::hash::{KeyHash, TableHasher};
use super::prefix::PrefixRule;
use super::spec::FilterSpec;
use crate::memory::PageList;

pub struct FilterBuilder {
    hasher: TableHasher,
    /// One hash for each key, and one for each distinct prefix.
    hashes: PageList<KeyHash>,
    key_count: usize,
    rule: Option<PrefixRule>,
    last_prefix: Vec<u8>,
}

impl FilterBuilder {
    pub fn new(
        max_key_count: usize,
        rule: Option<PrefixRule>,
        hasher: TableHasher,
    ) -> io::Result<Self> {
        let hashes = PageList::new(2 * max_key_count)?;
        Ok(Self { hasher, hashes, key_count: 0, rule, last_prefix: Vec::new() })
    }

    #[inline]
    pub fn get_key_count(&self) -> usize {
        self.key_count
    }

    /// Adds the next key in order, and returns its hash. Prefixes are taken from `user_key`.
    #[inline]
    pub fn add_key(&mut self, internal_key: &[u8], user_key: &[u8]) -> KeyHash {
        let hash = self.hasher.hash_key(internal_key);
        self.key_count += 1;
        self.hashes.push(hash);
        if let Some(prefix) = self.rule.and_then(|rule| rule.extract_prefix(user_key))
            && prefix != self.last_prefix
        {
            self.hashes.push(self.hasher.hash_prefix(prefix));
            prefix.clone_into(&mut self.last_prefix);
        }
        hash
    }

    /// `None` at zero bits per key. Keys and prefixes share the bits that the keys are given.
    pub fn finish(&self, spec: FilterSpec) -> Option<Filter> {
        let spec = FilterSpec { prefix: self.rule, ..spec };
        (spec.bits_per_key > 0.0)
            .then(|| Filter::new(spec, self.key_count, &self.hashes, Cpu::detect()))
    }
}
