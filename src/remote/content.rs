//! The expected content of an object, against which uploads and stored objects are verified.
//!
//! | object | body | trailer |
//! | --- | --- | --- |
//! | table | all that precedes the properties | the rest of the file, and the `KeyMask` if purged |
//! | filter file | the whole file | empty |
//! | blob file | the blobs and their index | the footer |

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::writer::PART_BYTES;

pub struct Content {
    pub body_bytes: u64,
    /// XXH3-128 of the body.
    pub body_hash: u128,
    pub trailer: Vec<u8>,
}

impl Content {
    pub fn get_size_bytes(&self) -> u64 {
        self.body_bytes + self.trailer.len() as u64
    }

    /// The hash in the object's name. A table's properties and a blob file's footer hold
    /// `body_hash`, so the hash of the trailer covers the whole object.
    pub fn compute_object_hash(&self) -> u128 {
        if self.trailer.is_empty() { self.body_hash } else { xxh3_128(&self.trailer) }
    }

    /// The byte ranges in which the object is transferred.
    pub fn split_into_parts(&self) -> impl ExactSizeIterator<Item = Range<u64>> + use<> {
        let size_bytes = self.get_size_bytes();
        (0..size_bytes.div_ceil(PART_BYTES) as usize).map(move |index| {
            let start = index as u64 * PART_BYTES;
            start..size_bytes.min(start + PART_BYTES)
        })
    }
}

/// Compares a stream of bytes with a `Content`.
pub struct ContentVerifier<'a> {
    expected: &'a Content,
    remaining_body_bytes: u64,
    body_hasher: Xxh3Default,
    trailer: Vec<u8>,
}

impl<'a> ContentVerifier<'a> {
    pub fn new(expected: &'a Content) -> Self {
        let (remaining_body_bytes, body_hasher) = (expected.body_bytes, Xxh3Default::new());
        Self { expected, remaining_body_bytes, body_hasher, trailer: Vec::new() }
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) {
        let body_bytes = self.remaining_body_bytes.min(bytes.len() as u64);
        let (body, trailer) = bytes.split_at(body_bytes as usize);
        self.remaining_body_bytes -= body_bytes;
        self.body_hasher.update(body);
        self.trailer.extend_from_slice(trailer);
    }

    /// Whether the bytes so far are exactly the expected content.
    pub fn is_match(&self) -> bool {
        self.body_hasher.digest128() == self.expected.body_hash
            && self.trailer == self.expected.trailer
    }
}
