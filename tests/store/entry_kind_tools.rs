//! The tools on a store with range tombstones, merge operands, values that expire, an ingested run
//! and keyspace options.

use std::ops::Bound;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{
    Compression, Db, Error, FilterKind, Harm, KeyspaceOptions, LookupStep, MergeOperator, Options,
};

use crate::corruption::{
    assert_error_names_file, check_salvage, create_options, read_everything, rewrite_checksum,
};
use crate::fixtures::{
    MIRROR_PATH, STORE_PATH, collect_all_keyspaces, collect_entries, copy_fs, find_part,
    generate_value, get_stride, is_edit_log, list_files, read_file, write_file,
};

/// The values of [`create_mixed_store`] that have not expired by then do so before the year 2000.
const WRITE_SECONDS: u64 = 1000;
const LONG_TTL: Duration = Duration::from_secs(500);

fn create_options_at(fs: &MemoryFs, seconds: u64) -> Options {
    let options = create_options(fs).memtable_bytes(1 << 20).level0_tables(100);
    options.clock(move || UNIX_EPOCH + Duration::from_secs(seconds))
}

fn create_join_operator() -> MergeOperator {
    MergeOperator::custom("join", |_, value, operands| {
        Ok(Vec::from_iter(value.into_iter().chain(operands.iter().copied())).join(&b'+'))
    })
}

/// An open store that has each kind of entry both in its tables and in its WAL.
fn create_mixed_store(fs: &MemoryFs) -> Db {
    let options = create_options_at(fs, WRITE_SECONDS).blob_threshold_bytes(32);
    let db = options.merge_operator(MergeOperator::Append).open(STORE_PATH).unwrap();
    let options = KeyspaceOptions::new().filter(FilterKind::Classic).compression(Compression::Lz4);
    let sessions = db.open_keyspace("sessions", options).unwrap();
    ["a1", "a2", "a3", "b1", "b2", "c"].iter().for_each(|key| db.insert(key, "old").unwrap());
    db.insert("d", generate_value(1, 40)).and_then(|()| db.flush()).unwrap();
    db.remove_prefix("a").and_then(|()| db.merge("a2", "after the delete")).unwrap();
    db.merge("c", "1").and_then(|()| db.merge("d", "1")).unwrap();
    sessions.insert_with_ttl("blob", [7; 100], LONG_TTL).unwrap();
    sessions.insert_with_ttl("expired", "", Duration::ZERO).unwrap();
    db.ingest([("a3", "ingested"), ("b2", "ingested")]).unwrap();
    db.remove_range("b".."c").and_then(|()| db.merge("c", "2")).unwrap();
    sessions.insert_with_ttl("logged", "value", LONG_TTL).unwrap();
    db
}

#[test]
fn salvage_backup_and_checkpoint_keep_contents_expiry_and_keyspace_options() {
    let fs = MemoryFs::new();
    let db = create_mixed_store(&fs);
    let expected = collect_all_keyspaces(&db).unwrap();
    let keys = Vec::from_iter(expected.keys().map(|key| str::from_utf8(key).unwrap())).join(" ");
    assert_eq!(keys, "default/a2 default/a3 default/c default/d sessions/blob sessions/logged");
    assert_eq!(expected[&b"default/c"[..]], b"old12");
    let settings = db.keyspace("sessions").unwrap().settings();
    assert!(db.verify().unwrap().is_sound());
    db.backup("backup").and_then(|()| db.checkpoint("checkpoint")).unwrap();
    db.close().unwrap();
    // The clock has gone back, so only the stored time keeps `expired` expired.
    assert_eq!(create_options_at(&fs, 0).salvage(STORE_PATH, "salvage").unwrap().keys, 6);

    for path in ["backup", "checkpoint", "salvage"] {
        let copy = create_options_at(&fs, 0).blob_threshold_bytes(32).open(path).unwrap();
        assert_eq!(collect_all_keyspaces(&copy).unwrap(), expected, "{path}");
        assert!(copy.verify().unwrap().is_sound());
        let sessions = copy.keyspace("sessions").unwrap();
        assert_eq!(sessions.settings(), settings);
        let mut tables = copy.tables();
        tables.retain(|table| table.last_keyspace == sessions.number());
        assert!(tables.iter().all(|table| table.filter == Some(FilterKind::Classic)), "{path}");
        // From the stored time, this lasts beyond `LONG_TTL`. From the clock's, it would not.
        sessions.insert_with_ttl("new", "", LONG_TTL * 2).unwrap();
        copy.close().unwrap();

        let later = create_options_at(&fs, WRITE_SECONDS + LONG_TTL.as_secs()).open(path).unwrap();
        let entries = collect_entries(later.keyspace("sessions").unwrap().iter()).unwrap();
        assert_eq!(Vec::from_iter(entries.keys()), [b"new"], "{path}");
    }
}

#[test]
fn salvage_applies_operands_or_keeps_them_if_their_operator_is_missing() {
    let fs = MemoryFs::new();
    let with_operator = create_options(&fs).merge_operator(create_join_operator());
    let db = with_operator.clone().blob_threshold_bytes(32).open(STORE_PATH).unwrap();
    let base = "x".repeat(40);
    db.insert("key", &base).and_then(|()| db.flush()).unwrap();
    db.merge("key", "1").and_then(|()| db.flush()).unwrap();
    db.merge("key", "2").and_then(|()| db.close()).unwrap();
    let expected = Some(format!("{base}+1+2").into());

    with_operator.salvage(STORE_PATH, "applied").unwrap();
    assert_eq!(create_options(&fs).open("applied").unwrap().get("key").unwrap(), expected);
    create_options(&fs).salvage(STORE_PATH, "kept").unwrap();
    let result = create_options(&fs).open("kept").unwrap().get("key");
    assert!(matches!(result, Err(Error::Merge { .. })), "{result:?}");
    assert_eq!(with_operator.open("kept").unwrap().get("key").unwrap(), expected);
}

#[test]
fn salvage_omits_a_key_whose_operands_apply_to_a_lost_blob() {
    let fs = MemoryFs::new();
    let options = create_options(&fs).merge_operator(MergeOperator::Append);
    let db = options.blob_threshold_bytes(32).open(STORE_PATH).unwrap();
    db.insert("key", generate_value(1, 40)).unwrap();
    let _keeps_both_entries = db.snapshot();
    db.merge("key", "1").and_then(|()| db.flush()).and_then(|()| db.close()).unwrap();
    fs.remove(&list_files(&fs, ".wal")[0]).unwrap();
    let report = create_options(&fs).verify(STORE_PATH).unwrap();
    assert!(report.damage().any(|(_, damage)| damage.harm == Harm::LostChanges), "{report:?}");
    assert_eq!(create_options(&fs).salvage(STORE_PATH, "new").unwrap().keys, 0);
}

#[test]
fn flushed_range_tombstones_survive_unless_the_manifest_and_its_mirror_are_lost() {
    let fs = MemoryFs::new();
    create_mixed_store(&fs).close().unwrap();
    let db = create_options_at(&fs, WRITE_SECONDS).open(STORE_PATH).unwrap();
    db.ingest([("b1", "ingested after the snapshot")]).unwrap();
    db.remove_prefix("c").unwrap();
    let (crashed, mut expected) = (copy_fs(&fs), collect_entries(db.iter()).unwrap());
    let salvage_keys = |path| {
        let options = create_options_at(&crashed, WRITE_SECONDS);
        let report = options.salvage(STORE_PATH, path).unwrap().original;
        assert_eq!(report.damage().count(), 1, "{report:?}");
        collect_entries(options.open(path).unwrap().iter()).unwrap()
    };
    let edit_log = list_files(&crashed, "").into_iter().find(|file| is_edit_log(file)).unwrap();
    crashed.remove(&edit_log).unwrap();
    assert_eq!(salvage_keys("from the mirror"), expected);

    crashed.remove(Path::new(MIRROR_PATH)).unwrap();
    assert_eq!(salvage_keys("from the snapshot"), expected);

    crashed.remove(&list_files(&crashed, "MANIFEST")[0]).unwrap();
    let restored = [("a1", "old"), ("a2", "oldafter the delete"), ("b2", "ingested")];
    expected.extend(restored.map(|(key, value)| (key.into(), value.into())));
    assert_eq!(salvage_keys("from the tables"), expected);
}

#[test]
fn every_flipped_byte_is_detected_and_salvage_reports_each_wrong_key() {
    let fs = MemoryFs::new();
    let db = create_mixed_store(&fs);
    let model = collect_entries(db.iter()).unwrap();
    db.close().unwrap();
    let report = create_options(&fs).verify(STORE_PATH).unwrap();
    // `blob_tools` covers the WALs that are kept as blob files, most of whose bytes are garbage.
    for file in report.files.iter().filter(|file| file.blobs == 0).map(|file| &file.path) {
        let bytes = read_file(&fs, file);
        for offset in (0..bytes.len()).step_by(get_stride(5)) {
            let mut corrupted = bytes.clone();
            corrupted[offset] ^= 1 << (offset % 8);
            write_file(&fs, file, &corrupted);
            check_salvage(&fs, &model, file);
            if let Err(error) = read_everything(&fs, &model) {
                assert_error_names_file(error, file);
            }
        }
        write_file(&fs, file, &bytes);
    }
}

#[test]
fn verify_reports_a_table_whose_properties_omit_its_merges_or_its_expiry() {
    let original = MemoryFs::new();
    create_mixed_store(&original).close().unwrap();
    ["db/MANIFEST", MIRROR_PATH].iter().for_each(|path| original.remove(Path::new(path)).unwrap());
    let (has_merges_tag, has_expiring_tag) = (26, 28);
    for tag in [has_merges_tag, has_expiring_tag] {
        let fs = copy_fs(&original);
        let clear_property = |file: &Path| {
            let (mut bytes, span) = (read_file(&fs, file), find_part(&fs, file, "properties"));
            let content = span.start as usize..span.end as usize - 4;
            let offset =
                bytes[content.clone()].windows(3).rposition(|field| field == [tag, 1, 1])?;
            // A decoder skips an unknown odd tag.
            bytes[content.start + offset] += 1;
            rewrite_checksum(&mut bytes, content);
            write_file(&fs, file, &bytes);
            Some(())
        };
        let file = list_files(&fs, ".sst").into_iter().find(|file| clear_property(file).is_some());
        let report = create_options(&fs).verify(STORE_PATH).unwrap();
        let (_, damage) =
            report.damage().find(|(found, _)| Some(&found.path) == file.as_ref()).unwrap();
        assert_eq!(damage.reason, "the table's properties do not describe its content");
    }
}

#[test]
fn explain_lists_each_step_in_order_and_agrees_with_the_metrics() {
    let db = create_mixed_store(&MemoryFs::new());
    let describe = |step: &LookupStep| match step {
        LookupStep::Memtable { found } | LookupStep::Block { found, .. } => {
            Some(format!("{found:?}"))
        }
        LookupStep::RangeTombstone { .. } => Some("RangeTombstone".into()),
        LookupStep::HiddenTable { .. } => Some("HiddenTable".into()),
        _ => None,
    };
    db.insert("e", "").and_then(|()| db.remove_prefix("e")).unwrap();
    for (keyspace, key, expected) in [
        ("default", "a2", "RangeTombstone Nothing Operand HiddenTable"),
        ("default", "a3", "RangeTombstone Nothing Value"),
        ("default", "b2", "RangeTombstone Nothing HiddenTable HiddenTable HiddenTable"),
        ("default", "c", "Operand Operand Value"),
        ("default", "e", "RangeTombstone RangeDeleted"),
        ("sessions", "logged", "Value"),
    ] {
        let keyspace = db.keyspace(keyspace).unwrap();
        let explanation = keyspace.explain(key).unwrap();
        assert_eq!(
            Vec::from_iter(explanation.steps.iter().filter_map(describe)).join(" "),
            expected,
            "{key}"
        );
        db.reset_metrics();
        assert_eq!(keyspace.get(key).unwrap(), explanation.value);
        let metrics = db.metrics();
        assert_eq!(
            (metrics.block_reads, metrics.reads_avoided),
            (explanation.block_reads(), explanation.reads_avoided())
        );
    }
}

#[test]
fn memtable_records_have_range_tombstones_operands_and_expiry_in_key_order() {
    let db = create_mixed_store(&MemoryFs::new());
    let [range, merge, expiring] = &db.memtable_records(usize::MAX).unwrap()[..] else { panic!() };
    assert_eq!((&range.key[..], &range.range_end), (&b"b"[..], &Some(Bound::Excluded("c".into()))));
    assert_eq!((&*merge.operands[0].operator, &merge.operands[0].bytes[..]), ("append", &b"2"[..]));
    assert_eq!(expiring.expiry_millis, Some(1000 * (WRITE_SECONDS + LONG_TTL.as_secs())));
    assert_eq!(db.memtable_records(1).unwrap().len(), 1);
    assert_eq!(db.range_tombstones().unwrap().last(), Some(range));
}
