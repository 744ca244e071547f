//! Reads the rows of a table, and selects the key column and the value column.

use anyhow::{Context, Result, ensure};

use super::cells::{Cell, Cells};
use super::flags::InputFlags;
use super::lines::{Lines, check_no_line_feed};
use super::sample::{Row, Sample};

pub struct Columns {
    row: Cells,
    key_index: usize,
    value_index: Option<usize>,
    /// A row has at least `min_cell_count` cells, and those past `column_count` are blank.
    min_cell_count: usize,
    column_count: usize,
    /// The header, if later rows are checked for a repetition of it.
    header: Option<Cells>,
    /// Whether the header has spaces after its separators, so that unquoted cells are trimmed.
    is_padded: bool,
}

impl Columns {
    /// Finds the column `key_name` and the value column, and moves `lines` past any header.
    pub fn find(lines: &mut Lines, key_name: &str, flags: &InputFlags) -> Result<Self> {
        let (sample, has_header) = (Sample::read(lines, flags)?, !flags.no_header);
        let names: Vec<_> = [key_name].into_iter().chain(flags.value.as_deref()).collect();
        let first_row = match has_header {
            true => sample.find_header(&names, flags)?,
            false => sample.find_first_record(flags)?,
        };
        let find_index = |name| match has_header {
            true => first_row.find_column(name),
            false => parse_column_number(first_row, name),
        };
        let key_index = find_index(key_name)?;
        let value_index = flags.value.as_deref().map(find_index).transpose()?;

        let cells = &first_row.cells;
        let mut row = Cells::new(cells.dialect());
        if has_header {
            while lines.advance()? && lines.line_number() < first_row.line_number {}
            row.read_row(lines)?;
            // Otherwise the rows of a file with CR line ends could pass for column names.
            ensure!(
                row.iter().all(|cell| cell.is_quoted || !cell.text.contains(&b'\r')),
                "line {}: the line ends are ambiguous: line 1 ends in LF, but the header contains \
                 CR. Save the file with one kind of line end",
                first_row.line_number
            );
        }
        let has_padding =
            |cell: Cell| !cell.is_quoted && !cell.is_blank() && cell.text.starts_with(b" ");
        Ok(Self {
            row,
            key_index,
            value_index,
            min_cell_count: cells.width().max(key_index.max(value_index.unwrap_or(0)) + 1),
            column_count: cells.len(),
            header: (has_header && cells.len() > 1 && !flags.literal).then(|| cells.clone()),
            is_padded: has_header && cells.iter().any(has_padding),
        })
    }

    /// Reads the row at the current line. Returns whether it holds a record.
    pub fn read_row(&mut self, lines: &mut Lines) -> Result<bool> {
        self.row.read_row(lines)?;
        if lines.has_cr_endings() {
            let mut unquoted_cells = self.row.iter().filter(|cell| !cell.is_quoted);
            unquoted_cells.try_for_each(|cell| check_no_line_feed(cell.text))?;
        }
        let width = self.row.width();
        if width == 0 || self.is_repeated_header()? {
            return Ok(false);
        }
        ensure!(
            self.row.len() >= self.min_cell_count && width <= self.column_count,
            "the table has {} columns, but this row has {}. Quote a cell that contains the \
             separator, and remove any note below the table",
            self.min_cell_count,
            self.row.len()
        );
        Ok(true)
    }

    /// Concatenated files repeat their header. Fails if the row resembles the header but differs
    /// from it, since the rows below may then have other columns.
    fn is_repeated_header(&self) -> Result<bool> {
        let Some(header) = &self.header else { return Ok(false) };
        let has_name = |index: usize| {
            let name = header.get(index).text.trim_ascii();
            self.row.iter().any(|cell| cell.text.trim_ascii().eq_ignore_ascii_case(name))
        };
        if !has_name(self.key_index) {
            return Ok(false);
        }
        if self.row.iter().map(|cell| cell.text).eq(header.iter().map(|cell| cell.text)) {
            return Ok(true);
        }
        let is_other_name = |index| index != self.key_index && !header.get(index).is_blank();
        ensure!(
            !(0..header.len()).any(|index| is_other_name(index) && has_name(index)),
            "this row has the header's column names in another order or spelling. If it is the \
             header of another table, load that table separately. If it is a record, use --literal"
        );
        Ok(false)
    }

    /// The key and the value of the row that was last read.
    #[inline]
    pub fn get_fields(&self) -> (&[u8], &[u8]) {
        let get_text = |index| match self.row.get(index) {
            cell if self.is_padded => cell.strip_padding(),
            cell => cell.text,
        };
        (get_text(self.key_index), self.value_index.map_or(&[], get_text))
    }
}

/// Converts a column number, counted from 1, to an index into `row`.
fn parse_column_number(row: &Row, text: &str) -> Result<usize> {
    let column_count = row.cells.len();
    let index = text.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    index.filter(|&index| index < column_count).with_context(|| {
        format!("with --no-header a column is a number from 1 to {column_count}, not `{text}`")
    })
}
