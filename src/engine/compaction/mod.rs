//! Compaction merges sorted runs, so that a lookup has few to probe and dead entries free their space.
//!
//! | file | job |
//! | --- | --- |
//! | `execute` | runs one compaction. Start here |
//! | `blob_collection` | runs one garbage collection of blob files |
//! | `job` | a compaction as plain data, and its subcompactions |
//! | `parts` | divides a subcompaction among threads |
//! | `pick` | chooses the next job. It and the following files do no I/O and take no lock |
//! | `leveled`, `tiered`, `lazy_leveled` | the policies, which all `push_down` tables |
//! | `table_picker` | which table of a full level goes down |
//! | `gaps` | where tables end, so that distant keys are compacted apart |
//! | `reclaim` | compactions that free the space of deleted keys |
//! | `range_pick` | the jobs of a manual compaction of one key range |
//! | `space_bound`, `blob_pick` | how many dead bytes may stay; which blob files to collect |

mod blob_collection;
mod blob_pick;
mod execute;
mod gaps;
mod job;
mod lazy_leveled;
mod leveled;
mod parts;
mod pick;
mod push_down;
mod range_pick;
mod reclaim;
mod space_bound;
mod table_picker;
mod tiered;

#[cfg(test)]
mod tests;
pub use blob_collection::collect_blob_files;
pub use blob_pick::{BlobFileUsage, measure_blob_files, pick_blob_files};
pub use execute::{
    COMPACTION_THREAD_NAME, MergeOptions, execute_job, run_compaction, run_compaction_in_job,
};
pub use gaps::find_flush_boundaries;
pub use job::{CompactionJob, GcWatermark, select_overlapping};
pub use pick::{fit_levels, get_stall_run_count, pick_compaction, should_stall_writes};
pub use range_pick::RangePicker;
pub use reclaim::{
    pick_cleared_tables, pick_partly_cleared_table, pick_reclaiming_compaction, pick_table_rewrite,
};
pub use space_bound::{WriteLoad, compute_dead_bytes_limit};
