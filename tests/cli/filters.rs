//! `filters`.

use std::fs;

use crate::shell::Shell;

#[test]
fn filters_summarizes_a_file_and_compares_every_structure() {
    let lines =
        |numbers: std::ops::Range<u32>| String::from_iter(numbers.map(|n| format!("k{n}\n")));
    let shell = Shell::with_file("keys", lines(0..2000) + &"\x1b[1mhot\n".repeat(50));
    fs::write(shell.0.path().join("asked"), lines(1000..12_000)).unwrap();
    let all = shell.json("filters keys --absent asked --rate 2% --out plots");
    let counts = [
        &all["input"]["keys"],
        &all["keys"],
        &all["absent_keys"],
        &all["input"]["hottest"][0]["count"],
    ];
    assert_eq!(counts, [2050, 2001, 8000, 50]);
    let plot = fs::read_to_string(shell.0.path().join("plots/filters.svg")).unwrap();
    for row in all["filters"].as_array().unwrap() {
        assert!(row["measured_rate"].as_f64().unwrap() < 0.03, "{row}");
        assert!(row["filter"] == "stable" || plot.contains(row["filter"].as_str().unwrap()));
    }
    let report = shell.output("filters keys --absent asked");
    assert!(
        report.contains(r"`\x1b[1mhot` 50")
            && report.contains("cannot fit the requested size: d-left"),
        "{report}"
    );

    shell.assert_refused("filters keys --absent keys", &["--absent has 0 keys"]);
    shell.assert_refused("filters keys --rate 90%", &["rate is 0.9"]);
    shell.assert_refused("filters --bits-per-key 0", &["from 1 to 64"]);
    shell.assert_refused("filters --keys 1e12", &["--keys is 1000000000000"]);
    shell.assert_refused("filters -", &["no keys"]);
}
