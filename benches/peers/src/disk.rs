//! The disk's own sequential write bandwidth, which bounds every engine's durable writes.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use crate::data::mix;

/// Direct I/O needs buffer addresses, lengths and file offsets that are multiples of this.
const ALIGNMENT_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 8 << 20;

/// Times a sequential write and a sync of `total_bytes` of incompressible data, to a temporary
/// file under `parent_directory`.
pub fn time_sequential_write(parent_directory: &Path, total_bytes: u64) -> Result<Duration> {
    let directory = tempfile::tempdir_in(parent_directory)?;
    let path = directory.path().join("sequential");
    create_direct_file(&path)
        .and_then(|file| time_file_write(file, total_bytes as usize))
        .with_context(|| format!("cannot write {total_bytes} bytes to {}", path.display()))
}

/// Falls back to buffered I/O if the file system rejects `O_DIRECT`.
fn create_direct_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::DIRECT.bits().cast_signed();
    match File::options().write(true).create_new(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            eprintln!("{} does not support O_DIRECT; using buffered I/O", path.display());
            File::create(path)
        }
        result => result,
    }
}

fn time_file_write(mut file: File, total_bytes: usize) -> io::Result<Duration> {
    let buffer_bytes = (CHUNK_BYTES + ALIGNMENT_BYTES) as u64;
    let mut buffer = Vec::from_iter((0..buffer_bytes).map(|offset| mix(offset) as u8));
    let padding_bytes = buffer.as_ptr().align_offset(ALIGNMENT_BYTES);
    let total_bytes = total_bytes.next_multiple_of(ALIGNMENT_BYTES);

    let started = Instant::now();
    for offset in (0..total_bytes).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[padding_bytes..][..CHUNK_BYTES.min(total_bytes - offset)];
        // Each page starts with its file offset, so that the device cannot deduplicate pages.
        for index in (0..chunk.len()).step_by(ALIGNMENT_BYTES) {
            chunk[index..][..8].copy_from_slice(&((offset + index) as u64).to_le_bytes());
        }
        file.write_all(chunk)?;
    }
    file.sync_all()?;
    Ok(started.elapsed())
}
