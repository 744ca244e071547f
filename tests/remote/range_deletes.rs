//! Publishing range deletes, also of ingested tables.

use skipstone::remote::Keep;
use skipstone::{Db, Options};

use crate::{
    bucket_contains, create_bucket, create_manual_options, fill_store, format_key,
    publish_and_check,
};

/// One table, with the even keys below 10,000.
fn create_flushed_store() -> Db {
    let db = create_manual_options().open_in_memory().unwrap();
    fill_store(&db, 5000, "value");
    db
}

#[test]
fn a_first_publish_uploads_no_range_deleted_value_and_no_bound() {
    for is_flushed in [false, true] {
        let ((bucket, url), db) =
            (create_bucket(), create_manual_options().open_in_memory().unwrap());
        for (key, value) in [("a", "live"), ("secret 1", "secret"), ("z", "live")] {
            db.insert(key, value).unwrap();
        }
        db.insert("secret 2", "secret".repeat(2000)).and_then(|()| db.flush()).unwrap();
        db.insert("secret 3", "secret".repeat(2000)).unwrap();
        let _snapshot = db.snapshot();
        db.remove_prefix("secret").unwrap();
        if is_flushed {
            db.flush().unwrap();
        }
        assert_eq!(publish_and_check(&db, &url, false).files, 1);
        assert!(!bucket_contains(&bucket, "secret"));
    }
}

#[test]
fn a_range_delete_uploads_no_object_and_a_purge_removes_its_values_and_bounds() {
    for is_purged_copy in [false, true] {
        let ((bucket, url), db) = (create_bucket(), create_flushed_store());
        if is_purged_copy {
            db.remove(format_key(0)).unwrap();
        }
        publish_and_check(&db, &url, false);
        db.remove_range(format_key(4000)..format_key(6000) + " bound").unwrap();
        let published = publish_and_check(&db, &url, false);
        assert_eq!((published.is_new, published.uploaded_bytes), (true, 0));
        assert!(bucket_contains(&bucket, "bound") && bucket_contains(&bucket, "value 5000"));
        assert_eq!(Options::new().open_url(&url).unwrap().get(format_key(5000)).unwrap(), None);

        publish_and_check(&db, &url, true);
        assert!(!bucket_contains(&bucket, "bound") && !bucket_contains(&bucket, "value 5000"));
    }
}

#[test]
fn a_range_tombstone_that_hides_no_published_entry_is_not_published() {
    let ((bucket, url), db) = (create_bucket(), create_flushed_store());
    publish_and_check(&db, &url, false);
    db.remove_prefix(format_key(11) + " secret").unwrap();
    db.remove_range(format_key(20)..format_key(20) + " secret").unwrap();
    db.insert(format_key(20), "new").unwrap();
    publish_and_check(&db, &url, false);
    assert!(!bucket_contains(&bucket, "secret"));
}

#[test]
fn a_range_deleted_table_leaves_the_version() {
    let ((bucket, url), db) = (create_bucket(), create_flushed_store());
    publish_and_check(&db, &url, false);
    db.remove_prefix("key").unwrap();
    assert_eq!(publish_and_check(&db, &url, false).files, 0);
    assert!(!bucket_contains(&bucket, "key0"));
}

#[test]
fn a_published_range_tombstone_hides_no_later_write_in_a_purged_copy() {
    let ((bucket, url), db) = (create_bucket(), create_flushed_store());
    publish_and_check(&db, &url, false);
    db.insert(format_key(11), "secret").unwrap();
    let _snapshot = db.snapshot();
    db.remove_range(format_key(10)..format_key(20)).unwrap();
    db.insert(format_key(12), "new").and_then(|()| db.flush()).unwrap();
    assert!(publish_and_check(&db, &url, false).uploaded_bytes < 1000);
    assert!(!bucket_contains(&bucket, "secret"));
    assert_eq!(Options::new().open_url(&url).unwrap().get(format_key(12)).unwrap().unwrap(), "new");
}

#[test]
fn an_ingested_table_is_ordered_against_range_tombstones() {
    for is_purged_copy in [false, true] {
        let ((_bucket, url), db) = (create_bucket(), create_flushed_store());
        publish_and_check(&db, &url, false);
        db.remove_range(format_key(100)..format_key(300)).unwrap();
        db.ingest((150..250).map(|number| (format_key(number), "ingested"))).unwrap();
        if is_purged_copy {
            db.remove(format_key(151)).unwrap();
        }
        assert_eq!(publish_and_check(&db, &url, false).uploaded_files, 1);
        db.remove_range(format_key(200)..format_key(210)).unwrap();
        assert_eq!(publish_and_check(&db, &url, false).uploaded_files, 0);
    }
}

/// The copy holds the same entries as the fork's table, but at a sequence that the fork has not reached.
#[test]
fn a_purged_copy_with_another_base_sequence_is_not_reused() {
    let ((bucket, url), db) = (create_bucket(), create_manual_options().open_in_memory().unwrap());
    for (name, write_count) in [("left", 100), ("right", 1)] {
        db.checkpoint(bucket.path().join(name)).unwrap();
        let fork = create_manual_options().open(bucket.path().join(name)).unwrap();
        (0..write_count).for_each(|_| fork.insert("live", "value").unwrap());
        fork.insert("dead", "").and_then(|()| fork.flush()).unwrap();
        fork.remove("dead").and_then(|()| fork.publish(&url, Keep::All)).unwrap();
        assert_eq!(Options::new().open_url(&url).unwrap().get("live").unwrap().unwrap(), "value");
    }
}
