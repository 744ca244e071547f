//! Describes the manifest's snapshot, and one version edit.

use std::ops::Range;
use std::sync::Arc;

use super::part::{
    Fact, Facts, Part, Parts, Record, create_number_fact, create_part, create_text_fact, join_names,
};
use super::table::describe_properties;
use crate::engine::directory::Directory;
use crate::engine::format::{BlobFileMetadata, FileName, RangeTombstone};
use crate::engine::version::{Manifest, VersionEdit, read_snapshot};
use crate::error::{Error, Result};

fn join_blob_file_names(files: &[Arc<BlobFileMetadata>]) -> String {
    join_names(files.iter().map(|file| file.get_name()))
}

fn list_records(tombstones: &[Arc<RangeTombstone>]) -> Vec<Record> {
    tombstones.iter().map(|tombstone| Record::from_range_tombstone(tombstone)).collect()
}

/// Leaves out the facts that are zero, which is all of them in a store that lacks their features.
fn list_nonzero_facts<const N: usize>(
    numbers: [(&'static str, u64); N],
) -> impl Iterator<Item = (&'static str, Fact)> {
    let nonzero = numbers.into_iter().filter(|&(_, number)| number > 0);
    nonzero.map(|(name, number)| create_number_fact(name, number))
}

pub fn describe_edit(
    span: Range<u64>,
    edit: Result<VersionEdit>,
    with_records: bool,
) -> Result<Part> {
    let records = match &edit {
        Ok(edit) if with_records => list_records(&edit.added_range_tombstones),
        _ => Vec::new(),
    };
    Ok(Part { records, ..create_part("edit", span, edit.map(|edit| list_edit_facts(&edit)))? })
}

fn list_edit_facts(edit: &VersionEdit) -> Facts {
    let facts = [
        create_text_fact("removed tables", join_names(&edit.removed_tables)),
        create_text_fact(
            "added tables",
            join_names(edit.added_tables.iter().map(|table| table.id)),
        ),
        create_text_fact(
            "to level",
            join_names(
                edit.added_tables.first().map(|_| edit.target.map_or(0, |target| target.level)),
            ),
        ),
        create_text_fact(
            "refiltered tables",
            join_names(edit.replaced_filters.iter().map(|(id, _)| id)),
        ),
        create_text_fact("removed blob files", join_names(&edit.removed_blob_files)),
        create_text_fact("added blob files", join_blob_file_names(&edit.added_blob_files)),
        create_text_fact(
            "logs",
            join_names(edit.wal_ids.iter().flatten().copied().map(FileName::Wal)),
        ),
    ];
    let numbers = list_nonzero_facts([
        ("removed range tombstones", edit.removed_range_tombstones.len() as u64),
        ("added range tombstones", edit.added_range_tombstones.len() as u64),
        ("latest time millis", edit.latest_time.unwrap_or_default().0),
    ]);
    facts
        .into_iter()
        .filter(|(_, fact)| *fact != Fact::Text(String::new()))
        .chain(numbers)
        .collect()
}

pub fn describe_manifest(directory: &Directory, with_records: bool) -> Result<Parts<'static>> {
    let stored = read_snapshot(directory)?.ok_or_else(|| Error::NotAStore {
        path: directory.path.clone(),
        reason: "its MANIFEST is another program's",
    })?;
    let Manifest { settings, state, levels } = &stored.manifest;
    let mut settings_facts = vec![
        create_text_fact("filter", settings.filter),
        create_text_fact("bits per key", settings.bits_per_key),
        create_text_fact("allocation", &settings.allocation),
        create_number_fact("memtable bytes", settings.memtable_bytes),
        create_text_fact("compaction", settings.compaction.name()),
    ];
    settings_facts.extend(
        settings.merge_operator.iter().map(|operator| create_text_fact("merge operator", operator)),
    );
    settings_facts
        .extend(settings.ttl.map(|ttl| create_number_fact("ttl millis", ttl.as_millis())));
    let mut state_facts = vec![
        create_number_fact("last file", state.last_file_number),
        create_text_fact("logs", join_names(state.wal_ids.iter().copied().map(FileName::Wal))),
        create_number_fact("flushed up to", state.flushed_sequence.0),
        create_number_fact("durable up to", state.durable_sequence.0),
    ];
    if !state.blob_files.is_empty() {
        let file_bytes =
            state.blob_files.iter().map(|file| u128::from(file.file_bytes)).sum::<u128>();
        state_facts.push(create_text_fact("blob files", join_blob_file_names(&state.blob_files)));
        state_facts.push(create_number_fact("blob file bytes", file_bytes));
    }
    state_facts.extend(list_nonzero_facts([
        ("range tombstones", state.range_tombstones.len() as u64),
        ("latest time millis", state.latest_time.0),
    ]));
    state_facts.extend(state.store_id.map(|id| create_text_fact("store id", id)));
    state_facts
        .extend(stored.edit_log_id.map(|id| create_text_fact("edits in", FileName::EditLog(id))));
    let mut parts = vec![
        ("header".to_owned(), vec![create_number_fact("format", stored.format_version)]),
        ("settings".to_owned(), settings_facts),
        ("state".to_owned(), state_facts),
    ];
    for (level, runs) in levels.runs_by_level.iter().enumerate() {
        parts.push((format!("level {level}"), vec![create_number_fact("runs", runs.len())]));
        for run in runs {
            parts.push(("run".to_owned(), vec![create_number_fact("tables", run.len())]));
            parts.extend(run.iter().map(|table| {
                let mut facts = describe_properties(&table.properties);
                if table.properties.is_ingested || !state.range_tombstones.is_empty() {
                    facts.push(create_number_fact(
                        "base sequence",
                        table.properties.base_sequence.0,
                    ));
                }
                facts.push(create_number_fact("filter bytes", table.filter.size_bytes));
                facts.extend(
                    table
                        .filter
                        .range
                        .map(|range| create_number_fact("range filter bytes", range.size_bytes)),
                );
                facts.extend(
                    table.filter.file.map(|id| create_text_fact("filter in", FileName::Filter(id))),
                );
                (format!("table {}", table.id), facts)
            }));
        }
    }
    parts.push(("checksum".to_owned(), Vec::new()));
    let spans = stored.part_offsets.array_windows().map(|&[start, end]| start as u64..end as u64);
    let parts = parts.into_iter().zip(spans).map(|((name, facts), span)| {
        let has_records = with_records && name == "state";
        let records = if has_records { list_records(&state.range_tombstones) } else { Vec::new() };
        Ok(Part { name, span, facts, records })
    });
    Ok(Box::new(Vec::from_iter(parts).into_iter()))
}
