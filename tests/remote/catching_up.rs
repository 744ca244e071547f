//! A reader of a URL moves to later versions.

use skipstone::Options;
use skipstone::remote::Keep;

use crate::{
    create_bucket, create_manual_options, create_store, format_key, read_entries, replace_store,
};

#[test]
fn catch_up_keeps_the_cache_and_fetches_only_the_new_tables() {
    let (db, (_bucket, url)) = (create_store(5000, "value"), create_bucket());
    db.compact().and(db.publish(&url, Keep::All)).unwrap();
    let reader = Options::new().open_url(&url).unwrap();
    let pinned = Options::new().open_url(format!("{url}?version=1")).unwrap();
    let count_requests = |work: &dyn Fn()| {
        reader.reset_metrics();
        work();
        reader.metrics().requests
    };
    let read_keys = || (0..3).for_each(|_| assert!(reader.contains_key(format_key(2)).unwrap()));
    assert!(reader.tables().len() > 1 && count_requests(&read_keys) > 0);
    // The listing, the hint and the absent successor.
    assert_eq!(count_requests(&|| reader.catch_up().unwrap()), 3);

    let snapshot = reader.snapshot();
    db.insert("new", "value").and(db.publish(&url, Keep::All)).unwrap();
    // Also the new version, and its one new table.
    assert_eq!(count_requests(&|| reader.catch_up().unwrap()), 5);
    assert_eq!(count_requests(&read_keys), 0);
    assert!(read_entries(&reader) == read_entries(&db));
    pinned.catch_up().unwrap();
    assert!(!snapshot.contains_key("new").unwrap() && !pinned.contains_key("new").unwrap());
}

/// Both stores have a table and a blob file of the same name, with a blob at the same address.
#[test]
fn catch_up_to_a_replaced_store_serves_nothing_from_the_old_one() {
    let (_bucket, url) = create_bucket();
    let publish_value = |byte: u8| {
        let db = create_manual_options().open_in_memory().unwrap();
        db.insert("blob", [byte; 5000]).and(db.insert("inline", [byte])).unwrap();
        replace_store(&db, &url, Keep::All).unwrap();
    };
    publish_value(1);
    let reader = Options::new().open_url(&url).unwrap();
    let snapshot = reader.snapshot();
    (0..3).for_each(|_| assert_eq!(reader.get("blob").unwrap().unwrap()[0], 1));
    publish_value(2);
    reader.catch_up().unwrap();
    for key in ["blob", "inline"] {
        assert_eq!(
            [reader.get(key), snapshot.get(key)].map(|value| value.unwrap().unwrap()[0]),
            [2, 1]
        );
    }
}
