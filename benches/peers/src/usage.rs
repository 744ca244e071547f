//! What the process and a store's files use: I/O, memory and disk space.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Reads the number after `field` in `/proc/self/{file}`.
pub fn read_process_counter(file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(Path::new("/proc/self").join(file))?;
    let number = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(number.with_context(|| format!("no {field} in {file}"))?.parse()?)
}

pub fn read_peak_megabytes() -> Result<f64> {
    Ok(read_process_counter("status", "VmHWM:")? * 1024.0 / 1e6)
}

/// Sums the allocated blocks of the files under `path`.
pub fn measure_disk_bytes(path: &Path) -> Result<u64> {
    match path.is_dir() {
        true => fs::read_dir(path)?.map(|entry| measure_disk_bytes(&entry?.path())).sum(),
        false => Ok(path.metadata()?.blocks() * 512),
    }
}
