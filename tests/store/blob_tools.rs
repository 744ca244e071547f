//! `verify`, `salvage`, `backup`, `inspect` and `explain` on stores with blobs, corrupt ones too.

use std::ops::{Bound, ControlFlow};
use std::path::{Path, PathBuf};

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Bytes, Compression, Db, Fact, Harm, LookupStep, Options, Part};

use crate::corruption::{
    assert_error_names_file, check_salvage, create_options, read_everything, rewrite_checksum,
};
use crate::fixtures::{
    Model, STORE_PATH, collect_entries, copy_fs, create_counting_fs, find_part, format_key,
    has_extension, list_files, read_file, write_file,
};

/// A value that does not compress, and so can be found in its file.
fn create_value(seed: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed.into());
    (0..40).map(|_| random.u8(..)).collect()
}

fn create_blob_options(fs: &MemoryFs) -> Options {
    let options = create_options(fs).memtable_bytes(1 << 20);
    options.blob_threshold_bytes(32).compression(Compression::Lz4)
}

/// An open store with a `.blob` file, a kept WAL and an unflushed WAL. Each has three uncompressed
/// blobs, from key 0, 10 or 20 on, and a compressed one. Key 0 is overwritten in the kept WAL.
fn open_blob_store() -> (MemoryFs, Db) {
    let fs = MemoryFs::new();
    let db = create_blob_options(&fs).open(STORE_PATH).unwrap();
    let insert_blobs = |first: u32| {
        (first..first + 3).for_each(|key| db.insert(format_key(key), create_value(key)).unwrap());
        db.insert(format_key(first + 3), [first as u8; 300]).unwrap();
    };
    insert_blobs(0);
    db.compact().unwrap();
    insert_blobs(10);
    db.insert(format_key(0), create_value(100)).and_then(|()| db.flush()).unwrap();
    insert_blobs(20);
    assert_eq!((db.metrics().blob_files, list_files(&fs, ".blob").len()), (2, 1));
    (fs, db)
}

fn create_blob_store() -> (MemoryFs, Model) {
    let (fs, db) = open_blob_store();
    let model = collect_entries(db.iter()).unwrap();
    db.close().map(|()| (fs, model)).unwrap()
}

/// Returns the file that holds the value of `seed`, and the value's offset.
fn find_value(fs: &MemoryFs, seed: u32) -> (PathBuf, u64) {
    let value = create_value(seed);
    let find = |file: PathBuf| {
        let offset = read_file(fs, &file).windows(value.len()).position(|bytes| bytes == value)?;
        Some((file, offset as u64))
    };
    list_files(fs, "").into_iter().find_map(find).unwrap()
}

fn flip_bit(fs: &MemoryFs, file: &Path, offset: u64) {
    let mut bytes = read_file(fs, file);
    bytes[offset as usize] ^= 1 << (offset % 8);
    write_file(fs, file, &bytes);
}

fn inspect_file(fs: &MemoryFs, file: &Path) -> skipstone::Result<Vec<Part>> {
    let mut parts = Vec::new();
    let add_part = |part| {
        parts.push(part);
        ControlFlow::Continue(())
    };
    create_options(fs).inspect(file, true, add_part).map(|()| parts)
}

#[test]
fn verify_counts_the_blobs_of_each_blob_file() {
    let (_, db) = open_blob_store();
    let report = db.verify().unwrap();
    assert!(report.is_sound(), "{report:?}");
    let counts = report.files.iter().map(|file| file.blobs).filter(|&count| count > 0);
    assert_eq!(Vec::from_iter(counts), [5, 4]);
}

#[test]
fn corrupt_blob_is_reported_with_its_offset_and_loses_only_its_key() {
    for (seed, key) in [(1, 1), (11, 11), (100, 0)] {
        let (fs, mut model) = create_blob_store();
        let (file, offset) = find_value(&fs, seed);
        flip_bit(&fs, &file, offset + 5);
        let report = create_options(&fs).salvage(STORE_PATH, "new").unwrap().original;
        let [(found, damage)] = Vec::from_iter(report.damage())[..] else { panic!("{report:?}") };
        let bound = Bound::Included(Bytes::from(format_key(key)));
        assert_eq!((&found.path, damage.offset, damage.harm), (&file, offset, Harm::LostChanges));
        assert_eq!(damage.keys, (bound.clone(), bound));

        // The older value of key 0 must not reappear.
        model.remove(format_key(key).as_bytes());
        let db = create_options(&fs).open("new").unwrap();
        assert_eq!((collect_entries(db.iter()).unwrap(), db.metrics().blob_files), (model, 1));
    }
}

#[test]
fn every_flipped_byte_is_detected_unless_it_is_garbage_in_a_kept_wal() {
    let (original, model) = create_blob_store();
    let (kept_wal, _) = find_value(&original, 11);
    for file in list_files(&original, "") {
        for offset in 0..read_file(&original, &file).len() as u64 {
            let fs = copy_fs(&original);
            flip_bit(&fs, &file, offset);
            let _ = inspect_file(&fs, &file);
            let result = read_everything(&fs, &model);
            if create_options(&fs).verify(STORE_PATH).unwrap().is_sound() {
                assert!(file == kept_wal && result.is_ok(), "{file:?} at {offset}");
                continue;
            }
            let (_, wrong_count) = check_salvage(&fs, &model, &file);
            assert!(file != kept_wal || wrong_count == 1);
            result.err().into_iter().for_each(|error| assert_error_names_file(error, &file));
        }
    }
}

#[test]
fn truncated_or_missing_blob_file_loses_only_the_blobs_that_are_gone() {
    let (original, model) = create_blob_store();
    for seed in [1, 11] {
        let (file, offset) = find_value(&original, seed);
        let bytes = read_file(&original, &file);
        for len in (0..bytes.len()).map(Some).chain([None]) {
            let fs = copy_fs(&original);
            match len {
                Some(len) => write_file(&fs, &file, &bytes[..len]),
                None => fs.remove(&file).unwrap(),
            }
            assert_error_names_file(create_options(&fs).open(STORE_PATH).unwrap_err(), &file);
            let (_, wrong_count) = check_salvage(&fs, &model, &file);
            assert!(wrong_count > 0 || len > Some(offset as usize));
            assert!(wrong_count == 0 || len != Some(bytes.len() - 1) || seed == 11);
        }
    }
}

#[test]
fn report_of_a_missing_file_is_bounded_and_covers_every_key() {
    let fs = MemoryFs::new();
    let db = create_blob_options(&fs).open(STORE_PATH).unwrap();
    (0..1500).for_each(|key| db.insert(format_key(key), create_value(key)).unwrap());
    let model = collect_entries(db.iter()).unwrap();
    db.flush().and_then(|()| db.close()).unwrap();
    let (file, _) = find_value(&fs, 0);
    fs.remove(&file).unwrap();
    assert_eq!(check_salvage(&fs, &model, &file).0.damage().count(), 1002);
}

#[test]
fn corrupt_garbage_in_a_blob_file_harms_no_key_and_fails_no_backup() {
    let (fs, db) = open_blob_store();
    // The compaction drops the pointer to the first value of key 0.
    db.flush().unwrap();
    while db.metrics().runs > 1 {
        db.step().unwrap().unwrap();
    }
    let (file, offset) = find_value(&fs, 0);
    flip_bit(&fs, &file, offset);
    let report = db.verify().unwrap();
    let [(found, damage)] = Vec::from_iter(report.damage())[..] else { panic!("{report:?}") };
    assert!(found.path == file && damage.is_harmless());
    db.backup("copy").and_then(|()| db.compact()).unwrap();
    assert!(db.verify().unwrap().is_sound());
}

#[test]
fn verify_reads_the_blobs_that_only_snapshots_see() {
    let fs = MemoryFs::new();
    let db = create_blob_options(&fs).open(STORE_PATH).unwrap();
    let insert = |seed| db.insert("key", create_value(seed)).map(|()| db.snapshot()).unwrap();
    let _snapshots = Vec::from_iter((0..20).map(insert));
    db.flush().unwrap();
    find_part(&fs, &list_files(&fs, ".sst")[0], "history");
    assert!(db.verify().unwrap().is_sound());
    let (file, offset) = find_value(&fs, 0);
    flip_bit(&fs, &file, offset);
    let report = db.verify().unwrap();
    let found = report.damage().map(|(_, damage)| (damage.offset, damage.harm));
    assert_eq!(Vec::from_iter(found), [(offset, Harm::FailedReads)]);
}

#[test]
fn reference_block_with_a_valid_checksum_is_compared_with_the_pointers() {
    let (fs, _) = create_blob_store();
    let file = &list_files(&fs, ".sst")[0];
    let (start, mut bytes) = (find_part(&fs, file, "blob references").start, read_file(&fs, file));
    let start = start as usize;
    let has_checksum =
        |&end: &usize| bytes[end..][..4] == crc32fast::hash(&bytes[start..end]).to_le_bytes();
    let end = (start + 1..).find(has_checksum).unwrap();
    bytes[end - 1] ^= 1;
    rewrite_checksum(&mut bytes, start..end);
    write_file(&fs, file, &bytes);
    let report = create_options(&fs).verify(STORE_PATH).unwrap();
    let reasons = Vec::from_iter(report.damage().map(|(_, damage)| &damage.reason));
    assert_eq!(reasons, ["the blob references differ from the table's pointers"]);
}

#[test]
fn salvage_without_a_manifest_replays_no_kept_wal() {
    let (fs, db) = open_blob_store();
    for round in 0..5 {
        db.insert(format_key(50 + round), create_value(50 + round)).unwrap();
        db.insert("overwritten", create_value(60 + round)).and_then(|()| db.flush()).unwrap();
    }
    db.remove("overwritten").and_then(|()| db.flush()).unwrap();
    db.insert("unflushed", [1; 500]).unwrap();
    let model = collect_entries(db.iter()).unwrap();
    db.close().unwrap();
    let manifest = &list_files(&fs, "MANIFEST")[0];
    fs.remove(manifest).unwrap();
    let (report, wrong_count) = check_salvage(&fs, &model, manifest);
    let wals = report.files.iter().filter(|file| has_extension(&file.path, "wal"));
    assert!(wals.clone().all(|wal| wal.unreadable_tail.is_none()), "{report:?}");
    assert_eq!((wrong_count, wals.map(|wal| wal.keys).sum()), (0, 1_u64));
}

#[test]
fn backup_has_the_blobs_of_every_kind_of_file() {
    let (fs, db) = open_blob_store();
    db.backup("valid").unwrap();
    let copy = create_options(&fs).open("valid").unwrap();
    assert_eq!(collect_entries(copy.iter()).unwrap(), collect_entries(db.iter()).unwrap());
}

#[test]
fn copy_fails_at_a_corrupt_blob_and_names_its_source() {
    for seed in [1, 11, 21] {
        let (fs, db) = open_blob_store();
        let (file, offset) = find_value(&fs, seed);
        flip_bit(&fs, &file, offset);
        let message = db.backup("copy").unwrap_err().to_string();
        assert!(message.contains(&format!("{} is corrupt at offset {offset}", file.display())));
        assert!(fs.list(Path::new("copy")).is_err());
        // A checkpoint copies only the blobs of the unflushed WAL.
        assert_eq!(db.checkpoint("checkpoint").is_err(), seed == 21);
    }
}

#[test]
fn inspect_covers_each_byte_and_describes_the_blobs() {
    let (fs, _) = create_blob_store();
    for file in list_files(&fs, "") {
        let parts = inspect_file(&fs, &file).unwrap();
        assert!(parts.array_windows().all(|[a, b]| a.span.end == b.span.start), "{parts:?}");
        assert_eq!(parts.last().unwrap().span.end, read_file(&fs, &file).len() as u64);
    }
    let blob_file = inspect_file(&fs, &find_value(&fs, 1).0).unwrap();
    assert!(blob_file[3].facts.contains(&("bytes before compression", Fact::Number(300))));
    let wal = inspect_file(&fs, &find_value(&fs, 21).0).unwrap();
    let record = wal.iter().flat_map(|part| &part.records).last().unwrap();
    assert!(record.blob.unwrap().is_compressed && record.value.as_deref() == Some(&[20; 300]));
}

#[test]
fn records_of_an_open_store_have_the_values_of_their_blobs() {
    let (fs, count_reads) = create_counting_fs(create_blob_store().0, Call::Read);
    let db = Options::new().file_system(fs).read_only(true).open(STORE_PATH).unwrap();
    let (table, metrics) = (db.tables()[0].id, db.metrics());
    let blocks = db.table_blocks(table, 0..usize::MAX).unwrap();
    let mut records = db.memtable_records(usize::MAX).unwrap();
    records.extend(blocks.into_iter().flat_map(|block| block.records));
    assert_eq!((records.len(), db.metrics()), (9, metrics));

    let read_count = count_reads();
    assert!(db.memtable_records_without_blobs(1).unwrap()[0].blob.is_some());
    db.table_blocks_without_blobs(table, 0..1).unwrap();
    assert_eq!(count_reads(), read_count + 1);
    for record in records {
        assert!(record.blob.is_some() && record.value == db.get(&record.key).unwrap());
    }
}

#[test]
fn explain_ends_with_the_blob_and_contains_keys_reads_none() {
    let (fs, db) = open_blob_store();
    for seed in [1, 11, 21] {
        let explanation = db.explain(format_key(seed)).unwrap();
        let Some(LookupStep::Blob { file, stored_bytes: 40, .. }) = explanation.steps.last() else {
            panic!("{explanation:?}")
        };
        assert!(find_value(&fs, seed).0.ends_with(file));
        assert_eq!(explanation.value.unwrap(), create_value(seed));
    }
    db.reset_metrics();
    assert_eq!(db.contains_keys([1, 5, 21].map(format_key)).unwrap(), [true, false, true]);
    assert_eq!((db.metrics().gets, db.metrics().blob_reads), (3, 0));
}
