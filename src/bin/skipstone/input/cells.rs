//! One row of a table, split into cells by the rules of CSV. A quoted cell may span lines.
//!
//! CSV libraries accept unbalanced quotes, and so silently change keys or join rows. Here a quote that
//! opens a cell must be closed at the end of that cell.

use anyhow::{Result, bail, ensure};

use super::limits::{MAX_COLUMN_COUNT, MAX_ROW_BYTES};
use super::lines::{Line, Lines};

const UNCLOSED_QUOTE: &str = "a cell opens with a quote that is not closed";
const QUOTE_FIX: &str = "If quotes are part of the text, use --no-quotes";

/// The syntax of a table's rows.
#[derive(Clone, Copy, PartialEq)]
pub struct Dialect {
    /// With `None`, a row is one cell.
    pub separator: Option<u8>,
    pub has_quotes: bool,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a [u8],
    pub is_quoted: bool,
}

impl<'a> Cell<'a> {
    /// The text without the whitespace around it. A quoted cell is exact, and has no padding.
    #[inline]
    pub fn strip_padding(self) -> &'a [u8] {
        if self.is_quoted { self.text } else { self.text.trim_ascii() }
    }

    #[inline]
    pub fn is_blank(self) -> bool {
        self.strip_padding().is_empty()
    }
}

#[derive(Clone)]
pub struct Cells {
    dialect: Dialect,
    bytes: Vec<u8>,
    /// For each cell, its end offset in `bytes` and whether it is quoted.
    ends: Vec<(usize, bool)>,
    /// Whether the last line ended inside a quoted cell.
    is_in_quotes: bool,
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b' ').count()..]
}

impl Cells {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, bytes: Vec::new(), ends: Vec::new(), is_in_quotes: false }
    }

    /// Parses the row that starts at `lines[0]`. Returns its cells and the number of its last line.
    pub fn parse_row(lines: &[Line], dialect: Dialect) -> Result<(Self, u64)> {
        let mut cells = Self::new(dialect);
        for &line in lines {
            if cells.push_line(line)? {
                return Ok((cells, line.number));
            }
        }
        bail!("{UNCLOSED_QUOTE}. {QUOTE_FIX}")
    }

    /// Reads the row that starts at the current line.
    pub fn read_row(&mut self, lines: &mut Lines) -> Result<()> {
        self.bytes.clear();
        self.ends.clear();
        let mut is_complete = self.push_line(lines.current())?;
        while !is_complete {
            ensure!(
                self.bytes.len() <= MAX_ROW_BYTES,
                "{UNCLOSED_QUOTE} within the row limit of {} MiB. {QUOTE_FIX}",
                MAX_ROW_BYTES >> 20
            );
            ensure!(lines.advance()?, "{UNCLOSED_QUOTE}. {QUOTE_FIX}");
            is_complete = self.push_line(lines.current_verbatim())?;
        }
        Ok(())
    }

    /// Returns whether `line` completes the row.
    fn push_line(&mut self, line: Line) -> Result<bool> {
        let mut rest = line.text;
        loop {
            if let [b'"', quoted @ ..] = skip_spaces(rest)
                && self.dialect.has_quotes
                && !self.is_in_quotes
            {
                (rest, self.is_in_quotes) = (quoted, true);
            }
            let is_quoted = self.is_in_quotes;
            while self.is_in_quotes {
                let Some(quote_index) = memchr::memchr(b'"', rest) else {
                    self.bytes.extend_from_slice(rest);
                    self.bytes.extend_from_slice(line.terminator);
                    return Ok(false);
                };
                // A doubled quote is an escaped quote.
                self.is_in_quotes = rest.get(quote_index + 1) == Some(&b'"');
                let length = quote_index + usize::from(self.is_in_quotes);
                self.bytes.extend_from_slice(&rest[..length]);
                rest = &rest[length + 1..];
            }
            let end = self.dialect.separator.and_then(|separator| memchr::memchr(separator, rest));
            let text = &rest[..end.unwrap_or(rest.len())];
            match is_quoted {
                true => ensure!(
                    skip_spaces(text).is_empty(),
                    "{UNCLOSED_QUOTE} at the end of the cell. {QUOTE_FIX}"
                ),
                false => self.bytes.extend_from_slice(text),
            }
            self.ends.push((self.bytes.len(), is_quoted));
            let Some(end) = end else { return Ok(true) };
            ensure!(
                self.ends.len() < MAX_COLUMN_COUNT,
                "the row exceeds the limit of {MAX_COLUMN_COUNT} columns"
            );
            rest = &rest[end + 1..];
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The number of cells up to the last one that is not blank.
    #[inline]
    pub fn width(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.get(index).is_blank()).map_or(0, |index| index + 1)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Cell<'_> {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous].0);
        let (end, is_quoted) = self.ends[index];
        Cell { text: &self.bytes[start..end], is_quoted }
    }

    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}
