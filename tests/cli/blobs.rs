//! The commands on a store with large values.

use std::fs;

use serde_json::json;

use crate::copies::find_file;
use crate::shell::Shell;
use crate::view::Server;

/// A store in which `large` is a blob, and `small` is not.
fn create_store(flags: &str) -> Shell {
    let shell = Shell::with_file("records", format!("large\t{}\nsmall\tvalue\n", "x".repeat(5000)));
    shell.run(format!("load db records {flags}").trim_end()).success();
    shell
}

#[test]
fn blobs_are_shown_only_if_the_store_has_them() {
    let (with_blobs, without) = (create_store(""), create_store("--blob-threshold-bytes 1MiB"));
    for line in ["verify db", "explain db large", "probe db records", "flush db"] {
        assert!(with_blobs.output(line).contains("blob"), "{line}");
        assert!(!without.output(line).contains("blob"), "{line}");
    }
    assert!(with_blobs.output("inspect db").contains("in 1 blob file"));
    let table_path = find_file(&with_blobs, "sst");
    let line = format!("inspect db/{} --entries", table_path.file_name().unwrap().display());
    assert!(with_blobs.output(&line).contains("`large`: blob of 5,000 bytes, origin"));
    assert_eq!(with_blobs.json(&line)[0]["entries"][0]["blob"]["stored_bytes"], 5000);
}

#[test]
fn threshold_of_none_separates_no_value() {
    let shell = create_store("--blob-threshold-bytes none");
    let inspected = shell.json("inspect db");
    assert!(inspected["settings"]["blob_threshold_bytes"].is_null());
    assert_eq!(inspected["metrics"]["blob_files"], 0);
    shell.assert_refused("compact db --blob-threshold-bytes 1", &["blob_threshold_bytes", "32"]);
    assert!(shell.output("compact db --blob-threshold-bytes 1KiB").contains("1 blob file"));
}

#[test]
fn commands_that_need_only_keys_ignore_a_corrupt_blob() {
    let shell = create_store("");
    let wal_path = find_file(&shell, "wal");
    let mut bytes = fs::read(&wal_path).unwrap();
    bytes[1000] ^= 1;
    fs::remove_file(&wal_path).and_then(|()| fs::write(&wal_path, bytes)).unwrap();
    assert_eq!(shell.output("scan db --keys-only --reverse"), "small\nlarge\n");
    assert_eq!(shell.json("scan db --keys-only --limit 1"), json!([{ "key": "large" }]));
    assert_eq!(shell.json("probe db records")["found"], 2);
    shell.assert_refused("scan db", &[".wal", "checksum mismatch in a blob"]);
    let report = shell.run("verify db").code(1).get_output().stdout.clone();
    assert!(String::from_utf8_lossy(&report).contains("writes may be lost for the key `large`"));
}

#[test]
fn zstd_works_or_names_the_missing_feature() {
    let shell = Shell::new();
    shell.assert_refused("put db a b --compression zstd:x", &["zstd:9"]);
    if cfg!(not(feature = "zstd")) {
        shell.assert_refused("put db a b --compression zstd", &["cargo feature `zstd`"]);
        return assert!(!shell.has_file("db"));
    }
    shell.assert_refused("put db a b --compression zstd:23", &["22"]);
    for (flag, stored) in [("zstd", "zstd:3"), ("ZSTD:9", "zstd:9")] {
        let shell = create_store(&format!("--compression {flag}"));
        assert_eq!(shell.json("inspect db")["settings"]["compression"], stored);
    }
}

#[test]
fn sweep_varies_the_threshold_and_keeps_four_runs() {
    let line = "sweep --keys 2000 --ops 200 --value-bytes 3000 --blob-threshold-bytes 1KiB,none";
    let points = Shell::new().json(line);
    for (index, has_blobs) in [(0, true), (1, false)] {
        let get_metric = |name: &str| points[index]["metrics"][name].as_u64().unwrap();
        assert_eq!(get_metric("blob_reads") > 0, has_blobs);
        assert!(get_metric("runs") >= 4, "{}", points[index]);
    }
}

#[test]
fn script_shows_a_blob_collection() {
    let value = "x".repeat(3000);
    let script = format!(
        "options level0-tables=2\ninsert a {value}\nflush\ntree\nremove a\nflush\nstep\nstep\n"
    );
    let output = Shell::with_file("script", script).output("run script");
    assert!(output.contains("blob files: 1, with"), "{output}");
    assert!(output.contains("deleted the dead blob files"), "{output}");
}

#[test]
fn view_describes_a_blob_by_its_pointer() {
    let shell = create_store("");
    let view = Server::view(&shell, &["db"]);
    let table = view.call_api(json!({ "action": "store" }))["store"]["tables"][0].clone();
    assert_eq!(table["blob_size"], "4.9 KiB");
    let contents = view.call_api(json!({ "action": "table", "id": table["id"], "first_block": 0 }));
    assert_eq!(contents["blocks"][0]["records"][0]["is_blob"], true);
}
