//! The SSTable: one immutable file of sorted keys.
//!
//! ```text
//! | data block ... | history block ... | index | filter | range filter | blob references | properties | metaindex | footer |
//! ```
//!
//! | file | job |
//! | --- | --- |
//! | `block`, `block_entries`, `block_trailer` | the layout of a data block, of one key's entries in it, and of its stored form |
//! | `history` | old entries that would make a data block too large |
//! | `index` | the block index |
//! | `blob_references` | the blobs that the table points to |
//! | `builder`, `block_builder` | writing a table |
//! | `reader`, `meta_blocks` | opening a table; reading what follows its data blocks |
//! | `filtered`, `filter_file` | a table behind its filter, which may be in a file of its own |
//! | `range_filter` | the optional filter that scans probe |
//! | `data_blocks`, `cursor` | fetching the block for one key; iterating over all |
//! | `sample` | the entry at a given byte, for estimates of dead space |
//! | `key_position` | the bytes before a given key, for estimates of a range's size |
//! | `context` | what the tables of a store share |

mod blob_references;
mod block;
mod block_buffer;
mod block_builder;
mod block_entries;
mod block_trailer;
mod builder;
mod context;
mod cursor;
mod data_blocks;
mod filter_file;
mod filtered;
mod history;
mod index;
mod key_position;
mod meta_blocks;
mod range_filter;
mod reader;
mod sample;

pub use blob_references::{BlobReferenceBuilder, BlobReferenceReader};
pub use block::Block;
pub use block_entries::{BlockEntries, HistoryHandle};
pub use block_trailer::{find_last_block, unpack_block};
pub use builder::{MAX_TABLE_KEYS, TableBuilder};
pub use context::{ReadMode, TableContext, TableFile};
pub use cursor::{CursorOptions, TableCursor};
pub use data_blocks::{BlockNumber, DataBlocks};
pub use filter_file::{
    FILTER_FOOTER_BYTES, FilterFileLayout, open_filter_file, read_filter_block,
    read_filter_file_layout, write_filter_file,
};
pub use filtered::FilteredTable;
pub use history::HistoryReader;
pub use index::BlockIndex;
pub use key_position::locate_key;
pub use meta_blocks::{
    check_table_identity, read_block_index, read_properties, read_table_filter, read_table_layout,
    read_table_range_filter,
};
#[cfg(feature = "lab")]
pub use range_filter::TableRangeFilterBuilder;
pub use range_filter::{RangeFilterBlockBuilder, check_range_filter, read_range_filter_block};
pub use reader::Table;
pub use sample::{SampledEntry, sample_entry, sample_keys};
