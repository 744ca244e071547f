//! The commands that use a store or look inside one.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::shell::{BINARY, Shell, encode_utf16le};

fn generate_numbered_keys(step: usize) -> String {
    (0..20_000)
        .step_by(step)
        .map(|number| format!("key{:05}\tv\n", number * 7919 % 20_000))
        .collect()
}

#[test]
fn put_get_delete_and_their_exit_statuses() {
    let shell = Shell::new();
    for line in ["get db a", "delete db a", "scan db", "flush db", "compact db", "inspect db"] {
        shell.assert_refused(line, &["db is not a Skipstone store"]);
    }
    assert!(!shell.has_file("db"));
    shell.run("put db alice -5").success().stdout("");
    shell.run("get db alice").success().stdout("-5\n");
    assert_eq!(
        shell.json("get db 616C696365 --hex"),
        json!({"key": "616c696365", "value": "2d35"})
    );
    shell.run("delete db alice").success();
    shell.run("get db alice").code(1).stdout("");
}

#[test]
fn scan_takes_bounds_a_prefix_a_direction_and_a_limit() {
    let shell = Shell::new();
    shell.pipe("b\t2\nab\t1\nac\na\tx\ty\nc\t3\nb\tlater\n", "load db -").success();
    assert_eq!(shell.output("scan db --from ab --to c"), "ab\t1\nac\t\nb\tlater\n");
    assert_eq!(shell.output("scan db --prefix a --reverse --limit 2"), "ac\t\nab\t1\n");
    assert_eq!(shell.json("scan db --prefix a --to ab"), json!([{"key": "a", "value": "x\ty"}]));
    assert_eq!(shell.json("scan db --from z --to a"), json!([]));
}

#[test]
fn binary_records_are_escaped_and_round_trip_as_hex() {
    let shell = Shell::new();
    shell.pipe("\t\n1b5b324a\t0a09ff\nff00\n", "load old - --hex").success();
    shell.assert_refused("scan old", &["key ``", "--hex"]);
    shell.assert_refused("scan old --from !", &[r"`\xff\x00`", "--hex"]);
    shell.assert_refused("scan old --prefix \x1b", &[r"`\x1b[2J`", r"`\n\t\xff`", "--hex"]);
    let dump = shell.output("scan old --hex");
    assert_eq!(dump, "\t\n1b5b324a\t0a09ff\nff00\t\n");
    shell.pipe(dump.clone(), "load new - --hex").success();
    assert_eq!(shell.output("scan new --hex"), dump);
}

#[test]
fn load_probe_compact_and_inspect_agree() {
    let shell = Shell::with_file("all", generate_numbered_keys(1));
    let load = "load db - --memtable-bytes 16KiB --background inline --json";
    let summary = shell.pipe(generate_numbered_keys(2), load).success();
    let summary: Value = serde_json::from_slice(&summary.get_output().stdout).unwrap();
    assert_eq!((&summary["records"], &summary["bytes"]), (&json!(10_000), &json!(90_000)));

    let with = shell.json("probe db all");
    assert_eq!((&with["gets"], &with["found"]), (&json!(20_000), &json!(10_000)));
    assert!(with["runs"].as_u64() > Some(1) && with["false_positive_rate"].as_f64() < Some(0.012));
    assert!(shell.output("probe db all").contains("Filters avoided"));
    shell.assert_refused(
        "probe db all --bits-per-key 5",
        &["`--bits-per-key` applies only to new SSTables", "skipstone refilter db"],
    );

    assert_eq!(shell.json("compact db --bits-per-key 0")["runs"], 1);
    assert_eq!(shell.json("probe db all")["reads_avoided"], 0);
    let inspected = shell.json("inspect db");
    assert_eq!(inspected["settings"]["memtable_bytes"], 16 << 10);
    let table = &inspected["tables"][0];
    assert_eq!((&table["first_key"], &table["filter"]), (&json!("key00000"), &Value::Null));
    assert_eq!(inspected["metrics"]["false_positive_rate"], Value::Null);
}

#[test]
fn demo_shows_the_same_lookups_with_and_without_filters() {
    let shell = Shell::with_file("keys", generate_numbered_keys(1) + &generate_numbered_keys(3));
    let demo = shell.json("demo keys");
    let count = |side: &str, name: &str| demo[side][name].as_u64().unwrap();
    assert_eq!((count("with_filters", "gets"), count("with_filters", "found")), (20_000, 10_000));
    assert!(demo["with_filters"]["levels"].as_array().unwrap().len() >= 3);
    assert_eq!(
        count("without_filters", "block_reads"),
        count("with_filters", "block_reads") + count("with_filters", "reads_avoided")
    );
    assert!(shell.output("demo keys").contains("false-positive rate, predicted"));
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let clean = "café\t1\npear\t2\n";
    let forms = [
        clean.trim_end().into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\t\t\r").into(),
        format!("\u{FEFF}{clean}").into(),
        format!("\n \n{}\t\n", clean.replace('\n', "\n\r\n")).into(),
        encode_utf16le(&clean.replace('\n', "\r\n")),
    ];
    for form in forms {
        let shell = Shell::with_file("list", form);
        shell.run("load db list").success();
        assert_eq!(shell.output("scan db"), clean);
    }
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "id,name,note\n1,café,\"a,b;c\"\n2,pear,\n";
    let forms = [
        clean.trim_end().into(),
        clean.replace('\n', "\r").into(),
        "\u{FEFF}\"ID\";\" Name \";Note\r\n1;café;\"a,b;c\"\r\n;;\r\n2;pear;\r\n".into(),
        encode_utf16le("id\tname\tnote\r\n1\tcafé\ta,b;c\r\n2\tpear\t\r\n"),
        format!("sep=,\n\"Fruit, by name\"\nname\n,,\n\n{clean}").into(),
        "name,note,\"the\nid\",,\ncafé,\"a,b;c\",\"1\n\",,\npear,,2,,\n".into(),
        "id; name; note\n1; café; \"a,b;c\"\n2; pear; \n".into(),
        format!("\u{FEFF}{clean}\u{FEFF}{clean}").into(),
    ];
    for form in forms {
        let shell = Shell::with_file("fruit.csv", form);
        shell.run("load db fruit.csv --key name --value note").success();
        assert_eq!(shell.output("scan db"), "café\ta,b;c\npear\t\n");
    }
}

#[test]
fn a_table_may_have_one_column_or_no_header() {
    let shell = Shell::new();
    shell.pipe("Word\nword,play\n\"a \"\"b\"\"\"\n", "load one - --key word").success();
    assert_eq!(shell.output("scan one"), "a \"b\"\t\nword,play\t\n");
    shell.pipe("1;pear\n2;fig\n", "load two - --key 2 --value 1 --no-header").success();
    assert_eq!(shell.output("scan two"), "fig\t2\npear\t1\n");
}

#[test]
fn ambiguous_file_is_refused_without_a_format_flag() {
    let cases = [
        ("\"a,b\"\n", "--json", "spreadsheet", "--key 1 --no-header", "a,b\t\n"),
        ("\"a\"\t1\n", "--json", "spreadsheet", "--no-quotes", "\"a\"\t1\n"),
        ("id,name\n1,ann\n2,bob\n3,cy\n", "--key 2", "`id`, `name`", "--header-line 3", "3\t\n"),
        (
            "fig;1,50\nkiwi;2,30\n",
            "--key 1 --no-header",
            "fits",
            "--separator semicolon",
            "fig\t\nkiwi\t\n",
        ),
        ("k\tv\n\"Big\" Al\t1\n", "--key k", "line 2", "--no-quotes", "\"Big\" Al\t\n"),
    ];
    for (content, flags, cause, fix, stored) in cases {
        let shell = Shell::with_file("table", content);
        shell.assert_refused(
            &format!("load db table {flags}"),
            &[cause, fix.split(' ').next().unwrap()],
        );
        shell.run(&format!("load db table {flags} {fix}")).success();
        assert_eq!(shell.output("scan db"), stored);
    }
}

#[test]
fn a_wrong_file_or_column_is_explained_and_creates_no_store() {
    let shell = Shell::with_file("Fruit.CSV", "Our fruit\n\nid;name;NAME\n1;pear;PEAR\n");
    shell.assert_refused("load db Fruit.CSV", &["--key", "`id`, `name`, `NAME`"]);
    shell.assert_refused(
        "load db Fruit.CSV --key id --value colour",
        &["no column `colour`", "`id`, `name`"],
    );
    shell.assert_refused("load db Fruit.CSV --key Name", &["line 3", "more than one column"]);
    shell.assert_refused("load db missing.txt", &["missing.txt"]);
    shell.assert_refused("load db Fruit.CSV --key id --bits-per-key -1", &["from 0 to 64"]);
    assert!(!shell.has_file("db"));
}

#[test]
fn a_bad_record_stops_the_load_with_its_line_its_cause_and_the_count() {
    let long_key = format!("a\r\n\r\n{}\r\nz\r\n", "k".repeat(65_536));
    let cases: [(&[u8], _, _); 7] = [
        (long_key.as_bytes(), "", "the key has 65536 bytes"),
        (b"a\n\ncaf\xE9\nz\n", "", "--encoding"),
        (b"61\n\n6g\n7a\n", " --hex", "the key is not hexadecimal"),
        (b"k,v\ra,\r,2\rz,3\r", " --key k", "the key is empty"),
        (b"k,v\na,\nb,1,5\nz,3\n", " --key k", "has 2 columns, but this row has 3"),
        (b"k,v\na,\n\"b,2\nz,3\n", " --key k", "not closed"),
        (b"k,v\na,\n\"b,2\n\"z\",3\n", " --key k", "not closed"),
    ];
    for (content, flags, cause) in cases {
        let shell = Shell::with_file("input", content);
        shell.assert_refused(
            &format!("load db input{flags}"),
            &["input, line 3", cause, "Stored 1 record"],
        );
        assert_eq!(shell.output("scan db"), "a\t\n");
    }
}

#[test]
fn another_encoding_is_read_when_it_is_named() {
    let shell = Shell::with_file("list", b"caf\xE9\n");
    shell.run("load db list --encoding windows-1252").success();
    shell.run("load db list --encoding bytes").success();
    shell.pipe("\u{FEFF}café\n", "load db - --encoding windows-1252").success();
    shell.assert_refused("load db list --encoding shift_jis", &["is not Shift_JIS text"]);
    assert_eq!(shell.output("scan db --hex"), "636166c3a9\t\n636166e9\t\n");
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let shell = Shell::new();
    shell.pipe(generate_numbered_keys(1), "load db -").success();
    let mut scan = std::process::Command::new(BINARY);
    scan.current_dir(&shell.0)
        .args(["scan", "db", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = scan.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn each_command_in_the_help_has_an_example() {
    let shell = Shell::new();
    let help = shell.output("--help");
    let listed = help[help.find("Use a store").unwrap()..help.find("Options").unwrap()].lines();
    let commands: Vec<_> =
        listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert_eq!(commands.len(), 26);
    for command in commands {
        assert!(
            shell.output(&format!("{command} --help")).contains(&format!("  skipstone {command}"))
        );
    }
}

#[test]
#[cfg(unix)]
fn a_thousand_tables_work_with_64_descriptors() {
    let keys: String =
        (0..20_000).map(|number| format!("{0}\t{0:060}\n", number * 7919 % 20_000)).collect();
    let shell = Shell::with_file("keys", keys);
    let script = r#"ulimit -n 64 && "$0" load db keys --memtable-bytes 4MiB --table-bytes 1KiB --block-bytes 64 >&2 &&
        "$0" compact db >&2 && "$0" probe db keys --cache-bytes 0 --json"#;
    let run =
        Command::new("sh").current_dir(&shell.0).args(["-c", script, BINARY]).assert().success();
    let metrics: Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
    assert!(metrics["tables"].as_u64() >= Some(1000), "{}", metrics["tables"]);
    assert_eq!(metrics["found"], 20_000);
}

#[test]
fn verify_reports_corruption_and_salvage_copies_valid_entries() {
    let shell = Shell::with_file("keys", generate_numbered_keys(1));
    shell.run("load db keys").success();
    assert!(
        shell
            .output("verify db")
            .ends_with("20,000 keys and 1 filter are valid.\nNo corruption found.\n")
    );
    let table = shell.0.path().join("db/000003.sst");
    let mut bytes = fs::read(&table).unwrap();
    bytes[5000] ^= 1;
    fs::write(&table, &bytes).unwrap();

    let assert = shell.run("verify db").code(1);
    let text = String::from_utf8_lossy(&assert.get_output().stdout);
    for part in
        ["000003.sst, offset 4", "may be lost for any key after `key00", "skipstone salvage db"]
    {
        assert!(text.contains(part), "{text}");
    }
    shell.assert_refused("compact db", &["000003.sst is corrupt", "salvage"]);
    let salvage = shell.run("salvage db new --json").code(1);
    let salvaged: Value = serde_json::from_slice(&salvage.get_output().stdout).unwrap();
    let corruption = &salvaged["original"]["files"][3]["damage"][0];
    let get_number =
        |bound: &Value| bound["excluded"].as_str().unwrap()[3..].parse::<u64>().unwrap();
    let lost = get_number(&corruption["keys"][1]) - get_number(&corruption["keys"][0]) - 1;
    assert_eq!(
        (&salvaged["keys"], &corruption["harm"]),
        (&json!(20_000 - lost), &json!("lost_changes"))
    );
    assert_eq!(shell.output("scan new").lines().count() as u64, 20_000 - lost);
    assert_eq!(
        (shell.json("verify new")["is_sound"].as_bool(), fs::read(table).unwrap()),
        (Some(true), bytes)
    );

    shell.assert_refused("salvage db new", &["holds a store"]);
    shell.assert_refused("verify nothing", &["no such directory"]);
}

#[test]
fn refilter_changes_the_filters_and_inspect_shows_them() {
    let shell = Shell::with_file("all", generate_numbered_keys(1));
    shell
        .pipe(generate_numbered_keys(2), "load db - --memtable-bytes 64KiB --background inline")
        .success();
    let change = shell.json("refilter db --filter Ribbon --allocation monkey");
    let waste = |side: &str| change[side]["predicted_waste"].as_f64().unwrap();
    assert!(waste("after") < waste("before") / 4.0, "{change}");
    assert_eq!(change["after"]["refilters"], change["after"]["tables"]);
    assert!(shell.output("refilter db").starts_with("Rebuilt the filters of 0 of"));

    shell
        .run("refilter db --filter classic --hashes 3 --allocation 14/9 --prefix-filter up-to:0x30")
        .success();
    let text = shell.output("inspect db");
    assert!(text.contains("allocation 14/9, hashes 3, prefixes up-to:0"), "{text}");
    let table = shell.json("inspect db")["tables"].as_array().unwrap().last().unwrap().clone();
    assert_eq!((&table["filter"], &table["hashes"]), (&json!("classic"), &json!(3)));
    assert!((0.27..0.33).contains(&table["share_of_bits_set"].as_f64().unwrap()), "{table}");
    assert_eq!(shell.json("probe db all")["found"], 10_000);
    assert_eq!(shell.json("probe db all --filter-memory-bytes 0")["reads_avoided"], 0);

    for (flag, cause) in [
        ("--allocation 14,9", "such as 14/12/9"),
        ("--allocation 14/99", "from 0 to 64"),
        ("--prefix-filter fixed:0", "from 1 to 65535"),
        ("--prefix-filter up-to:ab", "one byte"),
        ("--hashes 0", "from 1 to 32"),
        ("--lookups missing", "missing"),
    ] {
        shell.assert_refused(&format!("refilter db {flag}"), &[cause]);
    }
    shell
        .run("refilter db --hashes best --prefix-filter none --filter-memory-bytes none")
        .success();
    assert_eq!(shell.json("inspect db")["settings"]["hashes"], Value::Null);
}

#[test]
fn refilter_takes_its_counts_from_a_file_of_lookups() {
    let absent: String =
        (0..20_000).map(|number| format!("key00{:03}-{number}\n", number % 1000)).collect();
    let shell = Shell::with_file("lookups", absent);
    shell
        .pipe(generate_numbered_keys(1), "load db - --table-bytes 16KiB --block-bytes 512")
        .success();
    shell.run("compact db").success();
    let change = shell.json("refilter db --allocation adaptive --lookups lookups");
    let waste = |side: &str| change[side]["predicted_waste_of_lookups"].as_f64().unwrap();
    assert!(waste("after") < waste("before") / 4.0, "{change}");
    assert!(
        shell.json("probe db lookups")["false_positives"].as_f64().unwrap() < waste("before") / 3.0
    );
}

#[test]
fn commands_take_a_keyspace_and_only_load_and_put_create_one() {
    let shell = Shell::with_file("keys.txt", "ann\t1\nbob\t2\n");
    shell.output("load db keys.txt --keyspace users --compression LZ4 --compaction tiered");
    shell.output("put db ann other --keyspace emails");
    shell.output("delete db bob --keyspace users");
    assert_eq!(shell.output("scan db --keyspace users"), "ann\t1\n");
    assert_eq!(shell.output("get db ann --keyspace emails"), "other\n");
    assert_eq!(shell.json("probe db keys.txt --keyspace users")["found"], 1);
    let hint = shell.run("get db ann").code(1).get_output().stderr.clone();
    assert!(String::from_utf8(hint).unwrap().contains("`emails`, `users`"));
    for line in ["get db ann", "delete db ann", "scan db", "probe db keys.txt", "clear db"] {
        shell.assert_refused(
            &format!("{line} --keyspace user"),
            &["unknown keyspace `user`", "`users`"],
        );
    }
    shell.assert_refused("clear db", &["--keyspace"]);

    shell.output("checkpoint db copy");
    shell.assert_refused("checkpoint db copy", &["copy", "exists already"]);
    for line in
        ["checkpoint db s3://bucket/db", "put s3://bucket/db a b", "salvage db s3://bucket/db"]
    {
        shell.assert_refused(line, &["a URL", "must be a directory"]);
    }
    assert!(!shell.has_file("s3:"));
    shell.output("clear db --keyspace users");
    shell.output("clear db --keyspace emails --remove");
    let inspected = shell.json("inspect db");
    let empty = |name, number| json!({ "name": name, "number": number, "approximate_len": 0 });
    assert_eq!(inspected["keyspaces"], json!([empty("default", 0), empty("users", 2)]));
    assert_eq!(
        [&inspected["settings"]["compression"], &inspected["settings"]["compaction"]],
        ["lz4", "tiered"]
    );
    assert_eq!(shell.output("scan copy --keyspace users"), "ann\t1\n");
}

#[test]
fn closed_pipe_preserves_the_corruption_exit_status() {
    let shell = Shell::new();
    shell.output("put db a b");
    std::fs::write(shell.0.path().join("db/MANIFEST"), "corrupt").unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut verify = std::process::Command::new(crate::shell::BINARY);
    verify.current_dir(&shell.0).args(["verify", "db"]).stdout(writer);
    assert_eq!(verify.status().unwrap().code(), Some(1));
}

#[test]
fn a_comma_in_a_count_is_only_ever_between_thousands() {
    let shell = Shell::new();
    assert_eq!(shell.json("calc --keys 1,500k --rate 1%")["keys"], 1_500_000);
    shell.assert_refused("calc --keys 1,25M --rate 1%", &["with a point for a fraction"]);
}

#[test]
fn a_script_keeps_its_keys_through_a_reset_and_new_options() {
    Shell::new()
        .pipe("insert a b\nreset\noptions bits-per-key=5\nget a\n", "run -")
        .success()
        .stdout("b\n");
}

#[cfg(unix)]
#[test]
fn directory_path_is_not_parsed_as_a_url() {
    let shell = Shell::new();
    for directory in ["C://data", "./a://b"] {
        shell.output(&format!("put {directory} apple red"));
        assert_eq!(shell.output(&format!("get {directory} apple")), "red\n");
    }
}

#[test]
fn new_store_gets_a_random_hash_seed_unless_a_flag_fixes_it() {
    let is_repeatable = |flags: &str| {
        let [first, second] = [(); 2].map(|()| {
            let shell = Shell::new();
            shell.output(&format!("put db apple red {flags}"));
            shell.output("flush db");
            shell.json("explain db apple")
        });
        first == second
    };
    assert!(!is_repeatable("--filter classic --bits-per-key 64"));
    assert!(is_repeatable("--filter classic --bits-per-key 64 --hash-seed 7"));
    assert!(is_repeatable("--filter classic --bits-per-key 64 --background inline"));
}
