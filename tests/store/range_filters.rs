//! The range filter, by itself and in a store: it hides nothing, and its counts are exact.

use std::collections::BTreeSet;
use std::ops::Bound;

use fastrand::Rng;
use skipstone::filter::{RangeFilter, RangeFilterBuilder, Verdict};
use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Harm, KeyspaceOptions, Metrics, Options};

use crate::corruption::rewrite_checksum;
use crate::fixtures::{
    STORE_PATH, collect_entries, copy_fs, create_small_options, find_part, for_each_seed,
    format_key, insert_even_keys, list_files, read_file, write_file,
};

const KEY_COUNT: u32 = 600;

/// Shapes 0 to 2 have edge-case bytes, and keys that are prefixes of others. 3 to 5 are realistic.
fn generate_key(shape: u64, random: &mut Rng) -> Vec<u8> {
    let mut draw = |alphabet: &[u8], max_len| {
        Vec::from_iter(
            (0..random.usize(..=max_len)).map(|_| alphabet[random.usize(..alphabet.len())]),
        )
    };
    match shape % 6 {
        0 => draw(&[0, 1, 0xFE, 0xFF], 12),
        1 => [draw(b"xy", 2), vec![b'x'; 1000], draw(&[0, b'x', 0xFF], 9)].concat(),
        2 => [draw(b"ab", 3), b"/a/long/shared/part/".into(), draw(b"abc/", 5), draw(b"\xFF", 1)]
            .concat(),
        3 => (random.u64(..) >> random.choice([0, 0, 30, 52]).unwrap()).to_be_bytes().into(),
        4 => format!("user{}", random.u64(..)).into(),
        _ => {
            // A byte that is too rare for the alphabet.
            let mut key = Vec::from(random.u32(..100_000).to_string());
            key.extend((random.u16(..700) == 0).then(|| random.u8(..)));
            key
        }
    }
}

/// A key that differs from `key` at one position, and so lies near it.
fn mutate_key(key: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut key = key[..key.len().saturating_sub(random.usize(..6))].to_vec();
    key.extend(
        (0..random.usize(..3)).map(|_| [0, 0xFF, b'5', b'x', random.u8(..)][random.usize(..5)]),
    );
    key
}

#[test]
fn range_filter_has_no_false_negatives_and_keeps_to_its_size() {
    for_each_seed(24, |seed| {
        let random = &mut Rng::with_seed(seed);
        let key_count =
            [random.usize(..4), random.usize(..200), 1500, 3000][(seed / 6 % 4) as usize];
        let keys = BTreeSet::from_iter((0..key_count).map(|_| generate_key(seed, random)));
        let bits_per_key = random.choice([0.0, 0.1, 3.0, 8.0, 16.0, 16.0, 64.0]).unwrap();
        let bytes = RangeFilter::from_keys(bits_per_key, &keys).unwrap().to_bytes();
        let filter = RangeFilter::from_bytes(&bytes).unwrap();
        assert!(filter.to_bytes() == bytes);
        let ends = keys.first().zip(keys.last());
        let shared_len = ends
            .map_or(0, |(first, last)| first.iter().zip(last).take_while(|(a, b)| a == b).count());
        let max_bytes = (keys.len() as f64 * bits_per_key / 8.0) as usize
            + shared_len
            + RangeFilter::MAX_OVERHEAD_BYTES;
        assert!(bytes.len() <= max_bytes, "{} bytes, expected at most {max_bytes}", bytes.len());

        for key in &keys {
            assert!(filter.may_contain_range(&key[..]..=&key[..]), "{key:?} in {filter:?}");
            assert!(
                filter.may_contain_prefix(&key[..key.len().saturating_sub(random.usize(..20))]),
                "{key:?}"
            );
            let (a, b) = (mutate_key(key, random), mutate_key(key, random));
            let start = if a < *key { Bound::Excluded(&a[..]) } else { Bound::Included(&key[..]) };
            let other = generate_key(seed, random);
            let end = [&b, &other]
                .into_iter()
                .find(|end| *end > key)
                .map_or(Bound::Unbounded, |end| Bound::Excluded(&end[..]));
            assert!(
                filter.may_contain_range::<&[u8]>((start, end)),
                "{key:?} in {start:?}..{end:?}"
            );
        }
    });
}

#[test]
fn range_filter_builder_refuses_descending_keys_and_invalid_sizes() {
    let mut builder = RangeFilterBuilder::new();
    assert!(!builder.build(16.0).unwrap().may_contain_prefix(""));
    ["b", "b", "c"].into_iter().try_for_each(|key| builder.add_key(key)).unwrap();
    assert!(builder.add_key("a").unwrap_err().to_string().contains("at least the previous key"));
    for bits in [-1.0, 64.5, f64::NAN, f64::INFINITY] {
        let open_error =
            Options::new().range_filter_bits_per_key(bits).open_in_memory().unwrap_err();
        for error in [builder.build(bits).unwrap_err(), open_error] {
            assert!(error.to_string().contains("range_filter_bits_per_key"), "{error}");
        }
    }
    assert!(!builder.build(16.0).unwrap().may_contain_range("c".."b"));
}

#[test]
fn range_filter_with_a_changed_byte_and_a_valid_checksum_causes_no_panic() {
    let random = &mut Rng::with_seed(1);
    let keys = Vec::from_iter((0..400).map(|_| generate_key(2, random)));
    let bytes = RangeFilter::from_keys(16.0, &keys).unwrap().to_bytes();
    let mut accepted_count = 0;
    for (offset, mask) in (0..bytes.len() - 4).flat_map(|offset| [(offset, 1), (offset, 0xFF)]) {
        let mut corrupted = bytes.clone();
        corrupted[offset] ^= mask;
        assert!(
            RangeFilter::from_bytes(&corrupted).is_none()
                && RangeFilter::from_bytes(&bytes[..offset]).is_none()
        );
        rewrite_checksum(&mut corrupted, 0..bytes.len() - 4);
        let Some(filter) = RangeFilter::from_bytes(&corrupted) else { continue };
        accepted_count += 1;
        for key in keys.iter().step_by(20) {
            let _ = (filter.may_contain_prefix(key), filter.may_contain_range(&key[..]..));
        }
    }
    assert!((1..2 * bytes.len() - 100).contains(&accepted_count), "{accepted_count}");
}

fn create_options(fs: &MemoryFs) -> Options {
    create_small_options()
        .memtable_bytes(4096)
        .level0_tables(100)
        .cache_bytes(0)
        .file_system(fs.clone())
}

/// A store of the even keys, in several runs.
fn create_store(options: Options) -> Db {
    let db = options.open(STORE_PATH).unwrap();
    insert_even_keys(&db, KEY_COUNT);
    db.flush().unwrap();
    assert!(db.metrics().runs > 1);
    db
}

/// Scans each key, stored or not, as a prefix, and returns the counts.
fn scan_all_prefixes(db: &Db, is_backward: bool) -> Metrics {
    db.reset_metrics();
    for number in 0..2 * KEY_COUNT {
        let mut entries = db.range(format_key(number)..format_key(number) + "5");
        let entry = if is_backward { entries.next_back() } else { entries.next() };
        assert_eq!(entry.transpose().unwrap().is_some(), number % 2 == 0, "{number}");
    }
    db.metrics()
}

#[test]
fn scans_in_both_directions_skip_tables_and_the_counts_add_up() {
    let plain = create_store(create_options(&MemoryFs::new()));
    let filtered = create_store(create_options(&MemoryFs::new()).range_filter_bits_per_key(16.0));
    let checks = (0..2 * KEY_COUNT).flat_map(|number| {
        filtered.explain_range(format_key(number)..format_key(number) + "5").unwrap()
    });
    let outcomes = Vec::from_iter(checks.map(|check| (check.verdict, check.has_entries)));
    let count_outcomes = |verdict, has_entries| {
        outcomes.iter().filter(|&&outcome| outcome == (Some(verdict), has_entries)).count() as u64
    };
    for is_backward in [false, true] {
        let [without, with] = [&plain, &filtered].map(|db| scan_all_prefixes(db, is_backward));
        assert_eq!(without.range_filter_checks, 0);
        assert_eq!(
            [with.range_reads_avoided, with.range_true_positives, with.range_false_positives],
            [
                count_outcomes(Verdict::RuledOut, false),
                count_outcomes(Verdict::Maybe, true),
                count_outcomes(Verdict::Maybe, false)
            ]
        );
        assert_eq!(
            with.range_filter_checks,
            with.range_reads_avoided + with.range_true_positives + with.range_false_positives
        );
        assert!(with.range_reads_avoided > 20 * with.range_false_positives.max(50), "{with:?}");
        // A scan reads a second block where a fence lies within its range.
        let (saved_count, avoided_count) =
            (without.scan_block_reads - with.scan_block_reads, with.range_reads_avoided);
        assert!(
            (avoided_count..avoided_count * 3 / 2).contains(&saved_count),
            "{saved_count}, {avoided_count}"
        );
    }
}

#[test]
fn seek_probes_the_range_filter_again_also_after_a_flush() {
    let db = Options::new().range_filter_bits_per_key(16.0).open_in_memory().unwrap();
    db.ingest((0..KEY_COUNT).map(|number| (format_key(100 * number), ""))).unwrap();
    let mut entries = db.range(format_key(150)..format_key(950));
    db.insert("other", "").and_then(|()| db.flush()).unwrap();
    entries.seek(format_key(920));
    assert!(entries.next().is_none());
    entries.seek(format_key(180));
    assert!(entries.next_back().is_none());
    assert_eq!((db.metrics().range_reads_avoided, db.metrics().scan_block_reads), (2, 0));
    entries.seek(format_key(180));
    assert_eq!(entries.try_count().unwrap(), 8);
    assert_eq!(db.metrics().range_true_positives, 1);
}

#[test]
fn range_filter_hides_no_tombstone_and_no_entry_of_a_snapshot() {
    let options = Options::new().range_filter_bits_per_key(16.0).background(Background::Manual);
    let db = options.open_in_memory().unwrap();
    db.ingest((0..KEY_COUNT).map(|number| (format_key(number), ""))).unwrap();
    let snapshot = db.snapshot();
    (0..KEY_COUNT).skip(1).step_by(2).for_each(|number| db.remove(format_key(number)).unwrap());
    db.flush().unwrap();
    assert!(scan_all_live_keys(&db).range_true_positives > u64::from(KEY_COUNT));
    db.compact().unwrap();
    scan_all_live_keys(&db);
    assert!(
        (0..KEY_COUNT).all(|number| snapshot.prefix(format_key(number)).try_count().unwrap() == 1)
    );

    fn scan_all_live_keys(db: &Db) -> Metrics {
        for number in 0..KEY_COUNT {
            assert_eq!(
                db.prefix(format_key(number)).try_count().unwrap(),
                usize::from(number % 2 == 0)
            );
        }
        db.metrics()
    }
}

#[test]
fn refilter_adds_resizes_and_removes_range_filters_without_rewriting_tables() {
    let fs = MemoryFs::new();
    create_store(create_options(&fs)).close().unwrap();
    let table_files = list_files(&fs, ".sst");
    let mut sizes = Vec::new();
    for (bits, range_bits) in [(10.0, 16.0), (0.0, 32.0), (0.0, 0.0)] {
        let options = create_options(&fs).bits_per_key(bits).range_filter_bits_per_key(range_bits);
        let db = options.open(STORE_PATH).unwrap();
        db.refilter().and_then(|()| db.refilter()).unwrap();
        assert_eq!(db.metrics().refilters, table_files.len() as u64);
        let file_bytes =
            list_files(&fs, ".flt").into_iter().map(|file| read_file(&fs, &file).len() as u64);
        assert_eq!(db.metrics().refilter_written_bytes, file_bytes.sum::<u64>());
        let (backup, checkpoint) =
            (format!("backup{range_bits}"), format!("checkpoint{range_bits}"));
        db.backup(&backup)
            .and_then(|_| db.checkpoint(&checkpoint))
            .and_then(|_| db.close())
            .unwrap();
        for path in [STORE_PATH, &backup, &checkpoint] {
            let db = create_options(&fs).read_only(true).open(path).unwrap();
            assert!(db.verify().unwrap().is_sound());
            let metrics = scan_all_prefixes(&db, false);
            assert_eq!(metrics.range_reads_avoided > 1000, range_bits > 0.0);
            sizes.push(metrics.range_filter_bytes);
        }
    }
    assert!(sizes[0] < sizes[3] && sizes[6] == 0, "{sizes:?}");
    assert_eq!(list_files(&fs, ".sst"), table_files);
}

#[test]
fn only_the_keyspace_with_the_option_has_range_filters() {
    let db = Options::new().open_in_memory().unwrap();
    let events =
        db.open_keyspace("events", KeyspaceOptions::new().range_filter_bits_per_key(16.0)).unwrap();
    for number in 0..KEY_COUNT {
        db.insert(format_key(2 * number), "")
            .and_then(|()| events.insert(format_key(2 * number), ""))
            .unwrap();
    }
    db.flush().and_then(|()| db.refilter()).unwrap();
    assert!(
        db.tables().iter().all(
            |table| (table.range_filter_bytes > 0) == (table.first_keyspace == events.number())
        )
    );
    assert_eq!(db.prefix(format_key(301)).count() + events.prefix(format_key(301)).count(), 0);
    assert_eq!((db.metrics().range_reads_avoided, db.metrics().scan_block_reads), (1, 1));
}

#[test]
fn keys_that_start_with_0xff_are_found_with_and_without_a_later_keyspace_in_their_table() {
    for has_keyspace in [false, true] {
        let db = Options::new().range_filter_bits_per_key(16.0).open_in_memory().unwrap();
        let encode_key = |index: u32| (0xFE80_0000 + (index << 16)).to_be_bytes();
        (0..380).step_by(2).for_each(|index| db.insert(encode_key(index), "").unwrap());
        if has_keyspace {
            db.keyspace("later").unwrap().insert("key", "").unwrap();
        }
        db.compact().unwrap();
        assert_eq!(db.tables().len(), 1);
        for index in 0..380 {
            assert_eq!(
                db.prefix(encode_key(index)).try_count().unwrap(),
                usize::from(index % 2 == 0)
            );
        }
        assert!(db.metrics().range_reads_avoided > if has_keyspace { 50 } else { 180 });
        assert!(db.verify().unwrap().is_sound());
    }
}

#[test]
fn range_filters_get_the_memory_that_point_filters_leave() {
    let fs = MemoryFs::new();
    let full = create_store(create_options(&fs).range_filter_bits_per_key(16.0)).metrics();
    let limit_bytes = full.filter_bytes + full.range_filter_bytes / 2;
    let db = create_options(&fs)
        .read_only(true)
        .filter_memory_bytes(limit_bytes)
        .open(STORE_PATH)
        .unwrap();
    let metrics = scan_all_prefixes(&db, false);
    assert!(metrics.range_reads_avoided > 0 && metrics.unloaded_filters > 0);
    assert!(db.tables().iter().all(|table| table.filter.is_some()));
    assert!((1..=limit_bytes - full.filter_bytes).contains(&db.metrics().range_filter_bytes));
}

#[test]
fn corrupt_range_filter_is_skipped_reported_and_repaired() {
    for suffix in [".sst", ".flt"] {
        let original = MemoryFs::new();
        let options = create_options(&original).memtable_bytes(1 << 20);
        let db = options.clone().range_filter_bits_per_key(8.0).open(STORE_PATH).unwrap();
        insert_even_keys(&db, 24);
        let model = collect_entries(db.iter()).unwrap();
        db.flush().and_then(|()| db.close()).unwrap();
        if suffix == ".flt" {
            options.range_filter_bits_per_key(16.0).open(STORE_PATH).unwrap().refilter().unwrap();
        }
        let file = &list_files(&original, suffix)[0];
        for offset in find_part(&original, file, "range filter") {
            let (fs, mut bytes) = (copy_fs(&original), read_file(&original, file));
            bytes[offset as usize] ^= 1 << (offset % 8);
            write_file(&fs, file, &bytes);
            let report = create_options(&fs).salvage(STORE_PATH, "new").unwrap().original;
            assert_eq!(
                Vec::from_iter(report.damage().map(|(found, damage)| (&found.path, damage.harm))),
                [(file, Harm::SlowReads)]
            );
            assert!(create_options(&fs).open("new").unwrap().tables()[0].range_filter_bytes > 0);

            let db = create_options(&fs).open(STORE_PATH).unwrap();
            assert!(model.keys().all(|key| db.prefix(key).try_count().unwrap() == 1));
            assert_eq!((db.metrics().damaged_filters, db.metrics().range_filter_checks), (1, 0));
            assert!(db.tables()[0].range_filter_is_damaged && !db.tables()[0].filter_is_damaged);
            db.refilter().unwrap();
            assert!(db.verify().unwrap().is_sound() && db.tables()[0].range_filter_bytes > 0);
        }
    }
}

#[test]
fn verify_finds_a_range_filter_that_hides_a_key() {
    let fs = MemoryFs::new();
    let db = create_options(&fs).memtable_bytes(1 << 20).open(STORE_PATH).unwrap();
    insert_even_keys(&db, 100);
    db.flush().and_then(|()| db.close()).unwrap();
    create_options(&fs)
        .range_filter_bits_per_key(16.0)
        .open(STORE_PATH)
        .unwrap()
        .refilter()
        .unwrap();
    let file = &list_files(&fs, ".flt")[0];
    let (block, mut bytes) = (find_part(&fs, file, "range filter"), read_file(&fs, file));
    // The first byte of the prefix that all keys share.
    bytes[block.start as usize + 2] ^= 1;
    rewrite_checksum(&mut bytes, block.start as usize..block.end as usize - 4);
    write_file(&fs, file, &bytes);
    let report = create_options(&fs).verify(STORE_PATH).unwrap();
    assert!(format!("{report:?}").contains("false negative"), "{report:?}");
}
