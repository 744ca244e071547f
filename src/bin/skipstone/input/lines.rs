//! Splits a file's text into numbered lines, which borrow from one buffer.
//!
//! The first line end decides how all lines end. If it is LF or CRLF, both end a line, and a lone
//! CR is data. If it is a lone CR, only CR ends a line.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::limits::{FileLimit, LineLimit};
use super::source::{BYTE_ORDER_MARK, Encoding};

const READ_BYTES: usize = 256 << 10;
/// `peek_sample` stops at whichever of these it reaches first.
const SAMPLE_LINE_COUNT: usize = 100;
const SAMPLE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum LineEnding {
    LfOrCrLf,
    /// CRLF that was written to a text-mode file on Windows, as Python's `csv` module does.
    CrCrLf,
    Cr,
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// Counted from 1.
    pub number: u64,
    pub text: &'a [u8],
    /// Empty if the file ends without one.
    pub terminator: &'a [u8],
}

pub struct Lines {
    reader: Box<dyn Read>,
    encoding: Encoding,
    ending: LineEnding,
    line_limit: LineLimit,
    file_limit: FileLimit,
    buffer: Vec<u8>,
    /// The current line in `buffer`, with its terminator.
    current: Range<usize>,
    /// The end of the valid bytes in `buffer`.
    filled_offset: usize,
    is_exhausted: bool,
    line_number: u64,
    read_bytes: u64,
}

impl Lines {
    pub fn new(reader: Box<dyn Read>, encoding: Encoding, line_limit: LineLimit) -> Result<Self> {
        let mut lines = Self {
            reader,
            encoding,
            ending: LineEnding::LfOrCrLf,
            line_limit,
            file_limit: FileLimit::NONE,
            buffer: Vec::new(),
            current: 0..0,
            filled_offset: 0,
            is_exhausted: false,
            line_number: 0,
            read_bytes: 0,
        };
        lines.ending = lines.detect_ending().context("line 1")?;
        Ok(lines)
    }

    pub fn set_file_limit(&mut self, limit: FileLimit) {
        self.file_limit = limit;
    }

    /// The number of the current line, or 0 before the first.
    pub fn line_number(&self) -> u64 {
        self.line_number
    }

    /// Moves to the next line. Returns whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        let length = self.read_line_at(0)?;
        if length == 0 {
            return Ok(false);
        }
        self.current = self.current.end..self.current.end + length;
        self.line_number += 1;
        self.file_limit.check(self.line_number, self.read_bytes)?;
        Ok(true)
    }

    /// The current line, as the start of a record.
    #[inline]
    pub fn current(&self) -> Line<'_> {
        self.strip_byte_order_mark(self.current_verbatim())
    }

    /// The current line, as the continuation of a quoted cell.
    #[inline]
    pub fn current_verbatim(&self) -> Line<'_> {
        self.split_terminator(self.line_number, self.current.clone())
    }

    /// Returns the next lines without consuming them. Invalidates the current line.
    pub fn peek_sample(&mut self) -> Result<Vec<Line<'_>>> {
        let (mut ranges, mut offset) = (Vec::new(), 0);
        while ranges.len() < SAMPLE_LINE_COUNT && offset < SAMPLE_BYTES {
            let number = self.line_number + 1 + ranges.len() as u64;
            let length = self.read_line_at(offset).with_context(|| format!("line {number}"))?;
            if length == 0 {
                break;
            }
            ranges.push((number, offset..offset + length));
            offset += length;
        }
        let base = self.current.end;
        let lines = ranges.into_iter().map(|(number, range)| {
            let line = self.split_terminator(number, base + range.start..base + range.end);
            self.strip_byte_order_mark(line)
        });
        Ok(lines.collect())
    }

    /// Whether lines end in a lone CR, so that a line can contain LF.
    #[inline]
    pub fn has_cr_endings(&self) -> bool {
        self.ending == LineEnding::Cr
    }

    fn detect_ending(&mut self) -> Result<LineEnding> {
        let mut offset = 0;
        loop {
            let text = &self.buffer[..self.filled_offset];
            offset = memchr::memchr2(b'\n', b'\r', &text[offset..])
                .map_or(text.len(), |index| offset + index);
            match &text[offset..] {
                [] | [b'\r'] | [b'\r', b'\r'] if !self.is_exhausted => {}
                [] | [b'\n', ..] | [b'\r', b'\n', ..] => return Ok(LineEnding::LfOrCrLf),
                [b'\r', b'\r', b'\n', ..] => return Ok(LineEnding::CrCrLf),
                _ => return Ok(LineEnding::Cr),
            }
            self.line_limit.check(&text[..offset])?;
            self.fill_buffer()?;
        }
    }

    /// Buffers the line that starts `offset` bytes after the current one. Returns its length with
    /// the terminator, which is 0 at the end of the file.
    #[inline]
    fn read_line_at(&mut self, offset: usize) -> Result<usize> {
        let last_byte = if self.has_cr_endings() { b'\r' } else { b'\n' };
        let mut length = 0;
        loop {
            let text = &self.buffer[self.current.end + offset..self.filled_offset];
            let index = memchr::memchr(last_byte, &text[length..]);
            length = index.map_or(text.len(), |index| length + index + 1);
            self.line_limit.check(&text[..length])?;
            if index.is_some() || self.is_exhausted {
                return Ok(length);
            }
            self.fill_buffer()?;
        }
    }

    /// Discards the lines up to and including the current one, and reads more text.
    fn fill_buffer(&mut self) -> Result<()> {
        if self.current.end > 0 {
            self.buffer.copy_within(self.current.end..self.filled_offset, 0);
            self.filled_offset -= self.current.end;
            self.current = 0..0;
        }
        let end = self.filled_offset + READ_BYTES;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let length = loop {
            match self.reader.read(&mut self.buffer[self.filled_offset..end]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.filled_offset += length;
        self.read_bytes += length as u64;
        self.is_exhausted = length == 0;
        Ok(())
    }

    #[inline]
    fn split_terminator(&self, number: u64, range: Range<usize>) -> Line<'_> {
        let line = &self.buffer[range];
        let terminator_bytes = match (self.ending, line) {
            (LineEnding::Cr, _) => usize::from(line.ends_with(b"\r")),
            (LineEnding::CrCrLf, [.., b'\r', b'\r', b'\n']) => 3,
            (_, [.., b'\r', b'\n']) => 2,
            (_, [.., b'\n']) => 1,
            _ => 0,
        };
        let (text, terminator) = line.split_at(line.len() - terminator_bytes);
        Line { number, text, terminator }
    }

    /// Each of several concatenated files may start with a byte-order mark.
    #[inline]
    fn strip_byte_order_mark<'a>(&self, line: Line<'a>) -> Line<'a> {
        match (line.text.strip_prefix(BYTE_ORDER_MARK), self.encoding) {
            (Some(text), Encoding::Text(_)) => Line { text, ..line },
            _ => line,
        }
    }
}

/// Fails if unquoted `text` contains LF, which is possible only if the first line end is a lone CR.
/// That CR might then be data in a file of LF lines.
pub fn check_no_line_feed(text: &[u8]) -> Result<()> {
    ensure!(
        memchr::memchr(b'\n', text).is_none(),
        "the line ends are ambiguous: line 1 ends in CR, but this line contains LF. Save the file \
         with one kind of line end, or use --hex if a key or value contains one"
    );
    Ok(())
}
