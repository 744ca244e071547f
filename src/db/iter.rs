//! The public iterator.

use std::fmt;
use std::iter::FusedIterator;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use crate::engine::components::Engine;
use crate::engine::cursor::Direction;
use crate::engine::format::{KeyRange, extract_user_key};
use crate::engine::metrics::StoreEvent;
use crate::engine::read::Scan;
use crate::engine::transaction::Overlay;
use crate::error::{Error, Result};

/// Keys and values in key order, from one point in time. It ends after its first error, unless
/// that is an [`Error::Merge`], which concerns only one key.
///
/// It keeps the memtables and tables of that moment alive, even after its last key, so drop it
/// when you are done.
///
/// ```
/// # let db = skipstone::Options::new().open_in_memory()?;
/// db.insert("a", "1")?;
/// db.insert("b", "2")?;
/// for entry in db.iter().rev() {
///     let (key, value) = entry?;
///     println!("{key:?} is {value:?}");
/// }
/// # Ok::<(), skipstone::Error>(())
/// ```
#[must_use]
pub struct Iter {
    engine: Arc<Engine>,
    /// `None` if the scan could not start.
    scan: Option<Scan>,
    state: State,
    /// The scan's range before its first seek.
    bounds: Option<Box<KeyRange>>,
    /// A transaction's own writes.
    overlay: Option<Box<Overlay>>,
    /// The error that prevented the scan from starting, until `next` returns it.
    start_error: Option<Box<Error>>,
}

enum State {
    Scanning,
    /// The next step starts from this internal key, in whichever direction it goes.
    Seeking(Box<[u8]>),
    Finished,
}

type BorrowedItem<'a> = Option<Result<(&'a [u8], &'a [u8])>>;

impl Iter {
    pub(super) fn new(engine: &Arc<Engine>, started: Result<(Scan, Option<Box<Overlay>>)>) -> Self {
        let (scan, overlay, start_error) = match started {
            Ok((scan, overlay)) => (Some(scan), overlay, None),
            Err(error) => (None, None, Some(error.into())),
        };
        Self {
            engine: engine.clone(),
            scan,
            state: State::Scanning,
            bounds: None,
            overlay,
            start_error,
        }
    }

    /// Repositions the iterator at `key`, within its original bounds and at the same point in time.
    /// `key` may be behind it, and it may have ended.
    ///
    /// The next call sets the direction. With [`next`](Iterator::next) the remaining keys are those
    /// from `key` on, and with [`next_back`](DoubleEndedIterator::next_back) those up to and
    /// including `key`. In a transaction, the keys that a seek skips do not count as read.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.ingest([("a", "1"), ("c", "3"), ("e", "5")])?;
    /// let mut entries = db.iter();
    /// entries.seek("d");
    /// assert_eq!(entries.next().transpose()?, Some(("e".into(), "5".into())));
    /// entries.seek("d");
    /// assert_eq!(entries.next_back().transpose()?, Some(("c".into(), "3".into())));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    #[doc(alias = "seek_for_prev")]
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        if let Some(scan) = &self.scan {
            self.state = State::Seeking(scan.keyspace_id.encode_internal_key(key.as_ref()).into());
        }
    }

    /// Applies a pending seek. `None` if there is none, because the scan has finished.
    #[inline(never)]
    fn restart_scan(&mut self, direction: Direction) -> Option<()> {
        let (State::Seeking(key), Some(scan)) = (&self.state, &mut self.scan) else { return None };
        let bounds =
            KeyRange::clone(self.bounds.get_or_insert_with(|| scan.range().clone().into()));
        let range = match direction {
            Direction::Forward => bounds.limit_start(key),
            Direction::Backward => bounds.limit_last(key),
        };
        self.overlay.iter_mut().for_each(|overlay| overlay.restart(&range));
        scan.restart(range);
        self.state = State::Scanning;
        Some(())
    }

    /// Like [`next`](Iterator::next), but borrows the key and value instead of copying them.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("a", "four")?;
    /// let (mut entries, mut total) = (db.iter(), 0);
    /// while let Some(entry) = entries.next_borrowed() {
    ///     total += entry?.1.len();
    /// }
    /// assert_eq!(total, 4);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    #[inline]
    pub fn next_borrowed(&mut self) -> Option<Result<(&[u8], &[u8])>> {
        self.step_borrowed(Direction::Forward)
    }

    /// Like [`next_back`](DoubleEndedIterator::next_back), but borrows the key and value.
    #[inline]
    pub fn next_back_borrowed(&mut self) -> Option<Result<(&[u8], &[u8])>> {
        self.step_borrowed(Direction::Backward)
    }

    /// Counts the remaining entries, or returns the first error. [`Iterator::count`] would count
    /// the error as one more entry, and so return a wrong number. No blob is read.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("user/1", "ann")?;
    /// assert_eq!(db.prefix("user/").try_count()?, 1);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn try_count(mut self) -> Result<usize> {
        let mut count = 0;
        self.scan.iter_mut().for_each(Scan::skip_values);
        while self.next_borrowed().transpose()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// The remaining keys without their values, so that no blob is read.
    ///
    /// ```
    /// # let db = skipstone::Options::new().open_in_memory()?;
    /// db.insert("photo/1", [7; 50_000])?;
    /// assert_eq!(db.prefix("photo/").keys().next().transpose()?, Some("photo/1".into()));
    /// assert_eq!(db.metrics().blob_reads, 0);
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn keys(mut self) -> Keys {
        self.scan.iter_mut().for_each(Scan::skip_values);
        Keys(self)
    }

    fn finish_scan(&mut self) {
        self.state = State::Finished;
        if let Some(Scan { tombstones, false_positives, .. }) = &mut self.scan {
            let counters = &self.engine.context.counters;
            counters.add(StoreEvent::ScanTombstone, mem::take(tombstones));
            counters.add(StoreEvent::PrefixFalsePositive, mem::take(false_positives));
        }
    }

    /// Moves one end to its next key. `None` if there is none.
    #[inline]
    fn step(&mut self, direction: Direction) -> Option<Result<()>> {
        if !matches!(self.state, State::Scanning) {
            self.restart_scan(direction)?;
        }
        let Some(scan) = &mut self.scan else {
            return self.start_error.take().map(|error| Err(*error));
        };
        let result = self.engine.scheduler.check_open().and_then(|()| match &mut self.overlay {
            Some(overlay) => overlay.step(scan, direction),
            None => scan.step(direction),
        });
        if let Ok(true) = result {
            return Some(Ok(()));
        }
        if let Err(error @ Error::Merge { .. }) = result {
            return Some(Err(error));
        }
        self.finish_scan();
        let error = result.err()?;
        if let Some(overlay) = &self.overlay {
            overlay.progress.read_error.get_or_init(|| error.to_string());
        }
        // A read that raced with the close may have found its file deleted.
        Some(self.engine.scheduler.check_open().and(Err(error)))
    }

    #[inline(always)]
    fn get_current(&self, direction: Direction) -> Option<(&[u8], &[u8])> {
        let (key, value) = match &self.overlay {
            Some(overlay) => overlay.current(self.scan.as_ref()?)?,
            None => self.scan.as_ref()?.current(direction)?,
        };
        Some((extract_user_key(key), value))
    }

    #[inline]
    fn step_borrowed(&mut self, direction: Direction) -> BorrowedItem<'_> {
        match self.step(direction)? {
            Ok(()) => self.get_current(direction).map(Ok),
            Err(error) => Some(Err(error)),
        }
    }

    /// A caller who keeps the key or the value keeps nothing else alive.
    #[inline]
    fn step_owned(&mut self, direction: Direction) -> Option<Result<(Bytes, Bytes)>> {
        if let Err(error) = self.step(direction)? {
            return Some(Err(error));
        }
        let (key, value) = self.get_current(direction)?;
        Some(Ok((Bytes::copy_from_slice(key), self.scan.as_ref()?.to_bytes(value))))
    }
}

impl Iterator for Iter {
    type Item = Result<(Bytes, Bytes)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.step_owned(Direction::Forward)
    }
}

impl DoubleEndedIterator for Iter {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step_owned(Direction::Backward)
    }
}

impl Drop for Iter {
    fn drop(&mut self) {
        self.finish_scan();
    }
}

impl FusedIterator for Iter {}

impl fmt::Debug for Iter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

/// The keys of an [`Iter`], from [`Iter::keys`].
#[derive(Debug)]
#[must_use]
pub struct Keys(Iter);

impl Keys {
    /// As [`Iter::seek`].
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.0.seek(key);
    }

    /// As [`Iter::try_count`].
    pub fn try_count(self) -> Result<usize> {
        self.0.try_count()
    }

    /// Like [`next`](Iterator::next), but borrows the key instead of copying it.
    #[inline]
    pub fn next_borrowed(&mut self) -> Option<Result<&[u8]>> {
        Some(self.0.next_borrowed()?.map(|(key, _)| key))
    }

    /// Like [`next_back`](DoubleEndedIterator::next_back), but borrows the key.
    #[inline]
    pub fn next_back_borrowed(&mut self) -> Option<Result<&[u8]>> {
        Some(self.0.next_back_borrowed()?.map(|(key, _)| key))
    }
}

impl Iterator for Keys {
    type Item = Result<Bytes>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_borrowed()?.map(Bytes::copy_from_slice))
    }
}

impl DoubleEndedIterator for Keys {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.next_back_borrowed()?.map(Bytes::copy_from_slice))
    }
}

impl FusedIterator for Keys {}
