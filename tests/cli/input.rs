//! An input file loads exactly, or is refused with its line, the cause and the fix.

use serde_json::{Value, json};

use crate::shell::{Shell, encode_utf16le};

type Expected<'a> = &'a [(&'a str, &'a str)];

fn assert_records(shell: &Shell, store: &str, expected: Expected) {
    let records = expected.iter().map(|(key, value)| json!({ "key": key, "value": value }));
    assert_eq!(shell.json(&format!("scan {store}")), Value::from_iter(records));
}

/// `arguments` starts with the name of the file.
fn create_file(arguments: &str, content: impl AsRef<[u8]>) -> Shell {
    Shell::with_file(arguments.split(' ').next().unwrap(), content)
}

fn assert_loads(arguments: &str, content: impl AsRef<[u8]>, expected: Expected) {
    let shell = create_file(arguments, content);
    shell.run(&format!("load db {arguments}")).success();
    assert_records(&shell, "db", expected);
}

fn assert_refused_before_storing(arguments: &str, content: &str, message_parts: &[&str]) {
    let shell = create_file(arguments, content);
    shell.assert_refused(&format!("load db {arguments}"), message_parts);
    assert!(!shell.has_file("db"), "{content:?}");
}

#[test]
fn header_below_possible_records_is_refused() {
    for (content, line) in [
        ("apple\nbanana\nword\nzebra\n", 3),
        ("apple\n\nword\nzebra\n", 3),
        ("apple,\nword,\nzebra,\n", 2),
        ("apple,1\n\n,\nword,2\nzebra,3\n", 4),
    ] {
        let fix = format!("--header-line {line}");
        assert_refused_before_storing("f --key word", content, &["ambiguous", "line 1 ", &fix]);
        assert_loads(&format!("f --key word {fix}"), content, &[("zebra", "")]);
    }
}

#[test]
fn title_that_equals_the_column_name_is_refused() {
    let content = "Name\nid,name\n1,Ann\n";
    assert_refused_before_storing("f --key name", content, &["line 1 and line 2", "--header-line"]);
    assert_loads("f --key name --header-line 2", content, &[("Ann", "")]);
}

#[test]
fn title_above_a_table_without_header_is_refused() {
    for title in ["My export", "My export,", "My export; 2026", "My export\n\n"] {
        for flags in ["", " --separator comma"] {
            let (arguments, content) = ("f --key 1 --no-header", format!("{title}\na,1\nb,2\n"));
            let parts = ["line 1:", "title"];
            assert_refused_before_storing(&format!("{arguments}{flags}"), &content, &parts);
        }
    }
    let arguments = "f --key 1 --no-header --separator none";
    assert_loads(arguments, "a\nb,1\n", &[("a", ""), ("b,1", "")]);
    assert_loads("f --key 1 --no-header --literal", "a,\nb,1\n", &[("a", ""), ("b", "")]);
}

#[test]
fn title_above_a_list_is_refused_unless_literal() {
    for title in ["Customer export\n", "Customer export\n\n", "Customer export\t\n\t\n"] {
        let content = format!("{title}a\t1\nb\t2\n");
        assert_refused_before_storing("f", &content, &["line 1:", "title", "--literal"]);
        assert_loads("f --literal", content, &[("Customer export", ""), ("a", "1"), ("b", "2")]);
    }
}

#[test]
fn list_that_could_be_a_table_is_refused_unless_literal() {
    for content in ["a;1\nb;2\n", "a,1\nb,2\n", "Title\na,1\nb,2\n"] {
        assert_refused_before_storing("f", content, &["line ", "--key", "--literal"]);
    }
    assert_loads("f.csv --literal", "a,1\nb,2\n", &[("a,1", ""), ("b,2", "")]);
    assert_loads("f", "a,b\nc\n", &[("a,b", ""), ("c", "")]);
}

#[test]
fn tsv_file_with_three_columns_is_a_table() {
    let content = "id\tname\tage\n1\tAnn\t30\n";
    assert_refused_before_storing("f.TSV", content, &["--key", "`id`, `name`, `age`"]);
    assert_loads("f.tsv --key id --value name", content, &[("1", "Ann")]);
    assert_loads("f.tsv", "a\t1\t\nb\t2\t\n", &[("a", "1"), ("b", "2")]);
    let shell = Shell::with_file("f.tsv", "a\t1\n".repeat(200) + "b\t2\t3\n");
    shell.assert_refused("load db f.tsv", &["line 201", "--key"]);
}

#[test]
fn second_header_with_other_columns_is_refused() {
    for header in ["name,id", "NAME, Id", "\"name\",\"id\"", "ID,Name", "name,id,age"] {
        let shell = Shell::with_file("f", format!("id,name\n1,Ann\n{header}\nBob,2\n"));
        shell.assert_refused("load db f --key id --value name", &["line 3", "header", "--literal"]);
        assert_records(&shell, "db", &[("1", "Ann")]);
    }
    let arguments = "f --key id --value name";
    assert_loads(&format!("{arguments} --literal"), "id,name\nname,id\n", &[("name", "id")]);
    assert_loads(arguments, "id,name\nid,Indonesian\n", &[("id", "Indonesian")]);
}

#[test]
fn quoted_cell_is_exact() {
    let content = "key, value\n\"a \",1\n\"a\", 2\n\" \",\"\"\nb, \" 3\n\u{FEFF}\"\n";
    let expected = [(" ", ""), ("a", "2"), ("a ", "1"), ("b", " 3\n\u{FEFF}")];
    assert_loads("f --key key --value value", content, &expected);
    assert_loads("f --key key", "key,\" value\"\na ,1\n", &[("a ", "")]);
}

#[test]
fn first_line_end_decides_the_line_ends_of_the_file() {
    let expected = [("a", "1"), ("b", "x\ry"), ("c", "3")];
    for terminator in ["\n", "\r\n", "\r\r\n"] {
        let list = "a\t1\nb\tx\ry\nc\t3\n".replace('\n', terminator);
        assert_loads("f", &list, &expected);
        assert_loads("f", encode_utf16le(&list), &expected);
        assert_loads("f --key k --value v", format!("k\tv{terminator}{list}"), &expected);
    }
    assert_loads("f --key k --value v", "k,v\ra,\"x\ny\"\r", &[("a", "x\ny")]);
}

#[test]
fn line_feed_after_a_first_line_end_of_cr_is_refused() {
    let parts = ["line 1 ends in", "line ends are ambiguous"];
    assert_refused_before_storing("f", "a\tx\ry\nb\t2\n", &parts);
    assert_refused_before_storing("f --key 1 --no-header", "a,x\ry\r\nb,2\r\n", &parts);
    assert_refused_before_storing("f --key k", "Title\nk,v\ra,1\rb,2\r", &parts);
    for flags in ["", " --key a"] {
        let shell = Shell::with_file("f", "a\r".repeat(200) + "b\nc\n");
        shell.assert_refused(&format!("load db f{flags}"), &["line 201", parts[1]]);
    }
}

#[test]
fn pipe_separates_columns_only_under_a_header_or_on_request() {
    assert_loads("f --key k --value v", "k|v\na|1\n", &[("a", "1")]);
    assert_refused_before_storing("f --key 1 --no-header", "a|1\nb|2\n", &["--separator"]);
    assert_loads("f --key 1 --no-header", "a|b,1\nc|d,2\n", &[("a|b", ""), ("c|d", "")]);
}

#[test]
fn lines_that_span_read_buffers_load_exactly() {
    let create_line =
        |index: usize| format!("{index:03}\t{}\n", "v".repeat(index * 7919 % 600_000));
    let content = String::from_iter((1..120).step_by(3).map(create_line));
    for terminator in ["\r\n", "\r"] {
        let shell = Shell::new();
        shell.pipe(content.replace('\n', terminator), "load db -").success();
        assert!(shell.output("scan db") == content);
    }
}

#[test]
fn piped_scan_stops_at_a_record_that_would_not_round_trip() {
    let records: [(&[u8], &[u8]); 9] = [
        (b"a\tb", b"1"),
        (b"a\nb", b"1"),
        (b"a", b"x\ty"),
        (b"a", b"x\ny"),
        (b"a", b"x\r"),
        (b"a", b"\xFF"),
        (b"a", b"\x1B[2J"),
        (b"  ", b""),
        ("\u{FEFF}a".as_bytes(), b"1"),
    ];
    let encode = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    for (key, value) in records {
        let (shell, dump) = (Shell::new(), format!("20\t30\n{}\t{}\n", encode(key), encode(value)));
        shell.pipe(dump.clone(), "load db - --hex").success();
        let scan = shell.run("scan db").code(2).stdout(" \t0\n");
        assert!(String::from_utf8_lossy(&scan.get_output().stderr).contains("--hex"));
        assert_eq!(shell.output("scan db --hex"), dump);
    }
}

#[test]
fn piped_scan_loads_as_the_same_records() {
    let expected = [(" a,1 ", ""), ("b,2", " x "), ("c,3", "\\t\\x00"), ("é,4", "")];
    let shell = Shell::new();
    let rows = expected.map(|(key, value)| format!("\"{key}\",\"{value}\"\n")).concat();
    shell.pipe(format!("k,v\n{rows}"), "load old - --key k --value v").success();
    for (store, flags) in [("forward", ""), ("backward", " --reverse")] {
        shell.pipe(shell.output(&format!("scan old{flags}")), &format!("load {store} -")).success();
        assert_records(&shell, store, &expected);
    }
}
