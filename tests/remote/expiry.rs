//! Publishing values that expire. Unless a test gives it the store's clock, a reader's clock lags.

use std::time::Duration;

use skipstone::remote::Keep;
use skipstone::{Db, Options};

use crate::{
    TestClock, bucket_contains, create_bucket, create_manual_options, fill_store, format_key,
    publish_and_check,
};

const TTL: Duration = Duration::from_secs(10);

fn create_store_with_clock() -> (Db, TestClock) {
    let clock = TestClock::default();
    (clock.apply_to(create_manual_options()).open_in_memory().unwrap(), clock)
}

#[test]
fn no_expired_value_or_blob_is_uploaded() {
    let ((bucket, url), (db, clock)) = (create_bucket(), create_store_with_clock());
    db.insert_with_ttl("live", "live".repeat(3000), TTL * 2).unwrap();
    for prefix in ["flushed", "unflushed"] {
        db.insert_with_ttl(format!("{prefix} secret"), "secret", TTL).unwrap();
        db.insert_with_ttl(format!("{prefix} blob"), "secret".repeat(2000), TTL).unwrap();
        if prefix == "flushed" {
            db.flush().unwrap();
        }
    }
    let _snapshot = db.snapshot();
    clock.set_seconds(10);
    assert_eq!(publish_and_check(&db, &url, false).uploaded_bytes / 12_000, 1);
    assert!(!bucket_contains(&bucket, "secret"));

    let reader = clock.apply_to(Options::new()).open_url(&url).unwrap();
    assert!(reader.contains_key("live").unwrap());
    clock.set_seconds(20);
    assert!(!reader.contains_key("live").unwrap());
}

#[test]
fn an_expired_value_hides_an_older_published_value() {
    let ((bucket, url), (db, clock)) = (create_bucket(), create_store_with_clock());
    fill_store(&db, 5000, "value");
    publish_and_check(&db, &url, false);
    db.insert_with_ttl(format_key(10), "secret", TTL).and_then(|()| db.flush()).unwrap();
    clock.set_seconds(10);
    assert!((1..1000).contains(&publish_and_check(&db, &url, false).uploaded_bytes));
    assert!(!bucket_contains(&bucket, "secret"));
}

#[test]
fn only_an_expiry_creates_a_version_and_a_purge_removes_the_value() {
    for is_purged_copy in [false, true] {
        let ((bucket, url), (db, clock)) = (create_bucket(), create_store_with_clock());
        db.insert_with_ttl("inline", "secret", TTL).unwrap();
        db.insert_with_ttl("blob", "secret".repeat(2000), TTL).unwrap();
        db.insert_with_ttl("overwritten", "", TTL / 2).unwrap();
        db.insert("live", "")
            .and_then(|()| db.insert("other", ""))
            .and_then(|()| db.flush())
            .unwrap();
        if is_purged_copy {
            db.remove("other").unwrap();
        }
        publish_and_check(&db, &url, false);
        db.insert("overwritten", "").unwrap();
        publish_and_check(&db, &url, false);
        clock.set_seconds(9);
        assert!(!publish_and_check(&db, &url, false).is_new);

        clock.set_seconds(10);
        let published = publish_and_check(&db, &url, false);
        assert_eq!((published.is_new, published.uploaded_bytes), (true, 0));
        clock.set_seconds(100);
        assert!(!publish_and_check(&db, &url, false).is_new);

        publish_and_check(&db, &url, true);
        assert!(!bucket_contains(&bucket, "secret"));
    }
}

#[test]
fn a_checkpoint_with_an_earlier_time_gets_back_its_unexpired_value() {
    let ((bucket, url), (db, clock)) = (create_bucket(), create_store_with_clock());
    fill_store(&db, 10, "value");
    publish_and_check(&db, &url, false);
    db.insert_with_ttl(format_key(10), "expiring", TTL).and_then(|()| db.flush()).unwrap();
    db.checkpoint(bucket.path().join("older")).unwrap();
    clock.set_seconds(10);
    db.publish(&url, Keep::All).unwrap();

    clock.set_seconds(0);
    let older = clock.apply_to(create_manual_options()).open(bucket.path().join("older")).unwrap();
    assert_eq!(publish_and_check(&older, &url, false).uploaded_files, 1);
}
