//! Version management. A [`Version`] is an immutable set of SSTables, arranged in levels of sorted
//! runs. A flush or a compaction describes its result as a [`VersionEdit`], and the [`VersionSet`]
//! makes that durable and installs the next version.
//!
//! | file | holds |
//! | --- | --- |
//! | `level_metadata` | the levels as plain data |
//! | `key_coverage` | how many of the store's keys each table's range covers |
//! | `version_edit`, `manifest` | one change; the durable state to which it applies |
//! | `manifest_reader`, `manifest_writer` | that state on disk: a snapshot and an edit log |
//! | `manifest_follower` | the same, as a secondary reads it |
//! | `mirror` | a second copy of both, for `salvage` |
//! | `tables`, `sorted_run` | the `Version`; one of its runs of open tables |
//! | `super_version` | a version with the memtables: all that a read needs |
//! | `version_set` | the current version and the file numbers; a commit |
//! | `obsolete_files` | the files that await their deletion |

mod key_coverage;
mod level_metadata;
mod manifest;
mod manifest_follower;
mod manifest_reader;
mod manifest_writer;
mod mirror;
mod obsolete_files;
mod range_filters;
mod sorted_run;
mod super_version;
mod tables;
mod version_edit;
mod version_set;

pub use key_coverage::{count_covered_keys, distribute_keys, list_covered_keys};
pub use level_metadata::{LevelMetadata, RunMetadata, RunPosition, find_overlap, sum_data_bytes};
pub use manifest::Manifest;
pub use manifest_follower::ManifestFollower;
pub use manifest_reader::{StoredManifest, decode_edit, load_manifest, read_snapshot};
pub use mirror::{MirroredWriter, replace_manifest, write_new_manifest};
pub use range_filters::RangeProbe;
pub use sorted_run::SortedRun;
pub use super_version::{FollowedState, MergedCursor, SuperVersion, open_merged_cursor};
pub use tables::Version;
pub use version_edit::VersionEdit;
pub use version_set::{CommitMode, VersionSet};
