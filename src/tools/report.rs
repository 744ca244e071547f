//! The reports of `verify` and `salvage`.

use std::ops::{Bound, Range, RangeInclusive};
use std::path::PathBuf;

use bytes::Bytes;

use crate::engine::directory::Directory;
use crate::engine::format::{FileName, KeyspaceId, extract_user_key};
use crate::error::{Error, Result};
use crate::filter::FilterKind;

/// What [`Db::verify`](crate::Db::verify) found in each file of a store.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The manifest, its mirror, the WALs, the tables, their filter files, and the blob files.
    pub files: Vec<FileReport>,
}

impl Verification {
    /// Whether every file is valid.
    #[doc(alias = "is_valid")]
    pub fn is_sound(&self) -> bool {
        self.damage().next().is_none()
    }

    /// Each corruption, with its file.
    #[doc(alias = "corruption")]
    pub fn damage(&self) -> impl Iterator<Item = (&FileReport, &Damage)> {
        self.files.iter().flat_map(|file| file.damage.iter().map(move |damage| (file, damage)))
    }
}

/// One file of a store.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileReport {
    /// The file's path, even if the file is missing.
    pub path: PathBuf,
    /// The number of readable keys in a table, or of readable mutations in a WAL.
    pub keys: u64,
    /// The number of pointers from tables to readable blobs in a blob file.
    pub blobs: u64,
    /// The kind of the filter in the file, if that filter is in use, is valid, and accepts each key
    /// of its table.
    pub filter: Option<FilterKind>,
    /// The bytes after a WAL's last valid record, if they are not all zeros, or the whole of the
    /// copy that recovery kept of such bytes. A crash during a write leaves them, so they count as
    /// `damage` only if they are a complete record that fails its checksum.
    pub unreadable_tail: Option<Range<u64>>,
    /// The file's corruptions. Empty if the file is valid.
    pub damage: Vec<Damage>,
    /// Whether some of the `damage` is a failed read, which does not prove the bytes corrupt.
    pub(super) has_read_error: bool,
}

/// One corruption in a file.
#[doc(alias = "Corruption")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// The byte offset at which the corrupt part starts.
    pub offset: u64,
    /// What is wrong there.
    pub reason: String,
    /// The effect on the keys at risk.
    pub harm: Harm,
    /// The [numbers](crate::Keyspace::number) of the keyspaces at risk.
    pub keyspaces: RangeInclusive<u64>,
    /// The keys at risk, as bounds for [`Db::range`](crate::Db::range). They start in the first of
    /// those keyspaces, and end in the last.
    pub keys: (Bound<Bytes>, Bound<Bytes>),
}

impl Damage {
    /// Whether no key is at risk: no table points to the corrupt bytes of a blob file, or they are
    /// in the manifest's mirror, which the next open for writing replaces.
    /// `keys` is then an empty range, and `harm` is the least severe.
    pub fn is_harmless(&self) -> bool {
        self.harm == Harm::SlowReads && self.keys == NO_USER_KEY
    }
}

const NO_USER_KEY: (Bound<Bytes>, Bound<Bytes>) =
    (Bound::Included(Bytes::new()), Bound::Excluded(Bytes::new()));

/// The effect of a corruption on the keys at risk, from the least severe to the most.
#[doc(alias = "Severity")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// The keys are read without a filter, until `refilter` or a compaction builds a new one.
    SlowReads,
    /// Reads of the keys may fail or be wrong, but a salvage can recover them.
    FailedReads,
    /// Writes to the keys may be lost. After a salvage such a key may be missing, have an older
    /// value, or reappear after its deletion.
    #[doc(alias = "DataLoss")]
    LostChanges,
}

/// What [`Options::salvage`](crate::Options::salvage) did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Salvaged {
    /// How many keys the new store holds.
    pub keys: u64,
    /// The original's files. What could not be read has [`Harm::LostChanges`].
    pub original: Verification,
}

/// Bounds on internal keys.
pub type KeyBounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);
pub const ANY_KEY: KeyBounds = (Bound::Unbounded, Bound::Unbounded);

fn convert_to_user_keys<'a>(
    (start, end): KeyBounds<'a>,
    harm: Harm,
) -> (RangeInclusive<u64>, KeyBounds<'a>) {
    let id = |bound| match bound {
        Bound::Included(key) | Bound::Excluded(key) => Some(KeyspaceId::split(key).0),
        Bound::Unbounded => None,
    };
    let (first, last) = (id(start), id(end));
    let numbers = first.map_or(0, |id| id.number)..=last.map_or(u64::MAX, |id| id.number);
    // No keyspace can be read without the catalog, and the loss of a clear brings keys back.
    if harm > Harm::SlowReads && numbers.contains(&KeyspaceId::CATALOG.number) {
        return (0..=u64::MAX, ANY_KEY);
    }
    // A later generation of the first keyspace may lie between the two.
    (numbers, (if first == last { start } else { Bound::Unbounded }, end))
}

/// A file that cannot be opened may be valid, and only lack a permission. That is an error and not
/// corruption, so this check precedes each verification. A missing file passes.
pub fn check_can_open(directory: &Directory, name: FileName) -> Result<()> {
    match directory.open(name) {
        Ok(_) | Err(Error::Corrupt { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

impl FileReport {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    /// Records `error` as a corruption, unless the file is not at fault.
    pub(super) fn record_damage(
        &mut self,
        error: Error,
        harm: Harm,
        keys: KeyBounds,
    ) -> Result<()> {
        let (offset, reason) = match error {
            Error::Corrupt { offset, reason, .. } => (offset, reason),
            // The file could be opened, by `check_can_open`, so the disk failed to read it.
            Error::Io { cause, .. } => {
                self.has_read_error = true;
                (0, format!("cannot be read: {cause}"))
            }
            error => return Err(error),
        };
        let (keyspaces, keys) = convert_to_user_keys(keys, harm);
        let to_user_bound =
            |bound: Bound<&[u8]>| bound.map(|key| Bytes::copy_from_slice(extract_user_key(key)));
        self.damage.push(Damage {
            offset,
            reason,
            harm,
            keyspaces,
            keys: (to_user_bound(keys.0), to_user_bound(keys.1)),
        });
        Ok(())
    }

    /// Records `error` as a corruption that puts no key at risk.
    pub(super) fn record_harmless_damage(&mut self, error: Error) -> Result<()> {
        self.record_damage(error, Harm::SlowReads, ANY_KEY)?;
        self.damage.last_mut().into_iter().for_each(|damage| damage.keys = NO_USER_KEY);
        Ok(())
    }

    /// Returns the value in `result`, or records its error and returns `None`.
    pub(super) fn record_if_corrupt<T>(
        &mut self,
        result: Result<T>,
        harm: Harm,
        keys: KeyBounds,
    ) -> Result<Option<T>> {
        result.map(Some).or_else(|error| self.record_damage(error, harm, keys).map(|()| None))
    }
}
