//! The manifest's counters, and what identifies the store.

use std::fmt;
use std::sync::Arc;

use super::blob_metadata::BlobFileMetadata;
use super::compression::Compression;
use super::entry::Sequence;
use super::fields::{DecodeError, DecodeResult, Field, tagged_fields};
use super::file_name::WalId;
use super::range_tombstone::RangeTombstone;
use super::value::Timestamp;
use crate::coding::Decoder;

/// Everything in the manifest but the settings and the tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestState {
    pub required_features: RequiredFeatures,
    /// `None` in format 1, until the store is first opened for writing. So is `hash_seed`.
    pub store_id: Option<StoreId>,
    pub hash_seed: Option<u64>,
    /// No file of the store has had a higher number.
    pub last_file_number: u64,
    /// The filters in files with this number or a higher one were built under the stored settings.
    pub filters_planned_from: u64,
    /// The tables hold every mutation through this sequence, and the WALs hold the later ones.
    pub flushed_sequence: Sequence,
    /// Every mutation through this sequence has been durable, so recovery must reach it.
    pub durable_sequence: Sequence,
    /// Oldest first.
    pub wal_ids: Vec<WalId>,
    pub blob_files: Vec<Arc<BlobFileMetadata>>,
    /// The flushed range tombstones that may still hide an entry, oldest first. Shared, since each
    /// commit clones the manifest.
    pub range_tombstones: Arc<Vec<Arc<RangeTombstone>>>,
    /// The store's clock has reached this, so what has expired stays expired.
    pub latest_time: Timestamp,
    /// Whether the store was created by a backup, which a later backup may update.
    pub is_backup: bool,
}

tagged_fields!(ManifestState {
    2 => required_features,
    4 => store_id,
    6 => hash_seed,
    8 => last_file_number,
    10 => filters_planned_from,
    12 => flushed_sequence,
    14 => durable_sequence,
    16 => wal_ids,
    18 => blob_files,
    20 => range_tombstones,
    22 => latest_time,
    23 => is_backup,
});

impl ManifestState {
    /// `removed` ascends. Takes constant time if there is no change.
    pub fn replace_range_tombstones(
        &mut self,
        removed: &[Sequence],
        added: &[Arc<RangeTombstone>],
    ) -> Result<(), String> {
        if removed.is_empty() && added.is_empty() {
            return Ok(());
        }
        let last_index = self.range_tombstones.len().saturating_sub(1);
        Arc::make_mut(&mut self.range_tombstones).extend_from_slice(added);
        self.validate_range_tombstones(last_index)?;
        if !removed.is_empty() {
            Arc::make_mut(&mut self.range_tombstones)
                .retain(|tombstone| removed.binary_search(&tombstone.sequence).is_err());
        }
        Ok(())
    }

    /// Checks the order of the range tombstones from `first_index` on.
    pub fn validate_range_tombstones(&self, first_index: usize) -> Result<(), String> {
        let sequences =
            self.range_tombstones[first_index..].iter().map(|tombstone| tombstone.sequence);
        match sequences.chain([self.flushed_sequence]).is_sorted() {
            true => Ok(()),
            false => Err("the range tombstones are out of order".into()),
        }
    }
}

/// One bit for each optional feature that the store's files use. A build that lacks one refuses
/// the store at open, and not at the first read that meets it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequiredFeatures(u64);

impl RequiredFeatures {
    const ZSTD: u64 = 1;

    /// Records that files may be written with `compression` from now on.
    pub fn add_compression(&mut self, compression: Compression) {
        if let Compression::Zstd(_) = compression {
            self.0 |= Self::ZSTD;
        }
    }
}

impl Field for RequiredFeatures {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        match u64::decode(input)? {
            Self::ZSTD if cfg!(not(feature = "zstd")) => Err(DecodeError::MissingZstd),
            bits @ (0 | Self::ZSTD) => Ok(Self(bits)),
            _ => Err(DecodeError::Unsupported),
        }
    }
}

/// A random number that identifies a store. Its backups, checkpoints and salvages keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId(pub u128);

impl Field for StoreId {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        u128::decode(input).map(Self)
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[test]
fn commit_that_changes_no_range_tombstone_copies_none() {
    let mut state = ManifestState { flushed_sequence: Sequence(1), ..ManifestState::default() };
    let tombstone = RangeTombstone::new(Sequence(1), b"a", b"b").unwrap();
    state.replace_range_tombstones(&[], &[Arc::new(tombstone)]).unwrap();
    let mut next = state.clone();
    next.replace_range_tombstones(&[], &[]).unwrap();
    assert_eq!(Arc::strong_count(&next.range_tombstones[0]), 1);
}
