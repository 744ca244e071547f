//! `sweep`: its counts repeat, add up, and don't depend on how a file was saved.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::shell::{Shell, encode_utf16le};

/// All but the times.
fn run_sweep(shell: &Shell, flags: &str) -> Vec<Value> {
    let Value::Array(mut points) = shell.json(&format!("sweep {flags}")) else {
        panic!("no array")
    };
    points.iter_mut().for_each(|point| point["times"] = Value::Null);
    points
}

fn get_number(point: &Value, part: &str, name: &str) -> f64 {
    point[part][name].as_f64().unwrap()
}

#[test]
fn point_counts_depend_only_on_settings_and_seed() {
    let shell = Shell::new();
    for workload in [
        "--keys 4k --ops 4k",
        "--keys 2k --ops 3k --writes 0.2 --inserts 10% --deletes 0.05 --scans 0.05 --distribution zipfian",
    ] {
        let flags =
            format!("{workload} --seed 1,2 --allocation uniform,adaptive --filter bloom,fuse");
        let all = run_sweep(&shell, &flags);
        assert!(
            all.len() == 8
                && all == run_sweep(&shell, &flags)
                && all[0]["metrics"] != all[4]["metrics"]
        );
        assert_eq!(
            run_sweep(&shell, &format!("{workload} --seed 2 --allocation adaptive --filter bloom")),
            [all[6].clone()]
        );
        assert_eq!(
            all[0]["settings"]["tree"],
            if workload.contains("writes") { "built" } else { "refiltered" }
        );
    }
}

#[test]
fn a_refiltered_tree_counts_as_a_rebuilt_one_and_the_identities_hold_across_points() {
    let (shell, flags) =
        (Shell::new(), "--keys 20k --ops 10k --bits-per-key 0,4 --cache-bytes 100KiB");
    let [refiltered, rebuilt] =
        ["", " --rebuild"].map(|flag| run_sweep(&shell, &format!("{flags}{flag}")));
    assert_eq!(rebuilt[1]["settings"]["tree"], "built");
    for name in ["gets", "found", "reads_avoided", "false_positives", "file_reads", "filter_bytes"]
    {
        assert_eq!(refiltered[1]["metrics"][name], rebuilt[1]["metrics"][name], "{name}");
    }
    let [default, rebuilt] = ["", " --rebuild"]
        .map(|flag| run_sweep(&shell, &format!("--keys 2k --ops 2k{flag}")).remove(0));
    assert!(
        default["settings"]["bits_per_key"] == 10.0
            && default["metrics"]["reads_avoided"] == rebuilt["metrics"]["reads_avoided"]
    );
    let count = |point: usize, name| get_number(&refiltered[point], "metrics", name);
    assert_eq!(count(0, "block_reads"), count(1, "block_reads") + count(1, "reads_avoided"));
    assert!((4800.0..5200.0).contains(&count(0, "found")) && count(0, "gets") == 10_000.0);
}

#[test]
fn default_tree_has_four_runs_and_out_of_range_keys_probe_no_filter() {
    let shell = Shell::new();
    let flags = "--keys 1000,2345,12k --value-bytes 8,700 --writes 0,0.5 --compaction leveled,tiered --ops 2000";
    for point in run_sweep(&shell, flags) {
        assert!(get_number(&point, "metrics", "runs") >= 4.0, "{}", point["settings"]);
    }
    let outside =
        shell.run("sweep --keys 1000 --ops 100 --absent 1 --absent-keys outside").success();
    assert!(String::from_utf8_lossy(&outside.get_output().stderr).contains("no filter was probed"));
}

#[test]
fn the_interval_holds_the_prediction_19_times_in_20_even_where_keys_repeat() {
    let seeds = Vec::from_iter((1..=40).map(|seed| seed.to_string())).join(",");
    let flags = format!(
        "--keys 8k --ops 3k --value-bytes 8 --absent 1 --bits-per-key 5 --distribution uniform,zipfian --seed {seeds}"
    );
    let points = run_sweep(&Shell::new(), &flags);
    let interval = |point: &Value| {
        ["low", "high"]
            .map(|end| get_number(point, "results", &format!("wasted_reads_per_get_{end}")))
    };
    let holds = |point: &&Value| {
        let [low, high] = interval(point);
        (low..=high).contains(&get_number(point, "results", "predicted_wasted_reads_per_get"))
    };
    for same_distribution in points.chunks(40) {
        assert!(same_distribution.iter().filter(holds).count() >= 34);
    }
    let [distinct, repeated] =
        [0, 40].map(|index| interval(&points[index])).map(|[low, high]| high - low);
    assert!(distinct < 0.05 && repeated > 2.0 * distinct, "{distinct} {repeated}");
}

#[test]
fn invalid_arguments_are_refused_before_any_point_runs() {
    let shell = Shell::with_file("file", "");
    let hundred = Vec::from_iter((1..=100).map(|seed| seed.to_string())).join(",");
    for (flags, parts) in [
        ("--bits-per-key 10,65", &["bits_per_key is 65"][..]),
        ("--filter bloom,blom", &["blom", "ribbon"]),
        ("--keys 1,000,000", &["1000000"]),
        ("--keys 10,0", &["keys is 0"]),
        ("--absent 0,5", &["fraction"]),
        ("--writes 0.6 --scans 0.6", &["sum", "1.2"]),
        ("--read-cost 10", &["--read-cost"]),
        ("--trace file --keys 5", &["--keys"]),
        ("--trace file", &["trace is empty"]),
        ("--plot-against colour --out out", &["colour", "bits-per-key"]),
        ("--out file", &["file"]),
        (&format!("--seed {hundred} --keys {hundred} --absent 0,1"), &["20000"]),
    ] {
        shell.assert_refused(&format!("sweep {flags}"), parts);
    }
    assert!(!shell.has_file("out"));
}

#[test]
fn results_are_not_overwritten_and_file_names_are_escaped() {
    let name = "=1+<script>";
    let shell = Shell::with_file(
        name,
        String::from_iter((0..3000).map(|line| format!("{}\n", line * 7 % 1000))),
    );
    let line = format!(
        "sweep --trace {name} --bits-per-key 0,10 --read-cost 10ms --cache-bytes 0 --out out"
    );
    let printed = shell.json(&line);
    let read = |name: &str| fs::read_to_string(shell.0.path().join("out").join(name)).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&read("results.json")).unwrap().as_array().unwrap().len(),
        2
    );
    let (metrics, times) = (&printed[0]["metrics"], &printed[0]["times"]);
    assert_eq!([&metrics["gets"], &metrics["found"]], [3000, 2000]);
    let on_device =
        times["modelled_get_ns"].as_f64().unwrap() - times["mean_get_ns"].as_f64().unwrap();
    assert!((on_device - 1e7 * metrics["file_reads"].as_f64().unwrap() / 3000.0).abs() < 1.0);

    let (csv, report) = (read("results.csv"), read("report.html"));
    assert!(csv.lines().count() == 3 && csv.lines().nth(1).unwrap().starts_with("'=1+"));
    assert!(
        !report.contains("<script")
            && report.contains("&lt;script&gt;")
            && report.contains(env!("CARGO_PKG_VERSION"))
    );
    assert!(report.contains(read("wasted_reads.svg").trim()) && !report.contains("NaN"));

    shell.assert_refused(&line, &["results.csv", "--overwrite"]);
    assert_eq!(read("results.csv"), csv);
    assert!(shell.output(&format!("{line} --overwrite")).contains("modelled"));
}

#[test]
fn adaptive_adapts_in_a_trace_that_loads_and_then_only_reads() {
    let puts = (0..8000).map(|index| format!("put,{:05}\n", index * 7919 % 8000));
    let gets = (0..16_000).map(|index| format!("get,{:05}+{index}\n", index % 800));
    let shell = Shell::with_file(
        "t.csv",
        String::from_iter(["op,key\n".into()].into_iter().chain(puts).chain(gets)),
    );
    let flags = "--key key --op op --read-ops get --write-ops put --bits-per-key 5 --allocation monkey,adaptive";
    let points = shell.json(&format!("sweep --trace t.csv {flags}"));
    let [monkey, adaptive] =
        [0, 1].map(|index| get_number(&points[index], "metrics", "false_positives"));
    assert!(adaptive < 0.6 * monkey, "{adaptive} against {monkey}");
}

#[test]
fn a_trace_gives_the_same_counts_however_it_was_saved_and_an_unknown_operation_names_its_line() {
    let rows = String::from_iter(
        (0..900).map(|row| format!("{},{}\n", ["28", "2a", "28", "del"][row % 4], row * 7 % 101)),
    );
    let (clean, flags) =
        (format!("op,lbn\n{rows}"), "--trace t.csv --key lbn --op op --read-ops 28 --write-ops 2a");
    let expected = run_sweep(&Shell::with_file("t.csv", &clean), flags);
    assert!(expected[0]["metrics"]["gets"] == 450 && expected[0]["metrics"]["found"] != json!(0));
    let saved =
        format!("Block trace\n\n{}", clean.to_uppercase().replace(',', ";")).replace('\n', "\r\n");
    assert_eq!(run_sweep(&Shell::with_file("t.csv", encode_utf16le(&saved)), flags), expected);
    Shell::with_file("t.csv", clean + "35,7\n")
        .assert_refused(&format!("sweep {flags}"), &["line 902", "`35`"]);
}

#[test]
fn a_ycsb_file_has_its_defaults_and_what_cannot_be_honoured_is_named() {
    let (clean, flags) =
        ("recordcount=500\noperationcount=2000\nrequestdistribution=latest\n", "--workload w");
    let expected = run_sweep(&Shell::with_file("w", clean), flags);
    let (settings, metrics) = (&expected[0]["settings"], &expected[0]["metrics"]);
    assert!(
        settings["value_bytes"] == 1000
            && settings["writes"] == 0.05
            && metrics["gets"] == metrics["found"]
    );
    let typed = "# Mine\r\n\r\n RecordCount : 500 \r\noperationcount 2000\r\nrequestdistribution = Latest\r\nthreadcount=8";
    assert_eq!(run_sweep(&Shell::with_file("w", encode_utf16le(typed)), flags), expected);
    let continued = "recordcount=900\ninsertcount=500\n# A comment \\\noperationcount=2\\\n  000\nrequestdistribution=latest\nfieldnameprefix=field\nrocksdb.dir=c:\\\\";
    assert_eq!(run_sweep(&Shell::with_file("w", continued), flags), expected);
    let note =
        Shell::with_file("w", typed).run("sweep --workload w --keys 50 --absent 1").success();
    assert!(String::from_utf8_lossy(&note.get_output().stderr).contains("threadcount"));
    for (line, parts) in [
        ("readproportio=1", &["readproportio", "line 4"][..]),
        ("readproportion=0,5", &["readproportion", "0,5"]),
        ("requestdistribution=exponential", &["exponential", "zipfian"]),
        ("recordcount=0", &["--keys"]),
    ] {
        Shell::with_file("w", format!("{clean}{line}")).assert_refused("sweep --workload w", parts);
    }
}

#[test]
#[ignore = "needs the public data in SKIPSTONE_TEST_DATA"]
fn real_ycsb_files_and_a_real_trace_run_unchanged() {
    let data = std::path::absolute(PathBuf::from(std::env::var_os("SKIPSTONE_TEST_DATA").unwrap()))
        .unwrap();
    let run = |flag, file: &str| {
        run_sweep(&Shell::with_file("f", fs::read(data.join(file)).unwrap()), &format!("{flag} f"))
            .remove(0)
    };
    for (letter, gets, scans) in
        [('a', 500, 0), ('b', 950, 0), ('c', 1000, 0), ('d', 950, 0), ('e', 0, 950), ('f', 1000, 0)]
    {
        let point = run("--workload", &format!("ycsb/workload{letter}"));
        let count = |name| get_number(&point, "metrics", name) as i64;
        assert!(
            (count("gets") - gets).abs() < 50 && (count("scans") - scans).abs() < 50,
            "{letter}"
        );
        assert!(count("gets") == count("found") && count("runs") >= 4, "{letter}");
    }
    let metrics = &run("--trace", "traces/web07.txt")["metrics"];
    assert_eq!([&metrics["gets"], &metrics["found"]], [76_118, 76_118 - 20_484]);
}

#[test]
fn flushes_follow_the_write_count_unless_memtable_bytes_is_given() {
    let (shell, flags) = (Shell::new(), "--keys 4400 --ops 3000 --writes 0.6 --deletes 0.4");
    // Blobs get a schedule of their own, with one more run in level 0.
    let sizes = "--value-bytes 0,8,40,100,3000 --blob-threshold-bytes none";
    let points = run_sweep(&shell, &format!("{flags} {sizes}"));
    let expected_flush_count = get_number(&points[0], "metrics", "flushes");
    assert!((30.0..40.0).contains(&expected_flush_count), "{expected_flush_count}");
    for point in &points {
        assert_eq!(get_number(point, "metrics", "flushes"), expected_flush_count);
    }
    let point = run_sweep(&shell, &format!("{flags} --memtable-bytes 8MiB")).remove(0);
    assert_eq!(point["settings"]["memtable_bytes"], 8 << 20);
    assert_eq!([&point["metrics"]["flushes"], &point["metrics"]["runs"]], [0, 1]);
}
