//! What describes blobs in the manifest.

use super::blob::BlobPointer;
use super::fields::{DecodeResult, Field, tagged_fields};
use super::file_name::{BlobFileId, FileName, WalId};
use crate::coding::Decoder;

/// Far above any real size, and low enough that sums cannot overflow.
pub const MAX_DATA_BYTES: u64 = 1 << 44;

/// The manifest's record of a blob file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlobFileMetadata {
    pub number: u64,
    /// Whether the file is a flushed WAL, and not a `.blob` file.
    pub is_wal: bool,
    pub file_bytes: u64,
    /// The bytes that may be garbage: all of a WAL, or the blobs of a `.blob` file.
    pub data_bytes: u64,
    /// The origins whose live blobs are in this file, in ascending order.
    pub origins: Vec<u64>,
}

tagged_fields!(BlobFileMetadata, if is_valid {
    2 => number,
    4 => is_wal,
    6 => file_bytes,
    8 => data_bytes,
    10 => origins,
});

impl BlobFileMetadata {
    pub fn for_wal(WalId(number): WalId, file_bytes: u64) -> Self {
        Self { number, is_wal: true, file_bytes, data_bytes: file_bytes, origins: vec![number] }
    }

    /// Describes the `.blob` file whose index is `pointers`.
    pub fn for_blob_file(
        BlobFileId(number): BlobFileId,
        file_bytes: u64,
        pointers: &[BlobPointer],
    ) -> Self {
        let mut origins = Vec::from_iter(pointers.iter().map(|pointer| pointer.address.origin));
        origins.dedup();
        origins.shrink_to_fit();
        let data_bytes = pointers.iter().map(|pointer| u64::from(pointer.stored_bytes)).sum();
        Self { number, is_wal: false, file_bytes, data_bytes, origins }
    }

    pub fn get_name(&self) -> FileName {
        match self.is_wal {
            true => FileName::Wal(WalId(self.number)),
            false => FileName::Blob(BlobFileId(self.number)),
        }
    }

    fn is_valid(&self) -> bool {
        [1, self.data_bytes, self.file_bytes, MAX_DATA_BYTES].is_sorted()
            && self.origins.last().is_some_and(|&last| last <= self.number)
            && self.origins.is_sorted_by(|a, b| a < b)
            && (!self.is_wal || self.origins == [self.number])
    }
}

/// The blobs of one origin that an SSTable points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobReference {
    pub origin: u64,
    pub blob_bytes: u64,
    /// The size of the list of their pointers, in the table's blob reference block.
    pub list_bytes: u64,
}

impl Field for BlobReference {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.origin, (self.blob_bytes, self.list_bytes)).encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        let (origin, (blob_bytes, list_bytes)) = Field::decode(input)?;
        Ok(Self { origin, blob_bytes, list_bytes })
    }
}
