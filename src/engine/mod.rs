//! The storage engine. DESIGN.md has a diagram, and an order in which to read it.
//!
//! | operation | file |
//! | --- | --- |
//! | a write | `prepare`, then `write`; beside other writers, `write_group` |
//! | a bulk load of sorted keys | `ingest` |
//! | a point lookup or a scan | `keyspace_reader`, then `read` |
//! | a flush | `memtable_rotation`, then `flush` |
//! | a compaction | `compaction`; for one key range, `manual_compaction` |
//! | the size of a keyspace or a key range | `size_estimate` |
//! | freeing the space of deleted and overwritten values | `reclaim` |
//! | a filter rebuild | `refilter` |
//! | a transaction | `transaction` |
//! | opening and closing | `recovery`, `shutdown` |
//! | reading beside a writer in another process | `secondary`, `watermark` |
//! | waiting for background work that is behind | `write_stall` |
//! | after an I/O error | `failure_state`, `backoff`, `resume` |
//! | a clear or a range delete on a full disk | `deletion`, then `full_disk` |
//! | choosing the next background step; the threads that run it | `maintenance`, `workers`, `thread_budget` |
//!
//! Each of those is a function over the components, which `components` bundles as an `Engine`:
//!
//! | component | file |
//! | --- | --- |
//! | `WritePipeline` | `write_pipeline` |
//! | `VersionSet` | `version` |
//! | `FilterManager` | `filter_budget` |
//! | `DiskReserve` | `disk_reserve` |
//! | `SpaceEstimator` | `space_estimator`, `space_sample` |
//! | `Scheduler`, `SnapshotList`, `KeyspaceRegistry` | `scheduler`, `snapshot_list`, `keyspace_registry` |
//!
//! Below them are the data structures: `memtable`, `wal`, `table`, `blob`, `cache`, `cursor` and `format`,
//! and what gives entries their meaning: `range_tombstones`, `merge`, `hot_merges`, `clock` and `retention`.

pub mod backoff;
pub mod blob;
pub mod cache;
pub mod catalog;
pub mod checkpoint;
pub mod clock;
pub mod compaction;
pub mod components;
pub mod cursor;
pub mod deletion;
pub mod directory;
pub mod disk_reserve;
pub mod failure_state;
pub mod fences;
pub mod filter_budget;
pub mod flush;
pub mod format;
pub mod full_disk;
pub mod hot_merges;
pub mod ingest;
pub mod keyspace_reader;
pub mod keyspace_registry;
pub mod keyspace_state;
pub mod legacy_format;
pub mod maintenance;
pub mod manual_compaction;
pub mod memtable;
pub mod memtable_rotation;
pub mod merge;
pub mod metrics;
pub mod prepare;
pub mod range_map;
pub mod range_tombstones;
pub mod read;
pub mod reclaim;
pub mod recovery;
pub mod refilter;
pub mod resume;
pub mod retention;
pub mod run_writer;
pub mod scheduler;
pub mod secondary;
pub mod settings;
pub mod shutdown;
pub mod size_estimate;
pub mod snapshot_list;
pub mod space_estimator;
pub mod space_sample;
pub mod step;
pub mod table;
pub mod thread_budget;
pub mod transaction;
pub mod version;
pub mod wal;
pub mod watermark;
pub mod workers;
pub mod write;
pub mod write_group;
pub mod write_pipeline;
pub mod write_stall;
