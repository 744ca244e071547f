//! Range filters in `refilter`, `inspect`, `explain`, `probe`, `advise` and `sweep`.

use std::fs;

use crate::shell::Shell;

#[test]
fn advise_predicts_what_probe_counts_after_a_refilter() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut generate_lines =
        || String::from_iter((0..3000).map(|_| format!("user{}\n", random.u64(..))));
    let shell = Shell::with_file("keys", generate_lines());
    fs::write(shell.0.path().join("prefixes"), generate_lines() + "user1\n").unwrap();
    shell.output("load db keys");
    assert!(
        shell
            .output("probe db prefixes --prefixes")
            .contains("No SSTable has a usable range filter")
    );
    assert!(
        shell.output("explain db --prefix user5000000").contains("1 sorted run read (1 wasted)")
    );
    assert!(shell.output("advise db keys --prefixes").contains("too small"));

    let advice = shell.json("advise db prefixes --prefixes");
    let recommended = &advice["recommended"];
    assert_eq!(recommended["command"], "skipstone refilter db --range-filter-bits-per-key 12");
    assert!(
        shell.output("refilter db --range-filter-bits-per-key 12").contains("range filter memory")
    );
    let metrics = shell.json("probe db prefixes --prefixes");
    assert_eq!([&metrics["scans"], &metrics["empty_scans"]], [3001, 3000]);
    assert_eq!(metrics["range_false_positives"], recommended["wasted_reads"]);
    assert_eq!(metrics["range_filter_bytes"], recommended["range_filter_bytes"]);
    let get_count = |name: &str| metrics[name].as_u64().unwrap();
    assert_eq!(
        advice["empty_checks"],
        get_count("range_reads_avoided") + get_count("range_false_positives")
    );

    assert!(shell.output("explain db --prefix user5000000").contains("range filter: ruled out"));
    assert_eq!(
        shell.json("explain db --from user5 --to user6")["steps"][0]["outcome"],
        "true_positive"
    );
    let report = shell.output("inspect db");
    assert!(
        report.contains("range filters at 12 bits per key") && report.contains("  range filter  "),
        "{report}"
    );
    shell.assert_refused("explain db key --prefix a", &["cannot be used with"]);
    shell.assert_refused("explain db --from b --to a", &["the key range is empty"]);
    shell.assert_refused("probe db keys --range-filter-bits-per-key 8", &["refilter"]);
    shell.assert_refused(
        "refilter db --range-filter-bits-per-key 65",
        &["range_filter_bits_per_key"],
    );
}

#[test]
fn sweep_varies_the_range_filter() {
    let points = Shell::new()
        .json("sweep --keys 5000 --ops 2000 --empty-scans 1 --range-filter-bits-per-key 0,8,16");
    let reads =
        [0, 1, 2].map(|index| points[index]["results"]["block_reads_per_scan"].as_f64().unwrap());
    assert!(
        reads[0] > 2.0 && reads[0] > 10.0 * reads[1] && reads[1] > 10.0 * reads[2],
        "{reads:?}"
    );
}
