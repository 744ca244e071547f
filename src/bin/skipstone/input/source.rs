//! Opens a file or standard input, and decodes it to UTF-8.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::output::progress;
use crate::output::text::quote;

pub const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Clone, Copy)]
pub enum Encoding {
    Text(&'static encoding_rs::Encoding),
    /// Keys and values are the file's bytes, undecoded.
    Bytes,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text(encoding) => encoding.name(),
            Self::Bytes => "bytes",
        }
    }

    pub fn parse(label: &str) -> Result<Self, &'static str> {
        match encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(encoding) => Ok(Self::Text(encoding)),
            None if label.eq_ignore_ascii_case("bytes") => Ok(Self::Bytes),
            None => Err("expected an encoding such as utf-8, windows-1252 or utf-16le, or `bytes`"),
        }
    }

    /// Fails if `text` shows that the file has another encoding, or is binary.
    #[inline]
    pub(super) fn check_text(self, text: &[u8]) -> Result<()> {
        let is_ascii = text.iter().fold(true, |is_ascii, byte| is_ascii & (1..0x80).contains(byte));
        let (false, Self::Text(encoding)) = (is_ascii, self) else { return Ok(()) };
        // A decoder writes the replacement character for a malformed sequence.
        let is_invalid = |c| c == '\0' || c == char::REPLACEMENT_CHARACTER && encoding != UTF_8;
        ensure!(
            str::from_utf8(text).is_ok_and(|text| !text.contains(is_invalid)),
            "{} is not {} text. Save the file as UTF-8 text, or name its encoding, such as \
             --encoding windows-1252 or utf-16le; --encoding bytes takes the bytes as they are",
            quote(text),
            encoding.name()
        );
        Ok(())
    }
}

/// `-` is standard input. A progress bar with `progress_label` shows until the reader is dropped.
pub fn open_decoded(
    path: &Path,
    encoding: Encoding,
    progress_label: &'static str,
) -> Result<Box<dyn Read>> {
    let (source, size_bytes): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "expected a file, found a directory");
        (Box::new(file), metadata.is_file().then_some(metadata.len()))
    };
    let source = progress::start_byte_bar(progress_label, size_bytes).wrap_read(source);
    Ok(match encoding {
        Encoding::Bytes => Box::new(source),
        // UTF-8 passes through unchanged, so that an invalid byte is reported and not replaced.
        Encoding::Text(encoding) => Box::new(
            DecodeReaderBytesBuilder::new()
                .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
                .utf8_passthru(encoding == UTF_8)
                .bom_override(true)
                .strip_bom(true)
                .build(source),
        ),
    })
}

/// Reads a script or a workload file of up to `max_bytes`, and converts its line ends to LF.
pub fn read_text(path: &Path, encoding: Encoding, max_bytes: usize) -> Result<String> {
    let mut bytes = Vec::new();
    open_decoded(path, encoding, "reading")?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "the file exceeds the limit of {} MiB", max_bytes >> 20);
    ensure!(!bytes.contains(&0), "the file is not UTF-8 text. Name its encoding with --encoding");
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.replace("\n\u{FEFF}", "\n"))
}
