//! Blob garbage collection: copy the live blobs of some files into a new one, and commit the edit
//! that swaps them. Blobs keep their addresses, so no SSTable changes.
//!
//! The tables keep every entry that a snapshot can see, so their pointers say which blobs are live.
//! An iterator holds the files of its own version.

use std::sync::Arc;
use std::time::Instant;

use super::blob_pick::BlobFileUsage;
use crate::engine::components::Engine;
use crate::engine::metrics::StoreEvent;
use crate::engine::scheduler::JobGuard;
use crate::engine::step::Step;
use crate::engine::version::{CommitMode, VersionEdit};
use crate::error::Result;

/// Replaces `inputs`. While `_job` is held no table gains a pointer into them.
pub fn collect_blob_files(
    engine: &Engine,
    _job: &JobGuard,
    inputs: &[BlobFileUsage],
) -> Result<Option<Step>> {
    if inputs.is_empty() {
        return Ok(None);
    }
    let started = Instant::now();
    let step = engine.scheduler.run_retryable(|| replace_files(engine, inputs))?;
    engine.delete_obsolete_files();
    engine.context.counters.add(StoreEvent::BlobCollection, 1);
    tracing::info!(took = ?started.elapsed(), "{step}");
    Ok(Some(step))
}

fn replace_files(engine: &Engine, inputs: &[BlobFileUsage]) -> Result<Step> {
    let super_version = engine.get_super_version()?;
    let (runs, blobs) = (super_version.version.get_runs().clone(), super_version.blobs.clone());
    drop(super_version);
    let origins = inputs.iter().flat_map(|input| input.file.origins.iter().copied()).collect();
    let tables = runs.iter().flat_map(|run| run.tables.iter().map(Arc::as_ref));
    let output = engine.create_blob_rewriter(&blobs).rewrite_blobs(tables, &origins)?;
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.file.number));
    let edit = VersionEdit {
        removed_blob_files: inputs.clone(),
        added_blob_files: Vec::from_iter(output.clone()),
        ..VersionEdit::default()
    };
    let added_bytes = engine.commit_edit(edit, CommitMode::Append)?;
    engine.context.counters.add(StoreEvent::BlobCollectionWrittenByte, added_bytes);
    Ok(Step::BlobCollection { inputs, output: output.map(|file| file.number) })
}
