//! The limits on input files, which docs/command.md lists. Each is checked while the file is read,
//! so endless input is refused before it exhausts memory.

use anyhow::{Result, ensure};
use skipstone::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use crate::output::report::count;

/// A row of a table, including every line of its quoted cells.
pub const MAX_ROW_BYTES: usize = 64 << 20;
pub const MAX_COLUMN_COUNT: usize = 65_536;

/// The distinct keys that a command holds in memory.
pub const MAX_KEY_COUNT: usize = 20_000_000;
pub const MAX_TOTAL_KEY_BYTES: usize = 512 << 20;

/// The longest key in hexadecimal, with padding.
const MAX_KEY_FIELD_BYTES: usize = 2 * MAX_KEY_BYTES + 1024;

/// The length limit for one line.
#[derive(Clone, Copy)]
pub enum LineLimit {
    /// The line can hold any key and value that a store accepts.
    List {
        is_hex: bool,
    },
    Table,
}

impl LineLimit {
    /// `line` may be incomplete.
    #[inline]
    pub fn check(self, line: &[u8]) -> Result<()> {
        if line.len() <= MAX_KEY_FIELD_BYTES { Ok(()) } else { self.check_long_line(line) }
    }

    #[cold]
    fn check_long_line(self, line: &[u8]) -> Result<()> {
        match self {
            Self::List { is_hex } => {
                ensure!(
                    memchr::memchr(b'\t', &line[..MAX_KEY_FIELD_BYTES]).is_some(),
                    "the key exceeds the limit of {MAX_KEY_BYTES} bytes. A tab or a line end must \
                     follow each key"
                );
                ensure!(
                    line.len() - MAX_KEY_FIELD_BYTES <= MAX_VALUE_BYTES << u8::from(is_hex),
                    "the value exceeds the limit of {MAX_VALUE_BYTES} bytes"
                );
            }
            Self::Table => ensure!(
                line.len() <= MAX_ROW_BYTES,
                "the row exceeds the limit of {} MiB. Load larger values from a list",
                MAX_ROW_BYTES >> 20
            ),
        }
        Ok(())
    }
}

/// The size limit for a whole file.
#[derive(Clone, Copy)]
pub struct FileLimit {
    max_line_count: u64,
    max_text_bytes: u64,
}

impl FileLimit {
    /// For a command that streams its input in constant memory.
    pub const NONE: Self = Self { max_line_count: u64::MAX, max_text_bytes: u64::MAX };
    /// For a command that reads all of its input before it starts to work.
    pub const BUFFERED: Self = Self { max_line_count: 100_000_000, max_text_bytes: 2 << 30 };
    /// For `advise`, which retains a hash for each negative filter check of each lookup.
    pub const LOOKUPS: Self = Self { max_line_count: 20_000_000, ..Self::BUFFERED };

    #[inline]
    pub(super) fn check(self, line_count: u64, text_bytes: u64) -> Result<()> {
        ensure!(
            line_count <= self.max_line_count && text_bytes <= self.max_text_bytes,
            "the input exceeds this command's limit of {} lines or {} GiB. Use a sample of it",
            count(self.max_line_count),
            self.max_text_bytes >> 30
        );
        Ok(())
    }
}
