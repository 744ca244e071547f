//! Endless or huge input is refused at a stated limit, within 1 GB of address space.

#![cfg(target_os = "linux")]

use std::time::Duration;

use assert_cmd::Command;

use crate::shell::{BINARY, Shell};

/// An endless stream of distinct keys of about 60 KB.
const LONG_KEYS: &str = r#"seq -f '%060000.0f' 1 inf"#;

/// In `script`, `skipstone` runs the command under a limit of `address_space_kib`.
fn assert_refused_under(address_space_kib: u64, script: &str, message_parts: &[&str]) {
    let shell = Shell::new();
    let function = format!(r#"skipstone() (ulimit -v {address_space_kib}; exec "$0" "$@")"#);
    let assert = Command::new("sh")
        .current_dir(&shell.0)
        .env("TMPDIR", shell.0.path())
        .args(["-c", &format!("{function}\n{script}"), BINARY])
        .timeout(Duration::from_secs(300))
        .assert()
        .code(2);
    let message = String::from_utf8_lossy(&assert.get_output().stderr);
    for part in message_parts {
        assert!(message.contains(part), "{script}: {part:?} is not in {message}");
    }
    for entry in std::fs::read_dir(&shell.0).unwrap() {
        assert_eq!(entry.unwrap().file_name(), "db", "{script}");
    }
}

fn assert_refused(script: &str, message_parts: &[&str]) {
    assert_refused_under(1_000_000, script, message_parts);
}

#[test]
fn endless_line_is_refused() {
    let commands = ["load db", "probe db", "advise db", "filters", "demo", "sweep --trace"];
    for command in commands {
        let script = format!("echo a | skipstone load db - && skipstone {command} /dev/zero");
        assert_refused(&script, &["line 1", "limit of 65535 bytes"]);
    }
    assert_refused("skipstone load db /dev/zero --key k", &["line 1", "limit of 64 MiB"]);
    assert_refused("(echo a; cat /dev/zero) | skipstone load db -", &["line 2", "65535 bytes"]);
}

#[test]
fn unclosed_quote_in_an_endless_table_is_refused() {
    let script = r#"(printf 'k,v\na,1\n"b,'; yes c,33333333) | skipstone load db - --key k"#;
    assert_refused(script, &["line 3", "not closed", "64 MiB", "Stored 1 record"]);
}

#[test]
fn huge_line_of_commas_is_refused() {
    for (size_bytes, limit) in [(200_000_000, "64 MiB"), (10_000_000, "65536 columns")] {
        let commas = format!(r"head -c {size_bytes} /dev/zero | tr '\0' ,");
        let script = format!("(echo k,v; {commas}) | skipstone load db - --key k");
        assert_refused(&script, &["line 2", limit]);
    }
}

#[test]
fn endless_script_or_workload_is_refused() {
    for input in ["yes flush", "cat /dev/zero"] {
        assert_refused(&format!("{input} | skipstone run"), &["limit of 64 MiB"]);
        assert_refused(&format!("{input} | skipstone sweep --workload -"), &["limit of 1 MiB"]);
    }
    assert_refused(r"yes a | head -c 50000000 | tr '\n' ' ' | skipstone run", &["line 1", "1 MiB"]);
    assert_refused(r"printf 'fill 1\nfill 10M\n' | skipstone run", &["line 2", "10,000,000 keys"]);
}

#[test]
fn endless_distinct_keys_are_refused() {
    assert_refused(&format!("{LONG_KEYS} | skipstone filters -"), &["line 8948", "512 MiB"]);
    assert_refused("seq 1 inf | skipstone demo -", &["line 20000001", "20,000,000 keys"]);
}

#[test]
fn endless_lines_are_refused_by_commands_that_buffer_their_input() {
    let script = "echo a | skipstone load db - && yes '' | skipstone advise db -";
    assert_refused(script, &["line 20000001", "20,000,000 lines"]);
    assert_refused("yes '' | skipstone sweep --trace -", &["line 100000001", "100,000,000 lines"]);
    assert_refused(r#"yes "$(printf %60000s '')" | skipstone filters -"#, &["2 GiB"]);
}

#[test]
fn failed_allocation_is_an_error() {
    for command in ["load db -", "sweep --trace -"] {
        let script = format!(r"(printf 'key\t'; cat /dev/zero) | skipstone {command}");
        assert_refused_under(300_000, &script, &["error: out of memory"]);
    }
}
