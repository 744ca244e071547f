//! `refilter` replaces filters, and nothing else.

use std::path::PathBuf;

use skipstone::fs::{Call, FileSystem, MemoryFs};
use skipstone::{Allocation, Background, Db, Error, FilterKind, Harm, Options};

use crate::fixtures::{
    STORE_PATH, copy_fs, create_faulty_fs, create_small_options, find_part, format_key,
    has_extension, insert_even_keys, list_files, read_file, write_file,
};

fn create_store(keys: u32) -> (MemoryFs, Options) {
    let fs = MemoryFs::new();
    let options = create_small_options().memtable_bytes(64 << 10).file_system(fs.clone());
    let db = options.open(STORE_PATH).unwrap();
    insert_even_keys(&db, keys);
    db.flush().unwrap();
    (fs, options.background(Background::Manual))
}

fn look_up_keys(db: &Db, keys: u32) {
    (0..2 * keys).for_each(|number| {
        assert_eq!(db.contains_key(format_key(number)).unwrap(), number % 2 == 0)
    });
}

#[test]
fn refilter_rewrites_no_table_and_skips_up_to_date_filters() {
    let (fs, options) = create_store(10_000);
    let tables = || Vec::from_iter(list_files(&fs, ".sst").iter().map(|file| read_file(&fs, file)));
    let before = tables();
    for (&kind, bits) in FilterKind::ALL.iter().zip([4.0, 0.0, 7.5, 10.0, 12.0].into_iter().cycle())
    {
        let db = options.clone().filter(kind).bits_per_key(bits).open(STORE_PATH).unwrap();
        let (snapshot, entries) = (db.snapshot(), db.iter());
        look_up_keys(&db, 10_000);
        let mut progress_calls = Vec::new();
        db.refilter_with_progress(|done, total| progress_calls.push((done, total)))
            .and_then(|()| db.refilter())
            .unwrap();
        look_up_keys(&db, 10_000);

        let metrics = db.metrics();
        assert_eq!(
            (progress_calls[0].0, progress_calls.last()),
            (0, Some(&(before.len(), before.len())))
        );
        assert_eq!((metrics.refilters, metrics.found), (metrics.tables, 20_000));
        assert_eq!(
            db.tables().iter().map(|table| table.filter_checks).sum::<u64>(),
            metrics.filter_checks
        );
        let ratio = metrics.false_positives as f64 / metrics.predicted_false_positives;
        assert!((0.8..1.2).contains(&ratio), "{kind}: {ratio}");
        assert!((bits..bits + 0.4).contains(&metrics.bits_per_key().unwrap()));
        assert!(
            db.tables()
                .iter()
                .all(|table| table.filter == (bits > 0.0).then_some(kind) || table.keys < 400)
        );
        let filter_files =
            list_files(&fs, ".flt").into_iter().map(|file| read_file(&fs, &file).len() as u64);
        assert_eq!(filter_files.sum::<u64>(), metrics.refilter_written_bytes);
        assert!(snapshot.contains_key(format_key(2)).unwrap() && entries.count() == 10_000);
        assert!(db.verify().unwrap().is_sound() && tables() == before);
    }
    options.open(STORE_PATH).unwrap().compact().unwrap();
    assert_eq!(list_files(&fs, ".flt"), [] as [PathBuf; 0]);
}

#[test]
fn tables_with_different_filter_kinds_coexist_in_one_store() {
    let options = Options::new().file_system(MemoryFs::new()).background(Background::Manual);
    for (first, &kind) in (0..).zip(FilterKind::ALL) {
        let db = options.clone().filter(kind).open(STORE_PATH).unwrap();
        (first..5000)
            .step_by(FilterKind::ALL.len())
            .for_each(|number| db.insert(format_key(2 * number), "").unwrap());
        db.flush().unwrap();
    }
    let db = options.open(STORE_PATH).unwrap();
    assert_eq!(
        Vec::from_iter(db.tables().iter().rev().filter_map(|table| table.filter)),
        FilterKind::ALL
    );
    look_up_keys(&db, 5000);
}

/// The corruption must only slow reads, be reported by `verify`, and be repaired by a refilter.
fn check_repair(fs: &MemoryFs, options: &Options, corrupted: &PathBuf) {
    let db = options.clone().file_system(fs.clone()).open(STORE_PATH).unwrap();
    let report = db.verify().unwrap();
    let damage = Vec::from_iter(report.damage().map(|(file, damage)| (&file.path, damage.harm)));
    assert_eq!(damage, [(corrupted, Harm::SlowReads)]);
    look_up_keys(&db, 50);
    assert_eq!(db.metrics().damaged_filters, 1);
    db.refilter().unwrap();
    assert_eq!((db.metrics().damaged_filters, db.metrics().refilters), (0, 1));
    assert!(db.verify().unwrap().is_sound());
}

#[test]
fn refilter_repairs_corrupt_filter_blocks_and_filter_files() {
    let (fs, options) = create_store(50);
    let file = &list_files(&fs, ".sst")[0];
    let mut bytes = read_file(&fs, file);
    bytes[find_part(&fs, file, "filter").end as usize - 10] ^= 1;
    write_file(&fs, file, &bytes);
    check_repair(&fs, &options, file);

    let file = &list_files(&fs, ".flt")[0];
    let valid = read_file(&fs, file);
    let (other, other_options) = create_store(49);
    other_options.bits_per_key(9.0).open(STORE_PATH).unwrap().refilter().unwrap();
    let mut forms = vec![None, Some(read_file(&other, &list_files(&other, ".flt")[0]))];
    for at in 0..valid.len() {
        forms.push(Some(valid[..at].to_vec()));
        forms.push(Some([&valid[..at], &[valid[at] ^ 4], &valid[at + 1..]].concat()));
    }
    for form in forms {
        let fs = copy_fs(&fs);
        form.map_or_else(|| fs.remove(file).unwrap(), |bytes| write_file(&fs, file, &bytes));
        check_repair(&fs, &options, file);
    }
}

#[test]
fn failed_refilter_leaves_no_files_and_the_store_stays_usable() {
    let (disk, options) = create_store(5000);
    let (fs, set_failing) = create_faulty_fs(disk.clone(), |call, path| {
        call == Call::Sync && has_extension(path, "flt")
    });
    let db = options.file_system(fs).bits_per_key(5.0).open(STORE_PATH).unwrap();
    set_failing(true);
    assert!(matches!(db.refilter(), Err(Error::Io { action: "sync", .. })));
    assert!(list_files(&disk, ".flt").is_empty() && db.insert("more", "").is_ok());
    set_failing(false);
    db.refilter().unwrap();
    assert!(db.metrics().bits_per_key().unwrap() < 5.5);
}

#[test]
fn corrupt_table_keeps_its_filter_and_blocks_neither_other_rebuilds_nor_writes() {
    let (fs, options) = create_store(10_000);
    let last = options.open(STORE_PATH).unwrap().tables().pop().unwrap();
    let file = &list_files(&fs, &format!("{:06}.sst", last.id.0))[0];
    write_file(&fs, file, &[b"!", &read_file(&fs, file)[1..]].concat());

    let db = options.allocation(Allocation::PerLevel(vec![5.0])).open(STORE_PATH).unwrap();
    assert!(matches!(db.refilter(), Err(Error::Corrupt { path, .. }) if path == *file));
    assert_eq!(db.metrics().refilters, db.metrics().tables - 1);
    db.settle().and_then(|()| db.insert("more", "")).unwrap();
}
