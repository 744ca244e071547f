//! The stored forms of a data block. Each ends with its form and a checksum.
//!
//! ```text
//! raw         | block | 0: u8 | crc: u32 |
//! compressed  | compressed block | its length: u32 | the block's length: u32 | codec: u8 | crc: u32 |
//! padded      | block | zeros | their length: u16 | 2: u8 | crc: u32 |
//! ```
//!
//! Padding ends a block at a page boundary. Every form gives its length from its end, so `salvage`
//! can find blocks without an index.

use std::ops::Range;

use super::block::Block;
use crate::coding::{CHECKSUM_BYTES, Decoder, Encode, append_checksum, verify_checksum};
use crate::engine::format::{Codec, Compression, DecodeError, DecodeResult, require};
use crate::error::Result;

const FORM_RAW: u8 = 0;

const FORM_PADDED: u8 = 2;
pub const TRAILER_BYTES: usize = 1 + CHECKSUM_BYTES;
pub const PADDED_TRAILER_BYTES: usize = size_of::<u16>() + TRAILER_BYTES;
const LENGTHS_BYTES: usize = 8;
/// Why a stored block cannot be used.
#[derive(Clone, Copy)]
pub enum BlockError {
    ChecksumMismatch,
    Invalid(DecodeError),
}

/// Turns the block at `out[start..]` into its raw or compressed form.
pub fn pack_block(
    out: &mut Vec<u8>,
    start: usize,
    compression: Compression,
    scratch: &mut Vec<u8>,
) {
    let (len, mut form) = (out.len() - start, FORM_RAW);
    if let Some((codec, compressed)) = compression.compress(&out[start..], scratch) {
        out.truncate(start);
        out.extend_from_slice(compressed);
        out.put_u32(compressed.len() as u32);
        out.put_u32(len as u32);
        form = codec as u8;
    }
    out.push(form);
    append_checksum(out, start);
}

/// Turns the block at `out[start..]` into its padded form.
pub fn pad_block(out: &mut Vec<u8>, start: usize, padding_bytes: u16) {
    out.resize(out.len() + usize::from(padding_bytes), 0);
    out.extend(padding_bytes.to_le_bytes());
    out.push(FORM_PADDED);
    append_checksum(out, start);
}

/// Validates the block at `buffer[stored]`, and returns the range of its content in `buffer`. A
/// compressed block is decompressed to `spare_offset`, from which on the caller needs nothing.
#[inline]
pub fn unpack_block(
    buffer: &mut Vec<u8>,
    stored: Range<usize>,
    spare_offset: usize,
) -> Result<Range<usize>, BlockError> {
    let content = verify_checksum(&buffer[stored.clone()]).ok_or(BlockError::ChecksumMismatch)?;
    let locate_in_place = |block: &[u8]| stored.start..stored.start + block.len();
    let block = match content.split_last() {
        Some((&FORM_RAW, block)) => Ok(locate_in_place(block)),
        Some((&FORM_PADDED, rest)) => require(strip_padding(rest).map(locate_in_place)),
        Some((&form, rest)) => {
            let input = locate_in_place(rest);
            decompress_block(form, buffer, input, spare_offset)
        }
        None => Err(DecodeError::Malformed),
    };
    block
        .and_then(|block| Block::validate(&buffer[block.clone()]).map(|()| block))
        .map_err(BlockError::Invalid)
}

fn decompress_block(
    form: u8,
    buffer: &mut Vec<u8>,
    input: Range<usize>,
    spare_offset: usize,
) -> DecodeResult<Range<usize>> {
    let codec = Codec::from_byte(form)?;
    let (compressed_len, len) = require(decode_lengths(codec, &buffer[input.clone()]))?;
    require((compressed_len + LENGTHS_BYTES == input.len()).then_some(()))?;
    buffer.resize(buffer.len().max(spare_offset + len), 0);
    let (stored, spare) = buffer.split_at_mut(spare_offset);
    codec.decompress(&stored[input.start..][..compressed_len], &mut spare[..len])?;
    Ok(spare_offset..spare_offset + len)
}

fn strip_padding(bytes: &[u8]) -> Option<&[u8]> {
    let (padded, padding_bytes) = bytes.split_last_chunk()?;
    padded.get(..padded.len().checked_sub(u16::from_le_bytes(*padding_bytes).into())?)
}

/// Returns the compressed and the original length that end `bytes`, if they are plausible.
fn decode_lengths(codec: Codec, bytes: &[u8]) -> Option<(usize, usize)> {
    let (before, lengths) = bytes.split_last_chunk::<LENGTHS_BYTES>()?;
    let mut lengths = Decoder(lengths);
    let (compressed_len, len) = (lengths.u32()? as usize, lengths.u32()? as usize);
    (compressed_len <= before.len() && codec.can_expand(compressed_len, len))
        .then_some((compressed_len, len))
}

/// If `bytes` end with a stored block, returns the offset at which it starts.
pub fn find_last_block(bytes: &[u8]) -> Option<usize> {
    // The structure is checked first, since the checksum reads the whole block.
    let has_valid_checksum = |&start: &usize| verify_checksum(&bytes[start..]).is_some();
    match bytes.get(..bytes.len().checked_sub(CHECKSUM_BYTES)?)?.split_last()? {
        (&FORM_RAW, block) => Block::find_starts(block)?.find(has_valid_checksum),
        (&FORM_PADDED, rest) => Block::find_starts(strip_padding(rest)?)?.find(has_valid_checksum),
        (&form, rest) => decode_lengths(Codec::from_byte(form).ok()?, rest)
            .map(|(compressed_len, _)| rest.len() - compressed_len - LENGTHS_BYTES)
            .filter(has_valid_checksum),
    }
}
