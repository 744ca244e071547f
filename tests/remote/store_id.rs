//! A publish does not replace another store by accident.

use std::fs::{self, Permissions};
use std::path::PathBuf;

use skipstone::remote::Keep;
use skipstone::{Db, Error, Options};
use tempfile::TempDir;

use crate::{
    assert_fails, copy_fixture, create_bucket, create_store, list_objects, list_tree, read_entries,
    read_published, replace_store, run_command,
};

/// The permissions of each path at the URL, and the content of each file.
fn read_bucket(bucket: &TempDir) -> Vec<(Permissions, Option<Vec<u8>>, PathBuf)> {
    let read_path = |path| (fs::metadata(&path).unwrap().permissions(), fs::read(&path).ok(), path);
    list_tree(&bucket.path().join("a store")).into_iter().map(read_path).collect()
}

/// The store IDs in `text`, which have 32 hexadecimal digits.
fn find_store_ids(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() == 32).collect()
}

fn open_format_1_store(bucket: &TempDir) -> Db {
    copy_fixture("1", &bucket.path().join("format 1"));
    Options::new().read_only(true).open(bucket.path().join("format 1")).unwrap()
}

#[test]
fn another_store_is_refused_unless_it_is_to_replace_the_published_one() {
    let (bucket, url) = create_bucket();
    // The second store is in memory, so its publish would restrict the first one's permissions.
    let (first, second) = (Db::open(bucket.path().join("db")).unwrap(), create_store(100, "new"));
    first.insert("key", "old").and_then(|()| first.publish(&url, Keep::All)).unwrap();
    let before = read_bucket(&bucket);
    let outcome = second.publish(&url, Keep::Last(1));
    assert!(matches!(outcome, Err(Error::Remote { .. })), "{outcome:?}");
    assert_fails(outcome, "`PublishOptions::replace`");
    assert!(read_bucket(&bucket) == before);

    assert_eq!(replace_store(&second, &url, Keep::All).unwrap().version, 2);
    assert_eq!(read_published(&url), read_entries(&second));
    assert_eq!(read_published(format!("{url}?version=1")), read_entries(&first));
    assert!(!second.publish(&url, Keep::All).unwrap().is_new);
    assert_fails(first.publish(&url, Keep::All), "holds the store with ID");
}

#[test]
fn copies_of_the_published_store_are_accepted() {
    let ((bucket, url), db) = (create_bucket(), create_store(100, "value"));
    let paths =
        ["checkpoint", "backup", "salvage", "download"].map(|name| bucket.path().join(name));
    db.publish(&url, Keep::All).unwrap();
    db.checkpoint(&paths[0]).unwrap();
    db.backup(&paths[1]).unwrap();
    Options::new().salvage(&paths[0], &paths[2]).unwrap();
    Options::new().open_url(&url).unwrap().checkpoint(&paths[3]).unwrap();
    for (index, path) in paths.iter().enumerate() {
        let copy = Db::open(path).unwrap();
        copy.insert("copy", index.to_string()).unwrap();
        copy.publish(&url, Keep::Last(1)).unwrap();
        assert_eq!(read_published(&url), read_entries(&copy));
    }
}

#[test]
fn a_version_without_an_id_accepts_any_store() {
    let ((bucket, url), db) = (create_bucket(), create_store(100, "value"));
    copy_fixture("1-published", &bucket.path().join("a store"));
    assert_eq!(open_format_1_store(&bucket).publish(&url, Keep::All).unwrap().version, 2);
    assert_eq!(db.publish(&url, Keep::All).unwrap().version, 3);
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn a_source_without_an_id_is_refused_by_a_version_with_one() {
    let (bucket, url) = create_bucket();
    create_store(100, "value").publish(&url, Keep::All).unwrap();
    let db = open_format_1_store(&bucket);
    assert_fails(db.publish(&url, Keep::All), "has format 1 and no ID");
    replace_store(&db, &url, Keep::All).unwrap();
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn an_earlier_version_gives_the_id_if_the_latest_is_corrupt() {
    let ((bucket, url), db) = (create_bucket(), create_store(100, "value"));
    db.publish(&url, Keep::All).unwrap();
    db.insert("key", "").and_then(|()| db.publish(&url, Keep::All)).unwrap();
    fs::write(&list_objects(&bucket, "versions")[1], "corrupt").unwrap();
    assert_fails(create_store(100, "").publish(&url, Keep::Last(1)), "holds the store with ID");
    assert_eq!(db.publish(&url, Keep::Last(1)).unwrap().version, 3);
}

#[test]
fn the_command_names_both_ids_and_the_replace_flag() {
    let (bucket, url) = create_bucket();
    let run = |arguments: &[&str]| {
        let output = run_command(&bucket, arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let expected_ids = ["first", "second"].map(|name| {
        run(&["put", name, "key", name]);
        let manifest = run(&["inspect", &format!("{name}/MANIFEST")]);
        find_store_ids(&manifest[manifest.find("store id").unwrap()..])[0].to_owned()
    });
    run(&["publish", "first", &url]);
    let output = run_command(&bucket, &["publish", "second", &url, "--purge"]);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains("`--replace`"), "{message}");
    assert_eq!(find_store_ids(&message), expected_ids);
    assert_eq!(read_published(&url)[0].1, "first");

    run(&["publish", "second", &url, "--replace"]);
    assert_eq!(read_published(&url)[0].1, "second");
}
