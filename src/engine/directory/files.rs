//! Open files, whose errors say which file failed.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, IoContext, Result};
use crate::fs::{ReadAhead, ReadFile, ReadPattern, WriteFile};

pub const PAGE_BYTES: usize = 4 << 10;

#[inline]
pub fn get_range_len(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

/// Calls `read` on each of `items` in order, and `start` up to `depth` items ahead.
pub fn with_read_ahead<T, Started>(
    mut items: impl Iterator<Item = T>,
    depth: usize,
    start: impl Fn(&T) -> Started,
    mut read: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut queue = VecDeque::new();
    loop {
        queue.extend(items.by_ref().take(depth - queue.len()).map(|item| (start(&item), item)));
        let Some((_started, item)) = queue.pop_front() else { return Ok(()) };
        read(item)?;
    }
}

/// A file of the store that is being written.
pub struct WritableFile {
    pub(super) file: Box<dyn WriteFile>,
    pub(super) path: PathBuf,
}

impl WritableFile {
    #[inline]
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).with_io_context("write", &self.path)
    }

    pub fn start_sync(&self, range: Range<u64>) {
        self.file.start_sync(range);
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().with_io_context("sync", &self.path)
    }
}

/// Finished files that wait for their sync. The disk writes them while the next are built, and one
/// commit of the file system's journal then serves several.
#[derive(Default)]
pub struct UnsyncedFiles(Vec<WritableFile>);

impl UnsyncedFiles {
    const MAX_FILES: usize = 8;

    pub fn push(&mut self, file: WritableFile) -> Result<()> {
        if self.0.len() == Self::MAX_FILES {
            self.sync()?;
        }
        // A checkpoint shares finished files by hard links, so overwriting one would corrupt both
        // stores. A file system without permissions may fail here, which loses only that
        // protection.
        let _ = file.file.make_read_only();
        self.0.push(file);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.0.drain(..).try_for_each(|file| file.sync())
    }
}

/// A file of the store that is being read.
#[derive(Clone)]
pub struct RandomAccessFile {
    pub(super) file: Arc<dyn ReadFile>,
    /// Whether the last hint was `ReadPattern::Random`.
    pub(super) is_random: Arc<AtomicBool>,
    pub path: PathBuf,
}

impl RandomAccessFile {
    pub fn size(&self) -> Result<u64> {
        self.file.size().with_io_context("read", &self.path)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.describe_read_error(self.file.read_at(buffer, offset), buffer.len(), offset)
    }

    /// Returns `false` if the read would wait for the device.
    pub fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> Result<bool> {
        self.describe_read_error(self.file.try_read_at(buffer, offset), buffer.len(), offset)
    }

    fn describe_read_error<T>(
        &self,
        result: std::io::Result<T>,
        len: usize,
        offset: u64,
    ) -> Result<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::corrupt(
                &self.path,
                offset,
                format!("the file is truncated: unexpected end of file in a read of {len} bytes"),
            )),
            result => result.with_io_context("read", &self.path),
        }
    }

    /// Passes the hint on only if it is a change. A race between two hints costs only time.
    pub fn set_read_pattern(&self, pattern: ReadPattern) {
        let is_random = pattern == ReadPattern::Random;
        if self.is_random.load(Relaxed) != is_random {
            self.is_random.store(is_random, Relaxed);
            self.file.set_read_pattern(pattern);
        }
    }

    pub fn read_ahead(&self, range: Range<u64>) -> Option<ReadAhead> {
        self.file.read_ahead(range)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; get_range_len(&range)];
        self.read_at(&mut bytes, range.start).map(|()| bytes)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.read(0..self.size()?)
    }

    /// Like [`read`](Self::read), for a failing disk: unreadable pages are filled with zeros.
    pub fn read_zeroing_unreadable_pages(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; get_range_len(&range)];
        match self.read_at(&mut bytes, range.start) {
            Ok(()) => {}
            Err(error @ Error::Remote { .. }) => return Err(error),
            Err(_) => {
                for (page, offset) in bytes.chunks_mut(PAGE_BYTES).zip(range.step_by(PAGE_BYTES)) {
                    self.read_at(page, offset).unwrap_or_else(|_| page.fill(0));
                }
            }
        }
        Ok(bytes)
    }
}
