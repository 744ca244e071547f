//! The command's output. Results go to standard output, and messages and progress to standard error.
//!
//! - `text` escapes keys and values, and prints messages.
//! - `report` formats metrics as tables and sentences, and `json` as JSON.
//! - `progress` shows progress bars in a terminal.

pub mod json;
pub mod progress;
pub mod record;
pub mod report;
pub mod text;
