//! A memtable stores only pointers to large values, which stay in the WAL.

use crate::engine::format::{
    BlobAddress, BlobPointer, EncodedBatch, Mutation, Value, should_separate,
};

/// Where a batch lies in its WAL, and which of its values are blobs.
#[derive(Clone, Copy)]
pub struct Separation<'a> {
    pub batch_address: BlobAddress,
    pub min_threshold_bytes: u64,
    /// Given an internal key. It is called only for a value of `min_threshold_bytes` or more.
    pub get_threshold: &'a dyn Fn(&[u8]) -> u64,
}

impl Separation<'_> {
    /// For a batch that is in no WAL.
    pub const NONE: Self = Self::with_threshold(BlobAddress { origin: 0, offset: 0 }, u64::MAX);

    pub const fn with_threshold(batch_address: BlobAddress, threshold_bytes: u64) -> Self {
        Self { batch_address, min_threshold_bytes: threshold_bytes, get_threshold: &|_| 0 }
    }

    #[inline]
    pub(super) fn create_pointer(
        self,
        batch: EncodedBatch,
        Mutation { key, value }: Mutation,
    ) -> Option<BlobPointer> {
        let (stored, is_compressed) = match value.get_content() {
            Value::Put(value)
                if value.len() as u64 >= self.min_threshold_bytes
                    && should_separate(key, value, (self.get_threshold)(key)) =>
            {
                (value, false)
            }
            Value::Compressed(blob) => (blob, true),
            _ => return None,
        };
        let offset = self.batch_address.offset
            + (stored.as_ptr().addr() - batch.bytes.as_ptr().addr()) as u64;
        Some(BlobPointer::new(BlobAddress { offset, ..self.batch_address }, stored, is_compressed))
    }
}
