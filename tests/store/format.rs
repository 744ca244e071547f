//! A store of each format, in `tests/formats`, must be fully readable by every later build.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io};

use skipstone::filter::{Filter, FilterKind, KeyHash};
use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Db, Options};
use tempfile::{TempDir, tempdir};

use crate::fixtures::{Model, STORE_PATH, collect_entries, copy_fs, format_key, write_file};

/// It has something of each kind: levels, tombstones, entries kept for a snapshot, a block with wide
/// offsets, escaped keys, compressed blocks, a cleared keyspace, prefix filters, a filter file, and
/// a WAL with records.
fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1")
}

fn expected() -> Model {
    let mut model =
        Model::from_iter((3..150).map(|n| (format_key(2 * n).into(), format!("value {n}").into())));
    model.insert("wide".into(), vec![b'w'; 66_000]);
    model.insert(b"\xFF\0".into(), "escaped".into());
    model.insert(format_key(0).into(), "newest".into());
    model.insert("".into(), "in the log".into());
    model
}

#[cfg(feature = "remote")]
fn published() -> String {
    format!("file://{}-published", fixture().display())
}

#[cfg(feature = "remote")]
#[test]
fn published_store_of_format_1_is_fully_readable() {
    assert!(Options::new().verify_url(published()).unwrap().is_sound());
    assert_eq!(
        collect_entries(Options::new().open_url(published()).unwrap().iter()).unwrap(),
        expected()
    );
}

/// Checks everything that the fixture holds.
fn check_contents(db: &Db) {
    assert_eq!((db.settings().bits_per_key, db.settings().block_bytes), (12.5, 128));
    assert_eq!(collect_entries(db.iter()).unwrap(), expected());
    assert!(db.tables().iter().all(|table| !table.filter_is_damaged));
    assert_eq!(db.prefix("key000012").count(), 5);
    expected().iter().for_each(|(key, value)| assert_eq!(db.get(key).unwrap().unwrap(), value));
    let named = Model::from([("kept".into(), "in a table".into()), ("logged".into(), "".into())]);
    assert_eq!(collect_entries(db.keyspace("named").unwrap().iter()).unwrap(), named);
}

fn read_files(directory: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

fn copy_fixture() -> TempDir {
    let directory = tempdir().unwrap();
    for (name, bytes) in read_files(&fixture()) {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    directory
}

#[test]
fn store_of_format_1_opens_read_only_without_a_changed_byte() {
    let (directory, copies) = (copy_fixture(), tempdir().unwrap());
    assert!(Options::new().verify(&directory).unwrap().is_sound());
    let db = Options::new().read_only(true).open(&directory).unwrap();
    check_contents(&db);
    db.backup(copies.path().join("backup")).and_then(|()| db.close()).unwrap();
    Options::new().salvage(&directory, copies.path().join("salvage")).unwrap();
    assert!(read_files(directory.path()) == read_files(&fixture()));
    for name in ["backup", "salvage"] {
        check_contents(&Db::open(copies.path().join(name)).unwrap());
    }
}

#[test]
fn store_of_format_1_takes_writes_refilters_and_compactions() {
    let directory = copy_fixture();
    for step in [Db::flush, Db::refilter, Db::compact, Db::flush] {
        let db = Db::open(&directory).unwrap();
        check_contents(&db);
        db.remove("absent").and_then(|()| step(&db)).unwrap();
        check_contents(&db);
        assert!(db.verify().unwrap().is_sound());
    }
}

/// A copy of the fixture on a simulated disk, with every file durable.
fn load_fixture() -> MemoryFs {
    let disk = MemoryFs::new();
    disk.create_folder(Path::new(STORE_PATH)).unwrap();
    for (name, bytes) in read_files(&fixture()) {
        write_file(&disk, &Path::new(STORE_PATH).join(name), &bytes);
    }
    copy_fs(&disk)
}

#[test]
fn upgrade_from_format_1_survives_a_crash_or_power_loss_at_every_step() {
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0.. {
        let (disk, call_count) = (load_fixture(), AtomicUsize::new(0));
        let fs = FaultyFs::new(disk.clone(), move |call, _| {
            let is_read = matches!(call, Call::Read | Call::Size | Call::Open | Call::List);
            match !is_read && call_count.fetch_add(1, Relaxed) >= step {
                true => Err(io::Error::other("injected crash")),
                false => Ok(()),
            }
        });
        let upgrade =
            Options::new().background(Background::Manual).file_system(fs).open(STORE_PATH);
        let result = upgrade.and_then(|db| db.compact().and_then(|()| db.close()));
        for percent_kept in [0, 30, 70, 100] {
            let image = disk.after_power_loss(|| random.u32(..100) < percent_kept);
            check_contents(&Options::new().file_system(image).open(STORE_PATH).unwrap());
        }
        if result.is_ok() {
            return assert!(step > 20, "the upgrade made only {step} calls");
        }
    }
}

/// A filter of each kind, and the path of its golden bytes.
fn list_golden_filters() -> impl Iterator<Item = (Filter, PathBuf)> {
    let hashes = Vec::from_iter((0..1000).map(|number| KeyHash::of(format_key(number).as_bytes())));
    FilterKind::ALL.iter().map(move |&kind| {
        (
            Filter::build(kind, 10.0, &hashes).unwrap(),
            fixture().with_file_name(format!(
                "{kind}{}.filter",
                if kind == FilterKind::Ribbon { "-layout-1" } else { "" }
            )),
        )
    })
}

#[test]
fn each_kind_of_filter_has_its_golden_bytes() {
    for (filter, golden) in list_golden_filters() {
        assert!(filter.as_bytes() == fs::read(golden).unwrap(), "{filter:?}");
    }
}

#[test]
fn ribbon_filter_of_layout_0_accepts_its_keys_and_has_its_predicted_rate() {
    let bytes = fs::read(fixture().with_file_name("ribbon.filter")).unwrap();
    let filter = Filter::from_bytes(&bytes).unwrap();
    assert!((0..1000).all(|number| filter.may_contain(format_key(number))));
    let false_positives = (1000..101_000).filter(|&number| filter.may_contain(format_key(number)));
    let ratio = false_positives.count() as f64 / (100_000.0 * filter.predicted_rate());
    assert!((0.8..1.2).contains(&ratio), "{ratio}");
}

#[test]
#[ignore = "writes the golden bytes of a new kind of filter"]
fn write_missing_golden_filters() {
    for (filter, golden) in list_golden_filters().filter(|(_, golden)| !golden.exists()) {
        fs::write(golden, filter.as_bytes()).unwrap();
    }
}
