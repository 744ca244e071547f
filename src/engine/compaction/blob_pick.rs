//! Picks the blob files to collect. A file's garbage is what no table points to.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::format::BlobFileMetadata;
use crate::engine::settings::Settings;
use crate::engine::version::LevelMetadata;

/// Small files are merged once there are this many of similar size.
const MIN_MERGED_FILE_COUNT: usize = 8;
/// A file is small if this many would fit in a memtable.
const SMALL_FILES_PER_MEMTABLE: u64 = 8;

#[derive(Clone)]
pub struct BlobFileUsage {
    pub file: Arc<BlobFileMetadata>,
    pub live_bytes: u64,
}

impl BlobFileUsage {
    pub fn get_garbage_bytes(&self) -> u64 {
        self.file.data_bytes - self.live_bytes
    }
}

/// Sums the tables' references into each of `files`.
pub fn measure_blob_files(
    levels: &LevelMetadata,
    files: &[Arc<BlobFileMetadata>],
) -> Vec<BlobFileUsage> {
    let mut bytes_by_origin = HashMap::<u64, u64>::new();
    for (_, run) in levels.iter_runs().filter(|(_, run)| run.blob_bytes > 0) {
        for reference in run.iter().flat_map(|table| &table.properties.blob_references) {
            *bytes_by_origin.entry(reference.origin).or_default() += reference.blob_bytes;
        }
    }
    let measure_file = |file: &Arc<BlobFileMetadata>| {
        let referenced_bytes: u64 =
            file.origins.iter().filter_map(|origin| bytes_by_origin.get(origin)).sum();
        // The inputs of an unfinished compaction repeat the references of its outputs.
        BlobFileUsage { file: file.clone(), live_bytes: referenced_bytes.min(file.data_bytes) }
    };
    files.iter().map(measure_file).collect()
}

/// Returns the inputs of the next collection, if one is due. `excess_bytes` of garbage should go.
pub fn pick_blob_files(
    mut files: Vec<BlobFileUsage>,
    excess_bytes: u64,
    settings: &Settings,
) -> Vec<BlobFileUsage> {
    if files.iter().any(|file| file.live_bytes == 0) {
        files.retain(|file| file.live_bytes == 0);
        return files;
    }
    match excess_bytes {
        0 => pick_small_files(files, settings),
        _ => pick_emptiest_files(files, excess_bytes, settings),
    }
}

/// These free the most for each byte that is copied. The output is about as large as a WAL.
fn pick_emptiest_files(
    mut files: Vec<BlobFileUsage>,
    excess_bytes: u64,
    settings: &Settings,
) -> Vec<BlobFileUsage> {
    let get_live_fraction =
        |file: &BlobFileUsage| file.live_bytes as f64 / file.file.data_bytes as f64;
    files.sort_by(|a, b| get_live_fraction(a).total_cmp(&get_live_fraction(b)));
    let (mut freed_bytes, mut copied_bytes) = (0, 0);
    let picked = files.into_iter().take_while(|file| {
        let is_needed = freed_bytes < excess_bytes && copied_bytes < settings.memtable_bytes;
        freed_bytes += file.get_garbage_bytes();
        copied_bytes += file.live_bytes;
        is_needed && file.get_garbage_bytes() > 0
    });
    picked.collect()
}

/// No input is more than half of the output, so a blob is copied a logarithmic number of times.
fn pick_small_files(mut files: Vec<BlobFileUsage>, settings: &Settings) -> Vec<BlobFileUsage> {
    files.retain(|file| file.live_bytes < settings.memtable_bytes / SMALL_FILES_PER_MEMTABLE);
    files.sort_by_key(|file| file.live_bytes);
    let (mut smaller_bytes, mut picked_count) = (0, 0);
    for (index, file) in files.iter().enumerate() {
        if index + 1 >= MIN_MERGED_FILE_COUNT && file.live_bytes <= smaller_bytes {
            picked_count = index + 1;
        }
        smaller_bytes += file.live_bytes;
        if smaller_bytes >= settings.memtable_bytes {
            break;
        }
    }
    files.truncate(picked_count);
    files
}
