//! The options of one open, and the identity that a new store gets.

use std::io;
use std::path::Path;
use std::thread;

use super::choices::{Background, Durability};
use super::stored::SettingsOverrides;
use crate::engine::cache::{BlockCache, Cache};
use crate::engine::clock::TimeSource;
use crate::engine::format::{ManifestState, StoreId};
use crate::error::{IoContext, Result};

/// The hash seed of a new store that must behave deterministically.
const REPEATABLE_HASH_SEED: u64 = 0;
const DEFAULT_CACHE_BYTES: u64 = 64 << 20;

/// [`Options`](crate::Options) describes each field.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    pub overrides: SettingsOverrides,
    pub hash_seed: Option<u64>,
    /// `None` is the default: `memory_bytes`, or without that 64 MiB.
    pub cache_bytes: Option<u64>,
    pub shared_cache: Option<Cache>,
    pub memory_bytes: Option<u64>,
    pub durability: Durability,
    pub background: Background,
    pub background_thread_count: Option<u32>,
    pub time_source: TimeSource,
    pub create_if_missing: bool,
    pub read_only: bool,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            overrides: SettingsOverrides::default(),
            hash_seed: None,
            cache_bytes: None,
            shared_cache: None,
            memory_bytes: None,
            durability: Durability::default(),
            background: Background::default(),
            background_thread_count: None,
            time_source: TimeSource::default(),
            create_if_missing: true,
            read_only: false,
        }
    }
}

impl OpenOptions {
    /// Without background threads it is 1, so that the tree's shape does not depend on the machine.
    pub fn get_background_thread_count(&self) -> u32 {
        let count_cores = || thread::available_parallelism().map_or(1, |count| count.get() as u32);
        match self.background {
            Background::Threads => self.background_thread_count.unwrap_or_else(count_cores).max(1),
            Background::Inline | Background::Manual => 1,
        }
    }

    /// The capacity of the cache that the store will use.
    pub fn get_cache_bytes(&self) -> u64 {
        let shared_bytes = self.shared_cache.as_ref().map(Cache::capacity_bytes);
        shared_bytes.or(self.cache_bytes).or(self.memory_bytes).unwrap_or(DEFAULT_CACHE_BYTES)
    }

    pub fn create_block_cache(&self) -> BlockCache {
        match &self.shared_cache {
            Some(cache) => BlockCache::with_shared_cache(cache, self.memory_bytes),
            None => BlockCache::new(self.get_cache_bytes(), self.memory_bytes),
        }
    }

    /// Gives the store at `path` an ID and a hash seed, unless `state` has them. Returns the seed.
    pub fn assign_identity(&self, state: &mut ManifestState, path: &Path) -> Result<u64> {
        if let (Some(_), Some(seed)) = (state.store_id, state.hash_seed) {
            return Ok(seed);
        }
        let generate_random = || {
            getrandom::u64()
                .map_err(io::Error::other)
                .with_io_context("generate random numbers for", path)
        };
        let seed = match (self.hash_seed, self.background) {
            (Some(seed), _) => seed,
            (None, Background::Inline | Background::Manual) => REPEATABLE_HASH_SEED,
            (None, Background::Threads) => generate_random()?,
        };
        state.store_id.get_or_insert(StoreId(
            u128::from(generate_random()?) << 64 | u128::from(generate_random()?),
        ));
        Ok(*state.hash_seed.get_or_insert(seed))
    }
}
