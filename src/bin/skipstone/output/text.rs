//! Parses and formats keys and values, and escapes any bytes that a terminal would interpret.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;

#[derive(Args, Clone, Copy)]
pub struct ByteFormat {
    /// Keys and values are hexadecimal, in both input and output
    #[arg(long)]
    pub hex: bool,
}

impl ByteFormat {
    pub const TEXT: Self = Self { hex: false };

    pub fn parse(self, field_name: &str, text: &[u8]) -> Result<Vec<u8>> {
        match self.hex {
            true => const_hex::decode(text.trim_ascii())
                .with_context(|| format!("the {field_name} is not hexadecimal: {}", quote(text))),
            false => Ok(text.to_vec()),
        }
    }

    pub fn parse_argument(self, field_name: &str, text: &OsStr) -> Result<Vec<u8>> {
        self.parse(field_name, text.as_encoded_bytes())
    }

    /// Text that is safe to print on one line.
    pub fn format(self, bytes: &[u8]) -> Cow<'_, str> {
        if self.hex { const_hex::encode(bytes).into() } else { escape(bytes) }
    }

    /// Formats `bytes`, truncated to 60 characters.
    pub fn format_truncated(self, bytes: &[u8]) -> String {
        truncate(&self.format(&bytes[..bytes.len().min(400)]), 60)
    }

    /// Formats `bytes` losslessly, as JSON needs.
    pub fn format_exact(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        if self.hex {
            return Ok(const_hex::encode(bytes).into());
        }
        let text = str::from_utf8(bytes).ok().map(Cow::from);
        text.with_context(|| format!("{} is not UTF-8, so JSON needs --hex", quote(bytes)))
    }
}

#[derive(Args, Clone, Copy)]
pub struct ValueFormat {
    /// Print each value as a decimal integer. It must have 8 bytes, little-endian, as with add-i64
    #[arg(long = "i64", conflicts_with = "hex")]
    is_i64: bool,
}

impl ValueFormat {
    /// Returns the bytes to print for the `value` of `key`.
    pub fn decode<'a>(self, key: &[u8], value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if !self.is_i64 {
            return Ok(value.into());
        }
        let bytes = value.try_into().ok().with_context(|| {
            format!("--i64 needs 8 bytes, but the value of {} has {}", quote(key), value.len())
        })?;
        Ok(i64::from_le_bytes(bytes).to_string().into_bytes().into())
    }
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Writes unsafe characters, and bytes that are not UTF-8, as `\t`, `\n` or `\xNN`.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    let is_plain =
        bytes.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte));
    match str::from_utf8(bytes) {
        Ok(text) if is_plain || !text.contains(is_unsafe) => return text.into(),
        _ => {}
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_unsafe(character) {
                true => _ = write!(text, "{}", character.to_string().as_bytes().escape_ascii()),
                false => text.push(character),
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text.into()
}

pub fn escape_path(path: &Path) -> Cow<'_, str> {
    escape(path.as_os_str().as_encoded_bytes())
}

/// Truncates `text` to `limit` characters.
pub fn truncate(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Escapes, truncates and quotes `bytes` for a message.
pub fn quote(bytes: &[u8]) -> String {
    format!("`{}`", ByteFormat::TEXT.format_truncated(bytes))
}

/// Joins `words` into a command line, quoted for a POSIX shell.
pub fn format_shell_command(words: impl IntoIterator<Item = OsString>) -> String {
    let word = |word: OsString| {
        let word = escape(word.as_encoded_bytes());
        // A list needs no quotes, and reads better without.
        let is_plain = shlex::try_quote(&word.replace([',', '=', '%'], "x"))
            .is_ok_and(|quoted| quoted.len() == word.len());
        if is_plain {
            word.into()
        } else {
            shlex::try_quote(&word).unwrap_or_default().into_owned()
        }
    };
    Vec::from_iter(words.into_iter().map(word)).join(" ")
}

/// Prints a line on standard error.
pub fn print_message(message: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(message.as_bytes()));
}

/// Whether the output's reader, such as `head`, closed the pipe. That is not a failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
