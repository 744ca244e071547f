//! A list: each line is a key and, after the first tab, a value. Both are exact.

use anyhow::{Context, Result, bail, ensure};

use super::flags::InputFlags;
use super::lines::{Line, check_no_line_feed};
use super::source::BYTE_ORDER_MARK;
use crate::output::text::quote;

/// Tabs at the end of the line are a spreadsheet's empty columns, and are dropped.
#[inline]
pub fn split_fields(mut text: &[u8]) -> (&[u8], &[u8]) {
    while let [rest @ .., b'\t'] = text {
        text = rest;
    }
    memchr::memchr(b'\t', text).map_or((text, &[]), |index| (&text[..index], &text[index + 1..]))
}

#[inline]
pub fn is_blank(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_whitespace)
}

/// Whether the line has three columns or more.
pub fn has_extra_columns(text: &[u8]) -> bool {
    split_fields(text).1.contains(&b'\t')
}

/// A spreadsheet quotes either every cell, which shows in the first record, or the cells that
/// contain a separator, a quote or a line end.
#[inline]
fn has_spreadsheet_quotes(field: &[u8], is_first_record: bool) -> bool {
    match field {
        [b'"', inner @ .., b'"'] => {
            is_first_record || inner.iter().any(|byte| b",\"\t".contains(byte))
        }
        [b'"', rest @ ..] => !rest.is_empty() && !rest.contains(&b'"'),
        _ => false,
    }
}

#[inline]
pub fn check_quotes((key, value): (&[u8], &[u8]), is_first_record: bool) -> Result<()> {
    for field in [key, value] {
        ensure!(
            !has_spreadsheet_quotes(field, is_first_record),
            "a spreadsheet may have added the quotes of {}. If so, read the file as a table, such \
             as with --key 1 --no-header. If they are part of the text, use --no-quotes",
            quote(field)
        );
    }
    Ok(())
}

/// Whether the line `key<TAB>value` denotes exactly this record. Both fields must be UTF-8 without
/// control characters.
pub fn is_round_trip_safe(key: &[u8], value: &[u8]) -> bool {
    !(key.is_empty() || key.starts_with(BYTE_ORDER_MARK) || is_blank(key) && is_blank(value))
}

/// Fails if the first lines could also be a title, a table, or other lines under another line end.
pub fn check_sample(sample: &[Line], flags: &InputFlags) -> Result<()> {
    for line in sample {
        check_no_line_feed(line.text)
            .or_else(|error| flags.encoding.check_text(line.text).and(Err(error)))
            .with_context(|| format!("line {}", line.number))?;
    }
    let lines = Vec::from_iter(sample.iter().filter(|line| !is_blank(line.text)));
    let Some(first_line) = lines.first() else { return Ok(()) };
    let (key, value) = split_fields(first_line.text);
    // `Records::next` reports the more specific cause: the encoding, quotes or invalid hexadecimal.
    let fails_later = flags.encoding.check_text(key).is_err()
        || !flags.no_quotes && has_spreadsheet_quotes(key, true);
    if flags.literal
        || flags.byte_format.hex
        || fails_later
        || !value.is_empty()
        || is_scan_output(sample)
    {
        return Ok(());
    }
    if let Some(line) = lines.iter().find(|line| !split_fields(line.text).1.is_empty()) {
        bail!(
            "line {}: {} could be a title, as it has no value and line {} has one. Remove it, or \
             use --literal if it is a key",
            first_line.number,
            quote(key),
            line.number
        );
    }
    // The first line is left out, since a title above a table has no separator.
    let rows = if lines.len() > 2 { &lines[1..] } else { &lines[..] };
    for separator in *b",;" {
        ensure!(
            !rows.iter().all(|line| line.text.contains(&separator)),
            "line {}: {} could be a row of a table, as the lines contain `{}`. Name the key column \
             with --key, or use --literal if each line is one key",
            rows[0].number,
            quote(rows[0].text),
            char::from(separator)
        );
    }
    Ok(())
}

/// Whether `sample` has exactly the format of `scan`, in which any record may have an empty value:
/// one tab on each line, LF line ends, and keys in ascending or descending order.
fn is_scan_output(sample: &[Line]) -> bool {
    let keys = || sample.iter().map(|line| split_fields(line.text).0);
    let has_scan_format = |line: &Line| {
        line.terminator == b"\n"
            && !is_blank(line.text)
            && memchr::memchr_iter(b'\t', line.text).count() == 1
    };
    sample.iter().all(has_scan_format) && (keys().is_sorted() || keys().rev().is_sorted())
}
