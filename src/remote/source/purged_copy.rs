//! Writes a copy of a table that has only some of its keys, and the filter file for that copy.

use std::env;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::checkpoint::Checkpoint;
use super::file::{SourceFile, decode_properties, open_filter_file, open_table_file};
use super::table::{SourceTable, StoredEntries};
use crate::engine::directory::Directory;
use crate::engine::format::{Field, FileName, FilterId, FilterRecord, extract_user_key};
use crate::engine::settings::Settings;
use crate::engine::table::{
    RangeFilterBlockBuilder, TableBuilder, TableFile, read_properties, read_table_layout,
    write_filter_file,
};
use crate::error::{IoContext, Result};
use crate::filter::{FilterBuilder, TableHasher};
use crate::fs::{FileSystem, RealFs};
use crate::remote::mask::KeyMask;

/// Writes the live entries of the keys of `table` that are in `mask` as a new table. `mask` must
/// not be empty, and each of its keys must have such an entry. Also returns the size of the filter
/// block.
pub fn write_purged_table(
    checkpoint: &Checkpoint,
    table: &SourceTable,
    mask: &KeyMask,
) -> Result<(SourceFile, u64)> {
    let mut scratch = tempfile::Builder::new();
    #[cfg(unix)]
    scratch.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    // The directory is deleted on return, and the table stays readable through its open file.
    let scratch =
        scratch.prefix("skipstone-").tempdir().with_io_context("write to", &env::temp_dir())?;
    let directory = Directory::at(&(Arc::new(RealFs) as Arc<dyn FileSystem>), scratch.path())?;

    let (id, spec) = (table.metadata.id, table.metadata.filter.spec);
    // A live entry is at least as new as each range tombstone that covers it, so none of those
    // hides an entry at this sequence. Any later range tombstone does.
    let base_sequence = table.get_max_sequence();
    let create_builder = |first_key: &[u8]| {
        let settings = checkpoint.keyspace_settings.get_settings_for_key(first_key);
        let settings = Settings {
            prefix_filter: spec.prefix,
            range_filter_bits_per_key: table.metadata.filter.get_range_filter_bits_per_key(),
            ..settings.clone()
        };
        TableBuilder::create(&directory, id, &settings, &table.context.hasher)
            .map(|builder| builder.with_origin(base_sequence, false))
    };
    let (mut builder, mut reducer) = (None, checkpoint.create_reducer());
    visit_entries(table, mask, |stored| {
        let builder = match &mut builder {
            Some(builder) => builder,
            slot => slot.insert(create_builder(stored.key)?),
        };
        let mut entries = reducer.reduce_entries(stored)?.iter();
        builder.add(stored.key, entries.next().expect("the key is required"), entries)
    })?;
    let builder = builder.expect("`mask` is not empty");
    let file = TableFile::new(&table.context, id);
    let (_, mut order_hint) = read_properties(&file, &file.with(read_table_layout)?)?;
    // The hint of an ingested table precedes its sequence.
    order_hint.flushed_sequence = order_hint.flushed_sequence.max(base_sequence);
    let (metadata, _) =
        builder.finish(|_| Ok((FilterRecord { spec, ..FilterRecord::default() }, order_hint)))?;

    let mut file = open_table_file(&directory, &metadata)?;
    file.extend_object(mask.as_bytes());
    Ok((file, metadata.filter.size_bytes))
}

/// Builds the filter file `id` for a purged copy, which has the keys in `mask` and ends with
/// `purged_tail`.
pub fn write_purged_filter_file(
    table: &SourceTable,
    id: FilterId,
    mask: &KeyMask,
    purged_tail: &[u8],
) -> Result<SourceFile> {
    let (directory, spec) = (Directory::in_memory(), table.metadata.filter.spec);
    let path = table.context.directory.get_path(FileName::Filter(id));
    let properties = decode_properties(purged_tail).expect("the planner decoded `purged_tail`");
    // A reader probes with the copy's hash function, which can differ from the local table's.
    let hasher = TableHasher::new(properties.hash_parameters, Some(&table.context.hasher));
    let mut builder = FilterBuilder::new(mask.as_bytes().len() * 8, spec.prefix, hasher)
        .with_io_context("rebuild", &path)?;
    let range_bits = table.metadata.filter.get_range_filter_bits_per_key();
    let mut range_filter = RangeFilterBlockBuilder::new(range_bits, properties.hash_parameters);
    visit_entries(table, mask, |&StoredEntries { key, .. }| {
        builder.add_key(key, extract_user_key(key));
        range_filter.add_key(key)
    })?;
    let (filter, (range_filter_block, _)) = (builder.finish(spec), range_filter.finish()?);
    let table_hash = properties.content_hash;
    directory.create_all()?;
    write_filter_file(&directory, id, filter.as_ref(), &range_filter_block, table_hash)?;
    open_filter_file(&directory, id, table_hash)
}

/// Hashes all that determines the result of `write_purged_filter_file`.
pub fn hash_filter_inputs(table: &SourceTable, purged_tail: &[u8]) -> u128 {
    let mut inputs = purged_tail.to_vec();
    table.metadata.filter.spec.encode(&mut inputs);
    table.metadata.filter.get_range_filter_bits_per_key().encode(&mut inputs);
    xxh3_128(&inputs)
}

fn visit_entries(
    table: &SourceTable,
    mask: &KeyMask,
    mut visit: impl FnMut(&StoredEntries) -> Result<()>,
) -> Result<()> {
    let (mut cursor, mut index) = (table.open_cursor(&[])?, 0);
    while let Some(stored) = cursor.get_entries() {
        if mask.contains(index) {
            visit(&stored)?;
        }
        cursor.advance()?;
        index += 1;
    }
    Ok(())
}
