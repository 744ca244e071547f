//! No uploaded object holds a deleted or overwritten value, and unchanged tables are still reused.

use std::fs;

use skipstone::remote::{Keep, PublishOptions};
use skipstone::{Background, Db, FilterKind, Options};

use crate::{
    bucket_contains, copy_fixture, create_bucket, create_store, format_key, read_entries,
    read_published, replace_store, run_command,
};

/// A store that never compacts, so that dead entries stay in their tables.
fn create_manual_store() -> Db {
    Options::new().background(Background::Manual).open_in_memory().unwrap()
}

#[test]
fn a_first_publish_uploads_no_dead_key_or_value() {
    let ((bucket, url), db) = (create_bucket(), create_manual_store());
    let [cleared, removed] = ["cleared", "secret name"].map(|name| db.keyspace(name).unwrap());
    for keyspace in [&cleared, &removed] {
        keyspace.insert("secret key", "secret value").unwrap();
    }
    for key in ["0 secret first key", "overwritten", "unflushed", "z secret last key"] {
        db.insert(key, "secret value").unwrap();
    }
    db.insert("live", "live value").and_then(|()| db.flush()).unwrap();

    db.insert("under a snapshot", "secret value").unwrap();
    let _snapshot = db.snapshot();
    for key in ["under a snapshot", "overwritten"] {
        db.insert(key, "new value").unwrap();
    }
    db.remove("0 secret first key").and_then(|()| db.flush()).unwrap();
    db.remove("z secret last key").and_then(|()| db.remove("unflushed")).unwrap();
    cleared.insert("unflushed", "secret value").and_then(|()| cleared.clear()).unwrap();
    db.remove_keyspace("secret name").unwrap();

    let local_tables = Vec::from_iter(db.tables().iter().map(|table| table.id));
    db.publish(&url, Keep::All).unwrap();
    assert!(!bucket_contains(&bucket, "secret") && bucket_contains(&bucket, "live value"));
    assert_eq!(read_published(&url), read_entries(&db));
    assert!(db.tables().iter().map(|table| table.id).eq(local_tables));
}

#[test]
fn a_snapshot_s_older_value_is_not_uploaded() {
    let ((bucket, url), db) = (create_bucket(), create_manual_store());
    db.insert("key", "secret value").unwrap();
    let _snapshot = db.snapshot();
    db.insert("key", "new value").and_then(|()| db.flush()).unwrap();
    db.publish(&url, Keep::All).unwrap();
    assert!(!bucket_contains(&bucket, "secret"));
}

#[test]
fn a_value_in_a_history_block_is_not_uploaded() {
    let options = Options::new().background(Background::Manual).blob_threshold_bytes(1 << 20);
    let ((bucket, url), db) = (create_bucket(), options.open_in_memory().unwrap());
    // This value exceeds half a data block, so only a history handle follows the newest entry.
    db.insert("key", "secret value".repeat(1000)).unwrap();
    let snapshot = db.snapshot();
    db.insert("key", "new value").and_then(|()| db.flush()).unwrap();
    assert!(snapshot.get("key").unwrap().unwrap().starts_with(b"secret"));
    db.publish(&url, Keep::All).unwrap();
    assert!(!bucket_contains(&bucket, "secret"));
    assert_eq!(read_published(&url), read_entries(&db));
}

/// The fixture's tables have filter files, and hash keys without a seed. Their purged copies do not.
#[test]
fn purged_copies_of_format_1_tables_answer_point_lookups() {
    let (bucket, url) = create_bucket();
    let directory = &bucket.path().join("db");
    copy_fixture("1", directory);
    let publish_and_compare = |db: &Db| {
        let options = &PublishOptions::new().purge(true);
        db.publish_with_options(&url, options).unwrap();
        assert!(!db.publish_with_options(&url, options).unwrap().is_new);
        let (reader, entries) = (Options::new().open_url(&url).unwrap(), read_entries(db));
        assert!(!entries.is_empty() && read_published(&url) == entries);
        for (key, value) in entries {
            assert_eq!(reader.get(key).unwrap(), Some(value));
        }
    };
    publish_and_compare(&Options::new().read_only(true).open(directory).unwrap());

    let db = Options::new().background(Background::Manual).open(directory).unwrap();
    read_entries(&db).into_iter().step_by(3).for_each(|(key, _)| db.remove(key).unwrap());
    publish_and_compare(&db);
}

#[test]
fn a_purged_copy_is_reused_and_only_required_tombstones_are_uploaded() {
    let ((bucket, url), db) = (create_bucket(), create_store(5000, "value"));
    db.insert("secret key", "").and_then(|()| db.compact()).unwrap();
    db.remove("secret key").unwrap();
    let first = db.publish(&url, Keep::All).unwrap();
    assert!(!db.publish(&url, Keep::All).unwrap().is_new);

    db.remove(format_key(9998)).unwrap();
    let second = db.publish(&url, Keep::All).unwrap();
    assert!(second.uploaded_files == 1 && second.uploaded_bytes < first.uploaded_bytes / 100);
    assert!(!bucket_contains(&bucket, "secret"));
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn an_older_checkpoint_gets_back_the_keys_that_a_purged_copy_lacks() {
    let ((bucket, url), db) = (create_bucket(), create_store(500, "value"));
    db.checkpoint(bucket.path().join("older")).unwrap();
    db.remove(format_key(10)).and_then(|()| db.publish(&url, Keep::All)).unwrap();
    let older = Db::open(bucket.path().join("older")).unwrap();
    assert_eq!(older.publish(&url, Keep::All).unwrap().uploaded_files, 1);
    assert_eq!(read_published(&url), read_entries(&older));
}

#[test]
fn a_purged_copy_of_another_table_with_the_same_id_is_not_reused() {
    let (_bucket, url) = create_bucket();
    for value in ["left", "right"] {
        let db = create_manual_store();
        db.insert("dead", "").and_then(|()| db.insert("live", value)).unwrap();
        db.flush().and_then(|()| db.remove("dead")).unwrap();
        replace_store(&db, &url, Keep::All).unwrap();
        assert_eq!(read_published(&url), read_entries(&db));
    }
}

#[test]
fn a_refilter_reaches_a_purged_copy_as_a_filter_file() {
    let (bucket, url) = create_bucket();
    create_store(20_000, "value").checkpoint(bucket.path().join("db")).unwrap();
    let options = Options::new().filter(FilterKind::Ribbon).background(Background::Manual);
    let db = options.open(bucket.path().join("db")).unwrap();
    (0..40_000).step_by(500).for_each(|number| db.remove(format_key(number)).unwrap());
    let first = db.publish(&url, Keep::All).unwrap();
    let second = db.refilter().and_then(|()| db.publish(&url, Keep::All)).unwrap();
    assert!((1..first.uploaded_bytes / 10).contains(&second.uploaded_bytes));
    assert!(!db.publish(&url, Keep::All).unwrap().is_new);

    let tables = Options::new().open_url(&url).unwrap().tables();
    assert!(tables.iter().all(|table| table.filter == Some(FilterKind::Ribbon)));
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn the_purge_flag_removes_a_published_value() {
    let (bucket, url) = create_bucket();
    let run = |arguments: &[&str]| {
        let output = run_command(&bucket, arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run(&["put", "db", "live", "live value"]);
    run(&["put", "db", "secret key", "secret value"]);
    run(&["publish", "db", &url]);
    run(&["delete", "db", "secret key"]);
    run(&["publish", "db", &url, "--purge", "--keep", "2"]);
    assert_eq!(read_published(format!("{url}?version=1")).len(), 2);

    let incomplete_upload = bucket.path().join(format!("a store/files/{:032x}-1#1", 7));
    fs::write(incomplete_upload, "secret value").unwrap();
    run(&["publish", "db", &url, "--purge"]);
    assert!(!bucket_contains(&bucket, "secret"));
    assert_eq!(read_published(&url).len(), 1);
}
