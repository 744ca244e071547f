//! The command's input: the arguments that subcommands share, and input files.
//!
//! `store`, `settings`, `keyspace`, `key_range` and `numbers` parse the shared arguments.
//!
//! An input file is a list of keys, or a table with a header, in the format that `flags` describes:
//!
//! - `source` decodes a file, and `lines` splits its text into numbered lines.
//! - `list` splits the lines of a list.
//! - `cells` splits a table's rows, `sample` finds its header, and `columns` selects from each row.
//! - `records` yields the keys and values, and `key_set` holds distinct keys in memory.
//! - `limits` bounds the memory and the time that any input can take.
//!
//! Nothing here guesses. If a file is ambiguous, the error names the line, the cause and the fix.

pub mod key_range;
pub mod keyspace;
pub mod numbers;
pub mod settings;
pub mod store;

mod cells;
mod columns;
mod flags;
mod key_set;
mod limits;
mod lines;
mod list;
mod records;
mod sample;
mod source;

pub use flags::InputFlags;
pub use key_set::KeySet;
pub use limits::{FileLimit, MAX_KEY_COUNT};
pub use list::is_round_trip_safe;
pub use records::Records;
pub use source::{Encoding, read_text};
