//! The [`DiskReserve`].

use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::directory::Directory;

const FILE_NAME: &str = "RESERVE.skipstone";
/// A smaller store has no reserve.
const MIN_STORE_BYTES: u64 = 512 << 10;
/// Beside the manifest's size, the reserve takes this share of the store, within these limits.
const STORE_TO_RESERVE_RATIO: u64 = 256;
const MIN_RESERVE_BYTES: u64 = 64 << 10;
const MAX_RESERVE_BYTES: u64 = 4 << 20;
const CHUNK_BYTES: u64 = 4 << 10;

/// Owns a file that only occupies disk space. Deleting data takes a WAL record, a new manifest and a
/// small flush, and on a full disk they get that space.
pub struct DiskReserve {
    directory: Directory,
    state: Mutex<ReserveState>,
}

#[derive(Default)]
struct ReserveState {
    /// `None` until the file has been looked for.
    size_bytes: Option<u64>,
    is_lent: bool,
    /// The largest size of a WAL since the last flush.
    wal_bytes: u64,
    file_bytes: u64,
    manifest_bytes: u64,
}

/// Creates the reserve again when it is dropped.
pub struct ReserveLoan<'a> {
    reserve: &'a DiskReserve,
    size_bytes: u64,
}

impl DiskReserve {
    pub fn new(directory: &Directory) -> Self {
        Self { directory: directory.clone(), state: Mutex::default() }
    }

    /// A WAL may fill the disk before its first flush.
    pub fn record_wal_size(&self, wal_bytes: u64) {
        // The writer does not wait for a resize by another thread.
        if let Some(mut state) = self.state.try_lock()
            && wal_bytes >= MIN_STORE_BYTES.max(2 * state.wal_bytes)
        {
            state.wal_bytes = wal_bytes;
            self.resize(&mut state);
        }
    }

    /// `file_bytes` is the size of the tables and the blob files after a commit.
    pub fn record_commit(&self, file_bytes: u64, manifest_bytes: u64, is_flush: bool) {
        let state = &mut *self.state.lock();
        (state.file_bytes, state.manifest_bytes) = (file_bytes, manifest_bytes);
        if is_flush {
            state.wal_bytes = 0;
        }
        self.resize(state);
    }

    /// Frees the space until the result is dropped. There is one loan at a time.
    pub fn lend_space(&self) -> ReserveLoan<'_> {
        let state = &mut *self.state.lock();
        let size_bytes = self.get_size(state);
        self.replace_file(state, 0);
        state.is_lent = true;
        ReserveLoan { reserve: self, size_bytes }
    }

    fn resize(&self, state: &mut ReserveState) {
        let required_bytes = match state.file_bytes + state.wal_bytes {
            ..MIN_STORE_BYTES => 0,
            store_bytes => {
                let share_bytes = store_bytes / STORE_TO_RESERVE_RATIO;
                share_bytes.clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES) + state.manifest_bytes
            }
        };
        // The tolerance keeps most commits from rewriting the file.
        if !state.is_lent && !(required_bytes..=2 * required_bytes).contains(&self.get_size(state))
        {
            self.replace_file(state, required_bytes + required_bytes / 4);
        }
    }

    fn get_path(&self) -> PathBuf {
        self.directory.path.join(FILE_NAME)
    }

    fn get_size(&self, state: &mut ReserveState) -> u64 {
        let read_size = || self.directory.fs.open(&self.get_path())?.size();
        *state.size_bytes.get_or_insert_with(|| read_size().unwrap_or(0))
    }

    /// After a failure the file keeps what was written, and a later commit tries again.
    fn replace_file(&self, state: &mut ReserveState, size_bytes: u64) {
        let (fs, path, mut written_bytes) = (&self.directory.fs, self.get_path(), 0);
        let mut write_file = || -> io::Result<()> {
            let file = fs.create(&path)?;
            while written_bytes < size_bytes {
                // A file system that compresses or deduplicates would store a pattern in no space.
                let offsets =
                    (written_bytes..written_bytes + CHUNK_BYTES).step_by(size_of::<u64>());
                let words = offsets.map(|offset| xxh3_64(&offset.to_le_bytes()).to_le_bytes());
                file.write_at(Vec::from_iter(words).as_flattened(), written_bytes)?;
                written_bytes += CHUNK_BYTES;
            }
            Ok(())
        };
        let _ = fs.remove(&path);
        if size_bytes > 0
            && let Err(error) = write_file()
        {
            tracing::debug!(%error, size_bytes, "cannot write all of {FILE_NAME}");
        }
        state.size_bytes = Some(written_bytes);
    }
}

impl Drop for ReserveLoan<'_> {
    fn drop(&mut self) {
        let state = &mut *self.reserve.state.lock();
        state.is_lent = false;
        self.reserve.replace_file(state, self.size_bytes);
    }
}
