//! A file system that shows whether reads overlap, and can fail any read of a batch.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use skipstone::fs::{
    FileSystem, Lock, LockMode, MemoryFs, ReadAhead, ReadFile, ReadPattern, WriteFile,
};

use crate::fixtures::has_extension;

/// Counts written bytes, and simulates a device on which a read waits unless it was read ahead.
#[derive(Clone, Debug, Default)]
pub struct SlowFs {
    pub disk: MemoryFs,
    pub written_bytes: Arc<AtomicU64>,
    pub blocking_read_count: Arc<AtomicU64>,
    /// Whether reads of SSTables wait too, and not only those of blobs.
    pub has_slow_tables: bool,
    pub faults: Arc<Mutex<ReadFaults>>,
    pub read_patterns: Arc<Mutex<Vec<ReadPattern>>>,
}

#[derive(Debug, Default)]
pub struct ReadFaults {
    /// The number of non-blocking reads that succeed. Later ones fill half of their buffer and give up.
    pub resident_read_count: usize,
    /// The number of reads that succeed before one fails halfway, and its error.
    pub failure: Option<(usize, io::ErrorKind)>,
}

impl ReadFaults {
    fn check_read(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        match self.failure.take() {
            Some((0, kind)) => {
                overwrite_half(buffer);
                return Err(kind.into());
            }
            failure => self.failure = failure.map(|(read_count, kind)| (read_count - 1, kind)),
        }
        Ok(())
    }
}

fn overwrite_half(buffer: &mut [u8]) {
    let len = buffer.len() / 2;
    buffer[..len].fill(0xAB);
}

struct SlowFile<F> {
    inner: F,
    fs: SlowFs,
    read_ahead_ranges: Mutex<Vec<Weak<Range<u64>>>>,
}

impl SlowFs {
    fn wrap_file<F>(&self, inner: F) -> Box<SlowFile<F>> {
        Box::new(SlowFile { inner, fs: self.clone(), read_ahead_ranges: Mutex::default() })
    }
}

impl FileSystem for SlowFs {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.create_folder(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.disk.list(directory)
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        self.disk.sync_folder(directory)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(self.wrap_file(self.disk.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        let file = self.disk.open(path)?;
        Ok(if has_extension(path, "sst") && !self.has_slow_tables {
            file
        } else {
            self.wrap_file(file)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        self.disk.lock(path, mode)
    }
}

impl WriteFile for SlowFile<Box<dyn WriteFile>> {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.fs.written_bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.inner.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }
}

impl ReadFile for SlowFile<Box<dyn ReadFile>> {
    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let ranges = self.read_ahead_ranges.lock().unwrap();
        let mut pending = ranges.iter().filter_map(Weak::upgrade);
        if !pending.any(|range| range.start <= offset && offset + buffer.len() as u64 <= range.end)
        {
            self.fs.blocking_read_count.fetch_add(1, Relaxed);
        }
        self.fs.faults.lock().unwrap().check_read(buffer)?;
        self.inner.read_at(buffer, offset)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        let mut faults = self.fs.faults.lock().unwrap();
        if faults.resident_read_count == 0 {
            overwrite_half(buffer);
            return Ok(false);
        }
        faults.resident_read_count -= 1;
        faults.check_read(buffer)?;
        self.inner.read_at(buffer, offset).map(|()| true)
    }

    fn set_read_pattern(&self, pattern: ReadPattern) {
        self.fs.read_patterns.lock().unwrap().push(pattern);
    }

    fn read_ahead(&self, range: Range<u64>) -> Option<ReadAhead> {
        let range = Arc::new(range);
        self.read_ahead_ranges.lock().unwrap().push(Arc::downgrade(&range));
        Some(Box::new(range))
    }
}
