//! Unreadable bytes after the last valid WAL record are reported and kept.

use std::path::PathBuf;

use skipstone::fs::MemoryFs;
use skipstone::{Batch, Durability, Harm, Options};

use crate::fixtures::{STORE_PATH, copy_fs, format_key, list_files, read_file, write_file};
use crate::warnings::count_warnings;

fn create_options(fs: &MemoryFs) -> Options {
    Options::new().durability(Durability::Synced).memtable_bytes(1 << 20).file_system(fs.clone())
}

/// Writes a batch and kills the process. Returns the disk, the WAL, and the batch's record in it.
fn crash_after_write(fs: &MemoryFs) -> (MemoryFs, PathBuf, std::ops::Range<usize>) {
    let db = create_options(fs).open(STORE_PATH).unwrap();
    db.insert("first", "value").unwrap();
    let wal_path = list_files(fs, ".wal").into_iter().nth_back(1).unwrap();
    let get_end = || read_file(fs, &wal_path).iter().rposition(|&byte| byte != 0).unwrap() + 1;
    let (start, mut batch) = (get_end(), Batch::new());
    (0..70).for_each(|number| batch.insert(format_key(number), "value"));
    db.write(batch).unwrap();
    (copy_fs(fs), wal_path.clone(), start..get_end())
}

#[test]
fn flipped_bit_in_the_last_record_is_corruption_and_recovery_keeps_the_record() {
    let (crashed, wal_path, record) = crash_after_write(&MemoryFs::new());
    for offset in record.clone().filter(|offset| offset - record.start < 24 || offset % 50 == 0) {
        let (fs, mut bytes) = (copy_fs(&crashed), read_file(&crashed, &wal_path));
        bytes[offset] ^= 1 << (offset % 8);
        write_file(&fs, &wal_path, &bytes);

        let options = create_options(&fs);
        for report in [
            options.verify(STORE_PATH).unwrap(),
            options.salvage(STORE_PATH, "new").unwrap().original,
        ] {
            let (file, damage) = report.damage().next().unwrap();
            assert_eq!((damage.offset, damage.harm), (record.start as u64, Harm::LostChanges));
            assert_eq!(file.unreadable_tail, Some(record.start as u64..record.end as u64));
        }
        assert_eq!(
            count_warnings(|| options.open(STORE_PATH).unwrap().insert("next", "").unwrap()),
            1
        );
        let report = options.open(STORE_PATH).unwrap().verify().unwrap();
        let saved = report.files.iter().find(|file| file.unreadable_tail.is_some()).unwrap();
        assert!(report.is_sound() && read_file(&fs, &saved.path) == bytes[record.clone()]);
    }
}

#[test]
fn torn_tail_is_reported_but_is_not_corruption() {
    let (crashed, wal_path, record) = crash_after_write(&MemoryFs::new());
    let bytes = read_file(&crashed, &wal_path);
    let zero_range = |range: std::ops::Range<usize>| {
        let mut bytes = bytes.clone();
        bytes[range].fill(0);
        bytes
    };
    let stale = [&bytes[..record.start], &[0xA5; 600]].concat();
    for torn in [
        bytes[..record.end - 1].to_vec(),
        zero_range(700..record.end),
        zero_range(512..1024),
        stale,
    ] {
        let fs = copy_fs(&crashed);
        write_file(&fs, &wal_path, &torn);
        let report = create_options(&fs).verify(STORE_PATH).unwrap();
        let tail = report.files.iter().find_map(|file| file.unreadable_tail.clone()).unwrap();
        assert!(report.is_sound() && tail.start == record.start as u64);
    }
    let report = create_options(&crashed).verify(STORE_PATH).unwrap();
    assert!(report.files.iter().all(|file| file.unreadable_tail.is_none()));
}

#[test]
fn saved_tails_are_bounded_in_size_and_number() {
    let mut fs = MemoryFs::new();
    for round in 0..6 {
        let (crashed, wal_path, record) = crash_after_write(&fs);
        let garbage = vec![0xA5; if round == 5 { 17 << 20 } else { 9 }];
        write_file(
            &crashed,
            &wal_path,
            &[&read_file(&crashed, &wal_path)[..record.end], &garbage].concat(),
        );
        fs = crashed;
    }
    create_options(&fs).open(STORE_PATH).unwrap();
    let sizes =
        Vec::from_iter(list_files(&fs, ".tail").iter().map(|path| read_file(&fs, path).len()));
    assert_eq!(sizes, [9, 9, 9, 16 << 20]);
}

#[test]
fn kept_tail_is_durable_once_recovery_has_replaced_its_wal() {
    let (fs, wal_path, record) = crash_after_write(&MemoryFs::new());
    let torn = &read_file(&fs, &wal_path)[..record.end - 1];
    write_file(&fs, &wal_path, torn);
    let _db = create_options(&fs).open(STORE_PATH).unwrap();
    let image = fs.after_power_loss(|| false);
    assert!(read_file(&image, &list_files(&image, ".tail")[0]) == torn[record.start..]);
}
