//! Random writes, restores and publishes, compared with a model.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use skipstone::remote::{Keep, PublishOptions};
use skipstone::{Db, MergeOperator, Options};

use crate::{TestClock, create_bucket, create_options, format_key, list_objects};

/// The entries of all keyspaces, by keyspace name and key.
type Model = BTreeMap<(String, String), String>;

fn read_model(db: &Db) -> Model {
    let mut model = Model::new();
    for keyspace in db.keyspaces() {
        for entry in keyspace.iter() {
            let [key, value] = <[_; 2]>::from(entry.unwrap())
                .map(|bytes| String::from_utf8(bytes.to_vec()).unwrap());
            assert_eq!(keyspace.get(&key).unwrap().as_deref(), Some(value.as_bytes()));
            model.insert((keyspace.name().into(), key), value);
        }
    }
    model
}

/// The values and operands, which have the form `<value NUMBER>`, that occur in `contents`.
fn find_values(contents: impl Iterator<Item = impl AsRef<[u8]>>) -> BTreeSet<String> {
    let mut values = BTreeSet::new();
    for content in contents {
        let bytes = content.as_ref();
        for start in memchr::memmem::find_iter(bytes, "<value ") {
            let end = start + memchr::memchr(b'>', &bytes[start..]).unwrap();
            values.insert(String::from_utf8_lossy(&bytes[start..=end]).into());
        }
    }
    values
}

#[test]
fn a_published_store_equals_the_model_and_uploads_only_live_values() {
    for seed in 0..12 {
        let (random, (bucket, url)) = (&mut fastrand::Rng::with_seed(seed), create_bucket());
        let (clock, mut expiries) = (TestClock::default(), BTreeMap::new());
        let options = clock
            .apply_to(create_options(if seed < 8 { 2048 } else { 8192 }))
            .merge_operator(MergeOperator::Append)
            .blob_threshold_bytes(40)
            .file_system(skipstone::fs::MemoryFs::new());
        let (mut db, mut model) = (options.open("db").unwrap(), Model::new());
        let (mut snapshots, mut checkpoints) = (Vec::new(), Vec::new());
        let (mut follower, mut is_restored) = (None, false);
        for step in 0..3000 {
            let name = ["default", "default", "left", "right"][random.usize(..4)];
            let (keyspace, key) = (db.keyspace(name).unwrap(), format_key(random.u32(..150)));
            match random.u32(..1000) {
                choice @ 0..650 => {
                    // From seed 8 on, half of the values are blobs.
                    let width = if seed >= 8 && random.bool() { 40 } else { 0 };
                    let value = format!("<value {step:width$}>");
                    let model_key = (name.to_owned(), key.clone());
                    if choice < 200 {
                        keyspace.merge(&key, &value).unwrap();
                        if !model.contains_key(&model_key) {
                            expiries.remove(&model_key);
                        }
                        model.entry(model_key).or_default().push_str(&value);
                        continue;
                    }
                    expiries.remove(&model_key);
                    if choice < 450 && name == "left" {
                        let ttl = Duration::from_secs(random.u64(1..20));
                        keyspace.insert_with_ttl(&key, &value, ttl).unwrap();
                        expiries.insert(model_key.clone(), clock.get_seconds() + ttl.as_secs());
                    } else if choice == 649 || choice == 648 {
                        keyspace.ingest([(&key, &value)]).unwrap();
                    } else {
                        keyspace.insert(&key, &value).unwrap();
                    }
                    model.insert(model_key, value);
                }
                650..680 => {
                    let start = random.u32(..150);
                    let range = format_key(start)..format_key(start + random.u32(1..20));
                    keyspace.remove_range(range.clone()).unwrap();
                    model.retain(|(other, key), _| other != name || !range.contains(key));
                }
                680..710 => {
                    let now = clock.get_seconds() + 1;
                    clock.set_seconds(now);
                    model.retain(|key, _| expiries.get(key).is_none_or(|&expiry| expiry > now));
                }
                710..930 => {
                    keyspace.remove(&key).unwrap();
                    model.remove(&(name.into(), key));
                }
                choice @ 930..934 => {
                    match choice % 2 {
                        0 => keyspace.clear().unwrap(),
                        _ => _ = db.remove_keyspace(name).unwrap(),
                    }
                    model.retain(|(keyspace_name, _), _| keyspace_name != name);
                }
                934..944 => snapshots.push(db.snapshot()),
                944..949 => snapshots.clear(),
                949..954 => db.flush().unwrap(),
                954..964 => {
                    let path = format!("checkpoint {step}");
                    db.checkpoint(&path).unwrap();
                    checkpoints.push((path, model.clone(), expiries.clone(), clock.get_seconds()));
                }
                964..970 => {
                    let Some((path, older_model, older_expiries, seconds)) = checkpoints.pop()
                    else {
                        continue;
                    };
                    clock.set_seconds(seconds);
                    is_restored = true;
                    (db, model, expiries) =
                        (options.open(path).unwrap(), older_model, older_expiries);
                }
                _ => {
                    let purge = random.u32(..6) == 0;
                    let mut old_paths = list_objects(&bucket, "");
                    let publish_options = &PublishOptions::new().keep(Keep::Last(1)).purge(purge);
                    db.publish_with_options(&url, publish_options).unwrap();
                    assert!(Options::new().verify_url(&url).unwrap().is_sound());
                    let reader = Options::new().open_url(&url).unwrap();
                    assert!(read_model(&reader) == model, "seed {seed}, step {step}");
                    let follower = follower.get_or_insert(reader);
                    follower.catch_up().unwrap();
                    // A restore sets the clock back, which the follower's never does.
                    let is_compared = |((name, _), _): &(&(String, String), &String)| {
                        !is_restored || name != "left"
                    };
                    assert!(
                        read_model(follower)
                            .iter()
                            .filter(is_compared)
                            .eq(model.iter().filter(is_compared)),
                        "seed {seed}, step {step}"
                    );

                    old_paths.retain(|_| !purge);
                    let paths = list_objects(&bucket, "");
                    let new_paths = paths.iter().filter(|path| !old_paths.contains(path));
                    let values = find_values(new_paths.map(|path| fs::read(path).unwrap()));
                    let live_values = find_values(model.values());
                    assert!(values.is_subset(&live_values), "seed {seed}, step {step}");
                    assert!(!purge || values == live_values);
                    let repeated = db.publish_with_options(&url, publish_options).unwrap();
                    assert!(!repeated.is_new, "seed {seed}, step {step}");
                }
            }
        }
    }
}
