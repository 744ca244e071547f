//! A publish that is killed, held up or raced, at each of its requests.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;

use skipstone::Options;
use skipstone::remote::Keep;
use tempfile::tempdir;

use crate::proxy::{Action, Proxy, new_url};
use crate::{
    assert_fails, create_command, create_store, format_key, read_entries, read_published,
    replace_store,
};

/// Holds up the requests from number `step` on, until the gate is set. The receiver hears of each.
fn hold(proxy: &Proxy, step: usize, then: fn() -> Action) -> (Receiver<()>, Arc<OnceLock<()>>) {
    let ((tell, held), gate) = (mpsc::channel(), Arc::new(OnceLock::new()));
    let opened = gate.clone();
    proxy.set_rule(move |number, _| {
        if number < step {
            return Action::Pass;
        }
        let _ = tell.send(());
        opened.wait();
        then()
    });
    (held, gate)
}

/// Whether a request was held up before the work ended.
fn is_held(held: &Receiver<()>, mut has_ended: impl FnMut() -> bool) -> bool {
    while !has_ended() {
        if held.recv_timeout(std::time::Duration::from_millis(5)).is_ok() {
            return true;
        }
    }
    false
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_publish_that_is_killed_at_any_step_leaves_a_whole_version() {
    let (directory, old, new) =
        (tempdir().unwrap(), create_store(500, "old"), create_store(500, "new"));
    new.insert("goes in parts", vec![7; 9 << 20]).unwrap();
    new.checkpoint(directory.path().join("db")).unwrap();
    let new = Options::new().read_only(true).open(directory.path().join("db")).unwrap();
    let (direct, proxy, mut seen) = (Proxy::new(), Proxy::new(), [0, 0]);
    for step in 0.. {
        let (url, (held, gate)) = (new_url(), hold(&proxy, step, || Action::Lose));
        let location = &direct.location(&url);
        replace_store(&old, location, Keep::All).unwrap();
        let mut child = create_command(
            &proxy,
            directory.path(),
            &format!("publish db {url} --keep 1 --replace"),
        )
        .spawn()
        .unwrap();
        let was_held = is_held(&held, || child.try_wait().unwrap().is_some());
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().success(), !was_held);
        gate.set(()).unwrap();

        let found = read_published(location);
        let is_new = found == read_entries(&new);
        assert!(is_new || found == read_entries(&old), "step {step}");
        seen[usize::from(is_new)] += 1;
        replace_store(&new, location, Keep::Last(1)).unwrap();
        assert!(read_published(location) == read_entries(&new), "step {step}");
        if !was_held {
            break;
        }
    }
    println!("{seen:?} steps left the old version and the new");
    assert!(seen[0] > 8 && seen[1] > 4);
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_publish_that_is_held_up_at_any_step_breaks_no_other() {
    let [old, slow, other] = ["old", "slow", "other"].map(|label| create_store(300, label));
    let (direct, proxy) = (Proxy::new(), Proxy::new());
    // The last of these needs the very tables that the slow publish sets out to remove.
    for rivals in [&[&other][..], &[&other, &old]] {
        let mut outcomes = [0, 0];
        for step in 0.. {
            let (url, (held, gate)) = (new_url(), hold(&proxy, step, || Action::Pass));
            let location = &direct.location(&url);
            replace_store(&old, location, Keep::All).unwrap();
            let (was_held, last, outcome) = thread::scope(|scope| {
                let slow =
                    scope.spawn(|| replace_store(&slow, proxy.location(&url), Keep::Last(1)));
                let was_held = is_held(&held, || slow.is_finished());
                let rival = |db: &&skipstone::Db| {
                    replace_store(db, location, Keep::Last(1)).unwrap().version
                };
                let last = rivals.iter().map(rival).max().unwrap();
                gate.set(()).unwrap();
                (was_held, last, slow.join().unwrap())
            });
            outcomes[usize::from(outcome.is_ok())] += 1;
            let winner = match outcome {
                Ok(own) if own.version > last => &slow,
                Ok(_) => rivals[rivals.len() - 1],
                lost => {
                    assert_fails(lost, "overtaken");
                    rivals[rivals.len() - 1]
                }
            };
            assert!(read_published(location) == read_entries(winner), "step {step}");
            if !was_held {
                break;
            }
        }
        assert!(outcomes.iter().all(|&count| count > 2), "{outcomes:?}");
    }
}

#[test]
#[ignore = "needs .ci/s3"]
fn removing_old_versions_takes_nothing_from_a_publish_in_progress() {
    let (db, direct, proxy, url) =
        (create_store(300, "old"), Proxy::new(), Proxy::new(), new_url());
    let (next, location) = (create_store(300, "new"), direct.location(&url));
    replace_store(&db, &location, Keep::All).unwrap();
    proxy.set_rule(move |_, line| {
        if line.starts_with("PUT") && line.contains("/versions/") {
            replace_store(&db, &location, Keep::Last(1)).unwrap();
        }
        Action::Pass
    });
    replace_store(&next, proxy.location(&url), Keep::All).unwrap();
    assert_eq!(read_published(direct.location(&url)), read_entries(&next));
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_stale_version_misleads_no_removal() {
    let (stale, db, url) = (create_store(300, "stale"), create_store(300, "kept"), &new_url());
    let [direct, to_stale, to_remover] = &[(); 3].map(|()| Proxy::new());
    // Blocks the requests that start with `start`, once there has been a PUT of a version, until the
    // gate is set.
    let stop = |proxy: &Proxy, start: String, has_committed: bool| {
        let has_committed = AtomicBool::new(has_committed);
        let ((tell, held), gate) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let opened = gate.clone();
        proxy.set_rule(move |_, line| {
            has_committed.fetch_or(line.starts_with("PUT") && line.contains("/versions/"), SeqCst);
            if has_committed.load(SeqCst) && line.starts_with(&start) {
                let _ = tell.send(());
                opened.wait();
            }
            Action::Pass
        });
        (held, gate)
    };
    let first = format!("/{}/versions/0000000001", &url["s3://".len()..]);
    thread::scope(|scope| {
        let (creating, create) = stop(to_stale, format!("PUT {first}"), false);
        let stale = scope.spawn(|| replace_store(&stale, to_stale.location(url), Keep::All));
        creating.recv().unwrap();
        let (fetching, fetch) = stop(to_remover, format!("GET {first}"), false);
        let remover = scope.spawn(|| replace_store(&db, to_remover.location(url), Keep::Last(1)));
        fetching.recv().unwrap();
        db.insert("later", "")
            .and_then(|()| replace_store(&db, direct.location(url), Keep::Last(1)))
            .unwrap();

        // The remover now takes the stale version for its own.
        let (withdrawing, withdraw) = stop(to_stale, "GET".into(), true);
        create.set(()).unwrap();
        withdrawing.recv().unwrap();
        fetch.set(()).unwrap();
        remover.join().unwrap().unwrap();
        withdraw.set(()).unwrap();
        assert_fails(stale.join().unwrap(), "overtaken");
    });
    assert_eq!(read_published(direct.location(url)), read_entries(&db));
    assert_fails(Options::new().open_url(direct.location(&format!("{url}?version=1"))), "only 2");
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_reader_whose_version_is_removed_as_it_opens_takes_the_next() {
    for step in 1..6 {
        let (direct, proxy, url, next) =
            (Proxy::new(), Proxy::new(), new_url(), create_store(300, "new"));
        replace_store(&create_store(300, "old"), direct.location(&url), Keep::All).unwrap();
        let (held, gate) = hold(&proxy, step, || Action::Pass);
        thread::scope(|scope| {
            let reader = scope.spawn(|| Options::new().open_url(proxy.location(&url)).unwrap());
            held.recv().unwrap();
            replace_store(&next, direct.location(&url), Keep::Last(1)).unwrap();
            gate.set(()).unwrap();
            assert_eq!(read_entries(&reader.join().unwrap()), read_entries(&next));
        });
    }
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_second_publish_uploads_only_the_new_tables_and_survives_a_lost_reply() {
    let (db, proxy, url) = (create_store(20_000, "old"), Proxy::new(), new_url());
    db.publish(proxy.location(&url), Keep::All).unwrap();
    let old = Vec::from_iter(db.tables().iter().map(|table| table.id));
    db.insert(format_key(1), "new").and_then(|()| db.flush()).unwrap();
    let new = Vec::from_iter(db.tables().into_iter().filter(|table| !old.contains(&table.id)));
    assert!(new.len() == 1 && old.len() > 3);

    let first = OnceLock::new();
    proxy.set_rule(move |_, line| {
        let is_commit = line.starts_with("PUT") && line.contains("/versions/");
        if is_commit && first.set(()).is_ok() { Action::LoseReply } else { Action::Pass }
    });
    let second = db.publish(proxy.location(&url), Keep::All).unwrap();
    assert_eq!((second.version, second.uploaded_bytes), (2, new[0].file_bytes));
    let is_upload = |line: &String| !line.starts_with("GET") && line.contains("/files/");
    assert_eq!(proxy.take_requests().into_iter().filter(is_upload).count(), 1);
    assert_eq!(read_published(proxy.location(&url)), read_entries(&db));
}
