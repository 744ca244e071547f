//! A write batch, as the WAL stores it. It is a sequence of mutations, whose kinds and payloads
//! are those of [`Value`]:
//!
//! ```text
//! | kind: u8 | key: varint length, bytes | unless it is a tombstone, payload: varint length, bytes |
//! ```

use super::blob::{MAX_VALUE_BYTES, split_compressed_blob};
use super::fields::{DecodeError, DecodeResult, require};
use super::key::KeyRange;
use super::keyspace_id::{KeyspaceId, ScanBounds, extract_user_key};
use super::operands::ADDITION_BYTES;
use super::value::{OwnedValue, Value};
use crate::coding::{Decoder, Encode};
use crate::error::{Error, Result};

/// The length of the longest key.
pub const MAX_KEY_BYTES: usize = 65_535;
/// The largest [`Batch::size_bytes`](crate::Batch::size_bytes): 2 GiB.
pub const MAX_BATCH_BYTES: usize = 1 << 31;
/// What a memtable entry takes beside its key and value.
pub const ENTRY_OVERHEAD_BYTES: usize = 16;
/// The size of a part of a large batch. An allocator returns a block this large to the system.
const PART_BYTES: usize = 32 << 20;
const INITIAL_CAPACITY_BYTES: usize = 1 << 10;

#[inline]
pub fn check_limits(key_bytes: usize, value_bytes: usize, batch_bytes: usize) -> Result<()> {
    let check = |what, bytes: usize, limit: usize| {
        if bytes <= limit {
            return Ok(());
        }
        Err(Error::TooLarge { what, bytes: bytes as u64, limit_bytes: limit as u64 })
    };
    check("key", key_bytes, MAX_KEY_BYTES)?;
    check("value", value_bytes, MAX_VALUE_BYTES)?;
    check("batch", batch_bytes, MAX_BATCH_BYTES)
}

/// A write to one key.
#[derive(Clone, Copy)]
pub struct Mutation<'a> {
    pub key: &'a [u8],
    pub value: Value<'a>,
}

impl<'a> Mutation<'a> {
    #[inline]
    fn decode(input: &mut Decoder<'a>) -> DecodeResult<Self> {
        let kind = require(input.u8())?;
        Value::from_parts(kind, &[]).ok_or(DecodeError::Unsupported)?;
        let key = require(input.string())?;
        let payload = if kind == Value::TOMBSTONE { &[] } else { require(input.string())? };
        Ok(Self { key, value: require(Value::from_parts(kind, payload))? })
    }

    /// Substitutes `value`, if there is one.
    #[inline]
    pub fn with_value(self, value: &'a Option<OwnedValue>) -> Self {
        Self { value: value.as_ref().map_or(self.value, OwnedValue::as_value), ..self }
    }

    /// The lengths of the user's key and value. The bounds of a range have no limit.
    #[inline]
    pub fn get_limited_lengths(self) -> (usize, usize) {
        match self.value.get_content() {
            Value::RangeTombstone(_) => (0, 0),
            content => (self.key.len(), content.get_payload().len()),
        }
    }

    #[inline]
    pub fn check_limits(self) -> Result<()> {
        let (key_bytes, value_bytes) = self.get_limited_lengths();
        check_limits(key_bytes, value_bytes, 0)
    }

    /// The capacity that the mutation takes in a memtable. A blob counts at its uncompressed size,
    /// which bounds the size of a WAL.
    #[inline]
    pub fn size_bytes(self) -> usize {
        let extra_bytes = match self.value.get_content() {
            Value::Compressed(blob) => {
                split_compressed_blob(blob).map_or(0, |(_, len, _)| len - blob.len())
            }
            // The memtable stores the sum so far beside an addition.
            Value::Merge(operands) if operands.len() == ADDITION_BYTES => ADDITION_BYTES,
            _ => 0,
        };
        ENTRY_OVERHEAD_BYTES + self.key.len() + self.value.get_payload().len() + extra_bytes
    }
}

/// A valid encoded batch, from a caller or from a WAL.
#[derive(Clone, Copy)]
pub struct EncodedBatch<'a> {
    pub bytes: &'a [u8],
    pub mutation_count: usize,
    /// The sum of [`Mutation::size_bytes`].
    pub size_bytes: usize,
}

impl<'a> EncodedBatch<'a> {
    pub fn parse(bytes: &'a [u8]) -> DecodeResult<Self> {
        let mut batch = Self { bytes, mutation_count: 0, size_bytes: 0 };
        let mut input = Decoder(bytes);
        while !input.0.is_empty() {
            let mutation = Mutation::decode(&mut input)?;
            mutation.value.validate(Value::COMPRESSED)?;
            batch.size_bytes += mutation.size_bytes();
            batch.mutation_count += 1;
        }
        require((batch.size_bytes <= MAX_BATCH_BYTES).then_some(batch))
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Mutation<'a>> {
        let mut input = Decoder(self.bytes);
        std::iter::from_fn(move || Mutation::decode(&mut input).ok())
    }
}

/// A batch that is being written, which is either the caller's or the engine's own copy.
pub trait BatchSource {
    fn get_batch(&self) -> EncodedBatch<'_>;

    /// Calls `visit` with consecutive parts of the batch, and the offset of each.
    fn consume_parts(self, visit: impl FnMut(EncodedBatch, usize));
}

impl BatchSource for EncodedBatch<'_> {
    #[inline]
    fn get_batch(&self) -> EncodedBatch<'_> {
        *self
    }

    #[inline]
    fn consume_parts(self, mut visit: impl FnMut(EncodedBatch, usize)) {
        visit(self, 0);
    }
}

/// A large copy frees each part once it has been visited, and so shrinks as the memtable grows.
impl BatchSource for &mut BatchEncoder {
    #[inline]
    fn get_batch(&self) -> EncodedBatch<'_> {
        self.as_batch()
    }

    #[inline]
    fn consume_parts(self, mut visit: impl FnMut(EncodedBatch, usize)) {
        let later_parts = match self.bytes.len() > PART_BYTES {
            true => self.split_off_parts(PART_BYTES),
            false => return visit(self.as_batch(), 0),
        };
        for (offset, part) in [(0, std::mem::take(self))].into_iter().chain(later_parts) {
            visit(part.as_batch(), offset);
        }
    }
}

/// Builds an [`EncodedBatch`].
#[derive(Clone, Debug, Default)]
pub struct BatchEncoder {
    bytes: Vec<u8>,
    mutation_count: usize,
    size_bytes: usize,
}

impl BatchEncoder {
    pub fn with_capacity(capacity_bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity_bytes), ..Self::default() }
    }

    /// Spares a new batch of a few mutations the reallocations of a buffer that starts empty.
    #[inline]
    pub fn reserve_initial_capacity(&mut self) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(INITIAL_CAPACITY_BYTES);
        }
    }

    /// Adds a mutation to a user key of keyspace `id`, or with `None` to an internal key.
    #[inline]
    pub fn push(&mut self, id: Option<KeyspaceId>, mutation: Mutation) {
        self.count_mutation(
            mutation.size_bytes() + id.map_or(0, |id| id.get_prefix_len(mutation.key)),
        );
        self.encode_mutation(id, mutation);
    }

    #[inline]
    pub fn count_mutation(&mut self, size_bytes: usize) {
        self.mutation_count += 1;
        self.size_bytes = self.size_bytes.saturating_add(size_bytes);
    }

    #[inline]
    pub fn encode_mutation(&mut self, id: Option<KeyspaceId>, Mutation { key, value }: Mutation) {
        self.bytes.push(value.get_kind());
        match id {
            Some(id) => {
                self.bytes.put_varint((id.get_prefix_len(key) + key.len()) as u64);
                id.put_key(key, &mut self.bytes);
            }
            None => self.bytes.put_string(key),
        }
        if !value.is_tombstone() {
            self.bytes.put_string(value.get_payload());
        }
    }

    #[inline]
    pub fn as_batch(&self) -> EncodedBatch<'_> {
        EncodedBatch {
            bytes: &self.bytes,
            mutation_count: self.mutation_count,
            size_bytes: self.size_bytes,
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        (self.mutation_count, self.size_bytes) = (0, 0);
    }

    /// Keeps the first part, and returns the others with their offsets. Each but the last has at
    /// least `part_bytes`. Only one part at a time is in memory twice.
    #[cold]
    fn split_off_parts(&mut self, part_bytes: usize) -> Vec<(usize, Self)> {
        let (mut parts, mut input) = (Vec::<(usize, Self)>::new(), Decoder(&self.bytes));
        while let offset = self.bytes.len() - input.0.len()
            && let Ok(mutation) = Mutation::decode(&mut input)
        {
            if offset >= parts.last().map_or(0, |(start, _)| *start) + part_bytes {
                parts.push((offset, Self::default()));
            }
            if let Some((_, part)) = parts.last_mut() {
                part.count_mutation(mutation.size_bytes());
            }
        }
        for (offset, part) in parts.iter_mut().rev() {
            part.bytes = self.bytes.split_off(*offset);
            self.bytes.shrink_to_fit();
            self.mutation_count -= part.mutation_count;
            self.size_bytes -= part.size_bytes;
        }
        parts
    }
}

/// Calls `write` with the mutation that deletes the user keys within `bounds`.
pub fn with_range_tombstone<T>(bounds: ScanBounds, write: impl FnOnce(Mutation) -> T) -> T {
    let KeyRange { start, end } = KeyspaceId::MIN.range(bounds);
    let end = end.unwrap_or_default();
    // No key is longer, so the rest of a bound selects nothing.
    let [start_key, end_key] = [&start, &end].map(|key| {
        let key = extract_user_key(key);
        &key[..key.len().min(MAX_KEY_BYTES + 1)]
    });
    // An empty end would be the end of the keyspace, so an empty range gets other bounds.
    let (key, end) = if start < end { (start_key, end_key) } else { (&[0][..], &[0][..]) };
    write(Mutation { key, value: Value::RangeTombstone(end) })
}

#[test]
fn large_copy_is_freed_in_parts_that_add_up_to_it() {
    let (mut encoder, value) = (BatchEncoder::default(), vec![7; PART_BYTES / 4]);
    (0..9).for_each(|key| encoder.push(None, Mutation { key: &[key], value: Value::Put(&value) }));
    let (expected, mut counts) = (encoder.clone(), Vec::new());
    encoder.consume_parts(|part, offset| {
        assert!(expected.bytes[offset..].starts_with(part.bytes));
        assert_eq!(part.size_bytes, EncodedBatch::parse(part.bytes).ok().unwrap().size_bytes);
        counts.push(part.mutation_count);
    });
    assert_eq!((counts, encoder.bytes.capacity()), (vec![4, 4, 1], 0));
}
