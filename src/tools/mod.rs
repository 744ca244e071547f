//! The tools that inspect, copy or repair a store. They sit above `db`, and add their methods to
//! `Db` and `Options`.
//!
//! | file | job |
//! | --- | --- |
//! | `verify`, `verify_manifest`, `verify_table`, `verify_blocks`, `verify_wal`, `verify_blobs`, `blob_reader`, `report` | finding corruption, without trusting or changing any file |
//! | `salvage`, `salvage_source`, `readable_blocks`, `resolving_cursor`, `table_order`, `catalog_repair` | copying what is still readable into a new store |
//! | `backup`, `backup_update`, `verified_copy`, `permissions` | backups and checkpoints; an incremental backup; verifying a copy; its permissions |
//! | `inspect`, `watch` | a file, part by part; `explain`, and inspection of an open store |

mod backup;
mod backup_update;
mod blob_reader;
mod catalog_repair;
mod inspect;
mod permissions;
mod readable_blocks;
mod report;
mod resolving_cursor;
mod salvage;
mod salvage_source;
mod table_order;
mod verified_copy;
mod verify;
mod verify_blobs;
mod verify_blocks;
mod verify_manifest;
mod verify_table;
mod verify_wal;
mod watch;

#[cfg(feature = "lab")]
mod filter_preview;
pub use inspect::{Blob, Fact, Operand, Part, Record};
#[cfg(feature = "remote")]
pub use permissions::{CopyPermissions, get_copy_permissions};
pub use report::{Damage, FileReport, Harm, Salvaged, Verification};
#[cfg(feature = "remote")]
pub use verify::Examination;
