//! A `file://` publish is never more readable than its source store.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use skipstone::remote::Keep;
use skipstone::{Db, Options};

use crate::{create_bucket, create_store, list_tree, read_entries, read_published};

fn get_mode(path: &Path) -> Option<u32> {
    Some(fs::metadata(path).ok()?.permissions().mode() & 0o777)
}

fn set_modes(root: &Path, directory_mode: u32, file_mode: u32) {
    for path in list_tree(root) {
        let mode = if path.is_dir() { directory_mode } else { file_mode };
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
}

#[track_caller]
fn assert_modes(root: &Path, directory_mode: u32, file_mode: u32) {
    for path in list_tree(root) {
        let expected = if path.is_dir() { directory_mode } else { file_mode };
        assert_eq!(get_mode(&path), Some(expected), "{path:?}");
    }
}

fn create_source(directory: &Path, directory_mode: u32, file_mode: u32) -> Db {
    create_store(5000, "value").checkpoint(directory).unwrap();
    set_modes(directory, directory_mode, file_mode);
    Options::new().read_only(true).open(directory).unwrap()
}

#[test]
fn a_publish_takes_the_modes_of_its_source_at_every_moment() {
    for (directory_mode, file_mode, expected_file_mode) in
        [(0o700, 0o644, 0o600), (0o750, 0o640, 0o640), (0o755, 0o600, 0o600), (0o755, 0o644, 0o644)]
    {
        let (bucket, url) = create_bucket();
        let db = create_source(&bucket.path().join("db"), directory_mode, file_mode);
        let root = &bucket.path().join("a store");
        thread::scope(|scope| {
            let publisher = scope.spawn(|| db.publish(&url, Keep::All).unwrap());
            while !publisher.is_finished() {
                for path in list_tree(root) {
                    let Ok(metadata) = fs::metadata(&path) else { continue };
                    let allowed =
                        if metadata.is_dir() { directory_mode } else { expected_file_mode };
                    assert_eq!(metadata.permissions().mode() & 0o777 & !allowed, 0, "{path:?}");
                }
            }
        });
        assert_modes(root, directory_mode, expected_file_mode);
        assert_eq!(read_published(&url), read_entries(&db));
    }
}

#[test]
fn an_in_memory_store_is_published_privately() {
    let (bucket, url) = create_bucket();
    create_store(100, "value").publish(&url, Keep::All).unwrap();
    assert_modes(&bucket.path().join("a store"), 0o700, 0o600);
}

#[test]
fn a_publish_restricts_earlier_objects_but_no_foreign_file() {
    let (bucket, url) = create_bucket();
    let db = create_source(&bucket.path().join("db"), 0o700, 0o600);
    let root = &bucket.path().join("a store");
    db.publish(&url, Keep::All).unwrap();
    set_modes(root, 0o755, 0o644);
    db.publish(&url, Keep::All).unwrap();
    assert_modes(root, 0o700, 0o600);

    fs::write(root.join("index.html"), "").unwrap();
    set_modes(root, 0o755, 0o644);
    db.publish(&url, Keep::All).unwrap();
    assert_modes(&root.join("files"), 0o700, 0o600);
    assert_eq!((get_mode(root), get_mode(&root.join("index.html"))), (Some(0o755), Some(0o644)));
}
