//! The description of one flush, compaction or filter rebuild.

use std::fmt;
use std::sync::Arc;

use crate::engine::format::{TableId, TableMetadata};

/// One piece of background work, as [`Db::step`](crate::Db::step) describes it.
///
/// Levels are numbered as they were when the step began: a compaction may then add or remove a
/// level.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Step {
    /// A memtable became `outputs`, a run of level 0.
    Flush { outputs: Vec<TableId> },
    /// The `inputs` were merged into `outputs`, which have new filters.
    Compaction { from_level: usize, to_level: usize, inputs: Vec<TableId>, outputs: Vec<TableId> },
    /// A trivial move: the `tables` overlapped nothing in the next level, and were not rewritten.
    Move { from_level: usize, to_level: usize, tables: Vec<TableId> },
    /// The `tables` held only keys of cleared keyspaces or deleted ranges, and were deleted unread.
    Discard { tables: Vec<TableId> },
    /// The live blobs of the files numbered `inputs` were copied to `output`, if there were any.
    BlobCollection { inputs: Vec<u64>, output: Option<u64> },
    /// The LSM tree had changed, so the filters of the `tables` were rebuilt at the size that the
    /// allocation now gives them.
    Refilter { tables: Vec<TableId> },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_ids =
            |ids: &[TableId]| format!("{:?}", ids.iter().map(|id| id.0).collect::<Vec<_>>());
        match self {
            Self::Flush { outputs } => {
                write!(f, "flushed a memtable to L0 {}", format_ids(outputs))
            }
            Self::Compaction { from_level, to_level, inputs, outputs } => {
                let (inputs, outputs) = (format_ids(inputs), format_ids(outputs));
                write!(f, "compacted L{from_level} into L{to_level}: {inputs} became {outputs}")
            }
            Self::Move { from_level, to_level, tables } => {
                write!(f, "moved {} from L{from_level} to L{to_level}", format_ids(tables))
            }
            Self::Discard { tables } => write!(f, "discarded the cleared {}", format_ids(tables)),
            Self::BlobCollection { inputs, output: None } => {
                write!(f, "deleted the dead blob files {inputs:?}")
            }
            Self::BlobCollection { inputs, output: Some(output) } => {
                write!(f, "collected the blob files {inputs:?} into [{output}]")
            }
            Self::Refilter { tables } => write!(f, "rebuilt the filters of {}", format_ids(tables)),
        }
    }
}

pub fn list_table_ids<'a>(
    tables: impl IntoIterator<Item = &'a Arc<TableMetadata>>,
) -> Vec<TableId> {
    tables.into_iter().map(|table| table.id).collect()
}
