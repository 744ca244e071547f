//! The flags that describe the format of an input file.

use clap::Args;

use super::source::Encoding;
use crate::input::settings::create_choice_parser;
use crate::output::text::ByteFormat;

const TABLE: &str = "Reading FILE as a table";

/// The alias keeps clap from reading `Option<Option<u8>>` as a flag with an optional value.
type Separator = Option<u8>;

const SEPARATORS: [(&str, Separator); 5] = [
    ("comma", Some(b',')),
    ("semicolon", Some(b';')),
    ("tab", Some(b'\t')),
    ("pipe", Some(b'|')),
    ("none", None),
];

#[derive(Args, Clone)]
pub struct InputFlags {
    /// FILE's encoding, unless it starts with a byte-order mark. `bytes` takes keys as they are
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = Encoding::parse)]
    pub encoding: Encoding,
    #[command(flatten)]
    pub byte_format: ByteFormat,
    /// The column of the keys. FILE is then a table with a header
    #[arg(long, value_name = "COLUMN", requires = "file", help_heading = TABLE)]
    pub(super) key: Option<String>,
    /// The column of the values [default: empty values]
    #[arg(long, value_name = "COLUMN", requires = "key", help_heading = TABLE)]
    pub(super) value: Option<String>,
    /// There is no header, and --key and --value count columns from 1
    #[arg(long, requires = "key", help_heading = TABLE)]
    pub(super) no_header: bool,
    /// The header's line [default: the first that has the columns' names]
    #[arg(long, value_name = "LINE", requires = "key", conflicts_with = "no_header", help_heading = TABLE)]
    pub(super) header_line: Option<u64>,
    /// The field separator [default: detected]
    #[arg(long, value_name = "NAME", requires = "key", ignore_case = true, help_heading = TABLE,
        value_parser = create_choice_parser(SEPARATORS))]
    pub(super) separator: Option<Separator>,
    /// Quotes are part of the text, and don't enclose cells
    #[arg(long)]
    pub(super) no_quotes: bool,
    /// Take as a record a line that resembles a title or a second header. Without --key, FILE is
    /// a list whatever its name or content
    #[arg(long)]
    pub(super) literal: bool,
}

impl InputFlags {
    /// The flags that read the same keys again, for a command that the user is told to run.
    pub fn to_arguments(&self) -> Vec<String> {
        let separator = SEPARATORS.iter().find(|(_, separator)| Some(*separator) == self.separator);
        let values = [
            ("key", self.key.clone()),
            ("header-line", self.header_line.map(|line| line.to_string())),
            ("separator", separator.map(|(name, _)| name.to_string())),
            ("encoding", Some(self.encoding.name().to_owned()).filter(|name| name != "UTF-8")),
        ];
        let switches = [
            ("hex", self.byte_format.hex),
            ("no-header", self.no_header),
            ("no-quotes", self.no_quotes),
            ("literal", self.literal),
        ];
        let values =
            values.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        values
            .chain(
                switches.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| format!("--{flag}")),
            )
            .collect()
    }
}
