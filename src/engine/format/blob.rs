//! A blob is a large value that is stored apart from its key. The LSM tree holds a pointer to it.
//!
//! ```text
//! pointer          | origin: varint | offset: varint | stored bytes * 2 + is compressed: varint | XXH3: u64 |
//! compressed blob  | codec: u8 | the value's length: varint | compressed value |
//! ```
//!
//! An uncompressed blob is just the value, so a pointer can address a put inside a WAL record.

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::compression::{Codec, Compression};
use super::fields::{DecodeResult, Field, require};
use super::keyspace_id::KeyspaceId;
use crate::coding::{Decoder, Encode};

/// The length of the longest value: 1 GiB.
pub const MAX_VALUE_BYTES: usize = 1 << 30;
/// No shorter value is a blob, and no pointer is longer.
pub const MIN_BLOB_BYTES: usize = 32;
/// Far above the size of any file.
const MAX_OFFSET: u64 = 1 << 44;

/// Where a blob was first written. It keeps this address when garbage collection moves it to
/// another file, so a move changes no SSTable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobAddress {
    /// The number of the file, which is usually a WAL.
    pub origin: u64,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlobPointer {
    pub address: BlobAddress,
    pub stored_bytes: u32,
    pub is_compressed: bool,
    /// The hash of the stored bytes. It is here and not beside them, so that a read of the wrong
    /// file or offset fails too.
    pub checksum: u64,
}

impl BlobPointer {
    pub fn new(address: BlobAddress, stored: &[u8], is_compressed: bool) -> Self {
        let checksum = XxHash3_64::oneshot(stored);
        Self { address, stored_bytes: stored.len() as u32, is_compressed, checksum }
    }

    /// Identifies the value in the block cache. Successive published versions may have different blobs
    /// at one address, so the key depends on the checksum too.
    #[inline]
    pub fn get_cache_key(self) -> BlobAddress {
        BlobAddress { offset: self.address.offset ^ self.checksum, ..self.address }
    }

    pub fn matches(self, stored: &[u8]) -> bool {
        XxHash3_64::oneshot(stored) == self.checksum
    }

    /// Returns the value in `stored`, which [`matches`](Self::matches) this pointer.
    pub fn unpack_value(self, stored: Vec<u8>) -> DecodeResult<Bytes> {
        Ok(if self.is_compressed { decompress_blob(&stored)? } else { stored }.into())
    }
}

impl Field for BlobPointer {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.address.origin);
        out.put_varint(self.address.offset);
        out.put_varint(u64::from(self.stored_bytes) << 1 | u64::from(self.is_compressed));
        out.put_u64(self.checksum);
    }

    #[inline]
    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        let (origin, offset) = Field::decode(input)?;
        let (size, checksum) = (u64::decode(input)?, require(input.u64())?);
        let is_valid = offset < MAX_OFFSET && (1..=MAX_VALUE_BYTES as u64).contains(&(size >> 1));
        let (address, stored_bytes) = (BlobAddress { origin, offset }, (size >> 1) as u32);
        require(is_valid.then_some(Self {
            address,
            stored_bytes,
            is_compressed: size & 1 == 1,
            checksum,
        }))
    }
}

/// Whether `value` is stored as a blob. The catalog is read from the SSTables alone, so it has none.
#[inline]
pub fn should_separate(internal_key: &[u8], value: &[u8], threshold_bytes: u64) -> bool {
    value.len() as u64 >= threshold_bytes
        && KeyspaceId::split(internal_key).0 != KeyspaceId::CATALOG
}

/// Returns `value` as a compressed blob, unless that saves too little.
pub fn compress_blob(value: &[u8], compression: Compression) -> Option<Vec<u8>> {
    let mut scratch = Vec::new();
    let (codec, compressed) = compression.compress(value, &mut scratch)?;
    let mut blob = vec![codec as u8];
    blob.put_varint(value.len() as u64);
    blob.extend_from_slice(compressed);
    Some(blob)
}

pub fn decompress_blob(blob: &[u8]) -> DecodeResult<Vec<u8>> {
    let (codec, len, compressed) = split_compressed_blob(blob)?;
    let mut value = vec![0; len];
    codec.decompress(compressed, &mut value).map(|()| value)
}

/// Returns the codec, the value's length and the compressed value.
pub fn split_compressed_blob(blob: &[u8]) -> DecodeResult<(Codec, usize, &[u8])> {
    let mut input = Decoder(blob);
    let (codec, len) = (Codec::from_byte(require(input.u8())?)?, usize::decode(&mut input)?);
    let is_valid = (MIN_BLOB_BYTES.max(blob.len())..=MAX_VALUE_BYTES).contains(&len)
        && codec.can_expand(input.0.len(), len);
    require(is_valid.then_some((codec, len, input.0)))
}
