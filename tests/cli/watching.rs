//! `explain`, `inspect FILE`, `run` and `calc`.

use std::fs;

use serde_json::json;

use crate::shell::{Shell, encode_utf16le};

fn create_store_of_even_keys() -> Shell {
    let keys = String::from_iter((0..2000).map(|number| format!("{}\tv{number}\n", 2 * number)));
    let shell = Shell::with_file("keys", keys);
    shell.output("load db keys");
    shell
}

#[test]
fn explain_finds_a_key_that_a_probe_counts_as_a_false_positive() {
    let shell = create_store_of_even_keys();
    let present = shell.json("explain db 14");
    assert_eq!((&present["value"], &present["block_reads"]), (&json!("v7"), &json!(1)));
    let false_positive = shell.json("explain db --false-positive");
    assert_eq!(
        (&false_positive["value"], &false_positive["false_positives"]),
        (&json!(null), &json!(1))
    );
    fs::write(shell.0.path().join("one"), false_positive["key"].as_str().unwrap()).unwrap();
    assert_eq!(shell.json("probe db one")["false_positives"], 1);
    shell.assert_refused("explain nowhere 14", &["nowhere"]);
}

#[test]
fn inspect_accounts_for_every_byte_and_reports_corruption() {
    let shell = create_store_of_even_keys();
    let path = |name: &str| shell.0.path().join("db").join(name);
    shell.output("refilter db --filter ribbon");
    let names = fs::read_dir(path(""))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names.filter(|name| name != "LOCK"));
    assert!(names.len() == 5 && names.iter().any(|name| name.ends_with(".flt")));
    for name in &names {
        let parts = shell.json(&format!("inspect db/{name} --entries"));
        let mut end = 0;
        for part in parts.as_array().unwrap() {
            assert_eq!(part["offset"], end, "{part}");
            end += part["bytes"].as_u64().unwrap();
        }
        assert_eq!(end, path(name).metadata().unwrap().len(), "{name}");
    }
    assert_eq!(shell.output("inspect db/000003.sst --entries").matches(": `v").count(), 2000);
    shell.assert_refused("inspect db/000099.sst", &["file db/000099.sst does not exist"]);
    shell.assert_refused("inspect keys", &["table, WAL or manifest"]);

    let mut table = fs::read(path("000003.sst")).unwrap();
    table[100] ^= 1;
    fs::write(path("000003.sst"), table).unwrap();
    let shown = shell.output("inspect db/000003.sst");
    assert!(shown.matches("damage").count() == 1 && shown.contains("footer"), "{shown}");
}

#[test]
fn a_script_gives_the_same_however_it_was_saved() {
    let clean = "options bits-per-key=5\ninsert 'a key' é\nflush\nget 'a key'\n";
    let untidy = "\r\n# Homework\r\n Options Bits_Per_Key=5 \r\nINSERT\t\"a key\"  é\r\nflush\r\nGet 'a key'";
    for script in
        [clean.into(), untidy.into(), encode_utf16le(untidy), clean.replace('\n', "\r").into()]
    {
        assert_eq!(Shell::with_file("script", script).output("run script"), "é\n");
    }
}

#[test]
fn script_error_reports_its_line_and_cause() {
    for (line, cause) in [
        ("insrt a b", "unknown command `insrt`; expected one of: options, insert"),
        ("insert a b c", "insert KEY VALUE"),
        ("get 'a", "quote"),
        ("options colour=red", "`colour` is not NAME=VALUE"),
        ("insert colour #ff0000", "insert KEY VALUE"),
        ("options bits-per-key=-1", "bits"),
        ("fill 1e12", "COUNT is 1,000,000,000,000"),
    ] {
        Shell::with_file("script", format!("flush\n{line}"))
            .assert_refused("run script", &["line 2", cause]);
    }
}

#[test]
fn calc_solves_for_missing_parameters() {
    let shell = Shell::new();
    let is_near = |line: &str, name: &str, expected: f64| {
        let found = shell.json(&format!("calc {line}"))[name].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() < 0.005, "{line}: {name} is {found}");
    };
    is_near("--keys 200M --rate 1%", "bits", 8.0 * 240e6);
    is_near("--keys 200M --rate 1%", "hashes", 7.0);
    is_near("--bits 240MB --rate 0.01", "keys", 200e6);
    is_near("--keys 1e6 --bits 10M", "rate", 0.00819);
    is_near("--keys 1e6 --bits 10M --hashes 1", "rate", 0.0952);
    is_near("--keys 3 --rate 0.1%", "floor_bits_per_key", 9.966);
    for kind in shell.json("calc --keys 3 --rate 0.1%")["kinds"].as_array().unwrap() {
        assert!(kind["bits_per_key"].as_f64().unwrap() > 9.966, "{kind} beats the floor");
    }
}

#[test]
fn calc_refuses_invalid_parameters() {
    let shell = Shell::new();
    shell.assert_refused("calc --keys 5", &["--rate"]);
    shell.assert_refused("calc --keys 0 --rate 1%", &["at least one key"]);
    shell.assert_refused("calc --keys 5 --rate 100%", &["below 1"]);
    shell.assert_refused("calc --bits-per-key 2000", &["too small"]);
    shell.assert_refused("calc --keys 1M --bits 240Mb", &["bits or bytes"]);
    shell.assert_refused("calc --keys 1M --bits 1MB --rate 0.001%", &["2.16%", "Omit one"]);
    shell.assert_refused("calc --keys 1M --bits 8M --bits-per-key 10", &["8.00, not 10"]);
}
