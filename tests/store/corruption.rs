//! A read of a corrupt store returns the correct data or an error that names the file.

use std::ops::{Bound, Range, RangeBounds};
use std::path::{Path, PathBuf};

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{Background, Bytes, Compression, Db, Error, Harm, Options, Result, Verification};

use crate::fixtures::{
    Model, STORE_PATH, collect_entries, copy_fs, create_small_options, format_key, get_stride,
    has_extension, insert_even_keys, list_files, read_file, write_file,
};
use crate::warnings::count_warnings;

/// A closed store with two overlapping runs, one of them compressed, and a WAL that holds writes.
fn create_small_store() -> (MemoryFs, Model) {
    let fs = MemoryFs::new();
    insert_even_keys(&create_options(&fs).open(STORE_PATH).unwrap(), 30);
    create_options(&fs).open(STORE_PATH).unwrap().compact().unwrap();
    let db = create_options(&fs).compression(Compression::Lz4).open(STORE_PATH).unwrap();
    for (numbers, is_flushed) in [(0..8, true), (5..9, false)] {
        for number in numbers {
            db.insert(format_key(6 * number), format!("newer {is_flushed}")).unwrap();
            db.remove(format_key(6 * number + 2)).unwrap();
        }
        if is_flushed {
            db.flush().unwrap();
        }
    }
    let model = collect_entries(db.iter()).unwrap();
    db.close().unwrap();
    (fs, model)
}

pub fn create_options(fs: &MemoryFs) -> Options {
    create_small_options().file_system(fs.clone()).background(Background::Manual)
}

pub fn read_everything(fs: &MemoryFs, model: &Model) -> Result<u64> {
    let db = create_options(fs).read_only(true).open(STORE_PATH)?;
    for (key, value) in model {
        assert_eq!(db.get(key)?.as_deref(), Some(&value[..]));
    }
    assert_eq!(collect_entries(db.iter())?, *model);
    Ok(db.metrics().damaged_filters)
}

pub fn assert_error_names_file(error: Error, file: &Path) {
    assert!(matches!(&error, Error::Corrupt { path, .. } if path == file), "{file:?}: {error}");
}

/// Checks that a salvage reports only `file`, changes nothing, and recovers every key that it does
/// not report at risk. Returns its report, and the number of wrong keys.
pub fn check_salvage(fs: &MemoryFs, model: &Model, file: &Path) -> (Verification, usize) {
    let fs = copy_fs(fs);
    let original = || Vec::from_iter(list_files(&fs, "").iter().map(|file| read_file(&fs, file)));
    let (before, report) =
        (original(), create_options(&fs).salvage(STORE_PATH, "new").unwrap().original);
    assert!(original() == before && !report.is_sound());
    assert!(report.damage().all(|(corrupted, _)| corrupted.path == file), "{report:?}");

    let db = create_options(&fs).open("new").unwrap();
    let saved = collect_entries(db.iter()).unwrap();
    assert!(db.verify().unwrap().is_sound());
    let mut wrong: Vec<_> = model.keys().chain(saved.keys()).collect();
    wrong.retain(|&key| saved.get(key) != model.get(key));
    for key in wrong.iter().map(|key| Bytes::copy_from_slice(key)) {
        let mut lost = report.damage().filter(|(_, damage)| damage.harm == Harm::LostChanges);
        assert!(lost.any(|(_, damage)| damage.keys.contains(&key)), "{key:?} in {report:?}");
    }
    (report, wrong.len())
}

#[test]
fn every_flipped_byte_is_detected_and_loses_at_most_one_block_or_record() {
    let (fs, model) = create_small_store();
    for file in list_files(&fs, "") {
        let bytes = read_file(&fs, &file);
        for at in (0..bytes.len()).step_by(get_stride(3)) {
            let mut corrupted = bytes.clone();
            corrupted[at] ^= 1 << (at % 8);
            write_file(&fs, &file, &corrupted);
            let (report, wrong) = check_salvage(&fs, &model, &file);
            let most = if has_extension(&file, "sst") {
                16
            } else {
                2 * usize::from(has_extension(&file, "wal"))
            };
            assert!(wrong <= most, "{file:?} at {at}: {wrong}");
            let [(_, damage)] = Vec::from_iter(report.damage())[..] else { panic!("{report:?}") };
            assert!(damage.offset <= at as u64);
            match read_everything(&fs, &model) {
                Ok(damaged_filters) => {
                    assert_eq!((damaged_filters, damage.harm), (1, Harm::SlowReads))
                }
                Err(error) => assert_error_names_file(error, &file),
            }
        }
        write_file(&fs, &file, &bytes);
    }
}

#[test]
fn every_truncated_or_missing_file_is_an_error_and_nothing_is_deleted() {
    let (original, model) = create_small_store();
    let tables = create_options(&original).read_only(true).open(STORE_PATH).unwrap().tables();
    for file in list_files(&original, "") {
        let bytes = read_file(&original, &file);
        let table = tables.iter().find(|table| file.ends_with(format!("{:06}.sst", table.id.0)));
        for len in (0..bytes.len()).step_by(get_stride(3)).map(Some).chain([None]) {
            let fs = copy_fs(&original);
            match len {
                Some(len) => write_file(&fs, &file, &bytes[..len]),
                None => fs.remove(&file).unwrap(),
            }
            let before = list_files(&fs, "");
            assert_error_names_file(create_options(&fs).open(STORE_PATH).unwrap_err(), &file);
            assert_eq!(list_files(&fs, ""), before);

            let (_, wrong) = check_salvage(&fs, &model, &file);
            let has_all_data_blocks =
                table.is_some_and(|table| len >= Some(table.data_bytes as usize));
            assert!(wrong == 0 || !has_all_data_blocks && !file.ends_with("MANIFEST"));
        }
    }
}

/// The byte ranges of a file that end with their own checksum.
fn find_checksummed_ranges(bytes: &[u8]) -> Vec<Range<usize>> {
    let has_valid_checksum = |range: &Range<usize>| {
        bytes[range.end..][..4] == crc32fast::hash(&bytes[range.clone()]).to_le_bytes()
    };
    let (mut ranges, mut start) = (Vec::new(), 0);
    while let Some(range) =
        (start + 1..=bytes.len().saturating_sub(4)).map(|end| start..end).find(has_valid_checksum)
    {
        start = range.end + 4;
        ranges.push(range);
    }
    ranges
}

pub fn rewrite_checksum(bytes: &mut [u8], range: Range<usize>) {
    let checksum = crc32fast::hash(&bytes[range.clone()]);
    bytes[range.end..][..4].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn corrupt_byte_with_a_valid_checksum_causes_no_panic_and_verify_detects_it_in_a_table() {
    let (original, model) = create_small_store();
    for file in list_files(&original, "") {
        let bytes = read_file(&original, &file);
        let ranges = find_checksummed_ranges(&bytes);
        // Only a salvage without a manifest reads a table's run order hint, which follows the
        // record of its properties.
        let order_hint = ranges.iter().rev().nth(2).map_or(0..0, |range| {
            let record_bytes = usize::from(bytes[range.start]);
            range.start + 1 + record_bytes..range.end
        });
        for (range, at) in ranges.iter().flat_map(|range| range.clone().map(move |at| (range, at)))
        {
            let (fs, mut corrupted) = (copy_fs(&original), bytes.clone());
            corrupted[at] ^= [1, 0x80, 0xFF][at % 3];
            rewrite_checksum(&mut corrupted, range.clone());
            write_file(&fs, &file, &corrupted);

            // A field whose value is zero is absent once its tag is odd, which means the same.
            let is_harmless = order_hint.contains(&at) || bytes[at + 1..].starts_with(&[1, 0]);
            let is_valid = create_options(&fs)
                .salvage(STORE_PATH, "new")
                .is_ok_and(|done| done.original.is_sound());
            assert!(!is_valid || !has_extension(&file, "sst") || is_harmless, "{file:?} at {at}");
            if let Ok(db) = create_options(&fs).open(STORE_PATH) {
                let _ = (db.get_many(model.keys()), db.iter().count(), db.iter().rev().count());
                let _ = (db.settle(), db.compact());
            }
        }
    }
}

#[test]
fn verify_reports_a_filter_with_a_false_negative() {
    let (fs, _) = create_small_store();
    let file = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, file);
    let filter = find_checksummed_ranges(&bytes).into_iter().rev().nth(3).unwrap();
    bytes[filter.start..filter.start + 64].fill(0);
    rewrite_checksum(&mut bytes, filter);
    write_file(&fs, file, &bytes);

    let report = create_options(&fs).verify(STORE_PATH).unwrap();
    let (corrupted, damage) = report.damage().next().unwrap();
    assert_eq!(
        (&corrupted.path, corrupted.filter, &*damage.reason),
        (file, None, "false negative: the filter rules out a key of its table")
    );
}

#[test]
fn verify_reads_the_files_of_an_open_store_and_not_its_cache() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.flush().unwrap();
    assert_eq!(db.iter().count(), 100);
    let report = db.verify().unwrap();
    assert_eq!(Vec::from_iter(report.files.iter().map(|file| file.keys)), [0, 0, 0, 100]);

    let file = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, file);
    let second = find_checksummed_ranges(&bytes)[1].start;
    bytes[second] ^= 1;
    write_file(&fs, file, &bytes);
    let report = db.verify().unwrap();
    let (corrupted, damage) = report.damage().next().unwrap();
    assert_eq!((&corrupted.path, damage.offset), (file, second as u64));
    assert!(matches!(damage.keys, (Bound::Excluded(_), Bound::Excluded(_))));
    assert_eq!(db.range(damage.keys.clone()).count() as u64, 100 - corrupted.keys);
}

#[test]
fn table_file_swapped_with_another_is_detected() {
    let (fs, model) = create_small_store();
    let tables = list_files(&fs, ".sst");
    write_file(&fs, &tables[0], &read_file(&fs, &tables[1]));
    assert_error_names_file(create_options(&fs).open(STORE_PATH).unwrap_err(), &tables[0]);
    check_salvage(&fs, &model, &tables[0]);
}

#[test]
fn salvage_finds_blocks_of_any_size_without_an_index_and_not_those_inside_a_value() {
    let inner = create_small_store().0;
    let (fs, inner_table) = (MemoryFs::new(), read_file(&inner, &list_files(&inner, ".sst")[0]));
    let options = create_options(&fs).memtable_bytes(1 << 20).blob_threshold_bytes(u64::MAX);
    let db = options.open(STORE_PATH).unwrap();
    for (key, value) in [("a", vec![0; 70_000]), ("b", inner_table), ("z", Vec::new())] {
        db.insert(key, value).unwrap();
    }
    db.flush().unwrap();
    let (model, table) = (collect_entries(db.iter()).unwrap(), db.tables().remove(0));
    db.close().unwrap();
    let file = &list_files(&fs, ".sst")[0];
    write_file(&fs, file, &read_file(&fs, file)[..table.data_bytes as usize]);
    assert_eq!(check_salvage(&fs, &model, file).1, 0);
}

#[test]
fn salvage_rejects_a_directory_that_holds_a_store() {
    let (fs, _) = create_small_store();
    create_options(&fs).salvage(STORE_PATH, "new").unwrap();
    for used in [STORE_PATH, "new"] {
        let error = create_options(&fs).salvage(STORE_PATH, used).unwrap_err().to_string();
        assert_eq!(error, format!("cannot salvage into {used}: it holds a store's files already"));
    }
    assert!(matches!(
        create_options(&fs).salvage("nothing", "newer"),
        Err(Error::NotAStore { .. })
    ));
    assert!(fs.list(Path::new("newer")).is_err());
}

#[test]
fn wal_corruption_before_the_last_sync_is_an_error_and_after_it_is_a_torn_tail() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    db.insert("a", "synced").unwrap();
    db.sync().unwrap();
    db.insert("b", "buffered").unwrap();
    db.insert("c", "later").unwrap();

    let read_after_corrupting = |value: &[u8]| {
        let (fs, wal) = (copy_fs(&fs), &list_files(&fs, ".wal")[0]);
        let mut bytes = read_file(&fs, wal);
        let at = bytes.windows(value.len()).position(|window| window == value).unwrap();
        bytes[at] ^= 1;
        write_file(&fs, wal, &bytes);
        create_options(&fs).open(STORE_PATH).and_then(|db| collect_entries(db.iter()))
    };
    assert_error_names_file(
        read_after_corrupting(b"synced").unwrap_err(),
        &list_files(&fs, ".wal")[0],
    );
    assert_eq!(
        read_after_corrupting(b"buffered").unwrap(),
        Model::from([("a".into(), "synced".into())])
    );
}

#[test]
fn corrupt_filter_is_logged_and_counted_and_compaction_repairs_it() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 1000);
    db.flush().unwrap();
    let table = db.tables().remove(0);
    db.close().unwrap();

    let file = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, file);
    bytes[(table.file_bytes - table.filter_bytes / 2) as usize] ^= 0xFF;
    write_file(&fs, file, &bytes);

    let db = create_options(&fs).memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
    assert_eq!(count_warnings(|| assert_eq!(db.get(format_key(1)).unwrap(), None)), 1);
    assert_eq!((db.metrics().damaged_filters, db.metrics().false_positives), (1, 1));
    db.compact().unwrap();
    assert_eq!((db.metrics().damaged_filters, db.metrics().filter_bytes), (0, table.filter_bytes));
}

#[test]
fn newer_format_of_any_file_is_rejected_and_nothing_changes() {
    let (original, _) = create_small_store();
    for file in list_files(&original, "") {
        let (fs, mut bytes) = (copy_fs(&original), read_file(&original, &file));
        let magic = bytes.windows(5).position(|window| window == b"SKIP-").unwrap();
        let range = find_checksummed_ranges(&bytes)
            .into_iter()
            .find(|range| range.contains(&magic))
            .unwrap();
        bytes[magic + 8] += 1;
        rewrite_checksum(&mut bytes, range);
        write_file(&fs, &file, &bytes);

        let options = create_options(&fs);
        for result in
            [options.open(STORE_PATH).map(drop), options.salvage(STORE_PATH, "new").map(drop)]
        {
            assert!(
                matches!(result, Err(Error::UnsupportedFormat { found: 3, supported: 2, .. })),
                "{result:?}"
            );
        }
        assert_eq!(
            (list_files(&fs, ""), read_file(&fs, &file)),
            (list_files(&original, ""), bytes)
        );
    }
}

#[test]
fn store_whose_compaction_hits_corruption_still_opens_for_reading() {
    let fs = MemoryFs::new();
    insert_even_keys(&create_options(&fs).open(STORE_PATH).unwrap(), 100);
    let file = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, file);
    bytes[0] ^= 1;
    write_file(&fs, file, &bytes);

    let db = create_options(&fs).background(Background::Inline).open(STORE_PATH).unwrap();
    let rejection = db.insert("a", "").unwrap_err().to_string();
    assert!(rejection.contains(".sst is corrupt at offset 0"), "{rejection}");
    assert!(db.contains_key(format_key(198)).unwrap());
}

/// An open store with 1,000 writes in its WAL, none of them synced.
fn create_store_with_long_wal() -> (MemoryFs, Db, PathBuf) {
    let fs = MemoryFs::new();
    let db = create_options(&fs).memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 1000);
    let wal = list_files(&fs, ".wal").remove(0);
    (fs, db, wal)
}

#[test]
fn salvage_continues_past_a_lost_first_wal_sector_with_or_without_the_manifest() {
    for (corrupted, has_manifest) in [(0..512, true), (0..512, false), (40..41, false)] {
        let (fs, db, wal) = create_store_with_long_wal();
        db.close().unwrap();
        let mut bytes = read_file(&fs, &wal);
        bytes[corrupted].fill(0xEE);
        write_file(&fs, &wal, &bytes);
        if !has_manifest {
            fs.remove(&list_files(&fs, "MANIFEST")[0]).unwrap();
        }
        let salvaged = create_options(&fs).salvage(STORE_PATH, "new").unwrap();
        assert!((985..1000).contains(&salvaged.keys), "{}", salvaged.keys);
        assert!(salvaged.original.damage().any(|(file, _)| file.path == wal));
    }
}

#[test]
fn verify_of_an_open_store_covers_unsynced_writes() {
    let (fs, db, wal) = create_store_with_long_wal();
    write_file(&fs, &wal, read_file(&fs, &wal).split_last().unwrap().1);
    assert_eq!(Vec::from_iter(db.verify().unwrap().damage().map(|(file, _)| &file.path)), [&wal]);
}

#[test]
fn salvage_without_a_manifest_reports_every_key_at_risk() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    db.insert("removed", "").and_then(|()| db.flush()).unwrap();
    let _keeps_the_old_table = db.iter();
    db.remove("removed").and_then(|()| db.compact()).unwrap();
    let (crashed, manifest) = (copy_fs(&fs), &list_files(&fs, "MANIFEST")[0]);
    crashed.remove(manifest).unwrap();
    let report = create_options(&crashed).salvage(STORE_PATH, "new").unwrap().original;
    let (file, damage) = report.damage().next().unwrap();
    assert_eq!((&file.path, damage.harm), (manifest, Harm::LostChanges));
    assert!(damage.keys.contains(&Bytes::from("removed")));
}

#[test]
fn unknown_required_feature_or_field_is_rejected_and_an_optional_field_is_skipped() {
    let (original, model) = create_small_store();
    let file = &list_files(&original, "MANIFEST")[0];
    let bytes = read_file(&original, file);
    // The record of the state follows that of the settings. Its first field is the feature bits.
    let tag_offset = 12 + 1 + usize::from(bytes[12]) + 1;
    assert_eq!(bytes[tag_offset..][..3], [2, 1, 0]);
    for (field, is_readable) in [([2, 1, 64], false), ([126, 1, 0], false), ([127, 1, 0], true)] {
        let (fs, mut bytes) = (copy_fs(&original), bytes.clone());
        bytes[tag_offset..][..3].copy_from_slice(&field);
        let content = 0..bytes.len() - 4;
        rewrite_checksum(&mut bytes, content);
        write_file(&fs, file, &bytes);
        match read_everything(&fs, &model) {
            Ok(_) => assert!(is_readable),
            Err(error) => assert!(!is_readable && matches!(error, Error::UnsupportedFormat { .. })),
        }
    }
}
