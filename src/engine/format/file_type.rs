//! The types of file. Each has a magic number and a format version of its own.

use std::path::Path;

use super::fields::{DecodeError, DecodeResult, require};
use crate::coding::{Decoder, Encode, verify_checksum};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct FileType {
    pub magic: [u8; 8],
    /// The version that this build writes. It also reads all earlier ones.
    pub format_version: u32,
}

impl FileType {
    pub const MANIFEST: Self = Self { magic: *b"SKIP-MAN", format_version: 2 };
    pub const EDIT_LOG: Self = Self { magic: *b"SKIP-EDT", format_version: 2 };
    pub const WAL: Self = Self { magic: *b"SKIP-WAL", format_version: 2 };
    pub const TABLE: Self = Self { magic: *b"SKIP-SST", format_version: 2 };
    pub const BLOB: Self = Self { magic: *b"SKIP-BLB", format_version: 1 };
    pub const FILTER: Self = Self { magic: *b"SKIP-FLT", format_version: 2 };

    /// Appends `| magic: 8 bytes | format version: u32 |`.
    pub fn encode_signature(self, out: &mut Vec<u8>) {
        out.extend(self.magic);
        out.put_u32(self.format_version);
    }

    /// Returns the stored format version, or `None` if the magic number is another.
    pub fn decode_signature(self, input: &mut Decoder) -> Option<u32> {
        input.array().filter(|&magic| magic == self.magic).and_then(|_| input.u32())
    }

    pub fn check_format_version(self, found: u32, path: &Path) -> Result<()> {
        if (1..=self.format_version).contains(&found) {
            return Ok(());
        }
        Err(Error::UnsupportedFormat {
            path: path.to_owned(),
            found,
            supported: self.format_version,
        })
    }

    /// Describes the failure to decode `part`, which is at `offset` in a file of this type.
    pub fn convert_error(self, error: DecodeError, path: &Path, offset: u64, part: &str) -> Error {
        let (found, supported) = (self.format_version, self.format_version);
        match error {
            DecodeError::Malformed => Error::corrupt(path, offset, format!("malformed {part}")),
            DecodeError::MissingZstd => {
                Error::MissingFeature { path: path.to_owned(), feature: "zstd" }
            }
            DecodeError::Unsupported => {
                Error::UnsupportedFormat { path: path.to_owned(), found, supported }
            }
        }
    }

    /// Verifies the checksum that ends `bytes`, and decodes all that precedes it.
    pub fn decode_checksummed<T>(
        self,
        bytes: &[u8],
        (path, offset, part): (&Path, u64, &str),
        decode: impl FnOnce(&mut Decoder) -> DecodeResult<T>,
    ) -> Result<T> {
        let content = verify_checksum(bytes).ok_or_else(|| {
            Error::corrupt(path, offset, format!("checksum mismatch in the {part}"))
        })?;
        let mut input = Decoder(content);
        decode(&mut input)
            .and_then(|decoded| require(input.0.is_empty().then_some(decoded)))
            .map_err(|error| self.convert_error(error, path, offset, part))
    }
}
