//! Range deletes, merges, expiry, ingest and the settings of a keyspace.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use skipstone::Options;

use crate::copies::find_file;
use crate::shell::Shell;
use crate::view::Server;

fn run_all(shell: &Shell, lines: &[&str]) {
    lines.iter().for_each(|line| drop(shell.run(line).success()));
}

/// The keys that a reader finds in `keyspace`, `minutes` from now.
fn list_keys_after(shell: &Shell, keyspace: &str, minutes: u64) -> String {
    let options = Options::new().clock(move || SystemTime::now() + Duration::from_mins(minutes));
    let db = options.read_only(true).open(shell.0.path().join("db")).unwrap();
    let keys = db.keyspace(keyspace).unwrap().iter().map(|entry| entry.unwrap().0.to_vec());
    String::from_utf8(Vec::from_iter(keys).join(&b' ')).unwrap()
}

#[test]
fn delete_removes_the_keys_that_scan_selects() {
    let cases = [
        ("--prefix b", "a\nc\nd\n"),
        ("--from b2 --to d", "a\nb1\nd\n"),
        ("--to b2", "b2\nc\nd\n"),
        ("--from c", "a\nb1\nb2\n"),
        ("--prefix b --from b2", "a\nb1\nc\nd\n"),
        ("--hex --prefix 62ff", "a\nb1\nb2\nc\nd\n"),
    ];
    for (flags, expected) in cases {
        let shell = Shell::with_file("keys", "a\nb1\nb2\nc\nd\n");
        run_all(&shell, &["load db keys", &format!("delete db {flags}")]);
        assert_eq!(shell.output("scan db --keys-only"), expected, "{flags}");
        assert_eq!(shell.output(&format!("scan db {flags}")), "");
    }
}

#[test]
fn delete_refuses_an_empty_or_unbounded_range() {
    let shell = Shell::new();
    shell.run("put db a 1").success();
    shell.assert_refused("delete db", &["KEY"]);
    shell.assert_refused("delete db a --prefix a", &["cannot be used with"]);
    shell.assert_refused("delete db --from b --to a", &["the key range is empty"]);
    shell.assert_refused("delete db --prefix=", &["skipstone clear"]);
    assert_eq!(shell.output("scan db"), "a\t1\n");
}

#[test]
fn merge_takes_decimal_integers_for_add_i64_and_bytes_for_append() {
    let shell = Shell::new();
    shell.run("merge db visits 5").code(2);
    assert!(!shell.has_file("db"));
    run_all(&shell, &["merge db visits 5 --merge-operator add-i64", "merge db visits -7"]);
    assert_eq!(shell.output("get db visits --i64"), "-2\n");
    assert_eq!(shell.output("scan db --i64"), "visits\t-2\n");
    shell.assert_refused("merge db visits 1.5", &["`1.5`", "decimal integer"]);
    run_all(&shell, &["merge db log 1 --merge-operator append", "merge db log 2"]);
    assert_eq!(shell.output("get db log"), "12\n");
    shell.assert_refused("get db log --i64", &["`log` has 2"]);
    shell.assert_refused("merge db log 3 --merge-operator none", &["has no merge operator"]);
}

#[test]
fn scan_reports_a_failed_merge_and_prints_the_other_keys() {
    let shell = Shell::with_file("keys", "a\t1\nb\ttext\nc\t3\n");
    run_all(&shell, &["load db keys", "merge db b 1 --merge-operator add-i64"]);
    for (flags, expected) in [("", "a\t1\nc\t3\n"), (" --reverse", "c\t3\na\t1\n")] {
        let assert = shell.run(&format!("scan db{flags}")).code(2).stdout(expected);
        let message = String::from_utf8_lossy(&assert.get_output().stderr);
        assert!(message.contains("the key \"b\"") && message.contains("omits 1 key"), "{message}");
    }
    let output = shell.run("scan db --json").code(2).get_output().stdout.clone();
    assert_eq!(serde_json::from_slice::<Value>(&output).unwrap()[1]["key"], "c");
    assert_eq!(shell.output("scan db --prefix b --from b0"), "");
}

#[test]
fn values_expire_by_their_own_ttl_or_the_stored_default() {
    let shell = Shell::with_file("keys", "loaded\n");
    run_all(&shell, &["put db forever 1", "put db put 1 --ttl 10m", "load db keys --ttl 20m"]);
    run_all(&shell, &["configure db --default-ttl 30m", "put db default 1"]);
    assert_eq!(shell.json("inspect db")["settings"]["ttl_seconds"], 1800.0);
    let expected =
        ["default forever loaded put", "default forever loaded", "default forever", "forever"];
    assert_eq!(
        [0, 10, 20, 30].map(|minutes| list_keys_after(&shell, "default", minutes)),
        expected
    );
    shell.assert_refused("put db a 1 --ttl 10", &["10m"]);
    shell.assert_refused("get db a --default-ttl 1h", &["skipstone configure db"]);
}

#[test]
fn sorted_load_adds_all_records_or_none() {
    let shell = Shell::new();
    shell.pipe("a\t1\nb\t2\n", "load db - --sorted").success();
    let sorted = String::from_iter((0..5000).map(|number| format!("key{number:04}\tvalue\n")));
    for (last_line, cause) in [("key4999\t", "the key `key4999`"), ("\tvalue", "the key is empty")]
    {
        let input = format!("{sorted}\n{last_line}\n");
        let assert = shell.pipe(input, "load db - --sorted --table-bytes 4KiB").code(2);
        let message = String::from_utf8_lossy(&assert.get_output().stderr);
        assert!(message.contains(&format!("line 5002: {cause}")), "{message}");
        assert!(message.contains("No record was added."), "{message}");
        assert_eq!(shell.output("scan db"), "a\t1\nb\t2\n");
    }
    let table = find_file(&shell, "sst");
    let line = format!("inspect db/{}", table.file_name().unwrap().display());
    assert!(shell.output(&line).contains("ingested yes"));
}

#[test]
fn only_configure_gives_settings_to_a_keyspace() {
    let shell = Shell::new();
    shell.assert_refused(
        "configure db --keyspace a --size-ratio 4",
        &["`--size-ratio`", "whole store"],
    );
    shell.assert_refused("configure db --keyspace a --bits-per-key 99", &["bits_per_key"]);
    assert!(!shell.has_file("db"));
    run_all(
        &shell,
        &[
            "configure db --keyspace sessions --default-ttl 1m --filter classic",
            "put db key value --keyspace sessions --bits-per-key 7",
        ],
    );
    let inspected = shell.json("inspect db");
    assert_eq!(inspected["settings"]["bits_per_key"], 7.0);
    assert_eq!(
        inspected["keyspaces"][1]["settings"],
        json!({ "filter": "classic", "ttl_seconds": 60.0 })
    );
    assert!(
        shell.output("inspect db").contains("keyspace `sessions`: filter classic, ttl_seconds 60.")
    );
    assert_eq!([0, 1].map(|minutes| list_keys_after(&shell, "sessions", minutes)), ["key", ""]);
}

#[test]
fn inspect_explain_and_view_show_each_kind_of_entry() {
    let shell = Shell::new();
    let options = Options::new().background(skipstone::Background::Manual);
    let options = options.clock(|| SystemTime::UNIX_EPOCH);
    let db = options
        .merge_operator(skipstone::MergeOperator::AddI64)
        .open(shell.0.path().join("db"))
        .unwrap();
    db.ingest(["a", "b", "c", "d", "e", "f", "g", "h"].map(|key| (key, [0; 8]))).unwrap();
    db.remove_range("b".."c").and_then(|()| db.merge("x", 5_i64.to_le_bytes())).unwrap();
    let sessions = db.keyspace("sessions").unwrap();
    sessions.insert_with_ttl("y", "short", Duration::from_secs(60)).unwrap();
    sessions.insert_with_ttl("z", "long", Duration::MAX).unwrap();
    db.flush().and_then(|()| db.remove_range("y"..)).unwrap();
    let table_id = db.tables()[0].id.0;
    db.close().unwrap();

    let table = format!("inspect db/{table_id:06}.sst --entries");
    for (line, expected) in [
        (&*table, "`x`: merge add-i64 5\n"),
        (&table, "`y`: `short`, expires at 1970-01-01T00:01:00.000Z, keyspace 2\n"),
        (&table, "has merge operands yes, has expiring values yes"),
        ("inspect db/MANIFEST --entries", "`b`: range tombstone up to `c`, sequence 2\n"),
        ("inspect db", "2 range tombstones, newest first:\n  `y`: range tombstone to the end"),
        ("explain db b", "not probed: it is older than the range tombstone"),
        ("explain db x", "merge operand"),
        ("explain db y --keyspace sessions", "expired value"),
    ] {
        let output = shell.output(line);
        assert!(output.contains(expected), "{expected:?} is not in {output}");
    }
    assert_eq!(shell.json("explain db b")["steps"][0]["step"], "range_tombstone");
    assert_eq!(shell.json("inspect db")["range_tombstones"][0]["range_end"], "c");

    let view = Server::view(&shell, &["db"]);
    let store = &view.call_api(json!({ "action": "store" }))["store"];
    assert_eq!(store["range_tombstones"]["records"][1]["value"], "range tombstone up to c");
    let contents = view.call_api(json!({ "action": "table", "id": table_id, "first_block": 0 }));
    assert_eq!(contents["blocks"][0]["records"][0]["kind"], "merge");
}

#[test]
fn compact_of_a_range_leaves_the_other_tables_alone() {
    let shell = Shell::new();
    for keys in ["a1\na2\n", "a1\na2\n", "z1\nz2\n", "z1\nz2\n"] {
        shell
            .pipe(keys, "load db - --level0-tables 100 --background manual --table-bytes 1KiB")
            .success();
    }
    let count_keys = |flags| shell.json(&format!("compact db {flags}"))["keys"].as_u64().unwrap();
    assert_eq!(["--prefix m", "--prefix a", "--from z"].map(count_keys), [8, 6, 4]);
    shell.assert_refused("compact db --keyspace other", &["unknown keyspace"]);
    shell.run("put db key value --keyspace other").success();
    assert!(shell.output("inspect db").contains("estimated size"));
}
