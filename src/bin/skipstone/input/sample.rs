//! The first lines of a table, split by each candidate separator, to find the table's first row.
//!
//! The header is the first row that has the requested column names. Lines above it are skipped as
//! titles only if they cannot be rows of the table.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::cells::{Cells, Dialect};
use super::flags::InputFlags;
use super::lines::{Lines, check_no_line_feed};
use super::source::Encoding;
use crate::output::text::quote;

/// `None` is last, so that a line's first candidate row is one that has a separator.
const SEPARATORS: [Option<u8>; 5] = [Some(b'\t'), Some(b','), Some(b';'), Some(b'|'), None];
const MAX_LISTED_COLUMN_COUNT: usize = 40;

/// The row that starts at one line, under one dialect.
#[derive(Clone)]
pub struct Row {
    pub line_number: u64,
    last_line_number: u64,
    pub cells: Cells,
}

impl Row {
    /// The indexes of the columns named exactly `name`, or else `name` in any letter case.
    fn match_columns(&self, name: &str) -> Vec<usize> {
        let match_with = |normalize: fn(&str) -> String| -> Vec<_> {
            let expected = normalize(name.trim());
            let is_match = |&index: &usize| {
                normalize(String::from_utf8_lossy(self.cells.get(index).text).trim()) == expected
            };
            (0..self.cells.len()).filter(is_match).collect()
        };
        let exact = match_with(str::to_owned);
        if exact.is_empty() { match_with(str::to_lowercase) } else { exact }
    }

    fn has_columns(&self, names: &[&str]) -> bool {
        names.iter().all(|name| !self.match_columns(name).is_empty())
    }

    pub fn find_column(&self, name: &str) -> Result<usize> {
        match self.match_columns(name)[..] {
            [index] => Ok(index),
            _ => bail!("line {}: more than one column is named `{name}`", self.line_number),
        }
    }

    /// Whether `other` could be a row of a table that starts with this row.
    fn accepts(&self, other: &Self) -> bool {
        let (first, other) = (&self.cells, &other.cells);
        first.dialect() == other.dialect()
            && other.len() >= first.width()
            && other.width() <= first.len()
    }
}

pub struct Sample {
    /// In line order. A blank or malformed line has none.
    rows: Vec<Row>,
    /// The error of the first line that is malformed in every dialect.
    syntax_error: Option<Error>,
    encoding: Encoding,
}

impl Sample {
    /// Consumes the lines above `--header-line`, and no others.
    pub fn read(lines: &mut Lines, flags: &InputFlags) -> Result<Self> {
        let first_line_number = flags.header_line.unwrap_or(1);
        while lines.line_number() + 1 < first_line_number && lines.advance()? {}
        let lines = lines.peek_sample()?;
        for line in lines.iter().take_while(|line| !line.text.contains(&b'"')) {
            check_no_line_feed(line.text)
                .or_else(|error| flags.encoding.check_text(line.text).and(Err(error)))
                .with_context(|| format!("line {}", line.number))?;
        }

        let separators = flags.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
        let mut sample = Self { rows: Vec::new(), syntax_error: None, encoding: flags.encoding };
        for (index, line) in lines.iter().enumerate() {
            let (mut rows, mut last_error) = (Vec::new(), None);
            for &separator in separators {
                let dialect = Dialect { separator, has_quotes: !flags.no_quotes };
                match Cells::parse_row(&lines[index..], dialect) {
                    // A split into one cell is no evidence for `separator`.
                    Ok((cells, _))
                        if cells.len() == 1 && separator.is_some() && separators.len() > 1 => {}
                    Ok((cells, last_line_number)) => {
                        rows.push(Row { line_number: line.number, last_line_number, cells })
                    }
                    Err(error) => last_error = Some(error),
                }
            }
            if rows.is_empty() && sample.syntax_error.is_none() {
                sample.syntax_error =
                    last_error.map(|error| error.context(format!("line {}", line.number)));
            }
            if rows.iter().all(|row| row.cells.width() > 0) {
                sample.rows.append(&mut rows);
            }
        }
        Ok(sample)
    }

    fn get_rows_at(&self, line_number: u64) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.line_number == line_number)
    }

    fn find_next_line_number(&self, row: &Row) -> Option<u64> {
        self.rows.iter().map(|next| next.line_number).find(|&next| next > row.last_line_number)
    }

    /// Whether the row below `row`, if there is one, has the same columns.
    fn matches_next_row(&self, row: &Row) -> bool {
        self.find_next_line_number(row)
            .is_none_or(|number| self.get_rows_at(number).any(|next| row.accepts(next)))
    }

    /// Whether `row` has several columns, like the row below it. A title does not.
    fn starts_table(&self, row: &Row) -> bool {
        row.cells.width() > 1 && self.matches_next_row(row)
    }

    fn get_first_row(&self) -> Result<&Row> {
        self.rows.first().ok_or_else(|| match &self.syntax_error {
            Some(error) => anyhow!("{error:#}"),
            None => anyhow!("the file has no rows"),
        })
    }

    /// Lists the apparent columns, for an error message.
    pub fn describe_columns(&self) -> Result<String> {
        let first_row = self.get_first_row()?;
        let row = self.rows.iter().find(|row| self.starts_table(row)).unwrap_or(first_row);
        row.cells.iter().try_for_each(|cell| self.encoding.check_text(cell.text))?;
        let cells = row.cells.iter().take(row.cells.width().min(MAX_LISTED_COLUMN_COUNT));
        let names = Vec::from_iter(cells.map(|cell| quote(cell.text.trim_ascii())));
        Ok(format!("The columns on line {} are {}", row.line_number, names.join(", ")))
    }

    /// Returns the row that has each of `names`.
    pub fn find_header(&self, names: &[&str], flags: &InputFlags) -> Result<&Row> {
        let first_line_number = self.get_first_row()?.line_number;
        let eligible_rows = || {
            let is_eligible = move |row: &&Row| {
                flags.header_line.is_none() || row.line_number == first_line_number
            };
            self.rows.iter().filter(is_eligible)
        };
        let mut candidates = eligible_rows().filter(|row| row.has_columns(names));
        let Some(header) = candidates.next() else {
            let has_key = eligible_rows().any(|row| row.has_columns(&names[..1]));
            let missing = names[if has_key { names.len() - 1 } else { 0 }];
            bail!("there is no column `{missing}`. {}", self.describe_columns()?);
        };
        let (name, line_number) = (names[0], header.line_number);

        for other in candidates.filter(|row| row.cells.dialect().separator.is_some()) {
            ensure!(
                other.line_number != line_number,
                "line {line_number}: more than one separator fits. Name it with --separator"
            );
            let is_rival = !self.starts_table(header)
                && self.starts_table(other)
                && self.find_next_line_number(other).is_some();
            ensure!(
                !is_rival,
                "the header is ambiguous: `{name}` is on both line {line_number} and line {}. \
                 Name the header's line with --header-line",
                other.line_number
            );
        }

        // A row of data that happens to contain `name` must not hide the rows above it.
        let width = header.cells.width();
        let could_be_data = |row: &&Row| {
            width == 1
                || row.cells.dialect() == header.cells.dialect() && row.cells.width() == width
        };
        let mut rows_above = self.rows.iter().take_while(|row| row.line_number < line_number);
        if let Some(row) = rows_above.find(could_be_data) {
            bail!(
                "the header is ambiguous: `{name}` is first found on line {line_number}, but line \
                 {} could be a row of the same table. {}. If line {line_number} is the header, use \
                 --header-line {line_number}",
                row.line_number,
                self.describe_columns()?,
            );
        }
        Ok(header)
    }

    /// Returns the first row of a table that has no header.
    pub fn find_first_record(&self, flags: &InputFlags) -> Result<&Row> {
        let first_row = self.get_first_row()?;
        let line_number = first_row.line_number;
        // Every row has one cell in the dialect that has no separator.
        let is_split = |row: &Row| row.cells.len() > 1;
        if !self.rows.iter().any(is_split) {
            return Ok(first_row);
        }
        // `|` is common inside composite keys, so without a header it separates only on request.
        let is_eligible =
            |row: &Row| flags.separator.is_some() || row.cells.dialect().separator != Some(b'|');
        let mut candidates = self
            .get_rows_at(line_number)
            .filter(|row| is_split(row) && is_eligible(row) && self.matches_next_row(row));
        let Some(row) = candidates.next() else {
            bail!(
                "line {line_number}: no separator gives this line the same columns as the lines \
                 below it. If it is a title, remove it. Otherwise name the separator with \
                 --separator; `--separator none` reads each line as one cell"
            );
        };
        ensure!(
            candidates.next().is_none(),
            "line {line_number}: more than one separator fits. Name it with --separator"
        );
        let is_title = row.cells.width() == 1
            && self.rows.iter().any(|other| row.accepts(other) && other.cells.width() > 1);
        ensure!(
            flags.literal || !is_title,
            "line {line_number}: {} could be a title, as it fills one column and later lines fill \
             more. Remove it, or use --literal if it is a record",
            quote(row.cells.get(0).text)
        );
        Ok(row)
    }
}
