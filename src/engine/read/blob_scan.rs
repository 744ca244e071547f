//! Reads the blobs of one end of a scan.
//!
//! Neighbouring keys have their blobs anywhere, so the operating system cannot predict the reads.
//! When one has to wait for the device, a second cursor runs ahead of the scan and starts the next
//! ones. That cursor only gives hints, so it changes no result and no count.

use super::observer::{Counting, Observer};
use super::scan_state::ScanState;
use crate::engine::cache::Admission;
use crate::engine::cursor::{Cursor, Direction, SeekTarget, advance_cursor};
use crate::engine::format::{BlobPointer, FileName};
use crate::engine::version::MergedCursor;
use crate::error::Result;
use crate::fs::ReadAhead;
use bytes::Bytes;
use std::collections::{BTreeSet, VecDeque};

/// After this many blobs a scan counts as long, and evicts nothing from the cache.
const SHORT_SCAN_BLOB_COUNT: usize = 16;
/// The reads in flight grow with the scan, up to these limits, since the caller may stop at any key.
const MAX_PENDING_COUNT: usize = 64;
const MAX_PENDING_BYTES: u64 = 8 << 20;
/// From a disk, this much may be in flight, and one byte more for so many that the scan has read.
const MIN_PENDING_BYTES: u64 = 36 << 10;
const READ_BYTES_PER_PENDING_BYTE: u64 = 8;
/// For each blob that the scan reads, the cursor ahead takes at most this many steps.
const MAX_STEPS_PER_BLOB: usize = 64;
/// After this many reads without a wait, the scan tries whether it still needs the hints.
const MAX_READS_WITHOUT_WAIT: usize = 256;
/// A scan that has read one in this many bytes of the blob files will probably need the rest. So it
/// reads a whole chunk into the page cache, once, when it first misses in that chunk.
const FILE_BYTES_PER_READ_BYTE: u64 = 32;
const CHUNK_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub(super) struct BlobScan {
    read_count: usize,
    read_bytes: u64,
    reads_since_wait: usize,
    lookahead: Option<Box<Lookahead>>,
    started_chunks: BTreeSet<(FileName, u64)>,
}

struct Lookahead {
    cursor: Option<MergedCursor>,
    /// The blobs between the scan and `cursor`, in the order of the scan.
    pending: VecDeque<(BlobPointer, Option<ReadAhead>)>,
    pending_bytes: u64,
    /// The value of `read_bytes` from which the scan reads whole chunks.
    long_scan_bytes: u64,
}

impl BlobScan {
    /// Returns the blob of `key`, at which the scan is.
    #[inline(never)]
    pub fn read_blob(
        &mut self,
        state: &ScanState,
        direction: Direction,
        key: &[u8],
        pointer: BlobPointer,
    ) -> Result<Bytes> {
        let own_read =
            self.lookahead.as_mut().and_then(|lookahead| lookahead.take_pending_read(pointer));
        self.reads_since_wait += 1;
        if self.reads_since_wait > MAX_READS_WITHOUT_WAIT {
            self.lookahead = None;
        }
        self.start_reads(state, direction, key);
        let admission = if self.read_count < SHORT_SCAN_BLOB_COUNT {
            Admission::MayEvict
        } else {
            Admission::NoEviction
        };
        let (value, source) = state.blobs.read_value_with_hook(pointer, Some(admission), || {
            self.reads_since_wait = 0;
            if self.lookahead.is_none() && self.read_count > 0 {
                self.lookahead = Some(Box::new(Lookahead::open(state, direction, key)));
                self.start_reads(state, direction, key);
            }
        })?;
        drop(own_read);
        self.read_count += 1;
        self.read_bytes += u64::from(pointer.stored_bytes);
        Counting(&state.blobs.get_context().counters).on_blob_read(&state.blobs, pointer, source);
        Ok(value)
    }

    /// Starts the reads of the blobs after `key`, if there is a cursor ahead.
    fn start_reads(&mut self, state: &ScanState, direction: Direction, key: &[u8]) {
        let Some(lookahead) = &mut self.lookahead else { return };
        let max_count = (8 * self.read_count).min(MAX_PENDING_COUNT);
        let max_bytes = match state.blobs.is_remote() {
            true => MAX_PENDING_BYTES,
            false => MAX_PENDING_BYTES
                .min(MIN_PENDING_BYTES + self.read_bytes / READ_BYTES_PER_PENDING_BYTE),
        };
        if lookahead
            .cursor
            .as_ref()
            .is_some_and(|cursor| direction.compare(cursor.key(), key).is_lt())
        {
            lookahead.cursor = state.open_lookahead(SeekTarget::at(Some(key), direction));
        }
        for _ in 0..MAX_STEPS_PER_BLOB {
            let Some(cursor) =
                lookahead.cursor.as_ref().filter(|cursor| state.range.contains(cursor.key()))
            else {
                return;
            };
            if let Some(pointer) = state.find_visible_entry(cursor).value.get_blob_pointer()
                && cursor.key() != key
            {
                let pending_bytes = lookahead.pending_bytes + u64::from(pointer.stored_bytes);
                if lookahead.pending.len() >= max_count || pending_bytes > max_bytes {
                    return;
                }
                if self.read_bytes >= lookahead.long_scan_bytes {
                    state.blobs.read_around(pointer, CHUNK_BYTES, &mut self.started_chunks);
                }
                lookahead.pending.push_back((pointer, state.blobs.read_ahead(pointer)));
                lookahead.pending_bytes = pending_bytes;
            }
            lookahead.advance_cursor();
        }
    }
}

impl Lookahead {
    fn open(state: &ScanState, direction: Direction, key: &[u8]) -> Self {
        let long_scan_bytes = match state.blobs.is_remote() {
            true => u64::MAX,
            false => MAX_PENDING_BYTES.max(state.blobs.sum_file_bytes() / FILE_BYTES_PER_READ_BYTE),
        };
        let cursor = state.open_lookahead(SeekTarget::at(Some(key), direction));
        Self { cursor, pending: VecDeque::new(), pending_bytes: 0, long_scan_bytes }
    }

    fn advance_cursor(&mut self) {
        // The scan will meet the same error, and report it.
        if advance_cursor(&mut self.cursor).is_err() {
            self.cursor = None;
        }
    }

    fn take_pending_read(&mut self, pointer: BlobPointer) -> Option<ReadAhead> {
        // The blobs before it, or all if it is not there, belong to values that the scan did not yield.
        loop {
            let (next, read) = self.pending.pop_front()?;
            self.pending_bytes -= u64::from(next.stored_bytes);
            if next == pointer {
                return read;
            }
        }
    }
}
