//! Describes a store's file part by part, with the store's own decoders.
//!
//! | file | job |
//! | --- | --- |
//! | `part` | the public description of a byte range, and of its entries |
//! | `table` | SSTables and filter files |
//! | `blob_file` | `.blob` files |
//! | `log` | WALs and edit logs |
//! | `manifest` | the manifest's snapshot, and one edit |

mod blob_file;
mod log;
mod manifest;
mod part;
mod table;

use std::ops::ControlFlow;
use std::path::Path;

pub use part::{Blob, Fact, Operand, Part, Record};
pub use table::describe_block;

use self::blob_file::describe_blob_file;
use self::log::describe_log;
use self::manifest::describe_manifest;
use self::part::Parts;
use self::table::{describe_filter_file, describe_table};
use crate::db::Options;
use crate::engine::directory::Directory;
use crate::engine::format::FileName;
use crate::engine::wal::{LogId, LogReader};
use crate::error::{IoContext, Result};

impl Options {
    /// Calls `visit` with each part of the table, filter file, blob file, WAL or manifest at `path`,
    /// until it breaks. The file must have the name that its store gave it. No other file is read, no
    /// lock is taken, and nothing is changed.
    pub fn inspect(
        &self,
        path: impl AsRef<Path>,
        with_records: bool,
        mut visit: impl FnMut(Part) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut directory = Directory::at(&self.fs, path.as_ref())?;
        let mut name = directory.path.file_name().and_then(|name| FileName::parse(name.to_str()?));
        directory.path.pop();
        if let Some(name @ (FileName::Mirror | FileName::MirrorEditLog(_))) = &mut name {
            (*name, directory) = (name.swap_mirror(), directory.swap_mirror());
        }
        let mut visit_parts = |parts: Parts| {
            for part in parts {
                if visit(part?).is_break() {
                    break;
                }
            }
            Ok(())
        };
        match name {
            Some(FileName::Table(id)) => visit_parts(describe_table(&directory, id, with_records)?),
            Some(FileName::Wal(id)) => visit_parts(describe_log(
                LogId::Wal(id),
                &LogReader::open(&directory, LogId::Wal(id))?,
                with_records,
            )),
            Some(FileName::EditLog(id)) => visit_parts(describe_log(
                LogId::EditLog(id),
                &LogReader::open(&directory, LogId::EditLog(id))?,
                with_records,
            )),
            Some(FileName::Filter(id)) => visit_parts(describe_filter_file(&directory, id)?),
            Some(FileName::Blob(id)) => visit_parts(describe_blob_file(&directory, id)?),
            Some(FileName::Manifest) => visit_parts(describe_manifest(&directory, with_records)?),
            _ => {
                let cause = "only a store's filter file, blob file, table, WAL or manifest can be shown, under a name such as 000007.sst or MANIFEST";
                Err(std::io::Error::other(cause)).with_io_context("inspect", path.as_ref())
            }
        }
    }
}
