//! Recorded operations. They are buffered in a scratch file, so a trace of any length takes little memory,
//! and each point replays it without parsing it again.
//!
//! ```text
//! | operation: u8 | key's length: u16 | key |
//! ```

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use super::requests::Action;
use crate::engine::format::check_limits;
use crate::error::{IoContext, Result};
use crate::filter::KeyHash;

/// The smallest hashes estimate the distinct keys: exactly up to this count, then to about 0.4%.
const SAMPLE_HASH_COUNT: usize = 1 << 16;
const BUFFER_BYTES: usize = 256 << 10;

/// What a trace does to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A get.
    Read = 0,
    /// An insert.
    Write = 1,
    /// A delete.
    Delete = 2,
    /// What a cache does: a get, and an insert if the key was absent.
    ReadOrFill = 3,
}

/// Operations to replay on a store that starts empty. [`TraceWriter`] makes one.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(super) name: String,
    pub(super) ops: u64,
    pub(super) key_bytes: u64,
    /// The inserts of a replay, which is an estimate if the trace has `ReadOrFill`.
    pub(super) insert_count: u64,
    pub(super) delete_count: u64,
    file: Arc<TempPath>,
}

/// Builds a [`Trace`].
#[derive(Debug)]
pub struct TraceWriter {
    trace: Trace,
    file: BufWriter<File>,
    smallest_hashes: BTreeSet<u64>,
}

impl TraceWriter {
    /// `name` is what reports will call the trace.
    pub fn new(name: &str) -> Result<Self> {
        Self::new_in(std::env::temp_dir(), name)
    }

    /// As [`new`](Self::new), with the scratch file in `scratch_directory`, which must exist.
    pub fn new_in(scratch_directory: impl AsRef<Path>, name: &str) -> Result<Self> {
        let scratch_directory = scratch_directory.as_ref();
        let file = NamedTempFile::with_prefix_in("skipstone-", scratch_directory)
            .with_io_context("create a file in", scratch_directory)?;
        let (file, path) = file.into_parts();
        let trace = Trace {
            name: name.into(),
            ops: 0,
            key_bytes: 0,
            insert_count: 0,
            delete_count: 0,
            file: path.into(),
        };
        Ok(Self {
            trace,
            file: BufWriter::with_capacity(BUFFER_BYTES, file),
            smallest_hashes: BTreeSet::new(),
        })
    }

    /// Adds the next operation.
    pub fn push(&mut self, operation: Operation, key: &[u8]) -> Result<()> {
        check_limits(key.len(), 0, 0)?;
        let [low, high] = (key.len() as u16).to_le_bytes();
        let written = self
            .file
            .write_all(&[operation as u8, low, high])
            .and_then(|()| self.file.write_all(key));
        written.with_io_context("write", &self.trace.file)?;
        self.trace.ops += 1;
        self.trace.key_bytes += key.len() as u64;
        match operation {
            Operation::Read => {}
            Operation::Write => self.trace.insert_count += 1,
            Operation::Delete => self.trace.delete_count += 1,
            Operation::ReadOrFill => {
                let (KeyHash(hash), min) = (KeyHash::of(key), &mut self.smallest_hashes);
                if min.len() < SAMPLE_HASH_COUNT {
                    min.insert(hash);
                } else if Some(&hash) < min.last() && min.insert(hash) {
                    min.pop_last();
                }
            }
        }
        Ok(())
    }

    /// The trace so far.
    pub fn finish(mut self) -> Result<Trace> {
        self.file.flush().with_io_context("write", &self.trace.file)?;
        let greatest =
            self.smallest_hashes.last().filter(|_| self.smallest_hashes.len() == SAMPLE_HASH_COUNT);
        let sampled_fraction = greatest.map_or(1.0, |&hash| hash as f64 / u64::MAX as f64);
        self.trace.insert_count += (self.smallest_hashes.len() as f64 / sampled_fraction) as u64;
        Ok(self.trace)
    }
}

impl Trace {
    pub(super) fn for_each_request(
        &self,
        mut on_request: impl FnMut(Action, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let file = File::open(&*self.file).with_io_context("open", &self.file)?;
        let (mut file, mut header, mut key) =
            (BufReader::with_capacity(BUFFER_BYTES, file), [0; 3], Vec::new());
        for _ in 0..self.ops {
            file.read_exact(&mut header).with_io_context("read", &self.file)?;
            key.resize(u16::from_le_bytes([header[1], header[2]]).into(), 0);
            file.read_exact(&mut key).with_io_context("read", &self.file)?;
            let action = match header[0] {
                0 => Action::Get,
                1 => Action::Put,
                2 => Action::Remove,
                _ => Action::PutIfAbsent,
            };
            on_request(action, &key)?;
        }
        Ok(())
    }
}
