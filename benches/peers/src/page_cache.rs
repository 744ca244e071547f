//! Moves a store's files into and out of the operating system's page cache, for warm and cold
//! reads. Nothing here depends on the engine or on what a request reads.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use crate::usage::read_process_counter;

/// Reads every file under `directory` into the page cache.
pub fn load_files(directory: &Path) -> Result<()> {
    visit_files(directory, &|file| {
        io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut io::sink()).map(drop)
    })
}

/// When a store's files are evicted from the page cache.
#[derive(Clone, Copy)]
pub enum Eviction {
    /// Before this many requests.
    Every(usize),
    /// For a process whose memory is capped, so that the kernel evicts them.
    Never,
}

/// Calls `execute` for each of `requests`. Returns the time without the evictions of the files under `directory`.
pub fn time_cold_requests<T>(
    directory: &Path,
    requests: &[T],
    eviction: Eviction,
    mut execute: impl FnMut(&T) -> Result<()>,
) -> Result<Duration> {
    // `POSIX_FADV_DONTNEED` skips dirty pages.
    visit_files(directory, &File::sync_data)?;
    let initial_read_bytes = read_process_counter("io", "read_bytes:")?;
    let mut elapsed = Duration::ZERO;
    for (index, request) in requests.iter().enumerate() {
        if matches!(eviction, Eviction::Every(interval) if index % interval == 0) {
            visit_files(directory, &|file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))?;
        }
        let started = Instant::now();
        execute(request)?;
        elapsed += started.elapsed();
    }
    ensure!(
        read_process_counter("io", "read_bytes:")? > initial_read_bytes,
        "cold requests in {} read 0 bytes from a block device; --directory must be on a disk",
        directory.display()
    );
    Ok(elapsed)
}

fn visit_files(directory: &Path, visit: &impl Fn(&File) -> io::Result<()>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            visit_files(&path, visit)?;
            continue;
        }
        match File::open(&path).and_then(|file| visit(&file)) {
            // An open store can delete an obsolete file at any time.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot access {}", path.display()))?,
        }
    }
    Ok(())
}
