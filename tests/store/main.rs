//! Tests of the library, through its public interface. Each file checks one group of promises.

mod allocation;
mod answers;
mod checkpoints;
mod compaction;
mod compression;
mod copies;
mod crash;
mod damage;
mod directory;
mod explain;
mod failure;
mod filters;
mod fixtures;
mod format;
mod history;
mod keyspaces;
mod kinds;
mod layers;
mod live;
mod metrics;
mod model;
mod opening;
mod operations;
mod prefixes;
mod process;
mod refilter;
mod resources;
mod shrinking;
mod threads;
#[cfg(feature = "toolbox")]
mod toolbox;
mod transactions;
mod wal_tail;
mod warnings;
mod windows;
