//! The watermark tells secondaries how much of the WAL is durable.
//!
//! ```text
//! | boot ID, or 0: u128 | durable sequence: u64 | crc: u32 |
//! ```
//!
//! The writer overwrites the file after a sync and before it acknowledges the writes. The file is
//! never synced, so after a power failure it is too low, which its boot ID shows. It exists from the
//! end of recovery until a clean close. Without it, a secondary takes every complete WAL record.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use parking_lot::Mutex;

use crate::coding::{CHECKSUM_BYTES, Decoder, Encode, append_checksum, verify_checksum};
use crate::engine::directory::Directory;
use crate::engine::format::Sequence;
use crate::error::{IoContext, Result};
use crate::fs::WriteFile;

const FILE_NAME: &str = "WATERMARK.skipstone";
const FILE_BYTES: usize = size_of::<u128>() + size_of::<u64>() + CHECKSUM_BYTES;
/// A read that overlaps a write may return a part of each value, and is then repeated.
const MAX_READ_ATTEMPTS: usize = 100;

#[derive(Clone, Copy)]
pub struct Watermark {
    pub boot_id: u128,
    pub sequence: Sequence,
}

impl Watermark {
    pub fn get_path(directory: &Directory) -> PathBuf {
        directory.path.join(FILE_NAME)
    }

    /// Returns `None` if the file is missing, incomplete or invalid.
    pub fn read(directory: &Directory) -> Result<Option<Self>> {
        let (path, mut bytes) = (Self::get_path(directory), [0; FILE_BYTES]);
        for _ in 0..MAX_READ_ATTEMPTS {
            match directory.fs.open(&path).and_then(|file| file.read_at(&mut bytes, 0)) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
                {
                    break;
                }
                result => result.with_io_context("read", &path)?,
            }
            match Self::decode(&bytes) {
                None if bytes != [0; FILE_BYTES] => thread::yield_now(),
                watermark => return Ok(watermark),
            }
        }
        Ok(None)
    }

    fn encode(self) -> Vec<u8> {
        let mut out = Vec::with_capacity(FILE_BYTES);
        out.extend(self.boot_id.to_le_bytes());
        out.put_u64(self.sequence.0);
        append_checksum(&mut out, 0);
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder(verify_checksum(bytes)?);
        Some(Self {
            boot_id: u128::from_le_bytes(input.array()?),
            sequence: Sequence(input.u64()?),
        })
    }
}

/// Keeps the watermark file current. A failure stops no write: the file is deleted instead.
pub struct WatermarkWriter {
    directory: Directory,
    /// The open file and the boot ID.
    file: Mutex<Option<(Box<dyn WriteFile>, u128)>>,
    /// The file, if there is one, has this sequence.
    published_sequence: AtomicU64,
}

impl WatermarkWriter {
    pub fn new(directory: &Directory) -> Self {
        Self { directory: directory.clone(), file: Mutex::default(), published_sequence: 0.into() }
    }

    /// Replaces the file of an earlier writer. Every WAL record must be durable.
    pub fn start(&self, durable_sequence: Sequence) {
        let (fs, path) = (&self.directory.fs, Watermark::get_path(&self.directory));
        let mut file = self.file.lock();
        if file.is_none() {
            let created = fs.create(&path).or_else(|error| match error.kind() {
                ErrorKind::AlreadyExists => fs.remove(&path).and_then(|()| fs.create(&path)),
                _ => Err(error),
            });
            let created = created.inspect_err(|error| self.discard_file(error)).ok();
            *file = created.map(|created| (created, fs.get_boot_id().unwrap_or(0)));
        }
        self.write_sequence(&mut file, durable_sequence);
    }

    /// Returns once secondaries can see that the mutations through `required_sequence` are durable.
    #[inline]
    pub fn publish(
        &self,
        required_sequence: Sequence,
        get_durable_sequence: impl FnOnce() -> Sequence,
    ) {
        let is_behind = || self.published_sequence.load(Acquire) < required_sequence.0;
        if is_behind() {
            let mut file = self.file.lock();
            // Of the writers that shared a sync, only the first writes the file.
            if is_behind() {
                self.write_sequence(&mut file, get_durable_sequence());
            }
        }
    }

    #[inline(never)]
    fn write_sequence(&self, file: &mut Option<(Box<dyn WriteFile>, u128)>, sequence: Sequence) {
        if let Some((open_file, boot_id)) = file
            && let Err(error) =
                open_file.write_at(&Watermark { boot_id: *boot_id, sequence }.encode(), 0)
        {
            *file = None;
            self.discard_file(&error);
        }
        self.published_sequence.store(sequence.0, Release);
    }

    /// A watermark that has stopped would hide acknowledged writes from secondaries.
    fn discard_file(&self, error: &io::Error) {
        tracing::warn!(%error, "cannot write {FILE_NAME}, so secondaries may see a write before its sync");
        let _ = self.directory.fs.remove(&Watermark::get_path(&self.directory));
    }

    /// Closes the file, and deletes it if `is_store_durable`.
    pub fn close(&self, is_store_durable: bool) {
        if self.file.lock().take().is_some() && is_store_durable {
            let _ = self.directory.fs.remove(&Watermark::get_path(&self.directory));
        }
    }
}
