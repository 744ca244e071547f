//! The description of one byte range of a file.

use std::ops::{Bound, Range};

use bytes::Bytes;

use crate::engine::blob::BlobFileSet;
use crate::engine::format::{
    BlobPointer, Entry, KeyspaceId, OperatorId, RangeTombstone, Value, extract_user_key,
    iter_operands,
};
use crate::engine::settings::MergeOperator;
use crate::error::{Error, Result};

/// One byte range of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Part {
    /// Such as "block 3" or "footer".
    pub name: String,
    /// The part's byte range in the file.
    pub span: Range<u64>,
    /// The part's decoded fields. If the part is corrupt, the fact named "damage" has the reason.
    pub facts: Vec<(&'static str, Fact)>,
    /// The entries of a data block or of a WAL batch, or the range tombstones of a manifest or
    /// of a version edit, if they were requested.
    pub records: Vec<Record>,
}

/// The value of one field of a [`Part`].
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A count, a size or an id.
    Number(u64),
    /// Text that the store generated.
    Text(String),
    /// A user's key.
    Key(Bytes),
}

/// One entry of a key, or a range tombstone.
#[doc(alias = "Entry")]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The [number](crate::Keyspace::number) of its keyspace.
    pub keyspace: u64,
    /// The key.
    pub key: Bytes,
    /// The entry's sequence number. A table stores 0 for an entry that every reader sees.
    pub sequence: u64,
    /// `None` is a tombstone. The value is empty if the entry has `operands`, or is a `blob` that
    /// was not read, as when
    /// [`Options::inspect`](crate::Options::inspect) describes a table.
    pub value: Option<Bytes>,
    /// The value's blob, if the entry is a pointer, or a compressed value in a WAL.
    pub blob: Option<Blob>,
    /// The time at which the value expires, in milliseconds since the Unix epoch. It may have passed.
    pub expiry_millis: Option<u64>,
    /// The entry's merge operands, oldest first. They apply to the key's older entries.
    pub operands: Vec<Operand>,
    /// For a range tombstone, the end of the range that starts at `key`. `Unbounded` is the end of
    /// the keyspace.
    pub range_end: Option<Bound<Bytes>>,
}

/// A merge operand that has not been applied yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// The name of its [`MergeOperator`], as `Display` writes it.
    pub operator: String,
    /// The operand. Those of a built-in operator may have been combined.
    pub bytes: Bytes,
}

impl Operand {
    fn new((operator, bytes): (OperatorId, &[u8])) -> Self {
        let operator = match operator {
            OperatorId::AddI64 => MergeOperator::AddI64.to_string(),
            OperatorId::Append => MergeOperator::Append.to_string(),
            OperatorId::Custom(name) => name.to_owned(),
        };
        Self { operator, bytes: Bytes::copy_from_slice(bytes) }
    }
}

/// The address and size of a value that is stored apart from its key.
#[doc(alias = "BlobPointer")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blob {
    /// The number of the file that the blob was first written to. It may have moved since.
    pub origin: u64,
    /// The blob's byte offset in that file.
    pub offset: u64,
    /// The blob's size, after any compression.
    pub stored_bytes: u64,
    /// Whether the blob is compressed.
    pub is_compressed: bool,
}

impl Blob {
    pub(super) fn new(
        BlobPointer { address, stored_bytes, is_compressed, .. }: BlobPointer,
    ) -> Self {
        let (origin, offset) = (address.origin, address.offset);
        Self { origin, offset, stored_bytes: stored_bytes.into(), is_compressed }
    }
}

impl Record {
    /// Describes `entry` without reading its blob.
    pub(super) fn new(key: &[u8], Entry { sequence, value }: Entry) -> Self {
        let (id, key) = KeyspaceId::split(key);
        let inline_value = value.get_inline_value().unwrap_or_default();
        let (operands, range_end) = match value.get_content() {
            Value::Merge(operands) => (iter_operands(operands).map(Operand::new).collect(), None),
            Value::RangeTombstone([]) => (Vec::new(), Some(Bound::Unbounded)),
            Value::RangeTombstone(end) => {
                (Vec::new(), Some(Bound::Excluded(Bytes::copy_from_slice(end))))
            }
            _ => (Vec::new(), None),
        };
        let has_value = !value.is_tombstone() && range_end.is_none();
        Self {
            keyspace: id.number,
            key: Bytes::copy_from_slice(key),
            sequence: sequence.0,
            value: has_value.then(|| Bytes::copy_from_slice(inline_value)),
            blob: value.get_blob_pointer().map(Blob::new),
            expiry_millis: value.split_expiry().0.map(|expiry| expiry.0),
            operands,
            range_end,
        }
    }

    pub(crate) fn from_range_tombstone(tombstone: &RangeTombstone) -> Self {
        // A range to the end of a keyspace ends at the empty key of the next generation.
        let value = Value::RangeTombstone(extract_user_key(&tombstone.end));
        Self::new(&tombstone.start, Entry { sequence: tombstone.sequence, value })
    }

    /// Describes `entry`, and reads its blob if there are `blobs`. The cache is not filled.
    pub(crate) fn read(key: &[u8], entry: Entry, blobs: Option<&BlobFileSet>) -> Result<Self> {
        let mut record = Self::new(key, entry);
        if let Some((blobs, pointer)) = blobs.zip(entry.value.get_blob_pointer()) {
            record.value = Some(blobs.read_value(pointer, None)?.0);
        }
        Ok(record)
    }
}

pub type Facts = Vec<(&'static str, Fact)>;
pub type Parts<'a> = Box<dyn Iterator<Item = Result<Part>> + 'a>;

pub fn create_number_fact(name: &'static str, number: impl TryInto<u64>) -> (&'static str, Fact) {
    (name, Fact::Number(number.try_into().unwrap_or(u64::MAX)))
}

pub fn create_text_fact(name: &'static str, text: impl ToString) -> (&'static str, Fact) {
    (name, Fact::Text(text.to_string()))
}

pub fn create_key_fact(name: &'static str, key: &[u8]) -> (&'static str, Fact) {
    (name, Fact::Key(Bytes::copy_from_slice(extract_user_key(key))))
}

/// Corruption becomes a fact, so that the rest of the file can still be inspected.
pub fn create_part(name: impl ToString, span: Range<u64>, facts: Result<Facts>) -> Result<Part> {
    let facts = match facts {
        Err(Error::Corrupt { reason, .. }) => vec![create_text_fact("damage", reason)],
        facts => facts?,
    };
    Ok(Part { name: name.to_string(), span, facts, records: Vec::new() })
}

pub fn join_names<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" ")
}
