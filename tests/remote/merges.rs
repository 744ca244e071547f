//! Publishing merge operands, and the entries that they apply to.

use skipstone::remote::{Keep, PublishOptions};
use skipstone::{Error, MergeOperator, Options};

use crate::{
    bucket_contains, create_bucket, create_manual_options, fill_store, format_key,
    publish_and_check, read_entries,
};

#[test]
fn operands_keep_the_entries_below_them_and_no_others() {
    let options = create_manual_options().merge_operator(MergeOperator::Append);
    let ((bucket, url), db) = (create_bucket(), options.open_in_memory().unwrap());
    db.insert("inline", "base").and_then(|()| db.insert("blob", "base".repeat(3000))).unwrap();
    let dead_keys = ["deleted", "overwritten", "range-deleted"];
    dead_keys.iter().for_each(|key| db.insert(key, "secret").unwrap());
    db.flush().unwrap();
    dead_keys.iter().for_each(|key| db.merge(key, "secret").unwrap());
    let mut snapshots = vec![db.snapshot()];
    db.remove("deleted").and_then(|()| db.insert("overwritten", "new")).unwrap();
    db.remove_prefix("range").unwrap();
    for operand in ["1", "2", "3"] {
        snapshots.push(db.snapshot());
        for key in dead_keys.into_iter().chain(["inline", "blob"]) {
            db.merge(key, operand).unwrap();
        }
        if operand == "2" {
            db.flush().unwrap();
        }
    }
    publish_and_check(&db, &url, false);
    assert!(!bucket_contains(&bucket, "secret"));
    let values =
        Options::new().open_url(&url).unwrap().get_many(["inline", "range-deleted"]).unwrap();
    assert_eq!(values, [Some("base123".into()), Some("123".into())]);
}

#[test]
fn a_merge_uploads_only_its_operand() {
    let options = create_manual_options().merge_operator(MergeOperator::Append);
    let ((_bucket, url), db) = (create_bucket(), options.open_in_memory().unwrap());
    fill_store(&db, 5000, "value");
    db.insert("blob", "base".repeat(3000)).and_then(|()| db.flush()).unwrap();
    publish_and_check(&db, &url, false);
    db.merge(format_key(10), "!").and_then(|()| db.merge("blob", "!")).unwrap();
    assert!(publish_and_check(&db, &url, true).uploaded_bytes < 1000);
}

#[test]
fn a_store_is_published_without_its_custom_operator() {
    let operator = MergeOperator::custom("join", |_, value, operands| {
        Ok(Vec::from_iter(value.into_iter().chain(operands.iter().copied())).join(&b','))
    });
    let (bucket, url) = create_bucket();
    let (options, path) =
        (create_manual_options().merge_operator(operator), bucket.path().join("db"));
    let db = options.open(&path).unwrap();
    db.insert("dead", "secret").and_then(|()| db.insert("inline", "base")).unwrap();
    db.insert("blob", "base".repeat(3000)).and_then(|()| db.close()).unwrap();

    // Without the operator, a compaction stores each operand above its base in one table.
    let db = create_manual_options().open(&path).unwrap();
    for operand in ["1", "2"] {
        db.merge("inline", operand).and_then(|()| db.merge("blob", operand)).unwrap();
    }
    db.compact().and_then(|()| db.remove("dead")).unwrap();
    db.flush().and_then(|()| db.publish(&url, Keep::All)).and_then(|_| db.close()).unwrap();
    assert!(!bucket_contains(&bucket, "secret"));
    assert!(Options::new().verify_url(&url).unwrap().is_sound());
    let result = Options::new().open_url(&url).unwrap().get("inline");
    assert!(matches!(result, Err(Error::Merge { .. })), "{result:?}");

    let (db, reader) = (options.open(&path).unwrap(), options.open_url(&url).unwrap());
    assert_eq!(reader.get("inline").unwrap().unwrap(), "base,1,2");
    assert_eq!(read_entries(&reader), read_entries(&db));
    let published = db.publish_with_options(&url, &PublishOptions::new().purge(true)).unwrap();
    assert_eq!(published.uploaded_files, 0);
}
