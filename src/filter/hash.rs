//! Key hashes.
//!
//! A store hashes a key once, with XXH3 under a secret of its own, so that nobody can craft keys
//! that collide. Each table then mixes that hash with a salt, so that a key which is a false
//! positive in one table's filter is no more likely to be one in another's.

use std::sync::Arc;

use xxhash_rust::xxh3::{SecretInput, xxh3_64, xxh3_64_with_secret_input, xxh3_64_with_seed};

const SECRET_BYTES: usize = 192;

/// A 64-bit hash of a key, which is all that a filter sees of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// Hashes `key` with XXH3. The result is the same on every platform and in every release.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }

    /// An index in `0..len`, chosen by the hash's top bits without a division.
    #[doc(alias = "fastrange")]
    #[inline]
    pub fn place(self, len: usize) -> usize {
        ((u128::from(self.0) * len as u128) >> 64) as usize
    }

    /// A folded multiplication, so that every bit of the result depends on every bit of `salt`.
    #[inline]
    pub(crate) fn mix_salt(self, salt: u64) -> Self {
        let product = u128::from(self.0 ^ salt) * 0x9E37_79B9_7F4A_7C15;
        Self(product as u64 ^ (product >> 64) as u64)
    }
}

/// A store's hash function.
pub struct KeyHasher {
    /// The whole secret is derived from the seed. XXH3's own seed parameter only offsets its public
    /// secret, which leaves collisions that hold for every seed.
    secret: SecretInput<[u8; SECRET_BYTES]>,
    seed: u64,
}

impl KeyHasher {
    pub fn new(seed: u64) -> Arc<Self> {
        let mut secret = [0; SECRET_BYTES];
        for (word, index) in secret.as_chunks_mut().0.iter_mut().zip(0_u64..) {
            *word = xxh3_64_with_seed(&index.to_le_bytes(), seed).to_le_bytes();
        }
        Arc::new(Self { secret: SecretInput::new(secret), seed })
    }

    pub fn get_seed(&self) -> u64 {
        self.seed
    }

    #[inline]
    pub fn hash_key(&self, key: &[u8]) -> KeyHash {
        KeyHash(xxh3_64_with_secret_input(key, &self.secret))
    }

    /// The same `table_id` always gets the same parameters, so that runs repeat.
    pub fn derive_parameters(&self, table_id: u64) -> HashParameters {
        HashParameters { seed: self.seed, salt: self.hash_key(&table_id.to_le_bytes()).0 }
    }
}

/// The stored form of a table's hash function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashParameters {
    pub seed: u64,
    pub salt: u64,
}

/// The hash function of one table's filter and block tags. The default is [`KeyHash::of`], which
/// tables of format 1 and standalone filters use.
#[derive(Clone, Default)]
pub struct TableHasher(Option<(Arc<KeyHasher>, u64)>);

impl TableHasher {
    /// Shares the secret of `store_hasher` if `parameters` have its seed.
    pub fn new(parameters: Option<HashParameters>, store_hasher: Option<&Arc<KeyHasher>>) -> Self {
        Self(parameters.map(|HashParameters { seed, salt }| {
            let shared = store_hasher.filter(|hasher| hasher.seed == seed).cloned();
            (shared.unwrap_or_else(|| KeyHasher::new(seed)), salt)
        }))
    }

    pub fn get_parameters(&self) -> Option<HashParameters> {
        self.0.as_ref().map(|(hasher, salt)| HashParameters { seed: hasher.seed, salt: *salt })
    }

    #[inline]
    pub fn hash_key(&self, key: &[u8]) -> KeyHash {
        match &self.0 {
            Some((hasher, salt)) => hasher.hash_key(key).mix_salt(*salt),
            None => KeyHash::of(key),
        }
    }

    /// Differs from the hash of a key with the same bytes, so that a prefix never passes for a key.
    pub fn hash_prefix(&self, prefix: &[u8]) -> KeyHash {
        KeyHash(!self.hash_key(prefix).0)
    }
}
