//! Estimates how many of the tables' bytes are dead, blobs included.
//!
//! Counts of keys cannot tell, since one tombstone may hide ten bytes or a gigabyte. So this samples
//! bytes, with `space_sample`. The result depends on neither the filters nor the time of the call.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::engine::catalog::{Catalog, CatalogEntry};
use crate::engine::format::{Entry, KeyspaceId, Sequence, Timestamp};
use crate::engine::snapshot_list::find_first_reader;
use crate::engine::space_sample::{IndexRetention, Remedy, Sample, SampledValue, Sampler};
use crate::engine::version::{LevelMetadata, SuperVersion, Version};

/// Samples are added in these stages, until the answer is certain.
const SAMPLE_COUNTS: [usize; 4] = [32, 128, 512, 2048];

/// Keeps the samples of the current version, so that a repeated estimate reads no file.
#[derive(Default)]
pub struct SpaceEstimator(Mutex<VersionSamples>);

#[derive(Default)]
struct VersionSamples {
    version: Weak<Version>,
    catalog: Catalog,
    samples: Vec<Sample>,
}

#[derive(Default)]
pub struct DeadBytes {
    /// Expired, or hidden by entries, range tombstones or clears that have been flushed.
    pub in_tables: u64,
    /// Hidden by those in the memtables.
    pub under_memtables: u64,
    /// Hidden, but not yet dead, since a snapshot needs them.
    pub retained_by_snapshots: u64,
    /// What frees the most of `in_tables`.
    pub best_remedy: Option<Remedy>,
}

/// What to estimate, and how precisely.
pub struct EstimateRequest<'a> {
    pub super_version: &'a SuperVersion,
    /// In ascending order.
    pub snapshots: &'a [Sequence],
    /// Every reader has reached this time.
    pub expired_through: Timestamp,
    /// Sampling stops once it is certain whether there are more dead bytes than this.
    pub threshold_bytes: Option<u64>,
    pub max_sample_count: usize,
    pub index_retention: IndexRetention,
}

/// The size of the tables' entries and of their blobs.
pub fn sum_entry_bytes(levels: &LevelMetadata) -> u64 {
    levels.iter_runs().map(|(_, run)| run.data_bytes + run.blob_bytes).sum()
}

impl SpaceEstimator {
    pub fn estimate_dead_bytes(&self, request: &EstimateRequest) -> DeadBytes {
        let version = &request.super_version.version;
        let (total_bytes, mut dead) = (sum_entry_bytes(version.get_levels()), DeadBytes::default());
        if total_bytes <= request.threshold_bytes.unwrap_or(0) {
            return dead;
        }
        let cached = &mut *self.0.lock();
        if cached.version.as_ptr() != Arc::as_ptr(version) {
            // A compaction reports a catalog that cannot be read.
            let catalog = Catalog::read_durable(version, Vec::new()).unwrap_or_default();
            *cached =
                VersionSamples { version: Arc::downgrade(version), catalog, samples: Vec::new() };
        }
        if is_fully_compacted(request) && !cached.catalog.has_cleared_keyspace() {
            return dead;
        }
        let mut sampler =
            Sampler::new(request.super_version, &cached.catalog, request.index_retention);
        for count in SAMPLE_COUNTS.into_iter().filter(|&count| count <= request.max_sample_count) {
            if cached.samples.len() < count {
                sampler.draw_samples(count, &mut cached.samples);
            }
            dead = count_dead_bytes(request, &cached.samples[..count], total_bytes);
            let Some(threshold_bytes) = request.threshold_bytes else { continue };
            let threshold = threshold_bytes as f64 / total_bytes as f64;
            let fraction = (dead.in_tables + dead.under_memtables) as f64 / total_bytes as f64;
            let standard_error = (threshold * (1.0 - threshold) / count as f64).sqrt();
            if (fraction - threshold).abs() >= 3.0 * standard_error {
                break;
            }
        }
        dead
    }
}

/// Whether the metadata show that no entry is hidden or has expired.
fn is_fully_compacted(request: &EstimateRequest) -> bool {
    let SuperVersion { version, memtables, range_tombstones, .. } = request.super_version;
    let levels = version.get_levels();
    memtables.iter().all(|memtable| memtable.is_empty())
        && range_tombstones.is_empty()
        && request.expired_through.0 == 0
        && levels.iter_runs().count() == 1
        && levels
            .iter_runs()
            .all(|(_, run)| run.tombstone_count == 0 && run.newest_sequence == Sequence::ZERO)
}

fn count_dead_bytes(request: &EstimateRequest, samples: &[Sample], total_bytes: u64) -> DeadBytes {
    let (mut under_memtables_count, mut retained_count) = (0, 0);
    let mut counts_by_remedy = BTreeMap::<Remedy, usize>::new();
    let mut classifier = Classifier { request, unflushed_clears: BTreeMap::new() };
    for sample in samples {
        // No later reader sees an entry that the first one after its write does not see.
        let reader = match sample {
            Sample::Value(value) => find_first_reader(request.snapshots, value.sequence),
            Sample::Obsolete { readers, reader_index, .. } => find_first_reader(
                request.snapshots.get(*reader_index..).unwrap_or_default(),
                readers.start,
            ),
            Sample::Needed => continue,
        };
        match classifier.classify_sample(sample, reader) {
            Visibility::HiddenInTables(remedy) => *counts_by_remedy.entry(remedy).or_default() += 1,
            Visibility::HiddenByMemtable => under_memtables_count += 1,
            Visibility::Visible => {
                let is_retained = reader < Sequence::LATEST
                    && classifier.classify_sample(sample, Sequence::LATEST) != Visibility::Visible;
                retained_count += usize::from(is_retained);
            }
        }
    }
    let to_bytes = |count: usize| (total_bytes as f64 * count as f64 / samples.len() as f64) as u64;
    DeadBytes {
        in_tables: to_bytes(counts_by_remedy.values().sum()),
        under_memtables: to_bytes(under_memtables_count),
        retained_by_snapshots: to_bytes(retained_count),
        best_remedy: counts_by_remedy
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(remedy, _)| remedy),
    }
}

#[derive(PartialEq, Eq)]
enum Visibility {
    Visible,
    HiddenInTables(Remedy),
    HiddenByMemtable,
}

struct Classifier<'a> {
    request: &'a EstimateRequest<'a>,
    /// For each keyspace that has been looked up, the sequence of a clear in the memtables.
    unflushed_clears: BTreeMap<KeyspaceId, Option<Sequence>>,
}

impl<'a> Classifier<'a> {
    /// Whether a reader at `reader` needs `sample`.
    fn classify_sample(&mut self, sample: &Sample, reader: Sequence) -> Visibility {
        let SampledValue { ref key, sequence, expiry, table, hidden_by } = *match sample {
            Sample::Value(value) => value,
            Sample::Obsolete { readers, remedy, .. } if readers.end <= reader => {
                return Visibility::HiddenInTables(*remedy);
            }
            _ => return Visibility::Visible,
        };
        let EstimateRequest { super_version, expired_through, .. } = *self.request;
        if super_version.range_tombstones.find_deletion(key, reader) > sequence {
            return Visibility::HiddenInTables(Remedy::Rewrite(table));
        }
        if let Some((newer_table, _)) = hidden_by.filter(|&(_, newer)| newer <= reader) {
            return Visibility::HiddenInTables(Remedy::PushDown(newer_table));
        }
        if expiry.is_some_and(|expiry| expiry <= expired_through) {
            return Visibility::HiddenInTables(Remedy::Rewrite(table));
        }
        let is_hidden = self
            .find_unflushed_entry(key, reader)
            .is_some_and(|entry| entry.value.get_operands().is_none())
            || super_version.find_range_deletion(key, reader) > sequence
            || self
                .find_unflushed_clear(KeyspaceId::split(key).0)
                .is_some_and(|clear| clear <= reader);
        if is_hidden { Visibility::HiddenByMemtable } else { Visibility::Visible }
    }

    fn find_unflushed_entry(&self, key: &[u8], reader: Sequence) -> Option<Entry<'a>> {
        let SuperVersion { memtables, hasher, .. } = self.request.super_version;
        memtables.iter().find_map(|memtable| memtable.get(key, hasher.hash_key(key), reader).next())
    }

    fn find_unflushed_clear(&mut self, id: KeyspaceId) -> Option<Sequence> {
        if !self.unflushed_clears.contains_key(&id) {
            let key = CatalogEntry::encode_key(id.number);
            let clear = self.find_unflushed_entry(&key, Sequence::LATEST).filter(|entry| {
                CatalogEntry::decode(&key, entry.value.get_payload())
                    .is_some_and(|entry| entry.id > id)
            });
            self.unflushed_clears.insert(id, clear.map(|entry| entry.sequence));
        }
        self.unflushed_clears[&id]
    }
}
