//! What needs no server: versions, corruption and bad input, at `file://` URLs.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use skipstone::remote::{Keep, Location};
use skipstone::{Allocation, Db, Error, FilterKind, Options};

use crate::{
    OPEN_REQUEST_COUNT, assert_fails, create_bucket, create_options, create_store, fill_store,
    format_key, list_objects, read_entries, read_published,
};

#[test]
fn old_versions_stay_readable_until_they_are_removed() {
    let ((directory, url), db) = (create_bucket(), create_store(2000, "first"));
    let (first, old) = (db.publish(&url, Keep::All).unwrap(), read_entries(&db));
    assert_eq!((first.version, first.uploaded_files), (1, db.metrics().tables));
    assert!(!db.publish(&url, Keep::Last(1)).unwrap().is_new);
    let foreign_file = directory.path().join("a store/files/12-1");
    fs::write(&foreign_file, "not the store's").unwrap();

    fill_store(&db, 2000, "second");
    db.compact().and_then(|()| db.publish(&url, Keep::Last(2))).unwrap();
    let reader = Options::new().open_url(format!("{url}?version=1")).unwrap();
    assert_eq!(
        (read_published(format!("{url}?version=1")), read_published(&url)),
        (old, read_entries(&db))
    );
    assert!(matches!(reader.insert("a", "b"), Err(Error::ReadOnly)));

    db.insert("only in the memtable", "").unwrap();
    let third = db.publish(&url, Keep::Last(2)).unwrap();
    assert_eq!(
        (third.uploaded_files, third.removed_versions, third.removed_files),
        (1, 1, first.files)
    );
    assert_eq!(read_published(&url), read_entries(&db));
    assert_fails(Options::new().open_url(format!("{url}?version=1")), "no version 1, only 2 to 3");
    assert_fails(reader.get(format_key(2)), "the object is missing");
    assert_fails(reader.iter().next().unwrap(), "the object is missing");
    assert!(foreign_file.exists());
}

#[test]
fn a_fork_is_not_confused_with_its_parent() {
    let ((directory, url), parent) = (create_bucket(), create_store(500, "shared"));
    let forks = ["left", "rite"].map(|name| {
        parent.checkpoint(directory.path().join(name)).unwrap();
        let fork = Db::open(directory.path().join(name)).unwrap();
        fork.insert("side", name).and_then(|()| fork.flush()).map(|()| fork).unwrap()
    });
    assert_eq!(forks[0].tables()[0].id, forks[1].tables()[0].id);
    forks[0].publish(&url, Keep::All).unwrap();
    assert_eq!(forks[1].publish(&url, Keep::All).unwrap().uploaded_files, 1);
    assert_eq!(read_published(&url), read_entries(&forks[1]));
}

#[test]
fn a_refilter_uploads_only_filters_and_an_open_fetches_only_those_that_it_uses() {
    let (directory, url) = create_bucket();
    create_store(20_000, "").checkpoint(directory.path().join("db")).unwrap();
    let options = Options::new().filter(FilterKind::Ribbon).allocation(Allocation::Monkey);
    let db = options.open(directory.path().join("db")).unwrap();
    let first = db.publish(&url, Keep::All).unwrap();
    let second = db.refilter().and_then(|()| db.publish(&url, Keep::All)).unwrap();
    assert!((1..first.uploaded_bytes / 10).contains(&second.uploaded_bytes));

    let open = |limit| Options::new().filter_memory_bytes(limit).open_url(&url).unwrap().metrics();
    let (with, without) = (open(None), open(Some(0)));
    assert_eq!(with.filter_bytes, db.metrics().filter_bytes);
    assert_eq!(with.received_bytes - without.received_bytes, with.filter_bytes);
    assert_eq!(
        (with.requests, without.requests),
        (OPEN_REQUEST_COUNT + second.files, OPEN_REQUEST_COUNT + first.files)
    );
}

#[test]
fn a_file_that_is_missing_or_is_short_is_an_error_until_the_next_publish() {
    let ((directory, url), db) = (create_bucket(), create_store(2000, ""));
    for (corruption, cause) in [(None, "the object is missing"), (Some(100), "cannot use")] {
        db.publish(&url, Keep::Last(1)).unwrap();
        let object = &list_objects(&directory, "files")[0];
        corruption
            .map_or_else(|| fs::remove_file(object), |len| fs::write(object, vec![0; len]))
            .unwrap();
        assert_fails(Options::new().open_url(&url), cause);
        assert_fails(Options::new().verify_url(&url), cause);
        assert_eq!(db.publish(&url, Keep::Last(1)).unwrap().uploaded_files, 1);
        assert_eq!(read_published(&url), read_entries(&db));
    }
}

#[test]
fn no_changed_byte_gives_a_wrong_answer() {
    let ((directory, url), db) = (create_bucket(), create_options(1024).open_in_memory().unwrap());
    fill_store(&db, 6, "");
    db.publish(&url, Keep::All).unwrap();
    let read = || Options::new().open_url(&url)?.iter().collect::<Result<Vec<_>, _>>();
    for (object, is_version) in [
        (&list_objects(&directory, "files")[0], false),
        (&list_objects(&directory, "versions")[0], true),
    ] {
        let valid = fs::read(object).unwrap();
        for (offset, reseal) in (0..valid.len()).flat_map(|at| [(at, false), (at, is_version)]) {
            let mut bytes = valid.clone();
            bytes[offset] ^= 0x81;
            if reseal {
                let (content, crc) = bytes.split_last_chunk_mut().unwrap();
                *crc = crc32fast::hash(content).to_le_bytes();
            }
            fs::write(object, bytes).unwrap();
            match read() {
                Ok(entries) => {
                    assert!(entries == read_entries(&db) && (reseal || !is_version), "{offset}")
                }
                Err(error) => assert!(reseal || matches!(error, Error::Corrupt { .. }), "{error}"),
            }
        }
        fs::write(object, valid).unwrap();
    }
    fs::write(&list_objects(&directory, "versions")[0], "corrupt").unwrap();
    db.publish(&url, Keep::Last(2)).unwrap();
    assert_eq!(read_published(&url), read_entries(&db));
}

#[test]
fn every_call_works_inside_an_async_runtime() {
    let ((_directory, url), db) = (create_bucket(), create_store(500, ""));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        db.publish(&url, Keep::Last(1)).unwrap();
        assert_eq!(read_published(&url), read_entries(&db));
    });
}

#[test]
fn a_bad_url_or_variable_is_refused_and_not_repeated() {
    let (db, (_directory, url)) = (create_store(100, ""), create_bucket());
    assert_fails(Options::new().open_url(&url), "nothing has been published there");
    assert_fails(db.publish(&url, Keep::Last(0)), "at least 1");
    assert_fails(db.publish(format!("{url}?version=1"), Keep::All), "omit ?version");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = &format!("http://{}", listener.local_addr().unwrap())[..];
    let valid = [
        ("AWS_ENDPOINT_URL", own),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
    ];
    let with_password = &own.replace("//", "//id:hunter2@")[..];
    for (url, variable, cause) in [
        ("s3://id:hunter2@stores/a", valid[0], "credentials go in"),
        ("s3://stores/a?signature=hunter2", valid[0], "only ?version"),
        ("s3:/stores", valid[0], "s3://BUCKET/PATH"),
        ("file://hunter2", valid[0], "file:///DIRECTORY"),
        ("file:hunter2", valid[0], "file:///DIRECTORY"),
        ("s3://stores/a//b", valid[0], "`//`"),
        ("s3://stores/a/../b", valid[0], "`..`"),
        ("s3://stores/a?hunter2?version=1", valid[0], "only ?version"),
        ("s3://stores/a", ("AWS_READ_TIMEOUT", "hunter2"), "AWS_READ_TIMEOUT is malformed"),
        ("hunter2", valid[0], "s3://BUCKET/PATH"),
        ("s3://stores/a", ("AWS_ENDPOINT_URL", with_password), "AWS_ENDPOINT_URL is malformed"),
        ("s3://stores/a", ("AWS_SESSION_TOKEN", "hunter2\nb"), "AWS_SESSION_TOKEN is malformed"),
        ("s3://stores/a", ("AWS_REGION", "eu west"), "AWS_REGION is malformed"),
    ] {
        let location = Location::with_variables(url, [&valid[..], &[variable]].concat());
        let error = Options::new().open_url(&location).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!format!("{error} {error:?} {location:?}").contains("hunter2"));
    }

    // Were a metadata address asked, it would be this one.
    let none = [valid[0], ("AWS_METADATA_ENDPOINT", own), ("AWS_ACCESS_KEY_ID", " ")];
    assert_fails(
        Options::new().open_url(Location::with_variables("s3://stores/a", none)),
        "no credentials",
    );
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
