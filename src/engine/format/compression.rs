//! The compression of data blocks and blobs.

use std::fmt;

use super::fields::{DecodeError, DecodeResult, Field, require};
use crate::coding::Decoder;
use crate::error::{Error, Result, check_range};

/// LZ4 takes no longer input.
const MAX_INPUT_BYTES: usize = 0x7E00_0000;

/// How data blocks and blobs are stored. One that would shrink by less than an eighth is stored
/// uncompressed, and the cache holds all uncompressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Uncompressed.
    #[default]
    None,
    /// LZ4, which is the fastest.
    Lz4,
    /// Zstandard at a level from 1 to 22, which is smaller. Level 3 is the usual choice.
    ///
    /// It needs the cargo feature `zstd`, and so does every later open of the store.
    Zstd(i32),
}

impl Compression {
    /// Every algorithm that this build supports.
    pub const ALL: &[Self] = &[
        Self::None,
        Self::Lz4,
        #[cfg(feature = "zstd")]
        Self::Zstd(3),
    ];

    /// The command-line spelling of the algorithm.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd(_) => "zstd",
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Zstd(_) if cfg!(not(feature = "zstd")) => Err(Error::invalid(
                "compression",
                self,
                "none or lz4, since this build lacks the cargo feature `zstd`",
            )),
            Self::Zstd(level) => check_range("the Zstandard level", level, 1..=22),
            Self::None | Self::Lz4 => Ok(()),
        }
    }

    /// Compresses `input` into `scratch`. `None` if that saves less than an eighth, which is not
    /// worth the time that each read would spend.
    pub(crate) fn compress<'a>(
        self,
        input: &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Option<(Codec, &'a [u8])> {
        if self == Self::None || input.len() > MAX_INPUT_BYTES {
            return None;
        }
        scratch.resize(scratch.len().max(lz4_flex::block::get_maximum_output_size(input.len())), 0);
        let (codec, len) = match self {
            #[cfg(feature = "zstd")]
            Self::Zstd(level) => (Codec::Zstd, zstd_contexts::compress(input, scratch, level)?),
            _ => (Codec::Lz4, lz4_flex::block::compress_into(input, scratch).ok()?),
        };
        // The lengths that are stored with the output take up to eight bytes.
        (len + 8 <= input.len() - input.len() / 8).then(|| (codec, &scratch[..len]))
    }
}

/// The command-line spelling, such as `lz4` or `zstd:3`.
impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zstd(level) => f.pad(&format!("zstd:{level}")),
            _ => f.pad(self.name()),
        }
    }
}

/// `| algorithm: u8 | for `Zstd`, the level: u8 |`
impl Field for Compression {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::None => out.push(0),
            Self::Lz4 => out.push(1),
            Self::Zstd(level) => out.extend([2, level as u8]),
        }
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        match require(input.u8())? {
            0 => Ok(Self::None),
            1 => Ok(Self::Lz4),
            2 if cfg!(feature = "zstd") => Ok(Self::Zstd(require(input.u8())?.into())),
            2 => Err(DecodeError::MissingZstd),
            _ => Err(DecodeError::Unsupported),
        }
    }
}

/// The algorithm of some compressed bytes. Its number is stored with them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Lz4 = 1,
    Zstd = 3,
}

impl Codec {
    pub fn from_byte(byte: u8) -> DecodeResult<Self> {
        let codec = [Self::Lz4, Self::Zstd].into_iter().find(|&codec| codec as u8 == byte);
        codec.ok_or(DecodeError::Unsupported)
    }

    /// Whether `compressed_len` bytes can expand to `len`. This precedes the allocation.
    pub fn can_expand(self, compressed_len: usize, len: usize) -> bool {
        let max_ratio = match self {
            Self::Lz4 => 255,
            // A block of 128 KiB takes at least four bytes.
            Self::Zstd => 32 << 10,
        };
        (compressed_len + 1..=compressed_len.saturating_mul(max_ratio).min(MAX_INPUT_BYTES))
            .contains(&len)
    }

    /// Fails unless `input` expands to exactly the length of `output`.
    #[inline]
    pub fn decompress(self, input: &[u8], output: &mut [u8]) -> DecodeResult<()> {
        let len = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(input, output).ok(),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd_contexts::decompress(input, output),
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => return Err(DecodeError::MissingZstd),
        };
        require((len == Some(output.len())).then_some(()))
    }
}

/// Creating a context costs more than a small block does, so each thread reuses its own.
#[cfg(feature = "zstd")]
mod zstd_contexts {
    use std::cell::Cell;

    use zstd::bulk::{Compressor, Decompressor};

    thread_local! {
        static COMPRESSOR: Cell<Option<Compressor<'static>>> = const { Cell::new(None) };
        static DECOMPRESSOR: Cell<Option<Decompressor<'static>>> = const { Cell::new(None) };
    }

    pub fn compress(input: &[u8], output: &mut [u8], level: i32) -> Option<usize> {
        let mut context = COMPRESSOR.try_with(Cell::take).ok().flatten().unwrap_or_default();
        context.set_compression_level(level).ok()?;
        let len = context.compress_to_buffer(input, output).ok();
        let _ = COMPRESSOR.try_with(|spare| spare.set(Some(context)));
        len
    }

    pub fn decompress(input: &[u8], output: &mut [u8]) -> Option<usize> {
        let mut context = DECOMPRESSOR.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let len = context.decompress_to_buffer(input, output).ok();
        let _ = DECOMPRESSOR.try_with(|spare| spare.set(Some(context)));
        len
    }
}
