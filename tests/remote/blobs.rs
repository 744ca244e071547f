//! Publishing and reading large values, which are stored apart from their keys.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use skipstone::remote::{Keep, PublishOptions};
use skipstone::{Compression, Db, Error, Options};
use tempfile::TempDir;

use crate::proxy::{Proxy, new_url};
use crate::{
    OPEN_REQUEST_COUNT, bucket_contains, contains_text, create_bucket, create_manual_options,
    find_file, flip_bit, format_key, list_objects, publish_and_check, read_entries, read_published,
};

const VALUE_BYTES: u64 = 10_000;

/// A value of `VALUE_BYTES` that starts with `label`.
fn create_value(label: &str) -> String {
    format!("{label:.<width$}", width = VALUE_BYTES as usize)
}

fn insert_blobs(db: &Db, numbers: Range<u32>) {
    for number in numbers {
        db.insert(format_key(number), create_value(&format!("<blob {number}>"))).unwrap();
    }
}

/// In memory, with one table and one flushed WAL.
fn create_blob_store(blob_count: u32) -> Db {
    let db = create_manual_options().open_in_memory().unwrap();
    insert_blobs(&db, 0..blob_count);
    db.flush().map(|()| db).unwrap()
}

fn find_object(bucket: &TempDir, text: &str) -> PathBuf {
    let mut paths = list_objects(bucket, "files").into_iter();
    paths.find(|path| contains_text(std::slice::from_ref(path), text)).unwrap()
}

#[test]
fn no_dead_blob_and_no_wal_is_uploaded() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(3));
    let (cleared, secret) = (db.keyspace("cleared").unwrap(), &create_value("secret"));
    let mut snapshots = Vec::new();
    for prefix in ["flushed", "unflushed"] {
        let keys = ["deleted", "overwritten", "late"].map(|name| format!("{prefix} {name}"));
        keys.iter().for_each(|key| db.insert(key, secret).unwrap());
        db.insert(prefix, "small secret").and_then(|()| cleared.insert(prefix, secret)).unwrap();
        snapshots.push(db.snapshot());
        db.remove(&keys[0]).and_then(|()| db.insert(&keys[1], create_value("new"))).unwrap();
        db.remove(prefix).unwrap();
        if prefix == "flushed" {
            db.flush().unwrap();
        }
        db.insert(&keys[2], "small").unwrap();
    }
    cleared.clear().unwrap();

    let published = publish_and_check(&db, &url, false);
    assert!(!bucket_contains(&bucket, "secret"));
    assert_eq!(published.uploaded_bytes / VALUE_BYTES, 5);
}

#[test]
fn a_small_change_uploads_only_its_own_blob() {
    let ((_bucket, url), db) = (create_bucket(), create_blob_store(100));
    insert_blobs(&db, 100..101);
    publish_and_check(&db, &url, false);

    // The unflushed origin has an object of its own, which is replaced.
    db.remove(format_key(7)).unwrap();
    db.insert(format_key(8), create_value("new")).unwrap();
    assert_eq!(publish_and_check(&db, &url, false).uploaded_bytes / VALUE_BYTES, 2);
    db.flush().unwrap();
    assert!(publish_and_check(&db, &url, false).uploaded_bytes < VALUE_BYTES);
}

#[test]
fn deleting_the_only_blob_of_an_object_replaces_no_table() {
    let ((_bucket, url), db) = (create_bucket(), create_blob_store(1));
    (1..5000).for_each(|number| db.insert(format_key(number), "small").unwrap());
    db.compact().unwrap();
    publish_and_check(&db, &url, false);
    db.remove(format_key(0)).unwrap();
    assert!(publish_and_check(&db, &url, false).uploaded_bytes < 1000);
}

#[test]
fn a_local_garbage_collection_uploads_no_blob() {
    let ((_bucket, url), db) = (create_bucket(), create_blob_store(50));
    for start in [50, 100] {
        publish_and_check(&db, &url, false);
        insert_blobs(&db, start..start + 50);
        db.flush().unwrap();
    }
    publish_and_check(&db, &url, false);
    (0..150).step_by(2).for_each(|number| db.remove(format_key(number)).unwrap());
    db.compact().unwrap();
    assert!(db.metrics().blob_collections > 0);
    assert!(publish_and_check(&db, &url, false).uploaded_bytes < VALUE_BYTES);
}

#[test]
fn an_object_that_is_mostly_unreferenced_is_replaced() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(50));
    publish_and_check(&db, &url, false);
    (5..50).for_each(|number| db.remove(format_key(number)).unwrap());
    db.compact().unwrap();
    assert_eq!(publish_and_check(&db, &url, false).uploaded_bytes / VALUE_BYTES, 5);
    assert!(!bucket_contains(&bucket, "<blob 5>"));
}

#[test]
fn small_objects_are_merged() {
    let ((_bucket, url), db) = (create_bucket(), create_blob_store(0));
    for number in 0..17 {
        insert_blobs(&db, number..number + 1);
        db.flush().unwrap();
        publish_and_check(&db, &url, false);
        let file_count = Options::new().open_url(&url).unwrap().metrics().blob_files;
        assert_eq!(file_count, u64::from(number % 16 + 1));
    }
}

#[test]
fn a_purge_replaces_only_the_objects_that_hold_dead_blobs() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(10));
    publish_and_check(&db, &url, false);
    insert_blobs(&db, 10..50);
    db.flush().and_then(|()| db.remove(format_key(3))).unwrap();
    publish_and_check(&db, &url, false);
    assert!(bucket_contains(&bucket, "<blob 3>"));

    assert_eq!(publish_and_check(&db, &url, true).uploaded_bytes / VALUE_BYTES, 9);
    assert!(!bucket_contains(&bucket, "<blob 3>"));
}

#[test]
fn a_fork_with_another_blob_at_the_same_address_is_not_served_the_published_one() {
    let (bucket, url) = create_bucket();
    for name in ["left", "right"] {
        create_blob_store(0).checkpoint(bucket.path().join(name)).unwrap();
        let db = create_manual_options().open(bucket.path().join(name)).unwrap();
        insert_blobs(&db, 0..3);
        db.insert("key", create_value(name)).unwrap();
        db.publish_with_options(&url, &PublishOptions::new().replace(true)).unwrap();
        assert!(read_published(&url) == read_entries(&db));
    }
}

#[test]
fn an_older_checkpoint_gets_back_the_blobs_that_an_object_lacks() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(10));
    db.checkpoint(bucket.path().join("older")).unwrap();
    db.remove(format_key(3)).unwrap();
    publish_and_check(&db, &url, false);
    publish_and_check(&Db::open(bucket.path().join("older")).unwrap(), &url, false);
}

#[test]
fn a_corrupt_local_blob_is_not_published() {
    for is_flushed in [false, true] {
        let (bucket, url) = create_bucket();
        let db = create_manual_options().open(bucket.path().join("db")).unwrap();
        insert_blobs(&db, 0..3);
        if is_flushed {
            db.flush().unwrap();
        }
        let wal = find_file(&bucket.path().join("db"), "wal");
        flip_bit(&wal, VALUE_BYTES as usize * 3 / 2);
        let result = db.publish(&url, Keep::All);
        assert!(matches!(&result, Err(Error::Corrupt { path, .. }) if *path == wal), "{result:?}");
        assert!(list_objects(&bucket, "files").is_empty());
    }
}

/// The first table is published as it is and the second as a purged copy. Both then point to a dead
/// blob, which the replacement object must not hold.
#[test]
fn publishing_again_repairs_a_blob_object_without_its_dead_blobs() {
    let corruptions: [fn(&PathBuf, usize); 4] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, _| flip_bit(path, 100),
        |path, size_bytes| flip_bit(path, size_bytes - 50),
        |path, size_bytes| flip_bit(path, size_bytes - 1),
    ];
    for corrupt_object in corruptions {
        let ((bucket, url), db) = (create_bucket(), create_blob_store(10));
        insert_blobs(&db, 10..20);
        db.flush().and_then(|()| db.remove(format_key(19))).unwrap();
        publish_and_check(&db, &url, false);
        db.remove(format_key(3)).and_then(|()| db.remove(format_key(13))).unwrap();
        publish_and_check(&db, &url, false);

        let path = find_object(&bucket, "<blob 0>");
        corrupt_object(&path, fs::metadata(&path).unwrap().len() as usize);
        publish_and_check(&db, &url, false);
        assert!(!bucket_contains(&bucket, "<blob 3>") && !bucket_contains(&bucket, "<blob 13>"));
        let reader = Options::new().open_url(&url).unwrap();
        let referenced_bytes: u64 = reader.tables().iter().map(|table| table.blob_bytes).sum();
        assert_eq!(referenced_bytes, 17 * VALUE_BYTES);
    }
}

#[test]
fn verify_url_names_the_key_of_a_corrupt_blob() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(3));
    publish_and_check(&db, &url, false);
    let path = find_object(&bucket, "<blob 0>");
    flip_bit(&path, VALUE_BYTES as usize * 3 / 2);
    let report = Options::new().verify_url(&url).unwrap();
    assert_eq!((report.is_sound(), report.damage().count()), (false, 1));
    assert!(format!("{report:?}").contains(&format_key(1)));

    // Restore the blob, and corrupt the index instead.
    flip_bit(&path, VALUE_BYTES as usize * 3 / 2);
    for offset in 3 * VALUE_BYTES as usize..3 * VALUE_BYTES as usize + 40 {
        flip_bit(&path, offset);
        assert!(!Options::new().verify_url(&url).unwrap().is_sound(), "offset {offset}");
        flip_bit(&path, offset);
    }
}

#[test]
fn a_corrupt_blob_index_fails_only_the_reads_of_its_blobs() {
    let ((bucket, url), db) = (create_bucket(), create_blob_store(3));
    db.insert("small", "value").and_then(|()| db.publish(&url, Keep::All)).unwrap();
    flip_bit(&find_object(&bucket, "<blob 0>"), 3 * VALUE_BYTES as usize + 2);
    let reader = Options::new().open_url(&url).unwrap();
    assert!(matches!(reader.get(format_key(0)), Err(Error::Corrupt { .. })));
    assert_eq!(reader.get("small").unwrap().unwrap(), "value");
}

#[test]
fn a_store_at_a_url_is_backed_up_and_published_elsewhere() {
    let ((bucket, url), (other_bucket, other_url)) = (create_bucket(), create_bucket());
    let db = create_blob_store(100);
    publish_and_check(&db, &url, false);
    db.remove(format_key(99)).unwrap();
    insert_blobs(&db, 100..103);
    publish_and_check(&db, &url, false);

    let reader = Options::new().open_url(&url).unwrap();
    assert_eq!(reader.publish(&url, Keep::All).unwrap().uploaded_files, 0);
    reader.reset_metrics();
    reader.publish(&other_url, Keep::All).unwrap();
    // Adjacent blobs take one request.
    assert!(reader.metrics().requests < 50);
    assert!(read_published(&other_url) == read_entries(&db));
    assert!(!bucket_contains(&other_bucket, "<blob 99>"));

    reader.backup(bucket.path().join("backup")).unwrap();
    let restored = Db::open(bucket.path().join("backup")).unwrap();
    for db in [&db, &restored] {
        insert_blobs(db, 200..203);
        db.compact().unwrap();
    }
    assert!(read_entries(&restored) == read_entries(&db));
    assert_eq!(publish_and_check(&restored, &url, false).uploaded_bytes / VALUE_BYTES, 3);
}

#[test]
fn compressed_blobs_and_formerly_inline_values_are_published() {
    let (bucket, url) = create_bucket();
    let (options, path) = (create_manual_options(), bucket.path().join("db"));
    let db = options.clone().blob_threshold_bytes(1 << 20).open(&path).unwrap();
    insert_blobs(&db, 0..10);
    drop(db);
    publish_and_check(
        &options.clone().read_only(true).blob_threshold_bytes(100).open(&path).unwrap(),
        &url,
        true,
    );

    let db = options.compression(Compression::Lz4).blob_threshold_bytes(100).open(&path).unwrap();
    insert_blobs(&db, 0..20);
    assert!(publish_and_check(&db, &url, true).uploaded_bytes < VALUE_BYTES);
}

/// It runs again in a process of its own, whose peak memory no other test affects, and whose
/// temporary directory does not exist.
#[cfg(target_os = "linux")]
#[test]
fn a_very_large_unflushed_value_needs_little_memory_and_no_scratch_space() {
    const DIRECTORY_VARIABLE: &str = "SKIPSTONE_TEST_DIRECTORY";
    let Some(directory) = std::env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from) else {
        let directory = tempfile::tempdir().unwrap();
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        command.env(DIRECTORY_VARIABLE, directory.path());
        let output = command.env("TMPDIR", directory.path().join("absent")).output().unwrap();
        return assert!(
            output.status.success() && directory.path().join("bucket").exists(),
            "{output:?}"
        );
    };
    let read_peak_memory_kib = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let db = create_manual_options().memtable_bytes(1 << 30).open(directory.join("db")).unwrap();
    insert_blobs(&db, 0..2);
    db.insert("large", vec![7; 100 << 20]).unwrap();
    // This resets the peak to the current size.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let (url, initial_kib) =
        (format!("file://{}/bucket", directory.display()), read_peak_memory_kib());
    db.publish(&url, Keep::All).unwrap();
    assert!(read_peak_memory_kib() - initial_kib < 40 << 10);
    assert!(read_published(&url) == read_entries(&db));
}

#[test]
fn a_get_costs_one_more_request_and_keys_cost_none() {
    let ((_bucket, url), db) = (create_bucket(), create_blob_store(200));
    insert_blobs(&db, 200..210);
    let file_count = db.publish(&url, Keep::All).unwrap().files;
    let reader = Options::new().cache_bytes(0).open_url(&url).unwrap();
    let take_traffic = || {
        let metrics = reader.metrics();
        reader.reset_metrics();
        (metrics.requests, metrics.received_bytes / VALUE_BYTES)
    };
    assert_eq!(take_traffic(), (OPEN_REQUEST_COUNT + file_count, 0));
    assert!(reader.contains_key(format_key(7)).unwrap());
    assert_eq!(take_traffic(), (1, 0));
    assert_eq!(reader.get(format_key(7)).unwrap(), db.get(format_key(7)).unwrap());
    assert_eq!(take_traffic(), (2, 1));
    assert_eq!(reader.iter().keys().map(Result::unwrap).count(), 210);
    assert_eq!(take_traffic(), (2, 0));

    // No blob is requested twice. The other requests are for the two tables, by the scan and by
    // the cursor that reads ahead.
    assert!(read_entries(&reader) == read_entries(&db));
    let (request_count, received_value_count) = take_traffic();
    assert!(request_count <= 210 + 6 && received_value_count <= 211);
}

#[test]
#[ignore = "needs .ci/s3"]
fn an_open_and_get_many_and_a_scan_overlap_their_blob_requests() {
    let (db, proxy, url) = (create_blob_store(0), Proxy::new(), new_url());
    for start in (0..100).step_by(20) {
        insert_blobs(&db, start..start + 20);
        db.compact().and_then(|()| db.publish(proxy.location(&url), Keep::All)).unwrap();
    }
    proxy.require_concurrent_requests(OPEN_REQUEST_COUNT as usize + 1, 5);
    let reader = Options::new().open_url(proxy.location(&url)).unwrap();
    assert_eq!((reader.metrics().tables, reader.metrics().blob_files), (1, 5));

    // This caches the table's blocks, so that each later request is for a blob.
    let keys = Vec::from_iter((0..100).map(format_key));
    assert!(keys.iter().all(|key| reader.contains_key(key).unwrap()));
    proxy.require_concurrent_requests(0, 50);
    assert!(reader.get_many(&keys[..50]).unwrap() == db.get_many(&keys[..50]).unwrap());
    assert_eq!(proxy.take_requests().len(), 50);

    proxy.require_concurrent_requests(1, 8);
    assert_eq!(reader.range(format_key(50)..).map(Result::unwrap).count(), 50);
    assert_eq!(proxy.take_requests().len(), 50);
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_multipart_blob_object_is_reused_after_one_request_for_its_index() {
    let (db, proxy, url) = (create_blob_store(1000), Proxy::new(), new_url());
    db.publish(proxy.location(&url), Keep::All).unwrap();
    proxy.take_requests();
    db.remove(format_key(0)).and_then(|()| db.publish(proxy.location(&url), Keep::All)).unwrap();
    let is_download = |line: &&String| line.starts_with("GET") && line.contains("/files/");
    assert_eq!(proxy.take_requests().iter().filter(is_download).count(), 1);
    assert!(read_published(proxy.location(&url)) == read_entries(&db));
}
