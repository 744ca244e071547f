//! The keys and values of a file, one record at a time.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use skipstone::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use super::columns::Columns;
use super::flags::InputFlags;
use super::limits::{FileLimit, LineLimit};
use super::lines::{Lines, check_no_line_feed};
use super::list;
use super::sample::Sample;
use super::source::{Encoding, open_decoded};
use crate::output::text::ByteFormat;

const KEY_COLUMN_REQUIRED: &str =
    "the file is a table, so name its key column: --key COLUMN, or --key 1 --no-header";

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub struct Records {
    file_name: String,
    lines: Lines,
    /// `None` for a list.
    columns: Option<Columns>,
    decoder: FieldDecoder,
    checks_quotes: bool,
    /// Whether a third column is an error, and not part of the value.
    is_two_column_tsv: bool,
    is_first_record: bool,
    /// The line on which the current record starts.
    line_number: u64,
}

impl Records {
    /// Reads as far as the first record, so an ambiguous file fails before anything is stored.
    pub fn open(path: &Path, flags: &InputFlags, progress_label: &'static str) -> Result<Self> {
        let file_name = match path.to_str() {
            Some("-") => "standard input".into(),
            _ => path.display().to_string(),
        };
        let has_extension = |expected| {
            !flags.literal && path.extension().is_some_and(|end| end.eq_ignore_ascii_case(expected))
        };
        let (is_csv, is_tsv) = (has_extension("csv"), has_extension("tsv"));
        let open_lines = || {
            let line_limit = match flags.key {
                None if !is_csv => LineLimit::List { is_hex: flags.byte_format.hex },
                _ => LineLimit::Table,
            };
            let reader = open_decoded(path, flags.encoding, progress_label)?;
            let mut lines = Lines::new(reader, flags.encoding, line_limit)?;
            if let Some(key_name) = &flags.key {
                let columns = Columns::find(&mut lines, key_name, flags)?;
                return Ok((lines, Some(columns)));
            }
            let sample = lines.peek_sample()?;
            if is_csv || is_tsv && sample.iter().any(|line| list::has_extra_columns(line.text)) {
                let columns = Sample::read(&mut lines, flags)?.describe_columns()?;
                bail!("{KEY_COLUMN_REQUIRED}. {columns}");
            }
            list::check_sample(&sample, flags)?;
            Ok((lines, None))
        };
        let (lines, columns) = open_lines().with_context(|| file_name.clone())?;
        Ok(Self {
            file_name,
            lines,
            columns,
            decoder: FieldDecoder {
                encoding: flags.encoding,
                key_format: flags.byte_format,
                value_format: flags.byte_format,
                decoded: Default::default(),
            },
            checks_quotes: !flags.no_quotes && !flags.literal,
            is_two_column_tsv: is_tsv,
            is_first_record: true,
            line_number: 0,
        })
    }

    /// Each record's value is its cell in `operation_column`, which is never hexadecimal.
    pub fn open_trace(
        path: &Path,
        flags: &InputFlags,
        operation_column: Option<&str>,
    ) -> Result<Self> {
        ensure!(flags.value.is_none(), "a trace has no values. --value-bytes gives their size");
        let flags = InputFlags { value: operation_column.map(String::from), ..flags.clone() };
        let mut records = Self::open(path, &flags, "reading the trace")?;
        records.decoder.value_format = ByteFormat::TEXT;
        Ok(records.with_limit(FileLimit::BUFFERED))
    }

    pub fn with_limit(mut self, limit: FileLimit) -> Self {
        self.lines.set_file_limit(limit);
        self
    }

    /// The file and the line of the current record, for an error message.
    pub fn format_location(&self) -> String {
        format!("{}, line {}", self.file_name, self.line_number)
    }

    /// An error names the file and the line.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        if !self.advance().with_context(|| self.format_location())? {
            return Ok(None);
        }
        let fields = match &self.columns {
            Some(columns) => columns.get_fields(),
            None => list::split_fields(self.lines.current().text),
        };
        let is_first_record = std::mem::take(&mut self.is_first_record);
        let record = self.decoder.decode(fields).and_then(|record| {
            if self.checks_quotes && self.columns.is_none() {
                list::check_quotes(fields, is_first_record)?;
            }
            Ok(Some(record))
        });
        record.with_context(|| format!("{}, line {}", self.file_name, self.line_number))
    }

    /// Moves to the next line that starts a record. Returns whether there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.line_number = self.lines.line_number() + 1;
            if !self.lines.advance()? {
                return Ok(false);
            }
            // In hexadecimal, a lone tab is the empty key with an empty value.
            let text = self.lines.current().text;
            if list::is_blank(text) && !(self.decoder.key_format.hex && text == b"\t") {
                continue;
            }
            let Some(columns) = &mut self.columns else {
                if self.lines.has_cr_endings() {
                    check_no_line_feed(text)?;
                }
                ensure!(
                    !(self.is_two_column_tsv && list::has_extra_columns(text)),
                    KEY_COLUMN_REQUIRED
                );
                return Ok(true);
            };
            if columns.read_row(&mut self.lines)? {
                return Ok(true);
            }
        }
    }
}

/// Validates the two fields of a record, and decodes them if they are hexadecimal.
struct FieldDecoder {
    encoding: Encoding,
    key_format: ByteFormat,
    value_format: ByteFormat,
    decoded: (Vec<u8>, Vec<u8>),
}

impl FieldDecoder {
    #[inline]
    fn decode<'a>(&'a mut self, (mut key, mut value): (&'a [u8], &'a [u8])) -> Result<Record<'a>> {
        self.encoding.check_text(key)?;
        self.encoding.check_text(value)?;
        if self.key_format.hex {
            self.decoded =
                (self.key_format.parse("key", key)?, self.value_format.parse("value", value)?);
            (key, value) = (&self.decoded.0, &self.decoded.1);
        } else {
            ensure!(
                !key.is_empty(),
                "the key is empty. Remove the row; only --hex can store an empty key"
            );
        }
        for (name, field, max_bytes) in
            [("key", key, MAX_KEY_BYTES), ("value", value, MAX_VALUE_BYTES)]
        {
            ensure!(
                field.len() <= max_bytes,
                "the {name} has {} bytes, and the limit is {max_bytes}",
                field.len()
            );
        }
        Ok(Record { key, value })
    }
}
