//! Servers that list too little, redirect, fail late, or ignore a condition.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};
use skipstone::remote::{Keep, Location, PublishOptions};
use skipstone::{Db, Options};

use crate::proxy::{Action, Proxy, new_url};
use crate::{assert_fails, create_store, format_key, read_entries, read_published, replace_store};

/// Publishes a different store as each of `count` versions, and returns the stores.
fn publish_versions(location: &Location, count: usize, keep: Keep) -> Vec<Db> {
    let stores = Vec::from_iter((0..count).map(|index| create_store(100, &index.to_string())));
    stores.iter().for_each(|db| _ = replace_store(db, location, keep).unwrap());
    stores
}

/// Makes every listing show only the versions `numbers`, and the files too unless `hides_files`.
fn fake_listings(proxy: &Proxy, url: &str, numbers: &[u64], hides_files: bool) {
    let prefix = url.rsplit('/').next().unwrap();
    let keys =
        Vec::from_iter(numbers.iter().map(|number| format!("{prefix}/versions/{number:010}")));
    proxy.set_rule(move |_, line| match line.contains("list-type") {
        true if line.contains("versions") => Action::List(keys.clone()),
        true if hides_files => Action::List(Vec::new()),
        _ => Action::Pass,
    });
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_short_or_lagging_listing_misleads_no_reader_or_publisher() {
    let (direct, proxy) = (Proxy::new(), Proxy::new());
    for keep in [Keep::All, Keep::Last(1)] {
        for (listed_numbers, hides_files) in [(&[][..], true), (&[1], false), (&[1, 2, 3], true)] {
            let url = &new_url();
            let stores = publish_versions(&direct.location(url), 3, keep);
            fake_listings(&proxy, url, listed_numbers, hides_files);
            assert_eq!(read_published(proxy.location(url)), read_entries(&stores[2]));

            let (db, old_entries) = (&stores[2], read_entries(&stores[2]));
            db.insert("new", "").unwrap();
            let published = db.publish(proxy.location(url), Keep::Last(2)).unwrap();
            assert_eq!((published.version, published.uploaded_files), (4, 1));
            assert_eq!(read_published(direct.location(url)), read_entries(db));
            let open_version = |number| direct.location(&format!("{url}?version={number}"));
            assert_eq!(read_published(open_version(3)), old_entries);
            assert_fails(Options::new().open_url(open_version(2)), "only 3 to 4");
        }
    }
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_short_listing_does_not_hide_a_version_whose_publisher_died_before_the_hint() {
    let (proxy, url) = (Proxy::new(), &new_url());
    publish_versions(&proxy.location(url), 1, Keep::All);
    let (db, has_committed) = (create_store(100, "new"), OnceLock::new());
    proxy.set_rule(move |_, line| {
        if has_committed.get().is_some() {
            return Action::Refuse("403 Forbidden");
        }
        if line.starts_with("PUT") && line.contains("/versions/") {
            has_committed.set(()).unwrap();
        }
        Action::Pass
    });
    assert_fails(replace_store(&db, proxy.location(url), Keep::All), "403");
    fake_listings(&proxy, url, &[1], false);
    assert_eq!(read_published(proxy.location(url)), read_entries(&db));
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_404_for_a_kept_version_prevents_all_removal() {
    let (direct, proxy) = (Proxy::new(), Proxy::new());
    for missing_number in [2, 3, 4] {
        let url = &new_url();
        let mut stores = publish_versions(&direct.location(url), 3, Keep::All);
        proxy.set_rule(move |_, line| {
            match line.starts_with("GET") && line.contains(&format!("/{missing_number:010}")) {
                true => Action::Refuse("404 Not Found"),
                false => Action::Pass,
            }
        });
        stores.push(create_store(100, "new"));
        let published = replace_store(&stores[3], proxy.location(url), Keep::Last(3)).unwrap();
        assert_eq!(published.unreadable_version, Some(missing_number));
        for (db, number) in stores.iter().zip(1..) {
            let location = direct.location(&format!("{url}?version={number}"));
            assert_eq!(read_published(location), read_entries(db));
        }
    }
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_server_that_ignores_if_none_match_is_refused() {
    for version_count in [0, 1] {
        let (proxy, url) = (Proxy::new(), &new_url());
        publish_versions(&proxy.location(url), version_count, Keep::All);
        proxy.set_rule(|_, _| Action::HidePreconditionFailure);
        let outcome = replace_store(&create_store(100, "new"), proxy.location(url), Keep::Last(1));
        assert_fails(outcome, "ignores `If-None-Match: *`");
        let is_harmless =
            |line: &String| line.starts_with("GET") || line.contains("skipstone-latest");
        assert!(proxy.take_requests().iter().all(is_harmless));
    }
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_redirect_to_another_origin_is_not_followed() {
    let (proxy, other_origin, url) = (Proxy::new(), Proxy::new(), &new_url());
    let variables = [proxy.variables(), vec![("AWS_SESSION_TOKEN", "hunter2".into())]].concat();
    let target = format!("http://{}/stores/object", other_origin.address);
    let put_target = target.clone();
    proxy.set_rule(move |_, _| Action::Redirect(target.clone()));
    assert_fails(Options::new().open_url(Location::with_variables(url, variables)), "redirect");

    proxy.set_rule(move |_, line| match line.starts_with("PUT") {
        true => Action::Redirect(put_target.clone()),
        false => Action::Pass,
    });
    assert_fails(create_store(100, "").publish(proxy.location(url), Keep::All), "redirect");
    assert_eq!(other_origin.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_503_after_a_slow_upload_is_retried() {
    let (db, proxy, url) = (create_store(100, "value"), Proxy::new(), &new_url());
    let has_failed = OnceLock::new();
    proxy.set_rule(move |_, line| {
        if line.starts_with("PUT") && line.contains("/files/") && has_failed.set(()).is_ok() {
            thread::sleep(Duration::from_secs(21));
            return Action::Refuse("503 Slow Down");
        }
        Action::Pass
    });
    db.publish(proxy.location(url), Keep::All).unwrap();
    assert_eq!(read_published(proxy.location(url)), read_entries(&db));
}

#[test]
#[ignore = "needs .ci/s3"]
fn the_request_count_includes_retries() {
    let (db, proxy, url) = (create_store(100, "value"), Proxy::new(), &new_url());
    db.publish(proxy.location(url), Keep::All).unwrap();
    proxy.set_rule(|number, _| match number {
        0 | 6 => Action::Refuse("503 Slow Down"),
        3 => Action::Lose,
        _ => Action::Pass,
    });
    let reader = Options::new().open_url(proxy.location(url)).unwrap();
    reader.get(format_key(2)).unwrap();
    assert_eq!(reader.metrics().requests, proxy.take_requests().len() as u64);
}

#[test]
#[ignore = "needs .ci/s3"]
fn an_s3_path_is_the_literal_key_prefix() {
    let (db, proxy, url) = (create_store(100, "value"), Proxy::new(), &new_url());
    for (path, encoded_path) in
        [("a%41", "/a%2541/"), ("a b#c", "/a%20b%23c/"), ("a?b/", "/a%3Fb/")]
    {
        let location = &proxy.location(&format!("{url}/{path}"));
        db.publish(location, Keep::Last(1)).unwrap();
        assert_eq!(read_published(location), read_entries(&db));
        let requests = proxy.take_requests();
        let mut puts = requests.iter().filter(|line| line.starts_with("PUT"));
        assert!(puts.all(|line| line.contains(encoded_path)), "{requests:?}");
    }
    assert_fails(Options::new().open_url(proxy.location(&format!("{url}/aA"))), "nothing has been");
}

/// Overwrites one object in `files` with a copy that differs in one bit.
fn corrupt_object(proxy: &Proxy, url: &str) {
    let builder =
        proxy.variables().into_iter().fold(AmazonS3Builder::new(), |builder, (name, value)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        });
    let store = builder.with_bucket_name("stores").with_allow_http(true).build().unwrap();
    let prefix = format!("{}/files", url.rsplit('/').next().unwrap()).into();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let path =
            store.list_with_delimiter(Some(&prefix)).await.unwrap().objects.remove(0).location;
        let mut bytes = store.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
        bytes[10] ^= 1;
        store.put(&path, bytes.into()).await.unwrap();
    });
}

#[test]
#[ignore = "needs .ci/s3"]
fn publishing_again_repairs_an_overwritten_object() {
    let (db, proxy, url) = (create_store(2000, "value"), Proxy::new(), &new_url());
    db.publish(proxy.location(url), Keep::All).unwrap();
    corrupt_object(&proxy, url);
    assert!(!Options::new().verify_url(proxy.location(url)).unwrap().is_sound());
    assert_eq!(db.publish(proxy.location(url), Keep::All).unwrap().uploaded_files, 1);
    assert_eq!(read_published(proxy.location(url)), read_entries(&db));
}

#[test]
#[ignore = "needs .ci/s3"]
fn objects_with_unchanged_etags_are_downloaded_only_on_request() {
    let (db, proxy, url) = (create_store(2000, "value"), Proxy::new(), &new_url());
    db.insert("a multipart object", vec![7; 9 << 20]).unwrap();
    let file_count = db.publish(proxy.location(url), Keep::All).unwrap().files;
    proxy.take_requests();
    // Each publish fetches the index of the blob object.
    for (verify, expected_count) in [(false, 1), (true, file_count + 2)] {
        let options = &PublishOptions::new().verify(verify);
        assert!(!db.publish_with_options(proxy.location(url), options).unwrap().is_new);
        let downloads = proxy.take_requests().into_iter().filter(|line| line.contains("/files/"));
        assert_eq!(downloads.count() as u64, expected_count);
    }
}
