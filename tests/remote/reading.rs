//! What a reader sends, and what it makes of a server that fails.

use std::fs;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use skipstone::remote::{Keep, Location};
use skipstone::{Db, Options};
use tempfile::tempdir;

use crate::proxy::{Action, Proxy, new_url};
use crate::{
    OPEN_REQUEST_COUNT, assert_fails, create_command, create_options, create_store, fill_store,
    format_key, read_entries,
};

/// The store, and where it is published.
fn publish_store(count: u32) -> (Db, Proxy, String) {
    let (db, proxy, url) = (create_store(count, "value"), Proxy::new(), new_url());
    db.publish(proxy.location(&url), Keep::All).unwrap();
    (db, proxy, url)
}

#[test]
#[ignore = "needs .ci/s3"]
fn two_processes_read_a_million_keys_and_only_false_positives_cost_requests() {
    let (directory, proxy, url) = (tempdir().unwrap(), Proxy::new(), new_url());
    let db = create_options(12 << 20).open(directory.path().join("db")).unwrap();
    fill_store(&db, 1_000_000, "value");
    db.close().unwrap();
    for (name, first, step) in [("absent", 1, 20), ("mixed", 0, 999)] {
        let keys = (first..2_000_000).step_by(step).map(|number| format_key(number) + "\n");
        fs::write(directory.path().join(name), String::from_iter(keys)).unwrap();
    }
    let output = |line: &str| {
        let output = create_command(&proxy, directory.path(), line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let json =
        |line: &str| serde_json::from_slice::<Value>(&output(&format!("{line} --json"))).unwrap();
    output(&format!("publish db {url}"));

    for line in [
        "scan DIR",
        "scan DIR --reverse",
        "get DIR key00000042",
        "explain DIR key00000042",
        "inspect DIR",
    ] {
        let (local, remote) = (output(&line.replace("DIR", "db")), line.replace("DIR", &url));
        thread::scope(|scope| {
            (0..2).for_each(|_| _ = scope.spawn(|| assert!(output(&remote) == local, "{line}")))
        });
    }
    assert_eq!(json(&format!("verify {url}"))["is_sound"], true);
    let [local, remote] = ["db", &url].map(|place| json(&format!("probe {place} mixed")));
    ["found", "reads_avoided", "false_positives"]
        .iter()
        .for_each(|count| assert_eq!(local[count], remote[count]));

    proxy.take_requests();
    let absent = json(&format!("probe {url} absent --cache-bytes 0"));
    let count = |name| absent[name].as_u64().unwrap();
    let sent = proxy.take_requests().len() as u64 - (OPEN_REQUEST_COUNT + count("tables"));
    println!("{sent} requests, {} false positives", count("false_positives"));
    assert_eq!((count("gets"), count("found"), count("requests")), (100_000, 0, sent));
    assert!((500..=count("false_positives")).contains(&sent));
}

#[test]
#[ignore = "needs .ci/s3"]
fn each_maybe_is_one_request_and_a_scan_takes_few() {
    let (db, proxy, url) = publish_store(100_000);
    proxy.take_requests();
    let reader = Options::new().cache_bytes(0).open_url(proxy.location(&url)).unwrap();
    let sent = || {
        let (metrics, requests) = (reader.metrics(), proxy.take_requests());
        reader.reset_metrics();
        assert_eq!(metrics.requests, requests.len() as u64);
        metrics
    };
    assert_eq!(sent().requests, OPEN_REQUEST_COUNT + db.metrics().tables);
    for number in (0..200_000).step_by(777) {
        assert_eq!(reader.get(format_key(number)).unwrap(), db.get(format_key(number)).unwrap());
        let metrics = sent();
        assert_eq!(metrics.requests, metrics.found + metrics.false_positives);
        assert!(metrics.received_bytes <= 5000 * metrics.requests);
    }
    assert_eq!(read_entries(&reader), read_entries(&db));
    let scan = sent();
    assert!(scan.requests == scan.scan_file_reads && scan.requests < scan.scan_block_reads / 20);
}

#[test]
#[ignore = "needs .ci/s3"]
fn an_open_and_get_many_and_a_seek_send_their_requests_together() {
    let (db, proxy, url) = publish_store(100_000);
    let shape = db.metrics();
    assert!(shape.runs > 1 && shape.tables > shape.runs);
    let gather = |first, count| proxy.require_concurrent_requests(first, count);
    gather(OPEN_REQUEST_COUNT as usize, shape.tables);
    let reader = Options::new().cache_bytes(0).open_url(proxy.location(&url)).unwrap();
    gather(0, 50);
    let keys = Vec::from_iter((0..50).map(|number| format_key(number * 4000)));
    assert_eq!(reader.get_many(&keys).unwrap(), db.get_many(&keys).unwrap());
    gather(0, shape.runs);
    assert_eq!(reader.range(format_key(100_001)..).next().unwrap().unwrap().0, format_key(100_002));
}

#[test]
#[ignore = "needs .ci/s3"]
fn a_failed_request_is_an_error_that_names_its_cause_and_then_passes() {
    let (db, _, url) = &publish_store(2000);
    let check = |(action, cause): (fn() -> Action, &str)| {
        let proxy = Proxy::new();
        let variables = [proxy.variables(), vec![("AWS_READ_TIMEOUT", "1s".into())]].concat();
        let location = &Location::with_variables(url, variables);
        let reader = Options::new().cache_bytes(0).open_url(location).unwrap();
        proxy.set_rule(
            move |_, line| if line.contains("/files/") { action() } else { Action::Pass },
        );
        let calls: [&(dyn Fn() -> skipstone::Result<()> + Sync); 5] = [
            &|| reader.get(format_key(2)).map(drop),
            &|| reader.get_many(&[format_key(1000), format_key(3000)]).map(drop),
            &|| reader.iter().next().unwrap().map(drop),
            &|| Options::new().open_url(location).map(drop),
            &|| Options::new().verify_url(location).map(drop),
        ];
        thread::scope(|scope| calls.map(|call| _ = scope.spawn(|| assert_fails(call(), cause))));
        proxy.set_rule(
            |number, _| if number < 2 { Action::Refuse("503 Slow Down") } else { Action::Pass },
        );
        assert_eq!(read_entries(&reader), read_entries(db));
    };
    let hang = || {
        thread::sleep(Duration::from_secs(60));
        Action::Lose
    };
    let faults: [(fn() -> Action, _); 6] = [
        (hang, "timed out"),
        (|| Action::Cut(0.5), "truncated"),
        (|| Action::Lose, "no response from the server"),
        (|| Action::Refuse("301 Moved Permanently"), "Set AWS_REGION"),
        (|| Action::Refuse("403 Forbidden"), "403 Forbidden (Refused)"),
        (|| Action::Refuse("404 Not Found"), "the object is missing"),
    ];
    thread::scope(|scope| faults.map(|fault| _ = scope.spawn(move || check(fault))));
}

#[test]
#[ignore = "needs .ci/s3"]
fn the_command_names_what_is_missing_and_prints_no_credential() {
    let (_, proxy, url) = publish_store(100);
    let run = |url: &str, variable: (&str, &str), cause: &str| {
        let mut command = create_command(&proxy, ".".as_ref(), &format!("get {url} key"));
        command.env("AWS_METADATA_ENDPOINT", format!("http://{}", proxy.address));
        let output = command.env(variable.0, variable.1).output().unwrap();
        let message = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(cause), "{message}");
        assert!(!message.contains("skipstone-test") && !message.contains("hunter2"), "{message}");
    };
    run("s3://no-such-bucket/a", ("A", ""), "there is no such bucket");
    run(&url, ("AWS_SECRET_ACCESS_KEY", "hunter2"), "refuses the credentials");
    run(&url, ("AWS_ACCESS_KEY_ID", "hunter2"), "refuses the credentials");
    run(&url, ("AWS_SKIP_SIGNATURE", "true"), "AccessDenied");
    proxy.set_rule(|_, _| Action::Refuse("400 Bad Request"));
    run(&url, ("AWS_SESSION_TOKEN", "hunter2"), "400 Bad Request");
    proxy.take_requests();
    run(&url, ("AWS_SECRET_ACCESS_KEY", ""), "no credentials");
    assert_eq!(proxy.take_requests(), [""; 0]);

    // The proxy stands in for the metadata address, which is asked once that has been allowed.
    let own = format!("http://{}", proxy.address);
    let variables = [
        ("AWS_ENDPOINT_URL", &own[..]),
        ("AWS_METADATA_ENDPOINT", &own),
        ("AWS_EC2_METADATA_DISABLED", "false"),
    ];
    assert_fails(
        Options::new().open_url(Location::with_variables(&url, variables)),
        "400 Bad Request",
    );
    assert!(proxy.take_requests()[0].contains("/latest/api/token"));
}
