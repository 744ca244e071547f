//! Corrupt local files, objects and version objects, at `file://` URLs.

use std::fs;
use std::path::Path;

use skipstone::remote::Keep;
use skipstone::{Db, Error, FilterKind, Options};

use crate::{
    assert_fails, copy_fixture, create_bucket, create_store, fill_store, find_file, flip_bit,
    format_key, list_objects, read_entries, read_published, run_command,
};

/// A store in `directory` whose tables have filter files.
fn create_refiltered_store(directory: &Path) -> Db {
    create_store(2000, "value").checkpoint(directory).unwrap();
    let db = Options::new().filter(FilterKind::Ribbon).open(directory).unwrap();
    db.refilter().map(|()| db).unwrap()
}

#[test]
fn a_corrupt_filter_file_is_not_published() {
    let (bucket, url) = create_bucket();
    let db = create_refiltered_store(&bucket.path().join("db"));
    flip_bit(&find_file(&bucket.path().join("db"), "flt"), 10);
    assert!(matches!(db.publish(&url, Keep::All), Err(Error::Corrupt { .. })));
    assert_fails(Options::new().open_url(&url), "nothing has been published");
}

#[test]
fn no_corrupt_byte_of_a_table_is_published() {
    let (bucket, url) = create_bucket();
    let db = Db::open(bucket.path().join("db")).unwrap();
    db.insert("key", "value").and_then(|()| db.flush()).unwrap();
    let table = find_file(&bucket.path().join("db"), "sst");
    for offset in 0..fs::metadata(&table).unwrap().len() as usize {
        flip_bit(&table, offset);
        assert!(matches!(db.publish(&url, Keep::All), Err(Error::Corrupt { .. })), "{offset}");
        flip_bit(&table, offset);
    }
    assert!(list_objects(&bucket, "files").is_empty());
}

#[test]
fn a_corrupt_multipart_table_is_not_published() {
    let (bucket, url) = create_bucket();
    let db = Options::new().blob_threshold_bytes(16 << 20).open(bucket.path().join("db")).unwrap();
    db.insert("key", vec![1; 9 << 20]).and_then(|()| db.flush()).unwrap();
    let table = find_file(&bucket.path().join("db"), "sst");
    // Only the upload reads the filter block, which follows the data block and a short index.
    for offset in [50, db.tables()[0].data_bytes as usize + 12] {
        flip_bit(&table, offset);
        assert!(matches!(db.publish(&url, Keep::All), Err(Error::Corrupt { .. })), "{offset}");
        flip_bit(&table, offset);
    }
    assert!(list_objects(&bucket, "files").is_empty());
    db.publish(&url, Keep::All).unwrap();
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn publishing_again_repairs_any_corrupt_object() {
    let (bucket, url) = create_bucket();
    let db = create_refiltered_store(&bucket.path().join("db"));
    db.remove(format_key(10)).and_then(|()| db.publish(&url, Keep::All)).unwrap();
    for is_last_byte in [false, true] {
        let paths = list_objects(&bucket, "files");
        for path in &paths {
            let size_bytes = fs::metadata(path).unwrap().len() as usize;
            flip_bit(path, if is_last_byte { size_bytes - 1 } else { 10 });
        }
        assert_eq!(db.publish(&url, Keep::Last(1)).unwrap().uploaded_files, paths.len() as u64);
        assert_eq!(read_published(&url), read_entries(&db));
    }
}

#[test]
fn verify_advises_a_publish_that_repairs_the_store() {
    let (bucket, url) = create_bucket();
    create_store(500, "value").checkpoint(bucket.path().join("db")).unwrap();
    assert!(run_command(&bucket, &["publish", "db", &url]).status.success());
    flip_bit(&list_objects(&bucket, "files")[0], 10);
    let output = run_command(&bucket, &["verify", &url]);
    let advice = "Publish again, with `--verify`, to replace the corrupt objects.\n";
    assert!(!output.status.success() && output.stdout.ends_with(advice.as_bytes()), "{output:?}");
    assert!(run_command(&bucket, &["publish", "db", &url, "--verify"]).status.success());
    assert!(run_command(&bucket, &["verify", &url]).status.success());
}

#[test]
fn a_corrupt_kept_version_prevents_all_removal() {
    let ((bucket, url), db) = (create_bucket(), create_store(500, "first"));
    let publish_next = |keep| {
        fill_store(&db, 500, &fastrand::u64(..).to_string());
        db.compact().and_then(|()| db.publish(&url, keep)).unwrap()
    };
    publish_next(Keep::All);
    publish_next(Keep::All);
    let (kept_version, entries) = (&list_objects(&bucket, "versions")[1], read_entries(&db));
    let paths = list_objects(&bucket, "");
    flip_bit(kept_version, 20);
    assert_eq!(publish_next(Keep::Last(2)).unreadable_version, Some(2));
    assert!(paths.iter().all(|path| path.exists()));
    flip_bit(kept_version, 20);
    assert_eq!(read_published(format!("{url}?version=2")), entries);

    flip_bit(kept_version, 20);
    assert_eq!(publish_next(Keep::Last(2)).removed_versions, 2);
}

fn append_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Returns the varint at `offset`, and the offset after it.
fn read_varint(bytes: &[u8], offset: usize) -> (usize, usize) {
    let end = offset + bytes[offset..].iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let add_byte = |number, byte: &u8| number << 7 | usize::from(byte & 0x7F);
    (bytes[offset..end].iter().rev().fold(0, add_byte), end)
}

#[test]
fn a_huge_claimed_file_size_is_an_error() {
    let (bucket, url) = create_bucket();
    copy_fixture("1-published", &bucket.path().join("a store"));
    let path = &list_objects(&bucket, "versions")[0];
    let bytes = fs::read(path).unwrap();
    let (file_count, mut offset) = read_varint(&bytes, 12);
    for _ in 0..file_count {
        // Skip the name and the tail.
        for _ in 0..2 {
            let (length, start) = read_varint(&bytes, offset);
            offset = start + length;
        }
        let (size_bytes, end) = read_varint(&bytes, offset);
        if size_bytes == 0 {
            offset = end;
            continue;
        }
        let huge_size = [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x40];
        let content = [&bytes[..offset], &huge_size, &bytes[end..bytes.len() - 4]].concat();
        fs::write(path, append_checksum(content)).unwrap();
        assert_fails(Options::new().open_url(&url), "cannot confirm a file size");
        assert_fails(Options::new().verify_url(&url), "cannot confirm a file size");
        offset = read_varint(&bytes, end + 16).1;
    }
}

#[test]
fn a_publish_reuses_the_objects_of_format_1() {
    let (bucket, url) = create_bucket();
    copy_fixture("1-published", &bucket.path().join("a store"));
    let reader = Options::new().open_url(&url).unwrap();
    reader.checkpoint(bucket.path().join("db")).unwrap();
    let db =
        Options::new().background(skipstone::Background::Manual).open(bucket.path().join("db"));
    let db = db.unwrap();
    db.insert("a new key", "").unwrap();
    assert_eq!(db.publish(&url, Keep::Last(2)).unwrap().uploaded_files, 1);
    assert_eq!(read_published(&url), read_entries(&db));
    assert_eq!(read_published(format!("{url}?version=1")), read_entries(&reader));
}

#[test]
fn a_field_with_an_unknown_tag_is_skipped() {
    let ((bucket, url), db) = (create_bucket(), create_store(100, "value"));
    db.publish(&url, Keep::All).unwrap();
    let path = &list_objects(&bucket, "versions")[0];
    let bytes = fs::read(path).unwrap();
    fs::write(path, append_checksum([&bytes[..bytes.len() - 4], b"\x7F\x03new"].concat())).unwrap();
    assert_eq!(read_published(&url), read_entries(&db));
}
